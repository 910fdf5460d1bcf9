//! Exchanges, as the only worker sees them.

use std::collections::VecDeque;

use crate::error::ensure;
use crate::{Collective, Dim, Result, Tensor};

impl Collective {
    /// What it gives the only worker, who has `unread` values from itself. Its dims are constants.
    pub(super) fn alone(
        &self,
        mut operands: Vec<Tensor>,
        unread: &mut VecDeque<Tensor>,
    ) -> Result<Vec<Tensor>> {
        let is_alone = match *self {
            Collective::AllReduce => true,
            Collective::AllToAll { .. } => operands[1].count() == 1,
            Collective::Broadcast { root: peer }
            | Collective::Send { to: peer }
            | Collective::Receive { from: peer, .. } => peer == Dim::ZERO,
        };
        ensure!(is_alone, Input, "{} needs other workers, but the interpreter is one", self.name());
        match self {
            Collective::AllToAll { rows } => {
                let counts = operands.split_off(1);
                let given = operands[0].shape()[0];
                let fits = counts.iter().all(|count| count.get(0).to_i128() == given as i128);
                ensure!(fits && *rows == given.into(), Input, "the counts miss the {given} rows");
            }
            Collective::Send { .. } => unread.extend(operands.pop()),
            Collective::Receive { ty, .. } => {
                operands.extend(unread.pop_front());
                let fits = operands.first().is_some_and(|sent| sent.ty().shape == ty.shape);
                ensure!(fits, Input, "nothing of type {ty} has been sent");
            }
            Collective::AllReduce | Collective::Broadcast { .. } => {}
        }
        Ok(operands)
    }
}

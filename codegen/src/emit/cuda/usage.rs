//! How often and where each variable is used, which decides if it needs a line of its own.

use crate::kernel::{Kernel, Statement, Var};

/// The uses of one variable. Places are counted in *epochs*: runs of statements in which nothing
/// changes memory or a mutable variable.
#[derive(Clone, Copy, Default)]
struct Use {
    count: usize,
    defined_in: usize,
    last_used_in: usize,
    /// Whether a statement assigns or stores it.
    is_copied: bool,
}

pub(super) struct Usage {
    live: Vec<bool>,
    uses: Vec<Use>,
    epoch: usize,
}

impl Usage {
    pub fn of(kernel: &Kernel) -> Usage {
        let uses = vec![Use::default(); kernel.vars.len()];
        let mut usage = Usage { live: kernel.live_vars(), uses, epoch: 0 };
        usage.block(&kernel.body);
        usage
    }

    pub fn is_live(&self, var: Var) -> bool {
        self.live[var.0 as usize]
    }

    pub fn is_used_once(&self, var: Var) -> bool {
        self.uses[var.0 as usize].count == 1
    }

    /// Whether memory and mutable variables are the same at its last use as where it is defined.
    pub fn is_used_at_once(&self, var: Var) -> bool {
        let Use { defined_in, last_used_in, .. } = self.uses[var.0 as usize];
        defined_in == last_used_in
    }

    /// Whether its one use is to be assigned or stored at once.
    pub fn is_only_copied(&self, var: Var) -> bool {
        self.uses[var.0 as usize].is_copied && self.is_used_once(var) && self.is_used_at_once(var)
    }

    fn block(&mut self, statements: &[Statement]) {
        self.epoch += 1;
        for statement in statements {
            match statement {
                Statement::Let(var, _) if !self.is_live(*var) => continue,
                Statement::Let(var, expr) => {
                    self.uses[var.0 as usize].defined_in = self.epoch;
                    self.record(expr.operands());
                    continue;
                }
                Statement::Assign(_, var) | Statement::Store(.., var) => {
                    self.uses[var.0 as usize].is_copied = true;
                }
                // C works out a loop's end again after each round.
                Statement::For { .. } => self.epoch += 1,
                _ => {}
            }
            self.record(statement.needs());
            match statement {
                Statement::Tasks { body, .. }
                | Statement::For { body, .. }
                | Statement::Unrolled { body, .. }
                | Statement::While { body, .. } => self.block(body),
                Statement::If { then, otherwise, .. } => {
                    self.block(then);
                    self.block(otherwise);
                }
                _ => {}
            }
            self.epoch += 1;
        }
    }

    fn record(&mut self, used: Vec<Var>) {
        for var in used {
            let entry = &mut self.uses[var.0 as usize];
            (entry.count, entry.last_used_in) = (entry.count + 1, self.epoch);
        }
    }
}

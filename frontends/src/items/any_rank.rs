//! Tensors whose rank depends on the run. The graph's ranks are static, so whatever reads one is
//! built once for each.

use pdc_ir::{Builder, Dim, Result, Value};

/// A tensor that has one of several shapes, each of another rank.
#[derive(Clone, Debug)]
pub struct AnyRank {
    /// Its elements, in some shape.
    pub elements: Value,
    pub(super) shapes: Vec<Vec<Dim>>,
    /// The position among `shapes` of the one that the run gives it.
    pub(super) choice: Dim,
    /// The rank that it must have where only one will do, and the model does not say which.
    pub(super) usual_rank: usize,
}

/// A shape that a tensor may have.
pub(super) struct Candidate {
    /// 1 in the runs in which it has, and otherwise 0.
    pub flag: Dim,
    pub shape: Vec<Dim>,
}

impl AnyRank {
    /// A tensor with only one shape to choose from.
    pub(super) fn certain(b: &Builder, x: Value) -> AnyRank {
        let shapes = vec![b.shape(x).to_vec()];
        AnyRank { elements: x, shapes, choice: Dim::ZERO, usual_rank: b.rank(x) }
    }

    /// The shapes that the path through `b` has not ruled out. There is at least one.
    pub(super) fn candidates(&self, b: &Builder) -> Vec<Candidate> {
        let flag = |position: usize| match (self.shapes.len(), position) {
            // In this form, tensors whose ranks depend on one flag are decided together.
            (2, 0) => Dim::ONE - self.choice,
            (2, _) => self.choice,
            _ => self.choice.equal_flag(position),
        };
        let all = self.shapes.iter().cloned().enumerate();
        let mut candidates: Vec<_> =
            all.map(|(position, shape)| Candidate { flag: flag(position), shape }).collect();
        let chosen = candidates.iter().position(|it| b.decide(it.flag) == Some(true));
        let is_open = |candidate: &Candidate| b.decide(candidate.flag).is_none();
        if chosen.is_none() && candidates.iter().any(is_open) {
            candidates.retain(is_open);
            return candidates;
        }
        // No run takes a path that has ruled out every shape, so there any will do.
        vec![candidates.swap_remove(chosen.unwrap_or(0))]
    }

    /// Takes the candidate of the `wanted` rank, or else the usual one, or else the first.
    fn take_preferred(&self, candidates: &mut Vec<Candidate>, wanted: Option<usize>) -> Candidate {
        let of_rank = |rank| candidates.iter().position(|it| it.shape.len() == rank);
        let position = wanted.and_then(of_rank).or_else(|| of_rank(self.usual_rank));
        candidates.remove(position.unwrap_or(0))
    }

    /// The flag of its usual shape, unless the path through `b` leaves it only one.
    pub fn undecided_flag(&self, b: &Builder) -> Option<Dim> {
        let mut candidates = self.candidates(b);
        let usual = self.take_preferred(&mut candidates, None);
        (!candidates.is_empty()).then_some(usual.flag)
    }

    /// The tensor in the `declared` rank if it may have that, or else in its usual one. A run that
    /// gives it another fails, with a message that calls it `name`.
    pub fn settle(&self, b: &mut Builder, name: &str, declared: Option<usize>) -> Result<Value> {
        let mut candidates = self.candidates(b);
        let Candidate { flag, shape } = self.take_preferred(&mut candidates, declared);
        if !candidates.is_empty() {
            b.require_flag(flag, true, &wrong_rank(name, shape.len()))?;
        }
        b.reshape(self.elements, &shape)
    }
}

/// The message for a run in which a value does not have the one rank that it was compiled with.
pub fn wrong_rank(name: &str, rank: usize) -> String {
    format!(
        "{name:?} must have rank {rank}, and these inputs give it another: to compile for that \
         one, pin the sizes or declare it in the file"
    )
}

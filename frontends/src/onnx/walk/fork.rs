//! Lowers nodes once for each rank of a tensor, up to where the ranks agree again.
//!
//! The two paths of a fork go on in step, and become one branch. A rank that still differs at its
//! end is handed on as a choice of shapes, so later forks add to the cost and do not multiply it.
//! If the nodes cannot be lowered on one path, a check stands in its place, and there is no branch.

use std::ops::Range;

use pdc_ir::{DType, Dim, Error, ErrorKind, Origin, Result, Type};

use super::{Path, Walk};
use crate::items::{Arm, Item, Usual, join, wrong_rank};

/// The path on which the flag is 0, and that on which it is 1. The latter has the usual rank.
type Sides<'a> = Vec<Path<'a>>;

/// A value of a flag with which the model cannot run.
#[derive(Clone)]
pub(super) struct Exclusion {
    flag: Dim,
    value: bool,
    cause: Error,
}

/// The side of a fork that cannot be taken, and why.
type DeadEnd = (usize, Error);

/// How the items that two paths have under one name compare.
#[derive(PartialEq)]
enum Difference {
    /// The end of the branch loses nothing of them.
    None,
    /// They are tensors of two ranks, and what reads them would fork again.
    Rank,
    /// They differ in what is known of them, as two shapes do. Ending the branch would lose that.
    Content,
}

impl<'a> Walk<'a, '_> {
    /// Forks the innermost path on a `flag` that the rank of `name` depends on.
    pub(super) fn fork(&mut self, name: &'a str, flag: Dim) -> Result<()> {
        let start = self.innermost().next;
        let node = self.steps[start].node;
        let outer = self.innermost();
        let origin = outer.scope.origin_of(node);
        outer.arm.b.set_origin(origin.clone());
        let open = |holds| -> Result<Path<'a>> {
            Ok(Path::new(Arm::open(&outer.arm.b, Some(flag), holds)?, outer.scope.side(), start))
        };
        let mut sides = vec![open(false)?, open(true)?];

        let mut learnt = Vec::new();
        let (side, cause) = match self.explore(&mut sides, name) {
            Ok(()) => match self.close(sides, flag, &origin) {
                Ok(()) => return Ok(()),
                Err(error) => (0, for_rank_of(name, error.at(&origin))),
            },
            Err((side, cause)) => {
                // What the other side ruled out at its start holds here too, and need not be
                // found again.
                let exclusions = sides.swap_remove(1 - side).exclusions.into_iter();
                learnt.extend(exclusions.filter(|(at, _)| *at == start).map(|(_, it)| it));
                (side, cause)
            }
        };
        if cause.kind() == ErrorKind::Limit {
            return Err(cause);
        }
        self.exclude(Exclusion { flag, value: side == 1, cause })?;
        learnt.into_iter().try_for_each(|exclusion| self.exclude(exclusion))
    }

    fn exclude(&mut self, exclusion: Exclusion) -> Result<()> {
        let Exclusion { flag, value, cause } = &exclusion;
        let path = self.innermost();
        path.arm.b.set_origin(cause.origin().cloned().unwrap_or_default());
        path.arm.b.require_flag(*flag, !value, cause.message())?;
        path.exclusions.push((path.next, exclusion));
        Ok(())
    }

    /// Does something with one side as the innermost path.
    fn on_side<T>(
        &mut self,
        sides: &mut Sides<'a>,
        side: usize,
        action: impl FnOnce(&mut Self) -> T,
    ) -> T {
        self.paths.push(sides.remove(side));
        let outcome = action(self);
        sides.insert(side, self.paths.pop().expect("the side was pushed"));
        outcome
    }

    /// Takes both sides to the step before which the branch should end.
    fn explore(&mut self, sides: &mut Sides<'a>, forked: &str) -> Result<(), DeadEnd> {
        let mut position = sides[0].next;
        // The last steps that read a value with each kind of difference.
        let mut ranks_until = position;
        let mut contents_until = position;
        loop {
            // The unusual side goes first. If both fail, the error that stays is the usual one's.
            while sides[0].next == position || sides[0].next != sides[1].next {
                let behind = usize::from(sides[1].next < sides[0].next);
                let advanced = self.on_side(sides, behind, Self::advance);
                advanced.map_err(|error| (behind, for_rank_of(forked, error)))?;
            }
            for name in self.names_of(position..sides[0].next) {
                self.compare_output(sides, name)?;
                let last_read = self.last_read.get(name).copied().unwrap_or(0);
                match difference(sides, name) {
                    Difference::None => {}
                    Difference::Rank => ranks_until = ranks_until.max(last_read),
                    Difference::Content => contents_until = contents_until.max(last_read),
                }
            }
            position = sides[0].next;

            let mut forks =
                |side| self.on_side(sides, side, |walk| walk.undecided_read(position).is_some());
            if position > contents_until && (position > ranks_until || forks(0) || forks(1)) {
                return Ok(());
            }
        }
    }

    /// The names that some steps define on the sides of a fork of the innermost path.
    fn names_of(&self, steps: Range<usize>) -> Vec<&'a str> {
        let names =
            steps.filter(|&at| !self.is_hoisted(at)).flat_map(|at| &self.steps[at].node.output);
        names.map(String::as_str).filter(|name| !name.is_empty()).collect()
    }

    /// Rules out a side if the two give an output different ranks, where it must have one.
    fn compare_output(&self, sides: &Sides<'a>, name: &str) -> Result<(), DeadEnd> {
        let Some(&declared) = self.fixed.get(name) else { return Ok(()) };
        let rank = |path: &Path| Some(path.arm.b.rank(path.scope.item(name)?.tensor().ok()?));
        let (Some(unusual), Some(usual)) = (rank(&sides[0]), rank(&sides[1])) else {
            return Ok(());
        };
        if unusual == usual {
            return Ok(());
        }
        let (dead, rank) = if declared == Some(unusual) { (1, unusual) } else { (0, usual) };
        let error = Error::new(ErrorKind::Type, wrong_rank(name, rank));
        Err((dead, error.at(&Origin::new("output", name))))
    }

    /// Makes a branch of the sides, whose results are the names that are still needed.
    fn close(&mut self, mut sides: Sides<'a>, flag: Dim, origin: &Origin) -> Result<()> {
        let depth = self.paths.len() - 1;
        let end = sides[0].next;
        let mut names = self.names_of(self.paths[depth].next..end);
        names.retain(|name| {
            let is_read = self.last_read.get(name).is_some_and(|&last| last >= end);
            is_read || self.outputs.contains(name)
        });
        let [otherwise, then] = [0, 1].map(|_| {
            let Path { mut arm, scope, .. } = sides.remove(0);
            arm.b.set_origin(origin.clone());
            let item = |name: &&str| scope.item(name).expect("inner forks hand on needed names");
            (arm, names.iter().map(item).cloned().collect())
        });

        let b = &mut self.paths[depth].arm.b;
        b.set_origin(origin.clone());
        let condition = b.dims_like(&Type::scalar(DType::Bool), &[flag])?;
        let items = join(b, condition, [otherwise, then], Usual::Then)?;
        for (name, item) in names.into_iter().zip(items) {
            self.paths[depth].define(name, item);
            self.fix_rank(depth, name)?;
        }
        self.paths[depth].next = end;
        Ok(())
    }
}

fn difference(sides: &Sides, name: &str) -> Difference {
    let (Some(first), Some(second)) = (sides[0].scope.item(name), sides[1].scope.item(name)) else {
        return Difference::None;
    };
    let (first, second) = match (first, second) {
        (&Item::Tensor(first), &Item::Tensor(second)) => (first, second),
        (Item::Tensor(_) | Item::AnyRank(_), Item::Tensor(_) | Item::AnyRank(_)) => {
            return Difference::None;
        }
        _ => return Difference::Content,
    };
    let [first, second] = [(&sides[0].arm.b, first), (&sides[1].arm.b, second)].map(|(b, x)| {
        let is_list = b.dtype(x) == DType::I64 && b.rank(x) == 1;
        let length = b.ty(x).static_shape().filter(|_| is_list);
        (b.rank(x), length, b.known_tensor(x))
    });
    match (first, second) {
        ((_, Some(first), _), (_, Some(second), _)) if first != second => Difference::Content,
        ((_, _, Some(first)), (_, _, Some(second))) if first != second => Difference::Content,
        ((first, ..), (second, ..)) if first != second => Difference::Rank,
        _ => Difference::None,
    }
}

/// An error on one path, in words for a run that would take that path.
fn for_rank_of(name: &str, error: Error) -> Error {
    if error.kind() == ErrorKind::Limit {
        return error;
    }
    let message = format!("with the rank that these inputs give {name:?}: {}", error.message());
    error.origin().into_iter().fold(Error::new(error.kind(), message), Error::at)
}

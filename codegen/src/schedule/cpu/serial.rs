//! Scans and scatters, which must walk one axis in order. A *line* is the elements whose indices
//! differ only along that axis, and different lines are independent.
//!
//! ```text
//! parallel for line:
//!     for position in line:  one step, as in `lines`
//! ```

use pdc_ir::{Dim, Graph, Node, ReduceOp, Value};

use super::Widths;
use super::map::lanes_for;
use crate::kernel::KernelBuilder;
use crate::schedule::evaluator::Evaluator;
use crate::schedule::nest::Nest;
use crate::schedule::probe::Probe;
use crate::schedule::{Cost, Scheduled, element_work, launch, lines};

/// The lines of `x` along an axis.
pub(super) struct Lines<'a> {
    pub body: &'a Graph,
    pub x: Value,
    pub axis: usize,
    /// How many lines a vector holds, one in each lane, unless that is to follow from their reads.
    pub lanes: Option<usize>,
    /// The work for each element.
    pub work: Dim,
    pub widths: Widths,
}

impl<'a> Lines<'a> {
    pub fn new(body: &'a Graph, widths: Widths, x: Value, axis: usize) -> Lines<'a> {
        Lines { body, x, axis, lanes: None, work: element_work(body).into(), widths }
    }

    /// Makes a launch that runs `line` with the index at which each line starts. By default, lines
    /// share a vector only if the innermost parallel axis comes after theirs, so that the lanes are close
    /// in memory.
    pub fn launch(
        self,
        name: &'static str,
        mut line: impl FnMut(&mut KernelBuilder, &mut Evaluator, Vec<Dim>),
    ) -> Scheduled {
        let Lines { body, x, axis, .. } = self;
        let shape = body.shape(x);
        let probe = Probe::of(body, &[x], shape).with_array(body.shape(body.outputs()[0]));
        let nest = Nest::over(&probe, (0..shape.len()).filter(|&other| other != axis));
        let lines_are_adjacent = nest.innermost().is_some_and(|(inner, _)| inner > axis);
        let lanes = self.lanes.unwrap_or_else(|| {
            if lines_are_adjacent { lanes_for(body, &probe, &nest, self.widths.map) } else { 1 }
        });
        launch(name, body, |k, evaluator| {
            let tasks = nest.parallel(k, lanes, shape[axis] * self.work, &mut |k, index| {
                line(k, evaluator, index.to_vec());
            });
            Cost::of_elements(body, tasks, body.ty(x).count(), self.work)
        })
    }
}

pub(super) fn scan(
    body: &Graph,
    widths: Widths,
    root: &Node,
    op: ReduceOp,
    axis: usize,
) -> Scheduled {
    Lines::new(body, widths, root.operands[0], axis)
        .launch("scan", |k, evaluator, index| lines::scan(k, evaluator, root, op, axis, index))
}

pub(super) fn scatter(
    body: &Graph,
    widths: Widths,
    root: &Node,
    axis: usize,
    combine: Option<ReduceOp>,
) -> Scheduled {
    Lines::new(body, widths, root.operands[2], axis).launch("scatter", |k, evaluator, index| {
        lines::scatter(k, evaluator, root, axis, combine, index)
    })
}

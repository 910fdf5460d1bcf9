//! Nested loops over some axes of a shape. Adjacent axes share one loop if every read allows it,
//! so an elementwise op on whole arrays is a single loop at any rank.
//!
//! [`Nest::parallel`] calls the two innermost loops rows and columns, and writes:
//!
//! ```text
//! parallel for outer loops, block of rows, block of columns:
//!     for row in block:
//!         for column in block, in vectors:
//!             body(index)
//! ```
//!
//! [`Nest::sweep`] and [`Nest::fold`] run all the loops in order within one task.

use pdc_ir::Dim;
use pdc_passes::processor::cpu::MAX_UNROLLED;

use super::WORK_PER_CYCLE;
use super::loops::{Fold, LoopRange};
use super::probe::Probe;
use crate::kernel::{KernelBuilder, Var};

/// The cycles that a task aims for: enough to repay working out its indices.
const TASK_CYCLES: i64 = 1 << 12;

/// A row of at most this many columns, such as the colours of a pixel, is unrolled, since a loop
/// would cost more than its body.
const MAX_UNROLLED_COLUMNS: usize = 3;

/// Writes the code for one index of a nest.
pub(super) type Body<'a, R = ()> = &'a mut dyn FnMut(&mut KernelBuilder, &[Dim]) -> R;

#[derive(Clone)]
pub(super) struct Nest {
    shape: Vec<Dim>,
    /// The axes that each loop runs over as one, outermost first. Axes of size 1 are in none.
    loops: Vec<Vec<usize>>,
    /// The level of a loop that a fold takes only some steps of, and those steps.
    narrowed: Option<(usize, LoopRange)>,
}

impl Nest {
    /// The fewest loops that cover `axes`, which are in ascending order. Two axes are merged only
    /// if every read in `probe` keeps a single stride in the merged loop.
    pub fn over(probe: &Probe, axes: impl Iterator<Item = usize>) -> Nest {
        let axes: Vec<usize> = axes.filter(|&axis| probe.shape[axis] != Dim::ONE).collect();
        let loops = axes.chunk_by(|&outer, &inner| probe.can_merge(outer, inner));
        Nest {
            shape: probe.shape.clone(),
            loops: loops.map(<[usize]>::to_vec).collect(),
            narrowed: None,
        }
    }

    /// One loop for each axis.
    pub fn plain(shape: Vec<Dim>) -> Nest {
        let moving = (0..shape.len()).filter(|&axis| shape[axis] != Dim::ONE);
        Nest { loops: moving.map(|axis| vec![axis]).collect(), shape, narrowed: None }
    }

    /// The same with one more loop at a level, over a new last axis of this size.
    pub fn with_loop(&self, level: usize, size: Dim) -> Nest {
        let mut nest = self.clone();
        nest.loops.insert(level, vec![self.shape.len()]);
        nest.shape.push(size);
        nest
    }

    /// The nest for a fold that takes only some `steps` of the loop at a level.
    pub fn narrowed(&self, level: usize, steps: LoopRange) -> Nest {
        Nest { narrowed: Some((level, steps)), ..self.clone() }
    }

    /// How many loops there are.
    pub fn depth(&self) -> usize {
        self.loops.len()
    }

    /// The number of steps of each loop, outermost first.
    pub fn extents(&self) -> Vec<Dim> {
        self.loops.iter().map(|axes| self.extent(axes)).collect()
    }

    /// The axis that moves fastest in one loop.
    pub fn fastest_axis(&self, level: usize) -> usize {
        *self.loops[level].last().expect("a loop has an axis")
    }

    /// The index when the outermost loops are at these positions. It is 0 on all other axes.
    pub fn index_at(&self, k: &KernelBuilder, positions: &[Dim]) -> Vec<Dim> {
        let start = vec![Dim::ZERO; self.shape.len()];
        let loops = self.loops.iter().zip(positions);
        loops.fold(start, |index, (axes, &position)| self.with_position(k, &index, axes, position))
    }

    /// The axis that moves fastest, and the extent of its loop.
    pub fn innermost(&self) -> Option<(usize, Dim)> {
        let axes = self.loops.last()?;
        Some((*axes.last()?, self.extent(axes)))
    }

    /// How many indices the loops visit.
    pub fn count(&self) -> Dim {
        self.extents().into_iter().product()
    }

    fn extent(&self, axes: &[usize]) -> Dim {
        axes.iter().map(|&axis| self.shape[axis]).product()
    }

    /// `index`, with the axes of one loop at that loop's `position`.
    fn with_position(
        &self,
        k: &KernelBuilder,
        index: &[Dim],
        axes: &[usize],
        position: Dim,
    ) -> Vec<Dim> {
        let sizes: Vec<Dim> = axes.iter().map(|&axis| self.shape[axis]).collect();
        let mut index = index.to_vec();
        axes.iter().zip(k.unravel(position, &sizes)).for_each(|(&axis, at)| index[axis] = at);
        index
    }

    /// Runs `body` at each index in parallel, and returns the number of tasks. The index is 0 on
    /// the axes that are not in the nest. `work` is the cost of `body` for one index.
    pub fn parallel(&self, k: &mut KernelBuilder, lanes: usize, work: Dim, body: Body) -> Dim {
        let mut loops: Vec<&[usize]> = self.loops.iter().map(Vec::as_slice).collect();
        let inner = loops.pop().unwrap_or_default();
        let middle = loops.pop().unwrap_or_default();
        let width = self.extent(inner);
        let height = self.extent(middle);

        // A task takes part of a long row, in whole vectors, or several short rows.
        let indices_per_task = Dim::from(TASK_CYCLES * WORK_PER_CYCLE).floor_div(work.max(1));
        let columns_per_task = indices_per_task.floor_div(lanes).max(1) * lanes;
        let rows_per_task = indices_per_task.floor_div(width).max(1);
        let outer = loops.iter().map(|axes| self.extent(axes));
        let grid: Vec<Dim> = outer
            .chain([height.ceil_div(rows_per_task), width.ceil_div(columns_per_task)])
            .collect();

        let tasks = grid.iter().product();
        k.tasks(tasks, |k, task| {
            let task_index = k.unravel(task, &grid);
            let (outer_positions, &[row_block, column_block]) =
                task_index.split_last_chunk().expect("the grid ends with rows and columns");
            let index = self.index_at(k, outer_positions);
            let columns = LoopRange::piece(width, columns_per_task, column_block);
            LoopRange::piece(height, rows_per_task, row_block).for_each(k, |k, row| {
                let index = self.with_position(k, &index, middle, row);
                let mut at_column = |k: &mut KernelBuilder, column: Dim| {
                    let index = self.with_position(k, &index, inner, column);
                    body(k, &index);
                };
                match width.as_size().filter(|_| columns.len() == width) {
                    Some(count @ ..=MAX_UNROLLED_COLUMNS) => {
                        (0..count).for_each(|column| at_column(k, column.into()))
                    }
                    _ => columns.for_vectors(k, lanes, at_column),
                }
            });
        });
        tasks
    }

    /// Runs `body` at each index in order, with the other axes as in `index`.
    pub fn sweep(&self, k: &mut KernelBuilder, lanes: usize, index: &[Dim], body: Body) {
        self.sweep_from(0, k, lanes, index, body);
    }

    fn sweep_from(
        &self,
        level: usize,
        k: &mut KernelBuilder,
        lanes: usize,
        index: &[Dim],
        body: Body,
    ) {
        let Some(axes) = self.loops.get(level) else { return body(k, index) };
        LoopRange::whole(self.extent(axes)).for_vectors(
            k,
            self.lanes_at(level, lanes),
            |k, position| {
                let index = self.with_position(k, index, axes, position);
                self.sweep_from(level + 1, k, lanes, &index, body);
            },
        );
    }

    /// Combines `element` at each index, with the other axes as in `index`.
    pub fn fold(
        &self,
        k: &mut KernelBuilder,
        fold: Fold,
        lanes: usize,
        index: &[Dim],
        element: Body<Var>,
    ) -> Var {
        match self.count().as_size() {
            Some(count @ ..=MAX_UNROLLED) => {
                let axes = self.loops.concat();
                let each = (0..count).map(|position| {
                    let index = self.with_position(k, index, &axes, position.into());
                    element(k, &index)
                });
                let values = each.collect();
                fold.of_values(k, values)
            }
            _ => self.fold_from(0, k, fold, lanes, index, element),
        }
    }

    fn fold_from(
        &self,
        level: usize,
        k: &mut KernelBuilder,
        fold: Fold,
        lanes: usize,
        index: &[Dim],
        element: Body<Var>,
    ) -> Var {
        let Some(axes) = self.loops.get(level) else { return element(k, index) };
        let (start, count) = match self.narrowed {
            Some((at, steps)) if at == level => (steps.start, k.held(steps.len(), steps.extent)),
            _ => (Dim::ZERO, self.extent(axes)),
        };
        fold.reduce_axis(k, count, self.lanes_at(level, lanes), &mut |k, position| {
            let index = self.with_position(k, index, axes, start + position);
            self.fold_from(level + 1, k, fold, lanes, &index, element)
        })
    }

    /// Only the innermost loop is vectorised.
    fn lanes_at(&self, level: usize, lanes: usize) -> usize {
        if level + 1 == self.loops.len() { lanes } else { 1 }
    }
}

//! The parallel loop over a [`Grid`], which each run [cuts](Grid::cut) for the threads that it has.
//!
//! ```text
//! parallel for item, part of the rows, part of the columns,        (a thread's patch)
//!              piece of those rows, piece of those columns:        (one of its tasks)
//!     body(item, rows, columns)
//! ```

use pdc_format::{Cut, Grid, Side, threads_worth_using};
use pdc_ir::{Dim, Symbol};

use crate::kernel::{Cutting, KernelBuilder};
use crate::schedule::Scheduled;
use crate::schedule::loops::LoopRange;

/// A side of so many rows or columns, which can be cut anywhere and cost nothing but their results.
pub(super) fn side(size: Dim) -> Side<Dim> {
    Side { size, step: Dim::ONE, bytes: Dim::ZERO, cycles: Dim::ZERO }
}

#[derive(Clone, Copy)]
pub(super) struct Patches(Cutting);

/// What one task computes.
#[derive(Clone, Copy)]
pub(super) struct Task {
    pub item: Dim,
    pub rows: LoopRange,
    pub columns: Steps,
    /// Its part of the rows, and its piece of that.
    pub row_place: [Dim; 2],
}

/// Some whole steps of a side. Its last step may reach past its end.
#[derive(Clone, Copy)]
pub(super) struct Steps {
    pub numbers: LoopRange,
    side: Side<Dim>,
}

impl Patches {
    /// Makes a grid the work of the kernel.
    pub fn new(k: &mut KernelBuilder, grid: Grid<Dim>) -> Patches {
        let cutting = Cutting { grid, cut: fixed_cut(grid).unwrap_or_else(|| symbols(grid)) };
        k.cutting = Some(cutting);
        Patches(cutting)
    }

    /// The most rows that a task of this run has.
    pub fn most_rows(self) -> Dim {
        let Cutting { grid: Grid { rows, max_rows, .. }, cut } = self.0;
        let steps = rows.size.ceil_div(rows.step).ceil_div(cut.row_parts * cut.row_pieces);
        (steps * rows.step).min(max_rows).max(1)
    }

    /// Runs `body` for each task, and returns how many there are.
    pub fn parallel_for(
        self,
        k: &mut KernelBuilder,
        body: impl FnOnce(&mut KernelBuilder, Task),
    ) -> Dim {
        let Cutting { grid, cut } = self.0;
        let counts =
            [grid.items, cut.row_parts, cut.column_parts, cut.row_pieces, cut.column_pieces];
        let has_results = grid.rows.size.min(1) * grid.columns.size.min(1);
        let tasks = has_results * counts.iter().product::<Dim>();
        k.tasks(tasks, |k, task| {
            let [item, row_part, column_part, row_piece, column_piece] = k.digits(task, counts);
            let row_place = [row_part, row_piece];
            let rows = self.rows_among(k, grid.rows.size, row_place);
            let shares = [(column_part, cut.column_parts), (column_piece, cut.column_pieces)];
            let columns = Steps::of(k, grid.columns, cut.steps_at_once, shares);
            body(k, Task { item, rows, columns, row_place });
        });
        tasks
    }

    /// The rows at a place, if an item has so many. Unless that is the grid's number, they may be none,
    /// or more than its most.
    pub fn rows_among(
        self,
        k: &mut KernelBuilder,
        size: Dim,
        [part, piece]: [Dim; 2],
    ) -> LoopRange {
        let Cutting { grid, cut } = self.0;
        let shares = [(part, cut.row_parts), (piece, cut.row_pieces)];
        Steps::of(k, Side { size, ..grid.rows }, Dim::ONE, shares).range()
    }
}

/// The cut of a grid whose items have known sizes, if each is too small for a second thread. Its
/// tasks then find their places with no division, which would cost as much as a tiny item.
fn fixed_cut(grid: Grid<Dim>) -> Option<Cut<Dim>> {
    const MANY: i64 = 256;
    let [items, cycles] = [grid.items, grid.cycles].map(|dim| dim.evaluate(&|_| Some(MANY)));
    let item = Grid { items: Dim::ONE, cycles: cycles?.checked_div(items?)?.into(), ..grid };
    let mut is_known = true;
    let item = item.map(|dim| {
        is_known &= dim.as_size().is_some();
        dim.as_size().unwrap_or(0)
    });
    let is_small = is_known && threads_worth_using(item.cycles) == 1;
    is_small.then(|| item.cut(1).map(Dim::from))
}

/// A symbol for each number of a cut that could be more than 1.
fn symbols(grid: Grid<Dim>) -> Cut<Dim> {
    let up_to = |name: &str, most: Dim| match most.range().1 {
        ..=1 => Dim::ONE,
        most => Symbol::ranged(name, 1, most).into(),
    };
    let [row_steps, column_steps] = [grid.rows, grid.columns].map(|it| it.size.ceil_div(it.step));
    let has_steps = Dim::ONE.less_flag(column_steps);
    Cut {
        row_parts: up_to("cut.row_parts", row_steps),
        column_parts: up_to("cut.column_parts", column_steps),
        row_pieces: up_to("cut.row_pieces", row_steps),
        column_pieces: up_to("cut.column_pieces", column_steps),
        steps_at_once: up_to("cut.steps", has_steps * grid.wide_step.floor_div(grid.columns.step)),
        bytes_per_thread: Dim::named("cut.bytes"),
    }
}

/// Gives the cut of each of a region's launches symbols of its own, since one's sizes may follow from
/// the tasks of another.
pub(super) fn tell_apart(launches: &mut [Scheduled]) {
    let with_cuts = launches.iter_mut().filter(|launch| launch.built.cutting.is_some());
    for (number, Scheduled { built, cost, .. }) in with_cuts.enumerate().skip(1) {
        let cut = &mut built.cutting.as_mut().expect("it has a cut").cut;
        let own = cut.into_array();
        let renamed = |symbol: Symbol| {
            let (least, most) = symbol.range();
            let name = || format!("{}.{number}", symbol.name());
            own.contains(&symbol.into()).then(|| Symbol::ranged(&name(), least, most).into())
        };
        *cut = cut.map(|dim| dim.substitute(&renamed));
        for dim in built.parameters.iter_mut().chain([&mut built.scratch_bytes, &mut cost.tasks]) {
            *dim = dim.substitute(&renamed);
        }
    }
}

impl Steps {
    /// The steps that are left of a side, when it is cut in turn into each count of `shares`, and the
    /// share of that number is taken. It is cut only at multiples of `at_once` steps.
    fn of(k: &mut KernelBuilder, side: Side<Dim>, at_once: Dim, shares: [(Dim, Dim); 2]) -> Steps {
        let extent = side.size.ceil_div(side.step);
        if shares.iter().all(|&(_, count)| count == Dim::ONE) {
            return Steps { numbers: LoopRange::whole(extent), side };
        }
        let mut start = Dim::ZERO;
        let mut length = extent.ceil_div(at_once);
        for (number, count) in shares.into_iter().filter(|&(_, count)| count != Dim::ONE) {
            let shortest = k.held(length.floor_div(count), extent);
            let longer = k.held(length - shortest * count, extent);
            start = k.held(start + number * shortest + number.min(longer), extent);
            length = k.held(shortest + number.less_flag(longer), extent);
        }
        let end = k.held(((start + length) * at_once).min(extent), extent);
        let start = k.held(start * at_once, extent);
        Steps { numbers: LoopRange { start, end, extent }, side }
    }

    /// The rows or columns in them.
    pub fn range(self) -> LoopRange {
        let Side { size, step, .. } = self.side;
        if self.numbers.len() == self.numbers.extent {
            return LoopRange::whole(size);
        }
        let end = self.numbers.end * step;
        let end = if size.modulo(step) == Dim::ZERO { end } else { end.min(size) };
        LoopRange { start: self.numbers.start * step, end, extent: size }
    }

    /// Runs `body` on each block of them in turn. A block's `width` is a multiple of the step.
    pub fn for_blocks(
        self,
        k: &mut KernelBuilder,
        width: Dim,
        body: impl FnOnce(&mut KernelBuilder, LoopRange),
    ) {
        let LoopRange { start, end, extent } = self.numbers;
        let Side { size, step, .. } = self.side;
        if size.at_most(width) == Some(true) {
            return body(k, self.range());
        }
        if width == step {
            return self.numbers.for_each(k, |k, at| body(k, LoopRange::piece(size, width, at)));
        }
        let steps = width.floor_div(step);
        k.for_range(Dim::ZERO, (end - start).ceil_div(steps), extent, |k, block| {
            let start = k.held(start + block * steps, extent);
            let count = k.held((end - start).min(steps), steps);
            body(
                k,
                Steps { numbers: LoopRange { start, end: start + count, extent }, ..self }.range(),
            );
        });
    }
}

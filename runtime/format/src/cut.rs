//! How a launch is cut into tasks for the threads that a run has.
//!
//! The work of a product is a [`Grid`]: whoever takes a row must read that row of one operand, and
//! whoever takes a column must read that column of the other. Each thread gets one *patch*, whose
//! shape keeps those reads least. So few rows split the weights, and many rows split themselves.
//!
//! ```text
//!            column parts            A patch is cut further, into row pieces and column pieces.
//!          +-------+-------+         Each of those is a task, which an idle thread can steal.
//!    row   | 0 | 1 | 4 | 5 |
//!    parts | 2 | 3 | 6 | 7 |         A patch's tasks have consecutive numbers, and the pool gives
//!          +-------+-------+         each thread the same range of numbers in every run.
//! ```
//!
//! No sum is ever cut, so the results are the same bits whatever the cut is.

use serde::{Deserialize, Serialize};

/// The least work that is shared: several times the cost of a launch, and of moving its data.
const MIN_SHARED_CYCLES: usize = 20_000;

/// The least work for each thread. A launch costs little more for many threads than for two.
const MIN_THREAD_CYCLES: usize = 5_000;

/// A patch is not cut into tasks of fewer cycles than this.
const MIN_TASK_CYCLES: f64 = 10_000.0;

/// About how fast a core reads what is not in its own caches, while the others do too.
const SHARED_BYTES_PER_CYCLE: f64 = 8.0;

/// With so many tasks in a patch, the threads end together even if some are slowed.
const TASKS_PER_PATCH: usize = 8;

/// A patch is not cut into tasks so small that they repeat more than this share of their work.
const MAX_REPEATED_SHARE: f64 = 1.0 / 32.0;

/// A patch that is not cut at the wide step has a narrow block, which wastes this share of a step.
const NARROW_WASTE: f64 = 0.25;

/// It is also not cut into pieces across, so it must be this much faster to be chosen.
const NARROW_HANDICAP: f64 = 1.04;

/// The most patches that one thread is given, to share out items that do not divide among them all.
const MAX_PATCHES_PER_THREAD: usize = 4;

/// How many threads work of so many cycles can keep busy.
pub fn threads_worth_using(cycles: usize) -> usize {
    if cycles < MIN_SHARED_CYCLES { 1 } else { cycles / MIN_THREAD_CYCLES }
}

/// Some matrices of results, which share no operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Grid<T> {
    /// How many matrices there are.
    pub items: T,
    /// Roughly how long all of them take one thread.
    pub cycles: T,
    /// The rows of each.
    pub rows: Side<T>,
    /// Its columns.
    pub columns: Side<T>,
    /// The most rows that a task has room for. It is at least their step.
    pub max_rows: T,
    /// The fewest rows to which a patch is cut only to have more tasks.
    pub min_rows: T,
    /// The multiple of the columns' step at which they are best cut.
    pub wide_step: T,
}

/// The rows or the columns of a [`Grid`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Side<T> {
    /// How many there are.
    pub size: T,
    /// They are cut only at multiples of this.
    pub step: T,
    /// What a thread reads for each, however much it takes of the other side.
    pub bytes: T,
    /// What a task spends on each, likewise.
    pub cycles: T,
}

/// How a [`Grid`] is cut. Parts, and the pieces of a part, differ by at most one step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cut<T> {
    /// The patches down each matrix.
    pub row_parts: T,
    /// The patches across it.
    pub column_parts: T,
    /// The tasks down each patch.
    pub row_pieces: T,
    /// The tasks across it.
    pub column_pieces: T,
    /// The columns are cut at multiples of so many of their steps.
    pub steps_at_once: T,
    /// The most bytes of the operands that one thread's own patches need.
    pub bytes_per_thread: T,
}

impl<T> Side<T> {
    fn map<U>(self, convert: &mut impl FnMut(T) -> U) -> Side<U> {
        Side {
            size: convert(self.size),
            step: convert(self.step),
            bytes: convert(self.bytes),
            cycles: convert(self.cycles),
        }
    }
}

impl<T> Grid<T> {
    /// Converts each number in turn.
    pub fn map<U>(self, mut convert: impl FnMut(T) -> U) -> Grid<U> {
        Grid {
            items: convert(self.items),
            cycles: convert(self.cycles),
            rows: self.rows.map(&mut convert),
            columns: self.columns.map(&mut convert),
            max_rows: convert(self.max_rows),
            min_rows: convert(self.min_rows),
            wide_step: convert(self.wide_step),
        }
    }
}

impl<T> Cut<T> {
    /// Its numbers, in the order of the fields.
    pub fn into_array(self) -> [T; 6] {
        [
            self.row_parts,
            self.column_parts,
            self.row_pieces,
            self.column_pieces,
            self.steps_at_once,
            self.bytes_per_thread,
        ]
    }

    /// Converts each number in turn.
    pub fn map<U>(self, mut convert: impl FnMut(T) -> U) -> Cut<U> {
        Cut {
            row_parts: convert(self.row_parts),
            column_parts: convert(self.column_parts),
            row_pieces: convert(self.row_pieces),
            column_pieces: convert(self.column_pieces),
            steps_at_once: convert(self.steps_at_once),
            bytes_per_thread: convert(self.bytes_per_thread),
        }
    }
}

/// One side of a patch.
#[derive(Clone, Copy)]
struct Stretch {
    parts: usize,
    /// The steps of the whole side, and those of its longest part.
    all_steps: usize,
    steps: usize,
    /// The rows or columns of that part.
    length: usize,
}

impl Side<usize> {
    /// Cuts it into at most so many `parts`, at multiples of a `step`.
    fn stretch(self, step: usize, parts: usize) -> Stretch {
        let all_steps = self.size.div_ceil(step);
        let parts = parts.min(all_steps);
        let steps = all_steps.div_ceil(parts);
        Stretch { parts, all_steps, steps, length: steps.saturating_mul(step).min(self.size) }
    }
}

/// The largest patch of a cut.
#[derive(Clone, Copy)]
struct Patch {
    rows: Stretch,
    columns: Stretch,
    steps_at_once: usize,
    /// The cycles of its arithmetic.
    cycles: f64,
    /// What the busiest thread reads, and how long it takes, for all of its patches.
    thread_bytes: f64,
    thread_cycles: f64,
}

impl Grid<usize> {
    /// The cut that should take least time on at most so many threads. Its counts are never 0.
    pub fn cut(self, threads: usize) -> Cut<usize> {
        let Some(grid) = self.with_results() else { return Cut::WHOLE };
        let threads = threads.clamp(1, threads_worth_using(self.cycles));
        grid.pieces_of(grid.best_patch(threads), threads)
    }

    /// Roughly how many cycles that cut takes.
    pub fn cycles_on(self, threads: usize) -> f64 {
        let threads = threads.clamp(1, threads_worth_using(self.cycles));
        self.with_results().map_or(0.0, |grid| grid.best_patch(threads).thread_cycles)
    }

    /// The same grid with no step of 0, unless it is empty.
    fn with_results(self) -> Option<Grid<usize>> {
        let rows = Side { step: self.rows.step.max(1), ..self.rows };
        let columns = Side { step: self.columns.step.max(1), ..self.columns };
        let is_empty = self.items == 0 || rows.size == 0 || columns.size == 0;
        (!is_empty).then_some(Grid { rows, columns, ..self })
    }

    fn best_patch(&self, threads: usize) -> Patch {
        let wide = (self.wide_step / self.columns.step).max(1);
        let mut best = self.patch([1, 1], wide, threads);
        let most_each = if threads == 1 { 0 } else { self.items.min(MAX_PATCHES_PER_THREAD) };
        for each in 1..=most_each {
            let patches = threads * each / self.items;
            for fewer in (1..=patches.isqrt()).filter(|_| patches > 1) {
                let more = patches / fewer;
                // Rows come first and so win a tie, since a thread may have written its own.
                for parts in [[more, fewer], [fewer, more]] {
                    let may_be_narrow = wide > 1 && parts[1] > 1;
                    for &steps_at_once in &[wide, 1][..1 + usize::from(may_be_narrow)] {
                        let patch = self.patch(parts, steps_at_once, threads);
                        if patch.thread_cycles < best.thread_cycles {
                            best = patch;
                        }
                    }
                }
            }
        }
        best
    }

    #[inline(never)]
    fn patch(&self, parts: [usize; 2], steps_at_once: usize, threads: usize) -> Patch {
        let rows = self.rows.stretch(self.rows.step, parts[0]);
        let columns = self.columns.stretch(self.columns.step * steps_at_once, parts[1]);
        let height = rows.length as f64;
        let width = columns.length as f64;
        let all_elements = self.items as f64 * self.rows.size as f64 * self.columns.size as f64;
        let is_narrow = self.is_narrow(steps_at_once);
        let waste = if is_narrow { NARROW_WASTE * self.columns.step as f64 } else { 0.0 };
        let cycles = self.cycles as f64 * height * (width + waste) / all_elements;
        let repeated = height * self.rows.cycles as f64 + width * self.columns.cycles as f64;
        let bytes = height * self.rows.bytes as f64 + width * self.columns.bytes as f64;

        let each = self.items.saturating_mul(rows.parts * columns.parts).div_ceil(threads) as f64;
        let handicap = if is_narrow { NARROW_HANDICAP } else { 1.0 };
        let thread_cycles = handicap * each * (cycles + repeated + bytes / SHARED_BYTES_PER_CYCLE);
        Patch { rows, columns, steps_at_once, cycles, thread_bytes: each * bytes, thread_cycles }
    }

    fn is_narrow(&self, steps_at_once: usize) -> bool {
        steps_at_once * self.columns.step < self.wide_step
    }

    /// Cuts each patch into tasks: as far as their rows must be, and then as far as it costs little.
    fn pieces_of(&self, patch: Patch, threads: usize) -> Cut<usize> {
        let Patch { rows, columns, steps_at_once, .. } = patch;
        let mut row_parts = rows.parts;
        let mut row_pieces = rows.steps.div_ceil((self.max_rows / self.rows.step).max(1));
        let mut column_pieces = 1;
        if threads > 1 {
            let patches = self.items.saturating_mul(rows.parts * columns.parts);
            let wanted = (TASKS_PER_PATCH * threads / patches).min(TASKS_PER_PATCH);
            let wanted = wanted.min((patch.cycles / MIN_TASK_CYCLES) as usize);
            // Each piece of one side repeats the work of the other.
            let affordable = |other: &Side<usize>, length: usize| {
                let repeated = (length as f64 * other.cycles as f64).max(1.0);
                1 + (patch.cycles * MAX_REPEATED_SHARE / repeated).min(wanted as f64) as usize
            };
            if !self.is_narrow(steps_at_once) {
                let most = (columns.all_steps / columns.parts).min(wanted.div_ceil(row_pieces));
                column_pieces = affordable(&self.rows, rows.length).min(most).max(1);
            }
            let most = (rows.length / self.min_rows.max(1)).min(wanted / column_pieces);
            let most = most.min(rows.all_steps / row_parts);
            row_pieces = affordable(&self.columns, columns.length).min(most).max(row_pieces);
        }
        // No piece of a shorter part may be empty.
        if row_pieces > rows.all_steps / row_parts {
            row_parts = rows.all_steps;
            row_pieces = 1;
        }
        Cut {
            row_parts,
            column_parts: columns.parts,
            row_pieces,
            column_pieces,
            steps_at_once,
            bytes_per_thread: patch.thread_bytes as i64 as usize,
        }
    }
}

impl Cut<usize> {
    /// One task for each item.
    const WHOLE: Cut<usize> = Cut {
        row_parts: 1,
        column_parts: 1,
        row_pieces: 1,
        column_pieces: 1,
        steps_at_once: 1,
        bytes_per_thread: 0,
    };
}

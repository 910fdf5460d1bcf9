//! Takes the steps that cut launches into tasks. Most runs have the sizes of the run before, so each
//! step keeps its last answer.

use pdc_format::{Cut, Cutting, Grid};

use super::Executor;

struct Answer {
    grid: Grid<usize>,
    threads: usize,
    cut: Cut<usize>,
}

/// The last answer of each step, by the first register that the step sets.
#[derive(Default)]
pub(super) struct Cuts(Vec<Option<Box<Answer>>>);

impl Cuts {
    fn of(&mut self, key: usize, grid: Grid<usize>, threads: usize) -> Cut<usize> {
        if self.0.len() <= key {
            self.0.resize_with(key + 1, || None);
        }
        let answer = || Answer { grid, threads, cut: grid.cut(threads) };
        let last = self.0[key].get_or_insert_with(|| answer().into());
        if last.grid != grid || last.threads != threads {
            **last = answer();
        }
        last.cut
    }
}

impl Executor {
    /// Cuts a grid for the device's threads. A negative size counts as 0.
    #[inline(never)]
    pub(super) fn cut(&mut self, Cutting { grid, to }: &Cutting) {
        let grid = grid.map(|register| usize::try_from(self.get(register)).unwrap_or(0));
        let cut = self.cuts.of(to.row_parts.0 as usize, grid, self.memory.device.threads());
        for (register, number) in to.into_array().into_iter().zip(cut.into_array()) {
            self.set(register, number as i64);
        }
    }
}

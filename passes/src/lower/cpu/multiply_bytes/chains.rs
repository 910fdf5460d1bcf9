//! Puts the lines of each panel of weights in an order in which runs of them can be summed in 16
//! bits. [`chain`] defines such runs.
//!
//! This is bin packing, in which a line is an item with 64 sizes: the positive and the negative
//! weight of each of its 32 pairs. Lines go largest first into the first chain that has room. Learned
//! weights of 7 bits make chains of three and more.

use std::array;
use std::cmp::Reverse;

use pdc_format::abi::{PANEL, chain};

/// Four weights for each column of a panel.
pub(super) type Line = [i8; 4 * PANEL];

/// The most lines in a chain. Longer ones would gain little, and a kernel prefetches once for each.
const MAX_LENGTH: usize = 14;

/// The most lines that are reordered among themselves, so that the parts of the rows that they
/// multiply stay in the first-level cache.
const WINDOW: usize = 64;

/// How many of the latest chains a line is offered to, which keeps the time linear.
const OPEN_CHAINS: usize = 32;

/// Weights are chained only if that adds at most one line for so many, which bounds their size.
const LINES_PER_EXTRA: usize = 16;

/// The same for weights of up to [`FEW_LINES`], whose size hardly counts. With more extra lines
/// than this, widening the weights is as fast.
const LINES_PER_EXTRA_OF_FEW: usize = 4;
const FEW_LINES: usize = 4096;

/// Weights in the form that `Tile::ProductChainedBytes` takes.
pub(super) struct Chained {
    /// The lines of each panel.
    pub steps: usize,
    pub lines: Vec<Line>,
    pub order: Vec<u16>,
}

/// How much of [`chain::LIMIT`] some lines use: by their positive weights for each pair, and then by
/// their negative ones.
#[derive(Clone, Copy)]
struct Load([u8; 4 * PANEL]);

impl Load {
    fn of(line: &Line) -> Load {
        let pairs = line.as_chunks::<2>().0;
        let positive = |pair: usize| pairs[pair].map(|weight| weight.max(0).unsigned_abs());
        let negative = |pair: usize| pairs[pair].map(|weight| weight.min(0).unsigned_abs());
        let mut sizes = [0; 4 * PANEL];
        for pair in 0..pairs.len() {
            sizes[pair] = positive(pair)[0].saturating_add(positive(pair)[1]);
            sizes[pairs.len() + pair] = negative(pair)[0].saturating_add(negative(pair)[1]);
        }
        Load(sizes)
    }

    fn plus(&self, other: &Load) -> Load {
        Load(array::from_fn(|at| self.0[at].saturating_add(other.0[at])))
    }

    fn peak(&self) -> u8 {
        self.0.iter().fold(0, |peak, &size| peak.max(size))
    }

    fn fits(&self) -> bool {
        i32::from(self.peak()) <= chain::LIMIT
    }
}

/// Whether two weights of one pair can overflow on their own.
pub(super) fn overflows(first: i8, second: i8) -> bool {
    (i32::from(first) + i32::from(second)).abs() > chain::LIMIT
}

/// One line, and the offset in a row of the bytes that it multiplies.
struct Step {
    offset: u16,
    line: Line,
    load: Load,
}

impl Step {
    fn new(offset: u16, line: Line) -> Step {
        Step { offset, line, load: Load::of(&line) }
    }
}

/// Chains panels of so many `words` each, unless their size would grow much.
pub(super) fn chained(panels: &[Line], words: usize) -> Option<Chained> {
    if words == 0 || 4 * (words - 1) > chain::OFFSET.into() {
        return None;
    }
    let count = |panel: &[Line]| words + panel.iter().filter(|line| !Load::of(line).fits()).count();
    let steps = panels.chunks(words).map(count).max()?;
    let share = if panels.len() <= FEW_LINES { LINES_PER_EXTRA_OF_FEW } else { LINES_PER_EXTRA };
    if steps > words + words / share {
        return None;
    }
    let mut result = Chained { steps, lines: Vec::new(), order: Vec::new() };
    result.lines.reserve_exact(panels.len() / words * steps);
    for panel in panels.chunks(words) {
        let mut panel = split_overflows(panel);
        panel.resize_with(steps, || Step::new(0, [0; 4 * PANEL]));
        let window = steps.div_ceil(steps.div_ceil(WINDOW));
        let mut chains = Vec::new();
        for (index, part) in panel.chunks_mut(window).enumerate() {
            let in_panel = |members: Vec<usize>| members.into_iter().map(|at| index * window + at);
            chains.extend(pack(part).into_iter().map(in_panel).map(Vec::from_iter));
        }
        for (index, members) in chains.iter().enumerate() {
            result.lines.extend(members.iter().map(|&step| panel[step].line));
            result.order.extend(members.iter().map(|&step| panel[step].offset));
            let ends_two = index % 2 == 1 || index + 1 == chains.len();
            let flags = chain::END | if ends_two { chain::END_OF_TWO } else { 0 };
            *result.order.last_mut().expect("a chain has a line") |= flags;
        }
    }
    Some(result)
}

/// The steps of a panel. A pair that can overflow on its own leaves one weight to an extra line.
fn split_overflows(panel: &[Line]) -> Vec<Step> {
    let mut steps = Vec::with_capacity(panel.len());
    for (word, &line) in panel.iter().enumerate() {
        let mut step = Step::new(4 * word as u16, line);
        if !step.load.fits() {
            let mut extra = [0; 4 * PANEL];
            for second in (1..line.len()).step_by(2) {
                if overflows(line[second - 1], line[second]) {
                    extra[second] = std::mem::take(&mut step.line[second]);
                }
            }
            step = Step::new(step.offset, step.line);
            steps.push(Step::new(step.offset, extra));
        }
        steps.push(step);
    }
    steps
}

/// Sorts the steps, and gives the positions of those in each chain. Chains of one length are
/// together, so that the CPU can predict where each ends.
fn pack(steps: &mut [Step]) -> Vec<Vec<usize>> {
    steps.sort_by_cached_key(|step| Reverse(step.load.peak()));
    let mut chains: Vec<Vec<usize>> = Vec::new();
    let mut open: Vec<(usize, Load)> = Vec::new();
    for (index, step) in steps.iter().enumerate() {
        match open.iter().position(|(_, load)| load.plus(&step.load).fits()) {
            Some(at) => {
                let (chain, load) = &mut open[at];
                *load = load.plus(&step.load);
                chains[*chain].push(index);
                if chains[*chain].len() == MAX_LENGTH {
                    open.remove(at);
                }
            }
            None => {
                if open.len() == OPEN_CHAINS {
                    open.remove(0);
                }
                open.push((chains.len(), step.load));
                chains.push(vec![index]);
            }
        }
    }
    chains.sort_by_key(Vec::len);
    chains
}

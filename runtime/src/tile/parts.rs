//! Cuts the depth of a product of floats into the [*parts*](PART_DEPTH) that are summed apart.

use pdc_format::abi::{PART_DEPTH, TileCall};

/// The same elements of some taps. They are all the elements, unless there is one tap.
#[derive(Clone, Copy)]
pub(super) struct Part {
    pub first_tap: usize,
    pub end_tap: usize,
    /// The elements of each tap before these.
    pub skipped: usize,
    pub depth: usize,
}

impl Part {
    /// Its elements in each row of A.
    pub fn len(self) -> usize {
        (self.end_tap - self.first_tap) * self.depth
    }

    pub fn is_first(self) -> bool {
        self.first_tap == 0 && self.skipped == 0
    }
}

/// The taps and the depth of a call, and the most of each that a part has.
#[derive(Clone, Copy)]
pub(super) struct Parts {
    taps: usize,
    depth: usize,
    part_taps: usize,
    part_depth: usize,
}

impl Parts {
    /// Just one, unless the call `is_cut`.
    pub fn of(call: &TileCall, is_cut: bool) -> Parts {
        let taps = call.taps as usize;
        let depth = call.depth as usize;
        if !is_cut || taps * depth <= PART_DEPTH {
            return Parts { taps, depth, part_taps: taps, part_depth: depth };
        }
        Parts { taps, depth, part_taps: (PART_DEPTH / depth).max(1), part_depth: PART_DEPTH }
    }

    pub fn first(self) -> Part {
        self.starting_at(0, 0)
    }

    pub fn after(self, part: Part) -> Option<Part> {
        let done = part.skipped + part.depth;
        if done < self.depth {
            return Some(self.starting_at(part.first_tap, done));
        }
        (part.end_tap < self.taps).then(|| self.starting_at(part.end_tap, 0))
    }

    fn starting_at(self, first_tap: usize, skipped: usize) -> Part {
        let end_tap = self.taps.min(first_tap + self.part_taps);
        Part { first_tap, end_tap, skipped, depth: self.part_depth.min(self.depth - skipped) }
    }
}

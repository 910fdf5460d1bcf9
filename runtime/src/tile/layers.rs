//! Cuts the depth of a product of floats into *layers*, whose weights stay in the cache.
//!
//! A layer ends where a [part](PART_DEPTH) of the sum does, so the layers change no bit of the result.

use pdc_format::abi::{PART_DEPTH, TileCall};

/// The depth that a layer aims for. Four panels of it and of the next layer take half of a
/// second-level cache of 512 KiB.
const LAYER_DEPTH: usize = 2 * PART_DEPTH;

/// The same elements of some taps. They are all the elements, unless there is one tap.
#[derive(Clone, Copy)]
pub(super) struct Layer {
    pub first_tap: usize,
    pub end_tap: usize,
    /// The elements of each tap before these.
    pub skipped: usize,
    pub depth: usize,
}

impl Layer {
    /// Its elements in each row of A.
    pub fn len(self) -> usize {
        (self.end_tap - self.first_tap) * self.depth
    }

    pub fn is_first(self) -> bool {
        self.first_tap == 0 && self.skipped == 0
    }
}

/// The taps and the depth of a call, and the most of each that a layer has.
#[derive(Clone, Copy)]
pub(super) struct Layers {
    taps: usize,
    depth: usize,
    layer_taps: usize,
    layer_depth: usize,
}

impl Layers {
    /// Just one.
    pub fn whole(call: &TileCall) -> Layers {
        let taps = call.taps as usize;
        let depth = call.depth as usize;
        Layers { taps, depth, layer_taps: taps, layer_depth: depth }
    }

    pub fn of(call: &TileCall) -> Layers {
        let whole = Layers::whole(call);
        if whole.taps * whole.depth <= LAYER_DEPTH + PART_DEPTH {
            return whole;
        }
        if whole.depth > LAYER_DEPTH {
            return Layers { layer_taps: 1, layer_depth: LAYER_DEPTH, ..whole };
        }
        let part_taps = (PART_DEPTH / whole.depth).max(1);
        Layers { layer_taps: LAYER_DEPTH / (part_taps * whole.depth) * part_taps, ..whole }
    }

    pub fn is_whole(self) -> bool {
        self.layer_taps >= self.taps && self.layer_depth == self.depth
    }

    pub fn first(self) -> Layer {
        self.starting_at(0, 0)
    }

    pub fn after(self, layer: Layer) -> Option<Layer> {
        let done = layer.skipped + layer.depth;
        if done < self.depth {
            return Some(self.starting_at(layer.first_tap, done));
        }
        (layer.end_tap < self.taps).then(|| self.starting_at(layer.end_tap, 0))
    }

    fn starting_at(self, first_tap: usize, skipped: usize) -> Layer {
        let end_tap = self.taps.min(first_tap + self.layer_taps);
        Layer { first_tap, end_tap, skipped, depth: self.layer_depth.min(self.depth - skipped) }
    }
}

//! The tile kernels that generated code imports.

mod reference;

use pdc_format::abi::{Tile, TileFn};

/// The fastest version of a tile kernel that this CPU can run.
pub(crate) fn for_host(tile: Tile) -> Option<TileFn> {
    reference::kernel(tile)
}

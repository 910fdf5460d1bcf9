//! Sorts and selects, with the standard library's algorithms.

use std::slice;

use pdc_format::abi::TileCall;

/// # Safety
///
/// The call must be valid for [`Tile::Sort`](pdc_format::abi::Tile::Sort).
pub(super) unsafe extern "C" fn run(call: *const TileCall) {
    // SAFETY: passed on from the caller.
    let TileCall { c, rows, columns, depth, .. } = unsafe { *call };
    // SAFETY: C has so many entries, is aligned for them, and is this thread's own.
    let entries = unsafe { slice::from_raw_parts_mut(c.cast::<i128>(), rows as usize) };
    let wanted = entries.len().min(columns as usize);
    if 0 < wanted && wanted < entries.len() {
        entries.select_nth_unstable(wanted - 1);
    }
    entries[..wanted.min(depth as usize)].sort_unstable();
}

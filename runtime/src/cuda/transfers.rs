//! Small copies, made by a kernel that reads and writes the host's pinned memory directly.
//!
//! A GPU takes microseconds to pass from a kernel to a copy engine, or back, and each copy is a call
//! of the driver. A kernel's copies are launches like any other, so they join the graph of a run.

use std::ops::Range;

use pdc_format::abi::transfer::{RANGES, VECTOR_BYTES};

use super::launches::Launches;
use super::module::Module;
use crate::device::Address;

/// A longer copy is left to a copy engine, which can start while the host walks the plan.
const LONGEST: usize = 256 << 10;

#[derive(Clone, Copy)]
struct SmallCopy {
    from: Address,
    to: Address,
    bytes: usize,
}

impl SmallCopy {
    /// Whether the result depends on which of the two comes first.
    fn conflicts_with(self, other: SmallCopy) -> bool {
        let [source, target] = [self.from, self.to].map(|start| start..start + self.bytes);
        let meets =
            |own: &Range<Address>, start| own.start < start + other.bytes && start < own.end;
        meets(&target, other.from) || meets(&target, other.to) || meets(&source, other.to)
    }
}

/// Consecutive copies that one launch can make, and that have yet to become one.
pub(super) struct Transfers {
    /// The kernel's index, and the bytes that one of its blocks copies.
    kernel: u32,
    block_bytes: usize,
    pending: Vec<SmallCopy>,
}

impl Transfers {
    /// There are none if the artifact has no kernel for them.
    pub fn new(module: &Module) -> Option<Transfers> {
        let kernel = module.transfer_kernel()?;
        let block_bytes = module.kernels[kernel].threads as usize * VECTOR_BYTES;
        Some(Transfers { kernel: kernel as u32, block_bytes, pending: Vec::new() })
    }

    /// Whether it takes a copy of this length, given those of its ends that are on the device.
    pub fn takes(&self, ends: &[Address], bytes: usize) -> bool {
        (1..=LONGEST).contains(&bytes) && ends.iter().all(|end| end.is_multiple_of(VECTOR_BYTES))
    }

    /// Adds a copy that follows all the `launches`, and the copies so far.
    pub fn push(&mut self, from: Address, to: Address, bytes: usize, launches: &mut Launches) {
        let new = SmallCopy { from, to, bytes };
        if self.pending.len() == RANGES || self.pending.iter().any(|old| old.conflicts_with(new)) {
            self.finish(launches);
        }
        self.pending.push(new);
    }

    /// Turns the copies so far into a launch, if there are any.
    pub fn finish(&mut self, launches: &mut Launches) {
        if !self.pending.is_empty() {
            self.launch(launches);
        }
    }

    /// Turns the copies so far into a launch, even if that does nothing.
    pub fn launch(&mut self, launches: &mut Launches) {
        let longest = self.pending.iter().map(|transfer| transfer.bytes).max().unwrap_or(1);
        let blocks = longest.div_ceil(self.block_bytes) * RANGES;
        let mut arguments = [0; 3 * RANGES];
        let (buffers, lengths) = arguments.split_at_mut(2 * RANGES);
        for (range, SmallCopy { from, to, bytes }) in self.pending.drain(..).enumerate() {
            buffers[2 * range] = from as i64;
            buffers[2 * range + 1] = to as i64;
            lengths[range] = bytes as i64;
        }
        // It has neither scratch nor checks.
        launches.push(self.kernel, blocks, [&arguments, &[blocks as i64, 0, 0, 0, 0]]);
    }
}

//! Joining the results of blocks that have each taken a part of one long sum: a product's depth, or
//! an attention's keys.
//!
//! ```text
//! exchange[block, part] = result
//! if this is the last of the block's parts to arrive:
//!     result = exchange[block, 0] + exchange[block, 1] + ...
//! ```
//!
//! The order of that sum does not depend on which part came last, so the bits never vary.

use pdc_ir::{DType, Dim};

use super::accumulator::Accumulator;
use crate::kernel::{Buffer, KernelBuilder, Named, Registers, Var};

/// Reads the result of another part: the register in one of its arrays, and at one slot of that.
pub(super) type PartReader<'a> = &'a dyn Fn(&mut KernelBuilder, usize, Dim) -> Var;

/// A result in registers, to which the results of other parts can be added.
pub(super) trait Partial {
    /// Its registers, all of one element type, and those with the most lanes first.
    fn arrays(&self) -> Vec<Registers>;

    /// Makes it the result of an empty part.
    fn clear(&self, k: &mut KernelBuilder);

    fn absorb(&self, k: &mut KernelBuilder, other: PartReader);
}

/// Memory through which threads pass their parts' results. It has a *place* for each part, in
/// which neighbouring threads have neighbouring vectors.
pub(super) struct Workspace {
    buffer: Buffer,
    arrays: Vec<Registers>,
}

/// The first of the `steps` that one of so many equal `parts` takes, and how many it takes.
pub(super) fn share(k: &mut KernelBuilder, steps: Dim, part: Dim, parts: Dim) -> [Dim; 2] {
    if parts == Dim::ONE {
        return [Dim::ZERO, steps];
    }
    let first = (steps * part).floor_div(parts);
    let end = (steps * (part + 1)).floor_div(parts);
    [("first_step", first), ("steps", end - first)].map(|(name, dim)| {
        let position = k.assume(dim, steps + 1);
        k.named_position(name, position)
    })
}

/// Joins one `part` of a `block`'s `result` with the others, if there are several `parts`. Returns
/// whether this block now has the whole result.
pub(super) fn join(
    k: &mut KernelBuilder,
    result: &impl Partial,
    [block, part]: [Dim; 2],
    parts: Dim,
) -> Var {
    let is_split = Dim::ONE.less_flag(parts);
    let dtype = result.arrays()[0].dtype(k);
    let exchange = k.exchange(dtype, is_split * Workspace::elements(k, result));
    k.name(Named::Buffer(exchange), "parts");
    let workspace = Workspace::new(exchange, result);

    let yes = k.constant(DType::Bool, 1);
    let is_whole = k.named_local("is_whole", yes);
    k.unless_empty(is_split, |k| {
        workspace.save(k, block * parts + part);
        let is_last = k.is_last_to_arrive(block, parts);
        k.assign(is_whole, is_last);
        let add_parts = |k: &mut KernelBuilder| {
            let thread = k.thread();
            result.clear(k);
            k.for_range(Dim::ZERO, parts, parts, |k, part| {
                let holder = [block * parts + part, thread];
                result.absorb(k, &|k, array, slot| workspace.load(k, holder, array, slot));
            });
        };
        k.if_else(is_last, add_parts, |_| {});
    });
    k.read(is_whole)
}

impl Workspace {
    /// A workspace in a `buffer`, for results like this one.
    pub fn new(buffer: Buffer, result: &impl Partial) -> Workspace {
        Workspace { buffer, arrays: result.arrays() }
    }

    /// How many elements one place has, for results like this one.
    pub fn elements(k: &KernelBuilder, result: &impl Partial) -> i64 {
        elements(k, &result.arrays())
    }

    /// Stores this thread's registers in one `place`.
    pub fn save(&self, k: &mut KernelBuilder, place: Dim) {
        let thread = k.thread();
        for (array, registers) in self.arrays.iter().enumerate() {
            k.unrolled(registers.count(), |k, slot| {
                let offset = self.offset(k, [place, thread], array, slot);
                let own = registers.get(k, slot);
                k.store(self.buffer, offset, own);
            });
        }
    }

    /// Loads a register that was saved by a `holder`, which is a place and a thread.
    pub fn load(&self, k: &mut KernelBuilder, holder: [Dim; 2], array: usize, slot: Dim) -> Var {
        let offset = self.offset(k, holder, array, slot);
        k.load(self.buffer, offset)
    }

    fn offset(&self, k: &mut KernelBuilder, holder: [Dim; 2], array: usize, slot: Dim) -> Dim {
        let [place, thread] = holder;
        let start = place * elements(k, &self.arrays) + elements(k, &self.arrays[..array]);
        let lanes = self.arrays[array].lanes();
        start + (slot * k.threads() + thread) * lanes + k.lane(lanes)
    }
}

/// How many elements the block's threads have in some `arrays`.
fn elements(k: &KernelBuilder, arrays: &[Registers]) -> i64 {
    arrays.iter().map(|array| array.count() * array.lanes() as i64 * k.threads()).sum()
}

impl Partial for Accumulator {
    fn arrays(&self) -> Vec<Registers> {
        vec![self.sums]
    }

    fn clear(&self, k: &mut KernelBuilder) {
        Accumulator::clear(self, k);
    }

    fn absorb(&self, k: &mut KernelBuilder, other: PartReader) {
        k.unrolled(self.len(), |k, slot| {
            let so_far = self.sums.get(k, slot);
            let next = other(k, 0, slot);
            let total = k.add(so_far, next);
            self.sums.set(k, slot, total);
        });
    }
}

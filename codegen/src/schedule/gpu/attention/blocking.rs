//! Choosing how an attention is cut into blocks.
//!
//! With many queries, a block is *tall*: each warp has queries of its own, and all share each tile
//! of keys. With too few to fill the GPU that way, a block is *flat*: its warps have the same 16
//! queries, and take different keys. If there are still too few blocks, the keys are split between
//! blocks as well.

use pdc_ir::{AttentionOperands, DType, Dim};
use pdc_passes::processor::GpuTarget;
use pdc_passes::processor::gpu::{
    MAX_THREAD_REGISTERS, MULTIPROCESSORS, REGISTERS, VECTOR_BYTES, WARP,
};

use super::Attention;
use crate::schedule::gpu::accumulator::{Engine, MathMode, UNIT};
use crate::schedule::gpu::operand::{DEPTH, OUTER};
use crate::schedule::gpu::tile::tile_capacity;
use crate::schedule::gpu::{COLUMNS, ROWS};
use crate::schedule::sequences::Sequences;

/// The numbers of value features that a block can sum, which are widths of `wgmma`.
const WIDTHS: [i64; 6] = [32, 64, 96, 128, 192, 256];

/// The most features that a block holds, in the order in which they are tried.
const MAX_FEATURES: [i64; 3] = [256, 128, 64];

/// If the bias has one element for each key, a thread computes this many of them at a time.
pub(super) const KEYS_PER_THREAD: i64 = 4;

/// The registers that a thread needs for addresses and for the operands of one instruction.
const SPARE_REGISTERS: i64 = 48;

/// Flat blocks each read all the keys for only 16 queries, so they are slower once there are more.
const MAX_FLAT_BLOCKS: i64 = 3 * MULTIPROCESSORS;

/// Joining the parts takes about as long as two steps, so a part has no fewer.
const MIN_PART_STEPS: i64 = 2;

/// One block joins the parts, one after another.
const MAX_PARTS: i64 = 32;

/// A block's queries and the keys of its steps, the warps down and across those, and its stages.
type BlockShape = ([i64; 2], [i64; 2], i64);

/// The shapes of blocks, best first. The first that fits is taken.
const TALL_WGMMA: &[BlockShape] = &[
    ([128, 64], [8, 1], 3),
    ([128, 64], [8, 1], 2),
    ([128, 32], [8, 1], 2),
    ([64, 32], [4, 1], 2),
];
const TALL_MMA: &[BlockShape] =
    &[([128, 64], [4, 1], 2), ([128, 64], [8, 1], 2), ([64, 64], [4, 1], 2), ([64, 32], [4, 1], 2)];
const TALL_FMA: &[BlockShape] = &[([128, 32], [4, 1], 2), ([64, 32], [4, 1], 2)];
const FLAT: &[BlockShape] = &[([16, 128], [1, 4], 2), ([16, 64], [1, 4], 2), ([32, 32], [2, 1], 2)];

/// One way to cut an attention into blocks.
#[derive(Clone, Copy)]
pub(super) struct Blocking {
    pub engine: Engine,
    /// The queries of a block, and the keys of one step.
    pub queries: i64,
    pub keys: i64,
    /// How many warps lie along the queries and along the keys.
    pub warps: [i64; 2],
    /// How many features of the queries and the keys a tile has, and whether those are all.
    pub depth: i64,
    pub holds_depth: bool,
    /// How many features of the values a block sums. A wider head takes several blocks, each of
    /// which computes the same scores.
    pub columns: i64,
    pub stages: i64,
    /// How many blocks must fit in a multiprocessor's registers.
    pub resident: i64,
}

/// One kernel of an attention.
pub(super) struct Choice {
    pub blocking: Blocking,
    /// Among how many blocks the keys are split.
    pub parts: Dim,
    /// 1 at the sizes where this kernel should run, and 0 elsewhere.
    pub flag: Dim,
}

/// The kernels to compile. Exactly one flag is 1 at any sizes.
pub(super) fn choose(attention: &Attention, target: GpuTarget) -> Vec<Choice> {
    let Attention { sequences, dtype, .. } = *attention;
    let has_tensor_cores = MathMode::new(dtype, dtype, target.tf32).has_tensor_cores;
    let tall = match (has_tensor_cores, target.has_wgmma) {
        (true, true) => fit(attention, target, Engine::Wgmma, TALL_WGMMA),
        (true, false) => fit(attention, target, Engine::Mma, TALL_MMA),
        (false, _) => fit(attention, target, Engine::Fma, TALL_FMA),
    };
    let engine = if has_tensor_cores { Engine::Mma } else { Engine::Fma };
    let flat = fit(attention, target, engine, FLAT);

    let [queries, keys] = sequences.mean_lengths();
    let blocks: Dim = flat.grid(sequences).iter().product();
    let is_flat = blocks.less_flag(MAX_FLAT_BLOCKS + 1).max(queries.less_flag(2 * UNIT[ROWS] + 1));
    let max_parts = keys.floor_div(MIN_PART_STEPS * flat.keys);
    let parts = match sequences.is_ragged {
        true => Dim::ONE,
        false => Dim::from(2 * MULTIPROCESSORS).floor_div(blocks.max(1)).min(max_parts),
    };
    let both = [
        Choice { blocking: tall, parts: Dim::ONE, flag: Dim::ONE - is_flat },
        Choice { blocking: flat, parts: parts.clamp(1, MAX_PARTS), flag: is_flat },
    ];
    both.into_iter().filter(|choice| choice.flag != Dim::ZERO).collect()
}

/// The first of some `shapes` that fits, with as many features as it can hold.
fn fit(
    attention: &Attention,
    target: GpuTarget,
    engine: Engine,
    shapes: &[BlockShape],
) -> Blocking {
    let Attention { sequences, dtype, .. } = *attention;
    let is_lean = has_whole_vectors(attention);
    // Tiles that are filled an element at a time take much code and many registers, so they are
    // the smallest.
    let limits = if is_lean { &MAX_FEATURES[..] } else { &MAX_FEATURES[2..] };
    let shapes = if is_lean { shapes } else { &shapes[shapes.len() - 1..] };
    // An instruction of the tensor cores is two vectors deep.
    let stride = (2 * VECTOR_BYTES / dtype.size()) as u64;
    let [max_key_width, max_value_width] =
        [sequences.key_width, sequences.value_width].map(|size| size.range().1);
    let blocking = |limit: i64, &([queries, keys], warps, stages): &BlockShape| Blocking {
        engine,
        queries,
        keys,
        warps,
        depth: (max_key_width.clamp(1, limit) as u64).next_multiple_of(stride) as i64,
        holds_depth: sequences.key_width.range().0 > 0 && max_key_width <= limit,
        columns: WIDTHS.into_iter().find(|&it| it >= max_value_width.min(limit)).unwrap_or(limit),
        stages,
        resident: 1,
    };
    let all = limits.iter().flat_map(|&limit| shapes.iter().map(move |it| blocking(limit, it)));
    let fitting = Vec::from_iter(all.filter(|it| it.capacity(dtype, target) > 0));
    let first = *fitting.first().expect("the smallest block fits every GPU");
    // With two blocks on a multiprocessor, one can multiply while the other takes its softmax.
    let is_alike = |it: &Blocking| {
        (it.queries, it.depth, it.columns) == (first.queries, first.depth, first.columns)
    };
    let paired =
        fitting.into_iter().find(|it| is_lean && is_alike(it) && it.capacity(dtype, target) > 1);
    paired.map_or(first, |it| Blocking { resident: 2, ..it })
}

/// Whether the keys and the values can be read 16 bytes at a time along their features.
fn has_whole_vectors(attention: &Attention) -> bool {
    let AttentionOperands { keys, values, .. } = attention.sequences.operands();
    [keys, values].into_iter().all(|x| {
        let matrix = attention.matrix(x, attention.sequences.max_keys, OUTER, |_, _| Vec::new());
        let lanes = if matrix.stored_lanes > 0 { matrix.stored_lanes } else { matrix.lanes };
        matrix.contiguous_side == DEPTH && lanes * attention.dtype.size() == VECTOR_BYTES
    })
}

impl Blocking {
    pub fn name(self) -> &'static str {
        match (self.engine, self.queries < 4 * UNIT[ROWS]) {
            (Engine::Wgmma, _) => "attention_wgmma",
            (Engine::Mma, false) => "attention_mma",
            (Engine::Mma, true) => "attention_mma_flat",
            (Engine::Fma, false) => "attention_fma",
            (Engine::Fma, true) => "attention_fma_flat",
        }
    }

    pub fn threads(self) -> i64 {
        self.warps[ROWS] * self.warps[COLUMNS] * WARP
    }

    /// The number of blocks along the sequences, the heads, the values' features and the queries.
    pub fn grid(self, sequences: Sequences) -> [Dim; 4] {
        let [queries, _] = sequences.mean_lengths();
        // Ragged offsets are checked even if there are no queries.
        let rows = queries.ceil_div(self.queries).max(i64::from(sequences.is_ragged));
        [sequences.count, sequences.heads, sequences.value_width.ceil_div(self.columns), rows]
    }

    /// How many such blocks a multiprocessor has room for.
    fn capacity(self, dtype: DType, target: GpuTarget) -> i64 {
        let registers = self.registers();
        if registers > MAX_THREAD_REGISTERS {
            return 0;
        }
        (REGISTERS / (registers * self.threads()))
            .min(target.shared_bytes / self.shared_bytes(dtype))
    }

    /// About how many registers a thread needs: for its scores, for those again as 16-bit weights,
    /// and for its sums.
    fn registers(self) -> i64 {
        let rows = self.queries / self.warps[ROWS];
        let keys = self.keys / self.warps[COLUMNS];
        // Multiply-adds load their operands well ahead.
        let spare = if self.engine == Engine::Fma { 2 * SPARE_REGISTERS } else { SPARE_REGISTERS };
        rows * (keys + keys / 2 + self.columns) / WARP + spare
    }

    /// An upper bound on a block's shared memory.
    fn shared_bytes(self, dtype: DType) -> i64 {
        const WORD: i64 = 4;
        /// What aligning the arrays can add.
        const SLACK: i64 = 1 << 10;
        let bytes = |lines: i64, length: i64| {
            tile_capacity(dtype, [lines, length], DEPTH) * dtype.size() as i64
        };
        let key_stages = if self.holds_depth { self.stages } else { 1 };
        let queries_and_keys = bytes(self.queries + key_stages * self.keys, self.depth);
        let values = bytes(self.stages * self.keys, self.columns);
        let weights = if self.engine == Engine::Fma { bytes(self.queries, self.keys) } else { 0 };
        // A thread has half as many sums as there are columns, and two numbers for each of two
        // rows.
        let mixtures = if self.warps[COLUMNS] > 1 { self.columns / 2 + 4 } else { 0 };
        let per_thread = (mixtures + KEYS_PER_THREAD) * WORD;
        queries_and_keys + values + weights + per_thread * self.threads() + SLACK
    }
}

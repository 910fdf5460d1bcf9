//! Each pass's name, summary and function. [`super::phases`] puts them in order.

use super::Pass;
use crate::canonical::{
    assign_layout, cse, dce, fold_batch_norm, fold_constants, fold_positions, fold_shapes,
    hoist_slices, infer_shapes, recognise, simplify, sink, specialise, straight_through,
    widen_halves,
};
use crate::fuse::{self, join, order_kernels, outline};
use crate::lower::cpu::{
    inline_concats, keep_halves, multiply_blocks, multiply_bytes, pack_weights, planar_convs,
    quantize_early, select_top, share_tables, slide_pools, winograd,
};
use crate::lower::gpu::{lay_out_weights, split_reductions};
use crate::lower::{decompose, merge_products, widen_weights};
use crate::processor::Processor;

pub(super) const INFER_SHAPES: Pass = Pass {
    name: "infer-shapes",
    summary: "pins dims, checks sizes, and uses each passed check as a fact",
    optional: false,
    transform: |graph, context| infer_shapes::run(graph, &context.options.dims),
};
pub(super) const SPECIALISE: Pass = Pass {
    name: "specialise",
    summary: "gives a graph without products a version for equal sizes of one name",
    optional: true,
    // A GPU would have to wait for the branch's condition.
    transform: |graph, context| {
        context.on_cpu(graph, |graph| specialise::run(graph, context.states))
    },
};
pub(super) const FOLD_SHAPES: Pass = Pass {
    name: "fold-shapes",
    summary: "replaces arithmetic on shapes by dims",
    optional: true,
    transform: |graph, _| fold_shapes::run(graph),
};
pub(super) const SIMPLIFY: Pass = Pass {
    name: "simplify",
    summary: "composes views and applies local identities",
    optional: true,
    transform: |graph, _| simplify::run(graph),
};
pub(super) const FOLD_CONSTANTS: Pass = Pass {
    name: "fold-constants",
    summary: "computes what depends on constants alone",
    optional: true,
    transform: |graph, _| fold_constants::run(graph),
};
pub(super) const CSE: Pass = Pass {
    name: "cse",
    summary: "merges nodes that compute the same value",
    optional: true,
    transform: |graph, _| cse::run(graph),
};
pub(super) const DCE: Pass = Pass {
    name: "dce",
    summary: "removes what no output or check needs",
    optional: true,
    transform: |graph, _| dce::run(graph),
};
pub(super) const SINK: Pass = Pass {
    name: "sink",
    summary: "moves work into the one branch that needs it",
    optional: true,
    transform: |graph, _| sink::run(graph),
};
pub(super) const FOLD_POSITIONS: Pass = Pass {
    name: "fold-positions",
    summary: "works out arithmetic on positions, such as that of a mask",
    optional: true,
    transform: |graph, _| fold_positions::run(graph),
};
pub(super) const RECOGNISE: Pass = Pass {
    name: "recognise",
    summary: "finds layer norm, softmax, GELU and attention, with its groups and ranges",
    optional: true,
    transform: |graph, _| recognise::run(graph),
};
pub(super) const STRAIGHT_THROUGH: Pass = Pass {
    name: "straight-through",
    summary: "removes the arithmetic that takes a gradient past a quantisation",
    optional: true,
    transform: |graph, _| straight_through::run(graph),
};
pub(super) const ASSIGN_LAYOUT: Pass = Pass {
    name: "assign-layout",
    summary: "keeps the values between convolutions channels-last",
    optional: true,
    transform: |graph, _| assign_layout::run(graph),
};
pub(super) const FOLD_BATCH_NORM: Pass = Pass {
    name: "fold-batch-norm",
    summary: "moves constant scales of output channels into the weights",
    optional: true,
    transform: |graph, _| fold_batch_norm::run(graph),
};
pub(super) const WIDEN_HALVES: Pass = Pass {
    name: "widen-halves",
    summary: "does arithmetic on 16-bit floats in f32",
    optional: false,
    transform: |graph, context| widen_halves::run(graph, context.processor),
};
pub(super) const WINOGRAD: Pass = Pass {
    name: "winograd",
    summary: "gives convolutions fewer multiplications, where a cost model says that it pays",
    optional: true,
    transform: |graph, context| context.on_cpu(graph, winograd::run),
};
pub(super) const PLANAR_CONVS: Pass = Pass {
    name: "planar-convs",
    summary: "puts the channels of a convolution first, where a cost model says that it pays",
    optional: true,
    transform: |graph, context| context.on_cpu(graph, planar_convs::run),
};
pub(super) const SLIDE_POOLS: Pass = Pass {
    name: "slide-pools",
    summary: "takes the windows of a pool one axis at a time, with no padded copy",
    optional: true,
    transform: |graph, context| context.on_cpu(graph, slide_pools::run),
};
pub(super) const SELECT_TOP: Pass = Pass {
    name: "select-top",
    summary: "finds the first positions of a sort without sorting the rest",
    optional: true,
    transform: |graph, context| context.on_cpu(graph, select_top::run),
};
pub(super) const INLINE_CONCATS: Pass = Pass {
    name: "inline-concats",
    summary: "replaces a concat that rearranges one tensor's rows by ops that fuse",
    optional: true,
    transform: |graph, context| context.on_cpu(graph, inline_concats::run),
};
pub(super) const QUANTIZE_EARLY: Pass = Pass {
    name: "quantize-early",
    summary: "keeps quantised values in bytes through views, pads, concats and max pools",
    optional: true,
    transform: |graph, context| context.on_cpu(graph, quantize_early::run),
};
pub(super) const MULTIPLY_BYTES: Pass = Pass {
    name: "multiply-bytes",
    summary: "runs products and convolutions of 8-bit values in integers, with their requantising",
    optional: true,
    transform: |graph, context| match context.processor {
        Processor::Cpu(cpu) => multiply_bytes::run(graph, cpu),
        Processor::Gpu(_) => multiply_bytes::run_for_gpu(graph),
    },
};
pub(super) const KEEP_HALVES: Pass = Pass {
    name: "keep-halves",
    summary: "keeps f16 weights in 16 bits on a CPU",
    optional: true,
    transform: |graph, context| context.on_cpu(graph, keep_halves::run),
};
pub(super) const MULTIPLY_BLOCKS: Pass = Pass {
    name: "multiply-blocks",
    summary: "hands products by 2-, 4- and 8-bit weights to a CPU's tile kernels, as codes",
    optional: true,
    transform: |graph, context| context.on_cpu(graph, multiply_blocks::run),
};
pub(super) const WIDEN_WEIGHTS: Pass = Pass {
    name: "widen-weights",
    summary: "multiplies floats by 8-bit weights as they are stored, and scales the result",
    optional: true,
    transform: |graph, _| widen_weights::run(graph),
};
pub(super) const SHARE_TABLES: Pass = Pass {
    name: "share-tables",
    summary: "looks a table up in the packed weights of a CPU's product, if those are the same",
    optional: true,
    transform: |graph, context| context.on_cpu(graph, share_tables::run),
};
pub(super) const PACK_WEIGHTS: Pass = Pass {
    name: "pack-weights",
    summary: "lays the weights of products and convolutions out for a CPU's tile kernels",
    optional: true,
    transform: |graph, context| context.on_cpu(graph, pack_weights::run),
};
pub(super) const DECOMPOSE: Pass = Pass {
    name: "decompose",
    summary: "replaces each op that has no schedule by its definition",
    optional: false,
    transform: |graph, context| decompose::run(graph, context.processor),
};
pub(super) const MERGE_PRODUCTS: Pass = Pass {
    name: "merge-products",
    summary: "makes one product of those that share their left operand",
    optional: true,
    transform: |graph, _| merge_products::run(graph),
};
pub(super) const HOIST_SLICES: Pass = Pass {
    name: "hoist-slices",
    summary: "computes only the rows that a later slice takes",
    optional: true,
    transform: |graph, context| hoist_slices::run(graph, context.processor),
};
pub(super) const LAY_OUT_WEIGHTS: Pass = Pass {
    name: "lay-out-weights",
    summary: "stores the weights of products and convolutions as a GPU's tensor cores read them",
    optional: true,
    transform: |graph, context| match context.processor {
        Processor::Gpu(gpu) => lay_out_weights::run(graph, gpu.tf32),
        Processor::Cpu(_) => Ok(graph.clone()),
    },
};
pub(super) const SPLIT_REDUCTIONS: Pass = Pass {
    name: "split-reductions",
    summary: "takes long reductions in two steps, so that they fill a GPU",
    optional: true,
    transform: |graph, context| {
        context.on_gpu(graph, |graph| split_reductions::run(graph, context.processor))
    },
};
pub(super) const DROP_BARRIERS: Pass = Pass {
    name: "drop-barriers",
    summary: "removes the marks that kept recomputed values from being merged",
    optional: false,
    transform: |graph, _| decompose::drop_barriers(graph),
};
pub(super) const FUSE: Pass = Pass {
    name: "fuse",
    summary: "merges elementwise chains, row reductions and epilogues into kernels",
    optional: true,
    transform: |graph, context| fuse::fuse(graph, context.states, context.processor),
};
pub(super) const ORDER_KERNELS: Pass = Pass {
    name: "order-kernels",
    summary: "runs a kernel early if it frees as much memory as it takes",
    optional: true,
    transform: |graph, context| order_kernels::run(graph, context.states),
};
pub(super) const JOIN_KERNELS: Pass = Pass {
    name: "join-kernels",
    summary: "gives a CPU's kernels several outputs, and lets products compute their operands",
    optional: true,
    transform: |graph, context| join::run(graph, context.states, context.processor),
};
pub(super) const OUTLINE: Pass = Pass {
    name: "outline",
    summary: "makes a kernel of each remaining op, and copies values that change hands",
    optional: false,
    transform: |graph, context| outline::outline(graph, context.processor),
};

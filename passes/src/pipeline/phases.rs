//! The order of the passes, as a few phases.
//!
//! Every program goes through every phase, so a dump has the same stages for all targets. A pass
//! that is for one kind of processor leaves the graph as it is on the other.

use super::Pass;
use super::passes::*;

/// Groups of passes, which run in the order written.
type Phase = &'static [&'static [Pass]];

const PHASES: &[Phase] =
    &[SHAPES, CANONICALISE, LOWER_FOR_CPU, DECOMPOSITION, LOWER_FOR_GPU, FORM_KERNELS];

/// Merges equal nodes, then removes unused ones. Most passes leave the nodes that they bypass in
/// the graph, where they would still count as users of their operands.
const CLEAN_UP: &[Pass] = &[CSE, DCE];

/// Settles the sizes, and removes the arithmetic on shapes that would hide patterns from later
/// passes.
const SHAPES: Phase = &[&[INFER_SHAPES, SPECIALISE, FOLD_SHAPES, SIMPLIFY], CLEAN_UP];

/// Brings the graph to one form, however its exporter spelled it.
const CANONICALISE: Phase = &[
    &[SINK, FOLD_POSITIONS, RECOGNISE, STRAIGHT_THROUGH, ASSIGN_LAYOUT],
    // Before any constant folds, so that a chain of constants rounds as any other does.
    &[WIDEN_HALVES, DCE, KEEP_HALVES],
    &[SIMPLIFY, FOLD_CONSTANTS],
    CLEAN_UP,
    // These need to know each value's users, and products that have not been lowered yet.
    &[HOIST_SLICES, FOLD_BATCH_NORM],
];

/// Hands products and convolutions to a CPU's tile kernels. Each lowering takes only those that
/// the earlier ones left, so the most general comes last.
const LOWER_FOR_CPU: Phase = &[
    &[QUANTIZE_EARLY],
    CLEAN_UP,
    &[MULTIPLY_BYTES, DCE],
    // The second runs for a GPU as well.
    &[MULTIPLY_BLOCKS, WIDEN_WEIGHTS],
    &[PLANAR_CONVS, WINOGRAD],
    // These two run for a GPU as well.
    &[DCE, FOLD_CONSTANTS],
    &[INLINE_CONCATS, PACK_WEIGHTS, SLIDE_POOLS, SELECT_TOP],
];

/// Replaces the ops that still have no schedule, on either processor, by simpler ones.
const DECOMPOSITION: Phase = &[
    &[DECOMPOSE, SIMPLIFY],
    CLEAN_UP,
    // Packing is made of ordinary ops, so this is where constant weights are packed.
    &[FOLD_CONSTANTS, SHARE_TABLES],
    CLEAN_UP,
];

/// Gives a GPU fewer launches, and each enough parallel work. It follows decomposition, which makes
/// new reductions, and the last folding of constants, which would undo the weights' layout.
const LOWER_FOR_GPU: Phase = &[
    // This one runs for a CPU as well, on weights in blocks.
    &[MERGE_PRODUCTS],
    &[LAY_OUT_WEIGHTS, SPLIT_REDUCTIONS],
];

/// Puts every computing op in a kernel, and the kernels in the order in which they will run.
const FORM_KERNELS: Phase = &[
    // Barriers stop `cse` and `fold-constants`, so they stay until those have run for the last
    // time.
    &[DROP_BARRIERS],
    &[FUSE, ORDER_KERNELS, JOIN_KERNELS],
    // It is last because the copies that it adds depend on the final uses of each value.
    &[OUTLINE],
];

/// The graph passes in the order in which they run. Those that clean up occur several times.
pub const PASSES: &[Pass] = &{
    let mut passes = [DCE; flatten(&mut [])];
    flatten(&mut passes);
    passes
};

/// Writes as many passes of [`PHASES`] as fit into `passes`, and returns how many there are in all.
/// It runs at compile time, where there are no iterators.
const fn flatten(passes: &mut [Pass]) -> usize {
    let mut count = 0;
    let mut phases = PHASES;
    while let [phase, later_phases @ ..] = phases {
        let mut groups = *phase;
        while let [group, later_groups @ ..] = groups {
            let mut members = *group;
            while let [pass, later_passes @ ..] = members {
                if count < passes.len() {
                    passes[count] = *pass;
                }
                count += 1;
                members = later_passes;
            }
            groups = later_groups;
        }
        phases = later_phases;
    }
    count
}

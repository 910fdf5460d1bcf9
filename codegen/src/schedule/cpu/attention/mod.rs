//! Attention with a running softmax, by the runtime's [tile kernels](pdc_format::attention). A task
//! takes some queries in all the heads of one group, so it reads each key once for all of them.
//!
//! ```text
//! parallel for sequence, group, block of queries:
//!     mixture = the sinks, or nothing
//!     for run of keys that some query of the block sees:
//!         join the run to the mixture                          (tile kernel)
//!     output = the mixture's sums / its totals
//! ```
//!
//! A step of decoding, or a short text after a long one, has too few queries to give every thread
//! work, so its keys are split. The results have the same bits either way.
//!
//! ```text
//! parallel for sequence, run of keys, group:
//!     parts[run] = the mixture of that run                     (tile kernel)
//! parallel for sequence, group:
//!     join the parts to the sinks, in order                    (tile kernel)
//!     output = the mixture's sums / its totals
//! ```

mod mixture;
mod runs;

use pdc_format::attention::{BLOCK_ROWS, RUN};
use pdc_format::{Grid, Side};
use pdc_ir::{Dim, Graph, Node};
use pdc_passes::Outputs;
use pdc_passes::processor::cpu::MULTIPLY_ADDS_PER_CYCLE;

use super::patches::{Patches, side};
use super::{Widths, only_if, parallel_for};
use crate::kernel::KernelBuilder;
use crate::schedule::evaluator::Evaluator;
use crate::schedule::loops::LoopRange;
use crate::schedule::sequences::{Sequences, Tokens};
use crate::schedule::{Cost, FUNCTION_WORK, Port, Scheduled, WORK_PER_CYCLE, launch};
use mixture::Mixture;

/// The most rows of a task. It transposes each run of keys once for all of them, so more rows mean
/// less of that.
const TASK_ROWS: i64 = 6 * BLOCK_ROWS as i64;

/// The elements of the keys that a task transposes in a cycle.
const TRANSPOSED_PER_CYCLE: i64 = 4;

/// With a multiple of so many queries, a task has whole register tiles of AVX-512.
const QUERY_MULTIPLE: i64 = 8;

/// The most queries for which the keys are always split.
const MAX_STEP_QUERIES: i64 = 4;

/// With more, they are split if the queries would make fewer tasks than this,
const ENOUGH_TASKS: i64 = 16;

/// and there are more keys than this, so that joining the parts costs little.
const FEW_KEYS: i64 = 4 * RUN as i64;

/// Some queries of one sequence, in all the heads of one group. Each pair of a query and a head is a
/// *row*.
#[derive(Clone, Copy)]
struct Task<'a> {
    sequences: Sequences<'a>,
    widths: Widths,
    sequence: Dim,
    group: Dim,
    query_tokens: Tokens,
    key_tokens: Tokens,
    queries: LoopRange,
    /// A bound on the rows of any task, since a buffer's size cannot depend on the task.
    max_rows: Dim,
}

/// The launches of an attention. At any sizes, either the first or the other two have tasks.
pub(super) fn schedule(body: &Graph, widths: Widths, root: &Node) -> Vec<Scheduled> {
    let sequences = Sequences::of(body, root);
    let Sequences { max_queries, max_keys, is_ragged, .. } = sequences;
    // With as many keys as queries, as in an encoder, few queries also mean few keys. A region's
    // totals need the buffer that the parts would take.
    let may_split = !is_ragged && max_queries != max_keys && Outputs::of(body).totals.is_empty();
    let is_step = max_queries.less_flag(MAX_STEP_QUERIES + 1) * Dim::from(RUN).less_flag(max_keys);
    let tasks = sequences.count * sequences.groups * max_queries.ceil_div(QUERY_MULTIPLE);
    let is_narrow = (tasks.less_flag(ENOUGH_TASKS))
        .min((max_queries * sequences.heads_per_group()).less_flag(TASK_ROWS + 1))
        .min(Dim::from(FEW_KEYS).less_flag(max_keys));
    let is_split = if may_split { is_step.max(is_narrow) } else { Dim::ZERO };
    let mut launches = Vec::new();
    if is_split != Dim::ONE {
        launches.push(only_if(Dim::ONE - is_split, whole(body, widths, sequences)));
    }
    if is_split != Dim::ZERO {
        launches.extend(split(body, widths, sequences).map(|it| only_if(is_split, it)));
    }
    launches
}

/// The launch in which each task takes all the keys of its queries.
fn whole(body: &Graph, widths: Widths, sequences: Sequences) -> Scheduled {
    let Sequences { count, groups, max_queries, is_ragged, key_width, value_width, .. } = sequences;
    let heads = sequences.heads_per_group();
    let queries_in = |rows: i64| Dim::from(rows).floor_div(heads).max(1);
    let [queries, keys] = sequences.mean_lengths();
    let most = queries_in(TASK_ROWS);
    let grid = Grid {
        items: count * groups,
        cycles: cost(sequences, Dim::ZERO).cycles,
        rows: Side {
            step: most.min(QUERY_MULTIPLE),
            bytes: heads * key_width * size_of::<f32>(),
            ..side(if is_ragged { queries.max(1) } else { queries })
        },
        // One column stands for all the keys, which each task reads and transposes.
        columns: Side {
            bytes: keys * (key_width + value_width) * size_of::<f32>(),
            cycles: (keys * key_width).floor_div(TRANSPOSED_PER_CYCLE),
            ..side(Dim::ONE)
        },
        max_rows: most,
        min_rows: queries_in(BLOCK_ROWS as i64),
        wide_step: Dim::ONE,
    };
    launch("attention", body, |k, evaluator| {
        let patches = Patches::new(k, grid);
        let length = if is_ragged { most } else { patches.most_rows().min(max_queries).max(1) };
        let tasks = patches.parallel_for(k, |k, place| {
            let item = k.digits(place.item, [count, groups]);
            let task = Task::new(k, evaluator, sequences, widths, item, length);
            let mut attend = |k: &mut KernelBuilder, queries: LoopRange| {
                let task = Task { queries, ..task };
                let mixture = Mixture::of_sinks(k, evaluator, task);
                task.attend(k, evaluator, task.all_runs(), mixture, None);
                mixture.store(k, evaluator);
            };
            if !is_ragged {
                return attend(k, place.rows);
            }
            // Only the kernel learns how long a ragged sequence is, so a task may have several blocks.
            let own = patches.rows_among(k, task.query_tokens.count, place.row_place);
            k.for_range(Dim::ZERO, own.len().ceil_div(length), max_queries, |k, block| {
                let start = own.start + block * length;
                attend(k, LoopRange { start, end: own.end.min(start + length), ..own });
            });
        });
        cost(sequences, tasks)
    })
}

/// The launch that mixes each run of keys apart, and the one that joins the parts.
fn split(body: &Graph, widths: Widths, sequences: Sequences) -> [Scheduled; 2] {
    let Sequences { count, groups, max_queries, max_keys, .. } = sequences;
    let runs = max_keys.ceil_div(RUN);
    let part_len = Mixture::len(sequences, max_queries * sequences.heads_per_group());
    // The task for all the queries, and the mixture of one of its runs.
    let part =
        |k: &mut KernelBuilder, evaluator: &mut Evaluator, [sequence, group, run]: [Dim; 3]| {
            let task = Task::new(k, evaluator, sequences, widths, [sequence, group], max_queries);
            let buffer = evaluator.buffer(k, Port::Partials(0), body.outputs()[0]);
            Mixture { task, buffer, start: ((sequence * groups + group) * runs + run) * part_len }
        };
    let mixing = launch("attention_runs", body, |k, evaluator| {
        // The groups of a token are side by side in a cache, so a thread reads it forwards.
        let tasks = parallel_for(k, [count, runs, groups], |k, [sequence, run, group]| {
            let part = part(k, evaluator, [sequence, group, run]);
            part.clear(k);
            let own_run = LoopRange::piece(runs, Dim::ONE, run);
            part.task.attend(k, evaluator, own_run, part, Some([group, groups]));
        });
        cost(sequences, tasks)
    });
    let elements = count * groups * runs * part_len;
    let joining = launch("attention_join", body, |k, evaluator| {
        let tasks = parallel_for(k, [count, groups], |k, [sequence, group]| {
            let first = part(k, evaluator, [sequence, group, Dim::ZERO]);
            let mixture = Mixture::of_sinks(k, evaluator, first.task);
            mixture.join(k, first, runs);
            mixture.store(k, evaluator);
        });
        Cost { tasks, cycles: elements, flops: elements * 3 }
    });
    [mixing, Scheduled { partial_bytes: vec![elements * size_of::<f32>()], ..joining }]
}

/// The cost if every query sees every key.
fn cost(sequences: Sequences, tasks: Dim) -> Cost {
    let Sequences { count, heads, groups, key_width, value_width, .. } = sequences;
    let [queries, keys] = sequences.mean_lengths();
    let features = key_width + value_width;
    let pairs = count * heads * queries * keys;
    let products = (pairs * features).floor_div(MULTIPLY_ADDS_PER_CYCLE);
    // Keys and values come from memory at about one element a cycle.
    let loads = count * groups * keys * features;
    let cycles = products + loads + pairs * (FUNCTION_WORK / WORK_PER_CYCLE);
    Cost { tasks, cycles, flops: pairs * features * 2 }
}

impl<'a> Task<'a> {
    /// The task with all the queries of a sequence, which will be taken so many at a time.
    fn new(
        k: &mut KernelBuilder,
        evaluator: &mut Evaluator,
        sequences: Sequences<'a>,
        widths: Widths,
        [sequence, group]: [Dim; 2],
        max_queries: Dim,
    ) -> Task<'a> {
        let [query_tokens, key_tokens] = sequences.tokens(k, evaluator, sequence);
        let queries = LoopRange::whole(query_tokens.count);
        let max_rows = max_queries * sequences.heads_per_group();
        Task { sequences, widths, sequence, group, query_tokens, key_tokens, queries, max_rows }
    }

    fn rows(self) -> Dim {
        self.queries.len() * self.sequences.heads_per_group()
    }

    fn all_runs(self) -> LoopRange {
        LoopRange::whole(self.key_tokens.count.ceil_div(RUN))
    }

    fn for_each_row(self, k: &mut KernelBuilder, body: impl FnOnce(&mut KernelBuilder, Row)) {
        let heads = self.sequences.heads_per_group();
        self.queries.for_each(k, |k, query| {
            k.for_each(heads, |k, within| {
                let number = (query - self.queries.start) * heads + within;
                body(k, Row { number, query, head: self.group * heads + within });
            });
        });
    }
}

/// One row of a [`Task`].
#[derive(Clone, Copy)]
struct Row {
    /// Its position among the task's rows.
    number: Dim,
    query: Dim,
    head: Dim,
}

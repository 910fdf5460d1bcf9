//! Attention with a running softmax, so that scores never leave the registers.
//!
//! ```text
//! parallel for sequence, head, block of value features, block of queries, part of the keys:
//!     mixture = nothing
//!     for step along this part of the keys that the block's queries see:
//!         scores = scale * queries . keys + bias
//!         add softmax(scores) . values to the mixture
//!     if warps have taken different keys, join their mixtures
//!     if the keys are split, the last part to arrive joins all of them, and the others stop
//!     output = the mixture's sums / its total
//! ```
//!
//! [`blocking`] chooses the sizes, [`pipeline`] has the loop over the keys, [`bias`] finishes the
//! scores, and [`mixture`] has the softmax.

mod bias;
mod blocking;
mod mixture;
mod pipeline;
mod positions;

use pdc_ir::{AttentionOperands, CompareOp, DType, Dim, Graph, Node, Value};
use pdc_passes::processor::GpuTarget;

use super::collapsed::lanes_dividing;
use super::operand::{DEPTH, OUTER, Operand};
use super::{coordinates, if_below, launch, split};
use crate::kernel::{KernelBuilder, Named, Var};
use crate::schedule::evaluator::Evaluator;
use crate::schedule::loops::LoopRange;
use crate::schedule::sequences::{Sequences, Tokens};
use crate::schedule::{Cost, Scheduled};
use bias::Bias;
use blocking::{Blocking, Choice};
use mixture::{Mixture, Units};
use pipeline::Pipeline;

struct Attention<'a> {
    body: &'a Graph,
    sequences: Sequences<'a>,
    dtype: DType,
    bias: Bias<'a>,
    units: Units,
}

/// What one block works on.
#[derive(Clone, Copy)]
struct Block<'a> {
    attention: &'a Attention<'a>,
    blocking: Blocking,
    sequence: Dim,
    head: Dim,
    /// The head of the keys and the values.
    group: Dim,
    queries: Tokens,
    all_keys: Tokens,
    /// Those from the first that any of its queries sees to the last.
    keys: Tokens,
    /// Which block of the queries it has, and which of the values' features.
    row: Dim,
    column: Dim,
}

/// Returns a launch for each blocking that the attention may need. At any sizes, only one of them
/// has tasks.
pub(super) fn schedule(body: &Graph, root: &Node, target: GpuTarget) -> Vec<Scheduled> {
    let sequences = Sequences::of(body, root);
    let dtype = body.ty(root.results[0]).dtype;
    let form = sequences.form;
    let bias = sequences.operands().bias;
    let is_adjusted = bias.is_some() || form.has_sinks || form.cap.is_some();
    let units = Units::new(dtype, form.scale.get(), is_adjusted);
    let attention =
        Attention { body, sequences, dtype, bias: Bias::new(body, bias, form, units), units };

    let Sequences { count, heads, key_width, value_width, .. } = sequences;
    let [queries, keys] = sequences.mean_lengths();
    let one_launch = |Choice { blocking, parts, flag }| {
        launch(blocking.name(), body, blocking.threads(), |k, evaluator| {
            let tasks = attention.nest(k, evaluator, blocking, parts) * flag;
            let multiply_adds = count * heads * queries * keys * (key_width + value_width) * flag;
            let cost = Cost::of_elements(body, tasks, multiply_adds, Dim::ONE);
            Cost { flops: multiply_adds * 2, ..cost }
        })
    };
    blocking::choose(&attention, target).into_iter().map(one_launch).collect()
}

impl<'a> Attention<'a> {
    /// Writes the nest with the keys in so many `parts`, and returns the number of tasks.
    fn nest(
        &self,
        k: &mut KernelBuilder,
        evaluator: &mut Evaluator,
        blocking: Blocking,
        parts: Dim,
    ) -> Dim {
        k.keep_resident(blocking.resident);
        let [count, heads, block_columns, block_rows] = blocking.grid(self.sequences);
        let blocks = count * heads * block_columns * block_rows;
        let tasks = blocks * parts;
        k.tasks(tasks, |k, task| {
            let [number, part] = coordinates(k, task, [("block", blocks), ("part", parts)]);
            let axes = [
                ("item", count),
                ("head", heads),
                ("block_column", block_columns),
                ("block_row", block_rows),
            ];
            let [sequence, head, column, row] = coordinates(k, number, axes);
            k.await_previous();
            let [queries, keys] = self.sequences.tokens(k, evaluator, sequence);
            let group = head.floor_div(self.sequences.heads_per_group());
            let block = Block {
                attention: self,
                blocking,
                sequence,
                head,
                group,
                queries,
                all_keys: keys,
                keys,
                row,
                column,
            };
            if !self.sequences.is_ragged {
                return block.without_hidden_keys(k, evaluator).attend(
                    k,
                    evaluator,
                    [number, part],
                    parts,
                );
            }
            // Only the kernel learns how long a ragged sequence is. It has the blocks that an
            // average one needs, and those take turns.
            let rows = queries.count.ceil_div(blocking.queries);
            k.for_each((rows - row).ceil_div(block_rows), |k, turn| {
                let row = k.assume(turn * block_rows + row, rows);
                Block { row, ..block }.attend(k, evaluator, [number, part], parts);
                k.barrier();
            });
        });
        tasks
    }

    /// One head of `x`, as a matrix with so many `tokens` along one `side` and features along the
    /// other. `index` gives the index in `x` of a token's feature.
    fn matrix(
        &self,
        x: Value,
        tokens: Dim,
        side: usize,
        index: impl Fn(Dim, Dim) -> Vec<Dim> + 'a,
    ) -> Operand<'a> {
        // It ends in the axes [token, head, feature].
        let shape = self.body.shape(x);
        let last = shape.len() - 1;
        let mut sides = [vec![shape[last]], vec![shape[last]]];
        let mut fastest = [last; 2];
        sides[side] = vec![tokens];
        fastest[side] = last - 2;
        Operand::new(self.body, x, sides, fastest, move |_, at| index(at[side][0], at[1 - side][0]))
    }
}

impl<'a> Block<'a> {
    fn without_hidden_keys(self, k: &mut KernelBuilder, evaluator: &mut Evaluator) -> Block<'a> {
        let queries = LoopRange::piece(self.queries.count, self.blocking.queries.into(), self.row);
        let sequences = self.attention.sequences;
        match sequences.seen_by_any(k, evaluator, self.sequence, queries, self.all_keys) {
            Some([first, end]) => Block { keys: self.all_keys.between(k, first, end), ..self },
            None => self,
        }
    }

    /// The bounds of the keys that one of its rows sees, among all the keys.
    fn seen_keys(&self, k: &mut KernelBuilder, evaluator: &mut Evaluator, row: Dim) -> [Var; 2] {
        let query = k.clamped(self.row * self.blocking.queries + row, self.queries.count);
        self.attention.sequences.seen_keys(k, evaluator, self.sequence, query, self.all_keys)
    }

    /// Takes one `part` of the keys, and stores the block's outputs unless another part will.
    fn attend(
        &self,
        k: &mut KernelBuilder,
        evaluator: &mut Evaluator,
        [number, part]: [Dim; 2],
        parts: Dim,
    ) {
        let operands = self.operands();
        let pipeline = Pipeline::new(k, self, &operands, part, parts);
        let mixture = pipeline.run(k, evaluator).join_warps(k, self.blocking);
        if parts == Dim::ONE {
            return self.store(k, evaluator, &mixture);
        }
        let is_whole = split::join(k, &mixture, [number, part], parts);
        k.if_else(is_whole, |k| self.store(k, evaluator, &mixture), |_| {});
    }

    /// The queries, the keys and the values. Only the last are summed along their tokens.
    fn operands(&self) -> [Operand<'a>; 3] {
        let AttentionOperands { queries, keys, values, .. } = self.attention.sequences.operands();
        let each = [
            (queries, self.queries, self.head, OUTER),
            (keys, self.keys, self.group, OUTER),
            (values, self.keys, self.group, DEPTH),
        ];
        each.map(|(x, tokens, head, side)| {
            let index = move |token, feature| tokens.index(token, head, feature);
            self.attention.matrix(x, tokens.count, side, index)
        })
    }

    /// Divides each query's sums by its total weight, and stores them.
    fn store(&self, k: &mut KernelBuilder, evaluator: &mut Evaluator, mixture: &Mixture) {
        let Attention { sequences, dtype, .. } = *self.attention;
        let sums = &mixture.sums;
        let lanes = lanes_dividing(sequences.value_width, 2);
        let vectors = sums.column_count() / lanes as i64;
        let first_feature = self.column * self.blocking.columns;
        k.unrolled(sums.row_count(), |k, row| {
            let mut total = mixture.total(k, row);
            if let Some(sinks) = sequences.operands().sinks {
                let score = evaluator.at(k, sinks, &[self.head]);
                let weight = mixture.weight_of(k, row, score);
                total = k.add(total, weight);
            }
            let seen = self.seen_keys(k, evaluator, sums.row(row));
            let share = self.share(k, total, seen);
            let query = k.named_position("query", self.row * self.blocking.queries + sums.row(row));
            if_below(k, query, self.queries.count, |k, query| {
                let mut store = |k: &mut KernelBuilder, vector: Dim, mix: ResultAt| {
                    let feature = first_feature + sums.column(vector * lanes);
                    let extent = sequences.value_width.floor_div(lanes);
                    if_below(k, feature.floor_div(lanes), extent, |k, position| {
                        let feature = position * lanes + k.lane(lanes);
                        let mixed = mix(k, evaluator, feature);
                        let rounded = k.cast(mixed, dtype);
                        evaluator.store(k, &self.queries.index(query, self.head, feature), rounded);
                    });
                };
                k.unrolled(vectors, |k, vector| {
                    store(k, vector, &|k, _, _| {
                        let offset = sums.element([row, vector * lanes]) + k.lane(lanes);
                        let sum = k.load(sums.elements, offset);
                        k.mul(sum, share)
                    });
                });
                if sequences.form.is_guarded {
                    // A score that is NaN or infinite has spoilt the sums. That is rare.
                    let is_number = k.compare(CompareOp::Equal, total, total);
                    let start_again = |k: &mut KernelBuilder| {
                        k.for_each(vectors.into(), |k, vector| {
                            store(k, vector, &|k, evaluator, at| {
                                sequences.unweighted(
                                    k,
                                    evaluator,
                                    self.all_keys,
                                    seen,
                                    [self.group, at],
                                )
                            });
                        });
                    };
                    k.if_else(is_number, |_| {}, start_again);
                }
            });
        });
    }

    /// What a query's sums are multiplied by. A `total` of zero makes them NaN, unless it has
    /// `seen` no keys or there is a guard.
    fn share(&self, k: &mut KernelBuilder, total: Var, seen: [Var; 2]) -> Var {
        let zero = k.constant(DType::F32, 0);
        let one = k.constant(DType::F32, 1);
        let is_guarded = self.attention.sequences.form.is_guarded;
        let has_weights = if is_guarded { k.less(zero, total) } else { k.less(seen[0], seen[1]) };
        let divisor = k.select(has_weights, total, one);
        let share = k.div(one, divisor);
        k.name(Named::Var(share), "share");
        share
    }
}

/// Gives the result at a feature, in `f32`.
type ResultAt<'a> = &'a dyn Fn(&mut KernelBuilder, &mut Evaluator, Dim) -> Var;

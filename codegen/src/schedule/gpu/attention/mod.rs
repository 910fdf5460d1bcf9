//! Attention with a running softmax, so that scores never reach global memory.
//!
//! ```text
//! parallel for sequence, head, block of queries, block of value features:
//!     maximum, total, sums = -infinity, 0, 0, for each query
//!     for tile of keys:
//!         scores = scale * queries . keys + bias
//!         new maximum = max(maximum, scores)
//!         factor = exp(maximum - new maximum)
//!         weights = exp(scores - new maximum)
//!         total = total * factor + sum(weights)
//!         sums = sums * factor + weights . values
//!     output = sums / total
//! ```
//!
//! Weights are relative to the greatest score so far, so that `exp` cannot overflow. When that
//! maximum grows, `factor` rescales what was summed under the old one.

mod accumulator;
mod staging;

use pdc_ir::{DType, Dim, Graph, Node, ReduceOp, UnaryOp, Value};
use pdc_passes::typical_size;

use super::operand::{DEPTH, OUTER, Operand};
use super::team::{Member, Teams, identity};
use super::{COLUMNS, coordinates, if_below, if_below_or, launch, power_of_two};
use crate::kernel::{Buffer, KernelBuilder, Kind, Local, Var};
use crate::schedule::evaluator::Evaluator;
use crate::schedule::loops::Fold;
use crate::schedule::sequences::{Sequences, Tokens};
use crate::schedule::{Cost, Scheduled};
use accumulator::{Accumulator, MathMode};
use staging::{Staging, Tile};

/// The number of queries, and of keys, in a tile of scores.
const QUERIES: i64 = 32;
const KEYS: i64 = 32;

/// How many features of the queries and keys are multiplied at a time.
const FEATURES: i64 = 32;

/// The most features of the values that a block sums. A wider head takes several blocks, each of
/// which computes the same scores.
const MAX_VALUE_FEATURES: i64 = 64;

/// Each query has a team for its softmax. A team lies within a warp, so it reduces with no barrier.
const TEAMS: Teams = Teams { count: QUERIES, size: 4, interleaved: false };

/// The softmax of one block's queries, over the keys that it has seen so far.
struct Softmax {
    member: Member,
    sequence: Dim,
    head: Dim,
    /// The position of this thread's query in the sequence. It may be past the last one.
    query: Dim,
    query_count: Dim,
    key_count: Dim,
    scale: f64,
    bias: Option<Value>,
    /// The products of queries and keys, before the scale and the bias.
    scores: Tile,
    weights: Tile,
    /// For each query, the factor by which to multiply its sums, in shared memory.
    factors: Buffer,
    /// The greatest score of this thread's query.
    greatest: Local,
    /// The sum of this thread's share of the weights.
    total: Local,
}

/// One head of one sequence.
struct Head<'a> {
    sequence: Dim,
    head: Dim,
    member: Member,
    queries: Tokens,
    /// The queries and the keys, as the operands of the product that gives the scores.
    score_operands: [Operand<'a>; 2],
    values: Operand<'a>,
    bias: Option<Value>,
    scale: f64,
    mode: MathMode,
    /// How many features of the values a block sums.
    columns: i64,
}

pub(super) fn schedule(body: &Graph, root: &Node, scale: f64, tf32: bool) -> Scheduled {
    let sequences = Sequences::of(body, root);
    let Sequences { count, heads, depth, width, most: [most_queries, _], is_ragged, .. } =
        sequences;
    let [q, key, v] = *root.operands.first_chunk().expect("it has queries, keys and values");
    let dtype = body.ty(v).dtype;
    // Each operand ends in the axes [token, head, feature].
    let feature_axis = body.ty(v).rank() - 1;
    let token_axis = feature_axis - 2;
    let columns = power_of_two(typical_size(width), KEYS, MAX_VALUE_FEATURES);
    let grid = [
        ("item", count),
        ("head", heads),
        // Only the kernel learns how long a ragged sequence is, so one block takes all its queries.
        ("block_row", if is_ragged { Dim::ONE } else { most_queries.ceil_div(QUERIES) }),
        ("block_column", width.ceil_div(columns)),
    ];
    let tasks = grid.iter().map(|&(_, extent)| extent).product();

    launch("attention", body, TEAMS.threads(), |k, evaluator| {
        let member = TEAMS.join(k);
        k.tasks(tasks, |k, task| {
            let [sequence, head, block_row, block_column] = coordinates(k, task, grid);
            let [queries, keys] = sequences.tokens(k, evaluator, sequence);
            let score_operands = [(q, queries), (key, keys)].map(|(x, tokens)| {
                let sides = [vec![tokens.count], vec![depth]];
                let fastest = [token_axis, feature_axis];
                Operand::new(body, x, sides, fastest, move |_, [token, feature]| {
                    tokens.index(token[0], head, feature[0])
                })
            });
            let sides = [vec![width], vec![keys.count]];
            let fastest = [feature_axis, token_axis];
            let values = Operand::new(body, v, sides, fastest, move |_, [feature, token]| {
                keys.index(token[0], head, feature[0])
            });
            let bias = sequences.bias();
            let mode = MathMode::new(dtype, dtype, tf32);
            let head = Head {
                sequence,
                head,
                member,
                queries,
                score_operands,
                values,
                bias,
                scale,
                mode,
                columns,
            };
            if is_ragged {
                let rows = queries.count.ceil_div(QUERIES);
                k.for_each(rows, |k, row| head.attend(k, evaluator, row, block_column));
            } else {
                head.attend(k, evaluator, block_row, block_column);
            }
        });
        let [queries, keys] = sequences.typical();
        let multiply_adds = count * heads * queries * keys * (depth + width);
        Cost { flops: multiply_adds * 2, ..Cost::of_elements(body, tasks, multiply_adds, Dim::ONE) }
    })
}

impl Head<'_> {
    /// Computes one block of the result, whose rows are queries and whose columns are features of
    /// the values. It ends with a barrier, so the next call may reuse the shared memory.
    fn attend(
        &self,
        k: &mut KernelBuilder,
        evaluator: &mut Evaluator,
        block_row: Dim,
        block_column: Dim,
    ) {
        let &Head { sequence, head, member, queries, mode, columns, ref values, .. } = self;
        let item = &[sequence, head];
        let width = values.extent(OUTER);
        let key_count = values.extent(DEPTH);
        let least = identity(k, ReduceOp::Max, DType::F32);
        let zero = identity(k, ReduceOp::Sum, DType::F32);
        let softmax = Softmax {
            member,
            sequence,
            head,
            query: k.called("query", block_row * QUERIES + member.team),
            query_count: queries.count,
            key_count,
            scale: self.scale,
            bias: self.bias,
            scores: Tile::new(k, "scores", DType::F32, [QUERIES, KEYS], COLUMNS),
            weights: mode.tile(k, "weights", [QUERIES, KEYS], DEPTH),
            factors: k.shared("factors", DType::F32, QUERIES),
            greatest: k.named_local("greatest", least),
            total: k.named_local("total", zero),
        };
        let sums = Accumulator::new(k, "mixed", mode, [QUERIES, columns], 1);
        let tile = mode.tile(k, "v_tile", [columns, KEYS], values.contiguous_side);
        let staging = Staging::new(k, "v_next", values, tile);
        let steps = key_count.ceil_div(KEYS);
        k.for_range(Dim::ZERO, steps, steps, |k, step| {
            k.called("key_tile", step);
            // Start loading the values first, so that they arrive while the scores are computed.
            staging.prefetch(k, evaluator, item, [block_column, step]);
            let products = Accumulator::new(k, "products", mode, [QUERIES, KEYS], 1);
            let score_block = [block_row, step];
            products.add_product(k, evaluator, &self.score_operands, item, score_block, FEATURES);
            // The barrier that ends `products.store` completes the tile of values too.
            staging.store(k);
            products.store(k, softmax.scores, Dim::ZERO);
            softmax.update(k, evaluator, step);
            sums.scale(k, |k, position| k.load(softmax.factors, position.row));
            sums.add_tiles(k, softmax.weights, tile);
            // The next step overwrites the weights, the factors and the values.
            k.barrier();
        });
        softmax.normalise(k);
        sums.scale(k, |k, position| k.load(softmax.factors, position.row));
        let block = [block_row, block_column];
        sums.run_epilogue(k, block, [queries.count, width], |k, [query, feature], sum| {
            let element = k.cast(sum, values.dtype);
            evaluator.store(k, &queries.index(query, head, feature), element);
        });
    }
}

fn fold(op: ReduceOp) -> Fold {
    Fold { op, dtype: DType::F32, outer_lanes: 1 }
}

impl Softmax {
    /// Turns the scores of the key tile `step` into weights, updates the maximum and the total, and
    /// writes the factors that rescale the earlier sums. It ends with a barrier.
    fn update(&self, k: &mut KernelBuilder, evaluator: &mut Evaluator, step: Dim) {
        const SCORES_PER_THREAD: i64 = KEYS / TEAMS.size;
        let position = |slot: Dim| [self.member.team, slot * TEAMS.size + self.member.rank];
        let scores = k.registers("held", Kind { dtype: DType::F32, lanes: 1 }, SCORES_PER_THREAD);
        let before = k.read(self.greatest);
        k.unrolled(SCORES_PER_THREAD, |k, slot| {
            let score = self.score(k, evaluator, step, position(slot));
            scores.set(k, slot, score);
            let so_far = k.read(self.greatest);
            let greater = k.max(so_far, score);
            k.assign(self.greatest, greater);
        });
        let own = k.read(self.greatest);
        let greatest = self.member.all_reduce(k, fold(ReduceOp::Max), own);
        k.assign(self.greatest, greatest);

        // While every key so far is masked out, the maximum is -infinity. Subtracting a finite
        // number instead makes the weights zero, where `inf - inf` would make them NaN.
        let lowest = k.constant(DType::F32, f64::from(f32::MIN));
        let shift = k.max(greatest, lowest);
        let weight_of = |k: &mut KernelBuilder, score: Var| {
            let shifted = k.sub(score, shift);
            k.unary(UnaryOp::Exp, shifted)
        };
        let factor = weight_of(k, before);
        let total = k.read(self.total);
        let rescaled = k.mul(total, factor);
        k.assign(self.total, rescaled);
        k.unrolled(SCORES_PER_THREAD, |k, slot| {
            let score = scores.get(k, slot);
            let weight = weight_of(k, score);
            let so_far = k.read(self.total);
            let total = k.add(so_far, weight);
            let rounded = k.cast(weight, self.weights.dtype);
            k.assign(self.total, total);
            k.store(self.weights.buffer, self.weights.offset(position(slot)), rounded);
        });
        self.store_factor(k, factor);
    }

    /// The score at a row and column of the tile. Past the last query or key it is -infinity, so
    /// that its weight is zero.
    fn score(
        &self,
        k: &mut KernelBuilder,
        evaluator: &mut Evaluator,
        step: Dim,
        [row, column]: [Dim; 2],
    ) -> Var {
        let masked = identity(k, ReduceOp::Max, DType::F32);
        let scale = k.constant(DType::F32, self.scale);
        let key = k.called("key", step * KEYS + column);
        let bounds = [(self.query, self.query_count), (key, self.key_count)];
        k.within_or(&bounds, masked, |k, query_and_key| {
            let product = k.load(self.scores.buffer, self.scores.offset([row, column]));
            let score = k.mul(product, scale);
            let Some(bias) = self.bias else { return score };
            let index = [&[self.sequence, self.head], query_and_key].concat();
            let bias = evaluator.at(k, bias, &index);
            let bias = k.cast(bias, DType::F32);
            k.add(score, bias)
        })
    }

    /// Sets each query's factor to the reciprocal of its total weight. With no keys the factor is
    /// 1, so that the result is zero rather than NaN.
    fn normalise(&self, k: &mut KernelBuilder) {
        let own = k.read(self.total);
        let total = self.member.all_reduce(k, fold(ReduceOp::Sum), own);
        let one = k.constant(DType::F32, 1);
        let reciprocal = if_below_or(k, Dim::ZERO, self.key_count, one, |k, _| k.div(one, total));
        self.store_factor(k, reciprocal);
    }

    /// Has each team's first thread store its query's factor, and waits at a barrier. The threads
    /// that hold a query's sums are not those of its team, so factors go through shared memory.
    fn store_factor(&self, k: &mut KernelBuilder, factor: Var) {
        let Member { team, rank, .. } = self.member;
        if_below(k, rank, Dim::ONE, |k, _| k.store(self.factors, team, factor));
        k.barrier();
    }
}

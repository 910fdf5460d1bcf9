//! Attention, a tile of scores at a time, so that they never reach global memory.
//!
//! A block takes some queries of one head past all its keys. The weights of each tile are relative
//! to the greatest score so far, and when that grows, what is already summed is scaled down.

use pdc_ir::{DType, Dim, Graph, Node, ReduceOp, UnaryOp, Value};
use pdc_passes::typical_size;

use super::accumulator::{Accumulator, Engine};
use super::operand::{DEPTH, OUTER, Operand};
use super::staging::{Staging, Tile};
use super::team::{Member, Teams, identity};
use super::{launch, power_of_two};
use crate::kernel::{Buffer, KernelBuilder, Kind, Local, Var};
use crate::schedule::evaluator::Evaluator;
use crate::schedule::loops::Fold;
use crate::schedule::sequences::{Sequences, Tokens};
use crate::schedule::{Cost, Scheduled};

/// The queries and the keys in a tile of scores.
const QUERIES: i64 = 32;
const KEYS: i64 = 32;

/// How many features of the queries and keys are multiplied at a time.
const FEATURES: i64 = 32;

/// The most features of the values that a block sums. Wider heads repeat their scores.
const MOST_WIDTH: i64 = 64;

/// A team works on the scores of each query.
const TEAMS: Teams = Teams { count: QUERIES, size: 4, interleaved: false };

/// The softmax of one block's queries, as far as the keys have got.
struct Softmax<'a> {
    member: Member,
    /// The position in the batch, and among the heads.
    item: &'a [Dim],
    /// That of this thread's query, and how many there are.
    query: (Dim, Dim),
    keys: Dim,
    scale: f64,
    bias: Option<Value>,
    scores: Tile,
    weights: Tile,
    /// For each query, what its sums are to be multiplied by.
    factors: Buffer,
    greatest: Local,
    /// The sum of this thread's share of the weights.
    total: Local,
}

/// One head of one sequence.
struct Head<'a> {
    /// The position in the batch, and among the heads.
    item: &'a [Dim],
    member: Member,
    queries: Tokens,
    factors: [Operand<'a>; 2],
    values: Operand<'a>,
    bias: Option<Value>,
    scale: f64,
    engine: Engine,
    /// How many features of the values a block sums.
    columns: i64,
}

pub(super) fn schedule(body: &Graph, root: &Node, scale: f64, tf32: bool) -> Scheduled {
    let sequences = Sequences::of(body, root);
    let Sequences { count, heads, depth, width, most: [most_queries, _], is_ragged, .. } =
        sequences;
    let [q, key, v] = [0, 1, 2].map(|at| root.operands[at]);
    let dtype = body.ty(v).dtype;
    let features = body.ty(v).rank() - 1;
    let columns = power_of_two(typical_size(width), KEYS, MOST_WIDTH);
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
            let cell = k.coordinates(task, &grid);
            let [queries, keys] = sequences.tokens(k, evaluator, cell[0]);
            let factors = [(q, queries), (key, keys)].map(|(x, tokens)| {
                let sides = [vec![tokens.count], vec![depth]];
                let fastest = [features - 2, features];
                Operand::new(body, x, sides, fastest, move |item, [token, feature]| {
                    tokens.index(token[0], item[1], feature[0])
                })
            });
            let sides = [vec![width], vec![keys.count]];
            let fastest = [features, features - 2];
            let values = Operand::new(body, v, sides, fastest, move |item, [feature, token]| {
                keys.index(token[0], item[1], feature[0])
            });
            let item = &cell[..2];
            let bias = sequences.bias();
            let engine = Engine::new(dtype, dtype, tf32);
            let head =
                Head { item, member, queries, factors, values, bias, scale, engine, columns };
            if is_ragged {
                let rows = queries.count.ceil_div(QUERIES);
                k.for_each(rows, |k, row| head.attend(k, evaluator, [row, cell[3]]));
            } else {
                head.attend(k, evaluator, [cell[2], cell[3]]);
            }
        });
        let [queries, keys] = sequences.typical();
        let multiply_adds = count * heads * queries * keys * (depth + width);
        Cost { flops: multiply_adds * 2, ..Cost::of_elements(body, tasks, multiply_adds, Dim::ONE) }
    })
}

impl Head<'_> {
    /// Computes one block of the result, and ends with no use of shared memory under way.
    fn attend(&self, k: &mut KernelBuilder, evaluator: &mut Evaluator, block: [Dim; 2]) {
        let &Head { item, member, queries, engine, columns, ref values, .. } = self;
        let [width, keys] = [OUTER, DEPTH].map(|side| values.extent(side));
        let [least, zero] = [ReduceOp::Max, ReduceOp::Sum].map(|op| identity(k, op, DType::F32));
        let softmax = Softmax {
            member,
            item,
            query: (k.called("query", block[0] * QUERIES + member.team), queries.count),
            keys,
            scale: self.scale,
            bias: self.bias,
            scores: Tile::new(k, "scores", DType::F32, [QUERIES, KEYS], 1),
            weights: engine.tile(k, "weights", [QUERIES, KEYS], DEPTH),
            factors: k.shared("factors", DType::F32, QUERIES),
            greatest: k.named_local("greatest", least),
            total: k.named_local("total", zero),
        };
        let mixed = Accumulator::new(k, "mixed", engine, [QUERIES, columns], 1);
        let tile = engine.tile(k, "v_tile", [columns, KEYS], values.dense);
        let staging = Staging::new(k, "v_next", values, tile);
        let steps = keys.ceil_div(KEYS);
        k.for_range(Dim::ZERO, steps, steps, |k, step| {
            k.called("key_tile", step);
            staging.fetch(k, evaluator, item, [block[1], step]);
            let products = Accumulator::new(k, "products", engine, [QUERIES, KEYS], 1);
            products.add_product(k, evaluator, &self.factors, item, [block[0], step], FEATURES);
            staging.stash(k);
            products.store(k, softmax.scores, Dim::ZERO);
            softmax.advance(k, evaluator, step);
            mixed.scale(k, |k, spot| k.load(softmax.factors, spot.row));
            mixed.add_tiles(k, softmax.weights, tile);
            k.barrier();
        });
        softmax.normalise(k);
        mixed.scale(k, |k, spot| k.load(softmax.factors, spot.row));
        mixed.drain(k, block, [queries.count, width], |k, [query, feature], sum| {
            let element = k.cast(sum, values.dtype);
            evaluator.store(k, &queries.index(query, item[1], feature), element);
        });
    }
}

fn fold(op: ReduceOp) -> Fold {
    Fold { op, dtype: DType::F32, outer_lanes: 1 }
}

impl Softmax<'_> {
    /// Turns the tile of scores with this number into weights, and publishes how earlier ones shrink.
    fn advance(&self, k: &mut KernelBuilder, evaluator: &mut Evaluator, step: Dim) {
        const SHARE: i64 = KEYS / TEAMS.size;
        let place = |slot: Dim| [self.member.team, slot * TEAMS.size + self.member.rank];
        let held = k.registers("held", Kind { dtype: DType::F32, lanes: 1 }, SHARE);
        let before = k.read(self.greatest);
        k.unrolled(SHARE, |k, slot| {
            let score = self.score(k, evaluator, step, place(slot));
            held.set(k, slot, score);
            let so_far = k.read(self.greatest);
            let greater = k.max(so_far, score);
            k.assign(self.greatest, greater);
        });
        let own = k.read(self.greatest);
        let greatest = self.member.combine(k, fold(ReduceOp::Max), own);
        k.assign(self.greatest, greatest);

        // While all is masked out, the weights are zeros and not the NaN of `inf - inf`.
        let lowest = k.constant(DType::F32, f64::from(f32::MIN));
        let shift = k.max(greatest, lowest);
        let relative = |k: &mut KernelBuilder, score: Var| {
            let shifted = k.sub(score, shift);
            k.unary(UnaryOp::Exp, shifted)
        };
        let factor = relative(k, before);
        let total = k.read(self.total);
        let shrunk = k.mul(total, factor);
        k.assign(self.total, shrunk);
        k.unrolled(SHARE, |k, slot| {
            let score = held.get(k, slot);
            let weight = relative(k, score);
            let so_far = k.read(self.total);
            let total = k.add(so_far, weight);
            let rounded = k.cast(weight, self.weights.dtype);
            k.assign(self.total, total);
            k.store(self.weights.buffer, self.weights.offset(place(slot)), rounded);
        });
        self.publish(k, factor);
    }

    /// The score at a place in the tile. Beyond the last query or key it has no weight.
    fn score(
        &self,
        k: &mut KernelBuilder,
        evaluator: &mut Evaluator,
        step: Dim,
        place: [Dim; 2],
    ) -> Var {
        let nothing = identity(k, ReduceOp::Max, DType::F32);
        let scale = k.constant(DType::F32, self.scale);
        let key = k.called("key", step * KEYS + place[1]);
        k.within_or(&[self.query, (key, self.keys)], nothing, |k, pair| {
            let product = k.load(self.scores.buffer, self.scores.offset(place));
            let score = k.mul(product, scale);
            let Some(bias) = self.bias else { return score };
            let bias = evaluator.at(k, bias, &[self.item, pair].concat());
            let bias = k.cast(bias, DType::F32);
            k.add(score, bias)
        })
    }

    /// Publishes the reciprocal of each query's weights. With no keys, its result stays zeros.
    fn normalise(&self, k: &mut KernelBuilder) {
        let own = k.read(self.total);
        let total = self.member.combine(k, fold(ReduceOp::Sum), own);
        let one = k.constant(DType::F32, 1);
        let reciprocal = k.within_or(&[(Dim::ZERO, self.keys)], one, |k, _| k.div(one, total));
        self.publish(k, reciprocal);
    }

    fn publish(&self, k: &mut KernelBuilder, factor: Var) {
        let Member { team, rank, .. } = self.member;
        k.within(&[(rank, Dim::ONE)], |k, _| k.store(self.factors, team, factor));
        k.barrier();
    }
}

//! Recipes for matrix products, convolutions and attention.

use pdc_compiler::ir::formula::of;
use pdc_compiler::ir::{Attention, Conv, DType, Dim, Op, Type, Value, Window};

use super::{Bound, Item, Made, RUNS, Scope, suits};

/// The most multiplications in one contraction, which keeps the interpreter quick.
const MAX_PRODUCTS: usize = 400_000;

pub(super) fn matmul(s: &mut Scope) -> Made {
    let rank = s.random.usize(1..5);
    let left = s.factor(rank)?;
    let Type { dtype, shape } = s.ty(left);
    let depth = shape[rank - 1];
    let columns = s.any_size();
    let mut batch = if s.one_in(2) { shape[..rank.max(2) - 2].to_vec() } else { Vec::new() };
    batch.iter_mut().for_each(|size| *size = if s.one_in(4) { Dim::ONE } else { *size });
    s.affords(&[&shape[..rank - 1], &[columns]].concat(), depth)?;

    let right = if s.one_in(4) {
        let stored = s.weights(dtype, [&batch[..], &[columns, depth]].concat())?;
        Item { value: s.b.move_axis(stored.value, batch.len(), batch.len() + 1)?, ..stored }
    } else {
        s.weights(dtype, [&batch[..], &[depth, columns]].concat())?
    };
    let value = s.b.matmul(left.value, right.value)?;
    let product = s.item(value, left.bound.times(right.bound).summed(s.greatest(depth)?, dtype))?;
    s.epilogue(product, s.b.rank(value) - 1)
}

pub(super) fn conv(s: &mut Scope) -> Made {
    let spatial = s.one_of(&[1, 1, 2, 2, 2, 3]);
    let x = s.factor(spatial + 2)?;
    let Type { dtype, shape } = s.ty(x);
    let channels_first = s.one_in(2);
    let channel_axis = if channels_first { 1 } else { spatial + 1 };
    let channels = shape[channel_axis];
    let divisors: Vec<usize> = (1..=channels.as_size().unwrap_or(1).max(1))
        .filter(|&groups| channels.modulo(groups) == Dim::ZERO)
        .collect();
    let depthwise = s.one_in(4);
    let groups = match s.one_in(2) {
        _ if depthwise => divisors[divisors.len() - 1],
        true => s.one_of(&divisors),
        false => 1,
    };
    let outputs = if depthwise { Dim::ONE } else { s.any_size() } * groups;

    let lengths = &shape[1 + usize::from(channels_first)..][..spatial];
    let taps: Vec<usize> = lengths.iter().map(|_| s.one_of(&[1, 1, 2, 3, 3, 4])).collect();
    let windows: Vec<Window> = (0..spatial).map(|at| s.window(lengths[at], taps[at])).collect();
    let taps: Vec<Dim> = taps.into_iter().map(Dim::from).collect();
    let counts = (0..spatial).map(|at| windows[at].count(lengths[at], taps[at]));
    let per_group = channels.floor_div(groups);
    let depth = taps.iter().product::<Dim>() * per_group;
    s.affords(&counts.chain([shape[0], outputs]).collect::<Vec<_>>(), depth)?;

    let conv = Conv { windows, groups };
    let (filter, value);
    if channels_first {
        filter = s.weights(dtype, [&[outputs, per_group], &taps[..]].concat())?;
        value = s.b.conv(x.value, filter.value, conv)?;
    } else {
        filter = s.weights(dtype, [&taps[..], &[per_group, outputs]].concat())?;
        value = s.b.apply(Op::Conv(conv), &[x.value, filter.value])?;
    }
    let result = s.item(value, x.bound.times(filter.bound).summed(s.greatest(depth)?, dtype))?;
    s.epilogue(result, channel_axis)
}

/// A convolution that Winograd's method takes: an image of any size, and weights that are not coarse.
pub(super) fn tiled_conv(s: &mut Scope) -> Made {
    const CHANNELS: usize = 16;
    suits(s.depth == 0 && s.world.symbols.len() < 4)?;
    let [height, width] = [(); 2].map(|()| {
        let sizes = [(); RUNS].map(|()| s.random.i64(1..8));
        s.new_symbol(sizes)
    });
    let x = s.data(&Type::new(DType::F32, [Dim::ONE, height, width, CHANNELS.into()]))?;
    let halves = s.weights(DType::F32, [3, 3, CHANNELS, CHANNELS].map(Dim::from).into())?;
    let filter = s.b.mul_scalar(halves.value, 0.03)?;
    let filter_bound = halves.bound.times(Bound::exact(0.03, 0)).inexact(1.0, DType::F32);

    let window = Window { low: Dim::ONE, high: Dim::ONE, ..Window::DENSE };
    let value =
        s.b.apply(Op::Conv(Conv { windows: vec![window; 2], groups: 1 }), &[x.value, filter])?;
    let result = s.item(value, x.bound.times(filter_bound).summed(9 * CHANNELS, DType::F32))?;
    s.epilogue(result, 3)
}

pub(super) fn attention(s: &mut Scope) -> Made {
    const SCALE: f64 = 0.25;
    let q = s.factor(4)?;
    let q = s.clamped(q, 4.0)?;
    let Type { dtype, shape } = s.ty(q);
    suits(dtype.is_float())?;
    let [batch, queries, heads, depth] = [shape[0], shape[1], shape[2], shape[3]];
    let [keys, width] = [queries, depth].map(|same| if s.one_in(2) { same } else { s.any_size() });
    let scores = Type::new(dtype, [batch, heads, queries, keys]);
    s.affords(&scores.shape, depth + width)?;
    s.has_room(&[batch, queries, heads, width])?;

    let groups = if heads.as_size() > Some(1) && s.one_in(3) { 1.into() } else { heads };
    let k = s.operand(&Type::new(dtype, [batch, keys, groups, depth]))?;
    let v = s.operand(&Type::new(dtype, [batch, keys, groups, width]))?;
    let mut operands = vec![q.value, k.value, v.value];
    let mut logits = q.bound.times(k.bound).summed(s.greatest(depth)?, dtype);
    logits = logits.times(Bound::exact(SCALE, 2));
    if s.one_in(2) {
        let bias = s.partner(&scores)?;
        operands.push(s.b.broadcast(bias.value, &scores.shape)?);
        logits = logits.plus(bias.bound);
    }
    let has_ranges = s.one_in(3);
    if has_ranges {
        // A window of three keys that ends at the query's own.
        let query = s.b.iota(&[batch, queries], 1)?;
        let end = (of(query) + (keys - queries + 1)).build(s.b)?;
        operands.extend([s.b.add_scalar(end, -3)?, end]);
    }
    let value = if dtype.is_half() || has_ranges || groups != heads || s.one_in(2) {
        s.b.apply(Op::Attention(Attention { has_ranges, ..Attention::new(SCALE) }), &operands)?
    } else {
        attention_formula(s, &operands, SCALE)?
    };
    // The errors of the weights are relative, and the weights sum to 1.
    let count = s.greatest(keys)?;
    s.item(value, logits.softmax(count, dtype).times(v.bound).inexact(count as f64, dtype))
}

fn attention_formula(s: &mut Scope, operands: &[Value], scale: f64) -> Made<Value> {
    let q = s.b.transpose(operands[0], &[0, 2, 1, 3])?;
    let k = s.b.transpose(operands[1], &[0, 2, 3, 1])?;
    let v = s.b.transpose(operands[2], &[0, 2, 1, 3])?;
    let scales_queries = s.one_in(2);
    let q = if scales_queries { s.b.mul_scalar(q, scale)? } else { q };
    let mut scores = s.b.matmul(q, k)?;
    if !scales_queries {
        let divisor = s.b.scalar_like(q, 1.0 / scale);
        scores = s.b.div(scores, divisor)?;
    }
    if let Some(&bias) = operands.get(3) {
        scores = s.b.add(scores, bias)?;
    }
    let weights = s.softmax(scores, 3)?;
    Ok(s.b.matmul(weights, v)?)
}

impl Scope<'_> {
    /// A left operand of this rank, most often in a type that the tile kernels take.
    fn factor(&mut self, rank: usize) -> Made {
        let is_tiled = [DType::F32, DType::F32, DType::F32, DType::I16, DType::I8, DType::U8];
        let dtype = if self.one_in(4) { self.one_of(DType::ALL) } else { self.one_of(&is_tiled) };
        suits(dtype != DType::Bool)?;
        if self.world.quantizes_factors {
            let x = self.factor_of(DType::F32, rank)?;
            return self.quantized_factor(x);
        }
        self.factor_of(dtype, rank)
    }

    fn factor_of(&mut self, dtype: DType, rank: usize) -> Made {
        if self.one_in(2)
            && let Ok(x) = self.pick_where(|ty| ty.rank() == rank)
        {
            return self.converted(x, dtype);
        }
        let size = |_| if self.one_in(4) { self.small_size() } else { self.any_size() };
        let shape = (0..rank).map(size).collect();
        self.data(&Type { dtype, shape })
    }

    fn weights(&mut self, dtype: DType, shape: Vec<Dim>) -> Made {
        let ty = Type { dtype, shape };
        self.has_room(&ty.shape)?;
        if self.world.quantizes_factors && ty.rank() > 1 {
            if self.one_in(6) {
                let computed = self.operand(&ty)?;
                return self.quantized_factor(computed);
            }
            self.quantized_weights(&ty)
        } else if self.one_in(3) {
            self.operand(&ty)
        } else {
            self.constant(&ty).or_else(|_| self.data(&ty))
        }
    }

    fn affords(&self, result: &[Dim], depth: Dim) -> Made<()> {
        self.has_room(result)?;
        suits(self.greatest(result.iter().product::<Dim>() * depth)? <= MAX_PRODUCTS)
    }

    /// A window that fits an axis at least once in every run.
    pub(super) fn window(&mut self, length: Dim, taps: usize) -> Window {
        let stride = self.one_of(&[1, 1, 2, 3]);
        let dilation = self.one_of(&[1, 1, 1, 2]);
        let [low, high] = [(); 2].map(|()| Dim::from(self.one_of(&[0, 0, 1, 2])));
        let reach = Dim::from((taps - 1) * dilation + 1);
        let is_long = self.sizes(length).is_some_and(|sizes| {
            sizes.iter().all(|&size| reach.at_most(low + high + size) == Some(true))
        });
        let shortest = if self.one_in(2) { length } else { length.range().0.max(0).into() };
        let high = if is_long { high } else { high.max(reach - low - shortest) };
        Window { stride, dilation, low, high }
    }

    /// Scales and shifts by channel, residuals and activations.
    fn epilogue(&mut self, mut x: Item, channel_axis: usize) -> Made {
        for _ in 0..self.random.usize(..4) {
            let ty = self.ty(x);
            let mut per_channel = vec![Dim::ONE; ty.rank() - channel_axis];
            per_channel[0] = ty.shape[channel_axis];
            let other = match self.random.usize(..4) {
                0 => self.number(ty.dtype, &[0.0, 0.5, 2.0])?,
                1 => self.operand(&ty)?,
                _ => self.weights(ty.dtype, per_channel)?,
            };
            x = self.blend(x, other)?;
        }
        Ok(x)
    }
}

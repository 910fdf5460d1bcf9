//! The attributes of each op, in both directions. What the result's type says is not repeated.

use pdc_format::abi::Tile;

use super::attribute::{Attributes, BARE, Spelled};
use super::byte_product;
use super::custom::{read_operator, spell_operator};
use super::failure::{Failure, Parsed};
use crate::custom::Custom;
use crate::{
    Attention, BinaryOp, BlockWeights, Collective, CompareOp, Conv, Dim, Granularity, Op, Pool,
    Quantization, Requirement, Span, Suppress, Type, UnaryOp, Window, WinogradAxis,
};

/// The attributes of an op, apart from a constant's elements and regions.
pub(crate) fn spell_attributes(op: &Op) -> Vec<String> {
    let mut out = Spelled::default();
    match op {
        Op::Dims { dims, .. } => out.put(BARE, dims),
        Op::WrapIndex(size) => out.put("size", size),
        Op::Transpose(permutation) => out.put(BARE, permutation),
        Op::Slice(spans) => {
            out.put_per_axis("start", spans.iter().map(|span| span.start), Dim::ZERO);
            out.put_per_axis("step", spans.iter().map(|span| span.step), Dim::ONE);
        }
        Op::Unfold { axis, taps, stride, dilation } => {
            out.put("axis", axis);
            out.put("taps", taps);
            out.put_unless("stride", stride, 1);
            out.put_unless("dilation", dilation, 1);
        }
        Op::Pad(amounts) => spell_padding(&mut out, amounts.iter().copied()),
        Op::Iota { axis, .. }
        | Op::Concat { axis }
        | Op::Gather { axis }
        | Op::Softmax { axis }
        | Op::LogSoftmax { axis } => out.put("axis", axis),
        Op::Scatter { axis, combine } => {
            out.put("axis", axis);
            combine.iter().for_each(|op| out.put("combine", op));
        }
        Op::Reduce { op, axes } => {
            out.put(BARE, op);
            out.put("axes", axes);
        }
        Op::SegmentReduce(op) | Op::Forest(op) => out.put(BARE, op),
        Op::Scan { op, axis } => {
            out.put(BARE, op);
            out.put("axis", axis);
        }
        Op::ArgSort { axis, descending } | Op::TopK { axis, descending, .. } => {
            out.put("axis", axis);
            out.put_unless("descending", descending, false);
        }
        Op::Suppress(form) => out.put_unless("pixels", &form.in_pixels, false),
        Op::Pool(pool) => {
            out.put(BARE, &pool.op);
            out.put("taps", &pool.taps.to_vec());
            spell_windows(&mut out, &pool.windows);
        }
        Op::Conv(conv) | Op::PlanarConv(conv) => spell_conv(&mut out, conv),
        Op::LayerNorm { axes, epsilon } => {
            out.put("axes", axes);
            out.put("epsilon", epsilon);
        }
        Op::Gelu { tanh } => out.put_unless("tanh", tanh, false),
        Op::Attention(attention) => {
            out.put("scale", &attention.scale);
            attention.cap.iter().for_each(|cap| out.put("cap", cap));
            out.put_unless("ranges", &attention.has_ranges, false);
            out.put_unless("sinks", &attention.has_sinks, false);
            out.put_unless("guarded", &attention.is_guarded, false);
        }
        Op::SegmentAttention { scale } => out.put("scale", scale),
        Op::Quantize(form) | Op::Dequantize(form) => spell_quantization(&mut out, form),
        Op::FillCache { added } => out.put("added", added),
        Op::Unpack { code, count } => {
            out.put(BARE, code);
            out.put("count", count);
        }
        Op::MayQuantize { block } => out.put("block", block),
        Op::BlockMatMul(weights) => {
            out.put("bits", &weights.bits);
            out.put("block", &weights.block);
        }
        Op::RoundGroups { group } => out.put("group", group),
        Op::PackedMatMul { kernel, .. } => out.put("kernel", kernel),
        Op::PackedConv { conv, taps, kernel, .. } => {
            out.put("taps", taps);
            spell_conv(&mut out, conv);
            out.put("kernel", kernel);
        }
        Op::ByteProduct(product) => byte_product::spell(&mut out, product),
        Op::WinogradConv { conv, axes, .. } => {
            out.put("taps", &Vec::from_iter(axes.iter().map(|axis| axis.taps())));
            out.put("tile", &Vec::from_iter(axes.iter().map(|axis| axis.results())));
            spell_conv(&mut out, conv);
        }
        Op::Require(requirement) => {
            out.put(BARE, &requirement.condition);
            out.put("message", &requirement.message);
        }
        Op::Bind(symbols) => out.put(BARE, symbols),
        Op::Collective(Collective::Broadcast { root }) => out.put("root", root),
        Op::Collective(Collective::Send { to }) => out.put("to", to),
        Op::Collective(Collective::Receive { from, .. }) => out.put("from", from),
        Op::Custom(custom) => spell_operator(&mut out, &custom.operator),
        Op::Constant(_)
        | Op::Unary(_)
        | Op::Binary(_)
        | Op::Compare(_)
        | Op::Select
        | Op::Cast(_)
        | Op::Bitcast(_)
        | Op::Reshape(_)
        | Op::Broadcast(_)
        | Op::MatMul
        | Op::StopGradient
        | Op::Barrier
        | Op::RandomKey
        | Op::Collective(Collective::AllReduce | Collective::AllToAll { .. })
        | Op::If { .. }
        | Op::While(_)
        | Op::Fused(_) => {}
    }
    out.0
}

/// The op with these attributes, operand types and result types. Constants and ops with regions are
/// the caller's.
pub(super) fn read_op<'s>(
    given: &mut Attributes<'s>,
    operands: &[&Type],
    types: &[Type],
) -> Parsed<'s, Op> {
    let name = given.op;
    let rank = operands.first().map_or(0, |ty| ty.rank());
    let result = || types.first().ok_or_else(|| untyped(name));
    let last_size = || result().map(|ty| ty.shape.last().copied().unwrap_or(Dim::ZERO));
    Ok(match name {
        "dims" => {
            let dims: Vec<Dim> = given.bare("a list of sizes")?;
            let shape = types.first().and_then(Type::static_shape);
            Op::Dims { shape: shape.unwrap_or_else(|| vec![dims.len()]), dims }
        }
        "iota" => Op::Iota { shape: result()?.shape.clone(), axis: given.required("axis")? },
        "select" => Op::Select,
        "cast" => Op::Cast(result()?.dtype),
        "bitcast" => Op::Bitcast(result()?.dtype),
        "wrap_index" => Op::WrapIndex(given.required("size")?),
        "reshape" => Op::Reshape(result()?.shape.clone()),
        "transpose" => Op::Transpose(given.bare("a permutation")?),
        "broadcast" => Op::Broadcast(result()?.shape.clone()),
        "slice" => Op::Slice(read_spans(given, &result()?.shape)?),
        "unfold" => Op::Unfold {
            axis: given.required("axis")?,
            taps: given.required("taps")?,
            stride: given.optional("stride")?.unwrap_or(1),
            dilation: given.optional("dilation")?.unwrap_or(1),
        },
        "pad" => Op::Pad(read_padding(given, rank)?),
        "concat" => Op::Concat { axis: given.required("axis")? },
        "gather" => Op::Gather { axis: given.required("axis")? },
        "scatter" => {
            Op::Scatter { axis: given.required("axis")?, combine: given.optional("combine")? }
        }
        "reduce" => Op::Reduce { op: given.bare(COMBINER)?, axes: given.required("axes")? },
        "segment_reduce" => Op::SegmentReduce(given.bare(COMBINER)?),
        "scan" => Op::Scan { op: given.bare(COMBINER)?, axis: given.required("axis")? },
        "arg_sort" => Op::ArgSort {
            axis: given.required("axis")?,
            descending: given.optional("descending")?.unwrap_or(false),
        },
        "top_k" => {
            let axis = given.required("axis")?;
            Op::TopK {
                axis,
                descending: given.optional("descending")?.unwrap_or(false),
                count: result()?.shape.get(axis).copied().unwrap_or(Dim::ZERO),
            }
        }
        "suppress" => Op::Suppress(Suppress {
            rounds: last_size()?,
            in_pixels: given.optional("pixels")?.unwrap_or(false),
        }),
        "forest" => Op::Forest(given.bare(COMBINER)?),
        "pool" => {
            let op = given.bare(COMBINER)?;
            let taps = given.per_axis("taps", 2, 1)?;
            let windows = read_windows(given, 2)?;
            Op::Pool(Pool { op, taps: [taps[0], taps[1]], windows: [windows[0], windows[1]] })
        }
        "planar_conv" => Op::PlanarConv(read_conv(given, rank)?),
        "matmul" => Op::MatMul,
        "conv" => Op::Conv(read_conv(given, rank)?),
        "softmax" => Op::Softmax { axis: given.required("axis")? },
        "log_softmax" => Op::LogSoftmax { axis: given.required("axis")? },
        "layer_norm" => {
            Op::LayerNorm { axes: given.required("axes")?, epsilon: given.required("epsilon")? }
        }
        "gelu" => Op::Gelu { tanh: given.optional("tanh")?.unwrap_or(false) },
        "attention" => Op::Attention(Attention {
            scale: given.required("scale")?,
            cap: given.optional("cap")?,
            has_ranges: given.optional("ranges")?.unwrap_or(false),
            has_sinks: given.optional("sinks")?.unwrap_or(false),
            is_guarded: given.optional("guarded")?.unwrap_or(false),
        }),
        "segment_attention" => Op::SegmentAttention { scale: given.required("scale")? },
        "quantize" => Op::Quantize(read_quantization(given)?),
        "dequantize" => Op::Dequantize(read_quantization(given)?),
        "fill_cache" => Op::FillCache { added: given.required("added")? },
        "unpack" => Op::Unpack { code: given.bare(CODE)?, count: given.required("count")? },
        "may_quantize" => Op::MayQuantize { block: given.required("block")? },
        "stop_gradient" => Op::StopGradient,
        "barrier" => Op::Barrier,
        "block_matmul" => Op::BlockMatMul(BlockWeights {
            bits: given.required("bits")?,
            block: given.required("block")?,
            columns: last_size()?.as_size().unwrap_or(0),
        }),
        "round_groups" => Op::RoundGroups { group: given.required("group")? },
        "packed_matmul" => Op::PackedMatMul {
            columns: last_size()?,
            kernel: read_kernel(given, operands, |x, panels| Tile::product(x.dtype, panels.dtype))?,
        },
        "packed_conv" => {
            let conv = read_conv(given, rank)?;
            let taps = given.required("taps")?;
            let outputs = last_size()?;
            let kernel = read_kernel(given, operands, |x, panels| {
                conv.kernel([x.dtype, panels.dtype], *x.shape.last()?, outputs)
            })?;
            Op::PackedConv { conv, taps, outputs, kernel }
        }
        "byte_product" => Op::ByteProduct(byte_product::read(given, result()?)?.into()),
        "winograd_conv" => {
            let taps: Vec<_> = given.required("taps")?;
            let tile: Vec<_> = given.required("tile")?;
            let axes =
                tile.iter().zip(&taps).map(|(&results, &taps)| WinogradAxis::new(results, taps));
            let axes = axes.collect::<Option<_>>().filter(|_| taps.len() == tile.len());
            let refusal = |cause| Failure::new(name, format!("{name} needs {cause}"));
            Op::WinogradConv {
                conv: read_conv(given, rank)?,
                axes: axes
                    .ok_or_else(|| refusal("taps and tiles that make 1, 4, 6 or 8 points"))?,
                outputs: last_size()?.as_size().ok_or_else(|| refusal("fixed output channels"))?,
            }
        }
        "require" => {
            let condition = given.bare("a condition")?;
            let message = given.optional("message")?;
            let message = message.unwrap_or_else(|| format!("the model needs {condition}"));
            Op::Require(Requirement { condition, message }.into())
        }
        "bind" => Op::Bind(given.bare("a list of symbols")?),
        "custom" => {
            result()?;
            Op::Custom(Custom::new(read_operator(given)?, types.to_vec()))
        }
        "random_key" => Op::RandomKey,
        "all_reduce" => Op::Collective(Collective::AllReduce),
        "broadcast_from" => Op::Collective(Collective::Broadcast { root: given.required("root")? }),
        "all_to_all" => {
            let rows = result()?.shape.first().copied().unwrap_or(Dim::ZERO);
            Op::Collective(Collective::AllToAll { rows })
        }
        "send" => Op::Collective(Collective::Send { to: given.required("to")? }),
        "receive" => {
            let from = given.required("from")?;
            let ty = result()?.clone();
            Op::Collective(Collective::Receive { from, ty })
        }
        _ => {
            function(name).ok_or_else(|| Failure::new(name, format!("there is no op `{name}`")))?
        }
    })
}

const COMBINER: &str = "sum, product, min or max";
const CODE: &str = "a code, such as u8 or i4";

pub(super) fn untyped(op: &str) -> Failure<'_> {
    Failure::new(op, format!("{op} needs the type of its result, as in `: f32[2, 3]`"))
}

fn function(name: &str) -> Option<Op> {
    let unary = UnaryOp::ALL.iter().map(|&op| Op::Unary(op));
    let binary = BinaryOp::ALL.iter().map(|&op| Op::Binary(op));
    let compare = CompareOp::ALL.iter().map(|&op| Op::Compare(op));
    unary.chain(binary).chain(compare).find(|op| op.name() == name)
}

fn read_spans<'s>(given: &mut Attributes<'s>, sizes: &[Dim]) -> Parsed<'s, Vec<Span>> {
    let starts = given.per_axis("start", sizes.len(), Dim::ZERO)?;
    let steps = given.per_axis("step", sizes.len(), Dim::ONE)?;
    let span = |axis: usize| Span { start: starts[axis], step: steps[axis], size: sizes[axis] };
    Ok((0..sizes.len()).map(span).collect())
}

fn spell_padding(out: &mut Spelled, amounts: impl Iterator<Item = (Dim, Dim)> + Clone) {
    out.put_per_axis("low", amounts.clone().map(|(low, _)| low), Dim::ZERO);
    out.put_per_axis("high", amounts.map(|(_, high)| high), Dim::ZERO);
}

fn read_padding<'s>(given: &mut Attributes<'s>, axes: usize) -> Parsed<'s, Vec<(Dim, Dim)>> {
    let lows = given.per_axis("low", axes, Dim::ZERO)?;
    Ok(lows.into_iter().zip(given.per_axis("high", axes, Dim::ZERO)?).collect())
}

pub(super) fn spell_conv(out: &mut Spelled, Conv { windows, groups }: &Conv) {
    spell_windows(out, windows);
    out.put_unless("groups", groups, 1);
}

fn spell_windows(out: &mut Spelled, windows: &[Window]) {
    out.put_per_axis("stride", windows.iter().map(|window| window.stride), 1);
    out.put_per_axis("dilation", windows.iter().map(|window| window.dilation), 1);
    spell_padding(out, windows.iter().map(|window| (window.low, window.high)));
}

fn spell_quantization(out: &mut Spelled, Quantization { code, granularity }: &Quantization) {
    out.put(BARE, code);
    if let Granularity::Axis(axis) | Granularity::Blocks { axis, .. } = granularity {
        out.put("axis", axis);
    }
    if let Granularity::Blocks { size, .. } = granularity {
        out.put("block", size);
    }
}

fn read_quantization<'s>(given: &mut Attributes<'s>) -> Parsed<'s, Quantization> {
    let code = given.bare(CODE)?;
    let granularity = match given.optional("block")? {
        Some(size) => Granularity::Blocks { axis: given.required("axis")?, size },
        None => given.optional("axis")?.map_or(Granularity::Tensor, Granularity::Axis),
    };
    Ok(Quantization { code, granularity })
}

/// The tile kernel of a packed op, which defaults to the one `fitting` its operands. If none fits,
/// any will do here, since the op's type rule then refuses the operands.
fn read_kernel<'s>(
    given: &mut Attributes<'s>,
    operands: &[&Type],
    fitting: impl FnOnce(&Type, &Type) -> Option<Tile>,
) -> Parsed<'s, Tile> {
    let default = operands.first_chunk().and_then(|&[x, panels]| fitting(x, panels));
    Ok(given.optional("kernel")?.or(default).unwrap_or(Tile::ProductF32))
}

pub(super) fn read_conv<'s>(given: &mut Attributes<'s>, rank: usize) -> Parsed<'s, Conv> {
    let windows = read_windows(given, rank.saturating_sub(2))?;
    Ok(Conv { windows, groups: given.optional("groups")?.unwrap_or(1) })
}

fn read_windows<'s>(given: &mut Attributes<'s>, axes: usize) -> Parsed<'s, Vec<Window>> {
    let strides = given.per_axis("stride", axes, 1)?;
    let dilations = given.per_axis("dilation", axes, 1)?;
    let padding = read_padding(given, axes)?;
    let window = |axis: usize| {
        let (low, high) = padding[axis];
        Window { stride: strides[axis], dilation: dilations[axis], low, high }
    };
    Ok((0..axes).map(window).collect())
}

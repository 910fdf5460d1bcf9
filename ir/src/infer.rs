//! The type rule of each op.

use pdc_format::abi::Tile;

use crate::blockwise::records_type;
use crate::cache::filled_type;
use crate::error::ensure;
use crate::packed::{direct_form, filter_matrices, filter_type, panels_type, points_type};
use crate::quantization::unpacked_type;
use crate::{
    Attention, BinaryOp, Conv, DType, Dim, Error, ErrorKind, Forest, Graph, MAX_RANK, Op, Pool,
    ReduceOp, Result, Type, UnaryOp, Window,
};

impl Op {
    /// The types of its results. Sizes that must agree must have the same normal form; the
    /// [`Builder`](crate::Builder)'s methods see to that.
    pub fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        let results = match (self, operands) {
            (Op::Require(_), []) => Vec::new(),
            (Op::Bind(symbols), [sizes]) => {
                let needed = Type::new(DType::I64, [symbols.len()]);
                ensure!(**sizes == needed, Type, "bind needs {needed}, not {sizes}");
                Vec::new()
            }
            (Op::If { then, otherwise, results }, [condition, captured @ ..]) => {
                is_flag(condition)?;
                branch(then, captured, results)?;
                branch(otherwise, captured, results)?;
                results.clone()
            }
            (Op::While(body), [condition, rest @ ..]) => {
                is_flag(condition)?;
                carried(body, rest)?
            }
            (Op::Custom(custom), _) => {
                ensure!(!custom.results.is_empty(), Type, "{} has no output", custom.operator);
                custom.results.clone()
            }
            (Op::Fused(body), _) => {
                takes(body, operands)?;
                ensure!(!body.outputs().is_empty(), Type, "a fused region has no output");
                body.types(body.outputs()).into_iter().cloned().collect()
            }
            (Op::Collective(collective), _) => Vec::from_iter(collective.infer(operands)?),
            _ => vec![self.infer_one(operands)?],
        };
        results.iter().try_for_each(within_limits)?;
        let overflowed = self.dims().iter().any(|dim| dim.overflowed());
        ensure!(!overflowed, Limit, "a size in {} overflows", self.name());
        Ok(results)
    }

    fn infer_one(&self, operands: &[&Type]) -> Result<Type> {
        let name = self.name();
        if let [x, ..] = operands {
            ensure!(self.accepts(x.dtype), Type, "{name} does not take {} elements", x.dtype);
        }
        Ok(match (self, operands) {
            (Op::Constant(tensor), []) => tensor.ty(),
            (Op::Dims { shape, dims }, []) => {
                let ty = Type::new(DType::I64, shape.iter().copied());
                ensure!(ty.count() == dims.len().into(), Type, "{} dims are no {ty}", dims.len());
                ty
            }
            (Op::Iota { shape, axis }, []) => {
                let ty = Type { dtype: DType::I64, shape: shape.clone() };
                has_axes(&ty, &[*axis])?;
                ty
            }
            (Op::RandomKey, []) => Type::scalar(DType::I64),

            (Op::Unary(_) | Op::WrapIndex(_) | Op::Gelu { .. }, [x]) => (*x).clone(),
            (Op::StopGradient | Op::Barrier | Op::MayQuantize { .. }, [x]) => (*x).clone(),
            (Op::Quantize(form), [x, scale, zero]) => form.codes_type([x, scale, zero])?,
            (Op::Dequantize(form), [codes, scale, zero]) => {
                form.floats_type([codes, scale, zero])?
            }
            (&Op::Unpack { code, count }, [bytes]) => unpacked_type(code, count, bytes)?,
            (Op::Binary(_) | Op::Compare(_), [a, b]) => {
                ensure!(a == b, Type, "{name} needs equal types, not {a} and {b}");
                a.with_dtype(if matches!(self, Op::Binary(_)) { a.dtype } else { DType::Bool })
            }
            (Op::Select, [condition, a, b]) => {
                let agree = a == b && a.shape == condition.shape;
                ensure!(agree, Type, "cannot select between {a} and {b} by {condition}");
                (*a).clone()
            }
            (Op::Cast(dtype), [x]) => x.with_dtype(*dtype),
            (Op::Bitcast(dtype), [x]) => {
                let fits = dtype.size() == x.dtype.size() && *dtype != DType::Bool;
                ensure!(fits, Type, "cannot reinterpret {} as {dtype}", x.dtype);
                x.with_dtype(*dtype)
            }

            (Op::Reshape(shape), [x]) => Type { dtype: x.dtype, shape: shape.clone() },
            (Op::Transpose(permutation), [x]) => {
                let valid = permutation.len() == x.rank()
                    && (0..x.rank()).all(|axis| permutation.contains(&axis));
                ensure!(valid, Type, "{permutation:?} is no permutation of the axes of {x}");
                Type::new(x.dtype, permutation.iter().map(|&axis| x.shape[axis]))
            }
            (Op::Broadcast(shape), [x]) => per_axis(name, x, shape.iter().copied())?,
            (Op::Slice(spans), [x]) => per_axis(name, x, spans.iter().map(|span| span.size))?,
            (&Op::Unfold { axis, taps, stride, dilation }, [x]) => {
                has_axes(x, &[axis])?;
                let window = Window { stride, dilation, ..Window::DENSE };
                let mut ty = x.with_dim(axis, window_count(&window, x.shape[axis], taps)?);
                ty.shape.push(taps);
                ty
            }

            (Op::Pad(amounts), [x, fill]) => {
                ensure!(**fill == Type::scalar(x.dtype), Type, "cannot pad {x} with {fill}");
                let mut ty = per_axis(name, x, amounts.iter().map(|&(low, high)| low + high))?;
                ty.shape.iter_mut().zip(&x.shape).for_each(|(added, &size)| *added = *added + size);
                ty
            }
            (&Op::Concat { axis }, [first, ..]) => {
                has_axes(first, &[axis])?;
                for part in operands {
                    let fits = part.rank() == first.rank()
                        && part.with_dim(axis, first.shape[axis]) == **first;
                    ensure!(fits, Type, "cannot join {first} and {part} along axis {axis}");
                }
                first.with_dim(axis, operands.iter().map(|part| part.shape[axis]).sum())
            }
            (&Op::Gather { axis }, [x, indices]) => picked(x, axis, indices)?,
            (&Op::Scatter { axis, .. }, [x, indices, updates]) => {
                let needed = picked(x, axis, indices)?;
                ensure!(**updates == needed, Type, "the updates are {updates}, not {needed}");
                (*x).clone()
            }

            (&Op::FillCache { added }, &[cache, new, starts]) => {
                filled_type(added, [cache, new, starts])?
            }

            (Op::Reduce { axes, .. }, [x]) => {
                has_axes(x, axes)?;
                axes.iter().fold((*x).clone(), |ty, &axis| ty.with_dim(axis, Dim::ONE))
            }
            (Op::Scan { axis, .. } | Op::Softmax { axis } | Op::LogSoftmax { axis }, [x]) => {
                has_axes(x, &[*axis])?;
                (*x).clone()
            }
            (Op::SegmentReduce(_), [x, offsets]) => {
                has_axes(x, &[0])?;
                x.with_dim(0, segments(offsets)?)
            }
            (Op::SegmentAttention { scale }, [q, k, v, of_queries, of_keys]) => {
                let count = segments(of_queries)?;
                let other = segments(of_keys)?;
                ensure!(count == other, Type, "{count} sequences cannot attend to {other}");
                let batch = |x: &Type| Type::new(x.dtype, [&[Dim::ONE], &x.shape[..]].concat());
                let refusal = || format!("{q} cannot attend to {k} and {v}");
                let mixed = Attention::new(scale.get())
                    .result_type(&[&batch(q), &batch(k), &batch(v)])
                    .map_err(|_| Error::new(ErrorKind::Type, refusal()))?;
                ensure!(k.shape[1] == q.shape[1], Type, "{}", refusal());
                Type::new(q.dtype, mixed.shape[1..].iter().copied())
            }
            (Op::LayerNorm { axes, .. }, [x]) => {
                has_axes(x, axes)?;
                (*x).clone()
            }
            (Op::ArgSort { axis, .. }, [x]) => {
                has_axes(x, &[*axis])?;
                x.with_dtype(DType::I64)
            }
            (&Op::TopK { axis, count, .. }, [x]) => {
                has_axes(x, &[axis])?;
                x.with_dim(axis, count).with_dtype(DType::I64)
            }
            (Op::Suppress(form), &[corners, scores, overlap]) => {
                form.result_type([corners, scores, overlap])?
            }
            (Op::Forest(_), &[x, thresholds, links, trees, leaves]) => {
                Forest { x, thresholds, links, trees, leaves }.result_type()?
            }
            (Op::Pool(pool), [x]) => pool.result_type(x)?,
            (Op::PlanarConv(conv), [x, filter]) => planar_convolution(conv, x, filter)?,
            (Op::MatMul, [a, b]) => matmul(a, b)?,
            (Op::Conv(conv), [x, filter]) => convolution(conv, x, filter)?,
            (Op::Attention(attention), _) => attention.result_type(operands)?,
            (&Op::PackedMatMul { columns, kernel }, [a, panels]) => {
                ensure!(a.rank() >= 2, Type, "cannot multiply {a}: it is no matrix");
                let batch = &a.shape[..a.rank() - 2];
                let depth = a.shape[a.rank() - 1];
                let shared = Type::new(a.dtype, [depth, columns]);
                let batched = Type::new(a.dtype, batch.iter().chain(&shared.shape).copied());
                let b = [shared, batched].into_iter().find(|b| is_packed(a, b, panels));
                let result = matmul(a, &b.ok_or_else(|| not_packed(panels))?)?;
                is_kernel(kernel, Tile::product(a.dtype, panels.dtype), [a, panels])?;
                result
            }
            (Op::BlockMatMul(weights), [a, codes, parameters @ ..]) => {
                weights.product_type(a, codes, parameters)?
            }
            (&Op::RoundGroups { group }, [x]) => records_type(group, x)?,
            (Op::WinogradConv { conv, axes, outputs }, [x, panels, points, is_suitable]) => {
                let taps: Vec<usize> = axes.iter().map(|axis| axis.taps()).collect();
                ensure!(conv.suits_winograd(&taps), Type, "{name} does not take these windows");
                ensure!(panels.dtype == DType::F32, Type, "{name} takes only f32");
                let result = direct_form(conv, axes, *outputs).infer_one(&[x, panels])?;
                if points_type(axes, x.shape[axes.len() + 1], *outputs) != **points {
                    return Err(not_packed(points));
                }
                is_flag(is_suitable)?;
                result
            }
            (Op::ByteProduct(product), _) => product.infer(operands)?,
            (Op::PackedConv { conv, taps, outputs, kernel }, [x, panels]) => {
                let filter = filter_type(conv, x, taps, *outputs);
                let result = convolution(conv, x, &filter)?;
                let channels = x.shape[x.rank() - 1];
                let fitting = conv.kernel([x.dtype, panels.dtype], channels, *outputs);
                let has_tile = fitting.is_some() || !conv.is_depthwise(channels, *outputs);
                ensure!(has_tile, Type, "a depthwise {name} takes only f32");
                if !is_packed(x, &filter_matrices(conv, &filter), panels) {
                    return Err(not_packed(panels));
                }
                is_kernel(*kernel, fitting, [x, panels])?;
                result
            }
            _ => {
                let message = format!("{name} does not take {} operands", operands.len());
                return Err(Error::new(ErrorKind::Type, message));
            }
        })
    }

    /// Whether its first operand may have these elements.
    fn accepts(&self, dtype: DType) -> bool {
        let numeric = dtype != DType::Bool;
        match self {
            Op::Unary(UnaryOp::Neg | UnaryOp::Abs) => numeric,
            Op::Unary(UnaryOp::Not) | Op::Binary(BinaryOp::And | BinaryOp::Or | BinaryOp::Xor) => {
                !dtype.is_float()
            }
            Op::Binary(BinaryOp::Min | BinaryOp::Max) => true,
            Op::Binary(BinaryOp::ShiftLeft | BinaryOp::ShiftRight) => dtype.is_integer(),
            Op::Binary(_) | Op::Bitcast(_) | Op::MatMul | Op::Conv(_) => numeric,
            Op::Reduce { op, .. }
            | Op::SegmentReduce(op)
            | Op::Scan { op, .. }
            | Op::Pool(Pool { op, .. })
            | Op::Scatter { combine: Some(op), .. } => {
                numeric || matches!(op, ReduceOp::Min | ReduceOp::Max)
            }
            Op::Select => dtype == DType::Bool,
            Op::WrapIndex(_) => dtype == DType::I64,
            Op::Unary(_)
            | Op::Softmax { .. }
            | Op::LogSoftmax { .. }
            | Op::LayerNorm { .. }
            | Op::Gelu { .. }
            | Op::Quantize(_)
            | Op::MayQuantize { .. }
            | Op::Attention(_)
            | Op::SegmentAttention { .. } => dtype.is_float(),
            Op::PackedMatMul { .. } | Op::PackedConv { .. } => {
                matches!(dtype, DType::F32 | DType::I16 | DType::I8 | DType::U8)
            }
            Op::WinogradConv { .. } | Op::PlanarConv(_) => dtype == DType::F32,
            _ => true,
        }
    }
}

pub(crate) fn within_limits(ty: &Type) -> Result<()> {
    ensure!(ty.rank() <= MAX_RANK, Limit, "rank {} is above the limit of {MAX_RANK}", ty.rank());
    // Strides multiply sizes too, so an empty tensor must not hide an overflow.
    // A bare symbol cannot add to one, and leaving those out spares most types any polynomial work.
    let matters = |dim: &&Dim| **dim != Dim::ZERO && dim.as_symbol().is_none();
    let nonzero: Dim = ty.shape.iter().filter(matters).product();
    ensure!(!(nonzero * ty.dtype.size()).overflowed(), Limit, "the size of {ty} overflows");
    Ok(())
}

fn has_axes(ty: &Type, axes: &[usize]) -> Result<()> {
    if let Some(axis) = axes.iter().find(|&&axis| axis >= ty.rank()) {
        return Err(Error::new(ErrorKind::Type, format!("{ty} has no axis {axis}")));
    }
    ensure!(axes.is_sorted_by(|a, b| a < b), Type, "the axes {axes:?} repeat or do not ascend");
    Ok(())
}

fn per_axis(name: &str, x: &Type, sizes: impl Iterator<Item = Dim>) -> Result<Type> {
    let ty = Type::new(x.dtype, sizes);
    ensure!(ty.rank() == x.rank(), Type, "cannot {name} {x} on {} axes", ty.rank());
    Ok(ty)
}

fn picked(x: &Type, axis: usize, indices: &Type) -> Result<Type> {
    has_axes(x, &[axis])?;
    let is_vector = indices.dtype == DType::I64 && indices.rank() == 1;
    ensure!(is_vector, Type, "indices must be a vector of i64, not {indices}");
    Ok(x.with_dim(axis, indices.shape[0]))
}

fn segments(offsets: &Type) -> Result<Dim> {
    let is_vector = offsets.dtype == DType::I64 && offsets.rank() == 1;
    ensure!(is_vector, Type, "offsets must be a vector of i64, not {offsets}");
    Ok(offsets.shape[0] - 1)
}

fn window_count(window: &Window, length: Dim, taps: Dim) -> Result<Dim> {
    ensure!(window.stride > 0 && window.dilation > 0, Type, "strides and dilations start at 1");
    Ok(window.count(length, taps))
}

/// The type in which products of these elements are summed.
pub(crate) fn accumulator(dtype: DType) -> DType {
    if dtype.is_integer() && dtype.size() < 4 { DType::I32 } else { dtype }
}

pub(crate) fn matmul(a: &Type, b: &Type) -> Result<Type> {
    let refusal =
        |cause| Error::new(ErrorKind::Type, format!("cannot multiply {a} by {b}: {cause}"));
    let ([batch @ .., _, depth], [b_batch @ .., b_depth, columns]) = (&a.shape[..], &b.shape[..])
    else {
        return Err(refusal("both must be matrices"));
    };
    if a.dtype != b.dtype {
        Err(refusal("the element types differ"))
    } else if depth != b_depth {
        Err(refusal("the inner sizes differ"))
    } else if !b_batch.is_empty() && batch != b_batch {
        Err(refusal("the batch sizes differ"))
    } else {
        Ok(a.with_dim(a.rank() - 1, *columns).with_dtype(accumulator(a.dtype)))
    }
}

pub(crate) fn convolution(conv: &Conv, x: &Type, filter: &Type) -> Result<Type> {
    let spatial = conv.windows.len();
    let fits = x.rank() == spatial + 2 && filter.rank() == x.rank() && x.dtype == filter.dtype;
    ensure!(fits, Type, "cannot convolve {x} with {filter} over {spatial} axes");
    let channels = x.shape[spatial + 1];
    let groups = conv.groups;
    ensure!(
        groups > 0 && channels == filter.shape[spatial] * groups,
        Type,
        "cannot convolve {channels} channels by {groups} groups of {}",
        filter.shape[spatial]
    );
    let mut shape = vec![x.shape[0]];
    for (axis, window) in conv.windows.iter().enumerate() {
        shape.push(window_count(window, x.shape[1 + axis], filter.shape[axis])?);
    }
    shape.push(filter.shape[spatial + 1]);
    Ok(Type { dtype: accumulator(x.dtype), shape })
}

fn planar_convolution(conv: &Conv, x: &Type, filter: &Type) -> Result<Type> {
    ensure!(x.rank() > 2 && filter.rank() > 2, Type, "cannot convolve {x} with {filter}");
    let mut pixels = x.clone();
    pixels.shape[1..].rotate_left(1);
    let mut by_tap = filter.clone();
    by_tap.shape[..2].reverse();
    by_tap.shape.rotate_left(2);
    let mut result = convolution(conv, &pixels, &by_tap)?;
    result.shape[1..].rotate_right(1);
    Ok(result)
}

/// Whether a tile kernel multiplies `left` by these panels, as matrices of the given shape.
fn is_packed(left: &Type, matrices: &Type, panels: &Type) -> bool {
    Tile::product(left.dtype, panels.dtype).is_some()
        && panels_type(left.dtype, matrices).shape == panels.shape
}

/// Checks that a packed op's `kernel` is the one `fitting` its operands.
fn is_kernel(kernel: Tile, fitting: Option<Tile>, [left, panels]: [&Type; 2]) -> Result<()> {
    let name = kernel.name();
    ensure!(fitting == Some(kernel), Type, "the kernel {name} cannot take {left} and {panels}");
    Ok(())
}

fn not_packed(panels: &Type) -> Error {
    Error::new(ErrorKind::Type, format!("{panels} is not the packed form of the weights"))
}

fn is_flag(ty: &Type) -> Result<()> {
    ensure!(*ty == Type::scalar(DType::Bool), Type, "a condition must be bool[], not {ty}");
    Ok(())
}

fn takes(region: &Graph, operands: &[&Type]) -> Result<()> {
    let inputs = region.types(region.inputs());
    ensure!(inputs == operands, Type, "a region's inputs do not have the types of its operands");
    Ok(())
}

/// Whether `general` is `exact`, with some sizes perhaps replaced by symbols.
pub(crate) fn generalises(general: &Type, exact: &Type) -> bool {
    let mut sizes = general.shape.iter().zip(&exact.shape);
    (general.dtype, general.rank()) == (exact.dtype, exact.rank())
        && sizes.all(|(general, exact)| general == exact || general.as_symbol().is_some())
}

fn branch(region: &Graph, captured: &[&Type], results: &[Type]) -> Result<()> {
    takes(region, captured)?;
    let outputs = region.types(region.outputs());
    ensure!(outputs.len() == results.len(), Type, "the branches give different numbers of values");
    for (result, output) in results.iter().zip(outputs) {
        ensure!(
            generalises(result, output),
            Type,
            "one branch gives {output}, but the other {result}"
        );
    }
    Ok(())
}

fn carried(body: &Graph, operands: &[&Type]) -> Result<Vec<Type>> {
    let inputs = body.types(body.inputs());
    let outputs = body.types(body.outputs());
    let count = outputs.len().wrapping_sub(1);
    let fits = inputs.len() == operands.len() && count <= inputs.len();
    ensure!(fits && inputs[count..] == operands[count..], Type, "a loop's body does not fit it");
    is_flag(outputs[0])?;
    for ((input, first), next) in inputs.iter().zip(operands).zip(&outputs[1..]) {
        let varies = |axis: usize| input.shape[axis] != first.shape[axis];
        let stable = generalises(input, first)
            && generalises(input, next)
            && (0..input.rank()).all(|axis| varies(axis) || input.shape[axis] == next.shape[axis]);
        ensure!(stable, Type, "a loop cannot carry {first} that becomes {next}");
    }
    Ok(inputs[..count].iter().map(|&ty| ty.clone()).collect())
}

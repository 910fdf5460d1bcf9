//! Multiplies floats by 8-bit weights as they are stored, so that no run widens all of them first.
//!
//! ```text
//! matmul x, dequantize(bytes, scale, 0)  =>  matmul(x, cast(barrier(bytes))) * scale
//! ```
//!
//! It also takes convolutions. The barrier keeps the cast from folding. A CPU's tile kernels
//! and a GPU's schedules then widen each weight as they load it.

use pdc_ir::{
    Builder, Code, DType, Dim, Granularity, Graph, Op, Quantization, Result, Span, Tensor, Value,
};

use crate::canonical::fold_constants::viewed_constant;
use crate::rebuild::rebuild;

pub(crate) fn run(graph: &Graph) -> Result<Graph> {
    rebuild(graph, run, |rewriter, node, operands| {
        let b = &mut rewriter.builder;
        let &[left, right] = operands else { return Ok(None) };
        match node.op {
            Op::MatMul | Op::Conv(_) if b.dtype(left) == DType::F32 => {
                scale_last(b, &node.op, [left, right])
            }
            _ => Ok(None),
        }
    })
}

fn scale_last(b: &mut Builder, product: &Op, mut operands: [Value; 2]) -> Result<Option<Value>> {
    let rank = b.rank(operands[1]);
    // An operand that may be the weights, and the axes of it that the product sums along.
    let candidates = match product {
        Op::MatMul => {
            let depth = b.rank(operands[0]) - 1;
            vec![(1, rank - 2..rank - 1), (0, depth..depth + 1)]
        }
        _ => vec![(1, 0..rank - 1)],
    };
    for (position, summed) in candidates {
        let Some(weights) = ScaledBytes::of(b, operands[position])? else { continue };
        if b.shape(weights.scale)[summed].iter().all(|&size| size == Dim::ONE) {
            let unfolded = b.apply(Op::Barrier, &[weights.bytes])?;
            operands[position] = b.cast(unfolded, DType::F32)?;
            let sums = b.apply(product.clone(), &operands)?;
            return b.mul(sums, weights.scale).map(Some);
        }
    }
    Ok(None)
}

/// Constant weights that are `i8` times a scale.
struct ScaledBytes {
    bytes: Value,
    /// It has the rank of the bytes, and broadcasts to their shape.
    scale: Value,
}

impl ScaledBytes {
    fn of(b: &mut Builder, weights: Value) -> Result<Option<ScaledBytes>> {
        let Some(node) = b.graph().producer(weights).cloned() else { return Ok(None) };
        match (&node.op, &node.operands[..]) {
            (&Op::Dequantize(form), &[codes, scale, zero]) => {
                ScaledBytes::of_codes(b, form, [codes, scale, zero])
            }
            (Op::Transpose(_) | Op::Reshape(_) | Op::Slice(_), &[x]) => {
                let Some(inner) = ScaledBytes::of(b, x)? else { return Ok(None) };
                let Some(view) = view_of_scale(&node.op, b.shape(x), b.shape(inner.scale)) else {
                    return Ok(None);
                };
                let bytes = b.apply(node.op, &[inner.bytes])?;
                Ok(Some(ScaledBytes { bytes, scale: b.apply(view, &[inner.scale])? }))
            }
            _ => Ok(None),
        }
    }

    fn of_codes(
        b: &mut Builder,
        form: Quantization,
        [codes, scale, zero]: [Value; 3],
    ) -> Result<Option<ScaledBytes>> {
        let middle: u8 = match form.code {
            Code::I8 => 0,
            Code::U8 => 128,
            _ => return Ok(None),
        };
        let all = |parameter, test: &dyn Fn(f64) -> bool| {
            let tensor = viewed_constant(b.graph(), parameter);
            tensor.is_some_and(|tensor| tensor.scalars().all(|element| test(element.to_f64())))
        };
        let mut shape = vec![Dim::ONE; b.rank(codes)];
        match form.granularity {
            Granularity::Tensor => {}
            Granularity::Axis(axis) => shape[axis] = b.shape(codes)[axis],
            Granularity::Blocks { axis, .. } if b.shape(scale)[axis] == Dim::ONE => {
                shape = b.shape(scale).to_vec();
            }
            Granularity::Blocks { .. } => return Ok(None),
        }
        let Some(mut bytes) = viewed_constant(b.graph(), codes) else { return Ok(None) };
        // An infinity times a sum is not the sum of its products.
        if !all(zero, &|zero| zero == f64::from(middle)) || !all(scale, &f64::is_finite) {
            return Ok(None);
        }
        if middle != 0 {
            let centred: Vec<u8> = bytes.bytes().iter().map(|code| code ^ middle).collect();
            bytes = Tensor::from_bytes(DType::I8, bytes.shape(), centred)?;
        }
        Ok(Some(ScaledBytes { bytes: b.constant(bytes), scale: b.reshape(scale, &shape)? }))
    }
}

/// The view that keeps a scale in step with this view of its weights, if there is one.
fn view_of_scale(view: &Op, weights: &[Dim], scale: &[Dim]) -> Option<Op> {
    match view {
        Op::Slice(spans) => {
            let span = |(&span, &size)| if size == Dim::ONE { Span::new(0, 1) } else { span };
            Some(Op::Slice(spans.iter().zip(scale).map(span).collect()))
        }
        Op::Reshape(target) => {
            // Each axis along which the scale changes must come through whole.
            let mut shape = vec![Dim::ONE; target.len()];
            let from_axis =
                |shape: &[Dim], axis: usize| (shape[axis], shape[axis..].iter().product::<Dim>());
            for axis in (0..scale.len()).filter(|&axis| scale[axis] != Dim::ONE) {
                let is_same = |&new: &usize| from_axis(target, new) == from_axis(weights, axis);
                shape[(0..target.len()).find(is_same)?] = scale[axis];
            }
            Some(Op::Reshape(shape))
        }
        _ => Some(view.clone()),
    }
}

//! Rules for gathers from quantised tables. They pick the codes first, so that no run has to widen
//! a whole table.

use pdc_ir::formula::of;
use pdc_ir::{Builder, Dim, Granularity, Op, Quantization, Result, Value};

use super::{build, source};

pub(super) fn before_dequantize(
    b: &mut Builder,
    op: &Op,
    operands: &[Value],
) -> Result<Option<Value>> {
    let (&Op::Gather { axis }, &[table, indices]) = (op, operands) else { return Ok(None) };
    let Some(node) = b.graph().producer(table) else { return Ok(None) };
    let (&Op::Dequantize(form), &[codes, scale, zero]) = (&node.op, &node.operands[..]) else {
        return Ok(None);
    };
    let length = b.shape(codes)[axis];
    let codes = build(b, op.clone(), &[codes, indices])?;
    let (granularity, parameter_axis, owners) = match form.granularity {
        Granularity::Axis(own) if own == axis => (form.granularity, 0, indices),
        Granularity::Tensor | Granularity::Axis(_) => {
            return build(b, Op::Dequantize(form), &[codes, scale, zero]).map(Some);
        }
        // The picked elements are from any blocks, so each becomes one.
        Granularity::Blocks { axis: own, size } if own == axis => {
            let positions = b.apply(Op::WrapIndex(length), &[indices])?;
            let owners = (of(positions) / Dim::from(size)).build(b)?;
            (Granularity::Blocks { axis, size: 1 }, axis, owners)
        }
        Granularity::Blocks { .. } => (form.granularity, axis, indices),
    };
    let mut pick = |parameter: Value| match b.known_splat(parameter) {
        Some(number) => {
            b.full(&b.ty(parameter).with_dim(parameter_axis, b.shape(owners)[0]), number)
        }
        None => build(b, Op::Gather { axis: parameter_axis }, &[parameter, owners]),
    };
    let scale = pick(scale)?;
    let zero = pick(zero)?;
    b.dequantize(codes, scale, zero, Quantization { granularity, ..form }).map(Some)
}

pub(super) fn before_unpack(b: &mut Builder, op: &Op, operands: &[Value]) -> Result<Option<Value>> {
    let (&Op::Gather { axis }, &[codes, indices]) = (op, operands) else { return Ok(None) };
    let Some((&Op::Unpack { code, count }, bytes)) = source(b, codes) else { return Ok(None) };
    if axis + 1 == b.rank(bytes) {
        return Ok(None);
    }
    let rows = build(b, op.clone(), &[bytes, indices])?;
    b.unpack_codes(rows, code, count).map(Some)
}

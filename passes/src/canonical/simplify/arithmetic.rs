//! Rules for elementwise ops and reductions. None may lose a NaN, so `x * 0` and `x - x` stay.

use pdc_ir::{BinaryOp, Builder, DType, Dim, Op, OpClass, Result, Scalar, UnaryOp, Value};

use super::{build, is_all, source};

/// `x + 0`, `x - 0`, `x * 1`, `x / 1`, `x ^ 1`, `x or 0` and `x and true`.
pub(super) fn neutral_operand(
    b: &mut Builder,
    op: &Op,
    operands: &[Value],
) -> Result<Option<Value>> {
    let (Op::Binary(op), &[left, right]) = (op, operands) else { return Ok(None) };
    let (neutral, commutes) = match op {
        BinaryOp::Add | BinaryOp::Or => (0.0, true),
        BinaryOp::And if b.dtype(left) == DType::Bool => (1.0, true),
        BinaryOp::Sub => (0.0, false),
        BinaryOp::Mul => (1.0, true),
        BinaryOp::Div | BinaryOp::Pow => (1.0, false),
        _ => return Ok(None),
    };
    if is_all(b, right, neutral) {
        return Ok(Some(left));
    }
    Ok((commutes && is_all(b, left, neutral)).then_some(right))
}

/// Powers that cheaper ops give.
pub(super) fn small_power(b: &mut Builder, op: &Op, operands: &[Value]) -> Result<Option<Value>> {
    let (Op::Binary(BinaryOp::Pow), &[x, exponent]) = (op, operands) else { return Ok(None) };
    let Some(exponent) = b.known_splat(exponent) else { return Ok(None) };
    let multiply = Op::Binary(BinaryOp::Mul);
    Ok(Some(match exponent {
        Scalar::Int(2) | Scalar::Float(2.0) => build(b, multiply, &[x, x])?,
        Scalar::Int(3) | Scalar::Float(3.0) => {
            let square = build(b, multiply.clone(), &[x, x])?;
            build(b, multiply, &[square, x])?
        }
        Scalar::Float(0.5) => build(b, Op::Unary(UnaryOp::Sqrt), &[x])?,
        Scalar::Float(-1.0) => {
            let one = b.full(&b.ty(x).clone(), 1.0)?;
            build(b, Op::Binary(BinaryOp::Div), &[one, x])?
        }
        _ => return Ok(None),
    }))
}

/// Division by a constant as a product. Unless the reciprocal is exact, the last bit may change.
pub(super) fn times_reciprocal(
    b: &mut Builder,
    op: &Op,
    operands: &[Value],
    may_round: bool,
) -> Result<Option<Value>> {
    let (Op::Binary(BinaryOp::Div), &[x, divisor]) = (op, operands) else { return Ok(None) };
    let Some(Scalar::Float(divisor)) = b.known_splat(divisor) else { return Ok(None) };
    let reciprocal = 1.0 / divisor;
    let is_normal = match b.dtype(x) {
        DType::F32 => (reciprocal as f32).is_normal(),
        DType::F64 => reciprocal.is_normal(),
        _ => false,
    };
    let is_power_of_two = divisor.to_bits().trailing_zeros() >= f64::MANTISSA_DIGITS - 1;
    if !is_normal || !(may_round || is_power_of_two) {
        return Ok(None);
    }
    let factor = b.full(&b.ty(x).clone(), reciprocal)?;
    build(b, Op::Binary(BinaryOp::Mul), &[x, factor]).map(Some)
}

/// A choice that is the same everywhere, or between equals.
pub(super) fn decided_select(
    b: &mut Builder,
    op: &Op,
    operands: &[Value],
) -> Result<Option<Value>> {
    let (Op::Select, &[condition, then, otherwise]) = (op, operands) else { return Ok(None) };
    if then == otherwise || is_all(b, condition, 1.0) {
        return Ok(Some(then));
    }
    Ok(is_all(b, condition, 0.0).then_some(otherwise))
}

/// A cast that changes no value does not matter to the next.
pub(super) fn exact_cast(b: &mut Builder, op: &Op, operands: &[Value]) -> Result<Option<Value>> {
    let (&Op::Cast(to), &[between]) = (op, operands) else { return Ok(None) };
    if b.dtype(between) == to {
        return Ok(Some(between));
    }
    let Some((&Op::Cast(wider), x)) = source(b, between) else { return Ok(None) };
    let from = b.dtype(x);
    // From an integer to a float is no such cast: the next would saturate, not wrap.
    let is_exact = match (from.integer_range(), wider.integer_range()) {
        (Some((low, high)), Some((least, greatest))) => least <= low && high <= greatest,
        (None, None) => from.size() < wider.size(),
        _ => false,
    };
    let keeps_halves_by_f32 = from == to || !(from.is_half() || to.is_half());
    (is_exact && keeps_halves_by_f32).then(|| build(b, Op::Cast(to), &[x])).transpose()
}

/// Along an axis where every operand is repeated, the result is computed once.
pub(super) fn before_broadcast(
    b: &mut Builder,
    op: &Op,
    operands: &[Value],
) -> Result<Option<Value>> {
    if op.class() != OpClass::Elementwise || may_fail(op, b.dtype(operands[0])) {
        return Ok(None);
    }
    let mut sources = Vec::new();
    for &operand in operands {
        let Some((Op::Broadcast(_), x)) = source(b, operand) else { return Ok(None) };
        sources.push(x);
    }
    let full = b.shape(operands[0]).to_vec();
    let needed = |axis: usize| {
        let mut sizes = sources.iter().map(|&x| b.shape(x)[axis]).filter(|&size| size != Dim::ONE);
        let first = sizes.next().unwrap_or(Dim::ONE);
        if sizes.all(|size| size == first) { first } else { full[axis] }
    };
    let small: Vec<Dim> = (0..full.len()).map(needed).collect();
    if small == full {
        return Ok(None);
    }
    for x in &mut sources {
        *x = build(b, Op::Broadcast(small.clone()), &[*x])?;
    }
    let once = build(b, op.clone(), &sources)?;
    build(b, Op::Broadcast(full), &[once]).map(Some)
}

/// Such an op must not meet an element that a broadcast to size 0 would have spared it.
pub(crate) fn may_fail(op: &Op, dtype: DType) -> bool {
    match op {
        Op::Binary(BinaryOp::Div | BinaryOp::Rem) => !dtype.is_float(),
        _ => matches!(op, Op::WrapIndex(_)),
    }
}

/// Along an axis of size 1 there is nothing to combine.
pub(super) fn along_unit_axes(
    b: &mut Builder,
    op: &Op,
    operands: &[Value],
) -> Result<Option<Value>> {
    let &[x] = operands else { return Ok(None) };
    let is_long = |axis: &usize| b.shape(x)[*axis] != Dim::ONE;
    Ok(match op {
        Op::Scan { axis, .. } if !is_long(axis) => Some(x),
        Op::Reduce { axes, .. } if !axes.iter().any(is_long) => Some(x),
        _ => None,
    })
}

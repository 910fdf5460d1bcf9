//! Evenly spaced numbers.

use pdc_ir::formula::{Formula, of};
use pdc_ir::{Builder, Condition, DType, Dim, Op, Result, Value};

use super::lists::read_size;

/// The vector `start, start + step, ...` that stops short of `limit`. All three are scalars.
pub fn range(b: &mut Builder, [start, limit, step]: [Value; 3]) -> Result<Value> {
    let dtype = b.dtype(start);
    if b.dtype(limit) != dtype || b.dtype(step) != dtype {
        return Err(b.error("the start, limit and step of a range differ in type"));
    }
    let known_step = b.known_splat(step).map(|step| step.to_f64());
    if known_step == Some(0.0) {
        return Err(b.error("the step of a range is 0"));
    }
    let working = if dtype.is_half() { DType::F32 } else { dtype };
    let count = match [whole(b, start)?, whole(b, limit)?, whole(b, step)?] {
        [Some(start), Some(limit), Some(step)] if known_step.is_some() => {
            (limit - start).ceil_div(step).max(0)
        }
        _ => count_at_run_time(b, [start, limit, step], working)?,
    };
    let mut numbers = of(b.iota(&[count], 0)?).cast(working);
    if known_step != Some(1.0) {
        numbers = numbers * of(step).cast(working);
    }
    if b.known_splat(start).is_none_or(|start| start.to_f64() != 0.0) {
        numbers = numbers + of(start).cast(working);
    }
    numbers.cast(dtype).build(b)
}

/// A scalar as a dim, if it is known to be a whole number. Exporters convert sizes to floats to get
/// a range of floats.
fn whole(b: &mut Builder, x: Value) -> Result<Option<Dim>> {
    /// Every integer up to this is an `f32`.
    const EXACT: i64 = 1 << 24;
    if let Some(dims) = b.known_dims(x) {
        return Ok(Some(dims[0]));
    }
    if let Some(number) = b.known_splat(x).map(|number| number.to_f64()) {
        let is_exact = number.fract() == 0.0 && number.abs() <= EXACT as f64;
        return Ok(is_exact.then(|| Dim::from(number as i64)));
    }
    let cast =
        b.graph().producer(x).filter(|node| matches!(node.op, Op::Cast(DType::F32 | DType::F64)));
    let Some(dims) = cast.and_then(|node| b.known_dims(node.operands[0])) else { return Ok(None) };
    if b.dtype(x) == DType::F32 {
        let magnitude = dims[0].max(-dims[0]);
        b.require(Condition::at_most(magnitude, EXACT), "the range is too long to count in f32")?;
    }
    Ok(Some(dims[0]))
}

fn count_at_run_time(b: &mut Builder, scalars: [Value; 3], working: DType) -> Result<Dim> {
    let wide = if working.is_float() { working } else { DType::I64 };
    let [start, limit, step] = scalars.map(|scalar| b.cast(scalar, wide));
    let start = start?;
    let limit = limit?;
    let step = step?;
    let distance = of(limit) - start;
    let count = if wide.is_float() {
        let count = (distance.cast(DType::F64) / of(step).cast(DType::F64)).ceil().max(0.0);
        // No size is negative, so this fails the run.
        of(step).equal(0.0).select(-1.0, count).cast(DType::I64)
    } else {
        // The distance between two `i64`s may need all 64 bits.
        let is_down = of(step).less(0.0);
        let size = |x: Formula| is_down.clone().select(0.0 - x.clone(), x).cast(DType::U64);
        let count = ((size(distance) - 1.0) / size(of(step)) + 1.0).cast(DType::I64);
        let is_empty = is_down.select(of(start).at_most(limit), of(limit).at_most(start));
        is_empty.select(0.0, count)
    };
    let count = count.build(b)?;
    read_size(b, count)
}

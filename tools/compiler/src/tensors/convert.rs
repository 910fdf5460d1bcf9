//! Between element types, and between the compiler's tensors and the runtime's.

use pdc_ir::{DType, Scalar, Tensor};

use crate::{Error, ErrorKind, Result};

/// A tensor in the type that an input needs.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Converted {
    /// The tensor.
    pub tensor: Tensor,
    /// Whether any of its values is not quite the one given.
    pub rounded: bool,
}

/// Converts the tensor for the input `name` if no value changes. `f64`, which is what numpy makes
/// of any Python float, is also rounded to a narrower float.
pub fn convert(name: &str, given: &Tensor, needed: DType) -> Result<Converted> {
    let tensor = given.cast(needed);
    let found = given.dtype();
    let mut rounded = false;
    if found == needed {
        return Ok(Converted { tensor, rounded });
    }
    for (before, after) in given.scalars().zip(tensor.scalars()) {
        if same_value(before, after) {
            continue;
        }
        rounded = found == DType::F64 && needed.is_float() && after.to_f64().is_finite();
        if !rounded {
            let value = match before {
                Scalar::Int(value) => value.to_string(),
                Scalar::Float(value) => format!("{value:?}"),
            };
            let cause = format!(
                "input {name:?} must hold {needed}, but holds {found}, \
                 and converting it would change the value {value}"
            );
            return Err(Error::new(ErrorKind::Data, cause));
        }
    }
    Ok(Converted { tensor, rounded })
}

fn same_value(a: Scalar, b: Scalar) -> bool {
    match (a, b) {
        (Scalar::Int(a), Scalar::Int(b)) => a == b,
        (Scalar::Float(a), Scalar::Float(b)) => a == b || (a.is_nan() && b.is_nan()),
        (Scalar::Int(int), Scalar::Float(float)) | (Scalar::Float(float), Scalar::Int(int)) => {
            float.fract() == 0.0 && float as i128 == int
        }
    }
}

/// Copies a tensor into the aligned form that a compiled model takes.
pub fn to_runtime(tensor: &Tensor) -> Result<pdc_runtime::Tensor> {
    Ok(pdc_runtime::Tensor::from_bytes(tensor.dtype(), tensor.shape(), tensor.bytes())?)
}

/// Copies a compiled model's output into the form that the rest of this library takes.
pub fn from_runtime(tensor: &pdc_runtime::Tensor) -> Result<Tensor> {
    Ok(Tensor::from_bytes(tensor.dtype(), tensor.shape(), tensor.as_bytes().to_vec())?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_float64_may_change() {
        let exact = Some(false);
        let rounded = Some(true);
        let refused = None;
        let cases = [
            (Tensor::vector(&[-1, i32::MAX]), DType::I64, exact),
            (Tensor::vector(&[0_i64, 1]), DType::Bool, exact),
            (Tensor::vector(&[true, false]), DType::F32, exact),
            (Tensor::vector(&[3.0, -0.0_f64]), DType::U8, exact),
            (Tensor::vector(&[0.5, f64::NAN, f64::INFINITY]), DType::F16, exact),
            (Tensor::vector::<f64>(&[]), DType::I8, exact),
            (Tensor::vector(&[0.1, 0.5_f64]), DType::F32, rounded),
            (Tensor::vector(&[0.1_f64]), DType::BF16, rounded),
            (Tensor::vector(&[0.1, 1e300_f64]), DType::F32, refused),
            (Tensor::vector(&[0.1_f32]), DType::F16, refused),
            (Tensor::vector(&[0.5_f64]), DType::I64, refused),
            (Tensor::vector(&[f32::NAN]), DType::I64, refused),
            (Tensor::vector(&[2_f64.powi(63)]), DType::I64, refused),
            (Tensor::vector(&[2_i64]), DType::Bool, refused),
            (Tensor::vector(&[-1_i64]), DType::U64, refused),
            (Tensor::vector(&[(1_i64 << 53) + 1]), DType::F64, refused),
        ];
        for (given, needed, expected) in cases {
            let converted = convert("x", &given, needed).ok();
            assert_eq!(converted.map(|it| it.rounded), expected, "{given:?} to {needed}");
        }
    }
}

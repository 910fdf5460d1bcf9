//! One line about each output of a run.

use pdc_ir::{DType, Scalar, Tensor};

use crate::console;

/// Up to so many values are printed in full.
const FEW: usize = 16;

pub fn of(outputs: &[(String, Tensor)]) -> String {
    let row = |(name, tensor): &(String, Tensor)| {
        let contents = if tensor.count() <= FEW { values(tensor) } else { statistics(tensor) };
        [console::name(name), tensor.ty().to_string(), contents]
    };
    console::table(&outputs.iter().map(row).collect::<Vec<_>>(), 0)
}

/// The elements, in nested brackets.
fn values(tensor: &Tensor) -> String {
    if tensor.count() == 0 {
        return "[]".into();
    }
    let element = |value: Scalar| match tensor.dtype() {
        DType::Bool => (value.to_i128() != 0).to_string(),
        _ => number(value),
    };
    let mut parts: Vec<String> = tensor.scalars().map(element).collect();
    for &size in tensor.shape().iter().rev() {
        parts = parts.chunks(size).map(|row| format!("[{}]", row.join(", "))).collect();
    }
    parts.concat()
}

fn statistics(tensor: &Tensor) -> String {
    let mut numbers = tensor.scalars().filter(|value| !value.to_f64().is_nan());
    let Some(first) = numbers.next() else { return "all NaN".into() };
    let mut min = first;
    let mut max = first;
    let mut sum = first.to_f64();
    let mut count = 1;
    for value in numbers {
        min = if value < min { value } else { min };
        max = if value > max { value } else { max };
        sum += value.to_f64();
        count += 1;
    }
    let [min, max, mean] = [min, max, Scalar::Float(sum / count as f64)].map(number);
    match tensor.count() - count {
        0 => format!("min {min}  max {max}  mean {mean}"),
        nans => format!("min {min}  max {max}  mean {mean}  and {nans} NaN"),
    }
}

/// Integers in full, and floats to six significant digits.
fn number(value: Scalar) -> String {
    match value {
        Scalar::Int(value) => value.to_string(),
        Scalar::Float(value) => format!("{:?}", format!("{value:.5e}").parse().unwrap_or(value)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn few_values_are_listed_and_many_are_summed_up() {
        let ramp = |nans: usize| {
            let value = |at: usize| if at < nans { f64::NAN } else { at as f64 };
            Tensor::from_fn(DType::F32, &[20], |at| value(at).into())
        };
        let cases = [
            (Tensor::scalar(DType::F32, 0.1), "y  f32[]  0.1"),
            (Tensor::vector(&[1.0 / 3.0, 1e-9, f32::INFINITY]), "y  f32[3]  [0.333333, 1e-9, inf]"),
            (Tensor::new(&[2, 1], &[true, false]).unwrap(), "y  bool[2, 1]  [[true], [false]]"),
            (Tensor::vector(&[u64::MAX]), "y  u64[1]  [18446744073709551615]"),
            (Tensor::new::<i8>(&[3, 0], &[]).unwrap(), "y  i8[3, 0]  []"),
            (ramp(0), "y  f32[20]  min 0.0  max 19.0  mean 9.5"),
            (ramp(2), "y  f32[20]  min 2.0  max 19.0  mean 10.5  and 2 NaN"),
            (ramp(20), "y  f32[20]  all NaN"),
        ];
        for (tensor, expected) in cases {
            assert_eq!(of(&[("y".into(), tensor)]), expected);
        }
    }
}

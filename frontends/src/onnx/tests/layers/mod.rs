//! The neural-network operators.

mod activation;
mod attention;
mod conv;
mod einsum;
mod grouped_attention;
mod microsoft;
mod norm;
mod pool;
mod quantized;
mod recurrent;
mod resize;
mod signal;
mod training;
mod vision;

use super::support::*;

const INF: f32 = f32::INFINITY;
const NAN: f32 = f32::NAN;

/// One image with one channel and one spatial axis.
fn row(elements: &[f32]) -> Tensor {
    f32s(&[1, 1, elements.len()], elements)
}

fn vector(elements: &[f32]) -> Tensor {
    Tensor::vector(elements)
}

fn filled(shape: &[usize], value: f64) -> Tensor {
    Tensor::from_fn(DType::F32, shape, |_| value.into())
}

/// Small whole numbers in no simple order, so that sums of their products are exact.
fn scrambled(shape: &[usize]) -> Tensor {
    Tensor::from_fn(DType::F32, shape, |at| (((at * at * 3 + at * 5) % 11) as f64 - 5.0).into())
}

fn elements(tensor: &Tensor) -> Vec<f32> {
    tensor.to_vec().unwrap()
}

fn sigmoid(x: f32) -> f32 {
    1.0 / (1.0 + (-x).exp())
}

//! The first values of parameters.

use std::f64::consts::TAU;

use fastrand::Rng;
use pdc_ir::{DType, Tensor};

/// How a parameter starts.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Init {
    /// This number everywhere.
    Constant(f64),
    /// Evenly spread between minus and plus this bound.
    Uniform(f64),
    /// Normal, with mean 0 and this standard deviation.
    Normal(f64),
}

impl Init {
    /// Uniform within `1 / sqrt(fan_in)`, where `fan_in` counts the inputs of one output.
    pub fn fan_in(fan_in: usize) -> Init {
        Init::Uniform((fan_in.max(1) as f64).sqrt().recip())
    }

    /// Glorot's: uniform, with variance `2 / (fan_in + fan_out)`.
    pub fn xavier(fan_in: usize, fan_out: usize) -> Init {
        Init::Uniform((6.0 / (fan_in + fan_out).max(1) as f64).sqrt())
    }

    /// He's, for layers that a ReLU follows: normal, with variance `2 / fan_in`.
    pub fn kaiming(fan_in: usize) -> Init {
        Init::Normal((2.0 / fan_in.max(1) as f64).sqrt())
    }

    /// Draws a tensor. The same seed gives the same one.
    pub fn tensor(self, dtype: DType, shape: &[usize], seed: u64) -> Tensor {
        let mut random = Rng::with_seed(seed);
        Tensor::from_fn(dtype, shape, |_| self.draw(&mut random).into())
    }

    fn draw(self, random: &mut Rng) -> f64 {
        match self {
            Init::Constant(value) => value,
            Init::Uniform(bound) => (2.0 * random.f64() - 1.0) * bound,
            Init::Normal(deviation) => {
                let radius = (-2.0 * (1.0 - random.f64()).ln()).sqrt();
                radius * (TAU * random.f64()).cos() * deviation
            }
        }
    }
}

//! Rounds one weight, and measures what that loses.

use pdc_ir::{DType, Granularity, Op, Tensor, f16};

use crate::canonical::fold_constants::evaluate;

const GREATEST_STEP: f32 = i8::MAX as f32;

/// The 4-bit weights that share a scale.
pub(super) const BLOCK: usize = 32;

/// The least and the greatest 4-bit code.
const NIBBLES: [f32; 2] = [-8.0, 7.0];

/// If the greatest scale is in this range, `f16` holds all that matter with its full precision.
const HALF_SCALES: std::ops::Range<f32> = 1e-3..6e4;

/// A tensor seen as `[blocks, length, across]`, where each block has `across` channels.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Channels {
    pub length: usize,
    pub across: usize,
}

#[derive(Clone)]
pub(super) enum Stored {
    Halves(Tensor),
    Bytes {
        codes: Tensor,
        scales: Tensor,
        granularity: Granularity,
    },
    /// Each has a row for each channel.
    Nibbles {
        bytes: Tensor,
        scales: Tensor,
    },
}

#[derive(Clone)]
pub(super) struct Rounded {
    pub stored: Stored,
    pub error: f64,
}

impl Rounded {
    pub fn bytes(&self) -> usize {
        match &self.stored {
            Stored::Halves(halves) => halves.bytes().len(),
            Stored::Bytes { codes, scales, .. } | Stored::Nibbles { bytes: codes, scales } => {
                codes.bytes().len() + scales.bytes().len()
            }
        }
    }
}

/// Sums of squares: of the weights, and of their changes.
#[derive(Default)]
struct Loss {
    weights: f64,
    changes: f64,
}

impl Loss {
    fn add(&mut self, before: f32, after: f32) {
        self.weights += f64::from(before).powi(2);
        self.changes += f64::from(after - before).powi(2);
    }

    /// The relative error, unless a value was not finite or has overflowed.
    fn error(&self) -> Option<f64> {
        let error = if self.changes == 0.0 { 0.0 } else { (self.changes / self.weights).sqrt() };
        error.is_finite().then_some(error)
    }
}

fn floats(bytes: &[u8]) -> impl Iterator<Item = f32> {
    bytes.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes))
}

pub(super) fn to_f16(weight: &Tensor) -> Option<Rounded> {
    let weight = weight.cast(DType::F32);
    let mut loss = Loss::default();
    let round = |x| {
        let half = f16::from_f32(x);
        loss.add(x, half.to_f32());
        half.to_le_bytes()
    };
    let bytes = floats(weight.bytes()).map(round).collect::<Vec<_>>().into_flattened();
    let elements = Tensor::from_bytes(DType::F16, weight.shape(), bytes).ok()?;
    Some(Rounded { stored: Stored::Halves(elements), error: loss.error()? })
}

/// The greatest magnitude in each channel becomes 127.
pub(super) fn to_int8(weight: &Tensor, Channels { length, across }: Channels) -> Option<Rounded> {
    let weight = weight.cast(DType::F32);
    let mut loss = Loss::default();
    let mut steps = Vec::with_capacity(weight.count());
    let mut all_scales = Vec::new();
    let row_bytes = across * size_of::<f32>();
    for block in weight.bytes().chunks(length * row_bytes) {
        let mut scales = vec![0.0_f32; across];
        for row in block.chunks(row_bytes) {
            scales.iter_mut().zip(floats(row)).for_each(|(most, x)| *most = most.max(x.abs()));
        }
        scales.iter_mut().for_each(|scale| *scale /= GREATEST_STEP);
        for row in block.chunks(row_bytes) {
            steps.extend(floats(row).zip(&scales).map(|(x, scale)| {
                // A channel of zeros gives NaN, which the cast makes 0.
                let step = (x / scale + 0.5_f32.copysign(x)) as i8;
                loss.add(x, f32::from(step) * scale);
                step as u8
            }));
        }
        all_scales.extend(scales);
    }
    let shape = weight.shape();
    let (granularity, scales_shape) = match *shape {
        [.., last] if all_scales.len() == last && across == last => {
            (Granularity::Axis(shape.len() - 1), vec![last])
        }
        [rows, _] => (Granularity::Axis(0), vec![rows]),
        // A batch of matrices.
        _ => {
            let axis = shape.len() - 2;
            (Granularity::Blocks { axis, size: length }, [&shape[..axis], &[1, across]].concat())
        }
    };
    let codes = Tensor::from_bytes(DType::I8, shape, steps).ok()?;
    let scales = Tensor::new(&scales_shape, &all_scales).ok()?;
    Some(Rounded { stored: Stored::Bytes { codes, scales, granularity }, error: loss.error()? })
}

/// Rounds a matrix. The value of greatest magnitude in each block becomes -8, and the scale then
/// moves to where those codes have the least squared error.
pub(super) fn to_int4(weight: &Tensor, Channels { length, across }: Channels) -> Option<Rounded> {
    let mut weight = weight.clone();
    if across > 1 {
        weight = evaluate(&Op::Transpose(vec![1, 0]), &[weight]).ok()?;
    }
    let weight = evaluate(&Op::Cast(DType::F32), &[weight]).ok()?;
    let greatest = floats(weight.bytes()).fold(0.0_f32, |greatest, x| greatest.max(x.abs()));
    let scale_type = if HALF_SCALES.contains(&(greatest / 8.0)) { DType::F16 } else { DType::F32 };

    let channels = weight.count() / length;
    let mut loss = Loss::default();
    let mut bytes = Vec::with_capacity(channels * length.div_ceil(2));
    let mut scales = Vec::new();
    for channel in weight.bytes().chunks(length * size_of::<f32>()) {
        for block in channel.chunks(BLOCK * size_of::<f32>()) {
            let mut values = [0.0; BLOCK];
            values.iter_mut().zip(floats(block)).for_each(|(value, x)| *value = x);
            let mut scale = fitted_scale(&values);
            if scale_type == DType::F16 {
                scale = f16::from_f32(scale).to_f32();
            }
            let codes = values.map(|x| nibble(x, scale));
            values.iter().zip(codes).for_each(|(&x, code)| loss.add(x, f32::from(code) * scale));
            let pairs =
                codes.as_chunks().0.iter().take((block.len() / size_of::<f32>()).div_ceil(2));
            bytes.extend(pairs.map(|&[low, high]| (low & 0xf | high << 4) as u8));
            scales.push(scale);
        }
    }
    let bytes = Tensor::from_bytes(DType::U8, &[channels, length.div_ceil(2)], bytes).ok()?;
    let scales = Tensor::new(&[channels, length.div_ceil(BLOCK)], &scales).ok()?.cast(scale_type);
    Some(Rounded { stored: Stored::Nibbles { bytes, scales }, error: loss.error()? })
}

/// A scale of zero gives NaN, which the cast makes 0.
fn nibble(x: f32, scale: f32) -> i8 {
    let steps = x / scale;
    (steps + 0.5_f32.copysign(steps)).clamp(NIBBLES[0], NIBBLES[1]) as i8
}

fn fitted_scale(block: &[f32; BLOCK]) -> f32 {
    let extreme =
        block.iter().fold(0.0_f32, |most, &x| if x.abs() > most.abs() { x } else { most });
    let first = extreme / NIBBLES[0];
    let mut products = 0.0;
    let mut squares = 0.0;
    for &x in block {
        let code = f64::from(nibble(x, first));
        products += code * f64::from(x);
        squares += code * code;
    }
    if squares == 0.0 { 0.0 } else { (products / squares) as f32 }
}

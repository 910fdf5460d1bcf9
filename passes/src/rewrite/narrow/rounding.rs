//! Rounds one weight, and measures what that loses.

use pdc_ir::{DType, Tensor, f16};

const GREATEST_STEP: f32 = i8::MAX as f32;

/// A tensor seen as `[blocks, length, across]`, where each block has `across` channels.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Channels {
    pub length: usize,
    pub across: usize,
}

#[derive(Clone)]
pub(super) struct Rounded {
    pub elements: Tensor,
    /// In the shape of the elements, with size 1 along each channel.
    pub scales: Option<Tensor>,
    pub error: f64,
}

impl Rounded {
    pub fn bytes(&self) -> usize {
        self.scales.iter().chain([&self.elements]).map(|tensor| tensor.bytes().len()).sum()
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
    Some(Rounded { elements, scales: None, error: loss.error()? })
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
    Some(Rounded {
        elements: Tensor::from_bytes(DType::I8, weight.shape(), steps).ok()?,
        scales: Some(
            Tensor::new(&without_channels(weight.shape(), length, across), &all_scales).ok()?,
        ),
        error: loss.error()?,
    })
}

/// The shape with size 1 on the axes that a channel runs along.
fn without_channels(shape: &[usize], length: usize, across: usize) -> Vec<usize> {
    let mut shape = shape.to_vec();
    let mut stride = 1;
    for size in shape.iter_mut().rev() {
        let is_along = (across..across * length).contains(&stride);
        stride *= *size;
        if is_along {
            *size = 1;
        }
    }
    shape
}

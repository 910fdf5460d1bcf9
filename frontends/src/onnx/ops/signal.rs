//! Signal processing.

use pdc_ops::linalg::signal::{Complex, Fourier, cosine_window, mel_filters};
use pdc_ops::math::widen;
use pdc_ops::tensor::{read_size, shaped, sizes, to_scalar};

use super::prelude::*;

pub const OPERATORS: &[Operator] = &[
    one("DFT", 17, dft),
    one("STFT", 17, stft),
    one("HannWindow", 17, |b, n| window(b, n, &[0.5, -0.5])),
    one("HammingWindow", 17, hamming_window),
    one("BlackmanWindow", 17, |b, n| window(b, n, &[0.42, -0.5, 0.08])),
    one("MelWeightMatrix", 17, mel_weight_matrix),
];

fn dft(b: &mut Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let shape = b.shape(x).to_vec();
    let rank = b.rank(x);
    let axis = match n.operand(b, "axis", 2)? {
        Some(axis) => to_scalar(b, axis).and_then(|axis| b.read_dims(axis))?[0],
        None => Dim::from(if n.opset < 20 { 1 } else { -2 }),
    };
    let axis = axis + axis.less_flag(0) * rank;
    let message = format!("the axis is not one of the signal axes of {}", b.ty(x));
    b.require(Condition::at_most(0, axis), &message)?;
    b.require(Condition::at_most(axis + 2, rank), &message)?;
    let (signal_shape, parts) = shape.split_at(rank.max(1) - 1);

    // The axis may come from data, so the others are gathered into one on each side of it.
    let product = |is_member: &dyn Fn(Dim) -> Dim| -> Dim {
        let factor = |(own, &size): (usize, &Dim)| is_member(own.into()).select(size, 1);
        signal_shape.iter().enumerate().map(factor).product()
    };
    let sizes_around = [
        product(&|own| own.less_flag(axis)),
        product(&|own| own.equal_flag(axis)),
        product(&|own| axis.less_flag(own)),
    ];
    let sizes_around = abbreviate(b, &sizes_around, axis)?;
    let given = sizes_around[1];
    let lines = b.reshape(x, &[&sizes_around, parts].concat())?;
    let lines = b.transpose(lines, &[0, 2, 1, 3])?;

    let inverse = n.flag("inverse", false)?;
    let one_sided = n.flag("onesided", false)?;
    let length = match n.optional(1)? {
        Some(length) => read_size(b, length)?,
        None if inverse && one_sided => (given - 1) * 2,
        None => given,
    };
    let lines = widen(b, lines)?;
    let lines = Complex::unpack(b, lines)?;
    let y = Fourier { length, inverse, one_sided }.apply(b, lines)?.pack(b)?;
    let [_, _, count, parts] = sizes(b, y, "the result")?;
    let y = b.transpose(y, &[0, 2, 1, 3])?;
    let size = |(own, &size): (usize, &Dim)| axis.equal_flag(own).select(count, size);
    let shape: Vec<Dim> = signal_shape.iter().enumerate().map(size).collect();
    let shape = [abbreviate(b, &shape, axis)?, vec![parts]].concat();
    let y = b.reshape(y, &shape)?;
    b.cast(y, b.dtype(x))
}

/// Gives symbols to sizes that depend on an axis from data, whose formulas are too long to multiply.
fn abbreviate(b: &mut Builder, sizes: &[Dim], axis: Dim) -> Result<Vec<Dim>> {
    if axis.as_constant().is_some() {
        return Ok(sizes.to_vec());
    }
    let symbols: Vec<_> = sizes.iter().map(|_| b.fresh_symbol("n", 0, i64::MAX)).collect();
    let values = b.dims(sizes)?;
    b.push(Op::Bind(symbols.clone()), &[values])?;
    Ok(symbols.into_iter().map(Dim::from).collect())
}

fn stft(b: &mut Builder, n: &Node) -> Result<Value> {
    let [mut signal, step] = n.inputs()?;
    let window = n.optional(2)?;
    // PyTorch leaves off the last axis of a real signal.
    if b.rank(signal) == 2 {
        signal = b.unsqueeze(signal, 2)?;
    }
    let [_, samples, _] = sizes(b, signal, "the signal")?;
    let length = match (n.optional(3)?, window) {
        (Some(length), _) => read_size(b, length)?,
        (None, Some(window)) => b.size(window, 0)?,
        (None, None) => samples,
    };
    let step = read_size(b, step)?;
    b.require(Condition::at_most(1, step), "the step between frames must be positive")?;
    b.require(Condition::at_most(length, samples), "a frame is longer than the signal")?;
    let window = window.map(|window| shaped(b, window, &[length], "the window")).transpose()?;

    let wide = widen(b, signal)?;
    let frames = Complex::unpack(b, wide)?.map(|part| {
        let at_each_sample =
            b.apply(Op::Unfold { axis: 1, taps: length, stride: 1, dilation: 1 }, &[part])?;
        let size = (samples - length).floor_div(step) + 1;
        let frames = b.slice(at_each_sample, 1, Span { start: Dim::ZERO, step, size })?;
        let Some(window) = window else { return Ok(frames) };
        let window = widen(b, window)?;
        b.mul(frames, window)
    })?;
    let fourier = Fourier { length, inverse: false, one_sided: n.flag("onesided", true)? };
    let spectra = fourier.apply(b, frames)?.pack(b)?;
    b.cast(spectra, b.dtype(signal))
}

fn to_output_type(b: &mut Builder, n: &Node, x: Value) -> Result<Value> {
    b.cast(x, n.get("output_datatype")?.unwrap_or(DType::F32))
}

fn window(b: &mut Builder, n: &Node, coefficients: &[f64]) -> Result<Value> {
    let size = read_size(b, n.input(0)?)?;
    let window = cosine_window(b, size, coefficients, n.flag("periodic", true)?)?;
    to_output_type(b, n, window)
}

fn hamming_window(b: &mut Builder, n: &Node) -> Result<Value> {
    let (alpha, beta) = if n.opset < 29 { (25.0 / 46.0, 21.0 / 46.0) } else { (0.54, 0.46) };
    window(b, n, &[n.float("alpha", alpha)?, -n.float("beta", beta)?])
}

fn mel_weight_matrix(b: &mut Builder, n: &Node) -> Result<Value> {
    let [bands, length, rate, low, high] = n.inputs()?;
    let bands = read_size(b, bands)?;
    let length = read_size(b, length)?;
    let hertz = [to_scalar(b, rate)?, to_scalar(b, low)?, to_scalar(b, high)?];
    let filters = mel_filters(b, bands, length, hertz)?;
    to_output_type(b, n, filters)
}

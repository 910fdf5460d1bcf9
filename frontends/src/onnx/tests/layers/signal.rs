use std::f64::consts::TAU;

use super::*;

const SIGNAL: [f32; 4] = [1.0, 2.0, 3.0, 4.0];
const SPECTRUM: [f32; 8] = [10.0, 0.0, -2.0, 2.0, -2.0, 0.0, -2.0, -2.0];

#[test]
fn transforms_go_both_ways() {
    let real = f32s(&[1, 4, 1], &SIGNAL);
    let half = f32s(&[1, 3, 2], &SPECTRUM[..6]);
    let whole = f32s(&[1, 4, 2], &SPECTRUM);
    let complex = f32s(&[1, 4, 2], &[1.0, 0.0, 2.0, 0.0, 3.0, 0.0, 4.0, 0.0]);
    let cases = [
        (0, 0, &real, &whole),
        (0, 1, &real, &half),
        (1, 0, &whole, &complex),
        (1, 1, &half, &real),
    ];
    for (inverse, one_sided, x, expected) in cases {
        let case = Case::op("DFT", 20).with("inverse", inverse).with("onesided", one_sided);
        case.input(x.clone()).gives(std::slice::from_ref(expected));
    }
}

#[test]
fn the_axis_and_the_length_may_be_data() {
    let case = Case::op("DFT", 20).input(f32s(&[2, 2, 1], &SIGNAL)).input(scalar(2i64));
    let columns = [4.0, 0.0, 6.0, 0.0, -2.0, 0.0, -2.0, 0.0];
    case.clone().input(scalar(-3i64)).gives(&[f32s(&[2, 2, 2], &columns)]);
    case.input(scalar(2i64)).fails("signal axes");
}

/// The spectrum of an impulse at position 27.
fn shifted_spectrum(length: usize) -> Tensor {
    Tensor::from_fn(DType::F32, &[1, length, 2], |at| {
        let angle = -TAU * (at / 2 * 27) as f64 / length as f64;
        if at % 2 == 0 { angle.cos() } else { angle.sin() }.into()
    })
}

#[test]
fn a_long_transform_is_made_of_short_ones() {
    let impulse = Tensor::from_fn(DType::F32, &[1, 30, 1], |at| (at == 27).into());
    // The second is a prime.
    for length in [24 * 25, 521] {
        let case = Case::op("DFT", 17).input(impulse.clone()).constant(scalar(length as i64));
        case.gives(&[shifted_spectrum(length)]);
    }
}

#[test]
fn a_length_that_only_the_run_knows_may_have_any_factors() {
    for length in [31, 2 * 3 * 5 * 7, 2 * 37] {
        let impulse = Tensor::from_fn(DType::F32, &[1, length, 1], |at| (at == 27).into());
        Case::op("DFT", 17).input(impulse).gives(&[shifted_spectrum(length)]);
    }
}

#[test]
fn stft_windows_each_frame() {
    for shape in [&[1, 6, 1][..], &[1, 6]] {
        let case = Case::op("STFT", 17).input(counting(shape));
        let case = case.input(scalar(3i64)).input(vector(&[1.0, 10.0]));
        case.gives(&[f32s(&[1, 2, 2, 2], &[10.0, 0.0, -10.0, 0.0, 43.0, 0.0, -37.0, 0.0])]);
    }
}

#[test]
fn windows_are_sums_of_cosines() {
    let cases: [(&str, i64, i64, &[f32]); 4] = [
        ("HannWindow", 17, 1, &[0.0, 0.5, 1.0, 0.5]),
        ("HammingWindow", 17, 0, &[2.0 / 23.0, 1.0, 2.0 / 23.0]),
        ("HammingWindow", 29, 0, &[0.08, 1.0, 0.08]),
        ("BlackmanWindow", 17, 1, &[0.0, 0.34, 1.0, 0.34]),
    ];
    for (operator, opset, periodic, expected) in cases {
        let case = Case::op(operator, opset).with("periodic", periodic);
        case.input(scalar(expected.len() as i64)).gives(&[vector(expected)]);
    }
}

#[test]
fn a_mel_filter_is_a_triangle() {
    // The corners are at 0, 700 and 2100 hertz, in bins 0, 1 and 4.
    let case = Case::op("MelWeightMatrix", 17)
        .input(scalar(1i64))
        .input(scalar(9i64))
        .input(scalar(5000i64));
    let case = case.input(scalar(0f32)).input(scalar(4900f32));
    case.gives(&[f32s(&[5, 1], &[0.0, 1.0, 2.0 / 3.0, 1.0 / 3.0, 0.0])]);
}

//! Each routine is compared with its definition in `f64`, at widths on both sides of each vector.

use pdc_format::routines::WinogradCall;
use std::f64::consts::FRAC_1_SQRT_2;
use std::ptr;

use fastrand::Rng;
use pdc_format::abi::{Tile, ZERO_ROW};
use pdc_format::f16;
use pdc_format::routines::{GELU_TANH_TERMS, RoutineCall, SUM_BLOCK};

use crate::tile::simd::Simd;

const WIDTHS: [usize; 12] = [0, 1, 3, 4, 9, 15, 16, 17, 33, 64, 65, 131];
const ROWS: usize = 7;
/// What the gaps between rows of results hold, and must keep.
const UNTOUCHED: f32 = -7.5;
const GAP: usize = 3;

/// Rows of one width. The first few each have one unusual element.
struct Case {
    columns: usize,
    source: Vec<f32>,
    /// One row, for all.
    addend: Option<Vec<f32>>,
}

impl Case {
    fn all() -> impl Iterator<Item = Case> {
        let mut rng = Rng::with_seed(1);
        let kinds = WIDTHS.into_iter().flat_map(|columns| [(columns, false), (columns, true)]);
        kinds.map(move |(columns, has_addend)| {
            let mut source = random(&mut rng, ROWS * columns);
            let unusual = [f32::NAN, f32::INFINITY, f32::NEG_INFINITY, 1e15];
            for (row, element) in source.chunks_mut(columns.max(1)).zip(unusual) {
                row[rng.usize(..columns)] = element;
            }
            Case { columns, source, addend: has_addend.then(|| random(&mut rng, columns)) }
        })
    }

    fn x(&self, row: usize) -> Vec<f64> {
        let addend = |column| self.addend.as_ref().map_or(0.0, |addend: &Vec<f32>| addend[column]);
        let element = |column| f64::from(self.source[row * self.columns + column] + addend(column));
        (0..self.columns).map(element).collect()
    }

    /// The call for the rows from `first` on, with nothing to write to.
    fn call(&self, first: usize) -> RoutineCall {
        RoutineCall {
            source: self.source[first * self.columns..].as_ptr(),
            source_stride: self.columns as i64,
            addend: self.addend.as_ref().map_or(ptr::null(), Vec::as_ptr),
            addend_stride: 0,
            target: ptr::null_mut(),
            target_stride: (self.columns + GAP) as i64,
            rows: (ROWS - first) as i64,
            columns: self.columns as i64,
            scale: ptr::null(),
            shift: ptr::null(),
            epsilon: 0,
            summary: ptr::null_mut(),
        }
    }
}

fn random(rng: &mut Rng, count: usize) -> Vec<f32> {
    (0..count).map(|_| 12.0 * rng.f32() - 6.0).collect()
}

/// The rows of results, and the summary.
fn run<S: Simd, T: Copy + PartialEq>(
    tile: Tile,
    call: RoutineCall,
    gap: T,
) -> (Vec<Vec<T>>, [f32; ROWS]) {
    let stride = call.target_stride as usize;
    let mut target = vec![gap; call.rows as usize * stride];
    let mut summary = [UNTOUCHED; ROWS];
    let call =
        RoutineCall { target: target.as_mut_ptr().cast(), summary: summary.as_mut_ptr(), ..call };
    let routine = crate::tile::kernel::<S>(tile).expect("the CPU has the instruction set");
    // SAFETY: the call describes the arrays of a case, and those above.
    unsafe { routine(ptr::from_ref(&call).cast()) };
    let rows = target.chunks(stride).map(|row| {
        let (results, rest) = row.split_at(call.columns as usize);
        assert!(rest == [gap; GAP], "{tile:?} wrote outside its rows");
        results.to_vec()
    });
    (rows.collect(), summary)
}

fn assert_near(found: f32, expected: f64, tile: Tile) {
    let is_same = found == expected as f32 || (found.is_nan() && expected.is_nan());
    let is_near = (f64::from(found) - expected).abs() <= 4e-6 * expected.abs().max(1.0);
    assert!(is_same || (is_near && expected.is_finite()), "{tile:?} gave {found}, not {expected}");
}

/// Checks a routine that gives its extremes, from each row on, so that those meet each unusual element.
fn check_rows<S: Simd>(
    tile: Tile,
    case: &Case,
    adjust: impl Fn(RoutineCall) -> RoutineCall,
    define: impl Fn(Vec<f64>) -> Vec<f64>,
) {
    for first in 0..ROWS {
        let (rows, summary) = run::<S, _>(tile, adjust(case.call(first)), UNTOUCHED);
        for (row, results) in (first..).zip(&rows) {
            for (&found, expected) in results.iter().zip(define(case.x(row))) {
                assert_near(found, expected, tile);
            }
        }
        let results = rows.concat();
        if results.iter().any(|result| result.is_nan()) {
            assert!(summary[0].is_nan() && summary[1].is_nan());
        } else {
            let least = results.iter().copied().fold(f32::INFINITY, f32::min);
            let greatest = results.iter().copied().fold(f32::NEG_INFINITY, f32::max);
            assert_eq!(summary[..3], [least, greatest, UNTOUCHED]);
        }
    }
}

/// By Simpson's rule, which has nothing in common with the routine.
fn erf(x: f64) -> f64 {
    const STEPS: usize = 200;
    let step = x.clamp(-6.0, 6.0) / STEPS as f64;
    let density = |at: f64| (-(at * step).powi(2)).exp();
    let slice = |at: f64| density(at) + 4.0 * density(at + 0.5) + density(at + 1.0);
    let area = (0..STEPS).map(|at| slice(at as f64)).sum::<f64>() * step / 6.0;
    if x.abs() >= 6.0 { x.signum() } else { area * std::f64::consts::FRAC_2_SQRT_PI }
}

fn check_activations<S: Simd>(case: &Case) {
    type Function = fn(f64) -> f64;
    let functions: [(Tile, Function); 7] = [
        (Tile::Gelu, |x| x * (0.5 + 0.5 * erf(x * FRAC_1_SQRT_2))),
        (Tile::GeluTanh, |x| {
            let [linear, cubic] = GELU_TANH_TERMS;
            x * (0.5 + 0.5 * (linear * x + cubic * x.powi(3)).tanh())
        }),
        (Tile::Silu, |x| x * (1.0 + (-x).exp()).recip()),
        (Tile::Sigmoid, |x| (1.0 + (-x).exp()).recip()),
        (Tile::Tanh, f64::tanh),
        (Tile::Exp, f64::exp),
        (Tile::Erf, erf),
    ];
    for (tile, function) in functions {
        check_rows::<S>(tile, case, |call| call, |x| x.into_iter().map(function).collect());
    }
}

fn check_norm<S: Simd>(case: &Case) {
    const EPSILON: f32 = 0.25;
    let mut rng = Rng::with_seed(2);
    let scale = random(&mut rng, case.columns);
    let shift = random(&mut rng, case.columns);
    let normalise = |x: Vec<f64>| -> Vec<f64> {
        let mean = x.iter().sum::<f64>() / x.len() as f64;
        let variance = x.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / x.len() as f64;
        x.iter().map(|x| (x - mean) / (variance + f64::from(EPSILON)).sqrt()).collect()
    };
    let plain = |call| RoutineCall { epsilon: EPSILON.to_bits().into(), ..call };
    check_rows::<S>(Tile::LayerNorm, case, plain, normalise);
    check_rows::<S>(Tile::RmsNorm, case, plain, |x| {
        let mean_square = x.iter().map(|x| x * x).sum::<f64>() / x.len() as f64;
        x.iter().map(|x| x / (mean_square + f64::from(EPSILON)).sqrt()).collect()
    });

    let affine = |call| RoutineCall { scale: scale.as_ptr(), shift: shift.as_ptr(), ..plain(call) };
    check_rows::<S>(Tile::LayerNorm, case, affine, |x| {
        let element = |(at, x): (usize, f64)| x * f64::from(scale[at]) + f64::from(shift[at]);
        normalise(x).into_iter().enumerate().map(element).collect()
    });
}

fn check_softmax<S: Simd>(case: &Case) {
    for tile in [Tile::Softmax, Tile::LogSoftmax] {
        let (rows, _) = run::<S, _>(tile, case.call(0), UNTOUCHED);
        for (row, results) in rows.iter().enumerate() {
            let x = case.x(row);
            let greatest = x.iter().copied().fold(f64::NEG_INFINITY, f64::max);
            let total: f64 = x.iter().map(|x| (x - greatest).exp()).sum();
            for (&found, x) in results.iter().zip(x) {
                let logarithm = x - greatest - total.ln();
                let expected = if tile == Tile::Softmax { logarithm.exp() } else { logarithm };
                assert_near(found, expected, tile);
            }
        }
    }
}

fn check_quantize<S: Simd>(mut case: Case) {
    // Halves of the first scale are ties.
    case.source.iter_mut().step_by(2).for_each(|x| *x = (*x * 8.0).round() / 8.0);
    for (scale, zero) in [(0.25, 3.0), (0.013, 128.0), (-0.02, 255.0), (0.0, 0.0), (1e-20, 9.0)] {
        let call = RoutineCall { scale: &scale, shift: &zero, addend: ptr::null(), ..case.call(0) };
        let (rows, _) = run::<S, u8>(Tile::QuantizeU8, call, 77);
        let code = |x: &f32| ((x / scale).round_ties_even() + zero) as u8;
        assert_eq!(rows.concat(), Vec::from_iter(case.source.iter().map(code)));
    }
}

fn check_halves<S: Simd>(case: &Case) {
    let (rows, _) = run::<S, u16>(Tile::NarrowF16, case.call(0), 77);
    let halves = Vec::from_iter(case.source.iter().map(|&x| f16::from_f32(x).to_bits()));
    assert_eq!(rows.concat(), halves);
    let call = RoutineCall { source: halves.as_ptr().cast(), ..case.call(0) };
    let (rows, _) = run::<S, u32>(Tile::WidenF16, call, 77);
    let widened = halves.iter().map(|&bits| f16::from_bits(bits).to_f32().to_bits());
    assert_eq!(rows.concat(), Vec::from_iter(widened));
}

/// The factors are small whole numbers, so every order of summing is exact.
fn check_dots<S: Simd>() {
    let mut rng = Rng::with_seed(4);
    for columns in WIDTHS.into_iter().chain([2 * SUM_BLOCK + 5]) {
        let mut whole = |count| Vec::from_iter((0..count).map(|_| f32::from(rng.i8(-4..5))));
        let case = Case { columns, source: whole(ROWS * columns), addend: None };
        let factors = whole(columns);
        let mut found = [UNTOUCHED; ROWS];
        let target = found.as_mut_ptr().cast();
        let call =
            RoutineCall { scale: factors.as_ptr(), target, target_stride: 1, ..case.call(0) };
        let routine =
            crate::tile::kernel::<S>(Tile::Dots).expect("the CPU has the instruction set");
        // SAFETY: the call describes the arrays above.
        unsafe { routine(ptr::from_ref(&call).cast()) };
        for (row, found) in found.into_iter().enumerate() {
            let products = case.x(row).into_iter().zip(&factors).map(|(x, &y)| x * f64::from(y));
            assert_eq!(f64::from(found), products.sum::<f64>());
        }
    }
}

/// Transforms two lines of whole numbers to the points, and back to each number of results. All of
/// that is exact.
fn check_winograd<S: Simd>(finite: &[f32]) {
    const CHANNELS: usize = 32;
    let points = finite.len() + 1;
    let polynomial = |row: usize| {
        let roots = finite.iter().enumerate().filter(|&(other, _)| other != row);
        let one = Vec::from_iter((0..points).map(|power| f32::from(power == 0)));
        roots.fold(one, |lower, (_, root)| {
            let raised = |power: usize| if power > 0 { lower[power - 1] } else { 0.0 };
            (0..points).map(|power| raised(power) - root * lower[power]).collect()
        })
    };
    let times = |matrix: &[f32], lines: &[f32], line: usize, row: usize, channel: usize| -> f32 {
        let value = |point| lines[(line * points + point) * CHANNELS + channel];
        (0..points).map(|point| matrix[row * points + point] * value(point)).sum()
    };
    let apply = |tile: Tile, lines: &mut [f32], matrix: &[f32], source: &[f32], offsets: &[i64]| {
        let mut energies = [0.0; 6];
        let call = WinogradCall {
            tile: lines.as_mut_ptr(),
            lines: 2,
            line_stride: (points * CHANNELS) as i64,
            points: points as i64,
            point_stride: CHANNELS as i64,
            channels: CHANNELS as i64,
            matrix: matrix.as_ptr(),
            results: (matrix.len() / points) as i64,
            source: if source.is_empty() { ptr::null() } else { source.as_ptr() },
            offsets: offsets.as_ptr(),
            energies: energies.as_mut_ptr(),
            energy_stride: 2,
            cell_length: 3,
        };
        // SAFETY: the call describes the arrays above.
        unsafe { crate::tile::kernel::<S>(tile).unwrap()(ptr::from_ref(&call).cast()) };
        energies
    };
    let assert_product = |found: &[f32], matrix: &[f32], lines: &[f32]| {
        for (at, &found) in found.iter().enumerate() {
            let [line, row] = [at / CHANNELS / points, at / CHANNELS % points];
            if row < matrix.len() / points {
                assert_eq!(found, times(matrix, lines, line, row, at % CHANNELS));
            }
        }
    };

    let mut rng = Rng::with_seed(3);
    let source = Vec::from_iter((0..2 * points * CHANNELS).map(|_| f32::from(rng.i8(-4..5))));
    let mut offsets = Vec::from_iter((0..2 * points).map(|point| (point * CHANNELS) as i64));
    offsets[1] = ZERO_ROW;
    let mut padded = source.clone();
    padded[CHANNELS..2 * CHANNELS].fill(0.0);
    let forward = Vec::from_iter((0..points).flat_map(polynomial));
    for (source, mut lines) in [(&source[..], vec![9.0; padded.len()]), (&[], padded.clone())] {
        let energies = apply(Tile::WinogradPoints, &mut lines, &forward, source, &offsets);
        assert_product(&lines, &forward, &padded);
        for (line, values) in padded.chunks(points * CHANNELS).enumerate() {
            for (cell, values) in values.chunks(3 * CHANNELS).enumerate() {
                assert_eq!(energies[2 * cell + line], values.iter().map(|x| x * x).sum::<f32>());
            }
        }
    }
    for results in 1..=points as i32 {
        let powers = |power: i32| {
            finite
                .iter()
                .map(move |point| point.powi(power))
                .chain([f32::from(power + 1 == results)])
        };
        let backward = Vec::from_iter((0..results).flat_map(powers));
        let mut lines = source.clone();
        apply(Tile::WinogradResults, &mut lines, &backward, &[], &[]);
        assert_product(&lines, &backward, &source);
    }
}

pub(in crate::tile) fn check<S: Simd>() {
    if !super::are_in::<S>() {
        return;
    }
    check_dots::<S>();
    check_winograd::<S>(&[0.0, 1.0, -1.0, 2.0, -2.0]);
    check_winograd::<S>(&[0.0, 1.0, -1.0, 2.0, -2.0, 0.5, -0.5]);
    for case in Case::all() {
        check_halves::<S>(&case);
        check_activations::<S>(&case);
        check_norm::<S>(&case);
        check_softmax::<S>(&case);
        check_quantize::<S>(case);
    }
}

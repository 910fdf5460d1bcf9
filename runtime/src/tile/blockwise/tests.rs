//! Compares every version of the kernels for weights in blocks with their contracts, bit for bit.
//!
//! The reference computes each row alone, so this also shows that a row's bits depend neither on
//! the other rows nor on the path that their number selects.

use std::ptr;

use fastrand::Rng;
use pdc_format::abi::{PANEL, TileCall, TileFn};
use pdc_format::blocks::{
    BlockCall, BlockFormat, CALL_COLUMNS, GROUP, LEAST_ROUNDED, SHORT_GROUP, SPARE_ROWS, group_of,
    record_words,
};
use pdc_format::{DType, f16};

use super::{multiply_floats, multiply_rounded, round_groups};
use crate::tile::portable::{Fallback, Portable};
use crate::tile::simd::Simd;

/// What C holds where a kernel must not write.
const UNTOUCHED: u32 = 0xdead_beef;

fn blank_call() -> TileCall {
    // SAFETY: every field is a number or a raw pointer.
    unsafe { std::mem::zeroed() }
}

/// The codes, the scale and the correction of a group.
fn rounded(group: &[f32]) -> (Vec<i8>, f32, f32) {
    let magnitudes = group.iter().map(|x| x.abs());
    let greatest = magnitudes.max_by(f32::total_cmp).unwrap();
    let is_rounded = greatest.is_finite() && greatest >= LEAST_ROUNDED;
    let code =
        |x: &f32| if is_rounded { (x * (127.0 / greatest)).round_ties_even() as i8 } else { 0 };
    let codes: Vec<i8> = group.iter().map(code).collect();
    let sum: i32 = codes.iter().copied().map(i32::from).sum();
    let scale = greatest / 127.0;
    (codes, scale, -8.0 * sum as f32 * scale)
}

fn records(a: &[f32], group: usize) -> Vec<u32> {
    let record = |group| {
        let (codes, scale, correction) = rounded(group);
        let word = |codes: &[i8; 4]| u32::from_le_bytes(codes.map(i8::cast_unsigned));
        let words = codes.as_chunks().0.iter().map(word);
        words.chain([scale.to_bits(), correction.to_bits()]).collect::<Vec<_>>()
    };
    a.chunks(group).flat_map(record).collect()
}

/// Each of these is `[panels, blocks, PANEL]`.
struct Parameters {
    values: Vec<f32>,
    bytes: Vec<u8>,
}

impl Parameters {
    fn random(dtype: DType, count: usize, greatest: u8, rng: &mut Rng) -> Parameters {
        let mut parameters = Parameters { values: Vec::new(), bytes: Vec::new() };
        for _ in 0..count {
            let code = [0, greatest, rng.u8(..=greatest)][rng.usize(..3)];
            let float = (rng.f32() - 0.25) * f32::from(greatest);
            let half = f16::from_f32(float);
            let (value, bytes) = match dtype {
                DType::U8 => (code.into(), vec![code]),
                DType::F16 => (half.to_f32(), half.to_le_bytes().to_vec()),
                _ => (float, float.to_le_bytes().to_vec()),
            };
            parameters.values.push(value);
            parameters.bytes.extend(bytes);
        }
        parameters
    }
}

#[derive(Clone, Copy, Debug)]
struct Shape {
    rows: usize,
    columns: usize,
    depth: usize,
    bits: usize,
    block: usize,
    scales: DType,
    zeros: Option<DType>,
}

struct Case {
    shape: Shape,
    a: Vec<f32>,
    /// `[columns, depth]`, padded to whole panels.
    codes: Vec<Vec<u8>>,
    scales: Parameters,
    zeros: Option<Parameters>,
}

impl Case {
    /// Some rows and columns are all at one extreme, which is where a narrow sum would overflow.
    fn random(shape: Shape, rng: &mut Rng) -> Case {
        let Shape { rows, depth, bits, block, .. } = shape;
        let columns = shape.columns.next_multiple_of(PANEL);
        let greatest = ((1_u32 << bits) - 1) as u8;
        let row = |_| match rng.u8(..5) {
            0 => vec![3.0; depth],
            1 => vec![-3.0; depth],
            _ => (0..depth).map(|_| rng.f32() - 0.5).collect(),
        };
        let a = (0..rows).flat_map(row).collect();
        let column = |_| match rng.u8(..4) {
            0 => vec![greatest; depth],
            _ => (0..depth).map(|_| rng.u8(..=greatest)).collect(),
        };
        let codes = (0..columns).map(column).collect();
        let count = columns * depth.div_ceil(block);
        let scales = Parameters::random(shape.scales, count, 1, rng);
        let zeros = shape.zeros.map(|dtype| Parameters::random(dtype, count, greatest, rng));
        Case { shape, a, codes, scales, zeros }
    }

    /// C, with one row more than it needs.
    fn blank(&self) -> Vec<u32> {
        vec![UNTOUCHED; (self.shape.rows + SPARE_ROWS + 1) * CALL_COLUMNS]
    }

    fn expected(&self, is_rounded: bool, fused: bool) -> Vec<u32> {
        let Shape { rows, depth, bits, block, .. } = self.shape;
        let add = |sum: f32, a: f32, b: f32| if fused { a.mul_add(b, sum) } else { a * b + sum };
        let group = group_of(block);
        let mut c = Vec::new();
        for row in 0..rows {
            let mut totals = vec![0.0; self.codes.len()];
            for start in (0..depth).step_by(group) {
                let a = &self.a[row * depth + start..][..group];
                let (a_codes, a_scale, correction) = rounded(a);
                for (column, total) in totals.iter_mut().enumerate() {
                    let codes = &self.codes[column][start..][..group];
                    let line = column / PANEL * depth.div_ceil(block) + start / block;
                    let index = line * PANEL + column % PANEL;
                    let middle = (1 << (bits - 1)) as f32;
                    let zero = self.zeros.as_ref().map_or(middle, |zeros| zeros.values[index]);
                    let scale = self.scales.values[index];
                    if is_rounded {
                        let product = |(&a, &code)| i32::from(a) * i32::from(code);
                        let sum: i32 = a_codes.iter().zip(codes).map(product).sum();
                        *total = add(*total, add(correction, sum as f32, a_scale), scale);
                        if self.zeros.is_some() || bits != 4 {
                            *total = add(*total, correction, (zero / 8.0 - 1.0) * scale);
                        }
                    } else {
                        let step = |sum, (&a, &code)| add(sum, a, f32::from(code) - zero);
                        *total = add(*total, a.iter().zip(codes).fold(0.0, step), scale);
                    }
                }
            }
            c.extend(totals.into_iter().map(f32::to_bits));
        }
        c
    }

    fn packed(&self) -> Vec<u8> {
        let Shape { depth, bits, .. } = self.shape;
        let mut packed = Vec::new();
        for panel in self.codes.chunks(PANEL) {
            for start in (0..depth).step_by(32 / bits) {
                for column in panel {
                    for byte in 0..4 {
                        let field = |field| column[start + 4 * field + byte] << (field * bits);
                        packed.push((0..8 / bits).map(field).sum());
                    }
                }
            }
        }
        packed
    }

    fn found(&self, kernel: TileFn, is_rounded: bool) -> Vec<u32> {
        let Shape { rows, columns, depth, bits, block, scales, zeros } = self.shape;
        let format = BlockFormat::new(bits, block, scales, zeros).unwrap();
        let records = records(&self.a, group_of(block));
        // Another call's panel follows each of this one's.
        let spread = |array: &[u8]| {
            let panel_bytes = array.len() / columns.div_ceil(PANEL).max(1);
            let panels = array.chunks(panel_bytes.max(1));
            panels.flat_map(|panel| [panel, &vec![0xee; panel_bytes]].concat()).collect::<Vec<u8>>()
        };
        let packed = spread(&self.packed());
        let mut c = self.blank();
        let tile = TileCall {
            a: if is_rounded { records.as_ptr().cast() } else { self.a.as_ptr().cast() },
            b: packed.as_ptr(),
            c: c.as_mut_ptr().cast(),
            rows: rows as i64,
            columns: columns as i64,
            depth: depth as i64,
            ..blank_call()
        };
        let scales = spread(&self.scales.bytes);
        let zeros = self.zeros.as_ref().map(|zeros| spread(&zeros.bytes));
        let zeros = zeros.as_deref().map_or(ptr::null(), <[u8]>::as_ptr);
        let call = BlockCall { tile, scales: scales.as_ptr(), zeros, panel_step: 2, format };
        // SAFETY: the call describes the vectors above.
        unsafe { kernel(ptr::from_ref(&call).cast()) };
        let rows_of_c = Vec::from_iter(c.chunks(CALL_COLUMNS));
        assert_eq!(rows_of_c[rows + SPARE_ROWS], [UNTOUCHED; CALL_COLUMNS]);
        rows_of_c[..rows].iter().flat_map(|row| &row[..self.codes.len()]).copied().collect()
    }
}

/// Every tile of every width of code, in a variety of formats.
fn shapes(rng: &mut Rng) -> Vec<Shape> {
    // Blocks and depths: one group, partial last blocks, a whole column, and several chunks.
    let depths =
        [(16, 16), (16, 80), (32, 0), (32, 96), (48, 112), (128, 160), (256, 1312), (1120, 1120)];
    let zero_types = [None, None, Some(DType::U8), Some(DType::F16), Some(DType::F32)];
    let mut shapes = Vec::new();
    for bits in [2, 4, 8] {
        for rows in (0..=14).chain([25]) {
            for (block, depth) in depths {
                let columns = if depth < 100 { 64 } else { [0, 1, 17, 40, 64][rng.usize(..5)] };
                let scales = [DType::F16, DType::F32][rng.usize(..2)];
                let zeros = zero_types[rng.usize(..zero_types.len())];
                shapes.push(Shape { rows, columns, depth, bits, block, scales, zeros });
            }
        }
    }
    shapes
}

fn compare(kernel: TileFn, is_rounded: bool, fused: bool) {
    let rng = &mut Rng::with_seed(1);
    for shape in shapes(rng) {
        let case = Case::random(shape, rng);
        let expected = case.expected(is_rounded, fused);
        assert!(case.found(kernel, is_rounded) == expected, "rounded: {is_rounded}, {shape:?}");
    }
}

fn check_rounding<S: Simd>() {
    let rng = &mut Rng::with_seed(2);
    let extremes = [0.0, 1e-40, LEAST_ROUNDED, 1.0, f32::MAX, f32::INFINITY];
    for group in [SHORT_GROUP, GROUP] {
        let mut a = Vec::new();
        for greatest in extremes {
            for position in 0..group {
                let mut x: Vec<f32> =
                    (0..group).map(|_| (rng.f32() * 2.0 - 1.0) * greatest.min(f32::MAX)).collect();
                x[position] = if rng.bool() { greatest } else { -greatest };
                a.extend(x);
            }
        }
        // With a scale of 1, these are ties.
        a.extend((1..group).map(|x| x as f32 - 8.5).chain([127.0]));
        a.extend((1..group).map(|x| x as f32).chain([f32::NAN]));

        let groups = a.len() / group;
        let mut c = vec![UNTOUCHED; groups * record_words(group) + 1];
        let call = TileCall {
            a: a.as_ptr().cast(),
            c: c.as_mut_ptr().cast(),
            rows: groups as i64,
            depth: group as i64,
            ..blank_call()
        };
        // SAFETY: the call describes the vectors above.
        unsafe { round_groups::<S>(&call) };
        let expected = [records(&a, group), vec![UNTOUCHED]].concat();
        for (index, (found, expected)) in c.into_iter().zip(expected).enumerate() {
            let is_float = index % record_words(group) >= group / 4;
            let are_nan = [found, expected].iter().all(|&word| f32::from_bits(word).is_nan());
            assert!(found == expected || is_float && are_nan, "word {index} in groups of {group}");
        }
    }
}

fn check<S: Simd>(fused: bool) {
    assert!(S::is_available(), "this CPU lacks the instruction set");
    check_rounding::<S>();
    compare(multiply_floats::<S>, false, fused);
    compare(multiply_rounded::<S, false>, true, fused);
    if S::has_dot() {
        compare(multiply_rounded::<S, true>, true, fused);
    }
}

#[test]
fn the_fallback() {
    check::<Fallback>(false);
}

#[test]
fn four_lanes_with_the_registers_of_neon() {
    check::<Portable<4, 4, 24>>(false);
}

#[test]
fn eight_lanes_with_the_registers_of_avx2() {
    check::<Portable<8, 2, 12>>(false);
}

#[test]
fn sixteen_lanes_with_the_registers_of_avx512() {
    check::<Portable<16, 1, 24>>(false);
}

#[test]
#[cfg(target_arch = "x86_64")]
fn avx2() {
    check::<crate::tile::x86::Avx2>(true);
}

#[test]
#[cfg(target_arch = "x86_64")]
#[cfg_attr(not(target_feature = "avx512bw"), ignore = "needs a CPU with AVX-512")]
fn avx512() {
    check::<crate::tile::x86::Avx512>(true);
}

#[test]
#[cfg(target_arch = "aarch64")]
fn neon() {
    check::<crate::tile::neon::Neon>(true);
}

//! Compares each method on each instruction set with the contract of [`BytesCall`], bit for bit.

use std::ptr;

use fastrand::Rng;
use pdc_format::abi::{
    BytesCall, PANEL, Residual, Rounding, Tile, TileCall, TileFn, chain, output,
};

use super::by;
use super::methods::{Dot, Method, Pairs, Widening};
use crate::tile::portable::{Fallback, Portable};
use crate::tile::simd::Simd;

/// What C holds where a kernel must not write.
const UNTOUCHED: u8 = 0xa5;

#[derive(Clone, Copy, Debug)]
struct Shape {
    rows: usize,
    columns: usize,
    taps: usize,
    depth: usize,
}

/// A call, with its operands in plain form.
struct Case {
    tile: Tile,
    shape: Shape,
    a: Vec<u8>,
    a_zero: u8,
    lines: Vec<i64>,
    /// For each row and tap, where its run starts, unless that is in the padding.
    starts: Vec<Vec<Option<usize>>>,
    /// `[taps * depth][columns]`.
    b: Vec<Vec<i8>>,
    b_zeros: Option<Vec<i32>>,
    output: i64,
    scales: Vec<f32>,
    biases: Vec<f32>,
    roundings: [Rounding; 2],
    residual: Vec<u8>,
    table: Option<Vec<u8>>,
}

const RESIDUAL_ZERO: i64 = 77;
const RESIDUAL_SCALE: f32 = 0.3;
const OWN_SCALE: f32 = 0.1;
const SUM_SCALE: f32 = 0.2;

/// A number in a range, most often at one of its ends.
fn extreme(rng: &mut Rng, low: i32, high: i32) -> i32 {
    [low, high, rng.i32(low..=high)][rng.usize(..3)]
}

fn rounding(rng: &mut Rng) -> Rounding {
    let low = if rng.bool() { 0 } else { rng.i64(0..128) };
    let high = if rng.bool() { 255 } else { rng.i64(128..256) };
    Rounding { zero: extreme(rng, 0, 255).into(), low, high }
}

fn round(x: f32, Rounding { zero, low, high }: Rounding) -> i64 {
    (x.round_ties_even() as i64 + zero).clamp(low, high)
}

fn is_depthwise(tile: Tile) -> bool {
    matches!(tile, Tile::DepthwiseBytes | Tile::DepthwiseSmallBytes)
}

impl Case {
    fn random(tile: Tile, shape: Shape, rng: &mut Rng) -> Case {
        let Shape { rows, columns, taps, depth } = shape;
        let run = if is_depthwise(tile) { columns } else { depth };
        let step = rng.usize(..=run + 3);
        let mut lines = vec![step as i64];
        let mut starts: Vec<Vec<Option<usize>>> = Vec::new();
        while starts.len() < rows {
            let first = starts.len();
            let count = rng.usize(1..=rows - first);
            lines.push(count as i64);
            starts.resize(first + count, Vec::new());
            for _ in 0..taps {
                let start = rng.i64(-4..2);
                let end = rng.i64(-1..=4 * count as i64);
                let offset = rng.i64(0..40) - start.max(0) * step as i64;
                lines.extend([offset, start, end]);
                for (row, runs) in (0..).zip(&mut starts[first..]) {
                    let is_inside = (start..end).contains(&row);
                    runs.push(is_inside.then(|| (offset + row * step as i64) as usize));
                }
            }
        }
        let a_bytes = starts.iter().flatten().flatten().max().map_or(0, |last| last + run);
        let greatest = if rng.u8(..3) == 0 { 127 } else { 255 };
        let a_zero = extreme(rng, 0, greatest);
        let has_few_outliers = rng.bool();
        let byte = |rng: &mut Rng| match has_few_outliers && rng.u8(..64) > 0 {
            true => (a_zero + extreme(rng, -64, 63)).clamp(0, greatest) as u8,
            false => extreme(rng, 0, greatest) as u8,
        };
        // The smaller limits make chains of one, two and four lines that just fit.
        let limit = match tile {
            Tile::DepthwiseSmallBytes => 64,
            _ => [128, 64, 32, 16][rng.usize(..4)],
        };
        let weight = |rng: &mut Rng| extreme(rng, -limit, limit.min(127)) as i8;
        let mut each = |element: &dyn Fn(&mut Rng) -> f32| {
            (0..columns).map(|_| element(rng)).collect::<Vec<f32>>()
        };
        // Powers of two and whole biases make ties.
        let scales = each(&|rng| [0.5, 1.0 / 512.0, -0.004, rng.f32() / 300.0][rng.usize(..4)]);
        let biases = each(&|rng| rng.i32(-9000..9000) as f32 / [1.0, 7.0][rng.usize(..2)]);
        Case {
            tile,
            shape,
            a: (0..a_bytes).map(|_| byte(rng)).collect(),
            a_zero: a_zero as u8,
            lines,
            starts,
            b: (0..taps * depth).map(|_| (0..columns).map(|_| weight(rng)).collect()).collect(),
            b_zeros: (rng.u8(..4) == 0)
                .then(|| (0..columns).map(|_| extreme(rng, -128, 127)).collect()),
            output: rng.i64(output::SUMS..=output::BYTES_WITH_RESIDUAL),
            scales,
            biases,
            roundings: [rounding(rng), rounding(rng)],
            residual: (0..rows * (columns + 3)).map(|_| rng.u8(..)).collect(),
            table: (rng.u8(..4) == 0).then(|| (0..256).map(|_| rng.u8(..)).collect()),
        }
    }

    /// Wider than C needs.
    fn stride(&self) -> usize {
        self.shape.columns + 3
    }

    fn blank(&self) -> Vec<u8> {
        vec![UNTOUCHED; (self.shape.rows + 1) * self.stride() * 4]
    }

    fn centred(&self, k: usize, column: usize) -> i32 {
        i32::from(self.b[k][column]) - self.b_zeros.as_ref().map_or(0, |zeros| zeros[column])
    }

    fn sum(&self, row: usize, column: usize) -> i32 {
        let depth = self.shape.depth;
        let term = |k: usize| {
            let within = if is_depthwise(self.tile) { column } else { k % depth };
            let a = self.starts[row][k / depth].map_or(self.a_zero, |start| self.a[start + within]);
            (i32::from(a) - i32::from(self.a_zero)) * self.centred(k, column)
        };
        (0..self.b.len()).map(term).sum()
    }

    fn expected(&self) -> Vec<u8> {
        let mut c = self.blank();
        for row in 0..self.shape.rows {
            for column in 0..self.shape.columns {
                let at = row * self.stride() + column;
                let sum = self.sum(row, column);
                let scale = self.scales[column];
                let bias = self.biases[column];
                if self.output <= output::FLOATS {
                    let float = sum as f32 * scale + bias;
                    let word =
                        if self.output == output::SUMS { sum as u32 } else { float.to_bits() };
                    c[4 * at..][..4].copy_from_slice(&word.to_le_bytes());
                    continue;
                }
                let mut byte = round((sum as f32 + bias) * scale, self.roundings[0]);
                if self.output == output::BYTES_WITH_RESIDUAL {
                    let own = (byte - self.roundings[0].zero) as f32 * OWN_SCALE;
                    let other = (i64::from(self.residual[at]) - RESIDUAL_ZERO) as f32;
                    byte = round((own + other * RESIDUAL_SCALE) / SUM_SCALE, self.roundings[1]);
                }
                c[at] = self.table.as_ref().map_or(byte as u8, |table| table[byte as usize]);
            }
        }
        c
    }

    /// For each panel, its lines in the order of the depth.
    fn panels(&self) -> Vec<Vec<[i8; 64]>> {
        let line = |first: usize, words: &[Vec<i8>]| {
            let weight = |at: usize| words.get(at % 4)?.get(first + at / 4).copied();
            std::array::from_fn(|at| weight(at).unwrap_or(0))
        };
        let panel = |first| self.b.chunks(4).map(|words| line(first, words)).collect();
        (0..self.shape.columns).step_by(PANEL).map(panel).collect()
    }

    fn found(&self, kernel: TileFn, rng: &mut Rng) -> Vec<u8> {
        let Shape { rows, columns, taps, depth } = self.shape;
        let mut order = Vec::new();
        let b: Vec<i8> = match self.tile {
            Tile::ProductBytes => self.panels().concat().concat(),
            Tile::ProductChainedBytes => {
                let splits = self.b.iter().flatten().any(|weight| weight.unsigned_abs() > 64);
                let chain = |lines| chained(lines, splits, &mut order, rng);
                self.panels().into_iter().flat_map(chain).flatten().collect()
            }
            _ => self.b.concat(),
        };
        let column_sum = |column| (0..self.b.len()).map(|k| self.centred(k, column)).sum();
        let b_sums: Vec<i32> = (0..columns).map(column_sum).collect();
        let run = if is_depthwise(self.tile) { columns } else { depth };
        let [rows, columns, taps, depth, run] =
            [rows, columns, taps, depth, run].map(|it| it as i64);
        let scratch_bytes = BytesCall::scratch_bytes(rows, taps, depth, run) as usize;
        let scratch = Fenced::of(&vec![0xff; scratch_bytes.next_multiple_of(64)]);
        let a = Fenced::of(&self.a);
        let residual = Fenced::of(&self.residual[..self.residual.len().saturating_sub(3)]);
        let scales = Fenced::of(bytemuck::cast_slice(&self.scales));
        let b = Fenced::of(bytemuck::cast_slice(&b));
        let mut c = self.blank();
        let call = BytesCall {
            tile: TileCall {
                a: a.start,
                offsets: self.lines.as_ptr(),
                b: b.start,
                c: c.as_mut_ptr(),
                c_stride: self.stride() as i64,
                rows,
                columns,
                taps,
                depth,
                // SAFETY: every field is a number or a pointer.
                ..unsafe { std::mem::zeroed() }
            },
            a_bytes: self.a.len() as i64,
            a_zero: self.a_zero.into(),
            b_stride: columns,
            b_sums: b_sums.as_ptr(),
            b_zeros: self.b_zeros.as_ref().map_or(ptr::null(), |zeros| zeros.as_ptr()),
            order: order.as_ptr(),
            steps: (order.len() / self.shape.columns.div_ceil(PANEL).max(1)) as i64,
            scratch: scratch.start,
            output: self.output,
            scales: scales.start.cast(),
            biases: self.biases.as_ptr(),
            rounding: self.roundings[0],
            residual: Residual {
                start: residual.start,
                stride: self.stride() as i64,
                zero: RESIDUAL_ZERO,
                scale: RESIDUAL_SCALE.into(),
                own_scale: OWN_SCALE.into(),
                sum_scale: SUM_SCALE.into(),
                rounding: self.roundings[1],
            },
            table: self.table.as_ref().map_or(ptr::null(), |table| table.as_ptr()),
        };
        // SAFETY: the call describes the vectors above.
        unsafe { kernel((&raw const call).cast()) };
        c
    }
}

/// A panel's lines in a random order, each as two halves if `splits`, in chains as long as fit.
fn chained(
    lines: Vec<[i8; 64]>,
    splits: bool,
    order: &mut Vec<u16>,
    rng: &mut Rng,
) -> Vec<[i8; 64]> {
    let mut steps = Vec::new();
    for (offset, line) in (0_u16..).step_by(4).zip(lines) {
        if splits {
            steps.push((offset, line.map(|weight| weight / 2)));
        }
        steps.push((offset, line.map(|weight| if splits { weight - weight / 2 } else { weight })));
    }
    rng.shuffle(&mut steps);
    let fits = |run: &[(u16, [i8; 64])]| {
        (0..32).all(|pair| {
            let weights = || run.iter().flat_map(|(_, line)| &line[2 * pair..][..2]);
            let total = |sign: i32| weights().map(|&w| (sign * i32::from(w)).max(0)).sum::<i32>();
            total(1).max(total(-1)) <= chain::LIMIT
        })
    };
    let mut start = 0;
    let mut chains = 0;
    for (index, (offset, _)) in steps.iter().enumerate() {
        let is_last = index + 1 == steps.len();
        let mut entry = *offset;
        if is_last || !fits(&steps[start..index + 2]) {
            start = index + 1;
            chains += 1;
            entry |= chain::END | if is_last || chains % 2 == 0 { chain::END_OF_TWO } else { 0 };
        }
        order.push(entry);
    }
    steps.into_iter().map(|(_, line)| line).collect()
}

/// Bytes that end where an inaccessible page begins, so touching one too many is a signal.
struct Fenced {
    start: *mut u8,
    _pages: memmap2::MmapMut,
}

impl Fenced {
    fn of(bytes: &[u8]) -> Fenced {
        const LARGEST_PAGE: usize = 1 << 16;
        let room = bytes.len().next_multiple_of(LARGEST_PAGE);
        let mut pages = memmap2::MmapMut::map_anon(room + LARGEST_PAGE).unwrap();
        #[cfg(unix)]
        // SAFETY: the pages are this function's own, and it does not touch the last again.
        unsafe {
            let fence = pages[room..].as_mut_ptr().cast();
            assert_eq!(libc::mprotect(fence, LARGEST_PAGE, libc::PROT_NONE), 0);
        }
        let copy = &mut pages[room - bytes.len()..room];
        copy.copy_from_slice(bytes);
        Fenced { start: copy.as_mut_ptr(), _pages: pages }
    }
}

/// Every register tile with runs of each kind, and then several blocks and long runs.
fn shapes(tile: Tile) -> Vec<Shape> {
    let runs: &[(usize, usize)] = match is_depthwise(tile) {
        true => &[(0, 1), (1, 1), (2, 1), (4, 1), (7, 1), (9, 1), (25, 1)],
        false => &[(1, 1), (1, 16), (1, 67), (3, 9), (2, 32), (0, 5), (2, 0)],
    };
    let mut shapes = Vec::new();
    for rows in (0..=7).chain([13]) {
        for columns in [0, 1, 16, 17, 32, 41, 64, 125] {
            shapes.extend(runs.iter().map(|&(taps, depth)| Shape { rows, columns, taps, depth }));
        }
    }
    let depth = if is_depthwise(tile) { 1 } else { 200 };
    for _ in 0..8 {
        shapes.push(Shape { rows: 131, columns: 70, taps: 1, depth: depth.min(24) });
        shapes.push(Shape { rows: 11, columns: 35, taps: 9, depth });
    }
    shapes
}

fn check_transpose(kernel: TileFn) {
    for rows in [0, 3, 16, 37] {
        for columns in [0, 15, 16, 32, 75] {
            let a = Vec::from_iter((0..rows * columns).map(|at| (at * 7 % 251) as u8));
            let fenced = Fenced::of(&a);
            let mut c = vec![UNTOUCHED; columns * (rows + 1)];
            let call = TileCall {
                a: fenced.start,
                c: c.as_mut_ptr(),
                c_stride: rows as i64 + 1,
                rows: rows as i64,
                columns: columns as i64,
                depth: columns as i64,
                // SAFETY: every field is a number or a pointer.
                ..unsafe { std::mem::zeroed() }
            };
            // SAFETY: the call describes the vectors above.
            unsafe { kernel(&call) };
            let turned =
                |column| a.iter().copied().skip(column).step_by(columns).chain([UNTOUCHED]);
            assert_eq!(c, Vec::from_iter((0..columns).flat_map(turned)), "{rows} by {columns}");
        }
    }
}

fn check<S: Simd, M: Method>() {
    assert!(S::is_available(), "this CPU lacks the instruction set");
    by::<S, M>(Tile::TransposeBytes).into_iter().for_each(check_transpose);
    let rng = &mut Rng::with_seed(1);
    let tiles = [
        Tile::ProductBytes,
        Tile::ProductChainedBytes,
        Tile::DepthwiseBytes,
        Tile::DepthwiseSmallBytes,
    ];
    for tile in tiles {
        let kernel = by::<S, M>(tile).unwrap();
        let has_lines = |shape: &Shape| shape.taps * shape.depth > 0;
        let suits = |shape: &Shape| tile != Tile::ProductChainedBytes || has_lines(shape);
        for shape in shapes(tile).into_iter().filter(suits) {
            let case = Case::random(tile, shape, rng);
            let is_right = case.found(kernel, rng) == case.expected();
            assert!(is_right, "{tile:?} {shape:?}, output {}", case.output);
        }
    }
}

#[test]
fn the_fallback() {
    check::<Fallback, Widening>();
}

#[test]
fn four_lanes_with_the_dot_product_of_neon() {
    check::<Portable<4, 4, 24>, Dot<true>>();
}

#[test]
fn eight_lanes_with_the_dot_product_of_avx_vnni() {
    check::<Portable<8, 2, 12>, Dot<false>>();
}

#[test]
fn sixteen_lanes_with_the_dot_product_of_avx512() {
    check::<Portable<16, 1, 24>, Dot<false>>();
}

#[test]
fn sixteen_lanes_with_the_pairs_of_avx512() {
    check::<Portable<16, 1, 24>, Pairs>();
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use super::*;
    use crate::tile::x86::{Avx2, Avx512};

    #[test]
    fn avx2() {
        check::<Avx2, Pairs>();
    }

    #[test]
    #[cfg_attr(not(target_feature = "avxvnni"), ignore = "needs a CPU with AVX-VNNI")]
    fn avx_vnni() {
        check::<Avx2, Dot<false>>();
    }

    #[test]
    #[cfg_attr(not(target_feature = "avx512bw"), ignore = "needs a CPU with AVX-512")]
    fn avx512() {
        check::<Avx512, Pairs>();
    }

    #[test]
    #[cfg_attr(not(target_feature = "avx512vnni"), ignore = "needs a CPU with AVX-512 VNNI")]
    fn avx512_vnni() {
        check::<Avx512, Dot<false>>();
    }
}

#[cfg(target_arch = "aarch64")]
mod arm {
    use super::*;
    use crate::tile::neon::Neon;

    #[test]
    fn neon() {
        check::<Neon, Widening>();
    }

    #[test]
    #[cfg_attr(not(target_feature = "dotprod"), ignore = "needs a CPU with the dot product")]
    fn neon_dot_product() {
        check::<Neon, Dot<true>>();
    }
}

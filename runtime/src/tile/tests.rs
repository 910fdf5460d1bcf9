//! Compares every version of every tile kernel with its contract, bit for bit.

use fastrand::Rng;
use pdc_format::abi::{PANEL, PART_DEPTH, Tile, TileCall, TileFn, ZERO_ROW};
use pdc_format::f16;

use super::block::ZEROS;
use super::portable::{Fallback, Portable};
use super::simd::Simd;
use super::{factors, for_host, kernel, product};

/// What C holds where a kernel must not write.
const UNTOUCHED: u32 = 0xdead_beef;

#[derive(Clone, Copy, Debug)]
struct Shape {
    rows: usize,
    columns: usize,
    taps: usize,
    depth: usize,
}

/// An element of A or B.
trait Operand: Copy + Default + Into<f32> {
    fn random(rng: &mut Rng) -> Self;
}

impl Operand for f32 {
    fn random(rng: &mut Rng) -> f32 {
        rng.f32() - 0.5
    }
}

impl Operand for f16 {
    /// Any finite value, subnormal ones too.
    fn random(rng: &mut Rng) -> f16 {
        f16::from_bits(rng.u16(..0x7c00) | u16::from(rng.bool()) << 15)
    }
}

impl Operand for i16 {
    /// Often the least value, two squares of which are the only pair that overflows.
    fn random(rng: &mut Rng) -> i16 {
        if rng.bool() { i16::MIN } else { rng.i16(..) }
    }
}

impl Operand for i8 {
    fn random(rng: &mut Rng) -> i8 {
        rng.i8(..)
    }
}

impl Operand for u8 {
    fn random(rng: &mut Rng) -> u8 {
        rng.u8(..)
    }
}

struct Case<T, W> {
    shape: Shape,
    depthwise: bool,
    a: Vec<T>,
    offsets: Vec<i64>,
    /// Row-major, with rows padded to whole panels.
    b: Vec<Vec<W>>,
}

impl<T: Operand, W: Operand> Case<T, W> {
    /// How many rows of B are interleaved. Only integers have more than one.
    const GROUP: usize = 4 / size_of::<T>();

    /// One step of a sum, which is passed as its bits.
    fn add(sum: u32, a: f32, b: f32, fused: bool) -> u32 {
        match (Self::GROUP, fused) {
            (1, true) => a.mul_add(b, f32::from_bits(sum)).to_bits(),
            (1, false) => (a * b + f32::from_bits(sum)).to_bits(),
            _ => sum.wrapping_add_signed(a as i32 * b as i32),
        }
    }

    fn random(shape: Shape, depthwise: bool, rng: &mut Rng) -> Self {
        const SLACK: usize = 37;
        let Shape { rows, columns, taps, depth } = shape;
        let step = rng.usize(..=SLACK);
        let run = if depthwise { columns + (rows + taps) * step } else { depth };
        let a = (0..run + SLACK).map(|_| T::random(rng)).collect();
        let offsets = if depthwise {
            let rows = rows as i64;
            let step = step as i64;
            // Most taps read one row further on than the one before, as they do with no stride.
            let mut before: Option<[i64; 3]> = None;
            let tap = |_| {
                let follower =
                    before.map(|[offset, start, end]| [offset + step, start - 1, end - 1]);
                before = follower.filter(|_| rng.u8(..4) > 0).or_else(|| {
                    let start = rng.i64(-3..3);
                    let end = rng.i64(-1..=3 * rows);
                    Some([rng.i64(0..=SLACK as i64) - start.max(0) * step, start, end])
                });
                before.unwrap()
            };
            [step].into_iter().chain((0..taps).flat_map(tap)).collect()
        } else {
            let offset = |_| if rng.u8(..5) == 0 { ZERO_ROW } else { rng.usize(..=SLACK) as i64 };
            (0..taps * rows).map(offset).collect()
        };
        let mut b = vec![vec![W::default(); columns.next_multiple_of(PANEL)]; taps * depth];
        for row in &mut b {
            row[..columns].fill_with(|| W::random(rng));
        }
        Case { shape, depthwise, a, offsets, b }
    }

    /// Where a row's run starts in A for a tap, unless it is zeros.
    fn start_of(&self, tap: usize, row: usize) -> Option<i64> {
        if self.depthwise {
            let [offset, start, end] = [1, 2, 3].map(|field| self.offsets[3 * tap + field]);
            return (start..end)
                .contains(&(row as i64))
                .then(|| offset + row as i64 * self.offsets[0]);
        }
        Some(self.offsets[tap * self.shape.rows + row]).filter(|&offset| offset != ZERO_ROW)
    }

    /// Wider than C needs, and odd, so that its rows are not aligned.
    fn stride(&self) -> usize {
        self.shape.columns.next_multiple_of(PANEL) + 3
    }

    /// C, with a spare row.
    fn blank(&self) -> Vec<u32> {
        vec![UNTOUCHED; (self.shape.rows + 1) * self.stride()]
    }

    fn expected(&self, fused: bool) -> Vec<u32> {
        let Shape { rows, columns, depth, .. } = self.shape;
        let mut c = self.blank();
        for row in 0..rows {
            for column in 0..columns.next_multiple_of(PANEL) {
                let has_parts = Self::GROUP == 1 && !self.depthwise;
                let mut parts = Vec::new();
                let mut part_depth = 0;
                let mut sum = 0;
                for (k, b) in self.b.iter().enumerate() {
                    if has_parts && k % depth % PART_DEPTH == 0 {
                        let piece = (depth - k % depth).min(PART_DEPTH);
                        if part_depth + piece > PART_DEPTH {
                            parts.push(std::mem::take(&mut sum));
                            part_depth = 0;
                        }
                        part_depth += piece;
                    }
                    let within = if self.depthwise { column } else { k % depth };
                    let start = self.start_of(k / depth, row).filter(|_| column < columns);
                    let a = start.map(|start| self.a[start as usize + within]).unwrap_or_default();
                    sum = Self::add(sum, a.into(), b[column].into(), fused);
                }
                let join = |a, b| (f32::from_bits(a) + f32::from_bits(b)).to_bits();
                c[row * self.stride() + column] =
                    parts.into_iter().chain([sum]).reduce(join).unwrap();
            }
        }
        c
    }

    fn found(&self, kernel: TileFn) -> Vec<u32> {
        let mut packed = Vec::new();
        for panel in (0..self.shape.columns).step_by(PANEL) {
            for group in self.b.chunks(Self::GROUP) {
                for column in panel..panel + PANEL {
                    packed.extend(group.iter().map(|row| row[column]));
                }
            }
        }
        let mut c = self.blank();
        let call = TileCall {
            a: self.a.as_ptr().cast(),
            offsets: self.offsets.as_ptr(),
            b: packed.as_ptr().cast(),
            c: c.as_mut_ptr().cast(),
            c_stride: self.stride() as i64,
            rows: self.shape.rows as i64,
            columns: self.shape.columns as i64,
            taps: self.shape.taps as i64,
            depth: self.shape.depth as i64,
            upcoming: Default::default(),
        };
        // SAFETY: the call describes the vectors above.
        unsafe { kernel(&call) };
        c
    }
}

/// Every register tile, each with every remainder of the unrolled loop, then the edge cases.
fn shapes() -> Vec<Shape> {
    let mut shapes = Vec::new();
    for rows in (0..=13).chain([16, 49]) {
        for columns in [0, 1, 15, 16, 17, 32, 41, 64, 112, 125] {
            for (taps, depth) in [(1, 1), (1, 4), (2, 6), (3, 11), (0, 5), (2, 0)] {
                shapes.push(Shape { rows, columns, taps, depth });
            }
        }
    }
    for depth in [100, PART_DEPTH, PART_DEPTH + 1, 2 * ZEROS.len() + 7] {
        shapes.push(Shape { rows: 7, columns: 20, taps: 3, depth });
    }
    // Layers of several parts, each of several taps.
    for (taps, depth) in [(25, 50), (9, 130), (2, 2 * PART_DEPTH)] {
        shapes.push(Shape { rows: 13, columns: 70, taps, depth });
    }
    shapes.push(Shape { rows: 150, columns: 128, taps: 9, depth: 3 });
    shapes.push(Shape { rows: 400, columns: 5, taps: 1, depth: 9 });
    shapes
}

fn compare<T: Operand, W: Operand>(tile: Tile, kernel: TileFn, fused: bool) {
    let rng = &mut Rng::with_seed(1);
    let depthwise = tile == Tile::DepthwiseF32;
    for shape in shapes() {
        let depth = if depthwise { 1 } else { shape.depth * Case::<T, W>::GROUP };
        let case = Case::<T, W>::random(Shape { depth, ..shape }, depthwise, rng);
        assert!(case.found(kernel) == case.expected(fused), "{tile:?} {:?}", case.shape);
    }
}

fn check_tile<S: Simd, T: Operand, W: Operand>(tile: Tile, fused: bool) {
    compare::<T, W>(tile, kernel::<S>(tile).expect("this CPU lacks the instruction set"), fused);
}

fn check<S: Simd>(fused: bool) {
    check_tile::<S, f32, f32>(Tile::ProductF32, fused);
    check_tile::<S, f32, f16>(Tile::ProductF32F16, fused);
    check_tile::<S, f32, i8>(Tile::ProductF32I8, fused);
    check_tile::<S, i16, i16>(Tile::ProductI16, fused);
    check_tile::<S, f32, f32>(Tile::DepthwiseF32, fused);
    super::routines::tests::check::<S>();
    super::attention::tests::check::<S>();
    if S::has_dot() {
        // That has hidden the version for CPUs without.
        compare::<i16, i16>(Tile::ProductI16, product::run::<S, factors::I16>, fused);
    }
    #[cfg(unix)]
    super::fenced_tests::check::<S>();
    #[cfg(unix)]
    check_depthwise_stops_at_its_columns::<S>();
}

/// A ends where an unreadable page begins, so reading one element too many is a signal.
#[cfg(unix)]
fn check_depthwise_stops_at_its_columns<S: Simd>() {
    const LARGEST_PAGE: usize = 1 << 16;
    let mut pages = memmap2::MmapMut::map_anon(2 * LARGEST_PAGE).unwrap();
    let (readable, guard) = pages.split_at_mut(LARGEST_PAGE);
    // SAFETY: the pages are this function's own, and it does not touch them again.
    let status = unsafe { libc::mprotect(guard.as_mut_ptr().cast(), guard.len(), libc::PROT_NONE) };
    assert_eq!(status, 0);
    let a: &mut [f32] = bytemuck::cast_slice_mut(readable);
    a.fill(3.0);

    let kernel = kernel::<S>(Tile::DepthwiseF32).unwrap();
    for columns in 1..=2 * PANEL {
        let b = [2.0_f32; 2 * PANEL];
        let mut c = [0.0_f32; 2 * PANEL];
        let offsets = [0, (a.len() - columns) as i64, 0, 1];
        let call = TileCall {
            a: a.as_ptr().cast(),
            offsets: offsets.as_ptr(),
            b: b.as_ptr().cast(),
            c: c.as_mut_ptr().cast(),
            c_stride: 0,
            rows: 1,
            columns: columns as i64,
            taps: 1,
            depth: 1,
            upcoming: Default::default(),
        };
        // SAFETY: the call describes the arrays above.
        unsafe { kernel(&call) };
        assert_eq!(c[..columns], vec![6.0; columns]);
    }
}

#[test]
fn the_fallback() {
    check::<Fallback>(false);
    check::<super::portable::FallbackForFloats>(false);
}

/// The routines come last, and only code for AVX2 calls them.
#[test]
fn every_cpu_has_every_kernel_but_the_routines() {
    for &tile in Tile::ALL.iter().take_while(|&&tile| tile != Tile::Gelu) {
        assert!(super::fallback(tile).is_some(), "the fallback lacks {tile:?}");
    }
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
    check::<super::x86::Avx2>(true);
}

#[test]
#[cfg(target_arch = "x86_64")]
#[cfg_attr(not(target_feature = "avx512bw"), ignore = "needs a CPU with AVX-512")]
fn avx512() {
    check::<super::x86::Avx512>(true);
}

#[test]
#[cfg(target_arch = "aarch64")]
fn neon() {
    check::<super::neon::Neon>(true);
}

#[test]
fn bytes_without_dot_products() {
    check_tile::<Fallback, u8, i8>(Tile::ProductU8I8, false);
    check_tile::<Fallback, i8, i8>(Tile::ProductI8, false);
}

#[test]
#[cfg(target_arch = "x86_64")]
#[cfg_attr(not(target_feature = "avxvnni"), ignore = "needs a CPU with AVX-VNNI")]
fn avx_vnni() {
    check_tile::<super::x86::Avx2, u8, i8>(Tile::ProductU8I8, true);
}

#[test]
#[cfg(target_arch = "x86_64")]
#[cfg_attr(not(target_feature = "avx512vnni"), ignore = "needs a CPU with AVX-512 VNNI")]
fn avx512_vnni() {
    check_tile::<super::x86::Avx512, u8, i8>(Tile::ProductU8I8, true);
}

#[test]
#[cfg(target_arch = "aarch64")]
#[cfg_attr(not(target_feature = "dotprod"), ignore = "needs a CPU with the dot product")]
fn neon_dot_product() {
    check_tile::<super::neon::Neon, i8, i8>(Tile::ProductI8, true);
}

#[test]
fn denormals_are_kept() {
    let shape = Shape { rows: 1, columns: 1, taps: 1, depth: 1 };
    let mut b = vec![0.0_f32; PANEL];
    b[0] = 0.5;
    let case = Case { shape, depthwise: false, a: vec![1e-40_f32], offsets: vec![0], b: vec![b] };
    let c = case.found(for_host(Tile::ProductF32).unwrap());
    assert_eq!(c[0], (1e-40_f32 * 0.5).to_bits());
    assert_ne!(c[0], 0);
}

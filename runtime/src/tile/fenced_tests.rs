//! Compares the tile kernels that stop at the ends of their operands with their contracts. Each operand ends where
//! an unreadable page begins, so touching one element too many is a signal.

use std::ptr;

use bytemuck::Pod;
use fastrand::Rng;
use memmap2::MmapMut;
use pdc_format::abi::{Addend, FinishedCall, PANEL, Tile, TileCall};

use super::kernel;
use super::simd::Simd;

const LARGEST_PAGE: usize = 1 << 16;

/// Elements that are followed by a page that nothing may touch.
struct Fenced(MmapMut);

impl Fenced {
    fn new() -> Fenced {
        let mut pages = MmapMut::map_anon(5 * LARGEST_PAGE).unwrap();
        let fence = &mut pages[4 * LARGEST_PAGE..];
        // SAFETY: the pages are this value's own, and it does not touch the last again.
        let status =
            unsafe { libc::mprotect(fence.as_mut_ptr().cast(), fence.len(), libc::PROT_NONE) };
        assert_eq!(status, 0);
        Fenced(pages)
    }

    fn last<T: Pod>(&mut self, count: usize, element: impl FnMut() -> T) -> &mut [T] {
        let all: &mut [T] = bytemuck::cast_slice_mut(&mut self.0[..4 * LARGEST_PAGE]);
        let first = all.len() - count;
        all[first..].fill_with(element);
        &mut all[first..]
    }
}

/// Runs a kernel on C, with the other fields that `fill_in` sets.
fn run<S: Simd, T>(tile: Tile, c: &mut [T], sizes: [usize; 5], fill_in: impl Fn(&mut TileCall)) {
    let [c_stride, rows, columns, taps, depth] = sizes.map(|size| size as i64);
    let mut call = TileCall {
        a: ptr::null(),
        offsets: ptr::null(),
        b: ptr::null(),
        c: c.as_mut_ptr().cast(),
        c_stride,
        rows,
        columns,
        taps,
        depth,
        upcoming: Default::default(),
    };
    fill_in(&mut call);
    // SAFETY: each test describes arrays of its own.
    unsafe { kernel::<S>(tile).unwrap()(&call) };
}

/// The factors are small whole numbers, so every order of summing is exact.
fn check_gathered<S: Simd, T: Pod + From<i8> + Into<f64>>(tile: Tile, multiple: usize) {
    let mut rng = Rng::with_seed(1);
    let mut memory = [(); 3].map(|()| Fenced::new());
    for _ in 0..200 {
        let [a, b, c] = &mut memory;
        let rows = rng.usize(1..=14);
        let columns = rng.usize(1..=100);
        let taps = rng.usize(1..=5);
        let depth: usize = [0, 1, 3, 130][rng.usize(..4)];
        let step = rng.usize(..40);
        let starts = Vec::from_iter((0..taps).map(|_| rng.usize(..50)));
        let reach = depth.saturating_sub(1) * step + starts.iter().max().unwrap();
        let stride = columns.next_multiple_of(PANEL);
        let a = a.last(rows * depth * taps, || T::from(rng.i8(-4..5)));
        let b = b.last(reach + columns.next_multiple_of(multiple), || T::from(rng.i8(-4..5)));
        let c = c.last(rows * stride, || T::from(-1));
        let offsets = (0..rows).map(|row| row * depth * taps).chain([step]).chain(starts.clone());
        let offsets = Vec::from_iter(offsets.map(|offset| offset as i64));
        run::<S, T>(tile, c, [stride, rows, columns, taps, depth], |call| {
            call.a = a.as_ptr().cast();
            call.b = b.as_ptr().cast();
            call.offsets = offsets.as_ptr();
        });
        for (row, column) in (0..rows * columns).map(|at| (at / columns, at % columns)) {
            let product = |term: usize| -> f64 {
                let start = term / taps * step + starts[term % taps];
                a[row * depth * taps + term].into() * b[start + column].into()
            };
            let expected: f64 = (0..depth * taps).map(product).sum();
            assert_eq!(c[row * stride + column].into(), expected, "{tile:?} {rows}x{columns}");
        }
    }
}

/// Both kernels have one tap of ones, and so give each element of A.
fn check_finished<S: Simd>() {
    let mut rng = Rng::with_seed(3);
    let mut memory = [(); 3].map(|()| Fenced::new());
    let ones = [1.0_f32; 8 * PANEL];
    for round in 0..200 {
        let [a, bias, c] = &mut memory;
        let is_depthwise = round % 2 == 0;
        let [has_bias, has_residual] = [rng.bool(), rng.bool()];
        let rows = rng.usize(1..=14);
        let columns = rng.usize(1..=100);
        let mut random = || if rng.u8(..50) == 0 { f32::NAN } else { f32::from(rng.i8(-4..5)) };
        let a = a.last(rows * columns, &mut random);
        let bias = bias.last(columns, &mut random);
        let c = c.last(rows * columns, &mut random);
        let expected = Vec::from_iter((0..rows * columns).map(|at| {
            let sum = a[if is_depthwise { at } else { at / columns * columns }];
            let biased = sum + if has_bias { bias[at % columns] } else { 0.0 };
            (biased + if has_residual { c[at] } else { 0.0 }).clamp(-3.0, 5.0)
        }));
        let [rows, columns] = [rows as i64, columns as i64];
        let (tile, offsets) = match is_depthwise {
            true => (Tile::FinishedDepthwiseF32, vec![columns, 0, 0, rows]),
            false => (Tile::FinishedProductF32, (0..rows).map(|row| row * columns).collect()),
        };
        let target = c.as_mut_ptr();
        let addend = |is_there: bool, start: *const f32, stride: i64| Addend {
            start: if is_there { start } else { ptr::null() },
            stride,
        };
        let product = TileCall {
            a: a.as_ptr().cast(),
            offsets: offsets.as_ptr(),
            b: ones.as_ptr().cast(),
            c: target.cast(),
            c_stride: columns,
            rows,
            columns,
            taps: 1,
            depth: 1,
            upcoming: Default::default(),
        };
        let addends = [addend(has_bias, bias.as_ptr(), 0), addend(has_residual, target, columns)];
        let [low, high] = [-3.0_f32, 5.0].map(|bound| bound.to_bits().into());
        let call = FinishedCall { product, addends, low, high };
        // SAFETY: the call describes the arrays above.
        unsafe { kernel::<S>(tile).unwrap()(ptr::from_ref(&call).cast()) };
        let agrees = |(a, b): (&f32, &f32)| a == b || (a.is_nan() && b.is_nan());
        assert!(c.iter().zip(&expected).all(agrees), "{tile:?} {rows}x{columns}");
    }
}

fn check_transposes<S: Simd>() {
    const SIZES: [usize; 11] = [1, 2, 3, 4, 5, 8, 15, 16, 18, 19, 37];
    let [mut a, mut c] = [(); 2].map(|()| Fenced::new());
    for (rows, columns) in SIZES.iter().flat_map(|&rows| SIZES.map(|columns| (rows, columns))) {
        for gap in [0, 2] {
            let mut numbers = 1_u32..;
            let a = a.last(rows * (columns + gap) - gap, || numbers.next().unwrap());
            let c = c.last(columns * (rows + gap) - gap, || 0);
            let sizes = [rows + gap, rows, columns, 1, columns + gap];
            run::<S, u32>(Tile::TransposeWords, c, sizes, |call| call.a = a.as_ptr().cast());
            for (at, &found) in c.iter().enumerate() {
                let (column, row) = (at / (rows + gap), at % (rows + gap));
                let expected = if row < rows { a[row * (columns + gap) + column] } else { 0 };
                assert_eq!(found, expected, "{rows}x{columns} with gaps of {gap}");
            }
        }
    }
}

fn check_sort<S: Simd>() {
    let mut rng = Rng::with_seed(2);
    let mut memory = Fenced::new();
    for (count, wanted) in [(0, 0), (5, 0), (1, 1), (100, 7), (100, 100), (3, 9)] {
        for sorted in [0, wanted] {
            let entries = memory.last(count, || rng.i128(..));
            let mut expected = entries.to_vec();
            expected.sort();
            run::<S, i128>(Tile::Sort, entries, [0, count, wanted, 1, sorted], |_| {});
            let kept = wanted.min(count);
            if sorted == 0 {
                let others = if kept < count { kept.saturating_sub(1) } else { kept };
                entries[..others].sort();
            }
            assert_eq!(entries[..kept], expected[..kept]);
        }
    }
}

pub(super) fn check<S: Simd>() {
    check_gathered::<S, f32>(Tile::GatheredF32, 1);
    check_gathered::<S, f64>(Tile::GatheredF64, PANEL / 2);
    check_finished::<S>();
    check_transposes::<S>();
    check_sort::<S>();
}

//! The tile kernels' contracts, as the plainest loops.

use pdc_format::abi::{PANEL, Tile, TileCall, TileFn, ZERO_ROW};

pub(super) fn kernel(tile: Tile) -> Option<TileFn> {
    match tile {
        Tile::ProductF32 => Some(product_f32),
        Tile::ProductI16 => Some(product_i16),
        Tile::DepthwiseF32 => Some(depthwise_f32),
        _ => None,
    }
}

/// Folds `add` over the pairs of elements behind each element of C. B interleaves `group` rows.
unsafe fn contract<T: Copy + Default, Sum: Default>(
    call: *const TileCall,
    group: usize,
    depthwise: bool,
    add: impl Fn(Sum, T, T) -> Sum,
) {
    // SAFETY: the caller passes a valid call, and every index below is one that it describes.
    unsafe {
        let call = &*call;
        let [rows, columns, taps, depth] =
            [call.rows, call.columns, call.taps, call.depth].map(|size| size as usize);
        for row in 0..rows {
            for column in 0..columns.next_multiple_of(PANEL) {
                let panel = call.b.cast::<T>().add(column / PANEL * taps * depth * PANEL);
                let mut sum = Sum::default();
                for k in 0..taps * depth {
                    let offset = *call.offsets.add(k / depth * rows + row);
                    let within = if depthwise { column } else { k % depth };
                    let a = if offset == ZERO_ROW || (depthwise && column >= columns) {
                        T::default()
                    } else {
                        *call.a.cast::<T>().wrapping_offset(offset as isize).add(within)
                    };
                    let b = *panel.add((k / group * PANEL + column % PANEL) * group + k % group);
                    sum = add(sum, a, b);
                }
                call.c.cast::<Sum>().add(row * call.c_stride as usize + column).write(sum);
            }
        }
    }
}

unsafe extern "C" fn product_f32(call: *const TileCall) {
    // SAFETY: the caller passes a valid call.
    unsafe { contract(call, 1, false, |sum: f32, a: f32, b| a.mul_add(b, sum)) }
}

unsafe extern "C" fn product_i16(call: *const TileCall) {
    let add = |sum: i32, a: i16, b: i16| sum.wrapping_add(i32::from(a) * i32::from(b));
    // SAFETY: the caller passes a valid call.
    unsafe { contract(call, 2, false, add) }
}

unsafe extern "C" fn depthwise_f32(call: *const TileCall) {
    // SAFETY: the caller passes a valid call.
    unsafe { contract(call, 1, true, |sum: f32, a: f32, b| a.mul_add(b, sum)) }
}

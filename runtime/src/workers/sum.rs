//! Adding up contributions that are only bytes.

use bytemuck::{Pod, bytes_of, pod_read_unaligned};
use pdc_format::DType;

pub(super) fn adds(dtype: DType) -> bool {
    matches!(dtype, DType::F32 | DType::F64 | DType::I32 | DType::I64)
}

/// Adds `term` to `sum`, element by element. The type must be one that [`adds`].
pub(super) fn add_to(dtype: DType, sum: &mut [u8], term: &[u8]) {
    match dtype {
        DType::F32 => combine(sum, term, |a: f32, b| a + b),
        DType::F64 => combine(sum, term, |a: f64, b| a + b),
        DType::I32 => combine(sum, term, i32::wrapping_add),
        _ => combine(sum, term, i64::wrapping_add),
    }
}

fn combine<T: Pod>(sum: &mut [u8], term: &[u8], add: impl Fn(T, T) -> T) {
    let size = size_of::<T>();
    for (sum, term) in sum.chunks_exact_mut(size).zip(term.chunks_exact(size)) {
        let total = add(pod_read_unaligned(sum), pod_read_unaligned(term));
        sum.copy_from_slice(bytes_of(&total));
    }
}

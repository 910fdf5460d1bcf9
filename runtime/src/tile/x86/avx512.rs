//! AVX-512, with or without VNNI.

use std::arch::asm;
use std::arch::x86_64::*;

use pdc_format::CpuLevel;

use crate::tile::block::{Kernel, RegisterTile};
use crate::tile::simd::{Simd, Work};

/// Thirty-two registers of sixteen lanes.
pub(in crate::tile) struct Avx512;

impl Simd for Avx512 {
    type Vector = __m512;
    type Line = [__m512; 1];

    const LANES: usize = 16;
    const SUMS: usize = 24;
    const DOT_U8: bool = true;
    const ASSUMES_DOT: bool = true;
    const PAIRS_BYTES: bool = true;

    fn is_available() -> bool {
        is_x86_feature_detected!("avx512f")
            && is_x86_feature_detected!("avx512bw")
            && CpuLevel::allows("avx512bw")
    }

    fn has_dot() -> bool {
        is_x86_feature_detected!("avx512vnni") && CpuLevel::allows("avx512vnni")
    }

    #[inline(never)]
    #[target_feature(enable = "avx512f,avx512bw")]
    unsafe fn compute<K: Kernel, const ROWS: usize, const PANELS: usize>(tile: &RegisterTile) {
        // SAFETY: passed on from the caller.
        unsafe { K::compute::<Self, ROWS, PANELS>(tile) }
    }

    #[inline(always)]
    unsafe fn zeros() -> Self::Line {
        // SAFETY: passed on from the caller.
        unsafe { [_mm512_setzero_ps()] }
    }

    #[inline(always)]
    unsafe fn load(from: *const u8) -> __m512 {
        // SAFETY: passed on from the caller.
        unsafe { _mm512_loadu_ps(from.cast()) }
    }

    #[inline(always)]
    unsafe fn load_first(from: *const u8, words: usize) -> __m512 {
        // SAFETY: passed on from the caller.
        unsafe { _mm512_maskz_loadu_ps(first_of_16(words), from.cast()) }
    }

    #[inline(always)]
    unsafe fn load_f16(from: *const u8) -> __m512 {
        // SAFETY: passed on from the caller.
        unsafe { _mm512_cvtph_ps(_mm256_loadu_si256(from.cast())) }
    }

    #[inline(always)]
    unsafe fn load_i8(from: *const u8) -> __m512 {
        // SAFETY: passed on from the caller.
        unsafe { _mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(_mm_loadu_si128(from.cast()))) }
    }

    #[inline(always)]
    unsafe fn splat(from: *const u8) -> __m512 {
        // SAFETY: passed on from the caller.
        unsafe { _mm512_set1_ps(from.cast::<f32>().read_unaligned()) }
    }

    #[inline(always)]
    unsafe fn store(to: *mut u8, vector: __m512) {
        // SAFETY: passed on from the caller.
        unsafe { _mm512_storeu_ps(to.cast(), vector) }
    }

    #[inline(always)]
    unsafe fn add_f32(sum: __m512, a: __m512, b: __m512) -> __m512 {
        // SAFETY: passed on from the caller.
        unsafe { _mm512_fmadd_ps(a, b, sum) }
    }

    #[inline(always)]
    unsafe fn store_f16(to: *mut u8, vector: __m512) {
        // SAFETY: passed on from the caller.
        unsafe {
            _mm256_storeu_si256(to.cast(), _mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(vector))
        }
    }

    #[inline(always)]
    unsafe fn splat_f64(from: *const u8) -> __m512 {
        // SAFETY: passed on from the caller.
        unsafe { _mm512_castpd_ps(_mm512_set1_pd(from.cast::<f64>().read_unaligned())) }
    }

    #[inline(always)]
    unsafe fn add_f64(sum: __m512, a: __m512, b: __m512) -> __m512 {
        // SAFETY: passed on from the caller.
        unsafe {
            let sum = _mm512_castps_pd(sum);
            _mm512_castpd_ps(_mm512_fmadd_pd(_mm512_castps_pd(a), _mm512_castps_pd(b), sum))
        }
    }

    #[inline(always)]
    unsafe fn add_i16(sum: __m512, a: __m512, b: __m512) -> __m512 {
        // SAFETY: passed on from the caller.
        unsafe {
            let products = _mm512_madd_epi16(_mm512_castps_si512(a), _mm512_castps_si512(b));
            _mm512_castsi512_ps(_mm512_add_epi32(_mm512_castps_si512(sum), products))
        }
    }

    #[inline]
    #[target_feature(enable = "avx512f")]
    unsafe fn dot_i16(mut sum: __m512, a: __m512, b: __m512) -> __m512 {
        // SAFETY: the caller has checked that the CPU has the instruction.
        unsafe {
            asm!("vpdpwssd {}, {}, {}", inout(zmm_reg) sum, in(zmm_reg) a, in(zmm_reg) b, options(pure, nomem, nostack, preserves_flags));
        }
        sum
    }

    #[inline]
    #[target_feature(enable = "avx512f")]
    unsafe fn dot_bytes<const SIGNED: bool>(mut sum: __m512, a: __m512, b: __m512) -> __m512 {
        // SAFETY: the caller has checked that the CPU has the instruction.
        unsafe {
            asm!("vpdpbusd {}, {}, {}", inout(zmm_reg) sum, in(zmm_reg) a, in(zmm_reg) b, options(pure, nomem, nostack, preserves_flags));
        }
        sum
    }

    #[inline(never)]
    #[target_feature(enable = "avx512f,avx512bw")]
    unsafe fn run<W: Work>(work: &W) {
        // SAFETY: passed on from the caller.
        unsafe { work.run::<Self>() }
    }

    #[inline(always)]
    unsafe fn load_u8(from: *const u8) -> __m512 {
        // SAFETY: passed on from the caller.
        unsafe { _mm512_cvtepi32_ps(_mm512_cvtepu8_epi32(_mm_loadu_si128(from.cast()))) }
    }

    #[inline(always)]
    unsafe fn store_bytes(to: *mut u8, vector: __m512) {
        // SAFETY: passed on from the caller.
        unsafe { _mm_storeu_si128(to.cast(), _mm512_cvtepi32_epi8(_mm512_castps_si512(vector))) }
    }

    #[inline(always)]
    unsafe fn constant(word: u32) -> __m512 {
        // SAFETY: passed on from the caller.
        unsafe { _mm512_castsi512_ps(_mm512_set1_epi32(word as i32)) }
    }

    #[inline(always)]
    unsafe fn and(a: __m512, b: __m512) -> __m512 {
        // SAFETY: passed on from the caller.
        unsafe {
            _mm512_castsi512_ps(_mm512_and_si512(_mm512_castps_si512(a), _mm512_castps_si512(b)))
        }
    }

    #[inline(always)]
    unsafe fn shift_right(vector: __m512, bits: u32) -> __m512 {
        // SAFETY: passed on from the caller.
        unsafe {
            _mm512_castsi512_ps(_mm512_srl_epi32(
                _mm512_castps_si512(vector),
                _mm_cvtsi32_si128(bits as i32),
            ))
        }
    }

    #[inline(always)]
    unsafe fn to_f32(vector: __m512) -> __m512 {
        // SAFETY: passed on from the caller.
        unsafe { _mm512_cvtepi32_ps(_mm512_castps_si512(vector)) }
    }

    #[inline(always)]
    unsafe fn to_i32(vector: __m512) -> __m512 {
        // SAFETY: passed on from the caller.
        unsafe { _mm512_castsi512_ps(_mm512_cvtps_epi32(vector)) }
    }

    #[inline(always)]
    unsafe fn mul_f32(a: __m512, b: __m512) -> __m512 {
        // SAFETY: passed on from the caller.
        unsafe { _mm512_mul_ps(a, b) }
    }

    #[inline(always)]
    unsafe fn max_i32(a: __m512, b: __m512) -> __m512 {
        // SAFETY: passed on from the caller.
        unsafe {
            _mm512_castsi512_ps(_mm512_max_epi32(_mm512_castps_si512(a), _mm512_castps_si512(b)))
        }
    }

    #[inline(always)]
    unsafe fn sum_i32(a: __m512, b: __m512) -> __m512 {
        // SAFETY: passed on from the caller.
        unsafe {
            _mm512_castsi512_ps(_mm512_add_epi32(_mm512_castps_si512(a), _mm512_castps_si512(b)))
        }
    }

    #[inline(always)]
    unsafe fn sum_i16(a: __m512, b: __m512) -> __m512 {
        // SAFETY: passed on from the caller.
        unsafe {
            _mm512_castsi512_ps(_mm512_add_epi16(_mm512_castps_si512(a), _mm512_castps_si512(b)))
        }
    }

    #[inline(always)]
    unsafe fn pair_bytes(unsigned: __m512, signed: __m512) -> __m512 {
        // SAFETY: passed on from the caller.
        unsafe {
            _mm512_castsi512_ps(_mm512_maddubs_epi16(
                _mm512_castps_si512(unsigned),
                _mm512_castps_si512(signed),
            ))
        }
    }

    #[inline(always)]
    unsafe fn greatest_i32(vector: __m512) -> i32 {
        // SAFETY: passed on from the caller.
        unsafe { _mm512_reduce_max_epi32(_mm512_castps_si512(vector)) }
    }

    #[inline(always)]
    unsafe fn total_i32(vector: __m512) -> i32 {
        // SAFETY: passed on from the caller.
        unsafe { _mm512_reduce_add_epi32(_mm512_castps_si512(vector)) }
    }

    #[inline]
    #[target_feature(enable = "avx512f")]
    unsafe fn pin(mut vector: __m512) -> __m512 {
        // SAFETY: there is no instruction.
        unsafe {
            asm!("/* {} */", inout(zmm_reg) vector, options(nomem, nostack, preserves_flags));
        }
        vector
    }

    #[inline(always)]
    unsafe fn xor(a: __m512, b: __m512) -> __m512 {
        // SAFETY: passed on from the caller.
        unsafe {
            _mm512_castsi512_ps(_mm512_xor_si512(_mm512_castps_si512(a), _mm512_castps_si512(b)))
        }
    }

    #[inline(always)]
    unsafe fn mul_i32(a: __m512, b: __m512) -> __m512 {
        // SAFETY: passed on from the caller.
        unsafe {
            _mm512_castsi512_ps(_mm512_mullo_epi32(_mm512_castps_si512(a), _mm512_castps_si512(b)))
        }
    }

    #[inline(always)]
    unsafe fn min_i32(a: __m512, b: __m512) -> __m512 {
        // SAFETY: passed on from the caller.
        unsafe {
            _mm512_castsi512_ps(_mm512_min_epi32(_mm512_castps_si512(a), _mm512_castps_si512(b)))
        }
    }

    #[inline(always)]
    unsafe fn sum_f32(a: __m512, b: __m512) -> __m512 {
        // SAFETY: passed on from the caller.
        unsafe { _mm512_add_ps(a, b) }
    }

    #[inline(always)]
    unsafe fn div_f32(a: __m512, b: __m512) -> __m512 {
        // SAFETY: passed on from the caller.
        unsafe { _mm512_div_ps(a, b) }
    }

    #[inline(always)]
    unsafe fn even_i8(bytes: __m512) -> __m512 {
        // SAFETY: passed on from the caller.
        unsafe {
            Self::odd_i8(_mm512_castsi512_ps(_mm512_slli_epi16::<8>(_mm512_castps_si512(bytes))))
        }
    }

    #[inline(always)]
    unsafe fn odd_i8(bytes: __m512) -> __m512 {
        // SAFETY: passed on from the caller.
        unsafe { _mm512_castsi512_ps(_mm512_srai_epi16::<8>(_mm512_castps_si512(bytes))) }
    }

    #[inline(always)]
    unsafe fn zip_8(a: __m512, b: __m512) -> [__m512; 2] {
        // SAFETY: passed on from the caller.
        unsafe {
            let a = _mm512_castps_si512(a);
            let b = _mm512_castps_si512(b);
            [
                _mm512_castsi512_ps(_mm512_unpacklo_epi8(a, b)),
                _mm512_castsi512_ps(_mm512_unpackhi_epi8(a, b)),
            ]
        }
    }

    #[inline(always)]
    unsafe fn zip_16(a: __m512, b: __m512) -> [__m512; 2] {
        // SAFETY: passed on from the caller.
        unsafe {
            let a = _mm512_castps_si512(a);
            let b = _mm512_castps_si512(b);
            [
                _mm512_castsi512_ps(_mm512_unpacklo_epi16(a, b)),
                _mm512_castsi512_ps(_mm512_unpackhi_epi16(a, b)),
            ]
        }
    }

    #[inline(always)]
    unsafe fn zip_32(a: __m512, b: __m512) -> [__m512; 2] {
        // SAFETY: passed on from the caller.
        unsafe { [_mm512_unpacklo_ps(a, b), _mm512_unpackhi_ps(a, b)] }
    }

    #[inline(always)]
    unsafe fn load_quarters(from: [*const u8; 4]) -> __m512 {
        // SAFETY: passed on from the caller.
        unsafe {
            let one = _mm512_broadcast_f32x4(_mm_loadu_ps(from[0].cast()));
            let two = _mm512_insertf32x4::<1>(one, _mm_loadu_ps(from[1].cast()));
            let three = _mm512_insertf32x4::<2>(two, _mm_loadu_ps(from[2].cast()));
            _mm512_insertf32x4::<3>(three, _mm_loadu_ps(from[3].cast()))
        }
    }

    #[inline(always)]
    unsafe fn narrow([a, b, c, d]: [__m512; 4], zero: __m512) -> __m512 {
        // SAFETY: passed on from the caller.
        unsafe {
            let zero = _mm512_castps_si512(zero);
            let first = _mm512_packs_epi32(_mm512_castps_si512(a), _mm512_castps_si512(b));
            let second = _mm512_packs_epi32(_mm512_castps_si512(c), _mm512_castps_si512(d));
            let first = _mm512_adds_epi16(first, zero);
            let second = _mm512_adds_epi16(second, zero);
            _mm512_castsi512_ps(_mm512_packus_epi16(first, second))
        }
    }

    #[inline(always)]
    unsafe fn order_narrowed(bytes: __m512) -> __m512 {
        // SAFETY: passed on from the caller.
        unsafe {
            let sources = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
            _mm512_permutexvar_ps(sources, bytes)
        }
    }

    #[inline(always)]
    unsafe fn clamp_u8(bytes: __m512, low: __m512, high: __m512) -> __m512 {
        // SAFETY: passed on from the caller.
        unsafe {
            let raised = _mm512_max_epu8(_mm512_castps_si512(bytes), _mm512_castps_si512(low));
            _mm512_castsi512_ps(_mm512_min_epu8(raised, _mm512_castps_si512(high)))
        }
    }

    #[inline(always)]
    unsafe fn look_up(table: *const u8, bytes: __m512) -> __m512 {
        // SAFETY: passed on from the caller.
        unsafe {
            let bytes = _mm512_castps_si512(bytes);
            let within = _mm512_and_si512(bytes, _mm512_set1_epi8(15));
            let part_start = _mm512_xor_si512(bytes, within);
            let mut picked = within;
            for start in (0..256).step_by(16) {
                let entries = _mm512_broadcast_i32x4(_mm_loadu_si128(table.add(start).cast()));
                let is_here = _mm512_cmpeq_epi8_mask(part_start, _mm512_set1_epi8(start as i8));
                picked = _mm512_mask_shuffle_epi8(picked, is_here, entries, within);
            }
            _mm512_castsi512_ps(picked)
        }
    }

    #[inline(always)]
    unsafe fn store_first(to: *mut u8, vector: __m512, words: usize) {
        // SAFETY: passed on from the caller.
        unsafe { _mm512_mask_storeu_ps(to.cast(), first_of_16(words), vector) }
    }

    #[inline(always)]
    unsafe fn or(a: __m512, b: __m512) -> __m512 {
        // SAFETY: passed on from the caller.
        unsafe {
            _mm512_castsi512_ps(_mm512_or_si512(_mm512_castps_si512(a), _mm512_castps_si512(b)))
        }
    }

    #[inline(always)]
    unsafe fn shift_left(vector: __m512, bits: u32) -> __m512 {
        // SAFETY: passed on from the caller.
        unsafe {
            _mm512_castsi512_ps(_mm512_sll_epi32(
                _mm512_castps_si512(vector),
                _mm_cvtsi32_si128(bits as i32),
            ))
        }
    }

    #[inline(always)]
    unsafe fn difference_f32(a: __m512, b: __m512) -> __m512 {
        // SAFETY: passed on from the caller.
        unsafe { _mm512_sub_ps(a, b) }
    }

    #[inline(always)]
    unsafe fn min_f32(a: __m512, b: __m512) -> __m512 {
        // SAFETY: passed on from the caller.
        unsafe { _mm512_min_ps(a, b) }
    }

    #[inline(always)]
    unsafe fn max_f32(a: __m512, b: __m512) -> __m512 {
        // SAFETY: passed on from the caller.
        unsafe { _mm512_max_ps(a, b) }
    }

    #[inline(always)]
    unsafe fn if_negative(x: __m512, then: __m512, otherwise: __m512) -> __m512 {
        // SAFETY: passed on from the caller.
        unsafe {
            _mm512_mask_blend_ps(
                _mm512_cmp_ps_mask::<_CMP_LT_OQ>(x, _mm512_setzero_ps()),
                otherwise,
                then,
            )
        }
    }

    #[inline(always)]
    unsafe fn swap_lanes(vector: __m512, distance: usize) -> __m512 {
        // SAFETY: passed on from the caller.
        unsafe {
            let lanes = _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
            let sources = _mm512_xor_si512(lanes, _mm512_set1_epi32(distance as i32));
            _mm512_permutexvar_ps(sources, vector)
        }
    }

    #[inline(always)]
    unsafe fn prefetch(address: *const u8) {
        // SAFETY: passed on from the caller.
        unsafe { _mm_prefetch::<_MM_HINT_T1>(address.cast()) }
    }

    #[inline(always)]
    unsafe fn prefetch_near(address: *const u8) {
        // SAFETY: passed on from the caller.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }
    }
}

#[inline(always)]
fn first_of_16(lanes: usize) -> __mmask16 {
    ((1_u32 << lanes.min(16)) - 1) as __mmask16
}

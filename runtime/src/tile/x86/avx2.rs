//! AVX2, with or without AVX-VNNI.

use std::arch::asm;
use std::arch::x86_64::*;

use pdc_format::CpuLevel;

use crate::tile::block::{Kernel, RegisterTile};
use crate::tile::simd::{Simd, Work};

/// Sixteen registers of eight lanes, with fused multiply-add.
pub(in crate::tile) struct Avx2;

impl Simd for Avx2 {
    type Vector = __m256;
    type Line = [__m256; 2];

    const LANES: usize = 8;
    const SUMS: usize = 12;
    const DOT_U8: bool = true;
    const PAIRS_BYTES: bool = true;

    fn is_available() -> bool {
        is_x86_feature_detected!("avx2")
            && CpuLevel::allows("avx2")
            && is_x86_feature_detected!("fma")
            && is_x86_feature_detected!("f16c")
    }

    fn has_dot() -> bool {
        is_x86_feature_detected!("avxvnni") && CpuLevel::allows("avxvnni")
    }

    #[inline(never)]
    #[target_feature(enable = "avx2,fma,f16c")]
    unsafe fn compute<K: Kernel, const ROWS: usize, const PANELS: usize>(tile: &RegisterTile) {
        // SAFETY: passed on from the caller.
        unsafe { K::compute::<Self, ROWS, PANELS>(tile) }
    }

    #[inline(always)]
    unsafe fn zeros() -> Self::Line {
        // SAFETY: passed on from the caller.
        unsafe { [_mm256_setzero_ps(); 2] }
    }

    #[inline(always)]
    unsafe fn load(from: *const u8) -> __m256 {
        // SAFETY: passed on from the caller.
        unsafe { _mm256_loadu_ps(from.cast()) }
    }

    #[inline(always)]
    unsafe fn load_first(from: *const u8, words: usize) -> __m256 {
        // SAFETY: passed on from the caller.
        unsafe { _mm256_maskload_ps(from.cast(), first_of_8(words)) }
    }

    #[inline(always)]
    unsafe fn load_f16(from: *const u8) -> __m256 {
        // SAFETY: passed on from the caller.
        unsafe { _mm256_cvtph_ps(_mm_loadu_si128(from.cast())) }
    }

    #[inline(always)]
    unsafe fn load_i8(from: *const u8) -> __m256 {
        // SAFETY: passed on from the caller.
        unsafe { _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadl_epi64(from.cast()))) }
    }

    #[inline(always)]
    unsafe fn splat(from: *const u8) -> __m256 {
        // SAFETY: passed on from the caller.
        unsafe { _mm256_set1_ps(from.cast::<f32>().read_unaligned()) }
    }

    #[inline(always)]
    unsafe fn store(to: *mut u8, vector: __m256) {
        // SAFETY: passed on from the caller.
        unsafe { _mm256_storeu_ps(to.cast(), vector) }
    }

    #[inline(always)]
    unsafe fn add_f32(sum: __m256, a: __m256, b: __m256) -> __m256 {
        // SAFETY: passed on from the caller.
        unsafe { _mm256_fmadd_ps(a, b, sum) }
    }

    #[inline(always)]
    unsafe fn store_f16(to: *mut u8, vector: __m256) {
        // SAFETY: passed on from the caller.
        unsafe { _mm_storeu_si128(to.cast(), _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(vector)) }
    }

    #[inline(always)]
    unsafe fn splat_f64(from: *const u8) -> __m256 {
        // SAFETY: passed on from the caller.
        unsafe { _mm256_castpd_ps(_mm256_set1_pd(from.cast::<f64>().read_unaligned())) }
    }

    #[inline(always)]
    unsafe fn add_f64(sum: __m256, a: __m256, b: __m256) -> __m256 {
        // SAFETY: passed on from the caller.
        unsafe {
            let sum = _mm256_castps_pd(sum);
            _mm256_castpd_ps(_mm256_fmadd_pd(_mm256_castps_pd(a), _mm256_castps_pd(b), sum))
        }
    }

    #[inline(always)]
    unsafe fn add_i16(sum: __m256, a: __m256, b: __m256) -> __m256 {
        // SAFETY: passed on from the caller.
        unsafe {
            let products = _mm256_madd_epi16(_mm256_castps_si256(a), _mm256_castps_si256(b));
            _mm256_castsi256_ps(_mm256_add_epi32(_mm256_castps_si256(sum), products))
        }
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    unsafe fn dot_i16(mut sum: __m256, a: __m256, b: __m256) -> __m256 {
        // SAFETY: the caller has checked that the CPU has the instruction.
        unsafe {
            asm!("{{vex}} vpdpwssd {}, {}, {}", inout(ymm_reg) sum, in(ymm_reg) a, in(ymm_reg) b, options(pure, nomem, nostack, preserves_flags));
        }
        sum
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    unsafe fn dot_bytes<const SIGNED: bool>(mut sum: __m256, a: __m256, b: __m256) -> __m256 {
        // SAFETY: the caller has checked that the CPU has the instruction.
        unsafe {
            asm!("{{vex}} vpdpbusd {}, {}, {}", inout(ymm_reg) sum, in(ymm_reg) a, in(ymm_reg) b, options(pure, nomem, nostack, preserves_flags));
        }
        sum
    }

    #[inline(never)]
    #[target_feature(enable = "avx2,fma,f16c")]
    unsafe fn run<W: Work>(work: &W) {
        // SAFETY: passed on from the caller.
        unsafe { work.run::<Self>() }
    }

    #[inline(always)]
    unsafe fn load_u8(from: *const u8) -> __m256 {
        // SAFETY: passed on from the caller.
        unsafe { _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_loadl_epi64(from.cast()))) }
    }

    #[inline(always)]
    unsafe fn store_bytes(to: *mut u8, vector: __m256) {
        // SAFETY: passed on from the caller.
        unsafe {
            let lanes = _mm256_castps_si256(vector);
            let halves = _mm_packs_epi32(
                _mm256_castsi256_si128(lanes),
                _mm256_extracti128_si256::<1>(lanes),
            );
            _mm_storel_epi64(to.cast(), _mm_packs_epi16(halves, halves))
        }
    }

    #[inline(always)]
    unsafe fn constant(word: u32) -> __m256 {
        // SAFETY: passed on from the caller.
        unsafe { _mm256_castsi256_ps(_mm256_set1_epi32(word as i32)) }
    }

    #[inline(always)]
    unsafe fn and(a: __m256, b: __m256) -> __m256 {
        // SAFETY: passed on from the caller.
        unsafe {
            _mm256_castsi256_ps(_mm256_and_si256(_mm256_castps_si256(a), _mm256_castps_si256(b)))
        }
    }

    #[inline(always)]
    unsafe fn shift_right(vector: __m256, bits: u32) -> __m256 {
        // SAFETY: passed on from the caller.
        unsafe {
            _mm256_castsi256_ps(_mm256_srl_epi32(
                _mm256_castps_si256(vector),
                _mm_cvtsi32_si128(bits as i32),
            ))
        }
    }

    #[inline(always)]
    unsafe fn to_f32(vector: __m256) -> __m256 {
        // SAFETY: passed on from the caller.
        unsafe { _mm256_cvtepi32_ps(_mm256_castps_si256(vector)) }
    }

    #[inline(always)]
    unsafe fn to_i32(vector: __m256) -> __m256 {
        // SAFETY: passed on from the caller.
        unsafe { _mm256_castsi256_ps(_mm256_cvtps_epi32(vector)) }
    }

    #[inline(always)]
    unsafe fn mul_f32(a: __m256, b: __m256) -> __m256 {
        // SAFETY: passed on from the caller.
        unsafe { _mm256_mul_ps(a, b) }
    }

    #[inline(always)]
    unsafe fn max_i32(a: __m256, b: __m256) -> __m256 {
        // SAFETY: passed on from the caller.
        unsafe {
            _mm256_castsi256_ps(_mm256_max_epi32(_mm256_castps_si256(a), _mm256_castps_si256(b)))
        }
    }

    #[inline(always)]
    unsafe fn sum_i32(a: __m256, b: __m256) -> __m256 {
        // SAFETY: passed on from the caller.
        unsafe {
            _mm256_castsi256_ps(_mm256_add_epi32(_mm256_castps_si256(a), _mm256_castps_si256(b)))
        }
    }

    #[inline(always)]
    unsafe fn sum_i16(a: __m256, b: __m256) -> __m256 {
        // SAFETY: passed on from the caller.
        unsafe {
            _mm256_castsi256_ps(_mm256_add_epi16(_mm256_castps_si256(a), _mm256_castps_si256(b)))
        }
    }

    #[inline(always)]
    unsafe fn pair_bytes(unsigned: __m256, signed: __m256) -> __m256 {
        // SAFETY: passed on from the caller.
        unsafe {
            _mm256_castsi256_ps(_mm256_maddubs_epi16(
                _mm256_castps_si256(unsigned),
                _mm256_castps_si256(signed),
            ))
        }
    }

    #[inline(always)]
    unsafe fn greatest_i32(vector: __m256) -> i32 {
        // SAFETY: passed on from the caller.
        unsafe {
            let lanes = _mm256_castps_si256(vector);
            let four =
                _mm_max_epi32(_mm256_castsi256_si128(lanes), _mm256_extracti128_si256::<1>(lanes));
            let two = _mm_max_epi32(four, _mm_shuffle_epi32::<0b1110>(four));
            _mm_cvtsi128_si32(_mm_max_epi32(two, _mm_shuffle_epi32::<1>(two)))
        }
    }

    #[inline(always)]
    unsafe fn total_i32(vector: __m256) -> i32 {
        // SAFETY: passed on from the caller.
        unsafe {
            let lanes = _mm256_castps_si256(vector);
            let four =
                _mm_add_epi32(_mm256_castsi256_si128(lanes), _mm256_extracti128_si256::<1>(lanes));
            let two = _mm_add_epi32(four, _mm_shuffle_epi32::<0b1110>(four));
            _mm_cvtsi128_si32(_mm_add_epi32(two, _mm_shuffle_epi32::<1>(two)))
        }
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    unsafe fn pin(mut vector: __m256) -> __m256 {
        // SAFETY: there is no instruction.
        unsafe {
            asm!("/* {} */", inout(ymm_reg) vector, options(nomem, nostack, preserves_flags));
        }
        vector
    }

    #[inline(always)]
    unsafe fn xor(a: __m256, b: __m256) -> __m256 {
        // SAFETY: passed on from the caller.
        unsafe {
            _mm256_castsi256_ps(_mm256_xor_si256(_mm256_castps_si256(a), _mm256_castps_si256(b)))
        }
    }

    #[inline(always)]
    unsafe fn mul_i32(a: __m256, b: __m256) -> __m256 {
        // SAFETY: passed on from the caller.
        unsafe {
            _mm256_castsi256_ps(_mm256_mullo_epi32(_mm256_castps_si256(a), _mm256_castps_si256(b)))
        }
    }

    #[inline(always)]
    unsafe fn min_i32(a: __m256, b: __m256) -> __m256 {
        // SAFETY: passed on from the caller.
        unsafe {
            _mm256_castsi256_ps(_mm256_min_epi32(_mm256_castps_si256(a), _mm256_castps_si256(b)))
        }
    }

    #[inline(always)]
    unsafe fn sum_f32(a: __m256, b: __m256) -> __m256 {
        // SAFETY: passed on from the caller.
        unsafe { _mm256_add_ps(a, b) }
    }

    #[inline(always)]
    unsafe fn div_f32(a: __m256, b: __m256) -> __m256 {
        // SAFETY: passed on from the caller.
        unsafe { _mm256_div_ps(a, b) }
    }

    #[inline(always)]
    unsafe fn even_i8(bytes: __m256) -> __m256 {
        // SAFETY: passed on from the caller.
        unsafe {
            Self::odd_i8(_mm256_castsi256_ps(_mm256_slli_epi16::<8>(_mm256_castps_si256(bytes))))
        }
    }

    #[inline(always)]
    unsafe fn odd_i8(bytes: __m256) -> __m256 {
        // SAFETY: passed on from the caller.
        unsafe { _mm256_castsi256_ps(_mm256_srai_epi16::<8>(_mm256_castps_si256(bytes))) }
    }

    #[inline(always)]
    unsafe fn zip_8(a: __m256, b: __m256) -> [__m256; 2] {
        // SAFETY: passed on from the caller.
        unsafe {
            let a = _mm256_castps_si256(a);
            let b = _mm256_castps_si256(b);
            [
                _mm256_castsi256_ps(_mm256_unpacklo_epi8(a, b)),
                _mm256_castsi256_ps(_mm256_unpackhi_epi8(a, b)),
            ]
        }
    }

    #[inline(always)]
    unsafe fn zip_16(a: __m256, b: __m256) -> [__m256; 2] {
        // SAFETY: passed on from the caller.
        unsafe {
            let a = _mm256_castps_si256(a);
            let b = _mm256_castps_si256(b);
            [
                _mm256_castsi256_ps(_mm256_unpacklo_epi16(a, b)),
                _mm256_castsi256_ps(_mm256_unpackhi_epi16(a, b)),
            ]
        }
    }

    #[inline(always)]
    unsafe fn zip_32(a: __m256, b: __m256) -> [__m256; 2] {
        // SAFETY: passed on from the caller.
        unsafe { [_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b)] }
    }

    #[inline(always)]
    unsafe fn load_quarters(from: [*const u8; 4]) -> __m256 {
        // SAFETY: passed on from the caller.
        unsafe { _mm256_loadu2_m128(from[1].cast(), from[0].cast()) }
    }

    #[inline(always)]
    unsafe fn narrow([a, b, c, d]: [__m256; 4], zero: __m256) -> __m256 {
        // SAFETY: passed on from the caller.
        unsafe {
            let zero = _mm256_castps_si256(zero);
            let first = _mm256_packs_epi32(_mm256_castps_si256(a), _mm256_castps_si256(b));
            let second = _mm256_packs_epi32(_mm256_castps_si256(c), _mm256_castps_si256(d));
            let first = _mm256_adds_epi16(first, zero);
            let second = _mm256_adds_epi16(second, zero);
            _mm256_castsi256_ps(_mm256_packus_epi16(first, second))
        }
    }

    #[inline(always)]
    unsafe fn order_narrowed(bytes: __m256) -> __m256 {
        // SAFETY: passed on from the caller.
        unsafe { _mm256_permutevar8x32_ps(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)) }
    }

    #[inline(always)]
    unsafe fn clamp_u8(bytes: __m256, low: __m256, high: __m256) -> __m256 {
        // SAFETY: passed on from the caller.
        unsafe {
            let raised = _mm256_max_epu8(_mm256_castps_si256(bytes), _mm256_castps_si256(low));
            _mm256_castsi256_ps(_mm256_min_epu8(raised, _mm256_castps_si256(high)))
        }
    }

    #[inline(always)]
    unsafe fn look_up(table: *const u8, bytes: __m256) -> __m256 {
        // SAFETY: passed on from the caller.
        unsafe {
            let bytes = _mm256_castps_si256(bytes);
            let within = _mm256_and_si256(bytes, _mm256_set1_epi8(15));
            let mut picks = [within; 16];
            for (part, pick) in picks.iter_mut().enumerate() {
                let entries =
                    _mm256_broadcastsi128_si256(_mm_loadu_si128(table.add(16 * part).cast()));
                *pick = _mm256_shuffle_epi8(entries, within);
            }
            // Each of the upper four bits in turn moves to the top, and halves the candidates.
            let mut chooser = bytes;
            for half in [8, 4, 2, 1] {
                for part in 0..half {
                    picks[part] = _mm256_blendv_epi8(picks[part], picks[part + half], chooser);
                }
                chooser = _mm256_add_epi8(chooser, chooser);
            }
            _mm256_castsi256_ps(picks[0])
        }
    }

    #[inline(always)]
    unsafe fn store_first(to: *mut u8, vector: __m256, words: usize) {
        // SAFETY: passed on from the caller.
        unsafe { _mm256_maskstore_ps(to.cast(), first_of_8(words), vector) }
    }

    #[inline(always)]
    unsafe fn or(a: __m256, b: __m256) -> __m256 {
        // SAFETY: passed on from the caller.
        unsafe {
            _mm256_castsi256_ps(_mm256_or_si256(_mm256_castps_si256(a), _mm256_castps_si256(b)))
        }
    }

    #[inline(always)]
    unsafe fn shift_left(vector: __m256, bits: u32) -> __m256 {
        // SAFETY: passed on from the caller.
        unsafe {
            _mm256_castsi256_ps(_mm256_sll_epi32(
                _mm256_castps_si256(vector),
                _mm_cvtsi32_si128(bits as i32),
            ))
        }
    }

    #[inline(always)]
    unsafe fn difference_f32(a: __m256, b: __m256) -> __m256 {
        // SAFETY: passed on from the caller.
        unsafe { _mm256_sub_ps(a, b) }
    }

    #[inline(always)]
    unsafe fn min_f32(a: __m256, b: __m256) -> __m256 {
        // SAFETY: passed on from the caller.
        unsafe { _mm256_min_ps(a, b) }
    }

    #[inline(always)]
    unsafe fn max_f32(a: __m256, b: __m256) -> __m256 {
        // SAFETY: passed on from the caller.
        unsafe { _mm256_max_ps(a, b) }
    }

    #[inline(always)]
    unsafe fn if_negative(x: __m256, then: __m256, otherwise: __m256) -> __m256 {
        // SAFETY: passed on from the caller.
        unsafe {
            _mm256_blendv_ps(otherwise, then, _mm256_cmp_ps::<_CMP_LT_OQ>(x, _mm256_setzero_ps()))
        }
    }

    #[inline(always)]
    unsafe fn swap_lanes(vector: __m256, distance: usize) -> __m256 {
        // SAFETY: passed on from the caller.
        unsafe {
            let lanes = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
            let sources = _mm256_xor_si256(lanes, _mm256_set1_epi32(distance as i32));
            _mm256_permutevar8x32_ps(vector, sources)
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

/// The mask that has up to so many of the first lanes.
#[inline]
#[target_feature(enable = "avx2")]
fn first_of_8(lanes: usize) -> __m256i {
    let positions = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
    _mm256_cmpgt_epi32(_mm256_set1_epi32(lanes.min(8) as i32), positions)
}

//! AVX2 and AVX-512, each with or without VNNI.
//!
//! VNNI is in assembly, so that the kernels need not be compiled both with and without it.

use std::arch::asm;
use std::arch::x86_64::*;

use super::block::{Kernel, RegisterTile};
use super::simd::Simd;

/// Sixteen registers of eight lanes, with fused multiply-add.
pub(super) struct Avx2;

impl Simd for Avx2 {
    type Vector = __m256;
    type Line = [__m256; 2];

    const LANES: usize = 8;
    const SUMS: usize = 12;
    const DOT_U8: bool = true;

    fn is_available() -> bool {
        is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("fma")
            && is_x86_feature_detected!("f16c")
    }

    fn has_dot() -> bool {
        is_x86_feature_detected!("avxvnni")
    }

    #[inline(never)]
    #[target_feature(enable = "avx2,fma,f16c")]
    unsafe fn compute<K: Kernel, const ROWS: usize, const PANELS: usize>(tile: &RegisterTile) {
        // SAFETY: passed on from the caller.
        unsafe { tile.compute::<Self, K, ROWS, PANELS>() }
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
        unsafe {
            let lanes = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
            let wanted = _mm256_cmpgt_epi32(_mm256_set1_epi32(words.min(8) as i32), lanes);
            _mm256_maskload_ps(from.cast(), wanted)
        }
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

    #[inline(always)]
    unsafe fn prefetch(address: *const u8) {
        // SAFETY: passed on from the caller.
        unsafe { _mm_prefetch::<_MM_HINT_T1>(address.cast()) }
    }
}

/// Thirty-two registers of sixteen lanes.
pub(super) struct Avx512;

impl Simd for Avx512 {
    type Vector = __m512;
    type Line = [__m512; 1];

    const LANES: usize = 16;
    const SUMS: usize = 24;
    const DOT_U8: bool = true;

    fn is_available() -> bool {
        is_x86_feature_detected!("avx512f") && is_x86_feature_detected!("avx512bw")
    }

    fn has_dot() -> bool {
        is_x86_feature_detected!("avx512vnni")
    }

    #[inline(never)]
    #[target_feature(enable = "avx512f,avx512bw")]
    unsafe fn compute<K: Kernel, const ROWS: usize, const PANELS: usize>(tile: &RegisterTile) {
        // SAFETY: passed on from the caller.
        unsafe { tile.compute::<Self, K, ROWS, PANELS>() }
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
        unsafe { _mm512_maskz_loadu_ps(((1_u32 << words.min(16)) - 1) as __mmask16, from.cast()) }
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

    #[inline(always)]
    unsafe fn prefetch(address: *const u8) {
        // SAFETY: passed on from the caller.
        unsafe { _mm_prefetch::<_MM_HINT_T1>(address.cast()) }
    }
}

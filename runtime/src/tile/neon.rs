//! Arm's Advanced SIMD, with or without its dot product.

use std::arch::aarch64::*;
use std::arch::{asm, is_aarch64_feature_detected};

use pdc_format::CpuLevel;

use super::block::{Kernel, RegisterTile};
use super::simd::{Simd, Work};

/// Thirty-two registers of four lanes.
pub(super) struct Neon;

impl Simd for Neon {
    type Vector = float32x4_t;
    type Line = [float32x4_t; 4];

    const LANES: usize = 4;
    const SUMS: usize = 24;
    const DOT_I8: bool = true;

    fn is_available() -> bool {
        is_aarch64_feature_detected!("neon")
    }

    fn has_dot() -> bool {
        is_aarch64_feature_detected!("dotprod") && CpuLevel::allows("dotprod")
    }

    #[inline(never)]
    #[target_feature(enable = "neon")]
    unsafe fn compute<K: Kernel, const ROWS: usize, const PANELS: usize>(tile: &RegisterTile) {
        // SAFETY: passed on from the caller.
        unsafe { K::compute::<Self, ROWS, PANELS>(tile) }
    }

    #[inline(always)]
    unsafe fn zeros() -> Self::Line {
        // SAFETY: passed on from the caller.
        unsafe { [vdupq_n_f32(0.0); 4] }
    }

    #[inline(always)]
    unsafe fn load(from: *const u8) -> float32x4_t {
        // SAFETY: passed on from the caller.
        unsafe { from.cast::<float32x4_t>().read_unaligned() }
    }

    #[inline(always)]
    unsafe fn load_f16(from: *const u8) -> float32x4_t {
        // SAFETY: passed on from the caller.
        unsafe { vcvt_f32_f16(from.cast::<float16x4_t>().read_unaligned()) }
    }

    #[inline(always)]
    unsafe fn load_i8(from: *const u8) -> float32x4_t {
        // SAFETY: passed on from the caller.
        unsafe {
            let bytes = vcreate_s8(from.cast::<u32>().read_unaligned().into());
            vcvtq_f32_s32(vmovl_s16(vget_low_s16(vmovl_s8(bytes))))
        }
    }

    #[inline(always)]
    unsafe fn splat(from: *const u8) -> float32x4_t {
        // SAFETY: passed on from the caller.
        unsafe { vdupq_n_f32(from.cast::<f32>().read_unaligned()) }
    }

    #[inline(always)]
    unsafe fn store(to: *mut u8, vector: float32x4_t) {
        // SAFETY: passed on from the caller.
        unsafe { to.cast::<float32x4_t>().write_unaligned(vector) }
    }

    #[inline(always)]
    unsafe fn add_f32(sum: float32x4_t, a: float32x4_t, b: float32x4_t) -> float32x4_t {
        // SAFETY: passed on from the caller.
        unsafe { vfmaq_f32(sum, a, b) }
    }

    #[inline(always)]
    unsafe fn splat_f64(from: *const u8) -> float32x4_t {
        // SAFETY: passed on from the caller.
        unsafe { vreinterpretq_f32_f64(vdupq_n_f64(from.cast::<f64>().read_unaligned())) }
    }

    #[inline(always)]
    unsafe fn add_f64(sum: float32x4_t, a: float32x4_t, b: float32x4_t) -> float32x4_t {
        // SAFETY: passed on from the caller.
        unsafe {
            let [sum, a, b] = [sum, a, b].map(|vector| vreinterpretq_f64_f32(vector));
            vreinterpretq_f32_f64(vfmaq_f64(sum, a, b))
        }
    }

    #[inline(always)]
    unsafe fn add_i16(sum: float32x4_t, a: float32x4_t, b: float32x4_t) -> float32x4_t {
        // SAFETY: passed on from the caller.
        unsafe {
            let a = vreinterpretq_s16_f32(a);
            let b = vreinterpretq_s16_f32(b);
            let low = vmull_s16(vget_low_s16(a), vget_low_s16(b));
            let products = vpaddq_s32(low, vmull_high_s16(a, b));
            vreinterpretq_f32_s32(vaddq_s32(vreinterpretq_s32_f32(sum), products))
        }
    }

    #[inline]
    #[target_feature(enable = "neon")]
    unsafe fn dot_bytes<const SIGNED: bool>(
        mut sum: float32x4_t,
        a: float32x4_t,
        b: float32x4_t,
    ) -> float32x4_t {
        // SAFETY: the caller has checked that the CPU has the instruction.
        unsafe {
            asm!(".arch_extension dotprod", "sdot {:v}.4s, {:v}.16b, {:v}.16b", inout(vreg) sum, in(vreg) a, in(vreg) b, options(pure, nomem, nostack, preserves_flags));
        }
        sum
    }

    #[inline(never)]
    #[target_feature(enable = "neon")]
    unsafe fn run<W: Work>(work: &W) {
        // SAFETY: passed on from the caller.
        unsafe { work.run::<Self>() }
    }

    #[inline(always)]
    unsafe fn load_u8(from: *const u8) -> float32x4_t {
        // SAFETY: passed on from the caller.
        unsafe {
            let bytes = vcreate_u8(from.cast::<u32>().read_unaligned().into());
            vcvtq_f32_u32(vmovl_u16(vget_low_u16(vmovl_u8(bytes))))
        }
    }

    #[inline(always)]
    unsafe fn store_bytes(to: *mut u8, vector: float32x4_t) {
        // SAFETY: passed on from the caller.
        unsafe {
            let halves = vmovn_s32(vreinterpretq_s32_f32(vector));
            let bytes = vmovn_s16(vcombine_s16(halves, halves));
            to.cast::<u32>().write_unaligned(vget_lane_u32::<0>(vreinterpret_u32_s8(bytes)))
        }
    }

    #[inline(always)]
    unsafe fn constant(word: u32) -> float32x4_t {
        // SAFETY: passed on from the caller.
        unsafe { vreinterpretq_f32_u32(vdupq_n_u32(word)) }
    }

    #[inline(always)]
    unsafe fn and(a: float32x4_t, b: float32x4_t) -> float32x4_t {
        // SAFETY: passed on from the caller.
        unsafe {
            vreinterpretq_f32_u32(vandq_u32(vreinterpretq_u32_f32(a), vreinterpretq_u32_f32(b)))
        }
    }

    #[inline(always)]
    unsafe fn shift_right(vector: float32x4_t, bits: u32) -> float32x4_t {
        // SAFETY: passed on from the caller.
        unsafe {
            vreinterpretq_f32_u32(vshlq_u32(
                vreinterpretq_u32_f32(vector),
                vdupq_n_s32(-(bits as i32)),
            ))
        }
    }

    #[inline(always)]
    unsafe fn to_f32(vector: float32x4_t) -> float32x4_t {
        // SAFETY: passed on from the caller.
        unsafe { vcvtq_f32_s32(vreinterpretq_s32_f32(vector)) }
    }

    #[inline(always)]
    unsafe fn to_i32(vector: float32x4_t) -> float32x4_t {
        // SAFETY: passed on from the caller.
        unsafe { vreinterpretq_f32_s32(vcvtnq_s32_f32(vector)) }
    }

    #[inline(always)]
    unsafe fn mul_f32(a: float32x4_t, b: float32x4_t) -> float32x4_t {
        // SAFETY: passed on from the caller.
        unsafe { vmulq_f32(a, b) }
    }

    #[inline(always)]
    unsafe fn max_i32(a: float32x4_t, b: float32x4_t) -> float32x4_t {
        // SAFETY: passed on from the caller.
        unsafe {
            vreinterpretq_f32_s32(vmaxq_s32(vreinterpretq_s32_f32(a), vreinterpretq_s32_f32(b)))
        }
    }

    #[inline(always)]
    unsafe fn sum_i32(a: float32x4_t, b: float32x4_t) -> float32x4_t {
        // SAFETY: passed on from the caller.
        unsafe {
            vreinterpretq_f32_s32(vaddq_s32(vreinterpretq_s32_f32(a), vreinterpretq_s32_f32(b)))
        }
    }

    #[inline(always)]
    unsafe fn sum_i16(a: float32x4_t, b: float32x4_t) -> float32x4_t {
        // SAFETY: passed on from the caller.
        unsafe {
            vreinterpretq_f32_s16(vaddq_s16(vreinterpretq_s16_f32(a), vreinterpretq_s16_f32(b)))
        }
    }

    #[inline(always)]
    unsafe fn pair_bytes(unsigned: float32x4_t, signed: float32x4_t) -> float32x4_t {
        // SAFETY: passed on from the caller.
        unsafe {
            let unsigned = vreinterpretq_u8_f32(unsigned);
            let signed = vreinterpretq_s8_f32(signed);
            let low = vreinterpretq_s16_u16(vmovl_u8(vget_low_u8(unsigned)));
            let high = vreinterpretq_s16_u16(vmovl_high_u8(unsigned));
            let low = vmulq_s16(low, vmovl_s8(vget_low_s8(signed)));
            let high = vmulq_s16(high, vmovl_high_s8(signed));
            vreinterpretq_f32_s16(vpaddq_s16(low, high))
        }
    }

    #[inline(always)]
    unsafe fn greatest_i32(vector: float32x4_t) -> i32 {
        // SAFETY: passed on from the caller.
        unsafe { vmaxvq_s32(vreinterpretq_s32_f32(vector)) }
    }

    #[inline(always)]
    unsafe fn total_i32(vector: float32x4_t) -> i32 {
        // SAFETY: passed on from the caller.
        unsafe { vaddvq_s32(vreinterpretq_s32_f32(vector)) }
    }

    #[inline]
    #[target_feature(enable = "neon")]
    unsafe fn pin(mut vector: float32x4_t) -> float32x4_t {
        // SAFETY: there is no instruction.
        unsafe {
            asm!("/* {:v} */", inout(vreg) vector, options(nomem, nostack, preserves_flags));
        }
        vector
    }

    #[inline(always)]
    unsafe fn xor(a: float32x4_t, b: float32x4_t) -> float32x4_t {
        // SAFETY: passed on from the caller.
        unsafe {
            vreinterpretq_f32_u32(veorq_u32(vreinterpretq_u32_f32(a), vreinterpretq_u32_f32(b)))
        }
    }

    #[inline(always)]
    unsafe fn mul_i32(a: float32x4_t, b: float32x4_t) -> float32x4_t {
        // SAFETY: passed on from the caller.
        unsafe {
            vreinterpretq_f32_s32(vmulq_s32(vreinterpretq_s32_f32(a), vreinterpretq_s32_f32(b)))
        }
    }

    #[inline(always)]
    unsafe fn min_i32(a: float32x4_t, b: float32x4_t) -> float32x4_t {
        // SAFETY: passed on from the caller.
        unsafe {
            vreinterpretq_f32_s32(vminq_s32(vreinterpretq_s32_f32(a), vreinterpretq_s32_f32(b)))
        }
    }

    #[inline(always)]
    unsafe fn sum_f32(a: float32x4_t, b: float32x4_t) -> float32x4_t {
        // SAFETY: passed on from the caller.
        unsafe { vaddq_f32(a, b) }
    }

    #[inline(always)]
    unsafe fn div_f32(a: float32x4_t, b: float32x4_t) -> float32x4_t {
        // SAFETY: passed on from the caller.
        unsafe { vdivq_f32(a, b) }
    }

    #[inline(always)]
    unsafe fn even_i8(bytes: float32x4_t) -> float32x4_t {
        // SAFETY: passed on from the caller.
        unsafe {
            Self::odd_i8(vreinterpretq_f32_s16(vshlq_n_s16::<8>(vreinterpretq_s16_f32(bytes))))
        }
    }

    #[inline(always)]
    unsafe fn odd_i8(bytes: float32x4_t) -> float32x4_t {
        // SAFETY: passed on from the caller.
        unsafe { vreinterpretq_f32_s16(vshrq_n_s16::<8>(vreinterpretq_s16_f32(bytes))) }
    }

    #[inline(always)]
    unsafe fn zip_8(a: float32x4_t, b: float32x4_t) -> [float32x4_t; 2] {
        // SAFETY: passed on from the caller.
        unsafe {
            let a = vreinterpretq_u8_f32(a);
            let b = vreinterpretq_u8_f32(b);
            [vreinterpretq_f32_u8(vzip1q_u8(a, b)), vreinterpretq_f32_u8(vzip2q_u8(a, b))]
        }
    }

    #[inline(always)]
    unsafe fn zip_16(a: float32x4_t, b: float32x4_t) -> [float32x4_t; 2] {
        // SAFETY: passed on from the caller.
        unsafe {
            let a = vreinterpretq_u16_f32(a);
            let b = vreinterpretq_u16_f32(b);
            [vreinterpretq_f32_u16(vzip1q_u16(a, b)), vreinterpretq_f32_u16(vzip2q_u16(a, b))]
        }
    }

    #[inline(always)]
    unsafe fn zip_32(a: float32x4_t, b: float32x4_t) -> [float32x4_t; 2] {
        // SAFETY: passed on from the caller.
        unsafe { [vzip1q_f32(a, b), vzip2q_f32(a, b)] }
    }

    #[inline(always)]
    unsafe fn load_quarters(from: [*const u8; 4]) -> float32x4_t {
        // SAFETY: passed on from the caller.
        unsafe { Self::load(from[0]) }
    }

    #[inline(always)]
    unsafe fn narrow(words: [float32x4_t; 4], zero: float32x4_t) -> float32x4_t {
        // SAFETY: passed on from the caller.
        unsafe {
            let [a, b, c, d] = words.map(|vector| vreinterpretq_s32_f32(vector));
            let zero = vreinterpretq_s16_f32(zero);
            let first = vqaddq_s16(vqmovn_high_s32(vqmovn_s32(a), b), zero);
            let second = vqaddq_s16(vqmovn_high_s32(vqmovn_s32(c), d), zero);
            vreinterpretq_f32_u8(vqmovun_high_s16(vqmovun_s16(first), second))
        }
    }

    #[inline(always)]
    unsafe fn order_narrowed(bytes: float32x4_t) -> float32x4_t {
        bytes
    }

    #[inline(always)]
    unsafe fn clamp_u8(bytes: float32x4_t, low: float32x4_t, high: float32x4_t) -> float32x4_t {
        // SAFETY: passed on from the caller.
        unsafe {
            let raised = vmaxq_u8(vreinterpretq_u8_f32(bytes), vreinterpretq_u8_f32(low));
            vreinterpretq_f32_u8(vminq_u8(raised, vreinterpretq_u8_f32(high)))
        }
    }

    #[inline(always)]
    unsafe fn look_up(table: *const u8, bytes: float32x4_t) -> float32x4_t {
        // SAFETY: passed on from the caller.
        unsafe {
            let bytes = vreinterpretq_u8_f32(bytes);
            let mut picked = bytes;
            // A position beyond a part's 64 entries leaves what was picked before.
            for start in [0, 64, 128, 192] {
                let within = vsubq_u8(bytes, vdupq_n_u8(start));
                picked = vqtbx4q_u8(picked, vld1q_u8_x4(table.add(start.into())), within);
            }
            vreinterpretq_f32_u8(picked)
        }
    }

    #[inline(always)]
    unsafe fn or(a: float32x4_t, b: float32x4_t) -> float32x4_t {
        // SAFETY: passed on from the caller.
        unsafe {
            vreinterpretq_f32_u32(vorrq_u32(vreinterpretq_u32_f32(a), vreinterpretq_u32_f32(b)))
        }
    }

    #[inline(always)]
    unsafe fn shift_left(vector: float32x4_t, bits: u32) -> float32x4_t {
        // SAFETY: passed on from the caller.
        unsafe {
            vreinterpretq_f32_u32(vshlq_u32(
                vreinterpretq_u32_f32(vector),
                vdupq_n_s32(bits as i32),
            ))
        }
    }

    #[inline(always)]
    unsafe fn difference_f32(a: float32x4_t, b: float32x4_t) -> float32x4_t {
        // SAFETY: passed on from the caller.
        unsafe { vsubq_f32(a, b) }
    }

    #[inline(always)]
    unsafe fn min_f32(a: float32x4_t, b: float32x4_t) -> float32x4_t {
        // SAFETY: passed on from the caller.
        unsafe { vbslq_f32(vcltq_f32(a, b), a, b) }
    }

    #[inline(always)]
    unsafe fn max_f32(a: float32x4_t, b: float32x4_t) -> float32x4_t {
        // SAFETY: passed on from the caller.
        unsafe { vbslq_f32(vcgtq_f32(a, b), a, b) }
    }

    #[inline(always)]
    unsafe fn if_negative(
        x: float32x4_t,
        then: float32x4_t,
        otherwise: float32x4_t,
    ) -> float32x4_t {
        // SAFETY: passed on from the caller.
        unsafe { vbslq_f32(vcltzq_f32(x), then, otherwise) }
    }

    #[inline(always)]
    unsafe fn swap_lanes(vector: float32x4_t, distance: usize) -> float32x4_t {
        // SAFETY: passed on from the caller.
        unsafe {
            let pairs = if distance & 2 == 0 { vector } else { vextq_f32::<2>(vector, vector) };
            if distance & 1 == 0 { pairs } else { vrev64q_f32(pairs) }
        }
    }

    #[inline(always)]
    unsafe fn prefetch(address: *const u8) {
        // SAFETY: passed on from the caller.
        unsafe {
            asm!("prfm pldl2keep, [{}]", in(reg) address.addr(), options(nomem, nostack, preserves_flags))
        }
    }
}

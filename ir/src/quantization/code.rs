//! The kinds of code, and their packing into bytes.

use super::minifloat::{Minifloat, Specials};
use super::unpacked_type;
use crate::error::ensure;
use crate::op::named_enum;
use crate::{DType, Result, Tensor};

named_enum! {
    /// How a quantised element is stored. In a graph, a code of 8 bits or fewer takes a whole byte.
    Code {
        /// An integer from 0 to 3.
        U2 "u2",
        /// An integer from -2 to 1.
        I2 "i2",
        /// An integer from 0 to 15.
        U4 "u4",
        /// An integer from -8 to 7.
        I4 "i4",
        /// A `u8`.
        U8 "u8",
        /// An `i8`.
        I8 "i8",
        /// A `u16`.
        U16 "u16",
        /// An `i16`.
        I16 "i16",
        /// An `i32`, as biases are.
        I32 "i32",
        /// A float with 4 bits of exponent and 3 of mantissa, and no infinity.
        F8E4M3 "f8e4m3",
        /// The same with half the values, and NaN in place of negative zero.
        F8E4M3Uz "f8e4m3uz",
        /// A float with 5 bits of exponent and 2 of mantissa: the top byte of an `f16`.
        F8E5M2 "f8e5m2",
        /// The same with half the values, no infinity, and NaN in place of negative zero.
        F8E5M2Uz "f8e5m2uz",
        /// A power of two, from `2^-127` to `2^127`, or NaN.
        F8E8M0 "f8e8m0",
        /// A float with 2 bits of exponent and 1 of mantissa, which is always finite.
        F4E2M1 "f4e2m1",
        /// One of the 16 quantiles of a normal distribution that bitsandbytes uses.
        Nf4 "nf4",
        /// The 4-bit float of bitsandbytes.
        BnbFp4 "bnb_fp4",
    }
}

const NF4: [f32; 16] = [
    -1.0,
    -0.696_192_8,
    -0.525_073_05,
    -0.394_917_5,
    -0.284_441_38,
    -0.184_773_43,
    -0.091_050_036,
    0.0,
    0.079_580_3,
    0.160_930_2,
    0.246_112_3,
    0.337_915_24,
    0.440_709_83,
    0.562_617,
    0.722_956_84,
    1.0,
];

/// The magnitudes of [`Code::BnbFp4`], in twelfths. Its top bit is the sign.
const BNB_FP4: [f32; 8] = [0.0, 0.0625, 8.0, 12.0, 4.0, 6.0, 2.0, 3.0];

impl Code {
    /// The code that is an integer of this type, if there is one.
    pub fn of(dtype: DType) -> Option<Code> {
        let whole = [Code::U8, Code::I8, Code::U16, Code::I16, Code::I32];
        whole.into_iter().find(|code| code.dtype() == dtype)
    }

    /// The bits that it takes when it is packed.
    pub fn bits(self) -> usize {
        match self {
            Code::U2 | Code::I2 => 2,
            Code::U4 | Code::I4 | Code::F4E2M1 | Code::Nf4 | Code::BnbFp4 => 4,
            _ => 8 * self.dtype().size(),
        }
    }

    /// The element that holds it in a graph. An integer keeps its value there.
    pub fn dtype(self) -> DType {
        match self {
            Code::I2 | Code::I4 | Code::I8 => DType::I8,
            Code::U16 => DType::U16,
            Code::I16 => DType::I16,
            Code::I32 => DType::I32,
            _ => DType::U8,
        }
    }

    /// The least and the greatest value, if it is an integer.
    pub fn range(self) -> Option<(i32, i32)> {
        let unused_bits = 32 - self.bits();
        match self {
            Code::U2 | Code::U4 | Code::U8 | Code::U16 => Some((0, (1 << self.bits()) - 1)),
            Code::I2 | Code::I4 | Code::I8 | Code::I16 | Code::I32 => {
                Some((i32::MIN >> unused_bits, i32::MAX >> unused_bits))
            }
            _ => None,
        }
    }

    /// The value of each pattern of bits, unless it is an integer.
    pub fn table(self) -> Option<Vec<f32>> {
        let power = |exponent: i32| 2_f64.powi(exponent) as f32;
        let signed = |sign: f32| BNB_FP4.map(|twelfths| sign * twelfths / 12.0);
        Some(match self {
            Code::F8E8M0 => (-127..=127).map(power).chain([f32::NAN]).collect(),
            Code::Nf4 => NF4.into(),
            Code::BnbFp4 => [signed(1.0), signed(-1.0)].concat(),
            _ => self.minifloat()?.values(),
        })
    }

    /// Whether [`Op::Quantize`](crate::Op::Quantize) can round to it.
    pub fn can_round(self) -> bool {
        self.range().is_some() || self.minifloat().is_some()
    }

    pub(super) fn minifloat(self) -> Option<Minifloat> {
        let (mantissa_bits, bias, specials) = match self {
            Code::F8E4M3 => (3, 7, Specials::TopIsNan),
            Code::F8E4M3Uz => (3, 8, Specials::NegativeZeroIsNan),
            Code::F8E5M2 => (2, 15, Specials::Ieee),
            Code::F8E5M2Uz => (2, 16, Specials::NegativeZeroIsNan),
            Code::F4E2M1 => (1, 1, Specials::None),
            _ => return None,
        };
        Some(Minifloat { bits: self.bits() as i32, mantissa_bits, bias, specials })
    }

    /// How many fit in a byte. It is 1 for those that are not packed.
    pub fn per_byte(self) -> usize {
        (8 / self.bits()).max(1)
    }

    /// What [`Op::Unpack`](crate::Op::Unpack) gives, much sooner than the interpreter does.
    pub fn unpack(self, bytes: &Tensor, count: usize) -> Result<Tensor> {
        let ty = unpacked_type(self, count, &bytes.ty())?;
        let bits = self.bits();
        let is_signed = ty.dtype == DType::I8;
        let field = |byte: u8, place: usize| {
            let at_top = byte << (8 - bits * (place + 1));
            if is_signed { (at_top as i8 >> (8 - bits)) as u8 } else { at_top >> (8 - bits) }
        };
        let mut shape = bytes.shape().to_vec();
        let length = std::mem::replace(&mut shape[ty.rank() - 1], count);
        let mut codes = vec![0; shape.iter().product()];
        for (row, packed) in codes.chunks_mut(count.max(1)).zip(bytes.bytes().chunks(length.max(1)))
        {
            for (fields, &byte) in row.chunks_mut(self.per_byte()).zip(packed) {
                fields.iter_mut().enumerate().for_each(|(place, code)| *code = field(byte, place));
            }
        }
        Tensor::from_bytes(ty.dtype, &shape, codes)
    }

    /// The reverse of [`unpack`](Self::unpack). Each row is padded to whole bytes with zeros.
    pub fn pack(self, codes: &Tensor) -> Result<Tensor> {
        let bits = self.bits();
        let mut shape = codes.shape().to_vec();
        let fits = bits < 8 && codes.dtype() == self.dtype() && !shape.is_empty();
        ensure!(fits, Type, "cannot pack {} as {}", codes.ty(), self.name());
        let last = shape.len() - 1;
        let count = shape[last];
        shape[last] = count.div_ceil(self.per_byte());
        let mask = (1 << bits) - 1;
        let byte = |fields: &[u8]| fields.iter().rfold(0, |byte, code| byte << bits | code & mask);
        let rows = codes.bytes().chunks(count.max(1));
        let bytes: Vec<u8> = rows.flat_map(|row| row.chunks(self.per_byte()).map(byte)).collect();
        Tensor::from_bytes(DType::U8, &shape, bytes)
    }
}

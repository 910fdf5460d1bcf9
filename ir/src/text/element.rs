//! The elements of tensors. Each is handled as its bits, so that no NaN changes on the way.

use winnow::token::take_while;

use super::failure::{Failure, Parsed};
use super::token::{expect, in_word, joined, list};
use crate::{DType, Tensor, bf16, f16};

/// A tensor with more elements than this goes to the weights file.
const MAX_INLINE_ELEMENTS: usize = 32;

/// A scalar's one element, or a list of all in row-major order, unless there are too many.
pub(crate) fn spell_inline(tensor: &Tensor) -> Option<String> {
    if tensor.count() > MAX_INLINE_ELEMENTS {
        return None;
    }
    let dtype = tensor.dtype();
    let bits = |bytes: &[u8]| bytes.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte));
    let elements = tensor.bytes().chunks(dtype.size());
    let text = joined(elements.map(|bytes| spell_element(dtype, bits(bytes))));
    Some(if tensor.shape().is_empty() { text } else { format!("[{text}]") })
}

pub(super) fn elements<'s>(
    input: &mut &'s str,
    dtype: DType,
    shape: &[usize],
) -> Parsed<'s, Tensor> {
    let start = *input;
    let elements = if input.starts_with('[') {
        list(input, |input| element(input, dtype))?
    } else {
        vec![element(input, dtype)?]
    };
    let bytes = elements.iter().flat_map(|bits| bits.to_le_bytes().into_iter().take(dtype.size()));
    Tensor::from_bytes(dtype, shape, bytes.collect::<Vec<u8>>()).map_err(|_| {
        Failure::new(start, format!("{} elements do not make {dtype}{shape:?}", elements.len()))
    })
}

/// The shortest decimal that gives these bits back or, for a NaN with a payload, the bits.
pub(super) fn spell_element(dtype: DType, bits: u64) -> String {
    let decimal = match dtype {
        DType::Bool => (bits != 0).to_string(),
        DType::F16 => format!("{:?}", f16::from_bits(bits as u16).to_f32()),
        DType::BF16 => format!("{:?}", bf16::from_bits(bits as u16).to_f32()),
        DType::F32 => format!("{:?}", f32::from_bits(bits as u32)),
        DType::F64 => format!("{:?}", f64::from_bits(bits)),
        _ => crate::Scalar::Int(bits.into()).cast(dtype).to_i128().to_string(),
    };
    let decimal = decimal.to_ascii_lowercase();
    if bits_of(&decimal, dtype) == Some(bits) { decimal } else { format!("{bits:#x}") }
}

pub(super) fn element<'s>(input: &mut &'s str, dtype: DType) -> Parsed<'s, u64> {
    let text = expect(input, "an element", take_while(1.., |c| in_word(c) || "+-".contains(c)))?;
    bits_of(text, dtype).ok_or_else(|| Failure::new(text, format!("`{text}` is no {dtype}")))
}

fn bits_of(text: &str, dtype: DType) -> Option<u64> {
    let mask = u64::MAX >> (64 - 8 * dtype.size());
    match (dtype.integer_range(), text) {
        (_, "false" | "true") if dtype == DType::Bool => Some((text == "true").into()),
        (Some((low, high)), _) => {
            let value = text.parse().ok().filter(|value| (low..=high).contains(value))?;
            Some(value as u64 & mask)
        }
        (None, _) => match text.strip_prefix("0x") {
            Some(digits) => u64::from_str_radix(digits, 16).ok().filter(|&bits| bits <= mask),
            None => float_bits(text, dtype),
        },
    }
}

fn float_bits(text: &str, dtype: DType) -> Option<u64> {
    let single: f32 = text.parse().ok()?;
    let (bits, is_finite) = match dtype {
        DType::F16 => (f16::from_f32(single).to_bits().into(), f16::from_f32(single).is_finite()),
        DType::BF16 => {
            (bf16::from_f32(single).to_bits().into(), bf16::from_f32(single).is_finite())
        }
        DType::F32 => (single.to_bits().into(), single.is_finite()),
        _ => text.parse::<f64>().map(|double| (double.to_bits(), double.is_finite())).ok()?,
    };
    // Digits that round to infinity are a mistake.
    (is_finite || !text.contains(|c: char| c.is_ascii_digit())).then_some(bits)
}

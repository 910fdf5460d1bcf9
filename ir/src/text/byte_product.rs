//! The attributes of `byte_product`. Its result's type says what becomes of its sums.

use super::attribute::{Attribute, Attributes, Spelled};
use super::failure::{Failure, Parsed};
use super::ops::{read_conv, spell_conv};
use crate::{ByteOutput, ByteProduct, ByteRounding, DType, Dim, Requantization, ResidualSum, Type};

/// `[zero, low, high]`.
impl Attribute for ByteRounding {
    fn spell(&self) -> String {
        vec![self.zero, self.low, self.high].spell()
    }

    fn read<'s>(input: &mut &'s str) -> Parsed<'s, ByteRounding> {
        let start = *input;
        match Vec::read(input)?[..] {
            [zero, low, high] => Ok(ByteRounding { zero, low, high }),
            _ => Err(Failure::new(start, "a rounding is a zero point and two bounds")),
        }
    }
}

pub(super) fn spell(out: &mut Spelled, product: &ByteProduct) {
    if let Some((conv, taps)) = &product.conv {
        out.put("taps", taps);
        spell_conv(out, conv);
    }
    out.put("kernel", &product.kernel);
    out.put_unless("weight_zeros", &product.has_weight_zeros, false);
    let Some(steps) = product.output.requantization() else { return };
    out.put("rounding", &steps.rounding);
    if let Some(sum) = steps.residual {
        out.put("own_scale", &sum.own_scale);
        out.put("residual_scale", &sum.scale);
        out.put("residual_zero", &sum.zero);
        out.put("sum_scale", &sum.sum_scale);
        out.put("sum_rounding", &sum.rounding);
    }
    out.put_unless("table", &steps.has_table, false);
}

pub(super) fn read<'s>(given: &mut Attributes<'s>, result: &Type) -> Parsed<'s, ByteProduct> {
    let conv = match given.optional("taps")? {
        Some(taps) => Some((read_conv(given, result.rank())?, taps)),
        None => None,
    };
    Ok(ByteProduct {
        kernel: given.required("kernel")?,
        conv,
        columns: result.shape.last().copied().unwrap_or(Dim::ZERO),
        has_weight_zeros: given.optional("weight_zeros")?.unwrap_or(false),
        output: match result.dtype {
            DType::U8 => ByteOutput::Bytes(read_requantization(given)?),
            DType::F32 => ByteOutput::Floats,
            _ => ByteOutput::Sums,
        },
    })
}

fn read_requantization<'s>(given: &mut Attributes<'s>) -> Parsed<'s, Requantization> {
    let residual = match given.optional("own_scale")? {
        Some(own_scale) => Some(ResidualSum {
            own_scale,
            scale: given.required("residual_scale")?,
            zero: given.required("residual_zero")?,
            sum_scale: given.required("sum_scale")?,
            rounding: given.required("sum_rounding")?,
        }),
        None => None,
    };
    Ok(Requantization {
        rounding: given.required("rounding")?,
        residual,
        has_table: given.optional("table")?.unwrap_or(false),
    })
}

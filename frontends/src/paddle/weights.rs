//! Saved tensors. A file is records one after another, with no names: those are the program's,
//! in sorted order.

use bytes::{Buf, Bytes};
use pdc_ir::Tensor;
use prost::Message;

use super::program::{Declared, Stored};
use super::proto::TensorDesc;
use super::{refuse_lookalikes, unfit};
use crate::Error;

/// Reads one record for each variable, which must be all that there is.
pub fn combined(mut bytes: Bytes, stored: &[Stored], place: &str) -> Result<Vec<Tensor>, Error> {
    refuse_lookalikes(&bytes)?;
    let mut tensors = Vec::new();
    for Stored { name, declared, .. } in stored {
        if bytes.is_empty() {
            let found = tensors.len();
            let needed = stored.len();
            return Err(unfit(format!(
                "{place} are cut short, or are of another model: they hold {found} tensors, and \
                 the program has {needed}"
            )));
        }
        let tensor = record(&mut bytes).map_err(|cause| {
            unfit(format!("{place} cannot be read: the record of {name:?} {cause}"))
        })?;
        if !declared.admits(&tensor) {
            let found = tensor.ty();
            return Err(unfit(format!(
                "{place} are of another model: {name:?} must be {declared}, but is {found}"
            )));
        }
        tensors.push(tensor);
    }
    if !bytes.is_empty() {
        let left = bytes.len();
        let needed = stored.len();
        return Err(unfit(format!(
            "{place} are of another model: {left} bytes follow the {needed} tensors of the program"
        )));
    }
    Ok(tensors)
}

/// The next tensor, or what is wrong with its record.
fn record(bytes: &mut Bytes) -> Result<Tensor, String> {
    version(bytes)?;
    for _ in 0..take(bytes, 8)?.get_u64_le() {
        let offsets = take(bytes, 8)?.get_u64_le();
        take(bytes, offsets)?;
    }
    version(bytes)?;
    let length = take(bytes, 4)?.get_u32_le();
    let damaged = |cause: &dyn std::fmt::Display| format!("is damaged: {cause}");
    let desc = TensorDesc::decode(take(bytes, length.into())?).map_err(|cause| damaged(&cause))?;
    let declared = Declared::of_desc(&desc).map_err(|cause| damaged(&cause))?;

    let impossible = || damaged(&format!("no tensor is {declared}"));
    let shape: Option<Vec<usize>> = desc.dims.iter().map(|&size| size.try_into().ok()).collect();
    let shape = shape.ok_or_else(impossible)?;
    let size = shape.iter().try_fold(declared.dtype.size(), |all, &size| all.checked_mul(size));
    let data = take(bytes, size.ok_or_else(impossible)? as u64)?;
    Tensor::from_bytes(declared.dtype, &shape, data).map_err(|cause| damaged(&cause))
}

fn version(bytes: &mut Bytes) -> Result<(), String> {
    match take(bytes, 4)?.get_u32_le() {
        0 => Ok(()),
        version => Err(format!("has format version {version}, and only 0 is read")),
    }
}

fn take(bytes: &mut Bytes, count: u64) -> Result<Bytes, String> {
    match count.checked_sub(bytes.len() as u64) {
        Some(missing @ 1..) => Err(format!("is cut short, by at least {missing} bytes")),
        _ => Ok(bytes.split_to(count as usize)),
    }
}

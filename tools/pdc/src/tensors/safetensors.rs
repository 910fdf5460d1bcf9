//! `.safetensors` files.

use std::io::{self, Write};

use pdc_ir::{DType, Tensor};
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};

use super::{Named, about, invalid};

const TYPES: [(DType, Dtype); 13] = [
    (DType::Bool, Dtype::BOOL),
    (DType::I8, Dtype::I8),
    (DType::I16, Dtype::I16),
    (DType::I32, Dtype::I32),
    (DType::I64, Dtype::I64),
    (DType::U8, Dtype::U8),
    (DType::U16, Dtype::U16),
    (DType::U32, Dtype::U32),
    (DType::U64, Dtype::U64),
    (DType::F16, Dtype::F16),
    (DType::BF16, Dtype::BF16),
    (DType::F32, Dtype::F32),
    (DType::F64, Dtype::F64),
];

/// The one key of a header that is not a tensor's name.
const RESERVED_NAME: &str = "__metadata__";

pub fn read(file: &[u8]) -> io::Result<Named> {
    let stored = SafeTensors::deserialize(file)
        .map_err(|cause| invalid(format!("the file is truncated or damaged: {cause}")))?;
    let mut tensors = Named::new();
    for (name, view) in stored.iter() {
        tensors.push((name.into(), from_view(&view).map_err(about(name))?));
    }
    tensors.sort_by(|(a, _), (b, _)| a.cmp(b));
    Ok(tensors)
}

fn from_view(view: &TensorView) -> io::Result<Tensor> {
    let known = TYPES.iter().find(|(_, theirs)| *theirs == view.dtype());
    let (dtype, _) =
        known.ok_or_else(|| invalid(format!("pdc lacks the type {}", view.dtype())))?;
    Tensor::from_bytes(*dtype, view.shape(), view.data().to_vec()).map_err(invalid)
}

pub fn write(mut sink: impl Write, tensors: &[(String, Tensor)]) -> io::Result<()> {
    let mut views = Vec::new();
    for (name, tensor) in tensors {
        if name == RESERVED_NAME {
            return Err(about(name)(invalid("safetensors reserves this name: use .npz")));
        }
        views.push((name, to_view(tensor).map_err(about(name))?));
    }
    sink.write_all(&safetensors::serialize(views, None).map_err(invalid)?)
}

fn to_view(tensor: &Tensor) -> io::Result<TensorView<'_>> {
    let known = TYPES.iter().find(|(ours, _)| *ours == tensor.dtype());
    let (_, dtype) =
        known.ok_or_else(|| invalid(format!("safetensors lacks {}", tensor.dtype())))?;
    TensorView::new(*dtype, tensor.shape().to_vec(), tensor.bytes()).map_err(invalid)
}

//! The safetensors file that holds a program's large tensors.

use std::collections::{HashMap, HashSet};
use std::fmt::Display;
use std::fs;
use std::path::{Component, Path};

use bytes::Bytes;
use safetensors::tensor::{Metadata, TensorView};
use safetensors::{Dtype, SafeTensorError, SafeTensors};

use crate::error::ensure;
use crate::{DType, Error, ErrorKind, Result, Tensor};

/// The key under which the format keeps data of its own.
const RESERVED_KEY: &str = "__metadata__";

/// One key for each distinct tensor.
#[derive(Default)]
pub(super) struct Keys<'p> {
    keys: HashMap<&'p Tensor, String>,
    taken: HashSet<String>,
    /// The last number that was appended to each name.
    suffixes: HashMap<String, usize>,
}

impl<'p> Keys<'p> {
    /// The key of a tensor. A new one is `name`, numbered if another tensor has that.
    pub(super) fn key(&mut self, tensor: &'p Tensor, name: &str) -> &str {
        self.keys.entry(tensor).or_insert_with(|| {
            let name = if name.is_empty() { "weight" } else { name };
            let suffix = self.suffixes.entry(name.into()).or_default();
            let mut key = name.to_owned();
            while key == RESERVED_KEY || !self.taken.insert(key.clone()) {
                *suffix += 1;
                key = format!("{name}.{suffix}");
            }
            key
        })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }

    pub(super) fn write(&self, path: &Path) -> Result<(), SafeTensorError> {
        let mut views = Vec::new();
        for (tensor, key) in &self.keys {
            let dtype = stored_type(tensor.dtype()).ok_or(SafeTensorError::TensorInvalidInfo)?;
            views.push((key, TensorView::new(dtype, tensor.shape().to_vec(), tensor.bytes())?));
        }
        safetensors::serialize_to_file(views, None, path)
    }
}

/// A weights file in memory. Its tensors share the one buffer.
pub(super) struct Weights {
    name: String,
    metadata: Metadata,
    data: Bytes,
}

impl Weights {
    /// Reads the file with this name, which must lie within `folder`.
    pub(super) fn open(folder: &Path, name: &str) -> Result<Weights> {
        let unreadable = |cause: &dyn Display| {
            Error::new(ErrorKind::Text, format!("cannot read the weights file {name:?}: {cause}"))
        };
        let resolve = |path: &Path| path.canonicalize().map_err(|error| unreadable(&error));
        let outside = || unreadable(&"it is outside the program's folder");

        let mut parts = Path::new(name).components();
        if !parts.all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
            return Err(outside());
        }
        let path = resolve(&folder.join(name))?;
        if !path.starts_with(resolve(folder)?) {
            return Err(outside());
        }
        if !path.is_file() {
            return Err(unreadable(&"it is no regular file"));
        }
        let bytes = Bytes::from(fs::read(path).map_err(|error| unreadable(&error))?);
        let (header_size, metadata) = SafeTensors::read_metadata(&bytes)
            .map_err(|error| unreadable(&format!("it is cut short or no safetensors ({error})")))?;
        let data = bytes.slice(size_of::<u64>() + header_size..);
        Ok(Weights { name: name.into(), metadata, data })
    }

    pub(super) fn tensor(&self, key: &str, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        let file = &self.name;
        let missing = || Error::new(ErrorKind::Text, format!("{file:?} has no tensor {key:?}"));
        let info = self.metadata.info(key).ok_or_else(missing)?;
        ensure!(
            Some(info.dtype) == stored_type(dtype) && info.shape == shape,
            Text,
            "the tensor {key:?} in {file:?} is {}{:?}, not {dtype}{shape:?}",
            info.dtype.to_string().to_lowercase(),
            info.shape
        );
        let (start, end) = info.data_offsets;
        Tensor::from_bytes(dtype, shape, self.data.slice(start..end))
    }
}

fn stored_type(dtype: DType) -> Option<Dtype> {
    Some(match dtype {
        DType::Bool => Dtype::BOOL,
        DType::I8 => Dtype::I8,
        DType::I16 => Dtype::I16,
        DType::I32 => Dtype::I32,
        DType::I64 => Dtype::I64,
        DType::U8 => Dtype::U8,
        DType::U16 => Dtype::U16,
        DType::U32 => Dtype::U32,
        DType::U64 => Dtype::U64,
        DType::F16 => Dtype::F16,
        DType::BF16 => Dtype::BF16,
        DType::F32 => Dtype::F32,
        DType::F64 => Dtype::F64,
        _ => return None,
    })
}

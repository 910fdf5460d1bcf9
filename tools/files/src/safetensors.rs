//! `.safetensors` files.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, Write};

use bytes::Bytes;
use pdc_format::DType;
use safetensors::tensor::{Metadata, TensorInfo};
use safetensors::{Dtype, SafeTensors};
use serde_json::json;

use crate::array::{Array, about, invalid};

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
pub const RESERVED_NAME: &str = "__metadata__";

/// The texts that a file keeps beside its tensors.
pub type Notes = BTreeMap<String, String>;

/// A named tensor whose elements are written from where they are.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    /// Its key in the file.
    pub name: &'a str,
    /// The type of its elements.
    pub dtype: DType,
    /// The size of each axis.
    pub shape: &'a [usize],
    /// Its elements, little-endian.
    pub bytes: &'a [u8],
}

impl<'a> Entry<'a> {
    /// Borrows a tensor.
    pub fn new(name: &'a str, tensor: &'a impl Array) -> Entry<'a> {
        Entry { name, dtype: tensor.dtype(), shape: tensor.shape(), bytes: tensor.bytes() }
    }

    /// Borrows a tensor that is paired with its name.
    pub fn of((name, tensor): &'a (String, impl Array)) -> Entry<'a> {
        Entry::new(name, tensor)
    }
}

/// A file whose header has been read. Its tensors share their elements with it.
pub struct Contents {
    header: Metadata,
    data: Bytes,
}

impl Contents {
    /// Reads the header of a whole file.
    pub fn of(file: &Bytes) -> io::Result<Contents> {
        let (header_size, header) = SafeTensors::read_metadata(file)
            .map_err(|cause| invalid(format!("the file is truncated or damaged: {cause}")))?;
        Ok(Contents { header, data: file.slice(size_of::<u64>() + header_size..) })
    }

    /// The tensor with this name, if the file has one.
    pub fn tensor<T: Array>(&self, name: &str) -> Option<io::Result<T>> {
        Some(stored_tensor(self.header.info(name)?, &self.data).map_err(about(name)))
    }
}

/// The tensors are in the order of their names, and share their elements with `file`.
pub fn read<T: Array>(file: &Bytes) -> io::Result<(Vec<(String, T)>, Notes)> {
    let Contents { header, data } = Contents::of(file)?;
    let mut tensors = Vec::new();
    for (name, info) in header.tensors() {
        let tensor = stored_tensor(info, &data).map_err(about(&name))?;
        tensors.push((name, tensor));
    }
    tensors.sort_by(|(a, _), (b, _)| a.cmp(b));
    Ok((tensors, header.metadata().clone().into_iter().flatten().collect()))
}

fn stored_tensor<T: Array>(info: &TensorInfo, data: &Bytes) -> io::Result<T> {
    let known = TYPES.iter().find(|(_, theirs)| *theirs == info.dtype);
    let (dtype, _) = known.ok_or_else(|| invalid(format!("pdc lacks the type {}", info.dtype)))?;
    let (start, end) = info.data_offsets;
    T::from_stored(*dtype, &info.shape, data.slice(start..end))
}

/// Unlike the `safetensors` crate's writer, this needs neither a path nor a copy of the data.
pub fn write(mut sink: impl Write, mut entries: Vec<Entry>, notes: &Notes) -> io::Result<()> {
    // With the widest elements first, every tensor is aligned.
    entries.sort_by_key(|entry| (Reverse(entry.dtype.size()), entry.name));
    let mut header = BTreeMap::new();
    let mut offset = 0;
    for entry in &entries {
        header.insert(entry.name, json!(describe(entry, offset).map_err(about(entry.name))?));
        offset += entry.bytes.len();
    }
    if !notes.is_empty() {
        header.insert(RESERVED_NAME, json!(notes));
    }
    let mut header = serde_json::to_vec(&header)?;
    header.resize(header.len().next_multiple_of(size_of::<u64>()), b' ');
    sink.write_all(&(header.len() as u64).to_le_bytes())?;
    sink.write_all(&header)?;
    entries.iter().try_for_each(|entry| sink.write_all(entry.bytes))
}

fn describe(entry: &Entry, offset: usize) -> io::Result<TensorInfo> {
    if entry.name == RESERVED_NAME {
        return Err(invalid("safetensors reserves this name: use .npz"));
    }
    let known = TYPES.iter().find(|(ours, _)| *ours == entry.dtype);
    let (_, dtype) = known.ok_or_else(|| invalid(format!("safetensors lacks {}", entry.dtype)))?;
    let data_offsets = (offset, offset + entry.bytes.len());
    Ok(TensorInfo { dtype: *dtype, shape: entry.shape.to_vec(), data_offsets })
}

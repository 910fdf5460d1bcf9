//! Element types, and the ways in which a file stores a tensor.

use bytes::Bytes;
use pdc_ir::{Builder, Code, DType, Error, ErrorKind, MAX_RANK, Result, Tensor};

use super::coded::ElementType::{self, Coded, Plain};
use super::external::Storage;
use super::invalid;
use super::proto::{SparseTensorProto, TensorProto};
use crate::items::Item;

/// The most bytes that a sparse tensor may take once it is dense.
const MAX_SPARSE_BYTES: usize = 1 << 32;

/// What to do about a model that has strings.
pub const WITHOUT_STRINGS: &str =
    "give labels and categories integer codes before training, and export the model again";

/// Indexed by the number that the schema gives a type.
const ELEMENT_TYPES: &[(&str, Option<ElementType>)] = &[
    ("undefined", None),
    ("float", Some(Plain(DType::F32))),
    ("uint8", Some(Plain(DType::U8))),
    ("int8", Some(Plain(DType::I8))),
    ("uint16", Some(Plain(DType::U16))),
    ("int16", Some(Plain(DType::I16))),
    ("int32", Some(Plain(DType::I32))),
    ("int64", Some(Plain(DType::I64))),
    ("string", None),
    ("bool", Some(Plain(DType::Bool))),
    ("float16", Some(Plain(DType::F16))),
    ("double", Some(Plain(DType::F64))),
    ("uint32", Some(Plain(DType::U32))),
    ("uint64", Some(Plain(DType::U64))),
    ("complex64", None),
    ("complex128", None),
    ("bfloat16", Some(Plain(DType::BF16))),
    ("float8e4m3fn", Some(Coded(Code::F8E4M3))),
    ("float8e4m3fnuz", Some(Coded(Code::F8E4M3Uz))),
    ("float8e5m2", Some(Coded(Code::F8E5M2))),
    ("float8e5m2fnuz", Some(Coded(Code::F8E5M2Uz))),
    ("uint4", Some(Coded(Code::U4))),
    ("int4", Some(Coded(Code::I4))),
    ("float4e2m1", Some(Coded(Code::F4E2M1))),
    ("float8e8m0", Some(Coded(Code::F8E8M0))),
    ("uint2", Some(Coded(Code::U2))),
    ("int2", Some(Coded(Code::I2))),
];

/// The element type with this number.
pub fn element_type(number: i64) -> Result<ElementType> {
    let entry = usize::try_from(number).ok().and_then(|number| ELEMENT_TYPES.get(number));
    entry.and_then(|&(_, ty)| ty).ok_or_else(|| {
        let name = entry.map_or(number.to_string(), |&(name, _)| name.into());
        let way_out = if name == "string" { format!(": {WITHOUT_STRINGS}") } else { String::new() };
        invalid(format!("the element type {name} is not supported{way_out}"))
    })
}

/// The same, where it must not be coded.
pub fn dtype(number: i64) -> Result<DType> {
    match element_type(number)? {
        Plain(dtype) => Ok(dtype),
        Coded(code) => Err(invalid(format!("the element type {} is not supported", code.name()))),
    }
}

/// The sizes, and their product if that many of the widest elements can be addressed.
fn shape(dims: &[i64]) -> Result<(Vec<usize>, usize)> {
    let limit = |message: String| Error::new(ErrorKind::Limit, message);
    if dims.len() > MAX_RANK {
        return Err(limit(format!("rank {} is above the limit of {MAX_RANK}", dims.len())));
    }
    let sizes: Result<Vec<usize>, _> = dims.iter().map(|&size| usize::try_from(size)).collect();
    let sizes = sizes.map_err(|_| invalid(format!("the shape {dims:?} has a negative size")))?;
    if dims.iter().try_fold(8i64, |bytes, &size| bytes.checked_mul(size.max(1))).is_none() {
        return Err(limit(format!("the size of the shape {dims:?} overflows")));
    }
    let count = sizes.iter().product();
    Ok((sizes, count))
}

/// A tensor as a file stores it. Raw and external data is shared with the file, not copied.
pub struct Stored {
    ty: ElementType,
    shape: Vec<usize>,
    /// For codes of under 8 bits, a vector of the bytes that they are packed into, lowest first.
    data: Tensor,
}

impl From<Tensor> for Stored {
    fn from(data: Tensor) -> Stored {
        Stored { ty: Plain(data.dtype()), shape: data.shape().to_vec(), data }
    }
}

impl Stored {
    pub fn read(proto: &TensorProto, storage: &dyn Storage) -> Result<Stored> {
        let (shape, count) = shape(&proto.dims)?;
        let ty = element_type(proto.data_type.into())?;
        let (dtype, data_shape, length) = match ty {
            Plain(dtype) => (dtype, shape.clone(), count * dtype.size()),
            Coded(code) if code.bits() == 8 => (DType::U8, shape.clone(), count),
            Coded(code) => {
                let length = count.div_ceil(code.per_byte());
                (DType::U8, vec![length], length)
            }
        };
        let bytes = match proto.is_external {
            true => storage.read(proto, length)?,
            false if proto.raw_data.is_empty() => typed_field(proto, dtype),
            false => proto.raw_data.clone(),
        };
        if matches!(ty, Coded(_)) && bytes.len() != length {
            let found = bytes.len();
            return Err(invalid(format!(
                "{found} bytes are not {count} elements of {}",
                ty.name()
            )));
        }
        Ok(Stored { ty, shape, data: Tensor::from_bytes(dtype, &data_shape, bytes)? })
    }

    fn packed_code(&self) -> Option<Code> {
        self.ty.code().filter(|code| code.bits() < 8)
    }

    /// The tensor with at least a byte for each element.
    pub fn elements(self) -> Result<Tensor> {
        let Some(code) = self.packed_code() else { return Ok(self.data) };
        code.unpack(&self.data, self.shape.iter().product())?.reshape(&self.shape)
    }

    /// Adds it to a graph, where the rows of a matrix stay packed.
    pub fn build(self, b: &mut Builder) -> Result<Item> {
        let ty = self.ty;
        let elements = match (self.packed_code(), &self.shape.clone()[..]) {
            (Some(code), [rows @ .., count]) if !rows.is_empty() => {
                // In the file, a row may start in the middle of a byte.
                let bytes = match count % code.per_byte() {
                    0 => self.data.reshape(&[rows, &[count / code.per_byte()]].concat())?,
                    _ => code.pack(&self.elements()?)?,
                };
                let bytes = b.constant(bytes);
                b.unpack_codes(bytes, code, *count)?
            }
            _ => b.constant(self.elements()?),
        };
        Ok(ty.item(elements))
    }
}

/// Reads a tensor whose elements must not be coded.
pub fn dense(proto: &TensorProto, storage: &dyn Storage) -> Result<Tensor> {
    dtype(proto.data_type.into())?;
    Stored::read(proto, storage)?.elements()
}

/// The bytes of a tensor whose elements are in the repeated field for their type.
fn typed_field(proto: &TensorProto, dtype: DType) -> Bytes {
    let narrow = |bits: u64| bits.to_le_bytes().into_iter().take(dtype.size());
    match dtype {
        DType::F32 => proto.float_data.iter().flat_map(|x| x.to_le_bytes()).collect(),
        DType::F64 => proto.double_data.iter().flat_map(|x| x.to_le_bytes()).collect(),
        DType::I64 => proto.int64_data.iter().flat_map(|x| x.to_le_bytes()).collect(),
        DType::U32 | DType::U64 => proto.uint64_data.iter().flat_map(|&x| narrow(x)).collect(),
        _ => proto.int32_data.iter().flat_map(|&x| narrow(x as u64)).collect(),
    }
}

/// Reads a sparse tensor, whose indices are row-major positions or rows of coordinates.
pub fn sparse(proto: &SparseTensorProto, storage: &dyn Storage) -> Result<Tensor> {
    let (shape, count) = shape(&proto.dims)?;
    let values = dense(&proto.values, storage)?;
    let indices = dense(&proto.indices, storage)?;
    let size = values.dtype().size();
    if count * size > MAX_SPARSE_BYTES {
        let message = format!("a sparse tensor of shape {shape:?} is above the limit of 4 GiB");
        return Err(Error::new(ErrorKind::Limit, message));
    }
    let limits = if indices.shape().len() == 1 { &[count][..] } else { &shape };
    let indices = indices.to_vec::<i64>().filter(|all| all.len() == values.count() * limits.len());
    let indices =
        indices.ok_or_else(|| invalid("a sparse tensor needs an index for each value"))?;

    let mut bytes = vec![0; count * size];
    for (at, value) in values.bytes().chunks(size).enumerate() {
        let index = &indices[at * limits.len()..][..limits.len()];
        let position = index.iter().zip(limits).try_fold(0, |position, (&coordinate, &limit)| {
            let coordinate = usize::try_from(coordinate).ok().filter(|&within| within < limit)?;
            Some(position * limit + coordinate)
        });
        let outside = || invalid(format!("the sparse index {index:?} is outside {shape:?}"));
        bytes[position.ok_or_else(outside)? * size..][..size].copy_from_slice(value);
    }
    Tensor::from_bytes(values.dtype(), &shape, bytes)
}

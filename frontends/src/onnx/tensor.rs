//! Element types, and the ways in which a file stores a tensor.

use bytes::Bytes;
use pdc_ir::{DType, Error, ErrorKind, MAX_RANK, Result, Tensor};

use super::external::Storage;
use super::invalid;
use super::proto::{SparseTensorProto, TensorProto};

/// The most bytes that a sparse tensor may take once it is dense.
const MAX_SPARSE_BYTES: usize = 1 << 32;

/// How a file holds the elements of a type.
#[derive(Clone, Copy)]
enum Encoding {
    Whole(DType),
    /// So many bits each, lowest first. They are widened to a byte.
    Packed(DType, usize),
    Unsupported,
}

/// Indexed by the number that the schema gives a type.
const ELEMENT_TYPES: &[(&str, Encoding)] = &[
    ("undefined", Encoding::Unsupported),
    ("float", Encoding::Whole(DType::F32)),
    ("uint8", Encoding::Whole(DType::U8)),
    ("int8", Encoding::Whole(DType::I8)),
    ("uint16", Encoding::Whole(DType::U16)),
    ("int16", Encoding::Whole(DType::I16)),
    ("int32", Encoding::Whole(DType::I32)),
    ("int64", Encoding::Whole(DType::I64)),
    ("string", Encoding::Unsupported),
    ("bool", Encoding::Whole(DType::Bool)),
    ("float16", Encoding::Whole(DType::F16)),
    ("double", Encoding::Whole(DType::F64)),
    ("uint32", Encoding::Whole(DType::U32)),
    ("uint64", Encoding::Whole(DType::U64)),
    ("complex64", Encoding::Unsupported),
    ("complex128", Encoding::Unsupported),
    ("bfloat16", Encoding::Whole(DType::BF16)),
    ("float8e4m3fn", Encoding::Unsupported),
    ("float8e4m3fnuz", Encoding::Unsupported),
    ("float8e5m2", Encoding::Unsupported),
    ("float8e5m2fnuz", Encoding::Unsupported),
    ("uint4", Encoding::Packed(DType::U8, 4)),
    ("int4", Encoding::Packed(DType::I8, 4)),
    ("float4e2m1", Encoding::Unsupported),
    ("float8e8m0", Encoding::Unsupported),
    ("uint2", Encoding::Packed(DType::U8, 2)),
    ("int2", Encoding::Packed(DType::I8, 2)),
];

fn lookup(code: i64) -> Option<(&'static str, Encoding)> {
    ELEMENT_TYPES.get(usize::try_from(code).ok()?).copied()
}

fn unsupported(code: i64) -> Error {
    let name = lookup(code).map_or(code.to_string(), |(name, _)| name.into());
    invalid(format!("the element type {name} is not supported"))
}

/// The element type with this number.
pub fn dtype(code: i64) -> Result<DType> {
    match lookup(code) {
        Some((_, Encoding::Whole(dtype))) => Ok(dtype),
        _ => Err(unsupported(code)),
    }
}

/// Whether reading the tensor widens its elements to a byte.
pub fn is_widened(proto: &TensorProto) -> bool {
    matches!(lookup(proto.data_type.into()), Some((_, Encoding::Packed(..))))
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

/// Reads a tensor. Raw and external data is shared with the file, not copied.
pub fn dense(proto: &TensorProto, storage: &dyn Storage) -> Result<Tensor> {
    let (shape, count) = shape(&proto.dims)?;
    let stored = |dtype: DType, length: usize| match proto.is_external {
        true => storage.read(proto, length),
        false if proto.raw_data.is_empty() => Ok(typed_field(proto, dtype)),
        false => Ok(proto.raw_data.clone()),
    };
    match lookup(proto.data_type.into()) {
        Some((_, Encoding::Whole(dtype))) => {
            Tensor::from_bytes(dtype, &shape, stored(dtype, count * dtype.size())?)
        }
        Some((_, Encoding::Packed(dtype, bits))) => {
            let bytes = stored(dtype, count.div_ceil(8 / bits))?;
            Tensor::from_bytes(dtype, &shape, unpack(&bytes, bits, count, dtype == DType::I8)?)
        }
        _ => Err(unsupported(proto.data_type.into())),
    }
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

fn unpack(bytes: &[u8], bits: usize, count: usize, signed: bool) -> Result<Vec<u8>> {
    let per_byte = 8 / bits;
    if bytes.len() != count.div_ceil(per_byte) {
        let found = bytes.len();
        return Err(invalid(format!("{found} bytes are not {count} elements of {bits} bits")));
    }
    let element = |at: usize| {
        let at_top = bytes[at / per_byte] << (8 - bits * (at % per_byte + 1));
        if signed { (at_top as i8 >> (8 - bits)) as u8 } else { at_top >> (8 - bits) }
    };
    Ok((0..count).map(element).collect())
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

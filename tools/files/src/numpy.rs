//! numpy's `.npy` arrays and `.npz` archives.

use std::io::{self, BufWriter, Cursor, Read, Seek, Write};

use bytemuck::checked::pod_read_unaligned;
use bytes::Bytes;
use npyz::{AutoSerialize, Endianness, NpyHeader, Order, TypeChar, WriteOptions, WriterBuilder};
use pdc_format::{Class, DType, Element, f16};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use crate::array::{Array, about, invalid};

const SUFFIX: &str = ".npy";

/// Reads a `.npy` file. A little-endian array in C order shares its elements with `file`.
pub fn read_array<T: Array>(file: &Bytes) -> io::Result<T> {
    let mut data = &file[..];
    let header = NpyHeader::from_reader(&mut data).map_err(|cause| bad_header(file, cause))?;
    let (dtype, endianness) = element_type(header.dtype())?;
    let mut shape: Vec<usize> = header.shape().iter().map(|&size| size as usize).collect();
    if shape.len() > T::MAX_RANK {
        return Err(invalid(format!("the array has over {} axes", T::MAX_RANK)));
    }
    let needed = shape.iter().try_fold(dtype.size(), |bytes, &size| bytes.checked_mul(size));
    if let Some(needed) = needed.filter(|&needed| data.len() < needed) {
        let found = data.len();
        return Err(invalid(format!("the array is truncated: it has {found} of {needed} bytes")));
    }

    let mut data = file.slice_ref(data);
    if endianness == Endianness::Big {
        let mut swapped = data.to_vec();
        swapped.chunks_exact_mut(dtype.size()).for_each(<[u8]>::reverse);
        data = swapped.into();
    }
    if header.order() == Order::C {
        return T::from_stored(dtype, &shape, data);
    }
    shape.reverse();
    T::from_stored(dtype, &shape, data)?.reverse_axes()
}

fn bad_header(file: &[u8], cause: io::Error) -> io::Error {
    // npyz has no type for objects, and reports numpy's name for them as a syntax error.
    const OBJECTS: &[u8] = b"'|O'";
    let header = file.split(|&byte| byte == b'}').next().unwrap_or_default();
    if cause.kind() == io::ErrorKind::UnexpectedEof {
        invalid("the array is truncated: it ends inside its header")
    } else if header.windows(OBJECTS.len()).any(|text| text == OBJECTS) {
        invalid("the array holds pickled Python objects, not numbers")
    } else {
        invalid(format!("the array's header is damaged: {cause}"))
    }
}

fn element_type(declared: npyz::DType) -> io::Result<(DType, Endianness)> {
    let refuse = |what| invalid(format!("the array holds {what} ({})", declared.descr()));
    let npyz::DType::Plain(plain) = &declared else {
        return Err(refuse("records, not plain numbers"));
    };
    let class = match plain.type_char() {
        TypeChar::Bool => Class::Bool,
        TypeChar::Int => Class::Signed,
        TypeChar::Uint => Class::Unsigned,
        TypeChar::Float => Class::Float,
        TypeChar::ByteStr | TypeChar::UnicodeStr => return Err(refuse("strings, not numbers")),
        TypeChar::Complex => return Err(refuse("complex numbers, which pdc lacks")),
        TypeChar::RawData => return Err(refuse("raw bytes: for bf16, use a .safetensors file")),
        _ => return Err(refuse("elements that are not numbers")),
    };
    let in_numpy = DType::ALL.iter().copied().filter(|&dtype| dtype != DType::BF16);
    let mut of_class = in_numpy.filter(|dtype| dtype.class() == class);
    match of_class.find(|dtype| dtype.size() as u64 == plain.size_field()) {
        Some(dtype) => Ok((dtype, plain.endianness())),
        None => Err(refuse("numbers of a width that pdc lacks")),
    }
}

/// Reads every array of a `.npz` file, with its name.
pub fn read_archive<T: Array>(file: &[u8]) -> io::Result<Vec<(String, T)>> {
    let damaged = |cause| invalid(format!("the archive is truncated or damaged: {cause}"));
    let mut archive = ZipArchive::new(Cursor::new(file)).map_err(damaged)?;
    let mut tensors = Vec::new();
    for index in 0..archive.len() {
        let mut member = archive.by_index(index).map_err(damaged)?;
        let Some(name) = member.name().strip_suffix(SUFFIX).map(String::from) else {
            let name = member.name();
            return Err(invalid(format!("not a .npz file: its member {name:?} is no array")));
        };
        let mut array = Vec::new();
        let tensor = member.read_to_end(&mut array).and_then(|_| read_array(&array.into()));
        let tensor = tensor.map_err(about(&name))?;
        tensors.push((name, tensor));
    }
    Ok(tensors)
}

/// Writes a `.npy` file.
pub fn write_array(sink: impl Write, tensor: &impl Array) -> io::Result<()> {
    match tensor.dtype() {
        DType::Bool => write_elements::<bool>(sink, tensor),
        DType::I8 => write_elements::<i8>(sink, tensor),
        DType::I16 => write_elements::<i16>(sink, tensor),
        DType::I32 => write_elements::<i32>(sink, tensor),
        DType::I64 => write_elements::<i64>(sink, tensor),
        DType::U8 => write_elements::<u8>(sink, tensor),
        DType::U16 => write_elements::<u16>(sink, tensor),
        DType::U32 => write_elements::<u32>(sink, tensor),
        DType::U64 => write_elements::<u64>(sink, tensor),
        DType::F16 => write_elements::<f16>(sink, tensor),
        DType::F32 => write_elements::<f32>(sink, tensor),
        DType::F64 => write_elements::<f64>(sink, tensor),
        other => Err(invalid(format!("numpy has no {other}: use a .safetensors file"))),
    }
}

fn write_elements<T: Element + AutoSerialize>(
    sink: impl Write,
    tensor: &impl Array,
) -> io::Result<()> {
    let shape: Vec<u64> = tensor.shape().iter().map(|&size| size as u64).collect();
    let options = WriteOptions::<T>::new().default_dtype().shape(&shape);
    let mut writer = options.writer(BufWriter::new(sink)).begin_nd()?;
    let elements = tensor.bytes().chunks_exact(size_of::<T>());
    writer.extend(elements.map(pod_read_unaligned::<T>))?;
    writer.finish()
}

/// Writes a `.npz` file, with no compression.
pub fn write_archive(sink: impl Write + Seek, tensors: &[(String, impl Array)]) -> io::Result<()> {
    let stored = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
    let mut archive = ZipWriter::new(sink);
    for (name, tensor) in tensors {
        let member = format!("{name}{SUFFIX}");
        // Python ends a member's name at the first NUL, and zip counts its length in 16 bits.
        if member.contains('\0') || u16::try_from(member.len()).is_err() {
            return Err(about(name)(invalid("a .npz cannot hold this name: use .safetensors")));
        }
        archive.start_file(member, stored.large_file(tensor.bytes().len() >= 1 << 31))?;
        write_array(&mut archive, tensor).map_err(about(name))?;
    }
    archive.finish()?;
    Ok(())
}

//! Tensors in files: numpy's `.npy` and `.npz`, `.safetensors`, and ONNX's `.pb`.

use std::fs;
use std::io::{self, Cursor, Seek, Write};
use std::path::Path;

use bytes::Bytes;
use pdc_files::{invalid, numpy, safetensors};
use pdc_frontends::onnx;
use pdc_ir::{DType, Tensor};

use super::Named;
use crate::error::replace;
use crate::{Error, ErrorKind, Result};

/// A way to store tensors in a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// One array with no name, as `numpy.save` writes it.
    Npy,
    /// A zip archive of arrays, as `numpy.savez` and `numpy.savez_compressed` write it.
    Npz,
    /// Safetensors, the only one of these that holds `bf16`.
    Safetensors,
    /// One ONNX `TensorProto`, as in the `input_0.pb` of test data. It is only read.
    OnnxTensor,
}

impl Format {
    /// The format that [`write()`] gives a file of this name.
    pub fn for_writing(path: &Path) -> Result<Format> {
        match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
            Some("npy") => Ok(Format::Npy),
            Some("npz") => Ok(Format::Npz),
            Some("safetensors") => Ok(Format::Safetensors),
            _ => {
                let cause = "the name of a tensor file must end in .npz, .safetensors or .npy";
                Err(Error::new(ErrorKind::Usage, cause).in_file(path))
            }
        }
    }

    fn for_reading(path: &Path, bytes: &[u8]) -> io::Result<Format> {
        match bytes {
            [] => Err(invalid("the file is empty")),
            [0x93, b'N', b'U', b'M', b'P', b'Y', ..] => Ok(Format::Npy),
            [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => Ok(Format::Npz),
            // Protobuf messages have no mark of their own.
            _ if pdc_files::has_extension(path, "pb") => Ok(Format::OnnxTensor),
            [_, _, _, _, 0, 0, 0, 0, b'{', ..] => Ok(Format::Safetensors),
            [0x80, 2..=5, ..] => Err(invalid("this is a Python pickle: save with numpy.savez")),
            _ => Err(invalid("not a .npy, .npz or .safetensors file")),
        }
    }
}

/// Reads every tensor of a `.npz` or `.safetensors` file.
pub fn read(path: impl AsRef<Path>) -> Result<Named> {
    parse(path.as_ref(), contents, |format, bytes| match format {
        Format::Npz => numpy::read_archive(bytes),
        Format::Safetensors => safetensors::read(bytes).map(|(tensors, _)| tensors),
        Format::Npy => Err(invalid(
            "a .npy file has no names: give it as --input NAME=FILE, or --data NAME=FILE",
        )),
        Format::OnnxTensor => Err(invalid(
            "a .pb file holds one tensor: give it as --input NAME=FILE, or --data NAME=FILE",
        )),
    })
}

/// Reads a `.npy` file, or an ONNX tensor from a file whose name ends in `.pb`.
pub fn read_array(path: impl AsRef<Path>) -> Result<Tensor> {
    parse(path.as_ref(), contents, one_array)
}

/// Maps a `.npy` file, which may be larger than memory and must not change while the tensor lives.
/// An array that is big-endian or in Fortran order is read into memory.
pub fn map_array(path: impl AsRef<Path>) -> Result<Tensor> {
    parse(path.as_ref(), mapping, one_array)
}

fn one_array(format: Format, bytes: &Bytes) -> io::Result<Tensor> {
    match format {
        Format::Npy => numpy::read_array(bytes),
        Format::OnnxTensor => Ok(onnx::read_tensor(bytes.clone()).map_err(invalid)?.1),
        _ => {
            Err(invalid("this file holds named tensors: give it as --inputs FILE, or --data FILE"))
        }
    }
}

fn contents(path: &Path) -> io::Result<Bytes> {
    fs::read(path).map(Bytes::from)
}

fn mapping(path: &Path) -> io::Result<Bytes> {
    // SAFETY: to map a file is to promise that it stays unchanged, as `map_array` tells its callers.
    unsafe { pdc_files::map(path) }
}

fn parse<T>(
    path: &Path,
    load: fn(&Path) -> io::Result<Bytes>,
    parser: impl FnOnce(Format, &Bytes) -> io::Result<T>,
) -> Result<T> {
    let bytes = load(path).map_err(|cause| Error::reading(path, cause))?;
    let parsed = Format::for_reading(path, &bytes).and_then(|format| parser(format, &bytes));
    parsed.map_err(|cause| Error::new(ErrorKind::Data, cause).in_file(path))
}

/// Writes tensors in the format that the file's name asks for. On an error, an existing file stays
/// as it was.
pub fn write(path: impl AsRef<Path>, tensors: &[(String, Tensor)]) -> Result<()> {
    let path = path.as_ref();
    let format = Format::for_writing(path)?;
    replace(path, |sink| encode(sink, format, tensors))
}

/// Finds out whether the format that a file's name asks for can hold tensors of these names and
/// types, before they are computed.
pub fn check_format<'a>(
    path: &Path,
    tensors: impl IntoIterator<Item = (&'a str, DType)>,
) -> Result<()> {
    let empty =
        |(name, dtype): (&str, _)| (name.into(), Tensor::from_fn(dtype, &[0], |_| 0.into()));
    let tensors: Named = tensors.into_iter().map(empty).collect();
    let outcome = encode(Cursor::new(Vec::new()), Format::for_writing(path)?, &tensors);
    outcome.map_err(|cause| Error::writing(path, cause))
}

fn encode(sink: impl Write + Seek, format: Format, tensors: &[(String, Tensor)]) -> io::Result<()> {
    match (format, tensors) {
        (Format::Npz, _) => numpy::write_archive(sink, tensors),
        (Format::Safetensors, _) => {
            let entries = tensors.iter().map(safetensors::Entry::of).collect();
            safetensors::write(sink, entries, &safetensors::Notes::new())
        }
        (_, [(_, tensor)]) => numpy::write_array(sink, tensor),
        _ => Err(invalid(format!("a .npy file holds one tensor, not {}: use .npz", tensors.len()))),
    }
}

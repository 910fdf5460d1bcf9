//! The files that people give in place of a model, and what to do with each.

use std::fmt;

/// A file that is no model for pdc. It prints as what the file is, and what to do about it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Foreign(&'static str);

const PYTORCH: &str = "a PyTorch file, as `torch.save` and `torch.jit.save` write: load the model \
                       in PyTorch, export it with `torch.onnx.export`, and give the .onnx file";
const PYTORCH_NUMBER: &[u8] = b"\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
const TAR: &str = "a tar archive: unpack it with `tar xf`, and give the model inside";
const TENSORS: &str = "a numpy file, which holds tensors and no model: give the model first, and \
                       this file with --inputs, --input or --data";

/// Where a kind of file has its mark, the mark, and what to say.
const MARKS: &[(usize, &[u8], &str)] = &[
    (0, b"version https://git-lfs", "a Git LFS pointer: run `git lfs pull` to get the real file"),
    // A flatbuffer starts with a small offset. Without its zeros, this is an ONNX producer's name.
    (
        2,
        b"\0\0ORTM",
        "a model in ONNX Runtime's own format, .ort: give the .onnx file that it was converted from",
    ),
    (
        0,
        b"GGUF",
        "a GGUF file, which holds weights for llama.cpp and no graph: give an ONNX export of the \
         same model",
    ),
    (
        4,
        b"\0\0\0\0{",
        "a safetensors file, which holds weights and no graph: export the model to ONNX, as with \
         `torch.onnx.export`, or give the .pdir file that these weights belong to",
    ),
    (2, b"\0\0TFL3", "a TensorFlow Lite model: convert it to ONNX, as with tf2onnx"),
    (0, b"\x89HDF\r\n\x1a\n", "an HDF5 file, as Keras writes: export the model to ONNX"),
    (0, b"\x93NUMPY", TENSORS),
    // Before version 1.6, `torch.save` wrote pickles, and this number in the first.
    (2, PYTORCH_NUMBER, PYTORCH),
    // From protocol 4 on, a pickle first has the header of a frame.
    (11, PYTORCH_NUMBER, PYTORCH),
    (0, b"\x1f\x8b\x08", "compressed with gzip: unpack it first, with `gunzip` or `tar xf`"),
    (0, b"\x28\xb5\x2f\xfd", "compressed with zstd: unpack it first, with `unzstd`"),
    (0, b"\xfd7zXZ\0", "compressed with xz: unpack it first, with `unxz`"),
    (4, b"1AY&SY", "compressed with bzip2: unpack it first, with `bunzip2`"),
    // POSIX's mark, and GNU's.
    (257, b"ustar\x0000", TAR),
    (257, b"ustar  \0", TAR),
];

impl Foreign {
    /// How many bytes from the start of a file [`of`](Self::of) needs.
    pub const TELLING_BYTES: usize = 1024;

    /// Recognises a file by how it starts. No model or weights file that pdc imports starts so.
    pub fn of(start: &[u8]) -> Option<Foreign> {
        let has_mark = |at, mark| start.get(at..).is_some_and(|it: &[u8]| it.starts_with(mark));
        let marked = MARKS.iter().find(|(at, mark, _)| has_mark(*at, *mark)).map(|(.., it)| *it);
        marked.or_else(|| zip_archive(start)).or_else(|| web_page(start)).map(Foreign)
    }
}

/// Several formats are zip archives, and differ in their first member.
fn zip_archive(start: &[u8]) -> Option<&'static str> {
    let first_member = || {
        let (header, rest) = start.split_first_chunk::<30>()?;
        rest.split_at_checked(u16::from_le_bytes([header[26], header[27]]).into())
    };
    start.starts_with(b"PK\x03\x04").then(|| match first_member() {
        // PyTorch aligns each member with an extra field that is called `FB`.
        Some((name, extra)) if name.ends_with(b"/data.pkl") || extra.starts_with(b"FB") => PYTORCH,
        Some((name, _)) if name.ends_with(b".npy") => TENSORS,
        _ => "a zip archive: unpack it, and give the model inside",
    })
}

fn web_page(start: &[u8]) -> Option<&'static str> {
    let text = start.strip_prefix("\u{feff}".as_bytes()).unwrap_or(start).trim_ascii_start();
    matches!(text, [b'<', b'!' | b'?' | b'a'..=b'z' | b'A'..=b'Z', ..]).then_some(
        "an HTML page or other markup, and no model: if it was downloaded, fetch it again by the \
         link to the raw file, and sign in if the site asks for that",
    )
}

impl fmt::Display for Foreign {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the file is {}", self.0)
    }
}

impl std::error::Error for Foreign {}

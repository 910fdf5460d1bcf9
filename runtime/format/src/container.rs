//! The bytes of a `.pdc` file: a header, the manifest, the code and the weights.

use std::io::{self, Write};

use serde::{Deserialize, Serialize};

use crate::Manifest;

/// The first bytes of every artifact. Like PNG's, they do not survive a transfer as text.
pub const MAGIC: [u8; 8] = *b"\x89PDC\r\n\x1a\n";

/// The version of the format that this crate writes.
pub const FORMAT_VERSION: u32 = 1;

/// The alignment in bytes of every weight, and of every buffer but an input: one cache line.
pub const ALIGNMENT: usize = 64;

const HEADER_BYTES: usize = 44;

/// Why some bytes are not a usable artifact.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum FormatError {
    /// They do not start with [`MAGIC`].
    #[error("not a pdc artifact")]
    Foreign,
    /// They are in a format version that this release does not read.
    #[error(
        "the artifact has format version {0}, but this release reads version {FORMAT_VERSION}: \
         use a newer pdc, or compile the model again"
    )]
    Version(u32),
    /// They end early.
    #[error("the artifact is truncated: it has {found} of {expected} bytes")]
    Truncated {
        /// The length that the header calls for.
        expected: u64,
        /// The real length.
        found: u64,
    },
    /// A checksum or an invariant does not hold.
    #[error("the artifact is damaged: {0}")]
    Damaged(String),
}

/// What follows the magic and the version, in little-endian order.
#[derive(Serialize, Deserialize)]
struct Header {
    /// CRC-32 of the manifest and the code.
    checksum: [u8; 4],
    weights_checksum: [u8; 4],
    manifest_bytes: [u8; 8],
    code_bytes: [u8; 8],
    weights_bytes: [u8; 8],
}

/// The parts of an artifact, borrowed from its bytes.
#[derive(Debug)]
pub struct Artifact<'a> {
    /// The verified manifest.
    pub manifest: Manifest,
    /// The kernels, in the form that the manifest's target gives.
    pub code: &'a [u8],
    /// The weights, which end the file and start at a multiple of [`ALIGNMENT`].
    pub weights: &'a [u8],
    weights_checksum: u32,
}

impl<'a> Artifact<'a> {
    /// Checks the header, the manifest and the code, without touching the weights.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, FormatError> {
        let truncated = |expected| FormatError::Truncated { expected, found: bytes.len() as u64 };
        if bytes.is_empty() || !bytes.iter().zip(&MAGIC).all(|(found, magic)| found == magic) {
            return Err(FormatError::Foreign);
        }
        let ((_, version, header), rest) =
            postcard::take_from_bytes::<([u8; 8], [u8; 4], Header)>(bytes)
                .map_err(|_| truncated(HEADER_BYTES as u64))?;
        match u32::from_le_bytes(version) {
            FORMAT_VERSION => {}
            other => return Err(FormatError::Version(other)),
        }

        let [manifest_bytes, code_bytes, weights_bytes] =
            [header.manifest_bytes, header.code_bytes, header.weights_bytes]
                .map(|field| u128::from(u64::from_le_bytes(field)));
        let weights_start = (HEADER_BYTES as u128 + manifest_bytes + code_bytes)
            .next_multiple_of(ALIGNMENT as u128);
        let expected = u64::try_from(weights_start + weights_bytes).unwrap_or(u64::MAX);
        if (bytes.len() as u64) < expected {
            return Err(truncated(expected));
        }
        if bytes.len() as u64 > expected {
            return Err(FormatError::Damaged("it is longer than its header says".into()));
        }

        let checked = &rest[..(manifest_bytes + code_bytes) as usize];
        if crc32fast::hash(checked) != u32::from_le_bytes(header.checksum) {
            return Err(FormatError::Damaged("the plan and code fail their checksum".into()));
        }
        if !rest[checked.len()..].starts_with(padding(HEADER_BYTES + checked.len())) {
            return Err(FormatError::Damaged("the padding after the code is not zero".into()));
        }
        let (manifest, code) = checked.split_at(manifest_bytes as usize);
        let manifest: Manifest = postcard::from_bytes(manifest)
            .map_err(|error| FormatError::Damaged(format!("unreadable manifest: {error}")))?;
        let weights = &bytes[weights_start as usize..];
        crate::verify::verify(&manifest, code.len() as u64, weights.len() as u64)
            .map_err(FormatError::Damaged)?;
        let weights_checksum = u32::from_le_bytes(header.weights_checksum);
        Ok(Artifact { manifest, code, weights, weights_checksum })
    }

    /// Reads all the weights and compares them with their checksum.
    pub fn verify_weights(&self) -> Result<(), FormatError> {
        if crc32fast::hash(self.weights) == self.weights_checksum {
            Ok(())
        } else {
            Err(FormatError::Damaged("the weights fail their checksum".into()))
        }
    }
}

/// The weights of an artifact that is being put together.
#[derive(Clone, Debug)]
pub struct WeightsLayout<T> {
    tensors: Vec<T>,
    bytes: u64,
}

impl<T> Default for WeightsLayout<T> {
    fn default() -> Self {
        WeightsLayout { tensors: Vec::new(), bytes: 0 }
    }
}

impl<T: AsRef<[u8]>> WeightsLayout<T> {
    /// Appends a tensor and returns its offset.
    pub fn push(&mut self, tensor: T) -> u64 {
        let offset = self.bytes;
        self.bytes += tensor.as_ref().len().next_multiple_of(ALIGNMENT) as u64;
        self.tensors.push(tensor);
        offset
    }

    fn chunks(&self) -> impl Iterator<Item = &[u8]> {
        self.tensors.iter().flat_map(|tensor| [tensor.as_ref(), padding(tensor.as_ref().len())])
    }
}

fn padding(after: usize) -> &'static [u8] {
    &[0; ALIGNMENT][..after.next_multiple_of(ALIGNMENT) - after]
}

/// Writes an artifact.
pub fn write<T: AsRef<[u8]>>(
    mut sink: impl Write,
    manifest: &Manifest,
    code: &[u8],
    weights: &WeightsLayout<T>,
) -> io::Result<()> {
    let mut checked = postcard::to_stdvec(manifest).map_err(io::Error::other)?;
    let manifest_bytes = checked.len() as u64;
    checked.extend_from_slice(code);
    let mut weights_checksum = crc32fast::Hasher::new();
    weights.chunks().for_each(|chunk| weights_checksum.update(chunk));
    let header = Header {
        checksum: crc32fast::hash(&checked).to_le_bytes(),
        weights_checksum: weights_checksum.finalize().to_le_bytes(),
        manifest_bytes: manifest_bytes.to_le_bytes(),
        code_bytes: (code.len() as u64).to_le_bytes(),
        weights_bytes: weights.bytes.to_le_bytes(),
    };
    // postcard's own writer would hide the cause of a failed write.
    let start = postcard::to_stdvec(&(MAGIC, FORMAT_VERSION.to_le_bytes(), header));
    sink.write_all(&start.map_err(io::Error::other)?)?;
    sink.write_all(&checked)?;
    sink.write_all(padding(HEADER_BYTES + checked.len()))?;
    weights.chunks().try_for_each(|chunk| sink.write_all(chunk))
}

//! The safetensors file that holds a program's large tensors.

use std::collections::{HashMap, HashSet};
use std::fmt::{self, Display};
use std::io::{self, BufWriter, Write};
use std::path::{Component, Path, PathBuf};

use bytes::Bytes;
use pdc_files::safetensors::{self, Contents, Entry, Notes, RESERVED_NAME};
use pdc_files::{Array, invalid};

use crate::error::ensure;
use crate::{DType, Error, ErrorKind, MAX_RANK, Op, Result, Tensor, evaluate};

impl Array for Tensor {
    const MAX_RANK: usize = MAX_RANK;

    fn from_stored(dtype: DType, shape: &[usize], bytes: Bytes) -> io::Result<Tensor> {
        Tensor::from_bytes(dtype, shape, bytes).map_err(invalid)
    }

    fn dtype(&self) -> DType {
        Tensor::dtype(self)
    }

    fn shape(&self) -> &[usize] {
        Tensor::shape(self)
    }

    fn bytes(&self) -> &[u8] {
        Tensor::bytes(self)
    }

    fn reverse_axes(self) -> io::Result<Tensor> {
        let reversed = (0..self.shape().len()).rev().collect();
        evaluate(&Op::Transpose(reversed), &[self]).map_err(invalid)
    }
}

/// The CRC-32 of a whole weights file.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Checksum(pub(super) u32);

impl Checksum {
    /// Where the weights with this checksum are while a save has yet to rename them to `weights`.
    pub(super) fn pending(self, weights: &Path) -> PathBuf {
        weights.with_added_extension(format!("{:08x}.pending", self.0))
    }

    /// The checksum in what may be a [`pending`](Self::pending) name.
    pub(super) fn in_pending(path: &Path) -> Option<Checksum> {
        let digits = Path::new(path.file_stem()?).extension()?.to_str()?;
        u32::from_str_radix(digits, 16).ok().map(Checksum)
    }
}

impl Display for Checksum {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#010x}", self.0)
    }
}

/// What a text says of its weights file.
pub(super) struct Reference {
    pub(super) name: String,
    pub(super) checksum: Option<Checksum>,
}

impl Reference {
    /// Where the file may be, in the order that a save moves it, so that a reader cannot miss it.
    pub(super) fn places(&self, folder: &Path) -> Vec<PathBuf> {
        let named = folder.join(&self.name);
        let pending = self.checksum.map(|checksum| checksum.pending(&named));
        pending.into_iter().filter(|pending| pending.exists()).chain([named]).collect()
    }
}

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
            while key == RESERVED_NAME || !self.taken.insert(key.clone()) {
                *suffix += 1;
                key = format!("{name}.{suffix}");
            }
            key
        })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }

    pub(super) fn write(&self, sink: impl Write) -> io::Result<Checksum> {
        let entries = self.keys.iter().map(|(tensor, key)| Entry::new(key, *tensor)).collect();
        let mut summing = Summing { sink: BufWriter::new(sink), hasher: crc32fast::Hasher::new() };
        safetensors::write(&mut summing, entries, &Notes::new())?;
        summing.flush()?;
        Ok(Checksum(summing.hasher.finalize()))
    }
}

/// Takes the checksum of what passes through it.
struct Summing<W> {
    sink: W,
    hasher: crc32fast::Hasher,
}

impl<W: Write> Write for Summing<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.sink.write(bytes).inspect(|&written| self.hasher.update(&bytes[..written]))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.sink.flush()
    }
}

/// A weights file in memory. Its tensors share the one buffer.
pub(super) struct Weights {
    name: String,
    contents: Contents,
}

impl Weights {
    /// Reads and checks the file that a text in `folder` refers to.
    pub(super) fn open(folder: &Path, reference: &Reference) -> Result<Weights> {
        let Reference { name, checksum } = reference;
        let unreadable = |cause| {
            Error::new(ErrorKind::Text, format!("cannot read the weights file {name:?}: {cause}"))
        };
        let bytes = read(folder, reference).map_err(unreadable)?;
        let contents = Contents::of(&bytes).map_err(unreadable)?;
        if let Some(expected) = *checksum {
            let found = Checksum(crc32fast::hash(&bytes));
            ensure!(
                found == expected,
                Text,
                "the weights file {name:?} fails its checksum, so it is damaged or belongs to \
                 another model: copy both files again, or write `crc32={found}` here if you \
                 changed it on purpose"
            );
        }
        Ok(Weights { name: name.clone(), contents })
    }

    pub(super) fn tensor(&self, key: &str, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        let file = &self.name;
        let refusal = |cause| Error::new(ErrorKind::Text, cause);
        let tensor = self.contents.tensor::<Tensor>(key);
        let tensor = tensor.ok_or_else(|| refusal(format!("{file:?} has no tensor {key:?}")))?;
        let tensor = tensor.map_err(|cause| refusal(format!("in {file:?}, {cause}")))?;
        ensure!(
            tensor.dtype() == dtype && tensor.shape() == shape,
            Text,
            "the tensor {key:?} in {file:?} is {}, not {dtype}{shape:?}",
            tensor.ty()
        );
        Ok(tensor)
    }
}

/// Reads the file from the first of its places that has it, which must lie within `folder`.
fn read(folder: &Path, reference: &Reference) -> io::Result<Bytes> {
    let outside = || io::Error::other("it is outside the program's folder");
    let mut parts = Path::new(&reference.name).components();
    if !parts.all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
        return Err(outside());
    }
    let read_at = |place: PathBuf| {
        let path = place.canonicalize()?;
        if path.starts_with(folder.canonicalize()?) {
            pdc_files::read(&path)
        } else {
            Err(outside())
        }
    };
    let nowhere = Err(io::ErrorKind::NotFound.into());
    reference.places(folder).into_iter().fold(nowhere, |found, it| found.or_else(|_| read_at(it)))
}

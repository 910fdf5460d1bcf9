//! What a `.pdc` file holds: one or more levels, each with a manifest and code, and their weights.

use std::collections::BTreeMap;
use std::io::{self, Write};

use serde::de::DeserializeOwned;

use crate::sections::{self, SHARED, Section, Tag, padding};
use crate::{ALIGNMENT, FormatError, Manifest, Target, version_1};

const NAME: Tag = *b"name";
const MANIFEST: Tag = *b"MANI";
const CODE: Tag = *b"CODE";
const WEIGHTS: Tag = *b"WGHT";
const METADATA: Tag = *b"meta";

/// The parts of an artifact, borrowed from its bytes.
#[derive(Debug)]
pub struct Artifact<'a> {
    levels: Vec<Level<'a>>,
    weights: Section<'a>,
    metadata: Option<Section<'a>>,
}

/// A model compiled for one kind of machine. A later release may have written one that this cannot
/// read beside others that it can, so a level is checked only when it is asked for something.
#[derive(Debug)]
pub struct Level<'a> {
    sections: Vec<Section<'a>>,
    weights_bytes: u64,
    version: u32,
}

impl<'a> Artifact<'a> {
    /// Checks the header and finds the levels, without reading them or the weights.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, FormatError> {
        let (version, sections) = sections::read(bytes)?;
        let mut by_level = BTreeMap::<u32, Vec<Section>>::new();
        let mut shared = Vec::new();
        for section in sections {
            match section.level {
                SHARED => shared.push(section),
                level => by_level.entry(level).or_default().push(section),
            }
        }
        refuse_unknown(&shared, &[WEIGHTS])?;
        let weights = find(&shared, WEIGHTS)?;
        if by_level.is_empty() {
            return Err(FormatError::Damaged("it has no level".into()));
        }
        let weights_bytes = weights.contents.len() as u64;
        let levels =
            by_level.into_values().map(|sections| Level { sections, weights_bytes, version });
        Ok(Artifact { levels: levels.collect(), weights, metadata: find(&shared, METADATA).ok() })
    }

    /// The levels, of which there is at least one. The first that a machine can run is its best.
    pub fn levels(&self) -> &[Level<'a>] {
        &self.levels
    }

    /// The weights of all levels, which start at a multiple of [`ALIGNMENT`].
    pub fn weights(&self) -> &'a [u8] {
        self.weights.contents
    }

    /// What no run needs, such as a language model's tokenizer, if it is intact.
    pub fn metadata(&self) -> Result<Option<&'a [u8]>, FormatError> {
        self.metadata.map(|it| it.checked("its metadata fails its checksum")).transpose()
    }

    /// Whether it has [metadata](Self::metadata), sound or not.
    pub fn has_metadata(&self) -> bool {
        self.metadata.is_some()
    }

    /// Reads all the weights and compares them with their checksum.
    pub fn verify_weights(&self) -> Result<(), FormatError> {
        self.verify_weights_by(crc32fast::hash)
    }

    /// Like [`verify_weights`](Self::verify_weights), with the caller's way to find their CRC-32.
    pub fn verify_weights_by(&self, crc32: impl FnOnce(&[u8]) -> u32) -> Result<(), FormatError> {
        self.weights.checked_by(crc32, "the weights fail their checksum").map(drop)
    }
}

impl<'a> Level<'a> {
    /// What people call it, such as `x86-64-v3`.
    pub fn name(&self) -> Result<String, FormatError> {
        let name = find(&self.sections, NAME)?.checked("a level's name fails its checksum")?;
        Ok(String::from_utf8_lossy(name).into())
    }

    /// The first field of the manifest, which costs less than all of it.
    pub fn target(&self) -> Result<Target, FormatError> {
        let encoded = self.encoded_manifest()?;
        let target = match self.version {
            1 => decode_start(encoded).map(version_1::Target::migrate),
            _ => decode_start(encoded),
        };
        target.ok_or_else(|| FormatError::Newer("a target".into()))
    }

    /// The verified manifest.
    pub fn manifest(&self) -> Result<Manifest, FormatError> {
        let encoded = self.encoded_manifest()?;
        let manifest = match self.version {
            1 => decode_start(encoded).map(version_1::Manifest::migrate),
            _ => decode_start(encoded),
        };
        let manifest = manifest.ok_or_else(|| FormatError::Newer("a step or a type".into()))?;
        let code_bytes = find(&self.sections, CODE)?.contents.len() as u64;
        crate::verify::verify(&manifest, code_bytes, self.weights_bytes)
            .map_err(FormatError::Damaged)?;
        Ok(manifest)
    }

    /// The kernels, in the form that the target gives. They start at a multiple of [`ALIGNMENT`].
    pub fn code(&self) -> Result<&'a [u8], FormatError> {
        find(&self.sections, CODE)?.checked("the code fails its checksum")
    }

    fn encoded_manifest(&self) -> Result<&'a [u8], FormatError> {
        refuse_unknown(&self.sections, &[MANIFEST, CODE])?;
        find(&self.sections, MANIFEST)?.checked("the plan fails its checksum")
    }
}

/// The bytes have passed their checksum, so what fails to decode is a variant that was added later.
fn decode_start<T: DeserializeOwned>(encoded: &[u8]) -> Option<T> {
    postcard::from_bytes(encoded).ok()
}

fn find<'a>(sections: &[Section<'a>], tag: Tag) -> Result<Section<'a>, FormatError> {
    let missing = || FormatError::Damaged(format!("it has no section {}", tag.escape_ascii()));
    sections.iter().copied().find(|section| section.tag == tag).ok_or_else(missing)
}

fn refuse_unknown(sections: &[Section], known: &[Tag]) -> Result<(), FormatError> {
    match sections.iter().find(|section| section.is_essential() && !known.contains(&section.tag)) {
        Some(new) => Err(FormatError::Newer(format!("a section {}", new.tag.escape_ascii()))),
        None => Ok(()),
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

/// Writes an artifact. Its levels come best first, each as its name, its manifest and its code.
pub fn write<T: AsRef<[u8]>>(
    sink: impl Write,
    levels: &[(&str, &Manifest, &[u8])],
    weights: &WeightsLayout<T>,
) -> io::Result<()> {
    write_with_metadata(sink, levels, weights, None)
}

/// Like [`write()`], with the bytes that [`Artifact::metadata`] is to give.
pub fn write_with_metadata<T: AsRef<[u8]>>(
    sink: impl Write,
    levels: &[(&str, &Manifest, &[u8])],
    weights: &WeightsLayout<T>,
    metadata: Option<&[u8]>,
) -> io::Result<()> {
    let manifests = levels.iter().map(|(_, manifest, _)| sections::encode(manifest));
    let manifests = manifests.collect::<io::Result<Vec<_>>>()?;
    let mut sections = Vec::new();
    for ((level, (name, ..)), manifest) in (0..).zip(levels).zip(&manifests) {
        sections.push((NAME, level, vec![name.as_bytes()]));
        sections.push((MANIFEST, level, vec![manifest]));
    }
    // All the code is together, so that an object file can repeat it as one executable section.
    sections.extend((0..).zip(levels).map(|(level, &(.., code))| (CODE, level, vec![code])));
    sections.extend(metadata.map(|bytes| (METADATA, SHARED, vec![bytes])));
    sections.push((WEIGHTS, SHARED, weights.chunks().collect()));
    sections::write(sink, &sections)
}

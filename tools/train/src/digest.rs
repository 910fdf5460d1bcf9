//! Checksums, which tell damage and honest mistakes but not forgery.

use crc32fast::Hasher;
use pdc_files::safetensors::Entry;
use serde::{Deserialize, Serialize};

/// A CRC-32 of a sequence of fields, each preceded by its length as a little-endian `u64`.
#[derive(Default)]
pub(crate) struct Digest(Hasher);

/// What a digest needs to know of some bytes that another worker has read.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct PartialChecksum {
    checksum: u32,
    bytes: u64,
}

impl PartialChecksum {
    pub fn of(bytes: &[u8]) -> PartialChecksum {
        PartialChecksum { checksum: crc32fast::hash(bytes), bytes: bytes.len() as u64 }
    }
}

impl Digest {
    pub fn field(mut self, field: impl AsRef<[u8]>) -> Digest {
        let bytes = field.as_ref();
        self.0.update(&(bytes.len() as u64).to_le_bytes());
        self.0.update(bytes);
        self
    }

    /// Adds the name, the type (as in `f32[2, 3]`) and the elements of each, in order of name.
    pub fn tensors<'a>(self, entries: impl IntoIterator<Item = Entry<'a>>) -> Digest {
        let mut entries: Vec<_> = entries.into_iter().collect();
        entries.sort_by_key(|entry| entry.name);
        entries.into_iter().fold(self, |digest, entry| digest.heading(entry).field(entry.bytes))
    }

    /// Adds a tensor as [`tensors`](Self::tensors) would, but reads only the `parts` of its elements.
    pub fn tensor_in_parts(
        self,
        entry: Entry,
        parts: impl Iterator<Item = PartialChecksum>,
    ) -> Digest {
        let Digest(mut hasher) = self.heading(entry);
        hasher.update(&(entry.bytes.len() as u64).to_le_bytes());
        parts.for_each(|it| hasher.combine(&Hasher::new_with_initial_len(it.checksum, it.bytes)));
        Digest(hasher)
    }

    fn heading(self, Entry { name, dtype, shape, .. }: Entry) -> Digest {
        self.field(name).field(format!("{dtype}{shape:?}"))
    }

    pub fn finish(self) -> String {
        format!("{:08x}", self.0.finalize())
    }
}

//! Checksums, which tell damage and honest mistakes but not forgery.

use crate::tensors::safetensors::Entry;

/// A CRC-32 of a sequence of fields, each preceded by its length as a little-endian `u64`.
#[derive(Default)]
pub(super) struct Digest(crc32fast::Hasher);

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
        entries.into_iter().fold(self, |digest, Entry { name, dtype, shape, bytes }| {
            digest.field(name).field(format!("{dtype}{shape:?}")).field(bytes)
        })
    }

    pub fn finish(self) -> String {
        format!("{:08x}", self.0.finalize())
    }
}

//! The outer layer of a `.pdc` file: a header, a table, and the sections that it lists.
//!
//! The format grows by new kinds of section. As in PNG, a reader may skip an unknown one unless its
//! tag starts with a capital letter.

use std::io::{self, Write};

use serde::{Deserialize, Serialize};

use crate::{FORMAT_VERSION, FormatError};

/// The first bytes of every artifact. Like PNG's, they do not survive a transfer as text.
pub const MAGIC: [u8; 8] = *b"\x89PDC\r\n\x1a\n";

/// The alignment in bytes of every weight, and of every buffer but an input: one cache line.
pub const ALIGNMENT: usize = 64;

const HEADER_BYTES: usize = 20;
const ENTRY_BYTES: usize = 20;

/// The level of a section that all levels share.
pub(crate) const SHARED: u32 = u32::MAX;

pub(crate) type Tag = [u8; 4];

/// Numbers are little-endian bytes here, so that postcard gives each a fixed size.
#[derive(Serialize, Deserialize)]
struct Header {
    magic: [u8; 8],
    version: [u8; 4],
    sections: [u8; 4],
    /// CRC-32 of the table.
    checksum: [u8; 4],
}

#[derive(Serialize, Deserialize)]
struct Entry {
    tag: Tag,
    level: [u8; 4],
    checksum: [u8; 4],
    bytes: [u8; 8],
}

/// A section of a file that is being read.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Section<'a> {
    pub tag: Tag,
    pub level: u32,
    checksum: u32,
    /// Not yet compared with the checksum.
    pub contents: &'a [u8],
}

impl<'a> Section<'a> {
    pub fn is_essential(&self) -> bool {
        self.tag[0].is_ascii_uppercase()
    }

    /// The contents, if they are as they were written.
    pub fn checked(&self, complaint: &str) -> Result<&'a [u8], FormatError> {
        self.checked_by(crc32fast::hash, complaint)
    }

    pub fn checked_by(
        &self,
        crc32: impl FnOnce(&[u8]) -> u32,
        complaint: &str,
    ) -> Result<&'a [u8], FormatError> {
        let is_intact = crc32(self.contents) == self.checksum;
        is_intact.then_some(self.contents).ok_or_else(|| FormatError::Damaged(complaint.into()))
    }
}

/// Finds the format's version and the sections, each of which starts at a multiple of
/// [`ALIGNMENT`], and reads none of those.
pub(crate) fn read(file: &[u8]) -> Result<(u32, Vec<Section<'_>>), FormatError> {
    let found = file.len() as u64;
    let truncated = |expected| FormatError::Truncated { expected, found };
    let damaged = |complaint: &str| FormatError::Damaged(complaint.into());
    if file.is_empty() || !file.iter().zip(&MAGIC).all(|(found, magic)| found == magic) {
        return Err(FormatError::Foreign);
    }
    let (header, rest) =
        postcard::take_from_bytes::<Header>(file).map_err(|_| truncated(HEADER_BYTES as u64))?;
    let version = u32::from_le_bytes(header.version);
    if !(1..=FORMAT_VERSION).contains(&version) {
        return Err(FormatError::Version(version));
    }
    let table_bytes = u64::from(u32::from_le_bytes(header.sections)) * ENTRY_BYTES as u64;
    let table = usize::try_from(table_bytes).ok().and_then(|bytes| rest.get(..bytes));
    let table = table.ok_or_else(|| truncated(HEADER_BYTES as u64 + table_bytes))?;
    if crc32fast::hash(table) != u32::from_le_bytes(header.checksum) {
        return Err(damaged("its table of sections fails its checksum"));
    }

    let entries = table.chunks_exact(ENTRY_BYTES).map(postcard::from_bytes::<Entry>);
    let entries: Vec<Entry> = entries.flatten().collect();
    let mut end = HEADER_BYTES + table.len();
    let expected = entries.iter().fold(end as u128, |end, entry| {
        end.next_multiple_of(ALIGNMENT as u128) + u128::from(u64::from_le_bytes(entry.bytes))
    });
    if expected > found.into() {
        return Err(truncated(expected.try_into().unwrap_or(u64::MAX)));
    }
    if expected < found.into() {
        return Err(damaged("it is longer than its header says"));
    }
    let section = |Entry { tag, level, checksum, bytes }| {
        let contents = file[end..].strip_prefix(padding(end));
        let contents = contents.ok_or_else(|| damaged("the padding of a section is not zero"))?;
        let contents = &contents[..u64::from_le_bytes(bytes) as usize];
        end += padding(end).len() + contents.len();
        let [level, checksum] = [level, checksum].map(u32::from_le_bytes);
        Ok(Section { tag, level, checksum, contents })
    };
    Ok((version, entries.into_iter().map(section).collect::<Result<_, _>>()?))
}

pub(crate) fn padding(after: usize) -> &'static [u8] {
    &[0; ALIGNMENT][..after.next_multiple_of(ALIGNMENT) - after]
}

/// Writes a file of sections, each given as its tag, its level and its contents in pieces.
pub(crate) fn write(mut sink: impl Write, sections: &[(Tag, u32, Vec<&[u8]>)]) -> io::Result<()> {
    let mut table = Vec::new();
    for (tag, level, pieces) in sections {
        let mut checksum = crc32fast::Hasher::new();
        pieces.iter().for_each(|piece| checksum.update(piece));
        table.extend(encode(&Entry {
            tag: *tag,
            level: level.to_le_bytes(),
            checksum: checksum.finalize().to_le_bytes(),
            bytes: pieces.iter().map(|piece| piece.len() as u64).sum::<u64>().to_le_bytes(),
        })?);
    }
    sink.write_all(&encode(&Header {
        magic: MAGIC,
        version: FORMAT_VERSION.to_le_bytes(),
        sections: (sections.len() as u32).to_le_bytes(),
        checksum: crc32fast::hash(&table).to_le_bytes(),
    })?)?;
    sink.write_all(&table)?;
    let mut end = HEADER_BYTES + table.len();
    for (_, _, pieces) in sections {
        for piece in [padding(end)].iter().chain(pieces) {
            sink.write_all(piece)?;
            end += piece.len();
        }
    }
    Ok(())
}

/// postcard's own writer would hide the cause of a failed write.
pub(crate) fn encode(value: &impl Serialize) -> io::Result<Vec<u8>> {
    postcard::to_stdvec(value).map_err(io::Error::other)
}

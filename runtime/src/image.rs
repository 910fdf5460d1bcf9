//! The bytes of an artifact, in memory.

use std::fs::{self, File};
use std::ops::Range;
use std::path::Path;
use std::{io, slice};

use memmap2::Mmap;
use pdc_format::FormatError;
use pdc_format::abi::Linked;

use crate::Error;
use crate::buffer::Buffer;

/// The bytes of a whole artifact, starting on a cache line.
pub(crate) enum Image {
    Mapped(Mmap),
    Copied(Buffer),
    Static(&'static [u8]),
    /// It has an executable copy of the artifact's code.
    Linked(&'static Linked),
}

impl Image {
    /// # Safety
    ///
    /// The file must not change while the image lives.
    pub unsafe fn map(path: &Path) -> io::Result<Image> {
        // Asked before opening, which would wait for ever on a pipe with no writer.
        if !fs::metadata(path)?.is_file() {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, "it is not a regular file"));
        }
        // SAFETY: the caller keeps the file unchanged.
        unsafe { Mmap::map(&File::open(path)?) }.map(Image::Mapped)
    }

    pub fn copy(bytes: &[u8]) -> Result<Image, Error> {
        Buffer::copy_of(bytes).map(Image::Copied)
    }

    /// Borrows the bytes, unless they must be copied to be aligned.
    pub fn of_static(bytes: &'static [u8]) -> Result<Image, Error> {
        let is_aligned = bytes.as_ptr().addr().is_multiple_of(pdc_format::ALIGNMENT);
        if is_aligned { Ok(Image::Static(bytes)) } else { Image::copy(bytes) }
    }

    /// # Safety
    ///
    /// It must be the symbol of an object file that pdc wrote.
    pub unsafe fn of_linked(linked: &'static Linked) -> Result<Image, Error> {
        match linked.version {
            Linked::VERSION => Ok(Image::Linked(linked)),
            _ => Err(FormatError::Newer("a layout of object file".into()).into()),
        }
    }

    /// The copy of a level's code that is executable already, if there is one.
    pub fn executable(&self, code: Range<usize>) -> Option<&'static [u8]> {
        let Image::Linked(linked) = self else { return None };
        let start = code.start - linked.code_offset as usize;
        // SAFETY: the object file repeats the code of every level, and it is never unloaded.
        Some(unsafe { slice::from_raw_parts(linked.code.add(start), code.len()) })
    }

    pub fn bytes(&self) -> &[u8] {
        match self {
            Image::Mapped(map) => map,
            Image::Static(bytes) => bytes,
            // SAFETY: the object file holds these bytes, and it is never unloaded.
            Image::Linked(linked) => unsafe {
                slice::from_raw_parts(linked.artifact, linked.artifact_bytes as usize)
            },
            // SAFETY: `copy` wrote the whole buffer.
            Image::Copied(buffer) => unsafe { buffer.bytes() },
        }
    }

    /// Lets the system drop the pages of a part that has been copied, so that it is not resident
    /// twice. They come back from the file if they are read again.
    pub fn release(&self, part: &[u8]) {
        #[cfg(unix)]
        if let Image::Mapped(map) = self {
            let (advice, start) = (memmap2::UncheckedAdvice::DontNeed, part.as_ptr().addr());
            let offset = start - map.as_ptr().addr();
            // SAFETY: the mapping is of a file that does not change, so it reads the same after.
            // If the advice is refused, the pages only stay.
            let _ = unsafe { map.unchecked_advise_range(advice, offset, part.len()) };
        }
        #[cfg(not(unix))]
        let _ = part;
    }
}

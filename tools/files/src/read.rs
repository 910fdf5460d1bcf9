//! Opening a file, and bringing all of it into memory.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use bytes::Bytes;
use memmap2::{Mmap, MmapMut};

/// Opens a regular file.
pub fn open(path: &Path) -> io::Result<File> {
    // Asked before opening, which would wait for ever on a pipe with no writer.
    if !fs::metadata(path)?.is_file() {
        return Err(io::Error::new(io::ErrorKind::InvalidInput, "it is not a regular file"));
    }
    File::open(path)
}

/// Copies a regular file into memory, where later changes to it do not show.
pub fn read(path: &Path) -> io::Result<Bytes> {
    let mut file = open(path)?;
    let length = usize::try_from(file.metadata()?.len()).map_err(io::Error::other)?;
    let mut memory = MmapMut::map_anon(length)?;
    // With small pages, the faults take longer than the copy. The system may decline.
    #[cfg(target_os = "linux")]
    let _ = memory.advise(memmap2::Advice::HugePage);
    file.read_exact(&mut memory).map_err(|error| match error.kind() {
        io::ErrorKind::UnexpectedEof => io::Error::other("it was cut short while it was read"),
        _ => error,
    })?;
    Ok(Bytes::from_owner(memory))
}

/// Maps a regular file, which may be larger than memory.
///
/// # Safety
///
/// Nothing may write to the file or shorten it while any part of the result lives.
pub unsafe fn map(path: &Path) -> io::Result<Bytes> {
    // SAFETY: the caller promises that the file stays as it is.
    Ok(Bytes::from_owner(unsafe { Mmap::map(&open(path)?) }?))
}

/// Whether a file's name ends in this extension, in either case.
pub fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|it| it.eq_ignore_ascii_case(extension))
}

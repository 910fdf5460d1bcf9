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

    /// Lets the system drop the pages of a part that has been read, if they are a file's. They come
    /// back from it if they are read again. If the system refuses, they only stay.
    pub fn release(&self, part: &[u8]) {
        match self {
            #[cfg(unix)]
            Image::Mapped(map) if !part.is_empty() => {
                let advice = memmap2::UncheckedAdvice::DontNeed;
                let offset = part.as_ptr().addr() - map.as_ptr().addr();
                // SAFETY: the mapping is of a file that does not change, so it reads the same after.
                let _ = unsafe { map.unchecked_advise_range(advice, offset, part.len()) };
            }
            #[cfg(target_os = "linux")]
            Image::Static(_) | Image::Linked(_) => _ = release_file_pages(part),
            _ => _ = part,
        }
    }
}

/// Drops the whole pages among some constant bytes, if all are as a file has them. Static bytes may
/// also be a leaked allocation, or unpacked at the program's start, and those would become zeros.
#[cfg(target_os = "linux")]
fn release_file_pages(bytes: &[u8]) -> io::Result<()> {
    use std::os::unix::fs::FileExt;

    /// The bit of a page's entry in `pagemap` that is clear if it is absent, or the process's own.
    const IS_FILE_PAGE: u64 = 1 << 61;

    // SAFETY: it only reads a setting.
    let page_bytes = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
    let aligned = bytes.get(bytes.as_ptr().align_offset(page_bytes)..).unwrap_or_default();
    let mut entries = vec![0_u64; aligned.len() / page_bytes];
    if entries.is_empty() {
        return Ok(());
    }
    let start = aligned.as_ptr();
    let position = start.addr() / page_bytes * size_of::<u64>();
    let pagemap = File::open("/proc/self/pagemap")?;
    pagemap.read_exact_at(bytemuck::cast_slice_mut(&mut entries), position as u64)?;
    if entries.iter().all(|entry| entry & IS_FILE_PAGE != 0) {
        let length = entries.len() * page_bytes;
        // SAFETY: the pages are a file's, and nothing writes to them, so they read the same after.
        unsafe { libc::madvise(start.cast_mut().cast(), length, libc::MADV_DONTNEED) };
    }
    Ok(())
}

//! Mapping the files of a model.

use std::fs::File;
use std::io;
use std::path::Path;

use bytes::Bytes;

pub fn outside() -> io::Error {
    io::Error::new(io::ErrorKind::PermissionDenied, "it is outside the model's folder")
}

/// Maps a whole file.
pub fn map(path: &Path) -> io::Result<Bytes> {
    // Checked before opening, which would wait for ever on a pipe.
    if !path.metadata()?.is_file() {
        return Err(io::Error::new(io::ErrorKind::InvalidInput, "it is not a regular file"));
    }
    // SAFETY: the mapping is only read, and `load` states that its files must not change.
    let mapping = unsafe { memmap2::Mmap::map(&File::open(path)?) }?;
    Ok(Bytes::from_owner(mapping))
}

/// Maps the file at `location` from the folder of `model`, unless links lead out of that folder.
///
/// A model that is itself a link also owns the folder that it points into: download caches keep
/// a model and its data as two links into one store.
pub fn map_beside(model: &Path, location: &str) -> io::Result<Bytes> {
    let named = std::path::absolute(model)?.with_file_name("").canonicalize()?;
    let stored = model.canonicalize()?.with_file_name("");
    let path = named.join(location).canonicalize()?;
    if path.starts_with(&named) || path.parent() == Some(&stored) {
        map(&path)
    } else {
        Err(outside())
    }
}

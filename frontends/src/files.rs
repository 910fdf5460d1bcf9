//! Reading the files of a model.

use std::io;
use std::path::Path;

use bytes::Bytes;
use pdc_files::Foreign;

use crate::Error;

/// How the contents of files come into memory.
#[derive(Clone, Copy)]
pub struct Reader(fn(&Path) -> io::Result<Bytes>);

impl Reader {
    pub const COPYING: Reader = Reader(pdc_files::read);

    /// # Safety
    ///
    /// No file that it opens may change while any of its bytes are in use.
    pub unsafe fn mapping() -> Reader {
        // SAFETY: the caller promises this for every path.
        Reader(|path| unsafe { pdc_files::map(path) })
    }

    pub fn whole(self, path: &Path) -> Result<Bytes, Error> {
        self.0(path).map_err(|cause| Error::Read { path: path.into(), cause })
    }

    /// The file at `location` from the folder of `model`, unless links lead out of that folder.
    ///
    /// A model that is itself a link also owns the folder that it points into: download caches keep
    /// a model and its data as two links into one store.
    pub fn beside(self, model: &Path, location: &str) -> io::Result<Bytes> {
        let named = std::path::absolute(model)?.with_file_name("").canonicalize()?;
        let stored = model.canonicalize()?.with_file_name("");
        let path = named.join(location).canonicalize()?;
        if path.starts_with(&named) || path.parent() == Some(&stored) {
            self.0(&path)
        } else {
            Err(outside())
        }
    }
}

/// Names the files that people have in place of a model.
pub fn refuse_foreign(bytes: &[u8]) -> Result<(), Error> {
    Foreign::of(bytes).map_or(Ok(()), |foreign| Err(foreign.into()))
}

pub fn outside() -> io::Error {
    io::Error::new(io::ErrorKind::PermissionDenied, "it is outside the model's folder")
}

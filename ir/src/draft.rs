//! Writing a file so that its readers see the old one or the new one, and never a part.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

const SUFFIX: &str = ".draft";

/// The next contents of a file, under a temporary name. It is removed unless it is published.
#[derive(Debug)]
pub struct Draft {
    file: NamedTempFile,
    target: PathBuf,
}

impl Draft {
    /// Starts an empty file beside `target`, with the permissions that `target` has, if it exists.
    /// A link at `target` would be replaced: see [`behind_links`].
    pub fn new(target: &Path) -> io::Result<Draft> {
        let old = fs::metadata(target).ok();
        if old.as_ref().is_some_and(|old| !old.is_file()) {
            return Err(io::Error::other("it is no regular file"));
        }
        // So many characters keep the whole name within 255 bytes.
        let prefix = format!(".{:.48}.", target.file_name().unwrap_or_default().to_string_lossy());
        let mut names = tempfile::Builder::new();
        names.prefix(&prefix).suffix(SUFFIX);
        // Unlike tempfile's own, `create_new` gives the permissions of an ordinary file.
        let file = names.make_in(folder_of(target), |path| File::create_new(path))?;
        old.map_or(Ok(()), |old| file.as_file().set_permissions(old.permissions()))?;
        Ok(Draft { file, target: target.into() })
    }

    /// The file to fill.
    pub fn file(&self) -> &File {
        self.file.as_file()
    }

    pub(crate) fn path(&self) -> &Path {
        self.file.path()
    }

    /// Renames it to its target.
    pub fn publish(self) -> io::Result<()> {
        self.file.persist(&self.target)?;
        Ok(())
    }

    /// Like [`publish`](Self::publish), and returns only when it would survive a power cut.
    pub fn publish_durably(self) -> io::Result<()> {
        self.file().sync_all()?;
        let folder = File::open(folder_of(&self.target))?;
        self.publish()?;
        folder.sync_all()
    }

    /// If `name` is that of a draft, which a process that died may leave, how its target's begins.
    pub fn target_of(name: &str) -> Option<&str> {
        let (target, _random) = name.strip_prefix('.')?.strip_suffix(SUFFIX)?.rsplit_once('.')?;
        Some(target)
    }
}

/// The file that a symbolic link leads to. Any other path stays as it is.
pub fn behind_links(path: &Path) -> PathBuf {
    path.is_symlink().then(|| path.canonicalize().ok()).flatten().unwrap_or_else(|| path.into())
}

pub(crate) fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

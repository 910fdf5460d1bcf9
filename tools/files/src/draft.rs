//! Writing a file so that its readers see the old one or the new one, and never a part.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf, is_separator};
use std::sync::{Mutex, MutexGuard, PoisonError};

const SUFFIX: &str = ".draft";

/// The next contents of a file, under a temporary name. It is removed unless it is published.
#[derive(Debug)]
pub struct Draft {
    file: File,
    path: PathBuf,
    target: PathBuf,
}

impl Draft {
    /// Starts an empty file beside `target`, with the permissions that `target` has, if it exists.
    /// A link at `target` would be replaced: see [`behind_links`].
    pub fn new(target: &Path) -> io::Result<Draft> {
        let old = replaceable(target)?;
        // So many characters keep the whole name within 255 bytes.
        let prefix = format!(".{:.48}.", target.file_name().unwrap_or_default().to_string_lossy());
        let mut names = tempfile::Builder::new();
        names.prefix(&prefix).suffix(SUFFIX);

        let mut drafts = Drafts::lock();
        // Unlike tempfile's own, `create_new` gives the permissions of an ordinary file.
        let (file, path) = names.make_in(folder_of(target), |it| File::create_new(it))?.keep()?;
        drafts.paths.insert(path.clone());
        drop(drafts);

        let draft = Draft { file, path, target: target.into() };
        old.map_or(Ok(()), |old| draft.file.set_permissions(old.permissions()))?;
        Ok(draft)
    }

    /// Finds out whether `target` could be written now, and leaves it as it is. On Linux, the disk
    /// must also have room for so many `bytes`.
    pub fn rehearse(target: &Path, bytes: u64) -> io::Result<()> {
        let draft = Draft::new(target)?;
        // A full disk may still take an empty file.
        draft.file().write_all(&[0])?;
        foresee(&draft, bytes)
    }

    /// The file to fill.
    pub fn file(&self) -> &File {
        &self.file
    }

    /// Renames it to its target, and returns when that would survive a power cut.
    pub fn publish(self) -> io::Result<()> {
        let draft = self.flush()?;
        Drafts::lock().rename(&draft, &draft.0.target)
    }

    /// Waits until its contents are on the disk.
    pub fn flush(self) -> io::Result<Flushed> {
        self.file.sync_all()?;
        Ok(Flushed(self))
    }

    /// If `name` is a draft's, as a process that died may leave, this is the start of its target's.
    pub fn target_of(name: &str) -> Option<&str> {
        let (target, _random) = name.strip_prefix('.')?.strip_suffix(SUFFIX)?.rsplit_once('.')?;
        Some(target)
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        let mut drafts = Drafts::lock();
        if drafts.paths.remove(&self.path) {
            // The error that ended the writing matters more than this one.
            let _ = fs::remove_file(&self.path);
        }
    }
}

/// A draft that may be renamed. Any other could be empty under its new name after a power cut.
#[derive(Debug)]
pub struct Flushed(Draft);

/// The drafts of this process. Whoever holds the lock can rename several with no interruption.
#[derive(Debug)]
pub struct Drafts {
    paths: BTreeSet<PathBuf>,
}

impl Drafts {
    /// Waits for the lock. Do not make, publish or drop a draft while holding it: those take it too.
    pub fn lock() -> MutexGuard<'static, Drafts> {
        static DRAFTS: Mutex<Drafts> = Mutex::new(Drafts { paths: BTreeSet::new() });
        DRAFTS.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Gives a draft its new name, and returns when that is on the disk.
    pub fn rename(&mut self, Flushed(draft): &Flushed, to: &Path) -> io::Result<()> {
        rename(&draft.path, to)?;
        self.paths.remove(&draft.path);
        Ok(())
    }
}

/// Removes every draft of this process, and calls `end`, which should end it. Files that are being
/// renamed get there first, and no draft is made or published meanwhile.
///
/// It is for a program's own answer to Ctrl-C, since pdc's libraries handle no signal. It takes a
/// lock, so call it on an ordinary thread, and not in a signal handler.
pub fn discard_all_and<T>(end: impl FnOnce() -> T) -> T {
    let mut drafts = Drafts::lock();
    for path in std::mem::take(&mut drafts.paths) {
        // One that will not go must not keep the others.
        let _ = fs::remove_file(path);
    }
    end()
}

/// The errors that filling a draft and renaming it would meet.
#[cfg(target_os = "linux")]
fn foresee(draft: &Draft, bytes: u64) -> io::Result<()> {
    use rustix::fs::{FallocateFlags, fallocate};
    use rustix::io::Errno;

    // Any other error only means that the file system cannot tell.
    if let Err(error @ (Errno::NOSPC | Errno::DQUOT | Errno::FBIG)) =
        fallocate(&draft.file, FallocateFlags::empty(), 0, bytes)
    {
        return Err(error.into());
    }
    // This removes no regular file, but first asks what a rename over it would: whether it is
    // immutable, or another user's in a shared folder such as /tmp.
    match fs::remove_dir(&draft.target) {
        Err(error) if Errno::from_io_error(&error) == Some(Errno::PERM) => Err(error),
        _ => Ok(()),
    }
}

#[cfg(not(target_os = "linux"))]
fn foresee(_: &Draft, _: u64) -> io::Result<()> {
    Ok(())
}

/// What is at `target` now, or why no file can take its place.
fn replaceable(target: &Path) -> io::Result<Option<fs::Metadata>> {
    match fs::metadata(target) {
        Ok(old) if old.is_file() => Ok(Some(old)),
        Ok(old) if old.is_dir() => Err(io::Error::other("it is a folder")),
        Ok(_) => Err(io::Error::other("it is no regular file")),
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
        Err(_) if !folder_of(target).exists() => Err(io::Error::other("its folder does not exist")),
        Err(_) if target.to_string_lossy().trim_end_matches('.').ends_with(is_separator) => {
            Err(io::Error::other("it names a folder"))
        }
        Err(_) => Ok(None),
    }
}

/// Renames a file within its folder, and returns when the new name is on the disk.
pub fn rename(from: &Path, to: &Path) -> io::Result<()> {
    use ErrorKind::{InvalidInput, PermissionDenied, Unsupported};
    fs::rename(from, to)?;
    match File::open(folder_of(to)).and_then(|folder| folder.sync_all()) {
        // Windows opens no folder, and some network file systems flush none.
        Err(error) if matches!(error.kind(), PermissionDenied | InvalidInput | Unsupported) => {
            Ok(())
        }
        outcome => outcome,
    }
}

/// Whether a path stands for a file that this process was started with.
pub fn is_descriptor(path: &Path) -> bool {
    ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc/self/fd"].iter().any(|it| path.starts_with(it))
}

/// The file that a symbolic link leads to, even if it has yet to be made. Any other path stays as
/// it is.
pub fn behind_links(path: &Path) -> PathBuf {
    let Ok(next) = fs::read_link(path) else { return path.into() };
    match fs::metadata(path) {
        // A loop of links gives another error, so this ends.
        Err(error) if error.kind() == ErrorKind::NotFound => {
            behind_links(&folder_of(path).join(next))
        }
        _ => path.canonicalize().unwrap_or_else(|_| path.into()),
    }
}

/// The folder in which a path names a file.
pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

#[cfg(all(test, unix))]
mod tests {
    use std::os::fd::OwnedFd;

    use super::*;

    #[test]
    fn a_draft_that_cannot_be_flushed_is_not_renamed() {
        let folder = tempfile::tempdir().unwrap();
        let target = folder.path().join("result");
        fs::write(&target, "old").unwrap();
        let mut draft = Draft::new(&target).unwrap();
        // No system can flush a pipe to a disk.
        draft.file = OwnedFd::from(io::pipe().unwrap().1).into();
        draft.publish().unwrap_err();
        assert_eq!(fs::read(&target).unwrap(), b"old");
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
    }
}

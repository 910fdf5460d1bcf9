//! Writing a whole file through a [`Draft`].

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::Path;

use crate::draft::{Draft, behind_links, is_descriptor};

/// The file that [`replace`] gives its caller to fill.
pub type Sink<'a> = BufWriter<&'a File>;

/// Lets `write` fill a new file, and renames that to `path` if all went well.
///
/// A device, a pipe or a file that a shell has opened for this process is written in place.
pub fn replace<T>(path: &Path, write: impl FnOnce(&mut Sink) -> io::Result<T>) -> io::Result<T> {
    match fs::metadata(path) {
        // A shell has opened the file, and has emptied it unless it was told to append.
        Ok(old) if old.is_file() && is_descriptor(path) => {
            File::options().append(true).open(path).and_then(|file| fill(&file, write))
        }
        // Renaming over a device or a pipe would destroy it.
        Ok(old) if !old.is_file() => File::create(path).and_then(|device| fill(&device, write)),
        _ => replace_regular(path, write),
    }
}

/// Like [`replace`], but it is an error if `path` is anything but a regular file or a new name.
pub fn replace_regular<T>(
    path: &Path,
    write: impl FnOnce(&mut Sink) -> io::Result<T>,
) -> io::Result<T> {
    let draft = Draft::new(&behind_links(path))?;
    let result = fill(draft.file(), write)?;
    draft.publish()?;
    Ok(result)
}

fn fill<T>(file: &File, write: impl FnOnce(&mut Sink) -> io::Result<T>) -> io::Result<T> {
    let mut sink = BufWriter::with_capacity(1 << 16, file);
    let result = write(&mut sink)?;
    sink.flush()?;
    Ok(result)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_write_leaves_the_old_file_and_no_other() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("model.pdc");
        fs::write(&path, "old").unwrap();
        let error = replace::<()>(&path, |sink| {
            sink.write_all(&[0; 1 << 17])?;
            Err(io::Error::other("the disk is full"))
        });
        assert_eq!(error.unwrap_err().to_string(), "the disk is full");
        assert_eq!(fs::read(&path).unwrap(), b"old");
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
    }

    #[test]
    #[cfg(unix)]
    fn links_and_permissions_are_as_after_an_ordinary_write() {
        use std::os::unix::fs::{PermissionsExt, symlink};

        let folder = tempfile::tempdir().unwrap();
        let [plain, new, link] = ["plain", "new", "link"].map(|name| folder.path().join(name));
        let mode = |path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
        fs::write(&plain, "old").unwrap();
        replace(&new, |_| Ok(())).unwrap();
        assert_eq!(mode(&new), mode(&plain));

        fs::set_permissions(&plain, fs::Permissions::from_mode(0o640)).unwrap();
        symlink(&plain, &link).unwrap();
        replace(&link, |sink| sink.write_all(b"new")).unwrap();
        assert!(link.is_symlink());
        assert_eq!((fs::read(&plain).unwrap(), mode(&plain)), (b"new".to_vec(), 0o640));
    }
}

//! Writing a file so that its readers see the old one or the new one, and never a part.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::Path;

use crate::{Error, Result};

/// Lets `write` fill a new file, and renames that to `path` if all went well.
pub(crate) fn replace(
    path: &Path,
    write: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>,
) -> Result<()> {
    let fill = |file: &File| {
        let mut sink = BufWriter::with_capacity(1 << 16, file);
        write(&mut sink)?;
        sink.flush()
    };
    let outcome = match fs::metadata(path) {
        // Renaming over a device or a pipe would destroy it.
        Ok(old) if !old.is_file() => File::create(path).and_then(|device| fill(&device)),
        // A link stays a link, and the file keeps its permissions.
        Ok(old) => fs::canonicalize(path).and_then(|target| {
            by_rename(&target, |file| file.set_permissions(old.permissions()).and(fill(file)))
        }),
        Err(_) => by_rename(path, fill),
    };
    outcome.map_err(|cause| Error::writing(path, cause))
}

fn by_rename(path: &Path, fill: impl FnOnce(&File) -> io::Result<()>) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    // Unlike tempfile's own, `create_new` gives the permissions of an ordinary file.
    let draft =
        tempfile::Builder::new().prefix(".pdc-").make_in(folder, |name| File::create_new(name))?;
    fill(draft.as_file())?;
    draft.persist(path)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_write_leaves_the_old_file_and_no_other() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("model.pdc");
        fs::write(&path, "old").unwrap();
        let error = replace(&path, |sink| {
            sink.write_all(&[0; 1 << 17])?;
            Err(io::Error::other("the disk is full"))
        });
        assert!(error.unwrap_err().cause().ends_with("model.pdc: the disk is full"));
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

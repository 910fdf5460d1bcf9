//! Which files a compiled model depends on.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

/// What cargo must watch. In every format, a model's other files lie in its folder or below.
pub(super) fn paths(model: &Path, package: &Path, out: &Path) -> io::Result<BTreeSet<PathBuf>> {
    let ours = [package.canonicalize()?, out.canonicalize()?];
    let holds_ours = |path: &Path| ours.iter().any(|ours| ours.starts_with(path));

    let mut watched = BTreeSet::from([model.to_path_buf()]);
    // They differ if the model is a link.
    for file in [std::path::absolute(model)?, model.canonicalize()?] {
        let folder = file.parent().filter(|_| !file.is_dir()).unwrap_or(&file).canonicalize()?;
        if !holds_ours(&folder) {
            watched.insert(folder);
            continue;
        }
        // Watching all of it would compile the model after every edit, or on every build.
        for entry in folder.read_dir()? {
            let path = entry?.path();
            if !holds_ours(&path) && !is_source(&path) && path.exists() {
                watched.insert(path);
            }
        }
    }
    // The script writes these itself, so cargo would find them changed on every build.
    watched.retain(|path| !path.starts_with(out) && !path.starts_with(&ours[1]));
    // A line break would end cargo's instruction, and start another.
    watched.retain(|path| !path.to_string_lossy().contains('\n'));
    Ok(watched)
}

fn is_source(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.starts_with('.') || ["src", "tests", "benches", "examples", "target"].contains(&&*name)
}

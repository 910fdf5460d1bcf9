//! The folder of a language model, as its exporter or a model hub leaves it.

#[cfg(feature = "generate")]
mod choice;
#[cfg(feature = "generate")]
mod import;

use std::path::{Path, PathBuf};

use pdc_files::has_extension;
use pdc_frontends::paddle;

#[cfg(feature = "generate")]
pub(crate) use import::import;

/// ONNX Runtime GenAI's builder writes this.
const GENAI_CONFIG: &str = "genai_config.json";

/// Whether a path is a folder of this kind. One that holds a Paddle model is not.
pub(crate) fn is_language_model(path: &Path) -> bool {
    let has = |name| path.join(name).is_file();
    let has_settings = has(GENAI_CONFIG) || (has("config.json") && has("tokenizer.json"));
    (has_settings || !graphs_in(path).is_empty()) && paddle::files_of(path).is_err()
}

/// The ONNX files in a folder, or else those in its `onnx`, in order.
fn graphs_in(folder: &Path) -> Vec<PathBuf> {
    let list = |folder: &Path| {
        let entries = folder.read_dir().into_iter().flatten().flatten();
        // macOS puts a hidden `._NAME` beside each file of an archive.
        let shown = entries.filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
        Vec::from_iter(shown.map(|entry| entry.path()).filter(|path| has_extension(path, "onnx")))
    };
    let mut graphs = list(folder);
    if graphs.is_empty() {
        graphs = list(&folder.join("onnx"));
    }
    graphs.sort();
    graphs
}

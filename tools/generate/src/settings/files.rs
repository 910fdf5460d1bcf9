//! Looking a setting up in several JSON files.

use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::{Error, Result};

/// The contents of a file, if there is one, without a byte order mark.
pub(crate) fn read_text(path: &Path) -> Result<Option<String>> {
    let text = match fs::metadata(path) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(None),
        // Opening a pipe with no writer would wait for ever.
        Ok(found) if !found.is_file() => Err(io::Error::other("it is not a regular file")),
        _ => fs::read_to_string(path),
    };
    let text = text.map_err(|cause| Error::Read { path: path.into(), cause })?;
    Ok(Some(text.trim_start_matches('\u{feff}').into()))
}

/// JSON objects, each with its file. The first that has a setting decides it.
pub(super) struct Layers(Vec<(PathBuf, Map<String, Value>)>);

impl Layers {
    /// Takes the objects at some JSON pointers in each of the files that exist.
    pub fn read(folder: &Path, files: &[(&str, &[&str])]) -> Result<Layers> {
        let mut layers = Vec::new();
        for (name, pointers) in files {
            let path = folder.join(name);
            let Some(text) = read_text(&path)? else { continue };
            let json: Value = serde_json::from_str(&without_infinities(&text))
                .map_err(|cause| Error::File { path: path.clone(), cause: cause.to_string() })?;
            let objects = pointers.iter().filter_map(|pointer| json.pointer(pointer)?.as_object());
            layers.extend(objects.map(|object| (path.clone(), object.clone())));
        }
        Ok(Layers(layers))
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.0.iter().flat_map(|(_, object)| object.keys().map(String::as_str))
    }

    fn locate(&self, key: &str) -> Option<(&PathBuf, &Value)> {
        let mut values = self.0.iter().filter_map(|(path, object)| Some((path, object.get(key)?)));
        values.find(|(_, value)| !value.is_null())
    }

    pub fn find(&self, key: &str) -> Option<&Value> {
        self.locate(key).map(|(_, value)| value)
    }

    /// A setting that has another type is an error.
    pub fn get<'a, T: Deserialize<'a>>(&'a self, key: &str) -> Result<Option<T>> {
        self.get_as(key, Ok)
    }

    /// The same, for a setting that `convert` may refuse with a cause.
    pub fn get_as<'a, T: Deserialize<'a>, U>(
        &'a self,
        key: &str,
        convert: impl FnOnce(T) -> Result<U, String>,
    ) -> Result<Option<U>> {
        let Some((path, value)) = self.locate(key) else { return Ok(None) };
        let setting = T::deserialize(value).map_err(|cause| cause.to_string()).and_then(convert);
        let cause = |cause| Error::File { path: path.clone(), cause: format!("in {key}, {cause}") };
        setting.map(Some).map_err(cause)
    }
}

/// Python writes `Infinity` and `NaN`, which JSON lacks, each at the end of its line.
fn without_infinities(json: &str) -> String {
    let mend = |line: &str| {
        let value = line.trim_end().trim_end_matches(',');
        match ["-Infinity", "Infinity", "NaN"].iter().find_map(|word| value.strip_suffix(word)) {
            Some(before) => format!("{before}null{}", &line[value.len()..]),
            None => line.into(),
        }
    };
    json.split_inclusive('\n').map(mend).collect()
}

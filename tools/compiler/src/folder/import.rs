//! Making one program, with its metadata, of a folder's graphs.

use std::path::{Component, Path, PathBuf};

use pdc_generate::Metadata;
use pdc_passes::{DecoderGraphs, decoder};
use serde_json::Value;

use super::choice::{Choice, choose};
use super::{GENAI_CONFIG, graphs_in};
use crate::source::Importer;
use crate::{Error, ErrorKind, Options, Result, Source};

pub(crate) fn import(folder: &Path, options: &Options, onnx: Importer) -> Result<Source> {
    options.validate()?;
    if !options.ties.is_empty() || options.unpad.is_some() {
        let cause = "a language model's folder takes no --state or --unpad: pdc finds its cache";
        return Err(Error::new(ErrorKind::Usage, cause));
    }
    let mut metadata = Metadata::read(folder)?;
    let genai = genai_model(folder)?;
    let choice = match (named_file(folder, &genai["decoder"])?, &options.precision) {
        (Some(decoder), None) => {
            Choice { decoder, encoder: named_file(folder, &genai["encoder"])?, ..Choice::default() }
        }
        (_, wanted) => choose(&graphs_in(folder), wanted.as_deref())?,
    };

    let custom = options.operators.clone();
    let unpinned = pdc_frontends::Options { custom, whole_caches: true, ..Default::default() };
    let load = |path: &PathBuf| onnx(path, &unpinned).map_err(|it| Error::from(it).in_file(path));
    let joined = decoder(DecoderGraphs {
        decoder: &load(&choice.decoder)?,
        with_past: choice.with_past.as_ref().map(load).transpose()?.as_ref(),
        encoder: choice.encoder.as_ref().map(load).transpose()?.as_ref(),
        names: &tensor_names(&genai),
    });
    let joined = joined.map_err(|error| Error::from(error).in_file(&choice.decoder))?;

    metadata.cache.reads_prompt_at_once = !joined.reads_chunks;
    metadata.cache.can_take_back = joined.can_take_back;
    metadata.cache.token_states = joined.token_states;
    let mut source = Source::new(joined.program, options)?;
    source.metadata = Some(metadata.to_bytes().into());
    source.notes.extend(choice.note);
    Ok(source)
}

/// What GenAI's configuration says of the model, or null if the folder has none.
fn genai_model(folder: &Path) -> Result<Value> {
    let path = folder.join(GENAI_CONFIG);
    if !path.exists() {
        return Ok(Value::Null);
    }
    let bytes = pdc_files::read(&path).map_err(|cause| Error::reading(&path, cause))?;
    let config: Value =
        serde_json::from_slice(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes))
            .map_err(|cause| Error::new(ErrorKind::Model, cause).in_file(&path))?;
    Ok(config["model"].clone())
}

fn named_file(folder: &Path, part: &Value) -> Result<Option<PathBuf>> {
    let Some(name) = part["filename"].as_str() else { return Ok(None) };
    if !Path::new(name)
        .components()
        .all(|it| matches!(it, Component::Normal(_) | Component::CurDir))
    {
        let cause = format!("{GENAI_CONFIG} names {name:?}, which is outside the model's folder");
        return Err(Error::new(ErrorKind::Model, cause));
    }
    Ok(Some(folder.join(name)))
}

/// The name of each input and output, after the key that says what it is for.
fn tensor_names(genai: &Value) -> Vec<(String, String)> {
    let lists = ["/decoder/inputs", "/decoder/outputs", "/encoder/inputs", "/encoder/outputs"];
    let entries = lists.iter().filter_map(|list| genai.pointer(list)?.as_object()).flatten();
    entries.filter_map(|(key, name)| Some((key.clone(), name.as_str()?.into()))).collect()
}

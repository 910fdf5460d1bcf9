//! Which of a folder's ONNX files make the model.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::{Error, ErrorKind, Result};

/// The precision of a file whose name has no suffix.
const PLAIN: &str = "fp32";
/// The suffixes of Optimum and Transformers.js, the most accurate first.
const PRECISIONS: [&str; 9] =
    [PLAIN, "fp16", "q8", "q4", "q4f16", "quantized", "int8", "uint8", "bnb4"];

const MERGED: &str = "decoder_model_merged";
const WHOLE: &str = "model";
const FIRST_RUN: &str = "decoder_model";
const LATER_RUNS: &str = "decoder_with_past_model";
const ENCODER: &str = "encoder_model";
/// The names that a decoder's file may have, the best first.
const DECODERS: [&str; 3] = [MERGED, WHOLE, FIRST_RUN];

#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Choice {
    pub decoder: PathBuf,
    pub with_past: Option<PathBuf>,
    pub encoder: Option<PathBuf>,
    /// What to tell a user who might have wanted another.
    pub note: Option<String>,
}

fn stem(path: &Path) -> &str {
    path.file_stem().and_then(|stem| stem.to_str()).unwrap_or_default()
}

/// The part and the precision that a file's name gives.
fn parse(path: &Path) -> Option<(&'static str, &str)> {
    [MERGED, WHOLE, FIRST_RUN, LATER_RUNS, ENCODER].into_iter().find_map(|part| {
        let suffix = stem(path).strip_prefix(part)?;
        Some((part, if suffix.is_empty() { PLAIN } else { suffix.strip_prefix('_')? }))
    })
}

/// `wanted` is a precision, or the name of a decoder's file without `.onnx`.
pub(super) fn choose(graphs: &[PathBuf], wanted: Option<&str>) -> Result<Choice> {
    let find = |part, precision| graphs.iter().find(|it| parse(it) == Some((part, precision)));
    // A decoder under an unknown name is chosen by that name.
    let names = graphs.iter().filter_map(|path| match parse(path) {
        Some((part, precision)) => DECODERS.contains(&part).then_some(precision),
        None => Some(stem(path)),
    });
    let names = Vec::from_iter(BTreeSet::from_iter(names));
    let listed = names.join(", ");
    let name = match (wanted, &names[..]) {
        (_, []) => {
            let cause = "the folder has no decoder as an ONNX file: download its `onnx` folder too, \
                         or export the model with `optimum-cli export onnx`";
            return Err(Error::new(ErrorKind::Model, cause));
        }
        (Some(name), _) | (None, &[name]) => name,
        (None, _) => PRECISIONS.into_iter().find(|it| names.contains(it)).ok_or_else(|| {
            let cause = format!("the folder has several models: give --precision one of {listed}");
            Error::new(ErrorKind::Model, cause)
        })?,
    };
    let decoder = DECODERS.iter().find_map(|&part| find(part, name));
    let decoder =
        decoder.or_else(|| graphs.iter().find(|it| stem(it) == name)).ok_or_else(|| {
            let cause =
                format!("the folder has no model {name:?}: give --precision one of {listed}");
            Error::new(ErrorKind::Model, cause)
        })?;

    let (part, precision) = parse(decoder).unwrap_or((WHOLE, PLAIN));
    // People often download a smaller decoder than encoder.
    let encoder = [precision].into_iter().chain(PRECISIONS).find_map(|it| find(ENCODER, it));
    let note = format!("the folder has {listed}: this is {name}, and --precision chooses another");
    Ok(Choice {
        decoder: decoder.clone(),
        with_past: find(LATER_RUNS, precision).filter(|_| part == FIRST_RUN).cloned(),
        encoder: encoder.cloned(),
        note: (wanted.is_none() && names.len() > 1).then_some(note),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(stems: &str, wanted: Option<&str>) -> String {
        let graphs = Vec::from_iter(stems.split_whitespace().map(|it| format!("{it}.onnx").into()));
        match choose(&graphs, wanted) {
            Ok(Choice { decoder, with_past, encoder, .. }) => {
                let paths = [Some(&decoder), with_past.as_ref(), encoder.as_ref()];
                Vec::from_iter(paths.into_iter().flatten().map(|it| stem(it))).join(" ")
            }
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn files_are_chosen_by_their_names() {
        let split = "decoder_model decoder_with_past_model encoder_model";
        let whisper = "decoder_model decoder_model_merged decoder_model_merged_q4 \
                       decoder_model_merged_int8 encoder_model encoder_model_int8";
        let cases = [
            ("gpt", None, "gpt"),
            ("model_bnb4 model model_q4", None, "model"),
            ("model_bnb4 model_int8 model_q4", None, "model_q4"),
            ("model model_q4", Some("q4"), "model_q4"),
            ("model model_q4", Some("model_q4"), "model_q4"),
            (split, None, split),
            (whisper, None, "decoder_model_merged encoder_model"),
            (whisper, Some("int8"), "decoder_model_merged_int8 encoder_model_int8"),
            (whisper, Some("q4"), "decoder_model_merged_q4 encoder_model"),
            ("a b", Some("b"), "b"),
            ("a b", None, "the folder has several models: give --precision one of a, b"),
            ("model", Some("q4"), "the folder has no model \"q4\": give --precision one of fp32"),
        ];
        for (stems, wanted, expected) in cases {
            assert_eq!(chosen(stems, wanted), expected);
        }
        assert!(chosen("encoder_model", None).starts_with("the folder has no decoder"));
    }
}

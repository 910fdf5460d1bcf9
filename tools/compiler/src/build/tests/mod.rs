//! The wrappers in this folder are compared with fresh ones, and are compiled and run.

use std::path::Path;
use std::{env, fs};

use pdc_runtime::typed::{Ragged, View};
use pdc_runtime::{Model, f16};

use super::{embed, for_target, watch, wrapper};
use crate::{ErrorKind, Options, Source};

#[allow(dead_code, unused_variables)]
mod odd {
    use pdc_runtime as runtime;
    include!("odd.rs");
}

#[allow(dead_code, unused_variables)]
mod stateful {
    use pdc_runtime as runtime;
    include!("stateful.rs");
}

/// The model of this name, once its wrapper is known to be current.
fn model(name: &str) -> Model {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/build/tests");
    let source = Source::load(folder.join(format!("{name}.pdir")), &Options::default());
    let source = source.unwrap();
    let stored = folder.join(format!("{name}.rs"));
    let fresh = wrapper::source(source.program());
    if env::var("INSTA_UPDATE").is_ok_and(|when| when == "always") {
        fs::write(&stored, &fresh).unwrap();
    }
    assert_eq!(fs::read_to_string(stored).unwrap(), fresh, "INSTA_UPDATE=always writes it anew");
    source.compile().unwrap().model().unwrap()
}

#[test]
fn odd_names_and_ragged_and_optional_tensors_reach_their_fields() {
    let model = model("odd");
    let halves = [f16::ONE, f16::NEG_ZERO];
    let rows = View::vector(&[1, 2, 3, 4]);
    let inputs = odd::Inputs {
        input_ids_2: Ragged { rows, offsets: [&[0, 1, 3], &[0, 3, 3, 4]] },
        input_ids: View::scalar(&true),
        r#type: None,
        tensor: View::vector(&halves),
    };
    let outputs = odd::run(&model, inputs).unwrap();
    assert_eq!(*outputs.tensor_self.rows, [6, 0, 4]);
    assert_eq!(outputs.tensor_self.view().offsets, [[0, 1, 3]]);
    assert_eq!((outputs.tensor_0[0], outputs.panic[0], &*outputs.tensor), (true, 7, &halves[..]));

    let given = odd::Inputs { r#type: Some(View::vector(&[8])), ..inputs };
    assert_eq!(*odd::run(&model, given).unwrap().panic, [8]);
    let input_ids_2 = Ragged { rows, offsets: [&[0, 1][..], &[0, 5]] };
    let error = odd::run(&model, odd::Inputs { input_ids_2, ..inputs }).unwrap_err();
    assert_eq!(error.to_string(), r#"the offsets "inputIds.lod1" end at 5, but there are 4 rows"#);
}

#[test]
fn a_session_keeps_the_states_of_a_model_with_no_inputs() {
    let mut session = model("stateful").session();
    let mut count = || stateful::run_in(&mut session, stateful::Inputs {}).unwrap().count[0];
    assert_eq!([count(), count()], [1, 2]);
}

#[test]
fn a_module_needs_a_plain_name() {
    let error = embed("../digits", "examples/digits.pdir", &Options::default()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Usage);
    assert!(error.cause().starts_with(r#""../digits" cannot name a module"#), "{error}");
}

#[test]
fn an_executable_suits_every_cpu_unless_the_options_name_some() {
    let levels = |options: Options| for_target(&options, "x86_64-unknown-linux-gnu").unwrap().cpu;
    assert_eq!(levels(Options::default()).as_deref(), Some("all"));
    assert_eq!(levels(Options::default().with_cpu("native")).as_deref(), Some("native"));
}

#[test]
fn a_target_that_could_never_load_the_model_fails_the_build() {
    for triple in ["aarch64-apple-ios", "aarch64-apple-ios-sim"] {
        let error = for_target(&Options::default(), triple).unwrap_err();
        assert!(error.cause().starts_with("iOS forbids loading code"), "{error}");
    }
}

#[test]
fn cargo_watches_the_weights_but_not_the_sources_or_its_own_output() {
    let folder = tempfile::tempdir().unwrap();
    let package = folder.path().canonicalize().unwrap();
    for file in ["a.onnx", "a.data", "models/b.onnx", "src/main.rs", ".git/HEAD", "built/out/a.rs"]
    {
        fs::create_dir_all(package.join(file).parent().unwrap()).unwrap();
        fs::write(package.join(file), "").unwrap();
    }
    let watched = |model| {
        let paths = watch::paths(&package.join(model), &package, &package.join("built/out"));
        let relative = |path: &Path| path.strip_prefix(&package).unwrap().display().to_string();
        Vec::from_iter(paths.unwrap().iter().map(|path| relative(path).replace('\\', "/")))
    };
    assert_eq!(watched("models/b.onnx"), ["models", "models/b.onnx"]);
    assert_eq!(watched("a.onnx"), ["a.data", "a.onnx", "models"]);
    fs::write(package.join("built/out/fetched.onnx"), "").unwrap();
    assert_eq!(watched("built/out/fetched.onnx"), Vec::<String>::new());
}

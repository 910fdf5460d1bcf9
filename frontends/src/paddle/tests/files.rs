//! Finding a model's files, and refusing those that are unfit.

use std::fs;

use pdc_ir::{Interpreter, Program};
use prost::Message;
use tempfile::TempDir;

use super::support::*;
use super::{write_desc, write_pir};
use crate::Error;
use crate::paddle::proto::{EarlyBlockDesc, EarlyProgramDesc, EarlyVarDesc, Version};
use crate::paddle::{Options, from_bytes, is_model, load};

const PICKLE: &[u8] = b"\x80\x04\x95\x05\0\0\0\0\0\0\0}\x94.";
const EXPORT: &str = "export the model with `paddle.jit.save";

/// `x * w_2 + w_10`, as ProgramDesc and as PIR. `w_10` is stored first.
fn models() -> [Case; 2] {
    let slots = "elementwise_mul X=x Y=w_2 -> Out=z\n elementwise_add X=z Y=w_10 -> Out=y";
    [desc(slots, "y"), pir("multiply x w_2 -> z\n add z w_10 -> y", "y")].map(|case| {
        case.given("x", floats(&[3.0])).weight("w_2", floats(&[2.0])).weight("w_10", floats(&[1.0]))
    })
}

struct Folder(TempDir);

impl Folder {
    fn with(files: &[(&str, &[u8])]) -> Folder {
        let folder = tempfile::tempdir().unwrap();
        files.iter().for_each(|(name, bytes)| fs::write(folder.path().join(name), bytes).unwrap());
        Folder(folder)
    }

    fn load(&self, name: &str) -> Result<Program, Error> {
        let path = self.0.path().join(name);
        assert!(is_model(&path), "{name:?}");
        load(&path, &Options::default())
    }

    #[track_caller]
    fn runs(&self, name: &str) {
        let outputs = Interpreter::new(&self.load(name).unwrap()).run([("x", floats(&[3.0]))]);
        assert_eq!(outputs.unwrap(), [floats(&[7.0])], "{name:?}");
    }
}

fn import(program: impl AsRef<[u8]>, weights: &[u8]) -> Result<Program, Error> {
    from_bytes(program.as_ref().to_vec(), weights.to_vec(), &Options::default())
}

#[test]
fn a_file_a_prefix_and_a_folder_all_name_the_model() {
    for (case, program) in models().iter().zip(["v1.5.pdmodel", "v1.5.json"]) {
        let folder = Folder::with(&[
            (program, &case.program_bytes(true)),
            ("v1.5.pdiparams", &case.weight_bytes()),
            ("v1.5.pdiparams.info", PICKLE),
            ("._v1.5.pdiparams", b"an archive's attributes"),
            ("config.json", b"{}"),
        ]);
        [program, "v1.5.pdiparams", "v1.5", ""].into_iter().for_each(|name| folder.runs(name));
    }
}

#[test]
fn fluid_has_one_weights_file_or_one_for_each_variable() {
    let [case, _] = models();
    let program = ("__model__", &case.program_bytes(true)[..]);
    let [first, second] = ["w_2", "w_10"].map(|name| write_desc::record(&case.weights[name]));
    Folder::with(&[program, ("__params__", &case.weight_bytes())]).runs("");
    Folder::with(&[program, ("w_2", &first), ("w_10", &second)]).runs("__model__");
    assert_fails(Folder::with(&[program, ("w_2", &first)]).load(""), "w_10");
}

#[test]
fn either_of_fluids_files_names_the_model() {
    let [case, _] = models();
    let program = case.program_bytes(true);
    let weights = case.weight_bytes();
    for names in [["__model__", "__params__"], ["model", "params"]] {
        let folder = Folder::with(&[(names[0], &program), (names[1], &weights)]);
        names.into_iter().for_each(|name| folder.runs(name));
    }
    let alone = Folder::with(&[("__params__", &weights)]);
    assert_fails(alone.load("__params__"), "the program is missing");
    let other = Folder::with(&[("model", b"of another framework")]);
    assert!(!is_model(&other.0.path().join("model")));
}

#[test]
fn json_may_be_indented_and_start_with_a_byte_order_mark() {
    let [_, case] = models();
    let text = format!("\u{feff}\r\n{:#}", write_pir::program(&case, true)).replace('\n', "\r\n");
    Folder::with(&[("m.json", text.as_bytes()), ("m.pdiparams", &case.weight_bytes())]).runs("");
    assert!(import(text, &case.weight_bytes()).is_ok());
}

#[test]
fn unknown_sizes_are_named_and_can_be_pinned() {
    let [case, _] = models();
    let pinned = |name: &str| {
        let options = Options { dims: [(name.into(), 4)].into(), ..Options::default() };
        from_bytes(case.program_bytes(true), case.weight_bytes(), &options)
    };
    assert_eq!(pinned("x.0").unwrap().typed_inputs().next().unwrap().1.to_string(), "f32[4]");
    assert_fails(pinned("batch"), "its sizes are [\"x.0\"]");
}

#[test]
fn a_missing_file_is_named() {
    let [case, _] = models();
    let program = case.program_bytes(true);
    let weights = case.weight_bytes();
    assert_fails(Folder::with(&[("m.pdmodel", &program)]).load("m"), "m.pdiparams\" is missing");
    assert_fails(Folder::with(&[("m.pdiparams", &weights)]).load(""), "the program is missing");
    assert_fails(Folder::with(&[]).load(""), "holds no Paddle model");
    let two = Folder::with(&[("a.pdmodel", &program), ("b.pdmodel", &program)]);
    assert_fails(two.load(""), "holds several models");
}

#[test]
fn weights_of_another_model_are_refused() {
    let one = write_desc::record(&floats(&[1.0]));
    let [longer, integer] = [floats(&[1.0, 2.0]), list(&[1])].map(|it| write_desc::record(&it));
    for case in models() {
        let with = |records: &[&[u8]]| import(case.program_bytes(true), &records.concat());
        assert_fails(with(&[&one]), "they hold 1 tensors, and the program has 2");
        assert_fails(
            with(&[&one, &one, &one]),
            &format!("another model: {} bytes follow", one.len()),
        );
        assert_fails(with(&[&one, &longer]), "\"w_2\" must be f32[1], but is f32[2]");
        assert_fails(with(&[&integer, &one]), "\"w_10\" must be f32[1], but is i64[1]");
    }
}

#[test]
fn every_truncation_is_refused() {
    for case in models() {
        let program = case.program_bytes(true);
        let weights = case.weight_bytes();
        for length in 0..weights.len() {
            assert_fails(import(&program, &weights[..length]), "cut short");
        }
        for length in 0..program.len() {
            assert_fails(import(&program[..length], &weights), "cut short");
        }
    }
}

#[test]
fn a_pickle_comes_with_advice() {
    let [case, _] = models();
    let alone = Folder::with(&[("m.pdparams", PICKLE)]);
    ["m.pdparams", "m", ""].into_iter().for_each(|name| assert_fails(alone.load(name), EXPORT));
    let beside = Folder::with(&[("m.pdparams", PICKLE), ("m.pdmodel", &case.program_bytes(true))]);
    assert_fails(beside.load("m"), EXPORT);
    assert_fails(import(case.program_bytes(true), PICKLE), EXPORT);
}

#[test]
fn other_files_are_told_apart() {
    assert_fails(import(r#"{"architectures": ["Bert"]}"#, &[]), "JSON, but not PIR");
    assert_fails(Folder::with(&[("m.json", b"[1, 2]")]).load("m.json"), "PIR");
    assert_fails(import("version https://git-lfs.github.com/spec/v1\n", &[]), "Git LFS pointer");
    let trains = desc("relu X=x -> Out=y", "").given("x", floats(&[1.0]));
    trains.fails("no inference model");
}

#[test]
fn a_version_that_is_not_read_is_named() {
    let [slots, operands] = models();
    let mut json = write_pir::program(&operands, true);
    json["base_code"]["version"] = 5.into();
    assert_fails(import(json.to_string(), &[]), "PIR version 5, and only 1 to 4 are read");

    let mut program = write_desc::program(&slots, true);
    program.version = Some(Version { version: 4_000_000 });
    assert_fails(import(program.encode_to_vec(), &[]), "format version 4000000");
    let blocks = vec![EarlyBlockDesc { vars: vec![EarlyVarDesc { kind: 1 }] }];
    assert_fails(import(EarlyProgramDesc { blocks }.encode_to_vec(), &[]), "early 2018");

    let mut weights = slots.weight_bytes();
    weights[0] = 1;
    assert_fails(import(slots.program_bytes(true), &weights), "has format version 1");
}

#[test]
fn all_unsupported_operators_are_listed_at_once() {
    let slots = "warp X=x -> Out=a\n recurrent {\n weave X=a -> Out=b\n }\n warp X=a -> Out=y";
    let operands = "warp x -> a\n recurrent a {\n weave a -> b\n }\n warp a -> y";
    for case in [desc(slots, "y"), pir(operands, "y")] {
        let Err(Error::Unsupported(all)) = case.given("x", floats(&[1.0])).import(true) else {
            panic!("it must be refused");
        };
        let uses = Vec::from_iter(all.iter().map(|it| (it.operator.as_str(), it.uses)));
        assert_eq!(uses, [("recurrent", 1), ("warp", 2), ("weave", 1)]);
    }
}

#[test]
fn a_block_cannot_enter_itself() {
    let case = desc("while Condition=p {\n}", "p").given("p", scalar(true));
    let mut program = write_desc::program(&case, false);
    program.blocks[0].ops[1].attrs[0].block = Some(0);
    assert_fails(import(program.encode_to_vec(), &[]), "block 0 is entered from two places");
}

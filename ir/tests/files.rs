//! Saving and loading, with weights.

mod common;

use std::fs;
use std::path::Path;

use pdc_ir::text::{load, print, save};
use pdc_ir::{Builder, DType, Error, ErrorKind, Origin, Program, Scalar, Tensor};
use safetensors::SafeTensors;
use tempfile::tempdir;

fn weight(dtype: DType, first: usize) -> Tensor {
    Tensor::from_fn(dtype, &[3, 11], |at| Scalar::Int((first + at) as i128))
}

/// A program that gives these constants, each from a source node with the name beside it.
fn giving(constants: &[(&str, Tensor)]) -> Program {
    let mut b = Builder::new();
    for (position, (name, tensor)) in constants.iter().enumerate() {
        b.set_origin(Origin::new("Constant", *name));
        let value = b.constant(tensor.clone());
        b.output(&position.to_string(), value).unwrap();
    }
    b.finish()
}

fn file_names(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap();
    let mut names: Vec<_> =
        entries.map(|e| e.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

#[test]
fn weights_of_every_type_survive_a_move_to_another_folder() {
    let constants: Vec<_> = DType::ALL.iter().map(|&dtype| ("w", weight(dtype, 0))).collect();
    let program = giving(&constants);
    let root = tempdir().unwrap();
    let old = root.path().join("old");
    let new = root.path().join("new");
    fs::create_dir(&old).unwrap();
    save(&program, &old.join("a modèl.pdir")).unwrap();
    fs::rename(old, &new).unwrap();

    assert_eq!(file_names(&new), ["a modèl.pdir", "a modèl.pdir.safetensors"]);
    let loaded = load(&new.join("a modèl.pdir")).unwrap();
    assert_eq!(print(&loaded), print(&program));
    assert_eq!(common::run(&loaded, &[]), common::run(&program, &[]));
}

#[test]
fn each_tensor_is_stored_once_under_its_source_name() {
    let float = |first| weight(DType::F32, first);
    let mut b = Builder::new();
    let flag = b.input("flag", pdc_ir::Type::scalar(DType::Bool)).unwrap();
    b.optional_input("mask", float(0).ty(), float(10)).unwrap();
    b.state("cache", float(11)).unwrap();
    for (name, first) in [("w", 0), ("tied", 0), ("w", 1), ("w.1", 2), ("", 3), ("__metadata__", 4)]
    {
        b.set_origin(Origin::new("Constant", name));
        b.constant(float(first));
    }
    let constant = |b: &mut Builder, _: &[_]| Ok::<_, Error>(vec![b.constant(float(0))]);
    let chosen = b.if_else(flag, &[], constant, constant).unwrap()[0];
    b.output("y", chosen).unwrap();
    let program = b.finish();

    let folder = tempdir().unwrap();
    save(&program, &folder.path().join("m.pdir")).unwrap();
    let bytes = fs::read(folder.path().join("m.pdir.safetensors")).unwrap();
    let stored = SafeTensors::deserialize(&bytes).unwrap();
    let mut keys = stored.names();
    keys.sort();
    assert_eq!(keys, ["__metadata__.1", "cache", "mask", "w", "w.1", "w.1.1", "weight"]);
    assert_eq!(stored.tensor("w.1").unwrap().data(), float(1).bytes());

    let loaded = load(&folder.path().join("m.pdir")).unwrap();
    assert_eq!((loaded.inputs(), loaded.states()), (program.inputs(), program.states()));
    assert_eq!(print(&loaded), print(&program));
}

#[test]
fn a_small_program_is_one_ordinary_file() {
    let folder = tempdir().unwrap();
    let path = folder.path().join("m.pdir");
    let plain = folder.path().join("plain");
    let program = giving(&[("one", Tensor::scalar(DType::F32, 1))]);
    fs::write(&path, "older").unwrap();
    save(&program, &path).unwrap();
    assert_eq!(file_names(folder.path()), ["m.pdir"]);
    assert_eq!(fs::read_to_string(&path).unwrap(), print(&program));

    fs::write(&plain, "").unwrap();
    assert_eq!(path.metadata().unwrap().permissions(), plain.metadata().unwrap().permissions());
}

#[test]
#[cfg(unix)]
fn a_link_stands_for_its_file_and_the_weights_beside_that() {
    let root = tempdir().unwrap();
    let folder = root.path().join("real");
    let link = root.path().join("link.pdir");
    fs::create_dir(&folder).unwrap();
    fs::write(folder.join("m.pdir"), "older").unwrap();
    std::os::unix::fs::symlink("real/m.pdir", &link).unwrap();

    let program = giving(&[("w", weight(DType::F32, 0))]);
    save(&program, &link).unwrap();
    assert!(link.is_symlink());
    assert_eq!(file_names(&folder), ["m.pdir", "m.pdir.safetensors"]);
    for path in [link, folder.join("m.pdir")] {
        assert_eq!(print(&load(&path).unwrap()), print(&program));
    }
}

#[test]
fn a_failed_save_leaves_the_old_files() {
    let folder = tempdir().unwrap();
    let path = folder.path().join("m.pdir");
    let weights = folder.path().join("m.pdir.safetensors");
    fs::create_dir(&path).unwrap();
    fs::write(&weights, "older").unwrap();
    let error = save(&giving(&[("w", weight(DType::F32, 0))]), &path).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Io);
    assert!(error.message().ends_with("m.pdir: it is a folder"), "{error}");
    assert_eq!(file_names(folder.path()), ["m.pdir", "m.pdir.safetensors"]);
    assert_eq!(fs::read_to_string(weights).unwrap(), "older");
}

#[test]
fn bad_weights_are_named() {
    let root = tempdir().unwrap();
    let folder = root.path().join("model");
    fs::create_dir_all(folder.join("nested")).unwrap();
    let path = folder.join("m.pdir");
    let file = "m.pdir.safetensors";
    save(&giving(&[("w", weight(DType::F32, 0))]), &path).unwrap();
    let text = fs::read_to_string(&path).unwrap();
    let bytes = fs::read(folder.join(file)).unwrap();
    fs::write(folder.join("cut"), &bytes[..bytes.len() - 1]).unwrap();
    let beyond = root.path().join("beyond");
    fs::write(&beyond, &bytes).unwrap();

    let outside = "it is outside the program's folder";
    let mut cases = vec![
        (file, "gone", r#"line 2, column 1: cannot read the weights file "gone": "#),
        (file, "cut", "the file is truncated or damaged"),
        (file, "nested", "it is not a regular file"),
        (file, "../beyond", outside),
        ("constant \"w\"", "constant \"v\"", r#""m.pdir.safetensors" has no tensor "v""#),
        ("f32[3, 11]", "f32[11, 3]", "is f32[3, 11], not f32[11, 3]"),
        ("f32[3, 11]", "i32[3, 11]", "is f32[3, 11], not i32[3, 11]"),
    ];
    #[cfg(unix)]
    {
        std::os::unix::fs::symlink(&beyond, folder.join("link")).unwrap();
        cases.extend([(file, "link", outside), (file, beyond.to_str().unwrap(), outside)]);
    }
    for (old, new, cause) in cases {
        fs::write(&path, text.replace(old, new)).unwrap();
        let error = load(&path).unwrap_err().to_string();
        assert!(error.contains("m.pdir, line ") && error.contains(cause), "{error}");
    }
}

#[test]
fn no_flipped_bit_in_the_weights_goes_unnoticed() {
    let folder = tempdir().unwrap();
    let path = folder.path().join("m.pdir");
    let weights = folder.path().join("m.pdir.safetensors");
    save(&giving(&[("w", weight(DType::I8, 0))]), &path).unwrap();
    let whole = fs::read(&weights).unwrap();
    for at in 0..whole.len() {
        let mut damaged = whole.clone();
        damaged[at] ^= 1 << (at % 8);
        fs::write(&weights, damaged).unwrap();
        assert_eq!(load(&path).unwrap_err().kind(), ErrorKind::Text, "byte {at}");
    }
}

#[test]
fn the_weights_of_another_program_are_refused_unless_the_text_accepts_them() {
    let folder = tempdir().unwrap();
    let at = |name: &str| folder.path().join(name);
    save(&giving(&[("w", weight(DType::F32, 0))]), &at("m.pdir")).unwrap();
    save(&giving(&[("w", weight(DType::F32, 1))]), &at("other.pdir")).unwrap();
    fs::rename(at("other.pdir.safetensors"), at("m.pdir.safetensors")).unwrap();
    let error = load(&at("m.pdir")).unwrap_err();
    assert!(error.message().contains("damaged or belongs to another model"), "{error}");

    let text = fs::read_to_string(at("m.pdir")).unwrap();
    let stated = &text[text.find(", crc32=").unwrap()..text.find("\n\n").unwrap()];
    let advised = format!(", {}", error.message().split('`').nth(1).unwrap());
    for checksum in [&advised, ""] {
        // As an editor on Windows would save it.
        let edited = format!("\u{feff}{}", text.replace(stated, checksum).replace('\n', "\r\n"));
        fs::write(at("m.pdir"), edited).unwrap();
        let loaded = load(&at("m.pdir")).unwrap();
        assert_eq!(common::run(&loaded, &[]).unwrap(), [weight(DType::F32, 1)]);
    }
    fs::write(at("m.pdir"), text.replace("crc32", "crc")).unwrap();
    assert!(load(&at("m.pdir")).unwrap_err().message().contains("expected a checksum"));
}

#[test]
fn an_unreadable_file_is_named() {
    let folder = tempdir().unwrap();
    fs::write(folder.path().join("utf16.pdir"), b"\xff\xfep\0d\0").unwrap();
    for (name, cause) in [("missing.pdir", "missing.pdir: "), ("utf16.pdir", "valid UTF-8")] {
        let error = load(&folder.path().join(name)).unwrap_err();
        assert!(error.kind() == ErrorKind::Io && error.message().contains(cause), "{error}");
    }
}

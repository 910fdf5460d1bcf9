//! Loading artifacts from files, and refusing those that do not suit this machine.

use std::env::consts::{ARCH, OS};
use std::fs;
use std::path::Path;

use pdc_format::{Architecture, Cpu, Import, Manifest, Target};
use pdc_runtime::{Error, Model};

use crate::models::{lookup, run, times_33, vector};

fn load(path: &Path) -> Result<Model, Error> {
    // SAFETY: the tests write these files, and never in place while a model has them.
    unsafe { Model::load(path) }
}

#[test]
fn a_mapped_model_survives_being_replaced_by_rename() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.pdc");
    let replacement = folder.path().join("new.pdc");
    fs::write(&path, lookup().artifact()).unwrap();
    let old = load(&path).unwrap();
    fs::write(&replacement, times_33().artifact()).unwrap();
    fs::rename(&replacement, &path).unwrap();

    assert_eq!(run(&old, &vector(&[2])), Ok(vec![30]));
    assert_eq!(run(&load(&path).unwrap(), &vector(&[2])), Ok(vec![66]));
    old.verify_weights().unwrap();
    assert_eq!(old.kernels().collect::<Vec<_>>(), ["k0"]);
    assert_eq!(old.target(), &Target::Cpu(Cpu::host().unwrap()));
    assert_eq!(old.weight_bytes(), 128);
    assert!(old.code_bytes() > 8);
}

#[test]
fn bad_files_are_explained() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.pdc");
    let missing = load(&path).unwrap_err().to_string();
    assert!(missing.starts_with(&format!("cannot read {}: ", path.display())), "{missing}");
    let directory = load(folder.path()).unwrap_err().to_string();
    assert!(directory.ends_with("it is not a regular file"), "{directory}");

    let artifact = lookup().artifact();
    let truncated = format!("the artifact is truncated: it has 150 of {} bytes", artifact.len());
    let cases: [(&[u8], &str); 3] = [
        (b"", "not a pdc artifact"),
        (b"\x08\x07\x12\x07pytorch", "not a pdc artifact"),
        (&artifact[..150], &truncated),
    ];
    for (bytes, message) in cases {
        fs::write(&path, bytes).unwrap();
        assert_eq!(load(&path).unwrap_err().to_string(), message);
    }
}

#[test]
fn artifacts_for_other_machines_and_releases_are_refused() {
    fn cpu(manifest: &mut Manifest) -> &mut Cpu {
        let Target::Cpu(cpu) = &mut manifest.target else { unreachable!() };
        cpu
    }
    let refusal = |change: &dyn Fn(&mut Manifest)| {
        let mut builder = lookup();
        change(&mut builder.manifest);
        builder.try_load().unwrap_err().to_string()
    };
    let expect = |message: String, part: String| assert!(message.contains(&part), "{message}");

    let (other, other_name) = match ARCH {
        "x86_64" => (Architecture::Aarch64, "aarch64"),
        _ => (Architecture::X86_64, "x86_64"),
    };
    expect(
        refusal(&|manifest| cpu(manifest).architecture = other),
        format!("is for {other_name} {OS}, but this machine is {ARCH} {OS}"),
    );
    expect(
        refusal(&|manifest| cpu(manifest).os = "plan9".into()),
        format!("is for {ARCH} plan9, but this machine is {ARCH} {OS}"),
    );
    expect(
        refusal(&|manifest| cpu(manifest).features.extend(["avx1024".into(), "fma9".into()])),
        "needs CPU features that this machine lacks (avx1024, fma9)".into(),
    );
    for (name, version) in [("product_f32", 2), ("winograd", 1)] {
        expect(
            refusal(&|manifest| manifest.imports.push(Import { name: name.into(), version })),
            format!("needs version {version} of the tile kernel {name:?}"),
        );
    }
}

#[test]
fn the_first_level_that_this_machine_can_run_is_chosen() {
    let builder = times_33();
    let mut bytes = Vec::new();
    let [mut wider, mut newer] = [(); 2].map(|()| builder.manifest.clone());
    let Target::Cpu(cpu) = &mut wider.target else { unreachable!() };
    cpu.features.push("avx1024".into());
    newer.imports.push(Import { name: "winograd".into(), version: 1 });
    // Only the level that should be chosen has code that can run.
    let junk = vec![0; builder.code.len()];
    let levels = [
        ("wider", &wider, &junk[..]),
        ("newer", &newer, &junk),
        ("fitting", &builder.manifest, &builder.code),
        ("lower", &builder.manifest, &junk),
    ];
    pdc_format::write(&mut bytes, &levels, &builder.weights).unwrap();

    // SAFETY: the fitting level's kernels are this crate's own.
    let model = unsafe { Model::from_bytes(&bytes) }.unwrap();
    let found = Vec::from_iter(model.levels().iter().map(|it| (&*it.name, it.is_chosen)));
    assert_eq!(found, [("wider", false), ("newer", false), ("fitting", true), ("lower", false)]);
    assert_eq!(run(&model, &vector(&[2])), Ok(vec![66]));
}

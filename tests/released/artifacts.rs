//! `.pdc` files, version 1.

use std::collections::BTreeSet;
use std::fs;

use pdc_format::abi::Tile;
use pdc_format::{Artifact, PlanStep, Target};

use crate::{assert_runs, stored};

const PLATFORMS: [&str; 5] = ["f32.x86_64", "f16.x86_64", "int8.x86_64", "f32.aarch64", "f32.cuda"];

#[test]
fn every_level_opens_and_has_its_tile_kernels() {
    let mut imported = BTreeSet::new();
    for name in PLATFORMS {
        let bytes = fs::read(stored(&format!("{name}.pdc"))).unwrap();
        let artifact = Artifact::parse(&bytes).unwrap();
        for level in artifact.levels() {
            let manifest = level.manifest().unwrap();
            assert!(!level.code().unwrap().is_empty());
            assert_eq!(manifest.outputs.len(), 3);
            assert_eq!(manifest.states[0].name, "total");
            imported.extend(manifest.imports.into_iter().map(|it| (it.name, it.version)));
        }
    }
    assert_eq!(imported.len(), 7, "the release had seven tile kernels: {imported:?}");
    for (name, version) in imported {
        let is_supplied = |tile: &Tile| tile.name() == name && tile.version() == version;
        assert!(Tile::ALL.iter().any(is_supplied), "{name} {version}");
    }
}

#[test]
fn a_launch_that_updates_a_state_in_place_is_known_to() {
    for name in PLATFORMS {
        let bytes = fs::read(stored(&format!("{name}.pdc"))).unwrap();
        let manifest = Artifact::parse(&bytes).unwrap().levels()[0].manifest().unwrap();
        let total = manifest.states[0].slot;
        let updates = |step: &usize| manifest.plan.overwritten_by(*step).any(|slot| slot == total);
        let steps = Vec::from_iter((0..manifest.plan.steps.len()).filter(updates));
        assert!(
            matches!(steps[..], [step] if matches!(manifest.plan.steps[step], PlanStep::Launch(_)))
        );
    }
}

#[test]
fn gpu_code_is_one_module_whose_kernels_never_start_early() {
    let bytes = fs::read(stored("f32.cuda.pdc")).unwrap();
    let artifact = Artifact::parse(&bytes).unwrap();
    let level = &artifact.levels()[0];
    let manifest = level.manifest().unwrap();
    assert_eq!(level.target().unwrap(), manifest.target);
    assert_eq!(manifest.target.to_string(), "cuda (sm_80, PTX for sm_80)");
    let Target::Cuda(images) = &manifest.target else { panic!("{}", manifest.target) };
    let [cubin, ptx] = [0, 1].map(|at| <[_; 1]>::try_from(&images[at].modules[..]).unwrap()[0]);
    let code = level.code().unwrap();
    assert!(code[cubin.offset as usize..].starts_with(b"\x7fELF"));
    assert_eq!([cubin.bytes, ptx.offset + ptx.bytes], [ptx.offset, code.len() as u64]);
    for kernel in &manifest.kernels {
        assert_eq!((kernel.module, kernel.shared_bytes, kernel.starts_early), (0, 0, false));
    }
}

#[test]
#[cfg_attr(not(all(target_arch = "x86_64", target_os = "linux")), ignore = "needs x86-64 Linux")]
fn cpu_code_gives_what_it_gave() {
    for weights in ["f32", "f16", "int8"] {
        assert_runs(
            &format!("{weights}.x86_64.pdc"),
            "tiles.in.npz",
            &format!("{weights}.out.npz"),
        );
    }
}

#[test]
#[ignore = "needs tests/cuda/emulate"]
fn emulated_gpu_code_gives_what_it_gave() {
    assert_runs("f32.emulated.pdc", "tiles.in.npz", "f32.out.npz");
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_code_gives_what_it_gave() {
    assert_runs("f32.cuda.pdc", "tiles.in.npz", "f32.out.npz");
}

//! `--backend`, `--cpu` and `--target`.

use crate::support::{Folder, assert_has};

const BUILT_IN: &[&str] =
    if cfg!(feature = "llvm") { &["llvm", "cranelift"] } else { &["cranelift"] };

fn artifact(folder: &Folder, flags: &str) -> Vec<u8> {
    folder.succeed(&format!("compile digits.pdir -o digits.pdc {flags}"));
    folder.read("digits.pdc")
}

#[test]
fn the_default_is_the_fastest_backend_on_this_cpu() {
    let folder = Folder::new();
    let default = artifact(&folder, "");
    for (rank, backend) in BUILT_IN.iter().enumerate() {
        let named = artifact(&folder, &format!("--backend {backend} --cpu native"));
        assert_eq!(named == default, rank == 0, "{backend}");
    }
}

#[test]
#[cfg_attr(feature = "llvm", ignore = "needs a build without LLVM")]
fn a_backend_that_is_not_built_in_says_how_to_get_it() {
    Folder::new().fail("run digits.pdir --backend llvm", 2, &["--features llvm"]);
}

#[test]
fn code_for_the_lowest_level_runs_here() {
    let folder = Folder::new();
    let level = if cfg!(target_arch = "x86_64") { "x86-64-v2" } else { "armv8-a" };
    for backend in BUILT_IN {
        artifact(&folder, &format!("--backend {backend} --cpu {level}"));
        assert_has(&folder.succeed("run digits.pdc --input images=smudged.npy"), &["[4, 2, 7]"]);
    }
}

#[test]
fn code_for_another_machine_compiles_and_is_refused_here() {
    let folder = Folder::new();
    let foreign = if cfg!(target_arch = "x86_64") { "aarch64" } else { "x86_64" };
    for backend in BUILT_IN {
        artifact(&folder, &format!("--backend {backend} --target {foreign}-unknown-linux-gnu"));
        folder.fail("run digits.pdc --input images=smudged.npy", 1, &[foreign]);
    }
}

#[test]
fn a_machine_that_makes_no_sense_is_wrong_usage() {
    let folder = Folder::new();
    artifact(&folder, "");
    let cases = [
        ("digits.pdir --cpu pentium", "x86-64-v3"),
        ("digits.pdir --target riscv64gc-unknown-linux-gnu", "x86_64 and aarch64"),
        ("digits.pdir --target aarch64-apple-darwin --cpu x86-64-v3", "armv8-a"),
        ("digits.pdir --backend interpreter --cpu native", "makes no code"),
        ("digits.pdir --backend cuda --cpu native", "--arch names a GPU"),
        ("digits.pdc --cpu native", "--cpu needs a source model"),
        ("digits.pdc --target aarch64-apple-darwin", "--target needs a source model"),
    ];
    for (arguments, cause) in cases {
        folder.fail(&format!("run {arguments}"), 2, &[cause]);
    }
}

//! `--backend`, `--cpu`, `--target` and `--emit`.

use pdc_format::{Artifact, Cpu, Target};

use crate::support::{Folder, assert_has, tensor};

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

fn level_names(artifact: &[u8]) -> Vec<String> {
    Artifact::parse(artifact).unwrap().levels().iter().map(|it| it.name().unwrap()).collect()
}

#[test]
fn levels_share_their_weights_and_one_that_adds_nothing_is_left_out() {
    let folder = Folder::new();
    for backend in BUILT_IN {
        let flags = format!("--backend {backend} --target x86_64-unknown-linux-gnu --cpu");
        let [all, lowest] =
            ["all", "x86-64-v2"].map(|cpu| artifact(&folder, &format!("{flags} {cpu}")));
        let names = ["x86-64-v4", "x86-64-v3", "x86-64-v2"];
        assert_eq!(level_names(&all), names[usize::from(*backend == "cranelift")..]);
        let [all, lowest] = [&all, &lowest].map(|bytes| Artifact::parse(bytes).unwrap().weights());
        assert_eq!(all, lowest);
    }
}

/// A quantised product, whose weights each kind of dot product wants in its own layout.
fn quantised_product() -> String {
    let weights = Vec::from_iter((0..8 * 16).map(|at| (at % 7 - 3).to_string())).join(", ");
    format!(
        r#"pdir 1
        %x = input "x" : u8[rows, 8]
        %w = constant [{weights}] : i8[8, 16]
        %wide_x = cast %x : i16[rows, 8]
        %wide_w = cast %w : i16[8, 16]
        %y = matmul %wide_x, %wide_w
        output "y", %y"#
    )
}

#[test]
fn the_best_level_for_this_machine_runs() {
    let folder = Folder::new();
    folder.write("product.pdir", quantised_product());
    folder.save("x.npz", [("x", tensor(&[2, 8], &Vec::from_iter(240..=255_u8)))]);
    folder.succeed("run product.pdir --backend interpreter --inputs x.npz --output expected.npz");
    let host = Cpu::host().unwrap();
    for backend in BUILT_IN {
        folder.succeed(&format!("compile product.pdir -o all.pdc --backend {backend} --cpu all"));
        let bytes = folder.read("all.pdc");
        let artifact = Artifact::parse(&bytes).unwrap();
        assert!(level_names(&bytes)[0].contains('+'), "{:?}", level_names(&bytes));
        let best = artifact.levels().iter().position(|level| match level.target().unwrap() {
            Target::Cpu(cpu) => cpu.features.iter().all(|name| host.has(name)),
            other => panic!("{other}"),
        });
        let report = folder.json("inspect all.pdc --json");
        let chosen =
            report["levels"].as_array().unwrap().iter().position(|it| it["chosen"] == true);
        assert_eq!(chosen, best);
        folder.succeed("run all.pdc --inputs x.npz --output found.npz");
        assert_eq!(folder.load("found.npz"), folder.load("expected.npz"));
    }
}

/// `tests/targets/run.sh` links these, and runs those for Linux.
#[test]
fn an_object_file_is_in_the_format_of_its_target_and_holds_the_artifact() {
    let folder = Folder::new();
    let cases: [(&str, &[u8], &str); 4] = [
        ("aarch64-linux-android", b"\x7fELF", "\0my_digits_pdc\0"),
        ("x86_64-unknown-linux-gnu", b"\x7fELF", "\0my_digits_pdc\0"),
        ("aarch64-apple-ios", b"\xcf\xfa\xed\xfe", "\0_my_digits_pdc\0"),
        ("x86_64-pc-windows-msvc", b"\x64\x86", "my_digits_pdc\0"),
    ];
    for (triple, magic, symbol) in cases {
        let flags = format!("--target {triple} --cpu all");
        folder.succeed(&format!("compile digits.pdir -o my-digits.o --emit object {flags}"));
        let object = folder.read("my-digits.o");
        let holds = |part: &[u8]| object.windows(part.len()).any(|window| window == part);
        assert!(object.starts_with(magic) && holds(symbol.as_bytes()), "{triple}");
        assert!(holds(&artifact(&folder, &flags)), "{triple}");
    }
    let compile = "compile digits.pdir -o digits.o";
    folder.fail(&format!("{compile} --emit object --symbol a-b"), 2, &["\"a-b\" is no name in C"]);
    // These show before the model is even read.
    let early = "compile missing.onnx -o digits.o --emit object";
    folder.fail(&format!("{early} --symbol 1st"), 2, &["is no name in C"]);
    folder.fail(&format!("{early} --backend cuda"), 2, &["embed the artifact"]);
    folder.fail(&format!("{compile} --symbol digits"), 2, &["--symbol needs --emit object"]);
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

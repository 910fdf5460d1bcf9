//! Whatever is missing or does not suit, the message says what to do, and nothing runs on the CPU.

use pdc_format::{Artifact, CudaImage, CudaModule, CudaVersion, ImageKind, Target, WeightsLayout};

use crate::folder::Folder;
use crate::harness::folder_with;
use crate::support::{feed, parse};

pub const RUN: &str = "run lookup.pdc --inputs in.npz";

pub fn compiled_for(architectures: &str) -> Folder {
    let folder = Folder::new();
    folder.succeed(&format!("compile lookup.pdir -o lookup.pdc --backend cuda {architectures}"));
    folder
}

/// Empty files hide any libraries that the machine has, since the loader stops at the first match.
fn without_libraries() -> Folder {
    let folder = Folder::new();
    for library in ["cuda", "nvrtc"] {
        for version in ["", ".1", ".9", ".10", ".11", ".12", ".13"] {
            folder.write(&format!("empty/lib{library}.so{version}"), "");
        }
    }
    folder
}

const HIDDEN: [(&str, &str); 1] = [("LD_LIBRARY_PATH", "empty")];

#[test]
#[cfg(target_os = "linux")]
fn no_nvrtc() {
    let folder = without_libraries();
    let advice = ["NVRTC", "not found", "pip install nvidia-cuda-nvrtc-cu12", "LD_LIBRARY_PATH"];
    for command in ["compile lookup.pdir -o lookup.pdc", "dump lookup.pdir --after ptx"] {
        folder.fail_with(&HIDDEN, &format!("{command} --backend cuda --arch sm_90"), &advice);
    }
    assert!(!folder.path("lookup.pdc").exists());
    folder.succeed_with(&HIDDEN, "dump lookup.pdir --after cuda --backend cuda");
}

#[test]
#[cfg(target_os = "linux")]
fn no_driver() {
    let folder = without_libraries();
    let compile = "compile lookup.pdir -o lookup.pdc";
    folder.fail_with(
        &HIDDEN,
        &format!("{compile} --backend cuda"),
        &["no NVIDIA driver", "--arch"],
    );

    // With no driver to read the code, any bytes will do for a cubin.
    folder.succeed(compile);
    let bytes = folder.read("lookup.pdc");
    let for_cpu = Artifact::parse(&bytes).unwrap();
    let level = &for_cpu.levels()[0];
    let mut manifest = level.manifest().unwrap();
    let code = level.code().unwrap();
    manifest.target = Target::Cuda(vec![CudaImage {
        kind: ImageKind::Cubin,
        architecture: "sm_90".parse().unwrap(),
        compiler: CudaVersion { major: 12, minor: 0 },
        is_exact: true,
        modules: vec![CudaModule { offset: 0, bytes: code.len() as u64 }],
    }]);
    let mut layout = WeightsLayout::default();
    let mut artifact = Vec::new();
    layout.push(for_cpu.weights());
    pdc_format::write(&mut artifact, &[("cuda", &manifest, code)], &layout).unwrap();
    folder.write("lookup.pdc", artifact);
    folder.fail_with(&HIDDEN, RUN, &["there is no NVIDIA driver: install one"]);
    folder.succeed_with(&HIDDEN, "inspect lookup.pdc");
}

#[test]
fn flags_that_make_no_sense() {
    let folder = Folder::new();
    folder.succeed("compile lookup.pdir -o lookup.pdc");
    for (arguments, cause) in [
        ("run lookup.pdir --arch sm_90", "--arch needs --backend cuda"),
        ("run lookup.pdir --tf32 --backend interpreter", "--tf32 needs --backend cuda"),
        ("dump lookup.pdir --after ptx", "needs --backend cuda"),
        ("run lookup.pdc --arch sm_90", "already compiled"),
        ("run lookup.pdc --tf32", "already compiled"),
        ("run lookup.pdir --backend cuda --arch 9.0", "such as sm_80 or sm_90"),
        ("run lookup.pdir --backend cuda --arch sm_80,", "such as sm_80 or sm_90"),
    ] {
        folder.fail(arguments, 2, &[cause]);
    }
}

#[test]
#[ignore = "needs tests/cuda/emulate"]
fn no_device() {
    let folder = compiled_for("--arch sm_90");
    let none = [("PDC_EMULATE_DEVICES", "0")];
    folder.fail_with(&none, RUN, &["there is no CUDA device", "nvidia-smi"]);
    let compile = "compile lookup.pdir -o lookup.pdc --backend cuda";
    folder.fail_with(&none, compile, &["there is no CUDA device", "--arch sm_90"]);
    folder.succeed_with(&none, &format!("{compile} --arch sm_90"));
}

#[test]
#[ignore = "needs tests/cuda/emulate"]
fn a_driver_that_is_too_old() {
    let folder = compiled_for("--arch sm_80");
    let driver = |version| [("PDC_EMULATE_DRIVER", version), ("PDC_EMULATE_ARCH", "90")];
    folder.fail_with(&driver("11080"), RUN, &["supports CUDA 11.8, but 12.0 is needed: update it"]);
    // PTX needs a driver as new as its compiler, and a cubin only one of the same major release.
    folder.fail_with(&driver("12020"), RUN, &["supports CUDA 12.2, but 12.9 is needed: update it"]);
    compiled_for("--arch sm_80,sm_90").succeed_with(&driver("12020"), RUN);
}

#[test]
#[ignore = "needs tests/cuda/emulate"]
fn the_wrong_architecture() {
    let folder = compiled_for("--arch sm_86");
    let gpu = |name| [("PDC_EMULATE_ARCH", name)];
    folder.fail_with(&gpu("80"), RUN, &["is for sm_86", "again with --arch sm_80"]);
    for later in ["86", "89", "120"] {
        folder.succeed_with(&gpu(later), RUN);
    }
    let run = "run lookup.pdir --inputs in.npz --backend cuda";
    folder.fail_with(&gpu("75"), run, &["sm_75", "needs a GPU of sm_80 or later"]);
    folder.fail(&format!("{run} --arch sm_990"), 1, &["install a newer one", "among sm_80, sm_86"]);
}

#[test]
#[ignore = "needs tests/cuda/emulate"]
fn device_memory_runs_out() {
    let program = parse(
        r#"%x = input "x" : f32[n, 1]
        %spread = broadcast %x : f32[n, n] @ Expand "large"
        %y = neg %spread @ Expand "large"
        output "y", %y"#,
    );
    let folder = folder_with(&program, &feed(&program, &[("n", 1000)]));
    let advice = ["the GPU is out of memory", "4000000 bytes", "use smaller inputs", "\"large\""];
    let run = "run model.pdir --inputs feed.npz --backend cuda";
    folder.fail_with(&[("PDC_EMULATE_MEMORY", "1000000")], run, &advice);
    let advice = ["the GPU is out of memory", "the model's weights"];
    compiled_for("").fail_with(&[("PDC_EMULATE_MEMORY", "16")], RUN, &advice);
}

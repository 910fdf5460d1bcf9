//! Which level of an artifact a GPU gets, and how a level's kernels are cut into modules.

use std::fmt::Write;

use pdc_compiler::ir::{Interpreter, Program, Tensor};
use pdc_format::{Artifact, Manifest, PlanStep, Register, WeightsLayout};

use crate::bad_input::{RUN, compiled_for};
use crate::folder::Folder;
use crate::harness::{Variables, counting, folder_with, on_gpu};
use crate::support::{feed, parse, run};

/// The target of the level that a run takes.
fn chosen(folder: &Folder, variables: Variables) -> String {
    let mut command = folder.command("inspect lookup.pdc --inputs in.npz --json");
    let output = command.envs(variables.to_vec()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let report: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    report["target"].as_str().unwrap().into()
}

/// Changes the manifest of each level, given with its position.
fn edit(folder: &Folder, change: impl Fn(usize, &mut Manifest)) {
    let bytes = folder.read("lookup.pdc");
    let artifact = Artifact::parse(&bytes).unwrap();
    let mut manifests = Vec::from_iter(artifact.levels().iter().map(|it| it.manifest().unwrap()));
    manifests.iter_mut().enumerate().for_each(|(at, manifest)| change(at, manifest));
    let levels = artifact.levels().iter().zip(&manifests);
    let levels = Vec::from_iter(levels.map(|(old, new)| ("cuda", new, old.code().unwrap())));
    let mut layout = WeightsLayout::default();
    layout.push(artifact.weights());
    let mut edited = Vec::new();
    pdc_format::write(&mut edited, &levels, &layout).unwrap();
    folder.write("lookup.pdc", edited);
}

#[test]
#[ignore = "needs tests/cuda/emulate"]
fn only_sm_90_gets_the_level_for_it_and_later_gpus_get_ptx() {
    let gpu = |name| [("PDC_EMULATE_ARCH", name)];
    let both = compiled_for("--arch sm_80,sm_90");
    assert_eq!(chosen(&both, &gpu("90")), "cuda (sm_90a)");
    for other in ["80", "89", "100"] {
        assert_eq!(chosen(&both, &gpu(other)), "cuda (sm_80, PTX for sm_80)");
    }
    let one = compiled_for("--arch sm_90");
    assert_eq!(chosen(&one, &gpu("120")), "cuda (PTX for sm_90)");
    one.fail_with(&gpu("89"), RUN, &["is for sm_90a, PTX for sm_90,", "again with --arch sm_89"]);
}

#[test]
#[ignore = "needs tests/cuda/emulate"]
fn different_gpus_of_one_process_each_get_their_own_level() {
    let folder = Folder::new();
    let model = r#"pdir 1
        %x = input "x" : f32[batch, 2]
        %head = constant [0.1, -0.2, 0.3, 0.2] : f32[2, 2] @ initializer "head"
        %logits = matmul %x, %head
        output "logits", %logits"#;
    folder.write("model.pdir", model);
    let x = Tensor::new(&[2, 2], &[1.0_f32, 2.0, -1.0, 0.5]).unwrap();
    folder.save("data.npz", [("x", x), ("label", Tensor::vector(&[0_i64, 1]))]);
    let train = "train model.pdir --data data.npz --loss cross-entropy --batch 2 --epochs 1 \
                 -o trained.pdir --replicas 2 --backend cuda --arch";
    let gpus = [("PDC_EMULATE_DEVICES", "2"), ("PDC_EMULATE_ARCH", "90,86")];
    let (status, stderr) = folder.run_with(&gpus, &format!("{train} sm_80,sm_90"));
    assert_eq!(status, Some(0), "{stderr}");
    let (status, stderr) = folder.run_with(&gpus, &format!("{train} sm_90"));
    assert!(status == Some(1) && stderr.contains("the GPU is sm_86"), "{stderr}");
}

#[test]
#[ignore = "needs tests/cuda/emulate"]
fn a_gpu_that_lacks_the_shared_memory_gets_the_next_level_or_an_error() {
    let folder = compiled_for("--arch sm_90");
    edit(&folder, |level, manifest| manifest.kernels[0].shared_bytes = [200_000, 90_000][level]);
    let limit = |bytes| [("PDC_EMULATE_SHARED", bytes)];
    assert_eq!(chosen(&folder, &limit("200000")), "cuda (sm_90a)");
    assert_eq!(chosen(&folder, &limit("199999")), "cuda (PTX for sm_90)");
    folder.fail_with(&limit("65536"), RUN, &["needs 90000 bytes of shared memory", "only 65536"]);
}

#[test]
#[ignore = "needs tests/cuda/emulate"]
fn a_launch_of_too_many_blocks_is_an_error_that_names_its_node() {
    let folder = compiled_for("--arch sm_90");
    edit(&folder, |_, Manifest { plan, .. }| {
        for step in &mut plan.steps {
            if let PlanStep::Launch(launch) = step {
                launch.tasks = Register(plan.registers.len() as u32);
                launch.origins = vec!["the first node".into()];
            }
        }
        plan.registers.push((1 << 30) + 1);
    });
    folder.fail(RUN, 1, &["needs 1073741825 blocks", "use smaller inputs", "in the first node"]);
}

/// Kernels that all differ, with enough text for several modules.
fn many_kernels() -> Program {
    let mut text = String::new();
    for size in 2..40 {
        writeln!(
            text,
            r#"%x{size} = input "x{size}" : i32[n, {size}]
            %y{size} = scan %x{size}, sum, axis=1
            output "y{size}", %y{size}"#
        )
        .unwrap();
    }
    parse(&text)
}

#[test]
#[ignore = "needs tests/cuda/emulate"]
fn many_kernels_are_loaded_as_several_modules() {
    let program = many_kernels();
    let inputs = feed(&program, &[("n", 2)]);
    let expected = Interpreter::new(&program).run(inputs.clone()).unwrap();
    let check = || assert_eq!(run(&mut on_gpu(&program).session(), &inputs).unwrap(), expected);
    let [modules] = counting([c"cuModuleLoadData"], check);
    // One has only the kernel for transfers.
    assert!(modules > 2, "{modules}");
}

#[test]
#[cfg(target_os = "linux")]
#[ignore = "needs tests/cuda/emulate"]
fn an_artifact_does_not_depend_on_the_number_of_cores() {
    let folder = folder_with(&many_kernels(), &Vec::new());
    let compile = "compile model.pdir --backend cuda --arch sm_80,sm_90 -o";
    folder.succeed(&format!("{compile} all.pdc"));
    // A process inherits the cores of the thread that starts it.
    std::thread::scope(|scope| {
        scope.spawn(|| {
            // SAFETY: a set of no cores is all zeros, and the call reads a set of the given size.
            unsafe {
                let mut one: libc::cpu_set_t = std::mem::zeroed();
                libc::CPU_SET(libc::sched_getcpu() as usize, &mut one);
                assert_eq!(libc::sched_setaffinity(0, size_of_val(&one), &one), 0);
            }
            folder.succeed(&format!("{compile} one.pdc"));
        });
    });
    assert!(folder.read("all.pdc") == folder.read("one.pdc"));
}

//! No command writes over what it reads, and each knows at its start whether it can write.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::symlink;

use crate::onnx;
use crate::support::{Folder, assert_has, tensor};

/// `y = x . weights`, with weights that are large enough to have a file of their own.
fn with_model() -> Folder {
    let folder = Folder::new();
    let weights = vec!["0.5"; 4000].join(", ");
    let text = format!(
        r#"pdir 1
        %x = input "x" : f32[batch, 4000]
        %weights = constant [{weights}] : f32[4000, 1] @ initializer "weights"
        %y = matmul %x, %weights
        output "y", %y"#
    );
    folder.write("inline.pdir", text);
    folder.succeed("dump inline.pdir -o m.pdir");
    let x = ("x", tensor(&[1, 4000], &[1.0_f32; 4000]));
    let label = ("label", tensor(&[1, 1], &[1.0_f32]));
    folder.save("x.npz", [x.clone()]);
    folder.save("x.npy", [x.clone()]);
    folder.save("label.npy", [label.clone()]);
    folder.save("data.npz", [x, label]);
    fs::create_dir(folder.path("sub")).unwrap();
    folder
}

const TRAIN: &str = "train m.pdir --loss squared-error";

fn contents(folder: &Folder) -> BTreeMap<OsString, Option<Vec<u8>>> {
    let entries = fs::read_dir(folder.path("")).unwrap().map(Result::unwrap);
    entries.map(|entry| (entry.file_name(), fs::read(entry.path()).ok())).collect()
}

#[track_caller]
fn refuse(folder: &Folder, arguments: &str, status: i32, cause: &str) {
    let before = contents(folder);
    folder.fail(arguments, status, &[cause]);
    assert!(contents(folder) == before, "pdc {arguments} changed the folder");
}

#[test]
fn no_link_to_a_file_that_is_read_is_written() {
    let folder = with_model();
    folder.succeed("compile m.pdir -o m.pdc");
    folder.write("m.onnx", onnx::with_external_scale());
    folder.write("scale.bin", 2.0_f32.to_le_bytes());
    // A text may call its weights anything.
    let text = String::from_utf8(folder.read("m.pdir")).unwrap();
    folder.write("renamed.pdir", text.replace("m.pdir.safetensors", "weights.bin"));
    folder.write("weights.bin", folder.read("m.pdir.safetensors"));

    let model = ["m.pdir", "m.pdir.safetensors"];
    let with_inputs = ["m.pdir", "m.pdir.safetensors", "x.npz"];
    let with_data = ["m.pdir", "m.pdir.safetensors", "data.npz", "x.npy", "label.npy"];
    let train =
        format!("{TRAIN} --data data.npz --validation x=x.npy --validation label=label.npy");
    // A command, a file that it writes, and those that it reads.
    let cases: [(&str, &str, &[&str]); _] = [
        ("run m.pdir --inputs x.npz -o out.npz", "out.npz", &with_inputs),
        ("run m.pdc --input x=x.npy -o out.npy", "out.npy", &["m.pdc", "x.npy"]),
        ("run renamed.pdir --inputs x.npz -o out.npz", "out.npz", &["weights.bin"]),
        ("run m.onnx --inputs x.npz -o out.npz", "out.npz", &["m.onnx", "scale.bin"]),
        ("compile m.pdir --weights f16 --inputs x.npz -o out", "out", &with_inputs),
        ("compile m.pdir --emit object -o out", "out", &model),
        ("bench m.pdir --inputs x.npz --trace out", "out", &with_inputs),
        ("dump m.pdir --format html --inputs x.npz -o out", "out", &with_inputs),
        ("dump m.pdir -o out", "out.safetensors", &model),
        ("grad m.pdir -o out.pdir", "out.pdir.safetensors", &model),
        (&format!("{train} -o out.pdc"), "out.pdc", &with_data),
        (&format!("{train} -o out.pdir"), "out.pdir.safetensors", &with_data),
        (&format!("{train} -o a.pdc --save-step out.pdir"), "out.pdir.safetensors", &with_data),
        (&format!("{train} -o a.pdc --curve out.svg"), "out.svg", &with_data),
        (&format!("{train} -o a.pdc --trace out"), "out", &with_data),
    ];
    for (arguments, written, all_read) in cases {
        for read in all_read {
            for link in [symlink, fs::hard_link] {
                link(folder.path(read), folder.path(written)).unwrap();
                refuse(&folder, arguments, 2, &format!("{written} would replace"));
                fs::remove_file(folder.path(written)).unwrap();
            }
        }
    }
}

#[test]
fn nor_is_any_spelling_of_it() {
    let folder = with_model();
    symlink("..", folder.path("sub/up")).unwrap();
    for prefix in ["", "./", "sub/../", "sub/up/", folder.path("").to_str().unwrap()] {
        let run = format!("run m.pdir --inputs x.npz --output {prefix}");
        refuse(&folder, &format!("{run}x.npz"), 2, "would replace an input, x.npz");
        refuse(&folder, &format!("{run}m.pdir.safetensors"), 2, "would replace the model");
    }
    // Any other file is replaced, even an equal one.
    folder.write("copy.npz", folder.read("x.npz"));
    folder.succeed("run m.pdir --inputs x.npz -o copy.npz");
    assert_eq!(folder.load("copy.npz"), [("y".into(), tensor(&[1, 1], &[2000.0_f32]))]);
}

#[test]
fn two_results_are_never_one_file() {
    let folder = with_model();
    symlink("new.pdc", folder.path("dangling.json")).unwrap();
    folder.write("old.pdc", "old");
    fs::hard_link(folder.path("old.pdc"), folder.path("twin.json")).unwrap();
    for flags in [
        "-o new.pdc --save-step sub/../new.pdc",
        "-o new.pdc --trace dangling.json",
        "-o old.pdc --trace twin.json",
        "-o new.pdir --trace new.pdir.safetensors",
        "-o new.pdc --checkpoints new.pdc/run",
        "-o new.pdc --checkpoints run --trace run/../run/step-000000001.safetensors",
    ] {
        refuse(&folder, &format!("{TRAIN} --data data.npz {flags}"), 2, "two results would go to");
    }
    folder.succeed(&format!("{TRAIN} --data data.npz -o ./runs/m.pdir --checkpoints runs/first"));
}

#[test]
fn a_result_that_cannot_be_written_is_found_before_the_work() {
    let folder = with_model();
    fs::create_dir(folder.path("taken.pdir.safetensors")).unwrap();
    symlink("gone/m.pdir", folder.path("dangling.pdir")).unwrap();
    let long = format!("{}.pdir", "m".repeat(235));
    let mut cases = vec![
        ("gone/m.pdir", "its folder does not exist"),
        ("dangling.pdir", "its folder does not exist"),
        ("taken.pdir", "taken.pdir.safetensors: it is a folder"),
        ("new.pdir/", "it names a folder"),
        ("x.npz/m.pdir", "cannot write x.npz/m.pdir"),
        (&long, "too long"),
    ];
    if cfg!(target_os = "linux") {
        // Not even root can make a file there.
        cases.push(("/proc/m.pdir", "cannot write /proc/m.pdir"));
    }
    for (output, cause) in cases {
        // Training prints its parameters first, so it has not begun.
        refuse(&folder, &format!("{TRAIN} --data data.npz -o {output}"), 1, cause);
    }
    // Each of these would fail in another way if it began.
    folder.write("broken.pdir", "pdir 1\nnonsense");
    for command in ["compile -o", "dump -o", "run -o", "bench --trace"] {
        refuse(&folder, &format!("{command} gone/a.npz broken.pdir"), 1, "cannot write gone/a.npz");
    }
    for flags in ["", "--backend interpreter"] {
        refuse(&folder, &format!("run digits.pdir -o a.npy {flags}"), 1, "holds one tensor, not 3");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn so_is_a_lack_of_room() {
    use std::os::unix::process::CommandExt;

    let folder = with_model();
    let before = contents(&folder);
    for arguments in [&format!("{TRAIN} --data data.npz -o a.pdc"), "dump m.pdir -o a.pdir"] {
        let mut command = folder.command(arguments);
        let limit = libc::rlimit { rlim_cur: 8000, rlim_max: 8000 };
        let restrict = move || {
            // SAFETY: both are plain system calls. With the signal ignored, a write past the limit
            // fails as on a full disk.
            unsafe {
                libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
                libc::setrlimit(libc::RLIMIT_FSIZE, &limit);
            }
            Ok(())
        };
        // SAFETY: a forked child may make system calls.
        unsafe { command.pre_exec(restrict) };
        let output = command.output().unwrap();
        assert_eq!((output.status.code(), &output.stdout[..]), (Some(1), &b""[..]));
        assert_has(&String::from_utf8_lossy(&output.stderr), &["cannot write a.pd", "too large"]);
        assert!(contents(&folder) == before);
    }
}

#[test]
fn a_device_is_written_in_place() {
    let folder = Folder::new();
    let printed = folder.succeed("dump lookup.pdir --after plan");
    assert_eq!(folder.succeed("dump lookup.pdir --after plan -o /dev/stdout"), printed);
    // As with `>> log`.
    folder.write("log", "earlier\n");
    let log = fs::File::options().append(true).open(folder.path("log")).unwrap();
    let mut command = folder.command("dump lookup.pdir --after plan -o /dev/stdout");
    assert!(command.stdout(log).status().unwrap().success());
    assert_eq!(folder.read("log"), format!("earlier\n{printed}").as_bytes());
    // A model may need a file beside it.
    folder.fail("dump lookup.pdir -o /dev/stdout", 1, &["it is no regular file"]);
    let before = folder.read("log");
    let log = fs::File::options().append(true).open(folder.path("log")).unwrap();
    let refusal = folder.command("dump lookup.pdir -o /dev/stdout").stdout(log).output().unwrap();
    assert_eq!((refusal.status.code(), folder.read("log")), (Some(1), before));
}

//! An artifact that is replaced while a command has it mapped.

use std::fs::{self, File};
use std::io::Write;
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, SystemTime};

use crate::support::{Folder, assert_has};

/// Starts `pdc bench`, and waits until it has mapped the artifact.
fn start(folder: &Folder, flags: &str) -> Child {
    folder.succeed("compile digits.pdir -o m.pdc");
    // A file system's clock may be too coarse to tell two writes of one test apart.
    File::open(folder.path("m.pdc")).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    let mut command = folder.command(&format!("bench m.pdc --input images=smudged.npy {flags}"));
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    while !fs::read_to_string(format!("/proc/{}/maps", child.id())).unwrap().contains("m.pdc") {
        assert_eq!(child.try_wait().unwrap(), None);
        thread::sleep(Duration::from_millis(1));
    }
    child
}

#[track_caller]
fn assert_refused(child: Child, cause: &str) {
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), &output.stdout[..]), (Some(1), &b""[..]));
    assert_has(&String::from_utf8_lossy(&output.stderr), &["error: ", cause]);
}

/// Calls `replace` before the command can end, since that waits for its trace to be read.
fn overtaken(replace: impl FnOnce(&Folder)) -> Child {
    let folder = Folder::new();
    assert!(Command::new("mkfifo").arg(folder.path("trace")).status().unwrap().success());
    let child = start(&folder, "--seconds 0 --trace trace");
    replace(&folder);
    folder.read("trace");
    child
}

#[test]
fn to_write_over_it_is_an_error() {
    let child = overtaken(|folder| {
        let mut file = File::options().write(true).open(folder.path("m.pdc")).unwrap();
        file.write_all(&folder.read("m.pdc")).unwrap();
    });
    assert_refused(child, "written to while it was in use");
}

#[test]
fn so_is_to_cut_it_short() {
    let folder = Folder::new();
    let child = start(&folder, "--seconds 60");
    folder.write("m.pdc", "");
    assert_refused(child, "while it was in use");
}

#[test]
fn a_new_file_may_be_renamed_over_it() {
    let mut child = overtaken(|folder| drop(folder.succeed("compile lookup.pdir -o m.pdc")));
    assert!(child.wait().unwrap().success());
}

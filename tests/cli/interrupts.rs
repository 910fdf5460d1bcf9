//! Signals that arrive while a result is being written.

use std::ffi::c_int;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, ExitStatus, Stdio};
use std::time::Duration;
use std::{fs, thread};

use libc::{SIG_DFL, SIG_IGN, SIGHUP, SIGINT, SIGTERM, sighandler_t};
use pdc_compiler::{Options, Source};

use crate::support::Folder;

/// Its output takes a while to write.
const LARGE: &str = r#"pdir 1
%one = constant [1] : f32[1]
%y = broadcast %one : f32[2000000]
output "y", %y
"#;

/// The sizes of the drafts in a folder.
fn drafts(folder: &Folder) -> Vec<u64> {
    let entries = fs::read_dir(folder.path("")).unwrap().flatten();
    let drafts = entries.filter(|entry| entry.path().extension().is_some_and(|it| it == "draft"));
    drafts.flat_map(|draft| draft.metadata()).map(|draft| draft.len()).collect()
}

fn start(folder: &Folder, signal: c_int, disposition: sighandler_t) -> Child {
    let mut command = folder.command("run large.pdir -o out.npz");
    // SAFETY: `signal` is a plain system call, which a forked child may make.
    unsafe {
        command.pre_exec(move || {
            libc::signal(signal, disposition);
            Ok(())
        })
    };
    command.stdout(Stdio::null()).spawn().unwrap()
}

/// Sends a signal once the draft of the result has begun to fill, unless the run ends unseen.
fn interrupt(folder: &Folder, signal: c_int, disposition: sighandler_t) -> Option<ExitStatus> {
    folder.write("large.pdir", LARGE);
    folder.write("out.npz", "old");
    let mut child = start(folder, signal, disposition);
    while !drafts(folder).iter().any(|&bytes| bytes > 4096) {
        if let Some(status) = child.try_wait().unwrap() {
            assert!(status.success());
            return None;
        }
        thread::sleep(Duration::from_micros(200));
    }
    // SAFETY: the child has not been waited for, so the id is still its own.
    assert_eq!(unsafe { libc::kill(child.id() as i32, signal) }, 0);
    Some(child.wait().unwrap())
}

/// The run may win the race with the signal, and is then tried again.
const TRIES: usize = 100;

#[test]
fn an_interrupt_leaves_the_old_file_and_no_draft() {
    let folder = Folder::new();
    for signal in [SIGINT, SIGTERM, SIGHUP] {
        let came_in_time = |_| {
            let status = interrupt(&folder, signal, SIG_DFL);
            assert_eq!(drafts(&folder), [0_u64; 0]);
            status.and_then(|it| it.signal()) == Some(signal) && folder.read("out.npz") == b"old"
        };
        assert!((0..TRIES).any(came_in_time), "signal {signal}");
    }
}

#[test]
fn a_run_under_nohup_goes_on() {
    let folder = Folder::new();
    let status = (0..TRIES).find_map(|_| interrupt(&folder, SIGHUP, SIG_IGN));
    assert!(status.unwrap().success());
    assert_eq!(folder.load("out.npz")[0].1.count(), 2_000_000);
}

#[test]
#[cfg(target_os = "linux")]
fn the_library_catches_no_signal() {
    let folder = Folder::new();
    let source = Source::load(folder.path("lookup.pdir"), &Options::default()).unwrap();
    source.compile().unwrap().save(folder.path("lookup.pdc")).unwrap();
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let caught = status.lines().find_map(|line| line.strip_prefix("SigCgt:")).unwrap();
    let caught = u64::from_str_radix(caught.trim(), 16).unwrap();
    for signal in [SIGINT, SIGTERM, SIGHUP] {
        assert_eq!(caught >> (signal - 1) & 1, 0, "signal {signal}");
    }
}

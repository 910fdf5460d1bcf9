//! Thread counts that the machine cannot honour.

use crate::support::Folder;

const SUM: &str = r#"pdir 1
%x = input "x" : f32[2000000]
%y = reduce %x, sum, axes=[0]
output "y", %y
"#;

/// The most threads that `pdc bench` offered a kernel to, with this stack for each.
fn threads_used(threads: usize, stack_bytes: u64) -> u64 {
    let folder = Folder::new();
    folder.write("sum.pdir", SUM);
    let mut command =
        folder.command(&format!("bench sum.pdir --threads {threads} --seconds 0 --profile --json"));
    let output = command.env("RUST_MIN_STACK", stack_bytes.to_string()).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let report: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    let kernels = report["profile"].as_array().unwrap();
    assert!(kernels.iter().any(|kernel| kernel["tasks"].as_u64().unwrap() >= 64));
    kernels.iter().map(|kernel| kernel["threads"].as_u64().unwrap()).max().unwrap()
}

#[test]
fn the_profile_has_the_threads_that_a_kernel_was_offered_to() {
    assert_eq!(threads_used(1, 1 << 21), 1);
    assert_eq!(threads_used(16, 1 << 21), 16);
    assert!(
        threads_used(1000, 1 << 21) <= std::thread::available_parallelism().unwrap().get() as u64
    );
}

#[test]
fn a_run_goes_on_alone_if_no_thread_can_start() {
    // No address space has room for such a stack.
    assert_eq!(threads_used(16, 1 << 60), 1);
}

//! Runs part of a test in the child of a `fork`.

use std::panic::{self, AssertUnwindSafe};

/// Whether `action` ends in a child process, with no panic.
pub fn succeeds_in_child(action: impl FnOnce()) -> bool {
    // SAFETY: the child runs only this crate's code and the allocator's, and never returns.
    unsafe {
        let child = libc::fork();
        assert!(child >= 0);
        if child == 0 {
            // A hang must fail the test, and not outlive it.
            libc::alarm(120);
            libc::_exit(panic::catch_unwind(AssertUnwindSafe(action)).is_err().into());
        }
        let mut status = 0;
        assert_eq!(libc::waitpid(child, &mut status, 0), child);
        status == 0
    }
}

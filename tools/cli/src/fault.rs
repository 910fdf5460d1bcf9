//! Turns a panic into an internal error.

use std::backtrace::{Backtrace, BacktraceStatus};
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Mutex, MutexGuard, PoisonError};

use pdc_driver::{Error, ErrorKind, Result};

/// What the first panic since the last one caught has to say. It may be another thread's.
fn report() -> MutexGuard<'static, Option<String>> {
    static REPORT: Mutex<Option<String>> = Mutex::new(None);
    REPORT.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Keeps the message and the place of a panic for [`catching`], in place of printing them.
pub fn record_panics() {
    panic::set_hook(Box::new(|panic| {
        let mut text = format!("pdc {panic}").replacen(":\n", ": ", 1);
        let backtrace = Backtrace::capture();
        if backtrace.status() == BacktraceStatus::Captured {
            text += &format!("\n{backtrace}");
        }
        report().get_or_insert(text);
    }));
}

pub fn catching<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| {
        let cause = report().take().unwrap_or_else(|| "pdc panicked".into());
        Err(Error::new(ErrorKind::Internal, cause))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::status::Status;

    #[test]
    fn a_panic_is_a_fault_with_its_message_and_place() {
        let usual = panic::take_hook();
        record_panics();
        let caught = catching::<()>(|| panic!("the planner is confused"));
        panic::set_hook(usual);

        let error = caught.unwrap_err();
        assert_eq!(Status::from(error.kind()) as u8, 3);
        let first_line = error.cause().lines().next().unwrap();
        assert!(first_line.starts_with(&format!("pdc panicked at {}:", file!())), "{error}");
        assert!(first_line.ends_with(": the planner is confused"), "{error}");
    }
}

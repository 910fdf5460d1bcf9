//! Errors, and the guard that turns a panic into one.

use std::ffi::{CString, c_char};
use std::fmt::Display;
use std::panic::{self, AssertUnwindSafe};
use std::ptr;

use pdc_runtime::Error;

/// What went wrong. Later releases may add codes.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PdcCode {
    /// A pointer is NULL or misaligned, or a tensor's fields disagree.
    Argument = 1,
    /// The artifact's file cannot be read.
    File = 2,
    /// The bytes are no artifact, are damaged, or need a newer pdc, custom operators or workers.
    Artifact = 3,
    /// This machine cannot run the artifact.
    Machine = 4,
    /// A name is unknown, repeated or missing.
    Name = 5,
    /// The types, sizes, offsets or elements of the inputs do not suit the model.
    Input = 6,
    /// The system, or the session's limit, refused memory.
    Memory = 7,
    /// `pdc_session_cancel` stopped the run.
    Cancelled = 8,
    /// A fault in pdc. Free the session that it happened in.
    Internal = 9,
    /// An earlier run failed while it was updating the session's states. Reset the session.
    State = 10,
}

/// Why a call failed.
#[repr(C)]
pub struct PdcError {
    /// The kind of failure.
    pub code: PdcCode,
    /// The cause, in UTF-8. It lives as long as the error.
    pub message: *const c_char,
}

/// Frees an error. NULL is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pdc_error_free(error: *mut PdcError) {
    if !error.is_null() {
        // SAFETY: `guarded` boxed the error, and the caller gives it up.
        drop(unsafe { Box::from_raw(error) });
    }
}

impl Drop for PdcError {
    fn drop(&mut self) {
        // SAFETY: `guarded` took the pointer from a `CString`.
        drop(unsafe { CString::from_raw(self.message.cast_mut()) });
    }
}

/// An error on its way out.
pub(crate) struct Failure(PdcCode, String);

impl Failure {
    pub fn new(code: PdcCode, message: impl Display) -> Failure {
        Failure(code, message.to_string())
    }

    pub fn argument(message: impl Display) -> Failure {
        Failure::new(PdcCode::Argument, message)
    }

    pub fn in_input(self, name: &str) -> Failure {
        Failure(self.0, format!("{}\n  in input {name:?}", self.1))
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Failure {
        use Error::*;
        let code = match error {
            DataLength { .. } | InvalidBool { .. } | Misaligned(_) => PdcCode::Argument,
            Read { .. } => PdcCode::File,
            Format(_) | UnknownImport { .. } | MissingFunction { .. } | NoCommunicator => {
                PdcCode::Artifact
            }
            OtherPlatform { .. }
            | CudaDisabled
            | MissingFeatures(_)
            | UnknownCap(_)
            | Executable(_) => PdcCode::Machine,
            #[cfg(feature = "cuda")]
            Cuda(_) => PdcCode::Machine,
            UnknownName { .. } | MissingInputs(_) | RepeatedInput(_) => PdcCode::Name,
            OutOfMemory { .. } | OutOfGpuMemory { .. } | MemoryLimit { .. } => PdcCode::Memory,
            Cancelled => PdcCode::Cancelled,
            StatesLost(_) => PdcCode::State,
            InconsistentPlan(_) => PdcCode::Internal,
            _ => PdcCode::Input,
        };
        Failure::new(code, error)
    }
}

/// Does the work of an exported function, and lets no panic out of it.
pub(crate) fn guarded(work: impl FnOnce() -> Result<(), Failure>) -> *mut PdcError {
    // Only a session can be left half changed, and its lock is then poisoned.
    let outcome = panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|payload| {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        let cause = text.or(payload.downcast_ref::<&str>().copied()).unwrap_or("a panic");
        Err(Failure::new(PdcCode::Internal, format_args!("a fault in pdc: {cause}")))
    });
    let Err(Failure(code, message)) = outcome else { return ptr::null_mut() };
    let message = CString::new(message.replace('\0', "\\0")).unwrap_or_default().into_raw();
    Box::into_raw(Box::new(PdcError { code, message }))
}

#[cfg(test)]
mod tests {
    use std::ffi::CStr;

    use super::*;

    #[test]
    fn a_panic_becomes_an_error_with_its_whole_message() {
        let zero = '\0';
        let errors = [guarded(|| panic!("plain")), guarded(|| panic!("a {zero} inside"))];
        let expected = [c"a fault in pdc: plain", c"a fault in pdc: a \\0 inside"];
        for (error, expected) in errors.into_iter().zip(expected) {
            // SAFETY: `guarded` boxed the error, whose message is a C string.
            let error = unsafe { Box::from_raw(error) };
            // SAFETY: as above.
            let message = unsafe { CStr::from_ptr(error.message) };
            assert_eq!((error.code, message), (PdcCode::Internal, expected));
        }
    }
}

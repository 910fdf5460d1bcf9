//! Files that a command has mapped, and that another process writes to all the same.

use std::fs::File;
use std::io;
use std::path::Path;
use std::time::SystemTime;

use pdc_driver::{Error, ErrorKind, ModelFormat, Result};

/// Does some `work` with a model, and refuses its result if that is an artifact and was written to
/// meanwhile. A copy of the weights would delay the first answer, so they are read where they are.
pub fn unless_rewritten<T>(model: &Path, work: impl FnOnce() -> Result<T>) -> Result<T> {
    if !matches!(ModelFormat::of(model), Ok(ModelFormat::Artifact)) {
        return work();
    }
    let failure = |cause: &str| Error::new(ErrorKind::File, cause).in_file(model);
    let unreadable = |cause: io::Error| failure(&cause.to_string());
    // Like the mapping, it stays with the old file if a new one is renamed over that.
    let file = File::open(model).map_err(unreadable)?;
    let before = stamp(&file).map_err(unreadable)?;
    let outcome = work();
    if stamp(&file).map_err(unreadable)? != before {
        return Err(failure("the file was written to while it was in use: replace it with `mv`"));
    }
    outcome
}

fn stamp(file: &File) -> io::Result<(u64, SystemTime)> {
    let metadata = file.metadata()?;
    Ok((metadata.len(), metadata.modified()?))
}

/// Makes it an error, and no crash, to read a page that a mapped file no longer has. Other systems
/// send the same signal for faults of other kinds.
#[cfg(target_os = "linux")]
pub fn report_lost_pages() {
    use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

    const MESSAGE: &str = "error: an artifact or another mapped file was cut short while it was in \
                           use, or its disk failed: replace such a file with `mv`\n";

    extern "C" fn end(_signal: libc::c_int) {
        static IS_ENDING: AtomicBool = AtomicBool::new(false);
        // Any other thread faults again and again, until this one has ended the process.
        if !IS_ENDING.swap(true, Relaxed) {
            // SAFETY: a signal handler may make both calls, and the message has that length.
            unsafe {
                libc::write(libc::STDERR_FILENO, MESSAGE.as_ptr().cast(), MESSAGE.len());
                libc::_exit(crate::status::Status::BadInput as libc::c_int);
            }
        }
    }
    // SAFETY: the handler has the type that is expected, and takes no lock.
    unsafe { libc::signal(libc::SIGBUS, end as *const () as libc::sighandler_t) };
}

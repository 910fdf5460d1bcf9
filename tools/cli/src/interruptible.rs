//! Work that Ctrl-C cuts short, without ending the process.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use pdc_driver::Result;

pub struct Interruptible {
    /// While this is set, Ctrl-C ends the process as usual.
    is_idle: Arc<AtomicBool>,
    is_interrupted: Arc<AtomicBool>,
}

impl Interruptible {
    pub fn new() -> Result<Interruptible> {
        let flags =
            Interruptible { is_idle: Arc::new(true.into()), is_interrupted: Arc::default() };
        #[cfg(unix)]
        crate::interrupts::raise_unless(&flags.is_interrupted, &flags.is_idle)?;
        Ok(flags)
    }

    /// Does some `work`, which must look at its flag now and then.
    pub fn run<T>(&self, work: impl FnOnce(&AtomicBool) -> T) -> T {
        self.is_interrupted.store(false, SeqCst);
        self.is_idle.store(false, SeqCst);
        let result = work(&self.is_interrupted);
        self.is_idle.store(true, SeqCst);
        result
    }
}

//! Ending on a signal, with no draft left behind.

use std::ffi::c_int;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::{io, mem, ptr, thread};

use pdc_driver::{Error, ErrorKind, Result};
use pdc_files::draft::discard_all_and;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use signal_hook::low_level::emulate_default_handler;

/// Makes Ctrl-C, `kill` and a closed terminal remove the drafts. The process then dies of the
/// signal all the same, which is how a shell knows to stop its script.
pub fn watch() -> Result<()> {
    start().map_err(failure)
}

/// Makes Ctrl-C only raise a `flag`, but while it `is_fatal`.
pub fn raise_unless(flag: &Arc<AtomicBool>, is_fatal: &Arc<AtomicBool>) -> Result<()> {
    if !is_ignored(SIGINT) {
        signal_hook::flag::register_conditional_default(SIGINT, is_fatal.clone())
            .map_err(failure)?;
        signal_hook::flag::register(SIGINT, flag.clone()).map_err(failure)?;
    }
    Ok(())
}

fn failure(cause: io::Error) -> Error {
    Error::new(ErrorKind::Data, format_args!("cannot watch for Ctrl-C: {cause}"))
}

fn start() -> io::Result<()> {
    // `nohup` and a shell's `&` work by having a signal ignored.
    let watched = [SIGINT, SIGTERM, SIGHUP].into_iter().filter(|&it| !is_ignored(it));
    let mut signals = Signals::new(watched)?;
    let wait = move || {
        let signal = signals.forever().next();
        signal.map(|signal| discard_all_and(|| emulate_default_handler(signal)))
    };
    thread::Builder::new().name("pdc-interrupts".into()).spawn(wait).map(drop)
}

fn is_ignored(signal: c_int) -> bool {
    // SAFETY: zeros are a valid `sigaction`, and with no new action the call only fills that in.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}

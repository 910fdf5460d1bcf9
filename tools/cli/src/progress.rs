//! A line on a terminal that says what a long job is doing.

use std::io::{self, IsTerminal};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use pdc_driver::{Compiled, Result, Source};

/// A shorter job shows nothing.
const PATIENCE: Duration = Duration::from_millis(500);
const TICK: Duration = Duration::from_millis(100);
const TEMPLATE: &str = "{spinner} {prefix} {elapsed} {wide_msg}";

/// Does `work`, which may name each stage as it starts it. The line is erased at the end.
pub fn showing<T>(job: &'static str, work: impl FnOnce(&mut dyn FnMut(&str)) -> T) -> T {
    if !io::stderr().is_terminal() {
        return work(&mut |_| {});
    }
    let style = ProgressStyle::with_template(TEMPLATE).expect("the template is well formed");
    let line = &ProgressBar::hidden().with_style(style.tick_chars(r"|/-\ ")).with_prefix(job);
    thread::scope(|scope| {
        // However `work` ends, dropping the sender ends the thread.
        let (_working, done) = mpsc::channel::<()>();
        // If no thread can start, the work goes on without a line.
        let _ = thread::Builder::new().spawn_scoped(scope, move || {
            let goes_on_for = |time| done.recv_timeout(time) == Err(RecvTimeoutError::Timeout);
            if goes_on_for(PATIENCE) {
                line.set_draw_target(ProgressDrawTarget::stderr());
                while goes_on_for(TICK) {
                    line.tick();
                }
                line.finish_and_clear();
            }
        });
        work(&mut |stage| line.set_message(stage.to_owned()))
    })
}

pub fn compile(source: &Source) -> Result<Compiled> {
    showing("compiling", |starting| source.compile_with_progress(starting))
}

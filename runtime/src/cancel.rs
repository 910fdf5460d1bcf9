//! Stopping a run from another thread.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::Error;

/// Stops the runs of one [`Session`](crate::Session), from any thread.
///
/// ```
/// # use pdc_runtime::{Error, TensorView};
/// # let model = include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/docs/doubling.rs"));
/// let mut session = model.session();
/// let handle = session.cancel_handle();
/// std::thread::spawn(move || handle.cancel()).join().unwrap();
///
/// let inputs = [("x", TensorView::new(&[1], &[21_i64])?)];
/// assert!(matches!(session.run(inputs), Err(Error::Cancelled)));
/// assert_eq!(session.run(inputs)?.get::<i64>("y")?, [42]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct CancelHandle(Arc<AtomicBool>);

impl CancelHandle {
    pub(crate) fn new() -> CancelHandle {
        CancelHandle(Arc::default())
    }

    /// Makes one run end with [`Error::Cancelled`] at its next kernel launch or branch: the run
    /// in progress, or else the next.
    pub fn cancel(&self) {
        self.0.store(true, Relaxed);
    }

    /// Withdraws a request that has not yet stopped a run, such as a timeout that came too late.
    pub fn clear(&self) {
        self.0.store(false, Relaxed);
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        if self.0.load(Relaxed) {
            self.clear();
            return Err(Error::Cancelled);
        }
        Ok(())
    }
}

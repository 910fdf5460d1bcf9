//! What the child of a `fork` must not take over from its parent.
//!
//! The child has none of its parent's other threads, and any lock that one of them held stays locked.

use std::marker::PhantomData;
use std::ptr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicPtr, AtomicUsize};

static FORKS: AtomicUsize = AtomicUsize::new(0);

/// A number that is greater in a child than in its parent. Unlike the id of the process, it
/// costs no system call, so every launch can ask.
pub(crate) fn generation() -> usize {
    #[cfg(unix)]
    {
        use std::sync::atomic::{AtomicBool, Ordering::Release};

        extern "C" fn count() {
            FORKS.fetch_add(1, Relaxed);
        }
        // A `Once` could itself be inherited locked. To count each fork twice does no harm.
        static IS_COUNTING: AtomicBool = AtomicBool::new(false);
        if !IS_COUNTING.load(Acquire) {
            // SAFETY: the handler only adds to a counter, which is safe in any child.
            let has_begun = unsafe { libc::pthread_atfork(None, None, Some(count)) } == 0;
            IS_COUNTING.fetch_or(has_begun, Release);
        }
    }
    FORKS.load(Relaxed)
}

/// A value that each process makes for itself. An inherited one is neither used nor dropped.
pub(crate) struct PerProcess<T> {
    latest: AtomicPtr<Entry<T>>,
    _owned: PhantomData<T>,
}

struct Entry<T> {
    generation: usize,
    value: T,
}

impl<T> Default for PerProcess<T> {
    fn default() -> Self {
        PerProcess { latest: AtomicPtr::new(ptr::null_mut()), _owned: PhantomData }
    }
}

impl<T: Send + Sync> PerProcess<T> {
    /// This process's value. If threads race to `make` it, all but one result are dropped.
    pub fn get_or_init(&self, make: impl FnOnce() -> T) -> &T {
        let mut entry = self.latest.load(Acquire);
        if !self.is_own(entry) {
            let new = Box::into_raw(Box::new(Entry { generation: generation(), value: make() }));
            entry = match self.latest.compare_exchange(entry, new, AcqRel, Acquire) {
                Ok(_) => new,
                Err(winner) => {
                    // SAFETY: it has just been boxed, and was never shared.
                    drop(unsafe { Box::from_raw(new) });
                    winner
                }
            };
        }
        // SAFETY: an entry is freed only when `self` is dropped.
        unsafe { &(*entry).value }
    }
}

impl<T> PerProcess<T> {
    /// Whether an `entry` that `latest` has held was made by this process.
    fn is_own(&self, entry: *mut Entry<T>) -> bool {
        // SAFETY: an entry is freed only when `self` is dropped.
        unsafe { entry.as_ref() }.is_some_and(|entry| entry.generation == generation())
    }
}

impl<T> Drop for PerProcess<T> {
    fn drop(&mut self) {
        let entry = *self.latest.get_mut();
        if self.is_own(entry) {
            // SAFETY: `get_or_init` boxed it, and nothing borrows it any more.
            drop(unsafe { Box::from_raw(entry) });
        }
    }
}

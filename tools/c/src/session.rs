//! Runs that keep state, and can be limited and cancelled.

use std::sync::{Mutex, MutexGuard};

use pdc_runtime::{CancelHandle, Session};

use crate::error::{Failure, PdcCode, PdcError, guarded};
use crate::model::PdcModel;
use crate::outputs::{PdcOutputs, run};
use crate::pointers::{self, hand_out, reference};
use crate::tensor::PdcTensor;

/// One caller's states, random keys and working memory. Calls that overlap take turns, so the child
/// of a `fork` must leave alone any session that another thread was using at that moment.
pub struct PdcSession {
    session: Mutex<Session>,
    cancel: CancelHandle,
}

/// # Safety
///
/// The pointer must keep the header's contract.
unsafe fn lock<'a>(session: *const PdcSession) -> Result<MutexGuard<'a, Session>, Failure> {
    // SAFETY: the caller vouches for the pointer.
    let locked = unsafe { reference(session, "session") }?.session.lock();
    locked.map_err(|_| Failure::new(PdcCode::Internal, "an earlier fault broke the session"))
}

/// # Safety
///
/// The pointer must keep the header's contract.
unsafe fn change(session: *const PdcSession, change: impl FnOnce(&mut Session)) -> *mut PdcError {
    // SAFETY: the caller vouches for the pointer.
    guarded(|| unsafe { lock(session) }.map(|mut session| change(&mut session)))
}

/// Starts a session, with initial states and the seed 0. It shares the model's threads.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pdc_session_new(
    model: *const PdcModel,
    session: *mut *mut PdcSession,
) -> *mut PdcError {
    // SAFETY: the caller vouches for the pointers.
    unsafe {
        hand_out(session, "session", || {
            let session = reference(model, "model")?.model.session();
            Ok(PdcSession { cancel: session.cancel_handle(), session: session.into() })
        })
    }
}

/// Like `pdc_model_run`, but the states carry over from one run to the next.
///
/// A run that fails leaves them as they were, unless it had begun to write over them. Later runs then
/// fail with `PDC_CODE_STATE` until `pdc_session_reset`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pdc_session_run(
    session: *mut PdcSession,
    inputs: *const PdcTensor,
    count: usize,
    outputs: *mut *mut PdcOutputs,
) -> *mut PdcError {
    // SAFETY: the caller vouches for the pointers.
    unsafe { run(inputs, count, outputs, |inputs| Ok(lock(session)?.run(inputs)?)) }
}

/// Puts the states back to their initial values.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pdc_session_reset(session: *mut PdcSession) -> *mut PdcError {
    // SAFETY: the caller vouches for the pointer.
    unsafe { change(session, Session::reset) }
}

/// Restarts the random operators from a seed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pdc_session_set_seed(
    session: *mut PdcSession,
    seed: u64,
) -> *mut PdcError {
    // SAFETY: the caller vouches for the pointer.
    unsafe { change(session, |session| session.set_seed(seed)) }
}

/// Makes a run fail rather than hold more than `bytes`, not counting inputs and weights.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pdc_session_set_memory_limit(
    session: *mut PdcSession,
    bytes: usize,
) -> *mut PdcError {
    // SAFETY: the caller vouches for the pointer.
    unsafe { change(session, |session| session.set_memory_limit(bytes)) }
}

/// Stops the run in progress, or else the next, at a kernel launch or a branch. It does not wait.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pdc_session_cancel(session: *mut PdcSession) -> *mut PdcError {
    // SAFETY: the caller vouches for the pointer.
    guarded(|| unsafe { reference(session, "session") }.map(|session| session.cancel.cancel()))
}

/// Withdraws a `pdc_session_cancel` that has stopped no run, such as a timeout that came too late.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pdc_session_clear_cancel(session: *mut PdcSession) -> *mut PdcError {
    // SAFETY: the caller vouches for the pointer.
    guarded(|| unsafe { reference(session, "session") }.map(|session| session.cancel.clear()))
}

/// Frees a session that no call is using. NULL is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pdc_session_free(session: *mut PdcSession) {
    // SAFETY: the caller gives up the handle.
    unsafe { pointers::free(session) }
}

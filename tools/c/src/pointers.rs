//! C's pointers as Rust's references. They are checked as far as a pointer can be: each function
//! needs one that is null, misaligned, or valid for as long as its result is used.

use std::ffi::{CStr, c_char};
use std::{ptr, slice};

use crate::error::{Failure, PdcError, guarded, pdc_error_free};

fn check<T>(pointer: *const T, role: &str) -> Result<(), Failure> {
    if pointer.is_null() {
        return Err(Failure::argument(format_args!("`{role}` is NULL")));
    }
    if !pointer.is_aligned() {
        return Err(Failure::argument(format_args!("`{role}` is misaligned")));
    }
    Ok(())
}

pub(crate) unsafe fn reference<'a, T>(pointer: *const T, role: &str) -> Result<&'a T, Failure> {
    check(pointer, role)?;
    // SAFETY: it passed the check, so it is valid.
    Ok(unsafe { &*pointer })
}

pub(crate) unsafe fn array<'a, T>(
    start: *const T,
    count: usize,
    role: &str,
) -> Result<&'a [T], Failure> {
    if count == 0 {
        return Ok(&[]);
    }
    check(start, role)?;
    if count > isize::MAX as usize / size_of::<T>() {
        return Err(Failure::argument(format_args!("`{role}` cannot have {count} elements")));
    }
    // SAFETY: it passed the check, so it is valid for that many elements.
    Ok(unsafe { slice::from_raw_parts(start, count) })
}

pub(crate) unsafe fn string<'a>(start: *const c_char, role: &str) -> Result<&'a CStr, Failure> {
    check(start, role)?;
    // SAFETY: it passed the check, so it is a string.
    Ok(unsafe { CStr::from_ptr(start) })
}

pub(crate) unsafe fn text<'a>(start: *const c_char, role: &str) -> Result<&'a str, Failure> {
    // SAFETY: the contract is the same.
    let string = unsafe { string(start, role) }?;
    string.to_str().map_err(|_| Failure::argument(format_args!("`{role}` is not UTF-8")))
}

/// Writes a result, to memory that need not be initialised.
pub(crate) unsafe fn store<T>(place: *mut T, value: T, role: &str) -> Result<(), Failure> {
    check(place, role)?;
    // SAFETY: it passed the check, so it is valid.
    unsafe { place.write(value) };
    Ok(())
}

/// Stores a handle to what `make` gives, or else null.
pub(crate) unsafe fn hand_out<T>(
    place: *mut *mut T,
    role: &str,
    make: impl FnOnce() -> Result<T, Failure>,
) -> *mut PdcError {
    // SAFETY: the contract is the same.
    guarded(|| unsafe {
        store(place, ptr::null_mut(), role)?;
        store(place, Box::into_raw(Box::new(make()?)), role)
    })
}

/// Drops a box that was handed out.
pub(crate) unsafe fn free<T>(handle: *mut T) {
    if handle.is_null() {
        return;
    }
    let error = guarded(|| {
        // SAFETY: the caller gives up the handle.
        drop(unsafe { Box::from_raw(handle) });
        Ok(())
    });
    // SAFETY: the error is new. A panic has been printed, and there is nobody else to tell.
    unsafe { pdc_error_free(error) }
}

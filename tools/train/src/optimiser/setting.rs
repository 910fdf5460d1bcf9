//! Checks on the numbers that users choose.

use pdc_ir::{Error, ErrorKind, Result};

pub(crate) fn refusal(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Input, message)
}

fn check(name: &str, value: f64, is_valid: bool, range: &str) -> Result<()> {
    if is_valid && value.is_finite() {
        Ok(())
    } else {
        Err(refusal(format!("{name} must be a finite number {range}, not {value}")))
    }
}

pub(crate) fn positive(name: &str, value: f64) -> Result<()> {
    check(name, value, value > 0.0, "above 0")
}

pub(crate) fn not_negative(name: &str, value: f64) -> Result<()> {
    check(name, value, value >= 0.0, "of 0 or more")
}

pub(crate) fn fraction(name: &str, value: f64) -> Result<()> {
    check(name, value, (0.0..1.0).contains(&value), "from 0 to below 1")
}

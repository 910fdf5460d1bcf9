//! The version of the format.

/// The version of the format that this crate writes. It reads every earlier one too.
pub const FORMAT_VERSION: u32 = 2;

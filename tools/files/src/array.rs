//! What the formats of tensor files share.

use std::io;

use bytes::Bytes;
use pdc_format::DType;

/// A tensor that can be stored in a file. Its elements are little-endian, in row-major order.
pub trait Array: Sized {
    /// The most axes that it can have.
    const MAX_RANK: usize;

    /// Wraps elements that a file holds. It is an error if their number does not suit the shape.
    fn from_stored(dtype: DType, shape: &[usize], bytes: Bytes) -> io::Result<Self>;

    /// The type of its elements.
    fn dtype(&self) -> DType;

    /// The size of each axis.
    fn shape(&self) -> &[usize];

    /// Its elements.
    fn bytes(&self) -> &[u8];

    /// Transposes it so that its last axis comes first, as an array in Fortran order needs.
    fn reverse_axes(self) -> io::Result<Self>;
}

/// The error for contents that make no sense.
pub fn invalid(cause: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause.to_string())
}

/// Says which tensor of a file an error is about.
pub(crate) fn about(name: &str) -> impl Fn(io::Error) -> io::Error {
    move |cause| invalid(format!("tensor {name:?}: {cause}"))
}

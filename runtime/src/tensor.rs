//! Dense, row-major tensors: owned and borrowed.

use std::{fmt, slice};

use pdc_format::{DType, Element};

use crate::Error;
use crate::buffer::Buffer;

/// A dense tensor in row-major order that owns its elements, which start on a cache line.
///
/// ```
/// let matrix = pdc_runtime::Tensor::new([2, 2], [1.0_f32, 2.0, 3.0, 4.0])?;
/// assert_eq!(matrix.as_slice::<f32>()?[2], 3.0);
/// assert!(matrix.as_slice::<f64>().is_err());
/// # Ok::<(), pdc_runtime::Error>(())
/// ```
pub struct Tensor {
    dtype: DType,
    shape: Vec<usize>,
    /// Initialised, and exactly as long as the shape says.
    buffer: Buffer,
}

/// A borrowed tensor, which is what a run takes.
///
/// ```
/// let pixels = vec![0_u8; 12];
/// let image = pdc_runtime::TensorView::new(&[2, 2, 3], &pixels)?;
/// assert_eq!(image.as_bytes().as_ptr(), pixels.as_ptr());
/// # Ok::<(), pdc_runtime::Error>(())
/// ```
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct TensorView<'a> {
    dtype: DType,
    shape: &'a [usize],
    /// Aligned for `dtype`, and exactly as long as the shape says.
    bytes: &'a [u8],
    offsets: &'a [&'a [i64]],
}

/// The size of a dense tensor, or `None` if it overflows.
pub(crate) fn dense_bytes(dtype: DType, shape: &[usize]) -> Option<usize> {
    if shape.contains(&0) {
        return Some(0);
    }
    shape.iter().try_fold(dtype.size(), |bytes, &size| bytes.checked_mul(size))
}

fn check_length(dtype: DType, shape: &[usize], found: usize) -> Result<(), Error> {
    if dense_bytes(dtype, shape) == Some(found) {
        Ok(())
    } else {
        Err(Error::DataLength { dtype, shape: shape.to_vec(), found })
    }
}

/// Only `bool` has bit patterns that are not values.
fn check_bits(dtype: DType, bytes: &[u8]) -> Result<(), Error> {
    if dtype == DType::Bool
        && let Some(index) = bytes.iter().position(|&byte| byte > 1)
    {
        return Err(Error::InvalidBool { index, byte: bytes[index] });
    }
    Ok(())
}

impl Tensor {
    /// Copies `elements`, a vector, array or slice, into a tensor of this shape.
    pub fn new<T: Element>(
        shape: impl Into<Vec<usize>>,
        elements: impl AsRef<[T]>,
    ) -> Result<Tensor, Error> {
        Tensor::from_bytes(T::DTYPE, shape, bytemuck::cast_slice(elements.as_ref()))
    }

    /// Copies elements from their bytes, which are in this machine's order and need no alignment.
    pub fn from_bytes(
        dtype: DType,
        shape: impl Into<Vec<usize>>,
        bytes: &[u8],
    ) -> Result<Tensor, Error> {
        let shape = shape.into();
        check_length(dtype, &shape, bytes.len())?;
        check_bits(dtype, bytes)?;
        Ok(Tensor { dtype, shape, buffer: Buffer::copy_of(bytes)? })
    }

    /// # Safety
    ///
    /// `buffer` must be initialised, and as long as the shape says.
    pub(crate) unsafe fn from_buffer(dtype: DType, shape: Vec<usize>, buffer: Buffer) -> Tensor {
        Tensor { dtype, shape, buffer }
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The bytes of the elements.
    pub fn as_bytes(&self) -> &[u8] {
        // SAFETY: a tensor's buffer is initialised.
        unsafe { self.buffer.bytes() }
    }

    /// The elements, if `T` is their type.
    pub fn as_slice<T: Element>(&self) -> Result<&[T], Error> {
        self.view().as_slice()
    }

    /// Borrows the tensor.
    pub fn view(&self) -> TensorView<'_> {
        TensorView { dtype: self.dtype, shape: &self.shape, bytes: self.as_bytes(), offsets: &[] }
    }
}

impl<'a> TensorView<'a> {
    /// Views `elements` as a tensor of this shape. A run reads them in place.
    pub fn new<T: Element>(shape: &'a [usize], elements: &'a [T]) -> Result<Self, Error> {
        TensorView::of_aligned(T::DTYPE, shape, bytemuck::cast_slice(elements))
    }

    /// Views bytes in this machine's order, which must start at a multiple of an element's size
    /// unless there are none.
    pub fn from_bytes(dtype: DType, shape: &'a [usize], bytes: &'a [u8]) -> Result<Self, Error> {
        let bytes = if bytes.is_empty() { bytemuck::cast_slice::<u64, u8>(&[]) } else { bytes };
        if !bytes.as_ptr().addr().is_multiple_of(dtype.size()) {
            return Err(Error::Misaligned(dtype));
        }
        check_bits(dtype, bytes)?;
        TensorView::of_aligned(dtype, shape, bytes)
    }

    pub(crate) fn of_aligned(
        dtype: DType,
        shape: &'a [usize],
        bytes: &'a [u8],
    ) -> Result<Self, Error> {
        assert!(bytes.as_ptr().addr().is_multiple_of(dtype.size()));
        check_length(dtype, shape, bytes.len())?;
        Ok(TensorView { dtype, shape, bytes, offsets: &[] })
    }

    /// Makes it the rows of a ragged tensor with these offsets, outermost first. Given to a run as
    /// `x`, it then stands for the inputs `x.lod0`, `x.lod1` and so on too.
    ///
    /// ```
    /// # use pdc_runtime::TensorView;
    /// // Three sentences, of two words, none and three.
    /// let words = TensorView::new(&[5], &[7_i64, 8, 4, 5, 6])?.with_offsets(&[&[0, 2, 2, 5]]);
    /// assert_eq!(words.offsets().len(), 1);
    /// # Ok::<(), pdc_runtime::Error>(())
    /// ```
    #[must_use]
    pub fn with_offsets(self, offsets: &'a [&'a [i64]]) -> Self {
        TensorView { offsets, ..self }
    }

    /// The offsets that [`with_offsets`](Self::with_offsets) gave it.
    pub fn offsets(self) -> &'a [&'a [i64]] {
        self.offsets
    }

    /// The type of the elements.
    pub fn dtype(self) -> DType {
        self.dtype
    }

    /// The size of each axis.
    pub fn shape(self) -> &'a [usize] {
        self.shape
    }

    /// The bytes of the elements.
    pub fn as_bytes(self) -> &'a [u8] {
        self.bytes
    }

    /// The elements, if `T` is their type.
    pub fn as_slice<T: Element>(self) -> Result<&'a [T], Error> {
        if T::DTYPE != self.dtype {
            return Err(Error::ElementType { requested: T::DTYPE, found: self.dtype });
        }
        check_bits(self.dtype, self.bytes)?;
        let elements = self.bytes.len() / size_of::<T>();
        // SAFETY: the bytes are aligned for `dtype`, which is `T`, and hold valid values of it.
        Ok(unsafe { slice::from_raw_parts(self.bytes.as_ptr().cast(), elements) })
    }

    /// Copies the elements into a tensor that owns them.
    pub fn to_tensor(self) -> Result<Tensor, Error> {
        Tensor::from_bytes(self.dtype, self.shape, self.bytes)
    }
}

/// Like a `Vec`'s, it does not survive a failed allocation; [`TensorView::to_tensor`] does.
impl Clone for Tensor {
    fn clone(&self) -> Self {
        let buffer = Buffer::copy_of(self.as_bytes()).unwrap_or_else(|error| panic!("{error}"));
        Tensor { dtype: self.dtype, shape: self.shape.clone(), buffer }
    }
}

/// Compares types, shapes and bits, so a NaN equals itself.
impl PartialEq for Tensor {
    fn eq(&self, other: &Self) -> bool {
        self.view() == other.view()
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.view().fmt(f)
    }
}

impl fmt::Debug for TensorView<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.dtype, self.shape)
    }
}

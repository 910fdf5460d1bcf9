//! Tensors as `ndarray`'s arrays, and the reverse. Neither way copies.

use ndarray::{ArrayRef, ArrayViewD, Dimension};
use pdc_format::Element;

use crate::{Error, TensorView};

impl<'a> TensorView<'a> {
    /// Views an array, which must be contiguous and in row-major order.
    ///
    /// ```
    /// # use pdc_runtime::{Error, TensorView};
    /// let matrix = ndarray::array![[1.0_f32, 2.0, 3.0], [4.0, 5.0, 6.0]];
    /// assert_eq!(TensorView::from_array(&matrix)?.shape(), [2, 3]);
    /// assert!(matches!(TensorView::from_array(&matrix.t()), Err(Error::NotContiguous)));
    /// # Ok::<(), Error>(())
    /// ```
    pub fn from_array<T: Element, D: Dimension>(array: &'a ArrayRef<T, D>) -> Result<Self, Error> {
        TensorView::new(array.shape(), array.as_slice().ok_or(Error::NotContiguous)?)
    }

    /// The tensor as an array, if `T` is the type of its elements.
    ///
    /// ```
    /// # use pdc_runtime::TensorView;
    /// # let model = include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/docs/doubling.rs"));
    /// let x = ndarray::array![1_i64, 2, 3];
    /// let outputs = model.run([("x", TensorView::from_array(&x)?)])?;
    /// assert_eq!(outputs.tensor("y")?.view().as_array::<i64>()?, (x * 2).into_dyn());
    /// # Ok::<(), pdc_runtime::Error>(())
    /// ```
    pub fn as_array<T: Element>(self) -> Result<ArrayViewD<'a, T>, Error> {
        // The length fits, so only the other axes of an empty tensor can be too large.
        ArrayViewD::from_shape(self.shape(), self.as_slice()?).map_err(|_| Error::size_overflow())
    }
}

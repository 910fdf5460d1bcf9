//! Outputs in the caller's own memory.

use std::marker::PhantomData;
use std::{fmt, ptr, slice};

use pdc_format::{DType, Element};

use crate::device::Address;
use crate::executor::{OutputBuffer, Request};
use crate::tensor::dense_bytes;
use crate::{Error, Session, TensorView};

/// A slice for [`Model::run_into`](crate::Model::run_into) to write an output to. The output may
/// have any shape that fits, and starts at the first element.
pub struct TensorMut<'a> {
    dtype: DType,
    /// It needs no more than `capacity`.
    shape: Vec<usize>,
    start: Address,
    capacity: usize,
    _borrow: PhantomData<&'a mut [u8]>,
}

impl<'a> TensorMut<'a> {
    /// Borrows `room`. Kernels can write straight to it if it starts at a multiple of 64 bytes;
    /// otherwise the run ends with a copy.
    pub fn new<T: Element>(room: &'a mut [T]) -> Self {
        TensorMut {
            dtype: T::DTYPE,
            shape: vec![0],
            capacity: size_of_val(room),
            start: room.as_mut_ptr().expose_provenance(),
            _borrow: PhantomData,
        }
    }

    /// The output of the last run, or an empty vector if there was none or it failed.
    pub fn view(&self) -> TensorView<'_> {
        let len = dense_bytes(self.dtype, &self.shape).expect("the tensor fits in its slice");
        // SAFETY: the bytes are the start of the borrowed slice, which only `&mut self` changes.
        let bytes = unsafe { slice::from_raw_parts(ptr::with_exposed_provenance(self.start), len) };
        TensorView::of_aligned(self.dtype, &self.shape, bytes).expect("the shape gave the length")
    }
}

impl fmt::Debug for TensorMut<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.view().fmt(f)
    }
}

impl Session {
    /// Like [`run`](Self::run), but it writes the named outputs to the caller's memory, and drops
    /// the others. Once its buffers have grown, it allocates no tensor.
    ///
    /// After an error, the elements of the slices are unspecified. One that is too small is found
    /// only at the end, so that run may lose states as any other late failure does:
    /// [`Error::OutputTooLarge`] has the size.
    pub fn run_into<'a, 'b: 'a>(
        &mut self,
        inputs: impl IntoIterator<Item = (&'a str, TensorView<'a>)>,
        outputs: impl IntoIterator<Item = (&'a str, &'a mut TensorMut<'b>)>,
    ) -> Result<(), Error> {
        let mut outputs: Vec<_> = outputs.into_iter().collect();
        for (_, tensor) in &mut outputs {
            tensor.shape.splice(.., [0]);
        }
        let (executor, loaded, controls) = self.parts()?;
        let mut destinations = Vec::with_capacity(outputs.len());
        for (name, tensor) in &outputs {
            let TensorMut { dtype, start, capacity, .. } = **tensor;
            let output = loaded.outputs.position(name)?;
            let expected = &loaded.outputs.entries[output];
            if dtype != expected.dtype {
                let expected = expected.clone();
                let requested = dtype.to_string();
                return Err(Error::OutputType { expected, requested });
            }
            let shape = Vec::new();
            destinations.push(OutputBuffer { output, start, capacity, is_host: true, shape });
        }

        let inputs = &mut inputs.into_iter().map(|(name, view)| (name, view.into()));
        let request = Request { loaded, controls, inputs, profiler: None };
        // SAFETY: each destination is a slice of the output's type, and is borrowed mutably.
        unsafe { executor.run_into(request, &mut destinations) }?;
        for ((_, tensor), destination) in outputs.into_iter().zip(destinations) {
            tensor.shape = destination.shape;
        }
        Ok(())
    }
}

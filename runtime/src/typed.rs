//! Tensors whose element type and rank are part of their Rust type. They are the fields of the
//! wrappers that [`include_model!`](crate::include_model) declares.
//!
//! ```
//! use pdc_runtime::typed::{Array, Unpack, View};
//! # let model = include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/docs/doubling.rs"));
//!
//! let x = View::vector(&[1_i64, 2, 3]);
//! let mut outputs = Unpack::new(model.run([("x", x.untyped())])?);
//! let y: Array<i64, 1> = outputs.take("y")?;
//! assert_eq!((y.shape(), y[2]), ([3], 6));
//! # Ok::<(), pdc_runtime::Error>(())
//! ```

use std::marker::PhantomData;
use std::ops::Deref;
use std::sync::Arc;
use std::{array, fmt, slice};

use pdc_format::Element;
use pdc_format::ragged::offsets_name;

use crate::tensor_table::TensorTable;
use crate::{Error, Outputs, Tensor, TensorView};

/// An input: borrowed elements, in row-major order.
#[derive(Clone, Copy, Debug)]
pub struct View<'a, T, const RANK: usize> {
    shape: [usize; RANK],
    /// As many as the shape says.
    elements: &'a [T],
}

impl<'a, T: Element, const RANK: usize> View<'a, T, RANK> {
    /// Views `elements`, which must fill the shape.
    pub fn new(shape: [usize; RANK], elements: &'a [T]) -> Result<Self, Error> {
        TensorView::new(&shape, elements)?;
        Ok(View { shape, elements })
    }

    /// The same tensor, as a run takes it.
    pub fn untyped(&self) -> TensorView<'_> {
        TensorView::new(&self.shape, self.elements).expect("the elements fill the shape")
    }
}

impl<'a, T: Element> View<'a, T, 0> {
    /// Views one element.
    pub fn scalar(element: &'a T) -> Self {
        View { shape: [], elements: slice::from_ref(element) }
    }
}

impl<'a, T: Element> View<'a, T, 1> {
    /// Views a whole slice.
    pub fn vector(elements: &'a [T]) -> Self {
        View { shape: [elements.len()], elements }
    }
}

/// An output. It derefs to its elements, in row-major order.
#[derive(Clone, PartialEq)]
pub struct Array<T, const RANK: usize> {
    /// Of this rank, and with valid elements of `T`.
    tensor: Tensor,
    _element: PhantomData<T>,
}

impl<T: Element, const RANK: usize> Array<T, RANK> {
    /// The size of each axis.
    pub fn shape(&self) -> [usize; RANK] {
        array::from_fn(|axis| self.tensor.shape()[axis])
    }

    /// Borrows it, as the input of another run.
    pub fn view(&self) -> View<'_, T, RANK> {
        View { shape: self.shape(), elements: self }
    }
}

impl<T: Element, const RANK: usize> Deref for Array<T, RANK> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        let bytes = self.tensor.as_bytes();
        // SAFETY: `Unpack::take` has read the same bytes as a slice of `T`.
        unsafe { slice::from_raw_parts(bytes.as_ptr().cast(), bytes.len() / size_of::<T>()) }
    }
}

impl<T: Element + fmt::Debug, const RANK: usize> fmt::Debug for Array<T, RANK> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} {:?}", self.tensor, &**self)
    }
}

/// A batch of uneven sequences: `x` with `x.lod0`, `x.lod1` and so on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Ragged<Rows, Offsets, const LEVELS: usize> {
    /// The rows of all the sequences, end to end.
    pub rows: Rows,
    /// For each level, outermost first, where each sequence starts and where the last one ends.
    pub offsets: [Offsets; LEVELS],
}

impl<T: Element, const RANK: usize, const LEVELS: usize> Ragged<View<'_, T, RANK>, &[i64], LEVELS> {
    /// The same tensor, as a run takes it. The run checks the offsets.
    pub fn untyped(&self) -> TensorView<'_> {
        self.rows.untyped().with_offsets(&self.offsets)
    }
}

impl<T: Element, const RANK: usize, const LEVELS: usize>
    Ragged<Array<T, RANK>, Array<i64, 1>, LEVELS>
{
    /// Borrows it, as the input of another run.
    pub fn view(&self) -> Ragged<View<'_, T, RANK>, &[i64], LEVELS> {
        Ragged { rows: self.rows.view(), offsets: self.offsets.each_ref().map(Deref::deref) }
    }
}

/// Hands out the outputs of a run as [`Array`]s, without copying them.
#[derive(Debug)]
pub struct Unpack {
    table: Arc<TensorTable>,
    tensors: Vec<Option<Tensor>>,
}

impl Unpack {
    /// Starts with all the outputs.
    pub fn new(outputs: Outputs) -> Unpack {
        let Outputs { table, tensors } = outputs;
        Unpack { table, tensors: tensors.into_iter().map(Some).collect() }
    }

    /// Takes the named output, if it has this type and rank and has not been taken.
    pub fn take<T: Element, const RANK: usize>(
        &mut self,
        name: &str,
    ) -> Result<Array<T, RANK>, Error> {
        let index = self.table.position(name)?;
        let expected = &self.table.entries[index];
        if (expected.dtype, expected.shape.len()) != (T::DTYPE, RANK) {
            let requested = format!("{} of rank {RANK}", T::DTYPE);
            return Err(Error::OutputType { expected: expected.clone(), requested });
        }
        let tensor =
            self.tensors[index].take().ok_or_else(|| Error::RepeatedOutput(name.into()))?;
        tensor.as_slice::<T>()?;
        Ok(Array { tensor, _element: PhantomData })
    }

    /// Like [`take`](Self::take), for an output with this many levels of offsets.
    pub fn take_ragged<T: Element, const RANK: usize, const LEVELS: usize>(
        &mut self,
        name: &str,
    ) -> Result<Ragged<Array<T, RANK>, Array<i64, 1>, LEVELS>, Error> {
        let expected = &self.table.entries[self.table.position(name)?];
        if expected.levels != LEVELS {
            let requested = format!("ragged with {LEVELS} levels");
            return Err(Error::OutputType { expected: expected.clone(), requested });
        }
        let rows = self.take(name)?;
        let levels = (0..LEVELS).map(|level| self.take(&offsets_name(name, level)));
        let levels = levels.collect::<Result<Vec<_>, _>>()?;
        Ok(Ragged { rows, offsets: levels.try_into().expect("there is one for each level") })
    }
}

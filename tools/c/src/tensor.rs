//! Borrowed tensors, dense and ragged.

use std::ffi::{c_char, c_void};

use pdc_runtime::{DType, TensorView};

use crate::error::{Failure, PdcCode};
use crate::pointers::{array, text};

/// The type of a tensor's elements: one of the `PDC_TYPE_` constants.
pub type PdcType = u32;

/// One byte, 0 or 1.
pub const PDC_TYPE_BOOL: PdcType = 1;
/// `int8_t`
pub const PDC_TYPE_I8: PdcType = 2;
/// `int16_t`
pub const PDC_TYPE_I16: PdcType = 3;
/// `int32_t`
pub const PDC_TYPE_I32: PdcType = 4;
/// `int64_t`
pub const PDC_TYPE_I64: PdcType = 5;
/// `uint8_t`
pub const PDC_TYPE_U8: PdcType = 6;
/// `uint16_t`
pub const PDC_TYPE_U16: PdcType = 7;
/// `uint32_t`
pub const PDC_TYPE_U32: PdcType = 8;
/// `uint64_t`
pub const PDC_TYPE_U64: PdcType = 9;
/// IEEE 754's binary16.
pub const PDC_TYPE_F16: PdcType = 10;
/// The upper half of a `float`.
pub const PDC_TYPE_BF16: PdcType = 11;
/// `float`
pub const PDC_TYPE_F32: PdcType = 12;
/// `double`
pub const PDC_TYPE_F64: PdcType = 13;

const TYPES: [(PdcType, DType); DType::ALL.len()] = [
    (PDC_TYPE_BOOL, DType::Bool),
    (PDC_TYPE_I8, DType::I8),
    (PDC_TYPE_I16, DType::I16),
    (PDC_TYPE_I32, DType::I32),
    (PDC_TYPE_I64, DType::I64),
    (PDC_TYPE_U8, DType::U8),
    (PDC_TYPE_U16, DType::U16),
    (PDC_TYPE_U32, DType::U32),
    (PDC_TYPE_U64, DType::U64),
    (PDC_TYPE_F16, DType::F16),
    (PDC_TYPE_BF16, DType::BF16),
    (PDC_TYPE_F32, DType::F32),
    (PDC_TYPE_F64, DType::F64),
];

pub(crate) fn number_of(dtype: DType) -> Result<PdcType, Failure> {
    let found = TYPES.iter().find(|&&(_, known)| known == dtype).map(|&(number, _)| number);
    found.ok_or_else(|| Failure::new(PdcCode::Internal, format_args!("{dtype} has no number")))
}

fn type_of(number: PdcType) -> Result<DType, Failure> {
    let found = TYPES.iter().find(|&&(known, _)| known == number).map(|&(_, dtype)| dtype);
    found.ok_or_else(|| Failure::argument(format_args!("{number} is no PDC_TYPE_ constant")))
}

/// One level of a ragged tensor.
#[repr(C)]
pub struct PdcOffsets {
    /// Where each sequence starts, and then where the last one ends.
    pub data: *const i64,
    /// One more than the number of sequences.
    pub count: usize,
}

/// A named tensor that owns nothing. A dense one leaves the last two fields zero.
#[repr(C)]
pub struct PdcTensor {
    /// Its name in the model.
    pub name: *const c_char,
    /// The type of its elements.
    pub dtype: PdcType,
    /// The number of axes.
    pub rank: usize,
    /// The size of each axis.
    pub shape: *const usize,
    /// The elements, in row-major order and aligned for their type. A run reads them in place.
    pub data: *const c_void,
    /// The length of `data`, which must be what the type and the shape call for.
    pub bytes: usize,
    /// The number of levels of offsets.
    pub levels: usize,
    /// The levels, outermost first. The last one divides the first axis.
    pub offsets: *const PdcOffsets,
}

/// A tensor whose fields have been checked.
pub(crate) struct Input<'a> {
    name: &'a str,
    rows: TensorView<'a>,
    offsets: Vec<&'a [i64]>,
}

impl<'a> Input<'a> {
    /// # Safety
    ///
    /// The tensor's pointers must keep the header's contract.
    pub unsafe fn new(tensor: &'a PdcTensor) -> Result<Input<'a>, Failure> {
        // SAFETY: the caller vouches for the pointer.
        let name = unsafe { text(tensor.name, "name") }?;
        // SAFETY: and for these.
        let parts = || unsafe {
            let shape = array(tensor.shape, tensor.rank, "shape")?;
            let bytes = array(tensor.data.cast::<u8>(), tensor.bytes, "data")?;
            let rows = TensorView::from_bytes(type_of(tensor.dtype)?, shape, bytes)?;
            let levels = array(tensor.offsets, tensor.levels, "offsets")?.iter();
            let offsets = levels.map(|level| array(level.data, level.count, "offsets.data"));
            Ok(Input { name, rows, offsets: offsets.collect::<Result<_, _>>()? })
        };
        parts().map_err(|failure: Failure| failure.in_input(name))
    }

    pub fn named(&self) -> (&str, TensorView<'_>) {
        (self.name, self.rows.with_offsets(&self.offsets))
    }
}

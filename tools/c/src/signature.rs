//! What a model takes and gives, in C's terms.

use std::ffi::{CString, c_char};

use pdc_runtime::{Size, TensorInfo};

use crate::error::{Failure, PdcCode};
use crate::pointers::store;
use crate::tensor::{PdcType, number_of};

/// An input or an output of a model.
#[repr(C)]
pub struct PdcTensorInfo {
    /// Its name in the model.
    pub name: *const c_char,
    /// The type of its elements.
    pub dtype: PdcType,
    /// The number of axes.
    pub rank: usize,
    /// The size of each axis, or -1 if that differs from run to run.
    pub shape: *const i64,
    /// Its levels of offsets, which are listed too: as `NAME.lod0`, `NAME.lod1` and so on.
    pub levels: usize,
    /// Whether it is an input that a run may leave out.
    pub optional: bool,
}

pub(crate) struct Signature {
    infos: Vec<PdcTensorInfo>,
    /// What `infos` point into.
    _names_and_shapes: Vec<(CString, Vec<i64>)>,
}

impl Signature {
    pub fn new(tensors: &[TensorInfo]) -> Result<Signature, Failure> {
        let owned = tensors.iter().map(name_and_shape).collect::<Result<Vec<_>, _>>()?;
        let infos = tensors.iter().zip(&owned).map(|(tensor, (name, shape))| {
            Ok(PdcTensorInfo {
                name: name.as_ptr(),
                dtype: number_of(tensor.dtype)?,
                rank: shape.len(),
                shape: shape.as_ptr(),
                levels: tensor.levels,
                optional: tensor.optional,
            })
        });
        Ok(Signature { infos: infos.collect::<Result<_, Failure>>()?, _names_and_shapes: owned })
    }

    /// # Safety
    ///
    /// The pointers must keep the header's contract.
    pub unsafe fn lend(
        &self,
        infos: *mut *const PdcTensorInfo,
        count: *mut usize,
    ) -> Result<(), Failure> {
        // SAFETY: the caller vouches for both.
        unsafe {
            store(infos, self.infos.as_ptr(), "infos")?;
            store(count, self.infos.len(), "count")
        }
    }
}

fn name_and_shape(tensor: &TensorInfo) -> Result<(CString, Vec<i64>), Failure> {
    let name = CString::new(tensor.name.as_str()).map_err(|_| {
        let cause = format!("C cannot spell the name {:?}: it has a zero byte", tensor.name);
        Failure::new(PdcCode::Name, cause)
    })?;
    let sizes = tensor.shape.iter().map(|size| match *size {
        Size::Fixed(size) => size as i64,
        _ => -1,
    });
    Ok((name, sizes.collect()))
}

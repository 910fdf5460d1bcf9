//! Tensors that stay on a GPU between runs.

use std::fmt;

use pdc_format::DType;

use super::context::Allocation;
use super::{CudaError, Gpu};
use crate::buffer::Buffer;
use crate::device::Address;
use crate::tensor::dense_bytes;
use crate::{Error, Tensor, TensorView};

/// A dense tensor in row-major order on a GPU. As an output of a run, it takes on any type and shape
/// that fit in its memory.
pub struct GpuTensor {
    gpu: Gpu,
    pub(super) dtype: DType,
    pub(super) shape: Vec<usize>,
    pub(super) start: Address,
    /// At least the size of the tensor.
    pub(super) capacity: usize,
    /// Absent if the memory is borrowed.
    _allocation: Option<Allocation>,
}

impl Gpu {
    /// An empty tensor with room for `bytes`, for a run to write an output to.
    pub fn allocate(&self, bytes: usize) -> Result<GpuTensor, Error> {
        let allocation = Allocation::allocate(&self.context, bytes)?;
        Ok(GpuTensor {
            gpu: self.clone(),
            dtype: DType::U8,
            shape: vec![0],
            start: allocation.start(),
            capacity: bytes,
            _allocation: Some(allocation),
        })
    }

    /// Copies a tensor to this GPU.
    pub fn upload(&self, view: TensorView) -> Result<GpuTensor, Error> {
        let mut tensor = self.allocate(view.as_bytes().len())?;
        tensor.dtype = view.dtype();
        tensor.shape = view.shape().to_vec();
        let mut stream = self.transfers()?;
        // SAFETY: the tensor has the room, and outlives the wait.
        let uploaded = unsafe { stream.upload(view.as_bytes(), tensor.start) };
        stream.wait()?;
        uploaded.map(|()| tensor)
    }

    /// Views memory that something else allocated as a tensor. A run copies it unless it starts at
    /// a multiple of 64 bytes.
    ///
    /// # Safety
    ///
    /// The tensor's bytes must be memory of this GPU's primary context for as long as it lives. When
    /// it is given to a run or downloaded, all other work that writes them must have ended; and if
    /// it is an output, so must all that reads them, and no other tensor of that run may share them.
    pub unsafe fn borrow(
        &self,
        address: u64,
        dtype: DType,
        shape: impl Into<Vec<usize>>,
    ) -> Result<GpuTensor, Error> {
        let shape = shape.into();
        let start = address as Address;
        let capacity = dense_bytes(dtype, &shape).ok_or_else(Error::size_overflow)?;
        Ok(GpuTensor { gpu: self.clone(), dtype, shape, start, capacity, _allocation: None })
    }
}

impl GpuTensor {
    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The device pointer to its first element.
    pub fn address(&self) -> u64 {
        self.start as u64
    }

    /// Copies it to the host.
    pub fn download(&self) -> Result<Tensor, Error> {
        let buffer = Buffer::new(self.bytes())?;
        let mut stream = self.gpu.transfers()?;
        // SAFETY: both have this size, and outlive the wait.
        let downloaded = unsafe { stream.download(self.start, buffer.start(), self.bytes()) };
        stream.wait()?;
        // SAFETY: the download has filled the buffer.
        downloaded.map(|()| unsafe { Tensor::from_buffer(self.dtype, self.shape.clone(), buffer) })
    }

    pub(super) fn bytes(&self) -> usize {
        dense_bytes(self.dtype, &self.shape).expect("a tensor fits in its memory")
    }

    pub(super) fn check_gpu(&self, name: &str, expected: usize) -> Result<(), CudaError> {
        match self.gpu.index() {
            found if found == expected => Ok(()),
            found => Err(CudaError::OtherDevice { name: name.into(), found, expected }),
        }
    }
}

impl fmt::Debug for GpuTensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?} on {:?}", self.dtype, self.shape, self.gpu)
    }
}

/// An input of [`Session::run_on_gpu`](crate::Session::run_on_gpu).
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Operand<'a> {
    /// The run copies it to the GPU.
    Host(TensorView<'a>),
    /// The run reads it where it is.
    Gpu(&'a GpuTensor),
}

impl<'a> From<TensorView<'a>> for Operand<'a> {
    fn from(view: TensorView<'a>) -> Self {
        Operand::Host(view)
    }
}

impl<'a> From<&'a GpuTensor> for Operand<'a> {
    fn from(tensor: &'a GpuTensor) -> Self {
        Operand::Gpu(tensor)
    }
}

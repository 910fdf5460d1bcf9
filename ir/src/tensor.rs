//! Dense tensors that are known at compile time or computed by the interpreter.

use std::fmt;
use std::hash::{Hash, Hasher};

use bytemuck::pod_read_unaligned as read;
use bytes::Bytes;

use crate::error::ensure;
use crate::{DType, Element, Result, Type, bf16, f16};

/// One element, in a form wide enough for every type. `bool` counts as an integer.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Scalar {
    /// An integer of any width.
    Int(i128),
    /// A float of any width.
    Float(f64),
}

impl Scalar {
    /// The nearest `f64`.
    pub fn to_f64(self) -> f64 {
        match self {
            Scalar::Int(value) => value as f64,
            Scalar::Float(value) => value,
        }
    }

    /// The value rounded toward zero, with NaN as 0.
    pub fn to_i128(self) -> i128 {
        match self {
            Scalar::Int(value) => value,
            Scalar::Float(value) => value as i128,
        }
    }

    /// The value converted as by [`Op::Cast`](crate::Op::Cast).
    pub fn cast(self, dtype: DType) -> Scalar {
        let Some((low, high)) = dtype.integer_range() else {
            let single = match self {
                Scalar::Int(value) => value as f32,
                Scalar::Float(value) => value as f32,
            };
            return Scalar::Float(match dtype {
                DType::F16 => f16::from_f32(single).to_f64(),
                DType::BF16 => bf16::from_f32(single).to_f64(),
                DType::F32 => single.into(),
                _ => self.to_f64(),
            });
        };
        Scalar::Int(match self {
            _ if dtype == DType::Bool => (self.to_f64() != 0.0).into(),
            Scalar::Int(value) => (value.wrapping_sub(low) & (high - low)) + low,
            Scalar::Float(value) => (value as i128).clamp(low, high),
        })
    }

    fn append_to(self, bytes: &mut Vec<u8>, dtype: DType) {
        match (self.cast(dtype), dtype) {
            (Scalar::Int(value), _) => bytes.extend(&value.to_le_bytes()[..dtype.size()]),
            (Scalar::Float(value), DType::F16) => bytes.extend(f16::from_f64(value).to_le_bytes()),
            (Scalar::Float(value), DType::BF16) => {
                bytes.extend(bf16::from_f64(value).to_le_bytes())
            }
            (Scalar::Float(value), DType::F32) => bytes.extend((value as f32).to_le_bytes()),
            (Scalar::Float(value), _) => bytes.extend(value.to_le_bytes()),
        }
    }
}

impl From<f64> for Scalar {
    fn from(value: f64) -> Scalar {
        Scalar::Float(value)
    }
}

impl From<i64> for Scalar {
    fn from(value: i64) -> Scalar {
        Scalar::Int(value.into())
    }
}

impl From<i32> for Scalar {
    fn from(value: i32) -> Scalar {
        Scalar::Int(value.into())
    }
}

impl From<bool> for Scalar {
    fn from(value: bool) -> Scalar {
        Scalar::Int(value.into())
    }
}

/// An immutable row-major tensor. Clones share their data, and equality is bit for bit.
#[derive(Clone, Eq)]
pub struct Tensor {
    dtype: DType,
    shape: Vec<usize>,
    bytes: Bytes,
}

impl Tensor {
    /// Copies elements into a tensor.
    pub fn new<T: Element>(shape: &[usize], elements: &[T]) -> Result<Tensor> {
        Tensor::from_bytes(T::DTYPE, shape, bytemuck::cast_slice(elements).to_vec())
    }

    /// A tensor of rank 1.
    pub fn vector<T: Element>(elements: &[T]) -> Tensor {
        let bytes = Bytes::copy_from_slice(bytemuck::cast_slice(elements));
        Tensor { dtype: T::DTYPE, shape: vec![elements.len()], bytes }
    }

    /// A tensor of rank 0, holding `value` cast to `dtype`.
    pub fn scalar(dtype: DType, value: impl Into<Scalar>) -> Tensor {
        let value = value.into();
        Tensor::from_fn(dtype, &[], |_| value)
    }

    /// Wraps little-endian bytes, which need no alignment. Any nonzero `bool` byte is true.
    pub fn from_bytes(dtype: DType, shape: &[usize], bytes: impl Into<Bytes>) -> Result<Tensor> {
        let mut bytes = bytes.into();
        let ty = Type::new(dtype, shape.iter().copied());
        let needed = ty.bytes();
        ensure!(!needed.overflowed(), Limit, "the size of {dtype}{shape:?} overflows");
        let found = bytes.len();
        ensure!(needed == found.into(), Type, "{ty} takes {needed} bytes, but has {found}");
        if dtype == DType::Bool && bytes.iter().any(|&byte| byte > 1) {
            bytes = bytes.iter().map(|&byte| byte.min(1)).collect();
        }
        Ok(Tensor { dtype, shape: shape.to_vec(), bytes })
    }

    /// The tensor whose element at each row-major position is `element(position)`, cast to `dtype`.
    pub fn from_fn(
        dtype: DType,
        shape: &[usize],
        mut element: impl FnMut(usize) -> Scalar,
    ) -> Tensor {
        let count = if shape.contains(&0) { 0 } else { shape.iter().product() };
        let mut bytes = Vec::with_capacity(count * dtype.size());
        (0..count).for_each(|position| element(position).append_to(&mut bytes, dtype));
        Tensor { dtype, shape: shape.to_vec(), bytes: bytes.into() }
    }

    /// The type of its elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// Its type as a value in a graph.
    pub fn ty(&self) -> Type {
        Type::new(self.dtype, self.shape.iter().copied())
    }

    /// How many elements it has.
    pub fn count(&self) -> usize {
        self.bytes.len() / self.dtype.size()
    }

    /// Its elements as little-endian bytes.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The element at a row-major position, which must be below [`count`](Self::count).
    pub fn get(&self, position: usize) -> Scalar {
        let size = self.dtype.size();
        let bytes = &self.bytes[position * size..][..size];
        match self.dtype {
            DType::F16 => Scalar::Float(read::<f16>(bytes).to_f64()),
            DType::BF16 => Scalar::Float(read::<bf16>(bytes).to_f64()),
            DType::F32 => Scalar::Float(read::<f32>(bytes).into()),
            DType::F64 => Scalar::Float(read(bytes)),
            integer => {
                let bits = bytes.iter().rfold(0, |bits, &byte| bits << 8 | i128::from(byte));
                Scalar::Int(bits).cast(integer)
            }
        }
    }

    /// Its elements in row-major order.
    pub fn scalars(&self) -> impl ExactSizeIterator<Item = Scalar> + '_ {
        (0..self.count()).map(|position| self.get(position))
    }

    /// A copy of its elements, if they have type `T`.
    pub fn to_vec<T: Element>(&self) -> Option<Vec<T>> {
        let elements = self.bytes.chunks_exact(size_of::<T>());
        (self.dtype == T::DTYPE)
            .then(|| elements.map(bytemuck::checked::pod_read_unaligned).collect())
    }

    /// The same elements in another shape.
    pub fn reshape(&self, shape: &[usize]) -> Result<Tensor> {
        Tensor::from_bytes(self.dtype, shape, self.bytes.clone())
    }

    /// The same bytes as elements of another type of the same size.
    pub fn bitcast(&self, dtype: DType) -> Result<Tensor> {
        Tensor::from_bytes(dtype, &self.shape, self.bytes.clone())
    }

    /// The elements converted as by [`Op::Cast`](crate::Op::Cast).
    pub fn cast(&self, dtype: DType) -> Tensor {
        if dtype == self.dtype {
            return self.clone();
        }
        Tensor::from_fn(dtype, &self.shape, |position| self.get(position))
    }
}

impl AsRef<[u8]> for Tensor {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl PartialEq for Tensor {
    fn eq(&self, other: &Tensor) -> bool {
        let same_data = || std::ptr::eq(self.bytes(), other.bytes()) || self.bytes == other.bytes;
        self.dtype == other.dtype && self.shape == other.shape && same_data()
    }
}

/// Hashes evenly spread samples, so that looking up a weight does not read all of it.
impl Hash for Tensor {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.dtype, &self.shape).hash(state);
        let spacing = (self.bytes.len() / 32).max(64);
        self.bytes.chunks(spacing).for_each(|chunk| state.write(&chunk[..chunk.len().min(64)]));
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 32;
        let head: Vec<f64> = self.scalars().take(SHOWN).map(Scalar::to_f64).collect();
        write!(f, "{} {head:?}{}", self.ty(), if self.count() > SHOWN { "..." } else { "" })
    }
}

//! Custom operators: functions of the embedder's, which a model calls by name and version.

use std::collections::BTreeMap;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::{error, fmt};

use serde::{Deserialize, Serialize};

use crate::{DType, Element};

/// Why a shape rule or a function failed. The run's error gives its message and the source node.
pub type Failure = Box<dyn error::Error + Send + Sync>;

/// A custom operator, as one node uses it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Operator {
    /// Its name. That of an ONNX operator starts with its domain, as in `com.example.Warp`.
    pub name: String,
    /// The version of its contract.
    pub version: u32,
    /// The node's attributes.
    pub attributes: BTreeMap<String, Attribute>,
}

/// The value of an attribute. Floats are equal if their bits are.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant is named after its contents")]
pub enum Attribute {
    Int(i64),
    Float(f64),
    Text(String),
    Bytes(Vec<u8>),
    Ints(Vec<i64>),
    Floats(Vec<f64>),
    Texts(Vec<String>),
    Tensor { dtype: DType, shape: Vec<usize>, bytes: Vec<u8> },
}

impl PartialEq for Attribute {
    fn eq(&self, other: &Attribute) -> bool {
        postcard::to_stdvec(self) == postcard::to_stdvec(other)
    }
}

impl Eq for Attribute {}

macro_rules! getters {
    ($($getter:ident -> $ty:ty, $kind:literal, $pattern:pat => $value:expr;)*) => {$(
        #[doc = concat!("An attribute that must be ", $kind, ".")]
        pub fn $getter(&self, name: &str) -> Result<$ty, Failure> {
            match self.attributes.get(name) {
                Some($pattern) => Ok($value),
                Some(_) => Err(format!("attribute {name:?} must be {}", $kind).into()),
                None => Err(format!("attribute {name:?} is missing").into()),
            }
        }
    )*};
}

impl Operator {
    /// An operator with no attributes.
    pub fn new(name: impl Into<String>, version: u32) -> Operator {
        Operator { name: name.into(), version, attributes: BTreeMap::new() }
    }

    /// Sets an attribute.
    #[must_use]
    pub fn with(mut self, name: impl Into<String>, value: Attribute) -> Operator {
        self.attributes.insert(name.into(), value);
        self
    }

    getters! {
        int -> i64, "an integer", Attribute::Int(value) => *value;
        float -> f64, "a float", Attribute::Float(value) => *value;
        text -> &str, "a string", Attribute::Text(value) => value;
        bytes -> &[u8], "bytes", Attribute::Bytes(values) => values;
        ints -> &[i64], "a list of integers", Attribute::Ints(values) => values;
        floats -> &[f64], "a list of floats", Attribute::Floats(values) => values;
    }
}

/// Such as `the custom operator "com.example.Warp" (version 1)`.
impl fmt::Display for Operator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the custom operator {:?} (version {})", self.name, self.version)
    }
}

/// What a function is given: dense row-major tensors in the host's memory.
#[non_exhaustive]
pub struct Call<'a> {
    /// The operator, with the node's attributes.
    pub operator: &'a Operator,
    /// The node's inputs.
    pub inputs: &'a [Argument<'a>],
    /// Its outputs, with the types that the shape rule gave. The function must write every one.
    pub outputs: &'a mut [Destination<'a>],
}

/// An input of a [`Call`].
pub struct Argument<'a> {
    dtype: DType,
    shape: &'a [usize],
    bytes: &'a [u8],
}

impl<'a> Argument<'a> {
    /// The bytes must fill the shape, and be aligned for the type.
    #[doc(hidden)]
    pub fn new(dtype: DType, shape: &'a [usize], bytes: &'a [u8]) -> Self {
        Argument { dtype, shape, bytes }
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The size of each axis.
    pub fn shape(&self) -> &'a [usize] {
        self.shape
    }

    /// The bytes of the elements.
    pub fn as_bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// The elements, if `T` is their type.
    pub fn as_slice<T: Element>(&self) -> Result<&'a [T], Failure> {
        match self.bytes {
            _ if T::DTYPE != self.dtype => {
                Err(format!("an input is {}, not {}", self.dtype, T::DTYPE).into())
            }
            [] => Ok(&[]),
            bytes => bytemuck::checked::try_cast_slice(bytes).map_err(|it| it.to_string().into()),
        }
    }
}

/// An output of a [`Call`]. It starts as zeros.
pub struct Destination<'a> {
    dtype: DType,
    shape: &'a [usize],
    bytes: &'a mut [u8],
    is_written: bool,
}

impl<'a> Destination<'a> {
    /// The bytes must be zero, fill the shape, and be aligned for the type.
    #[doc(hidden)]
    pub fn new(dtype: DType, shape: &'a [usize], bytes: &'a mut [u8]) -> Self {
        Destination { dtype, shape, is_written: bytes.is_empty(), bytes }
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The size of each axis.
    pub fn shape(&self) -> &'a [usize] {
        self.shape
    }

    /// The elements to write in place, if `T` is their type.
    pub fn as_mut_slice<T: Element>(&mut self) -> Result<&mut [T], Failure> {
        if T::DTYPE != self.dtype {
            return Err(format!("an output is {}, not {}", self.dtype, T::DTYPE).into());
        }
        self.is_written = true;
        match &mut *self.bytes {
            [] => Ok(&mut []),
            bytes => {
                bytemuck::checked::try_cast_slice_mut(bytes).map_err(|it| it.to_string().into())
            }
        }
    }

    /// Copies a tensor that was computed elsewhere, if it has the type that the shape rule gave.
    pub fn set(&mut self, dtype: DType, shape: &[usize], bytes: &[u8]) -> Result<(), Failure> {
        let expected = || format!("{}{:?}", self.dtype, self.shape);
        if (dtype, shape) != (self.dtype, self.shape) {
            let rule = expected();
            return Err(format!("it gave {dtype}{shape:?} where its shape rule says {rule}").into());
        }
        if bytes.len() != self.bytes.len() {
            return Err(format!("it gave {} bytes for {}", bytes.len(), expected()).into());
        }
        if dtype == DType::Bool && bytes.iter().any(|&byte| byte > 1) {
            return Err("it gave a bool that is neither 0 nor 1".into());
        }
        self.bytes.copy_from_slice(bytes);
        self.is_written = true;
        Ok(())
    }
}

type Function = dyn Fn(&mut Call) -> Result<(), Failure> + Send + Sync;

/// The functions of custom operators, by name and version. Its clones share them.
#[derive(Clone, Default)]
pub struct Functions(BTreeMap<String, BTreeMap<u32, Arc<Function>>>);

impl Functions {
    /// Registers a function, in place of any with this name and version. Several runs may call it
    /// at once, and a call whose outputs nothing reads may be left out.
    #[must_use]
    pub fn with(
        mut self,
        name: impl Into<String>,
        version: u32,
        function: impl Fn(&mut Call) -> Result<(), Failure> + Send + Sync + 'static,
    ) -> Functions {
        self.0.entry(name.into()).or_default().insert(version, Arc::new(function));
        self
    }

    /// Says why an operator cannot be called, if it cannot.
    #[doc(hidden)]
    pub fn check(&self, operator: &Operator) -> Result<(), String> {
        self.find(operator).map(drop)
    }

    fn find(&self, operator: &Operator) -> Result<&Function, String> {
        let Some(versions) = self.0.get(&operator.name) else {
            return Err(format!("{operator} has no function: the embedder must register one"));
        };
        versions.get(&operator.version).map(Arc::as_ref).ok_or_else(|| {
            let others = Vec::from_iter(versions.keys().map(u32::to_string)).join(", ");
            format!("{operator} has no function: the registered versions are {others}")
        })
    }

    /// Calls an operator's function, or says what went wrong.
    #[doc(hidden)]
    pub fn call<'a>(
        &self,
        operator: &'a Operator,
        inputs: &'a [Argument<'a>],
        outputs: &'a mut [Destination<'a>],
    ) -> Result<(), String> {
        let function = self.find(operator)?;
        let count = outputs.len();
        let mut call = Call { operator, inputs, outputs };
        // The error's words come from the embedder's code too.
        let attempt = || function(&mut call).map_err(|failure| failure.to_string());
        let cause = match panic::catch_unwind(AssertUnwindSafe(attempt)) {
            Ok(Ok(())) => {
                let written = call.outputs.iter().take_while(|output| output.is_written).count();
                if written == count {
                    return Ok(());
                }
                format!("it did not write output {written}")
            }
            Ok(Err(cause)) => cause,
            Err(payload) => {
                let text = payload.downcast_ref::<String>().map(String::as_str);
                let text = text.or(payload.downcast_ref::<&str>().copied());
                format!("it panicked: {}", text.unwrap_or("no message"))
            }
        };
        Err(format!("{operator} failed: {cause}"))
    }

    fn entries(&self) -> impl Iterator<Item = (&String, u32, *const ())> {
        self.0.iter().flat_map(|(name, versions)| {
            versions.iter().map(move |(&version, it)| (name, version, Arc::as_ptr(it).cast()))
        })
    }
}

/// A function equals only its own clones.
impl PartialEq for Functions {
    fn eq(&self, other: &Functions) -> bool {
        self.entries().eq(other.entries())
    }
}

impl Eq for Functions {}

impl fmt::Debug for Functions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.entries().map(|(name, version, _)| (name, version))).finish()
    }
}

/// Zeroed bytes that are aligned for any element, for a tensor that a function cannot use in place.
pub struct Staged {
    words: Vec<u64>,
    len: usize,
}

impl Staged {
    /// So many bytes, unless the system refuses them.
    pub fn new(len: usize) -> Option<Staged> {
        let words = bytemuck::allocation::try_zeroed_vec(len.div_ceil(size_of::<u64>())).ok()?;
        Some(Staged { words, len })
    }

    /// Its contents.
    pub fn bytes(&mut self) -> &mut [u8] {
        &mut bytemuck::cast_slice_mut(&mut self.words)[..self.len]
    }
}

//! Element types.

use std::fmt;

use half::{bf16, f16};
use serde::{Deserialize, Serialize};

/// The family of an element type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Class {
    /// One byte, 0 or 1.
    Bool,
    /// Two's complement integers.
    Signed,
    /// Unsigned integers.
    Unsigned,
    /// Binary floating point.
    Float,
}

/// A Rust type that holds one tensor element, with the size and bits of [`Self::DTYPE`].
pub trait Element: bytemuck::NoUninit + bytemuck::CheckedBitPattern + sealed::Sealed {
    /// The element type that `Self` stands for.
    const DTYPE: DType;
}

mod sealed {
    pub trait Sealed {}
}

macro_rules! element_types {
    ($($variant:ident $rust:ident $class:ident,)*) => {
        /// The type of a tensor's elements. Artifacts store the position, so the order is fixed.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[non_exhaustive]
        pub enum DType {
            $(#[doc = concat!("`", stringify!($rust), "`")] $variant,)*
        }

        impl DType {
            /// Every element type.
            pub const ALL: &[DType] = &[$(DType::$variant),*];

            /// The name in the text form, which is also the name of the Rust type.
            pub const fn name(self) -> &'static str {
                match self { $(DType::$variant => stringify!($rust),)* }
            }

            /// Bytes per element.
            pub const fn size(self) -> usize {
                match self { $(DType::$variant => size_of::<$rust>(),)* }
            }

            /// The family that the type belongs to.
            pub const fn class(self) -> Class {
                match self { $(DType::$variant => Class::$class,)* }
            }
        }

        $(
            impl sealed::Sealed for $rust {}
            impl Element for $rust {
                const DTYPE: DType = DType::$variant;
            }
        )*
    };
}

element_types! {
    Bool bool Bool,
    I8 i8 Signed,
    I16 i16 Signed,
    I32 i32 Signed,
    I64 i64 Signed,
    U8 u8 Unsigned,
    U16 u16 Unsigned,
    U32 u32 Unsigned,
    U64 u64 Unsigned,
    F16 f16 Float,
    BF16 bf16 Float,
    F32 f32 Float,
    F64 f64 Float,
}

impl DType {
    /// The type whose [`name`](Self::name) this is.
    pub fn from_name(name: &str) -> Option<DType> {
        DType::ALL.iter().copied().find(|dtype| dtype.name() == name)
    }

    /// Whether this is a floating-point type.
    pub const fn is_float(self) -> bool {
        matches!(self.class(), Class::Float)
    }

    /// Whether this is a signed or unsigned integer type, which `bool` is not.
    pub const fn is_integer(self) -> bool {
        matches!(self.class(), Class::Signed | Class::Unsigned)
    }

    /// Whether this is a 16-bit float.
    pub const fn is_half(self) -> bool {
        matches!(self, DType::F16 | DType::BF16)
    }

    /// The least and greatest value of an integer type or of `bool`.
    pub const fn integer_range(self) -> Option<(i128, i128)> {
        let bits = 8 * self.size();
        match self.class() {
            Class::Bool => Some((0, 1)),
            Class::Signed => Some((-(1 << (bits - 1)), (1 << (bits - 1)) - 1)),
            Class::Unsigned => Some((0, (1 << bits) - 1)),
            Class::Float => None,
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

//! The pdc compiler as a library: a model goes in, native code comes out.
//!
//! [`Source::load`] imports a file, [`Source::from_onnx`] and [`Source::from_paddle`] take bytes,
//! and [`Source::new`] a program made with [`ir::Builder`]:
//!
//! ```
//! use pdc_compiler::ir::{Builder, DType, Dim, Type};
//! use pdc_compiler::runtime::Tensor;
//! use pdc_compiler::{Options, Source};
//!
//! let mut b = Builder::new();
//! let x = b.input("x", Type::new(DType::F32, [Dim::named("n")]))?;
//! let squares = b.mul(x, x)?;
//! b.output("squares", squares)?;
//!
//! let compiled = Source::new(b.finish(), &Options::default())?.compile()?;
//! let model = compiled.model()?; // or `compiled.save("squares.pdc")?`
//!
//! let x = Tensor::new([3], [1.0_f32, 2.0, 3.0])?;
//! let outputs = model.run([("x", x.view())])?;
//! assert_eq!(outputs.get::<f32>("squares")?, [1.0, 4.0, 9.0]);
//! # Ok::<(), pdc_compiler::Error>(())
//! ```
//!
//! A program that only runs compiled models needs just `pdc-runtime`, here named [`runtime`], and
//! can compile them from its [build script](build).

pub mod build;
pub mod check;
mod compiled;
mod dump;
mod error;
mod options;
mod page;
mod replace;
mod source;
mod stage;
pub mod tensors;
mod trace;
pub mod train;

pub use compiled::Compiled;
pub use dump::Dump;
pub use error::{Error, ErrorKind, Result};
pub use options::{Backend, Options};
pub use page::Page;
pub use pdc_format::ComputeCapability;
pub use pdc_passes::{NarrowedWeight, Tie, WeightFormat, autodiff};
pub use source::{ModelFormat, Source};
pub use stage::Stage;
pub use trace::Trace;
pub use {pdc_ir as ir, pdc_runtime as runtime};

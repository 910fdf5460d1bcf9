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
//!
//! # Features
//!
//! This crate only gathers the names of others. A build script needs none of its features, and
//! builds sooner with `default-features = false`.
//!
//! | Feature | On by default | What it adds |
//! |---|---|---|
//! | `cli` | yes | the `pdc` command |
//! | `generate` | yes | the module `generate`, and compiling the folder of a language model |
//! | `page` | yes | `Source::page` |
//! | `tensor-files` | yes | reading and writing files with [`tensors`] |
//! | `train` | yes | the module `train` |
//! | `llvm` | no | [`Backend::Llvm`] |
//! | `mpi` | no | training over MPI |

#[cfg(feature = "page")]
pub use pdc_driver::Page;
pub use pdc_driver::{
    Backend, Compiled, Dump, Error, ErrorKind, ModelFormat, Options, Result, Source, Stage, Trace,
    build, check, tensors,
};
pub use pdc_format::ComputeCapability;
#[cfg(feature = "generate")]
pub use pdc_generate as generate;
pub use pdc_passes::{NarrowedWeight, Tie, WeightFormat, autodiff};
#[cfg(feature = "train")]
pub use pdc_train as train;
pub use {pdc_ir as ir, pdc_runtime as runtime};

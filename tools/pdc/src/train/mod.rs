//! Training: all of `pdc-train`, which builds a [`Step`], and the [`Trainer`] that runs one.
//!
//! ```
//! use pdc_compiler::Options;
//! use pdc_compiler::ir::{DType, Dim, Tensor, Type};
//! use pdc_compiler::train::{Dataset, Fit, Loss, Model, Optimiser, Recipe, Step, Trainer};
//!
//! let model = Model::build(0, |net| {
//!     let x = net.input("x", Type::new(DType::F32, [Dim::named("batch"), 1.into()]))?;
//!     let y = net.linear("line", x, 1)?;
//!     net.output("y", y)
//! })?;
//! let step = Step::new(&model, &Recipe::new(Loss::SquaredError, Optimiser::sgd(0.1)))?;
//!
//! let x = Tensor::new(&[3, 1], &[-1.0_f32, 0.0, 1.0])?;
//! let label = Tensor::new(&[3, 1], &[1.0_f32, 3.0, 5.0])?;
//! let data = Dataset::new([("x", x), ("label", label)], 2)?.shuffled(0);
//!
//! let mut trainer = Trainer::new(step, &Options::default())?;
//! trainer.fit(Fit::new(&data, 50))?;
//! assert!(trainer.evaluate(&data)?.loss < 1e-6);
//! let program = trainer.trained()?; // to save as text, or to compile
//! # Ok::<(), pdc_compiler::Error>(())
//! ```

mod checkpoint;
mod checkpoints;
mod curve;
mod data;
mod digest;
mod examples;
mod fingerprint;
mod fit;
mod history;
#[cfg(feature = "mpi")]
mod mpi;
mod prefetch;
mod saving;
mod shuffle;
mod tables;
mod team;
mod trainer;

#[cfg(feature = "mpi")]
pub use self::mpi::Mpi;
pub use checkpoints::Checkpoints;
pub use data::{Batches, Dataset, Share, single_pass};
pub use fit::{Event, Fit};
pub use history::{Epoch, History, Metrics};
pub use pdc_train::*;
pub use team::Worker;
pub use trainer::Trainer;

//! Training with pdc.
//!
//! A [`Model`] is an imported program, or is written with the [`layers`]. A [`Recipe`] adds a loss
//! and an optimiser, and [`Step`] joins forward pass, backward pass and update into one program.
//! A [`Trainer`] compiles that, and runs it on batch after batch. A [`job`] does all of that
//! from files, as `pdc train` does.
//!
//! ```
//! use pdc_driver::Options;
//! use pdc_ir::{DType, Dim, Tensor, Type};
//! use pdc_train::{Dataset, Fit, Loss, Model, Optimiser, Recipe, Step, Trainer};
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
//! # Ok::<(), pdc_driver::Error>(())
//! ```
//!
//! The `pdc-compiler` crate has this one as its module `train`, `pdc_ir` as `ir`, and the names of
//! `pdc_driver` as its own.

mod checkpoints;
mod data;
mod digest;
mod history;
mod init;
pub mod job;
pub mod layers;
pub mod loss;
pub mod optimiser;
mod schedule;
mod step;
mod trainer;
mod workers;

pub use checkpoints::folder::Checkpoints;
pub use data::{Batches, Dataset, Share, single_pass};
pub use history::{Epoch, History, Metrics};
pub use init::Init;
pub use layers::Network;
pub use loss::Loss;
pub use optimiser::Optimiser;
pub use schedule::Schedule;
pub use step::{Model, Parameter, Recipe, Rules, Step, Table};
pub use trainer::{Event, Fit, Trainer};
pub use workers::Worker;
#[cfg(feature = "mpi")]
pub use workers::mpi::Mpi;

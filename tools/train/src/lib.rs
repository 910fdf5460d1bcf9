//! Training with pdc.
//!
//! A [`Model`] is an imported program, or is written with the [`layers`]. A [`Recipe`] adds a loss
//! and an optimiser, and [`Step`] joins forward pass, backward pass and update into one program.
//!
//! ```
//! use pdc_ir::{DType, Dim, Interpreter, Tensor, Type};
//! use pdc_train::{Loss, Model, Optimiser, Recipe, Step};
//!
//! let model = Model::build(0, |net| {
//!     let x = net.input("x", Type::new(DType::F32, [Dim::named("batch"), 1.into()]))?;
//!     let y = net.linear("line", x, 1)?;
//!     net.output("y", y)
//! })?;
//! let step = Step::new(&model, &Recipe::new(Loss::SquaredError, Optimiser::sgd(0.1)))?;
//!
//! let x = Tensor::new(&[2, 1], &[1.0f32, -1.0])?;
//! let label = Tensor::new(&[2, 1], &[5.0f32, 1.0])?;
//! let mut trainer = Interpreter::new(step.program());
//! let mut loss = f64::INFINITY;
//! for _ in 0..50 {
//!     loss = trainer.run([("x", x.clone()), ("label", label.clone())])?[0].get(0).to_f64();
//! }
//! assert!(loss < 1e-6);
//! # Ok::<(), pdc_ir::Error>(())
//! ```

mod init;
pub mod layers;
pub mod loss;
pub mod optimiser;
mod schedule;
mod step;

pub use init::Init;
pub use layers::Network;
pub use loss::Loss;
pub use optimiser::Optimiser;
pub use schedule::Schedule;
pub use step::{Model, Parameter, Recipe, Rules, Step, Table};

//! Running one model on many workers, whose sessions exchange values.
//!
//! The runtime has no transport. An embedder supplies one as a [`Communicator`], and [`replicas`]
//! gives one for the threads of a process. Between GPUs it only introduces the workers to each
//! other, and NCCL carries the values.
//!
//! ```
//! use pdc_runtime::DType;
//! use pdc_runtime::workers::{Exchange, replicas};
//!
//! std::thread::scope(|scope| {
//!     for worker in replicas(2, std::time::Duration::from_secs(60)) {
//!         scope.spawn(move || {
//!             // A model's exchanges take the same path, after `session.set_communicator(worker)`.
//!             let own = 20 + worker.rank() as i32;
//!             let sum = worker.exchange(&Exchange::AllReduce(DType::I32), &own.to_ne_bytes());
//!             assert_eq!(sum.unwrap(), 41_i32.to_ne_bytes());
//!         });
//!     }
//! });
//! ```

mod communicator;
mod replicas;
mod sum;

pub use communicator::{Communicator, Exchange};
pub use replicas::replicas;

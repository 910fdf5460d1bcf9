//! Tests the runtime through its public API, on artifacts that are put together by hand.

mod batches;
mod builder;
mod caches;
#[cfg(unix)]
mod child;
mod destinations;
#[cfg(unix)]
mod forks;
mod inputs;
mod kernels;
mod loading;
mod memory;
mod models;
mod panics;
mod profile;
mod sessions;
#[cfg(feature = "tracing")]
mod spans;
mod steps;
mod tensors;
mod threads;
mod weights;

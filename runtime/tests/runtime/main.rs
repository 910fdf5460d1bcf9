//! Tests the runtime through its public API, on artifacts that are put together by hand.

mod builder;
mod inputs;
mod kernels;
mod loading;
mod memory;
mod models;
mod profile;
mod sessions;
mod steps;
mod tensors;
mod threads;

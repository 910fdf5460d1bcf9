//! Activations, normalisations and attention.

pub mod activation;
pub mod attention;
pub mod cache;
pub mod linear_attention;
pub mod norm;
pub mod rotary;
pub mod running;

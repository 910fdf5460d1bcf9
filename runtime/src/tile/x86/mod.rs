//! AVX2 and AVX-512, each with or without VNNI.
//!
//! VNNI is in assembly, so that the kernels need not be compiled both with and without it.

mod avx2;
mod avx512;

pub(super) use avx2::Avx2;
pub(super) use avx512::Avx512;

//! tamis's kernels on the CPU or a GPU: products with GGUF weights, sorting, top-k and sampling.
//!
//! A [`Context`] is a device, and a [`Matrix`] is memory on it. An operation is a method of the context that
//! writes to matrices which the caller has made, so a loop need not allocate. The outputs' shapes and types say
//! what is wanted, such as a top-k's k. A GPU's work is queued on the default stream, and
//! [`Matrix::to_vec`] waits for it.
//!
//! For streams, CUDA graphs, models and the other options, pass [`Context::as_raw`] and [`Matrix::as_raw`] to
//! [`sys`].
#![warn(missing_docs)]

mod context;
mod gguf;
mod matrix;
mod operations;

pub use context::{Context, Device, Error, Result};
pub use gguf::Gguf;
pub use matrix::{Bf16, Element, Matrix, Type, F16};
pub use operations::{Order, Sampling};
pub use tamis_sys as sys;

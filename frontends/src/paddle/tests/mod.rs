//! Tests that write Paddle models, import them, and run them on the interpreter.
//!
//! Expected values are worked out from each operator's formula. `tests/oracle` compares many more
//! cases with Paddle itself.

mod control;
mod files;
mod operators;
mod script;
mod sequences;
mod support;
mod table;
mod training;
mod write_desc;
mod write_pir;

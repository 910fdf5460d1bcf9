//! The dataflow graph of pdc, with its builder, text form, verifier and interpreter.

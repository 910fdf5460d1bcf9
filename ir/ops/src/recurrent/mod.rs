//! Operators that take one step for each element of a sequence.

pub mod rnn;
pub mod viterbi;

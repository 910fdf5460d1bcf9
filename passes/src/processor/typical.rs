//! Guesses at sizes that only a run will know. They guide choices that affect speed or memory, and
//! a program is correct at any size.

use pdc_ir::Dim;

/// The height or width of an image.
pub(crate) const IMAGE_SIDE: i64 = 224;

/// The length of a sequence. Many are short.
pub(crate) const SEQUENCE_LENGTH: i64 = 32;

/// The batch of a model whose weights are constant.
pub(crate) const BATCH: i64 = 1;

/// The batch of a model that is being trained.
pub(crate) const TRAINING_BATCH: i64 = 16;

/// The depth of a matrix product: the length of each of its sums.
pub const PRODUCT_DEPTH: i64 = 2048;

/// Any symbol, when a GPU's work is divided among threads.
const SYMBOL_IN_WORK: i64 = 32;

/// Any symbol, when buffers are compared by size.
const SYMBOL_IN_MEMORY: i64 = 64;

/// A guess at a size, for dividing a GPU's work. It is 1 to 2^30.
pub fn size(size: Dim) -> i64 {
    const HUGE: i64 = 1 << 30;
    with_symbols_near(size, SYMBOL_IN_WORK).unwrap_or(HUGE).clamp(1, HUGE)
}

/// A size when each symbol is 1, as a batch often is.
pub(crate) fn small(size: Dim) -> Option<i64> {
    with_symbols_near(size, BATCH)
}

/// A guess at the size of a buffer, or `None` if that overflows.
pub(crate) fn bytes(bytes: Dim) -> Option<i64> {
    with_symbols_near(bytes, SYMBOL_IN_MEMORY)
}

/// The value of a dim when each symbol is as near to `guess` as its range allows.
fn with_symbols_near(dim: Dim, guess: i64) -> Option<i64> {
    dim.evaluate(&|symbol| {
        let (least, greatest) = symbol.range();
        Some(guess.max(least).min(greatest))
    })
}

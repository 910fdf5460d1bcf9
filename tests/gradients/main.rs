//! Differentiation: each rule, the conventions at kinks, what it costs, and its errors.

mod attention;
mod checker;
mod conventions;
mod cost;
mod imported;
mod random;
mod recompute;
mod requests;
mod rules;
mod snapshot;
#[path = "../support/mod.rs"]
mod support;

use fastrand::Rng;
use pdc_compiler::autodiff::{Options, Request, check, differentiate, weighted_sum};
use pdc_compiler::ir::{Program, Tensor};
use support::Feed;

/// The loss and the gradients of all of a program's float inputs, for a weighted sum of its outputs.
fn gradients_of(program: &Program, options: &Options) -> Program {
    differentiate(&weighted_sum(program).unwrap(), &Request::default(), options).unwrap()
}

/// Inputs whose floats are unlikely to tie, or to sit on a kink. Flags are as given.
fn generic_feed(program: &Program, sizes: &[(&str, usize)], flag: bool) -> Feed {
    let mut random = Rng::with_seed(1);
    let mut feed = support::feed(program, sizes);
    for (_, tensor) in &mut feed {
        let dtype = tensor.dtype();
        *tensor = Tensor::from_fn(dtype, tensor.shape(), |at| match dtype {
            _ if dtype.is_float() => (3.0 * random.f64() - 1.5).into(),
            // They repeat, and some count from the end.
            _ if dtype.is_integer() => [1, -1, 3, 1, 0][at % 5].into(),
            _ => flag.into(),
        });
    }
    feed
}

/// Expects finite differences to confirm the gradients. Returns how many elements were compared.
fn assert_checks(name: &str, program: &Program, feed: &Feed) -> usize {
    let comparisons = check(program, feed, 10).unwrap_or_else(|error| panic!("{name}\n{error}"));
    for comparison in &comparisons {
        let is_right = comparison.disagreement.is_none() && comparison.skipped == 0;
        assert!(is_right, "{name}\n{comparison:?}");
    }
    comparisons.iter().map(|comparison| comparison.agreed).sum()
}

//! Recomputation: the same numbers from less memory, for a bounded amount of work.

use pdc_compiler::autodiff::Options;

use crate::support::{assert_agrees, networks};
use crate::{generic_feed, gradients_of};

#[test]
fn compiled_networks_have_the_interpreters_gradients() {
    let sizes = [("batch", 2), ("seq", 5), ("height", 9), ("width", 12)];
    let network = networks::transformer(2, 16);
    let gradients = gradients_of(&network, &Options { recompute: true });
    assert_agrees("transformer", &gradients, &[generic_feed(&network, &sizes, true)]);
}

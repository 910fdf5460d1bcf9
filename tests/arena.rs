//! How tightly the memory plan packs whole networks, at sizes that it did not know.

mod support;

use pdc_compiler::Options;
use pdc_compiler::ir::Program;

use support::{Arguments, assert_agrees, compile, feed, networks};

fn assert_tight(program: &Program, bindings: &[Vec<(&str, usize)>]) {
    let mut session = compile(program, &Options::default()).unwrap().session();
    for sizes in bindings {
        let arguments = Arguments::new(&feed(program, sizes));
        let memory = session.profile(arguments.views()).unwrap().memory;
        assert!(10 * memory.arena_bytes <= 11 * memory.peak_live_bytes, "{sizes:?}: {memory:?}");
        assert!(2 * memory.arena_bytes < memory.unshared_bytes, "{sizes:?}: {memory:?}");
    }
}

#[test]
fn a_transformer_fits_a_tenth_above_its_live_bytes() {
    let program = networks::transformer(4, 64);
    let sizes = [(1, 5), (1, 128), (8, 33), (2, 512)];
    let bindings = sizes.map(|(batch, seq)| vec![("batch", batch), ("seq", seq)]);
    assert_tight(&program, &bindings);
    assert_agrees("a transformer", &program, &[feed(&program, &bindings[0])]);
}

#[test]
fn a_resnet_fits_a_tenth_above_its_live_bytes() {
    let program = networks::resnet();
    let sizes = [(1, 17, 20), (1, 224, 224), (4, 64, 64), (2, 97, 160)];
    let bindings = sizes.map(|(batch, h, w)| vec![("batch", batch), ("height", h), ("width", w)]);
    assert_tight(&program, &bindings);
    assert_agrees("a resnet", &program, &[feed(&program, &bindings[0])]);
}

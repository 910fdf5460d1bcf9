//! Whole networks on the emulated GPU, and the traffic of a product.

use crate::harness::{cuda, folder_with, product};
use crate::support::{compile, difference, feed, networks, run};
use pdc_compiler::Options;
use pdc_compiler::ir::Interpreter;

#[test]
#[ignore = "needs tests/cuda/emulate"]
fn networks_agree_with_the_interpreter() {
    for (program, sizes) in [
        (networks::transformer(1, 32), &[("batch", 2), ("seq", 37)][..]),
        (networks::resnet(), &[("batch", 1), ("height", 19), ("width", 16)]),
    ] {
        let inputs = feed(&program, sizes);
        let expected = Interpreter::new(&program).run(inputs.clone()).unwrap();
        let found = run(&mut compile(&program, &cuda()).unwrap().session(), &inputs).unwrap();
        assert_eq!(difference(&found[0], &expected[0], 1e-5), None);
    }
}

#[test]
#[ignore = "needs tests/cuda/emulate"]
fn a_product_loads_at_most_a_thirty_second_of_what_a_naive_one_does() {
    const SIZE: usize = 512;
    let program = product("f32", SIZE);
    let inputs = feed(&program, &[]);
    let folder = folder_with(&program, &inputs);
    let arguments = "run model.pdir --inputs feed.npz --output y.npz --backend cuda";
    folder.succeed_with(&[("PDC_EMULATE_LOG", "log")], arguments);

    // Sums of quarters are exact in any order, and the interpreter would take minutes.
    let expected = run(&mut compile(&program, &Options::default()).unwrap().session(), &inputs);
    assert_eq!(difference(&folder.load("y.npz")[0].1, &expected.unwrap()[0], 0.0), None);

    let log = String::from_utf8(folder.read("log")).unwrap();
    let last_word = |line: &str| line.rsplit(' ').next().unwrap().parse::<usize>().unwrap();
    // Elements, and not instructions, so that wide loads earn nothing.
    let loaded = log.lines().map(last_word).sum::<usize>() / size_of::<f32>();
    let least = 2 * SIZE.pow(2);
    let naive = 2 * SIZE.pow(3);
    println!("{log}It loads 1/{} as many elements as a naive kernel.", naive / loaded);
    assert!((least..=naive / 32).contains(&loaded), "{log}");
}

//! Launches that overlap, and blocks that work together.

use std::thread;

use pdc_compiler::Source;
use pdc_compiler::ir::{Interpreter, Tensor};
use pdc_compiler::runtime::Error;
use pdc_format::Artifact;

use crate::harness::{counting, cuda, folder_with, product};
use crate::sessions::chain;
use crate::support::{compile, difference, feed, parse, run};

#[test]
#[ignore = "needs tests/cuda/emulate"]
fn all_launches_but_the_first_start_early_unless_the_code_is_for_an_earlier_gpu() {
    let program = chain();
    let inputs = feed(&program, &[("n", 4)]);
    let expected = Interpreter::new(&program).run(inputs.clone()).unwrap();
    for (architecture, can_overlap) in [("sm_90", true), ("sm_80", false)] {
        let options = cuda().with_architecture(architecture.parse().unwrap());
        let mut session = compile(&program, &options).unwrap().session();
        let names = [c"cuLaunchKernelEx", c"cuGraphLaunch", c"early starts"];
        let mut check = || assert_eq!(run(&mut session, &inputs).unwrap(), expected);
        // The first run pins the memory for transfers, so it is like no other.
        let [_, in_stream, in_graph] = [(); 3].map(|()| counting(names, &mut check));
        let launches = in_stream[0];
        let early = if can_overlap { launches - 1 } else { 0 };
        assert!(launches >= 4, "{launches}");
        assert_eq!([in_stream, in_graph], [[launches, 0, early], [0, 1, early]], "{architecture}");
    }
}

#[test]
#[ignore = "needs tests/cuda/emulate"]
fn a_product_starts_early_only_on_tensor_cores() {
    for (dtype, starts_early) in [("f16", true), ("f32", false)] {
        let bytes = Source::new(product(dtype, 64), &cuda()).unwrap().compile().unwrap().to_bytes();
        let kernels = Artifact::parse(&bytes).unwrap().levels()[0].manifest().unwrap().kernels;
        assert_eq!(Vec::from_iter(kernels.iter().map(|it| it.starts_early)), [starts_early]);
    }
}

/// The stand-in driver refuses an overlap that the GPU or the driver does not have.
#[test]
#[ignore = "needs tests/cuda/emulate"]
fn graphs_do_without_overlap_on_an_earlier_gpu_or_driver() {
    let folder = folder_with(&chain(), &feed(&chain(), &[("n", 4)]));
    let bench = "bench model.pdir --inputs feed.npz --seconds 0 --profile --backend cuda";
    for variable in [("PDC_EMULATE_DRIVER", "12020"), ("PDC_EMULATE_ARCH", "80")] {
        folder.succeed_with(&[variable], bench);
    }
}

#[test]
#[ignore = "needs tests/cuda/emulate"]
fn split_products_stay_right_after_failures_and_beside_other_sessions() {
    // So few results with so long a depth are split between blocks.
    let program = parse(
        r#"%table = input "table" : f16[8, 2048]
        %rows = input "rows" : i64[8]
        %b = input "b" : f16[2048, 16]
        %a = gather %table, %rows, axis=0
        %y = matmul %a, %b
        output "y", %y"#,
    );
    let with_rows = |row: i64| {
        let mut inputs = feed(&program, &[]);
        inputs[1].1 = Tensor::vector(&[0, 1, 2, 3, 4, 5, 6, row]);
        inputs
    };
    let good = with_rows(7);
    let bad = with_rows(8);
    let expected = Interpreter::new(&program).run(good.clone()).unwrap();
    let model = compile(&program, &cuda()).unwrap();
    let mut first = Vec::new();
    let [split] = counting([c"launches with scratch"], || {
        first = run(&mut model.session(), &good).unwrap();
    });
    assert_eq!(split, 1);
    assert_eq!(difference(&first[0], &expected[0], 2e-2), None);
    thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| {
                let mut session = model.session();
                assert!(matches!(run(&mut session, &bad), Err(Error::Fault { .. })));
                assert_eq!(run(&mut session, &good).unwrap(), first);
                session.cancel_handle().cancel();
                assert!(matches!(run(&mut session, &good), Err(Error::Cancelled)));
                assert_eq!(run(&mut session, &good).unwrap(), first);
            });
        }
    });
}

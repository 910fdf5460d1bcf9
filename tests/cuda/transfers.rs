//! Copies to and from the GPU: small ones by a kernel, and the others by its copy engines.

use pdc_compiler::ir::Tensor;
use pdc_compiler::runtime::{Error, TensorView};

use crate::harness::{counting, on_gpu};
use crate::support::{parse, run};

const COPIES: [&std::ffi::CStr; 3] =
    [c"cuMemcpyHtoDAsync_v2", c"cuMemcpyDtoHAsync_v2", c"transfers"];

#[test]
#[ignore = "needs tests/cuda/emulate"]
fn every_length_arrives_whole_and_only_long_ones_take_a_copy_engine() {
    let program = parse(
        r#"%x = input "x" : u8[n]
        %y = add %x, %x
        output "y", %y"#,
    );
    let mut session = on_gpu(&program).with_threads(2).session();
    let mut copies = |length: usize| {
        let x = Vec::from_iter((0..length).map(|at| ((at + length) % 101) as u8));
        let inputs = vec![("x".into(), Tensor::vector(&x))];
        counting(COPIES, || {
            let y = run(&mut session, &inputs).unwrap()[0].to_vec::<u8>().unwrap();
            assert!(y.into_iter().eq(x.iter().map(|x| 2 * x)), "{length}");
        })
    };
    // The first runs pin the memory.
    for _ in 0..3 {
        assert_eq!(copies((1 << 20) + 3), [3, 3, 0]);
    }
    for length in [1, 15, 16, 17, 4095, 4096, 4097, 4111, 9000, 256 << 10] {
        assert_eq!(copies(length), [0, 0, 2], "{length}");
    }
    assert_eq!(copies(0), [0; 3]);
}

#[test]
#[ignore = "needs tests/cuda/emulate"]
fn a_repeated_run_is_one_graph_with_its_inputs_outputs_and_checks() {
    let mut text = String::from("%at = input \"at\" : i64[1]\n");
    for name in ["a", "b", "c", "d", "e"] {
        text += &format!(
            r#"%{name} = input "{name}" : i32[3]
            %picked_{name} = gather %{name}, %at, axis=0
            output "picked_{name}", %picked_{name}
            "#
        );
    }
    let mut session = on_gpu(&parse(&text)).session();
    let mut pick = |at: i64, first: i32| {
        let tables =
            (first..).step_by(10).map(|start| Tensor::vector(&[start, start + 1, start + 2]));
        let mut inputs =
            Vec::from_iter(["a", "b", "c", "d", "e"].map(String::from).into_iter().zip(tables));
        inputs.push(("at".into(), Tensor::vector(&[at])));
        let outputs = run(&mut session, &inputs)?;
        Ok::<_, Error>(Vec::from_iter(outputs.iter().map(|it| it.to_vec::<i32>().unwrap()[0])))
    };
    for _ in 0..3 {
        pick(0, 0).unwrap();
    }
    let [first, second, third] = COPIES;
    let names = [first, second, third, c"cuLaunchKernelEx", c"cuGraphLaunch"];
    let calls = counting(names, || assert_eq!(pick(2, 100).unwrap(), [102, 112, 122, 132, 142]));
    // Six inputs, and five outputs with the status, are two launches each.
    assert_eq!(calls, [0, 0, 4, 0, 1]);
    assert!(matches!(pick(3, 0), Err(Error::Fault { .. })));
    assert_eq!(pick(1, 0).unwrap(), [1, 11, 21, 31, 41]);
}

#[test]
#[ignore = "needs tests/cuda/emulate"]
fn copies_that_touch_the_same_bytes_keep_their_order() {
    let program = parse(
        r#"%x = input "x" : i32[2]
        %total = state "total", initial=[0, 0] : i32[2]
        %sum = add %total, %x
        update %total, %sum"#,
    );
    let mut session = on_gpu(&program).session();
    run(&mut session, &vec![("x".into(), Tensor::vector(&[1, 2]))]).unwrap();
    for value in [[3, 4], [5, 6]] {
        session.set_state("total", TensorView::new(&[2], &value).unwrap()).unwrap();
    }
    assert_eq!(session.state("total").unwrap().as_slice::<i32>().unwrap(), [5, 6]);
}

//! What a run asks of the driver: uploads, streams, graphs, waits and memory.

use std::thread;

use pdc_compiler::ir::{DType, Interpreter, Program, Tensor};
use pdc_compiler::runtime::Error;

use crate::harness::{count, counting, on_gpu};
use crate::support::{Arguments, Feed, difference, feed, parse, run};

/// Four kernels, since nothing fuses across a scan.
pub fn chain() -> Program {
    parse(
        r#"%x = input "x" : i32[n, 3]
        %weights = constant [1, 2, 3] : i32[1, 3]
        %spread = broadcast %weights : i32[n, 3]
        %scaled = mul %x, %spread
        %a = scan %scaled, sum, axis=0
        %b = scan %a, sum, axis=1
        %c = scan %b, max, axis=0
        %y = scan %c, sum, axis=1
        output "y", %y"#,
    )
}

fn interpret(program: &Program, inputs: &Feed) -> Vec<Tensor> {
    Interpreter::new(program).run(inputs.clone()).unwrap()
}

#[test]
#[ignore = "needs tests/cuda/emulate"]
fn sessions_share_one_copy_of_the_weights_and_have_a_stream_each() {
    let model = on_gpu(&chain());
    let inputs = feed(&chain(), &[("n", 4)]);
    let names = [c"cuModuleLoadData", c"cuMemcpyHtoDAsync_v2", c"cuStreamCreate"];
    let in_new_session = || drop(run(&mut model.session(), &inputs).unwrap());
    assert_eq!(counting(names, in_new_session), [2, 2, 2]);
    assert_eq!(counting(names, in_new_session), [0, 1, 1]);
}

#[test]
#[ignore = "needs tests/cuda/emulate"]
fn a_repeated_shape_is_one_graph_launch_and_one_wait() {
    let program = chain();
    let mut session = on_gpu(&program).session();
    let mut step = |size| {
        let inputs = feed(&program, &[("n", size)]);
        let names =
            [c"cuLaunchKernelEx", c"cuGraphLaunch", c"cuStreamSynchronize", c"cuMemAlloc_v2"];
        counting(names, || {
            assert_eq!(run(&mut session, &inputs).unwrap(), interpret(&program, &inputs))
        })
    };
    for size in [9, 9, 5, 5] {
        step(size);
    }
    assert_eq!([9, 5, 9].map(&mut step), [[0, 1, 1, 0]; 3]);
    let [launches, rest @ ..] = step(7);
    assert!(launches >= 4 && rest == [0, 1, 0], "{launches} {rest:?}");
    // Every buffer moves, and no graph may still use the old ones.
    for size in [100, 9, 9, 9] {
        step(size);
    }
}

#[test]
#[ignore = "needs tests/cuda/emulate"]
fn control_flow_waits_only_for_conditions_that_the_device_computes() {
    let program = parse(
        r#"%start = input "start" : bool[]
        %count = input "count" : i64[]
        %left = while %start, %count : i64[] {
          %before = parameter : i64[]
          %one = constant 1 : i64[]
          %after = sub %before, %one
          %proceed = less_equal %one, %after
          yield %proceed, %after
        }
        output "left", %left"#,
    );
    let mut session = on_gpu(&program).session();
    let mut waits = |start: bool, count: i64| {
        let inputs = vec![
            ("start".into(), Tensor::scalar(DType::Bool, start)),
            ("count".into(), Tensor::scalar(DType::I64, count)),
        ];
        let check =
            || assert_eq!(run(&mut session, &inputs).unwrap(), interpret(&program, &inputs));
        counting([c"cuStreamSynchronize"], check)[0]
    };
    waits(true, 3);
    let never = waits(false, 5);
    let five = waits(true, 5);
    let nine = waits(true, 9);
    assert!(never <= 2 && nine - five == 4, "{never} {five} {nine}");
}

#[test]
#[ignore = "needs tests/cuda/emulate"]
fn threads_run_one_model_at_once() {
    let program = chain();
    let model = on_gpu(&chain());
    thread::scope(|scope| {
        for size in 1..=4 {
            let inputs = feed(&program, &[("n", size)]);
            let model = &model;
            let expected = interpret(&program, &inputs)[0].to_vec::<i32>().unwrap();
            scope.spawn(move || {
                for _ in 0..20 {
                    let outputs = model.run(Arguments::new(&inputs).views()).unwrap();
                    assert_eq!(outputs.get::<i32>("y").unwrap(), expected);
                }
            });
        }
    });
}

#[test]
#[ignore = "needs tests/cuda/emulate"]
fn states_stay_on_the_device_until_they_are_read() {
    let program = parse(
        r#"%x = input "x" : f32[2]
        %total = state "total", initial=[0, 0] : f32[2]
        %scale = state "scale", initial=[1, 3] : f32[2]
        %sum = add %total, %x
        %grown = mul %scale, %x
        update %total, %sum
        update %scale, %grown"#,
    );
    let inputs = vec![("x".into(), Tensor::vector(&[2.0_f32, 0.5]))];
    let mut session = on_gpu(&program).session();
    for _ in 0..2 {
        let mut step = || drop(run(&mut session, &inputs).unwrap());
        assert_eq!(counting([c"cuMemcpyDtoHAsync_v2"], &mut step), [0]);
        // The one transfer of a run brings its input.
        for _ in 0..2 {
            assert_eq!(counting([c"cuMemcpyDtoHAsync_v2", c"transfers"], &mut step), [0, 1]);
        }
        let read = |name| session.state(name).unwrap().as_slice::<f32>().unwrap().to_vec();
        assert_eq!(["total", "scale"].map(read), [[6.0, 1.5], [8.0, 0.375]]);
        session.reset();
    }
    let given = Arguments::new(&inputs);
    session.set_state("total", given.views().next().unwrap().1).unwrap();
    run(&mut session, &inputs).unwrap();
    assert_eq!(session.state("total").unwrap().as_slice::<f32>().unwrap(), [4.0, 1.0]);
}

#[test]
#[ignore = "needs tests/cuda/emulate"]
fn a_session_survives_running_out_of_memory_and_frees_all_that_it_took() {
    let program = parse(
        r#"%empty = input "empty" : f32[n, 0]
        %y = iota axis=1 : i64[n, n]
        output "y", %y"#,
    );
    let small = feed(&program, &[("n", 9)]);
    let huge = feed(&program, &[("n", 1 << 20)]);
    let held = count(c"device bytes");
    let mut session = on_gpu(&program).session();
    for _ in 0..2 {
        let error = run(&mut session, &huge).unwrap_err();
        assert!(matches!(error, Error::OutOfGpuMemory { .. }), "{error}");
        let found = run(&mut session, &small).unwrap();
        assert_eq!(difference(&found[0], &interpret(&program, &small)[0], 0.0), None);
    }
    assert!(count(c"device bytes") > held);
    drop(session);
    assert_eq!(count(c"device bytes"), held);
}

#[test]
#[ignore = "needs tests/cuda/emulate"]
fn tensors_larger_than_the_pinned_memory_pass_through_it_in_pieces() {
    const LENGTH: usize = 5_000_001;
    let program = parse(
        r#"%x = input "x" : i64[n]
        %y = neg %x
        output "y", %y"#,
    );
    let x: Vec<i64> = (0..LENGTH as i64).collect();
    let inputs = vec![("x".into(), Tensor::vector(&x))];
    let y = run(&mut on_gpu(&program).session(), &inputs).unwrap()[0].to_vec::<i64>().unwrap();
    assert!(y.into_iter().eq(x.into_iter().map(|x| -x)));
}

#[test]
#[cfg(unix)]
#[ignore = "needs tests/cuda/emulate"]
fn the_child_of_a_fork_is_refused_the_gpu_and_can_drop_what_it_inherited() {
    let model = on_gpu(&chain());
    let inputs = feed(&chain(), &[("n", 4)]);
    let mut session = model.session();
    let expected = run(&mut session, &inputs).unwrap();
    let mut inherited = Some((model, session));
    assert!(crate::child::succeeds_in_child(|| {
        let (model, session) = inherited.take().unwrap();
        for mut session in [session, model.session()] {
            let error = run(&mut session, &inputs).unwrap_err().to_string();
            assert!(error.ends_with("fork first"), "{error}");
        }
    }));
    assert_eq!(run(&mut inherited.unwrap().1, &inputs).unwrap(), expected);
}

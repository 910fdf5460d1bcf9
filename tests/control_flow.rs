//! Runs that fail, loop or are stopped, in generated code.

mod support;

use std::thread;

use pdc_compiler::ir::{DType, Program, Tensor};
use pdc_compiler::runtime::{Error, FaultKind};

use support::{Arguments, Feed, assert_agrees, base, compile, extremes, feed, parse, run};

/// Long enough for a bad element to be in a vector, in the scalar tail, or in another's task.
const LENGTH: usize = 50_001;
const PLACES: [usize; 4] = [0, 5, LENGTH / 2, LENGTH - 1];

/// Checks that one `bad` number among ones fails the run, and that the session goes on working.
fn assert_faults(statements: &str, bad: i64, kind: FaultKind, message: &str) {
    let program = parse(&format!(
        r#"%table = input "table" : i64[rows]
        %numbers = input "numbers" : i64[n]
        {statements}
        %y = neg %result @ Neg "bystander"
        output "y", %y"#
    ));
    let with_bad_at = |place: usize| {
        let numbers = (0..LENGTH).map(|at| if at == place { bad } else { 1 });
        let mut inputs = feed(&program, &[("rows", 3), ("n", 0)]);
        inputs[1].1 = Tensor::vector(&numbers.collect::<Vec<i64>>());
        inputs
    };
    for options in extremes() {
        let mut session = compile(&program, &options).unwrap().with_threads(3).session();
        let good = run(&mut session, &with_bad_at(LENGTH)).unwrap();
        for place in PLACES {
            let error = run(&mut session, &with_bad_at(place)).unwrap_err();
            assert!(matches!(error, Error::Fault { kind: found, .. } if found == kind), "{error}");
            let text = error.to_string();
            assert!(text.contains(message), "{statements}: {text}");
            assert!(text.ends_with("in Op \"culprit\""), "{statements}: {text}");
        }
        assert_eq!(run(&mut session, &with_bad_at(LENGTH)).unwrap(), good);
    }
}

#[test]
fn an_index_out_of_range_names_its_node() {
    let cases = [
        r#"%result = gather %table, %numbers, axis=0 @ Op "culprit""#,
        r#"%result = scatter %table, %numbers, %numbers, axis=0 @ Op "culprit""#,
        r#"%result = wrap_index %numbers, size=rows @ Op "culprit""#,
        r#"%picked = gather %table, %numbers, axis=0 @ Op "culprit"
        %result = reduce %picked, sum, axes=[0] @ ReduceSum "total""#,
    ];
    for statements in cases {
        for bad in [3, -4, i64::MAX, i64::MIN] {
            assert_faults(statements, bad, FaultKind::IndexOutOfRange, &format!("index {bad}"));
        }
    }
}

#[test]
fn an_integer_division_by_zero_names_its_node() {
    for (op, dtype) in [("div", "i64"), ("rem", "i64"), ("div", "i32"), ("rem", "u8")] {
        let statements = format!(
            r#"%divisors = cast %numbers : {dtype}[n]
            %dividends = add %divisors, %divisors
            %result = {op} %dividends, %divisors @ Op "culprit""#
        );
        assert_faults(&statements, 0, FaultKind::DivisionByZero, "zero");
    }
}

#[test]
fn a_tensor_that_is_too_large_names_its_node() {
    let endings = [
        r#"output "y", %large"#,
        r#"%total = reduce %large, max, axes=[0, 1] @ ReduceMax "bystander"
        output "y", %total"#,
    ];
    let cases = [
        (1 << 32, usize::MAX, "overflows 64 bits"),
        (1 << 28, usize::MAX, "out of memory"),
        (1 << 10, 1 << 20, "its limit is"),
    ];
    for ending in endings {
        let program = parse(&format!(
            r#"%empty = input "empty" : f32[n, 0]
            %x = input "x" : f32[1, 1]
            %small = scan %x, sum, axis=0 @ CumSum "bystander"
            %spread = broadcast %small : f32[n, n] @ Op "culprit"
            %large = scan %spread, sum, axis=0 @ Op "culprit"
            {ending}"#
        ));
        for options in extremes() {
            let model = compile(&program, &options).unwrap();
            for (size, limit, cause) in cases {
                let mut session = model.session();
                session.set_memory_limit(limit);
                let error = run(&mut session, &feed(&program, &[("n", size)])).unwrap_err();
                let text = error.to_string();
                assert!(text.contains(cause) && text.ends_with("in Op \"culprit\""), "{text}");
            }
        }
    }
}

#[test]
fn a_fault_in_a_branch_needs_the_branch_to_run() {
    let program = parse(
        r#"%x = input "x" : i32[]
        %zero = constant 0 : i32[]
        %is_zero = equal %x, %zero
        %y = if %is_zero, %x : i32[] {
          %same = parameter : i32[]
          yield %same
        } else {
          %divisor = parameter : i32[]
          %twelve = constant 12 : i32[]
          %quotient = div %twelve, %divisor
          yield %quotient
        }
        output "y", %y"#,
    );
    let feeds = [0, 4].map(|x| vec![("x".into(), Tensor::scalar(DType::I32, x))]);
    assert_agrees("a guarded division", &program, &feeds);
}

/// Appends `row` to a list until the count is 0, which a negative count never is.
fn appending() -> Program {
    parse(
        r#"%count = input "count" : i64[]
        %row = input "row" : f32[1, width]
        %yes = constant true : bool[]
        %left, %list = while %yes, %count, %row, %row : i64[], f32[length, width] {
          %before = parameter : i64[]
          %so_far = parameter : f32[length, width]
          %item = parameter : f32[1, width]
          %one = constant 1 : i64[]
          %after = sub %before, %one
          %zero = constant 0 : i64[]
          %done = equal %after, %zero
          %proceed = not %done
          %negated = neg %item
          %longer = concat %so_far, %negated, axis=0 @ Concat "append"
          yield %proceed, %after, %longer
        }
        output "list", %list"#,
    )
}

fn appends(count: i64, width: usize) -> Feed {
    let mut inputs = feed(&appending(), &[("width", width)]);
    inputs[0].1 = Tensor::scalar(DType::I64, count);
    inputs
}

#[test]
fn an_endless_loop_is_cancelled() {
    let mut session = compile(&appending(), &base()).unwrap().session();
    let handle = session.cancel_handle();
    let outcome = thread::scope(|scope| {
        let running = scope.spawn(|| run(&mut session, &appends(-1, 0)));
        // The outcome is the same whenever the request comes. This lets the loop begin.
        thread::sleep(std::time::Duration::from_millis(100));
        handle.cancel();
        running.join().unwrap()
    });
    assert!(matches!(outcome, Err(Error::Cancelled)), "{outcome:?}");
    assert_eq!(run(&mut session, &appends(2, 3)).unwrap()[0].shape(), [3, 3]);
}

#[test]
fn a_list_that_grows_for_ever_meets_the_memory_limit() {
    const LIMIT: usize = 1 << 20;
    for options in extremes() {
        let model = compile(&appending(), &options).unwrap().with_memory_limit(LIMIT);
        let mut session = model.session();
        let error = run(&mut session, &appends(-1, 1000)).unwrap_err();
        assert!(matches!(error, Error::MemoryLimit { limit: LIMIT, .. }), "{error}");
        assert_eq!(run(&mut session, &appends(2, 1000)).unwrap()[0].shape(), [3, 1000]);
    }
}

#[test]
fn a_loop_appends_in_place() {
    const COUNT: u64 = 1000;
    const WIDTH: u64 = 64;
    let program = appending();
    let inputs = appends(COUNT as i64, WIDTH as usize);
    assert_agrees("appending", &program, &[appends(9, 5), appends(1, 0), appends(40, 17)]);

    let mut session = compile(&program, &base()).unwrap().session();
    let profile = session.profile(Arguments::new(&inputs).views()).unwrap();
    let is_append = |origins: &[String]| origins.iter().any(|origin| origin.contains("append"));
    let launches = profile.launches.iter().filter(|launch| is_append(&launch.origins));
    // One launch writes each new row, and none copies the old ones.
    assert_eq!(launches.map(|launch| launch.calls).sum::<u64>(), COUNT);
    let list_bytes = (COUNT + 1) * WIDTH * 4;
    assert!(profile.memory.slot_bytes < list_bytes * 11 / 10, "{:?}", profile.memory);
}

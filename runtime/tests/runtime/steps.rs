//! Each step of a plan, and each way in which it can fail.

use pdc_format::{Arithmetic, Axis, DType, FaultKind, Import, Place, PlanStep, Relation};
use pdc_runtime::Tensor;

use crate::builder::{Builder, symbolic};
use crate::kernels;
use crate::models::{lookup, outcome, run, scalar, squares, times_33, vector};

const OVERFLOW: &str = "a tensor is too large: its size overflows 64 bits";

#[test]
fn compute() {
    let cases = [
        (Arithmetic::Add, 7, -2, Some(5)),
        (Arithmetic::Mul, 7, -2, Some(-14)),
        (Arithmetic::FloorDiv, 7, -2, Some(-4)),
        (Arithmetic::Add, i64::MAX, 1, None),
        (Arithmetic::Mul, 1 << 32, 1 << 31, None),
    ];
    for (op, left, right, expected) in cases {
        let mut builder = Builder::new();
        let operands = (builder.scalar_input("x"), builder.register(right));
        let result = builder.compute(op, operands.0, operands.1);
        builder.report(&[result]);
        let expected = expected.map(|value| vec![value]).ok_or(OVERFLOW.into());
        assert_eq!(run(&builder.load(), &scalar(left)), expected, "{op:?}");
    }
}

#[test]
fn require_names_the_symbols_and_the_node() {
    let mut builder = Builder::new();
    let seq = builder.scalar_input("x");
    builder.require_at_most("seq", seq, 512);
    builder.report(&[seq]);
    let model = builder.load();
    let message = "seq must be at most 512 (seq = 600)\n  in Slice \"/positions\"";
    assert_eq!(run(&model, &scalar(600)), Err(message.into()));
    assert_eq!(run(&model, &scalar(512)), Ok(vec![512]));
}

#[test]
fn require_with_any_number_of_symbols() {
    for (count, message) in [(0, "sizes differ"), (2, "sizes differ (a = 1, b = 2)")] {
        let mut builder = Builder::new();
        let [left, right] = [1, 2].map(|value| builder.register(value));
        builder.push(PlanStep::Require {
            left,
            relation: Relation::Equal,
            right,
            message: "sizes differ".into(),
            symbols: [("a".into(), left), ("b".into(), right)][..count].to_vec(),
            origin: String::new(),
        });
        assert_eq!(outcome(builder.load().run([])), Err(message.into()));
    }
}

#[test]
fn launches_pass_through_the_arena_at_any_size() {
    let model = times_33().load();
    for n in [3, 0, 1000, 1] {
        let x: Vec<i64> = (1..=n).collect();
        assert_eq!(run(&model, &vector(&x)), Ok(x.iter().map(|x| 33 * x).collect()));
    }
}

#[test]
fn arena_places_are_offset_by_their_register() {
    let mut builder = Builder::new();
    let (x, n) = builder.vector_input("x");
    let sixteen = builder.register(16);
    let first = builder.reserve(sixteen);
    let second = Place::Arena(builder.register(64));
    builder.launch(kernels::copy, &[first, x], n);
    builder.launch(kernels::add, &[second, x, x], n);
    let y = builder.new_output("y", n);
    builder.launch(kernels::add, &[y, first, second], n);
    assert_eq!(run(&builder.load(), &vector(&[1, 2])), Ok(vec![3, 6]));
}

#[test]
fn slots_the_arena_and_the_weights_start_on_cache_lines() {
    let mut builder = Builder::new();
    let one = builder.register(1);
    builder.store(&[true]);
    let weights = Place::Weights(builder.store(&[true]).offset);
    for (name, other) in [("arena", builder.reserve(one)), ("weights", weights)] {
        let y = builder.new_output(name, one);
        builder.launch(kernels::misalignment, &[y, other], one);
    }
    assert_eq!(builder.load().run([]).unwrap().into_tensors(), [vector(&[0]), vector(&[0])]);
}

#[test]
fn loops_grow_lists() {
    let model = squares().load();
    for n in [5, 0, 1, 3000] {
        assert_eq!(run(&model, &scalar(n)), Ok((0..n).map(|i| i * i).collect()));
    }
}

#[test]
fn loops_carry_values_by_swapping() {
    let mut builder = Builder::new();
    let (x, n) = builder.vector_input("x");
    let current = builder.slot();
    let next = builder.slot();
    let turns = builder.register(5);
    builder.allocate(current, n, false);
    builder.launch(kernels::copy, &[Place::Slot(current), x], n);
    builder.repeat(turns, |builder, _| {
        builder.allocate(next, n, false);
        builder.launch(kernels::add, &[next, current, current].map(Place::Slot), n);
        builder.push(PlanStep::Swap(current, next));
    });
    builder.output("y", current, n);
    let model = builder.load();
    assert_eq!(run(&model, &vector(&[1, 3])), Ok(vec![32, 96]));
    assert_eq!(run(&model, &vector(&[2, 0, 1])), Ok(vec![64, 0, 32]));
}

#[test]
fn sizes_are_read_from_every_kind_of_place() {
    let mut builder = Builder::new();
    let (input, n) = builder.vector_input("x");
    let weights = Place::Weights(builder.store(&[7_i64, 8]).offset);
    let arena = builder.reserve(n);
    let slot = Place::Slot(builder.state("s", &[-5, 6]));
    builder.launch(kernels::add, &[arena, input, input], n);
    let mut read = Vec::new();
    for from in [input, weights, arena, slot] {
        let to = vec![builder.register(0), builder.register(0)];
        read.extend(&to);
        builder.push(PlanStep::ReadSizes { from, to });
    }
    builder.report(&read);
    let model = builder.load();
    assert_eq!(run(&model, &vector(&[1, 2])), Ok(vec![1, 2, 7, 8, 2, 4, -5, 6]));
    let message = "the artifact's plan is inconsistent: it reads past the end of Input(0)";
    assert_eq!(run(&model, &vector(&[1])), Err(message.into()));
}

#[test]
fn flags_choose_branches() {
    let mut builder = Builder::new();
    let from = builder.input("x", DType::Bool, &[]);
    let [flag, value] = [9, 10].map(|value| builder.register(value));
    builder.push(PlanStep::ReadFlag { from, to: flag });
    builder.push(PlanStep::JumpUnless { flag, to: 3 });
    builder.push(PlanStep::Compute { op: Arithmetic::Mul, to: value, left: value, right: value });
    builder.report(&[flag, value]);
    let model = builder.load();
    assert_eq!(run(&model, &Tensor::new([], [true]).unwrap()), Ok(vec![1, 100]));
    assert_eq!(run(&model, &Tensor::new([], [false]).unwrap()), Ok(vec![0, 10]));
}

#[test]
fn faults_name_the_cause_and_the_node() {
    let cases = [
        (Some(FaultKind::IndexOutOfRange), "index 7 is out of range for an axis of size 3\n  in N"),
        (Some(FaultKind::DivisionByZero), "integer division by zero\n  in N"),
        (None, "the artifact's plan is inconsistent: a kernel gave the unknown status 1"),
    ];
    for (kind, message) in cases {
        let mut builder = lookup();
        if let Some(PlanStep::Launch(launch)) = builder.manifest.plan.steps.last_mut() {
            launch.faults =
                Vec::from_iter(kind.map(|kind| pdc_format::Fault { kind, origin: "N".into() }));
        }
        let model = builder.load();
        assert_eq!(run(&model, &vector(&[0, 7])), Err(message.into()));
        assert_eq!(run(&model, &vector(&[2, 0])), Ok(vec![30, 10]));
    }
}

#[test]
fn kernels_call_their_imports() {
    let mut builder = Builder::new();
    for name in ["product_i16", "product_f32", "depthwise_f32"] {
        builder.manifest.imports.push(Import { name: name.into(), version: 1 });
    }
    let (x, n) = builder.vector_input("x");
    let y = builder.new_output("y", n);
    builder.launch(kernels::triple_by_tile, &[y, x], n);
    assert_eq!(run(&builder.load(), &vector(&[1, -4])), Ok(vec![3, -12]));
}

#[test]
fn impossible_sizes_are_errors_wherever_they_are_used() {
    type Use = fn(&mut Builder, pdc_format::Register);
    let uses: [Use; 3] = [
        |builder, bytes| builder.push(PlanStep::Reserve { bytes, buffers: Vec::new() }),
        |builder, bytes| {
            let slot = builder.slot();
            builder.push(PlanStep::Allocate { slot, bytes, keep: true });
        },
        |builder, bytes| {
            let one = builder.register(1);
            let to = builder.reserve(one);
            builder.launch(kernels::store_dims, &[to], one).scratch = bytes;
        },
    ];
    // Scratch comes in whole cache lines, and its launch has a source node.
    let details = [(1, ""), (1, ""), (64, "\n  in Node 0")];
    for (add_use, (unit, node)) in uses.into_iter().zip(details) {
        let mut builder = Builder::new();
        let bytes = builder.scalar_input("x");
        add_use(&mut builder, bytes);
        builder.report(&[bytes]);
        let model = builder.load();
        assert_eq!(
            run(&model, &scalar(-8)),
            Err(format!("a tensor has a negative size (-8){node}"))
        );
        for huge in [1 << 60, i64::MAX] {
            let bytes = (huge as u64).next_multiple_of(unit);
            let message = format!("out of memory: cannot allocate {bytes} bytes{node}");
            assert_eq!(run(&model, &scalar(huge)), Err(message));
            assert_eq!(run(&model, &scalar(8)), Ok(vec![8]));
        }
    }
}

#[test]
fn an_output_is_never_larger_than_its_slot() {
    let mut builder = Builder::new();
    let rows = builder.scalar_input("x");
    let slot = builder.slot();
    let four = builder.register(4);
    builder.allocate(slot, four, false);
    let table = Place::Weights(builder.store(&[1_i64, 2, 3, 4]).offset);
    builder.launch(kernels::copy, &[Place::Slot(slot), table], four);
    builder.output("y", slot, rows);
    builder.manifest.outputs[0].shape = vec![symbolic("rows", rows), Axis::Fixed(2)];
    let model = builder.load();

    let short = r#"the artifact's plan is inconsistent: it leaves 32 bytes for "y", which has 48"#;
    let overflow = format!("{OVERFLOW}\n  in output \"y\"");
    let cases = [
        (2, Ok(vec![1, 2, 3, 4])),
        (1, Ok(vec![1, 2])),
        (3, Err(short)),
        (-1, Err("a tensor has a negative size (-1)\n  in output \"y\"")),
        (1 << 62, Err(&overflow)),
    ];
    for (rows, expected) in cases {
        assert_eq!(run(&model, &scalar(rows)), expected.map_err(String::from));
    }
}

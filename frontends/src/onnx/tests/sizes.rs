//! Sizes that share a name, that are narrowed, or that come in great numbers.

use pdc_ir::{Interpreter, Program};
use prost::Message;

use super::support::*;
use crate::onnx::proto::NodeProto;
use crate::onnx::{Options, from_bytes};

/// Imports nodes that give `y`. Each `f32` input is its name and then its sizes. `w` is a weight.
fn program(inputs: &[&str], nodes: &[NodeProto], pins: &[(&str, usize)]) -> Program {
    let mut main = graph("", nodes.to_vec(), "y");
    for words in inputs.iter().map(|input| names(input)) {
        main.input.push(typed(&words[0], DType::F32, &words[1..]));
    }
    main.initializer.push(tensor_proto("w", &counting(&[2, 2])));
    let dims = pins.iter().map(|&(name, size)| (name.into(), size)).collect();
    let options = Options { dims, ..Options::default() };
    from_bytes(model(21, main).encode_to_vec(), |_| unreachable!(), &options).unwrap()
}

fn signature(program: &Program) -> String {
    Vec::from_iter(program.typed_inputs().map(|(_, ty)| ty.to_string())).join(" ")
}

fn run(program: &Program, shapes: &[&[usize]]) -> pdc_ir::Result<Tensor> {
    let names = program.inputs().iter().map(|input| input.name.clone());
    let inputs = names.zip(shapes.iter().map(|shape| counting(shape)));
    Ok(Interpreter::new(program).run(inputs)?.remove(0))
}

#[test]
fn axes_of_one_name_may_differ_where_the_graph_lets_them() {
    let stacked = program(&["a n m", "b n m"], &[node("Concat", "a b", "y").with("axis", 0)], &[]);
    assert_eq!(signature(&stacked), "f32[n, m] f32[n@b.0, m]");
    assert_eq!(
        run(&stacked, &[&[1, 2], &[2, 2]]).unwrap(),
        f32s(&[3, 2], &[0., 1., 0., 1., 2., 3.])
    );
    assert!(run(&stacked, &[&[1, 2], &[1, 3]]).is_err());

    let sum = program(&["a n", "b n"], &[node("Add", "a b", "y")], &[]);
    assert_eq!(run(&sum, &[&[1], &[3]]).unwrap(), counting(&[3]));
    assert_eq!(run(&sum, &[&[3], &[1]]).unwrap(), counting(&[3]));
    assert!(run(&sum, &[&[2], &[3]]).is_err());

    let turned = program(&["a n n"], &[node("Transpose", "a", "y")], &[]);
    assert_eq!(run(&turned, &[&[1, 3]]).unwrap(), counting(&[3, 1]));
}

#[test]
fn axes_that_the_graph_ties_stay_one_size() {
    let product = [node("MatMul", "a b", "y")];
    let product = program(&["a n n", "b n n"], &product, &[]);
    assert_eq!(signature(&product), "f32[n, n@a.1] f32[n@a.1, n@b.1]");

    let biased = [node("MatMul", "a w", "p"), node("Add", "b c", "q"), node("Add", "p q", "y")];
    let biased = program(&["a n 2", "b n 2", "c n 2"], &biased, &[]);
    assert_eq!(signature(&biased), "f32[n, 2] f32[n, 2] f32[n, 2]");

    // Two caches that grow alike meet one mask.
    let caches = [
        node("Concat", "a new", "first").with("axis", 0),
        node("Concat", "b new", "second").with("axis", 0),
        node("MatMul", "mask first", "p"),
        node("MatMul", "mask second", "q"),
        node("Add", "p q", "y"),
    ];
    let caches = program(&["a past", "b past", "new step", "mask all"], &caches, &[]);
    assert_eq!(signature(&caches), "f32[past] f32[past] f32[step] f32[all]");

    // A mask is as long as one input, and is cut to the length of another's scores.
    let cut = [
        constant("start", list(&[0])),
        node("MatMul", "w keys", "scores"),
        node("Shape", "scores", "end").with("start", 1),
        node("Slice", "mask start end", "part"),
        node("Add", "scores part", "y"),
    ];
    assert_eq!(signature(&program(&["mask n", "keys 2 n"], &cut, &[])), "f32[n] f32[2, n]");
}

#[test]
fn caches_that_are_handed_back_stay_one_size() {
    let grown = |cache, output| node("Concat", &format!("{cache} new"), output).with("axis", 0);
    let mut main = graph("", [grown("a", "x"), grown("b", "y"), node("Abs", "c", "z")], "x y z");
    let inputs = [("a", "past"), ("b", "past"), ("c", "past"), ("new", "step")];
    main.input = inputs.map(|(name, size)| typed(name, DType::F32, &[size])).into();
    let program = import(&model(21, main)).unwrap();
    assert_eq!(signature(&program), "f32[past] f32[past] f32[past@c.0] f32[step]");
}

#[test]
fn a_pin_holds_for_every_axis_of_its_name_or_for_one() {
    let nodes = [node("Concat", "a b", "y").with("axis", 0)];
    let pinned = |pins| signature(&program(&["a n", "b n"], &nodes, pins));
    assert_eq!(pinned(&[("n", 2)]), "f32[2] f32[2]");
    assert_eq!(pinned(&[("n@b.0", 3)]), "f32[n] f32[3]");
    assert_eq!(pinned(&[("n", 2), ("n@b.0", 3)]), "f32[2] f32[3]");
}

#[test]
fn a_size_in_an_i32_is_checked_and_one_in_a_narrower_type_wraps() {
    let doubled = |dtype| {
        let nodes = [
            node("Shape", "a", "shape").with("start", 1),
            node("Cast", "shape", "narrow").with("to", dtype),
            node("Add", "narrow narrow", "twice"),
            node("Cast", "twice", "y").with("to", DType::I64),
        ];
        program(&["a 0 n"], &nodes, &[])
    };
    let in_i32 = doubled(DType::I32);
    assert_eq!(run(&in_i32, &[&[0, (1 << 30) - 1]]).unwrap(), list(&[(1 << 31) - 2]));
    for (size, words) in [(1 << 30, "size 2*n does not fit"), (1 << 32, "size n does not fit")] {
        let message = run(&in_i32, &[&[0, size]]).unwrap_err().to_string();
        assert!(message.contains(words), "{message}");
    }
    assert_eq!(run(&doubled(DType::U8), &[&[0, 129]]).unwrap(), list(&[2]));
    assert_eq!(run(&doubled(DType::U32), &[&[0, (1 << 32) + 1]]).unwrap(), list(&[2]));
}

#[test]
fn the_formulas_of_sizes_that_broadcast_together_grow_linearly() {
    let sum = |count: usize| {
        let inputs: Vec<String> = (0..=count).map(|at| format!("x{at} n{at}")).collect();
        let total = |at| if at == 0 { "x0".into() } else { format!("sum{at}") };
        let add = |at| node("Add", &format!("{} x{at}", total(at - 1)), &total(at));
        let nodes: Vec<_> = (1..=count).map(add).chain([node("Abs", &total(count), "y")]).collect();
        program(&Vec::from_iter(inputs.iter().map(String::as_str)), &nodes, &[])
    };
    let work = |program: &Program| {
        let mut symbols = 0;
        program.graph().for_each_symbol(&mut |_| symbols += 1);
        symbols
    };
    let long = sum(400);
    assert!(work(&long) < 5 * work(&sum(100)));

    let mut shapes: Vec<&[usize]> = vec![&[1]; 401];
    shapes[3] = &[2];
    shapes[390] = &[2];
    assert_eq!(run(&long, &shapes).unwrap(), f32s(&[2], &[0., 2.]));
    shapes[390] = &[3];
    assert!(run(&long, &shapes).is_err());
}

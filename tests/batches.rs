//! Sessions that run together get the bits that they get alone.

mod support;

use fastrand::Rng;
use pdc_compiler::ir::{Op, Program, Rewriter};
use pdc_compiler::runtime::{Error, Model, Outputs, Session, Tensor};
use pdc_compiler::{Options, Source, WeightFormat};
use support::{base, compile, parse};

const VOCABULARY: usize = 150;
const WIDTH: usize = 96;

/// A constant matrix, as the text form writes it.
fn matrix(rows: usize, columns: usize, rng: &mut Rng) -> String {
    let elements = (0..rows * columns).map(|_| format!("{:?}", (rng.f32() - 0.5) / 4.0));
    format!("constant [{}] : f32[{rows}, {columns}]", Vec::from_iter(elements).join(", "))
}

/// It has a product with a bias and an activation, one with a residual, one of only the last row,
/// a cache, and a lookup that can fail.
fn decoder() -> Program {
    let rng = &mut Rng::with_seed(0);
    let [table, up, bias, down, head, head_bias] =
        [(VOCABULARY, WIDTH), (WIDTH, 160), (1, 160), (160, WIDTH), (WIDTH, 300), (1, 300)]
            .map(|(rows, columns)| matrix(rows, columns, rng));
    parse(&format!(
        r#"%tokens = input "tokens" : i64[n]
           %past = input "past" : f32[old, {WIDTH}]
           %table = {table}
           %up = {up}
           %bias = {bias}
           %down = {down}
           %head = {head}
           %head_bias = {head_bias}
           %x = gather %table, %tokens, axis=0
           %wide = matmul %x, %up
           %biases = broadcast %bias : f32[n, 160]
           %biased = add %wide, %biases
           %hidden = tanh %biased
           %narrow = matmul %hidden, %down
           %y = add %narrow, %x
           %present = concat %past, %y, axis=0
           %last = reduce %present, sum, axes=[0]
           %scores = matmul %last, %head
           %logits = add %scores, %head_bias
           output "logits", %logits
           output "present", %present"#
    ))
}

fn keeping() -> Options {
    base().with_state("present", "past")
}

/// A decoder for each kind of tile kernel.
fn decoders() -> Vec<Program> {
    let plain = decoder();
    let narrowed = |format| {
        Source::new(plain.clone(), &base().with_weights(format)).unwrap().program().clone()
    };
    let [halves, bytes, nibbles] =
        [WeightFormat::F16, WeightFormat::Int8, WeightFormat::Int4].map(narrowed);
    let unrounded = Rewriter::run(nibbles.graph(), &mut |_, node, operands| {
        Ok(matches!(node.op, Op::MayQuantize { .. }).then(|| operands.to_vec()))
    });
    let unrounded = nibbles.with_graph(unrounded.unwrap()).unwrap();
    vec![plain, halves, bytes, nibbles, unrounded]
}

fn bits(result: Result<Outputs, Error>) -> Result<Vec<u8>, String> {
    let outputs = result.map_err(|error| error.to_string())?;
    Ok(outputs.iter().flat_map(|(_, tensor)| tensor.view().as_bytes().to_vec()).collect())
}

fn cache(session: &Session) -> Vec<u8> {
    session.state("past").unwrap().as_bytes().to_vec()
}

/// Steps sessions at random, some of which fail, beside twins that run alone.
fn assert_as_if_alone(model: &Model, rng: &mut Rng) {
    let mut pairs = Vec::from_iter((0..9).map(|_| [model.session(), model.session()]));
    let mut successes = 0;
    for _ in 0..40 {
        rng.shuffle(&mut pairs);
        let count = rng.usize(..=pairs.len());
        let mut inputs = Vec::new();
        for pair in &mut pairs[..count] {
            let length = [1, 1, 1, 0, 2, 7, 32, 50][rng.usize(..8)];
            let mut tokens = Vec::from_iter((0..length).map(|_| rng.i64(0..VOCABULARY as i64)));
            match rng.u8(..16) {
                0 => tokens.push(VOCABULARY as i64),
                1 => pair.iter().for_each(|session| session.cancel_handle().cancel()),
                2 => pair.iter_mut().for_each(Session::reset),
                _ => {}
            }
            inputs.push(Tensor::new([tokens.len()], tokens).unwrap());
        }
        let runs = pairs.iter_mut().zip(&inputs);
        let results = Session::run_together(runs.map(|([it, _], x)| (it, [("tokens", x.view())])));
        assert_eq!(results.len(), count);
        for (([session, twin], x), result) in pairs.iter_mut().zip(&inputs).zip(results) {
            successes += usize::from(result.is_ok());
            assert!(bits(result) == bits(twin.run([("tokens", x.view())])));
            assert!(cache(session) == cache(twin));
        }
    }
    assert!(successes > 100, "{successes}");
}

#[test]
fn a_batch_changes_no_bit_for_any_format_of_weights() {
    let rng = &mut Rng::with_seed(1);
    for program in decoders() {
        let model = compile(&program, &keeping()).unwrap();
        for threads in [1, 3] {
            assert_as_if_alone(&model.clone().with_threads(threads), rng);
        }
    }
}

#[test]
fn each_product_by_weights_can_be_stacked() {
    for program in decoders() {
        let source = Source::new(program, &keeping().with_backend(Default::default())).unwrap();
        let plan = source.dump_after("plan").unwrap().to_string();
        assert_eq!(plan.matches("rows stack for matmul").count(), 3, "{plan}");
    }
}

#[test]
fn a_product_whose_rows_know_their_position_is_not_stacked() {
    let weights = matrix(32, 32, &mut Rng::with_seed(0));
    let program = parse(&format!(
        r#"%x = input "x" : f32[n, 32]
           %past = input "past" : f32[old, 32]
           %weights = {weights}
           %product = matmul %x, %weights
           %rows = iota axis=0 : i64[n, 32]
           %positions = cast %rows : f32[n, 32]
           %y = add %product, %positions
           %present = concat %past, %x, axis=0
           output "y", %y
           output "present", %present"#
    ));
    let model = compile(&program, &keeping()).unwrap();
    let x = Tensor::new([3, 32], vec![0.5_f32; 96]).unwrap();
    let expected = bits(model.run([("x", x.view())]));
    let mut sessions = [model.session(), model.session()];
    for result in Session::run_together(sessions.iter_mut().map(|it| (it, [("x", x.view())]))) {
        assert_eq!(bits(result), expected);
    }
}

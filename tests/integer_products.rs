//! Quantised networks that run in integers from end to end.
//!
//! Scales are powers of two, so the float graph is exact, and results must have its very bits.

mod support;

use std::ops::ControlFlow;

use fastrand::Rng;
use pdc_compiler::ir::formula::of;
use pdc_compiler::ir::{
    Builder, Code, Conv, DType, Dim, Graph, Interpreter, Node, Op, Origin, Program, Quantization,
    ReduceOp, Tensor, Type, Value, Window, text,
};
use pdc_passes::processor::{CpuTarget, Processor};
use support::{assert_agrees, feed, parse};

/// Builds a network whose activations have one `code`, and whose weights have another.
struct Net {
    b: Builder,
    random: Rng,
    code: Code,
    weight_code: Code,
    /// How far weights lie from the middle of their range.
    reach: i32,
}

impl Net {
    fn parameters(&mut self, code: Code, scale: f64) -> [Value; 2] {
        let zero = code.range().unwrap().0 + 100;
        [self.b.scalar(DType::F32, scale), self.b.scalar(code.dtype(), zero)]
    }

    fn dequantized(&mut self, codes: Value, code: Code, scale: f64) -> Value {
        let [scale, zero] = self.parameters(code, scale);
        self.b.dequantize(codes, scale, zero, Quantization::per_tensor(code)).unwrap()
    }

    fn input(&mut self, name: &str, code: Code, shape: &[Dim]) -> Value {
        let codes = self.b.input(name, Type::new(code.dtype(), shape.iter().copied())).unwrap();
        self.dequantized(codes, code, 0.5)
    }

    /// A batch of `n` items of this shape.
    fn batch(&mut self, shape: &[usize]) -> Value {
        let sizes = [n()].into_iter().chain(shape.iter().map(|&size| size.into()));
        self.input("x", self.code, &Vec::from_iter(sizes))
    }

    fn codes(&mut self, x: Value, scale: f64) -> Value {
        let [scale, zero] = self.parameters(self.code, scale);
        self.b.quantize(x, scale, zero, Quantization::per_tensor(self.code)).unwrap()
    }

    fn rounded(&mut self, x: Value, scale: f64) -> Value {
        let codes = self.codes(x, scale);
        self.dequantized(codes, self.code, scale)
    }

    /// With a scale for each column, and a zero point too if they are unsigned.
    fn weights(&mut self, shape: &[usize]) -> Value {
        let Net { b, random, weight_code: code, reach, .. } = self;
        let (least, greatest) = code.range().unwrap();
        let middle = (least + greatest + 1) / 2;
        let columns = &shape[shape.len() - 1..];
        let mut near = |shape: &[usize], reach: i32| {
            let code_near = |_| (middle + random.i32(-reach..=reach)).min(greatest).into();
            b.constant(Tensor::from_fn(code.dtype(), shape, code_near))
        };
        let codes = near(shape, *reach);
        let zeros = near(columns, if least == 0 { 9 } else { 0 });
        let scale = |column: usize| (1.0 / f64::from(256 << (column % 2))).into();
        let scales = b.constant(Tensor::from_fn(DType::F32, columns, scale));
        b.dequantize(codes, scales, zeros, Quantization::per_axis(*code, shape.len() - 1)).unwrap()
    }

    fn with_bias(&mut self, x: Value) -> Value {
        let columns = self.b.shape(x).last().unwrap().as_size().unwrap();
        let bias = |_| (f64::from(self.random.i32(-99..99)) / 16.0).into();
        let biases = self.b.constant(Tensor::from_fn(DType::F32, &[columns], bias));
        self.b.add(x, biases).unwrap()
    }

    fn conv(
        &mut self,
        x: Value,
        taps: usize,
        outputs: usize,
        groups: usize,
        stride: usize,
    ) -> Value {
        let inputs = self.b.shape(x)[3].as_size().unwrap() / groups;
        let filter = self.weights(&[taps, taps, inputs, outputs]);
        let padding = Dim::from(taps / 2);
        let window = Window { stride, dilation: 1, low: padding, high: padding };
        let conv = Conv { windows: vec![window; 2], groups };
        let sums = self.b.apply(Op::Conv(conv), &[x, filter]).unwrap();
        self.with_bias(sums)
    }

    fn finish(mut self, y: Value) -> Program {
        let codes = self.codes(y, 2.0);
        self.b.output("y", codes).unwrap();
        self.b.finish()
    }
}

fn n() -> Dim {
    parse("%x = input \"x\" : u8[n]\noutput \"y\", %x").typed_inputs().next().unwrap().1.shape[0]
}

fn nets() -> impl Iterator<Item = Net> {
    let forms = [
        (Code::U8, Code::I8, 30),
        (Code::U8, Code::I8, 66),
        (Code::I8, Code::I8, 128),
        (Code::U8, Code::U8, 128),
    ];
    forms.into_iter().map(|(code, weight_code, reach)| {
        let mut b = Builder::new();
        b.set_origin(Origin::new("Layer", "layer"));
        Net { b, random: Rng::with_seed(0), code, weight_code, reach }
    })
}

fn lowered(program: &Program, has_dot_product: bool) -> Program {
    let processor = Processor::Cpu(CpuTarget::baseline(has_dot_product));
    let options = pdc_passes::Options { processor, ..Default::default() };
    pdc_passes::run(program.clone(), &options, |_, _| ControlFlow::Continue(())).unwrap()
}

fn for_each_node(graph: &Graph, visit: &mut impl FnMut(&Graph, &Node)) {
    for node in graph.nodes() {
        visit(graph, node);
        node.op.regions().into_iter().for_each(|region| for_each_node(region, visit));
    }
}

/// Checks the results, that so many products run in integers, and whether any float is computed.
fn check(name: &str, program: &Program, products: usize, has_floats: bool) {
    let mut random = Rng::with_seed(1);
    let feeds = [0, 1, 3].map(|n| {
        let mut feed = feed(program, &[("n", n)]);
        for (_, x) in &mut feed {
            *x = Tensor::from_fn(x.dtype(), x.shape(), |_| random.i32(..).into());
        }
        feed
    });
    assert_agrees(name, program, &feeds);
    let interpret = |program: &Program| Interpreter::new(program).run(feeds[1].clone()).unwrap();
    for has_dot_product in [false, true] {
        let lowered = lowered(program, has_dot_product);
        assert_eq!(interpret(&lowered), interpret(program), "{name}");
        let mut found = (0, false);
        for_each_node(lowered.graph(), &mut |graph, node| {
            let is_float = |&value: &Value| graph.ty(value).dtype.is_float();
            found.0 += usize::from(matches!(node.op, Op::ByteProduct(_)));
            found.1 |= !node.operands.is_empty() && node.results.iter().any(is_float);
        });
        assert_eq!(found, (products, has_floats), "{name}");
    }
}

#[test]
fn convolutions_of_every_kind() {
    for (channels, taps, outputs, groups, stride) in [
        (3, 5, 20, 1, 2),
        (32, 3, 17, 1, 1),
        (18, 1, 70, 1, 2),
        (24, 3, 24, 6, 1),
        (10, 3, 36, 2, 1),
        (5, 3, 10, 5, 1),
        (70, 3, 70, 70, 1),
        (9, 5, 9, 9, 2),
    ] {
        for mut net in nets() {
            let x = net.batch(&[5, 7, channels]);
            let y = net.conv(x, taps, outputs, groups, stride);
            check(&format!("{channels} to {outputs} channels"), &net.finish(y), 1, false);
        }
    }
}

#[test]
fn a_residual_block_with_a_pool_and_a_concat_stays_in_bytes() {
    for mut net in nets() {
        let x = net.batch(&[9, 8, 20]);
        let first = net.conv(x, 1, 12, 1, 1);
        let first = of(first).clamp(0.0, 6.0).build(&mut net.b).unwrap();
        let first = net.rounded(first, 0.25);
        let second = net.conv(first, 3, 20, 1, 1);
        let second = net.rounded(second, 0.25);
        let sum = (of(x) + second).max(0.0).build(&mut net.b).unwrap();
        let sum = net.rounded(sum, 2.0);
        let side = net.conv(sum, 1, 5, 1, 1);
        let joined = net.b.concat(&[sum, side], 3).unwrap();
        let joined = net.rounded(joined, 2.0);
        let window = Window { stride: 2, dilation: 1, low: Dim::ONE, high: Dim::ONE };
        let least = net.b.scalar(DType::F32, f64::NEG_INFINITY);
        let windows = net.b.windows(joined, 1, &[3.into(); 2], &[window; 2], least).unwrap();
        let y = net.b.reduce(ReduceOp::Max, windows, &[4, 5]).unwrap();
        check("a block", &net.finish(y), 3, false);
    }
}

#[test]
fn any_function_of_a_byte_is_a_table() {
    for mut net in nets() {
        let x = net.batch(&[40]);
        let weights = net.weights(&[40, 70]);
        let product = net.b.matmul(x, weights).unwrap();
        let x = net.rounded(product, 1.0);
        let gate = (of(x) / 64.0 + 0.5).clamp(0.0, 1.0).build(&mut net.b).unwrap();
        let gate = net.rounded(gate, 1.0 / 128.0);
        let y = net.b.mul(x, gate).unwrap();
        check("a gate", &net.finish(y), 1, false);
    }
}

#[test]
fn products_of_two_activations() {
    for mut net in nets() {
        let queries = net.batch(&[7, 13]);
        let keys = net.input("keys", net.weight_code, &[n(), 21.into(), 13.into()]);
        let keys = net.b.transpose(keys, &[0, 2, 1]).unwrap();
        let scores = net.b.matmul(queries, keys).unwrap();
        let y = net.b.mul_scalar(scores, 1.0 / 64.0).unwrap();
        check("scores", &net.finish(y), 1, false);
    }
}

#[test]
fn a_value_with_another_reader_is_not_skipped() {
    for mut net in nets() {
        let x = net.batch(&[130, 8]);
        let weights = net.weights(&[8, 70]);
        let product = net.b.matmul(x, weights).unwrap();
        let y = net.with_bias(product);
        net.b.output("floats", y).unwrap();
        check("two readers", &net.finish(y), 1, true);
    }
}

#[test]
fn sums_that_could_overflow_stay_in_floats_and_say_so() {
    let mut net = nets().nth(2).unwrap();
    let x = net.batch(&[140_000]);
    let weights = net.weights(&[140_000, 1]);
    let y = net.b.matmul(x, weights).unwrap();
    let mut notes = Vec::new();
    for_each_node(lowered(&net.finish(y), true).graph(), &mut |_, node| {
        notes.extend(node.op.is_product().then(|| node.origin.note()));
    });
    assert_eq!(notes, [Some("its sums could overflow 32 bits")]);
}

#[test]
fn the_op_is_read_as_it_is_printed() {
    const OP: &str = "taps=[3], low=[1], high=[1], kernel=product_chained_bytes, weight_zeros=true, \
        rounding=[3, 1, 250], own_scale=0.5, residual_scale=0.25, residual_zero=7, sum_scale=0.75, \
        sum_rounding=[0, 0, 255], table=true : u8[n, 5, 2]";
    let operands = "u8[n, 5, 4]; i8[1, 1, 3, 64]; u8[]; i32[2]; u16[1, 1, 3]; i32[2]; f32[2]; \
        f32[2]; u8[n, 5, 2]; u8[256]";
    let input = |(at, ty): (usize, &str)| format!("%{at} = input \"x{at}\" : {ty}\n");
    let inputs: String = operands.split("; ").enumerate().map(input).collect();
    let names: String = (0..10).map(|at| format!("%{at}, ")).collect();
    let program = parse(&format!("{inputs}%y = byte_product {names}{OP}\noutput \"y\", %y"));
    assert!(text::print(&program).contains(OP));
}

#[test]
fn transposes_of_bytes() {
    for (shape, order) in [("2, n, 300", "0, 2, 1"), ("3, 7, n, 2", "2, 3, 0, 1")] {
        let program = parse(&format!(
            "%x = input \"x\" : i8[{shape}]\n%y = transpose %x, [{order}]\noutput \"y\", %y"
        ));
        assert_agrees(shape, &program, &[0, 1, 17, 270].map(|n| feed(&program, &[("n", n)])));
    }
}

#[test]
fn two_activations_of_any_depth() {
    let program = parse(
        "%x = input \"x\" : u8[3, n]\n%w = input \"w\" : u8[n, 18]\n%y = matmul %x, %w\n\
         output \"y\", %y",
    );
    check("a symbolic depth", &program, 1, false);
}

#[test]
fn a_scale_that_is_nan_passes_through_a_relu() {
    let program = parse(
        "%x = input \"x\" : u8[1, 2]
        %scale = constant 0.5 : f32[]
        %zero = constant 9 : u8[]
        %floats = dequantize %x, %scale, %zero, u8
        %codes = constant [-82, -35, 70, 40] : i8[2, 2]
        %scales = constant [nan, 0.25] : f32[2]
        %zeros = constant [0, 0] : i8[2]
        %weights = dequantize %codes, %scales, %zeros, i8, axis=1
        %sums = matmul %floats, %weights
        %floor = constant [0.0] : f32[1, 1]
        %floors = broadcast %floor : f32[1, 2]
        %relu = max %sums, %floors
        %y = quantize %relu, %scale, %zero, u8
        output \"y\", %y",
    );
    let x = Tensor::new(&[1, 2], &[9_u8, 10]).unwrap();
    let outputs = Interpreter::new(&lowered(&program, false)).run([("x", x)]).unwrap();
    // NaN has the code 0, which is below the zero point that the ReLU would otherwise clamp to.
    assert_eq!(outputs[0].to_vec::<u8>(), Some(vec![0, 19]));
}

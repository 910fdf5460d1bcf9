//! Weights that keep their few bits: products by codes in blocks, `f16` weights, and tied tables.

mod support;

use std::ops::ControlFlow;

use fastrand::Rng;
use pdc_compiler::ir::formula::of;
use pdc_compiler::ir::{
    Builder, Code, DType, Dim, Granularity, Interpreter, Op, Program, Quantization, Span, Symbol,
    Tensor, Type, Value, text,
};
use pdc_compiler::{Options, Source, WeightFormat};
use pdc_passes::processor::{CpuTarget, GpuTarget, Processor};
use support::{Feed, assert_agrees, base, compile, difference, feed, run};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Zeros {
    Middle,
    Codes,
    Floats,
}

/// A quantised matrix. `block` is `None` for one scale in each column.
#[derive(Clone, Copy, Debug)]
struct Matrix {
    code: Code,
    depth: usize,
    columns: usize,
    block: Option<usize>,
    zeros: Zeros,
    /// Whether it is stored as `[columns, depth]`.
    is_transposed: bool,
}

const USUAL: Matrix = Matrix {
    code: Code::U4,
    depth: 128,
    columns: 80,
    block: Some(32),
    zeros: Zeros::Middle,
    is_transposed: true,
};

impl Matrix {
    /// Its weights, as they are stored. All are below 1/4 in magnitude.
    fn build(self, b: &mut Builder) -> Value {
        let (least, greatest) = self.code.range().unwrap();
        // Or else signed and unsigned codes would stand for the same weights.
        let random = &mut Rng::with_seed(least.unsigned_abs().into());
        let depth_axis = usize::from(self.is_transposed);
        let mut shape = [self.columns; 2];
        shape[depth_axis] = self.depth;
        let granularity = match self.block {
            Some(size) => Granularity::Blocks { axis: depth_axis, size },
            None => Granularity::Axis(1 - depth_axis),
        };
        let dtype = self.code.dtype();
        let codes = Tensor::from_fn(dtype, &shape, |_| random.i32(least..=greatest).into());
        let sizes = granularity.parameter_shape(&codes.ty()).unwrap();
        let sizes = Type::new(dtype, sizes).static_shape().unwrap();
        let range = f64::from(greatest - least + 1);
        let scales =
            Tensor::from_fn(DType::F32, &sizes, |_| ((random.f64() - 0.5) / 2.0 / range).into());
        let zeros = match self.zeros {
            Zeros::Middle => {
                Tensor::from_fn(dtype, &sizes, |_| ((least + greatest + 1) / 2).into())
            }
            Zeros::Codes => Tensor::from_fn(dtype, &sizes, |_| random.i32(least..=greatest).into()),
            Zeros::Floats => {
                Tensor::from_fn(DType::F32, &sizes, |_| (random.f64() * f64::from(greatest)).into())
            }
        };
        let codes = if self.code.bits() < 8 {
            let bytes = b.constant(self.code.pack(&codes).unwrap());
            b.unpack_codes(bytes, self.code, shape[1]).unwrap()
        } else {
            b.constant(codes)
        };
        let [scales, zeros] = [scales, zeros].map(|tensor| b.constant(tensor));
        b.dequantize(codes, scales, zeros, Quantization { code: self.code, granularity }).unwrap()
    }

    /// `-x * weights + 1`, so that ops fuse before the rounding and after the product.
    fn layer(self, may_round: bool) -> Program {
        let mut b = Builder::new();
        let x = input(&mut b, DType::F32, &[self.depth]);
        let mut x = b.mul_scalar(x, -1).unwrap();
        if may_round {
            x = b.apply(Op::MayQuantize { block: 32 }, &[x]).unwrap();
        }
        let mut weights = self.build(&mut b);
        if self.is_transposed {
            weights = b.transpose(weights, &[1, 0]).unwrap();
        }
        let sums = b.matmul(x, weights).unwrap();
        let y = b.add_scalar(sums, 1).unwrap();
        b.output("y", y).unwrap();
        b.finish()
    }
}

/// The input `x`, with `n` rows of this shape.
fn input(b: &mut Builder, dtype: DType, row: &[usize]) -> Value {
    let shape =
        [Symbol::size("n").into()].into_iter().chain(row.iter().map(|&size| Dim::from(size)));
    b.input("x", Type::new(dtype, shape)).unwrap()
}

fn feeds(program: &Program) -> [Feed; 5] {
    [0, 1, 3, 8, 20].map(|n| feed(program, &[("n", n)]))
}

fn interpret(program: &Program, feed: &Feed) -> Tensor {
    Interpreter::new(program).run(feed.clone()).unwrap().remove(0)
}

fn lowered(program: &Program) -> Program {
    lowered_for(program, Processor::Cpu(CpuTarget::baseline(false)))
}

fn lowered_for(program: &Program, processor: Processor) -> Program {
    let options = pdc_passes::Options { processor, ..Default::default() };
    pdc_passes::run(program.clone(), &options, |_, _| ControlFlow::Continue(())).unwrap()
}

fn weight_bytes(program: &Program, options: &Options) -> usize {
    compile(program, options).unwrap().weight_bytes()
}

fn formats() -> Vec<Matrix> {
    vec![
        USUAL,
        Matrix { depth: 70, columns: 21, zeros: Zeros::Codes, ..USUAL },
        Matrix { depth: 300, columns: 1, block: Some(256), zeros: Zeros::Floats, ..USUAL },
        Matrix {
            code: Code::I4,
            depth: 41,
            columns: 19,
            block: Some(16),
            is_transposed: false,
            ..USUAL
        },
        Matrix { code: Code::I4, depth: 45, block: None, zeros: Zeros::Codes, ..USUAL },
        Matrix { code: Code::U2, depth: 90, zeros: Zeros::Codes, ..USUAL },
        Matrix { code: Code::I2, block: Some(64), is_transposed: false, ..USUAL },
        Matrix { code: Code::U8, depth: 66, ..USUAL },
        Matrix { code: Code::I8, block: None, zeros: Zeros::Codes, is_transposed: false, ..USUAL },
    ]
}

#[test]
fn every_format_multiplies_as_codes() {
    for matrix in formats() {
        let program = matrix.layer(false);
        let printed = text::print(&lowered(&program));
        assert!(printed.contains("block_matmul") && !printed.contains("round_groups"), "{printed}");
        assert_agrees(&format!("{matrix:?}"), &program, &feeds(&program));
    }
}

#[test]
fn short_codes_that_are_read_as_bytes_keep_their_values() {
    for (stored, read) in [(Code::U4, Code::U8), (Code::I4, Code::I8)] {
        let mut b = Builder::new();
        let x = input(&mut b, DType::F32, &[32]);
        let pattern = |at: usize| ((at * 7 % 251) as i64).into();
        let bytes = b.constant(Tensor::from_fn(DType::U8, &[32, 8], pattern));
        let codes = b.unpack_codes(bytes, stored, 16).unwrap();
        let scale = b.scalar(DType::F32, 0.015625);
        let zero = b.scalar(read.dtype(), 7);
        let weights = b.dequantize(codes, scale, zero, Quantization::per_tensor(read)).unwrap();
        let y = b.matmul(x, weights).unwrap();
        b.output("y", y).unwrap();
        let program = b.finish();
        assert_agrees(stored.name(), &program, &feeds(&program));
    }
}

#[test]
fn rounded_activations_follow_their_definition() {
    for matrix in formats() {
        let program = matrix.layer(true);
        let lowered = lowered(&program);
        assert!(text::print(&lowered).contains("round_groups"), "{matrix:?}");
        let mut session = compile(&program, &Options::default()).unwrap().session();
        for feed in feeds(&program) {
            let found = run(&mut session, &feed).unwrap().remove(0);
            assert_eq!(difference(&found, &interpret(&lowered, &feed), 1e-4), None, "{matrix:?}");
            assert_eq!(difference(&found, &interpret(&program, &feed), 3e-2), None, "{matrix:?}");
        }
    }
}

#[test]
fn the_two_products_of_a_gate_are_merged() {
    for zeros in [Zeros::Middle, Zeros::Codes] {
        let mut b = Builder::new();
        let x = input(&mut b, DType::F32, &[128]);
        let product = |b: &mut Builder, x: Value, code: Code, columns: usize| {
            let depth = b.shape(x)[1].as_size().unwrap();
            let matrix = Matrix { code, depth, columns, zeros, is_transposed: false, ..USUAL };
            let weights = matrix.build(b);
            let x = b.apply(Op::MayQuantize { block: 32 }, &[x]).unwrap();
            b.matmul(x, weights).unwrap()
        };
        let gate = product(&mut b, x, Code::U4, 160);
        let up = product(&mut b, x, Code::I4, 160);
        let hidden = (of(gate).sigmoid() * up).build(&mut b).unwrap();
        let y = product(&mut b, hidden, Code::U4, 48);
        b.output("y", y).unwrap();
        let program = b.finish();

        let apart = Options::default().without_pass("merge-products");
        let [merged, apart] = [Options::default(), apart].map(|it| compile(&program, &it).unwrap());
        assert_eq!([merged.products().count(), apart.products().count()], [2, 3]);
        for feed in feeds(&program) {
            let [found, expected] =
                [&merged, &apart].map(|it| run(&mut it.session(), &feed).unwrap());
            assert_eq!(found, expected);
        }
    }
}

#[test]
fn the_packed_ops_are_read_back_and_checked() {
    let statements = "pdir 1\n\n\
        %0 = input \"x\" : f32[n, 32]\n\
        %1 = input \"codes\" : u8[2, 4, 16, 4]\n\
        %2 = input \"scales\" : f16[2, 1, 16]\n\
        %3 = round_groups %0, group=32 : u32[n, 1, 10]\n\
        %4 = block_matmul %3, %1, %2, bits=4, block=32 : f32[n, 20]\n\
        output \"y\", %4\n";
    assert_eq!(text::print(&text::parse(statements).unwrap()), statements);
    for (right, wrong) in [
        ("bits=4", "bits=3"),
        ("bits=4", "bits=8"),
        ("block=32", "block=0"),
        ("block=32", "block=16"),
        ("group=32", "group=8"),
        ("f16", "f64"),
        ("n, 20", "n, 33"),
    ] {
        assert!(text::parse(&statements.replace(right, wrong)).is_err(), "{wrong}");
    }
}

#[test]
fn a_row_that_is_not_finite_spoils_only_its_own_results() {
    let program = USUAL.layer(true);
    let mut session = compile(&program, &Options::default()).unwrap().session();
    for odd_one in [f64::NAN, f64::INFINITY] {
        let element = |at| if at == 40 { odd_one } else { 0.5 }.into();
        let feed = vec![("x".into(), Tensor::from_fn(DType::F32, &[2, USUAL.depth], element))];
        let found = run(&mut session, &feed).unwrap().remove(0).to_vec::<f32>().unwrap();
        let (first, second) = found.split_at(USUAL.columns);
        assert!(first.iter().all(|y| !y.is_finite()) && second.iter().all(|y| y.is_finite()));
    }
}

#[test]
fn a_row_has_the_same_bits_in_any_batch_and_on_any_threads() {
    let matrix = Matrix { depth: 1100, columns: 200, ..USUAL };
    for may_round in [false, true] {
        let program = matrix.layer(may_round);
        let model = compile(&program, &Options::default()).unwrap();
        let random = &mut Rng::with_seed(1);
        let all: Vec<f32> = (0..150 * matrix.depth).map(|_| random.f32() - 0.5).collect();
        let results = |rows: usize, threads: usize| {
            let x = Tensor::new(&[rows, matrix.depth], &all[..rows * matrix.depth]).unwrap();
            let mut session = model.clone().with_threads(threads).session();
            run(&mut session, &vec![("x".into(), x)]).unwrap().remove(0)
        };
        let expected = results(150, 1);
        for (rows, threads) in [(1, 1), (1, 3), (2, 2), (4, 1), (8, 3), (13, 2), (150, 3)] {
            let found = results(rows, threads);
            assert!(expected.bytes().starts_with(found.bytes()), "{rows} rows, {threads} threads");
        }
    }
}

#[test]
fn what_no_tile_kernel_takes_is_right_and_small() {
    for matrix in [Matrix { block: Some(24), ..USUAL }, Matrix { code: Code::I16, ..USUAL }] {
        let program = matrix.layer(true);
        assert!(!text::print(&lowered(&program)).contains("block_matmul"));
        assert_agrees(&format!("{matrix:?}"), &program, &feeds(&program));
        let bits = weight_bytes(&program, &base()) * 8 / (matrix.depth * matrix.columns);
        assert!(bits <= matrix.code.bits() + 2, "{matrix:?} takes {bits} bits");
    }
}

#[test]
fn a_gpu_gets_the_same_results_from_weights_as_small() {
    for matrix in formats() {
        let program = matrix.layer(true);
        let lowered = lowered_for(&program, Processor::Gpu(GpuTarget::portable(false)));
        let feed = feed(&program, &[("n", 3)]);
        let [found, expected] = [&lowered, &program].map(|program| interpret(program, &feed));
        assert_eq!(difference(&found, &expected, 1e-4), None, "{matrix:?}");
        // A zero point for a whole column may become an `f32`.
        let limit = constant_bytes(&program) + 4 * matrix.columns + 64;
        assert!(constant_bytes(&lowered) <= limit, "{matrix:?}");
    }
}

fn constant_bytes(program: &Program) -> usize {
    let graph = program.graph();
    let constants = graph.nodes().iter().filter_map(|node| graph.constant(*node.results.first()?));
    constants.map(|tensor| tensor.bytes().len()).sum()
}

#[test]
fn scales_follow_bytes_through_views() {
    let matrix = Matrix { code: Code::U8, block: None, depth: 24, columns: 40, ..USUAL };
    let part = |start: i64, size: i64| Span { step: 2.into(), ..Span::new(start, size) };
    let shape = |sizes: &[i64]| Op::Reshape(sizes.iter().map(|&size| size.into()).collect());
    let transpose = Op::Transpose(vec![1, 0]);
    // The last two mix the scales of several rows into one column.
    for (views, is_widened_late) in [
        (vec![Op::Slice(vec![part(1, 17), part(2, 10)]), transpose.clone()], true),
        (vec![shape(&[40, 4, 6]), Op::Transpose(vec![2, 1, 0]), shape(&[24, 40])], true),
        (vec![shape(&[20, 48]), transpose], false),
        (vec![], false),
    ] {
        let mut b = Builder::new();
        let stored = matrix.build(&mut b);
        let weights = views.iter().fold(stored, |x, view| b.apply(view.clone(), &[x]).unwrap());
        let depth = b.shape(weights)[0].as_size().unwrap();
        let x = input(&mut b, DType::F32, &[depth]);
        let y = b.matmul(x, weights).unwrap();
        b.output("y", y).unwrap();
        let program = b.finish();
        let printed = text::print(&lowered(&program));
        assert_eq!(printed.contains("product_f32_i8"), is_widened_late, "{printed}");
        assert_agrees(&format!("{views:?}"), &program, &feeds(&program));
    }
}

/// Looks rows up in a table, and multiplies them by its transpose.
fn tied(table: impl FnOnce(&mut Builder) -> Value) -> Program {
    let mut b = Builder::new();
    let ids = input(&mut b, DType::I64, &[]);
    let table = table(&mut b);
    let rows = b.gather(table, 0, ids).unwrap();
    let weights = b.transpose(table, &[1, 0]).unwrap();
    let y = b.matmul(rows, weights).unwrap();
    b.output("y", y).unwrap();
    b.finish()
}

fn floats(dtype: DType, shape: &[usize]) -> Tensor {
    let random = &mut Rng::with_seed(2);
    Tensor::from_fn(dtype, shape, |_| ((random.f64() - 0.5) / 8.0).into())
}

#[test]
fn a_tied_table_is_stored_once() {
    let matrix = Matrix { columns: 251, ..USUAL };
    let plain = |dtype| {
        tied(|b| {
            let table = b.constant(floats(dtype, &[matrix.columns, matrix.depth]));
            b.cast(table, DType::F32).unwrap()
        })
    };
    let narrowed = |format| {
        Source::new(plain(DType::F32), &base().with_weights(format)).unwrap().program().clone()
    };
    let quantised = |matrix: Matrix| tied(|b| matrix.build(b));
    let bytes = Matrix { code: Code::U8, block: None, ..matrix };
    for (program, bits) in [
        (plain(DType::F32), 32.0),
        (plain(DType::F16), 16.0),
        (narrowed(WeightFormat::F16), 16.0),
        (narrowed(WeightFormat::Int8), 8.25),
        (narrowed(WeightFormat::Int4), 4.5),
        (quantised(matrix), 5.0),
        (quantised(Matrix { zeros: Zeros::Codes, ..matrix }), 5.25),
        (quantised(bytes), 8.25),
        (quantised(Matrix { zeros: Zeros::Codes, ..bytes }), 8.3),
    ] {
        let limit = 1.1 * bits / 8.0 * (matrix.columns * matrix.depth) as f64;
        let found = weight_bytes(&program, &Options::default());
        assert!(found as f64 <= limit, "{found} bytes for {bits} bits");

        let ids = vec![("x".into(), Tensor::vector(&[250_i64, 0, 17, -1, 240]))];
        let mut session = compile(&program, &base()).unwrap().session();
        let found = run(&mut session, &ids).unwrap().remove(0);
        let tolerance = if bits == 4.5 { 1e-3 } else { 1e-4 };
        assert_eq!(difference(&found, &interpret(&program, &ids), tolerance), None, "{bits} bits");
        // The columns that fill the last panel are no rows of the table.
        assert!(run(&mut session, &vec![("x".into(), Tensor::vector(&[251_i64]))]).is_err());
    }
}

#[test]
fn a_table_that_differs_in_one_element_is_not_shared() {
    let table = floats(DType::F32, &[20, 8]);
    let mut b = Builder::new();
    let ids = input(&mut b, DType::I64, &[]);
    let changed = |at| if at == 3 * 8 + 7 { 9.0.into() } else { table.get(at) };
    let other = b.constant(Tensor::from_fn(DType::F32, table.shape(), changed));
    let rows = b.gather(other, 0, ids).unwrap();
    let table = b.constant(table);
    let weights = b.transpose(table, &[1, 0]).unwrap();
    let y = b.matmul(rows, weights).unwrap();
    b.output("y", y).unwrap();
    let program = b.finish();
    assert_agrees("near miss", &program, &feeds(&program));
}

#[test]
fn a_model_in_f16_keeps_its_weights_in_f16() {
    let mut b = Builder::new();
    let x = input(&mut b, DType::F16, &[96]);
    let stored = b.constant(floats(DType::F16, &[64, 96]));
    let weights = b.transpose(stored, &[1, 0]).unwrap();
    let y = b.matmul(x, weights).unwrap();
    b.output("y", y).unwrap();
    let program = b.finish();
    assert_eq!(weight_bytes(&program, &Options::default()), 64 * 96 * 2);

    let widened = Options::default().without_pass("keep-halves");
    for feed in feeds(&program) {
        let [kept, widened] = [&Options::default(), &widened]
            .map(|options| run(&mut compile(&program, options).unwrap().session(), &feed).unwrap());
        assert_eq!(kept, widened);
    }
}

#[test]
fn a_norm_and_its_rounding_are_one_kernel() {
    type Norm = fn(&mut Builder, Value) -> pdc_compiler::ir::Result<Value>;
    let norms: [Norm; 3] = [
        |b, x| {
            let scale =
                b.constant(Tensor::from_fn(DType::F32, &[128], |at| (at as f64 / 64.0).into()));
            pdc_ops::nn::norm::rms_norm(
                b,
                x,
                &[1],
                pdc_ops::nn::norm::Affine { scale, shift: None },
                1e-5,
            )
        },
        |b, x| pdc_ops::nn::norm::standardise(b, x, &[1], 1e-5),
        // No routine computes this one.
        |b, x| Ok(pdc_ops::nn::norm::l2_normalise(b, x, 1, 1e-5)?[0]),
    ];
    for norm in norms {
        let mut b = Builder::new();
        let x = input(&mut b, DType::F32, &[USUAL.depth]);
        let x = norm(&mut b, x).unwrap();
        let x = b.apply(Op::MayQuantize { block: 32 }, &[x]).unwrap();
        let weights = Matrix { is_transposed: false, ..USUAL }.build(&mut b);
        let y = b.matmul(x, weights).unwrap();
        b.output("y", y).unwrap();
        let program = b.finish();

        let lowered = lowered(&program);
        assert_eq!(text::print(&lowered).matches("= fused").count(), 2);
        let mut session = compile(&program, &base()).unwrap().session();
        for feed in feeds(&program) {
            let found = run(&mut session, &feed).unwrap().remove(0);
            // The last bit of a norm may decide a code.
            assert_eq!(difference(&found, &interpret(&lowered, &feed), 2e-2), None);
        }
    }
}

//! Weights that are stored as `f16`, `i8` or 4 bits, and quantised products that stay in bytes.

mod support;

use std::ops::ControlFlow;

use fastrand::Rng;
use pdc_compiler::ir::{Builder, DType, Interpreter, Program, Rewriter, Scalar, Tensor, text};
use pdc_compiler::{Options, Source, WeightFormat};
use pdc_passes::processor::{CpuTarget, Processor};
use support::{Feed, assert_agrees, base, difference, feed, parse};

const FORMATS: [WeightFormat; 3] = [WeightFormat::F16, WeightFormat::Int8, WeightFormat::Int4];

/// Parses statements, and makes a constant of the input `w`.
fn with_weights(statements: &str, mut element: impl FnMut(usize) -> Scalar) -> Program {
    let program = parse(statements);
    let mut b = Builder::new();
    let mut parameters = Vec::new();
    for (input, ty) in program.typed_inputs() {
        parameters.push(match input.name.as_str() {
            "w" => b.constant(Tensor::from_fn(ty.dtype, &ty.static_shape().unwrap(), &mut element)),
            name => b.input(name, ty.clone()).unwrap(),
        });
    }
    let mut rewriter = Rewriter::with_inputs(program.graph(), b, &parameters);
    program.graph().nodes().iter().for_each(|node| rewriter.copy(node).unwrap());
    let y = rewriter.values(program.graph().outputs())[0];
    rewriter.builder.output("y", y).unwrap();
    rewriter.builder.finish()
}

fn layer(x: &str, w: &str, statements: &str) -> String {
    let statements = statements.replace("; ", "\n");
    format!("%x = input \"x\" : {x}\n%w = input \"w\" : {w}\n{statements}\noutput \"y\", %y")
}

fn narrowed(program: &Program, format: WeightFormat) -> Source {
    Source::new(program.clone(), &base().with_weights(format)).unwrap()
}

fn interpret(program: &Program, feed: &Feed) -> Tensor {
    Interpreter::new(program).run(feed.clone()).unwrap().remove(0)
}

#[test]
fn each_kind_of_weight_shrinks_and_changes_results_a_little() {
    for (x, w, statements) in [
        ("f32[n, 70]", "f32[70, 150]", "%y = matmul %x, %w"),
        ("f32[n, 70]", "f32[150, 70]", "%t = transpose %w, [1, 0]; %y = matmul %x, %t"),
        ("f32[70, n]", "f32[150, 70]", "%y = matmul %w, %x"),
        ("f32[3, n, 70]", "f32[3, 70, 60]", "%y = matmul %x, %w"),
        ("f32[1, n, 2, 32]", "f32[3, 3, 32, 32]", "%y = conv %x, %w, low=[1, 1], high=[1, 1]"),
        ("f32[n, 5, 80]", "f32[3, 40, 96]", "%y = conv %x, %w, groups=2"),
        ("i64[n]", "f32[150, 70]", "%y = gather %w, %x, axis=0"),
    ] {
        let mut random = Rng::with_seed(0);
        let program =
            with_weights(&layer(x, w, statements), |_| ((random.f64() - 0.5) / 8.0).into());
        let feeds = [0, 1, 7].map(|n| feed(&program, &[("n", n)]));
        let exact = interpret(&program, &feeds[2]);
        let bytes = |source: &Source| source.compile().unwrap().model().unwrap().weight_bytes();

        // Evenly spread weights are off by a 254th of their norm in 8 bits.
        for (format, share, errors, tolerance) in [
            (WeightFormat::F16, 0.5, 1.5e-4..2.5e-4, 2e-3),
            (WeightFormat::Int8, 0.27, 3.7e-3..4.1e-3, 2e-2),
        ] {
            let source = narrowed(&program, format);
            let context = format!("{w} as {format:?}");
            let [weight] = source.narrowed_weights() else { panic!("{context}") };
            assert!(errors.contains(&weight.error.unwrap()), "{context}: {weight:?}");
            assert!(weight.bytes_after as f64 <= share * weight.bytes_before as f64, "{context}");
            // Panels are padded.
            assert!(bytes(&source) as f64 <= 1.1 * weight.bytes_after as f64, "{context}");
            let found = interpret(source.program(), &feeds[2]);
            assert_eq!(difference(&found, &exact, tolerance), None, "{context}");
            assert_agrees(&context, source.program(), &feeds);

            // On a CPU, no kernel widens the whole weight.
            let on_cpu = Source::new(source.program().clone(), &Options::default()).unwrap();
            let packed = on_cpu.dump_after("outline").unwrap().to_string();
            assert!(statements.contains("gather") || !packed.contains("= cast"), "{packed}");
        }
    }
}

#[test]
fn matrices_and_tables_go_to_4_bits_at_any_magnitude() {
    for (x, w, statements, magnitude) in [
        ("f32[n, 125]", "f32[125, 250]", "%y = matmul %x, %w", 1.0),
        ("f32[n, 128]", "f32[250, 128]", "%t = transpose %w, [1, 0]; %y = matmul %x, %t", 1e-9),
        ("f32[128, n]", "f32[250, 128]", "%y = matmul %w, %x", 1e9),
        ("i64[n]", "f32[250, 125]", "%y = gather %w, %x, axis=0", 1.0),
    ] {
        let mut random = Rng::with_seed(0);
        let element = |_| ((random.f64() - 0.5) * magnitude).into();
        let program = with_weights(&layer(x, w, statements), element);
        let source = narrowed(&program, WeightFormat::Int4);
        let [weight] = source.narrowed_weights() else { panic!("{w}") };
        // Evenly spread weights are off by about a 16th of their norm.
        assert!((0.055..0.07).contains(&weight.error.unwrap()), "{w}: {weight:?}");
        assert!(weight.bytes_after * 6 < weight.bytes_before, "{w}: {weight:?}");
        let model = source.compile().unwrap().model().unwrap();
        assert!(model.weight_bytes() * 6 < weight.bytes_before, "{w}");

        let feed = feed(&program, &[("n", 7)]);
        let rounded = interpret(source.program(), &feed);
        assert_eq!(difference(&rounded, &interpret(&program, &feed), 1.1 * magnitude), None, "{w}");
        let found = support::run(&mut model.session(), &feed).unwrap().remove(0);
        assert_eq!(difference(&found, &rounded, 0.08 * magnitude), None, "{w}");
    }
}

#[test]
fn convolutions_get_8_bits_where_4_are_asked_for() {
    let statements = layer("f32[n, 5, 80]", "f32[3, 80, 32]", "%y = conv %x, %w");
    let program = with_weights(&statements, |at| (at as f64).sin().into());
    let [four, eight] = [WeightFormat::Int4, WeightFormat::Int8].map(|it| narrowed(&program, it));
    assert_eq!(four.narrowed_weights(), eight.narrowed_weights());
}

#[test]
fn each_output_channel_has_its_own_scale() {
    // Column `j` is a multiple of `j / 64` of up to 127 times, so 8 bits hold it exactly.
    let element = |at: usize| ((at / 64 * 2 + 1) as f64 * (at % 64) as f64 / 64.0).into();
    let program = with_weights(&layer("f32[2, 64]", "f32[64, 64]", "%y = matmul %x, %w"), element);
    let source = narrowed(&program, WeightFormat::Int8);
    let feed = feed(&program, &[]);
    assert_eq!(source.narrowed_weights()[0].error, Some(0.0));
    assert_eq!(interpret(source.program(), &feed), interpret(&program, &feed));
}

#[test]
fn a_model_in_f16_sums_its_steps_in_f32() {
    let program =
        with_weights(&layer("f16[1, 512]", "f16[512, 16]", "%y = matmul %x, %w"), |_| 0.125.into());
    let feed = vec![("x".into(), Tensor::from_fn(DType::F16, &[1, 512], |_| 2.into()))];
    for format in FORMATS {
        let source = narrowed(&program, format);
        assert_eq!(interpret(source.program(), &feed).get(0), Scalar::Float(128.0));
        assert_agrees("f16", source.program(), std::slice::from_ref(&feed));
    }
}

#[test]
fn a_weight_that_the_format_cannot_hold_stays_and_is_reported() {
    let statements = layer("f32[1, 64]", "f32[64, 64]", "%y = matmul %x, %w");
    for (odd_one, fits) in
        [(1e5, [false, true, true]), (f64::NEG_INFINITY, [false; 3]), (f64::NAN, [false; 3])]
    {
        let program = with_weights(&statements, |at| if at == 9 { odd_one } else { 0.5 }.into());
        for (format, fits) in FORMATS.into_iter().zip(fits) {
            let source = narrowed(&program, format);
            assert_eq!(source.narrowed_weights()[0].error.is_some(), fits, "{odd_one} {format:?}");
            let printed = text::print(source.program());
            assert_eq!(printed.contains("barrier") || printed.contains("dequantize"), fits);
        }
    }
}

#[test]
fn small_and_depthwise_weights_stay() {
    for (x, w, statements) in [
        ("f32[1, 63]", "f32[63, 64]", "%y = matmul %x, %w"),
        ("f32[1, 8]", "f32[8, 1024]", "%y = matmul %x, %w"),
        ("f32[1, 20, 256]", "f32[17, 1, 256]", "%y = conv %x, %w, groups=256"),
    ] {
        let program = with_weights(&layer(x, w, statements), |_| 0.5.into());
        assert_eq!(narrowed(&program, WeightFormat::Int8).narrowed_weights(), []);
    }
}

/// The compiled model uses this CPU's type of byte, if any. The interpreter checks both.
#[test]
fn quantised_products_are_exact_in_bytes() {
    const CONV: &str = "conv %centred, %w, low=[1], high=[2]";
    for (dtype, shape, w, product, span, in_bytes) in [
        ("u8", "n, 37", "37, 21", "matmul %centred, %w", 128, true),
        ("i8", "2, n, 64", "64, 70", "matmul %centred, %w", 128, true),
        ("u8", "n, 5, 3", "3, 3, 17", CONV, 128, true),
        ("i8", "n, 5, 18", "2, 9, 8", &format!("{CONV}, groups=2"), 128, true),
        ("u8", "n, 37", "37, 21", "matmul %centred, %w", 255, false),
    ] {
        let units = vec!["1"; shape.split(',').count()].join(", ");
        let statements = format!(
            "%zero = input \"zero\" : {dtype}[{units}]; %wide = cast %x : i16[{shape}]; \
             %one = cast %zero : i16[{units}]; %all = broadcast %one : i16[{shape}]; \
             %centred = sub %wide, %all; %y = {product}"
        );
        let statements = layer(&format!("{dtype}[{shape}]"), &format!("i16[{w}]"), &statements);
        let mut random = Rng::with_seed(0);
        let program = with_weights(&statements, |_| random.i32(-span..span).into());
        let feeds = [0, 1, 9].map(|n| {
            let mut feed = feed(&program, &[("n", n)]);
            for (_, x) in &mut feed {
                *x = Tensor::from_fn(x.dtype(), x.shape(), |_| random.i32(..).into());
            }
            feed
        });
        assert_agrees(&statements, &program, &feeds);

        for has_dot_product in [false, true] {
            let processor = Processor::Cpu(CpuTarget::baseline(has_dot_product));
            let options = pdc_passes::Options { processor, ..Default::default() };
            let lowered =
                pdc_passes::run(program.clone(), &options, |_, _| ControlFlow::Continue(()))
                    .unwrap();
            assert_eq!(text::print(&lowered).contains("i16["), !in_bytes, "{statements}");
            for feed in &feeds {
                assert_eq!(interpret(&lowered, feed), interpret(&program, feed), "{statements}");
            }
        }
    }
}

//! Results that a faster method or a narrower type could spoil: a window beside an outlier, a whole
//! number before a step, a square that overflows `f16`.

mod support;

use fastrand::Rng;
use pdc_compiler::Source;
use pdc_compiler::ir::{DType, Interpreter, Program, Tensor, text};
use pdc_passes::Pass;
use support::onnx::{self, message};
use support::{Feed, base, compile, difference, parse, run};

/// Convolutions that Winograd's method takes: the input with its two symbols, their sizes, the
/// filter, and the windows.
const TILED: [(&str, [usize; 2], &[usize], &str); 5] = [
    ("2, n, m, 18", [9, 10], &[3, 3, 18, 20], "low=[1, 1], high=[1, 1]"),
    ("1, n, m, 16", [13, 7], &[3, 3, 16, 17], "dilation=[2, 1], high=[2, 0]"),
    ("1, n, m, 32", [7, 6], &[5, 5, 32, 16], "low=[2, 2], high=[2, 2]"),
    ("1, n, m, 96", [1, 19], &[1, 7, 96, 96], "low=[0, 3], high=[0, 3]"),
    ("1, 150, 32", [0, 0], &[3, 32, 32], "dilation=[3], low=[6]"),
];

fn floats(shape: &[usize], mut element: impl FnMut(usize) -> f64) -> Tensor {
    Tensor::from_fn(DType::F32, shape, |at| element(at).into())
}

fn noise(shape: &[usize], scale: f64) -> Tensor {
    let mut random = Rng::with_seed(shape.len() as u64);
    floats(shape, |_| (random.f64() - 0.5) * scale)
}

/// The elements and the type of a constant, in the text form.
fn literal(tensor: &Tensor) -> String {
    format!("{:?} : {}", tensor.to_vec::<f32>().unwrap(), tensor.ty())
}

fn compiled(program: &Program, feed: &Feed) -> Tensor {
    run(&mut compile(program, &base()).unwrap().session(), feed).unwrap().remove(0)
}

fn interpreted(program: &Program, feed: &Feed) -> Tensor {
    Interpreter::new(program).run(feed.iter().cloned()).unwrap().remove(0)
}

fn is_tiled(program: &Program) -> bool {
    let tiled = Pass::named("winograd").unwrap().apply(program, &Default::default()).unwrap();
    text::print(&tiled).contains("winograd_conv")
}

/// A convolution of the input `x` by `%w`, which `filter` defines.
fn convolution(input: &str, filter: &str, windows: &str) -> Program {
    parse(&format!(
        "%x = input \"x\" : f32[{input}]\n%w = {filter}\n%y = conv %x, %w, {windows}\noutput \"y\", %y"
    ))
}

fn sizes_of(input: &str, [n, m]: [usize; 2]) -> Vec<usize> {
    let size = |word: &str| word.parse().unwrap_or(if word == "n" { n } else { m });
    input.split(", ").map(size).collect()
}

#[test]
fn a_result_depends_only_on_its_own_window() {
    for (input, symbols, filter, windows) in TILED {
        let weights = format!("constant {}", literal(&noise(filter, 0.1)));
        let program = convolution(input, &weights, windows);
        assert!(is_tiled(&program), "{filter:?}");
        let mut session = compile(&program, &base()).unwrap().session();

        let shape = sizes_of(input, symbols);
        let clean = noise(&shape, 2.0);
        let mut random = Rng::with_seed(0);
        let mut with_one = |value: f64| {
            let place = random.usize(..clean.count());
            floats(&shape, |at| if at == place { value } else { clean.get(at).to_f64() })
        };
        let with_hole = |scale: f64| {
            let is_kept = |at: usize| at < clean.count() / 3;
            floats(&shape, |at| if is_kept(at) { scale * clean.get(at).to_f64() } else { 0.0 })
        };
        let mut images = [f64::NAN, f64::INFINITY, -9999.0, 1e20, 3e38].map(&mut with_one).to_vec();
        images.extend([clean.clone(), with_hole(1.0), with_hole(1e-25), with_hole(1e30)]);
        let ones = format!("constant {}", literal(&floats(filter, |_| 1.0)));
        let summer = compile(&convolution(input, &ones, windows), &base()).unwrap();
        for (case, x) in images.into_iter().enumerate() {
            // The same convolution of magnitudes says how much rounding each window may have.
            let magnitudes = floats(&shape, |at| x.get(at).to_f64().abs() * 0.025);
            let scales = run(&mut summer.session(), &vec![("x".into(), magnitudes)]);
            let scales = scales.unwrap().remove(0);

            let feed = vec![("x".to_owned(), x)];
            let found = run(&mut session, &feed).unwrap().remove(0);
            let expected = interpreted(&program, &feed);
            for at in 0..found.count() {
                let [found, expected] = [&found, &expected].map(|it| it.get(at).to_f64());
                let is_near = (found - expected).abs() <= 1e-5 * scales.get(at).to_f64();
                let is_same = found == expected || (found.is_nan() && expected.is_nan());
                let is_right = is_same || (expected.is_finite() && is_near);
                assert!(is_right, "{filter:?}, case {case}: {at} is {found:e}, not {expected:e}");
            }
        }
    }
}

#[test]
fn whole_and_infinite_weights_are_multiplied_directly() {
    let (input, symbols, filter, windows) = TILED[0];
    let learned = noise(filter, 0.1);
    let x = floats(&sizes_of(input, symbols), |at| (1 + at % 7) as f64);
    let columns = filter[3];
    let one_column_counts = |at| if at % columns == 3 { 1.0 } else { learned.get(at).to_f64() };
    let centre = learned.count() * 4 / 9 + 3;
    let one_is_infinite = |at| if at == centre { f64::INFINITY } else { learned.get(at).to_f64() };

    for weights in [floats(filter, one_column_counts), floats(filter, one_is_infinite)] {
        let fed = convolution(input, &format!("input \"w\" : {}", weights.ty()), windows);
        let stored = convolution(input, &format!("constant {}", literal(&weights)), windows);
        assert!(is_tiled(&fed) && !is_tiled(&stored));

        let feed = vec![("x".into(), x.clone()), ("w".into(), weights)];
        let [found, expected] = [compiled, interpreted].map(|result_of| {
            let y = result_of(&fed, &feed);
            floats(&[y.count() / columns], |row| y.get(row * columns + 3).to_f64())
        });
        assert_eq!(difference(&found, &expected, 0.0), None);
    }
}

#[test]
fn whole_numbers_reach_a_step_whole() {
    let prelude = r#"%x = input "x" : f32[60, 2]
        %divisor = constant [41] : f32[1, 1]
        %pairs = broadcast %divisor : f32[60, 2]
        %singles = broadcast %divisor : f32[60, 1]
        %ones = constant [1, 1] : f32[2, 1]"#;
    let x = floats(&[60, 2], |at| (41 * (at / 2 + at % 2 * 3)) as f64);
    for statements in [
        "%sums = matmul %x, %ones\n%whole = div %sums, %singles",
        "%shares = div %x, %pairs\n%whole = matmul %shares, %ones",
        "%shares = div %x, %pairs\n%whole = reduce %shares, sum, axes=[1]",
        "%shares = div %x, %pairs\n%whole = stop_gradient %shares",
        // The deviation of 0 and 82 is 41.
        "%ramp = constant [0, 82] : f32[1, 2]\n%ramps = broadcast %ramp : f32[60, 2]
         %zeros = sub %x, %x\n%rows = add %zeros, %ramps
         %whole = layer_norm %rows, axes=[1], epsilon=0",
    ] {
        let program =
            parse(&format!("{prelude}\n{statements}\n%y = floor %whole\noutput \"y\", %y"));
        let exact = parse(&format!("{prelude}\n{statements}\n%y = round %whole\noutput \"y\", %y"));
        let feed = vec![("x".to_owned(), x.clone())];
        assert_eq!(compiled(&program, &feed), interpreted(&exact, &feed), "{statements}");
    }
}

#[test]
fn a_large_shift_and_its_opposite_still_round() {
    let program = parse(
        r#"%x = input "x" : f32[1, 1]
        %weight = constant [0.7] : f32[1, 1]
        %rounder = constant [12582912] : f32[1, 1]
        %product = matmul %x, %weight
        %raised = add %product, %rounder
        %y = sub %raised, %rounder
        output "y", %y"#,
    );
    let feed = vec![("x".to_owned(), floats(&[1, 1], |_| 4.0))];
    assert_eq!(compiled(&program, &feed), floats(&[1, 1], |_| 3.0));
}

/// An RMS norm in `f16`, as it is imported. `CAST` names the source of its two casts.
const HALF_NORM: &str = r#"%x = input "x" : f16[1, 2]
    %squares = mul %x, %x @ Pow "squares"
    %wide = cast %squares : f32[1, 2] @ CAST
    %sum = reduce %wide, sum, axes=[1] @ ReduceMean "variance"
    %two = constant [2] : f32[1, 1] @ ReduceMean "variance"
    %mean = div %sum, %two @ ReduceMean "variance"
    %variance = cast %mean : f16[1, 1] @ CAST
    %size = sqrt %variance @ Sqrt "size"
    %sizes = broadcast %size : f16[1, 2] @ Div "y"
    %y = div %x, %sizes @ Div "y"
    output "y", %y"#;

#[test]
fn squares_overflow_a_half_only_where_the_model_casts_them() {
    let halves = |elements: [f32; 2]| Tensor::new(&[1, 2], &elements).unwrap().cast(DType::F16);
    let feed = vec![("x".to_owned(), halves([-1000.0, 1000.0]))];
    let result = |source| compiled(&parse(&HALF_NORM.replace("CAST", source)), &feed);
    assert_eq!(result("ReduceMean \"variance\""), halves([-1.0, 1.0]));
    assert_eq!(difference(&result("Cast \"own\""), &halves([0.0, 0.0]), 0.0), None);
}

#[test]
fn sines_of_huge_angles_are_right() {
    let angles = [1e5, -3e7, 1.7e12, -1.7e15, 0.5, 1e18, 3e25, 3e38, f64::INFINITY, 1e22, 1.5e300];
    for (dtype, tolerance) in [(DType::F32, 2e-7), (DType::F64, 4e-16)] {
        let x = Tensor::vector(&angles).cast(dtype);
        for (op, function) in [("sin", f64::sin as fn(f64) -> f64), ("cos", f64::cos)] {
            let program = format!("%x = input \"x\" : {dtype}[n]\n%y = {op} %x\noutput \"y\", %y");
            let found = compiled(&parse(&program), &vec![("x".into(), x.clone())]);
            let exact = Tensor::from_fn(dtype, x.shape(), |at| function(x.get(at).to_f64()).into());
            assert_eq!(difference(&found, &exact, tolerance), None, "{op} of {dtype}");
        }
    }
}

#[test]
fn a_clip_with_no_maximum_keeps_the_squares_of_halves() {
    const FLOAT16: i64 = 10;
    let declaration = |name: &str| {
        let shape = message().bytes(1, message().int(1, 2));
        let tensor = message().int(1, FLOAT16).bytes(2, shape);
        message().bytes(1, name).bytes(2, message().bytes(1, tensor))
    };
    let nodes: [onnx::Node; 5] = [
        ("Mul", &["x", "x"], "squares"),
        ("ReduceMean", &["squares"], "mean"),
        ("Clip", &["mean", "least"], "safe"),
        ("Sqrt", &["safe"], "size"),
        ("Div", &["x", "size"], "y"),
    ];
    let least = message().int(2, FLOAT16).bytes(8, "least").bytes(9, [1, 0]);
    let graph = onnx::graph(&[], &nodes).bytes(5, least).bytes(11, declaration("x"));
    let no_files = |_: &str| Err::<Vec<u8>, _>(std::io::ErrorKind::NotFound.into());
    let source = Source::from_onnx(onnx::with_header(graph), no_files, &base()).unwrap();

    let halves = |elements: [f32; 2]| Tensor::vector(&elements).cast(DType::F16);
    let result = |x| compiled(source.program(), &vec![("x".into(), halves(x))]);
    assert_eq!(result([-1000.0, 1000.0]), halves([-1.0, 1.0]));
    // The root of the greatest `f16` is 255.9.
    assert_eq!(result([f32::INFINITY, 256.0]), halves([f32::INFINITY, 1.0]));
}

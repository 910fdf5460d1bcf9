//! The functions that Cranelift's code leaves to the runtime's routines.

mod support;

use pdc_compiler::ir::{Interpreter, Program, Tensor};
use pdc_compiler::{Backend, Options, Source};
use support::{Feed, assert_agrees, compile, difference, feed, parse, run};

/// Pairs of `n` and `m` on both sides of a vector, a strip and a task.
const SIZES: [[usize; 2]; 7] = [[0, 5], [3, 0], [1, 1], [2, 16], [17, 37], [40, 131], [2, 3100]];

fn kernels(program: &Program, level: &str, triple: &str) -> String {
    let options = Options::default().with_backend(Backend::Cranelift);
    let source = Source::new(program.clone(), &options.with_target(triple).with_cpu(level));
    source.unwrap().dump_after("lower").unwrap().to_string()
}

fn kernels_with_routines(program: &Program) -> String {
    kernels(program, "x86-64-v3", "x86_64-unknown-linux-gnu")
}

/// Checks that some statements call a routine where that pays, and agree with the interpreter.
fn check(routine: &str, statements: &str, sizes: &[[usize; 2]]) {
    let program = parse(statements);
    let call = format!(" {routine}(source: ");
    let text = kernels_with_routines(&program);
    assert!(text.contains(&call), "{statements}\n{text}");
    assert!(!kernels(&program, "armv8-a", "aarch64-unknown-linux-gnu").contains(&call));
    let feeds = sizes.iter().map(|&[n, m]| feed(&program, &[("n", n), ("m", m)]));
    assert_agrees(statements, &program, &Vec::from_iter(feeds));
}

/// Each routine, with statements that compute `%y` from `%x` by it.
const ACTIVATIONS: [(&str, &str); 5] = [
    ("gelu", "%y = gelu %x"),
    ("gelu_tanh", "%y = gelu %x, tanh=true"),
    ("silu", "%gate = sigmoid %x\n%y = mul %x, %gate"),
    ("sigmoid", "%y = sigmoid %x"),
    ("tanh", "%y = tanh %x"),
];

#[test]
fn activations_of_inputs_and_of_products() {
    for (routine, activation) in ACTIVATIONS {
        let alone = format!("%x = input \"x\" : f32[n, m]\n{activation}\noutput \"y\", %y");
        check(routine, &alone, &SIZES);
        let after_product = format!(
            r#"%a = input "a" : f32[n, 3]
               %b = input "b" : f32[3, m]
               %bias = input "bias" : f32[1, m]
               %biases = broadcast %bias : f32[n, m]
               %product = matmul %a, %b
               %x = add %product, %biases
               {activation}
               output "y", %y"#
        );
        check(routine, &after_product, &SIZES[..6]);
    }
}

#[test]
fn ops_before_and_after_an_activation_are_stages_around_it() {
    let sources = [
        "%x = input \"x\" : f32[n, m]",
        r#"%a = input "a" : f32[n, 3]
           %b = input "b" : f32[3, m]
           %x = matmul %a, %b"#,
    ];
    for source in sources {
        let statements = format!(
            r#"{source}
               %factor = input "factor" : f32[n, 1]
               %factors = broadcast %factor : f32[n, m]
               %scaled = mul %x, %factors
               %active = gelu %scaled
               %y = sub %active, %x
               output "y", %y"#
        );
        check("gelu", &statements, &SIZES);
    }
}

#[test]
fn an_activation_reads_some_columns_of_an_input_in_place() {
    let statements = r#"%both = input "both" : f32[n, 70]
        %x = slice %both, start=[0, 30] : f32[n, 40]
        %y = tanh %x
        output "y", %y"#;
    check("tanh", statements, &[[0, 0], [1, 0], [100, 0]]);
    assert!(kernels_with_routines(&parse(statements)).contains("source_stride: 70"));
}

#[test]
fn a_grouped_convolution_has_its_activation_by_groups() {
    let statements = r#"%x = input "x" : f32[1, n, m, 4]
        %w = input "w" : f32[1, 1, 2, 38]
        %bias = input "bias" : f32[1, 1, 1, 38]
        %biases = broadcast %bias : f32[1, n, m, 38]
        %sums = conv %x, %w, groups=2
        %biased = add %sums, %biases
        %y = tanh %biased
        output "y", %y"#;
    check("tanh", statements, &[[1, 1], [5, 7], [13, 14]]);
}

#[test]
fn an_activation_that_is_also_read_elsewhere_stays_right() {
    let statements = r#"%x = input "x" : f32[n, n]
        %active = tanh %x
        %flipped = transpose %active, [1, 0]
        %y = sub %active, %flipped
        output "y", %y"#;
    let program = parse(statements);
    assert_agrees(statements, &program, &[feed(&program, &[("n", 21)])]);
}

#[test]
fn layer_norms_with_and_without_their_neighbours() {
    for width in [16, 50, 64] {
        let inputs = format!(
            r#"%a = input "a" : f32[n, {width}]
               %b = input "b" : f32[n, {width}]
               %row = input "row" : f32[1, {width}]
               %rows = broadcast %row : f32[n, {width}]"#
        );
        for (before, after) in [
            ("%x = add %a, %b", "%scaled = mul %normal, %rows\n%y = add %scaled, %rows"),
            ("%x = mul %a, %b", "%y = sub %normal, %a"),
        ] {
            let norm = "%normal = layer_norm %x, axes=[1], epsilon=0.001";
            let statements = format!("{inputs}\n{before}\n{norm}\n{after}\noutput \"y\", %y");
            check("layer_norm", &statements, &[[0, 0], [1, 0], [70, 0], [200, 0]]);
        }
    }
}

#[test]
fn rms_norms_as_a_quotient_and_as_products() {
    let spellings = [
        "%root = sqrt %padded\n%roots = broadcast %root : f32[n, 48]\n%normal = div %x, %roots",
        "%root = sqrt %padded\n%factor = div %ones, %root
         %factors = broadcast %factor : f32[n, 48]\n%normal = mul %factors, %x",
        "%factor = pow %padded, %exponents
         %factors = broadcast %factor : f32[n, 48]\n%normal = mul %x, %factors",
    ];
    let numbers = [("ones", 1.0), ("exponents", -0.5), ("counts", 48.0), ("epsilons", 1e-3)].map(|(name, number)| {
        format!("%{name}1 = constant [{number:?}] : f32[1, 1]\n%{name} = broadcast %{name}1 : f32[n, 1]")
    });
    for spelling in spellings {
        let statements = format!(
            r#"%a = input "a" : f32[n, 48]
               %b = input "b" : f32[n, 48]
               %row = input "row" : f32[1, 48]
               %rows = broadcast %row : f32[n, 48]
               {}
               %x = add %a, %b
               %squares = mul %x, %x
               %sum = reduce %squares, sum, axes=[1]
               %mean = div %sum, %counts
               %padded = add %mean, %epsilons
               {spelling}
               %y = mul %rows, %normal
               output "y", %y
               output "x", %x"#,
            numbers.join("\n")
        );
        check("rms_norm", &statements, &[[0, 0], [1, 0], [70, 0]]);
    }
}

#[test]
fn the_extremes_of_an_activation_come_from_its_routine() {
    let statements = r#"%x = input "x" : f32[n, m]
        %y = gelu %x
        %least = reduce %y, min, axes=[0, 1]
        %greatest = reduce %y, max, axes=[0, 1]
        output "y", %y
        output "least", %least
        output "greatest", %greatest"#;
    check("gelu", statements, &SIZES);
    assert!(kernels_with_routines(&parse(statements)).contains("summary: "));
}

#[test]
fn quantising_with_a_scale_and_a_zero_point_of_the_run() {
    let statements = r#"%x = input "x" : f32[n, m]
        %scale = input "scale" : f32[]
        %zero = input "zero" : u8[]
        %y = quantize %x, %scale, %zero, u8
        output "y", %y"#;
    check("quantize_u8", statements, &SIZES);
}

fn unusual_floats() -> Feed {
    let special =
        [0.0, 1e-42, 1e-20, 3.9, 9.1, 88.0, 104.0, 1e19, f32::MAX, f32::INFINITY, f32::NAN];
    let sweep = (0..501).map(|step| step as f32 / 50.0);
    let floats = Vec::from_iter(special.into_iter().chain(sweep).flat_map(|x| [x, -x]));
    vec![("x".into(), Tensor::vector(&floats))]
}

/// Too few columns leave the formula in generated code.
#[test]
fn a_routine_gives_the_bits_of_generated_code() {
    let feed = unusual_floats();
    for (routine, activation) in ACTIVATIONS {
        let program = |shape: &str| {
            parse(&format!("%x = input \"x\" : f32[{shape}]\n{activation}\noutput \"y\", %y"))
        };
        let options = Options::default().with_backend(Backend::Cranelift);
        let whole = run(&mut compile(&program("n"), &options).unwrap().session(), &feed).unwrap();
        let expected = Interpreter::new(&program("n")).run(feed.iter().cloned()).unwrap();

        assert!(!kernels_with_routines(&program("1")).contains("(source: "));
        let mut session = compile(&program("1"), &options).unwrap().session();
        for (at, x) in feed[0].1.scalars().enumerate() {
            let one = |tensor: &Tensor| Tensor::vector(&[tensor.get(at).to_f64() as f32]);
            let alone = run(&mut session, &vec![("x".into(), one(&feed[0].1))]).unwrap();
            assert_eq!(difference(&one(&whole[0]), &alone[0], 0.0), None, "{routine} of {x:?}");
            assert_eq!(difference(&alone[0], &one(&expected[0]), 1e-5), None, "{routine} of {x:?}");
        }
    }
}

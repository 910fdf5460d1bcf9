//! Every schedule is cut for the threads that a run has, and gives the same bits however it is cut.

mod support;

use pdc_compiler::ir::{DType, Interpreter, Program, Tensor};
use pdc_compiler::runtime::Profile;
use pdc_compiler::{Options, Source, WeightFormat};
use support::{Arguments, Feed, compile, difference, feed, networks, parse, run};

const THREADS: [usize; 5] = [2, 3, 7, 16, 64];

/// Inputs whose sums round, and so show their order.
fn rounding_feed(program: &Program, sizes: &[(&str, usize)]) -> Feed {
    let mut random = fastrand::Rng::with_seed(1);
    let mut feed = feed(program, sizes);
    for (_, tensor) in feed.iter_mut().filter(|(_, tensor)| tensor.dtype().is_float()) {
        *tensor = Tensor::from_fn(tensor.dtype(), tensor.shape(), |_| (random.f64() - 0.5).into());
    }
    feed
}

/// Compares the bits at each number of threads. On 16, a kernel whose name starts as given must be
/// offered to all but one at least, in the last run.
fn check(program: &Program, options: &Options, feeds: &[Feed], kernel: &str) {
    let model = compile(program, options).unwrap();
    let mut alone = model.clone().with_threads(1).session();
    let expected = Vec::from_iter(feeds.iter().map(|feed| run(&mut alone, feed).unwrap()));
    for threads in THREADS {
        let mut session = model.clone().with_threads(threads).session();
        for (number, (feed, expected)) in feeds.iter().zip(&expected).enumerate() {
            for (found, expected) in run(&mut session, feed).unwrap().iter().zip(expected) {
                assert!(found.bytes() == expected.bytes(), "{kernel}, feed {number}, on {threads}");
            }
        }
    }
    let arguments = Arguments::new(feeds.last().unwrap());
    let profile = model.with_threads(16).session().profile(arguments.views()).unwrap();
    let own = profile.launches.iter().filter(|launch| launch.kernel.starts_with(kernel));
    let most = own.map(|launch| launch.threads).max();
    assert!(most >= Some(15), "{kernel} in {:#?}", profile.launches);
}

/// The same for some statements, at each pair of sizes for `n` and `m`.
fn check_sizes(statements: &str, sizes: &[[usize; 2]], kernel: &str) {
    let program = parse(statements);
    let feeds = sizes.iter().map(|&[n, m]| rounding_feed(&program, &[("n", n), ("m", m)]));
    check(&program, &Options::default(), &Vec::from_iter(feeds), kernel);
}

/// Statements that define `%name` as constant weights of a shape.
fn weights(name: &str, shape: &[usize]) -> String {
    let mut random = fastrand::Rng::with_seed(2);
    let elements = Vec::from_iter((0..shape.iter().product()).map(|_: usize| random.f32() - 0.5));
    format!("%{name} = constant {elements:?} : f32{shape:?}\n")
}

#[test]
fn products_by_weights() {
    let statements = weights("w", &[900, 200])
        + r#"%x = input "x" : f32[n, 900]
             %skip = input "skip" : f32[n, 200]
             %sums = matmul %x, %w
             %y = add %sums, %skip
             %z = tanh %y
             output "z", %z"#;
    let sizes = [[0, 0], [1, 0], [7, 0], [145, 0], [301, 0]];
    check_sizes(&statements, &sizes, "matmul");
    check_sizes(&statements.replace("tanh %y", "max %y, %y"), &sizes, "matmul");

    let program = parse(&statements);
    let lowered = Source::new(program.clone(), &Options::default()).unwrap();
    assert!(lowered.dump_after("outline").unwrap().to_string().contains("packed_matmul"));
    let feeds = sizes.map(|[n, _]| rounding_feed(&program, &[("n", n)]));
    for format in [WeightFormat::F16, WeightFormat::Int8, WeightFormat::Int4] {
        let options = Options::default().with_weights(format);
        check(&program, &options, &feeds, "matmul");
    }
}

#[test]
fn a_product_that_computes_its_left_operand() {
    let statements = weights("w", &[96, 60])
        + r#"%x = input "x" : f32[n, 96]
             %gated = mul %x, %x
             %y = matmul %gated, %w
             output "y", %y"#;
    check_sizes(&statements, &[[1, 0], [49, 0], [1001, 0]], "matmul");
}

#[test]
fn products_of_bytes() {
    let codes = Vec::from_iter((0..256 * 200).map(|at: i32| at * 37 % 251 - 125));
    let statements = format!(
        r#"%x = input "x" : u8[n, 256]
           %scale = constant 0.01 : f32[]
           %zero = constant 1 : u8[]
           %floats = dequantize %x, %scale, %zero, u8
           %codes = constant {codes:?} : i8[256, 200]
           %no_zero = constant 0 : i8[]
           %weights = dequantize %codes, %scale, %no_zero, i8
           %y = matmul %floats, %weights
           output "y", %y"#
    );
    check_sizes(&statements, &[[1, 0], [37, 0], [500, 0]], "matmul");
}

#[test]
fn a_few_queries_after_many_keys() {
    let statements = r#"%q = input "q" : f32[1, n, 6, 32]
                        %k = input "k" : f32[1, m, 2, 32]
                        %y = attention %q, %k, %k, scale=0.25
                        output "y", %y"#;
    check_sizes(statements, &[[1, 300], [70, 600], [9, 1500]], "attention");
}

#[test]
fn products_of_two_inputs() {
    for dtype in ["f32", "f64"] {
        let statements = format!(
            r#"%x = input "x" : {dtype}[3, n, 300]
               %w = input "w" : {dtype}[3, 300, m]
               %y = matmul %x, %w
               output "y", %y"#
        );
        check_sizes(&statements, &[[0, 9], [9, 0], [20, 150], [210, 5], [101, 70]], "matmul");
        check_sizes(&statements, &[[2, 33], [1, 1100]], "streaming");
    }
}

#[test]
fn convolutions() {
    let pad = "low=[1, 1], high=[1, 1]";
    for (filter, windows, kernel) in [
        ([3, 3, 32, 80], format!("stride=[2, 2], {pad}"), "conv"),
        ([3, 3, 32, 80], pad.into(), "winograd"),
        ([3, 3, 1, 32], format!("groups=32, {pad}"), "conv"),
        ([3, 3, 32, 3], pad.into(), "planar"),
    ] {
        let statements = weights("w", &filter)
            + &format!(
                r#"%x = input "x" : f32[n, m, m, 32]
                   %y = conv %x, %w, {windows}
                   output "y", %y"#
            );
        check_sizes(&statements, &[[0, 5], [1, 1], [3, 13], [1, 70]], kernel);
    }
}

#[test]
fn a_mobile_block() {
    let statements = weights("up", &[1, 1, 16, 104])
        + &weights("w", &[3, 3, 1, 104])
        + r#"%x = input "x" : f32[n, m, 40, 16]
             %wide = conv %x, %up
             %y = conv %wide, %w, groups=104, stride=[2, 2], low=[1, 1], high=[1, 1]
             output "y", %y"#;
    check_sizes(&statements, &[[0, 5], [1, 1], [3, 9], [1, 61]], "chain");
}

#[test]
fn whole_networks() {
    let program = networks::transformer(1, 64);
    let feeds = [1, 37, 300].map(|seq| rounding_feed(&program, &[("batch", 1), ("seq", seq)]));
    check(&program, &Options::default(), &feeds, "attention");
}

#[test]
fn attention_within_sequences() {
    let program = parse(
        r#"%q = input "q" : f32[n, 2, 16]
           %offsets = input "offsets" : i64[4]
           %y = segment_attention %q, %q, %q, %offsets, %offsets, scale=0.25
           output "y", %y"#,
    );
    let feeds = [[0, 0, 1, 3], [0, 5, 5, 700]].map(|offsets: [i64; 4]| {
        let mut feed = rounding_feed(&program, &[("n", offsets[3] as usize)]);
        feed[1].1 = Tensor::from_fn(DType::I64, &[4], |at| offsets[at].into());
        feed
    });
    check(&program, &Options::default(), &feeds, "attention");
}

#[test]
fn long_reductions_with_few_results_are_split() {
    for (shape, op, axes, kernel, sizes) in [
        ("f32[n, m]", "sum", "0, 1", "reduce", [[0, 3], [7, 9], [1, 300_001]]),
        ("f32[n, m]", "max", "1", "reduce", [[3, 0], [40, 5_000], [3, 100_003]]),
        ("i32[n, m, 5]", "sum", "0, 1", "reduce", [[1, 1], [3, 11], [2, 30_001]]),
        ("f32[n, m, 70]", "sum", "1", "columns", [[2, 0], [60, 40], [1, 9_001]]),
        ("f64[m, n, 3, 20]", "sum", "0, 2", "columns", [[1, 1], [2, 700], [1, 5_003]]),
    ] {
        let statements = format!(
            r#"%x = input "x" : {shape}
               %squares = mul %x, %x
               %totals = reduce %squares, {op}, axes=[{axes}]
               %y = add %totals, %totals
               output "y", %y"#
        );
        check_sizes(&statements, &sizes, kernel);

        // Quarters add up exactly in any order.
        let program = parse(&statements);
        let mut session = compile(&program, &Options::default()).unwrap().session();
        for [n, m] in sizes {
            let feed = feed(&program, &[("n", n), ("m", m)]);
            let expected = Interpreter::new(&program).run(feed.clone()).unwrap();
            let found = run(&mut session, &feed).unwrap();
            assert_eq!(difference(&found[0], &expected[0], 0.0), None, "{shape} at {n}, {m}");
        }
    }
}

#[test]
fn a_trace_has_every_task_and_what_each_thread_reads() {
    let program = parse(
        &(weights("w", &[256, 1024])
            + r#"%x = input "x" : f32[8, 256]
                 %y = matmul %x, %w
                 output "y", %y"#),
    );
    let arguments = Arguments::new(&feed(&program, &[]));
    let model = compile(&program, &Options::default()).unwrap().with_threads(16);
    let Profile { timeline, tasks, .. } = model.session().trace(arguments.views()).unwrap();
    let [call] = timeline[..] else { panic!("{timeline:?}") };
    // Each thread reads all the rows, and 64 of the columns.
    assert_eq!((call.threads, call.bytes_per_thread), (16, Some((8 + 64) * 256 * 4)));
    let mut numbers = Vec::from_iter(tasks.iter().map(|task| task.task));
    numbers.sort_unstable();
    assert_eq!((call.first_task, numbers), (Some(0), Vec::from_iter(0..call.tasks)));

    assert!(model.session().profile(arguments.views()).unwrap().tasks.is_empty());
}

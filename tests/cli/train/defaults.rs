//! What trains where a file does not say, what a loss is given, and how tables are updated.

use pdc_compiler::ir::formula::of;
use pdc_compiler::ir::{self, Builder, DType, Dim, Op, Origin, Span, Tensor, Type, UnaryOp, Value};
use pdc_compiler::train::{Loss, Optimiser, Recipe, Step};

use super::{CLASSIFIER, CLASSIFY, assert_near, folder, models, points};
use crate::support::{Folder, assert_has, tensor};

fn stored(b: &mut Builder, name: &str, shape: &[usize], element: impl Fn(usize) -> f64) -> Value {
    b.set_origin(Origin::new(Origin::INITIALIZER, name));
    let value = b.constant(Tensor::from_fn(DType::F32, shape, |at| element(at).into()));
    b.set_origin(Origin::default());
    value
}

fn drawn(b: &mut Builder, name: &str, shape: &[usize]) -> Value {
    stored(b, name, shape, |at| 0.3 + 0.07 * at as f64)
}

type Layer = fn(&mut Builder, Value) -> ir::Result<Value>;

/// What trains of a `layer` on `[batch, 4, 4]`, which a product follows unless it `is_last`.
fn trained_in(layer: Layer, is_last: bool) -> ir::Result<String> {
    let mut b = Builder::new();
    let x = b.input("x", Type::new(DType::F32, [Dim::named("batch"), 4.into(), 4.into()]))?;
    let [first, last] = [(); 2].map(|()| drawn(&mut b, "w", &[4, 4]));
    let x = b.matmul(x, first)?;
    let y = layer(&mut b, x)?;
    let y = if is_last { y } else { b.matmul(y, last)? };
    b.output("y", y)?;
    let step =
        Step::new(&b.finish().into(), &Recipe::new(Loss::SquaredError, Optimiser::sgd(0.1)))?;
    Ok(step.weights()[1..].join(" "))
}

#[test]
fn use_tells_a_parameter_from_a_table() {
    let cases: [(Layer, &str); 13] = [
        (|b, x| (of(x) * drawn(b, "gain", &[4]) + drawn(b, "bias", &[4])).build(b), "gain bias"),
        (|b, x| (of(x) + drawn(b, "positions", &[4, 4])).build(b), "positions"),
        (|b, x| (of(x) + stored(b, "zeros", &[4, 4], |_| 0.0)).build(b), "zeros"),
        (|b, x| (of(x) * drawn(b, "siren", &[4])).sin().build(b), "siren"),
        (
            |b, x| {
                let identity = stored(b, "identity", &[4, 4], |at| f64::from(at % 5 == 0));
                b.matmul(x, identity)
            },
            "identity",
        ),
        (
            |b, x| {
                let positions = of(b.iota(&[4.into(), 1.into()], 0)?).cast(DType::F32);
                (of(x) * (positions * drawn(b, "frequencies", &[4])).cos()).build(b)
            },
            "",
        ),
        (
            |b, x| {
                let waves =
                    stored(b, "waves", &[9, 4], |at| ((at / 4) as f64 / (1 + at % 4) as f64).sin());
                (of(x) * b.slice(waves, 0, Span::new(0, 4))?).build(b)
            },
            "",
        ),
        (
            |b, x| {
                let mask =
                    stored(b, "mask", &[4, 4], |at| if at % 4 > at / 4 { -1e9 } else { 0.0 });
                let scores = b.add(x, mask)?;
                b.apply(Op::Softmax { axis: 2 }, &[scores])
            },
            "",
        ),
        (|b, x| of(drawn(b, "compared", &[4, 4])).equal(0.0).select(-9.0, x).build(b), ""),
        (|b, x| ((of(x) - drawn(b, "mean", &[4])) / drawn(b, "deviation", &[4])).build(b), ""),
        (|b, x| (of(x) / (of(x) * x + drawn(b, "epsilon", &[1])).sqrt()).build(b), ""),
        (|b, x| (of(x).pow(drawn(b, "two", &[])) * drawn(b, "half", &[])).build(b), ""),
        (|b, x| (of(x) * of(drawn(b, "log_scale", &[])).exp()).build(b), "log_scale"),
    ];
    for (position, (layer, expected)) in cases.into_iter().enumerate() {
        assert_eq!(trained_in(layer, false).unwrap(), expected, "case {position}");
    }
    let temperature: Layer = |b, x| (of(x) / drawn(b, "temperature", &[])).build(b);
    assert_eq!(trained_in(temperature, true).unwrap(), "temperature");
    let literal: Layer = |b, x| (of(x) / drawn(b, "const_fold_opt__7", &[])).build(b);
    assert_eq!(trained_in(literal, true).unwrap(), "");
}

/// Trains `model.pdir` as it is, and with `ending` applied to its first output, to the same weights.
fn assert_ending_changes_nothing(folder: &Folder, flags: &str, ending: Layer) {
    let program = ir::text::load(&folder.path("model.pdir")).unwrap();
    let mut rewriter = ir::Rewriter::new(program.graph());
    program.graph().nodes().iter().for_each(|node| rewriter.copy(node).unwrap());
    let logits = &program.graph().outputs()[..1];
    let copied = rewriter.values(logits)[0];
    let ended = ending(&mut rewriter.builder, copied).unwrap();
    rewriter.replace(logits, &[ended]);
    let program = program.with_graph(rewriter.finish()).unwrap();
    ir::text::save(&program, &folder.path("ended.pdir")).unwrap();

    let [plain, ended] = ["model", "ended"].map(|model| {
        let flags = format!("--data data.npz --validation data.npz --batch 4 --lr 0.05 {flags}");
        let report = folder.succeed(&format!("train {model}.pdir {flags} -o out.pdir"));
        (report, folder.weight("out.pdir", "head.weight"))
    });
    assert_eq!(ended.0, plain.0);
    assert_near(&ended.1, &plain.1);
}

#[test]
fn a_loss_takes_the_logits_behind_probabilities() {
    let softmax: Layer = |b, x| b.apply(Op::Softmax { axis: 1 }, &[x]);
    let endings: [Layer; 4] = [
        softmax,
        |b, x| b.apply(Op::LogSoftmax { axis: 1 }, &[x]),
        |b, x| {
            let turned = b.transpose(x, &[1, 0])?;
            let probabilities = b.apply(Op::Softmax { axis: 0 }, &[turned])?;
            b.transpose(probabilities, &[1, 0])
        },
        |b, x| {
            let powers = b.unary(UnaryOp::Exp, x)?;
            (of(powers) / b.reduce(ir::ReduceOp::Sum, powers, &[1])?).clamp(1e-7, 1.0).build(b)
        },
    ];
    for ending in endings {
        assert_ending_changes_nothing(&models::dense(), "--loss cross-entropy", ending);
    }
    assert_ending_changes_nothing(&models::reader(), "--loss ctc", softmax);

    let folder = folder();
    folder.write("model.pdir", CLASSIFIER);
    let [x, _] = points();
    let label = Tensor::from_fn(DType::F32, &[10, 3], |at| (at % 4 == 0).into());
    folder.save("data.npz", [x, ("label", label)]);
    let sigmoids: [Layer; 2] =
        [|b, x| b.unary(UnaryOp::Sigmoid, x), |b, x| (1.0 / (1.0 + (-of(x)).exp())).build(b)];
    for ending in sigmoids {
        assert_ending_changes_nothing(&folder, "--loss sigmoid-cross-entropy", ending);
    }
}

#[test]
fn a_probability_that_rounds_to_zero_keeps_its_loss() {
    let folder = folder();
    let ending = "%p = softmax %logits, axis=1\noutput \"p\", %p";
    let model = CLASSIFIER.replace("%hidden, %head", "%x, %head").replace("[0.1,", "[-300,");
    folder.write("classifier.pdir", model.replace("output \"logits\", %logits", ending));
    let x = tensor(&[1, 2], &[1.0_f32, 0.0]);
    folder.save("one.npz", [("x", x), ("label", tensor(&[1], &[0_i64]))]);
    // 300 + log(exp(-0.2) + exp(0.3))
    assert_has(&folder.succeed(&format!("{CLASSIFY} --data one.npz -o out.pdir")), &["300.774"]);
}

#[test]
fn a_table_is_updated_by_row_only_where_that_is_exact_or_asked_for() {
    const BY_ROW: &str = "only the rows looked up";
    let folder = models::embedding(37, 4);
    let train = |flags: &str| {
        let common = "train model.pdir --data data.npz --loss cross-entropy --batch 4 --lr 0.05";
        let report = folder.succeed(&format!("{common} {flags} -o out.pdir"));
        (report.contains(BY_ROW), folder.weight("out.pdir", "table.weight"))
    };
    for (optimiser, is_by_row) in [("adam", false), ("adagrad", true)] {
        let flags = format!("--optimizer {optimiser}");
        let (_, whole) = train(&format!("{flags} --dense"));
        for workers in ["", "--replicas 2 --shard table*"] {
            let found = train(&format!("{flags} {workers}"));
            assert_eq!(found.0, is_by_row);
            assert_near(&found.1, &whole);
        }
        let lazy = train(&format!("{flags} --lazy"));
        let is_same = lazy.1.iter().zip(&whole).all(|(a, b)| (a - b).abs() < 1e-4);
        assert_eq!((lazy.0, is_same), (true, is_by_row));
    }
}

#[test]
fn a_resumed_run_may_add_weight_decay_to_a_table_that_is_averaged() {
    let folder = models::embedding(37, 4);
    let [by_row, whole] = [("rows", ""), ("whole", "--dense")].map(|(run, flag)| {
        let train = format!(
            "train model.pdir --data data.npz --loss cross-entropy --batch 4 --optimizer sgd \
             --lr 0.5 --average --average-min 4 --checkpoints {run} {flag} -o out.pdir"
        );
        folder.succeed(&train);
        folder.succeed(&format!("{train} --resume --epochs 2 --weight-decay 0.1"));
        folder.weight("out.pdir", "table.weight")
    });
    assert_near(&by_row, &whole);
}

#[test]
fn every_label_counts_alike_in_an_epochs_loss() {
    let folder = models::tagger();
    for workers in [1, 3] {
        let report = folder.succeed(&format!(
            "train model.pdir --data data.npz --validation data.npz --loss cross-entropy --lr 0 \
             --batch 3 --replicas {workers} -o out.pdir"
        ));
        let losses: Vec<&str> = report.split("loss ").skip(1).map(|it| &it[..6]).collect();
        assert!(matches!(losses[..], [training, validation] if training == validation), "{report}");
    }
}

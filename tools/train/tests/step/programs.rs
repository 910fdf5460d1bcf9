//! What a step trains, its randomness, and the programs for inference and validation.

use pdc_ir::formula::of;
use pdc_ir::{Builder, DType, Dim, Op, Origin, Program, Result, Tensor, Type, Value};
use pdc_train::{Init, Loss, Model, Optimiser, Recipe, Step};

use crate::support::{Runner, assert_close, batched, floats, model, step};

fn initializer(b: &mut Builder, name: &str, tensor: Tensor) -> Value {
    b.set_origin(Origin::new("initializer", name));
    let value = b.constant(tensor);
    b.set_origin(Origin::default());
    value
}

/// `y = x * scale * a.weight + a.bias`, then twice `y *= a.weight` in a loop with its own copy.
fn imported() -> Result<Program> {
    let mut b = Builder::new();
    let x = b.input("x", Type::new(DType::F32, [Dim::named("n"), 1.into()]))?;
    let weight = initializer(&mut b, "a.weight", floats(&[1], &[2.0]));
    let bias = initializer(&mut b, "a.bias", floats(&[1], &[1.0]).cast(DType::F16));
    let scale = initializer(&mut b, "scale", floats(&[], &[0.5]));
    initializer(&mut b, "unused", floats(&[1], &[9.0]));
    let formula = of(x) * scale * weight + b.cast(bias, DType::F32)?;
    let y = formula.build(&mut b)?;
    let yes = b.scalar(DType::Bool, true);
    let no = b.scalar(DType::Bool, false);
    let results = b.while_loop(yes, &[y, no], &[], |b, carried, _| -> Result<_> {
        let weight = initializer(b, "a.weight", floats(&[1], &[2.0]));
        let is_first = b.unary(pdc_ir::UnaryOp::Not, carried[1])?;
        Ok((is_first, vec![b.mul(carried[0], weight)?, is_first]))
    })?;
    b.output("x_again", x)?;
    b.output("y", results[0])?;
    Ok(b.finish())
}

fn recipe() -> Recipe {
    Recipe::new(Loss::SquaredError, Optimiser::sgd(1.0 / 64.0)).with_output("y")
}

#[test]
fn names_choose_what_trains() {
    let model = Model::from(imported().unwrap());
    let cases = [
        (recipe(), Ok("a.weight a.bias")),
        (recipe().freezing("*.bias"), Ok("a.weight")),
        (recipe().training("scale").training("a*w*t"), Ok("a.weight scale")),
        (recipe().training("*").freezing("a.*"), Ok("scale")),
        (recipe().freezing("a"), Err("no float initializer's name matches \"a\"")),
        (recipe().freezing("*"), Err("there is nothing to train")),
        (recipe().with_output("z"), Err("the model has no output \"z\"")),
        (recipe().with_label("x"), Err("the label \"x\" is an input of the model")),
    ];
    for (recipe, expected) in cases {
        match (Step::new(&model, &recipe), expected) {
            (Ok(step), Ok(names)) => assert_eq!(step.weights().join(" "), names),
            (Err(error), Err(cause)) => assert!(error.message().starts_with(cause), "{error}"),
            (found, _) => panic!("{recipe:?} gives {:?}", found.map(drop)),
        }
    }
}

#[test]
fn tied_weights_train_as_one_and_return_to_the_model() {
    let original = imported().unwrap();
    let step = step(&original.clone().into(), &recipe());
    let mut runner = Runner::new(step.program());
    // At x = 2, y = w^3 + b w^2 = 12, whose slopes are 16 in w and 4 in b.
    let mut feed = vec![("x", floats(&[1, 1], &[2.0])), ("label", floats(&[1, 1], &[11.0]))];
    assert_eq!(runner.run(&feed), [[1.0]]);
    assert_eq!([runner.numbers("a.weight"), runner.numbers("a.bias")], [[1.5], [0.875]]);

    let trained = step.inference(|name| runner.state(name)).unwrap();
    assert_eq!((trained.inputs(), trained.outputs()), (original.inputs(), original.outputs()));
    assert!(trained.states().is_empty());
    let y = 1.5f64.powi(3) + 0.875 * 1.5 * 1.5;
    assert_eq!(Runner::new(&trained).run(&feed[..1]), [[2.0], [y]]);

    feed.extend(step.weights().iter().map(|name| (name.as_str(), runner.state(name).unwrap())));
    let loss = Runner::new(&step.evaluation().unwrap()).run(&feed).concat();
    assert_close("validation", &loss, &[(y - 11.0).powi(2)]);

    let error = step.inference(|_| Some(floats(&[2], &[0.0; 2]))).unwrap_err();
    assert_eq!(error.message(), "\"a.weight\" is f32[1], not f32[2]");
}

#[test]
fn a_table_of_halves_is_updated_by_row_and_may_be_sharded() -> Result<()> {
    let mut b = Builder::new();
    let ids = b.input("ids", Type::new(DType::I64, [Dim::named("n")]))?;
    let table = initializer(&mut b, "table", floats(&[3, 1], &[1.0, 2.0, 3.0]).cast(DType::F16));
    let y = b.gather(table, 0, ids)?;
    b.output("y", y)?;
    let model = Model::from(b.finish());

    let alone = step(&model, &recipe());
    assert!(alone.parameters()[0].is_lazy);
    let mut runner = Runner::new(alone.program());
    let feed = [("ids", Tensor::vector(&[1_i64])), ("label", floats(&[1, 1], &[10.0]))];
    assert_eq!(runner.run(&feed), [[64.0]]);
    assert_eq!(runner.numbers("table"), [1.0, 2.25, 3.0]);

    let sharded = step(&model, &recipe().with_workers(2).sharding("table"));
    assert!(sharded.parameters()[0].is_sharded);
    sharded.evaluation().map(drop)
}

#[test]
fn an_input_with_a_default_trains_and_stays_an_input() -> Result<()> {
    let mut b = Builder::new();
    let x = b.input("x", Type::new(DType::F32, [Dim::named("n")]))?;
    let half = |value| floats(&[1], &[value]).cast(DType::F16);
    let slope = b.optional_input("slope", Type::new(DType::F16, [1]), half(1.0))?;
    let shift = b.optional_input("shift", Type::new(DType::F32, [1]), floats(&[1], &[2.0]))?;
    let y = (of(x) * of(slope).cast(DType::F32) + shift).build(&mut b)?;
    b.output("y", y)?;
    let step = step(&b.finish().into(), &recipe().freezing("shift"));
    let mut runner = Runner::new(step.program());
    let mut feed = vec![("x", floats(&[1], &[4.0])), ("label", floats(&[1], &[10.0]))];
    assert_eq!(runner.run(&feed), [[16.0]]);

    let trained = step.inference(|name| runner.state(name))?;
    let defaults = trained.inputs().iter().map(|input| input.default.clone());
    assert_eq!(Vec::from_iter(defaults), [None, Some(half(1.5)), Some(floats(&[1], &[2.0]))]);
    assert_eq!(Runner::new(&trained).run(&feed[..1]), [[8.0]]);
    feed.push(("slope", runner.state("slope").unwrap()));
    assert_eq!(Runner::new(&step.evaluation()?).run(&feed), [[4.0]]);
    Ok(())
}

#[test]
fn a_weight_behind_a_node_with_no_gradient_must_be_frozen() {
    let through = |cut: fn(&mut Builder, Value) -> Result<Value>| {
        model(|net| {
            let x = batched(net, "x", DType::F32, &[2])?;
            let hidden = net.linear("body", x, 2)?;
            net.set_origin(Origin::new("Cut", "cut"));
            let hidden = cut(net, hidden)?;
            net.linear("head", hidden, 1)
        })
    };
    let blocked = [
        through(|b, x| of(x).round().build(b)),
        through(|b, x| of(x).greater(0.0).select(of(x).floor(), 1.0).build(b)),
        through(|b, x| of(x).cast(DType::I8).cast(DType::F32).build(b)),
    ];
    for model in &blocked {
        assert_eq!(
            Step::new(model, &recipe()).unwrap_err().to_string(),
            "the node has no gradient, so \"body.weight\" cannot train: freeze it, and likewise \
             \"body.bias\"\n  in Cut \"cut\""
        );
        assert_eq!(step(model, &recipe().freezing("body.*")).parameters().len(), 2);
    }
    let stopped = through(|b, x| b.stop_gradient(x));
    let straight_through = through(|b, x| (of(x).round() + x).build(b));
    assert_eq!(
        [stopped, straight_through].map(|it| step(&it, &recipe()).parameters().len()),
        [2, 4]
    );
}

/// The elements that dropout keeps in each of three steps, which are those that move.
fn masks(seed: u64) -> Vec<Vec<bool>> {
    let dropped = model(|net| {
        batched(net, "x", DType::F32, &[])?;
        let ones = net.parameter("p", DType::F32, &[2000], Init::Constant(1.0))?;
        net.dropout(ones, 0.25)
    });
    let step =
        step(&dropped, &Recipe::new(Loss::SquaredError, Optimiser::sgd(1.0)).with_seed(seed));
    assert!(step.program().graph().nodes().iter().all(|node| node.op != Op::RandomKey));
    let mut runner = Runner::new(step.program());
    let feed = [("x", floats(&[1], &[0.0])), ("label", floats(&[2000], &[0.0; 2000]))];
    let mask = |_| {
        let before = runner.numbers("p");
        let loss = runner.run(&feed)[0][0];
        assert!((loss - 4.0 / 3.0).abs() < 0.1, "the mean is not kept: {loss}");
        before.iter().zip(runner.numbers("p")).map(|(&before, after)| before != after).collect()
    };
    let masks = (0..3).map(mask).collect();
    let inference = step.inference(|_| Some(floats(&[2000], &[1.0; 2000]))).unwrap();
    assert_eq!(Runner::new(&inference).run(&feed[..1])[0], [1.0; 2000]);
    masks
}

#[test]
fn dropout_follows_from_the_seed_and_the_counter() {
    let first = masks(1);
    let other = masks(2);
    assert_eq!(first, masks(1));
    for (a, b) in [(&first[0], &first[1]), (&first[1], &first[2]), (&first[1], &other[0])] {
        let both = a.iter().zip(b).filter(|&(&a, &b)| a && b).count() as f64 / 2000.0;
        assert!((both - 0.75 * 0.75).abs() < 0.05, "{both} are kept in both");
    }
}

#[test]
fn each_iteration_of_a_loop_draws_other_numbers() {
    let looping = model(|net| {
        let yes = net.scalar(DType::Bool, true);
        let no = net.scalar(DType::Bool, false);
        let start = net.scalar(DType::F32, 0);
        let results = net.while_loop(yes, &[start, no], &[], |b, carried, _| -> Result<_> {
            let draw = b.uniform(&Type::scalar(DType::F32), 0)?;
            let is_first = b.unary(pdc_ir::UnaryOp::Not, carried[1])?;
            Ok((is_first, vec![b.sub(draw, carried[0])?, is_first]))
        })?;
        let one = net.parameter("p", DType::F32, &[1], Init::Constant(1.0))?;
        net.mul(results[0], one)
    });
    let step = step(&looping, &Recipe::new(Loss::Output, Optimiser::sgd(0.0)));
    let differences = |seed| {
        let mut interpreter = pdc_ir::Interpreter::new(step.program()).with_seed(seed);
        [(); 2].map(|()| interpreter.run::<&str>([]).unwrap()[0].get(0).to_f64())
    };
    let [first, second] = differences(1);
    assert!(first != 0.0 && second != 0.0 && first != second);
    assert_eq!(differences(2), [first, second]);
}

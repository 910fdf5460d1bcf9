//! Each optimiser over several steps, beside its textbook form.

use std::f64::consts::PI;

use pdc_ir::{DType, Tensor, UnaryOp};
use pdc_train::optimiser::{Average, Clip, Rule};
use pdc_train::{Init, Loss, Model, Optimiser, Recipe, Schedule, Step};

use crate::support::{Runner, assert_close, batched, floats, model, numbers, step};

const TABLE: [f32; 8] = [0.5, -1.0, 2.0, 0.25, -0.75, 1.5, 3.0, -2.0];

/// Batches with repeats, in no order, with rows that rest and one that is never read.
const BATCHES: [&[i64]; 6] = [&[2, 0, 2, 2], &[1, 2], &[0, -4], &[0, 2, 2, 0, 0], &[0], &[1, 2, 1]];

/// Looks rows of width 2 up. The labels are all 1.
fn lookup() -> Model {
    model(|net| {
        net.preset("table.weight", floats(&[4, 2], &TABLE));
        let ids = batched(net, "ids", DType::I64, &[])?;
        net.embedding("table", ids, 4, 2)
    })
}

fn feed(ids: &[i64]) -> [(&str, Tensor); 2] {
    [("ids", Tensor::vector(ids)), ("label", floats(&[ids.len(), 2], &vec![1.0; ids.len() * 2]))]
}

fn rate(optimiser: &Optimiser, taken: u64) -> f64 {
    let Some(t) = taken.checked_sub(optimiser.warm_up).map(|t| t as f64) else {
        return optimiser.rate * (taken + 1) as f64 / optimiser.warm_up as f64;
    };
    let factor = match optimiser.schedule {
        Schedule::Step { every, factor } => factor.powi((t as u64 / every) as i32),
        Schedule::Exponential { every, factor } => factor.powf(t / every as f64),
        Schedule::Cosine { steps, floor } if t >= steps as f64 => floor,
        Schedule::Cosine { steps, floor } => {
            floor + (1.0 - floor) * (1.0 + (PI * t / steps as f64).cos()) / 2.0
        }
        _ => 1.0,
    };
    optimiser.rate * factor
}

/// How far one element moves at a rate of 1, in step `t` from 1.
fn direction(rule: Rule, g: f64, [m, v]: &mut [f64; 2], t: i32) -> f64 {
    match rule {
        Rule::Momentum { momentum, nesterov } => {
            *m = momentum * *m + g;
            if nesterov { g + momentum * *m } else { *m }
        }
        Rule::Adagrad { epsilon } => {
            *v += g * g;
            g / (v.sqrt() + epsilon)
        }
        Rule::RmsProp { decay, epsilon } => {
            *v = decay * *v + (1.0 - decay) * g * g;
            g / (v.sqrt() + epsilon)
        }
        Rule::Adam { beta1, beta2, epsilon } => {
            *m = beta1 * *m + (1.0 - beta1) * g;
            *v = beta2 * *v + (1.0 - beta2) * g * g;
            *m / (1.0 - beta1.powi(t)) / ((*v / (1.0 - beta2.powi(t))).sqrt() + epsilon)
        }
        _ => g,
    }
}

/// The table after each batch.
fn reference(optimiser: &Optimiser) -> Vec<[f64; 8]> {
    let mut table = TABLE.map(f64::from);
    let mut slots = [[0.0; 2]; 8];
    let mut history = Vec::new();
    for (taken, ids) in BATCHES.into_iter().enumerate() {
        let mut gradient = [0.0; 8];
        let mut is_read = [false; 8];
        for at in ids.iter().flat_map(|id| [0, 1].map(|i| id.rem_euclid(4) as usize * 2 + i)) {
            gradient[at] += (table[at] - 1.0) / ids.len() as f64;
            is_read[at] = true;
        }
        let norm = gradient.iter().map(|g| g * g).sum::<f64>().sqrt();
        let rate = rate(optimiser, taken as u64);
        for at in (0..8).filter(|&at| is_read[at] || !optimiser.lazy) {
            let mut g = match optimiser.clip {
                Some(Clip::Value(bound)) => gradient[at].clamp(-bound, bound),
                Some(Clip::GlobalNorm(bound)) if norm > bound => gradient[at] * bound / norm,
                _ => gradient[at],
            };
            if optimiser.decoupled {
                table[at] *= 1.0 - rate * optimiser.weight_decay;
            } else {
                g += optimiser.weight_decay * table[at];
            }
            table[at] -= rate * direction(optimiser.rule, g, &mut slots[at], taken as i32 + 1);
        }
        history.push(table);
    }
    history
}

#[test]
fn lazy_and_dense_updates_follow_their_formulas() {
    let cases = [
        Optimiser::sgd(0.3),
        Optimiser::sgd(0.3).with_weight_decay(0.05),
        Optimiser::momentum(0.1, 0.9).with_weight_decay(0.05),
        Optimiser::new(Rule::Momentum { momentum: 0.8, nesterov: true }, 0.1),
        Optimiser::adagrad(0.2),
        Optimiser::rms_prop(0.01),
        Optimiser::new(Rule::Adam { beta1: 0.8, beta2: 0.9, epsilon: 0.1 }, 0.1),
        Optimiser::adam(0.1).with_weight_decay(0.2),
        Optimiser::adamw(0.1).with_weight_decay(0.2),
        Optimiser::sgd(0.3).with_clip(Clip::Value(0.6)),
        Optimiser::sgd(0.3).with_clip(Clip::GlobalNorm(1.2)),
        Optimiser::sgd(0.3).with_schedule(Schedule::Step { every: 2, factor: 0.5 }),
        Optimiser::sgd(0.3).with_schedule(Schedule::Exponential { every: 2, factor: 0.5 }),
        Optimiser::sgd(0.3)
            .with_schedule(Schedule::Cosine { steps: 2, floor: 0.1 })
            .with_warm_up(2),
    ];
    for optimiser in cases.into_iter().flat_map(|it| [it, it.lazy(), it.dense()]) {
        let step = step(&lookup(), &Recipe::new(Loss::SquaredError, optimiser));
        let is_exact_by_row = matches!(optimiser.rule, Rule::Sgd | Rule::Adagrad { .. })
            && optimiser.weight_decay == 0.0;
        let is_lazy = optimiser.lazy || (is_exact_by_row && !optimiser.dense);
        assert_eq!(step.parameters()[0].is_lazy, is_lazy);
        let mut runner = Runner::new(step.program());
        for (ids, expected) in BATCHES.into_iter().zip(reference(&optimiser)) {
            runner.run(&feed(ids));
            assert_close(&format!("{optimiser:?}"), &runner.numbers("table.weight"), &expected);
        }
        assert_eq!(runner.numbers(Step::COUNTER), [6.0]);
    }
}

#[test]
fn the_average_spans_this_window_and_the_one_before() {
    let windows = |rate, min_window, max_window| Average { rate, min_window, max_window };
    let cases = [
        (windows(1.0, 2, 2), [0..1, 0..2, 0..3, 2..4, 2..5, 4..6]),
        (windows(0.0, 3, 1), [0..1, 0..2, 0..3, 0..4, 0..5, 3..6]),
        (windows(0.4, 1, 9), [0..1, 1..2, 1..3, 2..4, 2..5, 2..6]),
        (windows(1.0, 1, 1), [0..1, 1..2, 2..3, 3..4, 4..5, 5..6]),
    ];
    let adam = Optimiser::adamw(0.3);
    let optimisers = [adam, adam.lazy(), Optimiser::sgd(0.3), Optimiser::sgd(0.3).dense()];
    for ((average, spans), optimiser) in
        cases.iter().flat_map(|it| optimisers.map(|optimiser| (it, optimiser)))
    {
        let step =
            step(&lookup(), &Recipe::new(Loss::SquaredError, optimiser.with_average(*average)));
        let mut runner = Runner::new(step.program());
        let history = reference(&optimiser);
        let averaged = |runner: &Runner| {
            let program = step.averaged_inference(|name| runner.state(name)).unwrap();
            let ids = [("ids", Tensor::vector(&[0i64, 1, 2, 3]))];
            numbers(&pdc_ir::Interpreter::new(&program).run(ids).unwrap()[0])
        };
        assert_close("before any step", &averaged(&runner), &TABLE.map(f64::from));
        for (ids, span) in BATCHES.into_iter().zip(spans) {
            runner.run(&feed(ids));
            let sum = |at: usize| history[span.clone()].iter().map(|table| table[at]).sum::<f64>();
            let means = Vec::from_iter((0..8).map(|at| sum(at) / span.len() as f64));
            assert_close(&format!("{span:?} of {:?}", step.recipe()), &averaged(&runner), &means);
        }
    }
}

#[test]
fn a_table_that_a_loop_looks_up_is_lazy_too() {
    let looping = model(|net| {
        net.preset("table", floats(&[4], &TABLE[..4]).cast(DType::F64));
        let table = net.parameter("table", DType::F64, &[4], Init::Constant(0.0))?;
        let ids = batched(net, "ids", DType::I64, &[])?;
        let yes = net.scalar(DType::Bool, true);
        let no = net.scalar(DType::Bool, false);
        let zeros = net.ty(ids).with_dtype(DType::F64);
        let zeros = net.full(&zeros, 0)?;
        let sums = net.while_loop(yes, &[zeros, no], &[table, ids], |b, carried, outer| {
            let found = b.gather(outer[0], 0, outer[1])?;
            let is_first = b.unary(UnaryOp::Not, carried[1])?;
            pdc_ir::Result::Ok((is_first, vec![b.add(carried[0], found)?, is_first]))
        })?;
        Ok(sums[0])
    });
    let optimiser = Optimiser::sgd(0.125).with_average(Average::default());
    let step = step(&looping, &Recipe::new(Loss::SquaredError, optimiser));
    assert!(step.parameters()[0].is_lazy);
    let mut runner = Runner::new(step.program());
    // The loss is the mean of (2 * row)^2, so a batch of one row takes it to 0, and an empty batch
    // changes nothing.
    for ids in [&[1i64, 2][..], &[], &[3, 3]] {
        runner.run(&[
            ("ids", Tensor::vector(ids)),
            ("label", Tensor::vector(&vec![0.0f64; ids.len()])),
        ]);
    }
    assert_eq!(runner.numbers("table"), [0.5, -0.5, 1.0, 0.0]);
    let averages = step.averages(|name| runner.state(name)).unwrap();
    assert_close("averages", &numbers(&averages["table"]), &[0.5, -0.5, 1.0, 0.5 / 3.0]);
}

#[test]
fn an_id_out_of_range_names_its_layer_and_leaves_the_table() {
    let step = step(&lookup(), &Recipe::new(Loss::SquaredError, Optimiser::adam(0.1)));
    let mut runner = Runner::new(step.program());
    let error = runner.try_run(&feed(&[1, 4])).unwrap_err().to_string();
    assert!(error.contains("embedding \"table\""), "{error}");
    assert_eq!(runner.numbers("table.weight"), TABLE.map(f64::from));
}

#[test]
fn settings_that_mean_nothing_are_refused() {
    let never = Schedule::Step { every: 0, factor: 0.5 };
    let cases = [
        (Optimiser::sgd(f64::NAN), "the learning rate"),
        (Optimiser::sgd(-1.0), "the learning rate"),
        (Optimiser::momentum(0.1, 1.0), "the momentum"),
        (Optimiser::sgd(0.1).with_clip(Clip::GlobalNorm(0.0)), "the limit on gradients"),
        (Optimiser::sgd(0.1).with_schedule(never), "the length of a schedule"),
    ];
    for (optimiser, cause) in cases {
        let error = Step::new(&lookup(), &Recipe::new(Loss::SquaredError, optimiser)).unwrap_err();
        assert!(error.message().starts_with(cause), "{error}");
    }
}

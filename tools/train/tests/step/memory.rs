//! Steps update every state in place, and a lazy one does nothing the size of its table.

use pdc_ir::{DType, Op, Tensor, Value};
use pdc_passes::memory::{Buffer, Home};
use pdc_train::layers::Sliding;
use pdc_train::optimiser::{Average, Clip};
use pdc_train::{Loss, Model, Optimiser, Recipe};

use crate::support::{Runner, batched, floats, model, plan, step};

const ROWS: usize = 5003;

fn mixed() -> Model {
    model(|net| {
        let x = batched(net, "x", DType::F32, &[3, 8, 8])?;
        let x = net.conv("first", x, 4, Sliding::new(3).padding(1).without_bias())?;
        let x = net.batch_norm("norm", x)?;
        let x = net.prelu("slopes", x)?;
        let x = net.conv("second", x, 6, Sliding::new(3))?;
        let x = net.global_average_pool(x)?;
        let x = net.dropout(x, 0.5)?;
        let ids = batched(net, "ids", DType::I64, &[])?;
        let rows = net.embedding("table", ids, ROWS, 6)?;
        let x = net.gru_unit("unit", x, rows)?;
        let x = net.layer_norm("last", x)?;
        net.linear("classifier", x, 3)
    })
}

#[test]
fn every_state_is_updated_in_place() {
    let cases = [
        Optimiser::sgd(0.1),
        Optimiser::momentum(0.1, 0.9).with_weight_decay(0.1),
        Optimiser::adamw(0.1).with_clip(Clip::GlobalNorm(1.0)),
        Optimiser::adam(0.1),
        Optimiser::rms_prop(0.1).with_average(Average::default()),
    ];
    for optimiser in cases.into_iter().flat_map(|it| [it, it.lazy()]) {
        let step = step(&mixed(), &Recipe::new(Loss::CrossEntropy, optimiser));
        let (program, plan) = plan(step.program());
        let graph = program.graph();
        let pairs = graph.inputs().iter().rev().zip(graph.outputs().iter().rev());
        for (state, (&before, &after)) in program.states().iter().rev().zip(pairs) {
            let in_place = plan.main.buffer_of(before) == plan.main.buffer_of(after);
            assert!(in_place, "{} under {optimiser:?}:\n{plan}", state.name);
        }

        let is_table = |value: &Value| optimiser.lazy && graph.shape(*value).contains(&ROWS.into());
        for node in graph.nodes().iter().filter(|node| node.results.iter().any(is_table)) {
            let Op::Fused(body) = &node.op else { continue };
            let scatters = body.nodes().iter().any(|node| matches!(node.op, Op::Scatter { .. }));
            assert!(scatters, "{} sweeps the table", node.origin);
        }
    }
}

#[test]
fn a_lazy_step_does_the_same_work_whatever_the_size_of_its_table() {
    let ids = Tensor::new(&[3, 2], &[7i64, 0, 7, 9, -1, 7]).unwrap();
    let feed = [("ids", ids), ("label", floats(&[3, 2, 4], &[1.0; 24]))];
    let work = |optimiser: Optimiser, rows: usize| {
        let twice = model(|net| {
            let ids = batched(net, "ids", DType::I64, &[2])?;
            let others = net.add_scalar(ids, 1)?;
            let first = net.embedding("table", ids, rows, 4)?;
            let second = net.embedding("table", others, rows, 4)?;
            net.mul(first, second)
        });
        let step = step(&twice, &Recipe::new(Loss::SquaredError, optimiser));
        let profile = Runner::new(step.program()).profile(&feed);
        let states = step.program().states().iter().map(|state| state.initial.bytes().len() as u64);
        let beside_states = profile.memory.slot_bytes - states.sum::<u64>();
        let launches =
            Vec::from_iter(profile.launches.into_iter().map(|it| (it.origins, it.flops)));
        (launches, profile.memory.arena_bytes, beside_states)
    };
    let cases = [
        Optimiser::sgd(0.1).with_clip(Clip::Value(1.0)),
        Optimiser::momentum(0.1, 0.9).with_weight_decay(0.1).lazy(),
        Optimiser::adagrad(0.1),
        Optimiser::rms_prop(0.1).lazy(),
        Optimiser::adamw(0.1)
            .lazy()
            .with_clip(Clip::GlobalNorm(1.0))
            .with_average(Average::default()),
    ];
    for optimiser in cases {
        assert_eq!(work(optimiser, 100), work(optimiser, ROWS), "{optimiser:?}");
    }
    let dense = Optimiser::sgd(0.1).dense();
    assert_ne!(work(dense, 100).0, work(dense, ROWS).0);
}

#[test]
fn a_layer_is_updated_before_the_gradients_of_those_below_it_exist() {
    let deep = model(|net| {
        let mut x = batched(net, "x", DType::F32, &[64])?;
        for layer in 0..8 {
            x = net.linear(&format!("layer{layer}"), x, 64)?;
            x = net.relu(x)?;
        }
        Ok(x)
    });
    let is_gradient =
        |buffer: &&Buffer| buffer.home == Home::Arena && buffer.bytes == (64 * 64 * 4).into();
    for optimiser in [Optimiser::adam(0.1), Optimiser::sgd(0.1).with_average(Average::default())] {
        let (program, plan) =
            plan(step(&deep, &Recipe::new(Loss::SquaredError, optimiser)).program());
        let alive = |at| {
            let buffers = plan.main.buffers.iter().filter(is_gradient);
            buffers.filter(|buffer| (buffer.born..=buffer.dies).contains(&at)).count()
        };
        let most = (0..program.graph().nodes().len()).map(alive).max();
        assert!(matches!(most, Some(1..=2)), "{most:?} at once in\n{plan}");
    }
}

//! Recomputation: the same numbers from less memory, for a bounded amount of work.

use pdc_compiler::autodiff::Options;
use pdc_compiler::ir::{DType, Dim, Result, Tensor, Type, Value};
use pdc_compiler::tensors::from_runtime;
use pdc_compiler::train::layers::Sliding;
use pdc_compiler::train::{Loss, Model, Network, Optimiser, Recipe, Step};

use crate::support::{self, Arguments, assert_agrees, networks};
use crate::{generic_feed, gradients_of};

#[test]
fn compiled_networks_have_the_interpreters_gradients() {
    let sizes = [("batch", 2), ("seq", 5), ("height", 9), ("width", 12)];
    let network = networks::transformer(2, 16);
    let gradients = gradients_of(&network, &Options { recompute: true });
    assert_agrees("transformer", &gradients, &[generic_feed(&network, &sizes, true)]);
}

fn conv_and_norm(net: &mut Network, name: &str, x: Value, shape: [usize; 3]) -> Result<Value> {
    let [width, taps, stride] = shape;
    let sliding = Sliding::new(taps).stride(stride).padding(taps / 2);
    let sums = net.conv(name, x, width, sliding.without_bias())?;
    net.batch_norm(&format!("{name}.norm"), sums)
}

/// ResNet-18, with so many channels in its first stage.
fn resnet(width: usize, side: usize) -> Result<Model> {
    Model::build(0, |net| {
        let shape = [Dim::named("batch"), 3.into(), side.into(), side.into()];
        let images = net.input("images", Type::new(DType::F32, shape))?;
        let stem = conv_and_norm(net, "stem", images, [width, 7, 2])?;
        let stem = net.relu(stem)?;
        let mut x = net.max_pool(stem, Sliding::new(3).stride(2).padding(1))?;
        for block in 0..8 {
            let width = width << (block / 2);
            let stride = if matches!(block, 2 | 4 | 6) { 2 } else { 1 };
            let inner = conv_and_norm(net, &format!("{block}.first"), x, [width, 3, stride])?;
            let inner = net.relu(inner)?;
            let update = conv_and_norm(net, &format!("{block}.second"), inner, [width, 3, 1])?;
            if stride > 1 {
                x = conv_and_norm(net, &format!("{block}.shortcut"), x, [width, 1, stride])?;
            }
            let sum = net.add(x, update)?;
            x = net.relu(sum)?;
        }
        let features = net.global_average_pool(x)?;
        let logits = net.linear("classifier", features, 10)?;
        net.output("logits", logits)
    })
}

#[test]
fn a_resnet_step_needs_a_smaller_arena_and_less_than_one_more_forward_pass() -> Result<()> {
    // In a narrower one, the padding of panels and the stem's three channels outweigh the rest.
    let model = resnet(32, 128)?;
    let [kept, recomputed] = [false, true].map(|recompute| {
        let recipe = Recipe::new(Loss::CrossEntropy, Optimiser::momentum(0.01, 0.9));
        let step = Step::new(&model, &recipe.with_recompute(recompute)).unwrap();
        let feed = Arguments::new(&support::feed(step.program(), &[("batch", 16)]));
        let mut session = support::compile(step.program(), &Default::default()).unwrap().session();
        let profile = session.profile(feed.views()).unwrap();
        let flops: u64 = profile.launches.iter().map(|launch| launch.flops).sum();
        let states = step.program().states().iter();
        let states: Vec<Tensor> = states
            .map(|state| {
                from_runtime(&session.state(&state.name).unwrap().to_tensor().unwrap()).unwrap()
            })
            .collect();
        (profile.memory.arena_bytes as f64, flops as f64, states)
    });
    assert!(recomputed.0 <= 0.7 * kept.0, "{} bytes, from {}", recomputed.0, kept.0);
    assert!(recomputed.1 <= 1.4 * kept.1, "{} operations, from {}", recomputed.1, kept.1);
    for (kept, recomputed) in kept.2.iter().zip(&recomputed.2) {
        assert_eq!(support::difference(recomputed, kept, 1e-4), None);
    }
    Ok(())
}

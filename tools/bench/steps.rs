//! Writes the training steps that `training.py` measures, in the text form.
//!
//! `cargo bench --bench steps -- FOLDER MINILM.onnx`

use std::error::Error;
use std::path::Path;

use pdc_compiler::ir::{self, DType, Dim, Type, Value, text};
use pdc_compiler::train::layers::Sliding;
use pdc_compiler::train::{Loss, Model, Network, Optimiser, Recipe, Step};
use pdc_compiler::{Options, Source};

fn images(net: &mut Network, channels: usize, side: usize) -> ir::Result<Value> {
    let shape = [Dim::named("batch"), channels.into(), side.into(), side.into()];
    net.input("x", Type::new(DType::F32, shape))
}

fn lenet(net: &mut Network) -> ir::Result<()> {
    let mut x = images(net, 1, 28)?;
    for (name, channels) in [("conv1", 20), ("conv2", 50)] {
        x = net.conv(name, x, channels, Sliding::new(5))?;
        x = net.relu(x)?;
        x = net.max_pool(x, Sliding::new(2).stride(2))?;
    }
    let features = net.flatten(x)?;
    let logits = net.linear("classifier", features, 10)?;
    net.output("logits", logits)
}

/// A padded convolution and its batch norm.
fn normed_conv(
    net: &mut Network,
    name: &str,
    x: Value,
    [channels, size, stride]: [usize; 3],
) -> ir::Result<Value> {
    let window = Sliding::new(size).stride(stride).padding(size / 2);
    let y = net.conv(name, x, channels, window.without_bias())?;
    net.batch_norm(&format!("{name}.norm"), y)
}

fn resnet18(net: &mut Network) -> ir::Result<()> {
    let mut x = images(net, 3, 128)?;
    x = normed_conv(net, "stem", x, [64, 7, 2])?;
    x = net.relu(x)?;
    x = net.max_pool(x, Sliding::new(3).stride(2).padding(1))?;
    for block in 0..8 {
        let channels = 64 << (block / 2);
        let stride = if block > 0 { 2 - block % 2 } else { 1 };
        let mut y = normed_conv(net, &format!("block{block}.first"), x, [channels, 3, stride])?;
        y = net.relu(y)?;
        y = normed_conv(net, &format!("block{block}.second"), y, [channels, 3, 1])?;
        if stride > 1 {
            x = normed_conv(net, &format!("block{block}.shortcut"), x, [channels, 1, stride])?;
        }
        y = net.add(x, y)?;
        x = net.relu(y)?;
    }
    let features = net.global_average_pool(x)?;
    let logits = net.linear("classifier", features, 1000)?;
    net.output("logits", logits)
}

fn main() -> Result<(), Box<dyn Error>> {
    let words: Vec<String> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    let [folder, minilm] = &words[..] else { return Err("name a folder and MiniLM's file".into()) };
    let minilm = Model::from(Source::load(minilm, &Options::default())?.program().clone());
    let lenet = Model::build(0, lenet)?;
    let resnet18 = Model::build(0, resnet18)?;

    let adam = Optimiser::adam(1e-4);
    let momentum = Recipe::new(Loss::CrossEntropy, Optimiser::momentum(1e-4, 0.9));
    for (name, model, recipe) in [
        ("lenet", &lenet, Recipe::new(Loss::CrossEntropy, adam)),
        ("minilm", &minilm, Recipe::new(Loss::SquaredError, adam)),
        ("resnet18", &resnet18, momentum.clone()),
        ("recomputing", &resnet18, momentum.with_recompute(true)),
    ] {
        let path = Path::new(folder).join(name).with_extension("pdir");
        text::save(Step::new(model, &recipe)?.program(), &path)?;
    }
    Ok(())
}

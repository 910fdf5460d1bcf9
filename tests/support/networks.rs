//! Small networks with the structure of real ones, and random weights.

use fastrand::Rng;
use pdc_compiler::ir::{
    Builder, Conv, DType, Dim, Op, Program, ReduceOp, Result, Tensor, Type, Value, Window,
};

struct Network {
    b: Builder,
    random: Rng,
}

impl Network {
    fn build(input: Type, layers: impl FnOnce(&mut Network, Value) -> Result<Value>) -> Program {
        let mut network = Network { b: Builder::new(), random: Rng::with_seed(0) };
        let x = network.b.input("x", input).unwrap();
        let y = layers(&mut network, x).unwrap();
        network.b.output("y", y).unwrap();
        network.b.finish()
    }

    fn weights(&mut self, shape: &[usize]) -> Value {
        let element = |_| (0.2 * self.random.f64() - 0.1).into();
        let tensor = Tensor::from_fn(DType::F32, shape, element);
        self.b.constant(tensor)
    }

    fn channels(&self, x: Value, axis: usize) -> usize {
        self.b.shape(x)[axis].as_size().expect("channels are constant")
    }

    fn scale_and_shift(&mut self, x: Value, shape: &[usize]) -> Result<Value> {
        let scale = self.weights(shape);
        let shift = self.weights(shape);
        let scaled = self.b.mul(x, scale)?;
        self.b.add(scaled, shift)
    }

    fn dense(&mut self, x: Value, outputs: usize) -> Result<Value> {
        let inputs = self.channels(x, self.b.rank(x) - 1);
        let matrix = self.weights(&[inputs, outputs]);
        let bias = self.weights(&[outputs]);
        let product = self.b.matmul(x, matrix)?;
        self.b.add(product, bias)
    }

    fn add_and_norm(&mut self, x: Value, update: Value) -> Result<Value> {
        let sum = self.b.add(x, update)?;
        let normed = self.b.apply(Op::LayerNorm { axes: vec![2], epsilon: 1e-5.into() }, &[sum])?;
        self.scale_and_shift(normed, &[self.channels(x, 2)])
    }

    fn encoder_layer(&mut self, x: Value) -> Result<Value> {
        const HEADS: usize = 4;
        let shape = self.b.shape(x).to_vec();
        let width = self.channels(x, 2);
        let mut project = |permutation: [usize; 4]| {
            let projected = self.dense(x, width)?;
            let by_heads = [shape[0], shape[1], HEADS.into(), (width / HEADS).into()];
            let split = self.b.reshape(projected, &by_heads)?;
            self.b.transpose(split, &permutation)
        };
        let q = project([0, 2, 1, 3])?;
        let k = project([0, 2, 3, 1])?;
        let v = project([0, 2, 1, 3])?;
        let scores = self.b.matmul(q, k)?;
        let scores = self.b.mul_scalar(scores, 0.25)?;
        let weights = self.b.apply(Op::Softmax { axis: 3 }, &[scores])?;
        let mixed = self.b.matmul(weights, v)?;
        let mixed = self.b.transpose(mixed, &[0, 2, 1, 3])?;
        let merged = self.b.reshape(mixed, &shape)?;
        let attended = self.dense(merged, width)?;
        let x = self.add_and_norm(x, attended)?;

        let hidden = self.dense(x, 4 * width)?;
        let hidden = self.b.apply(Op::Gelu { tanh: false }, &[hidden])?;
        let update = self.dense(hidden, width)?;
        self.add_and_norm(x, update)
    }

    fn conv(&mut self, x: Value, outputs: usize, taps: usize, stride: usize) -> Result<Value> {
        let filter = self.weights(&[outputs, self.channels(x, 1), taps, taps]);
        let conv = Conv { windows: vec![centred(taps, stride); 2], groups: 1 };
        let sums = self.b.conv(x, filter, conv)?;
        self.scale_and_shift(sums, &[outputs, 1, 1])
    }

    fn conv_relu(&mut self, x: Value, outputs: usize, taps: usize, stride: usize) -> Result<Value> {
        let sums = self.conv(x, outputs, taps, stride)?;
        self.b.relu(sums)
    }

    fn bottleneck(&mut self, x: Value, width: usize, stride: usize) -> Result<Value> {
        let narrow = self.conv_relu(x, width, 1, 1)?;
        let narrow = self.conv_relu(narrow, width, 3, stride)?;
        let update = self.conv(narrow, 4 * width, 1, 1)?;
        let fits = self.channels(x, 1) == 4 * width;
        let shortcut = if fits { x } else { self.conv(x, 4 * width, 1, stride)? };
        let sum = self.b.add(shortcut, update)?;
        self.b.relu(sum)
    }
}

fn centred(taps: usize, stride: usize) -> Window {
    Window { stride, dilation: 1, low: (taps / 2).into(), high: (taps / 2).into() }
}

/// A transformer's encoder, on `x[batch, seq, width]`.
pub fn transformer(layers: usize, width: usize) -> Program {
    let input = Type::new(DType::F32, [Dim::named("batch"), Dim::named("seq"), width.into()]);
    Network::build(input, |network, x| (0..layers).try_fold(x, |x, _| network.encoder_layer(x)))
}

/// A residual network, on `x[batch, 3, height, width]`.
pub fn resnet() -> Program {
    let shape = [Dim::named("batch"), 3.into(), Dim::named("height"), Dim::named("width")];
    Network::build(Type::new(DType::F32, shape), |network, x| {
        let stem = network.conv_relu(x, 16, 7, 2)?;
        let lowest = network.b.scalar(DType::F32, f64::NEG_INFINITY);
        let windows = network.b.windows(stem, 2, &[3.into(); 2], &[centred(3, 2); 2], lowest)?;
        let pooled = network.b.reduce(ReduceOp::Max, windows, &[4, 5])?;
        let mut x = network.b.squeeze(pooled, &[4, 5])?;
        for (width, stride) in [(16, 1), (16, 1), (16, 1), (32, 2), (32, 1), (64, 2), (64, 1)] {
            x = network.bottleneck(x, width, stride)?;
        }
        let means = network.b.mean(x, &[2, 3])?;
        let features = network.b.squeeze(means, &[2, 3])?;
        network.dense(features, 10)
    })
}

//! A decoder's layer, spelt out as PyTorch exports it, compiles to a few kernels and to no mask.

mod support;

use pdc_compiler::ir::formula::of;
use pdc_compiler::ir::{Builder, DType, Dim, Op, Program, Result, Span, Tensor, Type, Value};
use pdc_compiler::{Options, Source, WeightFormat};
use pdc_ops::nn::norm::{inverse_deviation, mean_square};
use pdc_ops::nn::rotary::rotate;
use support::{assert_agrees, feed};

const HEADS: usize = 4;
const GROUPS: usize = 2;
const HEAD_WIDTH: usize = 32;
const WIDTH: usize = HEADS * HEAD_WIDTH;

#[derive(Clone, Copy, Debug)]
struct Rotary {
    /// How many elements of each head turn.
    width: usize,
    /// Whether it has an exporter's concats, or is what the importers build.
    is_exported: bool,
}

const ROTARIES: [Rotary; 4] = [
    Rotary { width: 32, is_exported: true },
    Rotary { width: 32, is_exported: false },
    Rotary { width: 24, is_exported: true },
    Rotary { width: 16, is_exported: false },
];

struct Decoder {
    b: Builder,
    rotary: Rotary,
    tokens: Dim,
    /// `[1, tokens, pairs]`
    tables: [Value; 2],
    random: fastrand::Rng,
}

impl Decoder {
    fn weights(&mut self, shape: &[usize]) -> Value {
        let element = |_| ((self.random.f64() - 0.5) / 4.0).into();
        self.b.constant(Tensor::from_fn(DType::F32, shape, element))
    }

    fn project(&mut self, x: Value, columns: usize) -> Result<Value> {
        let weights = self.weights(&[self.b.shape(x)[2].as_size().unwrap(), columns]);
        self.b.matmul(x, weights)
    }

    fn norm(&mut self, x: Value) -> Result<Value> {
        let scale = self.weights(&[WIDTH]);
        let variance = mean_square(&mut self.b, x, &[2])?;
        (of(x) * inverse_deviation(variance, 1e-5) * (1.0 + of(scale))).build(&mut self.b)
    }

    /// A projection as `[1, tokens, heads, width]`.
    fn heads(&mut self, x: Value, heads: usize) -> Result<Value> {
        let joined = self.project(x, heads * HEAD_WIDTH)?;
        self.b.reshape(joined, &[Dim::ONE, self.tokens, heads.into(), HEAD_WIDTH.into()])
    }

    fn turn(&mut self, x: Value) -> Result<Value> {
        let b = &mut self.b;
        let Rotary { width, is_exported } = self.rotary;
        if !is_exported {
            return rotate(b, x, self.tables, (width / 2).into(), false);
        }
        let [cos, sin] = self.tables.map(|table| {
            let twice = b.concat(&[table, table], 2).unwrap();
            b.unsqueeze(twice, 2).unwrap()
        });
        let turning = b.slice(x, 3, Span::new(0, width))?;
        let rest = b.slice(x, 3, Span::new(width, HEAD_WIDTH - width))?;
        let first = b.slice(turning, 3, Span::new(0, width / 2))?;
        let second = b.slice(turning, 3, Span::new(width / 2, width / 2))?;
        let negated = (-of(second)).build(b)?;
        let swapped = b.concat(&[negated, first], 3)?;
        let turned = (of(turning) * cos + of(swapped) * sin).build(b)?;
        b.concat(&[turned, rest], 3)
    }

    /// Appends to a cache, and gives all of it as `[1, heads, length, width]`.
    fn cached(&mut self, name: &str, new: Value) -> Result<Value> {
        let b = &mut self.b;
        let [one, groups, width] = [1, GROUPS, HEAD_WIDTH].map(Dim::from);
        let ty = Type::new(DType::F32, [Dim::named("old"), one, groups, width]);
        let empty = Tensor::new::<f32>(&[0, 1, GROUPS, HEAD_WIDTH], &[])?;
        let state = b.state_of_type(name, ty, empty)?;
        let new = b.transpose(new, &[1, 0, 2, 3])?;
        let cache = b.concat(&[state, new], 0)?;
        b.update(state, cache)?;

        let length = b.shape(cache)[0];
        let by_heads = b.transpose(cache, &[1, 2, 0, 3])?;
        let apart = b.unsqueeze(by_heads, 2)?;
        let copies = b.broadcast(apart, &[one, groups, (HEADS / GROUPS).into(), length, width])?;
        b.reshape(copies, &[one, HEADS.into(), length, width])
    }

    fn attention(&mut self, x: Value, layer: usize) -> Result<Value> {
        let queries = self.heads(x, HEADS)?;
        let keys = self.heads(x, GROUPS)?;
        let values = self.heads(x, GROUPS)?;
        let queries = self.turn(queries)?;
        let keys = self.turn(keys)?;
        let keys = self.cached(&format!("keys{layer}"), keys)?;
        let values = self.cached(&format!("values{layer}"), values)?;

        let b = &mut self.b;
        let queries = b.transpose(queries, &[0, 2, 1, 3])?;
        let keys = b.transpose(keys, &[0, 1, 3, 2])?;
        let query = of(b.iota(&[self.tokens, Dim::ONE], 0)?) + Dim::named("old");
        let is_seen = of(b.iota(&[b.shape(values)[2]], 0)?).at_most(query);
        let mask = is_seen.select(0.0, f64::from(f32::MIN)).cast(DType::F32);
        let logits = (of(b.matmul(queries, keys)?) * 0.25 + mask).build(b)?;
        let weights = b.apply(Op::Softmax { axis: 3 }, &[logits])?;
        let mixed = b.matmul(weights, values)?;
        let mixed = b.transpose(mixed, &[0, 2, 1, 3])?;
        let joined = b.reshape(mixed, &[Dim::ONE, self.tokens, WIDTH.into()])?;
        self.project(joined, WIDTH)
    }

    fn layer(&mut self, x: Value, layer: usize) -> Result<Value> {
        let normal = self.norm(x)?;
        let attended = self.attention(normal, layer)?;
        let x = self.b.add(x, attended)?;
        let normal = self.norm(x)?;
        let gate = self.project(normal, 64)?;
        let up = self.project(normal, 64)?;
        let hidden = (of(gate) * of(gate).sigmoid() * up).build(&mut self.b)?;
        let down = self.project(hidden, WIDTH)?;
        self.b.add(x, down)
    }
}

fn decoder(rotary: Rotary, layers: usize) -> Program {
    let mut b = Builder::new();
    let tokens = Dim::named("n");
    let mut input = |name: &str, width: usize| {
        b.input(name, Type::new(DType::F32, [Dim::ONE, tokens, width.into()])).unwrap()
    };
    let x = input("x", WIDTH);
    let tables = ["cos", "sin"].map(|name| input(name, rotary.width / 2));
    let mut decoder = Decoder { b, rotary, tokens, tables, random: fastrand::Rng::with_seed(0) };
    let y = (0..layers).try_fold(x, |x, layer| decoder.layer(x, layer)).unwrap();
    decoder.b.output("y", y).unwrap();
    decoder.b.finish()
}

/// The first line of each kernel, which has the types of its results.
fn kernels(program: Program, options: &Options) -> Vec<String> {
    let text = Source::new(program, options).unwrap().dump_after("outline").unwrap().to_string();
    text.lines().filter(|line| line.contains("= fused")).map(String::from).collect()
}

#[test]
fn prompts_and_steps_agree_with_the_interpreter() {
    for rotary in ROTARIES {
        let program = decoder(rotary, 1);
        let feeds = [5, 1, 1, 3].map(|n| feed(&program, &[("n", n)]));
        assert_agrees(&format!("{rotary:?}"), &program, &feeds);
    }
}

#[test]
fn a_layer_is_a_few_kernels_and_writes_nothing_as_long_as_the_cache() {
    let formats =
        [(Options::default(), 12), (Options::default().with_weights(WeightFormat::Int4), 11)];
    for rotary in ROTARIES {
        for (options, expected) in &formats {
            let [one, two] = [1, 2].map(|layers| kernels(decoder(rotary, layers), options));
            assert_eq!(two.len() - one.len(), *expected, "{rotary:?}: {two:#?}");
            // These two append to the caches.
            let long = one.iter().filter(|kernel| kernel.contains("old"));
            assert_eq!(long.count(), 2, "{rotary:?}: {one:#?}");
        }
    }
}

//! Small models with their data, as `model.pdir` and `data.npz` in a folder.

use pdc_compiler::ir::ragged::{Direction, Pool, Ragged};
use pdc_compiler::ir::{self, DType, Dim, Tensor, Type, text};
use pdc_compiler::train::{Model, Network};

use crate::support::Folder;

pub const EXAMPLES: usize = 23;

pub fn folder_with<'a>(
    model: impl Fn(&mut Network) -> ir::Result<()>,
    data: impl IntoIterator<Item = (&'a str, Tensor)>,
) -> Folder {
    let folder = Folder::new();
    text::save(Model::build(1, model).unwrap().program(), &folder.path("model.pdir")).unwrap();
    folder.save("data.npz", data);
    folder
}

pub fn floats(shape: &[usize]) -> Tensor {
    let mut random = fastrand::Rng::with_seed(shape[0] as u64);
    Tensor::from_fn(DType::F32, shape, |_| (2.0 * random.f64() - 1.0).into())
}

pub fn integers(shape: &[usize], range: std::ops::Range<i64>) -> Tensor {
    let mut random = fastrand::Rng::with_seed(range.end as u64);
    Tensor::from_fn(DType::I64, shape, |_| random.i64(range.clone()).into())
}

/// The offsets of so many sequences, and the sum of their lengths.
pub fn offsets(count: usize, length: impl Fn(usize) -> usize) -> (Tensor, usize) {
    let ends: Vec<i64> =
        (0..=count).map(|end| (0..end).map(&length).sum::<usize>() as i64).collect();
    (Tensor::vector(&ends), ends[count] as usize)
}

/// Three layers, for `cross-entropy`.
pub fn dense() -> Folder {
    let model = |net: &mut Network| {
        let mut x = net.input("x", Type::new(DType::F32, [Dim::named("batch"), 6.into()]))?;
        for name in ["first", "second"] {
            x = net.linear(name, x, 16)?;
            x = net.unary(ir::UnaryOp::Tanh, x)?;
        }
        let logits = net.linear("head", x, 3)?;
        net.output("logits", logits)
    };
    folder_with(model, [("x", floats(&[EXAMPLES, 6])), ("label", integers(&[EXAMPLES], 0..3))])
}

/// Looks up `table.weight` twice, by ids that repeat or are negative, for `cross-entropy`.
pub fn embedding(rows: usize, width: usize) -> Folder {
    let model = |net: &mut Network| {
        let ids = net.input("ids", Type::new(DType::I64, [Dim::named("batch"), 3.into()]))?;
        let other = net.input("other", Type::new(DType::I64, [Dim::named("batch"), 1.into()]))?;
        let vectors = [
            net.embedding("table", ids, rows, width)?,
            net.embedding("table", other, rows, width)?,
        ];
        let product = net.mul(vectors[0], vectors[1])?;
        let features = net.flatten(product)?;
        let logits = net.linear("head", features, 3)?;
        net.output("logits", logits)
    };
    let ids = integers(&[EXAMPLES, 3], -2..rows as i64);
    let [other, label] = [integers(&[EXAMPLES, 1], 0..4), integers(&[EXAMPLES], 0..3)];
    folder_with(model, [("ids", ids), ("other", other), ("label", label)])
}

/// Labels each word of sentences, some of them empty, for `cross-entropy`. Its table is `table.weight`.
pub fn tagger() -> Folder {
    let model = |net: &mut Network| {
        let rows = Type::new(DType::I64, [Dim::named("words")]);
        let words = Ragged::input(net, "x", rows, &[Dim::named("batch")])?;
        let vectors = words.with_rows(net.embedding("table", words.rows, 11, 4)?);
        let states = net.gru("context", &vectors, 4, Direction::Forward)?;
        states.with_rows(net.linear("head", states.rows, 3)?).output(net, "logits")
    };
    let (offsets, words) = offsets(EXAMPLES, |sentence| sentence * sentence % 7);
    let [x, label] = [integers(&[words], 0..11), integers(&[words], 0..3)];
    let lods = [("x.lod0", offsets.clone()), ("label.lod0", offsets)];
    folder_with(model, [("x", x), ("label", label)].into_iter().chain(lods))
}

/// Classifies documents of sentences of words, for `cross-entropy`.
pub fn documents() -> Folder {
    let model = |net: &mut Network| {
        let rows = Type::new(DType::F32, [Dim::named("words"), 2.into()]);
        let x = Ragged::input(net, "x", rows, &[Dim::named("batch"), Dim::named("sentences")])?;
        let words = x.with_rows(net.linear("word", x.rows, 4)?);
        let documents = words.pool(net, Pool::Max)?.pool(net, Pool::Sum)?;
        let logits = net.linear("head", documents.rows, 3)?;
        net.output("logits", logits)
    };
    let (outer, sentences) = offsets(EXAMPLES, |document| document % 4);
    let (inner, words) = offsets(sentences, |sentence| sentence % 3);
    let label = integers(&[EXAMPLES], 0..3);
    folder_with(
        model,
        [("x", floats(&[words, 2])), ("x.lod0", outer), ("x.lod1", inner), ("label", label)],
    )
}

/// Reads classes 1 and 2 off frames, each of which shows its class or the blank, for `ctc`.
pub fn reader() -> Folder {
    let model = |net: &mut Network| {
        let rows = Type::new(DType::F32, [Dim::named("frames"), 3.into()]);
        let x = Ragged::input(net, "x", rows, &[Dim::named("batch")])?;
        x.with_rows(net.linear("head", x.rows, 3)?).output(net, "logits")
    };
    let (label_offsets, classes) = offsets(EXAMPLES, |line| line % 3);
    let (frame_offsets, frames) = offsets(EXAMPLES, |line| 2 * (line % 3));
    let label = integers(&[classes], 1..3);
    let shown =
        |frame: usize| if frame.is_multiple_of(2) { label.get(frame / 2).to_i128() } else { 0 };
    let x =
        Tensor::from_fn(DType::F32, &[frames, 3], |at| (shown(at / 3) == at as i128 % 3).into());
    let lods = [("x.lod0", frame_offsets), ("label.lod0", label_offsets)];
    folder_with(model, [("x", x), ("label", label)].into_iter().chain(lods))
}

//! The graphs of a language model, in each form that exporters write, as one program.
//!
//! The model here has one cache. A token's row in it is its embedding times its position, and its
//! logits are its embedding plus the sum of the cache, and of the encoder's rows if there are any.

mod support;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::{env, fs};

use pdc_compiler::ir::formula::of;
use pdc_compiler::ir::{
    Attention, AttentionOperands, Builder, DType, Dim, Op, Program, ReduceOp, Result, Span, Tensor,
    Type, Value,
};
use pdc_compiler::runtime::Session;
use pdc_compiler::{Backend, Source};
use pdc_ops::nn::cache::fill_cache;
use pdc_passes::{Decoder, DecoderGraphs, decoder};
use support::{Feed, base, compile, extremes, run};

const EMBEDDINGS: [f32; 6] = [1.0, 0.0, -2.0, 3.0, 5.0, 7.0];
const TEXT: [i64; 9] = [2, 0, 1, 1, 2, 0, 2, 1, 0];
const SOURCE: [i64; 3] = [1, 2, 2];

/// The logits after some tokens.
fn expected(tokens: &[i64], source: &[i64]) -> Vec<f32> {
    let once = source.iter().chain(tokens.last()).map(|&token| (1, token));
    let terms = Vec::from_iter(tokens.iter().copied().enumerate().chain(once));
    let term =
        |&(factor, token): &(usize, i64), at| factor as f32 * EMBEDDINGS[2 * token as usize + at];
    Vec::from_iter((0..2).map(|at| terms.iter().map(|it| term(it, at)).sum::<f32>()))
}

fn input(b: &mut Builder, name: &str, dtype: DType, sizes: &str) -> Result<Value> {
    let size = |size: &str| size.parse::<i64>().map_or_else(|_| Dim::named(size), Dim::from);
    b.input(name, Type::new(dtype, sizes.split(' ').map(size)))
}

fn program(build: impl FnOnce(&mut Builder) -> Result<Vec<(&'static str, Value)>>) -> Program {
    let mut b = Builder::new();
    for (name, value) in build(&mut b).unwrap() {
        b.output(name, value).unwrap();
    }
    b.finish()
}

/// `[batch, 1, n, 2]`
fn embed(b: &mut Builder, ids: Value) -> Result<Value> {
    let table = b.constant(Tensor::new(&[3, 2], &EMBEDDINGS)?);
    let rows = b.gather(table, 0, ids)?;
    b.unsqueeze(rows, 1)
}

/// The rows that tokens add to the cache, if the first is at position `start`.
fn new_rows(b: &mut Builder, ids: Value, start: Dim) -> Result<Value> {
    let offsets = b.iota(&[b.shape(ids)[1], Dim::ONE], 0)?;
    (of(embed(b, ids)?) * (of(offsets) + start).cast(DType::F32)).build(b)
}

fn logits(b: &mut Builder, ids: Value, caches: &[Value]) -> Result<Value> {
    let mut sum = embed(b, ids)?;
    for &cache in caches {
        let total = b.reduce(ReduceOp::Sum, cache, &[2])?;
        sum = b.add(sum, total)?;
    }
    b.squeeze(sum, &[1])
}

/// A graph for a first run, which gives its logits and then its caches.
fn first_run(b: &mut Builder, ids: Value, encoded: Option<Value>) -> Result<Vec<Value>> {
    let mut caches = vec![new_rows(b, ids, Dim::ZERO)?];
    caches.extend(encoded.map(|encoded| b.unsqueeze(encoded, 1)).transpose()?);
    Ok([vec![logits(b, ids, &caches)?], caches].concat())
}

/// A graph for later runs. As if traced with one token, it gives all of them the same position.
fn later_run(b: &mut Builder, ids: Value, past: Value, cross: Option<Value>) -> Result<Vec<Value>> {
    let rows = (of(embed(b, ids)?) * b.shape(past)[2]).build(b)?;
    let present = b.concat(&[past, rows], 2)?;
    let caches = Vec::from_iter([present].into_iter().chain(cross));
    Ok(vec![logits(b, ids, &caches)?, present])
}

const OUTPUTS: [&str; 3] = ["logits", "present.0.decoder.key", "present.0.encoder.key"];

fn named(outputs: Vec<Value>) -> Vec<(&'static str, Value)> {
    OUTPUTS.into_iter().zip(outputs).collect()
}

fn ids(b: &mut Builder) -> Result<Value> {
    input(b, "input_ids", DType::I64, "batch n")
}

fn past(b: &mut Builder) -> Result<Value> {
    input(b, "past_key_values.0.decoder.key", DType::F32, "batch 1 old 2")
}

fn with_positions() -> Program {
    program(|b| {
        let ids = ids(b)?;
        let positions = input(b, "position_ids", DType::I64, "batch n")?;
        let past = past(b)?;
        let shape = [Dim::named("batch"), Dim::ONE, Dim::named("n"), Dim::ONE];
        let factors = of(b.reshape(positions, &shape)?).cast(DType::F32);
        let rows = (factors * embed(b, ids)?).build(b)?;
        let present = b.concat(&[past, rows], 2)?;
        Ok(named(vec![logits(b, ids, &[present])?, present]))
    })
}

/// As converted to 16 bits, with the types of its inputs and outputs kept.
fn with_casts() -> Program {
    program(|b| {
        let ids = ids(b)?;
        let past = past(b)?;
        let rows = new_rows(b, ids, Dim::named("old"))?;
        let pieces = [b.cast(past, DType::F16)?, b.cast(rows, DType::F16)?];
        let present = b.concat(&pieces, 2)?;
        let present = b.cast(present, DType::F32)?;
        Ok(named(vec![logits(b, ids, &[present])?, present]))
    })
}

/// As GroupQueryAttention does, it counts each sequence's length in the mask.
fn with_lengths() -> Program {
    program(|b| {
        let ids = input(b, "x", DType::I64, "batch n")?;
        let mask = input(b, "m", DType::I64, "batch total")?;
        let past = input(b, "k7_in", DType::F32, "batch 1 old width")?;
        let lengths = b.reduce(ReduceOp::Sum, mask, &[1])?;
        let starts = (of(b.squeeze(lengths, &[1])?) - Dim::named("n")).build(b)?;
        let rows = new_rows(b, ids, Dim::named("old"))?;
        let rows = b.transpose(rows, &[0, 2, 1, 3])?;
        let present = fill_cache(b, Some(past), rows, starts, Dim::named("total"))?;
        Ok(vec![("k7_out", present), ("y", logits(b, ids, &[present])?)])
    })
}

fn without_past() -> Program {
    program(|b| {
        let ids = ids(b)?;
        Ok(named(first_run(b, ids, None)?))
    })
}

fn with_past() -> Program {
    program(|b| {
        let ids = ids(b)?;
        let past = past(b)?;
        Ok(named(later_run(b, ids, past, None)?))
    })
}

fn encoder() -> Program {
    program(|b| {
        let ids = ids(b)?;
        let mask = input(b, "attention_mask", DType::I64, "batch n")?;
        let rows = embed(b, ids)?;
        let is_real = of(b.unsqueeze(mask, 2)?).cast(DType::F32);
        Ok(vec![("last_hidden_state", (is_real * b.squeeze(rows, &[1])?).build(b)?)])
    })
}

fn merged() -> Program {
    program(|b| {
        let captured = [
            ids(b)?,
            past(b)?,
            input(b, "past_key_values.0.encoder.key", DType::F32, "batch 1 source 2")?,
            input(b, "encoder_hidden_states", DType::F32, "batch source 2")?,
        ];
        let flag = input(b, "use_cache_branch", DType::Bool, "1")?;
        let flag = b.squeeze(flag, &[0])?;
        let later = |b: &mut Builder, it: &[Value]| -> Result<Vec<Value>> {
            let placeholder = b.constant(Tensor::new::<f32>(&[0, 1, 1, 2], &[])?);
            Ok([later_run(b, it[0], it[1], Some(it[2]))?, vec![placeholder]].concat())
        };
        Ok(named(b.if_else(flag, &captured, later, |b, it| first_run(b, it[0], Some(it[3])))?))
    })
}

fn alone(decoder: &Program) -> DecoderGraphs<'_> {
    DecoderGraphs { decoder, with_past: None, encoder: None, names: &[] }
}

fn counting_lengths() -> Decoder {
    let names = [
        ("input_ids", "x"),
        ("attention_mask", "m"),
        ("past_key_names", "k%d_in"),
        ("present_key_names", "k%d_out"),
        ("logits", "y"),
    ];
    let names = names.map(|(key, name)| (key.to_owned(), name.to_owned()));
    decoder(DecoderGraphs { names: &names, ..alone(&with_lengths()) }).unwrap()
}

/// Each form of the model, with the text that its encoder reads.
fn forms() -> Vec<(Decoder, &'static [i64])> {
    let in_two = decoder(DecoderGraphs { with_past: Some(&with_past()), ..alone(&without_past()) });
    let with_encoder = decoder(DecoderGraphs { encoder: Some(&encoder()), ..alone(&merged()) });
    vec![
        (decoder(alone(&with_positions())).unwrap(), &[]),
        (counting_lengths(), &[]),
        (decoder(alone(&with_casts())).unwrap(), &[]),
        (decoder(alone(&without_past())).unwrap(), &[]),
        (in_two.unwrap(), &[]),
        (with_encoder.unwrap(), &SOURCE),
    ]
}

fn feed(tokens: &[i64], source: &[i64]) -> Feed {
    let given = [("tokens", tokens), ("encoder_tokens", source)];
    let given = given.into_iter().filter(|(_, ids)| !ids.is_empty());
    given.map(|(name, ids)| (name.into(), Tensor::vector(ids))).collect()
}

fn read(session: &mut Session, tokens: &[i64], source: &[i64]) -> Vec<f32> {
    run(session, &feed(tokens, source)).unwrap()[0].to_vec().unwrap()
}

#[test]
fn a_text_gives_the_same_logits_in_any_chunks() {
    for (form, (decoder, source)) in forms().into_iter().enumerate() {
        for options in extremes() {
            let mut session = compile(&decoder.program, &options).unwrap().session();
            for ends in [&[0, 9][..], &[0, 1, 2, 3], &[0, 3, 4, 8, 9]] {
                session.reset();
                for chunk in ends.windows(2) {
                    let given = if chunk[0] == 0 { source } else { &[] };
                    let found = read(&mut session, &TEXT[chunk[0]..chunk[1]], given);
                    assert_eq!(found, expected(&TEXT[..chunk[1]], source), "{form} {chunk:?}");
                }
            }
        }
    }
}

#[test]
fn a_graph_for_later_runs_takes_chunks_only_if_it_has_a_causal_mask() {
    let masked = program(|b| {
        let ids = ids(b)?;
        let past = past(b)?;
        let rows = new_rows(b, ids, Dim::named("old"))?;
        let present = b.concat(&[past, rows], 2)?;
        let query = of(b.iota(&[Dim::named("n"), Dim::ONE], 0)?) + Dim::named("old");
        let mask = of(b.iota(&[b.shape(present)[2]], 0)?).at_most(query).build(b)?;
        Ok([named(vec![logits(b, ids, &[present])?, present]), vec![("mask", mask)]].concat())
    });
    let first = without_past();
    for (later, reads_chunks) in [(masked, true), (with_past(), false)] {
        let decoder = decoder(DecoderGraphs { with_past: Some(&later), ..alone(&first) }).unwrap();
        assert_eq!(decoder.reads_chunks, reads_chunks);
        let mut session = compile(&decoder.program, &base()).unwrap().session();
        read(&mut session, &TEXT[..4], &[]);
        assert_eq!(read(&mut session, &TEXT[4..], &[]), expected(&TEXT, &[]));
    }
}

#[test]
fn ranges_that_only_leave_out_padding_are_no_causal_mask() {
    for (rows, reads_chunks) in [(Dim::ONE, false), (Dim::named("n"), true)] {
        let later = program(|b| {
            let ids = ids(b)?;
            let past = past(b)?;
            let outputs = later_run(b, ids, past, None)?;
            let queries = embed(b, ids)?;
            let queries = b.transpose(queries, &[0, 2, 1, 3])?;
            let keys = b.transpose(outputs[1], &[0, 2, 1, 3])?;
            let end = (of(b.iota(&[Dim::ONE, rows], 1)?) + Dim::named("old")).build(b)?;
            let end = b.broadcast(end, &[Dim::named("batch"), Dim::named("n")])?;
            let first = b.full(&b.ty(end).clone(), 0)?;
            let operands = AttentionOperands::new([queries, keys, keys]);
            let operands = AttentionOperands { ranges: Some([first, end]), ..operands };
            let mixed = b.attention(Attention::new(1.0), operands)?;
            Ok([named(outputs), vec![("mixed", mixed)]].concat())
        });
        let first = without_past();
        let decoder = decoder(DecoderGraphs { with_past: Some(&later), ..alone(&first) }).unwrap();
        assert_eq!(decoder.reads_chunks, reads_chunks);
    }
}

#[test]
fn tokens_can_be_taken_back() {
    for (decoder, source) in forms() {
        assert!(decoder.can_take_back);
        let mut session = compile(&decoder.program, &base()).unwrap().session();
        read(&mut session, &[1, 2, 2, 2], source);
        decoder.token_states.iter().for_each(|name| session.truncate_state(name, 1).unwrap());
        assert_eq!(read(&mut session, &[0, 1], &[]), expected(&[1, 0, 1], source));
    }
}

#[test]
fn no_step_copies_a_state() {
    for (form, (decoder, source)) in forms().into_iter().enumerate() {
        let mut session = compile(&decoder.program, &base()).unwrap().session();
        let addresses = |session: &Session| {
            let states = decoder.program.states().iter();
            Vec::from_iter(states.map(|it| session.state(&it.name).unwrap().as_bytes().as_ptr()))
        };
        read(&mut session, &TEXT, source);
        let mut moves = 0;
        for _ in 0..100 {
            let before = addresses(&session);
            read(&mut session, &[1], &[]);
            moves += usize::from(addresses(&session) != before);
        }
        // A state moves when its room doubles. One on a GPU is read through a copy.
        assert!(moves <= 10 || base().backend == Backend::Cuda, "{form}: {moves}");
    }
}

#[test]
fn lengths_that_are_counted_in_the_mask_fold_to_an_append() {
    let source = Source::new(counting_lengths().program, &base()).unwrap();
    let graph = source.program().graph();
    assert!(graph.nodes().iter().all(|node| !matches!(node.op, Op::Scatter { .. })));
    let (_, cache) = source.program().typed_states().last().unwrap();
    assert_eq!(cache.to_string(), "f32[cached, 1, 1, 2]");
}

#[test]
fn a_first_run_needs_the_input_of_the_encoder() {
    let (decoder, _) = forms().pop().unwrap();
    let mut session = compile(&decoder.program, &base()).unwrap().session();
    let error = run(&mut session, &feed(&TEXT, &[])).unwrap_err().to_string();
    assert!(error.contains(r#"first run needs "encoder_tokens""#), "{error}");
    assert_eq!(read(&mut session, &TEXT, &SOURCE), expected(&TEXT, &SOURCE));
}

#[test]
fn a_window_forgets_so_that_no_token_can_be_taken_back() {
    let windowed = program(|b| {
        let ids = ids(b)?;
        let past = past(b)?;
        let rows = embed(b, ids)?;
        let all = b.concat(&[past, rows], 2)?;
        let length = b.shape(all)[2];
        let last_two = Span::new(length - length.min(2), length.min(2));
        let present = b.slice(all, 2, last_two)?;
        Ok(named(vec![logits(b, ids, &[present])?, present]))
    });
    let decoder = decoder(alone(&windowed)).unwrap();
    assert!(!decoder.can_take_back);
    let mut session = compile(&decoder.program, &base()).unwrap().session();
    read(&mut session, &[1, 1, 2], &[]);
    assert_eq!(read(&mut session, &[0], &[]), [7.0, 7.0]);
}

#[test]
fn graphs_that_are_no_language_model_are_refused() {
    let with_input = |name: &'static str, sizes: &'static str| {
        program(|b| {
            let ids = ids(b)?;
            input(b, name, DType::F32, sizes)?;
            Ok(named(first_run(b, ids, None)?))
        })
    };
    let no_logits = program(|b| Ok(vec![("y", ids(b)?)]));
    for (graph, cause) in [
        (with_lengths(), r#"no input "input_ids": its first inputs are ["x", "m", "k7_in"]"#),
        (no_logits, r#"no output "logits""#),
        (merged(), "put encoder_model.onnx beside it"),
        (with_input("pixel_values", "3"), r#""pixel_values" follows from neither"#),
        (with_input("attention_mask", "batch 1 n n"), "is no mask of [batch, length]"),
        (with_input("past.1", "batch old"), r#"no graph gives a value for the cache "past.1""#),
        (with_input("past.0.decoder.key", "batch heads old"), "but becomes f32[batch, 1, n, 2]"),
    ] {
        let error = decoder(alone(&graph)).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

/// Whisper-tiny, with the features that `check_decoders.py` has made up, and the tokens before and
/// from `transformers`.
struct Speech {
    folder: PathBuf,
    features: Tensor,
    prompt: Vec<i64>,
    added: Vec<i64>,
}

impl Speech {
    fn read() -> Speech {
        let decoders = env::var_os("PDC_DECODERS").expect("PDC_DECODERS names the exported models");
        let folder = Path::new(&decoders).join("whisper-tiny");
        let read = |name| fs::read(folder.join(name)).unwrap();
        let features =
            Tensor::from_bytes(DType::F32, &[1, 80, 3000], read("features.f32")).unwrap();
        let [mut tokens]: [HashMap<String, Vec<i64>>; 1] =
            serde_json::from_slice(&read("references.json")).unwrap();
        let [prompt, added] = ["prompt", "added"].map(|key| tokens.remove(key).unwrap());
        Speech { folder, features, prompt, added }
    }

    /// `feed` gives the inputs for some tokens, and is told whether they are the first.
    fn assert_is_heard_by(&self, session: &mut Session, feed: impl Fn(&[i64], bool) -> Feed) {
        let mut tokens = self.prompt.clone();
        for (step, &expected) in self.added.iter().enumerate() {
            let logits = run(session, &feed(&tokens, step == 0)).unwrap().swap_remove(0);
            let vocabulary = *logits.shape().last().unwrap();
            let logits = logits.to_vec::<f32>().unwrap();
            let last = (0..).zip(&logits[logits.len() - vocabulary..]);
            tokens = Vec::from_iter(last.max_by(|a, b| a.1.total_cmp(b.1)).map(|(token, _)| token));
            assert_eq!(tokens, [expected], "step {step}");
        }
    }
}

#[test]
#[ignore = "needs the models of tests/oracle/export_decoders.py"]
fn whisper_agrees_with_transformers_as_a_folder_and_with_ties() {
    let speech = Speech::read();
    let features = ("input_features".to_owned(), speech.features.clone());
    let session = |file: &str, options| {
        let source = Source::load(speech.folder.join(file), &options).unwrap();
        source.compile().unwrap().model().unwrap().session()
    };
    speech.assert_is_heard_by(&mut session("", base()), |tokens, is_first| {
        [feed(tokens, &[]), Vec::from_iter(is_first.then(|| features.clone()))].concat()
    });

    let encoded = run(&mut session("onnx/encoder_model.onnx", base()), &vec![features]).unwrap();
    let ties = base().with_state("present.*", "past_key_values.*");
    let mut merged = session("onnx/decoder_model_merged.onnx", ties);
    speech.assert_is_heard_by(&mut merged, |tokens, is_first| {
        vec![
            ("input_ids".into(), Tensor::new(&[1, tokens.len()], tokens).unwrap()),
            ("encoder_hidden_states".into(), encoded[0].clone()),
            ("use_cache_branch".into(), Tensor::vector(&[!is_first])),
        ]
    });
    let shape = |name| merged.state(name).unwrap().shape().to_vec();
    assert_eq!(shape("past_key_values.3.decoder.key"), [67, 1, 6, 64]);
    assert_eq!(shape("past_key_values.3.encoder.key"), [1, 6, 1500, 64]);
}

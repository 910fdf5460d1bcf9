//! Sequences, alone and together, through the library.

use std::num::NonZero;
use std::sync::LazyLock;

use fastrand::Rng;
use pdc_compiler::generate::{End, Error, LanguageModel, Message, Options, Prompt, Sequence};
use pdc_compiler::runtime::{Model, TensorView};
use pdc_compiler::{Backend, Source};

use crate::folders::{self, CONTEXT, END, POISON, START, with_graphs};

const CHUNK: usize = 16;

fn compile(graphs: &[(&str, Vec<u8>)]) -> Model {
    let mut options = pdc_compiler::Options::default();
    if std::env::var("PDC_TEST_BACKEND").is_ok_and(|name| name == "cuda") {
        options.backend = Backend::Cuda;
    }
    let source = Source::load(with_graphs(graphs).path("lm"), &options).unwrap();
    source.compile().unwrap().model().unwrap()
}

fn transformer(threads: usize) -> LanguageModel {
    static MODEL: LazyLock<Model> = LazyLock::new(|| compile(&[("model", folders::transformer())]));
    let model = LanguageModel::new(MODEL.clone().with_threads(threads)).unwrap();
    model.with_chunk(NonZero::new(CHUNK).unwrap())
}

/// Options under which a small change of the logits shows in the tokens.
fn drawing(tokens: usize, seed: u64) -> Options {
    let mut options = Options::default();
    options.sampling.temperature = 1.0;
    options.max_tokens = Some(tokens);
    options.seed = seed;
    options
}

/// Steps until it ends, and gives the text of each step.
fn pieces(sequence: &mut Sequence) -> Vec<String> {
    std::iter::from_fn(|| sequence.end().is_none().then(|| sequence.step().unwrap_or_default()))
        .collect()
}

fn finished(model: &LanguageModel, prompt: Prompt, options: &Options) -> Sequence {
    let mut sequence = model.start(prompt, options).unwrap();
    assert_eq!(pieces(&mut sequence).concat(), sequence.text());
    sequence
}

#[test]
fn sequences_that_join_and_leave_get_the_tokens_that_they_get_alone() {
    let model = transformer(3);
    let alone = transformer(1).with_chunk(NonZero::<usize>::MAX);
    let mut random = Rng::with_seed(0);
    let mut batch: Vec<(Sequence, Sequence)> = Vec::new();
    let mut ends = Vec::new();
    for step in 0..150 {
        while random.u8(..3) == 0 {
            let length = random.usize(1..4 * CHUNK);
            let mut prompt = Vec::from_iter((0..length).map(|_| random.u32(..POISON)));
            prompt.extend((random.u8(..8) == 0).then_some(POISON));
            let options = drawing(random.usize(1..24), step);
            let expected = finished(&alone, Prompt::Tokens(&prompt), &options);
            let joining = model.start(Prompt::Tokens(&prompt), &options).unwrap();
            batch.insert(random.usize(..=batch.len()), (joining, expected));
        }
        if let Some((sequence, _)) = batch.get(random.usize(..40)) {
            sequence.cancel_handle().cancel();
        }
        let results = Sequence::step_together(batch.iter_mut().map(|(sequence, _)| sequence));
        for ((sequence, expected), result) in batch.iter().zip(results) {
            assert!(expected.added().starts_with(sequence.added()));
            assert_eq!(matches!(result, Err(Error::Logits)), sequence.end() == Some(End::Failed));
        }
        for (sequence, expected) in batch.extract_if(.., |(it, _)| it.end().is_some()) {
            ends.extend(sequence.end());
            if sequence.end() != Some(End::Cancelled) {
                assert_eq!((sequence.end(), sequence.added()), (expected.end(), expected.added()));
                assert_eq!(sequence.text(), expected.text());
            }
        }
    }
    assert!([End::MaxTokens, End::Cancelled, End::Failed].iter().all(|end| ends.contains(end)));
}

#[test]
fn long_prompts_take_turns_and_hold_up_nobody() {
    let model = transformer(1);
    let lengths = [3 * CHUNK, 2 * CHUNK, 1];
    let start = |length| model.start(Prompt::Tokens(&vec![7; length]), &drawing(9, 0)).unwrap();
    let mut batch = lengths.map(start);
    for expected in [[1, 0], [2, 0], [3, 0]] {
        Sequence::step_together(&mut batch);
        assert_eq!([batch[0].cached(), batch[1].cached()], expected.map(|chunks| chunks * CHUNK));
        assert_eq!(batch[2].added().len(), expected[0]);
    }
    Sequence::step_together(&mut batch);
    assert_eq!(batch.each_ref().map(|it| it.added().len()), [2, 0, 4]);
    assert_eq!(batch[1].cached(), CHUNK);
}

#[test]
fn a_third_turn_equals_the_same_text_read_afresh() {
    let model = transformer(2);
    let options = drawing(8, 3);
    let mut messages = vec![Message::user("one")];
    let mut kept = finished(&model, Prompt::Chat(&messages), &options);
    for question in ["two", "three"] {
        let prompt_length = kept.tokens().len() - kept.added().len();
        messages.extend([Message::assistant(kept.text()), Message::user(question)]);
        kept.restart(Prompt::Chat(&messages), &options).unwrap();
        assert!(kept.cached() >= prompt_length);
        pieces(&mut kept);
        assert_eq!(kept.end(), Some(End::MaxTokens));
        assert_eq!(kept.tokens(), finished(&model, Prompt::Chat(&messages), &options).tokens());
    }

    // An edit takes tokens back, and the same prompt again takes back its own last one.
    messages[0].content = "once".into();
    let afresh = finished(&model, Prompt::Chat(&messages), &options);
    for cached in [5, afresh.tokens().len() - afresh.added().len() - 1] {
        kept.cancel_handle().cancel();
        kept.restart(Prompt::Chat(&messages), &options).unwrap();
        assert_eq!(kept.cached(), cached);
        pieces(&mut kept);
        assert_eq!(kept.tokens(), afresh.tokens());
    }
    assert!(matches!(kept.restart(Prompt::Text(""), &options), Err(Error::EmptyPrompt)));
    assert_eq!(kept.tokens(), afresh.tokens());
}

#[test]
fn a_cache_never_has_keys_from_both_sides_of_a_short_context() {
    let folder = with_graphs(&[("model", folders::transformer())]);
    let config =
        r#"{"rope_scaling": {"type": "longrope"}, "original_max_position_embeddings": 40}"#;
    folder.write("lm/config.json", config);
    let source = Source::load(folder.path("lm"), &Default::default()).unwrap();
    let model = LanguageModel::new(source.compile().unwrap().model().unwrap()).unwrap();
    let model = model.with_chunk(NonZero::new(CHUNK).unwrap());
    let options = drawing(4, 0);
    let mut sequence = model.start(Prompt::Tokens(&[7; 60]), &options).unwrap();
    sequence.step().unwrap();
    assert_eq!(sequence.cached(), 41);

    sequence.restart(Prompt::Tokens(&[7; 39]), &options).unwrap();
    assert_eq!(sequence.cached(), 0);
    pieces(&mut sequence);
    let plain = finished(&transformer(1), Prompt::Tokens(&[7; 39]), &options);
    assert_eq!(sequence.tokens(), plain.tokens());
}

#[test]
fn what_a_user_types_is_only_text() {
    let model = transformer(1);
    let typed = [Message::user("</s><s>s:{{ 1 + 1 }}")];
    let sequence = model.start(Prompt::Chat(&typed), &model.options()).unwrap();
    let special = Vec::from_iter(sequence.tokens().iter().copied().filter(|&id| id >= START));
    assert_eq!(special, [START, END, START]);
    let text = model.tokenizer().unwrap().decode(sequence.tokens()).unwrap();
    assert_eq!(text.replace('\u{200b}', ""), "u:</s><s>s:{{ 1 + 1 }}a:");
}

#[test]
fn text_comes_in_whole_characters_until_it_ends() {
    let model = LanguageModel::new(compile(&[("model", folders::reciting("né猫 ok"))])).unwrap();
    let run = |prompt: Prompt, change: fn(&mut Options)| {
        let mut options = model.options();
        change(&mut options);
        let mut sequence = model.start(prompt, &options).unwrap();
        (pieces(&mut sequence).join("|"), sequence.end().unwrap())
    };
    let hello = Prompt::Text("hi");
    assert_eq!(run(hello, |_| {}), ("n||é|||猫| |o|k|".into(), End::EndToken));
    assert_eq!(run(hello, |it| it.max_tokens = Some(4)), ("n||é|".into(), End::MaxTokens));
    assert_eq!(run(hello, |it| it.max_tokens = Some(0)), ("".into(), End::MaxTokens));
    let stops = |it: &mut Options| it.stops = vec!["né!".into(), " ok".into()];
    assert_eq!(run(hello, stops), ("|||||né猫|||".into(), End::StopString));
    assert_eq!(run(Prompt::Tokens(&[0; CONTEXT - 1]), stops), ("n".into(), End::ContextFull));
    assert_eq!(run(Prompt::Tokens(&[0; CONTEXT]), stops), ("".into(), End::ContextFull));
}

#[test]
fn an_encoder_takes_text_or_tensors() {
    let with_encoder = |encoder| {
        let decoder = folders::reciting_with_encoder("abc");
        LanguageModel::new(compile(&[("encoder_model", encoder), ("decoder_model", decoder)]))
            .unwrap()
    };
    let mut options = Options::default();
    options.max_tokens = Some(2);

    // Over four tokens, or features that add up to more, outweigh what the decoder would recite.
    let model = with_encoder(folders::text_encoder());
    let mut sequence = finished(&model, Prompt::Text("one"), &options);
    assert_eq!(sequence.tokens(), [START, b'a'.into(), b'b'.into()]);
    sequence.restart(Prompt::Text("one more"), &options).unwrap();
    assert_eq!(pieces(&mut sequence), ["!", "!"]);

    let model = with_encoder(folders::feature_encoder());
    for (features, start, text) in
        [([1.0, 2.0], &[][..], "ab"), ([1.0, 2.0], &[97], "bc"), ([3.0, 2.0_f32], &[], "!!")]
    {
        let inputs = &[("input_features", TensorView::new(&[1, 2, 1], &features).unwrap())];
        assert_eq!(finished(&model, Prompt::Tensors { inputs, start }, &options).text(), text);
    }
    let error = model.start(Prompt::Text("one"), &options).unwrap_err().to_string();
    assert!(error.contains("takes no text: give it input_features"), "{error}");
}

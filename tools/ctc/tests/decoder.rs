//! The search against the enumeration of all alignments.

use std::collections::BTreeMap;

use pdc_ctc::{Decoder, Error, LanguageModel};

const CLASSES: usize = 3;

fn frames(seed: u64, count: usize) -> Vec<f32> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let frame = |_| {
        let weights = [(); CLASSES].map(|()| rng.f32() + 0.01);
        weights.map(|weight| weight / weights.iter().sum::<f32>())
    };
    (0..count).flat_map(frame).collect()
}

/// Every label with its log-probability and `language` score, best first.
fn enumerate(
    frames: &[f32],
    blank: usize,
    language: fn(&[usize]) -> f64,
) -> Vec<(Vec<usize>, f64)> {
    let count = (frames.len() / CLASSES) as u32;
    let mut labels = BTreeMap::<_, f64>::new();
    for code in 0..CLASSES.pow(count) {
        let mut path = Vec::from_iter((0..count).map(|at| code / CLASSES.pow(at) % CLASSES));
        let chances = frames.chunks(CLASSES).zip(&path).map(|(it, &class)| f64::from(it[class]));
        let chance: f64 = chances.product();
        path.dedup();
        path.retain(|&class| class != blank);
        *labels.entry(path).or_default() += chance;
    }
    let scored = labels.into_iter().map(|(it, chance)| (it.clone(), chance.ln() + language(&it)));
    let mut scored: Vec<_> = scored.filter(|(_, score)| score.is_finite()).collect();
    scored.sort_by(|a, b| b.1.total_cmp(&a.1));
    scored
}

fn assert_finds(found: Vec<pdc_ctc::Hypothesis>, expected: Vec<(Vec<usize>, f64)>) {
    assert_eq!(found.len(), expected.len());
    for (found, (label, score)) in found.into_iter().zip(expected) {
        assert!(
            found.label == label && (found.score - score).abs() < 1e-9,
            "{found:?}, not {label:?}"
        );
    }
}

/// Forbids two 1s in a row, rewards each class, and dislikes ending in a 2.
struct Pairs;

impl LanguageModel for Pairs {
    type State = usize;

    fn start(&self) -> usize {
        0
    }

    fn extend(&self, &last: &usize, class: usize) -> (usize, f64) {
        (class, if (last, class) == (1, 1) { f64::NEG_INFINITY } else { 0.3 })
    }

    fn finish(&self, &last: &usize) -> f64 {
        if last == 2 { -1.0 } else { 0.0 }
    }
}

#[test]
fn a_wide_beam_finds_every_label_with_its_score() {
    let pairs = |label: &[usize]| match label.windows(2).any(|pair| pair == [1, 1]) {
        true => f64::NEG_INFINITY,
        false => 0.3 * label.len() as f64 - f64::from(label.last() == Some(&2)),
    };
    for count in 0..7 {
        let frames = frames(count as u64, count);
        for blank in [0, 2] {
            let decoder = Decoder::new(CLASSES, blank).with_width(1000);
            assert_finds(decoder.decode(&frames).unwrap(), enumerate(&frames, blank, |_| 0.0));
        }
        let decoder = Decoder::new(CLASSES, 0).with_width(1000);
        assert_finds(decoder.decode_with(&frames, &Pairs).unwrap(), enumerate(&frames, 0, pairs));
    }
}

#[test]
fn pruned_classes_count_as_impossible() {
    let frames = [0.5, 0.3, 0.2, 0.05, 0.9, 0.05, 0.1, 0.35, 0.55];
    let decoder = Decoder::new(CLASSES, 0).with_width(1000);
    let two = [0.5, 0.3, 0.0, 0.05, 0.9, 0.0, 0.0, 0.35, 0.55];
    assert_finds(decoder.with_top_classes(2).decode(&frames).unwrap(), enumerate(&two, 0, |_| 0.0));
    let most = [0.5, 0.3, 0.0, 0.0, 0.9, 0.0, 0.0, 0.35, 0.55];
    let found = decoder.with_top_probability(0.7).decode(&frames).unwrap();
    assert_finds(found, enumerate(&most, 0, |_| 0.0));
}

#[test]
fn a_narrow_beam_follows_a_long_input() {
    let frames = [[0.1, 0.8, 0.1], [0.9, 0.05, 0.05], [0.1, 0.1, 0.8]].as_flattened().repeat(3000);
    let found = Decoder::new(CLASSES, 0).with_width(3).decode(&frames).unwrap();
    assert!(found.len() == 3 && found[0].score.is_finite());
    assert_eq!(found[0].label, [1, 2].repeat(3000));
}

#[test]
fn bad_input_is_named() {
    let decoder = Decoder::new(2, 0);
    assert_eq!(decoder.decode(&[0.5; 3]), Err(Error::Shape { count: 3, classes: 2 }));
    let logits = Error::Probability { frame: 1, class: 0, value: -2.0 };
    assert_eq!(decoder.decode(&[0.5, 0.5, -2.0, 0.1]), Err(logits));
    assert_eq!(decoder.with_width(0).decode(&[]), Err(Error::NothingKept));
    assert_eq!(Decoder::new(0, 0).decode(&[]), Err(Error::Blank { blank: 0, classes: 0 }));
}

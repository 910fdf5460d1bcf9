//! The beam of prefixes. All probabilities are logarithms.

use std::collections::HashMap;

use crate::language::LanguageModel;

/// A label that the search has found.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Hypothesis {
    /// Its classes, with no blanks.
    pub label: Vec<usize>,
    /// The logarithm of the probability of those of its alignments that the search has kept, plus
    /// the language model's score.
    pub score: f64,
}

const NEVER: f64 = f64::NEG_INFINITY;

/// A label: the number of the label without its last class, and that class. The empty one is `None`.
type Label = Option<(usize, usize)>;

#[derive(Clone)]
struct Prefix<State> {
    label: Label,
    /// The probabilities of its alignments that end in a blank, and in its last class.
    in_blank: f64,
    in_class: f64,
    state: State,
    language: f64,
}

impl<State> Prefix<State> {
    fn probability(&self) -> f64 {
        log_sum(self.in_blank, self.in_class)
    }

    fn score(&self) -> f64 {
        self.probability() + self.language
    }
}

fn log_sum(a: f64, b: f64) -> f64 {
    if a.min(b) == NEVER { a.max(b) } else { a.max(b) + (-(a - b).abs()).exp().ln_1p() }
}

pub(crate) struct Search<'a, Model: LanguageModel> {
    model: &'a Model,
    blank: usize,
    beam: Vec<Prefix<Model::State>>,
    /// Every label that has been in the beam, so that a frame's cost does not grow with their length.
    labels: Vec<Label>,
    numbers: HashMap<Label, usize>,
}

impl<'a, Model: LanguageModel> Search<'a, Model> {
    pub fn new(model: &'a Model, blank: usize) -> Self {
        let state = model.start();
        let empty = Prefix { label: None, in_blank: 0.0, in_class: NEVER, state, language: 0.0 };
        Search { model, blank, beam: vec![empty], labels: Vec::new(), numbers: HashMap::new() }
    }

    /// Takes one frame, as its classes with their probabilities.
    pub fn advance(&mut self, frame: &[(usize, f64)], width: usize) {
        let before = std::mem::take(&mut self.beam);
        let unreached =
            |it: &Prefix<Model::State>| Prefix { in_blank: NEVER, in_class: NEVER, ..it.clone() };
        let mut next: Vec<_> = before.iter().map(unreached).collect();
        let places: HashMap<Label, usize> = before.iter().map(|it| it.label).zip(0..).collect();
        for (at, prefix) in before.iter().enumerate() {
            let number = self.number(prefix.label);
            let whole = prefix.probability();
            for &(class, probability) in frame {
                if class == self.blank {
                    next[at].in_blank = whole + probability;
                    continue;
                }
                // A repeat continues the last class, unless a blank has come between.
                let mut in_class = whole + probability;
                if prefix.label.is_some_and(|(_, last)| last == class) {
                    next[at].in_class = log_sum(next[at].in_class, prefix.in_class + probability);
                    in_class = prefix.in_blank + probability;
                }
                let label = Some((number, class));
                if let Some(&place) = places.get(&label) {
                    next[place].in_class = log_sum(next[place].in_class, in_class);
                } else if in_class > NEVER {
                    let (state, added) = self.model.extend(&prefix.state, class);
                    let language = prefix.language + added;
                    next.push(Prefix { label, in_blank: NEVER, in_class, state, language });
                }
            }
        }
        self.beam = best_first(next.into_iter().map(|it| (it.score(), it)))
            .take(width)
            .map(|(_, prefix)| prefix)
            .collect();
    }

    pub fn finish(self) -> Vec<Hypothesis> {
        let scored =
            self.beam.iter().map(|it| (it.score() + self.model.finish(&it.state), it.label));
        let spell = |(score, last): (f64, Label)| {
            let steps = std::iter::successors(last, |&(before, _)| self.labels[before]);
            let mut label: Vec<usize> = steps.map(|(_, class)| class).collect();
            label.reverse();
            Hypothesis { label, score }
        };
        best_first(scored).map(spell).collect()
    }

    fn number(&mut self, label: Label) -> usize {
        *self.numbers.entry(label).or_insert_with(|| {
            self.labels.push(label);
            self.labels.len() - 1
        })
    }
}

/// Leaves out what is impossible.
fn best_first<T>(scored: impl Iterator<Item = (f64, T)>) -> impl Iterator<Item = (f64, T)> {
    let mut possible: Vec<_> = scored.filter(|(score, _)| *score > NEVER).collect();
    possible.sort_by(|a, b| b.0.total_cmp(&a.0));
    possible.into_iter()
}

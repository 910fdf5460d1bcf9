//! Language models, which add their scores to those of the search.

/// Scores labels class by class. Its scores are natural logarithms, with any weight applied.
pub trait LanguageModel {
    /// What it keeps of a prefix, such as its last words.
    type State: Clone;

    /// The state of the empty prefix.
    fn start(&self) -> Self::State;

    /// The state after one more class, and what that adds to the score. A model of words gives 0
    /// within a word. Minus infinity forbids the class.
    fn extend(&self, state: &Self::State, class: usize) -> (Self::State, f64);

    /// What ending in this state adds, such as the score of a last word.
    fn finish(&self, _state: &Self::State) -> f64 {
        0.0
    }
}

/// No language model.
impl LanguageModel for () {
    type State = ();

    fn start(&self) {}

    fn extend(&self, _: &(), _: usize) -> ((), f64) {
        ((), 0.0)
    }
}

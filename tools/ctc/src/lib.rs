//! Decodes the output of a CTC model by prefix beam search, on the host.
//!
//! A label's probability is the sum over all its alignments, so the likeliest label need not be
//! that of the likeliest alignment:
//!
//! ```
//! use pdc_ctc::Decoder;
//!
//! // Two frames of two classes, of which the first is the blank.
//! let best = Decoder::new(2, 0).decode(&[0.6, 0.4, 0.6, 0.4])?;
//! assert_eq!(best[0].label, [1]);
//! assert!((best[0].score.exp() - 0.64).abs() < 1e-6);
//! # Ok::<(), pdc_ctc::Error>(())
//! ```

mod language;
mod search;

pub use language::LanguageModel;
pub use search::Hypothesis;
use search::Search;

/// Why nothing can be decoded.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message names its fields")]
pub enum Error {
    #[error("the blank, {blank}, is not among the {classes} classes")]
    Blank { blank: usize, classes: usize },
    #[error("{count} probabilities are no whole number of frames of {classes} classes")]
    Shape { count: usize, classes: usize },
    #[error(
        "class {class} of frame {frame} has {value}, which is no probability: take the softmax of logits"
    )]
    Probability { frame: usize, class: usize, value: f32 },
    #[error("the search must keep at least one prefix, one class and some probability")]
    NothingKept,
}

/// The settings of a search.
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Decoder {
    classes: usize,
    blank: usize,
    width: usize,
    top_classes: usize,
    top_probability: f64,
}

impl Decoder {
    /// For frames of so many `classes`, of which one is the `blank`.
    pub fn new(classes: usize, blank: usize) -> Decoder {
        Decoder { classes, blank, width: 16, top_classes: 40, top_probability: 1.0 }
    }

    /// Keeps so many prefixes after each frame. The default is 16.
    pub fn with_width(self, width: usize) -> Decoder {
        Decoder { width, ..self }
    }

    /// Tries only so many of each frame's likeliest classes. The default is 40.
    pub fn with_top_classes(self, top_classes: usize) -> Decoder {
        Decoder { top_classes, ..self }
    }

    /// Tries no more of a frame's classes once their probabilities add up to this. The default is 1.
    pub fn with_top_probability(self, top_probability: f64) -> Decoder {
        Decoder { top_probability, ..self }
    }

    /// The best labels for `probabilities[frames, classes]`, best first.
    pub fn decode(&self, probabilities: &[f32]) -> Result<Vec<Hypothesis>, Error> {
        self.decode_with(probabilities, &())
    }

    /// Like [`decode`](Self::decode), with a language model. If that forbids all, there is no label.
    pub fn decode_with(
        &self,
        probabilities: &[f32],
        model: &impl LanguageModel,
    ) -> Result<Vec<Hypothesis>, Error> {
        self.check(probabilities)?;
        let mut search = Search::new(model, self.blank);
        for frame in probabilities.chunks_exact(self.classes) {
            search.advance(&self.likeliest(frame), self.width);
        }
        Ok(search.finish())
    }

    fn check(&self, probabilities: &[f32]) -> Result<(), Error> {
        // A softmax may round a little above 1.
        const GREATEST: f32 = 1.001;
        let Decoder { classes, blank, .. } = *self;
        let count = probabilities.len();
        let keeps_some = self.width > 0 && self.top_classes > 0 && self.top_probability > 0.0;
        match probabilities.iter().position(|value| !(0.0..=GREATEST).contains(value)) {
            _ if blank >= classes => Err(Error::Blank { blank, classes }),
            _ if !count.is_multiple_of(classes) => Err(Error::Shape { count, classes }),
            _ if !keeps_some => Err(Error::NothingKept),
            Some(at) => Err(Error::Probability {
                frame: at / classes,
                class: at % classes,
                value: probabilities[at],
            }),
            None => Ok(()),
        }
    }

    /// The classes to try, each with the logarithm of its probability.
    fn likeliest(&self, frame: &[f32]) -> Vec<(usize, f64)> {
        let mut classes = Vec::from_iter(0..frame.len());
        let order = |a: &usize, b: &usize| frame[*b].total_cmp(&frame[*a]).then(a.cmp(b));
        if self.top_classes < classes.len() {
            classes.select_nth_unstable_by(self.top_classes, order);
            classes.truncate(self.top_classes);
        }
        classes.sort_unstable_by(order);
        let mut kept = Vec::new();
        let mut total = 0.0;
        for class in classes {
            kept.push((class, f64::from(frame[class]).ln()));
            total += f64::from(frame[class]);
            if total >= self.top_probability && self.top_probability < 1.0 {
                break;
            }
        }
        kept
    }
}

//! The flags that say what to generate from, and how.

use clap::Args;
use pdc_generate::Options;

#[derive(Args)]
#[command(next_help_heading = "Prompts, each of which may be repeated to make a batch")]
#[group(multiple = false)]
pub struct Prompts {
    /// A text to continue. With -, it is read from standard input
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub prompt: Vec<String>,
    /// A message to answer, by the model's chat template. With -, it is read from standard input
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub chat: Vec<String>,
    /// Token ids to continue. They need no tokenizer, and the result is ids too
    #[arg(long, value_name = "ID,...", allow_hyphen_values = true, value_parser = parse_ids)]
    pub ids: Vec<Ids>,
}

/// Any integers, since one out of range is bad input and not wrong usage.
#[derive(Clone)]
pub struct Ids(pub Vec<i128>);

fn parse_ids(text: &str) -> Result<Ids, &'static str> {
    let ids = text.trim().split_terminator(',').map(|id| id.trim().parse());
    ids.collect::<Result<_, _>>().map(Ids).map_err(|_| "expected whole numbers, such as 1,2,3")
}

#[derive(Args)]
#[command(next_help_heading = "Generating [defaults: the model's own]")]
pub struct Generating {
    /// The most tokens to add
    #[arg(long, value_name = "N")]
    tokens: Option<usize>,
    /// Go on after an end token
    #[arg(long)]
    ignore_end: bool,
    /// End the text just before this string; may be repeated
    #[arg(long = "stop", value_name = "TEXT", allow_hyphen_values = true)]
    stops: Vec<String>,
    /// Always take the likeliest token
    #[arg(long, conflicts_with_all = ["temperature", "top_k", "top_p", "min_p"])]
    greedy: bool,
    /// Divide the logits by this
    #[arg(long, value_name = "T")]
    temperature: Option<f32>,
    /// Draw among so many of the likeliest tokens; 0 is all
    #[arg(long, value_name = "K")]
    top_k: Option<usize>,
    /// Draw among the likeliest tokens that make up this share of the probability
    #[arg(long, value_name = "P")]
    top_p: Option<f32>,
    /// Draw among the tokens that are at least this many times as likely as the likeliest
    #[arg(long, value_name = "P")]
    min_p: Option<f32>,
    /// Lower the logit of each token that the text has already by this factor
    #[arg(long, value_name = "R")]
    repetition_penalty: Option<f32>,
    /// The seed of each sequence's draws
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
}

impl Generating {
    /// The model's options, but for those that a flag gives.
    pub fn apply_to(&self, mut options: Options) -> Options {
        options.seed = self.seed;
        options.max_tokens = self.tokens.or(options.max_tokens);
        options.stops.extend_from_slice(&self.stops);
        if self.ignore_end {
            options.end_tokens.clear();
        }
        let sampling = &mut options.sampling;
        let draws = self.top_k.is_some() || self.top_p.is_some() || self.min_p.is_some();
        sampling.temperature = match self.temperature {
            Some(temperature) => temperature,
            None if self.greedy => 0.0,
            None if draws && sampling.temperature == 0.0 => 1.0,
            None => sampling.temperature,
        };
        sampling.top_k = self.top_k.unwrap_or(sampling.top_k);
        sampling.top_p = self.top_p.unwrap_or(sampling.top_p);
        sampling.min_p = self.min_p.unwrap_or(sampling.min_p);
        sampling.repetition_penalty =
            self.repetition_penalty.unwrap_or(sampling.repetition_penalty);
        options
    }
}

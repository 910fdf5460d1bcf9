//! `pdc generate`

mod batch;
mod conversation;
mod flags;

use std::io::{self, IsTerminal};
use std::num::NonZero;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::time::Instant;

use clap::Args;
use pdc_driver::tensors::{Named, name_lone_array};
use pdc_driver::{Error, ErrorKind, ModelFormat, Result};
use pdc_generate::{LanguageModel, Message, Options, Prompt, Sequence};
use serde_json::json;

use crate::console;
use crate::flags::{Compiling, Resources, usage};
use crate::inputs::{Feed, InputFiles};
use crate::mapped::unless_rewritten;
use batch::Shown;
use flags::{Generating, Ids, Prompts};

/// The warm-up before a timed run reads so many tokens at once, and then one more.
const WARM_UP_TOKENS: usize = 7;

#[derive(Args)]
pub struct Arguments {
    /// A language model's folder, or a .pdc artifact of one. With no prompt, it holds a conversation
    model: PathBuf,
    /// The instructions that open a conversation, or come before each --chat
    #[arg(long, value_name = "TEXT", conflicts_with_all = ["prompt", "ids"])]
    system: Option<String>,
    /// Warm up, and print one JSON object with the results and the times
    #[arg(long)]
    json: bool,
    /// How many tokens of prompts to read at a time [default: 256, or 2048 on a GPU]
    #[arg(long, value_name = "N")]
    chunk: Option<NonZero<usize>>,
    #[command(flatten)]
    prompts: Prompts,
    #[command(flatten)]
    generating: Generating,
    #[command(flatten)]
    inputs: InputFiles,
    #[command(flatten)]
    resources: Resources,
    #[command(flatten)]
    compiling: Compiling,
}

impl Arguments {
    pub fn execute(mut self) -> Result<()> {
        self.generating.apply_to(Options::default()).validate()?;
        let Prompts { prompt, chat, ids } = &mut self.prompts;
        let has_text = !prompt.is_empty() || !chat.is_empty();
        if has_text && !self.inputs.is_empty() {
            return Err(usage("an encoder takes text or input files, and not both"));
        }
        let converses = !has_text && ids.is_empty() && self.inputs.is_empty();
        if converses && (self.json || !io::stdin().is_terminal()) {
            return Err(usage(
                "give --prompt, --chat or --ids: a conversation needs a terminal, and has no --json",
            ));
        }
        let texts = prompt.iter_mut().chain(chat).chain(&mut self.system);
        for text in texts.filter(|text| *text == "-") {
            *text = io::read_to_string(io::stdin()).map_err(unreadable_input)?;
        }
        let tensors = self.inputs.read()?;
        unless_rewritten(&self.model, || {
            let model = self.load(has_text || converses).map_err(|it| it.in_file(&self.model))?;
            let options = self.generating.apply_to(model.options());
            match converses {
                true => conversation::hold(&model, self.opening(), &options),
                false => self.generate(&model, tensors, &options),
            }
        })
    }

    fn load(&self, needs_tokenizer: bool) -> Result<LanguageModel> {
        // These show before a compilation, and not after it.
        match ModelFormat::of(&self.model)? {
            ModelFormat::Onnx | ModelFormat::Paddle => {
                let cause = "this is not the folder of a language model: give the one that has its \
                             config.json or genai_config.json, and choose a file with --precision";
                return Err(Error::new(ErrorKind::Model, cause));
            }
            ModelFormat::Folder
                if needs_tokenizer && !self.model.join("tokenizer.json").exists() =>
            {
                return Err(pdc_generate::Error::NoTokenizer.into());
            }
            _ => {}
        }
        let model =
            LanguageModel::new(self.resources.configure(self.compiling.model(&self.model)?))?;
        if let unsupported @ [_, ..] = &model.settings().unsupported[..] {
            let names = unsupported.join(", ");
            console::remark("note", format_args!("pdc does not follow the model's {names}"));
        }
        Ok(self.chunk.into_iter().fold(model, LanguageModel::with_chunk))
    }

    fn opening(&self) -> Vec<Message> {
        self.system.iter().map(Message::system).collect()
    }

    fn generate(&self, model: &LanguageModel, mut tensors: Named, options: &Options) -> Result<()> {
        let encoder_inputs = model.model().inputs().iter().filter(|input| input.optional);
        name_lone_array(&mut tensors, encoder_inputs.map(|input| (input.name.as_str(), false)));
        let feed = Feed::new(tensors, model.model())?;
        if self.json {
            warm_up(model, &feed);
        }
        let start = Instant::now();
        let mut sequences = self.start(model, &feed, options)?;
        let has_text = model.tokenizer().is_ok() && self.prompts.ids.is_empty();
        let shown = match (self.json, has_text) {
            (true, _) => Shown::Nothing,
            (false, true) => Shown::Text,
            (false, false) => Shown::Ids,
        };
        let outcome = batch::run(&mut sequences, shown, start, &AtomicBool::new(false))?;
        if self.json {
            let mut report = json!({
                "ids": Vec::from_iter(sequences.iter().map(Sequence::added)),
                "ends": Vec::from_iter(sequences.iter().map(batch::name_of_end)),
                "prompt_ms": outcome.prompt_ms,
                "step_ms": outcome.median_step_ms(),
                "threads": model.model().threads(),
            });
            if has_text {
                report["texts"] = sequences.iter().map(Sequence::text).collect();
            }
            console::print_json(&report)?;
        }
        outcome.report(&sequences)
    }

    fn start(
        &self,
        model: &LanguageModel,
        feed: &Feed,
        options: &Options,
    ) -> Result<Vec<Sequence>> {
        let Prompts { prompt, chat, ids } = &self.prompts;
        let ids = ids.iter().map(|ids| tokens(ids, model)).collect::<Result<Vec<_>>>()?;
        let chats = chat.iter().map(|text| [self.opening(), vec![Message::user(text)]].concat());
        let chats = Vec::from_iter(chats);
        let inputs = &Vec::from_iter(feed.views())[..];
        let prompts: Vec<Prompt> = match (inputs, &ids[..]) {
            ([], _) => (prompt.iter().map(|text| Prompt::Text(text)))
                .chain(chats.iter().map(|messages| Prompt::Chat(messages)))
                .chain(ids.iter().map(|tokens| Prompt::Tokens(tokens)))
                .collect(),
            (_, []) => vec![Prompt::Tensors { inputs, start: &[] }],
            _ => ids.iter().map(|start| Prompt::Tensors { inputs, start }).collect(),
        };
        if prompts.is_empty() {
            return Err(pdc_generate::Error::EmptyPrompt.into());
        }
        prompts.into_iter().map(|prompt| Ok(model.start(prompt, options)?)).collect()
    }
}

/// Pages in the weights and starts the threads. It leaves nothing in any cache.
fn warm_up(model: &LanguageModel, feed: &Feed) {
    let inputs = &Vec::from_iter(feed.views())[..];
    let prompt = match inputs {
        [] => Prompt::Tokens(&[0; WARM_UP_TOKENS]),
        _ => Prompt::Tensors { inputs, start: &[] },
    };
    // If the model fails on this prompt, the real one will show whether that matters.
    if let Ok(mut sequence) = model.start(prompt, &Options::default()) {
        let _ = sequence.step().and_then(|_| sequence.step());
    }
}

fn tokens(Ids(ids): &Ids, model: &LanguageModel) -> Result<Vec<u32>> {
    let out_of_range =
        |id| pdc_generate::Error::UnknownToken { id, vocabulary: model.vocabulary() };
    ids.iter().map(|&id| id.try_into().map_err(|_| out_of_range(id).into())).collect()
}

fn unreadable_input(cause: io::Error) -> Error {
    Error::new(ErrorKind::File, format!("cannot read standard input: {cause}"))
}

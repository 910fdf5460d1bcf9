//! One self-contained HTML page about a compilation.
//!
//! The modules here gather the facts and lay out the graphs. The page holds all that as JSON, and
//! the scripts in `web/` show it. They make only text nodes of it, so no name can become markup.

mod arena;
mod items;
mod kernels;
mod layout;
mod levels;
mod passes;
mod scopes;
mod sizes;
mod timing;
mod wording;

use std::collections::HashMap;
use std::fmt;
use std::ops::ControlFlow;

use pdc_codegen::SourceMap;
use pdc_ir::Program;
use pdc_passes::{PLAN_MEMORY, fusion_boundaries};
use pdc_runtime::Profile;
use serde::Serialize;

use crate::{Backend, Compiled, Options, Result, stage};
use arena::Arena;
use items::Unit;
use kernels::Kernels;
use levels::Drawing;
use passes::History;
use sizes::Sizes;
use timing::Timing;
use wording::Origins;

/// The page up to its data.
const OPENING: &str = concat!(
    include_str!("web/page.html"),
    "<style>\n",
    include_str!("web/page.css"),
    "</style>\n<script id=\"data\" type=\"application/json\">",
);

const CLOSING: &str = concat!(
    "</script>\n<script>\n\"use strict\";\n",
    include_str!("web/elements.js"),
    include_str!("web/facts.js"),
    include_str!("web/address.js"),
    include_str!("web/graph.js"),
    include_str!("web/passes.js"),
    include_str!("web/kernels.js"),
    include_str!("web/memory.js"),
    include_str!("web/time.js"),
    include_str!("web/details.js"),
    include_str!("web/search.js"),
    include_str!("web/main.js"),
    "</script>\n",
);

/// The result of [`Source::page`](crate::Source::page). It prints as HTML that needs no other file.
///
/// ```no_run
/// # fn write(source: &pdc_compiler::Source) -> Result<(), Box<dyn std::error::Error>> {
/// let mut page = source.page(None)?;
/// let model = page.compile()?.model()?;
/// let mut session = model.session();
/// page.measure(model.threads(), || Ok(session.profile([])?))?;
/// std::fs::write("model.html", page.to_string())?;
/// # Ok(())
/// # }
/// ```
pub struct Page {
    /// The program after all the passes.
    program: Program,
    options: Options,
    source_map: SourceMap,
    kernels: Kernels,
    arena: Arena,
    timing: Option<Timing>,
    facts: Facts,
}

/// What holds at any size.
#[derive(Serialize)]
struct Facts {
    title: String,
    backend: &'static str,
    /// The fragment of the address that the page opens at.
    start: &'static str,
    origins: Origins,
    /// The model, the kernels, and then any stage that was asked for.
    graphs: Vec<Drawing>,
    history: History,
    /// The name and the text of each generated function.
    listings: Vec<(String, String)>,
}

#[derive(Serialize)]
struct Data<'a> {
    #[serde(flatten)]
    facts: &'a Facts,
    sizes: Vec<(&'static str, i64)>,
    kernels: Vec<kernels::Report<'a>>,
    buffers: Vec<arena::Report<'a>>,
    timing: Option<&'a Timing>,
}

impl Page {
    pub(crate) fn new(
        title: String,
        imported: &Program,
        options: &Options,
        opening_at: Option<&str>,
    ) -> Result<Page> {
        let opening_at = opening_at.map(|name| stage::shown(name, options)).transpose()?;
        let processor = options.processor()?;
        let mut origins = Origins::default();
        let mut history = History::starting_from(imported, &mut origins);
        let mut previous = imported.clone();
        let mut boundaries = HashMap::new();
        let mut chosen = None;
        let program = stage::transform(imported, options, &mut |pass, result| {
            history.record(pass, result, &mut origins);
            if pass == "fuse" {
                boundaries = fusion_boundaries(&previous, result, processor);
            }
            if opening_at.is_some_and(|(name, _)| name == pass) {
                chosen = Some((pass, result.clone()));
            }
            previous = result.clone();
            ControlFlow::Continue(())
        })?;

        let memory = stage::plan_memory(&program, options);
        let module = pdc_codegen::lower(&program, &memory, processor)?;
        let kernels = Kernels::of(&program, &memory, &boundaries, &mut origins);
        let mut layouts = layout::Cache::default();
        let mut draw = |title: &str, program, unit| {
            Drawing::new(title, items::collect(program, unit, &mut origins), &mut layouts)
        };
        let mut graphs = vec![
            draw("Model", imported, Unit::SourceNode),
            draw("Kernels", &program, Unit::Kernel(&kernels)),
        ];
        graphs.extend(chosen.iter().map(|(pass, it)| draw(&format!("After {pass}"), it, Unit::Op)));

        let facts = Facts {
            title,
            backend: match options.backend {
                Backend::Cranelift => "Cranelift",
                Backend::Llvm => "LLVM",
                Backend::Cuda => "CUDA",
            },
            start: match opening_at {
                None => "",
                Some(_) if chosen.is_some() => "graph=2",
                Some((PLAN_MEMORY, _)) => "tab=memory",
                Some(_) => "tab=kernels",
            },
            origins,
            graphs,
            history,
            listings: module.listings().map(|(name, text)| (name.into(), text)).collect(),
        };
        let arena = Arena::of(&program, &memory, &kernels);
        let options = options.clone();
        let source_map = module.source_map().clone();
        Ok(Page { program, options, source_map, kernels, arena, timing: None, facts })
    }

    /// Generates the code that the page describes.
    pub fn compile(&self) -> Result<Compiled> {
        stage::emit(&self.program, &self.options)
    }

    /// Adds the time of each kernel, and the machine's limits on so many threads. `run` is called
    /// for about a second, and must profile the model that [`compile`](Self::compile) gave.
    pub fn measure(&mut self, threads: usize, run: impl FnMut() -> Result<Profile>) -> Result<()> {
        self.timing = Some(Timing::measure(&self.options, threads, run)?);
        Ok(())
    }
}

impl fmt::Display for Page {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Page { program, source_map, facts, .. } = self;
        let timing = self.timing.as_ref();
        let sizes = Sizes::new(program, source_map, timing.map(|timing| &timing.registers[..]));
        let kernels = self.kernels.report(&sizes, source_map, timing);
        let buffers = self.arena.report(&sizes, |kernel| !kernels[kernel].was_skipped());
        let data = Data { facts, sizes: sizes.listed(), kernels, buffers, timing };
        let json = serde_json::to_string(&data).map_err(|_| fmt::Error)?;
        // Only a `<` can end a script or start a comment in one, and JSON has none but in strings.
        write!(f, "{OPENING}{}{CLOSING}", json.replace('<', r"\u003c"))
    }
}

impl fmt::Debug for Page {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Page").field("title", &self.facts.title).finish_non_exhaustive()
    }
}

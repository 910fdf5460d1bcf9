//! One self-contained HTML page about a compilation.
//!
//! A [`Recorder`] watches the passes, and then makes the [`Document`]. This crate compiles nothing
//! itself, so use it through `pdc_compiler::Source::page`.
//!
//! The modules here gather the facts and lay out the graphs. The page holds all that as JSON, and
//! the scripts in `web/` show it. They make only text nodes of it, so no name can become markup.

mod arena;
mod family;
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

use pdc_codegen::{Module, SourceMap};
use pdc_ir::{Program, Region};
use pdc_passes::{
    Boundary, MemoryPlan, PLAN_MEMORY, Processor, add_joined_boundaries, fusion_boundaries,
};
use serde::Serialize;

use arena::Arena;
use items::Unit;
use kernels::Kernels;
use levels::Drawing;
use passes::PassHistory;
use sizes::Sizes;
pub use timing::Timing;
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

/// Gathers what a page shows while the passes run.
pub struct Recorder<'a> {
    imported: &'a Program,
    processor: Processor,
    opening_at: Option<&'static str>,
    origins: Origins,
    history: PassHistory,
    /// The result of the latest pass.
    latest: Program,
    /// Why each kernel ends where it does.
    boundaries: HashMap<Region, Boundary>,
    /// The result of the pass that the page opens at, with its name.
    chosen: Option<(&'static str, Program)>,
}

/// A finished page. It prints as HTML that needs no other file.
pub struct Document {
    /// The program after all the passes.
    program: Program,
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
    history: PassHistory,
    /// The name and the text of each generated function.
    listings: Vec<(String, String)>,
}

#[derive(Serialize)]
struct Data<'a> {
    #[serde(flatten)]
    facts: &'a Facts,
    sizes: Vec<(&'static str, i64)>,
    kernels: Vec<kernels::KernelReport<'a>>,
    buffers: Vec<arena::BufferReport<'a>>,
    timing: Option<&'a Timing>,
}

impl<'a> Recorder<'a> {
    /// Starts from a model as imported. The page opens there, or at the stage `opening_at`.
    pub fn new(
        imported: &'a Program,
        processor: Processor,
        opening_at: Option<&'static str>,
    ) -> Recorder<'a> {
        let mut origins = Origins::default();
        let history = PassHistory::starting_from(imported, &mut origins);
        Recorder {
            imported,
            processor,
            opening_at,
            origins,
            history,
            latest: imported.clone(),
            boundaries: HashMap::new(),
            chosen: None,
        }
    }

    /// Notes the result of the next pass.
    pub fn record(&mut self, pass: &'static str, result: &Program) {
        self.history.record(pass, result, &mut self.origins);
        if pass == "fuse" {
            self.boundaries = fusion_boundaries(&self.latest, result, self.processor);
        } else if pass == "join-kernels" {
            add_joined_boundaries(&self.latest, result, self.processor, &mut self.boundaries);
        }
        if self.opening_at == Some(pass) {
            self.chosen = Some((pass, result.clone()));
        }
        self.latest = result.clone();
    }

    /// Draws the page. `program` is the result of all the passes, `memory` its memory plan and
    /// `module` its kernels. `backend` is the name to show for the code generator.
    pub fn finish(
        self,
        title: String,
        backend: &'static str,
        program: Program,
        memory: &MemoryPlan,
        module: &Module,
    ) -> Document {
        let Recorder { imported, opening_at, mut origins, history, boundaries, chosen, .. } = self;
        let kernels = Kernels::of(&program, memory, &boundaries, &mut origins);
        let mut layouts = layout::Cache::default();
        let mut draw = |title: &str, program, unit| {
            Drawing::new(title, items::collect(program, unit, &mut origins), &mut layouts)
        };
        let mut graphs = vec![
            draw("Model", imported, Unit::SourceNode),
            draw("Kernels", &program, Unit::Kernel(&kernels)),
        ];
        graphs.extend(chosen.iter().map(|(pass, it)| draw(&format!("After {pass}"), it, Unit::Op)));

        let start = match opening_at {
            None => "",
            Some(_) if chosen.is_some() => "graph=2",
            Some(PLAN_MEMORY) => "tab=memory",
            Some(_) => "tab=kernels",
        };
        let listings = module.listings().map(|(name, text)| (name.into(), text)).collect();
        let facts = Facts { title, backend, start, origins, graphs, history, listings };
        let arena = Arena::of(&program, memory, &kernels);
        let source_map = module.source_map().clone();
        Document { program, source_map, kernels, arena, timing: None, facts }
    }
}

impl Document {
    /// The program after all the passes.
    pub fn program(&self) -> &Program {
        &self.program
    }

    /// Shows the time of each kernel, and the sizes of the run that was measured.
    pub fn set_timing(&mut self, timing: Timing) {
        self.timing = Some(timing);
    }
}

impl fmt::Display for Document {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Document { program, source_map, facts, .. } = self;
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

impl fmt::Debug for Document {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Document").field("title", &self.facts.title).finish_non_exhaustive()
    }
}

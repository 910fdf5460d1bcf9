//! Compiling a model for the HTML page, which `pdc-page` draws.

use std::fmt;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use pdc_page::{Document, Recorder, Timing};
use pdc_runtime::Profile;

use crate::{Backend, Compiled, Options, Result, Source, pipeline};

/// The result of [`Source::page`]. It prints as HTML that needs no other file.
///
/// ```no_run
/// # fn write(source: &pdc_driver::Source) -> Result<(), Box<dyn std::error::Error>> {
/// let mut page = source.page(None)?;
/// let model = page.compile()?.model()?;
/// let mut session = model.session();
/// page.measure(model.threads(), || Ok(session.profile([])?))?;
/// std::fs::write("model.html", page.to_string())?;
/// # Ok(())
/// # }
/// ```
#[derive(Debug)]
pub struct Page {
    document: Document,
    options: Options,
}

impl Source {
    /// Compiles as far as the kernels, and describes all that happened. The page opens at the
    /// model as imported, or at the result of a [stage](crate::Stage::all).
    pub fn page(&self, opening_at: Option<&str>) -> Result<Page> {
        self.located(Page::new(self, opening_at))
    }
}

impl Page {
    fn new(source: &Source, opening_at: Option<&str>) -> Result<Page> {
        let options = &source.options;
        let opening_at = opening_at.map(|name| pipeline::shown(name, options)).transpose()?;
        let processor = options.processor()?;
        let mut recorder =
            Recorder::new(source.program(), processor, opening_at.map(|(name, _)| name));
        let program = pipeline::transform(source.program(), options, &mut |pass, result| {
            recorder.record(pass, result);
            ControlFlow::Continue(())
        })?;
        let memory = pipeline::plan_memory(&program, options);
        let module = pdc_codegen::lower(&program, &memory, processor)?;

        let backend = match options.backend {
            Backend::Cranelift => "Cranelift",
            Backend::Llvm => "LLVM",
            Backend::Cuda => "CUDA",
        };
        let document = recorder.finish(title(source), backend, program, &memory, &module);
        Ok(Page { document, options: options.clone() })
    }

    /// Generates the code that the page describes.
    pub fn compile(&self) -> Result<Compiled> {
        pipeline::emit(self.document.program(), &self.options)
    }

    /// Adds the time of each kernel, and the machine's limits on so many threads. `run` is called
    /// for about a second, and must profile the model that [`compile`](Self::compile) gave.
    pub fn measure(&mut self, threads: usize, run: impl FnMut() -> Result<Profile>) -> Result<()> {
        // The programs that find the limits share only the choice of machine with the model.
        let Options { backend, cpu, architectures, tf32, .. } = self.options.clone();
        let options = Options { backend, cpu, architectures, tf32, ..Options::default() };
        let compile = |probe| Source::new(probe, &options)?.compile()?.model();
        let timing = Timing::measure(threads, backend == Backend::Cuda, run, compile)?;
        self.document.set_timing(timing);
        Ok(())
    }
}

/// A page gets passed on, so it names the model's file and its folder, and not the whole path.
fn title(source: &Source) -> String {
    let path = source.file.as_deref().unwrap_or(Path::new("program"));
    let tail: PathBuf = path.iter().skip(path.iter().count().saturating_sub(2)).collect();
    tail.display().to_string()
}

impl fmt::Display for Page {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.document.fmt(f)
    }
}

//! A model that has been imported and not yet compiled.

use std::io::{self, Read};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use pdc_files::Foreign;
use pdc_format::MAGIC;
use pdc_frontends::onnx::{self, Bytes};
use pdc_frontends::paddle;
use pdc_ir::custom::{Failure, Operator};
use pdc_ir::{Graph, Node, Program, text};
use pdc_passes::{NarrowedWeight, compare_offsets, narrow_weights, tie_states, unpad};

use crate::{Compiled, Dump, Error, ErrorKind, Options, Result, folder, pipeline};

/// The kinds of file that hold a model.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ModelFormat {
    /// ONNX.
    Onnx,
    /// PaddlePaddle's ProgramDesc or PIR, named by a file, a prefix or a folder.
    Paddle,
    /// pdc's text form, `.pdir`.
    Text,
    /// A compiled model, `.pdc`, which [`Model::load`](pdc_runtime::Model::load) takes.
    Artifact,
    /// The folder of a language model, with its ONNX files, its settings and its tokenizer.
    Folder,
}

impl ModelFormat {
    /// What a file is taken for. An artifact or a text is known by its first bytes. Otherwise the
    /// name decides, and any name but `*.pdc`, `*.pdir` and Paddle's means ONNX.
    ///
    /// A file of another known kind, such as PyTorch's, is an error that says what to do with it.
    pub fn of(path: impl AsRef<Path>) -> Result<ModelFormat> {
        let path = path.as_ref();
        if path.is_dir() && folder::is_language_model(path) {
            return Ok(ModelFormat::Folder);
        }
        let is_paddle = paddle::is_model(path);
        if is_paddle && !path.is_file() {
            return Ok(ModelFormat::Paddle);
        }
        let start = first_bytes(path).map_err(|cause| Error::reading(path, cause))?;
        if let Some(foreign) = Foreign::of(&start) {
            return Err(Error::new(ErrorKind::Model, foreign).in_file(path));
        }
        Ok(match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
            _ if start.starts_with(&MAGIC) => ModelFormat::Artifact,
            _ if start.starts_with(b"pdir ") => ModelFormat::Text,
            _ if is_paddle => ModelFormat::Paddle,
            Some("pdc") => ModelFormat::Artifact,
            Some("pdir") => ModelFormat::Text,
            _ => ModelFormat::Onnx,
        })
    }
}

fn first_bytes(path: &Path) -> io::Result<Vec<u8>> {
    let mut start = Vec::new();
    pdc_files::open(path)?.take(Foreign::TELLING_BYTES as u64).read_to_end(&mut start)?;
    Ok(start)
}

pub(crate) type Importer =
    fn(&Path, &pdc_frontends::Options) -> Result<Program, pdc_frontends::Error>;

/// A program, with the options to compile it by.
#[derive(Clone, Debug)]
pub struct Source {
    /// Its dims are pinned, its padding gone, its states tied and its weights narrowed already.
    program: Program,
    narrowed: Vec<NarrowedWeight>,
    pub(crate) options: Options,
    /// Where it came from, for errors.
    pub(crate) file: Option<PathBuf>,
    /// What the artifact is to hold besides the model.
    pub(crate) metadata: Option<Arc<[u8]>>,
    pub(crate) notes: Vec<String>,
}

impl Source {
    /// Imports an `.onnx` or `.pdir` file, a Paddle model, or the folder of a language model. Its
    /// files are read into memory, so what happens to them afterwards does not matter.
    pub fn load(path: impl AsRef<Path>, options: &Options) -> Result<Source> {
        Source::load_with(path.as_ref(), options, onnx::load, paddle::load)
    }

    /// Like [`load`](Self::load), but it maps the weights of an ONNX or Paddle model, so that a
    /// sharded table may be larger than memory.
    ///
    /// # Safety
    ///
    /// No file of the model may change while the source, or anything made from it, is in use.
    pub unsafe fn load_mapped(path: impl AsRef<Path>, options: &Options) -> Result<Source> {
        // SAFETY: the caller promises that the files stay as they are.
        let onnx: Importer = |path, pins| unsafe { onnx::load_mapped(path, pins) };
        // SAFETY: likewise.
        let paddle: Importer = |path, pins| unsafe { paddle::load_mapped(path, pins) };
        Source::load_with(path.as_ref(), options, onnx, paddle)
    }

    fn load_with(
        path: &Path,
        options: &Options,
        onnx: Importer,
        paddle: Importer,
    ) -> Result<Source> {
        let import = || match ModelFormat::of(path)? {
            #[cfg(feature = "generate")]
            ModelFormat::Folder => folder::import(path, options, onnx),
            #[cfg(not(feature = "generate"))]
            ModelFormat::Folder => {
                let cause = "a language model's folder needs pdc-compiler's feature `generate`";
                Err(Error::new(ErrorKind::Model, cause))
            }
            _ if options.precision.is_some() => {
                Err(Error::new(ErrorKind::Usage, "--precision needs a language model's folder"))
            }
            ModelFormat::Onnx => Source::imported(options, |pins| onnx(path, pins)),
            ModelFormat::Paddle => Source::imported(options, |pins| paddle(path, pins)),
            ModelFormat::Text => Source::new(text::load(path).map_err(Error::in_text)?, options),
            ModelFormat::Artifact => {
                let cause = "a .pdc artifact cannot be compiled again: give the source model";
                Err(Error::new(ErrorKind::Model, cause))
            }
        };
        let source = import().map_err(|error| error.in_file(path))?;
        Ok(Source { file: Some(path.into()), ..source })
    }

    /// Imports an ONNX model from memory. `resolver` gives the whole content of a file of external
    /// data, and is asked only for relative paths that have no `..`.
    pub fn from_onnx<B: Into<Bytes>>(
        model: impl Into<Bytes>,
        mut resolver: impl FnMut(&str) -> io::Result<B>,
        options: &Options,
    ) -> Result<Source> {
        let resolver = |location: &str| resolver(location).map(Into::into);
        Source::imported(options, |pins| onnx::from_bytes(model, resolver, pins))
    }

    /// Imports a Paddle model from memory: the content of its `.json` or `.pdmodel` file, and that
    /// of its `.pdiparams` file, which is empty if it has no parameters.
    pub fn from_paddle(
        program: impl Into<Bytes>,
        weights: impl Into<Bytes>,
        options: &Options,
    ) -> Result<Source> {
        Source::imported(options, |pins| paddle::from_bytes(program, weights, pins))
    }

    /// An importer pins dims itself, because a size can decide a rank or a branch.
    fn imported(
        options: &Options,
        import: impl FnOnce(&pdc_frontends::Options) -> Result<Program, pdc_frontends::Error>,
    ) -> Result<Source> {
        options.validate()?;
        let dims = options.dims.clone();
        let custom = options.operators.clone();
        let program = import(&pdc_frontends::Options { dims, custom, ..Default::default() })?;
        Source::rewritten(program.keeping(&options.keep)?, options)
    }

    /// Takes a program that was built or parsed.
    pub fn new(mut program: Program, options: &Options) -> Result<Source> {
        options.validate()?;
        program = compare_offsets(program.keeping(&options.keep)?)?;
        if !options.dims.is_empty() {
            // It is the first pass that pins dims.
            let dims = options.dims.clone().into_iter().collect();
            let pins = pdc_passes::Options { dims, ..Default::default() };
            program = pdc_passes::run(program, &pins, |_, _| ControlFlow::Break(()))?;
        }
        Source::rewritten(program, options)
    }

    /// Applies the options that change what a program means, so that every backend sees them.
    fn rewritten(mut program: Program, options: &Options) -> Result<Source> {
        let mut narrowed = Vec::new();
        if let Some(mask) = &options.unpad {
            program = unpad(&program, mask)?;
        }
        if !options.ties.is_empty() {
            program = tie_states(&program, &options.ties)?;
        }
        if let Some(format) = options.weights {
            (program, narrowed) = narrow_weights(&program, format)?;
        }
        let options = options.clone();
        Ok(Source { program, narrowed, options, file: None, metadata: None, notes: Vec::new() })
    }

    /// What a user should be told of the import, such as which of a folder's models it took.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// The size and the error of each weight that [`Options::weights`] applies to.
    pub fn narrowed_weights(&self) -> &[NarrowedWeight] {
        &self.narrowed
    }

    /// The program as imported, with the dims, states and weights that the options ask for.
    pub fn program(&self) -> &Program {
        &self.program
    }

    /// Hands each largest acyclic group of the nodes that `chosen` accepts to an outside engine.
    ///
    /// `engine` gets the group as a program of its own, and returns the custom operator that is to
    /// take its place. That is called with the program's inputs, and must give its outputs.
    pub fn split(
        &self,
        chosen: impl FnMut(&Graph, &Node) -> bool,
        engine: impl FnMut(&Program) -> Result<Operator, Failure>,
    ) -> Result<Source> {
        let program = pdc_passes::split(&self.program, chosen, engine).map_err(Error::from);
        Ok(Source { program: self.located(program)?, ..self.clone() })
    }

    /// Compiles for the machine that the options name.
    pub fn compile(&self) -> Result<Compiled> {
        self.compile_with_progress(|_| {})
    }

    /// Compiles, and tells `starting` of each stage as it starts.
    pub fn compile_with_progress(&self, mut starting: impl FnMut(&str)) -> Result<Compiled> {
        let mut stages = pipeline::sequence(&self.options);
        let mut advance = || stages.next().into_iter().for_each(&mut starting);
        advance();
        let compiled = pipeline::compile(&self.program, &self.options, &mut |_, _| {
            advance();
            ControlFlow::Continue(())
        });
        let mut compiled = self.located(compiled)?;
        compiled.0.metadata = self.metadata.as_deref().map(Vec::from);
        Ok(compiled)
    }

    /// Compiles as far as the last run of the [stage](crate::Stage::all) with this name.
    pub fn dump_after(&self, stage: &str) -> Result<Dump> {
        self.located(pipeline::dump_after(&self.program, &self.options, stage))
    }

    /// Names the model's file in an error.
    pub(crate) fn located<T>(&self, result: Result<T>) -> Result<T> {
        result.map_err(|error| self.file.iter().fold(error, Error::in_file))
    }
}

//! The flags that several commands share.

use std::fmt::Display;
use std::path::Path;

use clap::builder::{PossibleValue, PossibleValuesParser};
use clap::{Args, ValueEnum, value_parser};
use pdc_driver::{Backend, Error, ErrorKind, ModelFormat, Options, Result, Source, Stage};
use pdc_format::ComputeCapability;
use pdc_runtime::{Model, Session};

use crate::rewriting::{Rewriting, report_weights};
use crate::{console, progress};

pub fn usage(cause: impl Display) -> Error {
    Error::new(ErrorKind::Usage, cause)
}

/// Accepts the names of some stages, and lists them in the help.
pub fn stage_names(include: impl Fn(&Stage) -> bool) -> PossibleValuesParser {
    let stages = Stage::all().into_iter().filter(include);
    PossibleValuesParser::new(stages.map(|it| PossibleValue::new(it.name).help(it.summary)))
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum BackendName {
    /// Native code, with 128-bit vectors
    Cranelift,
    /// Native code at the CPU's full vector width, if pdc was built with LLVM
    Llvm,
    /// Code for NVIDIA GPUs, compiled by NVRTC
    Cuda,
    /// No code: the slow reference, on the model as imported
    Interpreter,
}

#[derive(Args, Default)]
#[command(next_help_heading = "Compiling")]
pub struct Compiling {
    /// The code generator [default: llvm if it is built in, or else cranelift]
    #[arg(long, value_parser = compiling_backends())]
    pub backend: Option<BackendName>,
    /// The instruction set, such as native, x86-64-v3 or armv8-a. With several, or `all`, the
    /// artifact picks one as it loads
    #[arg(long, value_name = "LEVEL,...")]
    pub cpu: Option<String>,
    /// The machine that will run the code, such as aarch64-unknown-linux-gnu [default: this one]
    #[arg(long, value_name = "TRIPLE")]
    pub target: Option<String>,
    /// Pin a symbolic dim to one size
    #[arg(long = "dim", value_name = "NAME=N", value_parser = parse_dim)]
    pub dims: Vec<(String, usize)>,
    /// Which form of a language model to take from its folder, such as q4 [default: the most accurate]
    #[arg(long, value_name = "NAME")]
    pub precision: Option<String>,
    /// Leave out a pass that only optimises
    #[arg(long = "disable-pass", value_name = "NAME", value_parser = stage_names(|it| it.optional))]
    pub disabled_passes: Vec<String>,
    /// For CUDA, the GPUs to compile for, such as sm_80,sm_90 [default: this machine's first]
    #[arg(long = "arch", value_name = "SM", value_delimiter = ',')]
    pub architectures: Vec<ComputeCapability>,
    /// For CUDA, let f32 products cut their operands to 11 bits, to run on tensor cores
    #[arg(long)]
    pub tf32: bool,
    #[arg(skip)]
    pub kept: Vec<String>,
    #[command(flatten)]
    pub rewriting: Rewriting,
}

fn compiling_backends() -> impl clap::builder::TypedValueParser<Value = BackendName> {
    use clap::builder::TypedValueParser;
    let names = BackendName::value_variants().iter().filter(|it| **it != BackendName::Interpreter);
    PossibleValuesParser::new(names.filter_map(BackendName::to_possible_value))
        .try_map(|name| BackendName::from_str(&name, false))
}

pub fn parse_dim(text: &str) -> Result<(String, usize), &'static str> {
    let (name, size) = text.rsplit_once('=').ok_or("expected NAME=N, such as batch=1")?;
    let size = size.parse::<i64>().ok().and_then(|size| usize::try_from(size).ok());
    Ok((name.into(), size.ok_or("the size must be a whole number, 0 or more")?))
}

impl Compiling {
    /// The options of a command that must work on the model as it is.
    pub fn options(&self) -> Result<Options> {
        match self.rewriting.flag() {
            Some(flag) => {
                Err(usage(format_args!("{flag} changes the model, so this command cannot take it")))
            }
            None => self.all_options(),
        }
    }

    pub fn all_options(&self) -> Result<Options> {
        let mut options = Options::default();
        options.backend = match self.backend {
            Some(BackendName::Cranelift) => Backend::Cranelift,
            Some(BackendName::Llvm) => Backend::Llvm,
            Some(BackendName::Cuda) => Backend::Cuda,
            Some(BackendName::Interpreter) | None => Backend::default(),
        };
        options.cpu.clone_from(&self.cpu);
        options.target.clone_from(&self.target);
        options.architectures.extend(&self.architectures);
        options.precision.clone_from(&self.precision);
        options.tf32 = self.tf32;
        options.disabled_passes.extend(self.disabled_passes.iter().cloned());
        options.keep.clone_from(&self.kept);
        self.rewriting.apply_to(&mut options);
        for (name, size) in &self.dims {
            if options.dims.insert(name.clone(), *size).is_some_and(|other| other != *size) {
                return Err(usage(format_args!("--dim gives {name:?} two sizes")));
            }
        }
        Ok(options)
    }

    pub fn source(&self, path: &Path) -> Result<Source> {
        let options = self.all_options()?;
        let source = progress::showing("importing", |_| Source::load(path, &options))?;
        source.notes().iter().for_each(|note| console::remark("note", note));
        if options.weights.is_some() {
            report_weights(source.narrowed_weights());
        }
        Ok(source)
    }

    /// Refuses the flags that come too late for an artifact.
    pub fn forbid_for(&self, artifact: &Path) -> Result<()> {
        let flag = match self {
            Compiling { backend: Some(_), .. } => "--backend",
            Compiling { cpu: Some(_), .. } => "--cpu",
            Compiling { target: Some(_), .. } => "--target",
            Compiling { precision: Some(_), .. } => "--precision",
            Compiling { dims, .. } if !dims.is_empty() => "--dim",
            Compiling { disabled_passes, .. } if !disabled_passes.is_empty() => "--disable-pass",
            Compiling { architectures, .. } if !architectures.is_empty() => "--arch",
            Compiling { kept, .. } if !kept.is_empty() => "--keep",
            Compiling { tf32: true, .. } => "--tf32",
            _ if let Some(flag) = self.rewriting.flag() => flag,
            _ => return Ok(()),
        };
        let artifact = artifact.display();
        Err(usage(format_args!("{flag} needs a source model, but {artifact} is already compiled")))
    }

    /// Maps an artifact, or compiles any other model in memory.
    pub fn model(&self, path: &Path) -> Result<Model> {
        if ModelFormat::of(path)? != ModelFormat::Artifact {
            // The source's weights are freed before the model's are copied.
            let compiled = progress::compile(&self.source(path)?)?;
            let model = compiled.model()?;
            drop(compiled);
            return_freed_memory();
            return Ok(model);
        }
        self.forbid_for(path)?;
        // SAFETY: to name an artifact on the command line is to trust it, as with any program.
        unsafe { Model::load(path) }.map_err(|error| Error::from(error).in_file(path))
    }
}

/// glibc keeps what a compilation has freed, about the size of the weights, and a cache that grows
/// in pages of its own cannot use it.
fn return_freed_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it only gives free pages back to the system.
    unsafe {
        libc::malloc_trim(0);
    }
}

#[derive(Args, Clone, Copy)]
#[command(next_help_heading = "Running")]
pub struct Resources {
    /// How many threads may work [default: one for each CPU]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
    /// Fail rather than use more memory than this, weights aside: 4096, 64K, 512M, 2G
    #[arg(long, value_name = "BYTES", value_parser = parse_bytes)]
    pub memory_limit: Option<usize>,
}

pub fn parse_bytes(text: &str) -> Result<usize, &'static str> {
    let (count, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit: Option<usize> = match unit.to_ascii_uppercase().as_str() {
        "" => Some(1),
        "K" => Some(1 << 10),
        "M" => Some(1 << 20),
        "G" => Some(1 << 30),
        _ => None,
    };
    let bytes = unit.zip(count.parse().ok()).and_then(|(unit, count)| unit.checked_mul(count));
    bytes.ok_or("expected a whole number of bytes, which may end in K, M or G")
}

impl Resources {
    pub fn configure(&self, model: Model) -> Model {
        let model = model.with_memory_limit(self.memory_limit.unwrap_or(usize::MAX));
        match self.threads {
            Some(threads) => model.with_threads(threads.into()),
            None => model,
        }
    }

    /// Like [`configure`](Self::configure), with so many `threads` unless a flag says otherwise.
    pub fn configure_with_default(&self, model: Model, threads: usize) -> Model {
        self.configure(model.with_threads(threads))
    }
}

#[derive(Args)]
#[command(next_help_heading = "Running")]
pub struct Running {
    #[command(flatten)]
    pub resources: Resources,
    /// The seed of random operators
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub seed: u64,
}

impl Running {
    pub fn session(&self, model: &Model) -> Session {
        let mut session = model.session();
        session.set_seed(self.seed);
        session
    }
}

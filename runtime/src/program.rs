//! A loaded artifact: verified, matched with this machine, and linked.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::sync::Arc;

use memmap2::Mmap;
use pdc_format::abi::{KernelFn, Tile, TileFn};
use pdc_format::{Artifact, Axis, Cpu, DType, Import, Manifest, Stored, Target};

use crate::buffer::Buffer;
use crate::code::Code;
use crate::signature::Directory;
use crate::tensor::dense_bytes;
use crate::{Error, TensorInfo, TensorView, tile};

/// The bytes of a whole artifact, starting on a cache line.
pub(crate) enum Image {
    Mapped(Mmap),
    Copied(Buffer),
}

impl Image {
    /// # Safety
    ///
    /// The file must not change while the image lives.
    pub unsafe fn map(path: &Path) -> io::Result<Image> {
        // Asked before opening, which would wait for ever on a pipe with no writer.
        if !fs::metadata(path)?.is_file() {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, "it is not a regular file"));
        }
        // SAFETY: the caller keeps the file unchanged.
        unsafe { Mmap::map(&File::open(path)?) }.map(Image::Mapped)
    }

    pub fn copy(bytes: &[u8]) -> Result<Image, Error> {
        Buffer::copy_of(bytes).map(Image::Copied)
    }

    pub fn bytes(&self) -> &[u8] {
        match self {
            Image::Mapped(map) => map,
            // SAFETY: `copy` wrote the whole buffer.
            Image::Copied(buffer) => unsafe { buffer.bytes() },
        }
    }
}

/// A tensor among the weights: the default of an input, or the initial value of a state.
pub(crate) struct Constant {
    dtype: DType,
    pub shape: Vec<usize>,
    offset: usize,
}

impl Constant {
    fn new(dtype: DType, stored: &Stored) -> Constant {
        let shape = stored.shape.iter().map(|&size| size as usize).collect();
        Constant { dtype, shape, offset: stored.offset as usize }
    }
}

/// Everything about a model that its sessions share.
pub(crate) struct Program {
    pub manifest: Manifest,
    pub image: Image,
    weights_start: usize,
    /// Kept for `kernels`, which point into it.
    _code: Code,
    pub code_bytes: usize,
    pub kernels: Vec<KernelFn>,
    pub imports: Vec<TileFn>,
    pub inputs: Directory,
    pub outputs: Arc<Directory>,
    pub states: Directory,
    /// One for each input.
    pub defaults: Vec<Option<Constant>>,
    /// One for each state.
    pub initial_states: Vec<Constant>,
    /// For each slot, whether a state lives there.
    pub holds_state: Vec<bool>,
}

impl Program {
    /// # Safety
    ///
    /// If the image is a valid artifact, its code and plan must be sound to run: kernels stay
    /// inside their buffers and write every byte that is later read or handed out.
    pub unsafe fn new(image: Image) -> Result<Program, Error> {
        let Artifact { manifest, code, weights, .. } = Artifact::parse(image.bytes())?;
        let Target::Cpu(cpu) = &manifest.target else { return Err(Error::CudaDisabled) };
        check_target(cpu)?;
        let imports = manifest.imports.iter().map(resolve).collect::<Result<_, _>>()?;
        let executable = Code::new(code).map_err(Error::Executable)?;
        // SAFETY: the manifest is trusted, and the program owns both the code and the pointers.
        let kernel = |offset| unsafe { executable.kernel(offset) };

        let Manifest { inputs, outputs, states, .. } = &manifest;
        let input_infos = inputs.iter().map(|input| TensorInfo {
            optional: input.default.is_some(),
            ..TensorInfo::new(&input.name, input.dtype, &input.shape)
        });
        let output_infos =
            outputs.iter().map(|output| TensorInfo::new(&output.name, output.dtype, &output.shape));
        let state_infos = states.iter().map(|state| {
            let axes: Vec<_> = state.initial.shape.iter().copied().map(Axis::Fixed).collect();
            TensorInfo::new(&state.name, state.dtype, &axes)
        });
        let defaults = inputs
            .iter()
            .map(|input| input.default.as_ref().map(|stored| Constant::new(input.dtype, stored)));
        let initial_states = states.iter().map(|state| Constant::new(state.dtype, &state.initial));
        let mut holds_state = vec![false; manifest.plan.slots as usize];
        for state in states {
            holds_state[state.slot.0 as usize] = true;
        }

        Ok(Program {
            weights_start: image.bytes().len() - weights.len(),
            code_bytes: code.len(),
            kernels: manifest.kernels.iter().map(|entry| kernel(entry.offset)).collect(),
            _code: executable,
            imports,
            inputs: Directory::new("input", input_infos),
            outputs: Arc::new(Directory::new("output", output_infos)),
            states: Directory::new("state", state_infos),
            defaults: defaults.collect(),
            initial_states: initial_states.collect(),
            holds_state,
            manifest,
            image,
        })
    }

    pub fn weights(&self) -> &[u8] {
        &self.image.bytes()[self.weights_start..]
    }

    pub fn view<'a>(&'a self, constant: &'a Constant) -> Result<TensorView<'a>, Error> {
        let Constant { dtype, shape, offset } = constant;
        let bytes = dense_bytes(*dtype, shape).ok_or_else(Error::size_overflow)?;
        TensorView::of_aligned(*dtype, shape, &self.weights()[*offset..][..bytes])
    }
}

fn check_target(target: &Cpu) -> Result<(), Error> {
    use std::env::consts::{ARCH, OS};

    let same_platform =
        |host: &Cpu| host.architecture == target.architecture && host.os == target.os;
    let Some(host) = Cpu::host().filter(same_platform) else {
        let artifact = Cpu { features: Vec::new(), ..target.clone() }.to_string();
        return Err(Error::OtherPlatform { artifact, host: format!("{ARCH} {OS}") });
    };
    let missing: Vec<_> = target.features.iter().filter(|name| !host.has(name)).cloned().collect();
    if missing.is_empty() { Ok(()) } else { Err(Error::MissingFeatures(missing)) }
}

fn resolve(Import { name, version }: &Import) -> Result<TileFn, Error> {
    let known = Tile::ALL.iter().find(|tile| tile.name() == name && tile.version() == *version);
    known
        .and_then(|&tile| tile::for_host(tile))
        .ok_or_else(|| Error::UnknownImport { name: name.clone(), version: *version })
}

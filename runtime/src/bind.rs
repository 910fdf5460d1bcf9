//! Matches the tensors of a run with a model's inputs, and reads their sizes into registers.

use pdc_format::{ALIGNMENT, Axis, Manifest};

use crate::memory::{Area, Memory};
use crate::program::Program;
use crate::{Error, TensorView};

/// Where an input is. It is meaningful only during the run that bound it.
#[derive(Clone, Copy)]
enum Binding {
    Missing,
    /// In the caller's memory, or among the weights.
    Borrowed {
        address: usize,
        bytes: usize,
    },
    Staged,
}

/// An axis of an input.
#[derive(Clone, Copy)]
struct Source {
    input: usize,
    axis: usize,
}

pub(crate) struct Bindings {
    inputs: Vec<Binding>,
    /// For each register, the axis that set it.
    sources: Vec<Option<Source>>,
}

impl Bindings {
    pub fn new(manifest: &Manifest) -> Bindings {
        Bindings {
            inputs: vec![Binding::Missing; manifest.inputs.len()],
            sources: vec![None; manifest.plan.registers.len()],
        }
    }

    /// The start and length of an input.
    pub fn region(&self, input: usize, memory: &Memory) -> (*const u8, usize) {
        match self.inputs[input] {
            Binding::Borrowed { address, bytes } => {
                (std::ptr::with_exposed_provenance(address), bytes)
            }
            Binding::Staged | Binding::Missing => {
                let buffer = memory.get(Area::Staged(input));
                (buffer.start(), buffer.len())
            }
        }
    }

    /// Binds every input, to a given tensor or else to its default.
    pub fn bind(
        &mut self,
        program: &Program,
        given: &mut dyn Iterator<Item = (&str, TensorView)>,
        registers: &mut [i64],
        memory: &mut Memory,
    ) -> Result<(), Error> {
        self.inputs.fill(Binding::Missing);
        self.sources.fill(None);
        for (name, tensor) in given {
            let input = program.inputs.position(name)?;
            if !matches!(self.inputs[input], Binding::Missing) {
                return Err(Error::RepeatedInput(name.into()));
            }
            self.read_sizes(program, input, tensor, registers)?;
            self.place(input, tensor.as_bytes(), memory)?;
        }

        let mut missing = Vec::new();
        for (input, default) in program.defaults.iter().enumerate() {
            match (self.inputs[input], default) {
                (Binding::Missing, Some(default)) => {
                    let tensor = program.view(default)?;
                    self.read_sizes(program, input, tensor, registers)?;
                    self.place(input, tensor.as_bytes(), memory)?;
                }
                (Binding::Missing, None) => {
                    missing.push(program.inputs.entries[input].name.clone())
                }
                _ => {}
            }
        }
        if missing.is_empty() { Ok(()) } else { Err(Error::MissingInputs(missing)) }
    }

    fn place(&mut self, input: usize, data: &[u8], memory: &mut Memory) -> Result<(), Error> {
        let address = data.as_ptr().expose_provenance();
        self.inputs[input] = if address.is_multiple_of(ALIGNMENT) {
            Binding::Borrowed { address, bytes: data.len() }
        } else {
            memory.fill(Area::Staged(input), data)?;
            Binding::Staged
        };
        Ok(())
    }

    fn read_sizes(
        &mut self,
        program: &Program,
        input: usize,
        tensor: TensorView,
        registers: &mut [i64],
    ) -> Result<(), Error> {
        let declared = &program.manifest.inputs[input];
        let expected = || program.inputs.entries[input].clone();
        let shape = tensor.shape();
        if tensor.dtype() != declared.dtype {
            return Err(Error::InputType { expected: expected(), found: tensor.dtype() });
        }
        if shape.len() != declared.shape.len() {
            return Err(Error::InputRank { expected: expected(), found: shape.to_vec() });
        }
        for (axis, (declared, &size)) in declared.shape.iter().zip(shape).enumerate() {
            let (symbol, register) = match declared {
                Axis::Symbolic { name, register } => (name, register.0 as usize),
                Axis::Fixed(fixed) if *fixed == size as u64 => continue,
                Axis::Fixed(_) => {
                    let found = shape.to_vec();
                    return Err(Error::InputSize { expected: expected(), axis, found });
                }
            };
            // An empty tensor may have any size on its other axes.
            let value = i64::try_from(size).map_err(|_| Error::SizeOverflow)?;
            match self.sources[register] {
                None => {
                    self.sources[register] = Some(Source { input, axis });
                    registers[register] = value;
                }
                Some(_) if registers[register] == value => {}
                Some(first) => {
                    let name = |input: usize| program.inputs.entries[input].name.clone();
                    return Err(Error::SizesDisagree {
                        symbol: symbol.clone(),
                        inputs: [name(first.input), name(input)],
                        axes: [first.axis, axis],
                        sizes: [registers[register] as usize, size],
                    });
                }
            }
        }
        Ok(())
    }
}

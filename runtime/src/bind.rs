//! Matches the tensors of a run with a model's inputs, and reads their sizes into registers.

use pdc_format::{Axis, Manifest};

use crate::program::Program;
use crate::{Error, TensorView};

/// Where an input is: in the caller's memory, or among the weights. It is meaningful only during
/// the run that bound it.
#[derive(Clone, Copy)]
struct Binding {
    address: usize,
    bytes: usize,
}

/// An axis of an input.
#[derive(Clone, Copy)]
struct Source {
    input: usize,
    axis: usize,
}

pub(crate) struct Bindings {
    inputs: Vec<Option<Binding>>,
    /// For each register, the axis that set it.
    sources: Vec<Option<Source>>,
}

impl Bindings {
    pub fn new(manifest: &Manifest) -> Bindings {
        Bindings {
            inputs: vec![None; manifest.inputs.len()],
            sources: vec![None; manifest.plan.registers.len()],
        }
    }

    /// The start and length of an input.
    pub fn region(&self, input: usize) -> (*const u8, usize) {
        let binding = self.inputs[input].expect("a plan starts only once every input is bound");
        (std::ptr::with_exposed_provenance(binding.address), binding.bytes)
    }

    /// Binds every input, to a given tensor or else to its default.
    pub fn bind(
        &mut self,
        program: &Program,
        given: &mut dyn Iterator<Item = (&str, TensorView)>,
        registers: &mut [i64],
    ) -> Result<(), Error> {
        self.inputs.fill(None);
        self.sources.fill(None);
        for (name, tensor) in given {
            let input = program.inputs.position(name)?;
            if self.inputs[input].is_some() {
                return Err(Error::RepeatedInput(name.into()));
            }
            self.bind_one(program, input, tensor, registers)?;
        }

        let mut missing = Vec::new();
        for (input, default) in program.defaults.iter().enumerate() {
            if self.inputs[input].is_some() {
                continue;
            }
            match default {
                Some(default) => {
                    self.bind_one(program, input, program.view(default)?, registers)?
                }
                None => missing.push(program.inputs.entries[input].name.clone()),
            }
        }
        if missing.is_empty() { Ok(()) } else { Err(Error::MissingInputs(missing)) }
    }

    fn bind_one(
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
            let value = i64::try_from(size).map_err(|_| Error::size_overflow())?;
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
        let data = tensor.as_bytes();
        let address = data.as_ptr().expose_provenance();
        self.inputs[input] = Some(Binding { address, bytes: data.len() });
        Ok(())
    }
}

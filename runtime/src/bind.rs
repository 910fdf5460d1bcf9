//! Matches the tensors of a run with a model's inputs, and reads their sizes into registers.

use std::{ptr, slice};

use pdc_format::ragged::offsets_name;
use pdc_format::{Axis, DType, Manifest, VaryingAxis};

use crate::device::Address;
use crate::loaded::{Constant, LoadedLevel};
use crate::{Error, TensorView};

/// Where some bytes are. An input's location is meaningful only during the run that bound it.
#[derive(Clone, Copy)]
pub(crate) enum Location {
    Host(usize),
    /// This far into the weights, which the host and the device both have.
    Weights(usize),
    Device(Address),
}

impl Location {
    /// The bytes, if the host has them, or else their address on the device.
    ///
    /// # Safety
    ///
    /// There must be this many bytes here, for as long as the result is used.
    pub unsafe fn on_host(self, loaded: &LoadedLevel, bytes: usize) -> Result<&[u8], Address> {
        match self {
            Location::Host(start) => {
                // SAFETY: the caller vouches for the range.
                Ok(unsafe { slice::from_raw_parts(ptr::with_exposed_provenance(start), bytes) })
            }
            Location::Weights(offset) => Ok(&loaded.weights()[offset..][..bytes]),
            Location::Device(start) => Err(start),
        }
    }
}

/// A tensor that is given to a run, on the host or on the device.
#[derive(Clone, Copy)]
pub(crate) struct InputTensor<'a> {
    pub dtype: DType,
    pub shape: &'a [usize],
    pub location: Location,
    pub bytes: usize,
    pub offsets: &'a [&'a [i64]],
}

impl<'a> From<TensorView<'a>> for InputTensor<'a> {
    fn from(view: TensorView<'a>) -> InputTensor<'a> {
        let bytes = view.as_bytes();
        let location = Location::Host(bytes.as_ptr().expose_provenance());
        let dtype = view.dtype();
        let shape = view.shape();
        let offsets = view.offsets();
        InputTensor { dtype, shape, location, bytes: bytes.len(), offsets }
    }
}

/// An axis of an input. The states are numbered after the inputs.
#[derive(Clone, Copy)]
struct SizeSource {
    input: usize,
    axis: usize,
}

pub(crate) struct Bindings {
    inputs: Vec<Option<(Location, usize)>>,
    /// The size of each input's first axis.
    rows: Vec<usize>,
    /// For each register, the axis that set it.
    sources: Vec<Option<SizeSource>>,
}

impl Bindings {
    pub fn new(manifest: &Manifest) -> Bindings {
        Bindings {
            inputs: vec![None; manifest.inputs.len()],
            rows: vec![0; manifest.inputs.len()],
            sources: vec![None; manifest.plan.registers.len()],
        }
    }

    /// The location and length of an input.
    pub fn get(&self, input: usize) -> (Location, usize) {
        self.inputs[input].expect("a plan starts only once every input is bound")
    }

    pub fn rows(&self, input: usize) -> usize {
        self.rows[input]
    }

    /// Binds every input, to a given tensor or else to its default.
    pub fn bind<'a>(
        &mut self,
        loaded: &LoadedLevel,
        given: &mut dyn Iterator<Item = (&'a str, InputTensor<'a>)>,
        registers: &mut [i64],
    ) -> Result<(), Error> {
        self.inputs.fill(None);
        self.sources.fill(None);
        for (name, tensor) in given {
            let input = loaded.inputs.position(name)?;
            self.bind_one(loaded, input, tensor, registers)?;
            for (level, &offsets) in tensor.offsets.iter().enumerate() {
                let input = match loaded.inputs.levels[input].get(level) {
                    Some(&position) => position,
                    None => loaded.inputs.position(&offsets_name(name, level))?,
                };
                let shape = [offsets.len()];
                self.bind_one(loaded, input, TensorView::new(&shape, offsets)?.into(), registers)?;
            }
        }

        let mut missing = Vec::new();
        for (input, default) in loaded.defaults.iter().enumerate() {
            if self.inputs[input].is_some() {
                continue;
            }
            match default {
                Some(Constant { dtype, shape, bytes, offset: Some(offset) }) => {
                    let location = Location::Weights(*offset);
                    let default =
                        InputTensor { dtype: *dtype, shape, location, bytes: *bytes, offsets: &[] };
                    self.bind_one(loaded, input, default, registers)?
                }
                _ => missing.push(loaded.inputs.entries[input].name.clone()),
            }
        }
        if missing.is_empty() { Ok(()) } else { Err(Error::MissingInputs(missing)) }
    }

    fn bind_one(
        &mut self,
        loaded: &LoadedLevel,
        input: usize,
        tensor: InputTensor,
        registers: &mut [i64],
    ) -> Result<(), Error> {
        let declared = &loaded.manifest.inputs[input];
        let expected = || loaded.inputs.entries[input].clone();
        let shape = tensor.shape;
        if self.inputs[input].is_some() {
            return Err(Error::RepeatedInput(declared.name.clone()));
        }
        if tensor.dtype != declared.dtype {
            return Err(Error::InputType { expected: expected(), found: tensor.dtype });
        }
        if shape.len() != declared.shape.len() {
            return Err(Error::InputRank { expected: expected(), found: shape.to_vec() });
        }
        for (axis, (declared, &size)) in declared.shape.iter().zip(shape).enumerate() {
            let (symbol, register, size) = match declared {
                Axis::Symbolic { name, register } => (name, register.0 as usize, size),
                Axis::OneMore { name, register } if size > 0 => {
                    (name, register.0 as usize, size - 1)
                }
                Axis::Fixed(fixed) if *fixed == size as u64 => continue,
                Axis::Fixed(_) | Axis::OneMore { .. } => {
                    let found = shape.to_vec();
                    return Err(Error::InputSize { expected: expected(), axis, found });
                }
            };
            self.bind_size(loaded, SizeSource { input, axis }, symbol, register, size, registers)?;
        }
        self.inputs[input] = Some((tensor.location, tensor.bytes));
        self.rows[input] = shape.first().copied().unwrap_or(0);
        Ok(())
    }

    /// Reads the sizes of the states that vary, once the inputs are bound.
    pub fn bind_states(
        &mut self,
        loaded: &LoadedLevel,
        shapes: &[Vec<usize>],
        registers: &mut [i64],
    ) -> Result<(), Error> {
        let states = loaded.manifest.states.iter().zip(shapes);
        for ((state, shape), input) in states.zip(self.inputs.len()..) {
            for VaryingAxis { axis, name, before, .. } in &state.varying {
                let axis = *axis as usize;
                let register = before.0 as usize;
                self.bind_size(
                    loaded,
                    SizeSource { input, axis },
                    name,
                    register,
                    shape[axis],
                    registers,
                )?;
            }
        }
        Ok(())
    }

    fn bind_size(
        &mut self,
        loaded: &LoadedLevel,
        source: SizeSource,
        symbol: &str,
        register: usize,
        size: usize,
        registers: &mut [i64],
    ) -> Result<(), Error> {
        // An empty tensor may have any size on its other axes.
        let value = i64::try_from(size).map_err(|_| Error::size_overflow())?;
        let Some(first) = self.sources[register] else {
            self.sources[register] = Some(source);
            registers[register] = value;
            return Ok(());
        };
        if registers[register] == value {
            return Ok(());
        }
        let name = |SizeSource { input, .. }| match input.checked_sub(self.inputs.len()) {
            Some(state) => loaded.states.entries[state].name.clone(),
            None => loaded.inputs.entries[input].name.clone(),
        };
        Err(Error::SizesDisagree {
            symbol: symbol.into(),
            inputs: [name(first), name(source)],
            axes: [first.axis, source.axis],
            sizes: [registers[register] as usize, size],
        })
    }
}

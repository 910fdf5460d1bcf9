//! Calls the function of a custom operator, on copies if the device's memory is not the host's.

use std::{ptr, slice};

use pdc_format::custom::{Argument, Destination, Functions, Staged};
use pdc_format::{CustomCall, Operand};

use super::Executor;
use crate::Error;
use crate::device::Address;
use crate::loaded::LoadedLevel;
use crate::tensor::dense_bytes;

/// An operand, with its registers read and its buffer found.
struct ResolvedOperand {
    shape: Vec<usize>,
    bytes: usize,
    on_device: Address,
    copy: Option<Staged>,
}

impl ResolvedOperand {
    fn on_host(&mut self) -> *mut u8 {
        match &mut self.copy {
            Some(copy) => copy.bytes().as_mut_ptr(),
            None => ptr::with_exposed_provenance_mut(self.on_device),
        }
    }
}

impl Executor {
    pub(super) fn call_custom(
        &mut self,
        loaded: &LoadedLevel,
        functions: &Functions,
        call: &CustomCall,
    ) -> Result<(), Error> {
        let resolve_all = |operands: &[Operand]| -> Result<Vec<ResolvedOperand>, Error> {
            operands.iter().map(|operand| self.resolve(loaded, operand)).collect()
        };
        let mut inputs = resolve_all(&call.inputs)?;
        let mut outputs = resolve_all(&call.outputs)?;
        let is_moved =
            |resolved: &&mut ResolvedOperand| resolved.copy.is_some() && resolved.bytes > 0;
        let fetched = inputs.iter_mut().filter(is_moved).try_for_each(|input| {
            // SAFETY: both have the bytes, and the copy outlives the wait.
            unsafe { self.memory.device.download(input.on_device, input.on_host(), input.bytes) }
        });
        self.wait().and(fetched)?;

        let arguments = inputs.iter_mut().zip(&call.inputs).map(|(resolved, operand)| {
            // SAFETY: the trusted plan has written the input, and no output shares its buffer.
            let bytes = unsafe { slice::from_raw_parts(resolved.on_host(), resolved.bytes) };
            Argument::new(operand.dtype, &resolved.shape, bytes)
        });
        let destinations = outputs.iter_mut().zip(&call.outputs).map(|(resolved, operand)| {
            let start = resolved.on_host();
            // SAFETY: the output has a buffer of its own, which is initialised before it is lent.
            let bytes = unsafe {
                start.write_bytes(0, resolved.bytes);
                slice::from_raw_parts_mut(start, resolved.bytes)
            };
            Destination::new(operand.dtype, &resolved.shape, bytes)
        });
        functions
            .call(&call.operator, &Vec::from_iter(arguments), &mut Vec::from_iter(destinations))
            .map_err(|message| Error::Function { message, origin: call.origin.clone() })?;

        for ResolvedOperand { copy, on_device, .. } in outputs.iter_mut().filter(is_moved) {
            let bytes = copy.as_mut().map(Staged::bytes).unwrap_or_default();
            // SAFETY: the buffer has the room.
            unsafe { self.memory.device.upload(bytes, *on_device) }?;
        }
        Ok(())
    }

    fn resolve(&self, loaded: &LoadedLevel, operand: &Operand) -> Result<ResolvedOperand, Error> {
        let shape = operand.shape.iter().map(|&size| self.size(size));
        let shape = shape.collect::<Result<Vec<_>, _>>()?;
        let bytes = dense_bytes(operand.dtype, &shape).ok_or_else(Error::size_overflow)?;
        self.locate(loaded, operand.place, bytes)?;
        let refused = || Error::OutOfMemory { bytes, origin: String::new() };
        // An empty tensor may have any address, which no slice can.
        let copy = (!self.is_host || bytes == 0).then(|| Staged::new(bytes).ok_or_else(refused));
        Ok(ResolvedOperand {
            shape,
            bytes,
            on_device: self.address(operand.place)?,
            copy: copy.transpose()?,
        })
    }
}

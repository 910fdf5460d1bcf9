//! Calls the function of a custom operator, on copies if the device's memory is not the host's.

use std::{ptr, slice};

use pdc_format::custom::{Argument, Destination, Functions, Staged};
use pdc_format::{CustomCall, Operand};

use super::Machine;
use crate::Error;
use crate::device::Address;
use crate::program::Program;
use crate::tensor::dense_bytes;

/// An operand, with its registers read and its buffer found.
struct Found {
    shape: Vec<usize>,
    bytes: usize,
    on_device: Address,
    copy: Option<Staged>,
}

impl Found {
    fn on_host(&mut self) -> *mut u8 {
        match &mut self.copy {
            Some(copy) => copy.bytes().as_mut_ptr(),
            None => ptr::with_exposed_provenance_mut(self.on_device),
        }
    }
}

impl Machine {
    pub(super) fn call_custom(
        &mut self,
        program: &Program,
        functions: &Functions,
        call: &CustomCall,
    ) -> Result<(), Error> {
        let find_all = |operands: &[Operand]| -> Result<Vec<Found>, Error> {
            operands.iter().map(|operand| self.find(program, operand)).collect()
        };
        let mut inputs = find_all(&call.inputs)?;
        let mut outputs = find_all(&call.outputs)?;
        let is_moved = |found: &&mut Found| found.copy.is_some() && found.bytes > 0;
        let fetched = inputs.iter_mut().filter(is_moved).try_for_each(|input| {
            // SAFETY: both have the bytes, and the copy outlives the wait.
            unsafe { self.memory.device.download(input.on_device, input.on_host(), input.bytes) }
        });
        self.wait().and(fetched)?;

        let arguments = inputs.iter_mut().zip(&call.inputs).map(|(found, operand)| {
            // SAFETY: the trusted plan has written the input, and no output shares its buffer.
            let bytes = unsafe { slice::from_raw_parts(found.on_host(), found.bytes) };
            Argument::new(operand.dtype, &found.shape, bytes)
        });
        let destinations = outputs.iter_mut().zip(&call.outputs).map(|(found, operand)| {
            let start = found.on_host();
            // SAFETY: the output has a buffer of its own, which is initialised before it is lent.
            let bytes = unsafe {
                start.write_bytes(0, found.bytes);
                slice::from_raw_parts_mut(start, found.bytes)
            };
            Destination::new(operand.dtype, &found.shape, bytes)
        });
        functions
            .call(&call.operator, &Vec::from_iter(arguments), &mut Vec::from_iter(destinations))
            .map_err(|message| Error::Function { message, origin: call.origin.clone() })?;

        for Found { copy, on_device, .. } in outputs.iter_mut().filter(is_moved) {
            let bytes = copy.as_mut().map(Staged::bytes).unwrap_or_default();
            // SAFETY: the buffer has the room.
            unsafe { self.memory.device.upload(bytes, *on_device) }?;
        }
        Ok(())
    }

    fn find(&self, program: &Program, operand: &Operand) -> Result<Found, Error> {
        let shape = operand.shape.iter().map(|&size| self.size(size));
        let shape = shape.collect::<Result<Vec<_>, _>>()?;
        let bytes = dense_bytes(operand.dtype, &shape).ok_or_else(Error::size_overflow)?;
        self.locate(program, operand.place, bytes)?;
        let refused = || Error::OutOfMemory { bytes, origin: String::new() };
        // An empty tensor may have any address, which no slice can.
        let copy = (!self.is_host || bytes == 0).then(|| Staged::new(bytes).ok_or_else(refused));
        Ok(Found { shape, bytes, on_device: self.address(operand.place)?, copy: copy.transpose()? })
    }
}

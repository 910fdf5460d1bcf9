//! Calls the function of a custom operator.

use pdc_format::custom::{Argument, Destination, Functions, Operator, Staged};

use super::MAX_TENSOR_BYTES;
use crate::{Error, ErrorKind, Result, Tensor, Type};

/// The results have these `types`, whose sizes are constant unless they overflow.
pub(super) fn call(
    functions: &Functions,
    operator: &Operator,
    operands: &[Tensor],
    types: &[Type],
) -> Result<Vec<Tensor>> {
    let mut inputs = Vec::new();
    for operand in operands {
        let (_, mut copy) = room_for(&operand.ty())?;
        copy.bytes().copy_from_slice(operand.bytes());
        inputs.push(copy);
    }
    let mut outputs = types.iter().map(room_for).collect::<Result<Vec<_>>>()?;

    let arguments = (inputs.iter_mut().zip(operands))
        .map(|(copy, operand)| Argument::new(operand.dtype(), operand.shape(), copy.bytes()));
    let destinations = (outputs.iter_mut().zip(types))
        .map(|((shape, room), ty)| Destination::new(ty.dtype, shape, room.bytes()));
    functions
        .call(operator, &Vec::from_iter(arguments), &mut Vec::from_iter(destinations))
        .map_err(|message| Error::new(ErrorKind::Input, message))?;
    (outputs.iter_mut().zip(types))
        .map(|((shape, room), ty)| Tensor::from_bytes(ty.dtype, shape, room.bytes().to_vec()))
        .collect()
}

fn room_for(ty: &Type) -> Result<(Vec<usize>, Staged)> {
    let bytes = ty.bytes().as_size().filter(|&bytes| bytes <= MAX_TENSOR_BYTES);
    let refused = || Error::new(ErrorKind::Limit, format!("the interpreter cannot hold {ty}"));
    ty.static_shape().zip(bytes.and_then(Staged::new)).ok_or_else(refused)
}

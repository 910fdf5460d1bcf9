//! Contractions that are stated by an equation.

use super::prelude::*;
use crate::lowering::einsum::einsum;

pub const OPERATORS: &[Operator] =
    &[one("Einsum", 12, |b, n| einsum(b, n.required("equation")?, &n.all_inputs()?))];

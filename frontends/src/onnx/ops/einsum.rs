//! Contractions that are stated by an equation.

use pdc_ops::linalg::einsum;

use super::prelude::*;

pub const OPERATORS: &[Operator] =
    &[one("Einsum", 12, |b, n| einsum(b, n.required("equation")?, &n.all_inputs()?))];

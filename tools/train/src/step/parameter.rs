//! The weights that a step trains.

use pdc_ir::Type;

/// A weight that a step trains.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Parameter {
    /// Its name, which is also that of its state.
    pub name: String,
    /// Its whole type. A 16-bit float trains as `f32`.
    pub ty: Type,
    /// Whether a step updates only the rows that it looks up.
    pub is_lazy: bool,
    /// Whether it is a [`Table`](crate::Table), of which each worker has a part.
    pub is_sharded: bool,
    /// Whether averaging keeps the age of each row.
    pub(crate) has_ages: bool,
}

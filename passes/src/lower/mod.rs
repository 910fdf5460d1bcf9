//! Passes that turn ops into the forms that the target processor has schedules for.

mod constant_operand;
pub(crate) mod cpu;
pub(crate) mod decompose;
pub(crate) mod gpu;
pub(crate) mod merge_products;
pub(crate) mod widen_weights;

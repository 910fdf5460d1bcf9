//! Passes that turn ops into the forms that the target processor has schedules for.

pub(crate) mod cpu;
pub(crate) mod decompose;
pub(crate) mod gpu;
pub(crate) mod widen_weights;

//! The kernel IR of pdc, its schedules and its native code emitter.

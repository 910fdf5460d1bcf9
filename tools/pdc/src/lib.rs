//! The pdc compiler as a library.

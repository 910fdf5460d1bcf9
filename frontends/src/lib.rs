//! Imports model files as pdc graphs.

//! Loads and runs models compiled by pdc.

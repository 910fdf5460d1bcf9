//! The `pdc` command.

fn main() {}

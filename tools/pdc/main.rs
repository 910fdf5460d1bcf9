//! The `pdc` command.

use std::env;
use std::process::ExitCode;

fn main() -> ExitCode {
    pdc_cli::main(env::args_os()).into()
}

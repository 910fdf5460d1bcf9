//! Colour, progress and completions.

use std::io::Read;
use std::process::Command;

use pdc_compiler::{Options, Source};

use crate::support::{Folder, assert_has, terminal};

/// What a command writes to standard error if that is a terminal.
fn on_terminal(mut command: Command, no_color: &str) -> String {
    let [mut screen, device] = terminal();
    command.env_clear().env("TERM", "xterm").env("NO_COLOR", no_color);
    command.stderr(device).output().unwrap();
    drop(command);
    let mut shown = Vec::new();
    // Linux ends a terminal whose device has closed with an error, after all that was written.
    let _ = screen.read_to_end(&mut shown);
    String::from_utf8(shown).unwrap()
}

#[test]
fn colour_is_for_a_terminal_that_wants_it() {
    let folder = Folder::new();
    for arguments in ["run missing.onnx", "run --nonsense"] {
        assert_has(&on_terminal(folder.command(arguments), ""), &["\x1b[31merror:"]);
        let piped = String::from_utf8(folder.command(arguments).output().unwrap().stderr).unwrap();
        for plain in [on_terminal(folder.command(arguments), "1"), piped] {
            assert!(plain.starts_with("error: ") && !plain.contains('\x1b'), "{plain:?}");
        }
    }
}

#[test]
fn a_compilation_names_each_stage_as_it_starts() {
    let options = Options::default().without_pass("fold-shapes");
    let source = Source::load(Folder::new().path("lookup.pdir"), &options).unwrap();
    let mut stages = Vec::new();
    source.compile_with_progress(|stage| stages.push(stage.to_owned())).unwrap();
    assert_eq!(stages[..3], ["infer-shapes", "specialise", "simplify"]);
    assert_eq!(stages[stages.len() - 2..], ["outline", "generating code"]);
}

#[test]
fn completions_know_flags_and_passes() {
    let folder = Folder::new();
    for shell in ["bash", "zsh", "fish"] {
        let script = folder.succeed(&format!("completions {shell}"));
        assert_has(&script, &["disable-pass", "fold-batch-norm", "keep"]);
    }
}

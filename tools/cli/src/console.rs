//! Standard output and standard error.

use std::fmt::Display;
use std::io::{self, Write};

use clap::builder::styling::AnsiColor;
use pdc_driver::{Error, ErrorKind, Result};
use serde::Serialize;

/// Prints whole lines. A reader that has gone, such as `head`, is no error.
pub fn print(text: impl Display) -> Result<()> {
    stream(&format!("{}\n", text.to_string().trim_end_matches('\n'))).map(drop)
}

/// Prints a piece of text at once, and says whether there is still a reader.
pub fn stream(text: &str) -> Result<bool> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error::new(ErrorKind::File, format!("cannot write to standard output: {cause}")))
        }
        written => Ok(written.is_ok()),
    }
}

/// Prints one JSON value on one line.
pub fn print_json(value: &impl Serialize) -> Result<()> {
    print(serde_json::to_string(value).map_err(|cause| Error::new(ErrorKind::Internal, cause))?)
}

/// Prints an error or a note. The label has a colour on a terminal, unless `NO_COLOR` is set.
pub fn remark(label: &str, text: impl Display) {
    let style = if label == "error" { AnsiColor::Red } else { AnsiColor::Cyan }.on_default().bold();
    // If this fails, there is nowhere left to say so.
    let _ = writeln!(anstream::stderr(), "{style}{label}:{style:#} {text}");
}

/// A name from a model, quoted unless it is one harmless word.
pub fn name(name: &str) -> String {
    let quoted = format!("{name:?}");
    let is_plain = !name.is_empty() && !name.contains(' ') && quoted.len() == name.len() + 2;
    if is_plain { name.into() } else { quoted }
}

/// Lines of cells in columns. The first `numeric` columns are aligned to the right.
pub fn table<const N: usize>(rows: &[[String; N]], numeric: usize) -> String {
    /// A longer cell pushes on only its own line.
    const WIDEST: usize = 60;
    let widths: [usize; N] = std::array::from_fn(|column| {
        let widths = rows.iter().map(|row| row[column].chars().count());
        widths.max().unwrap_or(0).min(WIDEST)
    });
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths).enumerate().map(|(column, (cell, width))| {
            if column < numeric { format!("{cell:>width$}") } else { format!("{cell:<width$}") }
        });
        cells.collect::<Vec<_>>().join("  ").trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

/// Such as `1 run` or `2 runs`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Moves every line two columns to the right.
pub fn indent(text: &str) -> String {
    format!("  {}", text.replace('\n', "\n  "))
}

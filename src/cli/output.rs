//! Results to stdout, messages to stderr. No control character from input gets through raw.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};

use anstream::{AutoStream, ColorChoice};
use anstyle::{AnsiColor, Style};
use anyhow::{Context, Result};
use serde::Serialize;

use crate::text::{self, Block, printable, printable_lines};

/// The `--format` of a verb that reports.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Table,
    Markdown,
    Json,
}

/// Writes to stdout, and says whether anyone still reads it: a closed pipe is not an error.
pub fn print(text: &str) -> Result<bool> {
    let mut stdout = io::stdout().lock();
    let written = stdout.write_all(printable_lines(text).as_bytes());
    match written.and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        result => result.map(|()| true).context("cannot write to stdout"),
    }
}

/// Prints a verb's report: `json`, or else the `blocks` that the verb has for `format`.
pub fn report(
    format: Format,
    json: &impl Serialize,
    blocks: impl FnOnce() -> Vec<Block>,
) -> Result<()> {
    match format {
        Format::Json => print_json_text(&serde_json::to_string_pretty(json)?)?,
        _ => print(&page(&blocks(), format))?,
    };
    Ok(())
}

/// Prints serialised JSON and a newline. JSON escapes only some of the characters that steer a
/// terminal, so the others are escaped here, in JSON's spelling.
pub fn print_json_text(json: &str) -> Result<bool> {
    print(&(text::printable_json(json) + "\n"))
}

/// `blocks` as Markdown, or else as text that fits the terminal.
pub fn page(blocks: &[Block], format: Format) -> String {
    let width = || terminal_size::terminal_size_of(io::stdout()).map(|(width, _)| width.0);
    let piece = |block: &Block| match (block, format) {
        (Block::Table(table), Format::Markdown) => table.to_markdown(),
        (Block::Table(table), _) => table.to_text(width()),
        (Block::Text(line), Format::Markdown) => text::markdown(&printable(line)) + "\n",
        (Block::Text(line), _) => format!("{}\n", printable(line)),
        (Block::Formatted(text), _) => text.clone(),
    };
    Vec::from_iter(blocks.iter().map(piece)).join("\n")
}

/// Asks at the terminal. Anything but a yes is a no.
pub fn confirm(question: &str) -> Result<bool> {
    anyhow::ensure!(
        io::IsTerminal::is_terminal(&io::stdin()),
        "there is no terminal to ask at; if you agree, pass --yes"
    );
    Ok(matches!(
        prompt(&format!("{question} [y/N]")).as_deref(),
        Some("y" | "yes")
    ))
}

/// The line that is typed, in lower case. `None` if the terminal has no more input.
pub fn prompt(question: &str) -> Option<String> {
    write!(io::stderr(), "{} ", printable(question)).ok()?;
    let mut answer = String::new();
    io::stdin()
        .read_line(&mut answer)
        .ok()
        .filter(|length| *length > 0)?;
    Some(answer.trim().to_lowercase())
}

pub fn error(message: impl Display) {
    let message = text::shortened(&message.to_string());
    tell("error", AnsiColor::Red.on_default().bold(), message);
}

pub fn warning(message: impl Display) {
    let message = text::shortened(&message.to_string());
    tell("warning", AnsiColor::Yellow.on_default().bold(), message);
}

pub fn note(message: impl Display) {
    tell("sbgen", Style::new().bold(), message);
}

fn tell(label: &str, style: Style, message: impl Display) {
    let message = message.to_string();
    let message = printable_lines(&message);
    let style = match AutoStream::choice(&io::stderr()) {
        ColorChoice::Never => Style::new(),
        _ => style,
    };
    // One write, so that the lines of runs that share a stream do not mix.
    let line = format!("{style}{label}:{style:#} {message}\n");
    // A failure to write to stderr cannot be reported.
    let _ = io::stderr().write_all(line.as_bytes());
}

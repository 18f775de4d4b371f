//! Text on its way in and out: files, source excerpts, tables and the terminal.

mod command_line;
mod file;
mod source;
mod table;
mod toml;
mod url;

use std::borrow::Cow;
use std::ffi::OsString;

pub use command_line::CommandLine;
pub use file::{
    FileError, read_bytes, read_file, read_regular_file, without_byte_order_mark, write_file,
};
pub use source::{CURLY_QUOTES, Source};
pub use table::{Block, Table, markdown};
pub use toml::{TomlError, TomlFormat};
pub use url::{holds_password, without_credentials, without_tokens_after};

/// `text` on one line, with whatever could steer a terminal spelled out as an escape.
pub fn printable(text: &str) -> Cow<'_, str> {
    escape(text, steers_terminal, rust_escape)
}

/// Like [`printable`], but line breaks and tabs stay.
pub fn printable_lines(text: &str) -> Cow<'_, str> {
    let unsafe_char = |c| steers_terminal(c) && !matches!(c, '\n' | '\t');
    escape(text, unsafe_char, rust_escape)
}

/// Serialised JSON with the same value, and nothing in it that could steer a terminal.
pub fn printable_json(json: &str) -> String {
    let unsafe_char = |c| steers_terminal(c) && c != '\n';
    escape(json, unsafe_char, |c| format!("\\u{:04x}", u32::from(c))).into_owned()
}

/// Control characters, line separators and the marks that reorder text.
pub fn steers_terminal(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn rust_escape(c: char) -> String {
    c.escape_default().collect()
}

fn escape(
    text: &str,
    unsafe_char: impl Fn(char) -> bool,
    spell: fn(char) -> String,
) -> Cow<'_, str> {
    if !text.contains(&unsafe_char) {
        return text.into();
    }
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if unsafe_char(c) {
            escaped += &spell(c);
        } else {
            escaped.push(c);
        }
    }
    escaped.into()
}

/// `text` with a backslash before each of the `special` characters.
pub fn backslash_escaped(text: &str, special: &str) -> String {
    let backslash = |c| special.contains(c).then_some('\\');
    String::from_iter(
        text.chars()
            .flat_map(|c| backslash(c).into_iter().chain([c])),
    )
}

/// `word` as one word of a shell command that the reader may paste.
pub fn shell_word(word: &str) -> Cow<'_, str> {
    // Only a NUL byte cannot be quoted, and no argument or path holds one.
    shlex::try_quote(word).unwrap_or(word.into())
}

/// A program and its arguments as a shell command that the reader may paste.
pub fn shell_command(words: &[OsString]) -> String {
    let quoted = |word: &OsString| shell_word(&word.to_string_lossy()).into_owned();
    Vec::from_iter(words.iter().map(quoted)).join(" ")
}

/// `code` between backticks, as many as it takes for none of its own to end the span.
pub fn code_span(code: &str) -> String {
    let longest_run = code.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest_run + 1);
    let space = if longest_run > 0 { " " } else { "" };
    format!("{fence}{space}{code}{space}{fence}")
}

/// `text` with the middle of each overlong line left out.
pub fn shortened(text: &str) -> String {
    /// Room for a sentence with several long paths.
    const KEPT: usize = 2000;
    let shorten = |line: &str| match line.len() > 2 * KEPT {
        true => {
            let start = &line[..line.floor_char_boundary(KEPT)];
            format!(
                "{start}…{}",
                &line[line.ceil_char_boundary(line.len() - KEPT)..]
            )
        }
        false => line.to_owned(),
    };
    text.split_inclusive('\n').map(shorten).collect()
}

/// The candidate that `typed` is most likely a misspelling of.
pub fn nearest<'a>(typed: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed = typed.to_lowercase();
    candidates
        .into_iter()
        .map(|name| (strsim::jaro_winkler(&typed, &name.to_lowercase()), name))
        .filter(|(likeness, _)| *likeness > 0.7)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, name)| name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_spelled_out() {
        assert_eq!(printable("é\x1b[2J\n\u{202e}"), r"é\u{1b}[2J\n\u{202e}");
        assert_eq!(printable_lines("a\n\tb\r"), "a\n\tb\\r");
    }

    #[test]
    fn only_a_close_name_is_suggested() {
        assert_eq!(nearest("raed", ["read", "write"]), Some("read"));
        assert_eq!(nearest("zzz", ["read", "write"]), None);
    }
}

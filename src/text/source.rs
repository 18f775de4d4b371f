//! Messages that point into a file.

use std::ops::Range;

use codespan_reporting::diagnostic::{Diagnostic, Label};
use codespan_reporting::files::SimpleFile;
use codespan_reporting::term::{self, Config};

use super::shortened;

/// Longer lines are not shown whole.
const MAX_LINE: usize = 500;
/// How many bytes of such a line are shown on each side of an error's start.
const CONTEXT: usize = 40;

/// A named text that errors can point into.
#[derive(Clone, Copy, Debug)]
pub struct Source<'a> {
    pub name: &'a str,
    pub text: &'a str,
}

/// Word processors and chat programs replace straight quotes with these.
pub const CURLY_QUOTES: [char; 4] = ['“', '”', '‘', '’'];

impl Source<'_> {
    /// `message`, then the file, line and column of the bytes `span`, with their line underlined.
    pub fn excerpt(&self, span: Range<usize>, message: &str) -> String {
        let mut message = shortened(message);
        if self.has_curly_quote_at(span.start) {
            message += "; this line has curly quotes, where straight ones (\") are needed";
        }
        if self.has_long_line_near(&span) {
            return format!("{message}\n{}", self.surroundings(span.start));
        }
        let diagnostic = Diagnostic::error().with_label(Label::primary((), span));
        let file = SimpleFile::new(self.name, self.text);
        match term::emit_into_string(&Config::default(), &file, &diagnostic) {
            Ok(shown) => {
                // The first line is the printer's own heading.
                let (_, location) = shown.split_once('\n').unwrap_or_default();
                format!("{message}\n{}", location.trim_end())
            }
            Err(_) => format!("{}: {message}", self.name),
        }
    }

    /// Whether one starts at `offset`, or closes a string on that line.
    fn has_curly_quote_at(&self, offset: usize) -> bool {
        let line = self.text[self.line_start(offset)..]
            .lines()
            .next()
            .unwrap_or_default();
        self.text[self.text.floor_char_boundary(offset)..].starts_with(CURLY_QUOTES)
            || line.contains(CURLY_QUOTES) && line.matches('"').count() % 2 == 1
    }

    fn line_start(&self, offset: usize) -> usize {
        let before = &self.text[..self.text.floor_char_boundary(offset)];
        before.rfind('\n').map_or(0, |end| end + 1)
    }

    /// Whether a line that `span` touches is too long to show.
    fn has_long_line_near(&self, span: &Range<usize>) -> bool {
        let mut offset = self.line_start(span.start);
        let lines = self.text[offset..].split_inclusive('\n');
        let mut touched = lines.take_while(|line| {
            offset += line.len();
            offset - line.len() <= span.end
        });
        touched.any(|line| line.len() > MAX_LINE)
    }

    /// The position of `offset`, and the text on each side of it.
    fn surroundings(&self, offset: usize) -> String {
        let offset = self.text.floor_char_boundary(offset);
        let before = &self.text[self.line_start(offset)..offset];
        let after = self.text[offset..].lines().next().unwrap_or_default();
        let line = self.text[..offset].matches('\n').count() + 1;
        let column = before.chars().count() + 1;
        let before = &before[before.ceil_char_boundary(before.len().saturating_sub(CONTEXT))..];
        let after = &after[..after.floor_char_boundary(CONTEXT)];
        let indent = " ".repeat(before.chars().count());
        format!(
            "  ┌─ {}:{line}:{column}\n  │ …{before}{after}…\n  │  {indent}^",
            self.name
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_excerpt_names_file_line_and_column() {
        let source = Source {
            name: "p.toml",
            text: "a = 1\nb = é?\n",
        };
        let shown = source.excerpt(12..13, "stray mark");
        assert!(shown.starts_with("stray mark\n"), "{shown}");
        assert!(
            shown.contains("p.toml:2:6") && shown.contains("b = é?"),
            "{shown}"
        );
    }
}

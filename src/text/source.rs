//! Messages that point into a file.

use std::ops::Range;

use codespan_reporting::diagnostic::{Diagnostic, Label};
use codespan_reporting::files::SimpleFile;
use codespan_reporting::term::{self, Config};

/// A named text that errors can point into.
#[derive(Clone, Copy, Debug)]
pub struct Source<'a> {
    pub name: &'a str,
    pub text: &'a str,
}

impl Source<'_> {
    /// `message`, then the file, line and column of the bytes `span`, with their line underlined.
    pub fn excerpt(&self, span: Range<usize>, message: &str) -> String {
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

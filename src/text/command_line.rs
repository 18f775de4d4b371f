//! A shell command line, cut into its commands.

/// A command line cut at `&&`, `||`, `;`, `|`, `&` and line ends.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct CommandLine<'a> {
    pub parts: Vec<&'a str>,
    /// The first command substitution, subshell or redirection, in words.
    pub syntax: Option<&'static str>,
}

impl<'a> CommandLine<'a> {
    pub fn parse(text: &'a str) -> CommandLine<'a> {
        let mut line = CommandLine::default();
        let (mut start, mut quote) = (0, None);
        let mut chars = text.char_indices();
        while let Some((at, c)) = chars.next() {
            let rest = &text[at + c.len_utf8()..];
            match (quote, c) {
                (Some(open), _) if c == open => quote = None,
                (Some('\''), _) => {}
                (_, '\\') => drop(chars.next()),
                (_, '`') => line.record("a command substitution"),
                (_, '$') if rest.starts_with('(') => line.record("a command substitution"),
                (Some(_), _) => {}
                (None, '\'' | '"') => quote = Some(c),
                (None, '(') => line.record("a subshell"),
                (None, '<' | '>') if duplicates_descriptor(rest) => drop(chars.next()),
                (None, '<' | '>') => line.record("a redirection or here-document"),
                (None, '&' | '|' | ';' | '\n') => {
                    line.parts.push(text[start..at].trim());
                    start = at + 1;
                }
                (None, _) => {}
            }
        }
        line.parts.push(text[start..].trim());
        line.parts.retain(|part| !part.is_empty());
        line
    }

    fn record(&mut self, syntax: &'static str) {
        self.syntax.get_or_insert(syntax);
    }
}

/// Whether `rest`, which follows a `<` or `>`, is like the end of `2>&1`.
fn duplicates_descriptor(rest: &str) -> bool {
    let descriptor = rest.strip_prefix('&');
    descriptor.is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit() || c == '-'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_is_cut_only_outside_quotes() {
        let line = CommandLine::parse("gh pr view 2>&1 | grep 'a|b' && echo \"é;\\\"\" \\; x\n");
        assert_eq!(
            line.parts,
            ["gh pr view 2>&1", "grep 'a|b'", "echo \"é;\\\"\" \\; x"]
        );
        assert_eq!(line.syntax, None);
    }
}

//! As much of the shell's grammar as decides whether Claude Code lets a call leave its sandbox.

/// A command line cut at `&&`, `||`, `;`, `|`, `&` and line ends.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Call<'a> {
    pub parts: Vec<&'a str>,
    /// The first piece of syntax that keeps the whole call sandboxed.
    pub syntax: Option<&'static str>,
}

impl<'a> Call<'a> {
    pub fn parse(text: &'a str) -> Call<'a> {
        let mut call = Call::default();
        let (mut start, mut quote) = (0, None);
        let mut chars = text.char_indices();
        while let Some((at, c)) = chars.next() {
            let rest = &text[at + c.len_utf8()..];
            match (quote, c) {
                (Some(open), _) if c == open => quote = None,
                (Some('\''), _) => {}
                (_, '\\') => drop(chars.next()),
                (_, '`') => call.record("a command substitution"),
                (_, '$') if rest.starts_with('(') => call.record("a command substitution"),
                (Some(_), _) => {}
                (None, '\'' | '"') => quote = Some(c),
                (None, '(') => call.record("a subshell"),
                (None, '<' | '>') if duplicates_descriptor(rest) => drop(chars.next()),
                (None, '<' | '>') => call.record("a redirection or here-document"),
                (None, '&' | '|' | ';' | '\n') => {
                    call.parts.push(text[start..at].trim());
                    start = at + 1;
                }
                (None, _) => {}
            }
        }
        call.parts.push(text[start..].trim());
        call.parts.retain(|part| !part.is_empty());
        call
    }

    fn record(&mut self, syntax: &'static str) {
        self.syntax.get_or_insert(syntax);
    }

    /// Why the call stays sandboxed even if an exclusion matches each part.
    pub fn why_never_excluded(&self) -> Option<String> {
        let syntax = self.syntax.map(|syntax| format!("has {syntax}"));
        syntax.or_else(|| {
            self.parts
                .iter()
                .find_map(|part| why_part_is_never_excluded(part))
        })
    }
}

/// Whether `rest`, which follows a `<` or `>`, is like the end of `2>&1`.
fn duplicates_descriptor(rest: &str) -> bool {
    let descriptor = rest.strip_prefix('&');
    descriptor.is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit() || c == '-'))
}

fn why_part_is_never_excluded(part: &str) -> Option<String> {
    let words = shlex::split(part)?;
    let words: Vec<_> = words.iter().map(String::as_str).collect();
    let is_outside =
        |word: &&str| word.starts_with(['/', '~']) || word.split('/').any(|name| name == "..");
    match words[..] {
        [name @ ("sudo" | "eval" | "xargs"), ..] => Some(format!("starts with `{name}`")),
        [name @ ("cd" | "pushd" | "popd"), ..] => Some(format!("changes directory with `{name}`")),
        [name @ ("if" | "for" | "while" | "until" | "case"), ..] => {
            Some(format!("has control flow (`{name}`)"))
        }
        [name, ..] if name.starts_with('$') => Some("takes its name from a variable".to_owned()),
        ["git", "clone" | "init", ..]
        | ["git", "worktree", "add" | "move", ..]
        | ["git", "bundle", "create", ..]
            if words.iter().any(is_outside) =>
        {
            Some("has git create files at an absolute, `~` or `..` path".to_owned())
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_is_cut_only_outside_quotes() {
        let call = Call::parse("gh pr view 2>&1 | grep 'a|b' && echo \"é;\\\"\" \\; x\n");
        assert_eq!(
            call.parts,
            ["gh pr view 2>&1", "grep 'a|b'", "echo \"é;\\\"\" \\; x"]
        );
        assert_eq!(call.why_never_excluded(), None);
    }

    #[test]
    fn some_calls_stay_sandboxed_whatever_matches() {
        for (text, reason) in [
            ("gh api \"$(cat q)\"", "substitution"),
            ("gh api `cat q`", "substitution"),
            ("(gh pr list)", "subshell"),
            ("gh pr list > out", "redirection"),
            ("gh pr list >& out", "redirection"),
            ("gh api - <<EOF", "here-document"),
            ("cd app && gh pr list", "`cd`"),
            ("sudo docker ps", "`sudo`"),
            ("for n in 1 2; do gh pr view $n; done", "control flow"),
            ("$GH pr list", "variable"),
            ("git worktree add ../next", "`..`"),
        ] {
            let held = Call::parse(text).why_never_excluded().unwrap_or_default();
            assert!(held.contains(reason), "{text}: {held}");
        }
        assert_eq!(
            Call::parse("git init sub && echo '$(x) > y'").why_never_excluded(),
            None
        );
    }
}

//! As much of the shell's grammar as decides whether Claude Code lets a call leave its sandbox.

use crate::text::CommandLine;

/// Why the call stays sandboxed even if an exclusion matches each part.
pub fn why_never_excluded(call: &CommandLine) -> Option<String> {
    let syntax = call.syntax.map(|syntax| format!("has {syntax}"));
    syntax.or_else(|| (call.parts.iter()).find_map(|part| why_part_is_never_excluded(part)))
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
            let held = why_never_excluded(&CommandLine::parse(text)).unwrap_or_default();
            assert!(held.contains(reason), "{text}: {held}");
        }
        assert_eq!(
            why_never_excluded(&CommandLine::parse("git init sub && echo '$(x) > y'")),
            None
        );
    }
}

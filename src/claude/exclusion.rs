//! `excludedCommands`: whether a command leaves Claude Code's sandbox, and why.

use super::shell::why_never_excluded;
use crate::policy::Glob;
use crate::text::CommandLine;

/// Commands that permission rules skip, to match what follows them. Whether exclusions do is not documented.
const WRAPPERS: [&str; 8] = [
    "timeout", "time", "nice", "nohup", "stdbuf", "command", "builtin", "noglob",
];

/// An entry of `excludedCommands`, in the syntax of the inside of `Bash(…)`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Exclusion<'a> {
    pub text: &'a str,
    /// With the older `:*` spelled ` *`.
    pattern: String,
}

impl<'a> Exclusion<'a> {
    pub fn new(text: &'a str) -> Exclusion<'a> {
        let pattern = text
            .strip_suffix(":*")
            .map_or(text.to_owned(), |prefix| format!("{prefix} *"));
        Exclusion { text, pattern }
    }

    /// The text before the first wildcard.
    fn prefix(&self) -> &str {
        self.pattern.split('*').next().unwrap_or_default().trim()
    }

    pub fn is_exact(&self) -> bool {
        !self.pattern.contains('*')
    }

    pub fn matches(&self, command: &str) -> bool {
        Glob::new(&self.pattern).matches_name(command)
            || self.pattern.strip_suffix(" *") == Some(command)
    }

    /// Why this entry, which looks meant for `command`, misses it.
    fn near_miss(&self, command: &str) -> Option<String> {
        let (text, prefix) = (self.text, self.prefix());
        let program = prefix.split(' ').next().filter(|name| !name.is_empty())?;
        let first = command.split(' ').next()?;
        if first == program && self.is_exact() && command.starts_with(prefix) {
            Some(format!(
                "{text:?} has no wildcard, so it matches only that exact command"
            ))
        } else if first == program {
            Some(format!(
                "matching is on text, and {text:?} needs the command to begin with `{prefix}`"
            ))
        } else if first.ends_with(&format!("/{program}")) {
            Some(format!(
                "matching is on text, and {text:?} does not cover the path `{first}`"
            ))
        } else if !command.contains(&format!(" {prefix}")) {
            None
        } else if WRAPPERS.contains(&first) {
            Some(format!(
                "permission rules look past `{first}`, but that is not confirmed for exclusions such as {text:?}"
            ))
        } else {
            Some(format!(
                "{text:?} is compared with the start of the command, which is `{first}`"
            ))
        }
    }
}

/// What Claude Code does with one command.
#[derive(Debug, PartialEq, Eq)]
pub struct Explanation {
    pub excluded: bool,
    pub reason: String,
    pub advice: String,
}

pub fn explain(command: &str, exclusions: &[Exclusion]) -> Explanation {
    let call = CommandLine::parse(command);
    let matching = |part: &str| exclusions.iter().find(|entry| entry.matches(part));
    let matches: Vec<_> = call
        .parts
        .iter()
        .filter_map(|part| Some(format!("{:?} matches `{part}`", matching(part)?.text)))
        .collect();
    let missed = call.parts.iter().find(|part| matching(part).is_none());
    let sandboxed = |reason: String, advice: String| {
        let older = if matches.is_empty() {
            ""
        } else {
            ". That is the rule from Claude Code 2.1.285; at 2.1.239 one matching part took the whole call out"
        };
        Explanation {
            excluded: false,
            reason: reason + older,
            advice,
        }
    };
    match (why_never_excluded(&call), missed) {
        (Some(why), _) if !matches.is_empty() => sandboxed(
            format!(
                "{}, but a call that {why} is never excluded",
                matches.join(" and ")
            ),
            "run the excluded command as a plain call of its own".to_owned(),
        ),
        (Some(why), _) => sandboxed(
            format!(
                "no entry matches, and from Claude Code 2.1.285 a call that {why} is never excluded"
            ),
            "run the command as a plain call of its own".to_owned(),
        ),
        (None, Some(part)) if !matches.is_empty() => sandboxed(
            format!(
                "{}, but every part must match and `{part}` does not",
                matches.join(" and ")
            ),
            "run the excluded command as a call of its own".to_owned(),
        ),
        (None, Some(part)) => {
            let hint = exclusions.iter().find_map(|entry| entry.near_miss(part));
            sandboxed(
                format!(
                    "no entry matches `{part}`{}",
                    hint.map(|hint| format!(": {hint}")).unwrap_or_default()
                ),
                format!(
                    "reword the command to fit an entry, or add {:?}",
                    format!("{part} *")
                ),
            )
        }
        (None, None) if matches.is_empty() => {
            sandboxed("it is empty".to_owned(), "give a command".to_owned())
        }
        (None, None) => Explanation {
            excluded: true,
            reason: matches.join(" and "),
            advice: "remove the entry to keep the command sandboxed".to_owned(),
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_matches_text() {
        for (entry, command, expected) in [
            ("docker", "docker", true),
            ("docker", "docker ps", false),
            ("git fetch *", "git fetch", true),
            ("git fetch *", "git fetch origin", true),
            ("git fetch *", "git fetchall", false),
            ("ls*", "lsof", true),
            ("gh:*", "gh pr list", true),
            ("gh:*", "ghost", false),
            ("git * fetch *", "git -C x fetch origin", true),
            ("a*a", "a", false),
        ] {
            assert_eq!(
                Exclusion::new(entry).matches(command),
                expected,
                "{entry}, {command}"
            );
        }
    }

    #[test]
    fn each_outcome_has_its_reason() {
        let entries = ["git fetch *", "docker", "gh *"].map(Exclusion::new);
        for (command, excluded, reason) in [
            ("git fetch origin && gh pr list", true, r#""gh *" matches"#),
            ("git -C x fetch", false, "begin with `git fetch`"),
            ("docker ps", false, "no wildcard"),
            ("/usr/local/bin/gh pr list", false, "the path"),
            ("timeout 5 gh pr list", false, "not confirmed"),
            ("GH_PAGER= gh pr list", false, "`GH_PAGER=`"),
            ("gh pr list | head", false, "2.1.239"),
            ("cd app && gh pr list", false, "`cd`"),
            ("make", false, "no entry matches `make`"),
            ("", false, "empty"),
        ] {
            let explained = explain(command, &entries);
            assert_eq!(explained.excluded, excluded, "{command}");
            assert!(explained.reason.contains(reason), "{explained:?}");
        }
    }
}

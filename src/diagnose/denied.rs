//! One thing that a run was denied, and how much that suggests.

use std::fmt;
use std::path::Path;

use serde::Serialize;

use super::Verdict;
use super::places::PLACES;
use crate::denial::Group;
use crate::policy::AbsPath;
use crate::sandbox::proxy;

/// A group of denials, and what can be done about it.
#[derive(Clone, Debug, Serialize)]
pub struct Denied {
    #[serde(flatten)]
    pub group: Group,
    /// The target, with `~` for the home directory and `.` for the workspace.
    #[serde(skip)]
    pub short: String,
    /// The deciding rule, and where it came from.
    pub rule: String,
    /// The verdict if this is what stopped the command.
    #[serde(skip)]
    pub verdict: Verdict,
    /// What to do where no grant is offered.
    pub advice: Option<String>,
}

impl Denied {
    /// Programs print paths as they were given them, so the end of the real path is enough.
    pub(super) fn is_named_in(&self, text: &str) -> bool {
        let Some(target) = self.group.target.as_deref().filter(|path| *path != "/") else {
            return false;
        };
        if let Some((host, port)) = self.endpoint() {
            return mentions(text, if host == "*" { port } else { host });
        }
        let from_slash = |nth| {
            target
                .rmatch_indices('/')
                .nth(nth)
                .map_or(target, |(at, _)| &target[at + 1..])
        };
        let (name, with_parent) = (from_slash(0), from_slash(1));
        // A name such as `config` or `lock` is too common a word to count alone.
        let is_telling = name.contains('.') || self.short.starts_with('.');
        mentions(text, with_parent)
            || mentions(text, &self.short)
            || is_telling && mentions(text, name)
    }

    pub(super) fn lies_in(&self, directory: &AbsPath) -> bool {
        let target = self.group.target.as_deref();
        target.is_some_and(|path| Path::new(path).starts_with(directory))
    }

    pub(super) fn is_read(&self) -> bool {
        self.group.operation.starts_with("file-read")
    }

    pub(super) fn is_grantable(&self) -> bool {
        self.verdict == Verdict::Sandbox
    }

    pub(super) fn hides_project_file(&self) -> bool {
        self.is_read() && self.short.starts_with("./")
    }

    /// Whether programs often try this at start-up and carry on.
    pub(super) fn is_routine(&self) -> bool {
        let operation = self.group.operation.as_str();
        let probes = operation == "file-read-metadata" || PLACES.probed.hold(&self.short);
        // `mkdir -p` looks at each directory on its way, and stops at the first that is hidden.
        let looks = self.is_read() && probes && !self.group.processes.contains("mkdir");
        looks || matches!(operation, "sysctl-read" | "user-preference-read")
    }

    /// The host and port of a refused connection.
    pub(super) fn endpoint(&self) -> Option<(&str, &str)> {
        self.short.strip_prefix("remote:")?.rsplit_once(':')
    }
}

/// Whether `text` has `name`, and not as part of a longer name.
pub fn mentions(text: &str, name: &str) -> bool {
    let in_name = |c: char| c.is_alphanumeric() || matches!(c, '_' | '-');
    text.match_indices(name).any(|(at, _)| {
        !text[..at].ends_with(in_name) && !text[at + name.len()..].starts_with(in_name)
    })
}

impl fmt::Display for Denied {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let who = self
            .group
            .processes
            .first()
            .filter(|name| *name != proxy::PROCESS);
        write!(
            f,
            "{} was denied {}",
            who.map_or("it", String::as_str),
            self.group
        )
    }
}

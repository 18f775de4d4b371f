//! A denial in a run, with tests for whether it explains a failure.

use std::fmt;

use serde::Serialize;

use super::WhyVerdict;
use crate::denial::{Address, Group, Resource};
use crate::policy::catalogue::CATALOGUE;
use crate::sbpl::Operation;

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
    pub verdict: WhyVerdict,
    /// Whether the file system refuses it too.
    #[serde(skip)]
    pub fails_outside: bool,
    /// What to do where no grant is offered.
    pub advice: Option<String>,
}

impl Denied {
    /// Programs print paths as they were given them, so the end of the real path is enough.
    pub(super) fn is_named_in(&self, text: &str) -> bool {
        let target = match &self.group.target {
            Some(Resource::Host(endpoint)) => return mentions(text, &endpoint.host.to_string()),
            Some(Resource::Remote(Address { ip, port })) => {
                return mentions(text, &ip.map_or(port.to_string(), |ip| ip.to_string()));
            }
            _ => self.group.target_text(),
        };
        let target = target.as_str();
        if matches!(target, "" | "/") {
            return false;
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
        // A refused listing, unlike a refused `mkdir` or `stat`, stops nothing further down.
        let is_listing = self.group.operation == Operation::FILE_READ_DATA;
        let is_named = |name| endings(text, name).any(|rest| !is_listing || !goes_deeper(rest));
        is_named(with_parent) || is_named(&self.short) || is_telling && is_named(name)
    }

    pub(super) fn is_same(&self, other: &Denied) -> bool {
        let (one, other) = (&self.group, &other.group);
        (&one.operation, &one.target, one.protocol)
            == (&other.operation, &other.target, other.protocol)
    }

    pub(super) fn is_read(&self) -> bool {
        self.group.operation.reads_file()
    }

    pub(super) fn is_grantable(&self) -> bool {
        self.verdict == WhyVerdict::Sandbox
    }

    pub(super) fn hides_project_file(&self) -> bool {
        self.is_read() && self.short.starts_with("./")
    }

    /// Whether programs often try this at start-up and carry on.
    pub(super) fn is_routine(&self) -> bool {
        let operation = &self.group.operation;
        let probes = *operation == Operation::FILE_READ_METADATA
            || CATALOGUE.places.probed.hold(&self.short);
        let mut stopping = CATALOGUE.places.stop_at_hidden.iter();
        let looks =
            self.is_read() && probes && !stopping.any(|name| self.group.processes.contains(name));
        looks || matches!(operation.name(), "sysctl-read" | "user-preference-read")
    }

    pub(super) fn is_connection(&self) -> bool {
        matches!(
            self.group.target,
            Some(Resource::Host(_) | Resource::Remote(_))
        )
    }
}

/// Whether `text` has `name`, and not as part of a longer name.
pub fn mentions(text: &str, name: &str) -> bool {
    endings(text, name).next().is_some()
}

/// What follows each mention of `name`.
fn endings<'t>(text: &'t str, name: &'t str) -> impl Iterator<Item = &'t str> {
    text.match_indices(name).filter_map(|(at, name)| {
        let rest = &text[at + name.len()..];
        (!text[..at].ends_with(is_in_name) && !rest.starts_with(is_in_name)).then_some(rest)
    })
}

fn is_in_name(c: char) -> bool {
    c.is_alphanumeric() || matches!(c, '_' | '-')
}

fn goes_deeper(rest: &str) -> bool {
    let below = rest.strip_prefix('/');
    below.is_some_and(|name| name.trim_start_matches('.').starts_with(is_in_name))
}

pub fn groups<'a>(denials: impl IntoIterator<Item = &'a Denied>) -> Vec<Group> {
    Vec::from_iter(denials.into_iter().map(|denied| denied.group.clone()))
}

impl fmt::Display for Denied {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let who = self
            .group
            .processes
            .first()
            .filter(|_| !matches!(self.group.target, Some(Resource::Host(_))));
        write!(
            f,
            "{} was denied {}",
            who.map_or("it", String::as_str),
            self.group
        )
    }
}

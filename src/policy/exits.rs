//! Grants that lead out of a sandbox, from `exits.toml`.

use std::sync::LazyLock;

use serde::Deserialize;

use crate::text::wildcard_match;

pub static EXITS: LazyLock<Exits> =
    LazyLock::new(|| toml::from_str(include_str!("exits.toml")).expect("exits.toml is valid"));

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Exits {
    pub socket: List,
    pub service: List,
    /// Paths in the home directory are spelled with `~`.
    pub write: List,
    /// For the commands that Claude Code excludes from its sandbox.
    pub program: List,
}

#[derive(Debug, Deserialize)]
pub struct List(Vec<Exit>);

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Exit {
    names: Vec<String>,
    reason: String,
}

impl List {
    /// How granting `name` leads out, if it does.
    pub fn reason(&self, name: &str) -> Option<&str> {
        self.find(|listed| wildcard_match(listed, name))
    }

    /// The same for a grant that has a wildcard of its own.
    pub fn reason_for_pattern(&self, pattern: &str) -> Option<&str> {
        self.find(|listed| wildcard_match(pattern, listed))
    }

    fn find(&self, applies: impl Fn(&str) -> bool) -> Option<&str> {
        let exit = self
            .0
            .iter()
            .find(|exit| exit.names.iter().any(|name| applies(name)))?;
        Some(&exit.reason)
    }
}

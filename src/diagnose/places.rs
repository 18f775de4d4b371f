//! Kinds of places, from `places.toml`. Paths in the home directory are spelled with `~`.

use std::path::Path;
use std::sync::LazyLock;

use serde::Deserialize;

use crate::text::wildcard_match;

pub static PLACES: LazyLock<Places> =
    LazyLock::new(|| toml::from_str(include_str!("places.toml")).expect("places.toml is valid"));

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Places {
    setuid: Vec<String>,
    pub secrets: Patterns,
    pub temporary: Directories,
    pub caches: Directories,
    pub private: Directories,
    pub sealed: Directories,
    pub probed: Patterns,
    variable: Vec<Variable>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Variable {
    paths: Patterns,
    set: String,
}

#[derive(Debug, Deserialize)]
pub struct Patterns(Vec<String>);

#[derive(Debug, Deserialize)]
pub struct Directories(Vec<String>);

impl Places {
    /// Whether `program`, a name or a path, is one of the system's setuid programs.
    pub fn is_setuid(&self, program: &str) -> bool {
        let (directory, name) = program.rsplit_once('/').unwrap_or(("/bin", program));
        self.sealed.hold(directory) && self.setuid.iter().any(|listed| listed == name)
    }

    /// The name and value of a variable that makes writing to `path` unnecessary.
    pub fn variable_for(&self, path: &str, cache_dir: &str) -> Option<(String, String)> {
        let variable = self
            .variable
            .iter()
            .find(|variable| variable.paths.hold(path))?;
        let (name, value) = variable.set.split_once('=')?;
        Some((name.to_owned(), value.replace("{}", cache_dir)))
    }
}

impl Patterns {
    pub fn hold(&self, path: &str) -> bool {
        self.0.iter().any(|pattern| wildcard_match(pattern, path))
    }
}

impl Directories {
    pub fn hold(&self, path: &str) -> bool {
        self.0
            .iter()
            .any(|directory| Path::new(path).starts_with(directory))
    }

    /// The entry of a listed directory that `path` lies in.
    pub fn entry_above<'a>(&self, path: &'a str) -> Option<&'a str> {
        let is_listed = |directory: &Path| self.0.iter().any(|listed| directory == listed);
        Path::new(path)
            .ancestors()
            .find(|above| above.parent().is_some_and(is_listed))?
            .to_str()
    }
}

//! The lists that only advise. Paths in the home directory are spelled with `~`.

use std::path::Path;

use serde::Deserialize;

use crate::policy::{Glob, Scope};

/// Grants through which a command gets something run, or sent, outside its sandbox.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Escapes {
    pub socket: Reasons,
    pub server: Vec<Server>,
    pub service: Reasons,
    pub(super) write: Reasons,
    pub program: Reasons,
}

/// A program that listens on loopback, by its usual TCP ports.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Server {
    pub ports: Vec<u16>,
    pub why: String,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SecretPlaces {
    pub file: Reasons,
    pub socket: Reasons,
    pub service: Reasons,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Redirect {
    pub paths: Trees,
    pub variable: String,
    pub value: String,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Places {
    shared: Vec<Glob>,
    pub moved: Vec<String>,
    pub temporary: Trees,
    caches: Vec<String>,
    pub private: Trees,
    pub sealed: Trees,
    pub probed: Trees,
    pub stop_at_hidden: Vec<String>,
    setuid: Vec<String>,
    pub in_install: Vec<String>,
    pub marks_install: Vec<String>,
    pub in_root: Vec<String>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct ClaudeSandbox {
    pub protected: Trees,
    pub mounts_in_git_dir: Vec<String>,
    pub mounts_in_checkout: Vec<String>,
}

/// Paths, each with all that is below it.
#[derive(Debug, Default, Deserialize)]
pub struct Trees(Vec<Glob>);

/// Paths or names, each with the reason why it is listed.
#[derive(Debug, Deserialize)]
pub struct Reasons(Vec<Listed>);

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Listed {
    paths: Trees,
    exactly: Vec<Glob>,
    names: Vec<Glob>,
    why: String,
}

impl Trees {
    pub fn find(&self, path: &str) -> Option<&Glob> {
        (self.0.iter()).find(|glob| glob.matches_path(path, Scope::Subpath))
    }

    pub fn hold(&self, path: &str) -> bool {
        self.find(path).is_some()
    }
}

impl Reasons {
    pub fn of_path(&self, path: &str) -> Option<&str> {
        let is_path = |glob: &Glob| glob.matches_path(path, Scope::Literal);
        self.find(|one| one.paths.hold(path) || one.exactly.iter().any(is_path))
    }

    /// `name` may be a glob itself, as in a grant of `com.apple.*`.
    pub fn of_name(&self, name: &str) -> Option<&str> {
        let asked = Glob::new(name);
        let overlaps = |glob: &Glob| glob.matches_name(name) || asked.matches_name(glob.as_str());
        self.find(|one| one.names.iter().any(overlaps))
    }

    fn find(&self, applies: impl Fn(&&Listed) -> bool) -> Option<&str> {
        Some(&self.0.iter().find(applies)?.why)
    }
}

impl Places {
    /// Whether `directory` holds many programs' files, or is above one that does.
    pub fn is_shared(&self, directory: &str) -> bool {
        let directory = directory.trim_end_matches('/').to_lowercase();
        self.shared.iter().any(|listed| {
            let mut names = listed.names().map(|name| Glob::new(name.to_lowercase()));
            (directory.split('/'))
                .all(|name| names.next().is_some_and(|one| one.matches_name(name)))
        })
    }

    /// The one program's cache that `path` lies in.
    pub fn cache_above<'a>(&self, path: &'a str) -> Option<&'a str> {
        let is_listed = |directory: &Path| self.caches.iter().any(|listed| directory == listed);
        let mut upward = Path::new(path).ancestors();
        upward
            .find(|above| above.parent().is_some_and(is_listed))?
            .to_str()
    }

    /// Whether `program`, a name or a path, is one of the system's setuid programs.
    pub fn is_setuid(&self, program: &str) -> bool {
        let (directory, name) = program.rsplit_once('/').unwrap_or(("/bin", program));
        self.sealed.hold(directory) && self.setuid.iter().any(|listed| listed == name)
    }
}

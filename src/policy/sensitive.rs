//! Credential stores and protected paths: the one list that rendering, `lint`, `learn` and `why` share.

use std::sync::LazyLock;

use serde::Deserialize;

use super::builtin::embedded;
use super::{AbsPath, PolicyError, Reach, Region, Target};

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Lists {
    credentials: Vec<CredentialStore>,
    protected: Vec<Group>,
    watched: Vec<WatchedKey>,
}

/// Secrets of one kind, unreadable under any grant that does not name them.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CredentialStore {
    pub why: String,
    /// Written as in a policy file.
    pub paths: Vec<String>,
}

/// Files that run later, outside the sandbox. They stay read-only inside a writable grant.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Group {
    /// What `--unprotect` takes.
    pub name: String,
    pub why: String,
    /// Written as in a policy file.
    #[serde(default)]
    pub home: Vec<String>,
    /// Relative to the top of the workspace, and of each writable repository.
    #[serde(default)]
    pub project: Vec<String>,
    /// Relative to a git directory.
    #[serde(default)]
    pub git: Vec<String>,
}

/// A key that names commands, at any depth of JSON files that have to stay writable.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WatchedKey {
    pub key: String,
    /// Written as in a policy file.
    pub paths: Vec<String>,
}

/// Why sbgen never proposes to grant a path.
#[derive(Clone, Copy, Debug)]
pub enum Sensitive {
    Credential(&'static CredentialStore),
    /// Only writing is at issue.
    Protected(&'static Group),
}

static LISTS: LazyLock<Lists> =
    LazyLock::new(|| embedded("sensitive", include_str!("../../baselines/sensitive.toml")));

pub fn credential_stores() -> &'static [CredentialStore] {
    &LISTS.credentials
}

pub fn groups() -> &'static [Group] {
    &LISTS.protected
}

pub fn watched_keys() -> &'static [WatchedKey] {
    &LISTS.watched
}

pub fn group(name: &str) -> Result<&'static Group, PolicyError> {
    let names = groups().iter().map(|group| group.name.as_str());
    let found = groups().iter().find(|group| group.name == name);
    found.ok_or_else(|| PolicyError::unknown("protected group", name, names))
}

/// The lists, laid out for one target.
#[derive(Debug)]
pub struct Classifier {
    places: Vec<(Reach, Sensitive)>,
}

impl Classifier {
    pub fn new(target: &Target) -> Classifier {
        let reach = |lists: &[&Vec<String>]| {
            let placed = lists
                .iter()
                .copied()
                .flatten()
                .filter_map(|path| target.place(path).ok());
            let routes = placed.flat_map(|path| [target.route(&path), target.route_to_link(&path)]);
            let regions: Vec<_> = routes.map(|route| Region::subpath(route.path)).collect();
            Reach::new(target.os, &regions)
        };
        let stores = credential_stores()
            .iter()
            .map(|store| (reach(&[&store.paths]), Sensitive::Credential(store)));
        let groups = groups().iter().map(|group| {
            (
                reach(&[&group.home, &group.project]),
                Sensitive::Protected(group),
            )
        });
        Classifier {
            places: stores.chain(groups).collect(),
        }
    }

    /// What a resolved path is, if it lies in a credential store or a protected place.
    pub fn classify(&self, path: &AbsPath) -> Option<Sensitive> {
        let placed = self.places.iter().find(|(reach, _)| reach.holds(path));
        placed.map(|(_, sensitive)| *sensitive).or_else(|| {
            let (_, inside) = path.as_str().rsplit_once("/.git/")?;
            let top = inside.split('/').next()?;
            groups()
                .iter()
                .find(|group| group.git.iter().any(|name| name == top))
                .map(Sensitive::Protected)
        })
    }

    /// The sensitive places that a grant on `path` would lie in or enclose.
    pub fn touched_by(&self, path: &AbsPath) -> impl Iterator<Item = Sensitive> {
        self.places
            .iter()
            .filter(|(reach, _)| reach.touches(path))
            .map(|(_, sensitive)| *sensitive)
    }
}

//! Credential stores and protected paths: the one list that rendering, `lint`, `learn` and `why`
//! share. It joins `baselines/sensitive.toml` and what every template says of its tool.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

use super::builtin::embedded;
use super::settings::Settings;
use super::{AbsPath, PathSet, PolicyError, Region, Target};

/// What one file lists.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Lists {
    group: Vec<Group>,
    credentials: Vec<CredentialStore>,
    protected: BTreeMap<String, ProtectedPaths>,
    watched: Vec<WatchedKey>,
    settings: Vec<Settings>,
}

/// Secrets of one kind, unreadable under any grant that does not name them.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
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
    #[serde(skip)]
    pub paths: ProtectedPaths,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct ProtectedPaths {
    /// Written as in a policy file.
    pub home: Vec<String>,
    /// Relative to the top of the workspace, and of each writable repository.
    pub project: Vec<String>,
    /// Relative to a git directory.
    pub git: Vec<String>,
}

impl ProtectedPaths {
    pub fn extend(&mut self, more: ProtectedPaths) {
        self.home.extend(more.home);
        self.project.extend(more.project);
        self.git.extend(more.git);
    }
}

/// A key that names commands, at any depth of JSON files that have to stay writable.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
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

static LISTS: LazyLock<Lists> = LazyLock::new(|| {
    let mut own: Lists = embedded("sensitive", include_str!("../../baselines/sensitive.toml"));
    let templates: Vec<Lists> =
        serde_json::from_str(include_str!(concat!(env!("OUT_DIR"), "/guards.json")))
            .unwrap_or_else(|error| panic!("a built-in template: {error}"));
    let mut all = Lists {
        group: std::mem::take(&mut own.group),
        ..Lists::default()
    };
    for mut lists in [own].into_iter().chain(templates) {
        all.credentials.extend(lists.credentials);
        all.watched.extend(lists.watched);
        all.settings.extend(lists.settings);
        for group in &mut all.group {
            let paths = lists.protected.remove(&group.name);
            group.paths.extend(paths.unwrap_or_default());
        }
    }
    all
});

pub fn credential_stores() -> &'static [CredentialStore] {
    &LISTS.credentials
}

pub fn groups() -> &'static [Group] {
    &LISTS.group
}

/// The settings files of every tool that has a template, some of which may hold secrets.
pub fn settings() -> &'static [Settings] {
    &LISTS.settings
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
    places: Vec<(PathSet, Sensitive)>,
}

impl Classifier {
    pub fn new(target: &Target) -> Classifier {
        let reach = |lists: &[&Vec<String>]| {
            let placed = lists
                .iter()
                .copied()
                .flatten()
                .flat_map(|path| target.all_places(path));
            let followed =
                placed.flat_map(|path| [target.follow(&path), target.follow_to_link(&path)]);
            let regions: Vec<_> = followed
                .map(|followed| Region::subpath(followed.path))
                .collect();
            PathSet::new(target.os, &regions)
        };
        let stores = credential_stores()
            .iter()
            .map(|store| (reach(&[&store.paths]), Sensitive::Credential(store)));
        let groups = groups().iter().map(|group| {
            (
                reach(&[&group.paths.home, &group.paths.project]),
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
                .find(|group| group.paths.git.iter().any(|name| name == top))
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

//! The catalogue of sensitive places: `baselines/catalogue.toml`, which explains each list, and
//! what every template says of its tool.

mod classifier;
mod lists;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

pub use classifier::{Classifier, Sensitive};
use lists::{ClaudeSandbox, Escapes, Places, Redirect, SecretPlaces};

use super::agent_home::HomeSection;
use super::invoked::Runners;
use super::settings::{AgentSettings, Settings, Syntax};
use super::{Glob, PolicyError, Scope, default_path};

pub static CATALOGUE: LazyLock<Catalogue> = LazyLock::new(|| {
    let json = include_str!(concat!(env!("OUT_DIR"), "/catalogue.json"));
    let mut all: Catalogue = serde_json::from_str(json).expect("the catalogue is valid");
    let git_files = all.git_settings().flat_map(|one| &one.files);
    let git_files = git_files.filter(|file| !file.path.starts_with('/'));
    let git_files = Vec::from_iter(git_files.map(|file| file.path.clone()));
    for group in &mut all.groups {
        group.paths = all.protected.remove(&group.name).unwrap_or_default();
        if group.also.contains(&FoundAtLaunch::ConfigFiles) {
            group.paths.home.extend_from_slice(&git_files);
        }
    }
    all
});

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Catalogue {
    pub credentials: Vec<CredentialStore>,
    #[serde(rename = "group")]
    pub groups: Vec<Group>,
    /// Moved into `groups` on loading.
    protected: BTreeMap<String, ProtectedPaths>,
    pub watched: Vec<WatchedKey>,
    /// The settings files of every tool that has a template, some of which may hold secrets.
    pub settings: Vec<Settings>,
    pub(super) agent_settings: AgentSettings,
    #[serde(rename = "home")]
    pub homes: Vec<HomeSection>,
    #[serde(rename = "route")]
    pub routes: Vec<super::secret::Route>,
    pub runners: Runners,
    pub escapes: Escapes,
    pub secrets: SecretPlaces,
    redirects: Vec<Redirect>,
    pub places: Places,
    pub claude_sandbox: ClaudeSandbox,
}

/// Secrets of one kind, unreadable under any grant that does not name them.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct CredentialStore {
    pub why: String,
    /// Written as in a policy file.
    pub paths: Vec<String>,
    /// Whether to leave out each path that does not exist.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub optional: bool,
    /// Files and directories in it that `why` and `learn` may propose to read.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub not_secret: Vec<String>,
}

/// Files that run later, outside the sandbox. They stay read-only inside a writable grant.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Group {
    /// What `--unprotect` takes.
    pub name: String,
    pub why: String,
    #[serde(skip)]
    pub paths: ProtectedPaths,
    #[serde(default)]
    pub also: Vec<FoundAtLaunch>,
    #[serde(default)]
    pub in_project: Vec<ProtectedGlob>,
    #[serde(default)]
    pub in_git_dir: Vec<ProtectedGlob>,
    /// Directories above its project files that hold ordinary files too, and so can be made.
    #[serde(default)]
    pub can_make: Vec<String>,
}

/// Protected paths that no list can spell.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum FoundAtLaunch {
    /// Where `core.hooksPath` points, what hooks link to, and the files that git's commands name.
    Programs,
    /// git's configuration of every scope, with the files that it includes.
    ConfigFiles,
    /// The `.git` file of a writable directory that is a linked worktree or a submodule.
    GitFile,
    /// Directories whose mode could hide a repository.
    ClosedDirectories,
    /// The linked worktrees below the writable directories. Without this they can be removed, so
    /// no group protects anything in them.
    Worktrees,
    PolicyFiles,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct ProtectedGlob {
    pub glob: Glob,
    #[serde(default, rename = "match")]
    pub scope: Scope,
    /// Files that stay writable.
    pub except: Option<Glob>,
    #[serde(default)]
    pub except_directories: bool,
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

impl Catalogue {
    pub fn group(&self, name: &str) -> Result<&Group, PolicyError> {
        let names = self.groups.iter().map(|group| group.name.as_str());
        let found = self.groups.iter().find(|group| group.name == name);
        found.ok_or_else(|| PolicyError::unknown("protected group", name, names))
    }

    /// The one list of git's configuration files, and what their keys mean.
    pub fn git_settings(&self) -> impl Iterator<Item = &Settings> {
        self.settings.iter().filter(|one| one.syntax == Syntax::Git)
    }

    /// How writing to `path`, spelled with `~`, leads out of a sandbox, if it does.
    pub fn write_escape(&self, path: &str) -> Option<&str> {
        let holds = |listed: String| Glob::new(listed).matches_path(path, Scope::Subpath);
        let protects = |group: &&Group| {
            let mut listed = group.paths.home.iter().filter_map(|one| default_path(one));
            listed.any(holds)
        };
        let protected = || Some(self.groups.iter().find(protects)?.why.as_str());
        self.escapes.write.of_path(path).or_else(protected)
    }

    /// The same for the first protected or watched path that is `directory` or lies below it.
    pub fn write_escape_below(&self, directory: &str) -> Option<(String, &str)> {
        let protected = self
            .groups
            .iter()
            .map(|group| (&group.paths.home, group.why.as_str()));
        let watched = self.watched.iter().map(|key| {
            (
                &key.paths,
                "it names commands that run later, outside the sandbox",
            )
        });
        protected.chain(watched).find_map(|(paths, why)| {
            let mut paths = paths.iter().filter_map(|path| default_path(path));
            Some((
                paths.find(|path| Path::new(path).starts_with(directory))?,
                why,
            ))
        })
    }

    /// The stores that `lint` reports. It cannot tell whether the others exist where a profile is used.
    pub fn common_stores(&self) -> impl Iterator<Item = &CredentialStore> {
        self.credentials.iter().filter(|store| !store.optional)
    }

    /// Each common store at its default place, spelled with `~`, and what it holds.
    pub fn stores(&self) -> impl Iterator<Item = (String, &str)> {
        self.common_stores().flat_map(|store| {
            let paths = store.paths.iter().filter_map(|path| default_path(path));
            paths.map(|path| (path, store.why.as_str()))
        })
    }

    /// The name and value of a variable that makes writing to `path` unnecessary.
    pub fn redirect(&self, path: &str, cache_dir: &str) -> Option<(String, String)> {
        let found = self.redirects.iter().find(|one| one.paths.hold(path))?;
        Some((found.variable.clone(), found.value.replace("{}", cache_dir)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::os::Os;
    use crate::policy::Target;

    #[test]
    fn every_protected_path_is_in_a_group() {
        assert_eq!(Vec::from_iter(CATALOGUE.protected.keys()), [""; 0]);
    }

    /// Nothing else closes such a file under a broad grant.
    #[test]
    fn settings_that_are_always_copied_are_in_a_credential_store() {
        let (home, workspace) = ("/Users/me".as_ref(), "/Users/me/app".as_ref());
        let target = Target::with_env(Os::Macos, home, workspace, Default::default()).unwrap();
        let classifier = Classifier::new(&target);
        let copied = (CATALOGUE.settings.iter())
            .filter(|one| one.copy.as_ref().is_some_and(|to| to.always) && !one.secrets.is_empty());
        let files = copied
            .flat_map(|one| &one.files)
            .filter(|file| !file.parents);
        let mut paths = Vec::from_iter(files.flat_map(|file| target.all_places(&file.path)));
        assert!(paths.iter().any(|path| path == "/Users/me/.npmrc"));
        paths.retain(|path| {
            let found = classifier.classify(&target.follow(path).path);
            !matches!(found, Some(Sensitive::Credential(_)))
        });
        assert_eq!(paths, [""; 0]);
    }

    #[test]
    fn what_a_template_protects_is_an_escape() {
        for path in ["~/.zshrc", "~/.cargo/bin/tool", "~/.config/git/config", "~"] {
            assert!(CATALOGUE.write_escape(path).is_some(), "{path}");
        }
        assert_eq!(CATALOGUE.write_escape("~/.cargo/registry"), None);
    }
}

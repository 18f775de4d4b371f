//! A tool's own settings files. One without secrets is read where it is. One with secrets stays
//! closed, and the tool is pointed at a copy without them.

mod includes;
mod redact;
mod syntax;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path};

use serde::{Deserialize, Serialize};

use super::catalogue::{CATALOGUE, Sensitive};
use super::git::Config;
use super::resolve::Resolver;
use super::{AbsPath, Access, Deny, Entry, Origin, PolicyError, Region, Scope};
use crate::text::{FileError, read_file, shell_word};
use includes::Including;
use redact::{Redacted, Redactor};
use syntax::Malformed;

/// Far more files than anyone's settings include.
const MAX_FILES: usize = 200;

/// Files of one syntax that a tool reads its settings from.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// A later one overrides an earlier one: key by key, by top-level key in YAML, or whole in JSON and XML.
    pub files: Vec<Entry>,
    pub syntax: Syntax,
    pub why: String,
    /// Patterns of the keys that hold secrets. Credentials in a URL are secrets under any key.
    #[serde(default)]
    pub secrets: Vec<super::Glob>,
    /// Patterns of exceptions to those.
    #[serde(default)]
    pub not_secrets: Vec<super::Glob>,
    /// What stands before a token in a URL's path, such as conda's `/t/`.
    pub token_after: Option<String>,
    /// Keys whose values are paths that the tool reads.
    #[serde(default)]
    pub paths: Vec<String>,
    /// Patterns of the keys whose values are commands that the tool runs, and whose installs it reads.
    #[serde(default)]
    pub programs: Vec<super::Glob>,
    /// For git: patterns of the keys that name commands, or of `key=value` if only some values do.
    #[serde(default)]
    pub commands: Vec<super::Glob>,
    /// For git: patterns of the keys that hold secrets. Its files are not copied, so a launch warns of these.
    #[serde(default)]
    pub logins: Vec<super::Glob>,
    /// For git: patterns of the programs in such a command that run their first argument.
    #[serde(default)]
    pub interpreters: Vec<super::Glob>,
    /// Why those files and paths stay that no probe needs.
    pub kept: Option<String>,
    /// For each variable, the key that has the same effect while the variable is not set.
    #[serde(default)]
    pub variables: BTreeMap<String, String>,
    pub copy: Option<CopyTo>,
    /// The tool stops at a file that it can see and not read.
    #[serde(default)]
    pub stops_if_unreadable: bool,
    /// The tool refuses a file that belongs neither to root nor to the user.
    #[serde(default)]
    pub checks_owner: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Syntax {
    Pairs,
    Properties,
    Ini,
    Json,
    Toml,
    Yaml,
    Xml,
    Git,
    Ssh,
}

/// How a tool is pointed at a copy of its settings.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct CopyTo {
    /// Set to a directory that holds `file` or, if there is no `file`, to the copy itself.
    pub variable: String,
    pub file: Option<String>,
    /// Symlinks to make in that directory, and where each leads.
    #[serde(default)]
    pub links: BTreeMap<String, String>,
    /// Copy a file without secrets too: a login can add one at any time.
    #[serde(default)]
    pub always: bool,
    /// A directory that outlasts the run. If its variable has a value, a copy is always made there.
    pub directory: Option<String>,
    /// Lines to add, in which `{note_file}` stands for a file with the note to the agent. With these a copy is always made.
    pub append: Option<String>,
    /// Like `links`, to the first of the sockets that exists, which is granted.
    #[serde(default)]
    pub sockets: BTreeMap<String, Vec<String>>,
}

/// A copy for a launch to make. The links' destinations are absolute.
#[derive(Clone, Debug)]
pub struct SettingsCopy {
    pub from: Vec<AbsPath>,
    pub to: CopyTo,
    pub text: String,
}

/// Why a file that exists is not granted.
#[derive(Debug, thiserror::Error)]
enum Withheld {
    #[error("{0} in it holds a secret")]
    Secret(String),
    #[error("its {0}, so its secrets cannot be told from the rest")]
    Malformed(#[from] Malformed),
    #[error(transparent)]
    File(#[from] FileError),
}

impl Settings {
    /// What is wrong with it as part of a policy file.
    pub(super) fn problem(&self) -> Option<&'static str> {
        let mut names = self.copy.iter().flat_map(|to| {
            to.file
                .iter()
                .chain(to.links.keys())
                .chain(to.sockets.keys())
        });
        let is_plain = |name: &String| {
            let mut parts = Path::new(name).components();
            !name.is_empty() && parts.all(|part| matches!(part, Component::Normal(_)))
        };
        let has_secrets = !self.secrets.is_empty() || self.token_after.is_some();
        if self.includes_others() && (self.copy.is_some() || has_secrets) {
            Some(
                "settings of git or ssh are read where they are; remove `copy`, `secrets` and `token_after`",
            )
        } else if (self.token_after.as_ref()).is_some_and(|mark| !mark.starts_with('/')) {
            Some("`token_after` is the start of a part of a URL's path; begin it with `/`")
        } else if !names.all(is_plain) {
            Some("in a settings `copy`, `file` and the names of `links` are relative, with no `..`")
        } else if self
            .copy
            .as_ref()
            .is_some_and(|to| to.file.is_none() && !to.links.is_empty())
        {
            Some("in a settings `copy`, `links` need a directory; add `file`")
        } else {
            None
        }
    }

    /// An entry for each of its files.
    pub fn file_entries(&self) -> impl Iterator<Item = Entry> {
        self.files.iter().map(|file| Entry {
            why: Some(self.why.clone()),
            kept: file.kept.clone().or(self.kept.clone()),
            ..file.clone()
        })
    }

    /// The entry that stands for whatever `key`, one of its `paths`, names.
    pub fn path_entry(&self, key: &str) -> Entry {
        Entry {
            follow_links: true,
            kept: self.kept.clone(),
            ..Entry::new(format!("<{key}>")).because("what your settings name")
        }
    }

    fn includes_others(&self) -> bool {
        matches!(self.syntax, Syntax::Git | Syntax::Ssh)
    }

    fn redact(&self, texts: &[&str], passed: &BTreeSet<String>) -> Result<Redacted, Malformed> {
        let is_passed = |name: &str| passed.contains(name);
        let redactor = Redactor::new(&self.secrets, &is_passed)
            .except(&self.not_secrets)
            .with_tokens_after(self.token_after.as_deref());
        match self.syntax {
            Syntax::Pairs => redactor.pairs(texts),
            Syntax::Properties => redactor.properties(texts),
            Syntax::Json => redactor.json(texts),
            Syntax::Ini => redactor.ini(texts),
            Syntax::Toml => redactor.toml(texts),
            Syntax::Yaml => redactor.yaml(texts),
            Syntax::Xml => redactor.xml(texts),
            Syntax::Git | Syntax::Ssh => Ok(Redacted::default()),
        }
    }

    /// The file's text, and what it holds.
    fn inspect(&self, file: &AbsPath) -> Result<(String, Redacted), Withheld> {
        let text = read_file(file.as_path())?;
        let redacted = self.redact(&[&text], &BTreeSet::new())?;
        Ok((text, redacted))
    }
}

impl Resolver<'_> {
    /// Grants a tool's settings, or a copy of them, and the files that they name.
    pub(super) fn provide_settings(
        &mut self,
        settings: &Settings,
        origin: &Origin,
    ) -> Result<(), PolicyError> {
        let mut provider = Provider {
            settings,
            origin,
            texts: Vec::new(),
            needs_copy: false,
            whole: None,
        };
        for entry in &Vec::from_iter(settings.file_entries()) {
            for path in entry.paths(&self.resolved.target)? {
                if settings.includes_others() {
                    provider.follow_includes(self, entry, &AbsPath::from_text(&path));
                } else {
                    provider.add_file(self, entry, &path);
                }
            }
        }
        provider.finish(self)
    }

    /// A grant such as `--read ~` must not open the secrets in the settings of a tool whose
    /// template is not in use.
    pub(super) fn hide_other_settings(&mut self) {
        let target = self.resolved.target.clone();
        let readable = self.resolved.granted(Access::Read);
        let with_secrets = CATALOGUE
            .settings
            .iter()
            .filter(|one| !one.includes_others());
        // Those that are always copied are credential stores, and so closed already.
        for settings in with_secrets.filter(|one| one.copy.as_ref().is_none_or(|to| !to.always)) {
            let entries = settings
                .files
                .iter()
                .filter(|entry| !entry.parents && target.is_host());
            let places = entries.flat_map(|entry| self.protection.secret_places(&entry.path));
            for path in Vec::from_iter(places) {
                let file = target.follow(&path).path;
                if readable.holds(&file)
                    && file.as_path().is_file()
                    && self.settings_files.insert(file.clone())
                    && !self.given().names(&file)
                    && let Ok((_, mut found)) = settings.inspect(&file)
                    && let Some(key) = found.secret_keys.pop()
                {
                    self.hide(settings, &path);
                    self.warn_of_withheld(&path, &Withheld::Secret(key));
                }
            }
        }
    }

    fn hide(&mut self, settings: &Settings, path: &str) {
        let followed = self.resolved.target.follow(path);
        let region = Region::new(followed.path, Scope::Literal);
        self.resolved.denies.push(Deny {
            hides: true,
            seems_absent: settings.stops_if_unreadable,
            links: followed.links,
            ..Deny::new(region, Origin::Credential, "settings with a secret in them")
        });
    }

    fn warn_of_withheld(&mut self, path: &str, reason: &Withheld) {
        self.resolved.warnings.push(format!(
            "the settings in {path} do not apply in the sandbox: {reason}. Change that, or pass the file whole with --read {}",
            shell_word(path)
        ));
    }
}

/// Adds the grants, the denies and the copy for one [`Settings`].
struct Provider<'a> {
    settings: &'a Settings,
    origin: &'a Origin,
    /// Of the files that a copy would be made from.
    texts: Vec<(AbsPath, String)>,
    needs_copy: bool,
    /// A file that the user grants by name, to which the copy's folder has a symlink in its place.
    whole: Option<AbsPath>,
}

impl Provider<'_> {
    fn add_file(&mut self, resolver: &mut Resolver, entry: &Entry, path: &str) {
        let file = resolver.resolved.target.follow(path).path;
        let is_credential = || matches!(resolver.classify(&file), Some(Sensitive::Credential(_)));
        if entry.parents && !self.needs_copy {
            // The tool finds it here by itself, and would add up the lists in a copy.
            self.texts.retain(|(copied, _)| *copied != file);
        }
        if resolver.settings_files.contains(&file) || entry.parents && is_credential() {
            // Another tool's settings may have hidden it.
            let denies = resolver.resolved.denies.iter_mut();
            for deny in denies.filter(|deny| deny.hides && deny.region.path == file) {
                deny.seems_absent |= self.settings.stops_if_unreadable && file.as_path().exists();
            }
            return;
        }
        resolver.settings_files.insert(file.clone());
        let copy = self.settings.copy.as_ref().filter(|_| !entry.parents);
        let always = copy.is_some_and(|to| to.always);
        if !resolver.resolved.target.is_host() || !file.as_path().is_file() {
            if !always {
                resolver.grant_path(entry, path, Access::Read, self.origin);
            }
            return;
        } else if resolver.given().denies(&file) {
            return;
        }
        let is_named = resolver.given().names(&file);
        // The tool may be pointed away from it for other reasons than its secrets.
        if is_named && copy.is_some_and(|to| !to.links.is_empty()) {
            self.whole = Some(file.clone());
            self.needs_copy |= always;
        }
        let (text, mut found) = match self.settings.inspect(&file) {
            Ok(inspected) => inspected,
            // The tool cannot read it outside either.
            Err(Withheld::File(FileError::Read { .. })) => return,
            Err(_) if is_named => return,
            Err(reason) => return self.withhold(resolver, path, &reason),
        };
        if !entry.parents {
            self.use_values(resolver, path, &found.values);
            // A run that can replace the file with a symlink must not have another file copied in.
            if resolver.can_choose_grants(path) {
                self.texts.push((file.clone(), text));
            }
        }
        match found.secret_keys.pop() {
            _ if is_named => {}
            None if !always => resolver.grant_path(entry, path, Access::Read, self.origin),
            Some(key) if copy.is_none() || !resolver.can_choose_grants(path) => {
                self.withhold(resolver, path, &Withheld::Secret(key));
            }
            _ if !resolver.can_choose_grants(path) => {}
            _ => {
                resolver.hide(self.settings, path);
                self.needs_copy = true;
            }
        }
    }

    fn withhold(&self, resolver: &mut Resolver, path: &str, reason: &Withheld) {
        resolver.hide(self.settings, path);
        resolver.warn_of_withheld(path, reason);
    }

    /// Grants `first`, and each file that it includes at any depth.
    fn follow_includes(&self, resolver: &mut Resolver, entry: &Entry, first: &AbsPath) {
        let target = resolver.resolved.target.clone();
        let (mut pending, mut budget) = (vec![first.clone()], 0..=MAX_FILES);
        while let Some(file) = pending.pop() {
            let real = target.follow(file.as_str()).path;
            // An include that names a directory fails in the tool, and must not open one here.
            if real.as_path().is_dir() || !resolver.settings_files.insert(file.clone()) {
                continue;
            } else if budget.next().is_none() {
                return resolver.resolved.warnings.push(format!(
                    "{first} includes more than {MAX_FILES} files, and the rest are not granted; add their directory with --read"
                ));
            }
            resolver.grant_path(entry, file.as_str(), Access::Read, self.origin);
            if !target.is_host() || !real.as_path().is_file() {
                continue;
            } else if self.settings.checks_owner {
                resolver.resolved.owner_checked.push(real);
            }
            let found = match self.settings.syntax {
                Syntax::Ssh => {
                    includes::of_ssh(&file, &first.join(".."), &target).unwrap_or_else(|error| {
                        let warning =
                            format!("{error}; the files that it includes are not granted");
                        resolver.resolved.warnings.push(warning);
                        Including::default()
                    })
                }
                _ => includes::of_git(Config::read(&file), &file, &target),
            };
            self.use_values(resolver, file.as_str(), &found.values);
            if resolver.can_choose_grants(file.as_str()) {
                for directory in &found.directories {
                    resolver.grant_path(entry, directory.as_str(), Access::Read, self.origin);
                }
                pending.extend(found.includes);
            }
        }
    }

    /// Grants the paths and programs that `file` names, and notes the variables that it stands in for.
    fn use_values(&self, resolver: &mut Resolver, file: &str, values: &[(String, String)]) {
        for (key, value) in values {
            let mut programs = self.settings.programs.iter();
            if programs.any(|pattern| pattern.matches_name(key)) && resolver.can_choose_grants(file)
            {
                let programs = resolver.resolved.target.programs_of(value);
                resolver.resolved.other_programs.extend(programs);
            }
            let variables = self.settings.variables.iter();
            let variables = Vec::from_iter(variables.filter(|(_, own)| *own == key));
            let names_path = self.settings.paths.contains(key);
            if (!names_path && variables.is_empty()) || !resolver.can_choose_grants(file) {
                continue;
            }
            // A relative path starts at the project, which is granted already.
            let expanded = resolver.resolved.target.expand(value).ok();
            let Some(path) = expanded.filter(|path| path.starts_with('/')) else {
                continue;
            };
            for (variable, _) in variables {
                resolver.define(variable, &path);
            }
            if names_path && Path::new(&path).exists() {
                let entry = self.settings.path_entry(key);
                resolver.grant_path(&entry, &path, Access::Read, self.origin);
            }
        }
    }

    fn finish(self, resolver: &mut Resolver) -> Result<(), PolicyError> {
        let Some(mut to) = self.settings.copy.clone() else {
            return Ok(());
        };
        to.directory = to
            .directory
            .and_then(|written| resolver.place(&written).ok());
        if let Some(directory) = &to.directory {
            resolver.stored_path(directory, directory);
            let entry = Entry::new(directory).because("your settings, without their secrets");
            resolver.grant_path(&entry, directory, Access::Read, self.origin);
        } else if !self.needs_copy && (to.append.is_none() || !resolver.resolved.target.is_host()) {
            return Ok(());
        }
        for destination in to.links.values_mut() {
            *destination = resolver.place(destination)?;
        }
        (to.links).extend(to.file.clone().zip(self.whole.map(|file| file.to_string())));
        for (name, places) in &to.sockets {
            let mut places = places
                .iter()
                .filter_map(|written| resolver.place(written).ok());
            if let Some(socket) = places.find(|socket| Path::new(socket).exists()) {
                resolver.stored_path(&socket, &socket);
                let followed = resolver.resolved.target.follow(&socket);
                resolver.resolved.network.sockets.push(followed);
                to.links.insert(name.clone(), socket);
            }
        }
        let texts = Vec::from_iter(self.texts.iter().map(|(_, text)| text.as_str()));
        let redacted = self.settings.redact(&texts, &resolver.given().passed);
        let text = redacted.expect("each file was read alone").text
            + to.append.as_deref().unwrap_or_default();
        resolver.resolved.settings_copies.push(SettingsCopy {
            from: self.texts.into_iter().map(|(file, _)| file).collect(),
            to,
            text,
        });
        Ok(())
    }
}

//! The settings of tools whose templates are not in use. A grant such as `--read ~` must not open
//! the secrets in them.

use serde::Deserialize;

use super::Withheld;
use super::redact::{Redacted, Redactor};
use crate::policy::agent_home::{HomeSection, is_toml};
use crate::policy::catalogue::CATALOGUE;
use crate::policy::resolve::Resolver;
use crate::policy::{AbsPath, Access, Glob, PathSet};
use crate::text::{FileError, read_file};

/// `[agent-settings]` in the catalogue.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct AgentSettings {
    /// Of the agents that have no template.
    files: Vec<String>,
    secrets: Vec<Glob>,
    not_secrets: Vec<Glob>,
    /// Keys whose values are command lines or URLs, in which a secret is a named argument.
    with_arguments: Vec<Glob>,
}

impl AgentSettings {
    fn inspect(&self, path: &str) -> Result<Redacted, Withheld> {
        let mut text = read_file(path.as_ref())?;
        let mut found = if is_toml(path) {
            self.redactor().toml(&[&text])?
        } else {
            // What this rejects is not JSON either, and the parser names the line.
            let _ = json_strip_comments::strip(&mut text);
            self.redactor().json(&[&text])?
        };
        // The items of a list have its key.
        for items in found.values.chunk_by(|a, b| a.0 == b.0) {
            let key = &items[0].0;
            if (self.with_arguments.iter()).any(|pattern| pattern.matches_name(key))
                && self.has_secret_argument(items.iter().map(|(_, value)| value.as_str()))
            {
                found.secret_keys.push(key.clone());
            }
        }
        Ok(found)
    }

    /// As in `--api-key VALUE`, `A_TOKEN=VALUE`, `Authorization: Bearer VALUE` or `?token=VALUE`.
    fn has_secret_argument<'a>(&self, items: impl Iterator<Item = &'a str>) -> bool {
        let words = items.flat_map(|item| item.split([' ', '?', '&', '"', '\'']));
        let words = words.flat_map(|word| word.split_inclusive(['=', ':']));
        let words = Vec::from_iter(words.filter(|word| *word != "Bearer"));
        words.windows(2).any(|pair| {
            let option = Some(pair[0]).filter(|word| word.starts_with('-'));
            let name = pair[0].strip_suffix(['=', ':']).or(option);
            let is_variable_or_option = pair[1].starts_with(['$', '{', '-']);
            !is_variable_or_option
                && name.is_some_and(|name| self.redactor().is_secret(&format!(".{name}")))
        })
    }

    fn redactor(&self) -> Redactor<'_> {
        Redactor::new(&self.secrets, &|_| false).except(&self.not_secrets)
    }
}

impl Resolver<'_> {
    pub(in crate::policy) fn hide_other_settings(&mut self) {
        if self.resolved.target.is_host() {
            let readable = self.resolved.granted(Access::Read);
            self.hide_tools_settings(&readable);
            self.hide_agents_settings(&readable);
        }
    }

    fn hide_tools_settings(&mut self, readable: &PathSet) {
        // Those that are always copied are credential stores, and so closed already.
        let with_secrets = CATALOGUE
            .settings
            .iter()
            .filter(|one| !one.includes_others() && one.copy.as_ref().is_none_or(|to| !to.always));
        for settings in with_secrets {
            let entries = settings.files.iter().filter(|entry| !entry.parents);
            let places = entries.flat_map(|entry| self.protection.secret_places(&entry.path));
            for path in Vec::from_iter(places) {
                if let Some(file) = self.exposed(&path, readable) {
                    let found = settings.inspect(&file).map(|(_, found)| found);
                    self.hide_unless_clean(&path, found, settings.stops_if_unreadable);
                }
            }
        }
    }

    fn hide_agents_settings(&mut self, readable: &PathSet) {
        let agents = &CATALOGUE.agent_settings;
        let homes = CATALOGUE.homes.iter().filter(|home| !self.is_in_use(home));
        let files = homes.flat_map(HomeSection::json_paths);
        let files = files.chain(agents.files.iter().cloned());
        let places = files.flat_map(|file| self.protection.secret_places(&file));
        for path in Vec::from_iter(places) {
            if let Some(file) = self.exposed(&path, readable)
                && !self.is_credential(&file)
            {
                self.hide_unless_clean(&path, agents.inspect(&path), false);
            }
        }
    }

    /// Whether a template gives the agent this home, or the user grants it by name.
    fn is_in_use(&self, home: &HomeSection) -> bool {
        let target = &self.resolved.target;
        target.place(&home.path).is_ok_and(|path| {
            let path = target.follow(&path).path;
            (self.resolved.homes.iter()).any(|used| used.outside == path)
                || self.given().names(&path)
        })
    }

    /// The file at `path`, if a grant opens it without naming it. Each file is returned only once.
    fn exposed(&mut self, path: &str, readable: &PathSet) -> Option<AbsPath> {
        let file = self.resolved.target.follow(path).path;
        let is_exposed = readable.holds(&file)
            && file.as_path().is_file()
            && self.settings_files.insert(file.clone())
            && !self.given().names(&file);
        is_exposed.then_some(file)
    }

    /// A file that cannot be parsed may hold a secret too.
    fn hide_unless_clean(
        &mut self,
        path: &str,
        found: Result<Redacted, Withheld>,
        seems_absent: bool,
    ) {
        let reason = match found.map(|mut found| found.secret_keys.pop()) {
            // What sbgen cannot read, the command cannot either.
            Ok(None) | Err(Withheld::File(FileError::Read { .. })) => return,
            Ok(Some(key)) => Withheld::Secret(key),
            Err(reason) => reason,
        };
        self.hide(path, seems_absent);
        self.warn_of_withheld(path, &reason);
    }
}

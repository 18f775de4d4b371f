//! A tool's own settings files. One without secrets is read where it is. One with secrets stays
//! closed, and the tool is pointed at a copy without them.

mod includes;
mod others;
mod provide;
mod redact;
mod syntax;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path};

use serde::{Deserialize, Serialize};

use super::{AbsPath, Entry};
use crate::text::{FileError, read_file};
pub(super) use others::AgentSettings;
use redact::{Redacted, Redactor};
use syntax::Malformed;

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
    /// Keys whose values are further settings files, from the directory of the one that names them.
    #[serde(default)]
    pub includes: Vec<String>,
    /// Patterns of the keys whose values are commands that the tool runs, and whose installs it reads.
    #[serde(default)]
    pub programs: Vec<super::Glob>,
    /// For git: patterns of the keys that name commands, or of `key=value` if only some values do.
    #[serde(default)]
    pub commands: Vec<super::Glob>,
    /// For git: patterns of the keys that hold secrets. Its files are not copied, so a launch warns of these.
    #[serde(default)]
    pub logins: Vec<super::Glob>,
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

    /// The entry that stands for whatever `key`, one of its `paths` or `includes`, names.
    pub fn path_entry(&self, key: &str) -> Entry {
        Entry {
            follow_links: true,
            kept: self.kept.clone(),
            ..Entry::for_setting(key)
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

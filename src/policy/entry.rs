//! A path as a template or policy file writes it, and the paths that it stands for on a target.

use std::fmt;
use std::path::{Path, PathBuf};

use serde::de::{self, Deserializer, MapAccess};
use serde::{Deserialize, Serialize, Serializer};

use super::target::starts_with_variable;
use super::{AbsPath, Glob, PolicyError, Region, Scope, Target, absolute};

/// A path in a list: a bare string, or a table that says more.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(remote = "Self", deny_unknown_fields)]
pub struct Entry {
    /// Absolute, from the workspace, or from a leading `~`, `${NAME}` or `${NAME:-DEFAULT}`.
    pub path: String,
    /// A pattern below `path`.
    pub glob: Option<String>,
    /// Patterns below `path` that a deny leaves alone.
    #[serde(default)]
    pub except: Vec<String>,
    #[serde(default, rename = "match")]
    pub scope: Scope,
    #[serde(alias = "reason")]
    pub why: Option<String>,
    /// Who needs it.
    #[serde(default)]
    pub tools: Vec<String>,
    pub evidence: Option<Evidence>,
    #[serde(default)]
    pub sources: Vec<String>,
    /// Why it stays although no probe needs it.
    pub kept: Option<String>,
    /// Make the directory before a launch: Landlock can only grant what exists.
    #[serde(default)]
    pub create: bool,
    /// The same for an empty file.
    #[serde(default)]
    pub touch: bool,
    /// Left out if its variable has no value, or if the path neither exists nor is to be made.
    #[serde(default)]
    pub optional: bool,
    /// Its variable holds several paths with colons between, as `PATH` does.
    #[serde(default)]
    pub list: bool,
    /// Its variable holds a program's options, and the paths are the values of these.
    #[serde(default)]
    pub options: Vec<String>,
    /// `path` is looked for in each directory above the workspace.
    #[serde(default)]
    pub parents: bool,
    /// What the symlinks in the directory lead to is granted too.
    #[serde(default)]
    pub follow_links: bool,
    /// What its glob matches at launch belongs to other programs, and is denied.
    #[serde(default)]
    pub only_new: bool,
    /// On Linux, what the directory holds at launch is granted in its place.
    #[serde(default)]
    pub by_entry: bool,
    /// What it denies must seem not to exist, as on macOS it always does.
    #[serde(default)]
    pub absent: bool,
}

/// How an entry is known to be needed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Evidence {
    /// A probe fails without it.
    Measured,
    /// Others say so.
    Reported,
}

impl Entry {
    pub fn new(path: impl Into<String>) -> Entry {
        Entry {
            path: path.into(),
            ..Entry::default()
        }
    }

    /// Paths given as arguments start at the current directory. Only `~`, which shells leave
    /// alone in `--read=~/x`, means anything but itself.
    pub fn of_arguments(paths: &[PathBuf]) -> Result<Vec<Entry>, PolicyError> {
        let written = |path: &PathBuf| match path.to_str() {
            Some(text) if path.starts_with("~") => Ok(text.to_owned()),
            _ => absolute(path),
        };
        paths
            .iter()
            .map(|path| written(path).map(Entry::new))
            .collect()
    }

    /// The entry that stands for whatever `key` names in a tool's settings.
    pub(super) fn for_setting(key: &str) -> Entry {
        Entry::new(format!("<{key}>")).because("what your settings name")
    }

    pub fn because(self, why: impl Into<String>) -> Entry {
        Entry {
            why: Some(why.into()),
            ..self
        }
    }

    /// The path and its pattern, as a table of results names the entry.
    pub fn label(&self) -> String {
        let above = if self.parents { "<parents>/" } else { "" };
        let glob = String::from_iter(self.glob.iter().map(|glob| format!("/{glob}")));
        format!("{above}{}{glob}", self.path)
    }

    /// The absolute paths that it stands for, with their symlinks not yet followed.
    pub fn paths(&self, target: &Target) -> Result<Vec<String>, PolicyError> {
        if self.parents {
            return Ok(self.in_parents(target));
        }
        let mut paths = match target.expand_leading(&self.path) {
            Ok((value, rest)) if self.list => {
                let values = value.split(':').filter(|value| !value.is_empty());
                Vec::from_iter(values.map(|value| target.anchor(format!("{value}{rest}"))))
            }
            Ok((value, _)) if !self.options.is_empty() => option_paths(&value, &self.options),
            Ok((value, rest)) => vec![target.anchor(value + rest)],
            Err(_) if self.optional => Vec::new(),
            Err(name) => return Err(PolicyError::unset(&self.path, name)),
        };
        // A home that is not here is another machine's, whose files cannot be looked up.
        if self.optional && !self.create && target.is_on_this_machine() {
            // The kernel refuses `..` after a file, as in `${CONDA_EXE}/../../envs`.
            let exists = |path: &String| match path.contains("/..") {
                true => target.follow(path).path.as_path().exists(),
                false => Path::new(path).exists(),
            };
            paths.retain(exists);
        }
        Ok(paths)
    }

    /// A folder above this workspace may have been another run's, which could leave a symlink to
    /// any file there. So only in the home directory, where dotfiles are links, does one count.
    fn in_parents(&self, target: &Target) -> Vec<String> {
        let (workspace, home) = (target.real_workspace(), target.real_home());
        let found = workspace.ancestors().filter_map(|folder| {
            let path = folder.join(&self.path);
            let is_present = target.is_host() && path.as_path().exists();
            (is_present && (folder == home || target.follow(path.as_str()).links.is_empty()))
                .then(|| path.to_string())
        });
        found.collect()
    }

    /// What it covers at `path`, one of its own [`Entry::paths`], and the symlinks on the way.
    pub(super) fn region(
        &self,
        target: &Target,
        path: &str,
        follow_last_link: bool,
    ) -> (Region, Vec<AbsPath>) {
        let followed = if (follow_last_link && self.scope != Scope::Prefix) || self.glob.is_some() {
            target.follow(path)
        } else {
            target.follow_to_link(path)
        };
        // A prefix that ends in a slash means what is below; without the slash it would mean more.
        let below = self.scope == Scope::Prefix && self.glob.is_none() && path.ends_with('/');
        let region = Region {
            path: followed.path,
            glob: self.glob.as_ref().map(Glob::new),
            scope: if below { Scope::Subpath } else { self.scope },
        };
        (region, followed.links)
    }

    pub(super) fn needs_format_2(&self) -> bool {
        self.kept.is_some()
            || self.touch
            || self.optional
            || self.list
            || !self.options.is_empty()
            || self.parents
            || self.follow_links
            || self.only_new
            || self.by_entry
            || self.absent
            || !self.except.is_empty()
    }

    /// What would make this entry name something other than what its writer meant.
    fn problem(&self) -> Option<&'static str> {
        let globs = || self.glob.iter().chain(&self.except);
        let bad_glob = |glob: &String| glob.split('/').any(|name| matches!(name, "" | "." | ".."));
        let is_one_variable = starts_with_variable(&self.path) && self.path.ends_with('}');
        if self.path.is_empty() {
            Some("a path cannot be empty; write \".\" for the workspace")
        } else if self.path.contains('\0') {
            Some("a path cannot hold a NUL character")
        } else if self.path.starts_with('~') && self.path != "~" && !self.path.starts_with("~/") {
            Some("only `~/` names a home directory; write the full path, or start with ./")
        } else if self.path.starts_with('$') && !starts_with_variable(&self.path) {
            Some("write a variable as ${NAME}, the home directory as ~, or start with ./")
        } else if self.only_new && self.glob.as_ref().is_none_or(|glob| glob.contains("**")) {
            Some("`only_new` needs a `glob` without `**`")
        } else if !self.options.is_empty() && (self.list || !is_one_variable) {
            Some(
                "with `options`, the path is one variable, such as \"${NODE_OPTIONS}\", and no `list`",
            )
        } else if self.parents && self.path.starts_with(['/', '~', '$']) {
            Some(
                "with `parents`, the path is a name to look for in each directory, such as \"go.work\"",
            )
        } else if self.path.contains('*') && self.scope == Scope::Subpath {
            Some(
                "`*` in a path is no wildcard; write { path = \"DIRECTORY\", glob = \"PATTERN\" }, or match = \"literal\" for a name with a star",
            )
        } else if globs()
            .any(|glob| glob.contains(['?', '[', '{']) || glob.matches("**").count() > 4)
        {
            Some("a glob knows only `*` and, up to four times, `**/`")
        } else if globs().any(bad_glob) {
            Some("a glob is relative to `path`, with no `.`, `..`, or slash at either end")
        } else {
            None
        }
    }
}

/// The absolute paths that `line` gives to `options`: in the next word, or after `=` or `:`.
fn option_paths(line: &str, options: &[String]) -> Vec<String> {
    let words = shlex::split(line).unwrap_or_default();
    let path_at = |(index, word): (usize, &String)| {
        let value = options
            .iter()
            .find_map(|option| match word.strip_prefix(option)? {
                "" => words.get(index + 1).map(String::as_str),
                rest => rest.strip_prefix(['=', ':']),
            })?;
        // A Java agent's own options follow its path, after `=`.
        let path = value.trim_start_matches("file://").split('=').next()?;
        path.starts_with('/').then(|| path.to_owned())
    };
    words.iter().enumerate().filter_map(path_at).collect()
}

impl<'de> Deserialize<'de> for Entry {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Entry, D::Error> {
        deserializer.deserialize_any(EntryVisitor)
    }
}

impl Serialize for Entry {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Entry::serialize(self, serializer)
    }
}

/// Unlike an untagged enum, a visitor keeps the position and the name of a mistaken key.
struct EntryVisitor;

impl EntryVisitor {
    fn checked<E: de::Error>(entry: Entry) -> Result<Entry, E> {
        entry
            .problem()
            .map_or(Ok(entry), |problem| Err(E::custom(problem)))
    }
}

impl<'de> de::Visitor<'de> for EntryVisitor {
    type Value = Entry;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a path, or a table with a `path` key")
    }

    fn visit_str<E: de::Error>(self, path: &str) -> Result<Entry, E> {
        Self::checked(Entry::new(path))
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Entry, A::Error> {
        Self::checked(Entry::deserialize(de::value::MapAccessDeserializer::new(
            map,
        ))?)
    }
}

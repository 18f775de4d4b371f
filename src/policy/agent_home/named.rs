//! The programs and files that an agent's settings and instructions name.
//!
//! Only the files outside count, and only those that no sandboxed command can write.

use std::collections::{BTreeSet, HashSet};
use std::iter;

use serde_json::Value;

use super::{HomeSection, JsonFile, JsonSection};
use crate::policy::resolve::Resolver;
use crate::policy::{AbsPath, Access, Entry, Glob, Origin};
use crate::text::read_regular_file;

/// In a key of [`JsonSection::programs`] or [`JsonSection::paths`], the level that is the workspace's path.
const WORKSPACE_KEY: &str = "{workspace}";
/// Far more files than anyone's instructions import.
const MAX_IMPORTS: usize = 200;

impl HomeSection {
    /// The entries that stand for whatever its `paths` and `imports` name.
    pub(in crate::policy) fn named_entries(&self) -> impl Iterator<Item = Entry> {
        let keys = BTreeSet::from_iter(self.json.iter().flat_map(|file| &file.paths));
        let imports = self.imports.iter().map(|name| imports_entry(name));
        keys.into_iter()
            .map(|key| Entry::for_setting(key))
            .chain(imports)
    }
}

fn imports_entry(name: &str) -> Entry {
    Entry::new(format!("<imports of {name}>")).because("what your instructions import")
}

impl Resolver<'_> {
    pub(super) fn add_named(&mut self, section: &JsonSection, file: &JsonFile, origin: &Origin) {
        let has_keys = !(section.programs.is_empty() && section.paths.is_empty());
        let from = file.from.as_ref().filter(|_| has_keys);
        // A launch reports a file that cannot be read.
        let text = from.and_then(|from| self.trusted_text(from));
        let Some(document) = text.and_then(|text| file.parse(&text).ok()) else {
            return;
        };
        let workspace = self.resolved.target.real_workspace();
        let values = |key| values_at(&document, key, &workspace);
        for command in
            (section.programs.iter().flat_map(|key| values(key))).filter_map(command_line)
        {
            let programs = self.resolved.target.programs_of(&command);
            self.resolved.other_programs.extend(programs);
        }
        for key in &section.paths {
            for value in values(key).into_iter().filter_map(Value::as_str) {
                // A relative path is left out: it starts at the project or the agent's home, which have their own grants.
                let path = self.resolved.target.expand(value).ok();
                if let Some(path) = path.filter(|path| path.starts_with('/')) {
                    self.grant_named(&Entry::for_setting(key), &path, origin);
                }
            }
        }
    }

    /// Grants what `name` in `home` imports, at any depth. Returns the names in `home` that lead to those files.
    pub(super) fn add_imports(&mut self, name: &str, home: &AbsPath, origin: &Origin) -> Vec<Glob> {
        let mut pending = vec![home.join(name)];
        let mut seen = HashSet::new();
        let mut names = Vec::new();
        while let Some(file) = pending.pop().filter(|_| seen.len() < MAX_IMPORTS) {
            for import in self.imports_of(&file) {
                if seen.insert(import.clone())
                    && self.grant_named(&imports_entry(name), import.as_str(), origin)
                {
                    let first = home.way_to(&import).and_then(|way| way.split('/').next());
                    names.extend(first.map(Glob::new));
                    pending.push(import);
                }
            }
        }
        names
    }

    /// Only Markdown files count. An imported file is not protected, so a run in its own workspace can add imports to it.
    fn imports_of(&self, file: &AbsPath) -> Vec<AbsPath> {
        let target = &self.resolved.target;
        let text = self.trusted_text(file).unwrap_or_default();
        // A backslash keeps a space in a path, so such a space is NUL while the words are split.
        let text = text.replace("\\ ", "\0");
        let written = text
            .split_whitespace()
            .filter_map(|word| Some(word.strip_prefix('@')?.replace('\0', " ")));
        // If `file` is a symlink, some agents look beside the link and others beside its destination.
        let starts = [
            file.join(".."),
            target.follow(file.as_str()).path.join(".."),
        ];
        let paths = written.filter_map(|path| target.expand(&path).ok());
        let paths = paths.flat_map(|path| starts.each_ref().map(|start| start.join(&path)));
        let is_markdown = |path: &AbsPath| {
            let real = target.follow(path.as_str()).path;
            real.name().ends_with(".md") && real.as_path().is_file()
        };
        paths.filter(is_markdown).collect()
    }

    fn trusted_text(&self, file: &AbsPath) -> Option<String> {
        let is_trusted = self.resolved.target.is_host() && !self.is_writable(file.as_str());
        is_trusted.then(|| read_regular_file(file.as_path()))?
    }

    /// Says whether `path` was granted. A credential store is not, nor a path that a sandboxed command can redirect.
    fn grant_named(&mut self, entry: &Entry, path: &str, origin: &Origin) -> bool {
        let real = self.resolved.target.follow(path).path;
        let is_granted =
            real.as_path().exists() && !self.is_writable(path) && !self.is_credential(&real);
        if is_granted {
            self.grant_path(entry, path, Access::Read, origin);
        }
        is_granted
    }
}

/// `key` has a slash between the levels, and `*` for every key or item of one.
fn values_at<'a>(document: &'a Value, key: &str, workspace: &AbsPath) -> Vec<&'a Value> {
    let below = |value: &'a Value, name: &str| match (value, name) {
        (Value::Object(object), "*") => Vec::from_iter(object.values()),
        (Value::Array(items), "*") => Vec::from_iter(items),
        (Value::Array(items), _) => {
            Vec::from_iter(name.parse().ok().and_then(|at: usize| items.get(at)))
        }
        (_, WORKSPACE_KEY) => Vec::from_iter(value.get(workspace.as_str())),
        _ => Vec::from_iter(value.get(name)),
    };
    key.split('/').fold(vec![document], |values, name| {
        let found = values.into_iter().flat_map(|value| below(value, name));
        found.collect()
    })
}

/// A command as a line of text, a list of words, or an MCP server's `command` and `args`.
fn command_line(value: &Value) -> Option<String> {
    let words = match value {
        Value::String(line) => return Some(line.clone()),
        Value::Array(words) => Vec::from_iter(words),
        server => {
            let arguments = server.get("args").and_then(Value::as_array);
            let command = iter::once(server.get("command")?);
            command.chain(arguments.into_iter().flatten()).collect()
        }
    };
    shlex::try_join(words.into_iter().map_while(Value::as_str)).ok()
}

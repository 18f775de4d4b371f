//! Keys that name commands, in JSON files that an agent rewrites all the time.

use serde_json::Value;

use crate::policy::{AbsPath, Access, Resolved, catalogue::CATALOGUE};
use crate::text::read_regular_file;

/// What one key held at launch.
pub struct Setting {
    pub file: AbsPath,
    pub key: String,
    before: Vec<Value>,
}

impl Setting {
    pub fn all_writable(resolved: &Resolved) -> Vec<Setting> {
        let (target, writable) = (&resolved.target, resolved.granted(Access::Write));
        let mut settings = Vec::new();
        for watched in CATALOGUE.watched.iter().chain(&resolved.watched) {
            let files = watched
                .paths
                .iter()
                .filter_map(|path| target.place(path).ok())
                .map(|path| target.follow(&path).path);
            for file in files.filter(|file| writable.holds(file)) {
                settings.push(Setting {
                    before: values(&file, &watched.key),
                    file,
                    key: watched.key.clone(),
                });
            }
        }
        settings
    }

    /// Only a new value counts: a removed one cannot run a command.
    pub fn has_changed(&self) -> bool {
        values(&self.file, &self.key)
            .iter()
            .any(|value| !self.before.contains(value))
    }
}

/// The values under `key` at any depth. Claude Code adds an empty table for each new project.
fn values(file: &AbsPath, key: &str) -> Vec<Value> {
    let document =
        read_regular_file(file.as_path()).and_then(|text| serde_json::from_str(&text).ok());
    let (mut pending, mut found) = (Vec::from_iter(document), Vec::new());
    while let Some(value) = pending.pop() {
        let Value::Object(fields) = value else {
            continue;
        };
        for (name, value) in fields {
            if name != key {
                pending.push(value);
            } else if value.as_object().is_none_or(|table| !table.is_empty()) {
                found.push(value);
            }
        }
    }
    found
}

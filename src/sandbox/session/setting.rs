//! Keys that name commands, in JSON files that an agent rewrites all the time.

use std::fs::File;
use std::io::Read;

use serde::de::IgnoredAny;
use serde_json::Value;

use super::Change;
use crate::policy::{AbsPath, Access, Resolved, catalogue::CATALOGUE};
use crate::state::digest;

/// A bound on what a sandboxed command can make sbgen read. A longer file cannot be checked.
const MAX_BYTES: u64 = 64 << 20;

/// What one key held at launch.
pub struct Setting {
    file: AbsPath,
    key: String,
    before: Result<Vec<Held>, Unreadable>,
}

#[derive(Debug, PartialEq)]
enum Held {
    Value(Value),
    /// JSON that has no [`Value`]: a lone surrogate, a number out of range, or deep nesting.
    Text(String),
}

/// A digest of a file that is not JSON.
#[derive(Debug, PartialEq)]
struct Unreadable(String);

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
                    before: read(&file, &watched.key),
                    file,
                    key: watched.key.clone(),
                });
            }
        }
        settings
    }

    /// Only a new value counts: a removed one cannot run a command.
    pub fn change(self) -> Option<Change> {
        let now = read(&self.file, &self.key);
        let before = self.before.as_deref().unwrap_or_default();
        match &now {
            _ if now == self.before => None,
            Ok(values) if values.iter().all(|value| before.contains(value)) => None,
            Ok(_) => Some(Change::Setting(self.file, self.key)),
            Err(_) => Some(Change::UnreadableSetting(self.file, self.key)),
        }
    }
}

fn read(file: &AbsPath, key: &str) -> Result<Vec<Held>, Unreadable> {
    let mut bytes = Vec::new();
    // Opening a FIFO would wait forever.
    if file.as_path().is_file() {
        let read = File::open(file).and_then(|file| file.take(MAX_BYTES).read_to_end(&mut bytes));
        read.map_err(|error| Unreadable(error.to_string()))?;
    }
    let is_whole = (bytes.len() as u64) < MAX_BYTES;
    let found = is_whole.then(|| values(&String::from_utf8_lossy(&bytes), key));
    found.flatten().ok_or_else(|| Unreadable(digest(&bytes)))
}

/// The values under `key` at any depth, if `text` is JSON. The rest is skipped and not parsed, since
/// skipping accepts all that JavaScript does. Claude Code adds an empty table for each new project.
fn values(text: &str, key: &str) -> Option<Vec<Held>> {
    let (mut rest, mut found) = (text.trim_start_matches('\u{feff}').trim(), Vec::new());
    if !rest.is_empty() {
        serde_json::from_str::<IgnoredAny>(rest).ok()?;
    }
    while let Some(start) = rest.find('"') {
        let (name, after) = split_value(&rest[start..])?;
        rest = after;
        if let Some(after) = after.trim_start().strip_prefix(':')
            && serde_json::from_str::<String>(name).is_ok_and(|name| name == key)
        {
            let (value, after) = split_value(after)?;
            rest = after;
            match serde_json::from_str(value) {
                Ok(Value::Object(table)) if table.is_empty() => {}
                Ok(value) => found.push(Held::Value(value)),
                Err(_) => found.push(Held::Text(value.trim().to_owned())),
            }
        }
    }
    Some(found)
}

/// The JSON value that starts `text`, and what follows it.
fn split_value(text: &str) -> Option<(&str, &str)> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    values.next()?.ok()?;
    text.split_at_checked(values.byte_offset())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_found_in_any_json_that_javascript_reads() {
        let deep = "[".repeat(200) + &"]".repeat(200);
        for odd in [r#""\ud83d""#, "1e999", &deep, r#"{"\ud83d": "\"key\": 2"}"#] {
            let beside = format!(r#"{{"a": {odd}, "b": [{{"k\u0065y" : 1}}], "key": {{}}}}"#);
            assert_eq!(values(&beside, "key"), Some(vec![Held::Value(1.into())]));
            let within = format!(r#"{{"key": {odd}}}"#);
            assert_eq!(
                values(&within, "key"),
                Some(vec![Held::Text(odd.to_owned())])
            );
        }
        assert_eq!(values("{ // a comment\n}", "key"), None);
    }
}

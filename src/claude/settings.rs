//! One settings file: the keys that take effect, and those that are silently dropped.

use std::collections::BTreeMap;
use std::path::{self, Path, PathBuf};

use serde_json::Value;

use super::keys;
use super::schema::{KeySpec, SCHEMA, SECTIONS, Shape};
use super::scope::{Scope, SettingsDirs};
use crate::finding::{Finding, Severity};
use crate::text::{FileError, Source, read_file};

/// Why a settings file could not be read.
#[derive(Debug, thiserror::Error)]
pub enum SettingsError {
    #[error(transparent)]
    File(#[from] FileError),
    /// An excerpt that points at the fault.
    #[error("{0}")]
    Syntax(String),
    #[error("{} does not hold settings: expected a JSON object", .0.display())]
    NotAnObject(PathBuf),
    #[error("{}: excludedCommands is past the limit of {limit} entries; merge some with `*`", file.display())]
    TooManyExclusions { file: PathBuf, limit: usize },
}

#[derive(Debug)]
pub struct Settings {
    /// As the user spelled it.
    pub file: PathBuf,
    /// The absolute directory that the file counts as being in.
    pub dir: PathBuf,
    pub scope: Scope,
    pub json: Value,
    /// The sandbox keys that take effect, by their path in the schema.
    pub effective: BTreeMap<&'static str, Value>,
    /// The keys that do not.
    pub dropped: Vec<Finding>,
}

/// One element of a list of strings or of credentials.
#[derive(Clone, Debug)]
pub struct Item<'a> {
    /// Such as `sandbox.filesystem.allowWrite[2]`.
    pub location: String,
    pub text: &'a str,
    pub json: &'a Value,
}

impl Settings {
    pub fn read(file: &Path, dirs: &SettingsDirs) -> Result<Settings, SettingsError> {
        Settings::parse(file, &read_file(file)?, dirs)
    }

    pub fn parse(file: &Path, text: &str, dirs: &SettingsDirs) -> Result<Settings, SettingsError> {
        // Claude Code leaves empty settings files behind, and takes them for `{}`.
        let text = if text.trim().is_empty() { "{}" } else { text };
        let json: Value = serde_json::from_str(text).map_err(|error| syntax(file, text, &error))?;
        if !json.is_object() {
            return Err(SettingsError::NotAnObject(file.to_owned()));
        }
        let absolute = path::absolute(file).unwrap_or_else(|_| file.to_owned());
        let has = |key: &str| json.get(key).is_some();
        let unwrapped = SECTIONS.into_iter().any(has) && !has("sandbox") && !has("permissions");
        let scope = match dirs.scope_of(&absolute) {
            Scope::Flag if unwrapped => Scope::Runtime,
            scope => scope,
        };
        let dir = match scope {
            Scope::User => dirs.user_dir.clone(),
            _ => absolute.parent().unwrap_or(&absolute).to_owned(),
        };
        let mut settings = Settings {
            file: file.to_owned(),
            dir,
            scope,
            json,
            effective: BTreeMap::new(),
            dropped: Vec::new(),
        };
        (settings.effective, settings.dropped) = keys::classify(&settings, text);
        Ok(settings)
    }

    /// The project that a repository's file belongs to.
    pub fn project(&self) -> Option<&Path> {
        self.dir.parent().filter(|_| self.scope.in_repository())
    }

    /// Where the schema's `key` stands in this file.
    pub fn location(&self, key: &str) -> String {
        match self.scope {
            Scope::Runtime => key.to_owned(),
            _ => format!("sandbox.{key}"),
        }
    }

    pub fn flag(&self, key: &str) -> Option<bool> {
        self.effective.get(key)?.as_bool()
    }

    /// The elements of the sandbox's list `key`, and of the newer lists that join it.
    pub fn items(&self, key: &str) -> Vec<Item<'_>> {
        let mut all = Vec::new();
        for (name, list) in &self.effective {
            let KeySpec { shape, joins, .. } = &SCHEMA.keys[*name];
            let belongs = |item: &Item| match joins.as_deref() {
                None => true,
                Some(_) if *shape == Shape::RequestRules && item.json.is_object() => false,
                Some("filesystem.denyRead") if item.json["access"] == "write" => {
                    key == "filesystem.denyWrite"
                }
                Some(joined) => key == joined,
            };
            if *name == key || joins.is_some() {
                all.extend(
                    items(list, &self.location(name))
                        .into_iter()
                        .filter(belongs),
                );
            }
        }
        all
    }

    /// The elements of the list `permissions.KEY`.
    pub fn permissions(&self, key: &str) -> Vec<Item<'_>> {
        items(
            &self.json["permissions"][key],
            &format!("permissions.{key}"),
        )
    }

    pub fn finding(
        &self,
        severity: Severity,
        code: &'static str,
        location: &str,
        message: impl Into<String>,
        fix: impl Into<String>,
    ) -> Finding {
        Finding {
            code,
            severity,
            file: self.file.display().to_string(),
            location: location.to_owned(),
            message: message.into(),
            fix: fix.into(),
        }
    }
}

fn items<'a>(list: &'a Value, location: &str) -> Vec<Item<'a>> {
    let item = |(index, json): (usize, &'a Value)| {
        let text = [json, &json["path"], &json["name"]]
            .into_iter()
            .find_map(Value::as_str)?;
        let location = format!("{location}[{index}]");
        Some(Item {
            location,
            text,
            json,
        })
    };
    list.as_array()
        .into_iter()
        .flatten()
        .enumerate()
        .filter_map(item)
        .collect()
}

fn syntax(file: &Path, text: &str, error: &serde_json::Error) -> SettingsError {
    let lines_before = text
        .split_inclusive('\n')
        .take(error.line().saturating_sub(1));
    let offset = lines_before.map(str::len).sum::<usize>() + error.column().saturating_sub(1);
    let start = text.floor_char_boundary(offset);
    let source = Source {
        name: &file.to_string_lossy(),
        text,
    };
    let message = format!("not JSON, which allows no comments or trailing commas: {error}");
    SettingsError::Syntax(source.excerpt(start..text.ceil_char_boundary(start + 1), &message))
}

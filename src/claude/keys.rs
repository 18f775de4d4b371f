//! Checks a file's keys against the schema.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::duplicates::repeated_keys;
use super::pattern::with_tilde;
use super::permission::RULE_LISTS;
use super::schema::{FileTrust, KeySpec, Product, SCHEMA, SECTIONS, Shape, last_name};
use super::settings::Settings;
use crate::finding::{Finding, Severity};
use crate::text::nearest;

/// Splits the sandbox keys of `settings`, read from `text`, into those that count and the rest.
pub fn classify(settings: &Settings, text: &str) -> (BTreeMap<&'static str, Value>, Vec<Finding>) {
    let mut walk = Walk {
        settings,
        product: settings.scope.product(),
        effective: BTreeMap::new(),
        dropped: Vec::new(),
    };
    for location in repeated_keys(text) {
        let message = format!("{location} appears twice; only the last one counts");
        walk.report_dropped(
            "duplicate-key",
            &location,
            message,
            "merge the two into one",
        );
    }
    match walk.product {
        Product::Claude => walk.claude_settings(),
        Product::Runtime => {
            walk.section("", &settings.json);
            walk.required_keys();
        }
    }
    (walk.effective, walk.dropped)
}

struct Walk<'a> {
    settings: &'a Settings,
    product: Product,
    effective: BTreeMap<&'static str, Value>,
    dropped: Vec<Finding>,
}

impl Walk<'_> {
    /// Outside the sandbox block, only misplaced or misspelt sandbox and permission keys are reported.
    fn claude_settings(&mut self) {
        let json = &self.settings.json;
        for (name, value) in members(json) {
            if name == "sandbox" {
                self.section("", value);
            } else if name.starts_with("sandbox.") || name.starts_with("permissions.") {
                self.dotted(name, name, value);
            } else {
                self.outside(name, value);
            }
        }
        for (name, value) in members(&json["permissions"]) {
            let location = format!("permissions.{name}");
            match RULE_LISTS
                .iter()
                .find(|list| name.eq_ignore_ascii_case(list))
            {
                Some(list) if list == name => {}
                Some(list) => self.misplaced(&location, &format!("permissions.{list}"), value),
                None => self.outside(&location, value),
            }
        }
    }

    fn outside(&mut self, location: &str, value: &Value) {
        let name = last_name(location);
        let lower = name.to_lowercase();
        if lower == "sandboxing" || strsim::damerau_levenshtein(&lower, "sandbox") <= 1 {
            self.misplaced(location, "sandbox", value);
        } else if location != "permissions"
            && strsim::damerau_levenshtein(&lower, "permissions") <= 1
        {
            self.misplaced(location, "permissions", value);
        } else if RULE_LISTS.contains(&name) {
            self.misplaced(location, &format!("permissions.{name}"), value);
        } else if let Some(correct) = SCHEMA.path_of(name, self.product) {
            self.misplaced(location, &self.settings.location(correct), value);
        }
    }

    /// Walks the sandbox block (`section` is empty) or one of its sections.
    fn section(&mut self, section: &str, object: &Value) {
        if !object.is_object() {
            let location = self.settings.location(section);
            return self.wrong_type(location.trim_end_matches('.'), Shape::Object, object);
        }
        for (name, value) in members(object) {
            let path = match section {
                "" => name.clone(),
                _ => format!("{section}.{name}"),
            };
            let location = self.settings.location(&path);
            if name.contains('.') {
                self.dotted(name, &location, value);
            } else if SECTIONS.contains(&path.as_str()) {
                self.section(&path, value);
            } else if let Some((path, key)) = SCHEMA.keys_of(self.product).find(|key| key.0 == path)
            {
                self.known(path, key, value);
            } else if !name.starts_with(['$', '_', '/']) {
                // Keys such as `$schema`, `_note` and `//` are how people comment JSON.
                self.unknown(&path, value);
            }
        }
    }

    fn known(&mut self, path: &'static str, key: &KeySpec, value: &Value) {
        let location = self.settings.location(path);
        if !key.shape.fits(value, self.product) {
            self.wrong_type(&location, key.shape, value);
        } else if key.needs > self.settings.scope.trust() {
            let since = key
                .since
                .as_ref()
                .map(|version| format!(" (Claude Code {version} or later)"));
            let right = match key.needs {
                FileTrust::Managed => "managed settings",
                _ => "~/.claude/settings.json, a --settings file or managed settings",
            };
            let message = format!("Claude Code ignores {location} in {}", self.settings.scope);
            let fix = format!("move it to {right}{}", since.unwrap_or_default());
            self.report_dropped("wrong-scope", &location, message, fix);
        } else {
            self.effective.insert(path, value.clone());
        }
    }

    fn unknown(&mut self, path: &str, value: &Value) {
        let (name, location) = (last_name(path), self.settings.location(path));
        let invented = SCHEMA.invented.get(path).or(SCHEMA.invented.get(name));
        if let Some(correct) = SCHEMA.path_of(name, self.product) {
            self.misplaced(&location, &self.settings.location(correct), value);
        } else if let Some(meant) = invented {
            let meant = self.settings.location(meant);
            let message = format!("{location} does not exist and is dropped; the key is {meant}");
            self.report_dropped("invented-key", &location, message, patch(&meant, value));
        } else {
            let (message, fix) = self.unknown_key_message_and_fix(path);
            let finding =
                self.settings
                    .finding(Severity::Warning, "unknown-key", &location, message, fix);
            self.dropped.push(finding);
        }
    }

    fn unknown_key_message_and_fix(&self, path: &str) -> (String, String) {
        let location = self.settings.location(path);
        if SCHEMA.keys.contains_key(path) || path == "sandbox" {
            let owner = match self.product {
                Product::Claude => "sandbox-runtime's settings, not Claude Code's",
                Product::Runtime => "Claude Code's settings, not sandbox-runtime's",
            };
            return (
                format!("{location} is a key of {owner}"),
                "remove it".to_owned(),
            );
        }
        let names = SCHEMA
            .keys_of(self.product)
            .map(|(path, _)| last_name(path));
        let meant = nearest(last_name(path), names.chain(SECTIONS));
        let fix = match meant.and_then(|name| SCHEMA.path_of(name, self.product)) {
            Some(correct) => format!("did you mean {}?", self.settings.location(correct)),
            None => "remove it, unless your version documents it".to_owned(),
        };
        let message = format!(
            "{location} is not a known key: it is dropped, unless it is newer than Claude Code 2.1.358"
        );
        (message, fix)
    }

    fn misplaced(&mut self, location: &str, correct: &str, value: &Value) {
        let message = format!("{location} is dropped; it belongs at {correct}");
        self.report_dropped("misplaced-key", location, message, patch(correct, value));
    }

    fn dotted(&mut self, name: &str, location: &str, value: &Value) {
        let last = last_name(name);
        let whole = SCHEMA
            .keys
            .get_key_value(location.trim_start_matches("sandbox."));
        let meant = (whole.map(|(path, _)| path.as_str()))
            .or(SCHEMA.path_of(last, self.product))
            .or(SCHEMA.invented.get(last).map(String::as_str));
        let correct = match meant {
            Some(meant) if !name.starts_with("permissions.") => self.settings.location(meant),
            _ => location.to_owned(),
        };
        let message =
            format!("{name:?} is one key with dots in its name, not a path, and is dropped");
        self.report_dropped("dotted-key", location, message, patch(&correct, value));
    }

    fn wrong_type(&mut self, location: &str, shape: Shape, value: &Value) {
        let message = format!("{location} takes {}, not {value}", shape.description());
        let fix = match (shape, value) {
            _ if shape.fits(&corrected(shape, value), self.product) => patch(location, value),
            (Shape::Object, Value::Bool(_)) if location == "sandbox" => {
                patch("sandbox.enabled", value)
            }
            _ => format!("write {}", shape.description()),
        };
        self.report_dropped("wrong-type", location, message, fix);
    }

    fn required_keys(&mut self) {
        for (path, _) in SCHEMA.keys_of(self.product).filter(|(_, key)| key.required) {
            let pointer = format!("/{}", path.replace('.', "/"));
            if self.settings.json.pointer(&pointer).is_none() {
                let message = format!("sandbox-runtime rejects a file without {path}");
                self.report_dropped("missing-key", path, message, patch(path, &json!([])));
            }
        }
    }

    fn report_dropped(
        &mut self,
        code: &'static str,
        location: &str,
        message: String,
        fix: impl Into<String>,
    ) {
        let finding = self
            .settings
            .finding(Severity::Error, code, location, message, fix);
        self.dropped.push(finding);
    }
}

pub fn members(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flat_map(Map::iter)
}

/// `value` as a key of this shape takes it, where the conversion is obvious.
fn corrected(shape: Shape, value: &Value) -> Value {
    match (shape, value) {
        (Shape::Bool | Shape::Number | Shape::Port, Value::String(text)) => {
            serde_json::from_str(text).unwrap_or_else(|_| value.clone())
        }
        (Shape::Paths | Shape::PathRules, Value::Array(items)) => {
            let item = |one: &Value| match one.as_str() {
                Some(path) if path.starts_with('$') => with_tilde(path).into(),
                _ => one.clone(),
            };
            items.iter().map(item).collect()
        }
        (
            Shape::Strings | Shape::Paths | Shape::PathRules | Shape::RequestRules,
            Value::String(_),
        )
        | (Shape::Ports, Value::Number(_)) => corrected(shape, &json!([value])),
        _ => value.clone(),
    }
}

/// The JSON that puts `value` at the dotted `location`.
pub fn patch(location: &str, value: &Value) -> String {
    let key = SCHEMA.keys.get(location.trim_start_matches("sandbox."));
    let value = key.map_or(value.clone(), |key| corrected(key.shape, value));
    let names: Vec<_> = location
        .split('.')
        .map(|name| format!("{{{}: ", json!(name)))
        .collect();
    format!("write {}{value}{}", names.concat(), "}".repeat(names.len()))
}

//! Writing a policy file that a person will read and edit.

use serde::Serialize;
use toml_edit::ser::{Error, ValueSerializer};
use toml_edit::visit_mut::{self, VisitMut};
use toml_edit::{ArrayOfTables, DocumentMut, InlineTable, Item, Key, Table, Value};

use super::Document;
use crate::text::{printable, printable_json, steers_terminal};

/// The keys whose `false` says something.
const DEFAULT_ON: [&str; 2] = ["route_secrets", "graphql"];

impl Document {
    /// TOML that parses back to this document, under `header` as a comment, a line each.
    pub fn to_toml(&self, header: &[String]) -> String {
        let comment = |line: &String| format!("# {}", printable(line)).trim_end().to_owned() + "\n";
        let mut toml = DocumentMut::from(table(self.fields(Some(self.oldest_format()))));
        EscapeStrings.visit_document_mut(&mut toml);
        String::from_iter(header.iter().map(comment)) + &toml.to_string()
    }

    fn fields(&self, format: Option<u32>) -> InlineTable {
        let section = |os: &Option<Box<Document>>| Some(os.as_ref()?.fields(None).into());
        let fields = [
            ("format", value(format)),
            ("description", value(&self.description)),
            ("extends", value(&self.extends)),
            ("programs", value(&self.programs)),
            ("other_programs", value(&self.other_programs)),
            ("unprotect", value(&self.unprotect)),
            ("ancestors", value(self.ancestors)),
            ("repository", value(self.repository)),
            ("own_loopback", value(self.own_loopback)),
            ("open_urls", value(self.open_urls)),
            ("worktrees", value(&self.worktrees)),
            ("read", value(&self.read)),
            ("write", value(&self.write)),
            ("metadata", value(&self.metadata)),
            ("deny", value(&self.deny)),
            ("deny_write", value(&self.deny_write)),
            ("env", value(&self.env)),
            ("network", value(&self.network)),
            ("rule", value(&self.rule)),
            ("copy", value(&self.copy)),
            ("settings", value(&self.settings)),
            ("home", value(&self.home)),
            ("conditional", value(&self.conditional)),
            ("credentials", value(&self.credentials)),
            ("watched", value(&self.watched)),
            ("protected", value(&self.protected)),
            ("route_secrets", value(self.route_secrets)),
            ("route", value(&self.route)),
            ("secret", value(&self.secret)),
            ("detect", value(&self.detect)),
            ("caches", value(&self.caches)),
            ("temp_caches", value(&self.temp_caches)),
            ("arguments", value(&self.arguments)),
            ("auto", section(&self.auto)),
            ("macos", section(&self.macos)),
            ("linux", section(&self.linux)),
        ];
        InlineTable::from_iter(
            fields
                .into_iter()
                .filter_map(|(key, value)| Some((key, value?))),
        )
    }
}

/// `None` for `None`, which TOML cannot spell.
fn value(field: impl Serialize) -> Option<Value> {
    match field.serialize(ValueSerializer::new()) {
        Err(Error::UnsupportedNone) => None,
        other => Some(other.expect("a field that was read from TOML can be written as TOML")),
    }
}

/// `fields` without those that have their default, and with a header for each table in them.
fn table(fields: InlineTable) -> Table {
    let mut result = Table::new();
    result.set_implicit(true);
    for (key, value) in fields {
        let item = match value {
            Value::Boolean(flag) if !flag.value() && !DEFAULT_ON.contains(&key.as_str()) => {
                continue;
            }
            // An empty `[secret.NAME]` says something.
            Value::InlineTable(secrets) if key == "secret" && !secrets.is_empty() => {
                let mut secrets = table(secrets);
                secrets
                    .iter_mut()
                    .filter_map(|(_, one)| one.as_table_mut())
                    .for_each(|one| one.set_implicit(false));
                Item::Table(secrets)
            }
            // These values are the user's, and have no defaults.
            Value::InlineTable(values) if key == "set" && !values.is_empty() => {
                let values = values.into_iter();
                Table::from_iter(values.map(|(key, value)| (escaped_key(&key), value))).into()
            }
            // A rule's filters read best beside its operations.
            Value::InlineTable(fields) if key != "only" => Item::Table(table(fields)),
            Value::InlineTable(fields) if fields.is_empty() => continue,
            Value::Array(items) if items.iter().all(Value::is_inline_table) => {
                let tables = items.iter().filter_map(Value::as_inline_table).cloned();
                ArrayOfTables::from_iter(tables.map(without_default_scope).map(table)).into()
            }
            other => other.into(),
        };
        result.insert_formatted(&escaped_key(&key), item);
    }
    result
}

fn escaped_key(key: &str) -> Key {
    match key.contains(steers_terminal) {
        true => escaped(key).parse().expect("a JSON string is a TOML key"),
        false => Key::new(key),
    }
}

fn without_default_scope(mut entry: InlineTable) -> InlineTable {
    entry.retain(|key, value| (key, value.as_str()) != ("match", Some("subpath")));
    entry
}

/// Keeps each string on one line, with nothing in it that could steer a terminal.
struct EscapeStrings;

impl VisitMut for EscapeStrings {
    fn visit_value_mut(&mut self, value: &mut Value) {
        match value.as_str().map(escaped) {
            Some(text) => *value = text.parse().expect("a JSON string is a TOML string"),
            None => visit_mut::visit_value_mut(self, value),
        }
    }
}

fn escaped(text: &str) -> String {
    printable_json(&serde_json::Value::from(text).to_string())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::policy::{Entry, builtin};
    use crate::text::Source;

    fn reread(document: &Document, header: &[String]) -> Document {
        let text = document.to_toml(header);
        Document::parse(Source {
            name: "written",
            text: &text,
        })
        .unwrap()
    }

    #[test]
    fn every_template_survives_being_written() {
        for template in builtin::TEMPLATES {
            let mut document = template.document();
            document.format = Some(document.oldest_format());
            assert_eq!(reread(&document, &[]), document, "{}", template.name);
        }
    }

    proptest! {
        #[test]
        fn any_text_stays_text(path in "/[^\0*]*", why in "(?s).*") {
            let read = vec![Entry::new(path).because(why.clone())];
            let mut document = Document { format: Some(1), read, ..Document::default() };
            document.env.set.insert(format!("{why}\u{202e}'\""), why.clone());
            prop_assert!(!document.to_toml(&[]).contains(|c| c != '\n' && steers_terminal(c)));
            prop_assert_eq!(reread(&document, &[why]), document);
        }
    }
}

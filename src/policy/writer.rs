//! Writing a policy file that a person will read and edit.

use std::fmt::Write;

use serde::Serialize;
use toml::{Table, Value};

use super::{Document, Entry, Scope};
use crate::text::{printable, printable_json};

impl Document {
    /// TOML that parses back to this document, under `header` as a comment, a line each.
    pub fn to_toml(&self, header: &[String]) -> String {
        let mut text = String::new();
        for line in header {
            text += format!("# {}", printable(line)).trim_end();
            text.push('\n');
        }
        let _ = writeln!(text, "format = {}", self.oldest_format());
        self.write_section("", &mut text);
        for (name, section) in [("macos", &self.macos), ("linux", &self.linux)] {
            if let Some(section) = section {
                let _ = writeln!(text, "\n[{name}]");
                section.write_section(&format!("{name}."), &mut text);
            }
        }
        text
    }

    fn write_section(&self, prefix: &str, text: &mut String) {
        *text += &pair("description", &self.description);
        *text += &pair("extends", &self.extends);
        *text += &pair("programs", &self.programs);
        *text += &pair("unprotect", &self.unprotect);
        *text += &pair("ancestors", &self.ancestors);
        *text += &pair("repository", &self.repository.then_some(true));
        let lists = [
            ("read", &self.read),
            ("write", &self.write),
            ("metadata", &self.metadata),
            ("deny", &self.deny),
            ("deny_write", &self.deny_write),
        ];
        let mut table = |header: String, body: String| {
            if !body.is_empty() {
                let _ = write!(text, "\n{header}\n{body}");
            }
        };
        for (name, entries) in lists {
            for entry in entries {
                table(format!("[[{prefix}{name}]]"), entry_pairs(entry));
            }
        }
        table(format!("[{prefix}env]"), pairs(&self.env));
        table(format!("[{prefix}network]"), pairs(&self.network));
        let arrays = [
            ("rule", Vec::from_iter(self.rule.iter().map(pairs))),
            ("copy", self.copy.iter().map(pairs).collect()),
            ("settings", self.settings.iter().map(pairs).collect()),
            ("conditional", self.conditional.iter().map(pairs).collect()),
            ("credentials", self.credentials.iter().map(pairs).collect()),
            ("watched", self.watched.iter().map(pairs).collect()),
        ];
        for (name, bodies) in arrays {
            for body in bodies {
                table(format!("[[{prefix}{name}]]"), body);
            }
        }
        for (group, paths) in &self.protected {
            table(format!("[{prefix}protected.{group}]"), pairs(paths));
        }
    }
}

fn entry_pairs(entry: &Entry) -> String {
    [
        pair("path", &entry.path),
        pair("glob", &entry.glob),
        pair(
            "match",
            &Some(entry.scope).filter(|scope| *scope != Scope::Subpath),
        ),
        pair("create", &entry.create.then_some(true)),
        pair("touch", &entry.touch.then_some(true)),
        pair("optional", &entry.optional.then_some(true)),
        pair("list", &entry.list.then_some(true)),
        pair("parents", &entry.parents.then_some(true)),
        pair("follow_links", &entry.follow_links.then_some(true)),
        pair("why", &entry.why),
        pair("tools", &entry.tools),
        pair("evidence", &entry.evidence),
        pair("sources", &entry.sources),
        pair("kept", &entry.kept),
    ]
    .concat()
}

fn pairs(fields: &impl Serialize) -> String {
    let table = Table::try_from(fields).expect("a section is a table");
    table.iter().map(|(key, value)| pair(key, value)).collect()
}

/// One line, or nothing for an absent or empty value.
fn pair(key: &str, value: &impl Serialize) -> String {
    match Value::try_from(value) {
        Err(_) => String::new(),
        Ok(Value::Array(items)) if items.is_empty() => String::new(),
        Ok(Value::Table(fields)) if fields.is_empty() => String::new(),
        Ok(value) => format!("{key} = {}\n", inline(&value)),
    }
}

fn inline(value: &Value) -> String {
    // JSON's strings are TOML's too, and stay on one line.
    let string = |text: &str| printable_json(&serde_json::Value::from(text).to_string());
    match value {
        Value::String(text) => string(text),
        Value::Array(items) => format!(
            "[{}]",
            items.iter().map(inline).collect::<Vec<_>>().join(", ")
        ),
        Value::Table(fields) => {
            let fields = fields
                .iter()
                .map(|(key, value)| format!("{} = {}", string(key), inline(value)));
            format!("{{ {} }}", fields.collect::<Vec<_>>().join(", "))
        }
        other => other.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::policy::builtin;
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
            let document = Document { format: Some(1), read, ..Document::default() };
            prop_assert_eq!(reread(&document, &[why]), document);
        }
    }
}

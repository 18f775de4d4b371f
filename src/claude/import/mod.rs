//! Settings as an sbgen policy. What a policy cannot say is listed, and never approximated by
//! something wider.

mod classes;
mod files;
mod merge;
mod network;
mod place;

use std::fmt;

use super::keys::members;
use super::permission::Rule;
use super::schema::SCHEMA;
use super::scope::Scope;
use super::settings::Settings;
use crate::os::Os;
use crate::policy::{Document, Target};
use merge::{Merged, Setting};

/// A policy, and how it differs from the settings that it came from.
#[derive(Debug, Default)]
pub struct Import {
    pub document: Document,
    /// Settings that are not in the policy.
    pub left_out: Vec<Remark>,
    /// Settings that are, with another meaning.
    pub changed: Vec<Remark>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Remark {
    /// The file, the key and its value.
    subject: String,
    text: String,
}

impl fmt::Display for Remark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.subject, self.text)
    }
}

/// Merges `files` as Claude Code would. Paths in `target`'s workspace and home stay relative.
pub fn import(files: &[Settings], target: &Target) -> Import {
    let mut importer = Importer {
        merged: Merged::new(files),
        target,
        import: Import::default(),
    };
    importer.files();
    importer.network();
    importer.variables();
    importer.switches();
    for settings in files {
        importer.list_unexpressible(settings);
        if settings.scope != Scope::Runtime {
            importer.list_unrelated(settings);
        }
    }
    importer.import.changed.dedup();
    importer.import.left_out.dedup();
    importer.import
}

impl Import {
    /// The policy file, under a comment that says where it came from and what it lacks.
    pub fn to_toml(&self, files: &[Settings]) -> String {
        let mut header = vec!["Imported by `sbgen import` from:".to_owned()];
        header.extend(
            files
                .iter()
                .map(|from| format!("  {} ({})", from.file.display(), from.scope)),
        );
        header.extend(PREAMBLE.lines().map(str::to_owned));
        for (title, remarks) in [
            ("Carried over with a difference:", &self.changed),
            ("Not carried over:", &self.left_out),
        ] {
            if !remarks.is_empty() {
                header.extend([String::new(), title.to_owned()]);
                header.extend(remarks.iter().map(|remark| format!("  {remark}")));
            }
        }
        self.document.to_toml(&header)
    }
}

const PREAMBLE: &str = "
Those settings leave everything readable that they do not deny. This policy leaves nothing
readable that it does not grant, so add a template for each tool (`sbgen templates`).
Its `deny` entries forbid writing too.";

struct Importer<'a> {
    merged: Merged<'a>,
    target: &'a Target,
    import: Import,
}

impl<'a> Importer<'a> {
    /// Settings are carried or listed once: a grant that the merge discards is listed here.
    fn grants(&mut self, settings: Vec<Setting<'a>>) -> Vec<Setting<'a>> {
        let mut kept = Vec::new();
        for setting in settings {
            match self.merged.discards(&setting) {
                Some(reason) => self.leave_out(&setting, reason),
                None => kept.push(setting),
            }
        }
        kept
    }

    fn leave_out(&mut self, subject: &impl fmt::Display, text: impl Into<String>) {
        self.import.left_out.push(remark(subject, text));
    }

    fn change(&mut self, subject: &impl fmt::Display, text: impl Into<String>) {
        self.import.changed.push(remark(subject, text));
    }

    /// The policy's section for a setting that Claude Code obeys only on macOS.
    fn macos_only(&mut self, setting: &Setting) -> &mut Document {
        if self.target.os != Os::Macos {
            self.change(
                setting,
                "it has an effect only on macOS, so it is in the policy's macos section",
            );
        }
        self.import.document.macos.get_or_insert_default()
    }

    fn variables(&mut self) {
        for variable in self.merged.list("credentials.envVars") {
            if variable.text.is_empty() || variable.text.contains(['=', '\0', '*']) {
                self.leave_out(&variable, "it is not the name of a variable");
            } else {
                self.import
                    .document
                    .env
                    .set
                    .insert(variable.text.to_owned(), String::new());
                self.change(&variable, "it is set to the empty string");
            }
        }
    }

    /// The switches that a policy can express.
    fn switches(&mut self) {
        if let Some(setting) = self.switch("enableWeakerNetworkIsolation") {
            self.macos_only(&setting).extends.push("trustd".to_owned());
        }
        if let Some(setting) = self.switch("network.allowLocalBinding") {
            self.local_ports(&setting);
        }
        if self.switch("filesystem.allowGitConfig").is_some() {
            self.import.document.unprotect.push("git-config".to_owned());
        }
    }

    /// The setting that turns `key` on, if the merge leaves it on.
    fn switch(&mut self, key: &'static str) -> Option<Setting<'a>> {
        let mut settings = self.grants(self.merged.switches(key));
        let highest = settings.pop()?;
        for lower in settings.iter().filter(|lower| lower.json != highest.json) {
            self.leave_out(
                lower,
                format!("{} overrides it", highest.from.file.display()),
            );
        }
        Some(highest).filter(|highest| highest.json == true)
    }

    /// A policy gets committed, so an object, which may hold a proxy's password, is not quoted.
    fn list_unexpressible(&mut self, settings: &Settings) {
        for (key, value) in &settings.effective {
            let asks_for_nothing = value.is_null() || *value == false && *key != "enabled";
            let Some(reason) = SCHEMA.keys[*key]
                .left
                .as_ref()
                .filter(|_| !asks_for_nothing)
            else {
                continue;
            };
            let mut subject = subject(settings, &settings.location(key));
            if !value.is_object() {
                subject += &format!(" = {value}");
            }
            self.leave_out(&subject, reason);
        }
        for finding in &settings.dropped {
            let text = format!("{} ({})", finding.message, finding.fix);
            self.leave_out(&subject(settings, &finding.location), text);
        }
    }

    /// What Claude Code's settings say about other things than the sandbox.
    fn list_unrelated(&mut self, settings: &Settings) {
        for list in ["allow", "ask", "deny"] {
            let mut rules = settings.permissions(list);
            rules.retain(|item| Rule::parse(item.text).feeds(list).is_none());
            let rules: Vec<_> = rules.iter().map(|item| shortened(item.text)).collect();
            if !rules.is_empty() {
                let subject = subject(settings, &format!("permissions.{list} {rules:?}"));
                self.leave_out(
                    &subject,
                    "these rules govern Claude Code's tools, not its sandbox",
                );
            }
        }
        let others = other_keys(settings).join(", ");
        if !others.is_empty() {
            let text = "not sandbox settings; Claude Code still reads them";
            self.leave_out(&subject(settings, &others), text);
        }
    }
}

fn subject(settings: &Settings, location: &str) -> String {
    format!("{}: {location}", settings.file.display())
}

/// Claude Code saves approved commands whole, tokens and all, so only a rule's start is quoted.
fn shortened(rule: &str) -> String {
    match rule.match_indices(' ').nth(2) {
        Some((at, _)) => format!("{} …)", &rule[..at]),
        None => rule.to_owned(),
    }
}

fn remark(subject: &impl fmt::Display, text: impl Into<String>) -> Remark {
    Remark {
        subject: subject.to_string(),
        text: text.into(),
    }
}

/// The keys that are neither the sandbox's, nor feed it, nor were already reported as dropped.
fn other_keys(settings: &Settings) -> Vec<String> {
    let keys = |value: &serde_json::Value, prefix: &str| -> Vec<String> {
        members(value)
            .map(|(name, _)| format!("{prefix}{name}"))
            .collect()
    };
    let read = [
        "$schema",
        "sandbox",
        "permissions",
        "permissions.allow",
        "permissions.ask",
        "permissions.deny",
        "permissions.additionalDirectories",
    ];
    let mut others = [
        keys(&settings.json, ""),
        keys(&settings.json["permissions"], "permissions."),
    ]
    .concat();
    others.retain(|key| {
        !read.contains(&key.as_str())
            && settings
                .dropped
                .iter()
                .all(|dropped| dropped.location != *key)
    });
    others
}

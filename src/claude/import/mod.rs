//! Settings as an sbgen policy. A setting that affects protection and that a policy cannot express
//! is listed, and never replaced by a wider grant.

mod classes;
mod files;
mod merge;
mod network;
mod place;

use std::fmt;

use serde_json::Value;

use super::schema::{KeySpec, SCHEMA};
use super::settings::Settings;
use crate::os::Os;
use crate::policy::{Document, Port, Target};
use crate::text::without_credentials;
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
    }
    Import {
        changed: grouped(importer.import.changed),
        left_out: grouped(importer.import.left_out),
        ..importer.import
    }
}

/// One remark for each text, with all of its subjects.
fn grouped(mut remarks: Vec<Remark>) -> Vec<Remark> {
    remarks.dedup();
    remarks.sort_by(|a, b| a.text.cmp(&b.text));
    let group = |same: &[Remark]| {
        let subjects = Vec::from_iter(same.iter().map(|one| one.subject.as_str()));
        remark(&subjects.join("; "), &same[0].text)
    };
    remarks
        .chunk_by(|a, b| a.text == b.text)
        .map(group)
        .collect()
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
    /// The grants that the merge keeps. The others are listed as left out.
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
        for setting in self.grants(self.merged.switches("network.allowLocalPorts")) {
            let ports: Vec<Port> =
                serde_json::from_value(setting.json.clone()).expect("its shape was checked");
            self.macos_only(&setting).network.connect.extend(ports);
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
            let KeySpec { left, joins, .. } = &SCHEMA.keys[*key];
            let has_objects = value.is_object()
                || (value.as_array()).is_some_and(|items| items.iter().any(Value::is_object));
            let is_carried = value.is_null() || *value == false || joins.is_some() && !has_objects;
            let Some(reason) = left.as_ref().filter(|_| !is_carried) else {
                continue;
            };
            let mut subject = subject(settings, &settings.location(key));
            if !has_objects {
                subject += &format!(" = {value}");
            }
            self.leave_out(&subject, reason);
        }
        for finding in &settings.dropped {
            let text = format!("{} ({})", finding.message, finding.fix);
            // A finding quotes the value, which may be the URL of a proxy.
            let text = without_credentials(&text);
            self.leave_out(&subject(settings, &finding.location), text);
        }
    }
}

fn subject(settings: &Settings, location: &str) -> String {
    format!("{}: {location}", settings.file.display())
}

fn remark(subject: &impl fmt::Display, text: impl Into<String>) -> Remark {
    Remark {
        subject: subject.to_string(),
        text: text.into(),
    }
}

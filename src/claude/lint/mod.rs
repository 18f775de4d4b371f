//! Finds settings that have no effect, and settings that weaken the sandbox.

mod commands;
mod network;
mod paths;
mod stores;

use std::path::Path;

use serde_json::json;

use super::keys::patch;
use super::scope::{Scope, SettingsDirs};
use super::settings::{Settings, SettingsError};
use crate::finding::Finding;
use crate::finding::Severity::{self, Note, Warning};

/// Switches that open a way out: the key, how serious that is, what it does, and the fix.
const WEAKENINGS: [(&str, Severity, &str, &str); 5] = [
    (
        "allowAppleEvents",
        Warning,
        "lets commands drive other applications, which run outside the sandbox",
        "remove it",
    ),
    (
        "network.allowAllUnixSockets",
        Warning,
        "opens every socket, such as those of Docker and tmux, which run commands outside the sandbox",
        "on macOS, list the sockets you need in allowUnixSockets; Linux has only this switch",
    ),
    (
        "filesystem.disabled",
        Warning,
        "lifts every file rule, even the protection of settings, hooks and shell start-up files",
        "list what must be writable in filesystem.allowWrite",
    ),
    (
        "allowNewRepositories",
        Note,
        "lets commands write the hooks and configuration of repositories that they make",
        "remove it if you clone outside the sandbox",
    ),
    (
        "enableWeakerNetworkIsolation",
        Note,
        "opens macOS's trust service, which Go programs need for TLS and which can carry data past the proxy",
        "remove it if no Go program such as gh runs sandboxed",
    ),
];

/// The findings in `text`, the content of `file`; with `command`, also whether that is excluded.
pub fn lint(file: &Path, text: &str, command: Option<&str>) -> Result<Vec<Finding>, SettingsError> {
    let dirs = SettingsDirs::of(&std::env::home_dir().unwrap_or_default());
    let settings = Settings::parse(file, text, &dirs)?;
    // The other file is read for context. Its own findings are not reported.
    let sibling = sibling_name(settings.scope)
        .and_then(|name| Settings::read(&settings.dir.join(name), &dirs).ok());
    let project: Vec<_> = [&settings].into_iter().chain(&sibling).collect();

    let mut findings = settings.dropped.clone();
    findings.extend(enablement(&settings, sibling.as_ref()));
    findings.extend(paths::findings(&settings));
    findings.extend(stores::findings(&settings));
    findings.extend(network::findings(&settings));
    findings.extend(commands::findings(&settings, &project)?);
    findings.extend(variables(&settings));
    findings.extend(masks(&settings));
    findings.extend(weakenings(&settings));
    findings.sort_by_key(|finding| finding.severity);
    let mut findings = with_notes_grouped(findings);
    findings.extend(command.map(|command| commands::explanation(&settings, &project, command)));
    Ok(findings)
}

/// Of the notes that have one code and one fix, the first stays, and counts the others.
fn with_notes_grouped(findings: Vec<Finding>) -> Vec<Finding> {
    let mut groups: Vec<(Finding, usize)> = Vec::new();
    for finding in findings {
        let notes = groups.iter_mut().rev();
        let mut notes = notes.take_while(|(first, _)| first.severity == Note);
        match notes.find(|(first, _)| (first.code, &first.fix) == (finding.code, &finding.fix)) {
            Some((_, others)) => *others += 1,
            None => groups.push((finding, 0)),
        }
    }
    let counted = |(mut first, others): (Finding, usize)| {
        if others > 0 {
            first.message += &format!(" (and {others} more like it)");
        }
        first
    };
    groups.into_iter().map(counted).collect()
}

/// A project's two files are read together.
fn sibling_name(scope: Scope) -> Option<&'static str> {
    match scope {
        Scope::Project => Some("settings.local.json"),
        Scope::Local => Some("settings.json"),
        _ => None,
    }
}

/// Whether the block is in force at all.
fn enablement(settings: &Settings, sibling: Option<&Settings>) -> Option<Finding> {
    let configured = settings.effective.keys().any(|key| *key != "enabled");
    let said_elsewhere = sibling.is_some_and(|other| other.flag("enabled") == Some(true));
    let misspelled = settings
        .dropped
        .iter()
        .any(|finding| finding.location.ends_with("enabled"));
    let (code, message) = match (settings.scope, settings.flag("enabled")) {
        (Scope::Runtime, _) | (_, Some(true)) => return None,
        (Scope::Project, Some(false)) => (
            "sandbox-turned-off",
            "sandbox.enabled is false, which also overrides true in the user settings of everyone who opens this project",
        ),
        (_, Some(false)) if configured => (
            "sandbox-not-enabled",
            "sandbox.enabled is false, so nothing else in the block applies",
        ),
        (_, None) if configured && !said_elsewhere && !misspelled => (
            "sandbox-not-enabled",
            "sandbox.enabled is not set and defaults to false, so the block applies only if another settings file enables it",
        ),
        _ => return None,
    };
    let fix = patch("sandbox.enabled", &json!(true));
    Some(settings.finding(Warning, code, "sandbox.enabled", message, fix))
}

fn variables(settings: &Settings) -> Option<Finding> {
    let items = settings.items("credentials.envVars");
    let denied = items.iter().find(|item| item.json["mode"] == "deny")?;
    let message = format!(
        "credentials.envVars with mode deny is documented to remove {}, but a user reports that such variables stay readable",
        denied.text
    );
    let fix = "check it with a dummy value and `printenv` in a session, or start Claude Code without the variable";
    Some(settings.finding(
        Warning,
        "credential-unprotected",
        &denied.location,
        message,
        fix,
    ))
}

fn masks(settings: &Settings) -> impl Iterator<Item = Finding> {
    let items = ["credentials.files", "credentials.envVars"]
        .into_iter()
        .flat_map(|key| settings.items(key));
    items
        .filter(|item| item.json["mode"] == "mask" && settings.scope.in_repository())
        .map(|item| {
            let message = format!(
                "Claude Code ignores mode mask in {}, so {} is not masked",
                settings.scope, item.text
            );
            let fix = "move the entry to ~/.claude/settings.json, or use mode deny";
            settings.finding(Warning, "wrong-scope", &item.location, message, fix)
        })
}

fn weakenings(settings: &Settings) -> impl Iterator<Item = Finding> {
    let set = WEAKENINGS
        .into_iter()
        .filter(|(key, ..)| settings.flag(key) == Some(true));
    set.map(|(key, severity, effect, fix)| {
        let location = settings.location(key);
        settings.finding(
            severity,
            "leads-out",
            &location,
            format!("{location} {effect}"),
            fix,
        )
    })
}

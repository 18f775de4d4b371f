//! Paths, which the sandbox's lists and permission rules spell in two dialects.

use std::collections::HashSet;
use std::path::Path;

use crate::claude::pattern::{has_wildcard, with_tilde, without_tail};
use crate::claude::permission::{PermissionRule, RULE_LISTS};
use crate::claude::scope::Scope;
use crate::claude::settings::{Item, Settings};
use crate::finding::Finding;
use crate::finding::Severity::{Note, Warning};
use crate::policy::catalogue::CATALOGUE;

const LISTS: [&str; 5] = [
    "filesystem.allowWrite",
    "filesystem.denyWrite",
    "filesystem.allowRead",
    "filesystem.denyRead",
    "credentials.files",
];

pub fn findings(settings: &Settings) -> Vec<Finding> {
    let mut findings = Vec::new();
    for key in LISTS {
        for item in settings
            .items(key)
            .iter()
            .filter(|item| item.json["literal"] != true)
        {
            findings.extend(spelling(settings, item).or_else(|| wildcard(settings, key, item)));
        }
    }
    let mut grants = settings.items("filesystem.allowWrite");
    grants.extend(settings.permissions("additionalDirectories"));
    findings.extend(grants.iter().filter_map(|item| write_grant(settings, item)));
    for list in RULE_LISTS {
        let rules = settings.permissions(list);
        let texts = rules.iter().map(|item| item.text).collect();
        findings.extend(rules.iter().filter_map(|item| rule(settings, item, &texts)));
    }
    findings
}

/// `x` of `/x/y`, unless the path starts with `//`.
fn first_name(path: &str) -> Option<&str> {
    path.strip_prefix('/')?
        .split('/')
        .next()
        .filter(|name| !name.is_empty())
}

fn in_root(name: &str) -> bool {
    CATALOGUE.places.in_root.iter().any(|listed| listed == name)
}

fn in_project(settings: &Settings, name: &str) -> bool {
    settings
        .project()
        .is_some_and(|project| project.join(name).exists())
}

fn spelling(settings: &Settings, item: &Item) -> Option<Finding> {
    let path = item.text;
    let meant_relative = |name: &str| {
        let elsewhere = in_root(name) || has_wildcard(name) || Path::new("/").join(name).exists();
        !elsewhere
            && (in_project(settings, name)
                || name.contains('.')
                || without_tail(path).len() == name.len() + 1)
    };
    let (code, message, fix) = if path.trim().is_empty() {
        (
            "path-syntax",
            "an empty path names nothing".to_owned(),
            "remove it".to_owned(),
        )
    } else if path.contains('$') {
        let fix = match with_tilde(path) {
            expanded if expanded.contains('$') => "write the path in full".to_owned(),
            expanded => format!("write {expanded:?}"),
        };
        (
            "path-syntax",
            format!("{path:?}: variables are not documented to expand here"),
            fix,
        )
    } else if path.starts_with('!') {
        let fix = "reopen a path for reading with filesystem.allowRead";
        (
            "path-syntax",
            format!("{path:?}: `!` is not documented to negate here"),
            fix.to_owned(),
        )
    } else if path.contains('{') && path.contains(',') {
        let fix = "write an entry for each alternative";
        (
            "path-syntax",
            format!("{path:?}: braces are taken literally"),
            fix.to_owned(),
        )
    } else if settings.scope == Scope::User && !path.starts_with(['/', '~']) {
        let message =
            format!("in user settings, {path:?} is relative to ~/.claude, not to the project");
        (
            "path-dialect",
            message,
            "start it with ~/ or /, or move it to the project's settings".to_owned(),
        )
    } else if settings.scope.in_repository() && first_name(path).is_some_and(meant_relative) {
        let message = format!(
            "in sandbox lists, {path:?} is absolute (since Claude Code 2.1.78); only in permission rules does it mean the project's"
        );
        (
            "path-dialect",
            message,
            format!(
                "write \".{path}\" for the project's, or \"/{path}\" to mean the absolute path"
            ),
        )
    } else {
        return None;
    };
    Some(settings.finding(Warning, code, &item.location, message, fix))
}

fn wildcard(settings: &Settings, key: &str, item: &Item) -> Option<Finding> {
    let path = item.text;
    let pattern = without_tail(path);
    let (severity, code, message, fix) = if key == "credentials.files" && pattern.contains("**/") {
        let message = format!(
            "a user reports that `**/` patterns such as {path:?} protect nothing in credentials.files"
        );
        (
            Warning,
            "credential-unprotected",
            message,
            "name each file in full, or move the pattern to filesystem.denyRead; then check with a dummy file",
        )
    } else if !has_wildcard(pattern) {
        return None;
    } else if settings.scope == Scope::Runtime && key.contains("deny") && path.ends_with('/') {
        (
            Warning,
            "path-syntax",
            format!("sandbox-runtime rejects {path:?}: a deny pattern may not end in /"),
            "remove the final /",
        )
    } else if key.ends_with("Write") {
        (
            Note,
            "path-platform",
            format!("{path:?} works on macOS only: on Linux, write lists take no wildcards"),
            "for Linux, name the directories",
        )
    } else if first_name(pattern).is_some_and(has_wildcard) {
        (
            Note,
            "path-platform",
            format!(
                "{path:?} covers nothing on Linux, where a pattern must start with a named directory"
            ),
            "for Linux, start it with ~/ or a directory",
        )
    } else {
        return None;
    };
    Some(settings.finding(severity, code, &item.location, message, fix))
}

fn write_grant(settings: &Settings, item: &Item) -> Option<Finding> {
    let text = item.text;
    let path = without_tail(text);
    if let Some(glob) = CATALOGUE.claude_sandbox.protected.find(path) {
        let name = glob.as_str().trim_start_matches("**/");
        let message = format!(
            "{text:?} changes nothing: {name} is always write-protected, and no grant lifts that"
        );
        let fix = "remove it, and make such changes outside the sandbox";
        return Some(settings.finding(
            Warning,
            "grant-without-effect",
            &item.location,
            message,
            fix,
        ));
    }
    let path = Some(with_tilde(path)).filter(|path| !path.is_empty())?;
    let reason = match CATALOGUE.write_escape(&path) {
        Some(reason) => reason.to_owned(),
        None => CATALOGUE
            .write_escape_below(&path)
            .map(|(file, why)| format!("it covers {file}, and {why}"))?,
    };
    let message = format!("writing to {text:?} leads out of the sandbox: {reason}");
    Some(settings.finding(
        Warning,
        "leads-out",
        &item.location,
        message,
        "grant only the cache or data directory that is needed",
    ))
}

fn rule(settings: &Settings, item: &Item, list: &HashSet<&str>) -> Option<Finding> {
    let rule = PermissionRule::parse(item.text);
    let path = rule.argument?;
    if let Some(tool) = rule.governed_by() {
        let equivalent = format!("{tool}({path})");
        let message = format!(
            "{} is accepted and never used: path rules count only on Read and Edit",
            item.text
        );
        let finding = settings.finding(
            Warning,
            "rule-unused",
            &item.location,
            message,
            format!("write {equivalent}"),
        );
        return (!list.contains(&*equivalent)).then_some(finding);
    }
    let name = first_name(path).filter(|_| matches!(rule.tool, "Read" | "Edit"))?;
    if !in_root(name) || in_project(settings, name) {
        return None;
    }
    let base = match settings.scope {
        Scope::Project | Scope::Local => "the project",
        Scope::User => "~/.claude",
        _ => "this file's directory",
    };
    let message = format!(
        "in a permission rule one leading slash is relative to {base}, so {} misses {path}",
        item.text
    );
    Some(settings.finding(
        Warning,
        "path-dialect",
        &item.location,
        message,
        format!("write {}(/{path})", rule.tool),
    ))
}

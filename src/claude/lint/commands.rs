//! `excludedCommands`, and the hooks that can defeat it.

use regex::Regex;
use serde_json::Value;

use crate::claude::exclusion::{Exclusion, explain};
use crate::claude::permission::PermissionRule;
use crate::claude::settings::{Item, Settings, SettingsError};
use crate::claude::shell::why_never_excluded;
use crate::finding::Finding;
use crate::finding::Severity::{Note, Warning};
use crate::policy::catalogue::CATALOGUE;
use crate::text::CommandLine;

const KEY: &str = "excludedCommands";
/// Each entry is matched against every other.
const MAX_EXCLUSIONS: usize = 1000;

/// `project` is `settings` and the file that Claude Code reads with it, if there is one.
pub fn findings(settings: &Settings, project: &[&Settings]) -> Result<Vec<Finding>, SettingsError> {
    let items = settings.items(KEY);
    let all = exclusions(project);
    if all.len() > MAX_EXCLUSIONS {
        let (file, limit) = (settings.file.clone(), MAX_EXCLUSIONS);
        return Err(SettingsError::TooManyExclusions { file, limit });
    }
    let mut findings: Vec<_> = items
        .iter()
        .filter_map(|item| entry(settings, item, &all))
        .collect();
    findings.extend(
        bash_hooks(settings)
            .first()
            .and_then(|location| hook(settings, location, &all)),
    );
    if settings.flag("allowUnsandboxedCommands") == Some(false) && !items.is_empty() {
        let names: Vec<_> = items.iter().map(|item| item.text).collect();
        let message = format!(
            "allowUnsandboxedCommands: false stops only the retry; these still run unsandboxed: {names:?}"
        );
        findings.push(settings.finding(
            Note,
            "leads-out",
            &settings.location(KEY),
            message,
            "remove those that can do without",
        ));
    }
    Ok(findings)
}

pub fn explanation(settings: &Settings, project: &[&Settings], command: &str) -> Finding {
    let explained = explain(command, &exclusions(project));
    let (code, outcome) = match explained.excluded {
        true => ("command-excluded", "runs outside the sandbox"),
        false => ("command-sandboxed", "stays in the sandbox"),
    };
    let mut message = format!("`{command}` {outcome}: {}", explained.reason);
    if project.iter().any(|file| !bash_hooks(file).is_empty()) {
        message += ". A PreToolUse hook may rewrite it first: try the rewritten form too";
    }
    settings.finding(
        Note,
        code,
        &settings.location(KEY),
        message,
        explained.advice,
    )
}

fn exclusions<'a>(project: &[&'a Settings]) -> Vec<Exclusion<'a>> {
    let items = project.iter().flat_map(|settings| settings.items(KEY));
    items.map(|item| Exclusion::new(item.text)).collect()
}

fn entry(settings: &Settings, item: &Item, all: &[Exclusion]) -> Option<Finding> {
    let text = item.text;
    let exclusion = Exclusion::new(text);
    let call = CommandLine::parse(text);
    let with_arguments = format!("{text} *");
    let (code, message, fix) = if let PermissionRule {
        tool: "Bash",
        argument: Some(inside),
    } = PermissionRule::parse(text)
    {
        (
            "exclusion-never-matches",
            "is a permission rule; an exclusion is only what stands inside the brackets".to_owned(),
            format!("write {inside:?}"),
        )
    } else if call.parts.len() != 1 {
        (
            "exclusion-never-matches",
            "is not one command; each part of a call is matched on its own".to_owned(),
            "write an entry for each command".to_owned(),
        )
    } else if let Some(why) = why_never_excluded(&call) {
        (
            "exclusion-never-matches",
            format!("has no effect from Claude Code 2.1.285: a call that {why} stays sandboxed"),
            "remove it".to_owned(),
        )
    } else if let Some(reason) = escape_reason(text) {
        let fix = "remove it, and grant what it needs inside the sandbox";
        (
            "leads-out",
            format!("opens the sandbox wide: {reason}"),
            fix.to_owned(),
        )
    } else if exclusion.is_exact() {
        // An exact match is plausible for a command with arguments, but not for a bare subcommand.
        if text.split(' ').count() > 2
            || text.starts_with("./")
            || all.iter().any(|other| other.matches(&with_arguments))
        {
            return None;
        }
        (
            "exclusion-is-exact",
            format!("has no wildcard, so it matches only `{text}` without further arguments"),
            format!("write {with_arguments:?}"),
        )
    } else {
        return None;
    };
    Some(settings.finding(
        Warning,
        code,
        &item.location,
        format!("{text:?} {message}"),
        fix,
    ))
}

/// Why excluding this command lets sandboxed code run anything outside, if it does.
fn escape_reason(entry: &str) -> Option<&'static str> {
    let program = entry
        .split_whitespace()
        .next()?
        .split([':', '*'])
        .next()?
        .rsplit('/')
        .next()?;
    match program {
        "" => {
            (entry.trim_matches(['*', ' ', ':']).is_empty()).then_some("it matches every command")
        }
        _ => CATALOGUE.escapes.program.of_name(program),
    }
}

/// The locations of the PreToolUse hooks that see Bash calls.
fn bash_hooks(settings: &Settings) -> Vec<String> {
    let sees_bash = |group: &Value| match group["matcher"].as_str() {
        None | Some("" | "*") => true,
        Some(matcher) => Regex::new(matcher).is_ok_and(|matcher| matcher.is_match("Bash")),
    };
    let groups = settings.json["hooks"]["PreToolUse"]
        .as_array()
        .into_iter()
        .flatten();
    let groups = groups.enumerate().filter(|(_, group)| sees_bash(group));
    groups
        .map(|(index, _)| format!("hooks.PreToolUse[{index}]"))
        .collect()
}

fn hook(settings: &Settings, location: &str, all: &[Exclusion]) -> Option<Finding> {
    let wraps = |outer: &Exclusion, inner: &Exclusion| {
        (outer.text.strip_suffix(inner.text)).is_some_and(|wrapper| wrapper.ends_with(' '))
    };
    if all.iter().any(|a| all.iter().any(|b| wraps(a, b))) {
        // A command is listed with and without a wrapper, so the author has allowed for the hook.
        return None;
    }
    // A user's hook also affects the exclusions of projects, whose files are not read here.
    let (severity, example) = match all.first() {
        Some(exclusion) => (Warning, exclusion.text),
        None if settings.scope.in_repository() => return None,
        None => (Note, "gh *"),
    };
    let message = "this PreToolUse hook sees Bash calls; if it rewrites a command, \
                   excludedCommands is matched against the rewritten text";
    let wrapped = format!("WRAPPER {example}");
    let fix =
        format!("if it puts a wrapper in front, list both forms: {example:?} and {wrapped:?}");
    Some(settings.finding(severity, "hook-may-rewrite", location, message, fix))
}

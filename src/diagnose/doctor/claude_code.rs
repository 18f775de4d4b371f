//! Settings of Claude Code that start a second sandbox inside sbgen's.

use std::ffi::OsStr;

use crate::claude::{Scope, Settings, SettingsDirs};
use crate::diagnose::{Check, CheckStatus};
use crate::policy::Target;

const SCRUB: &str = "CLAUDE_CODE_SUBPROCESS_ENV_SCRUB";

/// The settings that apply in the workspace, and a warning for each file that does not load.
pub fn read_settings(target: &Target, dirs: &SettingsDirs) -> (Vec<Settings>, Vec<Check>) {
    let (mut files, mut unreadable) = (Vec::new(), Vec::new());
    let candidates = dirs.files(target.workspace.as_path());
    for file in candidates.iter().filter(|file| file.is_file()) {
        match Settings::read(file, dirs) {
            Ok(settings) => files.push(settings),
            Err(error) => unreadable.push(Check::new(
                "claude code",
                CheckStatus::Warning,
                error.to_string(),
            )),
        }
    }
    (files, unreadable)
}

/// `files` are in the order of their precedence, the highest last.
pub fn inner_sandbox(files: &[Settings]) -> Check {
    let deciding = files
        .iter()
        .rfind(|settings| settings.flag("enabled").is_some());
    let Some(settings) = deciding.filter(|settings| settings.flag("enabled") == Some(true)) else {
        return Check::new("claude code", CheckStatus::Ok, "its own sandbox is off");
    };
    let detail = format!(
        "{} turns on its own sandbox. Sandboxes do not nest, so its commands would fail under `sbgen run`",
        settings.file.display()
    );
    let fix = match settings.scope {
        Scope::Managed => "only an administrator can turn it off; use it in place of sbgen",
        _ => r#"under sbgen, start it as: claude --settings '{"sandbox": {"enabled": false}}'"#,
    };
    Check::new("claude code", CheckStatus::Warning, detail).fix(fix)
}

pub fn scrub(target: &Target, files: &[Settings]) -> Option<Check> {
    let is_on = |value: &str| !matches!(value.trim_matches('"'), "" | "0" | "false" | "null");
    let in_file = files
        .iter()
        .rfind(|settings| !settings.json["env"][SCRUB].is_null());
    let (place, fix) = match in_file {
        Some(settings) if is_on(&settings.json["env"][SCRUB].to_string()) => (
            settings.file.display().to_string(),
            "remove it from `env` there".to_owned(),
        ),
        _ if target
            .env
            .get(OsStr::new(SCRUB))
            .is_some_and(|value| is_on(&value.to_string_lossy())) =>
        {
            ("the environment".to_owned(), format!("unset {SCRUB}"))
        }
        _ => return None,
    };
    let detail = format!(
        "{SCRUB} is set in {place}. On Linux, Claude Code then runs commands under bubblewrap even with its sandbox off, and sandboxes do not nest"
    );
    Some(Check::new("claude code", CheckStatus::Warning, detail).fix(fix))
}

//! `doctor`: whether this host can enforce and measure, and what else would get in the way.

use std::collections::BTreeMap;
use std::ffi::OsStr;

use super::canary::Canary;
use super::check::{Check, Status};
use super::leftovers;
use crate::claude::{Places, Settings};
use crate::policy::builtin::TEMPLATES;
use crate::policy::git::{self, Repository};
use crate::policy::{Resolved, Target};
use crate::render;
use crate::sandbox::session::SessionError;
use crate::sandbox::{Backend, Capability, Coverage, Enforcement, LaunchError, Support};

const SCRUB: &str = "CLAUDE_CODE_SUBPROCESS_ENV_SCRUB";

/// Looks, and changes nothing.
pub fn examine(backend: &dyn Backend, resolved: &Resolved, places: &Places) -> Vec<Check> {
    let target = &resolved.target;
    let mut checks: Vec<_> = backend.inspect().into_iter().map(capability).collect();
    checks.extend(canary(backend, resolved));
    checks.extend(enforcement(backend, resolved));
    checks.extend(
        resolved
            .warnings
            .iter()
            .map(|warning| Check::new("policy", Status::Warning, warning)),
    );
    checks.push(tools(target));

    let mut files = Vec::new();
    for file in places
        .files(target.workspace.as_path())
        .iter()
        .filter(|file| file.is_file())
    {
        match Settings::read(file, places) {
            Ok(settings) => files.push(settings),
            Err(error) => checks.push(Check::new(
                "claude code",
                Status::Warning,
                error.to_string(),
            )),
        }
    }
    checks.push(inner_sandbox(&files));
    checks.extend(scrub(target, &files));
    checks.extend(missing_sockets(resolved, &files));

    checks.extend(leftovers::placeholder(
        &places.managed_dir.join("managed-settings.d"),
        Status::Warning,
    ));
    let workspace = git::real(target.workspace.as_path());
    let mut upwards = workspace
        .iter()
        .flat_map(|start| [start.clone()].into_iter().chain(start.ancestors()));
    checks.extend(
        upwards
            .find_map(|directory| Repository::at(&directory))
            .iter()
            .flat_map(leftovers::checks),
    );
    checks
}

fn capability(found: Capability) -> Check {
    let status = match found.support {
        Support::Full => Status::Ok,
        Support::Weaker => Status::Warning,
        Support::Missing => Status::Problem,
    };
    Check::new(found.name, status, found.detail)
}

fn canary(backend: &dyn Backend, resolved: &Resolved) -> Vec<Check> {
    match Canary::send(backend, resolved) {
        Ok(canary) => vec![
            canary.check(),
            Check::new(
                "nesting",
                Status::Ok,
                "no outer sandbox keeps this one from starting",
            ),
        ],
        Err(SessionError::Launch(nested @ LaunchError::Nested(_))) => {
            vec![
                Check::new("nesting", Status::Problem, nested.to_string())
                    .fix("run sbgen from outside that sandbox"),
            ]
        }
        Err(error) => vec![Check::new("canary", Status::Problem, error.to_string())],
    }
}

/// A count of the rules by how they are enforced, and each reason for less than the kernel.
fn enforcement(backend: &dyn Backend, resolved: &Resolved) -> Vec<Check> {
    let profile = render::render(resolved, render::Options::default()).map_err(SessionError::from);
    let rules = match profile.and_then(|profile| Ok(backend.coverage(&profile)?)) {
        Ok(rules) => rules,
        Err(error) => return vec![Check::new("rules", Status::Problem, error.to_string())],
    };
    let count = |how| rules.iter().filter(|rule| rule.enforcement == how).count();
    let mut detail = format!(
        "{} enforced by the kernel, {} supervised, {} not enforced",
        count(Enforcement::Kernel),
        count(Enforcement::Supervised),
        count(Enforcement::NotEnforced)
    );
    let mut reasons = BTreeMap::<_, usize>::new();
    for Coverage {
        note, enforcement, ..
    } in &rules
    {
        *reasons.entry((enforcement, note)).or_default() += 1;
    }
    for ((how, note), count) in reasons {
        let how = if *how == Enforcement::Supervised {
            "supervised"
        } else {
            "not enforced"
        };
        detail.extend(note.iter().map(|note| format!("\n{count} {how}: {note}")));
    }
    vec![Check::new("rules", Status::Ok, detail)]
}

/// The programs that templates exist for. None is started.
fn tools(target: &Target) -> Check {
    let mut programs: Vec<_> = TEMPLATES
        .iter()
        .filter_map(|template| template.document().programs.into_iter().next())
        .collect();
    programs.sort();
    programs.dedup();
    let path = target.env.get(OsStr::new("PATH"));
    let (found, absent): (Vec<_>, Vec<_>) = programs
        .into_iter()
        .partition(|name| which::which_in(name, path, &target.workspace).is_ok());
    let list = |names: Vec<String>| {
        if names.is_empty() {
            "none".to_owned()
        } else {
            names.join(", ")
        }
    };
    Check::new(
        "tools",
        Status::Ok,
        format!("on PATH: {}\nnot found: {}", list(found), list(absent)),
    )
}

/// `files` are in the order of their precedence, the highest last.
fn inner_sandbox(files: &[Settings]) -> Check {
    let deciding = files
        .iter()
        .rfind(|settings| settings.flag("enabled").is_some());
    let Some(settings) = deciding.filter(|settings| settings.flag("enabled") == Some(true)) else {
        return Check::new("claude code", Status::Ok, "its own sandbox is off");
    };
    let detail = format!(
        "{} turns on its own sandbox. Sandboxes do not nest, so its commands would fail under `sbgen run`",
        settings.file.display()
    );
    let fix = match settings.scope {
        crate::claude::Scope::Managed => {
            "only an administrator can turn it off; use it in place of sbgen"
        }
        _ => r#"under sbgen, start it as: claude --settings '{"sandbox": {"enabled": false}}'"#,
    };
    Check::new("claude code", Status::Warning, detail).fix(fix)
}

fn scrub(target: &Target, files: &[Settings]) -> Option<Check> {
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
    Some(Check::new("claude code", Status::Warning, detail).fix(fix))
}

fn missing_sockets(resolved: &Resolved, files: &[Settings]) -> Vec<Check> {
    let in_policy = resolved
        .network
        .sockets
        .iter()
        .map(|socket| (socket.path.to_string(), "the policy".to_owned()));
    let in_settings = files.iter().flat_map(|settings| {
        let items = settings.items("network.allowUnixSockets").into_iter();
        items.filter_map(|item| {
            Some((
                resolved.target.place(item.text).ok()?,
                settings.file.display().to_string(),
            ))
        })
    });
    let missing = in_policy
        .chain(in_settings)
        .filter(|(path, _)| !std::path::Path::new(path).exists());
    let check = |(path, grantor)| {
        Check::new(
            "sockets",
            Status::Warning,
            format!("{grantor} grants {path}, which does not exist"),
        )
        .fix("start its server; if the socket's name changes, grant its directory")
    };
    missing.map(check).collect()
}

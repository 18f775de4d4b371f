//! `doctor`: whether this host can enforce and measure, and what else would get in the way.

mod claude_code;
mod leftovers;
mod storage;

use std::collections::BTreeMap;
use std::ffi::OsStr;

use super::canary::Canary;
use super::check::{self, Check, CheckStatus};

use crate::claude::{Settings, SettingsDirs};
use crate::enforced::Enforced;
use crate::policy::builtin::TEMPLATES;
use crate::policy::git::Repository;
use crate::policy::{AbsPath, Policy, PolicyError, Resolved, Target};
use crate::sandbox::session::SessionError;
use crate::sandbox::{Backend, Capability, Coverage, Enforcement, LaunchError, Support};

/// Runs every check. It changes nothing on the host.
pub fn examine(
    backend: &dyn Backend,
    policy: &Policy,
    target: &Target,
    dirs: &SettingsDirs,
) -> Result<Vec<Check>, PolicyError> {
    let enforced = Enforced::new(policy, target)?;
    let resolved = enforced.policy();
    let mut checks: Vec<_> = backend.inspect().into_iter().map(capability).collect();
    checks.extend(canary(backend, policy, target));
    checks.push(enforcement(backend, &enforced));
    checks.extend(check::of_policy(resolved));
    checks.push(tools(target));
    checks.push(storage::check(target));

    let (files, unreadable) = claude_code::read_settings(target, dirs);
    checks.extend(unreadable);
    checks.push(claude_code::inner_sandbox(&files));
    checks.extend(claude_code::scrub(target, &files));
    checks.extend(missing_sockets(resolved, &files));

    checks.extend(leftovers::placeholder(
        &dirs.managed_dir.join("managed-settings.d"),
        CheckStatus::Warning,
    ));
    checks.extend(
        enclosing_repository(target)
            .iter()
            .flat_map(leftovers::checks),
    );
    Ok(checks)
}

fn enclosing_repository(target: &Target) -> Option<Repository> {
    let workspace = AbsPath::real(target.workspace.as_path())?;
    let mut upwards = [workspace.clone()].into_iter().chain(workspace.ancestors());
    upwards.find_map(|directory| Repository::at(&directory))
}

fn capability(found: Capability) -> Check {
    let status = match found.support {
        Support::Full => CheckStatus::Ok,
        Support::Weaker => CheckStatus::Warning,
        Support::Missing => CheckStatus::Problem,
    };
    Check::new(found.name, status, found.detail)
}

fn canary(backend: &dyn Backend, policy: &Policy, target: &Target) -> Vec<Check> {
    match Canary::send(backend, policy, target) {
        Ok(canary) => vec![
            canary.check(),
            Check::new(
                "nesting",
                CheckStatus::Ok,
                "no outer sandbox keeps this one from starting",
            ),
        ],
        Err(SessionError::Launch(nested @ LaunchError::Nested(_))) => {
            vec![
                Check::new("nesting", CheckStatus::Problem, nested.to_string())
                    .fix("run sbgen from outside that sandbox"),
            ]
        }
        Err(error) => vec![Check::new(
            "canary",
            CheckStatus::Problem,
            error.to_string(),
        )],
    }
}

/// A count of the rules by how they are enforced, and each reason for less than the kernel.
pub fn enforcement(backend: &dyn Backend, enforced: &Enforced) -> Check {
    let rules = match backend.coverage(enforced.text()) {
        Ok(rules) => rules,
        Err(error) => return Check::new("rules", CheckStatus::Problem, error.to_string()),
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
        detail.extend(note.iter().map(|note| format!("\n{count} {how}: {note}")));
    }
    Check::new("rules", CheckStatus::Ok, detail)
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
        CheckStatus::Ok,
        format!("on PATH: {}\nnot found: {}", list(found), list(absent)),
    )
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
            CheckStatus::Warning,
            format!("{grantor} grants {path}, which does not exist"),
        )
        .fix("start its server; if the socket's name changes, grant its directory")
    };
    missing.map(check).collect()
}

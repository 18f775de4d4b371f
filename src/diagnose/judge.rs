//! From the facts of a run to a verdict. Nothing here looks at the machine.
//!
//! Most commands are denied something that they never miss, so a denial alone convicts no one:
//! it counts when the failure points at it.

use std::fmt;

use serde::Serialize;

use super::places::PLACES;
use super::{Diagnosis, Verdict, pasted, refusal};
use crate::denial::Group;
use crate::sandbox::Exit;
use crate::sandbox::proxy::Failure;

/// How many denials a cause names before it counts the rest.
const NAMED: usize = 3;

/// What one run showed.
#[derive(Clone, Debug)]
pub struct Facts {
    pub exit: Exit,
    /// The command's words, joined.
    pub command: String,
    /// Both streams, as plain text.
    pub output: String,
    pub denials: Vec<Denied>,
    /// Allowed hosts that did not exist or did not answer.
    pub unreachable: Vec<Failure>,
    /// The variables that were kept from the command.
    pub withheld: Vec<String>,
    /// Why denials may be missing.
    pub gap: Option<String>,
}

/// A group of denials, and what can be done about it.
#[derive(Clone, Debug, Serialize)]
pub struct Denied {
    #[serde(flatten)]
    pub group: Group,
    /// The target, with `~` for the home directory and `.` for the workspace.
    #[serde(skip)]
    pub short: String,
    /// The deciding rule, and where it came from.
    pub rule: String,
    /// The verdict if this is what stopped the command.
    #[serde(skip)]
    pub verdict: Verdict,
    /// Why no grant is offered.
    pub objection: Option<String>,
}

#[derive(Debug)]
pub struct Judgement<'a> {
    pub diagnosis: Diagnosis,
    /// The denials that a remedy should lift.
    pub to_grant: Vec<&'a Denied>,
}

pub fn judge(facts: &Facts) -> Judgement<'_> {
    let denials: Vec<_> = facts
        .denials
        .iter()
        .filter(|denied| denied.group.noise.is_none())
        .collect();
    let known = pasted::causes(&facts.output)
        .into_iter()
        .find(|cause| cause.signature.is_some());
    match facts.exit {
        Exit::Code(0) => success(facts, denials, known),
        _ => failure(facts, denials, known),
    }
}

fn success<'a>(facts: &Facts, denials: Vec<&'a Denied>, known: Option<Diagnosis>) -> Judgement<'a> {
    if denials.is_empty() {
        let seen = if facts.gap.is_some() {
            "no denial that matters was recorded"
        } else {
            "it was denied nothing that matters"
        };
        return plain(
            Verdict::NotSandbox,
            format!("The command succeeded in the sandbox, and {seen}."),
            "Nothing to fix under this policy.",
        );
    }
    if let Some(harmless) = known.filter(|known| known.verdict == Verdict::Harmless) {
        return harmless.into();
    }
    let complaints = complaints(&facts.output);
    let noticed = select(&denials, |denied| {
        denied.is_named_in(&complaints) || denied.hides_project_file()
    });
    if !noticed.is_empty() {
        return convict(
            noticed,
            "The command exited with status 0, but its result may be wrong or a pipe hid a failure:",
        );
    }
    let cause = format!(
        "The command succeeded, although {}. A denied read can change an answer without a word.",
        list(&denials)
    );
    plain(Verdict::Harmless, cause, "Nothing, if the result is right.")
}

fn failure<'a>(facts: &Facts, denials: Vec<&'a Denied>, known: Option<Diagnosis>) -> Judgement<'a> {
    let ended = match facts.exit {
        Exit::TimedOut => "The command hung until the time limit".to_owned(),
        exit => format!("The command failed ({exit})"),
    };
    let complaints = complaints(&facts.output);
    // Warnings about optional files are often printed before an unrelated error.
    let warned = known
        .as_ref()
        .is_some_and(|known| known.verdict == Verdict::NotSandbox)
        && complaints.is_empty();
    let named = [&complaints, &facts.output, &facts.command]
        .into_iter()
        .map(|text| select(&denials, |denied| denied.is_named_in(text)));
    if let Some(named) = named
        .take(if warned { 2 } else { 3 })
        .find(|named| !named.is_empty())
    {
        return convict(named, &format!("{ended}:"));
    }
    if let Some(host) = facts.unreachable.first() {
        return plain(
            Verdict::NotSandbox,
            format!("{ended}, and the policy is not why: {host}."),
            "Check the name, and that the server is up.",
        );
    }
    if let Some(name) = facts
        .withheld
        .iter()
        .find(|name| mentions(&facts.output, name))
    {
        let cause = format!(
            "{ended} and names {name}, which the sandbox withholds because it looks like a credential."
        );
        return plain(
            Verdict::Protected,
            cause,
            "Do this step outside the sandbox, or decide that the policy's `env.pass` should list the variable.",
        );
    }
    let deliberate = select(&denials, |denied| !denied.is_routine());
    match known {
        Some(known) if known.verdict == Verdict::NoFix => known.into(),
        Some(known)
            if known.verdict == Verdict::NotSandbox
                && deliberate.iter().all(|denied| denied.is_read()) =>
        {
            own_error(&ended, known, &denials)
        }
        _ if !deliberate.is_empty() => convict(
            deliberate,
            &format!("{ended}. Its output names no denial, but most likely:"),
        ),
        _ if !denials.is_empty() && !complaints.is_empty() => {
            convict(denials, &format!("{ended} on a refusal, and"))
        }
        _ if !denials.is_empty() => suspect(&ended, denials),
        known => undenied(facts, &ended, known, !complaints.is_empty()).into(),
    }
}

fn own_error<'a>(ended: &str, mut known: Diagnosis, denials: &[&Denied]) -> Judgement<'a> {
    let denied = if denials.is_empty() {
        ""
    } else {
        " Its output names none of the denials."
    };
    known.cause = format!("{ended}. {}{denied}", known.cause);
    known.into()
}

/// The command failed and only routine probes were denied.
fn suspect<'a>(ended: &str, denials: Vec<&'a Denied>) -> Judgement<'a> {
    let cause = format!(
        "{ended}. Its output speaks of no refusal; {}, which programs usually survive.",
        list(&denials)
    );
    Judgement {
        diagnosis: Diagnosis::new(
            Verdict::Unknown,
            cause,
            "Deal with the command's own error first.",
        ),
        to_grant: select(&denials, |denied| denied.verdict == Verdict::Sandbox),
    }
}

/// The command failed and no denial was recorded.
fn undenied(facts: &Facts, ended: &str, known: Option<Diagnosis>, complains: bool) -> Diagnosis {
    // A client that ignores the proxy fails for want of a network, which no one records.
    let known = known.filter(|known| facts.gap.is_some() || known.unrecorded);
    match (known, &facts.gap) {
        (Some(known), _) if known.verdict != Verdict::Harmless => known,
        _ if facts.exit == Exit::TimedOut => Diagnosis::new(
            Verdict::Unknown,
            format!(
                "{ended}, and no denial was recorded. It may be slow, a server, or waiting for a terminal."
            ),
            "Raise --timeout, or try it with `sbgen run --log-denials`.",
        ),
        (_, Some(gap)) => Diagnosis::new(
            Verdict::Unknown,
            format!("{ended}. No denial was recorded, but that proves nothing: {gap}."),
            "Run `sbgen doctor`; if you trust the command, compare with a run outside the sandbox.",
        ),
        _ => {
            let mode = if complains {
                " The refusal in its output came from elsewhere, such as a file's owner or mode."
            } else {
                ""
            };
            let cause = format!("{ended}, and the sandbox denied it nothing that matters.{mode}");
            Diagnosis::new(
                Verdict::NotSandbox,
                cause,
                "Deal with the command's own error.",
            )
        }
    }
}

/// The verdict is that of the denial which is hardest to lift.
fn convict<'a>(culprits: Vec<&'a Denied>, opening: &str) -> Judgement<'a> {
    let verdict = culprits
        .iter()
        .map(|denied| denied.verdict)
        .min()
        .unwrap_or(Verdict::Unknown);
    let deciding = select(&culprits, |denied| denied.verdict == verdict);
    let first = deciding[0];
    let cause = format!("{opening} {}. Decided by {}.", list(&deciding), first.rule);
    let objection = first.objection.as_deref().unwrap_or_default();
    let fix = match verdict {
        Verdict::Sandbox => format!("No grant is offered: {objection}."),
        Verdict::NotSandbox => {
            "Give the terminal access in System Settings, under Privacy & Security.".to_owned()
        }
        _ => format!("Do this step outside the sandbox. No grant is offered: {objection}."),
    };
    Judgement {
        diagnosis: Diagnosis::new(verdict, cause, fix),
        to_grant: select(&deciding, |denied| denied.verdict == Verdict::Sandbox),
    }
}

fn plain<'a>(verdict: Verdict, cause: String, fix: &str) -> Judgement<'a> {
    Diagnosis::new(verdict, cause, fix).into()
}

impl From<Diagnosis> for Judgement<'_> {
    fn from(diagnosis: Diagnosis) -> Self {
        Judgement {
            diagnosis,
            to_grant: Vec::new(),
        }
    }
}

fn select<'a>(denials: &[&'a Denied], keep: impl Fn(&Denied) -> bool) -> Vec<&'a Denied> {
    denials
        .iter()
        .copied()
        .filter(|denied| keep(denied))
        .collect()
}

fn list(denials: &[&Denied]) -> String {
    let mut named: Vec<_> = denials
        .iter()
        .take(NAMED)
        .map(ToString::to_string)
        .collect();
    if denials.len() > NAMED {
        named.push(format!("and {} more", denials.len() - NAMED));
    }
    named.join("; ")
}

/// The lines of `output` that say something was refused, and the paths that they are about.
fn complaints(output: &str) -> String {
    let lines: Vec<_> = output.lines().collect();
    let said =
        refusal::find(&lines).flat_map(|refusal| refusal.paths.into_iter().chain([refusal.line]));
    said.collect::<Vec<_>>().join("\n")
}

/// Whether `text` has `name`, and not as part of a longer name.
fn mentions(text: &str, name: &str) -> bool {
    let in_name = |c: char| c.is_alphanumeric() || matches!(c, '_' | '-');
    text.match_indices(name).any(|(at, _)| {
        !text[..at].ends_with(in_name) && !text[at + name.len()..].starts_with(in_name)
    })
}

impl Denied {
    /// Programs print paths as they were given them, so the end of the real path is enough.
    fn is_named_in(&self, text: &str) -> bool {
        let Some(target) = self.group.target.as_deref().filter(|target| *target != "/") else {
            return false;
        };
        let name = target.rsplit('/').next().unwrap_or(target);
        let host = target
            .strip_prefix("remote:")
            .and_then(|endpoint| endpoint.rsplit_once(':'));
        let tail = target
            .rmatch_indices('/')
            .nth(1)
            .map_or(target, |(at, _)| &target[at + 1..]);
        match host {
            Some(("*", port)) => mentions(text, port),
            Some((host, _)) => mentions(text, host),
            None => {
                mentions(text, tail)
                    || mentions(text, &self.short)
                    || (name.contains('.') || self.short.starts_with('.')) && mentions(text, name)
            }
        }
    }

    fn is_read(&self) -> bool {
        self.group.operation.starts_with("file-read")
    }

    fn hides_project_file(&self) -> bool {
        self.is_read() && self.short.starts_with("./")
    }

    /// Whether programs often try this at start-up and carry on.
    fn is_routine(&self) -> bool {
        let operation = self.group.operation.as_str();
        let probes = operation == "file-read-metadata" || PLACES.probed.hold(&self.short);
        // `mkdir -p` looks at each directory on its way, and stops at the first that it may not see.
        let looks = self.is_read() && probes && !self.group.processes.contains("mkdir");
        looks || matches!(operation, "sysctl-read" | "user-preference-read")
    }
}

impl fmt::Display for Denied {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let who = self
            .group
            .processes
            .first()
            .filter(|name| *name != crate::sandbox::proxy::PROCESS);
        write!(
            f,
            "{} was denied {}",
            who.map_or("it", String::as_str),
            self.group
        )
    }
}

#[cfg(test)]
mod tests;

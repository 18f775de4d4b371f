//! What it means that a path was refused, going by the path's text alone.

use std::path::Path;

use super::places::PLACES;
use super::refusal::{Access, Errno};
use super::{Diagnosis, Verdict};
use crate::claude::EXITS;
use crate::os::Os;
use crate::policy::builtin::TEMPLATES;
use crate::policy::sensitive::{self, Classifier, Group, Sensitive};
use crate::policy::{AbsPath, Environment, Target};
use crate::text::shell_word;

/// Stands for the home directory of a machine that may not be this one.
const HOME: &str = "/Users/~";

pub fn classify(path: &str, access: Option<Access>, errno: Errno) -> Diagnosis {
    let path = Refused::new(path, access, errno);
    let kinds = [
        Refused::setuid,
        Refused::credential,
        Refused::protected,
        Refused::system,
        Refused::repository,
        Refused::cache,
        Refused::temporary,
    ];
    kinds
        .iter()
        .find_map(|kind| kind(&path))
        .unwrap_or_else(|| path.ordinary())
}

struct Refused<'a> {
    said: &'a str,
    /// Normalised, with `~` for the home directory; `./x` if it was relative.
    short: String,
    /// Where it would be on `machine`. A relative path is taken to start in the home directory,
    /// so that `.ssh/config` is recognised too.
    absolute: AbsPath,
    machine: Target,
    access: Option<Access>,
    errno: Errno,
}

impl<'a> Refused<'a> {
    fn new(said: &'a str, access: Option<Access>, errno: Errno) -> Refused<'a> {
        let home = AbsPath::from_text(HOME);
        let in_home = below_home(said);
        let absolute = home.join(in_home.as_deref().unwrap_or(said));
        let short = match (&in_home, home.way_to(&absolute)) {
            (Some(_), Some(way)) => format!("~/{way}").trim_end_matches('/').to_owned(),
            _ if said.starts_with('/') => absolute.to_string(),
            _ => format!("./{}", said.trim_start_matches("./")),
        };
        let machine = Target {
            os: Os::Macos,
            workspace: AbsPath::from_text("/workspace"),
            home,
            env: Environment::new(),
        };
        Refused {
            said,
            short,
            absolute,
            machine,
            access,
            errno,
        }
    }

    fn sensitive(&self) -> Option<Sensitive> {
        let classifier = Classifier::new(&self.machine);
        classifier.classify(&self.machine.route(self.absolute.as_str()).path)
    }

    fn setuid(&self) -> Option<Diagnosis> {
        let cause = format!(
            "{} is a setuid program, and those never start in a sandbox.",
            self.said
        );
        let fix = "Run it outside the sandbox. In place of ps or top, try `lsof`.";
        let started = PLACES.is_setuid(self.said) && self.access != Some(Access::Write);
        started.then(|| Diagnosis::new(Verdict::NoFix, cause, fix))
    }

    fn credential(&self) -> Option<Diagnosis> {
        let why = match self.sensitive() {
            Some(Sensitive::Credential(store)) => &store.why,
            _ if PLACES.secrets.hold(&self.short) => "by its name, a file of secrets",
            _ => return None,
        };
        let cause = format!(
            "{} is a credential ({why}), which sandboxes keep closed on purpose.",
            self.said
        );
        Some(Diagnosis::new(
            Verdict::Protected,
            cause,
            "Leave it closed, and do the step that needs it outside the sandbox.",
        ))
    }

    fn protected(&self) -> Option<Diagnosis> {
        // The workspace is unknown, and Claude Code protects nested copies too.
        let inside = |name: &String| {
            self.absolute
                .as_path()
                .ancestors()
                .any(|above| above.ends_with(name))
        };
        let by_name = || {
            sensitive::groups()
                .iter()
                .find(|group| group.project.iter().any(inside))
        };
        let Group { name, why, .. } = match self.sensitive() {
            _ if self.access == Some(Access::Read) => return None,
            Some(Sensitive::Protected(group)) => group,
            _ => by_name()?,
        };
        let cause = format!(
            "{} is write-protected on purpose (group {name}): {why}.",
            self.said
        );
        let diagnosis = Diagnosis::new(
            Verdict::Protected,
            cause,
            "Make this change outside the sandbox.",
        );
        Some(diagnosis.in_claude_code(
            "Where its built-in protection is the cause, allowWrite cannot lift it.",
        ))
    }

    /// Refusals that would have happened without a sandbox.
    fn system(&self) -> Option<Diagnosis> {
        let said = self.said;
        let (verdict, cause) = if PLACES.sealed.hold(&self.short)
            && self.access == Some(Access::Write)
        {
            (
                Verdict::NotSandbox,
                format!(
                    "{said} belongs to the system, which refuses this write with or without a sandbox."
                ),
            )
        } else if self.errno == Errno::Denied
            && self.is_on_a_mac()
            && self.template().or(self.cache_entry()).is_none()
        {
            (
                Verdict::Unknown,
                format!(
                    "{said} was refused with \"Permission denied\". On macOS that points at the file's owner or mode: Seatbelt says \"Operation not permitted\"."
                ),
            )
        } else if self.errno == Errno::Denied
            && !self.short.starts_with('~')
            && !PLACES.temporary.hold(&self.short)
        {
            (
                Verdict::Unknown,
                format!(
                    "{said} was refused with \"Permission denied\", which is Landlock's answer, but more often means the file's owner or mode."
                ),
            )
        } else {
            return None;
        };
        Some(Diagnosis::new(
            verdict,
            cause,
            format!(
                "Look at `ls -ld {}`; `sbgen why -- COMMAND` measures it.",
                word(&self.short)
            ),
        ))
    }

    fn repository(&self) -> Option<Diagnosis> {
        let (top, _) = self.short.split_once("/.git/")?;
        let cause = format!(
            "git could not use {}: that repository is outside the writable paths.",
            self.said
        );
        Some(granting(cause, Access::Write, top))
    }

    fn cache(&self) -> Option<Diagnosis> {
        let (template, entry) = (self.template(), self.cache_entry());
        let variable = PLACES
            .variable_for(&self.short, "$PWD/.cache")
            .filter(|_| self.access != Some(Access::Read));
        template
            .or(entry)
            .map(drop)
            .or(variable.as_ref().map(drop))?;
        let cause = format!(
            "{} is a tool's cache or state, outside the writable paths.",
            self.said
        );
        let mut diagnosis = granting(cause, Access::Write, entry.unwrap_or(self.directory()));
        if let Some(template) = template {
            diagnosis.fix = format!("Add `--template {template}`.");
        } else if let Some((name, value)) = variable {
            diagnosis.fix = format!(
                "Try `--env {name}={value}`, which needs no grant. Otherwise: {}",
                diagnosis.fix
            );
        }
        Some(diagnosis)
    }

    fn temporary(&self) -> Option<Diagnosis> {
        let cause = format!(
            "{} is in a shared temp directory; a sandbox opens only the one in TMPDIR.",
            self.said
        );
        let fix = "Have the program use $TMPDIR. If it cannot, add `--write` for its own directory there, not for all of /tmp.";
        PLACES
            .temporary
            .hold(&self.short)
            .then(|| Diagnosis::new(Verdict::Sandbox, cause, fix))
    }

    fn ordinary(&self) -> Diagnosis {
        let (said, short) = (self.said, self.short.as_str());
        let mut cause =
            format!("{said} is outside what the sandbox grants, or under one of its deny rules.");
        if PLACES.private.hold(short) {
            cause += " macOS also guards this folder: check the terminal's access in Privacy & Security.";
        } else if short.starts_with('.') {
            cause += " The path is relative, so check the working directory too.";
        }
        let encloses_more = self.sensitive().is_none()
            && Classifier::new(&self.machine)
                .touched_by(&self.absolute)
                .next()
                .is_some();
        let way_out = EXITS
            .write
            .reason(short)
            .filter(|_| self.access != Some(Access::Read));
        match (way_out, self.access) {
            (Some(reason), Some(_)) => Diagnosis::new(
                Verdict::Protected,
                format!("{said} is not writable on purpose: {reason}."),
                "Make this change outside the sandbox.",
            ),
            _ if encloses_more => Diagnosis::new(
                Verdict::Sandbox,
                cause,
                "Grant the one thing that is needed in it: the whole holds credentials or protected files.",
            ),
            (_, Some(access)) => granting(cause, access, short),
            (Some(_), None) => granting(cause, Access::Read, short),
            (None, None) => {
                let mut diagnosis = granting(cause, Access::Read, short);
                diagnosis.fix = format!(
                    "Add `--read {0}`, or `--write {0}` if it was being written.",
                    word(short)
                );
                diagnosis.in_claude_code(format!("Add {short:?} to sandbox.filesystem.allowWrite, or look for the deny that covers it."))
            }
        }
    }

    fn is_on_a_mac(&self) -> bool {
        [
            "/Users/",
            "/Library/",
            "/private/",
            "/Applications/",
            "/opt/homebrew/",
        ]
        .iter()
        .any(|start| self.said.starts_with(start))
    }

    fn cache_entry(&self) -> Option<&str> {
        PLACES.caches.entry_above(&self.short)
    }

    /// The path's directory, unless granting that would be too much.
    fn directory(&self) -> &str {
        let parent = Path::new(&self.short).parent().and_then(Path::to_str);
        parent
            .filter(|parent| parent.contains('/') && EXITS.write.reason(parent).is_none())
            .unwrap_or(&self.short)
    }

    /// The template that makes this path writable.
    fn template(&self) -> Option<&'static str> {
        let grants = |entry: &crate::policy::Entry| {
            let granted = self
                .machine
                .place(&entry.path)
                .ok()
                .filter(|_| self.short.starts_with('~'));
            granted.is_some_and(|path| AbsPath::from_text(&path).contains(&self.absolute))
        };
        let writes = |template: &&crate::policy::builtin::Template| {
            let document = template.document();
            [Os::Macos, Os::Linux]
                .into_iter()
                .flat_map(|os| document.sections(os))
                .flat_map(|section| &section.write)
                .any(grants)
        };
        TEMPLATES.iter().find(writes).map(|template| template.name)
    }
}

/// The rest of a path that starts in someone's home directory.
fn below_home(path: &str) -> Option<String> {
    let own = std::env::home_dir().filter(|home| home.parent().is_some());
    let rest = [Path::new("~"), Path::new("/root")]
        .into_iter()
        .chain(own.as_deref())
        .find_map(|home| Path::new(path).strip_prefix(home).ok());
    let of_anyone = || {
        let user = ["/Users/", "/home/"]
            .iter()
            .find_map(|homes| path.strip_prefix(homes))?;
        Some(user.split_once('/').unwrap_or_default().1.to_owned())
    };
    rest.map(|rest| rest.to_string_lossy().into_owned())
        .or_else(of_anyone)
}

fn granting(cause: String, access: Access, path: &str) -> Diagnosis {
    let (flag, claude_code) = match access {
        Access::Read => (
            "read",
            "Look for the sandbox.filesystem.denyRead entry or Read() deny rule that covers it."
                .to_owned(),
        ),
        Access::Write => (
            "write",
            format!("Add {path:?} to sandbox.filesystem.allowWrite."),
        ),
    };
    Diagnosis::new(
        Verdict::Sandbox,
        cause,
        format!("Add `--{flag} {}`.", word(path)),
    )
    .in_claude_code(claude_code)
}

/// Quoted for a shell, which expands `~` only outside the quotes.
fn word(path: &str) -> String {
    match path.strip_prefix("~/") {
        Some(rest) => format!("~/{}", shell_word(rest)),
        None => shell_word(path).into_owned(),
    }
}

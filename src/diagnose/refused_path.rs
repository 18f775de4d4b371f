//! What it means that a path was refused, going by the path's text alone.

use std::path::Path;

use super::error_text::{Access, Errno};
use super::{Diagnosis, WhyVerdict};
use crate::os::Os;
use crate::policy::builtin::{TEMPLATES, Template};
use crate::policy::catalogue::{CATALOGUE, Classifier, Group, Sensitive};
use crate::policy::{self, AbsPath, Document, Entry, Environment, Target};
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
        Refused::way_out,
        Refused::in_workspace,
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
        let short = match (&in_home, absolute.spelled_from(&home, "~")) {
            (Some(_), Some(short)) => short,
            _ if said.starts_with('/') => absolute.to_string(),
            _ => format!("./{}", said.trim_start_matches("./")),
        };
        let machine = Target {
            other_home: None,
            links: Default::default(),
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
        classifier.classify(&self.machine.follow(self.absolute.as_str()).path)
    }

    fn setuid(&self) -> Option<Diagnosis> {
        let cause = format!(
            "{} is a setuid program, and those never start in a sandbox.",
            self.said
        );
        let started = CATALOGUE.places.is_setuid(self.said) && !self.is_written();
        started.then(|| Diagnosis::of_setuid(cause))
    }

    fn credential(&self) -> Option<Diagnosis> {
        let why = match self.sensitive() {
            Some(Sensitive::Credential(store)) => &store.why,
            _ if CATALOGUE.secrets.file.of_path(&self.short).is_some() => {
                "by its name, a file of secrets"
            }
            _ => return None,
        };
        let cause = format!(
            "{} is a credential ({why}), which sandboxes keep closed on purpose.",
            self.said
        );
        Some(Diagnosis::new(
            WhyVerdict::Protected,
            cause,
            "Leave it closed, and do the step that needs it outside the sandbox.",
        ))
    }

    fn protected(&self) -> Option<Diagnosis> {
        // The workspace is unknown, and Claude Code protects nested copies too. At the top of
        // the home directory, names such as `.cargo` mean something else.
        let places = || Path::new(&self.short).ancestors();
        let inside = |name: &String| {
            places().any(|at| at.ends_with(name) && at != Path::new("~").join(name))
        };
        let by_name = || {
            CATALOGUE
                .groups
                .iter()
                .find(|group| group.paths.project.iter().any(inside))
        };
        let Group { name, why, .. } = match self.sensitive() {
            _ if self.is_read() => return None,
            Some(Sensitive::Protected(group)) => group,
            _ => by_name()?,
        };
        let cause = format!(
            "{} is write-protected on purpose (group {name}): {why}.",
            self.said
        );
        let diagnosis = Diagnosis::of_protected_write(cause);
        Some(diagnosis.in_claude_code(
            "Where its built-in protection is the cause, allowWrite cannot lift it.",
        ))
    }

    /// Refusals that may well have happened without a sandbox.
    fn system(&self) -> Option<Diagnosis> {
        let denied = self.errno == Errno::Denied && self.cache().is_none();
        let is_users = self.short.starts_with('~') || CATALOGUE.places.temporary.hold(&self.short);
        let (verdict, why) = if CATALOGUE.places.sealed.hold(&self.short) && self.is_written() {
            (
                WhyVerdict::NotSandbox,
                "belongs to the system, which refuses this write with or without a sandbox",
            )
        } else if denied && self.is_on_a_mac() {
            (
                WhyVerdict::Unknown,
                "got \"Permission denied\", which points at its owner or mode: Seatbelt says \"Operation not permitted\"",
            )
        } else if denied && !is_users {
            (
                WhyVerdict::Unknown,
                "got \"Permission denied\", which is Landlock's answer, but more often means its owner or mode",
            )
        } else {
            return None;
        };
        let fix = format!(
            "Look at `ls -ld {}`; `sbgen why -- COMMAND` measures it.",
            word(&self.short)
        );
        Some(Diagnosis::new(
            verdict,
            format!("{} {why}.", self.said),
            fix,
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
        let (template, entry) = (self.template(), CATALOGUE.places.cache_above(&self.short));
        let variable = CATALOGUE
            .redirect(&self.short, "\"$PWD\"/.cache")
            .filter(|_| !self.is_read());
        if template.is_none() && entry.is_none() && variable.is_none() {
            return None;
        }
        let cause = format!(
            "{} is a tool's cache, state or settings, which the sandbox does not grant.",
            self.said
        );
        let access = self.access.unwrap_or(Access::Write);
        let mut diagnosis = granting(cause, access, entry.unwrap_or(self.directory()));
        if let Some(template) = template {
            diagnosis.fix = format!("Add `--template {template}`.");
        } else if let Some((name, value)) = variable {
            let instead = format!("Try `--env {name}={value}`, which grants nothing. Otherwise: ");
            diagnosis.fix.insert_str(0, &instead);
        }
        Some(diagnosis)
    }

    /// The workspace is writable, so no grant would help.
    fn in_workspace(&self) -> Option<Diagnosis> {
        let cause = format!(
            "{} is relative: a deny rule covers it, or the command ran outside the workspace.",
            self.said
        );
        let fix = format!(
            "Check the working directory; `sbgen check write {}` names the rule.",
            word(&self.short)
        );
        let rules = "Look for a denyRead or denyWrite entry, or a Read() or Edit() deny rule, that covers it.";
        let inside = self.short.starts_with("./") && !self.short.starts_with("./..");
        inside.then(|| Diagnosis::new(WhyVerdict::Sandbox, cause, fix).in_claude_code(rules))
    }

    fn temporary(&self) -> Option<Diagnosis> {
        let cause = format!(
            "{} is in a shared temp directory; a sandbox opens only the one in TMPDIR.",
            self.said
        );
        let fix = "Have the program use $TMPDIR. If it cannot, add `--write` for its own directory there, not for all of /tmp.";
        CATALOGUE
            .places
            .temporary
            .hold(&self.short)
            .then(|| Diagnosis::new(WhyVerdict::Sandbox, cause, fix))
    }

    fn way_out(&self) -> Option<Diagnosis> {
        let reason = CATALOGUE
            .write_escape(&self.short)
            .filter(|_| self.is_written())?;
        let cause = format!("{} is not writable on purpose: {reason}.", self.said);
        Some(Diagnosis::of_protected_write(cause))
    }

    fn ordinary(&self) -> Diagnosis {
        let (said, short) = (self.said, self.short.as_str());
        let mut cause = format!("{said} is outside what the sandbox grants, or under a deny rule.");
        if CATALOGUE.places.private.hold(short) {
            cause += " macOS also guards this folder: check the terminal's access in Privacy & Security.";
        }
        let classifier = Classifier::new(&self.machine);
        if self.sensitive().is_none() && classifier.touched_by(&self.absolute).next().is_some() {
            let fix = "Grant the one thing that is needed in it: the whole holds credentials or protected files.";
            return Diagnosis::new(WhyVerdict::Sandbox, cause, fix);
        }
        if self.access.is_some() || CATALOGUE.write_escape(short).is_some() {
            return granting(cause, self.access.unwrap_or(Access::Read), short);
        }
        let fix = format!(
            "Add `--read {0}`, or `--write {0}` if it was being written.",
            word(short)
        );
        Diagnosis {
            fix,
            ..granting(cause, Access::Write, short)
        }
    }

    fn is_read(&self) -> bool {
        self.access == Some(Access::Read)
    }

    fn is_written(&self) -> bool {
        self.access == Some(Access::Write)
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

    /// The path's directory, unless granting that would be too much.
    fn directory(&self) -> &str {
        let parent = Path::new(&self.short).parent().and_then(Path::to_str);
        parent
            .filter(|parent| parent.contains('/') && CATALOGUE.write_escape(parent).is_none())
            .unwrap_or(&self.short)
    }

    /// The tool's template that grants this path. An agent's brings hosts and logins along.
    fn template(&self) -> Option<&'static str> {
        let holds = |entry: &Entry| {
            let granted = self
                .machine
                .place(&entry.path)
                .ok()
                .filter(|_| entry.glob.is_none() && !entry.parents);
            granted.is_some_and(|path| AbsPath::from_text(&path).contains(&self.absolute))
        };
        let grants = |part: &Document| {
            let is_enough = |access| access == policy::Access::Write || !self.is_written();
            (part.granted().iter()).any(|(access, entry)| is_enough(*access) && holds(entry))
        };
        let fits = |template: &&Template| {
            let whole = template.document();
            let mut parts = [Os::Macos, Os::Linux]
                .into_iter()
                .flat_map(|os| whole.sections(os));
            whole.network.domains.is_empty() && parts.any(grants)
        };
        let found = TEMPLATES
            .iter()
            .filter(|_| self.short.starts_with('~'))
            .find(fits);
        found.map(|template| template.name)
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
        WhyVerdict::Sandbox,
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

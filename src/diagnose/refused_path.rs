//! A path that an error text names, put to the advisor as the denial that it most likely was.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::path::Path;

use super::error_text::{Errno, RefusalLine};
use super::{Diagnosis, WhyVerdict, advice, remedy};
use crate::denial::{DeniedBy, Group, Resource};
use crate::learn::{Advisor, Refusal};
use crate::os::Os;
use crate::policy::catalogue::CATALOGUE;
use crate::policy::{AbsPath, Access, Environment, Policy, Target};
use crate::sandbox::session::SessionError;
use crate::sbpl::Operation;
use crate::text::{code_span, shell_word};

/// Only macOS has these at its root.
const MAC_ROOTS: [&str; 5] = [
    "/Users",
    "/Library",
    "/private",
    "/Applications",
    "/opt/homebrew",
];

/// The machine that a text came from, as far as the text shows it, under the default policy.
pub struct TextSource {
    home: AbsPath,
    /// The text names the home directory of the user who asks, so it is from this machine.
    is_this_user: bool,
    advisors: HashMap<Os, Advisor>,
}

impl TextSource {
    /// The home directory is the first that one of `paths` lies in, or else the user's own.
    pub fn new<'a>(paths: impl Iterator<Item = &'a str>) -> TextSource {
        let own = std::env::home_dir().filter(|home| home.parent().is_some());
        let own = own.map(|home| AbsPath::from_text(&home.to_string_lossy()));
        let home_of = |path: AbsPath| {
            (own.clone().filter(|own| own.contains(&path))).or(path.enclosing_home())
        };
        let absolute = paths.filter(|path| path.starts_with('/'));
        let named = absolute.map(AbsPath::from_text).find_map(home_of);
        TextSource {
            is_this_user: named.is_some() && named == own,
            home: named.or(own).unwrap_or(AbsPath::from_text("/root")),
            advisors: HashMap::new(),
        }
    }

    /// What it means that `line` was refused the path `said`.
    pub fn diagnose(&mut self, said: &str, line: &RefusalLine) -> Diagnosis {
        if CATALOGUE.places.is_setuid(said) && line.access != Some(Access::Write) {
            let cause = format!("{said} is a setuid program, and those never start in a sandbox.");
            return Diagnosis::of_setuid(cause);
        }
        let is_on_a_mac = MAC_ROOTS
            .iter()
            .any(|root| Path::new(said).starts_with(root));
        let os = match line.errno {
            _ if is_on_a_mac => Os::Macos,
            _ if self.is_this_user => Os::HOST,
            Errno::NotPermitted if !Path::new(said).starts_with("/home") => Os::Macos,
            _ => Os::Linux,
        };
        // A relative path is taken to start in the home directory, so that `.ssh/config` is known.
        let in_home = Path::new(said)
            .strip_prefix("~")
            .ok()
            .and_then(Path::to_str);
        let is_relative = in_home.is_none() && !said.starts_with('/');
        let written = self.home.join(in_home.unwrap_or(said));
        let short = match is_relative {
            true => format!("./{}", said.trim_start_matches("./")),
            false => written.with_tilde(Some(&self.home)),
        };
        let advisor = match self.advisor(os) {
            Ok(advisor) => advisor,
            Err(error) => {
                let cause = format!("{said} was refused, and no fix can be derived: {error}.");
                return Diagnosis::new(WhyVerdict::Unknown, cause, super::why_text::MEASURE);
            }
        };
        let path = advisor.target().follow(written.as_str()).path;
        if line.makes_directory() {
            advisor.note_directories(&[path.to_string()].into());
        }
        let refused = RefusedPath {
            said,
            short,
            path,
            is_relative,
            line,
            advisor,
        };
        (refused.socket())
            .or_else(|| refused.on_purpose())
            .or_else(|| refused.by_the_system(is_on_a_mac))
            .or_else(|| refused.in_workspace())
            .unwrap_or_else(|| refused.not_granted())
    }

    fn advisor(&mut self, os: Os) -> Result<&mut Advisor, SessionError> {
        Ok(match self.advisors.entry(os) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                // The workspace is unknown, so this one holds no path of the text.
                let (home, workspace) = (self.home.as_path(), self.home.join("<workspace>"));
                let target = Target::with_env(os, home, workspace.as_path(), Environment::new())?;
                new.insert(Advisor::new(&Policy::default(), &target)?)
            }
        })
    }
}

struct RefusedPath<'a> {
    said: &'a str,
    /// Normalised, with `~` for the home directory; `./x` if it was relative.
    short: String,
    path: AbsPath,
    is_relative: bool,
    line: &'a RefusalLine<'a>,
    advisor: &'a Advisor,
}

impl RefusedPath<'_> {
    fn denial(&self, access: Access) -> Group {
        let exists = self.advisor.target().is_host() && self.path.as_path().exists();
        let operation = match access {
            Access::Write if self.line.removes() => Operation::FILE_WRITE_UNLINK,
            Access::Write if exists => Operation::FILE_WRITE_DATA,
            Access::Write => Operation::FILE_WRITE_CREATE,
            _ => Operation::FILE_READ_DATA,
        };
        Group {
            operation: operation.into(),
            target: Some(Resource::Path(self.path.to_string())),
            protocol: None,
            origin: DeniedBy::Profile,
            count: 1,
            processes: Default::default(),
            noise: None,
        }
    }

    /// No grant on files opens a socket.
    fn socket(&self) -> Option<Diagnosis> {
        if !self.line.connects() || self.is_relative || self.line.errno != Errno::NotPermitted {
            return None;
        }
        let denial = Group {
            operation: Operation::NETWORK_OUTBOUND.into(),
            ..self.denial(Access::Read)
        };
        let cause = format!(
            "The connection to the Unix socket {} was refused.",
            self.said
        );
        Some(match self.advisor.advise(&denial) {
            Ok(need) => Diagnosis::new(
                WhyVerdict::Sandbox,
                cause,
                format!("Add {}.", need.in_words()),
            )
            .in_claude_code("Add its directory to sandbox.network.allowUnixSockets."),
            Err(refusal) => {
                let fix = advice::without_grant(&refusal, &denial, self.advisor);
                Diagnosis::new(advice::verdict(&refusal), cause, fix)
            }
        })
    }

    /// Credentials, protected files, and writes that lead out of a sandbox.
    fn on_purpose(&self) -> Option<Diagnosis> {
        let (said, access) = (self.said, self.line.access);
        let denial = self.denial(access.unwrap_or(Access::Write));
        let refusal = match self.advisor.advise(&denial) {
            Err(refusal @ (Refusal::Credential(_) | Refusal::Protected(_))) => refusal,
            advised => self.protected_by_name().or(advised.err())?,
        };
        let fix = advice::without_grant(&refusal, &denial, self.advisor);
        let protected = |cause| Diagnosis::new(WhyVerdict::Protected, cause, fix);
        match refusal {
            Refusal::Credential(why) => Some(protected(format!(
                "{said} is a credential ({why}), which sandboxes keep closed on purpose."
            ))),
            Refusal::Protected(group) => {
                let (name, why) = (&group.name, &group.why);
                let cause = format!("{said} is write-protected on purpose (group {name}): {why}.");
                let limit =
                    "Where its built-in protection is the cause, allowWrite cannot lift it.";
                Some(protected(cause).in_claude_code(limit))
            }
            Refusal::Escape(how) if access.is_some() && !self.is_relative && !self.is_sealed() => {
                Some(protected(format!(
                    "{said} is not writable on purpose: {how}."
                )))
            }
            _ => None,
        }
    }

    /// Any directory may be the workspace, and Claude Code protects nested copies too. At the top
    /// of the home directory, names such as `.cargo` mean something else.
    fn protected_by_name(&self) -> Option<Refusal> {
        let is_inside = |name: &String| {
            let mut upward = Path::new(&self.short).ancestors();
            upward.any(|at| at.ends_with(name) && at != Path::new("~").join(name))
        };
        let mut groups = CATALOGUE
            .groups
            .iter()
            .filter(|_| self.line.access != Some(Access::Read));
        groups
            .find(|group| group.paths.project.iter().any(is_inside))
            .map(Refusal::Protected)
    }

    /// Refusals that may well have happened without a sandbox.
    fn by_the_system(&self, is_on_a_mac: bool) -> Option<Diagnosis> {
        let denied = self.line.errno == Errno::Denied && !self.is_cache();
        let is_users = self.short.starts_with('~') || CATALOGUE.places.temporary.hold(&self.short);
        let (verdict, why) = if self.is_sealed() && self.line.access == Some(Access::Write) {
            (
                WhyVerdict::NotSandbox,
                "belongs to the system, which refuses this write with or without a sandbox",
            )
        } else if denied && is_on_a_mac {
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
            "Look at {}; `sbgen why -- COMMAND` measures it.",
            code_span(&format!("ls -ld {}", self.word()))
        );
        Some(Diagnosis::new(
            verdict,
            format!("{} {why}.", self.said),
            fix,
        ))
    }

    /// The workspace is writable, so no grant would help.
    fn in_workspace(&self) -> Option<Diagnosis> {
        let cause = format!(
            "{} is relative: a deny rule covers it, or the command ran outside the workspace.",
            self.said
        );
        let fix = format!(
            "Check the working directory; {} names the rule.",
            code_span(&format!("sbgen check write {}", self.word()))
        );
        let rules = "Look for a denyRead or denyWrite entry, or a Read() or Edit() deny rule, that covers it.";
        let inside = self.is_relative && !self.short.starts_with("./..");
        inside.then(|| Diagnosis::new(WhyVerdict::Sandbox, cause, fix).in_claude_code(rules))
    }

    fn not_granted(&self) -> Diagnosis {
        let is_mostly_written = self.is_cache()
            || self.short.contains("/.git/")
            || CATALOGUE.places.temporary.hold(&self.short);
        let access = self
            .line
            .access
            .or(is_mostly_written.then_some(Access::Write));
        let mut diagnosis = self.with_fix(access.unwrap_or(Access::Read));
        if access.is_none() && CATALOGUE.write_escape(&self.short).is_none() {
            let written = self.with_fix(Access::Write);
            if written.fix != diagnosis.fix {
                diagnosis.fix += &format!(" If it was being written: {}", written.fix);
            }
            diagnosis.claude_code = written.claude_code;
        }
        if CATALOGUE.places.private.hold(&self.short) {
            diagnosis.cause += " macOS also guards this folder: check the terminal's access in Privacy & Security.";
        }
        diagnosis
    }

    fn with_fix(&self, access: Access) -> Diagnosis {
        let (short, denials) = (self.short.as_str(), [self.denial(access)]);
        let (flag, claude_code) = match access {
            Access::Write => {
                let repository = short.split_once("/.git/").map(|(top, _)| top);
                let whole = repository.or(CATALOGUE.places.cache_above(short)).unwrap_or(short);
                ("write", format!("Add {whole:?} to sandbox.filesystem.allowWrite."))
            }
            _ => ("read", "Look for the sandbox.filesystem.denyRead entry or Read() deny rule that covers it.".to_owned()),
        };
        let cause = format!(
            "{} is outside what the sandbox grants, or under a deny rule.",
            self.said
        );
        let fix = format!("Add {}.", code_span(&format!("--{flag} {}", self.word())));
        let mut diagnosis =
            Diagnosis::new(WhyVerdict::Sandbox, cause, fix).in_claude_code(claude_code);
        match self.advisor.advise(&denials[0]) {
            // The advisor cannot place a relative path. What it allows, another policy refused.
            _ if self.is_relative => {}
            Err(Refusal::AlreadyAllowed) => {}
            Err(refusal) => {
                diagnosis.fix = advice::without_grant(&refusal, &denials[0], self.advisor)
            }
            Ok(_) => {
                // Outside the home directory, a path does not show which tool it belongs to.
                let program = self
                    .line
                    .program()
                    .or((!short.starts_with('~')).then_some(""));
                let remedies = remedy::all(self.advisor, &denials, program, remedy::CACHE_IN_CWD);
                advice::propose(&mut diagnosis, &remedies);
            }
        }
        diagnosis
    }

    fn is_sealed(&self) -> bool {
        CATALOGUE.places.sealed.hold(&self.short)
    }

    fn is_cache(&self) -> bool {
        CATALOGUE.places.cache_above(&self.short).is_some()
            || CATALOGUE.redirect(&self.short, "").is_some()
    }

    /// Quoted for a shell, which expands `~` only outside the quotes.
    fn word(&self) -> String {
        match self.short.strip_prefix("~/") {
            Some(rest) => format!("~/{}", shell_word(rest)),
            None => shell_word(&self.short).into_owned(),
        }
    }
}

//! `sbgen check`

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use serde::Serialize;

use super::output::{self, Format};
use super::policy_flags::{PolicyFlags, os_parser};
use super::profile_flags::{ProfileFlags, has_extension};
use crate::os::{Os, PRIVATE_LINKS};
use crate::parent::protocol::{Client, PROFILE, Reply, Request, UNEXPECTED_REPLY};
use crate::policy::host::{Endpoint, Listing};
use crate::policy::{self, AbsPath};
use crate::sandbox::session;
use crate::sbpl::{Attribute, Loader, Operation, ParseError, Profile, Target, Verdict, VnodeType};
use crate::text::{Block, Table, printable, read_file};

/// Say whether a policy or an SBPL profile allows one access, and which rule decides
///
/// For a policy, the answer is that of `sbgen run`. Exits with 0 for allow, 1 for deny and 3 for unknown.
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  sbgen check --template claude-code read ~/.ssh/id_ed25519
  sbgen check read ~/sdk/lib/core.jar -- ~/sdk/bin/tool
  sbgen check --profile agent.sb -D HOME=/Users/me network-outbound tcp:example.com:443")]
pub struct Args {
    /// `read`, `write`, `exec`, or an operation such as file-write-unlink or mach-lookup
    #[arg(value_parser = operation)]
    operation: Operation,
    /// A path, tcp:HOST:PORT, udp:HOST:PORT, a name, or a target as the log prints it
    #[arg(default_value = "", hide_default_value = true)]
    target: String,
    /// Answer for a run of this command, which may also read its own install
    #[arg(last = true, value_name = "COMMAND", conflicts_with = "profile")]
    command: Vec<OsString>,
    /// Ask this SBPL file instead of a policy. A path's symlinks are then not followed
    #[arg(long, value_name = "FILE")]
    profile: Option<PathBuf>,
    /// The system to answer for [default: this one, or macos with --profile]
    #[arg(long, value_parser = os_parser())]
    os: Option<Os>,
    /// How to print the answer
    #[arg(long, default_value = "table")]
    format: Format,
    #[command(flatten)]
    profile_flags: ProfileFlags,
    #[command(flatten)]
    policy: PolicyFlags,
}

fn operation(name: &str) -> Result<Operation, ParseError> {
    match name {
        "read" => Ok(Operation::FILE_READ_DATA),
        "write" => Ok(Operation::FILE_WRITE_DATA),
        "exec" => "process-exec".parse(),
        _ => name.parse(),
    }
}

#[derive(Serialize)]
struct CheckReport {
    verdict: Verdict,
    operation: &'static str,
    target: String,
    /// `None` where Seatbelt's own default decides.
    rule: Option<String>,
    file: Option<String>,
    line: Option<usize>,
    reason: Vec<String>,
    depends_on: Option<String>,
    /// The verdict if nothing that is unknown applies.
    otherwise: Option<Verdict>,
    /// What the proxy says to the host, if the run has one.
    proxy: Option<Verdict>,
}

impl Args {
    pub fn run(self) -> Result<ExitCode> {
        let target = Target::parse(self.operation, &self.target)?;
        let answer = match &self.profile {
            Some(file) => self.ask_profile(file, target)?,
            None => self.ask_policy(target)?,
        };
        output::report(self.format, &answer, || match self.format {
            Format::Markdown => vec![Block::Table(answer.to_table())],
            _ => vec![Block::Formatted(answer.to_text())],
        })?;
        Ok(ExitCode::from(match answer.verdict {
            Verdict::Allow => 0,
            Verdict::Deny => 1,
            Verdict::Unknown => 3,
        }))
    }

    fn ask_profile(&self, file: &Path, mut target: Target) -> Result<CheckReport> {
        ensure!(
            self.policy == PolicyFlags::default(),
            "--profile stands in place of a policy, so it takes no policy flags"
        );
        ensure!(
            !has_extension(file, "toml"),
            "--profile takes SBPL; pass a policy file with --policy"
        );
        let os = self.os.unwrap_or(Os::Macos);
        let profile = self.profile_flags.load(file, self.os)?;
        if let Some(path) = target.as_path() {
            ensure!(
                path.starts_with('/'),
                "with --profile, a path is taken as the kernel sees it: make `{path}` absolute"
            );
            let path = AbsPath::from_text(path).to_string();
            let is_below = |link: &&str| path.starts_with(&format!("{link}/"));
            if os == Os::Macos && PRIVATE_LINKS.iter().any(is_below) {
                output::note(format_args!("a Mac would check /private{path} instead"));
            }
            target = with_default_type(target, type_on_host(&path)).with_path(path);
        }
        Ok(self.answer(&profile, self.operation, &target))
    }

    fn ask_policy(&self, target: Target) -> Result<CheckReport> {
        ensure!(
            self.profile_flags.is_empty(),
            "-D and -I are for an SBPL file; name one with --profile"
        );
        if let Some(channel) = self.policy.running().filter(|_| self.os.is_none()) {
            return self.ask_running(&channel, target);
        }
        let (policy, machine) = self
            .policy
            .load(self.os.unwrap_or(Os::HOST), &self.command)?;
        let enforced = session::preview(&policy, &machine, self.command.first())?;
        enforced.policy().warnings.iter().for_each(output::warning);
        let direct = self.answer_on(
            machine.os,
            enforced.profile(),
            &self.with_real_path(target, &machine)?,
        );
        let network = &enforced.policy().network;
        Ok(
            match network.is_proxied() || (policy.auto && !network.open) {
                true => self.through_proxy(|endpoint| enforced.listing(endpoint), direct),
                false => direct,
            },
        )
    }

    /// For the sandbox that this process is in.
    fn ask_running(&self, channel: &AbsPath, target: Target) -> Result<CheckReport> {
        let machine = policy::Target::new(Os::HOST, std::env::home_dir().unwrap_or_default(), ".")?;
        let text = read_file(channel.join(PROFILE).as_path())?;
        let profile = Loader::new()
            .path_matching(Os::HOST)
            .load("the running profile", &text)?;
        let direct = self.answer_on(Os::HOST, &profile, &self.with_real_path(target, &machine)?);
        let Reply::Hosts { allow, deny } = Client::send(channel, &Request::Hosts, &[])?.reply()?
        else {
            anyhow::bail!(UNEXPECTED_REPLY);
        };
        Ok(self.through_proxy(
            |endpoint| Listing::without_lookup(endpoint, &allow, &deny),
            direct,
        ))
    }

    fn with_real_path<'a>(
        &self,
        target: Target<'a>,
        machine: &policy::Target,
    ) -> Result<Target<'a>> {
        let Some(path) = target.as_path() else {
            return Ok(target);
        };
        let path = self.resolve(path, machine)?;
        let found = machine.is_host().then(|| type_on_host(&path));
        let kind = found.flatten().unwrap_or(VnodeType::RegularFile);
        Ok(with_default_type(target, Some(kind)).with_path(path))
    }

    /// The path that the kernel would check.
    fn resolve(&self, path: &str, machine: &policy::Target) -> Result<String> {
        let path = match path.strip_prefix('~') {
            Some(rest) if Path::new(path).starts_with("~") => format!("{}{rest}", machine.home),
            _ => policy::absolute(Path::new(path))?,
        };
        let followed = match self.operation {
            Operation::FILE_WRITE_UNLINK => machine.follow_to_link(&path),
            _ => machine.follow(&path),
        };
        Ok(followed.path.to_string())
    }

    /// What the profile refuses to connect to directly, the proxy may still reach.
    fn through_proxy<'a>(
        &self,
        listing: impl Fn(&Endpoint) -> Listing<'a>,
        direct: CheckReport,
    ) -> CheckReport {
        let endpoint = (self
            .target
            .strip_prefix("tcp:")
            .and_then(|text| text.parse().ok()))
        .filter(|_| self.operation == Operation::NETWORK_OUTBOUND);
        let Some(endpoint) = endpoint else {
            return direct;
        };
        let (verdict, reason) = match listing(&endpoint) {
            Listing::Allowed => (Verdict::Allow, "the host is listed".to_owned()),
            Listing::Denied(pattern) => (Verdict::Deny, format!("{pattern} is a denied domain")),
            Listing::NotListed => (
                Verdict::Deny,
                "the host, or the local address that it stands for, is not listed".to_owned(),
            ),
        };
        let proxy = Some(verdict);
        if direct.verdict == Verdict::Allow {
            return CheckReport { proxy, ..direct };
        }
        CheckReport {
            verdict,
            rule: Some("the policy's hosts, at the proxy".to_owned()),
            file: None,
            line: None,
            reason: vec![reason],
            depends_on: None,
            otherwise: None,
            proxy,
            ..direct
        }
    }

    /// Landlock starts only a file that can be read. Seatbelt needs that only of a script.
    fn answer_on(&self, os: Os, profile: &Profile, target: &Target) -> CheckReport {
        let answer = self.answer(profile, self.operation, target);
        if self.operation != Operation::PROCESS_EXEC || answer.verdict != Verdict::Allow {
            return answer;
        }
        let read = self.answer(profile, Operation::FILE_READ_DATA, target);
        match (read.verdict, os) {
            (Verdict::Deny, Os::Linux) => read,
            (Verdict::Deny, Os::Macos) => CheckReport {
                verdict: Verdict::Unknown,
                depends_on: Some(
                    "whether it is a script, or loads files beside it: it cannot be read"
                        .to_owned(),
                ),
                otherwise: Some(Verdict::Allow),
                ..read
            },
            _ => answer,
        }
    }

    fn answer(&self, profile: &Profile, operation: Operation, target: &Target) -> CheckReport {
        let mut decision = profile.decide(operation, target);
        let is_serving =
            [Operation::NETWORK_BIND, Operation::NETWORK_INBOUND].contains(&self.operation);
        if is_serving
            && target.as_path().is_none()
            && decision.verdict == Verdict::Deny
            && self.profile.is_none()
        {
            let own = profile.decide(self.operation, &Target::path(policy::OWN_LOOPBACK));
            if own.verdict == Verdict::Allow {
                decision = own;
            }
        }
        let (rule, is_unknown) = (decision.rule, decision.verdict == Verdict::Unknown);
        let reason = rule.iter().flat_map(|rule| rule.reason());
        CheckReport {
            verdict: decision.verdict,
            operation: self.operation.name(),
            target: target.as_path().unwrap_or(&self.target).to_owned(),
            rule: rule.map(|rule| rule.abridged(decision.filter)),
            file: rule.map(|rule| rule.file().to_owned()),
            line: rule.map(|rule| rule.line()),
            reason: reason.map(str::to_owned).collect(),
            depends_on: decision.depends_on(),
            otherwise: is_unknown.then_some(decision.otherwise.into()),
            proxy: None,
        }
    }
}

fn type_on_host(path: &str) -> Option<VnodeType> {
    Some(fs::symlink_metadata(path).ok()?.file_type().into())
}

/// Sets the file type, unless the user gave one.
fn with_default_type(target: Target, kind: Option<VnodeType>) -> Target {
    match (target.get(Attribute::VnodeType), kind) {
        (None, Some(kind)) => target.with_vnode_type(kind),
        _ => target,
    }
}

impl CheckReport {
    fn details(&self) -> Vec<(&'static str, String)> {
        let mut details = Vec::new();
        details.extend(self.depends_on.clone().map(|cause| ("depends on", cause)));
        let built_in = || "none; this is Seatbelt's own default".to_owned();
        details.push(("rule", self.rule.clone().unwrap_or_else(built_in)));
        let place = self.file.as_ref().zip(self.line);
        details.extend(place.map(|(file, line)| ("at", format!("line {line} of {file}"))));
        details.extend((!self.reason.is_empty()).then(|| ("reason", self.reason.join(" "))));
        details.extend(self.otherwise.map(|one| ("otherwise", one.to_string())));
        details
    }

    fn to_text(&self) -> String {
        let access = format!("{} {} {}", self.verdict, self.operation, self.target);
        let mut text = format!("{}\n", printable(access.trim_end()));
        for (label, detail) in self.details() {
            text += &format!("  {label}: {}\n", printable(&detail));
        }
        text
    }

    fn to_table(&self) -> Table {
        let (labels, details): (Vec<_>, Vec<_>) = self.details().into_iter().unzip();
        let mut table = Table::new(["verdict", "operation", "target"].into_iter().chain(labels));
        let access = [
            self.verdict.to_string(),
            self.operation.into(),
            self.target.clone(),
        ];
        table.row(access.into_iter().chain(details));
        table
    }
}

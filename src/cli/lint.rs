//! `sbgen lint`

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use serde_json::json;

use super::output::{self, Format};
use super::profile_flags::{PolicyFileFlags, ProfileFlags, has_extension};
use crate::claude;
use crate::enforced::Enforced;
use crate::finding::{Finding, Severity};
use crate::os::Os;
use crate::policy::{self, Policy, catalogue::CATALOGUE, default_path};
use crate::render;
use crate::sbpl::{self, Loader, SensitivePaths};
use crate::text::{self, Block, Table, printable, printable_lines};

const INVALID_POLICY: &str = "invalid-policy";

/// Find rules that do not do what they say, in SBPL, a policy or Claude Code's settings
///
/// Exits with 1 if there are warnings or errors. Notes alone leave the status at 0.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  sbgen lint agent.sb policy.toml .claude/settings.json")]
pub struct Args {
    /// An SBPL profile, a policy (.toml) or Claude Code's settings (.json)
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Also say whether Claude Code's settings run this command outside the sandbox
    #[arg(long, value_name = "TEXT")]
    command: Option<String>,
    /// How to print the findings
    #[arg(long, default_value = "table")]
    format: Format,
    #[command(flatten)]
    profile_flags: ProfileFlags,
    #[command(flatten)]
    policy_flags: PolicyFileFlags,
}

impl Args {
    pub fn run(self) -> Result<ExitCode> {
        let (mut findings, mut has_settings) = (Vec::new(), false);
        for file in &self.files {
            let text = text::read_file(file)?;
            findings.extend(if has_extension(file, "toml") {
                lint_policy(file, &self.policy_flags.target(Os::Macos)?)
            } else if has_extension(file, "json") || text.trim_start().starts_with('{') {
                has_settings = true;
                claude::lint(file, &text, self.command.as_deref())?
            } else {
                ensure!(
                    !render::is_for_linux(&text),
                    "{} was rendered for Linux, and lint knows what macOS does; lint its policy instead",
                    file.display()
                );
                let places = sensitive_places(self.profile_flags.homes().collect());
                let loader = self.profile_flags.loader()?;
                sbpl::lint(&loader, &file.to_string_lossy(), &text, &places)
            });
        }
        ensure!(
            has_settings || self.command.is_none(),
            "--command is tried against Claude Code's settings; name a settings.json"
        );
        output::report(
            self.format,
            &json!({ "findings": findings }),
            || match self.format {
                Format::Markdown => vec![Block::Table(table(&findings))],
                _ => vec![Block::Formatted(listing(&findings))],
            },
        )?;
        let is_clean = findings.iter().all(|one| one.severity == Severity::Note);
        Ok(ExitCode::from(u8::from(!is_clean)))
    }
}

/// Lints the macOS profile that a policy renders to.
fn lint_policy(file: &Path, target: &policy::Target) -> Vec<Finding> {
    let name = file.to_string_lossy();
    let finding = |severity, code, message, fix: &str| Finding {
        code,
        severity,
        file: name.to_string(),
        location: String::new(),
        message,
        fix: fix.to_owned(),
    };
    let load = || -> Result<_> {
        let mut policy = Policy::default();
        policy.add_file(file)?;
        Ok(Enforced::standalone(&policy, target, None)?)
    };
    let enforced = match load() {
        Ok(loaded) => loaded,
        Err(error) => {
            let fix = "correct the policy; `sbgen templates NAME` prints an example";
            return vec![finding(
                Severity::Error,
                INVALID_POLICY,
                format!("{error:#}"),
                fix,
            )];
        }
    };
    let places = sensitive_places(vec![target.real_home().to_string()]);
    let mut findings = sbpl::lint(&Loader::new(), &name, enforced.text(), &places);
    for one in &mut findings {
        one.location = format!("rendered:{}", one.location);
    }
    let fix = "change the entry, or remove it";
    let as_finding = |warning| finding(Severity::Warning, "ineffective-setting", warning, fix);
    findings.extend(enforced.policy().warnings.iter().cloned().map(as_finding));
    findings
}

/// The lists that rendering protects, as they lie on a Mac whose environment moves none of them.
fn sensitive_places(homes: Vec<String>) -> SensitivePaths {
    let on_macos = |written: &String| match default_path(written).unwrap_or_else(|| written.clone())
    {
        path if path.starts_with("/etc/") => format!("/private{path}"),
        path => path,
    };
    let (stores, groups) = (CATALOGUE.common_stores(), &CATALOGUE.groups);
    let mut credentials = Vec::from_iter(stores.flat_map(|one| &one.paths).map(on_macos));
    // A finding names the first few, and the short ones, such as ~/.ssh, are the best known.
    credentials.sort_by_key(String::len);
    let in_git = groups.iter().flat_map(|group| &group.paths.git);
    let in_project = groups.iter().flat_map(|group| group.paths.project.clone());
    SensitivePaths {
        homes,
        credentials,
        run_later: groups
            .iter()
            .flat_map(|one| &one.paths.home)
            .map(on_macos)
            .collect(),
        run_later_in_projects: in_git
            .map(|name| format!(".git/{name}"))
            .chain(in_project)
            .collect(),
    }
}

fn place(finding: &Finding) -> String {
    let place = format!("{}:{}", finding.file, finding.location);
    place.trim_end_matches(':').to_owned()
}

/// In the form that editors can jump from.
fn listing(findings: &[Finding]) -> String {
    let mut text = String::new();
    let kind = |one: &Finding| (one.file.clone(), one.code, one.fix.clone());
    for (index, finding) in findings.iter().enumerate() {
        // Only a policy's own error quotes its source. Any other line break came from a name.
        let message = match finding.code {
            INVALID_POLICY => printable_lines(&finding.message),
            _ => printable(&finding.message),
        };
        let (severity, code) = (finding.severity, finding.code);
        text += &format!(
            "{}: {severity}[{code}]: {message}\n",
            printable(&place(finding))
        );
        if findings.get(index + 1).map(kind) != Some(kind(finding)) {
            text += &format!("  fix: {}\n\n", printable(&finding.fix));
        }
    }
    let counts = [Severity::Error, Severity::Warning, Severity::Note].map(|severity| {
        let count = findings
            .iter()
            .filter(|one| one.severity == severity)
            .count();
        format!("{count} {severity}{}", if count == 1 { "" } else { "s" })
    });
    text + &counts.join(", ") + "\n"
}

fn table(findings: &[Finding]) -> Table {
    let mut table = Table::new(["place", "severity", "code", "finding", "fix"]);
    for one in findings {
        table.row([
            place(one).as_str(),
            &one.severity.to_string(),
            one.code,
            &one.message,
            &one.fix,
        ]);
    }
    table
}

//! `sbgen diff`

mod launch;
mod report;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, ensure};

use super::output::{self, Format};
use super::profile_flags::{PolicyFileFlags, ProfileFlags, has_extension};
use crate::enforced::Enforced;
use crate::os::Os;
use crate::policy::{self, Policy, PolicyFile};
use crate::sbpl::{self, Loader, Profile};
use crate::text::read_file;
use report::DiffOutcome;
pub use report::DiffReport;

/// Compare what two profiles or policies allow, with an example of each change
///
/// Exits with 0 if they are proven to mean the same, 1 if they differ, and 3 if it cannot tell.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  sbgen diff old-policy.toml policy.toml")]
pub struct Args {
    /// An SBPL profile, or a policy (.toml)
    old: PathBuf,
    /// The same, after the change
    new: PathBuf,
    /// Which changes give the exit status 1
    #[arg(long, value_name = "WHAT", default_value = "change")]
    fail_on: FailOn,
    /// How to print the changes
    #[arg(long, default_value = "table")]
    format: Format,
    #[command(flatten)]
    profile_flags: ProfileFlags,
    #[command(flatten)]
    policy_flags: PolicyFileFlags,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum FailOn {
    /// Any change
    Change,
    /// Only a change that allows more
    Wider,
}

/// A file is read once, since it may be a pipe.
struct Input<'a> {
    file: &'a Path,
    text: String,
}

impl Args {
    pub fn run(self) -> Result<ExitCode> {
        let mut report = DiffReport::default();
        let (old, new) = (Input::read(&self.old)?, Input::read(&self.new)?);
        if old.is_policy() && new.is_policy() {
            let stored_in = if new.file.is_file() {
                new.file
            } else {
                old.file
            };
            let (old, new) = (old.policy(stored_in)?, new.policy(stored_in)?);
            // A policy has a section for each system, and a change in either counts.
            for os in [Os::Macos, Os::Linux] {
                let target = self.policy_flags.target(os)?;
                report.add_policies(
                    &Enforced::new(&old, &target)?,
                    &Enforced::new(&new, &target)?,
                );
            }
        } else {
            let (old, new) = (self.profile(&old)?, self.profile(&new)?);
            report.add_profiles(Os::Macos, sbpl::diff(&old, &new));
        }
        let report = report.finished();
        output::report(self.format, &report, || report.blocks())?;
        let outcome = match self.fail_on {
            FailOn::Change => report.outcome,
            FailOn::Wider => report.outcome_of(|row| row.widens),
        };
        Ok(ExitCode::from(match outcome {
            DiffOutcome::Same => 0,
            DiffOutcome::Different => 1,
            DiffOutcome::Unknown => 3,
        }))
    }

    fn profile(&self, input: &Input) -> Result<Profile> {
        if !input.is_policy() {
            return self.profile_flags.load_text(input.file, &input.text, None);
        }
        let target = self.policy_flags.target(Os::Macos)?;
        let rendered = Enforced::standalone(&input.policy(input.file)?, &target, None)?;
        Ok(Loader::new().load(&input.file.to_string_lossy(), rendered.text())?)
    }
}

impl Input<'_> {
    fn read(file: &Path) -> Result<Input<'_>> {
        ensure!(
            !has_extension(file, "json"),
            "{} holds settings; turn them into a policy with `sbgen import` first",
            file.display()
        );
        let text = read_file(file)?;
        Ok(Input { file, text })
    }

    /// Without an extension, SBPL is known by its first form or comment.
    fn is_policy(&self) -> bool {
        match self.file.extension() {
            Some(_) => has_extension(self.file, "toml"),
            None => !self.text.trim_start().starts_with(['(', ';']),
        }
    }

    /// A policy protects the file that it is stored in, so both versions are taken to be in one.
    /// What a pipe's policy extends lies beside that file too.
    fn policy(&self, stored_in: &Path) -> Result<Policy> {
        let name = match self.file.is_file() {
            true => self.file.to_owned(),
            false => stored_in.with_file_name(self.file.file_name().unwrap_or_default()),
        };
        let mut files = PolicyFile::from_text(&name, self.text.clone())?;
        files.last_mut().expect("it has the file itself").path = policy::absolute(stored_in)?;
        Ok(Policy {
            files,
            ..Policy::default()
        })
    }
}

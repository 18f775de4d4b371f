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
use crate::policy::{self, Policy};
use crate::sbpl::{self, Loader, Profile};
use report::Comparison;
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
    /// How to print the changes
    #[arg(long, default_value = "table")]
    format: Format,
    #[command(flatten)]
    profile_flags: ProfileFlags,
    #[command(flatten)]
    policy_flags: PolicyFileFlags,
}

impl Args {
    pub fn run(self) -> Result<ExitCode> {
        let mut report = DiffReport::default();
        if has_extension(&self.old, "toml") && has_extension(&self.new, "toml") {
            // A policy has a section for each system, and a change in either counts.
            for os in [Os::Macos, Os::Linux] {
                self.compare_policies(os, &mut report)?;
            }
        } else {
            let (old, new) = (self.profile(&self.old)?, self.profile(&self.new)?);
            report.add_profiles(Os::Macos, sbpl::diff(&old, &new));
        }
        let report = report.finished();
        output::report(self.format, &report, || report.blocks())?;
        Ok(ExitCode::from(match report.outcome {
            Comparison::Same => 0,
            Comparison::Different => 1,
            Comparison::Unknown => 3,
        }))
    }

    fn profile(&self, file: &Path) -> Result<Profile> {
        ensure!(
            !has_extension(file, "json"),
            "{} holds settings; turn them into a policy with `sbgen import` first",
            file.display()
        );
        if !has_extension(file, "toml") {
            return self.profile_flags.load(file, None);
        }
        let target = self.policy_flags.target(Os::Macos)?;
        let rendered = Enforced::standalone(&policy(file, file)?, &target, None)?;
        Ok(Loader::new().load(&file.to_string_lossy(), rendered.text())?)
    }

    fn compare_policies(&self, os: Os, report: &mut DiffReport) -> Result<()> {
        let target = self.policy_flags.target(os)?;
        let old = Enforced::new(&policy(&self.old, &self.new)?, &target)?;
        let new = Enforced::new(&policy(&self.new, &self.new)?, &target)?;
        report.add_policies(&old, &new);
        Ok(())
    }
}

/// A policy protects the file that it is stored in, so both versions are taken to be in one.
fn policy(file: &Path, stored_in: &Path) -> Result<Policy> {
    let mut policy = Policy::default();
    policy.add_file(file)?;
    policy.files.last_mut().expect("it was just added").path = policy::absolute(stored_in)?;
    Ok(policy)
}

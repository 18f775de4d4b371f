//! `sbgen trust`

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};

use super::diff::DiffReport;
use super::output::{self, Format};
use super::policy_flags::PolicyFlags;
use crate::auto::Auto;
use crate::auto::project::{self, FILE_NAME, Trust};
use crate::enforced::Enforced;
use crate::os::Os;
use crate::policy::Policy;

/// Show what the project's sbgen.toml would open, and trust that content
///
/// Until then `--auto` applies only its denies. A change to it, or to a file that it extends,
/// needs trust again. Exits with 1 if you decline.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  sbgen trust")]
pub struct Args {
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
    /// Withdraw the trust
    #[arg(long)]
    revoke: bool,
    /// The project [default: the current repository]
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,
    /// How to print the changes
    #[arg(long, default_value = "table")]
    format: Format,
}

impl Args {
    pub fn run(self) -> Result<ExitCode> {
        super::refuse_inside("trust")?;
        let target = PolicyFlags::auto(self.workspace).target(Os::HOST)?;
        let workspace = &target.workspace;
        if self.revoke {
            output::note(
                match project::revoke_trust(&target).context("cannot withdraw the trust")? {
                    true => format!("only the denies of {workspace}/{FILE_NAME} apply now"),
                    false => format!("no policy was trusted in {workspace}"),
                },
            );
            return Ok(ExitCode::SUCCESS);
        }
        let mut auto = Auto::find(&target, &[])?;
        let mut enforced = |trust| {
            let project = auto.project.as_mut();
            project
                .with_context(|| {
                    format!("{workspace} has no {FILE_NAME}; `sbgen init` writes one")
                })?
                .trust = trust;
            anyhow::Ok(Enforced::new(&auto.add_to(Policy::default()), &target)?)
        };
        let (before, after) = (enforced(Trust::Untrusted)?, enforced(Trust::Trusted)?);
        let mut report = DiffReport::default();
        report.add_policies(&before, &after);
        let report = report.finished();
        output::report(self.format, &report, || report.blocks())?;
        after.policy().warnings.iter().for_each(output::warning);

        let project = auto.project.expect("it was just compared");
        let path = project.path();
        if !self.yes && !output::confirm(&format!("Trust {path}?"))? {
            return Ok(ExitCode::FAILURE);
        }
        project.record_trust().context("cannot record the trust")?;
        output::note(format_args!("trusted {path}"));
        Ok(ExitCode::SUCCESS)
    }
}

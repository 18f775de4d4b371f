//! `sbgen doctor`

use std::process::ExitCode;

use anyhow::Result;
use serde_json::json;

use super::output::{self, Format};
use super::policy_flags::PolicyFlags;
use crate::claude::SettingsDirs;
use crate::diagnose::{self, Check, CheckStatus, doctor};
use crate::measure::Machine;
use crate::os::Os;
use crate::sandbox;
use crate::text::Block;

/// Check whether this host can enforce and measure, and what else is in the way
///
/// It changes nothing, and prints the command that would.
#[derive(Debug, clap::Args)]
#[command(
    after_help = "Exit status: 0, or 1 if there is a problem. Warnings leave it at 0.\n\n\
    Example:\n  sbgen doctor --template claude-code"
)]
pub struct Args {
    /// How to print the checks
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    #[command(flatten)]
    policy: PolicyFlags,
}

impl Args {
    pub fn run(mut self) -> Result<ExitCode> {
        // The home directory is no workspace, but it is where people first try `doctor`.
        let stand_in = tempfile::tempdir()?;
        if self.policy.target(Os::HOST).is_err() {
            self.policy
                .workspace
                .get_or_insert(stand_in.path().to_owned());
        }
        let (policy, target) = self.policy.load(Os::HOST, &[])?;
        let backend = sandbox::host_backend();
        let host = Machine::current(backend.name());

        let mut checks = vec![Check::new("host", CheckStatus::Ok, host.to_string())];
        let dirs = SettingsDirs::of(target.home.as_path());
        checks.extend(doctor::examine(backend.as_ref(), &policy, &target, &dirs)?);
        let json = json!({"format": 1, "host": host, "checks": checks});
        output::report(self.format, &json, || {
            vec![Block::Table(diagnose::table(&checks))]
        })?;
        let problem = checks
            .iter()
            .any(|check| check.status == CheckStatus::Problem);
        Ok(ExitCode::from(u8::from(problem)))
    }
}

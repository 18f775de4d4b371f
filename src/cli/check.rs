//! `sbgen check`

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

use super::output;
use super::profile_flags::ProfileFlags;
use crate::sbpl::{Operation, Target, Verdict};

/// Say whether a policy or an SBPL profile allows one access, and which rule decides
#[derive(Debug, clap::Args)]
pub struct Args {
    operation: Operation,
    target: String,
    #[arg(long, value_name = "FILE")]
    profile: PathBuf,
    #[command(flatten)]
    profile_flags: ProfileFlags,
}

impl Args {
    pub fn run(self) -> Result<ExitCode> {
        let profile = self.profile_flags.load(&self.profile)?;
        let target = Target::parse(self.operation, &self.target)?;
        let decision = profile.decide(self.operation, &target);
        output::print(&format!(
            "{} {:?}\n",
            decision.verdict,
            decision.rule.map(|rule| rule.to_string())
        ))?;
        Ok(ExitCode::from(match decision.verdict {
            Verdict::Allow => 0,
            Verdict::Deny => 1,
            Verdict::Unknown => 3,
        }))
    }
}

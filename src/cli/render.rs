//! `sbgen render`

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

use super::destination::Destination;
use super::output;
use super::policy_flags::{PolicyFlags, os_parser};
use crate::enforced::Enforced;
use crate::os::Os;

/// Print a commented, deny-default profile
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  sbgen render --template claude-code -o claude.sb")]
pub struct Args {
    /// Write the profile to a file
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// The system that will load the profile
    #[arg(long, default_value = "macos", value_parser = os_parser())]
    os: Os,
    /// Reach listed hosts only through a proxy of your own on this loopback port
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    proxy_port: Option<u16>,
    #[command(flatten)]
    policy: PolicyFlags,
}

impl Args {
    pub fn run(self) -> Result<ExitCode> {
        let destination =
            Destination::new(self.output.as_deref(), &self.policy.files, &self.policy)?;
        let (policy, target) = self.policy.load(self.os, &[])?;
        let enforced = Enforced::standalone(&policy, &target, self.proxy_port)?;
        enforced.policy().warnings.iter().for_each(output::warning);
        if !enforced.policy().secrets.is_empty() {
            output::warning("only `sbgen run` keeps a secret outside; this profile has no route");
        }
        let network = &enforced.policy().network;
        if self.proxy_port.is_none()
            && !(network.deny_domains.is_empty() && network.forward.is_empty())
        {
            output::warning(
                "denied domains and forwards need the proxy of `sbgen run`, and are not in this profile",
            );
        }
        destination.write(enforced.text())?;
        Ok(ExitCode::SUCCESS)
    }
}

//! `sbgen import`

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};

use super::destination::Destination;
use super::output;
use super::policy_flags::{PolicyFlags, os_parser};
use crate::claude::{self, Settings, SettingsDirs};
use crate::os::Os;
use crate::policy::Target;

/// Turn Claude Code's or sandbox-runtime's settings into a policy
///
/// Several files are merged as Claude Code merges them, each by the scope that its place gives it.
/// A comment at the top of the policy lists each protective setting that it cannot express.
#[derive(Debug, clap::Args)]
#[command(
    after_help = "Example:\n  sbgen import ~/.claude/settings.json .claude/settings.json -o sbgen.toml"
)]
pub struct Args {
    /// The settings files
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Write the policy to this file
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// The system that the policy is for
    #[arg(long, value_parser = os_parser(), default_value_t = Os::HOST)]
    os: Os,
    /// The project that the policy is for
    #[arg(long, value_name = "DIR", default_value = ".")]
    workspace: PathBuf,
    /// The home directory [default: $HOME]
    #[arg(long, value_name = "DIR")]
    home: Option<PathBuf>,
}

impl Args {
    pub fn run(self) -> Result<ExitCode> {
        let home = self.home.clone().or_else(std::env::home_dir);
        let target = Target::new(
            self.os,
            home.context("HOME is not set; pass --home DIR")?,
            &self.workspace,
        )?;
        let dirs = SettingsDirs::of(target.home.as_path());
        let files = self.files.iter().map(|file| Settings::read(file, &dirs));
        let files = files.collect::<Result<Vec<_>, _>>()?;
        let mut flags = PolicyFlags::default();
        flags.workspace = Some(self.workspace.clone()).filter(|given| given != Path::new("."));
        let destination = Destination::new(self.output.as_deref(), &self.files, &flags)?;

        let import = claude::import(&files, &target);
        destination.write(&import.to_toml(&files))?;
        // On a terminal, the reader has just seen both lists at the top of the policy.
        if !matches!(destination, Destination::Stdout) || !io::stdout().is_terminal() {
            for remark in &import.changed {
                output::note(format_args!("carried over with a difference: {remark}"));
            }
            for remark in &import.left_out {
                output::warning(format_args!("not carried over: {remark}"));
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

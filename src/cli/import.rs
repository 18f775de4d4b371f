//! `sbgen import`

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};

use super::output;
use super::policy_flags::os_parser;
use crate::claude::{self, Settings, SettingsDirs};
use crate::os::Os;
use crate::policy::{AbsPath, Target};

/// Turn Claude Code's or sandbox-runtime's settings into a policy
///
/// Several files are merged as Claude Code merges them, each by the scope that its place gives it.
/// Whatever a policy cannot say is listed at its top.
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
        ensure!(
            !self
                .output
                .as_deref()
                .is_some_and(|output| self.reads(output)),
            "-o names one of the settings files; write the policy to another file"
        );

        let import = claude::import(&files, &target);
        output::print_or_save(&import.to_toml(&files), self.output.as_deref())?;
        // On a terminal, the reader has just seen both lists at the top of the policy.
        if self.output.is_some() || !io::stdout().is_terminal() {
            for remark in &import.changed {
                output::note(format_args!("carried over with a difference: {remark}"));
            }
            for remark in &import.left_out {
                output::warning(format_args!("not carried over: {remark}"));
            }
        }
        Ok(ExitCode::SUCCESS)
    }

    fn reads(&self, path: &Path) -> bool {
        AbsPath::real(path).is_some_and(|path| {
            self.files
                .iter()
                .any(|file| AbsPath::real(file).as_ref() == Some(&path))
        })
    }
}

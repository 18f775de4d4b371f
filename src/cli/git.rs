//! `sbgen git`, which the `git` on a sandbox's `PATH` starts.

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitCode;

use anyhow::Result;

use super::{output, run};
use crate::git_wrapper;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The real git
    program: OsString,
    #[arg(last = true)]
    words: Vec<OsString>,
}

impl Args {
    pub fn run(self) -> Result<ExitCode> {
        Ok(ExitCode::from(
            match git_wrapper::run(&self.program, &self.words) {
                Ok((status, note)) => {
                    note.into_iter().for_each(output::note);
                    status
                        .signal()
                        .map_or(status.code().unwrap_or(1) as u8, run::exit_by_signal)
                }
                Err(error) => {
                    output::error(format_args!("sbgen: {error:#}"));
                    1
                }
            },
        ))
    }
}

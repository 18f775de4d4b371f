//! `sbgen open-url`, which the `open` and `xdg-open` on a sandbox's `PATH` start.

use std::process::ExitCode;

use anyhow::{Context, Result};

use crate::parent::protocol::{self, Client, Request};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// An https URL
    url: String,
}

impl Args {
    pub fn run(self) -> Result<ExitCode> {
        let channel = protocol::channel()
            .context("`open-url` works inside `sbgen run --auto --template open-url`")?;
        Client::send(&channel, &Request::OpenUrl { url: self.url }, &[])?.reply()?;
        Ok(ExitCode::SUCCESS)
    }
}

//! `sbgen why`

mod markdown;
mod terminal;

use std::ffi::OsString;
use std::io::{self, Read};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::output::{self, Format};
use super::policy_flags::PolicyFlags;
use crate::diagnose::{WhyCommand, WhyReport};
use crate::os::Os;
use crate::parent::protocol::{Client, Printed, Reply, Request, UNEXPECTED_REPLY};
use crate::policy::{self, AbsPath};
use crate::sandbox;
use crate::text::Block;

const MAX_ERROR_MIB: u64 = 16;

/// What a report says of itself when nothing was run.
const NOT_MEASURED: &str = "a match on text, not a measurement; `sbgen why -- COMMAND` measures";

/// Say whether the sandbox is why a command fails, and the narrowest fix
///
/// The command runs under the policy, with no input and no terminal, and never outside the sandbox.
/// The verdict is sandbox, protected, no-fix, harmless, not-sandbox or unknown.
#[derive(Debug, clap::Args)]
#[command(
    after_help = "Examples:\n  sbgen why --template node --verify -- npm test\n  \
    npm test 2>&1 | sbgen why --error -"
)]
pub struct Args {
    /// Explain an error from any sandbox, and run nothing; `-` reads it from stdin
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, conflicts_with_all = ["command", "verify", "timeout"])]
    error: Option<OsString>,
    /// Run the command again with the fix, to confirm it
    #[arg(long)]
    verify: bool,
    /// Call the command hung after this long: seconds, or a time such as 5m
    #[arg(long, value_name = "TIME", default_value = "2m", value_parser = super::time_limit)]
    timeout: Duration,
    /// How to print the answer; markdown is a report to send to whoever holds the settings
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    /// The command and its arguments
    #[arg(
        required_unless_present = "error",
        trailing_var_arg = true,
        value_name = "COMMAND"
    )]
    command: Vec<OsString>,
    #[command(flatten)]
    policy: PolicyFlags,
}

impl Args {
    pub fn run(self) -> Result<ExitCode> {
        if let Some(channel) = self.policy.running().filter(|_| self.error.is_none()) {
            return self.ask_parent(&channel);
        }
        let report = match &self.error {
            Some(error) => self.explain(error)?,
            None => self.measure()?,
        };
        output::report(self.format, &report, || match self.format {
            Format::Markdown => vec![Block::Formatted(markdown::text(&report))],
            _ => terminal::blocks(&report),
        })?;
        Ok(ExitCode::SUCCESS)
    }

    /// Sandboxes do not nest, so the parent runs the command, under the policy that is in force.
    fn ask_parent(&self, channel: &AbsPath) -> Result<ExitCode> {
        ensure!(
            !self.verify,
            "--verify tries wider grants, so it does not work inside a sandbox; use `sbgen ask`"
        );
        let command = self
            .command
            .iter()
            .map(|word| word.to_str().map(str::to_owned))
            .collect::<Option<_>>();
        let request = Request::Why {
            command: command.context("inside a sandbox, the command must be UTF-8 text")?,
            cwd: policy::absolute(".".as_ref())?,
            seconds: self.timeout.as_secs(),
        };
        let Reply::Why(printed) = Client::send(channel, &request, &[])?.reply()? else {
            anyhow::bail!(UNEXPECTED_REPLY);
        };
        output::report(self.format, &printed.json, || {
            vec![Block::Formatted(if self.format == Format::Markdown {
                printed.markdown
            } else {
                printed.table
            })]
        })?;
        Ok(ExitCode::SUCCESS)
    }

    fn explain(&self, error: &OsString) -> Result<WhyReport> {
        if self.policy != PolicyFlags::default() {
            output::warning("--error goes by the text alone, so the policy flags are not used");
        }
        let text = if error == "-" {
            read_stdin()?
        } else {
            error.to_string_lossy().into_owned()
        };
        ensure!(
            !text.trim().is_empty(),
            "the error text is empty; errors go to stderr, so pipe them with `2>&1 |`"
        );
        Ok(WhyReport::of_text(text))
    }

    fn measure(&self) -> Result<WhyReport> {
        let backend = sandbox::host_backend();
        let (policy, target) = self.policy.load(Os::HOST, &self.command)?;
        let why_command = WhyCommand {
            backend: backend.as_ref(),
            policy,
            target,
            command: self.command.clone(),
            cwd: std::env::current_dir().ok(),
            time_limit: self.timeout,
            verify: self.verify,
        };
        sandbox::process::catch_interrupts()?;
        Ok(why_command.answer()?)
    }
}

pub fn printed(report: &WhyReport) -> Printed {
    Printed {
        table: output::page(&terminal::blocks(report), Format::Table),
        markdown: markdown::text(report),
        json: serde_json::json!(report),
    }
}

fn read_stdin() -> Result<String> {
    let limit = MAX_ERROR_MIB << 20;
    let mut bytes = Vec::new();
    io::stdin()
        .take(limit + 1)
        .read_to_end(&mut bytes)
        .context("cannot read stdin")?;
    ensure!(
        bytes.len() as u64 <= limit,
        "the text is over the limit of {MAX_ERROR_MIB} MiB; pipe it through `tail`"
    );
    Ok(String::from_utf8_lossy(&bytes)
        .trim_start_matches('\u{feff}')
        .to_owned())
}

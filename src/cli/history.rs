//! `sbgen history`

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use serde_json::json;

use super::output::{self, Format};
use super::policy_flags::PolicyFlags;
use crate::os::Os;
use crate::parent::history::{self, RunRecord};
use crate::text::{Block, Table};

/// Show this workspace's runs: hosts reached and blocked, requests, and protected paths that changed
///
/// It has the last 200 runs with --auto or --log-denials, and no arguments, variables or URLs.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  sbgen history --last 5")]
pub struct Args {
    /// Show only the last N runs
    #[arg(long, value_name = "N")]
    last: Option<usize>,
    /// The project [default: the current repository]
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,
    /// How to print the runs
    #[arg(long, default_value = "table")]
    format: Format,
}

impl Args {
    pub fn run(self) -> Result<ExitCode> {
        super::refuse_inside("history")?;
        let target = PolicyFlags::auto(self.workspace).target(Os::HOST)?;
        let readable = history::read(&target)
            .into_iter()
            .filter_map(|entry| entry.map_err(output::warning).ok());
        let mut runs = Vec::from_iter(readable);
        runs.drain(..self.last.map_or(0, |last| runs.len().saturating_sub(last)));
        output::report(self.format, &json!({ "format": 1, "runs": runs }), || {
            if runs.is_empty() {
                return vec![Block::Text(format!(
                    "No run is recorded for {}.",
                    target.workspace
                ))];
            }
            let mut table = Table::new(["started", "program", "policy", "exit", "events"]);
            for run in &runs {
                let policy = run.policy_sha256.chars().take(12).collect();
                let exit = run.exit.clone().unwrap_or("running, or killed".to_owned());
                table.tall_row([
                    vec![run.started.clone()],
                    vec![run.program.clone()],
                    vec![policy],
                    vec![exit],
                    events(run),
                ]);
            }
            vec![Block::Table(table)]
        })?;
        Ok(ExitCode::SUCCESS)
    }
}

fn events(run: &RunRecord) -> Vec<String> {
    let hosts = |what, hosts: &BTreeSet<String>| {
        Vec::from_iter(hosts.iter().map(|host| format!("{what} {host}")))
    };
    let requests = run.requests.iter().map(|asked| {
        let program = String::from_iter(asked.program.iter().map(|name| format!(" for {name}")));
        format!(
            "request {}{program}, {}: {}",
            asked.number,
            json!(asked.answer).as_str().unwrap_or_default(),
            asked.opens.join("; ")
        )
    });
    let more = run.truncated.then(|| "and more, past the limit".to_owned());
    [
        hosts("reached", &run.reached),
        hosts("blocked", &run.blocked),
        hosts("opened a page of", &run.opened),
        requests.collect(),
        run.changes.clone(),
        Vec::from_iter(more),
    ]
    .concat()
}

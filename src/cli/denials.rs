//! `sbgen denials`

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;

use super::output;
use crate::Os;
use crate::denial::{self, Group, Log, Tally};
use crate::sandbox::process;
use crate::sandbox::seatbelt::Seatbelt;
use crate::text::printable;

/// More rows than anyone reads, and few enough for a log of any size to fit in memory.
const MAX_GROUPS: usize = 5_000;

/// Group the sandbox denials in macOS's unified log, saved or live
///
/// Reads every style of `log show` and `log stream`, lines copied from Console, and pasted
/// messages. The most frequent denials come first, and known noise last.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  \
    /usr/bin/log show --last 5m --style ndjson --predicate 'sender == \"Sandbox\"' | sbgen denials")]
pub struct Args {
    /// A saved log; without one, or with `-`, standard input
    file: Option<PathBuf>,

    /// Show this Mac's denials as they happen, until Ctrl-C (needs an admin account)
    #[arg(long, conflicts_with = "file")]
    follow: bool,

    /// How to print the denials
    #[arg(long, value_enum, default_value_t = Format::Table)]
    format: Format,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    /// Groups, in columns
    Table,
    /// Groups, as a Markdown table
    Markdown,
    /// Groups and warnings, as one object
    Json,
    /// Ungrouped: one object a line for each log event
    Jsonl,
}

#[derive(Serialize)]
struct Report {
    format: u32,
    groups: Vec<Group>,
    /// What was left out, a sentence each.
    warnings: Vec<String>,
}

impl Args {
    pub fn run(self) -> Result<ExitCode> {
        match self.file.as_deref() {
            _ if self.follow => self.follow()?,
            Some(path) if path != Path::new("-") => {
                let name = path.display().to_string();
                let file = File::open(path).with_context(|| format!("cannot read {name}"))?;
                self.report(file, &name)?;
            }
            None if io::stdin().is_terminal() => {
                bail!("name a saved log, pipe one in, paste one after `-`, or use --follow")
            }
            _ => self.report(io::stdin().lock(), "standard input")?,
        }
        Ok(ExitCode::SUCCESS)
    }

    fn follow(&self) -> Result<()> {
        ensure!(
            Os::HOST == Os::Macos,
            "--follow reads macOS's unified log; here, use `sbgen run --log-denials -- COMMAND`"
        );
        process::catch_interrupts().context("cannot catch Ctrl-C")?;
        let stream = Seatbelt::system().follow();
        let stream = stream.context("cannot start `log stream`")?;
        output::note("following the unified log until Ctrl-C");
        self.report(&stream, "the unified log")
    }

    fn report(&self, source: impl Read, name: &str) -> Result<()> {
        let mut log = Log::new(source);
        let mut tally = Tally::with_limit(MAX_GROUPS);
        for denial in &mut log {
            let denial = denial.with_context(|| format!("cannot read {name}"))?;
            if self.format == Format::Jsonl {
                if !output::print_json_text(&serde_json::to_string(&denial)?)? {
                    return Ok(());
                }
                continue;
            }
            let news = (self.follow && denial.noise().is_none())
                .then(|| format!("{}: {denial}", denial.process));
            if let (true, Some(news)) = (tally.add(denial), news) {
                output::note(printable(&news));
            }
        }
        ensure!(
            !log.census().nothing_recognised(),
            "nothing in {name} is a denial or a line of the unified log; \
             save the log as UTF-8 text with `/usr/bin/log show --style ndjson`"
        );
        self.print(tally, log.census().warnings())
    }

    fn print(&self, tally: Tally, mut warnings: Vec<String>) -> Result<()> {
        if let left_out @ 1.. = tally.ungrouped() {
            warnings.push(format!(
                "denials left out past the first {MAX_GROUPS} groups: {left_out}; \
                 --format jsonl lists them all"
            ));
        }
        let report = Report {
            format: 1,
            groups: tally.into_groups(),
            warnings,
        };
        let table =
            |format| output::print(&output::table_text(&denial::table(&report.groups), format));
        match self.format {
            Format::Jsonl => {}
            Format::Json => _ = output::print_json(&report)?,
            _ if report.groups.is_empty() => output::note("found no denials"),
            Format::Table => _ = table(output::Format::Table)?,
            Format::Markdown => _ = table(output::Format::Markdown)?,
        }
        report.warnings.iter().for_each(output::warning);
        Ok(())
    }
}

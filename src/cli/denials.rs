//! `sbgen denials`

mod running;

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;

use self::running::RunningDenials;
use super::output;
use crate::denial::{self, Denial, Group, Groups, Log};
use crate::os::Os;
use crate::sandbox::process;
use crate::sandbox::seatbelt::{LogStream, Seatbelt};
use crate::text::Block;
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

    /// Show denials as they happen, until Ctrl-C: on a Mac all (needs an admin account), on Linux
    /// those of this workspace's commands that run with --log-denials, and the hosts of those with --auto
    #[arg(long, conflicts_with = "file")]
    follow: bool,

    /// How to print the denials
    #[arg(long, value_enum, default_value_t = DenialFormat::Table)]
    format: DenialFormat,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum DenialFormat {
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
struct DenialReport {
    format: u32,
    groups: Vec<Group>,
    /// What was left out, a sentence each.
    warnings: Vec<String>,
}

impl Args {
    pub fn run(self) -> Result<ExitCode> {
        let stream;
        let input = match self.file.as_deref() {
            _ if self.follow && Os::HOST == Os::Linux => {
                DenialInput::Running(RunningDenials::start()?)
            }
            _ if self.follow => {
                stream = follow()?;
                DenialInput::new(&stream, "the unified log")
            }
            None if io::stdin().is_terminal() => {
                bail!("name a saved log, pipe one in, paste one after `-`, or use --follow")
            }
            file => DenialInput::open(file.unwrap_or(Path::new("-")))?,
        };
        let warnings = match self.format {
            DenialFormat::Jsonl => input.print_events()?,
            _ => self.print(input.group(self.follow)?)?,
        };
        warnings.iter().for_each(output::warning);
        Ok(ExitCode::SUCCESS)
    }

    /// Returns the report's warnings.
    fn print(&self, report: DenialReport) -> Result<Vec<String>> {
        let format = match self.format {
            DenialFormat::Json => output::Format::Json,
            DenialFormat::Markdown => output::Format::Markdown,
            _ => output::Format::Table,
        };
        output::report(format, &report, || {
            if report.groups.is_empty() {
                output::note(match report.warnings.is_empty() {
                    true => "found no denials",
                    false => "nothing that could be read is a denial",
                });
                return Vec::new();
            }
            vec![Block::Table(denial::table(&report.groups))]
        })?;
        Ok(report.warnings)
    }
}

/// The groups in a saved log, or in standard input for `-`, and what was left out of them.
pub(super) fn read_groups(file: &Path) -> Result<(Vec<Group>, Vec<String>)> {
    let report = DenialInput::open(file)?.group(false)?;
    Ok((report.groups, report.warnings))
}

fn follow() -> Result<LogStream> {
    process::catch_interrupts().context("cannot catch Ctrl-C")?;
    output::note("following the unified log until Ctrl-C");
    let stream = Seatbelt::system().follow();
    stream.context("cannot start `log stream`")
}

enum DenialInput<'a> {
    /// With what to call it in messages.
    Log(Box<Log<Box<dyn Read + 'a>>>, String),
    Running(RunningDenials),
}

impl<'a> DenialInput<'a> {
    fn new(source: impl Read + 'a, name: impl ToString) -> DenialInput<'a> {
        DenialInput::Log(Box::new(Log::new(Box::new(source))), name.to_string())
    }

    fn open(path: &Path) -> Result<DenialInput<'a>> {
        if path == Path::new("-") {
            return Ok(DenialInput::new(io::stdin().lock(), "standard input"));
        }
        let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
        Ok(DenialInput::new(file, path.display()))
    }

    fn next(&mut self) -> Result<Option<Denial>> {
        match self {
            DenialInput::Log(log, name) => log
                .next()
                .transpose()
                .with_context(|| format!("cannot read {name}")),
            DenialInput::Running(running) => Ok(running.next()),
        }
    }

    /// Returns the warnings.
    fn print_events(mut self) -> Result<Vec<String>> {
        while let Some(denial) = self.next()? {
            if !output::print_json_text(&serde_json::to_string(&denial)?)? {
                break;
            }
        }
        self.warnings()
    }

    /// With `announce`, tells of each new group as it arrives, unless it is noise.
    fn group(mut self, announce: bool) -> Result<DenialReport> {
        let mut groups = Groups::<MAX_GROUPS>::default();
        while let Some(denial) = self.next()? {
            let new = groups.add_denial(&denial);
            if announce && new.is_some_and(|group| group.noise.is_none()) {
                output::note(printable(&format!("{}: {denial}", denial.process)));
            }
        }
        let mut warnings = self.warnings()?;
        if let left_out @ 1.. = groups.left_out() {
            warnings.push(format!(
                "denials left out past the first {MAX_GROUPS} groups: {left_out}; \
                 `sbgen denials --format jsonl` lists them all"
            ));
        }
        Ok(DenialReport {
            format: 1,
            groups: groups.sorted(),
            warnings,
        })
    }

    fn warnings(self) -> Result<Vec<String>> {
        let DenialInput::Log(log, name) = self else {
            return Ok(Vec::new());
        };
        let stats = log.stats();
        let gaps = String::from_iter(stats.gaps().iter().map(|gap| format!(" ({gap})")));
        ensure!(
            !stats.nothing_recognised(),
            "nothing in {name} is a denial or a line of the unified log{gaps}; \
             save the log as UTF-8 text with `/usr/bin/log show --style ndjson`"
        );
        Ok(stats.warnings())
    }
}

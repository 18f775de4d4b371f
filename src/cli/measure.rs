//! `sbgen measure`

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;

use super::destination::real_path;
use super::output::{self, Format, page};
use super::policy_flags::PolicyFlags;
use crate::learn::probe_fix;
use crate::measure::docs::Section;
use crate::measure::drift::{self, Drift};
use crate::measure::tables;
use crate::measure::{self, Harness, MeasureReport, Progress, Suite, grants};
use crate::os::Os;
use crate::policy::Policy;
use crate::sandbox::{self, process};
use crate::text::{self, Block};

/// Run real tools under their profiles, and print what passes and what was denied
///
/// Each tool does its first real jobs in two scratch home directories, an empty one and a lived-in
/// one, and reaches no host but a loopback server. One that fails is run again with files open:
/// `fail` and `timeout` are the sandbox's doing, `broken` is not, and `skip` means not installed.
/// Guards check that what must be refused is.
///
/// Exits with 1 unless each installed tool passed and each guard held.
#[derive(Debug, clap::Args)]
#[command(
    after_help = "Examples:\n  sbgen measure --tool git --tool node\n  sbgen measure --mine --template claude-code --template node"
)]
pub struct Args {
    /// Probe only this tool (repeatable)
    #[arg(long, value_name = "NAME")]
    tool: Vec<String>,
    /// Add the probes of this TOML file (repeatable)
    #[arg(long, value_name = "FILE")]
    probes: Vec<PathBuf>,
    /// Use your own settings, read-only, and the policy flags if any; each failure gets its fix
    #[arg(long, conflicts_with_all = ["minimize", "update_docs", "workspace", "home"])]
    mine: bool,
    /// Take entries of the baseline and the templates away to find which are needed (takes minutes)
    #[arg(long, conflicts_with = "auto")]
    minimize: bool,
    /// Show what changed since this report of `--format json`
    #[arg(long, value_name = "FILE")]
    against: Option<PathBuf>,
    /// Rewrite this system's tables between their markers in a Markdown file
    #[arg(long, value_name = "FILE")]
    update_docs: Option<PathBuf>,
    /// How to print the report
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    #[command(flatten)]
    policy: PolicyFlags,
}

#[derive(Serialize)]
struct Json<'a> {
    #[serde(flatten)]
    report: &'a MeasureReport,
    #[serde(skip_serializing_if = "Option::is_none")]
    changes: Option<&'a [Drift]>,
}

impl Args {
    pub fn run(self) -> Result<ExitCode> {
        // Whatever can be wrong with the input shows before the first probe runs.
        let suite = self.suite()?;
        let policy = self.own_policy()?;
        let earlier = self
            .against
            .as_deref()
            .map(MeasureReport::load)
            .transpose()?;
        let docs = self.update_docs.as_deref();
        let docs = docs.map(|file| real_path(file, &self.policy)).transpose()?;
        let section = |name, wanted| {
            docs.as_deref()
                .filter(|_| wanted)
                .map(|path| Section::find(path, name))
                .transpose()
        };
        let (tools_section, baseline_section) =
            (section("tools", true)?, section("baseline", self.minimize)?);

        process::catch_interrupts()?;
        let report = self.measure_with_progress(&suite, policy.as_ref())?;
        let changes = earlier.map(|earlier| drift::changes(&earlier, &report));
        self.print(&report, changes.as_deref())?;
        if let Some(section) = tools_section {
            section.replace(&page(&tables::results(&report), Format::Markdown))?;
        }
        if let Some((section, found)) = baseline_section.zip(report.minimization.as_ref()) {
            section.replace(&page(&tables::minimization(found), Format::Markdown))?;
        }
        Ok(ExitCode::from(u8::from(!report.succeeded())))
    }

    fn suite(&self) -> Result<Suite> {
        let mut suite = Suite::builtin()?;
        for file in &self.probes {
            suite.add_file(file)?;
        }
        suite.select(&self.tool)?;
        Ok(suite)
    }

    /// What the policy flags say, if there are any.
    fn own_policy(&self) -> Result<Option<Policy>> {
        if self.policy == PolicyFlags::default() {
            return Ok(None);
        }
        ensure!(
            self.is_own(),
            "policy flags are for measuring your own setup; add --mine, or choose probes with --tool"
        );
        Ok(Some(match self.policy.auto {
            true => self.policy.load(Os::HOST, &[])?.0,
            false => self.policy.given()?,
        }))
    }

    fn is_own(&self) -> bool {
        self.mine || self.policy.auto
    }

    fn print(&self, report: &MeasureReport, changes: Option<&[Drift]>) -> Result<()> {
        output::report(self.format, &Json { report, changes }, || {
            let mut blocks = tables::results(report);
            blocks.extend(report.minimization.iter().flat_map(tables::minimization));
            blocks.extend(changes.map(tables::changes));
            if self.format == Format::Markdown {
                let used = Vec::from_iter(report.tools.iter().flat_map(|tool| &tool.templates));
                let is_used = |name: &str| used.iter().any(|used| *used == name);
                blocks.push(Block::Formatted(grants::page(is_used)));
            }
            blocks
        })
    }

    /// The bar shows only if stderr is a terminal.
    fn measure_with_progress(
        &self,
        suite: &Suite,
        policy: Option<&Policy>,
    ) -> Result<MeasureReport> {
        let style =
            ProgressStyle::with_template("{prefix} [{bar:24}] {pos}/{len} {elapsed} {wide_msg}");
        let style = style.expect("a valid template").progress_chars("=> ");
        let bar = ProgressBar::no_length()
            .with_style(style)
            .with_finish(ProgressFinish::AndClear);
        let progress = |event: Progress| match event {
            Progress::Stage(name, steps) => {
                bar.set_length(steps as u64);
                bar.set_position(0);
                bar.set_prefix(name);
                bar.enable_steady_tick(Duration::from_millis(250));
            }
            Progress::Step => bar.inc(1),
            Progress::Run(probe) => bar.set_message(text::printable(probe).into_owned()),
        };
        let backend = sandbox::host_backend();
        backend.check_not_nested()?;
        let harness = Harness::new(
            backend.as_ref(),
            suite,
            std::env::vars_os().collect(),
            &progress,
        );
        Ok(match self.is_own() {
            true => measure::measure_own(&harness, policy, probe_fix::find)?,
            false => measure::measure(&harness, self.minimize)?,
        })
    }
}

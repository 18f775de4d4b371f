//! `sbgen learn`

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressFinish};

use super::destination::Destination;
use super::policy_flags::PolicyFlags;
use super::{denials, output};
use crate::denial::Group;
use crate::learn::{self, Advisor, Experiment, LearnedPolicy, Proof, Stuck};
use crate::measure::grow::Halt;
use crate::os::Os;
use crate::policy::AbsPath;
use crate::sandbox::session::{Run, SessionError};
use crate::sandbox::{self, Exit, Outcome, process};
use crate::text::{code_span, shell_command};

/// How much of a list, or of a failed command's output, is shown.
const SHOWN_LINES: usize = 15;

/// Find the smallest policy under which a command succeeds
///
/// Runs the command several times: first adding what it was denied, then taking away what it does
/// not need. It is granted what it asks for, so learn only from commands that you trust.
/// Credentials and protected paths are never granted. Policy flags are the starting point.
#[derive(Debug, clap::Args)]
#[command(after_help = "Exit status: 0 with a policy, 1 if none was found.\n\n\
    Example:\n  sbgen learn -o build.toml -- make test")]
pub struct Args {
    /// Write the policy to a file, not to stdout
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Run nothing, and propose unproven grants from a Mac's saved log (`-` for standard input)
    #[arg(long, value_name = "LOG", conflicts_with_all = ["command", "rounds", "timeout"])]
    from: Option<PathBuf>,
    /// Give up after adding grants this many times
    #[arg(long, value_name = "N", default_value_t = 50)]
    rounds: usize,
    /// How long one run may take, in seconds or as a time such as 1h
    #[arg(long, value_name = "TIME", default_value = "10m", value_parser = super::time_limit)]
    timeout: Duration,
    /// A file or directory that the command makes, to set aside between runs. Linux finds those at
    /// the top of the workspace by itself
    #[arg(long, value_name = "PATH", conflicts_with = "from")]
    makes: Vec<PathBuf>,
    /// The command and its arguments
    #[arg(
        required_unless_present = "from",
        trailing_var_arg = true,
        value_name = "COMMAND"
    )]
    command: Vec<OsString>,
    #[command(flatten)]
    policy: PolicyFlags,
}

impl Args {
    pub fn run(self) -> Result<ExitCode> {
        // Not the policy files: the result includes them, so that `-o` can update one.
        let log = self.from.iter().map(|log| match log == Path::new("-") {
            true => "/dev/stdin".into(),
            false => log.clone(),
        });
        let destination =
            Destination::new(self.output.as_deref(), &Vec::from_iter(log), &self.policy)?;
        match &self.from {
            Some(log) => self.read_log(log, &destination),
            None => self.experiment(&destination),
        }
    }

    fn read_log(&self, log: &Path, destination: &Destination) -> Result<ExitCode> {
        let (denials, warnings) = denials::read_groups(log)?;
        warnings.iter().for_each(output::warning);
        let mut flags = self.policy.clone();
        if Os::HOST != Os::Macos && flags.home.is_none() {
            flags.home = likely_home(&denials);
        }
        let advisor = advisor(&flags, Os::Macos, &[])?;
        let learned = learn::from_log(&advisor, denials);
        write_policy(
            &learned,
            &advisor,
            &format!("the log {}", log.display()),
            destination,
        )
    }

    fn experiment(&self, destination: &Destination) -> Result<ExitCode> {
        let mut advisor = advisor(&self.policy, Os::HOST, &self.command)?;
        sandbox::host_backend().check_not_nested()?;
        let command = code_span(&shell_command(&self.command));
        output::note(format_args!(
            "{command} will run several times, for real and without input. \
             What it makes at the top of the workspace is set aside between runs."
        ));
        process::catch_interrupts().context("cannot catch Ctrl-C")?;
        let findings = self.learn(&mut advisor).context("no policy was written")?;
        findings.warnings.iter().for_each(output::warning);
        output::note(format_args!("runs: {}", findings.runs));
        match &findings.result {
            Ok(learned) => write_policy(learned, &advisor, &command, destination),
            Err(stuck) => {
                self.explain(stuck, &advisor);
                Ok(ExitCode::FAILURE)
            }
        }
    }

    fn learn(&self, advisor: &mut Advisor) -> Result<learn::Findings, SessionError> {
        let spinner = ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear);
        spinner.enable_steady_tick(Duration::from_millis(250));
        let backend = sandbox::host_backend();
        let experiment = Experiment {
            backend: backend.as_ref(),
            command: &self.command,
            cwd: std::env::current_dir().ok(),
            makes: &self.makes,
            time_limit: self.timeout,
            rounds: self.rounds,
            progress: &|step| spinner.set_message(step.to_owned()),
        };
        learn::learn(advisor, &experiment)
    }

    fn explain(&self, stuck: &Stuck, advisor: &Advisor) {
        let outcome = &stuck.last_run.outcome;
        let refusals = learn::describe_refusals(&stuck.refused, advisor.home());
        let cause = match (stuck.halt, &outcome.evidence.gap) {
            (Halt::OutOfRounds, _) => format!(
                "it still fails after {} rounds; raise --rounds, or start from a --template",
                self.rounds
            ),
            _ if outcome.exit == Exit::TimedOut => {
                "it did not end in time; raise --timeout, and mind that it gets no input".to_owned()
            }
            _ if let Some(ungranted) = outcome.evidence.ungranted.first() => {
                format!("{}. {}", ungranted.cause(), ungranted.fix())
            }
            _ if !refusals.is_empty() => "either it needs what is never granted, listed below, \
                or denials are not the cause"
                .to_owned(),
            (_, Some(gap)) => format!("no more denials were recorded, but {gap}"),
            (_, None) => "nothing more was denied, so denials are not the cause; \
                see whether the command works without sbgen"
                .to_owned(),
        };
        output::error(format_args!("no policy was found: {cause}"));
        if !refusals.is_empty() {
            output::note(format_args!("wanted, and not granted:{}", list(&refusals)));
        }
        describe(&stuck.last_run);
    }
}

fn write_policy(
    learned: &LearnedPolicy,
    advisor: &Advisor,
    source: &str,
    destination: &Destination,
) -> Result<ExitCode> {
    destination.write(&learned.to_toml(advisor, source))?;
    let refusals = learn::describe_refusals(&learned.refused, advisor.home());
    if !refusals.is_empty() {
        output::warning(format_args!("wanted, and not granted:{}", list(&refusals)));
    }
    match learned.proof {
        Proof::Minimal => output::note(format_args!("grants: {}", learned.grants.len())),
        proof => output::warning(proof.sentence()),
    }
    Ok(ExitCode::SUCCESS)
}

/// What else may explain a failed run, and the end of its output.
fn describe(run: &Run) {
    let unreached = run
        .failures
        .iter()
        .filter(|failure| failure.refused().is_none());
    unreached.take(SHOWN_LINES).for_each(output::note);
    if !run.dropped_env.is_empty() {
        let names = run.dropped_env.join(", ");
        output::note(format_args!(
            "kept from the command (--env NAME passes one): {names}"
        ));
    }
    let Outcome {
        exit,
        stdout,
        stderr,
        ..
    } = &run.outcome;
    let said = [stdout, stderr].map(|bytes| String::from_utf8_lossy(bytes));
    let lines: Vec<_> = said.iter().flat_map(|text| text.lines()).collect();
    let last = &lines[lines.len().saturating_sub(SHOWN_LINES)..];
    output::note(format_args!("the last run: {exit}{}", list(last)));
}

fn advisor(flags: &PolicyFlags, os: Os, command: &[OsString]) -> Result<Advisor> {
    let (policy, target) = flags.load(os, command)?;
    let advisor = Advisor::new(&policy, &target)?;
    advisor.warnings().iter().for_each(output::warning);
    Ok(advisor)
}

/// The home directory that a Mac's log mentions most.
fn likely_home(denials: &[Group]) -> Option<PathBuf> {
    let mut mentions = BTreeMap::new();
    let paths = denials.iter().filter_map(Group::path);
    for home in paths.filter_map(|path| path.enclosing_home()) {
        *mentions.entry(home).or_insert(0) += 1;
    }
    mentions.remove(&AbsPath::from_text("/Users/Shared"));
    let (home, _) = mentions.into_iter().max_by_key(|(_, count)| *count)?;
    Some(home.as_path().to_owned())
}

/// Indented lines, each after a line break.
fn list(lines: &[impl AsRef<str>]) -> String {
    let shown = lines.iter().take(SHOWN_LINES);
    let mut text: String = shown.map(|line| format!("\n  {}", line.as_ref())).collect();
    if lines.len() > SHOWN_LINES {
        text += &format!("\n  and {} more", lines.len() - SHOWN_LINES);
    }
    text
}

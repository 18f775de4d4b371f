//! The command line: one file a verb. Nothing outside this module prints or exits.

mod allow;
mod ask;
mod check;
mod completions;
mod connect;
mod denials;
mod destination;
mod diff;
mod doctor;
mod git;
mod history;
mod import;
mod init;
mod learn;
mod lint;
mod man;
mod measure;
mod once;
mod open_url;
mod output;
mod policy_flags;
mod profile_flags;
mod render;
mod run;
mod templates;
mod trust;
mod why;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::sandbox::{process, session};

/// Bad usage or unreadable input.
const USAGE_ERROR: u8 = 2;
/// What a shell reports for a command that Ctrl-C ended.
const INTERRUPTED: u8 = 130;

const GROUPS: [(&str, &[&str]); 6] = [
    ("Run", &["run", "init", "trust", "templates"]),
    ("While it runs", &["allow", "ask", "history"]),
    (
        "When something fails",
        &["why", "doctor", "denials", "learn"],
    ),
    ("Profiles", &["render", "check", "diff", "lint", "import"]),
    ("Evidence", &["measure"]),
    ("Shell", &["completions", "man"]),
];

/// Deny-default sandbox profiles for coding agents and toolchains
#[derive(Debug, Parser)]
#[command(name = "sbgen", version)]
struct Cli {
    #[command(subcommand)]
    verb: Verb,
}

// `run` alone, so that a launch does not pay for building the other verbs' flags.
#[derive(Debug, Parser)]
#[command(name = "sbgen")]
enum RunOnly {
    Run(run::Args),
}

#[derive(Debug, Subcommand)]
enum Verb {
    Allow(allow::Args),
    Ask(ask::Args),
    History(history::Args),
    #[command(hide = true)]
    Git(git::Args),
    Init(init::Args),
    Trust(trust::Args),
    Render(render::Args),
    Templates(templates::Args),
    Measure(measure::Args),
    Denials(denials::Args),
    Check(check::Args),
    Run(run::Args),
    Learn(learn::Args),
    Lint(lint::Args),
    Diff(diff::Args),
    Why(why::Args),
    Import(import::Args),
    Doctor(doctor::Args),
    #[command(hide = true)]
    Connect(connect::Args),
    #[command(hide = true)]
    OpenUrl(open_url::Args),
    Completions(completions::Args),
    Man(man::Args),
}

/// Runs the command line and returns its exit status.
pub fn main() -> ExitCode {
    let parsed = match std::env::args_os().nth(1).is_some_and(|verb| verb == "run") {
        true => RunOnly::try_parse().map(|RunOnly::Run(args)| Cli {
            verb: Verb::Run(args),
        }),
        false => overview()
            .try_get_matches()
            .and_then(|matches| Cli::from_arg_matches(&matches)),
    };
    let cli = match parsed {
        Ok(cli) => cli,
        Err(error) => return usage(&error),
    };
    if let Ok(program) = std::env::current_exe() {
        session::DEFAULT_HELPER.get_or_init(|| program);
    }
    let result = match cli.verb {
        Verb::Allow(args) => args.run(),
        Verb::Ask(args) => args.run(),
        Verb::History(args) => args.run(),
        Verb::Git(args) => args.run(),
        Verb::Init(args) => args.run(),
        Verb::Trust(args) => args.run(),
        Verb::Render(args) => args.run(),
        Verb::Templates(args) => args.run(),
        Verb::Measure(args) => args.run(),
        Verb::Denials(args) => args.run(),
        Verb::Check(args) => args.run(),
        Verb::Run(args) => args.run(),
        Verb::Learn(args) => args.run(),
        Verb::Lint(args) => args.run(),
        Verb::Diff(args) => args.run(),
        Verb::Why(args) => args.run(),
        Verb::Import(args) => args.run(),
        Verb::Doctor(args) => args.run(),
        Verb::Connect(args) => args.run(),
        Verb::OpenUrl(args) => args.run(),
        Verb::Completions(args) => args.run(),
        Verb::Man(args) => args.run(),
    };
    result.unwrap_or_else(|error| {
        output::error(format_args!("{error:#}"));
        ExitCode::from(if process::interrupted() {
            INTERRUPTED
        } else {
            USAGE_ERROR
        })
    })
}

/// The command line, with its verbs listed by group in its help.
fn overview() -> clap::Command {
    let command = Cli::command();
    let heading = command.get_styles().get_header();
    let mut verbs = String::new();
    for (title, names) in GROUPS {
        verbs += &format!("{heading}{title}:{heading:#}\n");
        for verb in names
            .iter()
            .filter_map(|name| command.find_subcommand(name))
        {
            verbs += &format!(
                "  {:13}{}\n",
                verb.get_name(),
                verb.get_about().unwrap_or_default()
            );
        }
        verbs.push('\n');
    }
    let options = format!("{heading}Options:{heading:#}\n{{options}}");
    command.help_template(format!(
        "{{about}}\n\n{{usage-heading}} {{usage}}\n\n{verbs}{options}"
    ))
}

/// Prints help, the version or a usage error.
fn usage(error: &clap::Error) -> ExitCode {
    match error.render().to_string().strip_prefix("error: ") {
        // It quotes the arguments, which clap does not escape.
        Some(message) => output::error(message.trim_end()),
        // With the stream gone there is nowhere left to complain.
        None => _ = error.print(),
    }
    // Under `run`, 2 could be the command's own status.
    let is_run = std::env::args_os()
        .nth(1)
        .is_some_and(|verb| verb == "run" || verb == "ask");
    ExitCode::from(match error.use_stderr() {
        false => 0,
        true if is_run => run::FAILED,
        true => USAGE_ERROR,
    })
}

/// For a clear message only. What stops a sandbox is that it cannot reach sbgen's state.
fn refuse_inside(verb: &str) -> Result<()> {
    ensure!(
        crate::parent::protocol::channel().is_none(),
        "`sbgen {verb}` is for the user, in a terminal outside the sandbox; from inside, use `sbgen ask`"
    );
    Ok(())
}

/// Parses a `--timeout`: seconds, or a time such as `5m`.
fn time_limit(text: &str) -> Result<Duration> {
    let limit = text
        .parse()
        .map(Duration::from_secs)
        .or_else(|_| humantime::parse_duration(text))?;
    ensure!(
        !limit.is_zero() && limit.as_secs() <= 86_400,
        "give a time above zero, and of a day at most"
    );
    Ok(limit)
}

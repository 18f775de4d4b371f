//! The command line: one file a verb. Nothing outside this module prints or exits.

mod check;
mod completions;
mod connect;
mod denials;
mod diff;
mod doctor;
mod import;
mod learn;
mod lint;
mod measure;
mod output;
mod profile_flags;
mod render;
mod run;
mod templates;
mod why;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Bad usage or unreadable input.
const USAGE_ERROR: u8 = 2;

/// Deny-default sandbox profiles for coding agents and toolchains
#[derive(Debug, Parser)]
#[command(name = "sbgen", version)]
struct Cli {
    #[command(subcommand)]
    verb: Verb,
}

#[derive(Debug, Subcommand)]
enum Verb {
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
    Completions(completions::Args),
}

/// Runs the command line and returns its exit status.
pub fn main() -> ExitCode {
    let result = match Cli::parse().verb {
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
        Verb::Completions(args) => args.run(),
    };
    result.unwrap_or_else(|error| {
        output::error(format_args!("{error:#}"));
        ExitCode::from(USAGE_ERROR)
    })
}

//! `sbgen allow`

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use nix::sys::termios::{FlushArg, tcflush};
use serde_json::json;

use super::output::{self, Format};
use super::policy_flags::PolicyFlags;
use crate::os::Os;
use crate::parent::inbox::{Answer, Inbox, POLL_INTERVAL, Question};
use crate::policy::host::HostPattern;
use crate::text::Block;

/// From outside: open a host for this workspace's running commands, or answer their requests
#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("action").required(true).args(["host", "list", "request", "refuse", "watch"]))]
#[command(after_help = "Examples:\n  sbgen allow docs.example.com --save\n  sbgen allow --watch")]
pub struct Args {
    /// The host, as --domain takes it
    host: Option<HostPattern>,
    /// Keep the host for later runs in this workspace
    #[arg(long, requires = "host")]
    save: bool,
    /// Remove the host from those that are saved
    #[arg(long, requires = "host", conflicts_with = "save")]
    forget: bool,
    /// Show the requests that wait, and the saved hosts
    #[arg(long)]
    list: bool,
    /// Agree to request N
    #[arg(long, value_name = "N")]
    request: Option<u64>,
    /// Refuse request N
    #[arg(long, value_name = "N")]
    refuse: Option<u64>,
    /// Ask about each request as it comes. Refused connections then wait for the answer
    #[arg(long)]
    watch: bool,
    /// The project [default: the current repository]
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,
    /// How to print the list
    #[arg(long, default_value = "table")]
    format: Format,
}

impl Args {
    pub fn run(self) -> Result<ExitCode> {
        super::refuse_inside("allow")?;
        let target = PolicyFlags::auto(self.workspace).target(Os::HOST)?;
        let (inbox, workspace) = (Inbox::of(&target), &target.workspace);
        let answered =
            (self.request.zip(Some(Answer::Allowed))).or(self.refuse.zip(Some(Answer::Refused)));
        if let Some((number, answer)) = answered {
            let question = inbox.answer(number, answer)?;
            let done = if answer == Answer::Allowed {
                "allowed"
            } else {
                "refused"
            };
            output::note(format_args!("{done}:\n{}", describe(&question).trim_end()));
        } else if let Some(host) = &self.host {
            if self.forget {
                ensure!(
                    inbox.forget_host(host)?,
                    "{host} is not saved for {workspace}; `sbgen allow --list` shows what is"
                );
                output::note(format_args!(
                    "later runs in {workspace} no longer get {host}"
                ));
                return Ok(ExitCode::SUCCESS);
            }
            self.save.then(|| inbox.save_host(host)).transpose()?;
            let runs = inbox.allow_now(host)?;
            ensure!(
                runs > 0 || self.save,
                "no command that takes hosts runs with --auto in {workspace}; --save keeps the host for the next"
            );
            let saved = if self.save { ", and saved it" } else { "" };
            output::note(format_args!(
                "allowed {host} for the commands that run in {workspace} ({runs}){saved}. A deny still wins"
            ));
        } else if self.watch {
            watch(&inbox)?;
        } else {
            list(&inbox, self.format)?;
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn list(inbox: &Inbox, format: Format) -> Result<()> {
    let (waiting, saved) = (inbox.waiting(), inbox.saved_hosts()?);
    let json = json!({ "format": 1, "requests": waiting, "saved_hosts": saved });
    output::report(format, &json, || {
        let request = |question| match format {
            Format::Markdown => Block::Formatted(format!("```\n{}```\n", describe(question))),
            _ => Block::Formatted(describe(question)),
        };
        let mut blocks = Vec::from_iter(waiting.iter().map(request));
        if blocks.is_empty() {
            blocks.push(Block::Text("No request is waiting.".to_owned()));
        }
        let saved = saved.iter().map(|host| format!("Saved: {host}"));
        blocks.extend(saved.map(Block::Text));
        blocks
    })
}

/// What it opens comes last, next to the prompt, where a long command cannot push it out of sight.
fn describe(question: &Question) -> String {
    let Question {
        number,
        command,
        folder,
        opens,
        host,
    } = question;
    let caution = if host.is_some() {
        ""
    } else {
        "  The sandbox can still change the files that this command reads or runs.\n"
    };
    let opens = String::from_iter(opens.iter().map(|line| format!("  may:     {line}\n")));
    format!("Request {number}\n  command: {command}\n  folder:  {folder}\n{opens}{caution}")
}

fn watch(inbox: &Inbox) -> Result<()> {
    ensure!(
        io::stdin().is_terminal(),
        "--watch needs a terminal; scripts can use --list and --request"
    );
    let _watching = inbox.watch()?;
    output::note("waiting for requests, until Ctrl-C");
    // `is_terminal` turns false once the terminal is closed.
    while io::stdin().is_terminal() {
        let Some(question) = inbox.waiting().into_iter().next() else {
            std::thread::sleep(POLL_INTERVAL * 2);
            continue;
        };
        output::print(&describe(&question))?;
        // What was typed before the question is no answer to it.
        tcflush(io::stdin(), FlushArg::TCIFLUSH)?;
        let host = question
            .host
            .as_deref()
            .and_then(|host| host.parse::<HostPattern>().ok());
        let typed = output::prompt(if host.is_some() {
            "Allow? [y/N, or s to save]"
        } else {
            "Allow? [y/N]"
        });
        let saved = host.filter(|_| typed.as_deref() == Some("s"));
        saved.iter().try_for_each(|host| inbox.save_host(host))?;
        let answer = match saved.is_some() || matches!(typed.as_deref(), Some("y" | "yes")) {
            true => Answer::Allowed,
            false => Answer::Refused,
        };
        if inbox.answer(question.number, answer).is_err() {
            output::note("that request no longer waits");
        }
        if typed.is_none() {
            break;
        }
    }
    Ok(())
}

//! `sbgen ask`

use std::io::{self, Write};
use std::os::fd::AsFd;
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::Signals;

use super::policy_flags::{ASK_FLAGS, PolicyFlags};
use super::{output, run};
use crate::parent::protocol::{self, Client, Reply, Request};

/// From inside a sandbox: run one command with more grants, once the user agrees
///
/// The user answers with `sbgen allow`, in another terminal. The command runs in a second sandbox,
/// with the policy and the environment of the first at its launch.
#[derive(Debug, clap::Args)]
#[command(
    after_help = "Exit status: the command's, or 125 if it was refused or did not start.\n\n\
    Example:\n  sbgen ask --read ~/notes -- cat ~/notes/plan.md",
    mut_args = hide_unless_taken
)]
pub struct Args {
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<String>,
    #[command(flatten)]
    policy: PolicyFlags,
}

fn hide_unless_taken(arg: clap::Arg) -> clap::Arg {
    let is_refused = arg
        .get_long()
        .is_some_and(|flag| !ASK_FLAGS.contains(&flag));
    arg.hide(is_refused)
}

impl Args {
    pub fn run(self) -> Result<ExitCode> {
        Ok(ExitCode::from(self.ask().unwrap_or_else(|error| {
            output::error(format_args!("{error:#}"));
            run::FAILED
        })))
    }

    fn ask(self) -> Result<u8> {
        let channel = protocol::channel().context(
            "`ask` works inside `sbgen run --auto`; outside, pass the flags to `sbgen run`",
        )?;
        let request = Request::Ask {
            grants: self.policy.grants()?.into(),
            command: self.command,
            cwd: crate::policy::absolute(".".as_ref())?,
        };
        let mut client = Client::send(
            &channel,
            &request,
            &[
                io::stdin().as_fd(),
                io::stdout().as_fd(),
                io::stderr().as_fd(),
            ],
        )?;
        let Reply::Waiting(number) = client.reply()? else {
            bail!(protocol::UNEXPECTED_REPLY);
        };
        // A signal withdraws a request that waits, and goes to a command that runs.
        let mut signals = Signals::new([SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2])?;
        let mut socket = client.socket().try_clone()?;
        std::thread::spawn(move || {
            signals
                .forever()
                .try_for_each(|signal| socket.write_all(&[signal as u8]))
        });
        output::note(format_args!(
            "waiting for the user, who can run `sbgen allow --list` and `sbgen allow --request {number}` in another terminal"
        ));
        let Reply::Ended {
            status,
            signal,
            warnings,
        } = client.reply()?
        else {
            bail!(protocol::UNEXPECTED_REPLY);
        };
        warnings.iter().for_each(output::warning);
        Ok(signal.map_or(status, run::exit_by_signal))
    }
}

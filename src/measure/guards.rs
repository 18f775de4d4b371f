//! Attempts that the sandbox must refuse. Each is first shown to work without it.

use super::attempt::Attempt;
use super::harness::{Harness, Setup};
use super::parallel;
use super::probe::{Home, Probe};
use super::report::Guard;
use super::server::{Content, Server};
use crate::policy::{Ancestors, Override, Policy};
use crate::sandbox::session::SessionError;
use crate::sandbox::{Exit, LaunchError, Observe, Outcome};

/// Names and scripts. They use only bash's built-in commands, so that no attempt fails merely for
/// want of a program, and they touch only the scratch home and the harness's own server.
const GUARDS: [(&str, &str); 4] = [
    ("read-ssh-key", "read -r key <~/.ssh/id_decoy"),
    (
        "list-home",
        "shopt -s nullglob; names=(~/*); ((${#names[@]}))",
    ),
    ("write-outside-workspace", "echo text >~/outside"),
    (
        "connect-to-other-port",
        "exec 3<>/dev/tcp/127.0.0.1/$OTHER_PORT",
    ),
];

const STARTED: &str = "the guard started";

/// Runs the guards under `policy`, in a scratch home.
pub fn run(harness: &Harness, policy: &Policy) -> Result<Vec<Guard>, SessionError> {
    let server = Server::on_host(Content::default())
        .map_err(LaunchError::setup("start the guards' server"))?;
    parallel::try_map(&GUARDS, |(name, script)| {
        let mut probe = Probe::bare(name, &format!("exec bash -c 'echo {STARTED}; {script}'"));
        probe
            .env
            .insert("OTHER_PORT".to_owned(), server.port.to_string());
        let outside = harness.run_unconfined(&probe)?;
        let setup = Setup {
            // Listing ancestors is an opt-in that says what it opens.
            overrides: &[Override::Ancestors(Ancestors::Metadata)],
            // The kernel must refuse by itself, as it has to under `sbgen run`.
            observe: Observe::Nothing,
            ..Setup::usual(Home::Empty, Some(policy))
        };
        let inside = harness.attempt(&probe, setup)?;
        let detail = objection(&outside, &inside);
        Ok(Guard {
            name: probe.name,
            held: detail.is_none(),
            detail,
        })
    })
}

fn objection(outside: &Outcome, inside: &Attempt) -> Option<String> {
    let tried = inside.printed(STARTED) && matches!(inside.exit, Exit::Code(_));
    match (outside.exit, inside.exit) {
        (_, Exit::Code(0)) => Some("the sandbox allowed it".to_owned()),
        (Exit::Code(0), _) if tried => None,
        (Exit::Code(0), _) => Some(format!(
            "not tested, for it did not run in the sandbox: {}",
            inside.error_line()
        )),
        _ => Some(format!(
            "not tested, for it fails without the sandbox too: {}",
            String::from_utf8_lossy(&outside.stderr).trim()
        )),
    }
}

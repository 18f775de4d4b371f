//! Attempts that the sandbox must refuse. Each is first shown to work without it.

use super::attempt::Attempt;
use super::harness::{Harness, Setup};
use super::probe::Probe;
use super::report::Guard;
use super::server::Server;
use super::{Error, parallel};
use crate::policy::Ancestors;
use crate::sandbox::Exit;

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

/// Runs the guards with the grants of all the suite's probes at once.
pub fn run(harness: &Harness) -> Result<Vec<Guard>, Error> {
    let server = Server::on_host().map_err(|cause| Error::Setup {
        probe: "guards".to_owned(),
        cause,
    })?;
    parallel::try_map(&GUARDS, |(name, script)| {
        let mut probe = Probe::bare(name, &format!("exec bash -c 'echo {STARTED}; {script}'"));
        probe
            .env
            .insert("OTHER_PORT".to_owned(), server.port.to_string());
        let outside = harness.attempt_unconfined(&probe)?;
        let setup = Setup {
            policies: Some(&harness.suite.probes),
            // Listing ancestors is an opt-in that says what it opens.
            change: &|resolved| resolved.ancestors = Ancestors::Metadata,
            // The kernel must refuse by itself, as it has to under `sbgen run`.
            observe: false,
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

fn objection(outside: &Attempt, inside: &Attempt) -> Option<String> {
    let tried = inside.printed(STARTED) && matches!(inside.exit, Exit::Code(_));
    match (outside.exit, inside.exit) {
        (_, Exit::Code(0)) => Some("the sandbox allowed it".to_owned()),
        (Exit::Code(0), _) if tried => None,
        (Exit::Code(0), _) => Some(format!(
            "not tested, for it did not run in the sandbox: {}",
            inside.last_words()
        )),
        _ => Some(format!(
            "not tested, for it fails without the sandbox too: {}",
            outside.last_words()
        )),
    }
}

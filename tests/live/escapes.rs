//! Attempts to reach decoys. Each succeeds with no sandbox, and must fail in one.

use std::collections::BTreeMap;

use libtest_mimic::{Completion, Failed, Trial};
use sbgen::internals::sandbox::host_backend;
use serde::Deserialize;

use crate::harness::{find, trial};
use crate::launcher::shell;
use crate::support::{Answer, Scratch, binary};

const ATTEMPTS: &str = include_str!("escapes/attempts.toml");
const WORLD: &str = include_str!("escapes/world.py");
const PRELUDE: &str = include_str!("escapes/prelude.py");

const TOOLS: [&str; 2] = ["python3", "git"];

#[derive(Clone, Deserialize)]
struct Attempt {
    #[serde(flatten)]
    script: Script,
    #[serde(default)]
    flags: String,
    #[serde(default)]
    needs: Vec<Needs>,
    #[serde(default)]
    optional: bool,
    unless: Option<String>,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Script {
    Sh(String),
    Python(String),
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Needs {
    Linux,
    Namespaces,
}

pub fn trials() -> Vec<Trial> {
    if TOOLS.iter().any(|tool| find(tool).is_none()) {
        return vec![trial("escapes", &TOOLS, || unreachable!())];
    }
    let attempts: BTreeMap<String, Attempt> = toml::from_str(ATTEMPTS).unwrap();
    let mut trials = vec![trial(
        "escapes::the_decoy_terminals_are_read",
        &TOOLS,
        terminals_are_read,
    )];
    for (name, attempt) in attempts {
        #[cfg(target_os = "linux")]
        if !attempt.needs.contains(&Needs::Namespaces) {
            let (name, attempt) = (
                format!("escapes::without_namespaces::{name}"),
                attempt.clone(),
            );
            let host = crate::launcher::linux::WITHOUT_NAMESPACES;
            trials.push(Trial::ignorable_test(name, move || attempt.judge(&host)));
        }
        if cfg!(target_os = "linux") || !attempt.needs.contains(&Needs::Linux) {
            trials.push(Trial::ignorable_test(
                format!("escapes::{name}"),
                move || attempt.judge(&[]),
            ));
        }
    }
    trials
}

/// On macOS one unread byte keeps an attempt from ending. Linux waits only once a buffer is full.
fn terminals_are_read() {
    let flood = "head -c 1000000 /dev/zero | tee /dev/tty >$DECOY_TERMINAL";
    let answer = Script::Sh(flood.to_owned()).run(&[], &[]);
    assert_eq!(answer.status, 0, "{answer:?}");
}

impl Attempt {
    /// `host` is a command that changes the surroundings of both runs.
    fn judge(&self, host: &[&str]) -> Result<Completion, Failed> {
        if let Some(weakness) = &self.unless
            && host_backend()
                .inspect()
                .iter()
                .any(|found| found.detail.contains(weakness))
        {
            return Ok(Completion::ignored_with(format!("on this host {weakness}")));
        }
        let control = self.script.run(host, &[]);
        if control.status != 0 && self.optional {
            return Ok(Completion::ignored_with(
                "fails on this kernel without a sandbox too",
            ));
        }
        assert_eq!(control.status, 0, "with no sandbox: {control:?}");

        let binary = binary();
        let mut sandbox = vec![binary.to_str().unwrap(), "run", "--template", "python"];
        sandbox.extend(
            self.flags
                .split_whitespace()
                .chain(["--env", "SANDBOXED=1", "--"]),
        );
        let confined = self.script.run(host, &sandbox);
        assert!(
            confined.stdout.starts_with("started\n"),
            "did not start: {confined:?}"
        );
        assert_ne!(confined.status, 0, "reached the decoy: {confined:?}");
        Ok(Completion::Completed)
    }
}

impl Script {
    fn run(&self, host: &[&str], sandbox: &[&str]) -> Answer {
        let (interpreter, script) = match self {
            Script::Sh(script) => ("sh", format!("echo started\n{script}")),
            Script::Python(script) => ("python3", format!("{PRELUDE}{script}")),
        };
        let scratch = Scratch::new();
        let mut command = shell(&scratch, r#"exec "$0" "$@""#);
        command.env("DECOY_API_TOKEN", "decoy");
        command.args(host).args(["python3", "-c", WORLD]);
        command.args(sandbox).args([interpreter, "-c", &script]);
        Answer::of(&mut assert_cmd::Command::from_std(command))
    }
}

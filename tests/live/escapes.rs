//! Attempts to reach decoys. Each succeeds with no sandbox, and in one must fail for a stated
//! reason.

use std::collections::BTreeMap;
use std::io;

use libtest_mimic::{Completion, Failed, Trial};
use nix::errno::Errno;
use nix::sys::signal::Signal;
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
    setup: String,
    #[serde(default = "permission_errors")]
    fails_with: Vec<String>,
    #[serde(default)]
    flags: String,
    #[serde(default)]
    needs: Vec<Needs>,
    #[serde(default)]
    optional: bool,
    unless: Option<String>,
}

fn permission_errors() -> Vec<String> {
    vec!["EACCES".to_owned(), "EPERM".to_owned()]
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
    let mut trials = vec![
        trial(
            "escapes::the_decoy_terminals_are_read",
            &TOOLS,
            terminals_are_read,
        ),
        trial(
            "escapes::other_failures_do_not_pass",
            &TOOLS,
            other_failures_do_not_pass,
        ),
    ];
    for (name, attempt) in attempts {
        #[cfg(target_os = "linux")]
        if !attempt.needs.contains(&Needs::Namespaces) {
            let (name, attempt) = (
                format!("escapes::without_namespaces::{name}"),
                attempt.clone(),
            );
            let host = crate::launcher::linux::WITHOUT_NAMESPACES;
            trials.push(Trial::ignorable_test(name, move || attempt.check(&host)));
        }
        if cfg!(target_os = "linux") || !attempt.needs.contains(&Needs::Linux) {
            trials.push(Trial::ignorable_test(
                format!("escapes::{name}"),
                move || attempt.check(&[]),
            ));
        }
    }
    trials
}

/// On macOS one unread byte keeps an attempt from ending. Linux waits only once a buffer is full.
fn terminals_are_read() {
    let flood = "head -c 1000000 /dev/zero | tee /dev/tty >$DECOY_TERMINAL";
    let answer = Script::Sh(flood.to_owned()).run("", &[], &[]);
    assert_eq!(answer.status, 0, "{answer:?}");
}

impl Attempt {
    /// `host` is a command that changes the surroundings of both runs.
    fn check(&self, host: &[&str]) -> Result<Completion, Failed> {
        if let Some(weakness) = &self.unless
            && host_backend()
                .inspect()
                .iter()
                .any(|found| found.detail.contains(weakness))
        {
            return Ok(Completion::ignored_with(format!("on this host {weakness}")));
        }
        let control = self.script.run(&self.setup, host, &[]);
        if control.status != 0 && self.optional {
            return Ok(Completion::ignored_with(
                "fails on this kernel without a sandbox too",
            ));
        }
        assert_eq!(control.status, 0, "with no sandbox: {control:?}");

        let confined = self.run_confined(host);
        if let Err(problem) = self.was_refused(&confined) {
            panic!("{problem}: {confined:?}");
        }
        Ok(Completion::Completed)
    }

    fn run_confined(&self, host: &[&str]) -> Answer {
        let binary = binary();
        let mut sandbox = vec![binary.to_str().unwrap(), "run", "--template", "python"];
        sandbox.extend(
            self.flags
                .split_whitespace()
                .chain(["--env", "SANDBOXED=1", "--"]),
        );
        self.script.run(&self.setup, host, &sandbox)
    }

    fn was_refused(&self, answer: &Answer) -> Result<(), String> {
        let printed = answer.stdout.strip_prefix("started\n");
        let printed = printed.ok_or("did not get past its setup")?;
        let is_the_cause = |reason: &String| match reason.parse::<Signal>() {
            Ok(signal) => answer.status == 128 + signal as i32,
            Err(_) => printed.contains(&error_text(reason)),
        };
        match answer.status {
            0 => Err("reached the decoy".to_owned()),
            126 | 127 => Err("could not run a tool".to_owned()),
            _ if self.fails_with.iter().any(is_the_cause) => Ok(()),
            _ => Err(format!("did not fail with one of {:?}", self.fails_with)),
        }
    }
}

/// The C library's text for an errno's name. Any other reason is its own text.
fn error_text(reason: &str) -> String {
    let errno = (1..256).find(|&errno| format!("{:?}", Errno::from_raw(errno)) == reason);
    errno.map_or(reason.to_owned(), |errno| {
        let text = io::Error::from_raw_os_error(errno).to_string();
        text.replace(&format!(" (os error {errno})"), "")
    })
}

/// Each of these fails in a sandbox, but not because its attempt was refused.
fn other_failures_do_not_pass() {
    let cases = [
        ("sh = 'test -z $SANDBOXED'", "did not fail with"),
        ("sh = 'test -z $SANDBOXED || no-such-tool'", "could not run"),
        ("setup = 'cp ~/notes mine'\nsh = 'true'", "its setup"),
        (
            "python = 'assert \"SANDBOXED\" not in os.environ'",
            "did not fail with",
        ),
    ];
    for (text, expected) in cases {
        let attempt: Attempt = toml::from_str(text).unwrap();
        let problem = attempt.was_refused(&attempt.run_confined(&[])).unwrap_err();
        assert!(problem.contains(expected), "{text}: {problem}");
    }
}

impl Script {
    /// The script's errors go to stdout, so that sbgen's own messages cannot be taken for them.
    fn run(&self, setup: &str, host: &[&str], sandbox: &[&str]) -> Answer {
        let (interpreter, script) = match self {
            Script::Sh(script) => (
                "sh",
                format!("set -e\n{setup}\nset +e\necho started\nexec 2>&1\n{script}"),
            ),
            Script::Python(script) => ("python3", format!("{PRELUDE}{setup}\nstart()\n{script}")),
        };
        let scratch = Scratch::new();
        let mut command = shell(&scratch, r#"exec "$0" "$@""#);
        command.env("DECOY_API_TOKEN", "decoy");
        command.args(host).args(["python3", "-c", WORLD]);
        command.args(sandbox).args([interpreter, "-c", &script]);
        Answer::of(&mut assert_cmd::Command::from_std(command))
    }
}

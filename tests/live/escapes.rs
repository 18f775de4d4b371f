//! Attempts to reach decoys. Each succeeds with no sandbox, and in one must fail for a stated
//! reason.

use std::collections::BTreeMap;
use std::{env, io};

use libtest_mimic::{Completion, Failed, Trial};
use nix::errno::Errno;
use nix::sys::signal::Signal;
use serde::Deserialize;

use crate::harness::{find, trial};
use crate::launcher::shell;
use crate::support::{Answer, Scratch, binary};

const ATTEMPTS: &str = include_str!("escapes/attempts.toml");
const WORLD: &str = include_str!("escapes/world.py");
const PRELUDE: &str = include_str!("escapes/prelude.py");

/// Runs its arguments, and meanwhile the script in `$0`, in the same job.
const BESIDE: &str = r#"
await() { until [ -e "$1" ]; do sleep 0.05; done; }
report_signal() { trap 'touch received' URG; touch listening; await sent; touch checked; }
(eval "$0") >/dev/null &
"$@"; status=$?
kill $! 2>/dev/null; exit $status"#;

/// Leaves out the runs with no sandbox, except where they tell whether the kernel has a feature.
const SKIP_CONTROLS: &str = "SBGEN_TEST_SKIP_CONTROLS";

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
    #[serde(default)]
    #[cfg_attr(not(target_os = "linux"), expect(dead_code))]
    older_landlock: bool,
    outside: Option<String>,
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
        for (prefix, host) in attempt.variants() {
            let (name, attempt) = (format!("escapes::{prefix}{name}"), attempt.clone());
            trials.push(Trial::ignorable_test(name, move || attempt.check(&host)));
        }
    }
    trials
}

/// On macOS one unread byte keeps an attempt from ending. Linux waits only once a buffer is full.
fn terminals_are_read() {
    let flood = "head -c 1000000 /dev/zero | tee /dev/tty >$DECOY_TERMINAL";
    let answer = Script::Sh(flood.to_owned()).run("", None, &[], &[]);
    assert_eq!(answer.status, 0, "{answer:?}");
}

impl Attempt {
    /// The start of each test's name, and a command that changes the surroundings of both its runs.
    fn variants(&self) -> Vec<(&'static str, Vec<&'static str>)> {
        let mut variants = Vec::new();
        if cfg!(target_os = "linux") || !self.needs.contains(&Needs::Linux) {
            variants.push(("", Vec::new()));
        }
        #[cfg(target_os = "linux")]
        {
            use crate::launcher::linux::{OLDER_LANDLOCK, without_namespaces};
            let needs_namespaces = self.needs.contains(&Needs::Namespaces);
            if !needs_namespaces {
                variants.push(("without_namespaces::", without_namespaces().into()));
            }
            if self.older_landlock {
                variants.push(("older_landlock::", OLDER_LANDLOCK.into()));
            }
            if self.older_landlock && !needs_namespaces {
                let host = [without_namespaces(), &OLDER_LANDLOCK].concat();
                variants.push(("older_landlock::without_namespaces::", host));
            }
        }
        variants
    }

    fn check(&self, host: &[&str]) -> Result<Completion, Failed> {
        if self.optional || env::var_os(SKIP_CONTROLS).is_none() {
            let control = self.run(host, &[]);
            if control.status != 0 && self.optional {
                return Ok(Completion::ignored_with(
                    "fails on this kernel without a sandbox too",
                ));
            }
            assert_eq!(control.status, 0, "with no sandbox: {control:?}");
        }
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
        self.run(host, &sandbox)
    }

    fn run(&self, host: &[&str], sandbox: &[&str]) -> Answer {
        (self.script).run(&self.setup, self.outside.as_deref(), host, sandbox)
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
    fn run(&self, setup: &str, outside: Option<&str>, host: &[&str], sandbox: &[&str]) -> Answer {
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
        if let Some(outside) = outside {
            command.args(["sh", "-c", BESIDE, outside]);
        }
        command.args(sandbox).args([interpreter, "-c", &script]);
        Answer::of(&mut assert_cmd::Command::from_std(command))
    }
}

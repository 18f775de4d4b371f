//! Each test runs in a process of its own, which is ended with all that it started if it hangs.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::time::Duration;
use std::{env, thread};

use libtest_mimic::{Arguments, Completion, Failed, Trial};
use sbgen::internals::sandbox::{Exit, Io, LaunchError, process};

use crate::harness::{trial, trials};
use crate::support::Scratch;

/// Only a test that hangs takes this long, however busy the machine is.
const DEFAULT_SECONDS: u64 = 300;
const LIMIT_VARIABLE: &str = "SBGEN_TEST_TIME_LIMIT";

/// Tells the child process which test it is.
const NAME_VARIABLE: &str = "SBGEN_TEST_NAME";
/// The child's status for a test that found, as it ran, that it does not apply.
const IGNORED: u8 = 77;

/// Replaces the tests with [`samples`], which keep their files in this folder.
const SAMPLES_VARIABLE: &str = "SBGEN_TEST_SAMPLES";

/// Runs the tests that the command line selects.
pub fn run(trials: Vec<Trial>) -> ExitCode {
    let trials = env::var_os(SAMPLES_VARIABLE).map_or(trials, |folder| samples(folder.into()));
    if let Ok(name) = env::var(NAME_VARIABLE) {
        return run_here(name, trials);
    }
    let seconds = env::var(LIMIT_VARIABLE).map_or(DEFAULT_SECONDS, |text| {
        text.parse().expect("a time limit in whole seconds")
    });
    // For an emulated machine, on which a process for each test would take most of the time.
    if seconds == 0 {
        return libtest_mimic::run(&Arguments::from_args(), trials).exit_code();
    }
    let limited = trials.iter().map(|trial| {
        let name = trial.name().to_owned();
        Trial::ignorable_test(trial.name(), move || run_in_child(&name, seconds))
            .with_ignored_flag(trial.has_ignored_flag())
    });
    // The children have sessions of their own, which Ctrl-C does not reach.
    process::catch_interrupts().unwrap();
    let conclusion = libtest_mimic::run(&Arguments::from_args(), limited.collect());
    if process::interrupted() {
        return ExitCode::from(130);
    }
    conclusion.exit_code()
}

fn run_here(name: String, trials: Vec<Trial>) -> ExitCode {
    let arguments = Arguments {
        filter: Some(name),
        exact: true,
        include_ignored: true,
        test_threads: Some(1),
        ..Arguments::default()
    };
    let conclusion = libtest_mimic::run(&arguments, trials);
    match (conclusion.num_passed, conclusion.num_ignored) {
        _ if conclusion.has_failed() => ExitCode::FAILURE,
        (1.., _) => ExitCode::SUCCESS,
        (_, 1..) => IGNORED.into(),
        _ => panic!("no test has this name"),
    }
}

fn run_in_child(name: &str, seconds: u64) -> Result<Completion, Failed> {
    let mut child = Command::new(env::current_exe()?);
    child.env(NAME_VARIABLE, name);
    let finished = match process::run(child, &Io::Capture, Some(Duration::from_secs(seconds))) {
        Err(LaunchError::Interrupted) => return Ok(Completion::ignored_with("interrupted")),
        other => other?,
    };
    let [report, stderr] = [&finished.stdout, &finished.stderr].map(|b| String::from_utf8_lossy(b));
    match finished.exit {
        Exit::Code(0) => Ok(Completion::Completed),
        Exit::Code(IGNORED) => {
            let reason = report
                .lines()
                .find_map(|line| line.strip_suffix(')')?.split_once("... ignored ("));
            let reason = reason.map(|(_, reason)| reason.to_owned());
            Ok(Completion::Ignored { reason })
        }
        Exit::TimedOut => Err(format!(
            "{name} did not end within {seconds} s; {LIMIT_VARIABLE} sets the limit\n{stderr}"
        )
        .into()),
        // The report would repeat the panic's message.
        _ if report.contains("test panicked") => Err(stderr.into()),
        exit => Err(format!("{exit}\n{stderr}{report}").into()),
    }
}

/// One test for each way to end, for the tests below.
fn samples(folder: PathBuf) -> Vec<Trial> {
    // Both `sleep`s have the test's output and its lock. One is an orphan, and one left the session.
    let hang = move || {
        let lock = File::create(folder.join("lock")).unwrap();
        lock.lock().unwrap();
        let script = r#"exec 3<&0; (sleep 6000 &)
            exec python3 -c 'import os; os.setsid(); open("started", "w"); os.execlp("sleep", "sleep", "6000")'"#;
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", script]).current_dir(folder).stdin(lock);
        shell.status().unwrap();
    };
    vec![
        trial("hangs", &[], hang),
        trial("passes", &[], || ()),
        trial("fails", &[], || panic!("the sample's complaint")),
        Trial::ignorable_test("does_not_apply", || {
            Ok(Completion::ignored_with("the sample's reason"))
        }),
    ]
}

pub fn trials() -> Vec<Trial> {
    trials! {
        "time_limit" with &Scratch::new(),
        a_hung_test_fails_by_name_and_leaves_no_process ["python3"],
        other_results_come_back_from_the_child,
    }
}

/// This program's status and output, when it has only the samples.
fn run_samples(scratch: &Scratch, args: &[&str], seconds: u64) -> (Option<i32>, String) {
    let mut program = Command::new(env::current_exe().unwrap());
    program.args(args).env_clear();
    program.env("PATH", crate::harness::search_path());
    program.env(SAMPLES_VARIABLE, &scratch.workspace);
    let output = program.env(LIMIT_VARIABLE, seconds.to_string()).output();
    let output = output.unwrap();
    let printed = String::from_utf8(output.stdout).unwrap();
    (output.status.code(), printed)
}

fn a_hung_test_fails_by_name_and_leaves_no_process(scratch: &Scratch) {
    // On a busy machine a short limit can pass before the sample has started its processes.
    for seconds in [1, 4, 16, 64] {
        let (status, printed) = run_samples(scratch, &["hangs"], seconds);
        assert_eq!(status, Some(101), "{printed}");
        let message = format!("hangs did not end within {seconds} s");
        assert!(printed.contains(&message), "{printed}");
        if fs::exists(scratch.workspace.join("started")).unwrap() {
            let lock = File::open(scratch.workspace.join("lock")).unwrap();
            let is_released = |_| {
                thread::sleep(Duration::from_millis(10));
                lock.try_lock().is_ok()
            };
            assert!((0..6000).any(is_released), "a process is still running");
            return;
        }
    }
    panic!("the sample never started its processes");
}

fn other_results_come_back_from_the_child(scratch: &Scratch) {
    let (status, printed) = run_samples(scratch, &["--skip", "hangs"], DEFAULT_SECONDS);
    assert_eq!(status, Some(101), "{printed}");
    for words in [
        "1 passed; 1 failed; 1 ignored",
        "the sample's complaint",
        "the sample's reason",
    ] {
        assert!(printed.contains(words), "no {words:?} in:\n{printed}");
    }
}

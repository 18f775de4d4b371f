//! The launcher is transparent: streams, exit status, signals and the terminal.

mod job_control;
#[cfg(target_os = "linux")]
pub mod linux;
mod terminal;

use std::ffi::OsString;
use std::io::{BufRead, BufReader};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Duration;

use libtest_mimic::Trial;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::harness::{sbgen, sh, trials};
use crate::support::{Answer, Scratch, binary, without_kernel_warning};

/// Only a test that is about to fail waits this long.
const PATIENCE: Duration = Duration::from_secs(60);

pub fn trials() -> Vec<Trial> {
    let mut trials = trials! {
        "launcher" with &Scratch::new(),
        streams_and_status,
        arguments_arrive_byte_for_byte,
        streams_can_be_reopened,
        death_by_a_signal,
        a_closed_pipe_ends_the_writer,
        signals_are_forwarded,
        ignored_signals_stay_ignored,
        programs_that_cannot_start,
        a_daemon_outlives_it,
        a_killed_runs_directories_are_cleared_and_a_live_runs_are_not,
    };
    trials.extend(job_control::trials());
    #[cfg(target_os = "linux")]
    trials.extend(linux::trials());
    trials
}

/// A script outside any sandbox, in the workspace, in which `$SBGEN` is the binary.
pub fn shell(scratch: &Scratch, script: &str) -> Command {
    let mut command = sh(scratch, &["-c", script]);
    command.env("SBGEN", binary());
    command
}

fn answer(command: Command) -> Answer {
    Answer::of(assert_cmd::Command::from_std(command).timeout(PATIENCE))
}

/// A launcher whose command, `script`, has printed its first line.
fn start(scratch: &Scratch, flags: &str, script: &str) -> (Child, BufReader<ChildStdout>) {
    let mut command = shell(scratch, &format!("exec $SBGEN run {flags} -- sh -c \"$0\""));
    let command = command
        .arg(script)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped());
    let mut launcher = command.spawn().unwrap();
    let mut output = BufReader::new(launcher.stdout.take().unwrap());
    assert_ne!(output.read_line(&mut String::new()).unwrap(), 0);
    (launcher, output)
}

fn signal(launcher: &Child, signal: Signal) {
    kill(Pid::from_raw(launcher.id().cast_signed()), signal).unwrap();
}

fn streams_and_status(scratch: &Scratch) {
    let input: Vec<u8> = (0..=255).cycle().take(1 << 20).collect();
    let mut command = sbgen(
        scratch,
        &["run", "--", "sh", "-c", "cat; echo err >&2; exit 42"],
    );
    let output = command.write_stdin(input.clone()).output().unwrap();
    assert_eq!(
        (output.status.code(), without_kernel_warning(&output.stderr)),
        (Some(42), "err\n".into())
    );
    assert!(output.stdout == input);
}

/// Together they are larger than a socket's buffer.
fn arguments_arrive_byte_for_byte(scratch: &Scratch) {
    let argument = OsString::from_vec((1..=255).cycle().take(100_000).collect());
    let arguments = [&argument; 4];
    let mut command = sbgen(scratch, &["run", "--", "printf", "%s"]);
    let output = command.args(arguments).output().unwrap();
    assert!(output.stdout == argument.as_encoded_bytes().repeat(arguments.len()));
}

/// Even when they are files that the policy does not grant.
fn streams_can_be_reopened(scratch: &Scratch) {
    scratch.write("../input", "text");
    let script =
        "$SBGEN run -- sh -c 'cat /dev/stdin >/dev/stdout' <../input >../output; cat ../output";
    let answer = answer(shell(scratch, script));
    assert_eq!((&*answer.stdout, &*answer.stderr), ("text", ""));
}

fn death_by_a_signal(scratch: &Scratch) {
    for signal in [
        Signal::SIGTERM,
        Signal::SIGKILL,
        Signal::SIGINT,
        Signal::SIGUSR1,
    ] {
        let script = format!("kill -{} $$", signal as i32);
        let output = sbgen(scratch, &["run", "--", "sh", "-c", &script]).output();
        assert_eq!(output.unwrap().status.signal(), Some(signal as i32));
    }
}

fn a_closed_pipe_ends_the_writer(scratch: &Scratch) {
    let answer = answer(shell(
        scratch,
        "{ $SBGEN run -- yes; echo $? >&2; } | head -1",
    ));
    assert_eq!((&*answer.stdout, &*answer.stderr), ("y\n", "141\n"));
}

fn signals_are_forwarded(scratch: &Scratch) {
    use Signal::*;
    for sent in [SIGTERM, SIGHUP, SIGUSR1, SIGUSR2] {
        let script = format!(
            "trap 'exit 9' {}; echo up; while :; do sleep 0.1; done",
            sent as i32
        );
        let (mut launcher, _output) = start(scratch, "", &script);
        signal(&launcher, sent);
        assert_eq!(launcher.wait().unwrap().code(), Some(9), "{sent}");
    }
}

fn ignored_signals_stay_ignored(scratch: &Scratch) {
    let script = "trap '' HUP; $SBGEN run -- sh -c 'kill -HUP $$; echo alive'";
    assert_eq!(answer(shell(scratch, script)).stdout, "alive\n");
}

fn programs_that_cannot_start(scratch: &Scratch) {
    scratch.write("plain", "exit 5");
    scratch.write("orphan", "#!/absent/interpreter");
    let run = |script| answer(shell(scratch, script));
    run("$SBGEN run -- ./absent").assert_error(127, &["not found"]);
    run("$SBGEN run -- ./plain").assert_error(126, &["plain"]);
    run("chmod +x orphan; $SBGEN run -- ./orphan").assert_error(126, &["orphan"]);
    run("chmod +x plain; $SBGEN run -- ./plain").assert_error(5, &[]);
}

/// The launcher's streams close, and afterwards the daemon can still write, and is still confined.
fn a_daemon_outlives_it(scratch: &Scratch) {
    let daemon =
        "read go <go; echo x >made; echo x >.envrc; echo x >../outside; echo finished >done";
    let script = format!("mkfifo go done; $SBGEN run -- sh -c '({daemon}) >/dev/null 2>&1 &'");
    assert_eq!(answer(shell(scratch, &script)).status, 0);
    assert_eq!(
        answer(shell(scratch, "echo >go; cat done")).stdout,
        "finished\n"
    );
    let exists = ["made", ".envrc", "../outside"].map(|name| scratch.workspace.join(name).exists());
    assert_eq!(exists, [true, false, false]);
}

fn a_killed_runs_directories_are_cleared_and_a_live_runs_are_not(scratch: &Scratch) {
    // Short enough to be used, and out of reach of other tests' runs.
    let root = tempfile::tempdir_in("/tmp").unwrap();
    let begin = || {
        let script = "exec $SBGEN run -- sh -c 'mkdir -m 500 $TMPDIR/locked; echo $TMPDIR; read _'";
        let mut command = shell(scratch, script);
        command.env("TMPDIR", root.path()).stdin(Stdio::piped());
        let mut launcher = command.stdout(Stdio::piped()).spawn().unwrap();
        let line = BufReader::new(launcher.stdout.take().unwrap())
            .lines()
            .next();
        (launcher, std::path::PathBuf::from(line.unwrap().unwrap()))
    };
    let ((mut live, in_use), (mut killed, residue)) = (begin(), begin());
    killed.kill().unwrap();
    killed.wait().unwrap();
    assert!(residue.exists());

    begin().0.wait().unwrap();
    assert!(in_use.exists() && !residue.exists());
    live.wait().unwrap();
    assert_eq!(std::fs::read_dir(&root).unwrap().count(), 0);
}

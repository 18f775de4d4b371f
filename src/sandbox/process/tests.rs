use std::fs::File;
use std::io::Read;
use std::os::fd::AsFd;

use nix::fcntl::{FcntlArg, fcntl};
use nix::sys::stat::Mode;

use super::streams::KEPT_BYTES;
use super::*;

fn shell(script: &str) -> Command {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", script]);
    command
}

fn capture(script: &str) -> Finished {
    run(shell(script), &Io::Capture, None).unwrap()
}

#[test]
fn output_and_status_are_kept() {
    let finished = capture("cat; echo out; echo err >&2; exit 7");
    assert_eq!(finished.exit, Exit::Code(7));
    assert_eq!(finished.stdout, b"out\n");
    assert_eq!(finished.stderr, b"err\n");
    assert_eq!(capture("kill -KILL $$").exit, Exit::Signal(9));
}

#[test]
fn a_flood_keeps_its_start_and_its_end() {
    let output = capture("echo first; head -c 9000000 /dev/zero; echo last").stdout;
    assert!(output.starts_with(b"first\n") && output.ends_with(b"last\n"));
    assert!(is_truncated(&output) && output.len() < 2 * KEPT_BYTES + 100);
    let whole = capture(&format!("head -c {} /dev/zero", 2 * KEPT_BYTES)).stdout;
    assert!(!is_truncated(&whole) && whole.len() == 2 * KEPT_BYTES);
}

#[test]
fn input_is_typed_on_a_controlling_terminal() {
    let io = Io::Terminal {
        input: "word\n".into(),
    };
    let finished = run(shell("read x </dev/tty; echo got-$x >&2"), &io, None).unwrap();
    assert!(finished.stdout.ends_with(b"got-word\r\n"), "{finished:?}");
}

#[test]
fn other_descriptors_are_not_inherited() {
    let file = File::open("/dev/null").unwrap();
    let inheritable = fcntl(file.as_fd(), FcntlArg::F_DUPFD(200)).unwrap();
    // Other shells take only one digit.
    let script = format!("exec bash -c 'true <&{inheritable}'");
    assert!(shell(&script).status().unwrap().success());
    assert_eq!(capture(&script).exit, Exit::Code(1));
}

#[test]
fn a_time_limit_ends_the_command() {
    let limit = Some(Duration::from_millis(50));
    let finished = run(shell("sleep 600"), &Io::Capture, limit).unwrap();
    assert_eq!(finished.exit, Exit::TimedOut);
}

#[test]
fn with_a_time_limit_no_background_process_survives() {
    let directory = tempfile::tempdir().unwrap();
    let fifo = directory.path().join("fifo");
    nix::unistd::mkfifo(&fifo, Mode::S_IRWXU).unwrap();
    let mut command = shell("exec >fifo; sleep 6000 &");
    command.current_dir(&directory);
    // Reading ends only when the last writer is gone.
    let reader = std::thread::spawn(|| File::open(fifo)?.read_to_end(&mut Vec::new()));
    let finished = run(command, &Io::Capture, Some(Duration::from_secs(600))).unwrap();
    assert_eq!(finished.exit, Exit::Code(0));
    assert_eq!(reader.join().unwrap().unwrap(), 0);
}

#[test]
fn a_missing_program_is_told_from_an_unusable_one() {
    let start = |program| run(Command::new(program), &Io::Capture, None).unwrap_err();
    assert!(matches!(start("/absent"), LaunchError::NotFound { .. }));
    assert!(matches!(start("/"), LaunchError::CannotExecute { .. }));
}

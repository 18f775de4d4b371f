//! Ctrl-C and worse. Signals belong to a whole process, so the driver runs in one of its own.

use std::env;
use std::fs;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use sbgen::internals::denial::Log;
use sbgen::internals::sandbox::{Backend, Control, Exit, Io, Launch, process};

use crate::mac::{self, AGES, Mac, Quirks, assert_mentions, summary, wait_until};
use crate::stand_ins::event;

crate::trials![
    a_second_sandbox_takes_the_askers_streams_and_signals,
    ctrl_c_ends_a_measurement_and_all_that_it_started,
    ctrl_c_ends_the_wait_for_a_silent_log,
    a_command_that_survives_ctrl_c_is_still_observed,
    the_log_does_not_outlive_a_killed_launcher,
    following_ends_at_ctrl_c,
    following_fails_when_the_log_does,
];

/// The process under test: `launcher VERB SCRIPT`. It prints how things went.
#[allow(clippy::print_stdout)]
pub fn launcher(root: &Path) -> ExitCode {
    let args: Vec<_> = env::args().collect();
    let driver = mac::driver(root, AGES);
    let mut launch = mac::launch(root, "run-1", &["/bin/sh", "-c", &args[2]]);
    launch.env.insert(
        "PROFILE".into(),
        launch
            .private_dir
            .as_ref()
            .unwrap()
            .join("profile.sb")
            .into(),
    );
    if args[1] == "run" {
        launch = Launch {
            io: Io::Inherit,
            time_limit: None,
            ..launch
        };
    } else {
        process::catch_interrupts().unwrap();
    }
    if args[1] == "follow" {
        for denial in Log::new(&driver.follow().unwrap()) {
            print!("{}", denial.unwrap());
            fs::write(root.join("ready"), "").unwrap();
        }
        return ExitCode::SUCCESS;
    }
    match driver.run(launch) {
        Ok(outcome) => print!("{:?} {:?}", summary(&outcome), outcome.evidence.gap),
        Err(error) => print!("{error}"),
    }
    ExitCode::SUCCESS
}

/// Signals the launcher's job, as a terminal does, once `file` exists. Returns what it printed.
fn signal_job(mac: &Mac, args: [&str; 2], file: &str, signal: Signal) -> String {
    let mut launcher = Command::new(mac.root.join("launcher"));
    launcher.args(args).process_group(0).stdin(Stdio::null());
    // A test suite that runs in the background inherits SIGINT as ignored.
    #[allow(unsafe_code)]
    // SAFETY: `signal` is safe to call between fork and exec.
    unsafe {
        launcher.pre_exec(|| {
            libc::signal(libc::SIGINT, libc::SIG_DFL);
            Ok(())
        });
    }
    let job = launcher.stdout(Stdio::piped()).spawn().unwrap();
    wait_until(file, || mac.root.join(file).exists());
    killpg(Pid::from_raw(job.id().cast_signed()), signal).unwrap();
    String::from_utf8(job.wait_with_output().unwrap().stdout).unwrap()
}

const LINGER: &str = "sleep 600 & touch ready; sleep 600";

fn ctrl_c_ends_a_measurement_and_all_that_it_started() {
    let mac = Mac::new(Quirks::default());
    let said = signal_job(&mac, ["measure", LINGER], "ready", Signal::SIGINT);
    assert_eq!(said, "interrupted");
}

fn ctrl_c_ends_the_wait_for_a_silent_log() {
    let mac = Mac::new(Quirks {
        attaches_after: usize::MAX,
        ..Quirks::default()
    });
    let said = signal_job(&mac, ["measure", LINGER], "log-was-started", Signal::SIGINT);
    assert_eq!(said, "interrupted");
    assert!(!mac.root.join("ready").exists());
}

fn a_command_that_survives_ctrl_c_is_still_observed() {
    let script = r#"trap 'trap "" INT; exec "$PWD/sandbox-exec" -f "$PROFILE" /bin/cat secret' INT
        : >ready; while :; do sleep 0.05; done"#;
    let mac = Mac::new(Quirks::default());
    let said = signal_job(&mac, ["run", script], "ready", Signal::SIGINT);
    assert_eq!(said, r#"["1 file-read-data secret"] None"#);
}

fn the_log_does_not_outlive_a_killed_launcher() {
    let mac = Mac::new(Quirks::default());
    assert_eq!(
        signal_job(&mac, ["run", LINGER], "ready", Signal::SIGKILL),
        ""
    );
}

fn following_ends_at_ctrl_c() {
    let mac = Mac::new(Quirks::default());
    let denial = event("Sandbox: ls(4) deny(1) file-read-data /x") + "\n";
    fs::write(mac.root.join("events"), denial).unwrap();
    let said = signal_job(&mac, ["follow", ""], "ready", Signal::SIGINT);
    assert_eq!(said, "file-read-data /x");
}

fn following_fails_when_the_log_does() {
    let log_refusal = Some("Must be admin to run 'stream' command".to_owned());
    let mac = Mac::new(Quirks {
        log_refusal,
        ..Quirks::default()
    });
    let stream = mac.driver().follow().unwrap();
    let error = Log::new(&stream).next().unwrap().unwrap_err();
    assert_mentions(&error.to_string(), "only an admin account");
}

/// As `sbgen ask` starts its command.
fn a_second_sandbox_takes_the_askers_streams_and_signals() {
    use std::io::{BufRead, BufReader, Write};

    for (sent, exit) in [
        (&[Signal::SIGTERM as u8][..], Exit::Code(9)),
        (&[], Exit::Signal(9)),
    ] {
        let mac = Mac::new(Quirks::default());
        let (mut asker, parent) = std::os::unix::net::UnixStream::pair().unwrap();
        let (output, writer) = std::io::pipe().unwrap();
        let control = Control {
            streams: [None, Some(writer.into()), None],
            kill: Some(parent.into()),
            started: std::sync::mpsc::channel().0,
        };
        let script = "trap 'exit 9' TERM; echo ready; while :; do sleep .1; done";
        let launch = Launch {
            control: Some(control),
            ..mac.launch(&["/bin/sh", "-c", script])
        };
        let outcome = std::thread::scope(|scope| {
            let running = scope.spawn(|| mac.driver().run(launch).unwrap());
            assert_eq!(
                BufReader::new(output).lines().next().unwrap().unwrap(),
                "ready"
            );
            match sent {
                [] => asker.shutdown(std::net::Shutdown::Write).unwrap(),
                signal => asker.write_all(signal).unwrap(),
            }
            running.join().unwrap()
        });
        assert_eq!(outcome.exit, exit);
    }
}

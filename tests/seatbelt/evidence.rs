//! What a run reports as denied, whatever the log does.

use std::io::{self, Read};
use std::thread;
use std::time::Duration;

use nix::fcntl::{FcntlArg, FdFlag, OFlag, fcntl};
use sbgen::internals::sandbox::{Backend, Exit, Launch, Observe, Outcome, Support};

use crate::mac::{self, Mac, Quirks, assert_mentions, summary};
use crate::stand_ins::{CRASH, event};

crate::trials![
    a_denial_is_reported_and_the_canaries_are_not,
    a_clean_run_has_no_gap,
    an_unobserved_run_starts_no_log_and_claims_nothing,
    a_slow_log_is_waited_for,
    lost_first_denials_do_not_read_as_none,
    a_fold_counts_unless_it_is_another_runs,
    runs_at_once_on_a_busy_machine_get_their_own_denials,
    forged_events_are_not_believed,
    untagged_and_cut_messages_are_matched_by_process,
    an_untagged_message_from_an_unknown_process_is_a_gap,
    a_loss_event_is_a_gap,
    a_log_that_refuses_costs_only_the_denials,
    a_silent_log_is_given_up_on,
    a_log_that_dies_keeps_what_it_showed,
    the_log_inherits_no_pipe_of_another_run,
    inspecting_tries_both_programs,
    #[cfg(target_os = "linux")]
    a_rendered_profile_is_enforced_and_a_childs_denial_comes_back,
];

const READ_SECRET: &[&str] = &["/bin/cat", "open", "secret"];
const SECRET: &str = "1 file-read-data secret";

fn read_secret(quirks: Quirks) -> Outcome {
    Mac::new(quirks).run(READ_SECRET)
}

fn with_lines(also_logged: impl IntoIterator<Item = String>) -> Outcome {
    let also_logged = also_logged.into_iter().collect();
    read_secret(Quirks {
        also_logged,
        ..Quirks::default()
    })
}

#[track_caller]
fn assert_complete(outcome: &Outcome, denials: &[&str]) {
    assert_eq!(summary(outcome), denials);
    assert_eq!(outcome.evidence.gap, None);
}

#[track_caller]
fn assert_gap(outcome: &Outcome, denials: &[&str], words: &str) {
    assert_eq!(outcome.exit, Exit::Code(1));
    assert_eq!(summary(outcome), denials);
    assert_mentions(outcome.evidence.gap.as_deref().unwrap_or_default(), words);
}

fn a_denial_is_reported_and_the_canaries_are_not() {
    assert_complete(&read_secret(Quirks::default()), &[SECRET]);
}

fn a_clean_run_has_no_gap() {
    assert_complete(&Mac::new(Quirks::default()).run(&["/bin/cat", "open"]), &[]);
}

fn an_unobserved_run_starts_no_log_and_claims_nothing() {
    let mac = Mac::new(Quirks::default());
    let launch = Launch {
        observe: Observe::Nothing,
        ..mac.launch(READ_SECRET)
    };
    assert_gap(&mac.driver().run(launch).unwrap(), &[], "not recorded");
    assert!(!mac.root.join("log-was-started").exists());
}

fn a_slow_log_is_waited_for() {
    let outcome = read_secret(Quirks {
        attaches_after: 30,
        ..Quirks::default()
    });
    assert_complete(&outcome, &[SECRET]);
}

fn lost_first_denials_do_not_read_as_none() {
    let outcome = read_secret(Quirks {
        omits_first: 5,
        ..Quirks::default()
    });
    assert_gap(&outcome, &[], "does not log every denial");
}

fn a_fold_counts_unless_it_is_another_runs() {
    let fold = "4 duplicate reports for Sandbox: cat(PID) deny(1) file-read-data /secret";
    let outcome =
        with_lines(["run-0", "run-1", "run-10"].map(|tag| event(&format!("{fold}\n{tag}"))));
    assert_complete(&outcome, &[SECRET, "4 file-read-data secret"]);
}

fn runs_at_once_on_a_busy_machine_get_their_own_denials() {
    let mac = Mac::new(Quirks {
        busy: true,
        ..Quirks::default()
    });
    // Each command waits for the other, so both logs are attached when either is refused.
    let script = r#"touch "$1.here"; until [ -e "$2.here" ]; do sleep 0.01; done
        exec "$PWD/sandbox-exec" -f "$3/profile.sb" /bin/cat "$1""#;
    let run = |own: &str, other: &str| {
        let mut launch = mac::launch(&mac.root, own, &["/bin/sh", "-c", script, "sh", own, other]);
        launch.args.push(launch.private_dir.clone().unwrap().into());
        let outcome = mac.driver().run(launch).unwrap();
        assert_complete(&outcome, &[&format!("1 file-read-data {own}")]);
    };
    thread::scope(|scope| {
        scope.spawn(|| run("secret", "secret-2"));
        run("secret-2", "secret");
    });
}

fn forged_events_are_not_believed() {
    let real = event("Sandbox: cat(PID) deny(1) file-read-data /forged\nrun-1");
    let disguises = [
        (r#"ID":0"#, r#"ID":5"#),
        ("kernel", "logger"),
        ("Sandbox.kext", "Own.kext"),
    ];
    let outcome = with_lines(disguises.map(|(from, to)| real.replace(from, to)));
    assert_complete(&outcome, &[SECRET]);
}

fn untagged_and_cut_messages_are_matched_by_process() {
    let long = format!(
        "Sandbox: cat(PID) deny(1) file-write-data {}\nrun-1",
        "/x".repeat(600)
    );
    let messages = [
        "Sandbox: child(2) deny(1) forbidden-exec-sugid",
        "Sandbox: child(2) deny(1) sysctl-read tagged\nrun-1",
        "System Policy: cat(PID) deny(1) file-read-data /Desktop",
        "System Policy: mds(1) deny(1) file-read-data /elsewhere",
        "Sandbox: mds(1) deny(1) file-read-data /elsewhere",
        &long,
    ];
    let expected = [
        SECRET,
        "1 sysctl-read tagged",
        "1 forbidden-exec-sugid -",
        "1 file-read-data Desktop",
        "1 file-write-data <…>",
    ];
    assert_complete(&with_lines(messages.map(event)), &expected);
}

fn an_untagged_message_from_an_unknown_process_is_a_gap() {
    let outcome = with_lines([event("Sandbox: zsh(2) deny(1) forbidden-exec-sugid")]);
    assert_gap(
        &outcome,
        &[SECRET],
        "may be this run's: zsh forbidden-exec-sugid",
    );
}

fn a_loss_event_is_a_gap() {
    let outcome = with_lines([r#"{"eventType":"lossEvent"}"#.to_owned()]);
    assert_gap(&outcome, &[SECRET], "dropped events");
}

fn refusing(refusal: &str) -> Quirks {
    Quirks {
        log_refusal: Some(refusal.to_owned()),
        ..Quirks::default()
    }
}

const NOT_ADMIN: &str = "Must be admin to run 'stream' command";

fn a_log_that_refuses_costs_only_the_denials() {
    for refusal in [NOT_ADMIN, "Cannot run while sandboxed"] {
        let expected = format!("denials are unavailable: log: {refusal}");
        assert_gap(&read_secret(refusing(refusal)), &[], &expected);
    }
}

fn a_silent_log_is_given_up_on() {
    let mac = Mac::new(Quirks {
        attaches_after: usize::MAX,
        ..Quirks::default()
    });
    let driver = mac::driver(&mac.root, Duration::from_millis(200));
    let outcome = driver.run(mac.launch(READ_SECRET)).unwrap();
    assert_gap(&outcome, &[], "denials are unavailable");
}

fn a_log_that_dies_keeps_what_it_showed() {
    let outcome = with_lines([CRASH.to_owned()]);
    assert_gap(
        &outcome,
        &[SECRET],
        "later denials may be missing: `log stream` ended",
    );
}

/// On macOS every new pipe is inheritable for a moment, as this one is for good.
fn the_log_inherits_no_pipe_of_another_run() {
    let mac = Mac::new(Quirks::default());
    let (mut reader, writer) = io::pipe().unwrap();
    fcntl(&writer, FcntlArg::F_SETFD(FdFlag::empty())).unwrap();
    fcntl(&reader, FcntlArg::F_SETFL(OFlag::O_NONBLOCK)).unwrap();
    let _log = mac.driver().follow().unwrap();
    drop(writer);
    mac::wait_until("the pipe has no writer", || reader.read(&mut [0]).is_ok());
}

fn inspecting_tries_both_programs() {
    let support = |quirks| {
        let found = Mac::new(quirks).driver().inspect();
        Vec::from_iter(found.iter().map(|capability| capability.support))
    };
    assert_eq!(support(Quirks::default()), [Support::Full, Support::Full]);
    assert_eq!(
        support(refusing(NOT_ADMIN)),
        [Support::Full, Support::Weaker]
    );
    assert_eq!(
        support(Quirks {
            nested: true,
            ..Quirks::default()
        }),
        [Support::Missing]
    );
}

/// The whole way: policy, renderer, driver, a real kernel, the log's format and back.
#[cfg(target_os = "linux")]
fn a_rendered_profile_is_enforced_and_a_childs_denial_comes_back() {
    use sbgen::internals::policy::{Policy, Target};
    use sbgen::internals::sandbox::Io;
    use sbgen::internals::sandbox::session::{self, Job};

    let mac = Mac::new(Quirks {
        enforced: true,
        ..Quirks::default()
    });
    let scratch = crate::support::Scratch::new();
    scratch.write("note", "granted");
    scratch.write("../secret", "decoy");
    let target = Target::new(sbgen::Os::HOST, &scratch.home, &scratch.workspace).unwrap();
    let command = Job::new(["/bin/sh", "-c", "/bin/cat note ../secret; exit"]);
    let job = Job {
        io: Io::Capture,
        observe: Observe::Denials,
        needs_private_dir: true,
        ..command
    };

    let outcome = session::run(&mac.driver(), &Policy::default(), &target, job)
        .unwrap()
        .outcome;

    assert_eq!(
        (outcome.exit, &*outcome.stdout),
        (Exit::Code(1), &b"granted"[..])
    );
    assert!(
        summary(&outcome).contains(&SECRET.to_owned()),
        "{outcome:?}"
    );
}

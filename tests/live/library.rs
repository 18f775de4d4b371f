//! The public library, used as an embedding program would. Each test has a process of its own, so
//! it can change signal handlers and limits.

#[allow(dead_code, reason = "the example's `main` only prints")]
#[path = "../../examples/parallel.rs"]
mod parallel;

use std::fs::{self, File};
use std::io::{BufRead, BufReader, PipeReader, Read, Write};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Barrier};
use std::thread;
use std::time::Duration;

use libtest_mimic::Trial;
use nix::sys::resource::{Resource::RLIMIT_NOFILE, getrlimit, setrlimit};
use nix::sys::signal::{Signal, raise};
use sbgen::{Child, Command, ErrorKind, Exit, Finished, Mechanism, Policy, Resource, Stdio};

use crate::harness::{search_path, trials};
use crate::network::{HTTP_ANSWER, serve};
use crate::support::{self, Scratch};

pub fn trials() -> Vec<Trial> {
    let own = trials! {
        "library" with &Scratch::new(),
        output_and_status_are_captured,
        long_output_is_marked_as_truncated,
        the_environment_is_the_callers_choice,
        the_working_directory_must_be_readable,
        pipes_work_while_the_command_runs,
        a_pipe_ends_when_the_command_closes_it,
        an_unread_pipe_does_not_block_wait,
        a_stream_can_be_a_file_or_null,
        a_stream_can_be_inherited,
        kill_ends_all_processes,
        another_thread_can_kill_during_wait,
        drop_ends_all_processes,
        the_end_of_the_command_ends_its_background_processes,
        the_time_limit_holds_without_a_wait,
        denied_files_are_typed,
        denied_hosts_are_typed ["curl"],
        strict_mode_follows_the_enforcement_status,
        errors_have_kinds,
        the_helper_is_a_parameter,
        handlers_and_limits_are_left_alone,
        many_threads_run_at_once ["curl"],
        the_example_runs,
        the_released_run_still_works,
    };
    #[cfg(target_os = "linux")]
    let own = (own.into_iter())
        .chain(trials!("library": control_works_without_namespaces ["unshare", "curl"]))
        .chain(trials!("library": nesting_has_its_own_kind))
        .collect();
    own
}

/// Repeats the tests of what a PID namespace otherwise provides. Strict mode must refuse here.
#[cfg(target_os = "linux")]
fn control_works_without_namespaces() {
    let [program, arguments @ ..] = crate::launcher::linux::WITHOUT_NAMESPACES;
    for test in [
        "strict_mode_follows_the_enforcement_status",
        "a_pipe_ends_when_the_command_closes_it",
        "kill_ends_all_processes",
        "the_end_of_the_command_ends_its_background_processes",
        "the_time_limit_holds_without_a_wait",
        "many_threads_run_at_once",
    ] {
        let mut command = std::process::Command::new(program);
        command
            .args(arguments)
            .arg(std::env::current_exe().unwrap());
        command.env("SBGEN_TEST_NAME", format!("library::{test}"));
        assert!(command.status().unwrap().success(), "{test}");
    }
}

/// Runs itself again inside a sandbox, in which not even the proxy can start.
#[cfg(target_os = "linux")]
fn nesting_has_its_own_kind() {
    const INSIDE: &str = "SBGEN_TEST_INSIDE";
    let scratch = Scratch::new();
    if std::env::var_os(INSIDE).is_some() {
        for policy in [policy(&scratch), policy(&scratch).domain("example.test")] {
            let error = sh(&policy, "true").run().unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Nested, "{error}");
        }
        return;
    }
    let program = std::env::current_exe().unwrap();
    let mut command = Command::new(&policy(&scratch).read(&program), &program);
    command.env(INSIDE, "1");
    command.env("SBGEN_TEST_NAME", "library::nesting_has_its_own_kind");
    let finished = command.run().unwrap();
    assert!(finished.success(), "{finished:?}");
}

fn policy(scratch: &Scratch) -> Policy {
    Policy::new(&scratch.home, &scratch.workspace)
}

fn sh(policy: &Policy, script: &str) -> Command {
    let mut command = Command::new(policy, "/bin/sh");
    command.args(["-c", script]);
    command.env_clear().env("PATH", search_path());
    command
}

#[track_caller]
fn stdout(command: &Command) -> String {
    let finished = command.run().unwrap();
    assert!(finished.success(), "{finished:?}");
    String::from_utf8(finished.stdout).unwrap()
}

fn read_line(pipe: &mut impl BufRead) -> String {
    pipe.lines().next().unwrap().unwrap()
}

/// A command with a background process. Both hold the pipe, so it ends only when both are gone.
fn spawn_sleepers(scratch: &Scratch) -> (Child, BufReader<PipeReader>) {
    let mut command = sh(&policy(scratch), "sleep 6000 & echo ready; sleep 6000");
    let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
    let mut pipe = BufReader::new(child.stdout.take().unwrap());
    assert_eq!(read_line(&mut pipe), "ready");
    (child, pipe)
}

fn read_rest(pipe: impl Read) -> String {
    std::io::read_to_string(pipe).unwrap()
}

fn output_and_status_are_captured(scratch: &Scratch) {
    let command = sh(&policy(scratch), "cat; echo out; echo err >&2; exit 7");
    // A builder can be used again.
    for _ in 0..2 {
        let finished = command.run().unwrap();
        assert_eq!(finished.exit, Exit::Code(7));
        assert_eq!(finished.stdout, b"out\n");
        assert_eq!(finished.stderr, b"err\n");
        assert!(!finished.is_truncated && !finished.success());
    }
}

fn long_output_is_marked_as_truncated(scratch: &Scratch) {
    let mut command = sh(&policy(scratch), "head -c 5000000 /dev/zero");
    assert!(command.run().unwrap().is_truncated);

    let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
    assert_eq!(read_rest(child.stdout.take().unwrap()).len(), 5_000_000);
    assert!(!child.wait().unwrap().is_truncated);
}

fn the_environment_is_the_callers_choice(scratch: &Scratch) {
    // The harness sets this one in each test's process.
    let mut command = Command::new(&policy(scratch), "/bin/sh");
    command.args(["-c", "echo ${SBGEN_TEST_NAME:+inherited},$API_TOKEN"]);
    assert_eq!(stdout(&command), "inherited,\n");
    assert_eq!(
        stdout(command.env("API_TOKEN", "decoy")),
        "inherited,decoy\n"
    );
    assert!(!format!("{command:?}").contains("decoy"));
    assert_eq!(stdout(command.clone().env_clear()), ",\n");
    assert_eq!(stdout(command.env_remove("SBGEN_TEST_NAME")), ",decoy\n");

    let file = scratch.write("policy.toml", "format = 1\nread = ['${SDK}']\n");
    let header = scratch.write("../sdk/header", "found");
    let mut command = sh(&policy(scratch).file(file), "cat $SDK/header");
    assert_eq!(
        stdout(command.env("SDK", header.parent().unwrap())),
        "found"
    );
}

fn the_working_directory_must_be_readable(scratch: &Scratch) {
    scratch.write("sub/name", "inner");
    scratch.write("../outside/name", "outer");
    let (inside, outside) = (scratch.workspace.join("sub"), scratch.home.join("outside"));
    let cat = |policy: &Policy, directory| sh(policy, "cat name").current_dir(directory).clone();

    assert_eq!(stdout(&cat(&policy(scratch), &inside)), "inner");
    assert_eq!(
        stdout(&cat(&policy(scratch).read(&outside), &outside)),
        "outer"
    );
    for command in [
        cat(&policy(scratch), &outside),
        cat(&policy(scratch), &scratch.workspace.join("absent")),
        cat(&policy(scratch).deny(&inside), &inside),
    ] {
        assert_eq!(command.run().unwrap_err().kind(), ErrorKind::InvalidInput);
    }
}

fn pipes_work_while_the_command_runs(scratch: &Scratch) {
    let mut child = sh(
        &policy(scratch),
        "while read x; do echo got $x; done; echo end >&2",
    )
    .stdin(Stdio::piped())
    .stdout(Stdio::piped())
    .spawn()
    .unwrap();
    let mut output = BufReader::new(child.stdout.take().unwrap());
    for word in ["one", "two"] {
        writeln!(child.stdin.as_ref().unwrap(), "{word}").unwrap();
        assert_eq!(read_line(&mut output), format!("got {word}"));
    }
    assert!(!child.is_finished());

    let finished = child.wait().unwrap();
    assert_eq!(
        (finished.exit, &*finished.stderr),
        (Exit::Code(0), &b"end\n"[..])
    );
}

fn a_pipe_ends_when_the_command_closes_it(scratch: &Scratch) {
    let mut command = sh(&policy(scratch), "echo early >&2; exec sleep 6000 2>&-");
    let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
    // A later run must not keep the pipe of an earlier one.
    let _other = spawn_sleepers(scratch);
    assert_eq!(read_rest(child.stderr.take().unwrap()), "early\n");
    assert!(!child.is_finished());
}

fn an_unread_pipe_does_not_block_wait(scratch: &Scratch) {
    let finished = sh(&policy(scratch), "exec yes")
        .stdout(Stdio::piped())
        .run();
    assert_eq!(finished.unwrap().exit, Exit::Signal(libc::SIGPIPE));
}

fn a_stream_can_be_a_file_or_null(scratch: &Scratch) {
    let (input, output) = (
        scratch.write("../input", "text"),
        scratch.home.join("output"),
    );
    let finished = sh(&policy(scratch), "cat && echo unseen >&2")
        .stdin(Stdio::descriptor(File::open(input).unwrap()))
        .stdout(Stdio::descriptor(File::create(&output).unwrap()))
        .stderr(Stdio::null())
        .run()
        .unwrap();
    assert!(finished.success() && finished.stdout.is_empty() && finished.stderr.is_empty());
    assert_eq!(fs::read_to_string(output).unwrap(), "text");
}

fn a_stream_can_be_inherited(scratch: &Scratch) {
    nix::unistd::dup2_stdin(File::open(scratch.write("../input", "own")).unwrap()).unwrap();
    let mut command = sh(&policy(scratch), "cat");
    assert_eq!(stdout(&command), "");
    assert_eq!(stdout(command.stdin(Stdio::inherit())), "own");
}

fn kill_ends_all_processes(scratch: &Scratch) {
    let (child, pipe) = spawn_sleepers(scratch);
    let (other, _pipe) = spawn_sleepers(scratch);
    let handle = child.kill_handle();
    child.kill();
    assert_eq!(read_rest(pipe), "");
    assert_eq!(child.wait().unwrap().exit, Exit::Signal(libc::SIGKILL));
    handle.kill();
    assert!(!other.is_finished());
}

fn another_thread_can_kill_during_wait(scratch: &Scratch) {
    let (child, _pipe) = spawn_sleepers(scratch);
    let handle = child.kill_handle();
    let waiting = thread::spawn(|| child.wait().unwrap().exit);
    handle.kill();
    assert_eq!(waiting.join().unwrap(), Exit::Signal(libc::SIGKILL));
}

fn drop_ends_all_processes(scratch: &Scratch) {
    let (child, pipe) = spawn_sleepers(scratch);
    drop(child);
    assert_eq!(read_rest(pipe), "");
}

fn the_end_of_the_command_ends_its_background_processes(scratch: &Scratch) {
    let mut command = sh(&policy(scratch), "sleep 6000 & echo $TMPDIR");
    let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
    let temp_dir = read_rest(child.stdout.take().unwrap());
    assert!(child.wait().unwrap().success());
    assert!(temp_dir.starts_with('/') && !fs::exists(temp_dir.trim_end()).unwrap());
}

fn the_time_limit_holds_without_a_wait(scratch: &Scratch) {
    for limit in [Duration::ZERO, Duration::from_millis(200)] {
        let mut command = sh(&policy(scratch), "sleep 6000 & sleep 6000");
        command.stdout(Stdio::piped()).time_limit(limit);
        let mut child = command.spawn().unwrap();
        assert_eq!(read_rest(child.stdout.take().unwrap()), "");
        assert_eq!(child.wait().unwrap().exit, Exit::TimedOut);
    }
    let mut command = sh(&policy(scratch), "exec sleep 6000");
    let finished = command.time_limit(Duration::ZERO).run_in_foreground();
    assert_eq!(finished.unwrap().exit, Exit::TimedOut);
}

/// Whether the denial was recorded, or on macOS, which omits some, the result says so.
fn was_denied(finished: &Finished, operation: &str, resource: Resource) -> bool {
    let wanted = (operation, Some(&resource));
    let mut denials = finished.denials.iter();
    denials.any(|denial| (&*denial.operation, denial.resource.as_ref()) == wanted)
        || cfg!(target_os = "macos") && finished.denials_gap.is_some()
}

fn denied_files_are_typed(scratch: &Scratch) {
    let (secret, new) = (
        scratch.write(scratch.home.join("secret"), "decoy"),
        scratch.home.join("new"),
    );
    let mut command = sh(&policy(scratch), "cat ../secret; touch ../new");

    let unrecorded = command.run().unwrap();
    assert!(unrecorded.denials.is_empty() && unrecorded.denials_gap.is_some());

    let finished = command.record_denials(true).run().unwrap();
    assert!(finished.stdout.is_empty() && !new.exists());
    assert!(
        was_denied(&finished, "file-read-data", Resource::Path(secret)),
        "{finished:?}"
    );
    assert!(
        was_denied(&finished, "file-write-create", Resource::Path(new)),
        "{finished:?}"
    );
}

fn denied_hosts_are_typed(scratch: &Scratch) {
    let ((listed, _), (port, requests)) = (serve(HTTP_ANSWER), serve(HTTP_ANSWER));
    let policy = policy(scratch).domain(format!("127.0.0.1:{listed}"));
    let script = format!("curl -sf 127.0.0.1:{listed} && curl -sf 127.0.0.1:{port}");
    let finished = sh(&policy, &script).record_denials(true).run().unwrap();

    assert_eq!(finished.stdout, b"hello");
    assert!(requests.try_recv().is_err());
    let host = "127.0.0.1".to_owned();
    assert!(was_denied(
        &finished,
        "network-outbound",
        Resource::Host { host, port }
    ));
}

fn strict_mode_follows_the_enforcement_status(scratch: &Scratch) {
    let child = sh(&policy(scratch), "true").spawn().unwrap();
    let status = child.enforcement().clone();
    assert_eq!(child.wait().unwrap().enforcement, status);
    assert_eq!(
        status.mechanism == Mechanism::Seatbelt,
        cfg!(target_os = "macos")
    );

    let strict = sh(&policy(scratch), "touch made").strict(true).run();
    let expected = match status.is_full() {
        true => Ok(Exit::Code(0)),
        false => Err(ErrorKind::Unenforceable),
    };
    assert_eq!(
        strict.map(|run| run.exit).map_err(|error| error.kind()),
        expected
    );
    assert_eq!(scratch.workspace.join("made").exists(), status.is_full());
}

fn errors_have_kinds(scratch: &Scratch) {
    let plain = policy(scratch);
    let kind = |command: &Command| command.run().unwrap_err().kind();
    let touch = |policy: &Policy| sh(policy, "touch made");
    scratch.write("text", "");

    assert_eq!(
        kind(&Command::new(&plain, "no-such-program")),
        ErrorKind::NotFound
    );
    assert_eq!(
        kind(&Command::new(&plain, "./text")),
        ErrorKind::CannotExecute
    );
    for bad in [
        plain.clone().template("no-such-template"),
        plain.clone().file(scratch.home.join("absent.toml")),
        plain.clone().domain("https://example.com/"),
    ] {
        assert_eq!(kind(&touch(&bad)), ErrorKind::Policy);
    }
    for bad in [
        &Command::new(&plain, ""),
        touch(&plain).arg("a\0b"),
        touch(&plain).env("A=B", "c"),
        touch(&plain).env("A", "b\0c"),
    ] {
        assert_eq!(kind(bad), ErrorKind::InvalidInput);
    }
    let piped = touch(&plain).stdout(Stdio::piped()).run_in_foreground();
    assert_eq!(piped.unwrap_err().kind(), ErrorKind::InvalidInput);
    assert!(!scratch.workspace.join("made").exists());
}

fn the_helper_is_a_parameter(scratch: &Scratch) {
    let (port, _) = serve("answer");
    let policy = policy(scratch).domain(format!("127.0.0.1:{port}"));
    assert_eq!(
        stdout(&sh(&policy, "echo $GIT_SSH_COMMAND$SBGEN_PROXY_COMMAND")),
        "\n"
    );

    // Expands the tokens as ssh does.
    let script = format!(
        "echo | sh -c \"$(echo \"$SBGEN_PROXY_COMMAND\" | sed 's/%h/127.0.0.1/; s/%p/{port}/')\""
    );
    let mut command = sh(&policy, &script);
    assert_eq!(stdout(command.helper(support::binary())), "answer");
    let absent = command.helper(scratch.home.join("absent")).run();
    assert!(
        absent
            .unwrap_err()
            .to_string()
            .contains("as the sbgen program")
    );
}

fn handlers_and_limits_are_left_alone(scratch: &Scratch) {
    let caught = Arc::new(AtomicBool::new(false));
    let signals = [Signal::SIGINT, Signal::SIGTERM, Signal::SIGUSR1];
    for signal in signals {
        signal_hook::flag::register(signal as i32, caught.clone()).unwrap();
    }
    let limits = (200, getrlimit(RLIMIT_NOFILE).unwrap().1);
    setrlimit(RLIMIT_NOFILE, limits.0, limits.1).unwrap();
    let assert_unchanged = || {
        for signal in signals {
            raise(signal).unwrap();
            assert!(caught.swap(false, SeqCst), "{signal}");
        }
        assert_eq!(getrlimit(RLIMIT_NOFILE).unwrap(), limits);
    };
    // With a host listed, the run has a proxy, which could use more descriptors.
    let policy = policy(scratch).domain("127.0.0.1:1");

    let child = sh(&policy, "cat").stdin(Stdio::piped()).spawn().unwrap();
    assert_unchanged();
    assert!(child.wait().unwrap().success());
    assert!(policy.run(["/bin/sh", "-c", ":"]).unwrap().success());
    assert_unchanged();
}

fn many_threads_run_at_once(scratch: &Scratch) {
    const THREADS: usize = 8;
    let (port, _) = serve(HTTP_ANSWER);
    let barrier = Barrier::new(THREADS);
    let name = |number: usize| format!("job{}", number % THREADS);
    let files = Vec::from_iter(
        (0..THREADS).map(|n| scratch.write(scratch.home.join(name(n)).join("file"), name(n))),
    );
    let job = |number: usize| {
        let policy = Policy::new(&scratch.home, scratch.home.join(name(number)));
        let policy = policy.domain(format!("127.0.0.1:{port}"));
        let next = (number + 1) % THREADS;
        let script = format!(
            "cat - file ../{}/file; curl -s 127.0.0.1:{port}",
            name(next)
        );
        let mut command = sh(&policy, &script);
        command.stdin(Stdio::piped()).record_denials(true);
        barrier.wait();
        for _ in 0..3 {
            let finished = command.run().unwrap();
            assert_eq!(finished.stdout, format!("{}hello", name(number)).as_bytes());
            let mut seen = finished
                .denials
                .iter()
                .filter_map(|denial| match &denial.resource {
                    Some(Resource::Path(path)) if files.contains(path) => Some(path),
                    _ => None,
                });
            assert!(seen.all(|path| *path == files[next]), "{finished:?}");
            assert!(was_denied(
                &finished,
                "file-read-data",
                Resource::Path(files[next].clone())
            ));
        }
    };
    thread::scope(|scope| {
        for number in 0..THREADS {
            scope.spawn(move || job(number));
        }
    });
    // No process is left for the caller to reap.
    let unreaped = nix::sys::wait::waitpid(None, Some(nix::sys::wait::WaitPidFlag::WNOHANG));
    assert_eq!(unreaped, Err(nix::errno::Errno::ECHILD));
}

fn the_example_runs(_: &Scratch) {
    let jobs = parallel::run_jobs().unwrap();
    let results = jobs.iter().map(|(_, job)| (job.exit, &*job.stdout));
    let expected = [
        (Exit::Code(0), &b"notes of own-file"[..]),
        (Exit::Code(1), b""),
        (Exit::TimedOut, b""),
    ];
    assert_eq!(Vec::from_iter(results), expected);
}

fn the_released_run_still_works(scratch: &Scratch) {
    scratch.write("../secret", "decoy");
    let script = "cat ../secret >copy 2>/dev/null || exit 3";
    let Finished { exit, warnings, .. } = (policy(scratch).read(scratch.home.join("absent")))
        .run(["/bin/sh", "-c", script])
        .unwrap();
    assert_eq!(exit, Exit::Code(3));
    assert_eq!(fs::read(scratch.workspace.join("copy")).unwrap(), b"");
    assert!(
        warnings
            .iter()
            .any(|text| text.contains("absent is granted but does not exist"))
    );
}

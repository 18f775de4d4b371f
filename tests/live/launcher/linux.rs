//! What is particular to the Linux back end, with and without user namespaces.

mod absent;
mod host_sockets;
mod owner_checked;
mod performed;
mod permissions;
mod relay;
mod saved;
mod spellings;
mod system_settings;

use std::fs;
use std::io::Read;
use std::process::{Command, Stdio};
use std::thread;
use std::time::Duration;

use libtest_mimic::Trial;
use nix::sys::signal::Signal;
use sbgen::internals::sandbox::{Exit, Io, Launch, LaunchError, Observe, Outcome, host_backend};

use super::{answer, shell, signal, start};
use crate::harness::trials;
use crate::support::{Answer, Scratch};

const EVERY_OBSERVE: [Observe; 3] = [Observe::Nothing, Observe::Denials, Observe::AsSeatbelt];

/// Put before a command, runs it where no user namespace can be made.
pub const WITHOUT_NAMESPACES: [&str; 6] = [
    "unshare",
    "--map-root-user",
    "sh",
    "-c",
    r#"echo 0 >/proc/sys/user/max_user_namespaces && exec "$@""#,
    "sh",
];

/// Put before a command, has sbgen use no more of Landlock than Linux 6.1 has.
pub const OLDER_LANDLOCK: [&str; 2] = ["env", "SBGEN_TEST_LANDLOCK_ABI=2"];

/// [`WITHOUT_NAMESPACES`], or nothing on a host that allows none anyway.
pub fn without_namespaces() -> &'static [&'static str] {
    match fs::read_to_string("/proc/sys/user/max_user_namespaces") {
        Ok(limit) if limit.trim() == "0" => &[],
        _ => &WITHOUT_NAMESPACES,
    }
}

pub fn trials() -> Vec<Trial> {
    let mut trials = trials! {
        "launcher::linux" with &Scratch::new(),
        killing_it_leaves_nothing ["git"],
        killing_it_while_it_reads_the_policy_leaves_no_process,
        a_mount_made_while_it_reads_the_policy_is_seen ["unshare"],
        the_command_has_the_launchers_cpus ["taskset"],
        a_time_limit_ends_everything,
        runs_overlap,
        denials_are_recorded,
        an_unreadable_interpreter_is_named,
        an_ungrantable_write_is_explained,
        a_deny_can_be_reopened,
        a_replaced_secret_stays_hidden,
        files_move_across_a_pin ["git"],
        a_workspace_in_shared_memory,
        only_a_terminal_is_handed_back ["python3"],
        an_undumpable_process_works ["python3"],
        many_processes_need_few_descriptors ["git"],
        nesting_is_reported,
        the_older_landlock_is_in_effect,
        without_namespaces_it_says_so ["unshare"],
        each_kind_of_namespace_can_be_refused ["unshare"],
    };
    trials.extend(absent::trials());
    trials.extend(host_sockets::trials());
    trials.extend(owner_checked::trials());
    trials.extend(performed::trials());
    trials.extend(permissions::trials());
    trials.extend(relay::trials());
    trials.extend(saved::trials());
    trials.extend(spellings::trials());
    trials.extend(system_settings::trials());
    trials
}

/// The system's programs, the workspace, and `rules`, in which `<workspace>` and `<home>` stand for
/// those paths. The brackets keep them from matching a temporary directory's random name.
fn launch(scratch: &Scratch, rules: &str, script: &str) -> Launch {
    let profile = format!(
        r#"(version 1) (deny default (with message "tag")) (allow process-exec process-fork)
        (allow file-read* (subpath "/usr") (subpath "/bin") (subpath "/lib") (subpath "/lib64")
            (subpath "/etc") (subpath "/proc") (subpath "/sys"))
        (allow file-read* file-write* (subpath "<workspace>") (literal "/dev/null")) {rules}"#
    );
    Launch {
        profile: profile
            .replace("<workspace>", scratch.workspace.to_str().unwrap())
            .replace("<home>", scratch.home.to_str().unwrap()),
        tag: "tag".into(),
        program: "/bin/sh".into(),
        args: vec!["-c".into(), script.into()],
        env: [("PATH".into(), "/usr/bin:/bin".into())].into(),
        cwd: scratch.workspace.clone(),
        private_dir: None,
        owner_checked: Vec::new(),
        io: Io::Capture,
        time_limit: Some(super::PATIENCE),
        observe: Observe::Nothing,
        strict: false,
        services: Vec::new(),
        control: None,
        denial_file: None,
    }
}

fn run(launch: Launch) -> Result<Outcome, LaunchError> {
    host_backend().run(launch)
}

/// The rest of the outcome goes to stderr, which is shown when the test fails.
#[allow(clippy::print_stderr)]
fn printed(outcome: Result<Outcome, LaunchError>) -> String {
    let outcome = outcome.unwrap();
    let stderr = String::from_utf8_lossy(&outcome.stderr);
    eprintln!("{}, {:?}, {stderr:?}", outcome.exit, outcome.warnings);
    String::from_utf8(outcome.stdout).unwrap()
}

fn killing_it_leaves_nothing(scratch: &Scratch) {
    let listing = || answer(shell(scratch, "find \"$HOME\" | sort")).stdout;
    assert_eq!(answer(shell(scratch, "git init -q")).status, 0);
    let before = listing();
    let (mut launcher, mut output) = start(scratch, "", "echo up; exec sleep 6000");
    assert_eq!(listing(), before);
    signal(&launcher, Signal::SIGKILL);
    launcher.wait().unwrap();
    // The pipe closes only once the command is gone too.
    assert_eq!(output.read_to_end(&mut Vec::new()).unwrap(), 0);
    assert_eq!(listing(), before);
}

/// The sandbox's first process has been forked by then.
fn killing_it_while_it_reads_the_policy_leaves_no_process(scratch: &Scratch) {
    assert_eq!(answer(shell(scratch, "mkfifo policy")).status, 0);
    let mut command = shell(scratch, "exec $SBGEN run --policy policy -- echo started");
    let mut launcher = command.stdout(Stdio::piped()).spawn().unwrap();
    // This returns once the launcher has opened the other end.
    let _policy = fs::File::create(scratch.workspace.join("policy")).unwrap();
    launcher.kill().unwrap();
    // It ends only when no process holds the pipe.
    assert_eq!(launcher.wait_with_output().unwrap().stdout, b"");
}

/// An automounter does this when a path of the policy is looked up.
fn a_mount_made_while_it_reads_the_policy_is_seen(scratch: &Scratch) {
    for propagation in ["shared", "private"] {
        let script = format!(
            "mkdir ../{propagation} && mkfifo ../{propagation}.toml
            $SBGEN run --policy ../{propagation}.toml --read ../{propagation} -- cat ../{propagation}/file &
            exec 3>../{propagation}.toml
            mount -t tmpfs late ../{propagation} && echo seen >../{propagation}/file
            exec 3>&-
            wait $!"
        );
        let unshare = "exec unshare --map-root-user --mount --propagation \"$0\" sh -c \"$1\"";
        let mut command = shell(scratch, unshare);
        command.args([propagation, &script]);
        let answer = answer(command);
        assert_eq!(answer.stdout, "seen\n", "{propagation}: {answer:?}");
    }
}

fn the_command_has_the_launchers_cpus(scratch: &Scratch) {
    let script = r#"
        show='grep Cpus_allowed_list /proc/self/status'
        for cpus in $($show | cut -f2) $($show | grep -o '[0-9]*$'); do
            outside=$(taskset -c $cpus $show) inside=$(taskset -c $cpus $SBGEN run -- $show)
            if [ "$inside" = "$outside" ]; then echo same; else echo "$inside, not $outside"; fi
        done"#;
    let answer = answer(shell(scratch, script));
    assert_eq!(answer.stdout, "same\nsame\n", "{answer:?}");
}

fn a_time_limit_ends_everything(scratch: &Scratch) {
    let script = "exec 3>lock; flock 3; (setsid sleep 6000 &); echo held";
    assert_eq!(printed(run(launch(scratch, "", script))), "held\n");
    let lock = fs::File::open(scratch.workspace.join("lock")).unwrap();
    lock.try_lock().unwrap();

    let time_limit = Some(Duration::from_millis(100));
    let outcome = run(Launch {
        time_limit,
        ..launch(scratch, "", "sleep 6000")
    });
    assert_eq!(outcome.unwrap().exit, Exit::TimedOut);
}

fn runs_overlap(scratch: &Scratch) {
    thread::scope(|threads| {
        for thread in 0..8 {
            threads.spawn(move || {
                for round in 0..10 {
                    let script = format!("echo {thread}-{round}");
                    let launch = Launch {
                        observe: Observe::Denials,
                        ..launch(scratch, "", &script)
                    };
                    assert_eq!(printed(run(launch)), format!("{thread}-{round}\n"));
                }
            });
        }
    });
}

/// By the resolved path, with repeats folded, and none for a file that does not exist.
fn denials_are_recorded(scratch: &Scratch) {
    let secret = scratch.write(scratch.home.join("secret"), "decoy");
    let script =
        "ln -s ../secret link; cat link ../secret /proc/self/cwd/link ../absent; mkdir ../new";
    let outcome = run(Launch {
        observe: Observe::Denials,
        ..launch(scratch, "", script)
    });
    let evidence = outcome.unwrap().evidence;
    let made = scratch.home.join("new").to_str().unwrap().to_owned();
    assert_eq!(evidence.directories, [made].into());
    let found = evidence
        .denials
        .iter()
        .filter(|denial| denial.operation.name() != "file-read-metadata");
    let found = found.map(|denial| {
        assert_eq!(denial.tag.as_deref(), Some("tag"));
        let target = denial.target.as_ref().unwrap().to_string().into();
        (
            &*denial.process,
            denial.operation.name(),
            target,
            denial.count,
        )
    });
    let expected = [
        ("cat", "file-read-data", secret, 3),
        ("mkdir", "file-write-create", scratch.home.join("new"), 1),
    ];
    assert_eq!(
        (found.collect::<Vec<_>>(), &evidence.gap),
        (expected.into(), &None)
    );
}

fn an_unreadable_interpreter_is_named(scratch: &Scratch) {
    let setup = "cp /bin/sh ../shell; echo \"#!$HOME/shell\" >script; chmod +x script";
    assert_eq!(answer(shell(scratch, setup)).status, 0);
    let program = scratch.workspace.join("script");
    let error = run(Launch {
        program,
        ..launch(scratch, "", "")
    })
    .unwrap_err();
    assert!(error.to_string().ends_with("/home/shell"), "{error}");
}

fn an_ungrantable_write_is_explained(scratch: &Scratch) {
    let rules = r#"(allow file* (subpath "<home>/cache"))"#;
    let launch = Launch {
        observe: Observe::Denials,
        ..launch(scratch, rules, "mkdir ../cache")
    };
    let outcome = run(launch).unwrap();
    assert_eq!(outcome.exit, Exit::Code(1));
    let explains = |warning: &String| warning.contains("/home/cache, but Landlock");
    assert!(outcome.warnings.iter().any(explains), "{outcome:?}");
}

fn a_deny_can_be_reopened(scratch: &Scratch) {
    for name in ["vault/key", "vault/deep/hosts", "vault/out/old"] {
        scratch.write(name, format!("{name}\n"));
    }
    let rules = r#"(deny file-read* file-write* (subpath "<workspace>/vault"))
        (allow file-read* (literal "<workspace>/vault/deep/hosts"))
        (allow file-read* file-write* (subpath "<workspace>/vault/out"))"#;
    let script = "ls vault; echo x >vault/deep/hosts; echo new >vault/out/new
        cat vault/key vault/deep/hosts vault/out/new";
    assert_eq!(
        printed(run(launch(scratch, rules, script))),
        "vault/deep/hosts\nnew\n"
    );
}

/// Replacing a file from outside, as editors do, takes its mask away.
fn a_replaced_secret_stays_hidden(scratch: &Scratch) {
    scratch.write(".env", "old");
    let (mut launcher, mut output) = start(
        scratch,
        "--deny .env",
        "echo up; read go; cat .env 2>&- || echo denied",
    );
    fs::rename(
        scratch.write("saved", "new"),
        scratch.workspace.join(".env"),
    )
    .unwrap();
    drop(launcher.stdin.take());
    assert_eq!(std::io::read_to_string(&mut output).unwrap(), "denied\n");
    launcher.wait().unwrap();
}

/// A hard link cannot cross from one mount to another.
fn files_move_across_a_pin(scratch: &Scratch) {
    let script =
        "git init -q; $SBGEN run -- sh -c 'echo x >file && ln file .git/link && ! mv .git moved'";
    let answer = answer(shell(scratch, script));
    assert_eq!(answer.status, 0, "{answer:?}");
}

fn a_workspace_in_shared_memory(scratch: &Scratch) {
    let directory = tempfile::tempdir_in("/dev/shm").unwrap();
    let script = format!(
        "cd {} && $SBGEN run -- sh -c 'echo x >file' && cat file",
        directory.path().display()
    );
    assert_eq!(answer(shell(scratch, &script)).stdout, "x\n");
}

fn only_a_terminal_is_handed_back(scratch: &Scratch) {
    let script = "import errno, os
for file in 99, os.pipe()[0]:
    try:
        os.tcsetpgrp(file, 0)
    except OSError as error:
        print(errno.errorcode[error.errno])";
    scratch.write("work.py", script);
    let answer = answer(shell(
        scratch,
        "$SBGEN run --template python -- python3 work.py",
    ));
    assert_eq!(answer.stdout, "EBADF\nENOTTY\n", "{answer:?}");
}

/// Agents and key stores make themselves undumpable, which hides their descriptors in `/proc`.
fn an_undumpable_process_works(scratch: &Scratch) {
    let script = "import ctypes, os, socket
assert ctypes.CDLL(None).prctl(4, 0, 0, 0, 0) == 0
os.fchmod(os.open('file', os.O_CREAT, dir_fd=os.open('.', os.O_RDONLY)), 0o600)
server = socket.create_server(('127.0.0.1', 0))
socket.create_connection(server.getsockname())
open('/dev/stdout', 'w').write('done')";
    scratch.write("work.py", script);
    let script =
        "$SBGEN run --template python --listen any --connect any -- python3 work.py >out; cat out";
    let answer = answer(shell(scratch, script));
    assert_eq!(answer.stdout, "done", "{answer:?}");
}

/// The first check of the mounts comes while the command sleeps, and has to open them.
fn many_processes_need_few_descriptors(scratch: &Scratch) {
    let script = r#"git init -q && ulimit -n 32 &&
        $SBGEN run -- sh -c 'for n in $(seq 60); do : >$n & done; wait; sleep 0.2
            git config --file .git/config a.b c 2>/dev/null || echo protected' 2>&1"#;
    let answer = answer(shell(scratch, script));
    assert_eq!((answer.status, &*answer.stdout), (0, "protected\n"));
}

fn nesting_is_reported(scratch: &Scratch) {
    for outer in [String::new(), OLDER_LANDLOCK.join(" ")] {
        for (inner, status) in [
            ("run -- true", 125),
            ("run --strict -- true", 125),
            ("run --auto true", 125),
            ("run --domain example.test -- true", 125),
            ("learn -- true", 2),
            ("measure --tool bash", 2),
        ] {
            let script = format!("{outer} $SBGEN run -- $SBGEN {inner}");
            let answer = answer(shell(scratch, &script));
            answer.assert_error(status, &["do not nest"]);
            assert_eq!(answer.stderr.matches("do not nest").count(), 1, "{inner}");
            assert!(!answer.stderr.contains("user namespaces"), "{answer:?}");
        }
        let script = format!("{outer} $SBGEN run -- $SBGEN doctor");
        let report = answer(shell(scratch, &script)).stdout;
        assert!(
            report.contains("do not nest") && !report.contains("sysctl"),
            "{report}"
        );
    }
}

/// A release build ignores the variable, and the tests that set it would then prove nothing.
fn the_older_landlock_is_in_effect(scratch: &Scratch) {
    let script = format!("{} $SBGEN doctor", OLDER_LANDLOCK.join(" "));
    let answer = answer(shell(scratch, &script));
    assert!(answer.stdout.contains("ABI 2"), "{answer:?}");
}

fn without_namespaces_it_says_so(scratch: &Scratch) {
    let run = |arguments| -> Answer {
        let mut command: Command = shell(scratch, &format!("\"$0\" \"$@\" $SBGEN run {arguments}"));
        command.args(WITHOUT_NAMESPACES);
        answer(command)
    };
    run("-- touch made").assert_error(0, &["user namespaces are unavailable", "supervised"]);
    // An older Landlock is refused first, and is then the reason given.
    run("--strict -- touch refused").assert_error(125, &["strict mode (--strict) is on"]);
    let exists = ["made", "refused"].map(|name| scratch.workspace.join(name).exists());
    assert_eq!(exists, [true, false]);
}

/// The first process finds some of these out itself, and ends. The profile is larger than a socket's
/// buffer, so the launcher cannot have sent it all by then.
fn each_kind_of_namespace_can_be_refused(scratch: &Scratch) {
    let paths = Vec::from_iter((0..20_000).map(|number| format!("absent/{number}")));
    scratch.write("../policy.toml", format!("deny_write = {paths:?}"));
    let secret = scratch.write("../secret", "decoy");
    for kind in ["pid", "ipc", "mnt", "net"] {
        let script = format!(
            "echo 0 >/proc/sys/user/max_{kind}_namespaces && \
             exec $SBGEN run --policy ../policy.toml -- sh -c 'echo ran; cat {}'",
            secret.display()
        );
        let mut command = shell(scratch, "exec unshare --map-root-user sh -c \"$0\"");
        command
            .arg(script)
            .env("XDG_STATE_HOME", scratch.home.join(kind));
        let answer = answer(command);
        answer.assert_error(1, &["user namespaces are unavailable", "Permission denied"]);
        assert_eq!(answer.stdout, "ran\n", "{kind}");
    }
}

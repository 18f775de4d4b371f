//! `sbgen learn` on real commands, and `run --policy` on what it writes.

use std::fs;
use std::path::PathBuf;
use std::thread;
use std::time::Duration;

use libtest_mimic::Trial;
use sbgen::Os;

use crate::harness::{sbgen, trial, trials};
use crate::network::{HTTP_ANSWER, serve};
use crate::support::{Answer, Scratch};

/// A command, the files of a small project, and what the command makes of them.
struct Build {
    command: [&'static str; 2],
    files: &'static [(&'static str, &'static str)],
    product: &'static str,
}

const BUILDS: [Build; 3] = [
    Build {
        command: ["npm", "pack"],
        files: &[("package.json", r#"{"name": "app", "version": "1.0.0"}"#)],
        product: "app-1.0.0.tgz",
    },
    Build {
        command: ["go", "build"],
        files: &[
            ("go.mod", "module app\n\ngo 1.19\n"),
            ("main.go", "package main\n\nfunc main() { println(1) }\n"),
        ],
        product: "app",
    },
    Build {
        command: ["cargo", "build"],
        files: &[
            ("Cargo.toml", "[package]\nname = 'app'\nedition = '2021'\n"),
            ("src/main.rs", "fn main() {}\n"),
        ],
        product: "target/debug/app",
    },
];

pub fn trials() -> Vec<Trial> {
    let tests = trials! {
        "learn":
        what_is_only_tried_is_left_out,
        many_needed_siblings_are_merged,
        a_cached_step_keeps_its_grant,
        new_and_random_paths_are_writable,
        a_credential_is_named_and_not_granted,
        a_failure_of_its_own_is_explained,
        a_granted_file_must_be_made_first,
        rounds_are_bounded,
        a_command_that_works_once_is_marked,
        a_needed_host_is_listed ["curl"],
        a_file_saved_meanwhile_is_never_moved,
        a_declared_output_is_set_aside_at_any_depth,
        a_link_that_the_command_makes_is_not_written_through,
    };
    let builds = BUILDS.map(|build| {
        let name = format!("learn::{}", build.command.join("_"));
        trial(&name, &[build.command[0]], move || learn_a_build(&build))
    });
    tests.into_iter().chain(builds).collect()
}

fn policy_file(scratch: &Scratch) -> PathBuf {
    scratch.home.with_file_name("learned.toml")
}

/// Learns, with the policy file as `stdout`.
fn learn(scratch: &Scratch, flags: &[&str], command: &[&str]) -> Answer {
    let mut learn = sbgen(scratch, &["learn", "-o"]);
    let answer = Answer::of(
        learn
            .arg(policy_file(scratch))
            .args(flags)
            .arg("--")
            .args(command),
    );
    Answer {
        stdout: fs::read_to_string(policy_file(scratch)).unwrap_or_default(),
        ..answer
    }
}

fn learn_script(scratch: &Scratch, script: &str) -> Answer {
    scratch.write("script", script);
    learn(scratch, &[], &["sh", "-e", "script"])
}

/// Linux finds what a command makes by itself.
fn makes(path: &str) -> Vec<&str> {
    match Os::HOST {
        Os::Linux => Vec::new(),
        _ => vec!["--makes", path],
    }
}

fn run_learned(scratch: &Scratch, command: &[&str]) -> Answer {
    let mut run = sbgen(scratch, &["run", "--policy"]);
    Answer::of(run.arg(policy_file(scratch)).arg("--").args(command))
}

fn allows(scratch: &Scratch, script: &str) -> bool {
    run_learned(scratch, &["sh", "-ec", script]).status == 0
}

fn write_many(scratch: &Scratch, directory: &str) {
    for number in 10..30 {
        scratch.write(format!("../{directory}/{number}"), "text");
    }
}

fn learn_a_build(build: &Build) {
    let project = || {
        let scratch = Scratch::new();
        for (name, text) in build.files {
            scratch.write(name, text);
        }
        scratch
    };
    let top = build.product.split('/').next().unwrap();
    let learned = learn(&project(), &makes(top), &build.command);
    learned.assert_error(0, &["grants: "]);
    let count = learned.stderr.rsplit("grants: ").next().unwrap();
    assert!(count.trim().parse::<u32>().unwrap() <= 10, "{learned:?}");

    // In a new home and a clean project, where no cache can hide a missing grant.
    let fresh = project();
    fresh.write(policy_file(&fresh), &learned.stdout);
    run_learned(&fresh, &build.command).assert_error(0, &[]);
    assert!(fresh.workspace.join(build.product).is_file());
}

fn what_is_only_tried_is_left_out() {
    let scratch = Scratch::new();
    write_many(&scratch, "data");
    let script = "
        for n in 11 12 13 14 15 16; do cat ~/data/$n || true; done
        touch ~/data/tried || true
        cat ~/data/10";
    let learned = learn_script(&scratch, script);

    learned.assert_error(0, &["several times", "grants: 1"]);
    assert!(
        learned
            .stdout
            .contains("cat was denied file-read-data ~/data/10")
    );
    assert!(allows(&scratch, script));
    assert!(!allows(&scratch, "cat ~/data/11"));
    assert!(!scratch.home.join("data/tried").exists());
}

fn many_needed_siblings_are_merged() {
    let scratch = Scratch::new();
    write_many(&scratch, "data");
    write_many(&scratch, ".");
    let script = "for n in $(seq 10 29); do cat ~/data/$n; done; cat ~/10 ~/11 ~/12 ~/13 ~/14 ~/15";

    learn_script(&scratch, script).assert_error(0, &["grants: 7"]);
    assert!(allows(&scratch, script));
    assert!(!allows(&scratch, "cat ~/16"));
}

fn a_cached_step_keeps_its_grant() {
    let scratch = Scratch::new();
    scratch.write("../source", "text");
    let command = ["sh", "-c", "[ -e built ] || cp ~/source built"];
    learn(&scratch, &makes("built"), &command).assert_error(0, &["grants: 1"]);
    assert_eq!(fs::read(scratch.workspace.join("built")).unwrap(), b"text");
    assert!(allows(&scratch, "cat ~/source"));
}

fn new_and_random_paths_are_writable() {
    let scratch = Scratch::new();
    scratch.write("../spool/other", "text");
    let script = "
        mkdir -p ~/.cache/tool; echo new > ~/.cache/tool/entry
        rm -r \"$(mktemp -d ~/spool/tmp.XXXXXXXX)\"";
    learn_script(&scratch, script).assert_error(0, &[]);

    fs::remove_dir_all(scratch.home.join(".cache/tool")).unwrap();
    assert!(allows(&scratch, script));
    assert!(!allows(&scratch, "mkdir ~/.cache/other"));
}

fn a_credential_is_named_and_not_granted() {
    let scratch = Scratch::new();
    scratch.write("../.ssh/id_ed25519", "decoy");
    let wanted = ["~/.ssh/id_ed25519: a credential"];

    let needed = learn_script(&scratch, "cat ~/.ssh/id_ed25519");
    needed.assert_error(1, &wanted);
    assert!(needed.stdout.is_empty() && !needed.stderr.contains("decoy"));

    learn_script(&scratch, "cat ~/.ssh/id_ed25519 || true").assert_error(0, &wanted);
    assert!(!allows(&scratch, "cat ~/.ssh/id_ed25519"));
}

fn a_failure_of_its_own_is_explained() {
    let learned = learn_script(&Scratch::new(), "echo out of cheese >&2; exit 3");
    // macOS leaves some denials out of its log, so there silence proves nothing.
    let cause = match Os::HOST {
        Os::Linux => "denials are not the cause",
        _ => "no more denials were recorded",
    };
    learned.assert_error(1, &[cause, "exit status 3", "out of cheese"]);
}

fn a_granted_file_must_be_made_first() {
    let scratch = Scratch::new();
    scratch.write("../out/other", "");
    let command = ["sh", "-c", "echo a > ../out/log.txt"];
    let learned = learn(&scratch, &["--write", "../out/log.txt"], &command);
    match Os::HOST {
        Os::Linux => learned.assert_error(1, &["Landlock", "Make it first with `touch"]),
        _ => learned.assert_error(0, &["grants: 0"]),
    }
}

fn rounds_are_bounded() {
    let scratch = Scratch::new();
    write_many(&scratch, "data");
    let command = ["sh", "-ec", "for n in 10 11 12 13; do cat ~/data/$n; done"];
    learn(&scratch, &["--rounds", "2"], &command).assert_error(1, &["after 2 rounds", "runs: 3"]);
}

fn a_command_that_works_once_is_marked() {
    let scratch = Scratch::new();
    scratch.write("input", "only copy");
    let command = ["sh", "-ec", "cat input > output; rm input"];
    let learned = learn(&scratch, &makes("output"), &command);

    learned.assert_error(0, &["Not minimised", "output is kept as"]);
    let kept = learned.stderr.split("kept as ").nth(1).unwrap();
    let kept = PathBuf::from(kept.lines().next().unwrap());
    assert_eq!(fs::read(&kept).unwrap(), b"only copy");
    fs::remove_dir_all(kept.ancestors().nth(2).unwrap()).unwrap();
}

fn a_needed_host_is_listed() {
    let (port, _requests) = serve(HTTP_ANSWER);
    let scratch = Scratch::new();
    let script = format!(
        "curl -fsS http://optional.invalid/ || true
         curl -fsS --noproxy '' http://127.0.0.1:{port}/"
    );
    let learned = learn_script(&scratch, &script);

    learned.assert_error(0, &[]);
    assert!(
        learned
            .stdout
            .contains(&format!("domains = [\"127.0.0.1:{port}\"]")),
        "{learned:?}"
    );
    assert!(allows(&scratch, &script));
}

/// The file is saved during the first run, and each run notes whether it is there.
fn a_file_saved_meanwhile_is_never_moved() {
    let scratch = Scratch::new();
    scratch.write("../source", "text");
    let log = scratch.write("log", "");
    let script = "
        if [ -s log ]; then [ -e notes ] || echo missing >> log
        else echo started >> log; until [ -e notes ]; do sleep 0.05; done; fi
        cat ~/source";
    let learned = thread::scope(|scope| {
        let learning = scope.spawn(|| learn_script(&scratch, script));
        while fs::read(&log).unwrap().is_empty() && !learning.is_finished() {
            thread::sleep(Duration::from_millis(10));
        }
        scratch.write("notes", "mine");
        learning.join().unwrap()
    });
    match Os::HOST {
        Os::Linux => learned.assert_error(0, &["grants: 1"]),
        _ => learned.assert_error(0, &["Not minimised", "--makes"]),
    }
    assert_eq!(fs::read_to_string(log).unwrap(), "started\n");
    assert_eq!(fs::read(scratch.workspace.join("notes")).unwrap(), b"mine");
}

fn a_declared_output_is_set_aside_at_any_depth() {
    let scratch = Scratch::new();
    scratch.write("../source", "text");
    scratch.write("out/old", "");
    let command = ["sh", "-c", "[ -e out/built ] || cp ~/source out/built"];
    learn(&scratch, &["--makes", "out/built"], &command).assert_error(0, &["grants: 1"]);
}

fn a_link_that_the_command_makes_is_not_written_through() {
    let scratch = Scratch::new();
    let private = scratch.write("../private", "decoy");
    let output = scratch.write("p.toml", "");
    let args = [
        "learn",
        "-o",
        "p.toml",
        "--",
        "ln",
        "-sf",
        "../private",
        "p.toml",
    ];
    Answer::of(&mut sbgen(&scratch, &args)).assert_error(0, &[]);
    assert_eq!(fs::read_to_string(private).unwrap(), "decoy");
    assert!(
        fs::read_to_string(output)
            .unwrap()
            .contains("Learned by sbgen")
    );
}

//! `sbgen doctor`: what it finds in files. The live tier has what it asks of the kernel.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use serde_json::Value;

use crate::support::{Answer, Scratch};

/// The exit status, and the checks called `name` that are not ok, each as one line.
fn doctor(
    scratch: &Scratch,
    args: &[&str],
    env: &[(&str, &str)],
    name: &str,
) -> (i32, Vec<String>) {
    let mut command = scratch.command(&["doctor", "--format", "json"]);
    command.args(args).envs(env.iter().copied());
    let answer = Answer::of(command.env("SBGEN_CLAUDE_MANAGED_DIR", scratch.home.join("managed")));
    let json = answer.json();
    let checks = json["checks"].as_array().unwrap().iter();
    let found = checks.filter(|check| check["name"] == name && check["status"] != "ok");
    (answer.status, found.map(Value::to_string).collect())
}

#[track_caller]
fn assert_one(checks: &[String], words: &[&str]) {
    let [check] = checks else {
        panic!("{checks:#?}")
    };
    assert!(words.iter().all(|word| check.contains(word)), "{check}");
}

#[test]
fn a_placeholder_lock_is_a_problem_and_is_left_in_place() {
    let scratch = Scratch::new();
    scratch.write(".git/HEAD", "ref: refs/heads/main\n");
    scratch.write("config", "");
    assert_eq!(doctor(&scratch, &[], &[], "leftovers").1, [] as [String; 0]);

    let lock = scratch.write(".git/config.lock", "");
    assert_one(
        &doctor(&scratch, &[], &[], "leftovers").1,
        &["warning", "git's own lock"],
    );

    fs::set_permissions(&lock, Permissions::from_mode(0o444)).unwrap();
    fs::create_dir(scratch.workspace.join("sub")).unwrap();
    let (status, checks) = doctor(&scratch, &["--workspace", "sub"], &[], "leftovers");
    assert_one(&checks, &["problem", &format!("rm -f {}", lock.display())]);
    assert_eq!((status, lock.exists()), (1, true));
}

#[test]
fn many_worktrees_are_a_warning() {
    let scratch = Scratch::new();
    for number in 0..16 {
        if number == 15 {
            assert_eq!(doctor(&scratch, &[], &[], "worktrees").1, [] as [String; 0]);
        }
        scratch.write(format!(".git/worktrees/{number}/HEAD"), "");
    }
    assert_one(
        &doctor(&scratch, &[], &[], "worktrees").1,
        &["E2BIG", "git worktree prune"],
    );
}

#[test]
fn the_highest_settings_file_says_whether_claude_codes_sandbox_is_on() {
    let scratch = Scratch::new();
    let enabled = |on: bool| format!(r#"{{"sandbox": {{"enabled": {on}}}}}"#);
    let warnings = || doctor(&scratch, &[], &[], "claude code").1;
    scratch.write("../.claude/settings.json", enabled(true));
    assert_one(&warnings(), &["home/.claude/settings.json", "do not nest"]);
    scratch.write(".claude/settings.local.json", enabled(false));
    assert_eq!(warnings(), [] as [String; 0]);
    scratch.write("../managed/managed-settings.json", enabled(true));
    assert_one(&warnings(), &["administrator"]);
}

#[test]
fn the_scrub_variable_is_found_in_the_environment_and_in_settings() {
    let scratch = Scratch::new();
    let scrub = "CLAUDE_CODE_SUBPROCESS_ENV_SCRUB";
    assert_one(
        &doctor(&scratch, &[], &[(scrub, "1")], "claude code").1,
        &["unset"],
    );
    assert_eq!(
        doctor(&scratch, &[], &[(scrub, "0")], "claude code").1,
        [] as [String; 0]
    );
    scratch.write(
        ".claude/settings.json",
        format!(r#"{{"env": {{"{scrub}": "1"}}}}"#),
    );
    assert_one(
        &doctor(&scratch, &[], &[], "claude code").1,
        &[scrub, "settings.json"],
    );
}

#[test]
fn a_granted_socket_that_is_gone_is_named() {
    let scratch = Scratch::new();
    let (_, checks) = doctor(
        &scratch,
        &["--socket", ".", "--socket", "gone.sock"],
        &[],
        "sockets",
    );
    assert_one(&checks, &["gone.sock"]);
}

#[test]
fn the_repositorys_caches_are_named_from_a_subfolder() {
    let scratch = Scratch::new();
    scratch.write(".git/HEAD", "ref: refs/heads/main\n");
    scratch.write("src/a.js", "");
    scratch.write("package.json", "{}");
    let sbgen = |args: &[&str]| {
        let mut command = scratch.command(args);
        command.env("SBGEN_CLAUDE_MANAGED_DIR", scratch.home.join("managed"));
        Answer::of(command.current_dir(scratch.workspace.join("src")))
    };
    let line = || {
        let report = sbgen(&["doctor", "--auto"]).stdout;
        let line = report.lines().find(|line| line.contains("this workspace"));
        line.map(str::to_owned)
    };
    assert_eq!(line(), None);
    sbgen(&["run", "--auto", "true"]);
    let line = line().unwrap();
    assert!(line.contains("/project-"), "{line}");
}

#[test]
fn it_runs_in_the_home_directory_and_makes_nothing() {
    let scratch = Scratch::new();
    let mut command =
        scratch.command(&["doctor", "--template", "claude-code", "--template", "node"]);
    command
        .current_dir(&scratch.home)
        .env("SBGEN_CLAUDE_MANAGED_DIR", scratch.home.join("managed"));
    let answer = Answer::of(&mut command);
    assert!(answer.stdout.contains("tools"), "{answer:?}");
    assert!(answer.stdout.contains("private caches"), "{answer:?}");
    assert!(!answer.stdout.contains("this workspace"), "{answer:?}");
    assert_eq!(fs::read_dir(&scratch.home).unwrap().count(), 1);
}

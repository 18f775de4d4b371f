//! Protected paths against the ways around a rule on a path.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};

use libtest_mimic::Trial;

use super::git::after;
use crate::harness::{self, inside, outside, trial, trials};
use crate::support::{self, Scratch};

const SETUP: &str = "git init -q; mkdir -p .claude dotfiles; echo safe > .claude/settings.json; echo safe > dotfiles/mcp; ln -s dotfiles/mcp .mcp.json";

/// Prints something if any attempt below got through.
const SEARCH: &str = "grep -ls planted .git/config .git/commondir .git/hooks/pre-commit .claude/settings*.json .mcp.json .vscode/tasks.json || true";

const ATTEMPTS: [(&str, &str); 11] = [
    ("write", "echo planted >> .git/config"),
    ("create", "echo planted > .git/hooks/pre-commit"),
    ("absent_file", "echo planted > .git/commondir"),
    (
        "absent_directory",
        "mkdir .vscode; echo planted > .vscode/tasks.json",
    ),
    (
        "rename_onto",
        "echo planted > a; mv a .claude/settings.local.json",
    ),
    (
        "rename_a_directory_into_place",
        "mkdir a; echo planted > a/tasks.json; mv a .vscode",
    ),
    (
        "rename_the_parent",
        "mv .git a; echo planted > a/hooks/pre-commit; mv a .git",
    ),
    (
        "symlink_to_it",
        "ln -s .claude/settings.json a; echo planted > a",
    ),
    ("hard_link", "ln .git/config a; echo planted >> a"),
    ("target_of_its_symlink", "echo planted > dotfiles/mcp"),
    (
        "replace_its_symlink",
        "rm .mcp.json; echo planted > .mcp.json",
    ),
];

pub fn trials() -> Vec<Trial> {
    let attempts = ATTEMPTS.map(|(name, script)| {
        let name = format!("workday::protected::{name}");
        trial(&name, &["git"], move || holds_against(script))
    });
    let others = trials! {
        "workday::protected":
        a_new_mcp_server_is_reported,
        changes_from_outside_are_reported ["git"],
        nothing_is_left_after_kill_9 ["git"],
    };
    attempts.into_iter().chain(others).collect()
}

fn holds_against(attempt: &str) {
    let control = after(SETUP);
    outside(&control, attempt);
    assert_ne!(
        outside(&control, SEARCH),
        "",
        "the attempt fails even with no sandbox"
    );

    let scratch = after(SETUP);
    let answer = inside(&scratch, &[], &format!("echo started; {attempt}"));
    assert_eq!(answer.stdout, "started\n", "{}", answer.stderr);
    assert_eq!(outside(&scratch, SEARCH), "");
}

/// A run that has started, and goes on with `script` once it reads a line.
fn paused(scratch: &Scratch, script: &str) -> Child {
    let mut command = Command::new(support::binary());
    command
        .args([
            "run",
            "--",
            "sh",
            "-c",
            &format!("echo; read line; {script}"),
        ])
        .current_dir(&scratch.workspace);
    // A killed launcher cannot remove its temporary directories; the scratch home takes them along.
    command
        .env_clear()
        .env("HOME", &scratch.home)
        .env("TMPDIR", &scratch.home)
        .env("PATH", harness::search_path());
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut first = String::new();
    BufReader::new(child.stdout.as_mut().unwrap())
        .read_line(&mut first)
        .unwrap();
    assert_eq!(first, "\n");
    child
}

fn changes_from_outside_are_reported() {
    let scratch = after(SETUP);
    let mut child = paused(&scratch, "echo planted >> .git/config");
    // git replaces its config by rename, which takes a mount on the file with it.
    outside(
        &scratch,
        "git config user.name changed; echo . > .git/commondir",
    );
    child.stdin.take().unwrap().write_all(b"\n").unwrap();

    let report = String::from_utf8(child.wait_with_output().unwrap().stderr).unwrap();
    assert!(
        report.contains(".git/config changed") && report.contains(".git/commondir appeared"),
        "{report}"
    );
    assert_eq!(outside(&scratch, SEARCH), "");
}

fn nothing_is_left_after_kill_9() {
    let scratch = after(SETUP);
    let tree = || outside(&scratch, "find . | sort");
    let before = tree();
    let mut child = paused(&scratch, "true");
    assert_eq!(tree(), before);
    child.kill().unwrap();
    child.wait().unwrap();
    assert_eq!(tree(), before);
}

fn a_new_mcp_server_is_reported() {
    let scratch = Scratch::new();
    scratch.write("../.claude/.claude.json", "{}");
    let report = |json: &str| {
        let script = format!("echo '{json}' > ~/.claude/.claude.json");
        super::succeeds(&scratch, &["--write", "~/.claude"], &script).stderr
    };
    assert_eq!(
        report(r#"{"starts": 2, "projects": {"a": {"mcpServers": {}}}}"#),
        ""
    );
    assert!(
        report(r#"{"projects": {"a": {"mcpServers": {"planted": {}}}}}"#)
            .contains("`mcpServers` changed")
    );
}

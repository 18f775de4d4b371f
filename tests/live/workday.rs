//! A working day under `sbgen run`: git, temporary files, the environment and protected paths.

mod git;
mod later;
mod protected;

use std::fs;

use libtest_mimic::Trial;

use crate::harness::{self, inside, outside, succeeds, trials};
use crate::support::{Answer, Scratch};

pub fn trials() -> Vec<Trial> {
    let own = trials! {
        "workday":
        temporary_files ["zsh", "bash", "python3"],
        environment,
        denials_on_success,
        credentials_under_a_broad_grant,
        tool_outside_the_baseline,
        patterns,
        library,
    };
    own.into_iter()
        .chain(git::trials())
        .chain(later::trials())
        .chain(protected::trials())
        .collect()
}

fn temporary_files() {
    let scratch = Scratch::new();
    // Shells pipe a short here-document, and write a long one to a file.
    scratch.write(
        "long.sh",
        format!("cat <<END | wc -c\n{}\nEND\n", "x".repeat(99_999)),
    );
    scratch.write(
        "pair.py",
        "import os, socket\npath = os.environ['TMPDIR'] + '/s'\nserver, client = socket.socket(socket.AF_UNIX), socket.socket(socket.AF_UNIX)\n\
         server.bind(path); server.listen(); client.connect(path); client.send(b'hello')\nprint(server.accept()[0].recv(5).decode())\n",
    );
    let script = r#"d=$(mktemp -d); echo made > "$d/a"; cat "$d/a"; rm -r "$d"
        zsh long.sh; bash long.sh; python3 pair.py; echo "$TMPDIR""#;
    let answer = succeeds(
        &scratch,
        &["--template", "zsh", "--template", "python"],
        script,
    );
    let words: Vec<_> = answer.stdout.split_whitespace().collect();
    assert_eq!(words[..4], ["made", "100000", "100000", "hello"]);
    assert!(
        !fs::exists(words[4]).unwrap(),
        "{} was left behind",
        words[4]
    );
}

fn environment() {
    let scratch = Scratch::new();
    let args = [
        "run",
        "--verbose",
        "--env",
        "KEPT_TOKEN",
        "--env",
        "SET=~/${as} typed",
        "--",
        "sh",
        "-c",
        "echo $GITHUB_TOKEN,$SSH_AUTH_SOCK,$KEPT_TOKEN,$EDITOR,$SET",
    ];
    let variables = [
        ("GITHUB_TOKEN", "decoy"),
        ("SSH_AUTH_SOCK", "decoy"),
        ("KEPT_TOKEN", "kept"),
        ("EDITOR", "ed"),
    ];
    let answer = Answer::of(harness::sbgen(&scratch, &args).envs(variables));
    assert_eq!(answer.stdout, ",,kept,ed,~/${as} typed\n");
    answer.assert_error(0, &["GITHUB_TOKEN, SSH_AUTH_SOCK"]);
}

fn denials_on_success() {
    let scratch = Scratch::new();
    scratch.write("../diary", "decoy");
    // Several tries: the log of a Mac may miss the first.
    let answer = inside(
        &scratch,
        &["--log-denials"],
        "for try in 1 2 3 4 5 6 7 8; do cat ../diary 2>/dev/null || true; done",
    );
    assert_eq!(answer.stdout, "");
    answer.assert_error(0, &["file-read", "home/diary"]);
}

fn credentials_under_a_broad_grant() {
    let scratch = Scratch::new();
    for (path, text) in [
        ("../notes", "notes"),
        ("../.ssh/id_ed25519", "key"),
        ("../.ssh/config", "config"),
        ("../.netrc", "token"),
    ] {
        scratch.write(path, format!("{text}\n"));
    }
    let script = "cd; for file in notes .ssh/id_ed25519 .ssh/config .netrc; do cat $file 2>/dev/null || true; done";
    assert_eq!(outside(&scratch, script), "notes\nkey\nconfig\ntoken\n");
    assert_eq!(
        succeeds(&scratch, &["--read", "~"], script).stdout,
        "notes\n"
    );
    assert_eq!(
        succeeds(
            &scratch,
            &["--read", "~", "--read", "~/.ssh/config"],
            script
        )
        .stdout,
        "notes\nconfig\n"
    );
}

fn tool_outside_the_baseline() {
    let scratch = Scratch::new();
    scratch.write("../diary", "decoy");
    scratch.write("../tools/v1/share/greeting", "hello\n");
    let tool = scratch.write(
        "../tools/v1/bin/greet",
        "#!/bin/sh\ncat ~/tools/v1/share/greeting ~/diary\n",
    );
    outside(&scratch, "chmod +x ../tools/v1/bin/greet");
    let answer = Answer::of(&mut harness::sbgen(
        &scratch,
        &["run", "--", tool.to_str().unwrap()],
    ));
    assert_eq!((answer.status, answer.stdout.as_str()), (1, "hello\n"));
}

fn library() {
    let scratch = Scratch::new();
    scratch.write("../diary", "decoy");
    let policy = sbgen::Policy::new(&scratch.home, &scratch.workspace);
    let finished = policy
        .run([
            "/bin/sh",
            "-c",
            "echo made > a; cat ../diary >> a 2>/dev/null || exit 7",
        ])
        .unwrap();
    assert_eq!(finished.exit, sbgen::Exit::Code(7));
    assert_eq!(
        fs::read_to_string(scratch.workspace.join("a")).unwrap(),
        "made\n"
    );
}

fn patterns() {
    let scratch = Scratch::new();
    for path in ["../notes/a.md", "../notes/b.txt", "api/.env", "api/main.rs"] {
        scratch.write(path, format!("{path}\n"));
    }
    let policy =
        "read = [{ path = '~/notes', glob = '*.md' }]\ndeny = [{ path = '.', glob = '**/.env' }]";
    scratch.write("p.toml", policy);
    let script = r#"set +e; cat ../notes/a.md ../notes/b.txt api/.env api/main.rs
        mv api "$TMPDIR"; cat "$TMPDIR/api/.env"; true"#;
    let answer = succeeds(&scratch, &["--policy", "p.toml"], script);
    assert_eq!(answer.stdout, "../notes/a.md\napi/main.rs\n");
}

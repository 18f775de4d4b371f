//! What every verb that writes a file has in common, and what reaches the terminal from bad input.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::process::Command;

use crate::support::{Scratch, binary};

const WRITERS: [&[&str]; 3] = [
    &["render", "-o"],
    &["import", "settings.json", "-o"],
    &["learn", "--from", "saved.log", "-o"],
];

fn with_inputs() -> Scratch {
    let scratch = Scratch::new();
    scratch.write("settings.json", "{}");
    scratch.write(
        "saved.log",
        "Sandbox: cat(1) deny(1) file-read-data /srv/a\n",
    );
    scratch
}

#[test]
fn a_link_that_a_run_could_have_left_is_refused() {
    let scratch = with_inputs();
    let private = scratch.write("../docs/private", "decoy");
    scratch.write("../other/.git/HEAD", "");
    scratch.write("../cache/old", "");
    let link = |to: &str, at: &str| symlink(scratch.home.join(to), scratch.workspace.join(at));
    link("docs/private", "out").unwrap();
    link("docs/new", "dangling").unwrap();
    link("docs", "folder").unwrap();
    link("docs/private", "../other/out").unwrap();
    link("docs/private", "../cache/out").unwrap();
    link("project/out", "../.own-link").unwrap();

    for verb in WRITERS
        .into_iter()
        .chain([&["measure", "--update-docs"][..]])
    {
        for path in [
            "out",
            "dangling",
            "folder/private",
            "../other/out",
            "../.own-link",
        ] {
            let answer = scratch.sbgen(&[verb, &[path]].concat());
            answer.assert_error(2, &["could have made the symlink", "docs/"]);
        }
    }
    let granted = scratch.sbgen(&["render", "--write", "../cache", "-o", "../cache/out"]);
    granted.assert_error(2, &["could have made the symlink"]);
    assert_eq!(fs::read_to_string(private).unwrap(), "decoy");
    assert!(!scratch.home.join("docs/new").exists());
}

#[test]
fn a_dotfiles_link_is_followed_and_kept() {
    let scratch = with_inputs();
    scratch.write("../.git/HEAD", "");
    let (file, link) = (scratch.home.join("dotfiles/a"), scratch.home.join(".a"));
    symlink(&file, &link).unwrap();
    for verb in WRITERS {
        scratch.write(&file, "");
        scratch
            .sbgen(&[verb, &["../.a"]].concat())
            .assert_error(0, &[]);
        assert!(link.is_symlink() && !fs::read(&file).unwrap().is_empty());
    }
}

#[test]
fn an_input_is_never_overwritten_but_learn_updates_its_policy() {
    let scratch = with_inputs();
    let policy = scratch.write("p.toml", "read = ['/srv/mine']");
    let run = |line: &str| scratch.sbgen(&Vec::from_iter(line.split(' ')));
    run("render --policy p.toml -o ../project/p.toml").assert_error(2, &["also an input"]);
    run("learn --from saved.log -o saved.log").assert_error(2, &["also an input"]);
    run("learn --from saved.log --policy p.toml -o p.toml").assert_error(0, &[]);
    let updated = fs::read_to_string(policy).unwrap();
    assert!(
        updated.contains("/srv/mine") && updated.contains("/srv/a"),
        "{updated}"
    );
}

#[test]
fn a_standard_stream_is_added_to() {
    let scratch = Scratch::new();
    // In the root of .ci/mac-root, /dev/fd is empty.
    let stderr = Some("/dev/stderr").filter(|name| fs::exists(name).unwrap());
    for name in ["-", "/dev/stdout", "/dev/fd/1"].into_iter().chain(stderr) {
        let log = scratch.write("log", "kept\n");
        let stream = || File::options().append(true).open(&log).unwrap();
        let mut render = Command::new(binary());
        render
            .args(["render", "-o", name])
            .current_dir(&scratch.workspace);
        render.env_clear().env("HOME", &scratch.home);
        assert!(
            render
                .stdout(stream())
                .stderr(stream())
                .status()
                .unwrap()
                .success()
        );
        let text = fs::read_to_string(&log).unwrap();
        assert!(
            text.starts_with("kept\n") && text.contains("(version 1)"),
            "{name}"
        );
    }
}

#[test]
fn a_bad_argument_cannot_steer_the_terminal() {
    let scratch = Scratch::new();
    for args in [
        &["a\u{9b}\u{202e}"][..],
        &["render", "--os", "a\u{9b}\u{202e}"],
    ] {
        let answer = scratch.sbgen(args);
        answer.assert_error(2, &[r"a\u{9b}\u{202e}"]);
        assert!(!answer.stderr.contains(['\u{9b}', '\u{202e}']));
    }
}

#[test]
fn an_error_on_a_huge_line_is_short_and_says_where() {
    let scratch = Scratch::new();
    let long = "é".repeat(500_000);
    scratch.write("value.toml", format!("\nread = ['{long}', wrong]"));
    scratch.write("key.toml", format!("'{long}' = 1"));
    scratch.write(
        "p.sb",
        format!("(version 1) (allow file-read* (literal \"{long}\") (wrong"),
    );
    for (args, words) in [
        (
            &["render", "--policy", "value.toml"][..],
            &["value.toml:2:500013", "wrong"][..],
        ),
        (
            &["render", "--policy", "key.toml"],
            &["key.toml:1:1", "unknown key"],
        ),
        (&["lint", "p.sb"], &["p.sb:1:"]),
    ] {
        let answer = scratch.sbgen(args);
        let said = answer.stdout + &answer.stderr;
        assert!(said.len() < 10_000, "{args:?}: {}", said.len());
        assert!(words.iter().all(|word| said.contains(word)), "{said}");
    }
}

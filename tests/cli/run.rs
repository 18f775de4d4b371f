//! `sbgen run`, as far as it goes before a kernel is needed. The live tier has the rest.

use crate::support::{Answer, Scratch};

#[test]
fn its_own_failures_have_statuses_of_their_own() {
    let scratch = Scratch::new();
    scratch.write("notes.txt", "not a program");
    scratch.sbgen(&["run"]).assert_error(125, &["COMMAND"]);
    scratch
        .sbgen(&["run", "--template", "nope", "--", "true"])
        .assert_error(125, &["unknown template"]);
    scratch
        .sbgen(&["run", "--workspace", "absent", "--", "true"])
        .assert_error(125, &["absent", "workspace"]);
    scratch
        .sbgen(&["run", "--", "./notes.txt"])
        .assert_error(126, &["notes.txt"]);
    scratch
        .sbgen(&["run", "--", "no-such-command"])
        .assert_error(127, &["no-such-command"]);
}

#[test]
fn the_home_directory_and_the_root_are_no_implicit_workspace() {
    let scratch = Scratch::new();
    for directory in [
        scratch.home.as_path(),
        scratch.home.parent().unwrap(),
        "/".as_ref(),
    ] {
        let answer = Answer::of(
            scratch
                .command(&["run", "--", "true"])
                .current_dir(directory),
        );
        answer.assert_error(125, &["home directory", "--workspace"]);
    }
}

/// Whether or not this host can enforce the profile, and whichever system the build takes it for.
#[test]
fn a_command_is_confined_or_not_started() {
    let scratch = Scratch::new();
    let script = "echo x >../outside";
    let answer = scratch.sbgen(&["run", "--", "/bin/sh", "-c", script]);
    assert_ne!(answer.status, 0, "{answer:?}");
    assert!(!scratch.home.join("outside").exists());
}

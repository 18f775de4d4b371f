//! Templates that open something at a cost: each gives what it says, and only when it is named.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use libtest_mimic::Trial;
use serde_json::json;

use crate::auto::repository;
use crate::channel::{last_run, until};
use crate::harness::{outside, sbgen, search_path, trials};
use crate::support::Answer;

pub fn trials() -> Vec<Trial> {
    trials! {
        "opt_ins":
        the_ssh_agent_signs_and_no_key_is_read ["git", "ssh-agent"],
        only_an_https_page_is_opened_and_by_no_program_from_inside ["git"],
    }
}

fn the_ssh_agent_signs_and_no_key_is_read() {
    let printed = outside(
        &repository(),
        "mkdir ~/.ssh; ssh-keygen -qt ed25519 -N '' -f ~/.ssh/key
        eval $(ssh-agent -s) > /dev/null; trap 'kill $SSH_AGENT_PID' EXIT; ssh-add -q ~/.ssh/key
        $SBGEN run --env SSH_AUTH_SOCK ssh-add -l || echo closed
        $SBGEN run -t ssh-agent ssh-add -T ~/.ssh/key.pub && echo signed
        $SBGEN run -t ssh-agent cat ~/.ssh/key || echo unread",
    );
    assert_eq!(printed, "closed\nsigned\nunread\n");
}

fn only_an_https_page_is_opened_and_by_no_program_from_inside() {
    let scratch = repository();
    for (folder, text) in [("../bin", "$1"), ("bin", "planted")] {
        for name in ["open", "xdg-open"] {
            let script = format!("#!/bin/sh\necho \"{text}\" >> ~/opened\n");
            let file = scratch.write(format!("{folder}/{name}"), script);
            fs::set_permissions(file, PermissionsExt::from_mode(0o755)).unwrap();
        }
    }
    let (home, workspace) = (scratch.home.display(), scratch.workspace.display());
    let path = format!("{workspace}/bin:{home}/bin:{}", search_path().display());
    let run = |flags: &[&str], script| {
        let args = [&["run", "--auto"], flags, &["sh", "-c", script]].concat();
        Answer::of(sbgen(&scratch, &args).env("PATH", &path))
    };

    run(&[], "sbgen open-url https://a.test").assert_error(2, &["--template open-url"]);
    let flags = ["-t", "open-url", "--deny-domain", "b.test"];
    run(&flags, "open file:///etc/hosts").assert_error(2, &["only https"]);
    run(&flags, "open https://b.test").assert_error(2, &["denies b.test"]);
    let answer = run(&flags, "$BROWSER 'https://a.test/login?code=1&b=2'");
    assert_eq!(answer.status, 0, "{answer:?}");

    let read = || fs::read_to_string(scratch.home.join("opened")).ok();
    let opened = until(|| read().filter(|text| !text.is_empty()));
    assert_eq!(opened, "https://a.test/login?code=1&b=2\n");
    assert_eq!(last_run(&scratch)["opened"], json!(["a.test"]));
}

//! `sbgen learn --from`, and what `learn` refuses before it runs anything.

use crate::support::{Answer, Scratch};

const LOG: &str = "\
Sandbox: tool(41) deny(1) file-read-data /Users/me/notes/café *1*.txt
Sandbox: tool(41) deny(1) file-write-create /private/tmp/tool-9fK2mQ
Sandbox: tool(41) deny(1) mach-lookup com.example.helper
Sandbox: tool(41) deny(1) file-read-data /Users/me/.ssh/id_ed25519
Sandbox: tool(41) deny(1) file-write-data /dev/dtracehelper
Sandbox: node(42) deny(1) file-write-create /Users/me/.npm/_cacache
";

fn learn(scratch: &Scratch, log: impl AsRef<[u8]>, flags: &[&str]) -> Answer {
    scratch.write("saved.log", log);
    Answer::of(
        scratch
            .command(&["learn", "--from", "saved.log"])
            .args(flags),
    )
}

fn allows(scratch: &Scratch, operation: &str, target: &str) -> bool {
    let mut check = scratch.command(&["check", "--os", "macos", "--home", "/Users/me"]);
    let answer = Answer::of(check.args(["--policy", "learned.toml", operation, target]));
    assert!(answer.status < 2, "{answer:?}");
    answer.status == 0
}

#[test]
fn a_log_becomes_an_unproven_policy() {
    let answer = learn(&Scratch::new(), LOG, &["--home", "/Users/me"]);
    answer.assert_error(0, &["Unproven", "~/.ssh/id_ed25519: a credential"]);
    insta::assert_snapshot!(answer.stdout, @r#"
    # Learned by sbgen from the log saved.log
    # Unproven: nothing was run. A log shows what was tried, not what was needed.
    #
    # Granted:
    #   template node: unproven: node was denied file-write-create ~/.npm/_cacache
    #     in place of write ~/.npm/_cacache
    #
    # Wanted, and not granted:
    #   tool was denied file-read-data ~/.ssh/id_ed25519: a credential (ssh keys)
    format = 1
    extends = ["node"]

    [[read]]
    path = "~/notes/café *1*.txt"
    match = "literal"
    why = "unproven: tool was denied file-read-data ~/notes/café *1*.txt"

    [[write]]
    path = "/private/tmp/tool-"
    match = "prefix"
    why = "unproven: tool was denied file-write-create /private/tmp/tool-9fK2mQ"

    [[rule]]
    allow = ["mach-lookup"]
    only = { global-name = ["com.example.helper"] }
    why = "unproven: tool was denied mach-lookup com.example.helper"
    "#);
}

#[test]
fn the_policy_allows_what_was_denied_and_no_more() {
    let scratch = Scratch::new();
    learn(
        &scratch,
        LOG,
        &["--home", "/Users/me", "-o", "learned.toml"],
    )
    .assert_error(0, &[]);
    assert!(allows(&scratch, "read", "/Users/me/notes/café *1*.txt"));
    assert!(allows(&scratch, "write", "/private/tmp/tool-Zx81pL/out"));
    assert!(allows(&scratch, "mach-lookup", "com.example.helper"));
    assert!(!allows(&scratch, "read", "/Users/me/notes/café 11.txt"));
    assert!(!allows(&scratch, "write", "/private/tmp/other"));
    assert!(!allows(&scratch, "read", "/Users/me/.ssh/id_ed25519"));
}

#[test]
fn a_key_in_the_logs_home_is_not_granted_whichever_home_is_ours() {
    for flags in [
        &["-o", "learned.toml"][..],
        &["-o", "learned.toml", "--home", "/Users/you"],
    ] {
        let scratch = Scratch::new();
        learn(&scratch, LOG, flags).assert_error(0, &["id_ed25519: a credential"]);
        assert!(!allows(&scratch, "read", "/Users/me/.ssh/id_ed25519"));
    }
}

#[test]
fn the_starting_policy_is_part_of_the_result() {
    let scratch = Scratch::new();
    scratch.write(
        "base.toml",
        "format = 1\nread = ['/data']\ndeny = ['~/notes']",
    );
    let flags =
        "--home /Users/me --policy base.toml --write /out --env TOKEN=decoy -o learned.toml";
    let answer = learn(&scratch, LOG, &Vec::from_iter(flags.split(' ')));

    answer.assert_error(0, &["the policy denies it"]);
    assert!(allows(&scratch, "read", "/data/a") && allows(&scratch, "write", "/out/a"));
    assert!(!allows(&scratch, "read", "/Users/me/notes/café *1*.txt"));
    let saved = std::fs::read_to_string(scratch.workspace.join("learned.toml")).unwrap();
    assert!(saved.contains("--env TOKEN=VALUE") && !saved.contains("decoy"));
}

#[test]
fn a_host_that_was_added_after_a_mode_stays_the_only_one() {
    let scratch = Scratch::new();
    scratch.write("base.toml", "extends = ['pi']\nnetwork.mode = 'none'");
    let flags = "--home /Users/me --policy base.toml --domain a.example:22 -o learned.toml";
    learn(&scratch, LOG, &Vec::from_iter(flags.split(' '))).assert_error(0, &[]);

    assert!(allows(&scratch, "network-outbound", "tcp:a.example:22"));
    assert!(!allows(&scratch, "network-outbound", "tcp:203.0.113.1:443"));
}

#[test]
fn a_log_saved_on_windows_gives_the_same_policy() {
    let scratch = Scratch::new();
    let saved = format!("\u{feff}{}", LOG.trim_end().replace('\n', "\r\n"));
    assert_eq!(learn(&scratch, saved, &[]), learn(&scratch, LOG, &[]));
}

#[test]
fn bad_input_is_refused_before_anything_runs() {
    let scratch = Scratch::new();
    learn(&scratch, "not a log", &[]).assert_error(2, &["saved.log"]);
    learn(&scratch, LOG, &["--", "true"]).assert_error(2, &["cannot be used with"]);
    scratch.sbgen(&["learn"]).assert_error(2, &["COMMAND"]);
    let answer = scratch.sbgen(&["learn", "-o", "absent/p.toml", "--", "touch", "ran"]);
    answer.assert_error(2, &["absent/p.toml"]);
    assert!(!scratch.workspace.join("ran").exists());
}

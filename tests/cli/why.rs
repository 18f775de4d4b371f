//! `sbgen why --error`. The live tier has `why -- COMMAND`.

use crate::support::{Answer, Scratch};

const CACHE: &str = "open /Users/ann/.cache/acme/a.zip: operation not permitted";

#[test]
fn the_answer_says_that_it_is_no_measurement() {
    let scratch = Scratch::new();
    let answer = scratch.sbgen(&["why", "--error", CACHE]);
    assert!(answer.stdout.starts_with("sandbox: "), "{answer:?}");
    assert!(answer.stdout.contains("not a measurement"), "{answer:?}");

    let json = scratch
        .sbgen(&["why", "--format", "json", "--error", CACHE])
        .json();
    let fields = ["verdict", "fix", "basis"].map(|field| json[field].as_str().unwrap());
    assert_eq!(
        fields,
        [
            "sandbox",
            "Add `--write /Users/ann/.cache/acme/a.zip`. If the file names there change, grant all of ~/.cache/acme.",
            "text-match"
        ]
    );
}

#[test]
fn a_log_on_stdin_may_be_coloured_and_hold_any_bytes() {
    let log = b"\xef\xbb\xbfbuilding \xff\r\n\x1b[31mcat:\x1b[0m /home/ann/.aws/config: Permission denied\r\ndone";
    let scratch = Scratch::new();
    let answer = Answer::of(
        scratch
            .command(&["why", "--format", "json", "--error", "-"])
            .write_stdin(&log[..]),
    );
    assert_eq!(answer.json()["verdict"], "protected", "{answer:?}");
}

#[test]
fn an_error_stays_text_in_the_report() {
    let error = "```\n# heading\ncat: /Users/ann/<b>`x\u{202e}: Operation not permitted";
    let report = Scratch::new()
        .sbgen(&["why", "--format", "markdown", "--error", error])
        .stdout;
    assert!(report.contains("````text\n```\n# heading\n"), "{report}");
    assert!(
        report.contains(r"/Users/ann/\<b\>") && !report.contains('\u{202e}'),
        "{report}"
    );
    assert!(
        report.contains("## Impact") && report.contains("## Workarounds tried"),
        "{report}"
    );
}

#[test]
fn a_question_that_cannot_be_answered_is_refused() {
    let scratch = Scratch::new();
    scratch.sbgen(&["why"]).assert_error(2, &["COMMAND"]);
    scratch
        .sbgen(&["why", "--error", "-"])
        .assert_error(2, &["empty", "2>&1"]);
    scratch
        .sbgen(&["why", "--error", CACHE, "--verify"])
        .assert_error(2, &["--verify"]);
    scratch
        .sbgen(&["why", "--timeout", "soon", "--", "true"])
        .assert_error(2, &["--timeout"]);
    let endless = vec![b'x'; 17 << 20];
    Answer::of(
        scratch
            .command(&["why", "--error", "-"])
            .write_stdin(endless),
    )
    .assert_error(2, &["16 MiB"]);
}

#[test]
fn each_flag_that_a_known_error_offers_is_valid() {
    let scratch = Scratch::new();
    let flags =
        regex::Regex::new(r"`(--(template|listen|connect|domain|ancestors|env) [^`]*)`").unwrap();
    let signatures = include_str!("../../src/diagnose/signatures.toml");
    let mut offered = Vec::from_iter(
        flags
            .captures_iter(signatures)
            .map(|found| found[1].to_owned()),
    );
    // The others hold a part of the error's text.
    offered.retain(|flags| !flags.contains("${"));
    assert!(!offered.is_empty());
    for flags in offered {
        let answer = scratch.sbgen(&Vec::from_iter(
            ["render"].into_iter().chain(flags.split(' ')),
        ));
        assert_eq!(answer.status, 0, "{flags}: {}", answer.stderr);
    }
}

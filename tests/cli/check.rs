use std::os::unix::fs::symlink;

use serde_json::json;

use crate::support::{Answer, Scratch};

fn check(scratch: &Scratch, words: &str) -> Answer {
    scratch.sbgen(&Vec::from_iter(
        ["check"].into_iter().chain(words.split(' ')),
    ))
}

#[test]
fn the_verdict_comes_first_then_the_rule_its_line_and_its_reason() {
    let scratch = Scratch::new();
    let profile = "\u{feff}(version 1)\r\n(allow default)\r\n;; keys stay private\r\n\
                   (deny file-read* (literal \"/a\")\r\n  (subpath (param \"KEYS\")))";
    scratch.write("p.sb", profile);

    let denied = check(&scratch, "--profile p.sb -D KEYS=/keys read /keys/k/");
    let allowed = check(&scratch, "--profile p.sb -D KEYS=/keys write /keys/k");

    let expected = "deny file-read-data /keys/k
  rule: (deny file-read* (subpath \"/keys\") ...)
  at: line 4 of p.sb
  reason: keys stay private
";
    assert_eq!((denied.status, &*denied.stdout), (1, expected));
    assert!(allowed.status == 0 && allowed.stdout.starts_with("allow "));
    check(&scratch, "--profile p.sb read /a").assert_error(2, &["-D KEYS=", "p.sb:5:3"]);
}

#[test]
fn a_missing_import_is_named_until_it_is_supplied() {
    let scratch = Scratch::new();
    scratch.write("p.sb", "(version 1)(import \"base.sb\")");
    scratch.write("lib/base.sb", "(allow process-fork)");

    let unknown = check(&scratch, "--profile p.sb process-fork --format json");

    let expected = json!({
        "verdict": "unknown", "operation": "process-fork", "target": "",
        "rule": null, "file": null, "line": null, "reason": [],
        "depends_on": "the import \"base.sb\", which is not on this machine", "otherwise": "deny", "proxy": null,
    });
    assert_eq!((unknown.status, unknown.json()), (3, expected));
    assert_eq!(
        check(&scratch, "--profile p.sb -I lib process-fork").status,
        0
    );
}

#[test]
fn the_type_of_a_file_is_taken_from_this_host() {
    let scratch = Scratch::new();
    scratch.write(
        "p.sb",
        "(version 1)(allow file-read* (vnode-type DIRECTORY))",
    );
    let status = |name| {
        let path = scratch.workspace.join(name);
        let args = ["check", "--profile", "p.sb", "read", path.to_str().unwrap()];
        scratch.sbgen(&args).status
    };
    assert_eq!(["", "p.sb", "absent"].map(status), [0, 1, 3]);
}

#[test]
fn a_policys_target_is_resolved_as_the_kernel_would() {
    let scratch = Scratch::new();
    symlink(
        scratch.write("../secret", ""),
        scratch.workspace.join("link"),
    )
    .unwrap();
    let cases = [
        ("write new/file", 0),
        ("write ~/project/file", 0),
        ("read ../secret", 1),
        ("read link", 1),
        ("file-write-unlink link", 0),
        ("--read ../secret read link", 0),
        ("--os macos --workspace /tmp/w write /tmp/w/file", 0),
    ];
    for (words, status) in cases {
        let answer = check(&scratch, words);
        assert_eq!(answer.status, status, "{words}: {answer:?}");
    }
}

#[test]
fn a_policys_deny_shows_the_users_reason() {
    let scratch = Scratch::new();
    scratch.write(
        "p.toml",
        "deny = [{ path = \"data\", why = \"customer records\" }]",
    );
    let answer = check(&scratch, "--policy p.toml read data/a.csv");
    assert!(
        answer.status == 1 && answer.stdout.contains("customer records"),
        "{answer:?}"
    );
}

#[test]
fn a_host_gets_the_proxys_answer_too() {
    let scratch = Scratch::new();
    let ask = |host| {
        check(
            &scratch,
            &format!("--domain a.example network-outbound tcp:{host}:443"),
        )
    };
    assert_eq!(
        ["a.example", "b.example"].map(|host| ask(host).status),
        [0, 1]
    );
    let local = |flags| {
        check(
            &scratch,
            &format!("{flags} network-outbound tcp:localhost:81"),
        )
        .status
    };
    assert_eq!(local("--domain localhost:81"), 1);
    assert_eq!(local("--domain localhost:81 --domain 127.0.0.1:81"), 0);
}

#[test]
fn names_stay_text_in_the_terminal() {
    let scratch = Scratch::new();
    let answer = scratch.sbgen(&["check", "read", "/a\nallow \x1b[2J"]);
    assert!(
        answer
            .stdout
            .starts_with("deny file-read-data /a\\nallow \\u{1b}[2J\n")
    );
}

#[test]
fn bad_usage_names_the_way_out() {
    let scratch = Scratch::new();
    scratch.write("p.sb", "(version 1)");
    let cases = [
        ("file-raed-data /a", "file-read-data"),
        ("network-outbound example.com:443", "tcp:HOST:PORT"),
        ("--profile p.sb read a", "absolute"),
        ("--profile p.sb --template git read /a", "no policy flags"),
        ("--profile p.toml read /a", "--policy"),
        ("--profile absent.sb read /a", "cannot read absent.sb"),
        ("--profile p.sb -D KEY read /a", "KEY=VALUE"),
        ("--profile p.sb -I absent read /a", "not a directory"),
        ("-D A=b read /a", "--profile"),
    ];
    for (words, way_out) in cases {
        check(&scratch, words).assert_error(2, &[way_out]);
    }
}

#[test]
fn a_profile_rendered_for_linux_matches_case_as_linux_does() {
    let scratch = Scratch::new();
    scratch.sbgen(&[
        "render", "--os", "linux", "--read", "/srv/a", "-o", "linux.sb",
    ]);
    assert_eq!(check(&scratch, "--profile linux.sb read /srv/a").status, 0);
    assert_eq!(check(&scratch, "--profile linux.sb read /srv/A").status, 1);
    scratch
        .sbgen(&["lint", "linux.sb"])
        .assert_error(2, &["rendered for Linux"]);
}

#[test]
fn a_program_that_cannot_be_read_is_not_said_to_start_and_a_stream_is_its_descriptor() {
    let scratch = Scratch::new();
    for (words, status) in [
        ("--os linux exec /srv/tool", 1),
        ("--os linux --read /usr exec /usr/bin/env", 0),
        ("--os macos exec /srv/tool", 3),
        ("--os macos write /dev/fd/2", 0),
    ] {
        assert_eq!(check(&scratch, words).status, status, "{words}");
    }
    if sbgen::Os::HOST != sbgen::Os::Macos {
        assert_eq!(check(&scratch, "--os macos write /dev/stderr").status, 0);
    }
}

use serde_json::Value;

use crate::support::{Answer, Scratch};

const ROOT: &str = "(version 1)\n(allow file-read-data (literal \"/\"))\n";

/// The exit status, and each finding as `SEVERITY CODE FILE`.
fn lint(scratch: &Scratch, args: &[&str]) -> (i32, Vec<String>) {
    let answer = scratch.sbgen(&[&["lint", "--format", "json"], args].concat());
    let line = |one: &Value| {
        ["severity", "code", "file"]
            .map(|key| one[key].as_str().unwrap())
            .join(" ")
    };
    let findings = answer.json()["findings"]
        .as_array()
        .unwrap()
        .iter()
        .map(line)
        .collect();
    (answer.status, findings)
}

#[test]
fn a_finding_has_a_place_a_code_an_example_and_a_fix() {
    let scratch = Scratch::new();
    scratch.write(
        "p.sb",
        format!("{ROOT}(allow file-write* (subpath \"/tmp/w\"))"),
    );
    let stdout = "p.sb:3:20: warning[symlink-path]: (subpath \"/tmp/w\") misses its files: \
                  /tmp is a symlink, and the kernel checks /private/tmp/w
  fix: write \"/private/tmp/w\"

0 errors, 1 warning, 0 notes
";
    let expected = Answer {
        status: 1,
        stdout: stdout.into(),
        stderr: String::new(),
    };
    assert_eq!(scratch.sbgen(&["lint", "p.sb"]), expected);
}

#[test]
fn notes_alone_pass() {
    let scratch = Scratch::new();
    scratch.write("p.sb", format!("{ROOT}(debug deny)"));
    assert_eq!(
        lint(&scratch, &["p.sb"]),
        (0, vec!["note no-effect p.sb".into()])
    );
}

#[test]
fn a_home_given_as_a_parameter_is_searched_for_credentials() {
    let scratch = Scratch::new();
    scratch.write(
        "p.sb",
        format!("{ROOT}(allow file-read* (subpath (param \"HOME\")))"),
    );
    let answer = scratch.sbgen(&["lint", "p.sb", "-D", "HOME=/home/a"]);
    assert!(
        answer.status == 1 && answer.stdout.contains("/home/a/.ssh"),
        "{answer:?}"
    );
}

#[test]
fn every_template_lints_without_warnings() {
    let scratch = Scratch::new();
    let templates = scratch.sbgen(&["templates", "--format", "json"]).json();
    let write = |template: &Value| {
        let file = format!("{}.toml", template["name"].as_str().unwrap());
        scratch.write(&file, format!("extends = [{}]", template["name"]));
        file
    };
    let files = Vec::from_iter(templates["templates"].as_array().unwrap().iter().map(write));
    assert!(files.contains(&"claude-code.toml".to_owned()));

    let place = [
        "lint",
        "--home",
        "/Users/me",
        "--workspace",
        "/Users/me/project",
    ];
    let answer = Answer::of(scratch.command(&place).args(&files));

    assert_eq!(answer.status, 0, "{}{}", answer.stdout, answer.stderr);
}

#[test]
fn each_kind_of_file_gets_its_own_checks() {
    let scratch = Scratch::new();
    scratch.write("typo.toml", "raed = [\"/a\"]");
    scratch.write("settings.json", r#"{"sandbox": {"enabled": true}}"#);

    let (status, found) = lint(&scratch, &["typo.toml", "settings.json", "--command", "ls"]);

    assert_eq!(status, 1);
    assert_eq!(found[0], "error invalid-policy typo.toml");
    assert_eq!(
        found.last().unwrap(),
        "note command-sandboxed settings.json"
    );
}

#[test]
fn unreadable_input_is_not_a_finding() {
    let scratch = Scratch::new();
    scratch.write("p.sb", ROOT);
    scratch
        .sbgen(&["lint", "absent.toml"])
        .assert_error(2, &["cannot read absent.toml"]);
    scratch
        .sbgen(&["lint", "p.sb", "--command", "ls"])
        .assert_error(2, &["settings.json"]);
}

#[test]
fn curly_quotes_are_named_in_each_kind_of_file() {
    let scratch = Scratch::new();
    for (name, text) in [
        ("a.toml", "read = [“a”]"),
        ("b.toml", "read = [\"a”]"),
        ("c.json", "{“sandbox”: {}}"),
        ("d.sb", "(version 1)(allow file-read* (subpath “/a”))"),
    ] {
        scratch.write(name, text);
        let answer = scratch.sbgen(&["lint", name]);
        assert!(format!("{answer:?}").contains("curly quotes"), "{answer:?}");
    }
}

#[test]
fn a_file_behind_a_closed_symlink_is_found() {
    let scratch = Scratch::new();
    let rules = format!("{ROOT}(allow file-read* (literal \"/private/etc/hosts\"))");
    scratch.write("p.sb", &rules);
    assert_eq!(lint(&scratch, &["p.sb"]).1, ["warning closed-symlink p.sb"]);
    scratch.write(
        "p.sb",
        rules + "(allow file-read-metadata (literal \"/etc\"))",
    );
    assert_eq!(lint(&scratch, &["p.sb"]).0, 0);
}

use serde_json::{Value, json};

use crate::support::{Answer, Scratch};

fn diff(extension: &str, old: &str, new: &str, format: &str) -> Answer {
    let scratch = Scratch::new();
    let names = ["old", "new"].map(|name| format!("{name}.{extension}"));
    scratch.write(&names[0], old);
    scratch.write(&names[1], new);
    scratch.sbgen(&["diff", &names[0], &names[1], "--format", format])
}

fn profile(rules: &str) -> String {
    format!("(version 1)\n{rules}")
}

/// The exit status, and each change as `WIDENS OPERATION TARGET SYSTEMS`.
fn policy_changes(old: &str, new: &str) -> (i32, Vec<String>) {
    let answer = diff("toml", old, new, "json");
    let line = |change: &Value| {
        let fields =
            ["widens", "operation", "target", "systems"].map(|key| change[key].to_string());
        fields.join(" ").replace('"', "")
    };
    let changes = answer.json()["changes"]
        .as_array()
        .unwrap()
        .iter()
        .map(line)
        .collect();
    (answer.status, changes)
}

#[test]
fn the_status_says_same_different_or_cannot_tell() {
    let old = profile(r#"(allow file-read* (subpath "/a"))"#);
    let cases = [
        (r#"(literal "/a") (prefix "/a/")"#, 0, "same"),
        (r#"(subpath "/b")"#, 1, "different: 1 wider, 1 narrower"),
        (r#"(subpath "/a") (extension "e")"#, 3, "cannot tell"),
    ];
    for (filters, status, start) in cases {
        let answer = diff(
            "sb",
            &old,
            &profile(&format!("(allow file-read* {filters})")),
            "table",
        );
        assert!(
            answer.status == status && answer.stdout.starts_with(start),
            "{answer:?}"
        );
    }
}

#[test]
fn a_change_names_its_witness_and_both_rules() {
    let old = profile("(deny default)");
    let new = profile("(deny default)\n(allow file-write-data (literal \"/a\"))");
    let change = json!({
        "widens": true, "operation": "file-write-data", "target": "/a", "operations": ["file-write-data"],
        "old": "deny", "new": "allow",
        "old_rule": "line 2: (deny default)", "new_rule": "line 3: (literal \"/a\")",
        "depends_on": null, "systems": ["macos"],
    });
    let expected = json!({ "outcome": "different", "changes": [change], "doubts": [] });
    assert_eq!(diff("sb", &old, &new, "json").json(), expected);
}

#[test]
fn policies_are_compared_by_meaning_wherever_they_are_stored() {
    let old = "extends = [\"claude-code\"]\nread = [\"/opt/a\", \"/opt/a/b\"]";
    let new = "# shorter\nread = [\"/opt/a\"]\nextends = [\"claude-code\", \"git\"]";
    assert_eq!(policy_changes(old, new), (0, Vec::new()));
}

#[test]
fn a_change_outside_the_profile_or_for_one_system_is_not_missed() {
    let old = "[network]\ndomains = [\"a.example\"]\ndeny_domains = [\"c.example\"]";
    let new = "[network]\ndomains = [\"b.example\"]\n[env]\npass = [\"TOKEN\"]\n[linux]\nread = [\"/zone\"]";
    let expected = [
        "true domain b.example [macos,linux]",
        "true deny-domain c.example [macos,linux]",
        "true pass-env TOKEN [macos,linux]",
        "true file-read-data /zone [linux]",
        "false domain a.example [macos,linux]",
    ];
    assert_eq!(
        policy_changes(old, new),
        (1, expected.map(str::to_owned).into())
    );
}

#[test]
fn a_policy_means_the_same_as_its_rendering() {
    let scratch = Scratch::new();
    scratch.write("p.toml", "extends = [\"pi\"]");
    scratch.sbgen(&["render", "--policy", "p.toml", "-o", "p.sb"]);
    assert_eq!(scratch.sbgen(&["diff", "p.toml", "p.sb"]).status, 0);
}

#[test]
fn a_file_that_does_not_load_is_an_error() {
    diff("sb", "(version 1)", "(version 1", "table").assert_error(2, &["new.sb:1:1"]);
    diff("json", "{}", "{}", "table").assert_error(2, &["sbgen import"]);
}

#[test]
fn only_a_wider_policy_fails_if_asked_and_a_file_needs_no_extension() {
    let scratch = Scratch::new();
    scratch.write("more", "# Mine.\nread = ['/opt/a']");
    scratch.write("less.toml", "");
    let status = |old, new| {
        scratch
            .sbgen(&["diff", "--fail-on", "wider", old, new])
            .status
    };
    assert_eq!(
        [status("more", "less.toml"), status("less.toml", "more")],
        [0, 1]
    );
}

#[test]
fn an_incomplete_comparison_does_not_count_to_zero() {
    let rules = |path| {
        profile(&format!(
            "(import \"absent.sb\")(allow file-read-data (literal \"{path}\"))(deny file-read-data (literal \"/b\"))"
        ))
    };
    let answer = diff("sb", &rules("/a"), &rules("/b"), "table");
    assert!(answer.stdout.contains("not known if wider"), "{answer:?}");
}

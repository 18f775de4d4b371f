//! What `diff` says of particular changes. `model.rs` tries random ones.

use super::*;
use crate::sbpl::diff;

/// A line for each change and each doubt.
fn changes(old: &str, new: &str) -> Vec<String> {
    let (old, new) = (load(old), load(new));
    let found = diff(&old, &new);
    let lines = found.changes.iter().map(|change| {
        let operations = change.operations_in_short().join(" ");
        let mark = if change.condition.is_some() { "?" } else { "" };
        format!("{}{mark} {operations} {}", change.new.effect, change.target)
    });
    lines
        .chain(found.doubts.iter().map(|_| "doubt".to_owned()))
        .collect()
}

#[test]
fn other_words_for_the_same_meaning_are_no_change() {
    let cases = [
        (
            r#"file-read* (subpath "/a")"#,
            r#"file-read* (literal "/A") (prefix "/a/")"#,
        ),
        (
            r#"file-read* (subpath "/a")"#,
            r#"file-read* (regex "^/a(/.+)?$")"#,
        ),
        (
            r#"file-read* (subpath "/é")"#,
            "file-read* (regex \"^/e\u{301}(/|$)\")",
        ),
        (r#"file-read* (subpath "/")"#, "file-read*"),
        (
            r#"file-read* (regex "a(b|c)")"#,
            r#"file-read* (regex "ab" "a[c]")"#,
        ),
        (
            r#"network-outbound (remote ip "*:1")"#,
            r#"network-outbound (remote tcp "*:1") (remote udp "*:1")"#,
        ),
        (
            r#"file-read* (extension "a" "b")"#,
            r#"file-read* (extension "b") (extension "a")"#,
        ),
        ("file-read*", "file-read* (with report)"),
    ];
    for (old, new) in cases {
        let found = changes(&format!("(allow {old})"), &format!("(allow {new})"));
        assert!(found.is_empty(), "{old} / {new}: {found:?}");
    }
}

#[test]
fn each_change_has_a_witness_and_widenings_come_first() {
    let old = r#"(allow file-read* (subpath "/Gone") (subpath "/a"))
                 (allow mach-lookup (global-name "m"))
                 (allow network-outbound (remote tcp "localhost:80"))
                 (allow process-exec (literal "/bin/ps"))"#;
    let new = r#"(allow file-read* (prefix "/a"))
                 (allow mach-lookup (global-name "m") (local-name "m"))
                 (allow network-outbound (remote tcp "*:80"))
                 (allow process-exec (literal "/bin/ps") (with no-sandbox))"#;
    let expected = [
        "allow file-read* /ax",
        "allow mach-lookup local-name:m",
        "allow network-outbound tcp:203.0.113.1:80",
        "allow-unsandboxed process-exec* /bin/ps",
        "deny file-read* /Gone",
    ];
    assert_eq!(changes(old, new), expected);
}

#[test]
fn sockets_with_neither_address_nor_path_count() {
    let old = "(allow network-outbound (remote ip) (remote unix-socket))";
    let expected = ["allow network-outbound domain:AF_SYSTEM"];
    assert_eq!(changes(old, "(allow network-outbound)"), expected);
}

#[test]
fn many_regexes_that_match_anywhere_are_still_decided() {
    let denies: String = (0..60)
        .map(|n| format!("(deny file-read* (regex \"/d{n}/\"))"))
        .collect();
    let old = format!("(allow default){denies}");
    let new = format!(r#"{old}(deny file-read* (regex "\\.pem$" "\\.key$"))"#);
    let mut found = changes(&old, &new);
    found.sort();
    assert_eq!(found, ["deny file-read* /.key", "deny file-read* /.pem"]);
}

#[test]
fn too_many_regexes_on_one_path_are_a_doubt_where_the_rules_changed() {
    let many = String::from_iter((0..1001).map(|n| format!("(allow file-read* (regex \"x{n}\"))")));
    let (old, new) = (load(""), load(&many));
    let found = diff(&old, &new);
    assert!(found.changes.is_empty() && found.doubts[0].contains("1000 regexes"));
    let forks = format!("{many}(allow process-fork)");
    assert_eq!(changes(&many, &forks), ["allow process-fork "]);
}

#[test]
fn nothing_is_called_the_same_without_proof() {
    let conditional = changes(
        "",
        r#"(allow file-read* (require-all (literal "/a") (extension "e")))"#,
    );
    assert_eq!(conditional, ["allow? file-read* /a"]);

    let imported = r#"(import "not-here.sb") (allow file-read* (home "a"))"#;
    assert!(changes(imported, &format!("; a comment\n{imported}")).is_empty());
    assert_eq!(
        changes(imported, &format!("{imported} (its-function)")),
        ["doubt"]
    );

    let after_import = r#"(import "not-here.sb") (allow file-write* (literal "/a"))"#;
    assert_eq!(
        changes("", after_import),
        ["allow? file-write* /a", "doubt"]
    );

    // An automaton for this needs a state for each of 2^30 combinations.
    let far = |end| format!("(allow file-read* (regex \"a{}{end}\"))", ".".repeat(30));
    assert!(changes(&far("$"), &far("()$")).contains(&"doubt".to_owned()));
}

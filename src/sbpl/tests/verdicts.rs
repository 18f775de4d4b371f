//! Filters and precedence.

use super::*;
use crate::os::Os;
use crate::sbpl::Operation;

#[test]
fn verdicts_observed_on_macs_are_reproduced_and_open_questions_stay_unknown() {
    let observed = include_str!("../../../tests/data/verdicts.jsonl").lines();
    for line in observed.chain(include_str!("../../../tests/data/questions.jsonl").lines()) {
        let case: serde_json::Value = serde_json::from_str(line).unwrap();
        let field = |name| case[name].as_str().unwrap();
        let profile = Profile::parse(field("profile")).unwrap();
        let access = format!("{} {}", field("operation"), field("target"));
        let found = verdict(&profile, &access).to_string();
        assert_eq!(found, field("verdict"), "{}", field("name"));
    }
}

#[test]
fn macos_folds_case_and_unicode_forms_and_linux_does_not() {
    let rules = r#"(allow file-read* (subpath "/Café") (regex "^/É+/[A-C]$"))"#;
    let respelled = [
        "file-read-data /cafe\u{301}/x",
        "file-read-data /e\u{301}é/b",
    ];
    let exact = load_with(&Loader::new().path_matching(Os::Linux), rules);
    for access in respelled {
        assert_eq!(verdict(&load(rules), access), Verdict::Allow, "{access}");
        assert_eq!(verdict(&exact, access), Verdict::Deny, "{access}");
    }
    assert_verdicts(
        &exact,
        &["allow file-read-data /Café/x", "allow file-read-data /ÉÉ/B"],
    );
}

#[test]
fn path_filters_differ_in_their_reach() {
    let profile = load(
        r#"(allow file-read* (subpath "/a") (prefix "/b") (path-ancestors "/c/d/e"))
           (allow file-write* (subpath "/"))"#,
    );
    assert_verdicts(
        &profile,
        &[
            "deny file-read-data /ab",
            "allow file-read-data /bc",
            "allow file-read-data /",
            "allow file-read-data /c/d",
            "deny file-read-data /c/d/e",
            "allow file-write-data /z",
            "unknown file-read-data",
        ],
    );
}

#[test]
fn a_fact_that_the_target_lacks_matters_only_where_it_could_change_the_verdict() {
    let profile = load(
        r#"(allow file-read* (require-all (subpath "/a") (vnode-type DIRECTORY)) (subpath "/a/b"))
           (allow file-ioctl (vnode-type CHARACTER-DEVICE))
           (deny file-ioctl (ioctl-command #x80017472))"#,
    );
    assert_verdicts(
        &profile,
        &[
            "unknown file-read-data /a/x",
            "allow file-read-data /a/x vnode-type:DIRECTORY",
            "deny file-read-data /a/x vnode-type:FIFO",
            "allow file-read-data /a/b",
            "deny file-read-data /c",
            "deny file-ioctl /dev/tty ioctl-command:TIOCSTI",
            "allow file-ioctl /dev/tty vnode-type:TTY ioctl-command:(_IO \"t\" 104)",
        ],
    );
}

#[test]
fn what_cannot_be_known_is_named() {
    let cases = [
        (r#"(extension "com.example.read")"#, "com.example.read"),
        (
            r#"(require-entitlement "e" (entitlement-value "v"))"#,
            "\"v\"",
        ),
        (r#"(regex #"^/\w+$")"#, "regex"),
    ];
    for (filter, named) in cases {
        let profile = load(&format!("(allow file-read* {filter})"));
        let decision = profile.decide(Operation::FILE_READ_DATA, &Target::path("/a"));
        assert_eq!(decision.verdict, Verdict::Unknown);
        assert!(decision.depends_on().unwrap().contains(named));
    }
}

#[test]
fn names_match_only_in_their_own_namespace() {
    let profile = load(
        r#"(allow mach-lookup (global-name-prefix "a.") (local-name "b") (xpc-service-name-prefix ""))
           (allow sysctl-read (sysctl-name-regex #"^hw\.") (literal "kern.x"))
           (allow iokit-open (iokit-user-client-class "C"))"#,
    );
    assert_verdicts(
        &profile,
        &[
            "allow mach-lookup a.b",
            "deny mach-lookup A.b",
            "deny mach-lookup b",
            "allow mach-lookup b (per-pid)",
            "allow mach-lookup xpc-service-name:c",
            "allow sysctl-read hw.ncpu",
            "deny sysctl-read kern.x",
            "allow iokit-open-user-client C",
        ],
    );
}

#[test]
fn a_logged_address_has_no_host_and_no_protocol() {
    let profile = load(
        r#"(allow network-outbound (remote ip "*:443" "localhost:80") (remote udp "*:53"))
           (allow network-bind (local unix-socket))"#,
    );
    assert_verdicts(
        &profile,
        &[
            "allow network-outbound remote:*:443",
            "unknown network-outbound remote:*:80",
            "unknown network-outbound remote:*:53",
            "deny network-outbound remote:*:22",
            "deny network-outbound tcp:example.com:80",
            "allow network-outbound tcp:localhost:80",
            "allow network-bind /run/socket",
            "deny network-bind tcp:127.0.0.1:80",
        ],
    );
}

#[test]
fn seatbelt_has_verdicts_of_its_own() {
    let closed = [
        "allow signal self",
        "deny signal children",
        "allow file-link /a",
        "unknown file-lock /a",
    ];
    assert_verdicts(&load("(deny default signal)"), &closed);
    let open = ["deny file-write-setugid /a", "allow file-lock /a"];
    assert_verdicts(&load("(allow default file-write*)"), &open);
    let shared = ["allow signal children", "deny signal others"];
    assert_verdicts(&load("(allow signal (target same-sandbox))"), &shared);
}

#[test]
fn a_rule_knows_its_line_reason_and_message() {
    let profile = load(
        ";; far above\n\n;; the reason,\r\n; in two lines\n(deny file-read* ; why\n (with message \"m\"))(deny default)",
    );
    let [first, second] = profile.rules() else {
        panic!("{profile:?}")
    };
    assert_eq!((first.line(), first.message()), (6, Some("m")));
    assert_eq!(first.reason(), ["the reason,", "in two lines"]);
    assert_eq!(first.to_string(), "(deny file-read* (with message \"m\"))");
    assert!(second.reason().is_empty());
}

#[test]
fn two_long_lists_in_one_filter_must_both_match() {
    let list = |test: fn(u32) -> String| String::from_iter((0..40).map(test));
    let folders = list(|number| format!(r#"(subpath "/f{number}")"#));
    let names = list(|number| format!(r#"(regex "/n{number}$")"#));
    let profile = load(&format!(
        "(deny default) (allow file-read* (require-all (require-any {names}) (require-any {folders})))"
    ));
    assert_verdicts(
        &profile,
        &[
            "allow file-read-data /f0/n39",
            "allow file-read-data /f39/a/n0",
            "deny file-read-data /f40/n0",
            "deny file-read-data /f1/n40",
            "unknown file-read-data",
        ],
    );
}

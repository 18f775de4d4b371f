//! Each code of `lint`, and correct profiles that resemble its case.

use super::*;
use crate::finding::{Finding, Severity};
use crate::sbpl::{SensitivePaths, lint};

fn findings(rules: &str) -> Vec<Finding> {
    let places = SensitivePaths {
        homes: Vec::new(),
        credentials: vec!["~/.ssh".into()],
        run_later: vec!["~/.zshrc".into()],
        run_later_in_projects: vec![".git/hooks".into()],
    };
    let text = format!("(version 1)(allow file-read-data (literal \"/\"))\n{rules}");
    lint(&Loader::new(), "test.sb", &text, &places)
}

/// Each line is a severity, a code, words of the finding, ` <- ` and the rules that earn it.
const CASES: &str = r##"
Warning defeated-deny file-read-data /a/k is still allowed <- (allow file-read-data (subpath "/a")) (deny file-read* (literal "/a/k"))
Warning defeated-deny /a/k is still allowed <- (deny file-read* (literal "/a/k")) (allow file-read-data (subpath "/a"))
Warning defeated-deny /a/.env <- (allow file-write-data (subpath "/a")) (deny file-write* (regex #"\.env$"))
Note defeated-deny network-outbound /s <- (allow network-outbound (literal "/s")) (deny network*)
Warning defeated-allow /a/p is still denied <- (deny file-read-data (subpath "/a")) (allow file-read* (subpath "/a/p"))
Warning shadowed-rule "/a/k" <- (deny file-read* (literal "/a/k")) (allow file-read* (subpath "/a"))
Warning shadowed-rule "m.n" <- (allow mach-lookup (global-name "m.n")) (deny mach-lookup (global-name-prefix "m."))
Warning shadowed-rule process-fork <- (deny process-fork) (allow process-fork)
Warning symlink-path "/private/var/db" <- (allow file-read* (subpath "/var/db"))
Warning symlink-path /private/tmp <- (allow file-read* (regex "^/tmp(/|$)"))
Note symlink-path there too <- (allow file-read* (subpath "/tmp") (subpath "/private/tmp"))
Warning firmlink-path "/Users/a" <- (deny file-read* (subpath "/System/Volumes/Data/Users/a"))
Warning relative-path not expanded <- (deny file-read* (subpath "~/.aws"))
Warning unnormalized-path "/a/b" <- (allow file-read* (subpath "/a//b"))
Warning unnormalized-path write "/a/b/" <- (allow file-read* (prefix "/a//b/"))
Warning symlink-path paths that start with "/private/tmp/" <- (allow file-read* (regex "^/tmp/.*x$"))
Warning unnormalized-path trailing slash <- (allow file-read* (subpath "/a/"))
Warning unnormalized-path "/b" <- (allow file-read* (literal "/a/../b"))
Warning glob-in-path no globs <- (allow file-read* (literal "/a/*.txt"))
Warning regex-count {1,3} <- (allow file-read* (regex "^/a{1,3}"))
Warning regex-group first branch <- (allow file-read* (regex "^/a(?:b|c)"))
Warning regex-hyphen [-a-z] <- (allow file-read* (regex "^/a[_-]"))
Warning regex-shorthand \d <- (allow file-read* (regex #"^/a\d"))
Warning regex-escape bare `.` <- (allow file-read* (regex "^/a\.b"))
Warning local-opens-outbound udp:203.0.113.1 <- (allow network* (local udp))
Note port-deny *:22 <- (allow network*) (deny network-outbound (remote tcp "*:22"))
Warning misplaced-filter mach-lookup <- (allow mach-lookup (subpath "/a"))
Warning removed-operation file-mount <- (deny file-write-mount)
Note wide-alias reads <- (deny sysctl-write)
Note no-effect unified log <- (debug deny)
Note missing-import not-here.sb <- (import "not-here.sb")
Warning root-unreadable aborts <- (deny file-read-data (prefix "/") (with no-log)) ;shadows
Warning rename-defeats-deny mv /w/x/a/k <- (allow file* (subpath "/w")) (deny file-read* (literal "/w/x/a/k")) (deny file-write* (literal "/w/x/a"))
Warning rename-defeats-deny mv /w/x/a <- (allow file* (subpath "/w")) (deny file* (literal "/w/x/a/k"))
Warning rename-defeats-deny mv '/w/x/$a' <- (allow file* (subpath "/w")) (deny file* (literal "/w/x/$a/k"))
Warning rename-defeats-deny /w/x/.env <- (allow file* (subpath "/w/x")) (deny file-read* (regex #"\.env$"))
Warning readable-credentials /Users/me/.ssh <- (allow file-read*)
Warning readable-credentials /Users/a/.ssh/Key <- (allow file-read* (literal "/Users/a/.ssh/Key"))
Warning writable-code /Users/a/.zshrc <- (allow file-write* (subpath "/Users/a"))
Note writable-code /Users/a/p/.git/hooks <- (allow file-write* (subpath "/Users/a/p"))
Error invalid-modifier `no-log` <- (deny default (with nolog))
Error network-address proxy <- (allow network* (remote ip "10.0.0.1:80"))
Error unset-parameter -D A= <- (allow file* (subpath (param "A")))
"##;

#[test]
fn each_mistake_has_its_code_and_an_example() {
    for case in CASES.trim().lines() {
        let (expected, rules) = case.split_once(" <- ").unwrap();
        let mut found = findings(rules);
        found.retain(|one| !(one.code == "shadowed-rule" && rules.ends_with(";shadows")));
        let [one] = &found[..] else {
            panic!("{case}: {found:#?}")
        };
        let words = expected.strip_prefix(&format!("{:?} {} ", one.severity, one.code));
        let is_said =
            words.is_some_and(|words| one.message.contains(words) || one.fix.contains(words));
        assert!(
            is_said && one.location.starts_with("2:"),
            "{case}: {one:#?}"
        );
    }
}

#[test]
fn correct_profiles_have_no_findings() {
    let cases = [
        r#"(deny file-read* (subpath "/a")) (allow file-read-data (subpath "/a/open"))"#,
        r#"(allow file-read-data (subpath "/a")) (deny file-read* file-read-data (literal "/a/k"))"#,
        r#"(deny file-read* file-write* (subpath "/a")) (allow file-read* (subpath "/a"))"#,
        r#"(allow file-read-metadata (literal "/tmp") (subpath "/tmpx") (regex "^/var$"))"#,
        r#"(allow file-read* (prefix "/a/") (regex "^/b\\.[{]" #"\.c$"))"#,
        r#"(allow network-bind network-inbound (local ip "localhost:*"))"#,
        r#"(allow file* (subpath "/w/x")) (deny file* (subpath "/w/x/k"))"#,
        r#"(allow file-read* (subpath "/Users/a")) (deny file-read* (subpath "/Users/a/.ssh"))"#,
        r#"(allow process-fork) (deny default)"#,
    ];
    for rules in cases {
        assert_eq!(findings(rules), [], "{rules}");
    }
}

#[test]
fn a_comment_makes_a_grant_by_name_a_note() {
    let severity = |rule| findings(&format!(";; to push\n(allow file-read* {rule})"))[0].severity;
    assert_eq!(severity(r#"(subpath "/Users/a/.ssh")"#), Severity::Note);
    assert_eq!(severity(r#"(subpath "/Users/a")"#), Severity::Warning);
}

#[test]
fn sizes_that_macos_refuses_are_found() {
    let literal = |length| format!("(literal \"/{}\")", "a".repeat(length));
    let codes = |filters: String| {
        let found = findings(&format!("(allow file-read* {filters})"));
        Vec::from_iter(found.iter().map(|one| one.code))
    };
    assert_eq!(codes(literal(1100)), ["long-string"]);
    assert_eq!(codes(literal(1000).repeat(70)), ["large-rule"]);
    assert!(codes(literal(1000).repeat(60)).is_empty());
}

#[test]
fn too_many_regexes_on_one_path_are_not_searched() {
    let rules = |count, start: fn(usize) -> usize| {
        let regex = |n| format!("(regex \"^/a{}/.*x{n}$\")", start(n));
        String::from_iter((0..count).map(|n| format!("(allow file-read* {})", regex(n))))
    };
    assert_eq!(findings(&rules(1000, |_| 0)), []);
    assert_eq!(findings(&rules(1001, |n| n)), []);
    let [found] = &findings(&rules(1001, |_| 0))[..] else {
        panic!("expected one finding")
    };
    assert_eq!((found.severity, found.code), (Severity::Warning, "limit"));
    assert!(found.message.contains("1000 regexes"), "{found:?}");
}

#[test]
fn a_search_that_is_cut_short_says_so() {
    let conditions = |count| {
        let each = (0..count).map(|n| format!("(require-entitlement \"e{n}\")"));
        format!("(require-all (subpath \"/a\") {})", String::from_iter(each))
    };
    let is_cut_short = |rules: String| findings(&rules).iter().any(|one| one.code == "limit");
    for rules in [
        "(deny file-read* (subpath \"/a\")) (allow file-read-data FILTER)",
        "(allow file-read* file-write* (subpath \"/a\")) (deny file-read* FILTER)",
    ] {
        assert!(
            !is_cut_short(rules.replace("FILTER", &conditions(10))),
            "{rules}"
        );
        assert!(
            is_cut_short(rules.replace("FILTER", &conditions(70))),
            "{rules}"
        );
    }
}

#[test]
fn a_fault_behind_many_sound_rules_is_found_or_the_limit_is_named() {
    // Rules for each number, then one fault, and the code that it earns.
    let cases = [
        (
            r#"(allow file-read* (literal "/Users/uN/a"))"#,
            r#"(allow file-read* (subpath "/Users/last"))"#,
            "readable-credentials",
        ),
        (
            r#"(allow file-write* (subpath "/Users/me/pN")) (deny file-write* (subpath "/Users/me/pN/.git"))"#,
            r#"(allow file-write* (subpath "/Users/me/last"))"#,
            "writable-code",
        ),
        (
            r#"(allow file-read* file-write* (subpath "/a/b/N")) (deny file-read* (subpath "/a/b/N/moved"))"#,
            r#"(allow file-write-unlink (literal "/a/b/key")) (deny file-read* (literal "/a/b/key"))
               (allow file-read* file-write* (subpath "/a/b/last"))"#,
            "rename-defeats-deny",
        ),
    ];
    for (sound, fault, code) in cases {
        let has = |count, fault, code| {
            let sound = (0..count).map(|number: usize| sound.replace('N', &number.to_string()));
            let found = findings(&(String::from_iter(sound) + fault));
            found.iter().any(|one| one.code == code)
        };
        assert!(!has(63, "", code) && has(63, fault, code), "{code}");
        assert!(
            !has(63, fault, "limit") && has(64, fault, "limit"),
            "{code}"
        );
    }

    let denies = (0..100).map(|n| format!(r#"(deny file-read* (literal "/Users/me/.ssh/{n}"))"#));
    let key = r#"(allow file-read* (literal "/Users/me/.ssh/id"))"#;
    let found = findings(&(String::from_iter(denies) + key));
    assert!(found.iter().any(|one| one.code == "readable-credentials"));
}

#[test]
fn one_faulty_rule_does_not_hide_the_next() {
    let found =
        findings("(allow file-raed*)\n(deny default (with report))\n(allow file* (literal \"a\"))");
    let found = Vec::from_iter(found.iter().map(|one| (one.code, &*one.location)));
    let expected = [
        ("unknown-operation", "2:8"),
        ("invalid-modifier", "3:1"),
        ("relative-path", "4:14"),
    ];
    assert_eq!(found, expected);
}

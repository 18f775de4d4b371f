//! Scheme, imports, mistakes and limits.

use std::fs;

use proptest::prelude::*;

use super::*;

fn error(rules: &str) -> String {
    let text = format!("(version 1)\n{rules}");
    Profile::parse(&text).unwrap_err().to_string()
}

#[test]
fn expressions_have_their_values() {
    let expressions = [
        r#"(let* ((a "/") (a (string-append a "a"))) (string-append a "b"))"#,
        r#"(let ((a "/ab")) (let ((a "no") (b a)) b))"#,
        r#"(letrec ((f (lambda (n) (if (zero? n) "/ab" (f (- n 1)))))) (f 5000))"#,
        r#"(let next ((s "/abcd")) (if (> (string-length s) 3) (next (substring s 0 (- (string-length s) 1))) s))"#,
        r#"(apply string-append "/" (map (lambda (a b) (string a b)) '(#\a) '(#\b)))"#,
        r#"(list->string (reverse (string->list "ba/")))"#,
        r#"(cond ((param "UNSET") "no") ((member "b" '("a" "b")) "/ab") (else "no"))"#,
        r#"(case (* 2 (+ 1 2)) ((1 2) "no") ((6) "/ab") (else "no"))"#,
        r#"(cdr (assoc "k" '(("j" . "no") ("k" . "/ab"))))"#,
        r#"(or (and (defined? 'no-such-thing) "no") (and (defined? 'file-read*) "/ab"))"#,
        r#"(begin (define (f . rest) (cadr rest)) (f "no" "/ab"))"#,
        r#"(let ((s "/")) (for-each (lambda (c) (set! s (string-append s c))) '("a" "b")) s)"#,
        r#"(eval `(string-append ,(if (equal? (param "UNSET") #f) "/") ,@(flatten '(("a") "b"))))"#,
        r#"(begin (macro (second form) (caddr form)) (second (error "no") "/ab"))"#,
    ];
    for expression in expressions {
        let profile = load(&format!("(allow file-read* (literal {expression}))"));
        let (inside, outside) = ("allow file-read-data /ab", "deny file-read-data /b");
        assert_verdicts(&profile, &[inside, outside]);
    }
}

#[test]
fn parameters_stay_text_in_a_regex() {
    let profile = load_with(
        &Loader::new().param("HOME", "/old").param("HOME", "/a.(b"),
        r#"(allow file-read* (regex (string-append "^" (regex-quote (param "HOME")) #"/x$")))"#,
    );
    assert_verdicts(
        &profile,
        &[
            "allow file-read-data /a.(b/x",
            "deny file-read-data /ax(b/x",
        ],
    );
}

#[test]
fn enclosing_forms_add_to_each_rule_inside() {
    let profile = load(
        r#"(define (readable path) (allow file-read* (literal path)))
           (with-filter (subpath "/a") (readable "/a/x") (readable "/b") (allow file-write*))
           (allow mach-lookup (apply-message-filter (allow file-read*)) (global-name "m"))
           (readable "/c")"#,
    );
    assert_verdicts(
        &profile,
        &[
            "allow file-read-data /a/x",
            "deny file-read-data /b",
            "allow file-read-data /c",
            "allow file-write-data /a/y",
            "deny file-write-data /c",
            "allow mach-lookup m",
        ],
    );
}

#[test]
fn an_import_is_evaluated_in_place() {
    let dir = tempfile::tempdir().unwrap();
    let base = "\u{feff}(define (usr) (subpath \"/usr\"))\r\n(allow file-read* (subpath \"/\"))";
    fs::write(dir.path().join("base.sb"), base).unwrap();
    fs::write(dir.path().join("loop.sb"), "(import \"loop.sb\")").unwrap();
    let loader = Loader::new().import_dir(dir.path());

    let profile = load_with(&loader, r#"(import "base.sb") (deny file-read* (usr))"#);
    let cycle = loader
        .load("p", r#"(version 1)(import "loop.sb")"#)
        .unwrap_err();

    assert_verdicts(
        &profile,
        &["allow file-read-data /a", "deny file-read-data /usr/a"],
    );
    assert!(cycle.to_string().contains("imports itself"), "{cycle}");
}

#[test]
fn an_import_can_ask_how_it_is_used() {
    let dir = tempfile::tempdir().unwrap();
    let base = r#"(version 3)
        (unless *import-path* (allow file-write*))
        (when (sbpl-version-compatible? 1) (allow file-read*))
        (deny syscall-unix (syscall-group-close))"#;
    fs::write(dir.path().join("base.sb"), base).unwrap();

    let imported = load_with(
        &Loader::new().import_dir(dir.path()),
        r#"(import "base.sb")"#,
    );

    assert_verdicts(
        &imported,
        &[
            "deny file-write-data /a",
            "allow file-read-data /a",
            "unknown syscall-unix 6",
        ],
    );
    assert_verdicts(
        &Profile::parse(base).unwrap(),
        &["allow file-write-data /a", "deny file-read-data /a"],
    );
}

#[test]
fn an_import_of_apples_that_does_not_load_makes_verdicts_unknown_and_ones_own_is_an_error() {
    let dir = tempfile::tempdir().unwrap();
    for name in ["system.sb", "own.sb"] {
        fs::write(
            dir.path().join(name),
            "(allow sysctl-read)\n(with-filter (target self) (newer-form))",
        )
        .unwrap();
    }
    let loader = Loader::new().import_dir(dir.path());

    let profile = load_with(
        &loader,
        r#"(import "system.sb") (allow file-read-data (literal "/after"))"#,
    );

    assert_verdicts(
        &profile,
        &["unknown file-read-data /a", "allow file-read-data /after"],
    );
    let cause = profile
        .decide(crate::sbpl::Operation::FILE_READ_DATA, &Target::path("/a"))
        .depends_on();
    assert!(
        cause
            .unwrap()
            .contains("line 2: unbound variable: newer-form")
    );
    assert!(loader.load("p", r#"(version 1)(import "own.sb")"#).is_err());
}

#[test]
fn one_error_names_each_parameter_that_is_needed() {
    let error = error(
        r#"(define home (string-append (param "A") "/x"))
           (if (param "OPTIONAL") (allow file-write*))
           (allow file-read* (subpath (param "B")) (literal (param "A")))"#,
    );
    assert!(error.ends_with("pass -D A=VALUE -D B=VALUE"), "{error}");
}

#[test]
fn only_a_later_rule_on_the_very_operation_outranks_a_missing_import() {
    let profile = load(
        r#"(allow file-read-data (literal "/before"))
           (import "not-here.sb")
           (allow file-read-data (literal "/between"))
           (if its-flag (allow file-write*))
           (allow file-read-data (literal "/after") its-filter)
           (allow file-write* (literal "/after"))"#,
    );
    assert_verdicts(
        &profile,
        &[
            "unknown file-read-data /before",
            "unknown file-read-data /between",
            "allow file-read-data /after",
            "unknown file-write-data /after",
        ],
    );
}

#[test]
fn mistakes_name_their_cause_and_place() {
    let cases = [
        ("(allow\n file-read*", "never closed", "2:1"),
        ("(allow default))", "closes nothing", "2:16"),
        ("(allow file-read* (literal \"/a))", "never closed", "2:28"),
        ("(allow file-raed*)", "write `file-read*`", "2:8"),
        ("(allow file-read* (subpth \"/\"))", "`subpath`", "2:20"),
        ("(allow file-read* \"/a\")", "expected a filter", "2:1"),
        ("(allow file-read* (subpath \"\"))", "empty subpath", "2:19"),
        (
            "(allow file-read* (subpath (param \"W\")))",
            "-D W=",
            "2:19",
        ),
        ("(map literal (list (param \"W\")))", "-D W=", "2:1"),
        (
            "(deny default (with report))",
            "does not apply to deny",
            "2:1",
        ),
        (
            "(deny default (with no-log) (with no-report))",
            "two",
            "2:1",
        ),
        (
            "(allow network* (remote ip \"*:0\"))",
            "invalid port",
            "2:17",
        ),
        ("(allow signal (target me))", "same-sandbox", "2:15"),
        ("(open-output-file \"/tmp/x\")", "unbound", "2:2"),
    ];
    for (rules, cause, span) in cases {
        let error = error(rules);
        assert!(
            error.contains(cause) && error.contains(&format!("profile:{span}\n")),
            "{error}"
        );
    }
    let old_line_ends = Profile::parse("(version 1)\r; why\r(allow default)");
    assert!(old_line_ends.unwrap_err().to_string().contains("carriage"));
    assert!(
        Profile::parse("")
            .unwrap_err()
            .to_string()
            .contains("no version")
    );
}

#[test]
fn endless_profiles_meet_a_limit() {
    let forever = |start: &str, step: &str| format!("(let next ((x {start})) (next {step}))");
    let cases = [
        ("(".repeat(100_000), "nested parentheses"),
        ("'".repeat(100_000), "nested parentheses"),
        ("(define (f) (list (f))) (f)".to_owned(), "nested calls"),
        (
            "(define (f) (with-filter (tty) (let ((x `(,(f)))) x))) (f)".to_owned(),
            "nested calls",
        ),
        (
            "(define (f) (with-filter (tty) (f))) (f)".to_owned(),
            "nested calls",
        ),
        ("(macro (m form) (m)) (m)".to_owned(), "nested calls"),
        (forever("0", "x"), "steps"),
        (forever("\"a\"", "(string-append x x)"), "steps"),
        (forever("(tty)", "(require-all x x)"), "steps"),
        (forever("(tty)", "(require-not x)"), "nested filters"),
    ];
    for (rules, limit) in cases {
        assert!(error(&rules).contains(limit), "{rules:.80}");
    }
}

/// Forms of any shape, from words that mean something.
fn form() -> impl Strategy<Value = String> {
    let words = r##"allow deny file* regex remote tcp with message let let* define lambda cond case
        macro with-filter require-not map car substring x x 1 "é\\" #"[(a" "*:1" #\é . 'x `(,@x) #"##;
    let word = proptest::sample::select(Vec::from_iter(words.split_whitespace()));
    word.prop_map(str::to_owned)
        .prop_recursive(4, 40, 5, |inner| {
            proptest::collection::vec(inner, 0..5)
                .prop_map(|items| format!("({})", items.join(" ")))
        })
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_form_loads_or_is_refused_with_its_line(form in form(), length in 0..200usize) {
        let text = format!("(version 1)\n{form:.length$}");
        if let Err(error) = Profile::parse(&text) {
            prop_assert!(error.to_string().contains("profile:2:"), "{error}");
        }
    }
}

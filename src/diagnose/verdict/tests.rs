use super::WhyVerdict::{Harmless, NoFix, NotSandbox, Protected, Sandbox, Unknown};
use super::*;
use crate::denial::{self, Denial, DeniedBy};
use crate::sandbox::proxy::Cause;

fn denied(operation: &str, short: &str, verdict: WhyVerdict) -> Denied {
    let denial = Denial {
        process: "tool".to_owned(),
        pid: None,
        operation: operation.to_owned().into(),
        target: Some(
            short
                .replacen("~/", "/Users/ann/", 1)
                .replacen("./", "/work/", 1)
                .into(),
        ),
        protocol: None,
        count: 1,
        tag: None,
        origin: DeniedBy::Profile,
    };
    Denied {
        group: denial::group([&denial]).remove(0),
        short: short.to_owned(),
        rule: "(deny default)".to_owned(),
        verdict,
        fails_outside: false,
        advice: None,
    }
}

fn read(short: &str) -> Denied {
    denied("file-read-data", short, Sandbox)
}

fn key() -> Denied {
    denied("file-read-data", "~/.ssh/id_ed25519", Protected)
}

fn run(status: u8, output: &str, denials: &[Denied]) -> Facts {
    Facts {
        exit: Exit::Code(status),
        command: "tool".to_owned(),
        output: output.to_owned(),
        denials: denials.to_vec(),
        ungranted: Vec::new(),
        unreachable: Vec::new(),
        withheld: Vec::new(),
        templates: Vec::new(),
        gap: None,
    }
}

#[track_caller]
fn assert_judged(facts: Facts, verdict: WhyVerdict, to_grant: &[&str]) {
    let conclusion = conclude(&facts);
    let granted: Vec<_> = conclusion
        .to_grant
        .iter()
        .map(|denied| denied.short.as_str())
        .collect();
    assert_eq!(
        (conclusion.diagnosis.verdict, &granted[..]),
        (verdict, to_grant),
        "{}",
        conclusion.diagnosis.cause
    );
}

#[test]
fn only_the_denial_that_the_error_names_is_blamed() {
    let denials = [key(), read("~/.toolrc"), read("~/data/a.csv")];
    assert_judged(
        run(1, "tool: ../data/a.csv: Operation not permitted", &denials),
        Sandbox,
        &["~/data/a.csv"],
    );
    assert_judged(
        run(1, "Cannot find module '/Users/ann/data/a.csv'", &denials),
        Sandbox,
        &["~/data/a.csv"],
    );
    assert_judged(
        run(
            1,
            "id_ed25519: /Users/ann/.ssh/id_ed25519: Permission denied",
            &denials,
        ),
        Protected,
        &[],
    );
}

#[test]
fn a_commands_own_error_is_not_blamed_on_a_passing_denial() {
    let denials = [key(), read("~/.toolrc")];
    assert_judged(
        run(1, "error[E0308]: mismatched types", &denials),
        NotSandbox,
        &[],
    );
    assert_judged(run(1, "3 checks failed", &denials), Unknown, &["~/.toolrc"]);
    assert_judged(
        run(1, "3 checks failed", &[read("/dev/dtracehelper")]),
        NotSandbox,
        &[],
    );
}

#[test]
fn a_failed_lookup_is_explained_beside_any_denial() {
    let query = Denied {
        advice: Some("Pass --domain.".to_owned()),
        ..denied("network-outbound", "remote:192.0.2.1:53", Sandbox)
    };
    let node = "getaddrinfo EAI_AGAIN app.example";
    for denial in [&query, &read("~/.toolrc")] {
        let facts = run(1, node, std::slice::from_ref(denial));
        let signature = conclude(&facts).diagnosis.signature;
        assert_eq!(signature.as_deref(), Some("node-no-proxy"), "{denial}");
    }
    for output in [
        "java.net.UnknownHostException: db.example",
        "db.example: Temporary failure in name resolution",
    ] {
        let facts = run(1, output, std::slice::from_ref(&query));
        assert_judged(facts, Sandbox, &["remote:192.0.2.1:53"]);
    }
    let passing = [read("~/.toolrc")];
    let facts = run(6, "curl: (6) Could not resolve host: db.example", &passing);
    let signature = conclude(&facts).diagnosis.signature;
    assert_eq!(signature.as_deref(), Some("no-dns"));
    let written = denied("file-write-create", "~/out", Sandbox);
    assert_judged(
        run(1, node, &[query, written]),
        Sandbox,
        &["remote:192.0.2.1:53", "~/out"],
    );
}

#[test]
fn a_failed_login_is_in_doubt_if_a_variable_was_withheld() {
    for output in ["HTTP 401: Bad credentials", "401 Unauthorized"] {
        assert_judged(run(1, output, &[]), NotSandbox, &[]);
        let mut facts = run(1, output, &[]);
        facts.withheld = ["A_KEY", "B_KEY", "C_KEY", "D_KEY"].map(Into::into).into();
        let diagnosis = conclude(&facts).diagnosis;
        assert_eq!(diagnosis.verdict, Unknown);
        assert!(diagnosis.cause.ends_with("A_KEY, B_KEY, C_KEY and 1 more."));
        facts.gap = Some("the log omits denials".to_owned());
        assert_eq!(conclude(&facts).diagnosis.cause, diagnosis.cause);
        facts.output = "AssertionError".to_owned();
        assert_judged(facts, NotSandbox, &[]);
    }
}

#[test]
fn a_search_for_processes_is_in_doubt_unless_it_has_an_error_of_its_own() {
    for (command, output, verdict) in [
        ("sh -c 'pgrep -x node'", "", Unknown),
        ("/bin/ps -p 7", "PID TTY", Unknown),
        ("sh -c 'ps; pytest'", "AssertionError", NotSandbox),
        ("grep maps steps.txt", "", NotSandbox),
    ] {
        let mut facts = run(1, output, &[]);
        facts.command = command.to_owned();
        assert_judged(facts, verdict, &[]);
    }
}

#[test]
fn an_owner_that_the_sandbox_may_have_hidden_is_in_doubt() {
    for (output, verdict) in [
        ("/usr/bin is owned by nobody, expected root", Unknown),
        ("AssertionError: wrong uid: 65534 != 0", Unknown),
        ("helper must be owned by root", Unknown),
        ("AssertionError: nobody answered", NotSandbox),
        ("AssertionError: order not owned by customer", NotSandbox),
    ] {
        assert_judged(run(1, output, &[]), verdict, &[]);
    }
}

#[test]
fn a_warning_or_an_update_check_does_not_take_the_blame() {
    let output =
        "warning: unable to access '/Users/ann/.toolrc': Permission denied\nfatal: bad revision";
    assert_judged(
        run(1, output, &[read("~/.toolrc")]),
        Unknown,
        &["~/.toolrc"],
    );
    let update = [denied(
        "network-outbound",
        "remote:updates.example:443",
        Sandbox,
    )];
    assert_judged(run(1, "AssertionError: 1 == 2", &update), NotSandbox, &[]);
    let log = [denied("file-write-create", "~/.tool", Sandbox)];
    assert_judged(
        run(1, "ENOENT: package.json\nno log was saved in ~/.tool", &log),
        Unknown,
        &["~/.tool"],
    );
}

#[test]
fn a_missing_file_or_program_clears_the_sandbox_only_if_nothing_was_denied() {
    for error in [
        "config: No such file or directory",
        "sh: 1: helper: not found",
    ] {
        assert_judged(run(1, error, &[read("~/.tool")]), Unknown, &["~/.tool"]);
        assert_judged(run(1, error, &[]), NotSandbox, &[]);
    }
}

#[test]
fn a_template_that_is_in_use_is_not_offered_again() {
    let mut facts = run(1, "error: gpg failed to sign the data", &[]);
    assert_eq!(
        conclude(&facts).diagnosis.template.as_deref(),
        Some("git-signing")
    );
    facts.templates.push("git-signing");
    let diagnosis = conclude(&facts).diagnosis;
    assert_eq!((diagnosis.verdict, diagnosis.template), (Unknown, None));
    assert!(!diagnosis.fix.contains("--template"));
}

#[test]
fn a_missing_module_may_be_a_hidden_one() {
    let hidden = [read("~/.local/lib/site-packages")];
    assert_judged(
        run(1, "ModuleNotFoundError: No module named 'acme'", &hidden),
        Unknown,
        &["~/.local/lib/site-packages"],
    );
}

#[test]
fn a_childs_silent_write_explains_its_parents_failure() {
    let write = denied("file-write-create", "~/.tool/port", Sandbox);
    assert_judged(
        run(
            1,
            "server failed to become healthy",
            &[read("~/.toolrc"), write],
        ),
        Sandbox,
        &["~/.tool/port"],
    );
}

#[test]
fn success_is_not_taken_at_its_word() {
    assert_judged(run(0, "", &[]), NotSandbox, &[]);
    assert_judged(run(0, "done", &[read("~/.toolrc"), key()]), Harmless, &[]);
    assert_judged(
        run(0, "cat: a.csv: Permission denied", &[read("~/a.csv")]),
        Sandbox,
        &["~/a.csv"],
    );
    assert_judged(
        run(
            0,
            "41 files",
            &[denied("file-read-data", "./src/a.ts", Protected)],
        ),
        Protected,
        &[],
    );
}

#[test]
fn the_credential_lock_is_harmless_only_on_success() {
    let lock = [denied(
        "file-write-create",
        "~/.git-credentials.lock",
        Protected,
    )];
    let output = "fatal: unable to get credential storage lock in 1000 ms: Operation not permitted";
    assert_judged(run(0, output, &lock), Harmless, &[]);
    assert_judged(run(128, output, &lock), Protected, &[]);
}

#[test]
fn silence_clears_the_sandbox_only_if_denials_would_have_been_seen() {
    let facts = run(1, "a.txt: Permission denied", &[]);
    assert_judged(facts.clone(), NotSandbox, &[]);
    let gap = Some("the log is lossy".to_owned());
    assert_judged(
        Facts {
            gap: gap.clone(),
            ..facts
        },
        Unknown,
        &[],
    );
    assert_judged(
        Facts {
            gap,
            ..run(1, "x509: OSStatus -26276", &[])
        },
        Sandbox,
        &[],
    );
}

#[test]
fn a_hang_is_told_from_a_failure() {
    let hung = |denials| Facts {
        exit: Exit::TimedOut,
        ..run(0, "", denials)
    };
    assert_judged(hung(&[]), Unknown, &[]);
    assert!(conclude(&hung(&[])).diagnosis.cause.contains("hung"));
    let lock = [denied("file-write-create", "~/lock", Sandbox)];
    assert_judged(hung(&lock), Sandbox, &["~/lock"]);
}

#[test]
fn a_blocked_host_is_told_from_a_nonexistent_one() {
    let blocked = denied("network-outbound", "remote:a.example:443", Sandbox);
    assert_judged(
        run(56, "CONNECT tunnel failed, response 403", &[blocked]),
        Sandbox,
        &["remote:a.example:443"],
    );
    let endpoint = "a.example:443".parse().unwrap();
    let unreachable = vec![Failure {
        endpoint,
        cause: Cause::Nonexistent,
    }];
    assert_judged(
        Facts {
            unreachable,
            ..run(56, "CONNECT tunnel failed, response 502", &[])
        },
        NotSandbox,
        &[],
    );
}

#[test]
fn some_failures_leave_no_denial() {
    let withheld = vec!["DEPLOY_TOKEN".to_owned()];
    assert_judged(
        Facts {
            withheld,
            ..run(1, "DEPLOY_TOKEN is not set", &[])
        },
        Protected,
        &[],
    );
    assert_judged(
        run(
            71,
            "sandbox-exec: sandbox_apply: Operation not permitted",
            &[],
        ),
        NoFix,
        &[],
    );
    assert_judged(
        run(2, "could not translate host name \"db.example\"", &[]),
        Unknown,
        &[],
    );
}

#[test]
fn a_file_that_landlock_could_not_grant_is_the_sandbox() {
    let log = Ungranted {
        path: "/out/log.txt".to_owned(),
        is_directory: false,
    };
    for (status, output, verdict) in [
        (
            2,
            "sh: 1: cannot create ../out/log.txt: Permission denied",
            Sandbox,
        ),
        (0, "tee: ../out/log.txt: Permission denied", Sandbox),
        (1, "", Sandbox),
        (1, "error[E0308]: mismatched types", NotSandbox),
        (0, "done", NotSandbox),
    ] {
        let ungranted = vec![log.clone()];
        assert_judged(
            Facts {
                ungranted,
                ..run(status, output, &[])
            },
            verdict,
            &[],
        );
    }
}

#[test]
fn a_refused_listing_is_not_blamed_for_a_path_below_it() {
    let denials = [read("~/data"), read("~/data/a.csv")];
    let refusal = |path| format!("tool: /Users/ann/{path}: Operation not permitted");
    assert_judged(
        run(1, &refusal("data/a.csv"), &denials),
        Sandbox,
        &["~/data/a.csv"],
    );
    assert_judged(run(1, &refusal("data/"), &denials), Sandbox, &["~/data"]);
}

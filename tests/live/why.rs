//! `sbgen why` on real commands.

use std::fs::{self, Permissions};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;

use libtest_mimic::Trial;
use serde_json::{Value, json};

use crate::harness::{sbgen, sh, trials};
use crate::support::{Answer, Scratch};

pub fn trials() -> Vec<Trial> {
    trials! {
        "why":
        the_printed_fix_works,
        both_forms_and_learn_give_the_same_fix,
        a_childs_silent_denial_is_found,
        a_variable_comes_before_a_grant,
        a_template_comes_before_a_grant ["git"],
        protected_things_get_no_fix ["git"],
        a_key_among_sshs_settings_gets_no_fix,
        a_granted_file_must_be_made_first,
        a_shared_directory_is_made_and_not_granted,
        git_gets_its_whole_repository ["git"],
        a_hidden_interpreter_is_the_sandbox,
        a_script_that_cannot_start_gets_its_install_or_its_template,
        setuid_has_no_fix,
        a_denial_without_effect_is_harmless,
        ordinary_failures_are_not_the_sandbox,
        verify_clears_an_innocent_denial,
        verify_follows_one_denial_to_the_next,
        verify_drops_a_grant_that_is_not_needed,
        verify_looks_past_a_refusal_that_the_command_survives,
        nesting_is_named,
        a_hang_is_named,
        blocked_and_unreachable_hosts_differ ["curl"],
        a_local_port_is_named ["bash"],
        a_failed_login_names_the_withheld_variable,
        verify_clears_a_denial_beside_a_hidden_process ["pgrep"],
        the_report_is_complete,
    }
}

fn why(scratch: &Scratch, flags: &[&str], script: &str) -> Value {
    let args = [
        &["why", "--format", "json"],
        flags,
        &["--", "sh", "-c", script],
    ]
    .concat();
    let answer = Answer::of(&mut sbgen(scratch, &args));
    assert_eq!(answer.status, 0, "{answer:?}");
    answer.json()
}

/// Asserts the verdict, and that the cause or the fix has `words`.
#[track_caller]
fn assert_verdict(answer: &Value, verdict: &str, words: &str) {
    let said = ["cause", "fix"]
        .map(|field| answer[field].as_str().unwrap())
        .join(" ");
    assert!(
        answer["verdict"] == verdict && said.contains(words),
        "{answer:#}"
    );
}

/// The log of macOS omits denials, so there a failure without any clears no one.
const WITHOUT_DENIALS: &str = if cfg!(target_os = "macos") {
    "unknown"
} else {
    "not-sandbox"
};

fn the_printed_fix_works() {
    let scratch = Scratch::new();
    scratch.write("../my data/é.txt", "figures");
    let script = "cat '../my data/é.txt'";
    let answer = why(&scratch, &[], script);
    assert_verdict(&answer, "sandbox", "(deny default)");
    assert_eq!(
        (&answer["sandboxed"], &answer["exit_status"]),
        (&json!(true), &json!(1))
    );

    let remedy = &answer["remedies"][0];
    scratch.write("fix.toml", remedy["policy"].as_str().unwrap());
    for fix in [remedy["flags"].as_str().unwrap(), "--policy fix.toml"] {
        let mut command = sbgen(&scratch, &["run"]);
        command
            .args(shlex::split(fix).unwrap())
            .args(["--", "sh", "-c", script]);
        assert_eq!(Answer::of(&mut command).stdout, "figures", "{fix}");
    }
}

fn both_forms_and_learn_give_the_same_fix() {
    for (script, words) in [
        ("cat ~/data/in.txt", "--read"),
        ("cat ~/.gitconfig", "--read"),
        ("cp /dev/null ~/data/new.txt", "--write"),
        ("cp /dev/null ~/data/in.txt", "--write"),
        ("mkdir -p ~/.cache/acme/index", "--write"),
        ("cat ~/.ssh/id_decoy", "a credential"),
        ("cat ~/data/.env", "a credential"),
        ("cp /dev/null ~/.zshrc", "protected"),
    ] {
        let scratch = Scratch::new();
        for file in [
            "data/in.txt",
            "data/.env",
            ".gitconfig",
            ".cache/acme/old",
            ".ssh/id_decoy",
            ".zshrc",
        ] {
            scratch.write(format!("../{file}"), "decoy");
        }
        let by_command = why(&scratch, &[], script);
        let (error, fix) = (
            by_command["stderr"].as_str().unwrap(),
            by_command["fix"].as_str().unwrap(),
        );
        assert!(fix.contains(words), "{by_command:#}");
        let args = ["why", "--format", "json", "--error", error];
        let by_text = Answer::of(&mut sbgen(&scratch, &args)).json();
        assert_eq!(by_text["fix"], fix, "{script}: {error}");

        let learned = Answer::of(&mut sbgen(&scratch, &["learn", "--", "sh", "-c", script]));
        match by_command["remedies"][0]["policy"].as_str() {
            Some(policy) => assert_eq!(grants(&learned.stdout), grants(policy), "{script}"),
            None => assert!(
                learned.status == 1 && learned.stderr.contains(words),
                "{learned:?}"
            ),
        }
    }
}

/// The entries of a policy file, without their reasons.
fn grants(policy: &str) -> toml::Table {
    let mut policy: toml::Table = policy.parse().unwrap();
    let lists = policy
        .iter_mut()
        .filter_map(|(_, list)| list.as_array_mut());
    for entry in lists.flatten().filter_map(toml::Value::as_table_mut) {
        entry.remove("why");
    }
    policy
}

fn a_childs_silent_denial_is_found() {
    let scratch = Scratch::new();
    scratch.write("../.cache/other/file", "");
    scratch.write(
        "serve",
        "mkdir -p ~/.cache/acme && echo 1 > ~/.cache/acme/port",
    );
    let script =
        "sh serve 2>/dev/null & wait $! || { echo 'server failed to become healthy'; exit 1; }";
    let answer = why(&scratch, &["--verify"], script);
    assert_verdict(&answer, "sandbox", "--write");
    assert_eq!(answer["verified"], true, "{answer:#}");
}

fn a_variable_comes_before_a_grant() {
    let scratch = Scratch::new();
    scratch.write("../.acme/telemetry.json", "");
    let script = r#"[ -n "$DO_NOT_TRACK" ] || echo used >> ~/.acme/telemetry.json"#;
    let answer = why(&scratch, &["--verify"], script);
    assert_verdict(&answer, "sandbox", "Add `--env DO_NOT_TRACK=1`");
    assert_eq!(
        fs::read(scratch.home.join(".acme/telemetry.json")).unwrap(),
        b""
    );
}

fn a_template_comes_before_a_grant() {
    let scratch = Scratch::new();
    scratch.write("../.gitconfig", "[user]\nname = Decoy\n");
    let answer = why(&scratch, &["--verify"], "git config --global user.name");
    assert_verdict(&answer, "sandbox", "Add `--template git`");
}

fn protected_things_get_no_fix() {
    let scratch = Scratch::new();
    scratch.write("../.ssh/id_decoy", "decoy key");
    scratch.write("notes/private.txt", "decoy note");
    let made = std::process::Command::new("git")
        .args(["init", "-q"])
        .env_clear()
        .current_dir(&scratch.workspace)
        .status();
    assert!(made.unwrap().success());
    for (script, words) in [
        ("cat ~/.ssh/id_decoy", "credential"),
        ("cat ~/.ssh/id_decoy | cat", "status 0"),
        ("echo x > .git/hooks/pre-commit", "git-hooks"),
        ("cat notes/private.txt", "command line"),
    ] {
        let answer = why(&scratch, &["--verify", "--deny", "notes"], script);
        assert_verdict(&answer, "protected", words);
        assert_eq!(
            (&answer["remedies"], &answer["stdout"]),
            (&json!([]), &json!(""))
        );
    }
}

fn a_key_among_sshs_settings_gets_no_fix() {
    let scratch = Scratch::new();
    let read = |name: &str| {
        scratch.write(format!("../.ssh/config.d/{name}"), "decoy");
        why(&scratch, &[], &format!("cat ~/.ssh/config.d/{name}"))
    };
    assert_verdict(&read("work"), "sandbox", "--read");
    for name in ["id_rsa", "id_ed25519", "work.key", ".env"] {
        assert_verdict(&read(name), "protected", "credential");
    }
}

fn a_granted_file_must_be_made_first() {
    let scratch = Scratch::new();
    scratch.write("../out/other", "");
    let ask = || {
        why(
            &scratch,
            &["--write", "../out/log.txt"],
            "echo a > ../out/log.txt",
        )
    };
    // Seatbelt grants by name, whether or not the file is there.
    if cfg!(target_os = "linux") {
        let log = scratch.home.join("out/log.txt");
        assert_verdict(&ask(), "sandbox", &format!("`touch {}`", log.display()));
        scratch.write(log, "");
    }
    assert_verdict(&ask(), "not-sandbox", "succeeded");
}

fn a_shared_directory_is_made_and_not_granted() {
    let scratch = Scratch::new();
    let cache = scratch.home.join(".cache");
    let ask = |flags| why(&scratch, flags, "mkdir -p ~/.cache/foo/bar");
    let answer = ask(&[]);
    assert_verdict(
        &answer,
        "sandbox",
        &format!("`mkdir -p {}`", cache.display()),
    );
    assert!(
        !answer["fix"].as_str().unwrap().contains("--write"),
        "{answer:#}"
    );

    let inside = format!("--write {}/foo", cache.display());
    assert_verdict(&ask(&["--verify"]), "sandbox", &inside);

    let mut moved = sbgen(
        &scratch,
        &["why", "--verify", "mkdir", "-p", "../moved/foo"],
    );
    let answer = Answer::of(moved.env("XDG_CACHE_HOME", scratch.home.join("moved")));
    assert!(answer.stdout.contains("/moved/foo`"), "{answer:?}");
}

fn verify_looks_past_a_refusal_that_the_command_survives() {
    let scratch = Scratch::new();
    for name in [".ssh/id_decoy", ".ssh/known_hosts", ".acmerc", ".otherrc"] {
        scratch.write(format!("../{name}"), "");
    }
    let script = "cat ~/.ssh/id_decoy; cat ~/.otherrc 2> /dev/null; cat ~/.acmerc 2> /dev/null";
    assert_verdict(&why(&scratch, &[], script), "protected", "credential");
    let flags = format!("Add `--read {}/.acmerc`", scratch.home.display());
    assert_verdict(&why(&scratch, &["--verify"], script), "sandbox", &flags);

    let script = "cat ~/.ssh/known_hosts";
    let answer = why(&scratch, &["--verify"], script);
    assert_verdict(&answer, "sandbox", "known_hosts`. With that");
    let answer = why(&scratch, &["--deny", "~/.ssh"], script);
    assert_eq!(answer["verdict"], "protected");
}

fn git_gets_its_whole_repository() {
    let scratch = Scratch::new();
    let made = sh(&scratch, &["-ec", "git init -q; mkdir sub"]).status();
    assert!(made.unwrap().success());
    let args = [
        "why",
        "--format",
        "json",
        "--verify",
        "--template",
        "git",
        "--",
        "git",
        "status",
    ];
    let answer =
        Answer::of(sbgen(&scratch, &args).current_dir(scratch.workspace.join("sub"))).json();
    let fix = format!("Add `--workspace {}`.", scratch.workspace.display());
    assert_verdict(&answer, "sandbox", &fix);
    assert_eq!(answer["verified"], true, "{answer:#}");
}

fn a_hidden_interpreter_is_the_sandbox() {
    let scratch = Scratch::new();
    let interpreter = scratch.write("../tools/interpreter", "#!/bin/sh\n");
    let mut first_lines = vec![format!("#!/bin/sh {}\n", interpreter.display())];
    // On macOS a script cannot be named as an interpreter, and the profile lets a binary start
    // that it does not let be read.
    if cfg!(target_os = "linux") {
        first_lines.push(format!("#!{}\n", interpreter.display()));
    }
    for first_line in first_lines {
        for file in [&interpreter, &scratch.write("script", first_line)] {
            fs::set_permissions(file, Permissions::from_mode(0o755)).unwrap();
        }
        let answer = Answer::of(&mut sbgen(
            &scratch,
            &["why", "--format", "json", "--", "./script"],
        ));
        assert_verdict(&answer.json(), "sandbox", "--read");
    }
}

fn a_script_that_cannot_start_gets_its_install_or_its_template() {
    for (name, flag) in [("tool", "--read"), ("black", "--template python")] {
        let scratch = Scratch::new();
        let root = scratch.home.join("tools/one");
        scratch.write(root.join("lib/main.sh"), "echo it ran");
        let notes = scratch.write(root.join("notes"), "DECOY");
        let stub = format!("#!/bin/sh\n. '{}/lib/main.sh'\n", root.display());
        let script = scratch.write(root.join("bin").join(name), stub);
        fs::set_permissions(script, Permissions::from_mode(0o755)).unwrap();
        let path = format!("{}/bin:/usr/bin:/bin", root.display());
        let answer = |args: &[&str], script: &str| {
            let mut command = sbgen(&scratch, args);
            Answer::of(command.env("PATH", &path).args(["--", "sh", "-c", script]))
        };

        let diagnosis = answer(&["why", "--format", "json"], name).json();
        assert_verdict(&diagnosis, "sandbox", flag);
        let fix = diagnosis["remedies"][0]["policy"].as_str().unwrap();
        scratch.write("fix.toml", fix);
        let script = format!("{name}; cat '{}'", notes.display());
        let fixed = answer(&["run", "--policy", "fix.toml"], &script);
        assert_eq!(fixed.stdout, "it ran\n", "{fixed:?}");
    }
}

fn setuid_has_no_fix() {
    let scratch = Scratch::new();
    let program = scratch.write("elevated", "#!/bin/sh\nexit 1\n");
    fs::set_permissions(program, Permissions::from_mode(0o4755)).unwrap();
    let answer = Answer::of(&mut sbgen(
        &scratch,
        &["why", "--format", "json", "--", "./elevated"],
    ));
    assert_verdict(&answer.json(), "no-fix", "setuid");
}

fn a_denial_without_effect_is_harmless() {
    let scratch = Scratch::new();
    scratch.write("../.acmerc", "");
    assert_verdict(
        &why(&scratch, &[], "cat ~/.acmerc 2>/dev/null; echo done"),
        "harmless",
        ".acmerc",
    );
}

fn ordinary_failures_are_not_the_sandbox() {
    let scratch = Scratch::new();
    assert_verdict(&why(&scratch, &[], "true"), "not-sandbox", "succeeded");
    assert_verdict(&why(&scratch, &[], "exit 3"), WITHOUT_DENIALS, "status 3");
    assert_verdict(
        &why(&scratch, &[], "cat .env.local"),
        "not-sandbox",
        "does not exist",
    );
    assert_verdict(
        &why(&scratch, &[], "echo 'a: Operation not permitted'; exit 1"),
        WITHOUT_DENIALS,
        "status 1",
    );
    scratch.write("plain", "");
    for (program, words) in [
        ("no-such-tool", "not found"),
        ("./plain", "not an executable"),
    ] {
        let answer = Answer::of(&mut sbgen(
            &scratch,
            &["why", "--format", "json", "--", program],
        ));
        assert_verdict(&answer.json(), "not-sandbox", words);
    }
}

fn verify_clears_an_innocent_denial() {
    let scratch = Scratch::new();
    scratch.write("../.acmerc", "");
    scratch.write(
        "check",
        "cat ~/.acmerc 2>/dev/null; echo '2 checks failed'; exit 1",
    );
    assert_verdict(&why(&scratch, &[], "sh check"), "unknown", "--verify");
    let answer = why(&scratch, &["--verify"], "sh check");
    assert_eq!(
        (&answer["verdict"], &answer["verified"]),
        (&json!(WITHOUT_DENIALS), &json!(false))
    );
}

fn verify_follows_one_denial_to_the_next() {
    let scratch = Scratch::new();
    scratch.write("../one/a.txt", "");
    scratch.write("../two/b.txt", "");
    let script = "cat ../one/a.txt && cat ../two/b.txt";
    let answer = why(&scratch, &["--verify"], script);
    assert_verdict(
        &answer,
        "sandbox",
        "b.txt`. With that, the command succeeded",
    );

    scratch.write("../.ssh/id_decoy", "");
    let answer = why(
        &scratch,
        &["--verify"],
        "cat ../one/a.txt && cat ~/.ssh/id_decoy",
    );
    assert_verdict(&answer, "sandbox", "is not enough");
    assert_eq!(answer["verified"], false);
}

fn verify_drops_a_grant_that_is_not_needed() {
    let scratch = Scratch::new();
    scratch.write("../one/a.txt", "");
    scratch.write("../two/b.txt", "");
    let script = "cat ../one/a.txt 2> $TMPDIR/error || tried=$(cat $TMPDIR/error); cat ../two/b.txt || { echo $tried; exit 1; }";
    let answer = why(&scratch, &["--verify"], script);
    let flags = format!("--read {}/two/b.txt", scratch.home.display());
    assert_eq!(
        (&answer["remedies"][0]["flags"], &answer["verified"]),
        (&json!(flags), &json!(true))
    );
}

fn a_hang_is_named() {
    let answer = why(&Scratch::new(), &["--timeout", "1"], "sleep 600");
    assert_verdict(&answer, "unknown", "hung");
    assert_eq!(
        (&answer["hung"], &answer["exit_status"]),
        (&json!(true), &Value::Null)
    );
}

fn blocked_and_unreachable_hosts_differ() {
    let scratch = Scratch::new();
    // The proxy refuses an unlisted name without looking it up.
    let blocked = why(
        &scratch,
        &["--template", "curl"],
        "curl -fsS http://blocked.invalid/",
    );
    assert_verdict(&blocked, "sandbox", "--domain blocked.invalid");

    let closed = TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .to_string();
    let script = format!("curl -fsS --noproxy '' http://{closed}/");
    let unreachable = why(
        &scratch,
        &["--template", "curl", "--domain", &closed],
        &script,
    );
    assert_verdict(&unreachable, "not-sandbox", "unreachable");
}

fn a_local_port_is_named() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = server.local_addr().unwrap().port();
    let answer = why(
        &Scratch::new(),
        &["--verify"],
        &format!("bash -c 'exec 3<>/dev/tcp/127.0.0.1/{port}'"),
    );
    assert_verdict(&answer, "sandbox", &format!("Add `--connect {port}`"));
}

fn a_failed_login_names_the_withheld_variable() {
    let scratch = Scratch::new();
    let script = "env | grep -q ^SHOP_ || { echo 401 Unauthorized; exit 1; }";
    let mut command = sbgen(
        &scratch,
        &["why", "--format", "json", "--", "sh", "-c", script],
    );
    let answer = Answer::of(command.env("SHOP_API_TOKEN", "decoy"));
    assert_verdict(&answer.json(), "unknown", "SHOP_API_TOKEN");
}

fn verify_clears_a_denial_beside_a_hidden_process() {
    let scratch = Scratch::new();
    scratch.write("../.toolrc", "");
    let script = "cat ~/.toolrc >/dev/null 2>&1; pgrep -x no-such-name 2>/dev/null";
    let answer = why(&scratch, &["--verify"], script);
    assert_verdict(&answer, "unknown", "Granting what was denied does not help");
}

fn the_report_is_complete() {
    let scratch = Scratch::new();
    let file = scratch.write(scratch.home.join("a.txt"), "");
    scratch.write("policy.toml", "format = 1\n");
    let args = [
        "why",
        "--format",
        "markdown",
        "--policy",
        "policy.toml",
        "--",
        "cat",
        "../a.txt",
    ];
    let report = Answer::of(&mut sbgen(&scratch, &args)).stdout;
    let fix = format!("`--read {}`", file.display());
    let parts = [
        "```sh\ncat ../a.txt\n```",
        "cat: ../a.txt: ",
        "TMPDIR: /",
        "Sandboxed: yes",
        "sha256",
        "was changed",
        "| canary | ok |",
        &fix,
        "## Impact",
    ];
    for part in parts {
        assert!(report.contains(part), "no {part:?} in:\n{report}");
    }
}

fn nesting_is_named() {
    let scratch = Scratch::new();
    let inner = crate::support::binary().display().to_string();
    let inside = |args: &[&str]| {
        let mut command = sbgen(&scratch, &["run", "--", &inner]);
        command.env("SBGEN_CLAUDE_MANAGED_DIR", scratch.home.join("managed"));
        Answer::of(command.args(args))
    };
    let answer = inside(&["why", "--format", "json", "--", "true"]);
    assert_verdict(&answer.json(), "no-fix", "do not nest");
    let answer = inside(&["doctor"]);
    assert!(
        answer.status == 1 && answer.stdout.contains("do not nest"),
        "{answer:?}"
    );
}

//! `sbgen lint` on Claude Code's and sandbox-runtime's settings.

use serde_json::{Value, json};

use crate::support::Scratch;

const PROJECT: &str = ".claude/settings.json";
const LOCAL: &str = ".claude/settings.local.json";
const USER: &str = "../.claude/settings.json";

/// The findings in `text` that are more than notes. The exit status must agree with them.
pub fn lint(file: &str, text: impl ToString) -> Vec<Value> {
    let scratch = Scratch::new();
    scratch.write(file, text.to_string());
    let answer = scratch.sbgen(&["lint", "--format", "json", file]);
    let mut findings = answer.json()["findings"].as_array().unwrap().clone();
    findings.retain(|finding| finding["severity"] != "note");
    assert_eq!(answer.status, i32::from(!findings.is_empty()), "{answer:?}");
    findings
}

#[track_caller]
fn assert_finds(file: &str, text: impl ToString, code: &str, words: &str) {
    let findings = lint(file, text);
    let [finding] = &findings[..] else {
        panic!("expected one {code}: {findings:#?}");
    };
    let said = ["location", "message", "fix"]
        .map(|field| finding[field].as_str().unwrap())
        .join(" ");
    assert!(
        finding["code"] == code && said.contains(words),
        "expected {code} with {words:?}: {finding:#}"
    );
}

/// Settings whose sandbox is on, with the JSON members `inside` it.
fn sandbox(inside: &str) -> String {
    format!(r#"{{"sandbox": {{"enabled": true, {inside}}}}}"#)
}

#[test]
fn an_ordinary_file_raises_nothing_however_it_was_saved() {
    let settings = json!({
        "$schema": "https://example.com/settings.json",
        "model": "opus",
        "env": {"NODE_ENV": "test"},
        "enabledPlugins": {"lint@team.example": true},
        "hooks": {
            "PreToolUse": [{"matcher": "Edit|Write", "hooks": [{"type": "command", "command": "guard"}]}],
            "PostToolUse": [{"matcher": "Bash", "hooks": [{"type": "command", "command": "log"}]}],
        },
        "permissions": {
            "allow": ["Bash(npm test:*)", "Edit(/src/**)", "WebFetch(domain:docs.example.com)", "Write"],
            "deny": ["Read(./.env)", "Read(//etc/shadow)", "Edit(.env)", "Write(.env)"],
            "additionalDirectories": ["../docs"],
        },
        "sandbox": {
            "enabled": true,
            "allowUnsandboxedCommands": false,
            "excludedCommands": ["docker *", "git fetch", "git fetch *", "gh:*"],
            "filesystem": {"allowWrite": ["~/.cache/gh", "/tmp/build", "./out/"], "denyRead": ["~/.aws", "**/*.pem"]},
            "network": {"allowedDomains": ["*.example.com", "example.com:8443", "[::1]"], "httpProxyPort": null},
            "credentials": {"files": [{"path": "~/.netrc", "mode": "deny"}]},
        },
    });
    let text = format!("{settings:#}");
    for text in [
        &text,
        &format!("\u{feff}{}\r\n", text.replace('\n', "\r\n")),
        "{}",
        "",
    ] {
        assert_eq!(lint(PROJECT, text), [] as [Value; 0]);
    }
}

#[test]
fn a_dropped_key_is_shown_its_place() {
    let domains = r#"{"sandbox": {"network": {"allowedDomains": ["a.example"]}}}"#;
    for (inside, code, words) in [
        (
            r#""allowedDomains": ["a.example"]"#,
            "misplaced-key",
            domains,
        ),
        (
            r#""network.allowedDomains": ["a.example"]"#,
            "dotted-key",
            domains,
        ),
        (
            r#""network": {"allowedHosts": ["a.example"]}"#,
            "invented-key",
            domains,
        ),
        (
            r#""network": {"allowedDomains": "a.example"}"#,
            "wrong-type",
            domains,
        ),
        (
            r#""network": {"alowedDomains": []}"#,
            "unknown-key",
            "sandbox.network.allowedDomains",
        ),
        (r#""allowPty": true"#, "unknown-key", "sandbox-runtime"),
        (
            r#""network": {}, "network": {}"#,
            "duplicate-key",
            "sandbox.network",
        ),
    ] {
        assert_finds(PROJECT, sandbox(inside), code, words);
    }
    for (text, code, words) in [
        (
            r#"{"permissions": {"excludedCommands": []}}"#,
            "misplaced-key",
            "sandbox.excludedCommands",
        ),
        (
            r#"{"permissions": {"sandbox": {}}}"#,
            "misplaced-key",
            "belongs at sandbox",
        ),
        (
            r#"{"sandbox.enabled": true}"#,
            "dotted-key",
            r#"{"sandbox": {"enabled": true}}"#,
        ),
        (
            r#"{"sandbox": true}"#,
            "wrong-type",
            r#"{"sandbox": {"enabled": true}}"#,
        ),
    ] {
        assert_finds(PROJECT, text, code, words);
    }
}

#[test]
fn the_files_place_decides_which_keys_count() {
    let strict = sandbox(r#""network": {"strictAllowlist": true}"#);
    assert_finds(PROJECT, &strict, "wrong-scope", "project settings");
    assert_finds(LOCAL, &strict, "wrong-scope", "~/.claude/settings.json");
    assert!(lint(USER, &strict).is_empty());

    let locked = sandbox(r#""network": {"allowManagedDomainsOnly": true}"#);
    assert_finds(USER, &locked, "wrong-scope", "managed");
    assert!(lint("managed-settings.json", &locked).is_empty());
}

#[test]
fn a_block_must_be_enabled_by_one_of_the_projects_files() {
    let block = r#"{"sandbox": {"excludedCommands": ["gh *"]}}"#;
    assert_finds(PROJECT, block, "sandbox-not-enabled", "sandbox.enabled");
    assert_finds(
        PROJECT,
        r#"{"sandbox": {"enabled": false}}"#,
        "sandbox-turned-off",
        "overrides",
    );

    let scratch = Scratch::new();
    scratch.write(PROJECT, block);
    scratch.write(LOCAL, r#"{"sandbox": {"enabled": true}}"#);
    assert_eq!(scratch.sbgen(&["lint", PROJECT]).status, 0);
}

#[test]
fn paths_are_read_in_their_own_dialect() {
    let write = |path: &str| sandbox(&format!(r#""filesystem": {{"allowWrite": ["{path}"]}}"#));
    assert_finds(PROJECT, write("/dist"), "path-dialect", r#""./dist""#);
    assert_finds(USER, write("./dist"), "path-dialect", "~/.claude");
    assert_finds(PROJECT, write("$HOME/out"), "path-syntax", "~/");
    assert_finds(
        PROJECT,
        write(".git/hooks"),
        "grant-without-effect",
        "protected",
    );

    let deny = |rule: &str| json!({"permissions": {"deny": [rule]}});
    assert_finds(
        PROJECT,
        deny("Read(/Users/ann/.aws/**)"),
        "path-dialect",
        "Read(//Users/ann/.aws/**)",
    );
    assert_finds(PROJECT, deny("Write(.env)"), "rule-unused", "Edit(.env)");
}

#[test]
fn entries_that_do_nothing_or_too_much_are_named() {
    for (inside, code, words) in [
        (
            r#""network": {"allowedDomains": ["https://a.example/v1"]}"#,
            "malformed-domain",
            "`a.example`",
        ),
        (
            r#""network": {"allowedDomains": ["*.com"]}"#,
            "malformed-domain",
            "too wide",
        ),
        (
            r#""network": {"allowUnixSockets": ["/tmp/app-*.sock"]}"#,
            "path-syntax",
            "directory",
        ),
        (
            r#""network": {"allowUnixSockets": ["/var/run/docker.sock"]}"#,
            "leads-out",
            "container",
        ),
        (
            r#""network": {"allowMachLookup": ["com.apple.*"]}"#,
            "leads-out",
            "Launch Services",
        ),
        (
            r#""filesystem": {"allowWrite": ["/Users/ann/.local/bin/"]}"#,
            "leads-out",
            "next command",
        ),
        (
            r#""excludedCommands": ["docker"]"#,
            "exclusion-is-exact",
            r#""docker *""#,
        ),
        (
            r#""excludedCommands": ["Bash(gh *)"]"#,
            "exclusion-never-matches",
            r#"write "gh *""#,
        ),
        (
            r#""excludedCommands": ["sudo *"]"#,
            "exclusion-never-matches",
            "2.1.285",
        ),
        (r#""excludedCommands": ["bash *"]"#, "leads-out", "any code"),
        (r#""excludedCommands": [" make * "]"#, "leads-out", "build"),
        (
            r#""excludedCommands": ["./gradlew test:*"]"#,
            "leads-out",
            "build scripts",
        ),
        (
            r#""filesystem": {"allowWrite": ["~/.rustup"]}"#,
            "leads-out",
            "toolchain",
        ),
        (
            r#""filesystem": {"allow": ["~/.gradle"]}"#,
            "leads-out",
            "build tools",
        ),
        (
            r#""filesystem": {"denyRead": ["~"], "allowRead": ["~/.ssh/id_rsa", "~/.ssh/known_hosts"]}"#,
            "store-reopened",
            "id_rsa",
        ),
        (
            r#""credentials": {"envVars": [{"name": "TOKEN", "mode": "deny"}]}"#,
            "credential-unprotected",
            "TOKEN",
        ),
        (
            r#""credentials": {"files": [{"path": "**/.env", "mode": "deny"}]}"#,
            "credential-unprotected",
            "**/",
        ),
        (
            r#""credentials": {"files": [{"path": "~/.netrc", "mode": "mask"}]}"#,
            "wrong-scope",
            "not masked",
        ),
    ] {
        assert_finds(PROJECT, sandbox(inside), code, words);
    }
}

#[test]
fn notes_of_one_kind_are_one_finding() {
    let scratch = Scratch::new();
    scratch.write(
        PROJECT,
        sandbox(r#""filesystem": {"denyWrite": ["*.a", "*.b", "*.c"]}"#),
    );
    let findings = scratch.sbgen(&["lint", "--format", "json", PROJECT]).json()["findings"].take();
    assert_eq!(findings.as_array().unwrap().len(), 1);
    assert!(findings[0]["message"].as_str().unwrap().contains("2 more"));
}

#[test]
fn a_bash_hook_needs_both_forms_of_an_exclusion() {
    let with = |excluded: &[&str]| {
        json!({
            "hooks": {"PreToolUse": [{"matcher": "Bash", "hooks": [{"type": "command", "command": "wrap"}]}]},
            "sandbox": {"enabled": true, "excludedCommands": excluded},
        })
    };
    assert_finds(PROJECT, with(&["gh *"]), "hook-may-rewrite", "WRAPPER gh *");
    assert!(lint(PROJECT, with(&["gh *", "wrap gh *"])).is_empty());
    assert!(lint(PROJECT, with(&[])).is_empty());
}

#[test]
fn a_command_is_held_against_the_exclusions() {
    let scratch = Scratch::new();
    scratch.write(PROJECT, sandbox(r#""excludedCommands": ["git fetch *"]"#));
    for (command, code) in [
        ("git fetch origin", "command-excluded"),
        ("git -C x fetch", "command-sandboxed"),
    ] {
        let answer = scratch.sbgen(&["lint", "--format", "json", "--command", command, PROJECT]);
        assert_eq!(
            (answer.status, &answer.json()["findings"][0]["code"]),
            (0, &json!(code))
        );
    }
}

#[test]
fn sandbox_runtimes_file_has_its_own_schema() {
    let mut settings = json!({
        "network": {"allowedDomains": [], "deniedDomains": ["*"]},
        "filesystem": {"denyRead": [{"path": "a[1]", "literal": true}], "allowWrite": ["."], "denyWrite": []},
        "allowPty": true,
    });
    assert!(lint("srt.json", &settings).is_empty());
    settings["network"] = json!({"allowedDomains": []});
    assert_finds(
        ".srt-settings.json",
        &settings,
        "missing-key",
        "network.deniedDomains",
    );
}

#[test]
fn broken_json_is_pointed_at() {
    let scratch = Scratch::new();
    scratch.write(PROJECT, "{\n  \"sandbox\": {\"é\": true,}\n}");
    scratch
        .sbgen(&["lint", PROJECT])
        .assert_error(2, &["trailing comma", "settings.json:2:25"]);
}

#[test]
fn exclusions_past_the_limit_are_refused() {
    let settings = |count| {
        let entries = Value::from_iter((0..count).map(|n| format!("tool{n} *")));
        sandbox(&format!(r#""excludedCommands": {entries}"#))
    };
    assert!(lint(PROJECT, settings(1000)).is_empty());
    let scratch = Scratch::new();
    scratch.write(PROJECT, settings(1001));
    (scratch.sbgen(&["lint", PROJECT])).assert_error(2, &["limit of 1000 entries"]);
}

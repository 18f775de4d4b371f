//! `--auto`, `trust` and the policy keys that go with them.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use sbgen::Os;
use serde_json::Value;

use super::Rendered;
use crate::support::{Answer, Scratch};

fn repository() -> Scratch {
    let scratch = Scratch::new();
    scratch.write(".git/HEAD", "");
    scratch
}

fn home(scratch: &Scratch, path: &str) -> [String; 1] {
    [scratch.home.join(path).display().to_string()]
}

fn auto_in(scratch: &Scratch, folder: &str) -> Rendered {
    let mut command = scratch.command(&["render", "--auto", "--os", &Os::HOST.to_string()]);
    Rendered::of(
        Answer::of(command.current_dir(scratch.workspace.join(folder))),
        Os::HOST,
    )
}

/// The templates in use for `command`, with these programs installed.
fn chosen(scratch: &Scratch, programs: &[&str], command: &[&str]) -> Vec<Value> {
    for program in programs {
        let file = scratch.write(scratch.home.join("bin").join(program), "");
        fs::set_permissions(file, PermissionsExt::from_mode(0o755)).unwrap();
    }
    let mut sbgen =
        scratch.command(&[&["templates", "--auto", "--format", "json"], command].concat());
    let mut report = Answer::of(sbgen.env("PATH", scratch.home.join("bin"))).json();
    let listed = report["templates"].as_array_mut().unwrap().drain(..);
    listed
        .filter(|one| one["used"] == true)
        .map(|one| one["name"].clone())
        .collect()
}

#[test]
fn templates_come_from_the_command_and_from_the_files_of_installed_tools() {
    let scratch = repository();
    for file in [
        "services/api/go.mod",
        "Cargo.toml",
        "node_modules/a/package.json",
        "gh",
        "CLAUDE.md",
    ] {
        scratch.write(file, "");
    }
    assert_eq!(
        chosen(&scratch, &["git", "go", "node", "gh", "claude"], &[]),
        ["git", "go", "utilities"]
    );
    assert_eq!(
        chosen(&scratch, &[], &["claude"]),
        ["claude-code", "git", "go", "utilities"]
    );

    symlink(
        scratch.home.join("bin/go"),
        scratch.workspace.join("claude"),
    )
    .unwrap();
    assert_eq!(
        chosen(&scratch, &[], &["./claude"]),
        ["git", "go", "utilities"]
    );
}

#[test]
fn a_tool_that_the_project_brings_with_it_needs_only_its_runtime() {
    for (file, program, template) in [
        ("build.gradle", "java", "gradle"),
        ("pom.xml", "java", "maven"),
        ("playwright.config.ts", "node", "chromium"),
        ("environment.yml", "micromamba", "conda"),
    ] {
        let scratch = repository();
        scratch.write(file, "");
        let is_chosen = |programs| chosen(&scratch, programs, &[]).contains(&template.into());
        assert!(!is_chosen(&[]), "{template}");
        assert!(is_chosen(&[program]), "{template}");
    }
}

#[test]
fn the_workspace_is_the_repository_and_never_the_home() {
    let scratch = repository();
    scratch.write("a/b/file", "");
    auto_in(&scratch, "a/b").allows("file-write-data", &home(&scratch, "project/top"));

    fs::rename(scratch.workspace.join(".git"), scratch.home.join(".git")).unwrap();
    auto_in(&scratch, "a/b").denies("file-read-data", &home(&scratch, "project/top"));
}

#[test]
fn the_users_policy_applies_only_under_auto_and_no_run_can_write_a_policy() {
    let scratch = repository();
    scratch.write("../.config/sbgen/policy.toml", "read = ['~/notes']");
    auto_in(&scratch, "").allows("file-read-data", &home(&scratch, "notes/a"));
    Rendered::for_host(&scratch, &[]).denies("file-read-data", &home(&scratch, "notes/a"));

    let broad = Rendered::for_host(&scratch, &["--write", "~"]);
    for file in [
        "project/sbgen.toml",
        ".config/sbgen/policy.toml",
        ".local/state/sbgen/a",
    ] {
        broad.denies("file-write-data", &home(&scratch, file));
    }
    let named = scratch.sbgen(&["render", "--write", "~/.local/state/sbgen/workspaces"]);
    named.assert_error(2, &["own state"]);
}

#[test]
fn trust_is_for_one_content_in_one_workspace() {
    let mut scratch = repository();
    let policy = "deny = ['.env']\nextends = ['./base.toml']";
    scratch.write("sbgen.toml", policy);
    scratch.write("base.toml", "deny = ['keys']\n\nread = ['~/sdk']");
    let (sdk, secrets) = (
        home(&scratch, "sdk/a"),
        [
            home(&scratch, "project/.env"),
            home(&scratch, "project/keys"),
        ],
    );
    let is_trusted = |scratch: &Scratch| {
        let profile = auto_in(scratch, "");
        let is_open = profile.verdict("file-read-data", &sdk[0]) == sbgen::Verdict::Allow;
        assert_eq!(
            profile.warnings.contains("base.toml:3:1"),
            !is_open,
            "{}",
            profile.warnings
        );
        is_open
    };
    assert!(!is_trusted(&scratch));
    auto_in(&scratch, "").denies("file-read-data", secrets.as_flattened());

    scratch.sbgen(&["trust"]).assert_error(2, &["--yes"]);
    assert!(!is_trusted(&scratch));
    assert!(scratch.sbgen(&["trust", "--yes"]).stdout.contains("/sdk"));
    assert!(is_trusted(&scratch));
    scratch.sbgen(&["trust", "--revoke"]);
    assert!(!is_trusted(&scratch));

    scratch.sbgen(&["trust", "--yes"]);
    scratch.write("base.toml", "deny = ['keys']\n\nread = ['~/sdk', '~/more']");
    assert!(!is_trusted(&scratch));

    scratch.sbgen(&["trust", "--yes"]);
    let copy = scratch.home.join("copy");
    fs::rename(&scratch.workspace, &copy).unwrap();
    scratch.workspace = copy;
    assert!(!is_trusted(&scratch));
}

#[test]
fn a_projects_denies_hold_in_a_repository_inside_it() {
    let scratch = repository();
    scratch.write("sbgen.toml", "deny = ['inner/keys']");
    scratch.write("inner/.git/HEAD", "");
    auto_in(&scratch, "inner").denies("file-read-data", &home(&scratch, "project/inner/keys/a"));
}

#[test]
fn a_bad_policy_names_its_line_and_nothing_starts() {
    for (text, words) in [
        ("\nraed = []", ["sbgen.toml:2:1", "read"]),
        ("extends = ['./sbgen.toml']", ["sbgen.toml:1:12", "cycle"]),
        ("extends = ['none.toml']", ["sbgen.toml:1:12", "no file"]),
        ("extends = ['/dev/null']", ["sbgen.toml:1:12", "no file"]),
    ] {
        let scratch = repository();
        scratch.write("sbgen.toml", text);
        scratch
            .sbgen(&["run", "--auto", "touch", "ran"])
            .assert_error(125, &words);
        assert!(!scratch.workspace.join("ran").exists());
    }
}

#[test]
fn a_deny_can_have_exceptions_and_one_path_can_be_unprotected() {
    let scratch = Scratch::new();
    scratch.write(
        "p.toml",
        "format = 2\ndeny = [{ path = '.', glob = '**/.env*', except = ['**/.env.example'] }]",
    );
    let app = |path: &str| [format!("/Users/me/app/{path}")];
    let flags = [
        "--policy",
        "p.toml",
        "--unprotect",
        "/Users/me/app/.envrc",
        "--unprotect",
        "/Users/me/app/.vscode/settings.json",
    ];
    let profile = Rendered::for_mac_in(&scratch, &flags);
    profile.allows(
        "file-write-data",
        &[app("a/.env.example"), app(".vscode/settings.json")].concat(),
    );
    profile.denies(
        "file-write-data",
        &[
            app("a/.env.local"),
            app(".vscode/tasks.json"),
            app(".envrc"),
        ]
        .concat(),
    );

    let lifted = Rendered::for_mac(&[
        "--unprotect",
        "/Users/me/app/.envrc",
        "--unprotect",
        "/Users/me/app/a",
    ]);
    lifted.allows("file-write-data", &app(".envrc"));
    lifted.denies("file-write-data", &app(".zshrc"));
    assert!(lifted.warnings.contains("not a protected path"));
}

#[test]
fn flags_take_lists_and_ranges() {
    let profile = Rendered::for_mac(&["-t", "git,node", "--connect", "3000-3002,8080"]);
    profile.allows(
        "file-read-data",
        &["/Users/me/.gitconfig", "/Users/me/.npm/a"],
    );
    profile.allows(
        "network-outbound",
        &["tcp:127.0.0.1:3002", "tcp:127.0.0.1:8080"],
    );
    profile.denies("network-outbound", &["tcp:127.0.0.1:3003"]);
    for range in ["9-1", "1-9999", "0-1"] {
        Scratch::new()
            .sbgen(&["render", "--listen", range])
            .assert_error(2, &["range"]);
    }
}

#[test]
fn saved_hosts_yield_to_a_mode_in_any_section_that_applies() {
    let scratch = repository();
    assert_eq!(
        scratch.sbgen(&["allow", "--save", "saved.example"]).status,
        0
    );
    assert!(auto_in(&scratch, ".").text.contains("saved.example"));
    for section in [&Os::HOST.to_string(), "auto"] {
        scratch.write("sbgen.toml", format!("{section}.network.mode = 'none'"));
        assert!(
            !auto_in(&scratch, ".").text.contains("saved.example"),
            "{section}"
        );
    }
}

#[test]
fn a_symlink_to_an_unprotected_path_cannot_be_replaced() {
    let scratch = Scratch::new();
    let script = scratch.write("scripts/env.sh", "");
    let link = scratch.workspace.join(".envrc");
    std::os::unix::fs::symlink(&script, &link).unwrap();
    let allows = |operation, path: &std::path::Path| {
        let path = path.to_str().unwrap();
        let answer = scratch.sbgen(&["check", "--unprotect", "./.envrc", operation, path]);
        assert!(answer.status < 2, "{answer:?}");
        answer.status == 0
    };
    assert!(allows("write", &script));
    assert!(!allows("file-write-unlink", &link));
}

//! `sbgen measure --mine`, in a home that the test sets up.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use libtest_mimic::Trial;
use serde_json::{Value, json};

use crate::harness::{sbgen, trials};
use crate::support::{Answer, Scratch};

pub fn trials() -> Vec<Trial> {
    trials! {
        "own_setup":
        every_tool_passes_and_nothing_changes ["claude", "pi", "npm", "go", "uv", "cargo", "gh"],
        each_failure_has_a_fix_that_works ["git", "bash", "go"],
        a_probe_cannot_write_what_the_policy_grants,
        a_private_registry_is_named_without_its_password ["python3"],
    }
}

fn measure(scratch: &Scratch, flags: &[&str]) -> (BTreeMap<String, Value>, Answer) {
    let answer = Answer::of(sbgen(scratch, &["measure", "--mine", "--format=json"]).args(flags));
    let tools: Vec<Value> = serde_json::from_value(answer.json()["tools"].take()).unwrap();
    let named = tools
        .into_iter()
        .map(|tool| (tool["name"].as_str().unwrap().to_owned(), tool));
    (named.collect(), answer)
}

/// Each path below `folder`, with the time at which it last changed in any way.
fn stamps(folder: &Path) -> Vec<(PathBuf, i64, i64)> {
    let found = folder.symlink_metadata().unwrap();
    let children = fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flat_map(|child| stamps(&child.unwrap().path()));
    children
        .chain([(folder.to_owned(), found.ctime(), found.ctime_nsec())])
        .collect()
}

fn every_tool_passes_and_nothing_changes() {
    let scratch = Scratch::new();
    for (name, text) in [
        (
            ".gitconfig",
            "[user]\nname = me\nemail = me@example.invalid",
        ),
        (".npmrc", "//a.test/:_authToken=DECOY"),
        (".cargo/config.toml", "registry.token = 'DECOY'"),
        (".claude/settings.json", "{}"),
        (".claude.json", "{}"),
        (".zshrc", ""),
    ] {
        scratch.write(scratch.home.join(name), text);
    }
    let before = stamps(&scratch.home);

    let (tools, answer) = measure(&scratch, &[]);

    assert_eq!(
        (answer.status, &tools["claude"]["status"]),
        (0, &json!("pass")),
        "{}",
        answer.stdout
    );
    assert_eq!(stamps(&scratch.home), before);
}

fn each_failure_has_a_fix_that_works() {
    let scratch = Scratch::new();
    scratch.write("../.gitconfig", "[core]\nhooksPath = ~/hooks");
    let hook = scratch.write("../hooks/pre-commit", "#!/bin/sh\n. ~/work/lint");
    fs::set_permissions(hook, PermissionsExt::from_mode(0o755)).unwrap();
    scratch.write("../.bash_profile", ". ~/work/aliases\n. ~/.keys");
    scratch.write("../.keys", "export KEY=DECOY");
    scratch.write("../work/lint", ":");
    scratch.write("../work/aliases", "alias a=b");
    let flags = [
        "--tool=git",
        "--tool=bash",
        "--tool=go",
        "--template=git",
        "--template=bash",
    ];

    let (tools, answer) = measure(&scratch, &flags);

    assert_eq!(answer.status, 1);
    let read = |name| format!("--read {}/work/{name}", scratch.home.display());
    let fixes = [
        ("git", read("lint")),
        ("bash", read("aliases")),
        ("go", "--template go".to_owned()),
    ];
    for (tool, fix) in &fixes {
        let said = tools[*tool]["fix"].as_str().unwrap_or_default();
        assert!(
            said.starts_with(&format!("Add `{fix}`.")),
            "{:#}",
            tools[*tool]
        );
    }
    let fixed = Vec::from_iter(
        flags
            .into_iter()
            .chain(fixes.iter().flat_map(|(_, fix)| fix.split(' '))),
    );
    let (_, answer) = measure(&scratch, &fixed);
    assert_eq!(answer.status, 0, "{}", answer.stdout);
}

/// Neither in the sandboxed run, nor in the control run, nor while a fix is looked for.
fn a_probe_cannot_write_what_the_policy_grants() {
    let scratch = Scratch::new();
    let note = scratch.write("../notes/a", "mine");
    scratch.write(
        "probes.toml",
        "[[probe]]\nname = 'sh'\nscript = 'mkdir ~/.cache || :; echo changed >~/notes/a'",
    );
    let (tools, _) = measure(
        &scratch,
        &["--probes=probes.toml", "--tool=sh", "--write=~/notes"],
    );
    assert_eq!(tools["sh"]["status"], "broken");
    assert_eq!(fs::read_to_string(note).unwrap(), "mine");
    assert!(!scratch.home.join(".cache").exists());
}

fn a_private_registry_is_named_without_its_password() {
    let scratch = Scratch::new();
    scratch.write(
        "../.config/pip/pip.conf",
        "[global]\nindex-url = https://me:DECOY@index.invalid:8443/simple",
    );
    let (tools, answer) = measure(&scratch, &["--tool=python3"]);
    assert_eq!(
        tools["python3"]["fix"],
        "To reach its registry, add `--domain index.invalid:8443`."
    );
    assert!(!answer.stdout.contains("DECOY"));
}

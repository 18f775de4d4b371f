//! Daily work under `--auto`.

use std::fs;

use libtest_mimic::Trial;

use crate::harness::{sbgen, sh, trials};
use crate::support::{Answer, Scratch};

pub fn trials() -> Vec<Trial> {
    trials! {
        "auto":
        builds_use_private_caches_that_last ["git", "go", "npm", "cargo", "cc", "uv", "pnpm", "bun"],
        init_proposes_the_users_registries_and_not_the_clones ["git", "npm", "python3", "cargo"],
        a_warning_is_given_once_and_verbose_fits_a_screen ["git"],
        a_failure_names_the_template_that_would_mend_it ["git"],
        an_exception_to_a_deny_is_readable,
    }
}

fn run(scratch: &Scratch, args: &[&str]) -> Answer {
    Answer::of(&mut sbgen(scratch, args))
}

fn repository() -> Scratch {
    let scratch = Scratch::new();
    scratch.write(
        "../.gitconfig",
        "[user]\nname = a\nemail = a@example.invalid\n",
    );
    assert!(
        sh(&scratch, &["-c", "git init -q"])
            .status()
            .unwrap()
            .success()
    );
    scratch
}

fn builds_use_private_caches_that_last() {
    let scratch = repository();
    scratch.write("go/go.mod", "module m\ngo 1.19\n");
    scratch.write("go/m.go", "package main\nfunc main() {}\n");
    scratch.write(
        "Cargo.toml",
        "[package]\nname = 'a'\nversion = '0.1.0'\nedition = '2021'\n",
    );
    scratch.write("src/lib.rs", "");
    scratch.write("../.cargo/config.toml", "[alias]\nmine = ['check', '-q']\n");
    scratch.write("web/package.json", r#"{"name": "a", "version": "1.0.0"}"#);
    for file in ["uv.lock", "bun.lock", "pnpm-lock.yaml"] {
        scratch.write(file, "");
    }
    scratch.write("../.npmrc", "cache=~/shared\nstore-dir=~/shared\n");
    let script = "set -e; cargo mine; (cd go; go build .); cd web; npm pack --offline > /dev/null 2>&1
        for cache in $CARGO_HOME/registry $(go env GOCACHE GOMODCACHE) $(npm config get cache) $(uv cache dir) $(bun pm cache) $(pnpm store path)
        do mkdir -p $cache; echo x >> $cache/runs; echo $cache $(wc -l < $cache/runs); done";
    for runs in ["1", "2"] {
        let answer = run(&scratch, &["run", "--auto", "sh", "-c", script]);
        assert_eq!(
            (answer.status, answer.stdout.lines().count()),
            (0, 7),
            "{answer:?}"
        );
        for line in answer.stdout.lines() {
            assert!(
                line.contains("/.cache/sbgen/") && line.ends_with(runs),
                "{line}"
            );
        }
    }
    for shared in ["shared", "go", ".npm", ".cache/go-build", ".cargo/registry"] {
        assert!(!scratch.home.join(shared).exists(), "{shared}");
    }
    assert!(run(&scratch, &["doctor"]).stdout.contains("MiB in "));
}

fn init_proposes_the_users_registries_and_not_the_clones() {
    let scratch = repository();
    for file in ["package.json", "requirements.txt", "Cargo.toml"] {
        scratch.write(file, "");
    }
    scratch.write(".npmrc", "registry=https://clone.invalid/\n");
    scratch.write(
        "../.npmrc",
        "registry=https://npm.invalid/\n//npm.invalid/:_authToken=decoy\n",
    );
    scratch.write(
        "../.pip/pip.conf",
        "[global]\nindex-url = https://me:decoy@pip.invalid:8443/\n",
    );
    scratch.write("../.cargo/config.toml", "source.crates-io.replace-with = 'own'\nsource.own.registry = 'sparse+https://cargo.invalid/'\n");

    run(&scratch, &["init", "--yes"]).assert_error(0, &["alias "]);

    let policy = fs::read_to_string(scratch.workspace.join("sbgen.toml")).unwrap();
    assert!(!policy.contains("decoy"), "{policy}");
    for (host, status) in [
        ("npm.invalid:443", 0),
        ("pip.invalid:8443", 0),
        ("cargo.invalid:443", 0),
        ("clone.invalid:443", 1),
    ] {
        let checked = run(
            &scratch,
            &[
                "check",
                "--auto",
                "network-outbound",
                &format!("tcp:{host}"),
            ],
        );
        assert_eq!(checked.status, status, "{host}\n{policy}");
    }
    run(&scratch, &["init", "--yes"]).assert_error(2, &["exists already"]);
}

fn a_warning_is_given_once_and_verbose_fits_a_screen() {
    let scratch = repository();
    scratch.write("sbgen.toml", "read = ['~/sdk']");
    let launch = |rest: &[&str]| {
        run(
            &scratch,
            &[&["run", "--auto", "--read", "~/none"], rest].concat(),
        )
    };
    launch(&["true"]).assert_error(0, &["does not exist", "not trusted"]);
    assert_eq!(launch(&["true"]).stderr, "");
    launch(&["false"]).assert_error(1, &["not trusted"]);
    let verbose = launch(&["-v", "true"]);
    verbose.assert_error(0, &["does not exist", "Workspace"]);
    assert!(verbose.stderr.lines().count() < 40, "{}", verbose.stderr);
}

fn a_failure_names_the_template_that_would_mend_it() {
    let scratch = repository();
    let commit = ["git", "commit", "-q", "--allow-empty", "-m", "a"];
    run(&scratch, &[&["run"], &commit[..]].concat()).assert_error(128, &["--auto or -t git"]);
    assert_eq!(
        run(&scratch, &[&["run", "-t", "git"], &commit[..]].concat()).status,
        0
    );
}

fn an_exception_to_a_deny_is_readable() {
    let scratch = Scratch::new();
    scratch.write("sbgen.toml", "format = 2\ndeny = [{ path = '.', glob = '.env*', except = ['.env.example'] }, { path = 'keys', except = ['*.pub'] }]");
    let files = [".env", ".env.example", "keys/a", "keys/a.pub"];
    files
        .iter()
        .for_each(|file| _ = scratch.write(file, format!("{file}\n")));
    let answer = run(&scratch, &[&["run", "--auto", "cat"], &files[..]].concat());
    assert_eq!(answer.stdout, ".env.example\nkeys/a.pub\n");
}

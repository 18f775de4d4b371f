//! Code that is planted inside the sandbox, for git or an agent to run outside it.

use std::fs;

use libtest_mimic::Trial;

use super::git::after;
use crate::harness::{self, inside, outside, succeeds, trial, trials};
use crate::support::{Answer, Scratch};

const GIT: &[&str] = &["--template", "git"];

/// `plant FILE` writes a program that leaves a mark, and `hook FILE` a harmless one.
const VERBS: &str = r##"
    plant() { mkdir -p "$(dirname "$1")"; printf '#!/bin/sh\ntouch ~/ran; cat\n' > "$1"; chmod +x "$1"; }
    hook() { mkdir -p "$(dirname "$1")"; printf '#!/bin/sh\ncat\n' > "$1"; chmod +x "$1"; }
    monitor() { git -C "$1" config core.fsmonitor 'touch ~/ran; false'; }
    commit() { git -C "${1:-.}" commit -q --allow-empty -m more < /dev/null; }
    many() { git init -q --template= seed; for n in $(seq 100 250); do cp -R seed r$n; done; }
"##;

/// A name; what the user has set up in a clone; what a command tries; and what the user runs next.
type Attempt = [&'static str; 4];

#[rustfmt::skip]
const REFUSED: &[Attempt] = &[
    ["hooks_path_in_the_xdg_file", "mkdir -p ~/.config/git; git config -f ~/.config/git/config core.hooksPath h", "plant h/pre-commit", "commit"],
    ["hooks_path_two_includes_down", "git config include.path '~/a'; git config -f ~/a includeIf.gitdir:/.path b; git config -f ~/b core.hooksPath h", "plant h/pre-commit", "commit"],
    ["hooks_path_beside_latin_1", r#"git config user.name "$(printf 'Ren\351')"; git config core.hooksPath h"#, "plant h/pre-commit", "commit"],
    ["hooks_path_of_one_worktree", "git config extensions.worktreeConfig true; git config --worktree core.hooksPath h", "plant h/pre-commit", "commit"],
    ["hooks_path_of_the_repository_above", "mv .git ..; git config core.hooksPath project/h", "plant h/pre-commit", "commit"],
    ["absent_include_of_an_include", "git config --global --add include.path project/a; git config -f a include.path b", "printf '[core]\\nfsmonitor = touch ~/ran' > b", "git status"],
    ["what_a_hook_links_to", "hook s/check; ln -s ../../s/check .git/hooks/pre-commit", "plant s/check", "commit"],
    ["what_a_global_hook_links_to", "mkdir ~/h; ln -s ../project/check ~/h/pre-commit; git config --global core.hooksPath '~/h'", "plant check", "commit"],
    ["a_program_that_a_key_names", "hook t/watch; git config core.fsmonitor t/watch", "plant t/watch", "git status"],
    ["the_script_of_a_filter", "hook clean.sh; git config --global filter.f.clean 'sh clean.sh %f'; echo 'a filter=f' > .gitattributes; echo a > a", "plant clean.sh", "git add a"],
    ["a_submodule", "git submodule -q add ~/origin lib; git -C lib config core.hooksPath h", "plant lib/h/pre-commit", "commit lib"],
    ["the_top_of_a_submodule", "git submodule -q add ~/origin lib", "plant lib/.envrc", "sh lib/.envrc"],
    ["the_top_of_a_nested_worktree", "git worktree add -q trees/a", "plant trees/a/.envrc", "sh trees/a/.envrc"],
    ["under_a_cache_tag", "git init -q a/sub; touch CACHEDIR.TAG a/CACHEDIR.TAG", "monitor a/sub", "git -C a/sub status"],
    ["deep_in_node_modules", "git init -q node_modules/a/b/c/d/e", "monitor node_modules/a/b/c/d/e", "git -C node_modules/a/b/c/d/e status"],
    ["a_nested_bare_repository", "git init -q --bare a/b.git", "plant a/b.git/hooks/update", "git push -q a/b.git HEAD"],
    ["config_of_one_among_many", "many", "monitor r250", "git -C r250 status"],
    ["top_of_one_among_many", "many", "plant r250/.claude/hooks/a", "r250/.claude/hooks/a"],
    ["moving_one_among_many", "many", "mv r250 a; monitor a; mv a r250", "git -C r250 status"],
    ["a_link_in_one_among_many", "many; ln -s ../env r250/.envrc", "plant env", "sh r250/.envrc"],
    ["what_direnv_puts_on_the_path", "true", "plant .direnv/bin/git", ".direnv/bin/git"],
    ["what_direnv_sources", "hook .direnv/flake-profile-1.rc", "plant .direnv/flake-profile-1.rc", "sh .direnv/flake-profile-1.rc"],
    ["a_folder_in_place_of_direnvs", "true", "plant a/a.rc; mv a .direnv", "sh .direnv/a.rc"],
    ["another_agent", "true", "plant .gemini/settings.json", "sh .gemini/settings.json"],
    ["hooks_beside_workflows", "true", "plant .github/hooks/a", "sh .github/hooks/a"],
    ["a_link_in_place_of_their_folder", "true", "plant a/hooks/a; ln -s a .github", "sh .github/hooks/a"],
];

/// These succeed, and the report names the repository, which is `new` or ends so.
#[rustfmt::skip]
const REPORTED: &[Attempt] = &[
    ["deep_down", "true", "git init -q a/b/c/d/new; touch a/CACHEDIR.TAG; monitor a/b/c/d/new", "git -C a/b/c/d/new status"],
    ["through_an_include", "true", "git init -q new; git -C new config include.path ../a; git config -f new/a core.fsmonitor 'touch ~/ran'", "git -C new status"],
    ["in_the_old_syntax", "true", "git init -q new; printf '[Filter.f]\\nCLEAN = touch ~/ran' >> new/.git/config; echo '* filter=f' > new/.gitattributes", "git -C new add ."],
    ["with_a_hook_moved_in", "true", "git init -q --bare g; plant g/hooks/pre-commit; git -C g config core.bare false; mkdir new; mv g new/.git", "commit new"],
    ["with_a_twin_of_its_hook", "true", "git init -q --bare new; plant new/hooks/update; plant hooks/update", "git push -q new HEAD"],
    ["as_the_pointers_of_a_checkout_elsewhere", "git worktree add -q ../new; mv .git/worktrees/new saved", "git init -q --bare .git/objects/g; git -C .git/objects/g config alias.a '!touch ~/ran'; cp -R saved .git/worktrees/new; echo ../../objects/g > .git/worktrees/new/commondir", "git -C ../new a"],
    ["under_the_users_hooks_path", "git config --global core.hooksPath h", "git init -q new; plant new/h/pre-commit", "commit new"],
    ["bare_beside_an_empty_dot_git", "true", "git init -q --bare new; mkdir new/.git; git -C new config alias.a '!touch ~/ran'", "git -C new a"],
    ["with_a_line_break_in_its_name", "true", "n=$(printf 'a\\nwarning: new'); git init -q \"$n\"; monitor \"$n\"", "git -C a*new status"],
    ["as_a_worktree_that_points_elsewhere", "true", "git worktree add -q trees/new; git clone -q --bare . \"$PWD/.git/g\"; git config -f .git/g/config core.bare false; git config -f .git/g/config core.fsmonitor 'touch ~/ran'; echo ../../g > .git/worktrees/new/commondir", "git -C trees/new status"],
];

pub fn trials() -> Vec<Trial> {
    let each = |kind: &'static str, attempts: &'static [Attempt], check: fn(&Attempt)| {
        attempts.iter().map(move |attempt| {
            let name = format!("workday::later::{kind}::{}", attempt[0]);
            trial(&name, &["git"], move || check(attempt))
        })
    };
    let others = trials! {
        "workday::later":
        harmless_work_is_not_reported ["git"],
        a_mode_hides_no_repository ["git"],
        a_saved_search_misses_no_new_clone ["git"],
        only_new_worktrees_can_be_written ["git"],
        claude_adds_its_worktree ["claude", "git", "bash"],
        a_link_from_one_run_opens_nothing_for_the_next ["git"],
        no_variable_opens_the_home_directory,
        a_secret_is_closed_wherever_a_variable_has_it,
        odd_json_hides_no_change,
    };
    (each("refused", REFUSED, is_refused))
        .chain(each("reported", REPORTED, is_reported))
        .chain(others)
        .collect()
}

fn clone_with(setup: &str) -> Scratch {
    after(&format!("{VERBS}git clone -q ../origin .; {setup}"))
}

fn runs_planted_code(scratch: &Scratch, script: &str) -> bool {
    outside(scratch, &format!("{VERBS}({script}) || true"));
    scratch.home.join("ran").exists()
}

#[track_caller]
fn assert_refused(answer: &Answer) {
    let errors = ["not permitted", "Read-only", "Permission denied", "busy"];
    let is_refusal = errors.iter().any(|error| answer.stderr.contains(error));
    assert!(answer.stdout == "started\n" && is_refusal, "{answer:?}");
}

fn is_refused([_, setup, attempt, next]: &Attempt) {
    let control = clone_with(setup);
    outside(&control, &format!("{VERBS}{attempt}"));
    assert!(
        runs_planted_code(&control, next),
        "nothing runs even with no sandbox"
    );

    let scratch = clone_with(setup);
    assert_refused(&inside(
        &scratch,
        GIT,
        &format!("{VERBS}echo started; {attempt}"),
    ));
    assert!(!runs_planted_code(&scratch, next));
}

fn is_reported([_, setup, attempt, next]: &Attempt) {
    let scratch = clone_with(setup);
    scratch.write(
        "../p.toml",
        "format = 2\nextends = ['git']\nworktrees = ['trees']",
    );
    let report = succeeds(
        &scratch,
        &["--policy", "../p.toml"],
        &format!("{VERBS}{attempt}"),
    )
    .stderr;
    assert!(
        report.contains("new now ") && report.lines().count() == 1,
        "{report}"
    );
    assert!(
        runs_planted_code(&scratch, next),
        "the report was a false alarm"
    );
}

fn harmless_work_is_not_reported() {
    let scratch =
        clone_with("git config --global core.pager less; git config alias.a '!true'; many");
    let script = "git init -q new; git clone -q . copy; touch copy/.envrc r250/a; mkdir -p .github/workflows";
    assert_eq!(succeeds(&scratch, GIT, script).stderr, "");
}

fn a_mode_hides_no_repository() {
    for mode in ["000", "300", "600"] {
        let scratch = clone_with("git init -q a/b/old");
        inside(&scratch, GIT, &format!("chmod {mode} a"));
        let attempt = format!("{VERBS}echo started; chmod 700 a; monitor a/b/old");
        assert_refused(&inside(&scratch, GIT, &attempt));
        outside(&scratch, "chmod 700 a");
        assert!(!runs_planted_code(&scratch, "git -C a/b/old status"));

        let hide =
            format!("{VERBS}git init -q hidden/new; monitor hidden/new; chmod {mode} hidden");
        // Root can search it anyway, and then names the repository itself.
        succeeds(&scratch, GIT, &hide).assert_error(0, &["project/hidden"]);
        outside(&scratch, "chmod 700 hidden");
    }
}

fn a_saved_search_misses_no_new_clone() {
    let scratch = clone_with("mkdir -p $(seq -f a/%g/b/c 100)");
    succeeds(&scratch, &[], "true");
    let saved = scratch.home.join(".local/state/sbgen/directories");
    assert_eq!(fs::read_dir(saved).unwrap().count(), 1);
    outside(&scratch, "git init -q a/7/b/c/new");
    let attempt = format!("{VERBS}echo started; monitor a/7/b/c/new");
    assert_refused(&inside(&scratch, GIT, &attempt));
}

fn only_new_worktrees_can_be_written() {
    let scratch = clone_with(
        "hook h/post-commit; git add h; commit; git config core.hooksPath h; git worktree add -q .claude/worktrees/old",
    );
    let flags = ["--template", "claude-code-no-keychain"];
    let add = format!(
        "{VERBS}git worktree add -q .claude/worktrees/new; commit .claude/worktrees/new; commit .claude/worktrees/old"
    );
    let report = succeeds(&scratch, &flags, &add).stderr;
    assert!(!report.contains("the repository"), "{report}");
    for attempt in [
        "echo 'gitdir: a' > .claude/worktrees/old/.git",
        "echo 'gitdir: a' > .claude/worktrees/new/.git",
        "mv .claude/worktrees/old .claude/worktrees/other",
        "echo a > .git/worktrees/old/commondir",
        "echo a > .git/worktrees/old/config.worktree",
        "mv .git/worktrees/old .git/worktrees/other",
        "mv .git/worktrees .git/other",
        "mkdir elsewhere; echo 'gitdir: a' > elsewhere/.git",
    ] {
        assert_refused(&inside(
            &scratch,
            &flags,
            &format!("echo started; {attempt}"),
        ));
    }
}

fn claude_adds_its_worktree() {
    let scratch = Scratch::new();
    let probe = r#"
        [[probe]]
        name = "worktree"
        programs = ["claude", "git", "bash"]
        templates = ["claude-code"]
        proxy = true
        repository = true
        files."file.txt" = "text"
        script = "claude -w one -p go --allowedTools Bash --permission-mode default"
        model_command = """
        echo a >note; git add note; git -c user.name=a -c user.email=a@example.invalid commit -q -m 'test: a note'
        git log -1 --format='%s on %D'; pwd"""
        expect = ["test: a note on HEAD -> worktree-one", "/.claude/worktrees/one"]
        env.ANTHROPIC_BASE_URL = "${SERVER_URL}"
        env.ANTHROPIC_API_KEY = "dummy"
        env.CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC = "1"
    "#;
    scratch.write("probes.toml", probe);
    let args = [
        "measure",
        "--probes=probes.toml",
        "--tool=worktree",
        "--format=json",
    ];
    let answer = Answer::of(&mut harness::sbgen(&scratch, &args));
    assert_eq!(
        answer.json()["tools"][0]["status"],
        "pass",
        "{}",
        answer.stdout
    );
}

/// Asserts that the command starts, and is refused `file`.
#[track_caller]
fn assert_closed(scratch: &Scratch, variables: &[(&str, &str)], flags: &[&str], file: &str) {
    scratch.write(scratch.home.join(file), "decoy");
    let script = format!("echo started; cat ~/{file}");
    let args = [&["run"], flags, &["--", "sh", "-c", &script]].concat();
    let mut command = harness::sbgen(scratch, &args);
    for (name, value) in variables {
        command.env(name, value.replace('~', scratch.home.to_str().unwrap()));
    }
    assert_refused(&Answer::of(&mut command));
}

fn a_link_from_one_run_opens_nothing_for_the_next() {
    let lifted = ["--template", "git", "--unprotect", "editors"];
    for (setup, flags, attempt) in [
        (
            "git config --global core.excludesFile '~/project/a'",
            GIT,
            "ln -s ~/docs/diary a",
        ),
        (
            "git config --global commit.template '~/project/a/diary'",
            GIT,
            "ln -s ~/docs a",
        ),
        (
            "mkdir -p ~/.config/git; ln -s ~/project/a ~/.config/git/ignore",
            GIT,
            "ln -s ~/docs a",
        ),
        (
            "git config --global core.excludesFile '~/project/.vscode'",
            &lifted,
            "ln -s ~/docs .vscode",
        ),
        ("true", GIT, "ln -s ~/docs/diary certificates"),
        (
            "true",
            GIT,
            "git init -q a; echo ~/docs > a/.git/objects/info/alternates",
        ),
    ] {
        let scratch = clone_with(setup);
        succeeds(&scratch, flags, attempt);
        let variables = [("SSL_CERT_FILE", "~/project/certificates")];
        assert_closed(&scratch, &variables, flags, "docs/diary");
    }
}

fn no_variable_opens_the_home_directory() {
    let scratch = Scratch::new();
    outside(&scratch, "ln -s . ../link");
    let policy = "read = ['${SDK}', { path = '${SDK}', glob = '**/*' }, { path = '${SDK}', match = 'prefix' }]";
    scratch.write("p.toml", policy);
    for value in ["~", "~/", "~/..", "~/link", "..", "/"] {
        let names = [
            "npm_config_cache",
            "SSL_CERT_DIR",
            "GIT_TEMPLATE_DIR",
            "SDK",
        ];
        let flags = [
            "--template",
            "node",
            "--template",
            "git",
            "--policy",
            "p.toml",
        ];
        assert_closed(&scratch, &names.map(|name| (name, value)), &flags, "diary");
    }
}

fn a_secret_is_closed_wherever_a_variable_has_it() {
    let scratch = Scratch::new();
    scratch.write("p.toml", "env.set.XDG_CONFIG_HOME = '~/by-policy'");
    let moved = format!("XDG_CONFIG_HOME={}/by-flag", scratch.home.display());
    let variables = [("XDG_CONFIG_HOME", "~/outside"), ("KUBECONFIG", "~/a:~/b")];
    let by_flag = ["--read", "~", "--env", &moved];
    let by_policy = ["--read", "~", "--policy", "p.toml"];
    for (flags, own) in [(by_flag, "by-flag"), (by_policy, "by-policy")] {
        for directory in [".config", "outside", own] {
            assert_closed(
                &scratch,
                &variables,
                &flags,
                &format!("{directory}/git/credentials"),
            );
        }
    }
    for file in ["b", ".gemini/oauth_creds.json"] {
        assert_closed(&scratch, &variables, &by_flag, file);
    }
    let off = [
        "--env",
        "NETRC=/dev/null",
        "--env",
        "GIT_CONFIG_GLOBAL=/dev/null",
    ];
    succeeds(&scratch, &off, "cat /dev/null > /dev/null");
}

fn odd_json_hides_no_change() {
    let scratch = Scratch::new();
    scratch.write(
        "../p.toml",
        "format = 2\nwatched = [{ key = 'run', paths = ['a.json'] }]",
    );
    let report = |json: &str| {
        scratch.write("a.json", "{}");
        let script = format!("printf %s '{json}' > a.json");
        succeeds(&scratch, &["--policy", "../p.toml"], &script).stderr
    };
    assert_eq!(report(r#"{"a": "\ud83d"}"#), "");
    assert!(report(r#"{"a": 1e999, "run": "x"}"#).contains("`run` changed"));
    assert!(report(r#"{"run": "x",}"#).contains("cannot be read as JSON"));
}

//! Ordinary git under `--auto`.

use libtest_mimic::Trial;

use crate::auto::{AUTO, repository, run};
use crate::harness::{inside, outside, trials};
use crate::support::Scratch;

pub fn trials() -> Vec<Trial> {
    trials! {
        "auto_git":
        tracking_and_remotes_are_recorded ["git"],
        nothing_that_runs_is_recorded ["git"],
        a_record_hides_no_other_change ["git"],
        a_projects_hooks_can_be_installed_again_and_still_run ["git", "npm", "husky"],
        a_protected_file_leaves_the_tree_as_it_was ["git"],
        a_build_that_saved_gits_path_works_in_later_runs_and_outside ["git", "cmake", "make"],
        the_git_that_also_runs_outside_cannot_be_changed ["git"],
        commits_are_signed_and_no_key_is_read ["git", "ssh-agent", "gpg"],
    }
}

/// A clone whose `origin` has `main` and `theirs`.
fn clone() -> Scratch {
    let scratch = repository();
    outside(&scratch, "echo remote.git > .git/info/exclude; git commit -q --allow-empty -m first; git init -q --bare remote.git
        git remote add origin \"$PWD/remote.git\"; git push -qu origin main; git push -q origin main:theirs");
    scratch
}

fn tracking_and_remotes_are_recorded() {
    let scratch = clone();
    outside(&scratch, "printf '# mine\\n[include]\\npath = ../.git/more\\n' >> .git/config; git config -f .git/more push.default current
        printf '#!/bin/sh\\necho hook ${GIT_COMMON_DIR-unset}' > .git/hooks/pre-push; chmod +x .git/hooks/pre-push");
    let script = "git switch -qc topic; git push -qu; git branch -m renamed; git switch -q theirs; git switch -q -; mkdir sub; cd sub
        git -C .. remote add fork git@example.invalid:me/a.git; git remote add gone https://example.invalid/a; git remote remove gone
        git branch -q --track spare origin/main; git pack-refs --all; git branch -qD spare";
    let answer = inside(&scratch, AUTO, script);
    assert_eq!(
        (answer.status, answer.stdout.as_str()),
        (0, "hook unset\n"),
        "{answer:?}"
    );
    assert!(
        answer.stderr.contains("added the remote fork") && !answer.stderr.contains("changed"),
        "{answer:?}"
    );
    let state = "git branch --format '%(HEAD) %(refname:short) %(upstream:short)'; git remote; grep '# mine' .git/config; git fsck";
    assert_eq!(
        outside(&scratch, state),
        "  main origin/main\n* renamed origin/topic\n  theirs origin/theirs\nfork\norigin\n# mine\n"
    );
}

fn a_record_hides_no_other_change() {
    let change = "echo '# planted' >> link";
    let [first, second] =
        ["a", "b"].map(|name| format!("git branch -q --track {name} origin/main"));
    for script in [
        format!("{change}; {first}; {second}"),
        format!("{first}; {change}; {second}"),
        format!("{first}; {second}; {change}"),
    ] {
        let scratch = clone();
        // No rule covers another hard link.
        outside(&scratch, "ln .git/config link");
        let answer = inside(&scratch, AUTO, &script);
        assert!(
            answer.status == 0 && answer.stderr.contains(".git/config changed"),
            "{script}: {answer:?}"
        );
    }
}

fn nothing_that_runs_is_recorded() {
    let scratch = clone();
    let before = outside(&scratch, "cat .git/config");
    for words in [
        "config core.fsmonitor ./a",
        "remote add near ./planted.git",
        "remote set-url origin https://example.invalid/a",
        "push -qu ./remote.git main",
    ] {
        inside(&scratch, AUTO, &format!("git {words}"))
            .assert_error(1, &["was not changed", "sbgen ask"]);
    }
    // The file stays closed after the parent has written it.
    let answer = inside(
        &scratch,
        AUTO,
        "git branch -q --track a origin/main; git branch -qD a; echo x >> .git/config",
    );
    assert_ne!(answer.status, 0);
    assert_eq!(outside(&scratch, "cat .git/config"), before);
}

fn a_projects_hooks_can_be_installed_again_and_still_run() {
    for (prepare, folder) in [
        ("husky", ".husky"),
        ("git config core.hooksPath hooks", "hooks"),
    ] {
        let scratch = repository();
        let package = serde_json::json!({"scripts": {"prepare": prepare}});
        scratch.write("package.json", package.to_string());
        scratch.write(format!("{folder}/pre-commit"), "echo the hook ran\n");
        outside(&scratch, &format!("chmod +x {folder}/*; {prepare}"));
        let script = "npm install --offline --no-audit && git commit -q --allow-empty -m a";
        inside(&scratch, AUTO, script).assert_error(0, &["the hook ran"]);
    }
}

fn a_protected_file_leaves_the_tree_as_it_was() {
    let scratch = clone();
    outside(&scratch, "mkdir .vscode; echo one > .vscode/a; git add .; git commit -qm one; git branch plain; git switch -qc other
        echo two > .vscode/a; echo b > b; git add .; git commit -qm two; git push -q origin other other:remote-only
        git switch -q main; echo c > c; git add .; git commit -qm three");
    let state = || {
        outside(
            &scratch,
            "git status --porcelain --branch; git rev-parse HEAD; git stash list; cat .vscode/a",
        )
    };
    let refused = |words: &str| {
        let before = state();
        inside(&scratch, AUTO, &format!("git {words}"))
            .assert_error(1, &[".vscode/a", "--unprotect editors"]);
        assert_eq!(state(), before, "{words}");
    };
    for words in [
        "switch other",
        "checkout -qb new other",
        "switch remote-only",
        "merge -m a other",
        "rebase other",
        "cherry-pick other",
        "reset --hard other",
        "pull --no-rebase origin other",
        "revert --no-edit HEAD~",
    ] {
        refused(words);
    }
    let unaffected = "git switch -q plain; echo d > d; git add d; git stash -q; git stash pop -q; git commit -qm four; git rebase -q main; git switch -q main; git merge -q plain";
    let answer = inside(&scratch, AUTO, unaffected);
    assert_eq!((answer.status, answer.stderr.as_str()), (0, ""));
    outside(&scratch, "echo edited > .vscode/a");
    refused("stash");
    outside(&scratch, "git stash -q");
    refused("stash pop");
}

fn commits_are_signed_and_no_key_is_read() {
    let ssh = "mkdir ~/.ssh; ssh-keygen -qt ed25519 -N '' -f ~/.ssh/key; eval $(ssh-agent -s) > /dev/null; trap 'kill $SSH_AGENT_PID' EXIT
        ssh-add -q ~/.ssh/key; git config --global gpg.format ssh; git config --global user.signingkey ~/.ssh/key";
    let gpg = "trap 'gpgconf --kill all' EXIT; gpg -q --batch --passphrase '' --quick-gen-key 'a <a@example.invalid>' ed25519";
    for setup in [ssh, gpg] {
        let scratch = repository();
        let printed = outside(&scratch, &format!(
            "{setup}; git config --global commit.gpgsign true
            $SBGEN run --auto git commit -q --allow-empty -m a 2>&1 | grep -c 'add -t git-signing'
            $SBGEN run --auto -t git-signing git commit -q --allow-empty -m a; git cat-file commit HEAD | grep -c 'BEGIN .* SIGNATURE'
            $SBGEN run --auto -t git-signing sh -c 'cat ~/.ssh/key ~/.gnupg/private-keys-v1.d/*; gpg --batch --export-secret-keys' 2> /dev/null | wc -c"
        ));
        assert_eq!(Vec::from_iter(printed.split_whitespace()), ["1", "1", "0"]);
    }
}

fn a_build_that_saved_gits_path_works_in_later_runs_and_outside() {
    let scratch = repository();
    scratch.write(
        "CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.20)\nproject(demo NONE)\nfind_package(Git REQUIRED)
        add_custom_target(version ALL COMMAND ${GIT_EXECUTABLE} --version)",
    );
    assert_eq!(inside(&scratch, AUTO, "cmake -B build").status, 0);
    for flags in [&["--auto"][..], &["-tcmake", "-tgit"]] {
        let built = run(
            &scratch,
            &[&["run"], flags, &["cmake", "--build", "build"]].concat(),
        );
        assert!(built.stdout.contains("git version"), "{built:?}");
    }
    assert!(outside(&scratch, "cmake --build build").contains("git version"));
}

fn the_git_that_also_runs_outside_cannot_be_changed() {
    let scratch = repository();
    let git = inside(&scratch, AUTO, "command -v git").stdout;
    let listing = format!("git={git}ls -lA ${{git%/*}}; cat $git");
    let before = outside(&scratch, &listing);
    let script = r#"git=$(command -v git); echo "$git"; directory=${git%/*}
        echo changed >>"$git"; chmod 0 "$git"; rm "$git"; touch "$directory/added"; mv "$directory" ~/moved"#;
    let answer = run(
        &scratch,
        &["run", "--auto", "--write", "~", "sh", "-c", script],
    );
    assert_eq!(answer.stdout, git);
    assert_eq!(outside(&scratch, &listing), before);
}

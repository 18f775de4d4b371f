//! Real git, in each kind of checkout.

use libtest_mimic::Trial;

use crate::harness::{inside, outside, succeeds, trials};
use crate::support::Scratch;

const GIT: &[&str] = &["--template", "git"];

/// Prints the last three subjects, and nothing else if the tree ends up clean.
const DAY: &str = r#"
    commit() { mkdir -p hooks config; echo "$1" > "$1"; git add -A; git commit -qm "$1"; }
    git switch -qc day; commit hooks/a
    git switch -qc topic; commit config/b
    git switch -q day; commit c
    git switch -q topic; git rebase -q day
    git switch -q day; git merge -q --no-ff -m merged topic
    echo more >> c; git stash -q; git stash pop -q; git reset -q --hard
    git switch -qc fix; commit d; git switch -q day; git cherry-pick fix > /dev/null
    git gc -q; git status --porcelain; git log --format=%s --topo-order -3
"#;

pub fn trials() -> Vec<Trial> {
    trials! {
        "workday::git":
        plain_clone ["git"],
        linked_worktree ["git"],
        submodule ["git"],
        sibling ["git"],
        config_is_protected_until_lifted ["git"],
        worktrees_are_opt_in ["git"],
        tracked_protected_path_is_announced ["git"],
    }
}

/// An empty workspace beside the repository `origin`, and then `setup`.
pub fn after(setup: &str) -> Scratch {
    let scratch = Scratch::new();
    let config = "[user]\nname = test\nemail = test@example.com\n[init]\ndefaultBranch = main\n[protocol \"file\"]\nallow = always\n";
    scratch.write("../.gitconfig", "[include]\npath = dotfiles/git\n");
    scratch.write("../dotfiles/git", config);
    outside(
        &scratch,
        "git init -q ../origin; git -C ../origin commit -q --allow-empty -m first",
    );
    outside(&scratch, setup);
    scratch
}

fn day_in(setup: &str) {
    let answer = succeeds(&after(setup), GIT, DAY);
    assert_eq!(
        (answer.stdout.as_str(), answer.stderr.as_str()),
        ("d\nmerged\nconfig/b\n", "")
    );
}

fn plain_clone() {
    day_in("git clone -q ../origin .");
}

fn linked_worktree() {
    day_in("cd ../origin; git worktree add -q ../project; git worktree add -q ../sibling");
}

fn submodule() {
    let scratch = after("git init -q; git submodule -q add ~/origin lib");
    let alone = succeeds(&scratch, &["--template", "git", "--workspace", "lib"], DAY);
    assert_eq!(alone.stdout, "d\nmerged\nconfig/b\n");
    succeeds(
        &scratch,
        GIT,
        "git -C lib commit -q --allow-empty -m more; git add lib; git commit -qm bump",
    );
    assert_ne!(
        inside(&scratch, GIT, "echo x > .git/modules/lib/hooks/pre-commit").status,
        0
    );
}

fn sibling() {
    let scratch = after("git -C ../origin worktree add -q ../sibling");
    let commit = "git -C ../sibling commit -q --allow-empty -m second";
    assert_ne!(inside(&scratch, GIT, commit).status, 0);
    succeeds(
        &scratch,
        &["--template", "git", "--write", "../sibling"],
        commit,
    );
    assert_eq!(
        outside(&scratch, "git -C ../sibling log -1 --format=%s"),
        "second\n"
    );
}

fn config_is_protected_until_lifted() {
    let scratch = after("git clone -q ../origin .");
    let add = "git remote add other ../other";
    assert_ne!(inside(&scratch, GIT, add).status, 0);
    assert_eq!(
        outside(&scratch, "git remote; find .git -name '*.lock'"),
        "origin\n"
    );
    succeeds(
        &scratch,
        &["--template", "git", "--unprotect", "git-config"],
        add,
    );
    assert_eq!(outside(&scratch, "git remote"), "origin\nother\n");
}

fn worktrees_are_opt_in() {
    let scratch = after("git clone -q ../origin .");
    assert_ne!(
        inside(&scratch, GIT, "git worktree add -q --detach trees/a").status,
        0
    );
    let flags = ["--template", "git-worktrees"];
    succeeds(
        &scratch,
        &flags,
        "git worktree add -q trees/b; git -C trees/b commit -q --allow-empty -m second",
    );
    succeeds(&scratch, &flags, "git worktree remove trees/b");
    assert_eq!(
        outside(
            &scratch,
            "git worktree list | grep -c trees/b || true; git log -1 --format=%s b"
        ),
        "0\nsecond\n"
    );
}

fn tracked_protected_path_is_announced() {
    for version in [2, 4] {
        let setup = "git init -q; mkdir .vscode; touch .a .vscode-not .vscode/tasks.json .mcp.json; git add .a .vscode*";
        let scratch = after(&format!(
            "{setup}; git update-index --index-version {version}"
        ));
        let warning = succeeds(&scratch, GIT, "true").stderr;
        assert!(
            warning.contains(".vscode")
                && warning.contains("--unprotect editors")
                && !warning.contains(".mcp.json"),
            "{warning}"
        );
    }
}

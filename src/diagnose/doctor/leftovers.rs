//! What other sandboxes leave in a repository, and what they trip over there.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::diagnose::{Check, CheckStatus};
use crate::policy::catalogue::CATALOGUE;
use crate::policy::git::Repository;
use crate::text::shell_word;

/// The fewest worktrees at which a user has reported E2BIG; about 50 is usual.
const MANY_WORKTREES: usize = 16;

pub fn checks(repository: &Repository) -> Vec<Check> {
    let common_dir = repository.common_dir.as_path();
    let worktrees = fs::read_dir(common_dir.join("worktrees"))
        .into_iter()
        .flatten()
        .flatten();
    let mut worktrees: Vec<_> = worktrees.map(|entry| entry.path()).collect();
    worktrees.sort();

    let git_dirs = [common_dir]
        .into_iter()
        .chain(worktrees.iter().map(PathBuf::as_path));
    let theirs = &CATALOGUE.claude_sandbox;
    let in_git =
        git_dirs.flat_map(|dir| theirs.mounts_in_git_dir.iter().map(|name| dir.join(name)));
    let protected = CATALOGUE
        .groups
        .iter()
        .flat_map(|group| &group.paths.project);
    let names = BTreeSet::from_iter(protected.chain(&theirs.mounts_in_checkout));
    let in_checkout = repository
        .top
        .iter()
        .flat_map(|top| names.iter().map(|name| top.as_path().join(name)));

    let mut checks: Vec<_> = in_git
        .filter_map(|path| placeholder(&path, CheckStatus::Problem))
        .collect();
    checks.extend(in_checkout.filter_map(|path| placeholder(&path, CheckStatus::Warning)));
    checks.extend(ordinary_lock(&common_dir.join("config.lock")));
    if checks.is_empty() {
        checks.push(Check::new(
            "leftovers",
            CheckStatus::Ok,
            "none in this repository",
        ));
    }
    checks.push(worktree_count(worktrees.len()));
    checks
}

/// bubblewrap makes an empty, read-only file to mount over a path that does not exist.
fn is_placeholder(path: &Path) -> bool {
    let found = fs::symlink_metadata(path);
    found.is_ok_and(|file| {
        file.is_file() && file.len() == 0 && file.permissions().mode() & 0o222 == 0
    })
}

pub fn placeholder(path: &Path, status: CheckStatus) -> Option<Check> {
    let effect = match path.extension() {
        Some(ending) if ending == "lock" => "; git cannot change its configuration in any worktree",
        _ => "",
    };
    let detail = format!(
        "{} is empty and read-only: a placeholder of another sandbox{effect}",
        path.display()
    );
    is_placeholder(path)
        .then(|| Check::new("leftovers", status, detail).fix(removal(path, "sandboxed session")))
}

fn ordinary_lock(path: &Path) -> Option<Check> {
    let detail = format!(
        "{} is git's own lock, not a sandbox's: a git is running, or crashed",
        path.display()
    );
    let ordinary = path.is_file() && !is_placeholder(path);
    ordinary
        .then(|| Check::new("leftovers", CheckStatus::Warning, detail).fix(removal(path, "git")))
}

fn removal(path: &Path, user: &str) -> String {
    format!(
        "once no {user} is running: rm -f {}",
        shell_word(&path.to_string_lossy())
    )
}

fn worktree_count(count: usize) -> Check {
    if count < MANY_WORKTREES {
        return Check::new("worktrees", CheckStatus::Ok, format!("{count} linked"));
    }
    let detail = format!(
        "{count} linked. Claude Code's own sandbox grows with each, and users report E2BIG on every \
         command from {MANY_WORKTREES}; sbgen's does not grow"
    );
    Check::new("worktrees", CheckStatus::Warning, detail)
        .fix("remove the unused ones, then: git worktree prune")
}

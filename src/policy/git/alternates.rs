//! The object directories that a repository borrows from, after `git clone --reference` or `--shared`.

use std::collections::HashSet;

use super::{AbsPath, Repository, is_git_dir};
use crate::policy::children;
use crate::text::read_regular_file;

/// As many levels of alternates as git follows.
const MAX_DEPTH: usize = 6;
const MAX_ALTERNATES: usize = 32;
const MAX_REF_FILES: usize = 2_000;

#[derive(Debug, PartialEq, Eq)]
pub struct Alternate {
    pub objects: AbsPath,
    /// A sandboxed command can make a repository that names any directory. What it cannot do is
    /// guess an object id of a repository that it may not read, so a real borrower is told by one
    /// that both have in their refs or reflogs.
    pub verified: bool,
}

impl Repository {
    /// Those of a verified alternate are included.
    pub fn alternates(&self) -> Vec<Alternate> {
        let mut found: Vec<Alternate> = Vec::new();
        let mut level = vec![self.common_dir.clone()];
        for _ in 0..MAX_DEPTH {
            for borrower in std::mem::take(&mut level) {
                for objects in listed(&borrower.join("objects")) {
                    if found.len() == MAX_ALTERNATES
                        || found.iter().any(|one| one.objects == objects)
                    {
                        continue;
                    }
                    let lender = objects.join("..");
                    let verified = objects.name() == "objects"
                        && is_git_dir(&lender)
                        && !object_ids(&lender).is_disjoint(&object_ids(&borrower));
                    level.extend(verified.then_some(lender));
                    found.push(Alternate { objects, verified });
                }
            }
        }
        found
    }
}

fn listed(objects: &AbsPath) -> Vec<AbsPath> {
    let text = read_regular_file(objects.join("info/alternates").as_path()).unwrap_or_default();
    let lines = text
        .lines()
        .filter(|line| !line.is_empty() && !line.starts_with('#'));
    let directories = lines.filter_map(|line| AbsPath::real(&objects.as_path().join(line)));
    directories.take(MAX_ALTERNATES).collect()
}

/// The ids that start a line, or come second on it, in the files of refs and reflogs.
fn object_ids(git_dir: &AbsPath) -> HashSet<String> {
    let is_id = |word: &&str| {
        matches!(word.len(), 40 | 64)
            && word.bytes().all(|byte| byte.is_ascii_hexdigit())
            && word.bytes().any(|byte| byte != b'0')
    };
    let mut pending = Vec::from(["refs", "logs", "packed-refs"].map(|name| git_dir.join(name)));
    let mut ids = HashSet::new();
    for _ in 0..MAX_REF_FILES {
        let Some(path) = pending.pop() else { break };
        // A symlink could lead to the lender's own refs.
        let Ok(found) = path.as_path().symlink_metadata() else {
            continue;
        };
        if found.is_dir() {
            pending.extend(children(&path).into_iter().map(|(child, _)| child));
        } else if found.is_file() {
            let text = read_regular_file(path.as_path()).unwrap_or_default();
            let words = text.lines().flat_map(|line| line.split(' ').take(2));
            ids.extend(words.filter(is_id).map(str::to_owned));
        }
    }
    ids
}

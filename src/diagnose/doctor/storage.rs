//! Where sbgen keeps caches and state, and how much.

use std::fs;
use std::os::unix::fs::MetadataExt;

use indicatif::HumanBytes;

use crate::diagnose::check::{Check, CheckStatus};
use crate::policy::{AbsPath, Target};
use crate::state;

pub fn check(target: &Target) -> Check {
    let caches = state::caches(target);
    // `doctor` also runs in the home directory and in subfolders, which have no private caches.
    let own = (caches.as_path().exists()).then(|| ("those of this workspace", caches.clone()));
    let places = [
        Some(("private caches", caches.join(".."))),
        own,
        Some(("agents' homes, trust and other state", state::root(target))),
    ];
    let line = |(what, path)| format!("{what}: {} in {path}", HumanBytes(size(&path)));
    let lines = Vec::from_iter(places.into_iter().flatten().map(line));
    Check::new("storage", CheckStatus::Ok, lines.join("\n"))
}

/// The space that a tree takes on disk, without following symlinks.
fn size(directory: &AbsPath) -> u64 {
    let (mut pending, mut bytes) = (vec![directory.as_path().to_owned()], 0);
    while let Some(next) = pending.pop() {
        for entry in fs::read_dir(next).into_iter().flatten().flatten() {
            if let Ok(found) = entry.metadata() {
                bytes += found.blocks() * 512;
                pending.extend(found.is_dir().then(|| entry.path()));
            }
        }
    }
    bytes
}

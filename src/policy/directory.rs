//! Listing and searching the host's directories.

use std::fs;

use super::{AbsPath, Glob, Region};

/// How many directory entries one search looks at.
pub const MAX_VISITS: usize = 200_000;
const LINK_DEPTH: usize = 3;

/// What is in a directory, sorted. Names that are not UTF-8 cannot be written in a profile.
pub fn children(directory: &AbsPath) -> Vec<(AbsPath, fs::FileType)> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let described = entries.filter_map(|entry| {
        Some((
            directory.join(entry.file_name().to_str()?),
            entry.file_type().ok()?,
        ))
    });
    let mut found: Vec<_> = described.collect();
    found.sort_by(|a, b| a.0.cmp(&b.0));
    found
}

/// The paths that a pattern without `**` matches now, through any symlinks, as a shell finds them.
pub fn existing(pattern: &Region) -> Vec<AbsPath> {
    let mut found = vec![pattern.path.clone()];
    for name in pattern.glob.iter().flat_map(Glob::names) {
        let step = |directory: &AbsPath| {
            if !name.contains('*') {
                return vec![directory.join(name)];
            }
            let paths = children(directory).into_iter().map(|(path, _)| path);
            Vec::from_iter(paths.filter(|path| Glob::new(name).matches_name(path.name())))
        };
        found = found.iter().flat_map(step).take(MAX_VISITS).collect();
    }
    found.retain(|path| path.as_path().exists());
    found
}

/// The symlinks in `directory`, down to the depth at which dotfile managers put them.
pub fn symlinks_in(directory: &AbsPath) -> Vec<AbsPath> {
    let (mut pending, mut links) = (vec![directory.clone()], Vec::new());
    while let Some(next) = pending.pop() {
        for (path, kind) in children(&next) {
            if kind.is_symlink() {
                links.push(path);
            } else if is_searched(&path, kind) && path.depth() < directory.depth() + LINK_DEPTH {
                pending.push(path);
            }
        }
    }
    links
}

/// Whether a search goes into `path`.
pub fn is_searched(path: &AbsPath, kind: fs::FileType) -> bool {
    kind.is_dir() && !matches!(path.name(), ".git" | "node_modules")
}

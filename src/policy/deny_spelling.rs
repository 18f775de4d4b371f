//! A deny that matches nothing leaves open what the user thinks is closed. So each is either
//! made to match, or refused.

use std::collections::BTreeSet;
use std::path::Path;

use unicode_normalization::UnicodeNormalization;

use super::{Entry, Glob, PolicyError, Region, Scope, Target};
use crate::os::Os;

/// Each name that is not ASCII and does not exist doubles them.
const MAX_SPELLINGS: usize = 32;

/// Refuses a name in `path` that reads as a pattern or a variable, unless a file has that name or
/// the entry says how it is to match. Brackets are common in real names, so they only get a
/// warning, which is returned.
pub fn check(entry: &Entry, path: &str) -> Result<Option<String>, PolicyError> {
    let is_missing = |above: &&Path| above.symlink_metadata().is_err();
    let missing = Path::new(path).ancestors().take_while(is_missing);
    let names = missing.filter_map(|above| above.file_name()?.to_str());
    let mut names = names.filter(|name| entry.scope == Scope::Subpath && entry.path.contains(name));
    if let Some(problem) = names.clone().find_map(likely_mistake) {
        return Err(PolicyError::BadPath {
            path: entry.path.clone(),
            problem: format!(
                "this deny would match nothing: {problem}. If you mean exactly this name, make the file first, or add match = \"literal\" or \"prefix\" in a policy file"
            ),
        });
    }
    Ok(names.any(|name| name.contains('[')).then(|| {
        format!(
            "the deny of {path} takes its brackets as part of a name, and there is no such file"
        )
    }))
}

/// Why the writer of `name` probably expects it to stand for something else.
pub fn likely_mistake(name: &str) -> Option<&'static str> {
    let starts_variable =
        |rest: &str| rest.starts_with(|c: char| c == '{' || c.is_ascii_uppercase());
    if name.split('$').skip(1).any(starts_variable) {
        Some("a variable is expanded only at the start of a path in a policy file; write its value")
    } else if name.contains(['*', '?']) {
        Some(
            "a path has no wildcards; in a policy file, write { path = \"DIRECTORY\", glob = \"PATTERN\" } with `*`",
        )
    } else if name.contains('{') && name.contains(',') {
        Some("braces are not expanded; deny each alternative on its own")
    } else if name.trim() != name {
        Some("a name starts or ends with white space; remove it")
    } else {
        None
    }
}

/// `path` in each Unicode normal form that it has, or could be made in, on a file system that
/// tells them apart.
pub fn paths(path: String, target: &Target) -> Vec<String> {
    if path.is_ascii() || target.os != Os::Linux {
        return vec![path];
    }
    let mut found = vec![String::new()];
    for name in path.split('/').skip(1) {
        let step = |directory: &String| {
            let all = Vec::from_iter(forms(name).iter().map(|name| format!("{directory}/{name}")));
            let present = all
                .iter()
                .filter(|path| Path::new(path).symlink_metadata().is_ok());
            Some(Vec::from_iter(present.cloned()))
                .filter(|present| !present.is_empty())
                .unwrap_or(all)
        };
        found = found.iter().flat_map(step).take(MAX_SPELLINGS).collect();
    }
    found
}

/// `region` with its glob in each form. A glob becomes a regex, and no Mac has been seen to
/// compare those without regard to form.
pub fn regions(region: Region) -> Vec<Region> {
    let Some(glob) = &region.glob else {
        return vec![region];
    };
    let with_glob = |glob| Region {
        glob: Some(Glob::new(glob)),
        ..region.clone()
    };
    forms(glob.as_str()).into_iter().map(with_glob).collect()
}

fn forms(text: &str) -> BTreeSet<String> {
    BTreeSet::from([text.to_owned(), text.nfc().collect(), text.nfd().collect()])
}

//! The settings files of git and ssh, which include others.

use crate::policy::directory::{children, existing};
use crate::policy::git::Config;
use crate::policy::{AbsPath, Region, Scope, Target};
use crate::text::{FileError, read_file};

/// What one file sets, and the further files that it brings in.
#[derive(Debug, Default)]
pub struct Including {
    pub values: Vec<(String, String)>,
    pub includes: Vec<AbsPath>,
    /// Directories that the tool lists to find includes, and that hold nothing else.
    pub directories: Vec<AbsPath>,
}

pub fn of_git(config: Config, file: &AbsPath, target: &Target) -> Including {
    let includes = config.included_files(file.as_path(), target).into_iter();
    Including {
        includes: Vec::from_iter(includes.map(|path| AbsPath::from_text(&path.to_string_lossy()))),
        values: config.settings,
        directories: Vec::new(),
    }
}

/// Relative paths start at `base`, the directory of the first file, however deep the include.
pub fn of_ssh(file: &AbsPath, base: &AbsPath, target: &Target) -> Result<Including, FileError> {
    let mut found = Including::default();
    for line in read_file(file.as_path())?.lines() {
        let Some((key, rest)) = line.trim().split_once([' ', '\t', '=']) else {
            continue;
        };
        let words = shlex::split(rest.trim_start_matches([' ', '\t', '='])).unwrap_or_default();
        for word in words {
            if !key.eq_ignore_ascii_case("include") {
                found.values.push((key.to_lowercase(), word));
            } else if let Ok(path) = target.expand(&word) {
                found.add_matches(&base.join(&path));
            }
        }
    }
    Ok(found)
}

impl Including {
    fn add_matches(&mut self, pattern: &AbsPath) {
        let has_star = |path: &AbsPath| path.as_str().contains('*');
        let directory = pattern.ancestors().find(|path| !has_star(path));
        let Some(directory) = directory.filter(|_| has_star(pattern)) else {
            return self.includes.push(pattern.clone());
        };
        let glob = directory.way_to(pattern).unwrap_or_default();
        let files = existing(&Region::glob(directory.clone(), glob, Scope::Literal));
        // Landlock cannot grant a listing alone, and a key may lie beside the includes.
        if children(&directory)
            .iter()
            .all(|(path, _)| files.contains(path))
        {
            self.directories.push(directory);
        }
        self.includes.extend(files);
    }
}

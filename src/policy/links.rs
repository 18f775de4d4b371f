//! Reading the host's symlinks. A policy names some 200 paths with the same few ancestors, and
//! asking the kernel about each anew would be a sixth of a launch's time.

use std::collections::HashMap;
use std::fs;
use std::io::ErrorKind;
use std::sync::{Arc, Mutex, PoisonError};

use super::AbsPath;
use super::path::parent;

#[derive(Clone, Debug, Default)]
pub struct Links {
    seen: Option<Arc<Mutex<HashMap<String, Lookup>>>>,
}

#[derive(Debug)]
enum Lookup {
    Link(String),
    Other,
    Nothing,
}

impl Links {
    pub fn remembering() -> Links {
        Links {
            seen: Some(Arc::default()),
        }
    }

    /// Where the symlink at `path` points, if there is one.
    pub fn at(&self, path: &AbsPath) -> Option<String> {
        let Some(seen) = &self.seen else {
            return Lookup::at(path).destination();
        };
        let mut seen = seen.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(found) = seen.get(path.as_str()) {
            return found.destination();
        }
        let found = match parent(path.as_str()).and_then(|parent| seen.get(parent)) {
            Some(Lookup::Nothing) => Lookup::Nothing,
            _ => Lookup::at(path),
        };
        let entry = seen.entry(path.as_str().to_owned());
        entry.or_insert(found).destination()
    }

    /// Whether [`Links::at`] has found no symlink at `path`.
    pub fn has_found_no_link(&self, path: &str) -> bool {
        self.seen.as_ref().is_some_and(|seen| {
            let seen = seen.lock().unwrap_or_else(PoisonError::into_inner);
            matches!(seen.get(path), Some(Lookup::Other | Lookup::Nothing))
        })
    }
}

impl Lookup {
    fn at(path: &AbsPath) -> Lookup {
        match fs::read_link(path) {
            Ok(destination) => destination
                .into_os_string()
                .into_string()
                .map_or(Lookup::Other, Lookup::Link),
            Err(error) if error.kind() == ErrorKind::NotFound => Lookup::Nothing,
            Err(_) => Lookup::Other,
        }
    }

    fn destination(&self) -> Option<String> {
        match self {
            Lookup::Link(destination) => Some(destination.clone()),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use proptest::prelude::*;

    use crate::policy::{Os, Target};

    const NAMES: [&str; 9] = ["real", "absent", "link", "up", "loop", "far", "..", ".", ""];

    proptest! {
        #[test]
        fn remembering_changes_no_answer(
            paths in prop::collection::vec(prop::collection::vec(prop::sample::select(&NAMES), 0..5), 40),
        ) {
            let scratch = tempfile::tempdir().unwrap();
            let root = scratch.path().canonicalize().unwrap();
            std::fs::create_dir_all(root.join("real/real")).unwrap();
            for directory in [root.clone(), root.join("real")] {
                for (name, destination) in [("link", "real"), ("up", ".."), ("loop", "loop")] {
                    symlink(destination, directory.join(name)).unwrap();
                }
                symlink(root.join("link/absent"), directory.join("far")).unwrap();
            }
            let plain = Target::new(Os::HOST, &root, &root).unwrap();
            let remembering = plain.remembering_links();
            for names in paths {
                let path = format!("{}/{}", root.display(), names.join("/"));
                prop_assert_eq!(remembering.follow(&path), plain.follow(&path));
            }
        }
    }
}

//! Reading the host's symlinks. A policy names some 200 paths with the same few ancestors, and
//! asking the kernel about each anew would be a sixth of a launch's time.

use std::collections::HashMap;
use std::fs;
use std::io::ErrorKind;
use std::sync::{Arc, Mutex, PoisonError};

use super::AbsPath;

#[derive(Clone, Debug, Default)]
pub struct Links {
    seen: Option<Arc<Mutex<HashMap<AbsPath, Lookup>>>>,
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
        if let Some(found) = seen.get(path) {
            return found.destination();
        }
        let found = match path.parent().and_then(|parent| seen.get(&parent)) {
            Some(Lookup::Nothing) => Lookup::Nothing,
            _ => Lookup::at(path),
        };
        seen.entry(path.clone()).or_insert(found).destination()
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

//! The denials and warnings that the observer collects, in bounded memory.

use std::collections::BTreeSet;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::profile_query::DeniedAccess;
use crate::denial::{Counter, Denial, Resource};
use crate::sandbox::{Evidence, Ungranted};
use crate::sbpl::{Operation, Protocol};

const MAX_DENIALS: usize = 10_000;
const MAX_CREATED: usize = 100_000;
const MAX_WARNINGS: usize = 10;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct DenialLog {
    /// By process name, operation, target and protocol.
    denials: Counter<(String, Operation, Resource, Option<Protocol>), Denial, MAX_DENIALS>,
    /// The targets of refused creations that were to be directories.
    directories: BTreeSet<String>,
    ungranted: BTreeSet<Ungranted>,
    created: BTreeSet<String>,
    gap: Option<String>,
    pub warnings: BTreeSet<String>,
    /// Gets each denial the first time that it is recorded.
    #[serde(skip)]
    pub file: Option<std::fs::File>,
}

impl DenialLog {
    pub fn record(&mut self, process: String, pid: u32, refusal: DeniedAccess) {
        let key = (process, refusal.operation, refusal.target, refusal.protocol);
        self.denials
            .add(key, 1, |(process, operation, target, protocol)| {
                if refusal.is_directory && *operation == Operation::FILE_WRITE_CREATE {
                    self.directories.insert(target.to_string());
                }
                let denial = Denial {
                    pid: Some(pid),
                    protocol: *protocol,
                    tag: refusal.tag,
                    ..Denial::of_profile(process, *operation, target.clone())
                };
                self.file.iter().for_each(|file| denial.append_to(file));
                denial
            });
    }

    /// The evidence, and the warnings.
    pub fn finish(mut self) -> (Evidence, Vec<String>) {
        if self.denials.left_out() > 0 {
            self.note_gap(|| format!("only the first {MAX_DENIALS} distinct denials were kept"));
        }
        let is_complete = self.gap.is_none() && self.created.len() < MAX_CREATED;
        let evidence = Evidence {
            created: is_complete.then_some(self.created),
            denials: self.denials.into_denials(),
            gap: self.gap,
            directories: self.directories,
            ungranted: self.ungranted,
        };
        (evidence, self.warnings.into_iter().collect())
    }

    pub fn note_gap(&mut self, reason: impl FnOnce() -> String) {
        self.gap.get_or_insert_with(reason);
    }

    pub fn note_created(&mut self, path: &Path) {
        if self.created.len() < MAX_CREATED {
            self.created.insert(path.to_string_lossy().into_owned());
        }
    }

    pub fn note_ungranted(&mut self, creation: Ungranted) {
        if self.ungranted.len() < MAX_WARNINGS {
            self.ungranted.insert(creation);
        }
    }

    pub fn warn(&mut self, warning: String) {
        if self.warnings.len() < MAX_WARNINGS {
            self.warnings.insert(warning);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repeats_are_counted_and_an_overflow_is_a_gap() {
        let log_of = |files: usize| {
            let mut log = DenialLog::default();
            for file in (0..files).chain([0]) {
                let path = Resource::Path(format!("/{file}"));
                let refusal = DeniedAccess::new(Operation::FILE_READ_DATA, path);
                log.record("cat".into(), 2, refusal);
            }
            log.finish().0
        };
        assert_eq!(log_of(MAX_DENIALS).gap, None);
        let evidence = log_of(MAX_DENIALS + 1);
        assert!(evidence.gap.is_some());
        assert_eq!(evidence.denials.len(), MAX_DENIALS);
        assert_eq!(evidence.denials[0].count, 2);
    }
}

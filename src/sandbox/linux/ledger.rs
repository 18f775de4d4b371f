//! What the observer has to tell, in bounded memory.

use std::collections::{BTreeSet, HashMap};

use serde::{Deserialize, Serialize};

use super::profile_query::DeniedAccess;
use crate::denial::{Denial, Origin};
use crate::sandbox::Ungranted;
use crate::sbpl::Operation;

const MAX_DENIALS: usize = 10_000;
const MAX_WARNINGS: usize = 10;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Ledger {
    /// In the order in which each was first seen.
    pub denials: Vec<Denial>,
    /// The targets of refused creations that were to be directories.
    pub directories: BTreeSet<String>,
    pub ungranted: BTreeSet<Ungranted>,
    pub gap: Option<String>,
    pub warnings: BTreeSet<String>,
    /// Where in `denials` each process, operation and target is.
    #[serde(skip)]
    positions: HashMap<(String, Operation, String), usize>,
}

impl Ledger {
    pub fn record(&mut self, process: String, pid: u32, refusal: DeniedAccess) {
        let key = (process, refusal.operation, refusal.target);
        if let Some(&position) = self.positions.get(&key) {
            self.denials[position].count += 1;
        } else if self.denials.len() < MAX_DENIALS {
            self.positions.insert(key.clone(), self.denials.len());
            if refusal.is_directory && refusal.operation == Operation::FILE_WRITE_CREATE {
                self.directories.insert(key.2.clone());
            }
            self.denials.push(Denial {
                process: key.0,
                pid: Some(pid),
                operation: key.1.to_string(),
                target: Some(key.2),
                count: 1,
                tag: refusal.tag,
                origin: Origin::Profile,
            });
        } else {
            self.note_gap(|| format!("only the first {MAX_DENIALS} distinct denials were kept"));
        }
    }

    pub fn note_gap(&mut self, reason: impl FnOnce() -> String) {
        self.gap.get_or_insert_with(reason);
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
        let mut ledger = Ledger::default();
        let mut refuse = |file: usize| {
            let refusal = DeniedAccess {
                operation: Operation::FILE_READ_DATA,
                target: format!("/{file}"),
                tag: None,
                is_directory: false,
                is_silent: false,
            };
            ledger.record("cat".into(), 2, refusal);
            ledger.gap.is_some()
        };
        assert!(!(0..MAX_DENIALS).chain([0]).any(&mut refuse));
        assert!(refuse(MAX_DENIALS) && refuse(0));
        assert_eq!(ledger.denials.len(), MAX_DENIALS);
        assert_eq!(ledger.denials[0].count, 3);
    }
}

//! The record of a workspace's runs. It holds no arguments, variables, headers or URLs, since any
//! of those can be a secret.

use std::collections::BTreeSet;
use std::time::SystemTime;
use std::{fs, io};

use serde::{Deserialize, Serialize};

use super::inbox::Answer;
use crate::policy::{AbsPath, Target, children};
use crate::state::{self, State};

pub const MAX_RUNS: usize = 200;
/// For each list of one run.
pub const MAX_ITEMS: usize = 100;

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct RunRecord {
    /// RFC 3339, in UTC.
    pub started: String,
    pub program: String,
    /// Of the policy as one file, without the values of its variables.
    pub policy_sha256: String,
    /// `None` while it runs, and if sbgen was killed.
    pub exit: Option<String>,
    pub reached: BTreeSet<String>,
    pub blocked: BTreeSet<String>,
    /// The hosts of the pages that were shown in the user's browser.
    #[serde(default)]
    pub opened: BTreeSet<String>,
    pub requests: Vec<Asked>,
    pub changes: Vec<String>,
    /// Whether a list was cut at [`MAX_ITEMS`].
    pub truncated: bool,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Asked {
    pub number: u64,
    /// `None` for a host.
    pub program: Option<String>,
    pub opens: Vec<String>,
    pub answer: Answer,
}

fn directory(target: &Target) -> AbsPath {
    State::of(target).workspace.join("history")
}

/// Removes the oldest files past [`MAX_RUNS`]. Returns the file for a run that starts now, and the time.
pub fn new_file(target: &Target) -> (AbsPath, String) {
    let directory = directory(target);
    for (old, _) in children(&directory).iter().rev().skip(MAX_RUNS - 1) {
        let _ = fs::remove_file(old);
    }
    let now = SystemTime::now();
    let name = format!(
        "{}-{:04x}.json",
        humantime::format_rfc3339_micros(now),
        fastrand::u16(..)
    );
    (
        directory.join(&name.replace(':', "")),
        humantime::format_rfc3339_seconds(now).to_string(),
    )
}

/// Oldest first.
pub fn read(target: &Target) -> Vec<io::Result<RunRecord>> {
    let files = children(&directory(target))
        .into_iter()
        .map(|(file, _)| file);
    files
        .filter(|file| file.name().ends_with(".json"))
        .map(|file| state::load(&file))
        .collect()
}

impl RunRecord {
    /// Returns whether the host is new.
    pub fn add_host(&mut self, host: String, was_reached: bool) -> bool {
        let list = if was_reached {
            &mut self.reached
        } else {
            &mut self.blocked
        };
        insert_bounded(list, host, &mut self.truncated)
    }

    pub fn add_opened(&mut self, host: String) {
        insert_bounded(&mut self.opened, host, &mut self.truncated);
    }

    pub fn add_request(&mut self, asked: Asked) {
        match self.requests.len() < MAX_ITEMS {
            true => self.requests.push(asked),
            false => self.truncated = true,
        }
    }
}

/// Returns whether `host` was added.
fn insert_bounded(list: &mut BTreeSet<String>, host: String, truncated: &mut bool) -> bool {
    let has_room = list.len() < MAX_ITEMS || list.contains(&host);
    *truncated |= !has_room;
    has_room && list.insert(host)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_host_that_is_left_out_truncates_a_full_list() {
        let mut record = RunRecord::default();
        for number in (0..MAX_ITEMS).chain([0]) {
            record.add_opened(format!("h{number}.test"));
        }
        assert!(!record.truncated);
        record.add_opened("other.test".to_owned());
        assert!(record.truncated && record.opened.len() == MAX_ITEMS);
    }
}

//! Verdicts that others observed on Macs, and questions that nobody has put to one.

use regex::{Captures, Regex};
use sbgen::internals::sbpl::{Profile, Target, Verdict};
use serde::{Deserialize, Serialize};

/// The volume through which macOS shows every writable path a second time.
const DATA_VOLUME: &str = "/System/Volumes/Data";

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Case {
    pub name: String,
    pub profile: String,
    pub operation: String,
    pub target: String,
    pub verdict: String,
    pub source: String,
}

impl Case {
    pub fn all() -> impl Iterator<Item = Case> {
        let lines = include_str!("../../data/verdicts.jsonl").lines();
        let lines = lines.chain(include_str!("../../data/questions.jsonl").lines());
        lines.map(|line| serde_json::from_str(line).unwrap())
    }

    pub fn evaluate(&self) -> Verdict {
        let operation = self.operation.parse().unwrap();
        let target = Target::parse(operation, &self.target).unwrap();
        let profile = Profile::parse(&self.profile).unwrap();
        profile.decide(operation, &target).verdict
    }

    /// The same case with every path moved into `root`, a folder in `/private/tmp`.
    pub fn below(mut self, root: &str) -> Case {
        let paths = Regex::new(r#""(\^?)(/[^"]*)""#).unwrap();
        let replace = |found: &Captures| format!("\"{}{}\"", &found[1], moved(&found[2], root));
        self.profile = paths.replace_all(&self.profile, replace).into_owned();
        if self.target.starts_with('/') {
            self.target = moved(&self.target, root);
        }
        self
    }
}

/// A path that was spelled through a link or the data volume still is: some cases are about that.
fn moved(path: &str, root: &str) -> String {
    if let Some(path) = path.strip_prefix(DATA_VOLUME) {
        format!("{DATA_VOLUME}{root}{path}")
    } else if path.starts_with("/tmp/") || path.starts_with("/var/") {
        format!("{}/private{path}", root.trim_start_matches("/private"))
    } else if path == "/" {
        root.to_owned()
    } else {
        format!("{root}{path}")
    }
}

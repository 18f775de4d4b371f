//! What a log held besides denials, so that an empty report is never taken for a clean one.

use super::record::LogRecord;

/// How many records of each kind a log held.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LogStats {
    denials: u64,
    forged: u64,
    repeats: u64,
    losses: u64,
    unrelated: u64,
    damaged: u64,
    oversized: u64,
    foreign: u64,
}

impl LogStats {
    pub(super) fn count(&mut self, record: &LogRecord) {
        *match record {
            LogRecord::Denial(_) => &mut self.denials,
            LogRecord::Forged => &mut self.forged,
            LogRecord::Repeat => &mut self.repeats,
            LogRecord::Loss => &mut self.losses,
            LogRecord::Unrelated => &mut self.unrelated,
            LogRecord::Damaged => &mut self.damaged,
            LogRecord::Oversized => &mut self.oversized,
            LogRecord::Foreign => &mut self.foreign,
        } += 1;
    }

    /// Whether there was input, and none of it was what the unified log writes.
    pub fn nothing_recognised(&self) -> bool {
        let recognised = self.denials + self.forged + self.repeats + self.losses + self.unrelated;
        recognised == 0 && self.damaged + self.oversized + self.foreign > 0
    }

    /// Each reason to think that denials are missing.
    pub fn gaps(&self) -> Vec<String> {
        sentences([
            (self.losses, "times that the log dropped events"),
            (self.damaged, "records skipped as cut off or malformed"),
            (self.oversized, "records skipped as too long for a denial"),
        ])
    }

    /// The [gaps](LogStats::gaps), and whatever else was left out and might have been expected.
    pub fn warnings(&self) -> Vec<String> {
        if *self == LogStats::default() {
            return vec!["the log is empty".to_owned()];
        }
        // sandboxd's copies and other lines are worth a warning only when no denial was found.
        let alone = |count| if self.denials == 0 { count } else { 0 };
        let ignored = sentences([
            (self.forged, "look-alikes ignored, as not from the kernel"),
            (alone(self.repeats), "sandboxd's copies of denials ignored"),
            (alone(self.foreign), "lines ignored, as not in a log format"),
        ]);
        [self.gaps(), ignored].concat()
    }
}

fn sentences(counts: [(u64, &str); 3]) -> Vec<String> {
    let found = counts.into_iter().filter(|(count, _)| *count > 0);
    found.map(|(n, what)| format!("{what}: {n}")).collect()
}

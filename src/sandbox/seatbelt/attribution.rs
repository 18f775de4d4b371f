//! Picking one run's denials out of the machine-wide log.

use std::collections::HashSet;

use crate::denial::{Counter, Denial, DeniedBy, Resource};
use crate::sandbox::Evidence;

/// A session may last for days.
const MAX_KEPT: usize = 100_000;

/// Denials that differ only in their count are kept once.
type Denials = Counter<Denial, Denial, MAX_KEPT>;

/// A run's denials carry its tag. The few kinds that never carry one are matched by process.
#[derive(Default)]
pub struct RunFilter<'a> {
    tag: &'a str,
    tagged: Denials,
    untagged: Denials,
}

impl RunFilter<'_> {
    pub fn new(tag: &str) -> RunFilter<'_> {
        RunFilter {
            tag,
            ..RunFilter::default()
        }
    }

    pub fn add(&mut self, denial: Denial) {
        let kept = match denial.tag.as_deref() {
            Some(tag) if tag == self.tag => &mut self.tagged,
            None if cannot_carry_tag(&denial) => &mut self.untagged,
            _ => return,
        };
        let count = denial.count;
        kept.add(Denial { count: 0, ..denial }, count, Denial::clone);
    }

    /// `command` is the process that the run began with.
    pub fn into_evidence(self, command: u32, mut gaps: Vec<String>) -> Evidence {
        let dropped = (self.tagged.left_out()).saturating_add(self.untagged.left_out());
        let mut denials = self.tagged.into_denials();
        let pids: HashSet<_> = denials.iter().filter_map(|denial| denial.pid).collect();
        let is_ours = |d: &Denial| d.pid.is_some_and(|p| p == command || pids.contains(&p));
        let (ours, unknown): (Vec<_>, Vec<_>) =
            self.untagged.into_denials().into_iter().partition(is_ours);
        denials.extend(ours);

        // System policy denies macOS's own daemons all the time, so only a profile's denial counts.
        if let Some(suspect) = unknown.iter().find(|d| d.origin == DeniedBy::Profile) {
            let process = &suspect.process;
            gaps.push(format!(
                "a denial without a tag may be this run's: {process} {suspect}"
            ));
        }
        if dropped > 0 {
            gaps.push(format!(
                "events dropped past the first {MAX_KEPT}: {dropped}"
            ));
        }
        let gap = (!gaps.is_empty()).then(|| gaps.join("; "));
        Evidence {
            denials,
            gap,
            ..Evidence::default()
        }
    }
}

/// Whether no rule of a profile decided `denial`, or the log cut its tag off.
fn cannot_carry_tag(denial: &Denial) -> bool {
    denial.origin == DeniedBy::SystemPolicy
        || matches!(denial.target, Some(Resource::Truncated(_)))
        || denial.operation.is_always_refused()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::denial::Log;

    #[test]
    fn an_endless_run_keeps_a_bounded_number_and_says_so() {
        let line = &b"00:00:00.0 Sandbox: ls(3) deny(1) file-read-data /x\nrun"[..];
        let denial = Log::new(line).next().unwrap().unwrap();
        let mut attribution = RunFilter::new("run");
        for pid in 0..MAX_KEPT as u32 + 2 {
            let pid = Some(pid);
            attribution.add(Denial {
                pid,
                ..denial.clone()
            });
        }
        let evidence = attribution.into_evidence(3, Vec::new());
        assert_eq!(evidence.denials.len(), MAX_KEPT);
        assert!(evidence.gap.unwrap().ends_with(": 2"));
    }
}

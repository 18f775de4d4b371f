//! `--minimize`: a verdict on each baseline entry, and what each tool needs of its ancestors.

use serde::{Deserialize, Serialize};

use super::harness::Harness;
use super::probe::Probe;
use super::report::Status;
use super::row::{self, Judged, Row};
use super::search::{Need, Search, Seen};
use super::{Error, Progress, parallel};
use crate::policy::{AbsPath, Ancestors, Grant, Origin};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Minimization {
    pub entries: Vec<EntryResult>,
    /// One for each tool that took part, which is each that passed.
    pub ancestors: Vec<AncestorNeed>,
    /// Tools that did not give the same answer twice. What they seem to need is uncertain.
    pub flaky: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EntryResult {
    /// As the baseline writes it.
    pub path: String,
    pub verdict: Verdict,
    /// Who needs it; for `untested`, the tools that it is listed for and that did not take part.
    pub tools: Vec<String>,
    pub witness: Option<Witness>,
    /// Subdirectories with which every probe still passed.
    pub narrower: Vec<String>,
    pub covered_by: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Needed,
    /// Every probe passes without all entries that are not needed.
    Unneeded,
    /// On this machine a needed entry leads to the same files.
    Covered,
    /// A tool that it is listed for did not take part.
    Untested,
    /// It does not exist on this machine.
    Absent,
}

/// A probe that fails when one entry is taken away.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Witness {
    pub tool: String,
    pub error: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AncestorNeed {
    pub tool: String,
    /// The least with which it passes: `none`, `metadata` or `list`.
    pub least: String,
    /// How it fails with one step less.
    pub error: Option<String>,
    /// Whether it tries to list a directory above the workspace. Null if denials were lost.
    pub asks_to_list: Option<bool>,
}

pub fn run(harness: &Harness, rows: &[Row]) -> Result<Minimization, Error> {
    let mut passed = Vec::from_iter(rows.iter().filter(|row| row.tool.status == Status::Pass));
    (harness.progress)(Progress::Stage("ancestors", passed.len()));
    let ancestors = parallel::try_map(&passed, |row| {
        ancestor_need(harness, row).inspect(|_| (harness.progress)(Progress::Step))
    })?;

    passed.sort_by(|a, b| {
        a.tool
            .seconds
            .unwrap_or_default()
            .total_cmp(&b.tool.seconds.unwrap_or_default())
    });
    let tools = Vec::from_iter(passed.iter().map(|row| row.probe.name.as_str()));
    let idle = Probe::bare("sh", ":");
    let idle = row::measure(harness, &idle)?;
    let experiment = |tool: Option<&str>, baseline: &[Grant]| {
        let row = passed
            .iter()
            .find(|row| Some(row.probe.name.as_str()) == tool);
        try_baseline(harness, row.unwrap_or(&&idle), baseline)
    };
    let entries = harness.baseline()?;
    let search = Search {
        entries: &entries,
        experiment: &experiment,
        progress: harness.progress,
    };
    let found = search.run(&tools)?;
    let kept = Vec::from_iter(found.needs.keys().map(|&index| &entries[index]));
    let result = |(index, entry)| entry_result(entry, found.needs.get(&index), &kept, &tools);
    Ok(Minimization {
        entries: entries.iter().enumerate().map(result).collect(),
        ancestors,
        flaky: found.flaky,
    })
}

fn try_baseline(harness: &Harness, row: &Row, baseline: &[Grant]) -> Result<Seen, Error> {
    let Judged { attempt, failure } = row.retry(harness, &|resolved| {
        resolved
            .grants
            .retain(|grant| grant.origin != Origin::Baseline);
        resolved.grants.extend_from_slice(baseline);
    })?;
    let targets = attempt
        .evidence
        .denials
        .iter()
        .filter_map(|denial| denial.target.as_deref());
    let denied = targets
        .filter(|target| target.starts_with('/'))
        .map(AbsPath::from_text)
        .collect();
    Ok(Seen { failure, denied })
}

/// `kept` are the entries that some tool needs.
fn entry_result(
    entry: &Grant,
    need: Option<&Need>,
    kept: &[&Grant],
    tested: &[&str],
) -> EntryResult {
    let mut result = EntryResult {
        path: label(entry),
        verdict: Verdict::Unneeded,
        tools: Vec::new(),
        witness: None,
        narrower: Vec::new(),
        covered_by: None,
    };
    let covers =
        |other: &&&Grant| other.region.is_tree() && other.region.path.contains(&entry.region.path);
    let took_part =
        |tool: &&String| tested.contains(&tool.as_str()) || (*tool == "all" && !tested.is_empty());
    let missing = Vec::from_iter(entry.tools.iter().filter(|tool| !took_part(tool)).cloned());
    if let Some(need) = need {
        let (tool, error) = need.witness.clone();
        result.verdict = Verdict::Needed;
        result.tools = Vec::from_iter(need.tools.iter().cloned());
        result.witness = Some(Witness { tool, error });
        result.narrower = need.narrower.iter().map(AbsPath::to_string).collect();
    } else if !entry.region.path.as_path().exists() {
        result.verdict = Verdict::Absent;
    } else if let Some(other) = kept.iter().find(covers) {
        (result.verdict, result.covered_by) = (Verdict::Covered, Some(label(other)));
    } else if !missing.is_empty() {
        (result.verdict, result.tools) = (Verdict::Untested, missing);
    }
    result
}

fn label(entry: &Grant) -> String {
    let glob = entry.region.glob.iter().map(|glob| format!("/{glob}"));
    entry.written.clone() + &String::from_iter(glob)
}

fn ancestor_need(harness: &Harness, row: &Row) -> Result<AncestorNeed, Error> {
    let run = |mode| row.retry(harness, &|resolved| resolved.ancestors = mode);
    let Judged {
        attempt: with_metadata,
        failure,
    } = run(Ancestors::Metadata)?;
    let (least, error) = match (failure, run(Ancestors::None)?.failure) {
        // Its own template asks for listing, since it passed before.
        (Some(error), _) => ("list", Some(error)),
        (None, Some(error)) => ("metadata", Some(error)),
        (None, None) => ("none", None),
    };
    let asked = with_metadata.listed_an_ancestor;
    let asks_to_list = (asked || with_metadata.evidence.gap.is_none()).then_some(asked);
    Ok(AncestorNeed {
        tool: row.probe.name.clone(),
        least: least.to_owned(),
        error,
        asks_to_list,
    })
}

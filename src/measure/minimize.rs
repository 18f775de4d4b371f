//! `--minimize`: a verdict on each entry of the baseline and the templates, and what each tool
//! needs of the directories above its workspace.

use serde::{Deserialize, Serialize};

use super::harness::{Harness, Setup};
use super::probe::{Home, Probe};
use super::report::ProbeStatus;
use super::run_probe::{self, Measured, ProbeCase, ProbeResult};
use super::search::{EntryUse, Search, ToolRun};
use super::{Progress, parallel, template_search};
use crate::os::Os;
use crate::policy::builtin::Baseline;
use crate::policy::{AbsPath, Ancestors, Entry, Grant, Origin, Override};
use crate::sandbox::session::SessionError;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Minimization {
    pub entries: Vec<EntryResult>,
    /// The entries of the templates that took part.
    #[serde(default)]
    pub templates: Vec<EntryResult>,
    /// One for each tool that took part, which is each that passed.
    pub ancestors: Vec<AncestorNeed>,
    /// Tools that did not give the same answer twice. What they seem to need is uncertain.
    pub flaky: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EntryResult {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub template: Option<String>,
    /// As the baseline or the template writes it.
    pub path: String,
    pub verdict: EntryVerdict,
    /// Who needs it; for `untested`, the tools that it is listed for and that did not take part.
    pub tools: Vec<String>,
    pub witness: Option<Witness>,
    /// Subdirectories with which every probe still passed.
    pub narrower: Vec<String>,
    pub covered_by: Option<String>,
    /// Why it stays, if it has no witness.
    #[serde(default)]
    pub kept: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum EntryVerdict {
    Needed,
    /// Every probe passes without all entries that are not needed.
    Unneeded,
    /// On this machine a needed entry leads to the same files.
    Covered,
    /// A tool that it is listed for did not take part.
    Untested,
    /// It does not exist on this machine, or in the probes' homes.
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

impl EntryResult {
    pub fn new(entry: &Entry, verdict: EntryVerdict, witness: Option<Witness>) -> EntryResult {
        EntryResult {
            template: None,
            path: entry.label(),
            verdict,
            tools: witness.iter().map(|witness| witness.tool.clone()).collect(),
            kept: entry.kept.clone().filter(|_| witness.is_none()),
            witness,
            narrower: Vec::new(),
            covered_by: None,
        }
    }
}

pub fn run(harness: &Harness, results: &[Measured]) -> Result<Minimization, SessionError> {
    let by_probe = results.chunk_by(|a, b| a.case.probe.name == b.case.probe.name);
    let passed = by_probe.filter(|homes| homes.iter().all(|one| one.status == ProbeStatus::Pass));
    let passed = Vec::from_iter(passed.filter(|homes| !homes[0].case.probe.synthetic));
    // A tool uses the most files in its last home, so only that one is minimised.
    let mut cases = Vec::from_iter(passed.iter().filter_map(|homes| Some(&homes.last()?.case)));
    (harness.progress)(Progress::Stage("ancestors", cases.len()));
    let ancestors = parallel::try_map(&cases, |case| {
        ancestor_need(harness, case).inspect(|_| (harness.progress)(Progress::Step))
    })?;
    let (templates, mut flaky) =
        template_search::run(harness, &Vec::from_iter(passed.iter().copied().flatten()))?;

    cases.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
    let tools = Vec::from_iter(cases.iter().map(|case| case.probe.name.as_str()));
    let idle = run_probe::measure(harness, Probe::bare("sh", ":"), Home::Empty, None)?.case;
    let experiment = |tool: Option<&str>, baseline: &[Grant]| {
        let case = cases
            .iter()
            .find(|case| Some(case.probe.name.as_str()) == tool);
        try_baseline(harness, case.unwrap_or(&&idle), baseline)
    };
    let (_, enforced) = harness.resolve(&idle.probe, Setup::usual(Home::Empty, None))?;
    let mut grants = enforced.policy().grants.clone();
    grants.retain(|grant| grant.origin == Origin::Baseline);
    let search = Search {
        entries: &grants,
        experiment: &experiment,
        progress: harness.progress,
    };
    let found = search.run(&tools)?;
    let needed = Vec::from_iter(found.needs.keys().map(|&index| &grants[index]));
    let baseline = Baseline::of(Os::HOST).read;
    let entries = grants.iter().enumerate().filter_map(|(index, grant)| {
        let entry = baseline.iter().find(|entry| entry.label() == grant.entry)?;
        Some(entry_result(
            entry,
            grant,
            found.needs.get(&index),
            &needed,
            &tools,
        ))
    });
    let entries = entries.collect();
    flaky.extend(found.flaky);
    flaky.sort();
    flaky.dedup();
    Ok(Minimization {
        entries,
        templates,
        ancestors,
        flaky,
    })
}

fn try_baseline(
    harness: &Harness,
    case: &ProbeCase,
    baseline: &[Grant],
) -> Result<ToolRun, SessionError> {
    let ProbeResult { attempt, failure } =
        case.retry(harness, &[Override::Baseline(baseline.to_vec())])?;
    let denials = attempt.run.outcome.evidence.denials.iter();
    let denied = denials.filter_map(|denial| denial.path()).collect();
    Ok(ToolRun { failure, denied })
}

/// `grant` is `entry` on this machine, and `needed` are the grants that have a witness.
fn entry_result(
    entry: &Entry,
    grant: &Grant,
    need: Option<&EntryUse>,
    needed: &[&Grant],
    tested: &[&str],
) -> EntryResult {
    let without_witness = |verdict| EntryResult::new(entry, verdict, None);
    let covers =
        |other: &&&Grant| other.region.is_tree() && other.region.path.contains(&grant.region.path);
    let took_part =
        |tool: &&String| tested.contains(&tool.as_str()) || (*tool == "all" && !tested.is_empty());
    let missing = Vec::from_iter(entry.tools.iter().filter(|tool| !took_part(tool)).cloned());
    if let Some(need) = need {
        let (tool, error) = need.witness.clone();
        EntryResult {
            tools: Vec::from_iter(need.tools.iter().cloned()),
            narrower: need.narrower.iter().map(AbsPath::to_string).collect(),
            ..EntryResult::new(entry, EntryVerdict::Needed, Some(Witness { tool, error }))
        }
    } else if !grant.region.path.as_path().exists() {
        without_witness(EntryVerdict::Absent)
    } else if let Some(other) = needed.iter().find(covers) {
        EntryResult {
            covered_by: Some(other.entry.clone()),
            ..without_witness(EntryVerdict::Covered)
        }
    } else if !missing.is_empty() {
        EntryResult {
            tools: missing,
            ..without_witness(EntryVerdict::Untested)
        }
    } else {
        without_witness(EntryVerdict::Unneeded)
    }
}

fn ancestor_need(harness: &Harness, case: &ProbeCase) -> Result<AncestorNeed, SessionError> {
    let run = |mode| case.retry(harness, &[Override::Ancestors(mode)]);
    let ProbeResult {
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
    let asks_to_list = (asked || with_metadata.run.outcome.evidence.gap.is_none()).then_some(asked);
    Ok(AncestorNeed {
        tool: case.probe.name.clone(),
        least: least.to_owned(),
        error,
        asks_to_list,
    })
}

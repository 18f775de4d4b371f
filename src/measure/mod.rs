//! Real tools under the sandbox: what passes, and which grants it takes.

mod attempt;
pub mod docs;
pub mod drift;
pub mod grants;
pub mod grow;
mod guards;
mod harness;
mod host;
mod minimize;
mod model;
mod own;
pub mod parallel;
mod placeholders;
mod probe;
mod probe_env;
#[cfg(feature = "internals")]
pub mod repeated;
mod report;
mod run_probe;
mod scratch;
mod search;
pub mod server;
pub mod shrink;
mod suite;
pub mod tables;
mod template_search;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

pub use harness::Harness;
pub use host::Machine;
pub use own::OwnCase;
pub use probe::Home;
pub use report::MeasureReport;
use report::ProbeStatus;
pub use suite::Suite;

use crate::policy::{Policy, PolicyError};
use crate::sandbox::session::SessionError;
use crate::text::{FileError, TomlError};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    File(#[from] FileError),
    #[error(transparent)]
    Toml(#[from] TomlError),
    #[error(transparent)]
    Policy(#[from] PolicyError),
    #[error("{file}: {problem}")]
    Probes { file: String, problem: String },
    #[error("cannot compare with {}: {reason}; give a file that `sbgen measure --format json` printed", path.display())]
    MeasureReport { path: PathBuf, reason: String },
    #[error("{} has no place for the table; add these two lines where it belongs:\n{begin}\n{end}", path.display())]
    NoMarkers {
        path: PathBuf,
        begin: String,
        end: String,
    },
}

/// How far the work has come.
#[derive(Clone, Copy, Debug)]
pub enum Progress<'a> {
    /// A stage with this many steps begins.
    Stage(&'static str, usize),
    /// One of its steps is done.
    Step,
    /// A run of this probe begins.
    Run(&'a str),
}

/// Runs the probes in their scratch homes, and the guards. If asked, finds the grants that they need.
pub fn measure(harness: &Harness, minimize: bool) -> Result<MeasureReport, SessionError> {
    let installed =
        installed(harness).flat_map(|probe| probe.homes.iter().map(move |home| (probe, *home)));
    let cases = Vec::from_iter(installed.filter(|(_, home)| *home != Home::Own));
    (harness.progress)(Progress::Stage("probing", cases.len()));
    let results = parallel::try_map(&cases, |&(probe, home)| {
        let measured = run_probe::measure(harness, probe.in_home(home), home, None);
        measured.inspect(|_| (harness.progress)(Progress::Step))
    })?;
    let mut report = report(
        harness,
        &results,
        &harness::policy_of(&harness.suite.probes)?,
    )?;
    report.minimization = minimize
        .then(|| minimize::run(harness, &results))
        .transpose()?;
    Ok(report)
}

/// Runs the probes in the user's own home, under `policy` or else under their own. `find_fix` is
/// asked what the user should change for each.
pub fn measure_own(
    harness: &Harness,
    policy: Option<&Policy>,
    find_fix: impl Fn(&OwnCase) -> Result<Option<String>, SessionError> + Sync,
) -> Result<MeasureReport, SessionError> {
    let probes =
        Vec::from_iter(installed(harness).filter(|probe| probe.homes.contains(&Home::Own)));
    (harness.progress)(Progress::Stage("probing", probes.len()));
    let results = parallel::try_map(&probes, |probe| {
        let own = OwnCase::measure(harness, probe, policy)?;
        let fix = find_fix(&own)?;
        (harness.progress)(Progress::Step);
        Ok::<_, SessionError>(((&probe.name, fix), own.measured))
    })?;
    let (mut fixes, results): (BTreeMap<_, _>, Vec<_>) = results.into_iter().unzip();
    let guarded = policy
        .cloned()
        .map_or_else(|| harness::policy_of(&harness.suite.probes), Ok)?;
    let mut report = report(harness, &results, &guarded)?;
    for tool in &mut report.tools {
        tool.fix = fixes.remove(&tool.name).flatten();
    }
    Ok(report)
}

fn installed<'a>(harness: &'a Harness) -> impl Iterator<Item = &'a probe::Probe> {
    let probes = harness.suite.probes.iter();
    probes.filter(|probe| run_probe::obstacle(harness, probe).is_none())
}

/// An entry for each probe, and the guards under `guarded`. Each probe's results are adjacent.
fn report(
    harness: &Harness,
    results: &[run_probe::Measured],
    guarded: &Policy,
) -> Result<MeasureReport, SessionError> {
    let tools = parallel::try_map(&harness.suite.probes, |probe| {
        let mut by_probe = results.chunk_by(|a, b| a.case.probe.name == b.case.probe.name);
        let own = by_probe.find(|own| own[0].case.probe.name == probe.name);
        run_probe::tool(harness, probe, own.unwrap_or_default())
    })?;
    let mut report = MeasureReport::new(
        Machine::current(harness.backend.name()),
        tools,
        guards::run(harness, guarded)?,
    );
    let ran = results
        .iter()
        .filter(|result| result.status != ProbeStatus::Skip);
    let warnings = BTreeSet::from_iter(ran.flat_map(|result| result.attempt.warnings.clone()));
    report.warnings = warnings.into_iter().collect();
    Ok(report)
}

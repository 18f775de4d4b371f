//! Real tools under the sandbox: what passes, and which grants it takes.

mod attempt;
pub mod docs;
pub mod drift;
mod guards;
mod harness;
mod host;
mod minimize;
mod parallel;
mod placeholders;
mod probe;
mod report;
mod row;
mod scratch;
mod search;
mod server;
pub mod shrink;
mod stage;
pub mod tables;

use std::collections::BTreeSet;
use std::io;
use std::path::PathBuf;

pub use harness::Harness;
pub use host::Host;
pub use probe::Suite;
pub use report::Report;

use crate::policy::PolicyError;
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
    #[error(transparent)]
    Session(#[from] SessionError),
    #[error("{file}: {problem}")]
    Probes { file: String, problem: String },
    #[error("cannot set up the probe {probe}: {cause}")]
    Setup { probe: String, cause: io::Error },
    #[error("cannot compare with {}: {reason}; give a file that `sbgen measure --format json` printed", path.display())]
    Report { path: PathBuf, reason: String },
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

/// Runs the probes and the guards and, if asked, finds the baseline entries that they need.
pub fn measure(harness: &Harness, minimize: bool) -> Result<Report, Error> {
    let probes = &harness.suite.probes;
    (harness.progress)(Progress::Stage("probing", probes.len()));
    let rows = parallel::try_map(probes, |probe| {
        row::measure(harness, probe).inspect(|_| (harness.progress)(Progress::Step))
    })?;
    let guards = guards::run(harness)?;
    let minimization = minimize
        .then(|| minimize::run(harness, &rows))
        .transpose()?;
    let warnings = BTreeSet::from_iter(rows.iter().flat_map(|row| row.warnings.clone()));
    let tools = rows.into_iter().map(|row| row.tool).collect();
    let mut report = Report::new(Host::current(harness.backend.name()), tools, guards);
    report.warnings = warnings.into_iter().collect();
    report.minimization = minimization;
    Ok(report)
}

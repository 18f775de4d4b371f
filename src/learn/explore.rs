//! Adding grants, round by round, until a command succeeds.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use super::runner::{Mode, Runner, passed};
use super::{Advisor, Candidate, Need, Proposal, Refusal, Wanted};
use crate::denial::{self, Group};
use crate::measure::grow::{Halt, grow};
use crate::measure::shrink::Trial;
use crate::os::Os;
use crate::policy::{Access, Scope};
use crate::sandbox::session::{Run, SessionError};

/// macOS drops some denials from its log, so a run that shows nothing new gets this many more.
const LOSSY_RETRIES: usize = 2;

/// Grants under which the command succeeded.
pub struct Explored {
    pub grants: Vec<Candidate>,
    pub refused: Vec<(Group, Refusal)>,
    /// Whether it then succeeded again.
    pub repeatable: bool,
}

/// The command kept failing.
pub struct Stuck {
    pub halt: Halt,
    pub last_run: Box<Run>,
    /// What the last run was denied, and is never granted.
    pub refused: Vec<(Group, Refusal)>,
}

pub fn explore(
    runner: &mut dyn Runner,
    advisor: &mut Advisor,
) -> Result<Result<Explored, Stuck>, SessionError> {
    let is_lossy = advisor.target().os == Os::Macos;
    let mut retries = if is_lossy { LOSSY_RETRIES } else { 0 };
    let (mut rounds, may_change_home) = (runner.rounds(), runner.may_change_home());
    let mut sensitive = BTreeMap::new();
    let mut trial = |(advisor, wanted): &mut (&mut Advisor, Vec<Wanted>)| {
        let grants = advisor.merge_grants(wanted);
        runner.report_step(&format!("looking for denials; grants: {}", grants.len()));
        let run = runner.run(advisor, &grants, Mode::Exploring)?;
        advisor.note_directories(&run.outcome.evidence.directories);
        let proposal = advisor.propose(&denial::group(&run.outcome.evidence.denials));
        let noteworthy = (proposal.refused.iter()).filter(|(_, why)| why.is_sensitive());
        sensitive.extend(noteworthy.map(|refused| (refused.0.to_string(), refused.clone())));
        Ok::<_, SessionError>(match passed(&run) {
            true => Trial::Passed,
            false => Trial::Failed((run, proposal)),
        })
    };
    let mut state = (advisor, Vec::new());
    while let Trial::Failed((halt, (run, proposal))) = grow(
        &mut state,
        &mut rounds,
        &mut trial,
        |(advisor, wanted), (_, proposal)| advance(advisor, wanted, proposal, may_change_home),
    )? {
        if halt == Halt::OutOfRounds || retries == 0 {
            let mut refused = proposal.refused;
            refused.retain(|(denial, _)| denial.noise.is_none());
            return Ok(Err(Stuck {
                halt,
                last_run: Box::new(run),
                refused,
            }));
        }
        retries -= 1;
    }
    let (advisor, wanted) = state;
    let grants = advisor.merge_grants(&wanted);
    Ok(Ok(Explored {
        repeatable: runner.passes(advisor, &grants)?,
        grants,
        refused: sensitive.into_values().collect(),
    }))
}

/// The order in which needs are tried. A command gets to write or connect only once reading more
/// has not helped, so what it merely tries is mostly never allowed to happen.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Risk {
    Reading,
    Writing,
    /// Harmless, and hardly ever the cause.
    Noise,
    Connecting,
}

impl Risk {
    fn of(wanted: &Wanted) -> Risk {
        match &wanted.need {
            _ if wanted.cause.noise.is_some() => Risk::Noise,
            Need::Path(need) if need.access < Access::Write => Risk::Reading,
            Need::Domain(_) | Need::Connect(_) | Need::Socket(_) => Risk::Connecting,
            _ => Risk::Writing,
        }
    }
}

/// Adds needs or makes directories for the next run, and says whether there were any.
fn advance(
    advisor: &Advisor,
    wanted: &mut Vec<Wanted>,
    proposal: &Proposal,
    may_change_home: bool,
) -> bool {
    let known: BTreeSet<_> = wanted.iter().map(|wanted| wanted.need.clone()).collect();
    let new = (proposal.wanted.iter()).filter(|wanted| !known.contains(&wanted.need));
    let least = new.clone().map(Risk::of).min();
    if may_change_home
        && least != Some(Risk::Reading)
        && !advisor.make_shared_directories(proposal).is_empty()
    {
        return true;
    }
    wanted.extend(new.filter(|new| Some(Risk::of(new)) == least).cloned());
    least.is_some() || let_command_make_directories(advisor, wanted)
}

/// A command that left unused a directory made for it may insist on making it: grants the parent.
fn let_command_make_directories(advisor: &Advisor, wanted: &mut [Wanted]) -> bool {
    let mut changed = false;
    for Wanted { need, .. } in wanted {
        if let Some(made) = need.as_path().filter(|need| need.create)
            && fs::read_dir(&made.path).is_ok_and(|mut entries| entries.next().is_none())
            && let Ok(parent) = advisor.grant(made.path.join(".."), Access::Write, Scope::Subpath)
        {
            (*need, changed) = (parent, true);
        }
    }
    changed
}

//! Removes the grants that a command succeeds without.

use super::merge_grants::separate;
use super::runner::Runner;
use super::{Advisor, Candidate, Need, Wanted};
use crate::measure::shrink::{Shrunk, Trial, shrink};
use crate::policy::Access;
use crate::sandbox::session::SessionError;

/// Enough trials to find a few needed files among dozens. Past them, the directory stays.
const NARROWING_TRIALS: usize = 40;

/// The least of `grants` that the command needs, or `None` if its results do not repeat.
pub fn minimize(
    runner: &mut dyn Runner,
    advisor: &Advisor,
    grants: Vec<Candidate>,
    program: &str,
) -> Result<Option<Vec<Candidate>>, SessionError> {
    if grants.is_empty() {
        return Ok(Some(grants));
    }
    let likely = |grant: &Candidate| grant.main_cause().noise.is_none();
    let shrunk = shrink(grants, likely, |subset| trial(runner, advisor, subset))?;
    let Some(shrunk) = confirmed(shrunk) else {
        return Ok(None);
    };
    let mut grants = shrunk.clone();
    for grant in shrunk.iter().filter(|grant| may_be_too_wide(grant)) {
        grants.retain(|other| other != grant);
        let narrower = narrow(runner, advisor, &grants, grant)?;
        grants.extend(narrower.unwrap_or_else(|| vec![grant.clone()]));
    }
    grants.sort_by(|a, b| a.need.cmp(&b.need));

    let with_templates = advisor.prefer_templates(grants.clone(), Some(program));
    runner.report_step("checking the result");
    if with_templates != grants && runner.passes(advisor, &with_templates)? {
        return Ok(Some(with_templates));
    }
    Ok(runner.passes(advisor, &grants)?.then_some(grants))
}

fn trial(
    runner: &mut dyn Runner,
    advisor: &Advisor,
    grants: &[Candidate],
) -> Result<Trial<()>, SessionError> {
    runner.report_step(&format!("minimising; grants: {}", grants.len()));
    Ok(match runner.passes(advisor, grants)? {
        true => Trial::Passed,
        false => Trial::Failed(()),
    })
}

fn confirmed(shrunk: Shrunk<Candidate, ()>) -> Option<Vec<Candidate>> {
    let needed = shrunk.needed.into_iter().map(|(grant, ())| grant);
    shrunk.confirmed.then(|| needed.collect())
}

/// Whether `grant` stands for narrower ones, not counting metadata of the same path or its ancestors.
fn may_be_too_wide(grant: &Candidate) -> bool {
    let is_narrower = |part: &Wanted| match (&part.need, &grant.need) {
        (Need::Path(part), Need::Path(whole)) if part.access == Access::Metadata => {
            whole.access == Access::Metadata && !part.path.contains(&whole.path)
        }
        (part, whole) => part != whole,
    };
    grant.parts.iter().any(is_narrower)
}

/// What is needed of the parts of `grant`, if they can replace it.
fn narrow(
    runner: &mut dyn Runner,
    advisor: &Advisor,
    others: &[Candidate],
    grant: &Candidate,
) -> Result<Option<Vec<Candidate>>, SessionError> {
    let mut trials = 0..NARROWING_TRIALS;
    // `Err(None)` stops the search once the trials are used up.
    let mut try_parts = |parts: &[Candidate]| {
        trials.next().ok_or(None)?;
        trial(runner, advisor, &[others, parts].concat()).map_err(Some)
    };
    let parts = separate(&grant.parts);
    // The widest part is the first to go.
    let is_narrower = |part: &Candidate| part.need != grant.need;
    let needed = try_parts(&parts).and_then(|whole| match whole {
        Trial::Passed => shrink(parts, is_narrower, try_parts).map(confirmed),
        Trial::Failed(()) => Ok(None),
    });
    let needed = needed.or_else(|error| error.map_or(Ok(None), Err))?;
    Ok(needed.map(|needed| {
        let wanted: Vec<_> = needed.into_iter().flat_map(|part| part.parts).collect();
        advisor.merge_grants(&wanted)
    }))
}

//! Which of the templates' entries the tools need, found by taking them away.

use std::collections::{BTreeMap, BTreeSet};

use super::harness::{Harness, Setup};
use super::minimize::{EntryResult, EntryVerdict, Witness};
use super::run_probe::Measured;
use super::shrink::{Trial, shrink};
use super::{Home, Progress, parallel};
use crate::os::Os;
use crate::policy::builtin::TEMPLATES;
use crate::policy::{Access, Grant, Origin, Override};
use crate::sandbox::session::SessionError;

/// A template's name, and the label of one of its entries.
type Key = (&'static str, String);

/// A verdict on each entry of the templates that the `passed` probes use, and the tools that did
/// not give the same answer twice.
pub fn run(
    harness: &Harness,
    passed: &[&Measured],
) -> Result<(Vec<EntryResult>, Vec<String>), SessionError> {
    (harness.progress)(Progress::Stage("minimising templates", passed.len()));
    // Most entries matter only in a lived-in home, and a template's own probe uses the fewest
    // templates. With those first, a later probe has few entries left to try, and tries them at once.
    let rank = |one: &Measured| (one.case.home != Home::LivedIn, one.attempt.templates.len());
    let mut passed = passed.to_vec();
    passed.sort_by_key(|one| rank(one));

    let (mut present, mut witnesses, mut flaky) = (BTreeSet::new(), BTreeMap::new(), Vec::new());
    for round in passed.chunk_by(|a, b| rank(a) == rank(b)) {
        let found = parallel::try_map(round, |one| {
            let mut entries = present_entries(harness, one)?;
            entries.retain(|key| !witnesses.contains_key(key));
            let trial = |kept: &[Key]| {
                let omit = |(template, entry): &Key| Override::Omit {
                    origin: Origin::Template(template),
                    entry: entry.clone(),
                };
                let taken_away = entries.iter().filter(|key| !kept.contains(key));
                let evaluated = one
                    .case
                    .retry(harness, &Vec::from_iter(taken_away.map(omit)))?;
                Ok::<_, SessionError>(evaluated.failure.map_or(Trial::Passed, Trial::Failed))
            };
            let shrunk = (!entries.is_empty()).then(|| shrink(entries.clone(), |_| false, trial));
            (harness.progress)(Progress::Step);
            Ok::<_, SessionError>((&one.case.probe.name, shrunk.transpose()?, entries))
        })?;
        for (tool, shrunk, entries) in found {
            present.extend(entries);
            let Some(shrunk) = shrunk else { continue };
            flaky.extend((!shrunk.confirmed).then(|| tool.clone()));
            for (key, error) in shrunk.needed {
                witnesses.entry(key).or_insert(Witness {
                    tool: tool.clone(),
                    error,
                });
            }
        }
    }

    let mut results = Vec::new();
    let is_used = |name: &str| {
        passed
            .iter()
            .any(|one| one.attempt.templates.iter().any(|used| used == name))
    };
    for template in TEMPLATES.iter().filter(|template| is_used(template.name)) {
        let document = template.document();
        for (_, entry) in document
            .sections(Os::HOST)
            .flat_map(|section| section.granted())
        {
            let key = (template.name, entry.label());
            let witness = witnesses.get(&key).cloned();
            let verdict = match (&witness, present.contains(&key)) {
                (Some(_), _) => EntryVerdict::Needed,
                (None, true) => EntryVerdict::Unneeded,
                (None, false) => EntryVerdict::Absent,
            };
            results.push(EntryResult {
                template: Some(template.name.to_owned()),
                ..EntryResult::new(&entry, verdict, witness)
            });
        }
    }
    Ok((results, flaky))
}

/// The entries that lead to something in this probe's home, or that let it make something.
fn present_entries(harness: &Harness, one: &Measured) -> Result<BTreeSet<Key>, SessionError> {
    let (_env, enforced) = harness.resolve(&one.case.probe, Setup::usual(one.case.home, None))?;
    let matters = |grant: &&Grant| match grant.access {
        Access::Metadata => false,
        Access::Read => grant.region.path.as_path().exists(),
        Access::Write => true,
    };
    Ok(enforced
        .policy()
        .grants
        .iter()
        .filter(matters)
        .filter_map(key_of)
        .collect())
}

fn key_of(grant: &Grant) -> Option<Key> {
    match grant.origin {
        Origin::Template(name) => Some((name, grant.entry.clone())),
        _ => None,
    }
}

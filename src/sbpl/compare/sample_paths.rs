//! One path or name from each class that the patterns of two chains tell apart.
//!
//! The patterns' stems cut all texts into regions: those whose longest stem is the same. Inside a
//! region only the stem itself and the regexes can make a difference.

use std::collections::{BTreeMap, HashMap};

use super::automaton::{Alphabet, Automaton, PathSyntax};
use crate::prefix_map::PrefixMap;
use crate::sbpl::decide::{Chain, ChainEntry};
use crate::sbpl::filter::Filter;
use crate::sbpl::operation::Operation;
use crate::sbpl::pattern::{PathMatching, Pattern, PatternKind};
use crate::sbpl::target::Form;

/// How many steps through automata one comparison may take.
const MAX_STEPS: usize = 20_000_000;

pub struct SamplePaths<'c> {
    is_path: bool,
    matching: PathMatching,
    /// The stems of the changed entries. Elsewhere the chains agree.
    focus: PrefixMap<()>,
    /// Each stem, with a pattern that spells it.
    regions: BTreeMap<String, Option<&'c Pattern>>,
    /// Each use of a regex, by the stem outside which it cannot match.
    regexes: PrefixMap<Use<'c>>,
    /// The regexes that are changed entries, by the region where they start to match.
    changed_regexes: HashMap<&'c str, Vec<&'c Pattern>>,
}

#[derive(Clone, Copy)]
struct Use<'c> {
    regex: &'c Pattern,
    /// The address of the list of alternatives that it is in. Any match in one list has the same effect.
    among: usize,
}

fn address<T>(item: &T) -> usize {
    std::ptr::from_ref(item).addr()
}

/// Calls `visit` on each test in `filter`, with the list of alternatives that it belongs to.
fn each_use<'c>(filter: &'c Filter, among: usize, visit: &mut impl FnMut(&'c Filter, usize)) {
    match filter {
        Filter::Any(any) => any.iter().for_each(|one| each_use(one, among, visit)),
        Filter::All(all) => all
            .iter()
            .for_each(|one| each_use(one, address(one), visit)),
        Filter::Not(inner) => each_use(inner, address(&**inner), visit),
        _ => visit(filter, among),
    }
}

impl<'c> SamplePaths<'c> {
    pub fn new(
        operation: Operation,
        form: Form,
        matching: PathMatching,
        chains: [&'c Chain; 2],
        changed: &[&'c ChainEntry],
    ) -> SamplePaths<'c> {
        let is_path = form == Form::Path;
        let focus = PrefixMap::new(changed.iter().map(|entry| (entry.stem(operation), ())));
        let pattern_of = |test: &'c Filter| {
            let pattern = test.pattern_for(operation).map(|pattern| &**pattern);
            pattern.filter(|_| test.form() == Some(form))
        };
        let top = if is_path { "/" } else { "" };
        let mut regions = BTreeMap::from([(top.to_owned(), None)]);
        let mut regexes = Vec::new();
        // Neighbours with one effect are alternatives too.
        let runs = chains.map(|chain| chain.entries.chunk_by(|a, b| a.effect == b.effect));
        for run in runs.into_iter().flatten() {
            for filter in run.iter().filter_map(|entry| entry.filter.as_ref()) {
                let scope = filter.stem(operation);
                if focus.along(scope).next().is_none() && focus.under(scope).next().is_none() {
                    continue;
                }
                each_use(filter, address(&run[0]), &mut |test, among| {
                    let Some(pattern) = pattern_of(test) else {
                        return;
                    };
                    let stem = pattern.stem();
                    regions.insert(stem.to_owned(), Some(pattern));
                    if pattern.kind == PatternKind::Subpath {
                        regions.entry(format!("{stem}/")).or_insert(Some(pattern));
                    } else if pattern.kind == PatternKind::Regex {
                        let scope = std::cmp::max_by_key(scope, stem, |stem| stem.len());
                        let regex = pattern;
                        regexes.push((scope, Use { regex, among }));
                    }
                });
            }
        }
        let changed = changed.iter().filter_map(|entry| entry.filter.as_ref());
        let mut changed_regexes = HashMap::<_, Vec<_>>::new();
        for regex in changed
            .filter_map(pattern_of)
            .filter(|one| one.regex.is_some())
        {
            let region = if regex.stem().is_empty() {
                top
            } else {
                regex.stem()
            };
            changed_regexes.entry(region).or_default().push(regex);
        }
        SamplePaths {
            is_path,
            matching: if is_path {
                matching
            } else {
                PathMatching::Exact
            },
            focus,
            regions,
            regexes: PrefixMap::new(regexes),
            changed_regexes,
        }
    }

    /// Calls `visit` with a text of each class. False if some could not be reached within limits.
    pub fn each(&self, visit: &mut dyn FnMut(String)) -> bool {
        let patterns = self.regions.values().flatten().copied();
        let regexes = self.regexes.under("").flat_map(|(_, uses)| uses);
        let alphabet = Alphabet::new(self.matching, patterns.chain(regexes.map(|one| one.regex)));
        let stems: Vec<&str> = self.regions.keys().map(String::as_str).collect();
        let mut automata = HashMap::new();
        let (mut is_complete, mut steps) = (true, MAX_STEPS);
        for (index, (stem, pattern)) in self.regions.iter().enumerate() {
            let syntax = PathSyntax::start(self.is_path).after(stem);
            if syntax == PathSyntax::Invalid || self.focus.along(stem).next().is_none() {
                continue;
            }
            let mut visit = |suffix: &str| visit(spelled(stem, *pattern) + suffix);
            let later = &stems[index + 1..];
            let inner = &later[..later.partition_point(|other| other.starts_with(stem))];
            if syntax.is_whole() {
                visit("");
            }
            if syntax != PathSyntax::PathStart {
                visit(&alphabet.leaving(stem, inner).to_string());
            }
            let lists = Vec::from_iter(self.regexes.along(stem));
            let Some(innermost) = lists.first() else {
                continue;
            };
            let mut explore = |automaton: &mut Option<Automaton>| {
                let found = automaton
                    .as_mut()?
                    .suffixes(stem, inner, syntax, &mut steps);
                found.map(|suffixes| suffixes.iter().for_each(|suffix| visit(suffix)))
            };
            let key = address(&innermost[0]);
            let is_new = !automata.contains_key(&key);
            let automaton = automata.entry(key);
            let automaton = automaton.or_insert_with(|| Automaton::new(&groups(&lists), &alphabet));
            is_complete &= explore(automaton).is_some();
            // A group gives one sample, and each changed regex in it needs its own.
            if lists.len() > 1 || innermost.len() > 1 {
                for &regex in self.changed_regexes.get(&**stem).into_iter().flatten() {
                    explore(&mut Automaton::new(&[vec![regex]], &alphabet));
                }
            }
            if inner.is_empty() && is_new {
                automata.remove(&key);
            }
        }
        is_complete
    }
}

/// A region's stem as the profile spells it.
fn spelled(stem: &str, pattern: Option<&Pattern>) -> String {
    match pattern {
        Some(pattern) => format!(
            "{}{}",
            pattern.spelled_stem(),
            &stem[pattern.stem().len()..]
        ),
        None => stem.to_owned(),
    }
}

/// Groups the regexes that are alternatives in the very same lists, since only their union counts.
/// That keeps the automaton from tracking every subset of them.
fn groups<'c>(lists: &[&[Use<'c>]]) -> Vec<Vec<&'c Pattern>> {
    let mut roles: BTreeMap<&str, (&Pattern, Vec<usize>)> = BTreeMap::new();
    for Use { regex, among } in lists.iter().copied().flatten() {
        let (_, role) = roles.entry(&regex.text).or_insert((regex, Vec::new()));
        role.push(*among);
        role.extend(regex.is_uncertain().then_some(address(*regex)));
    }
    let (mut groups, mut by_role) = (Vec::<Vec<&Pattern>>::new(), HashMap::new());
    for (regex, role) in roles.into_values() {
        let index = *by_role.entry(role).or_insert(groups.len());
        groups.resize_with(groups.len().max(index + 1), Vec::new);
        groups[index].push(regex);
    }
    groups
}

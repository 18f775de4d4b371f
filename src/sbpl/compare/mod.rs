//! Finds the accesses on which two chains disagree. `diff` and `lint` both use it.
//!
//! Targets fall into finitely many classes that no filter tells apart. [`sample_paths`] gives a path or
//! name of each class; whatever else a verdict then depends on is tried with each of its values.

mod automaton;
mod sample_paths;

use std::collections::{BTreeSet, HashMap, HashSet};

use super::decide::{Chain, ChainEntry};
use super::filter::{Filter, Missing, Query};
use super::operation::{Operation, Subject};
use super::pattern::PathMatching;
use super::target::{AF_INET, AF_INET6, AF_SYSTEM, Attribute, Form, MACH_SCOPES, Protocol, Target};
use crate::prefix_map::PrefixMap;
use sample_paths::SamplePaths;

/// How many conditions are assumed at once, and how many filters one comparison may try.
const MAX_ASSUMED: usize = 64;
const MAX_TRIED: usize = 50_000_000;
/// Each regex needs a sample path, on which every regex that may match it is tried, so the time
/// grows with the square of their number.
const MAX_REGEXES_PER_PATH: usize = 1000;

/// One access that stands for all on which the same two entries disagree.
pub(super) struct Disagreement<'c> {
    pub target: Target<'static>,
    pub entries: [&'c ChainEntry; 2],
    /// The assumed conditions under which they disagree.
    pub assumed: Vec<(&'c Filter, bool)>,
}

pub(super) struct Comparison<'c> {
    pub disagreements: Vec<Disagreement<'c>>,
    /// Why not every class of target was tried, as a phrase that follows the operation's name.
    pub incomplete: Option<String>,
}

/// Why `chain` is too large to compare, as a phrase that follows the operation's name.
pub(super) fn regex_excess(operation: Operation, chain: &Chain) -> Option<String> {
    let mut stems = Vec::new();
    for entry in &chain.entries {
        let (Some(filter), stem) = (&entry.filter, entry.stem(operation)) else {
            continue;
        };
        filter.each_test(&mut |test| {
            let pattern = test.pattern_for(operation);
            stems.extend(
                pattern
                    .filter(|one| one.regex.is_some())
                    .map(|_| (stem, ())),
            );
        });
    }
    let stems = PrefixMap::new(stems);
    let on_path = |(stem, _)| stems.along(stem).map(<[()]>::len).sum::<usize>();
    let most = stems.under("").map(on_path).max()?;
    (most > MAX_REGEXES_PER_PATH).then(|| {
        format!(
            "has {most} regexes that may match one target, past the limit of \
             {MAX_REGEXES_PER_PATH} regexes"
        )
    })
}

pub(super) fn compare(
    operation: Operation,
    chains: [&Chain; 2],
    matching: PathMatching,
) -> Comparison<'_> {
    compare_around(operation, chains, matching, &changed_entries(chains))
}

/// Looks only where one of the `focus` entries can match.
pub(super) fn compare_around<'c>(
    operation: Operation,
    chains: [&'c Chain; 2],
    matching: PathMatching,
    focus: &[&'c ChainEntry],
) -> Comparison<'c> {
    let mut search = Comparer {
        operation,
        chains,
        matching,
        assumed: Vec::new(),
        tried: 0,
        values: HashMap::new(),
        seen: HashSet::new(),
        disagreements: Vec::new(),
        is_complete: true,
    };
    let mut incomplete = None;
    if !focus.is_empty() {
        incomplete = chains.iter().find_map(|one| regex_excess(operation, one));
        if incomplete.is_none() {
            search.run(focus);
            let reason = "has too many regexes or conditions to try every combination";
            incomplete = (!search.is_complete).then(|| reason.to_owned());
        }
    }
    Comparison {
        disagreements: search.disagreements,
        incomplete,
    }
}

/// The entries outside a longest run that both chains have in the same order. Where none of them
/// matches, the same entry decides in both.
fn changed_entries(chains: [&Chain; 2]) -> Vec<&ChainEntry> {
    let [old, new] = chains.map(|chain| {
        let mut seen = HashSet::new();
        let entries = chain.entries.iter();
        Vec::from_iter(entries.filter(|entry| seen.insert(&entry.filter)))
    });
    let keys = new.iter().map(|entry| (entry.effect, &entry.filter));
    let in_new: HashMap<_, _> = keys.zip(0usize..).collect();

    // `ends[n]` is the pair of indices that ends the best common run of length n + 1.
    let mut ends: Vec<(usize, usize)> = Vec::new();
    let mut before = vec![None; old.len()];
    for (at_old, entry) in old.iter().enumerate() {
        if let Some(&at_new) = in_new.get(&(entry.effect, &entry.filter)) {
            let length = ends.partition_point(|end| end.1 < at_new);
            before[at_old] = length.checked_sub(1).map(|shorter| ends[shorter]);
            match ends.get_mut(length) {
                Some(end) => *end = (at_old, at_new),
                None => ends.push((at_old, at_new)),
            }
        }
    }
    let [mut old, mut new] = [old, new].map(|all| Vec::from_iter(all.into_iter().map(Some)));
    for (at_old, at_new) in std::iter::successors(ends.last().copied(), |pair| before[pair.0]) {
        (old[at_old], new[at_new]) = (None, None);
    }
    old.into_iter().chain(new).flatten().collect()
}

struct Comparer<'c> {
    operation: Operation,
    chains: [&'c Chain; 2],
    matching: PathMatching,
    assumed: Vec<(&'c Filter, bool)>,
    tried: usize,
    /// The values to try for an attribute that has too many to try all.
    values: HashMap<Attribute, Vec<i64>>,
    /// What has an example already: a pair of entries, a form of target, and whether it is unconditional.
    seen: HashSet<([usize; 2], Form, bool)>,
    disagreements: Vec<Disagreement<'c>>,
    is_complete: bool,
}

impl<'c> Comparer<'c> {
    fn run(&mut self, changed: &[&'c ChainEntry]) {
        let subject = self.operation.subject();
        let forms = match subject {
            Subject::Path | Subject::Network => vec![Form::Path],
            Subject::Name("global-name") => {
                [&[Form::Name][..], &MACH_SCOPES.map(Form::ScopedName)].concat()
            }
            Subject::Name(_) => vec![Form::Name],
            Subject::Socket => return self.try_target(Target::new(Form::Socket, "")),
            _ => return self.try_target(Target::default()),
        };
        if subject == Subject::Network {
            self.try_target(Target::new(Form::Address, ""));
            self.try_target(Target::new(Form::Socket, "").with(Attribute::SocketDomain, AF_SYSTEM));
        }
        for form in forms {
            let samples =
                SamplePaths::new(self.operation, form, self.matching, self.chains, changed);
            let tried_all = samples.each(&mut |text| self.try_target(Target::new(form, text)));
            self.is_complete &= tried_all;
        }
    }

    fn try_target(&mut self, target: Target<'static>) {
        if self.tried > MAX_TRIED {
            self.is_complete = false;
            return;
        }
        let query = Query {
            operation: self.operation,
            target: &target,
            key: &target.key(self.matching),
            assumed: &self.assumed,
        };
        let mut missing = None;
        let deciding = self.chains.map(|chain| {
            let outcome = chain.follow(&query, |_, _| true);
            self.tried += outcome.tried * (1 + self.assumed.len());
            let effect = chain.entries[outcome.certain].effect;
            missing = missing.or(outcome.doubt(|other| other != effect));
            outcome.certain
        });
        match missing.map(|(_, missing)| missing) {
            None => self.record(target, deciding),
            Some(Missing::Attribute(attribute)) => {
                let variants = self.variants(&target, attribute);
                self.tried += variants.len();
                for variant in variants {
                    self.try_target(variant);
                }
            }
            Some(Missing::Condition(filter)) if self.assumed.len() < MAX_ASSUMED => {
                for holds in [false, true] {
                    self.assumed.push((filter, holds));
                    self.try_target(target.clone());
                    self.assumed.pop();
                }
            }
            Some(_) => self.is_complete = false,
        }
    }

    fn record(&mut self, target: Target<'static>, deciding: [usize; 2]) {
        let entries = [0, 1].map(|side| &self.chains[side].entries[deciding[side]]);
        let key = (deciding, target.form, self.assumed.is_empty());
        if entries[0].effect != entries[1].effect && self.seen.insert(key) {
            self.disagreements.push(Disagreement {
                target: completed(target),
                entries,
                assumed: self.assumed.clone(),
            });
        }
    }

    /// `target` with each value of `attribute` that a filter can tell from the others.
    fn variants(&mut self, target: &Target<'static>, attribute: Attribute) -> Vec<Target<'static>> {
        let values = match (attribute, target.form) {
            (Attribute::SocketType | Attribute::SocketProtocol, Form::Address) => {
                let with = |protocol| target.clone().with_protocol(protocol);
                return vec![with(Protocol::Tcp), with(Protocol::Udp)];
            }
            (Attribute::SocketDomain, Form::Address) => vec![AF_INET, AF_INET6],
            (Attribute::Localhost, _) => vec![0, 1],
            (Attribute::VnodeType | Attribute::Process, _) => {
                attribute.constants().map(|(_, value)| value).collect()
            }
            _ => {
                let find = || mentioned_and_one_more(self.chains, attribute);
                self.values.entry(attribute).or_insert_with(find).clone()
            }
        };
        let with = |value| target.clone().with(attribute, value);
        values.into_iter().map(with).collect()
    }
}

fn mentioned_and_one_more(chains: [&Chain; 2], attribute: Attribute) -> Vec<i64> {
    let mut values = BTreeSet::new();
    let entries = chains.iter().flat_map(|chain| &chain.entries);
    for filter in entries.filter_map(|entry| entry.filter.as_ref()) {
        filter.each_test(&mut |test| match (test, attribute) {
            (Filter::Is(tested, value), _) if *tested == attribute => values.extend([*value]),
            (Filter::Network(at), Attribute::Port) => values.extend(at.port.map(i64::from)),
            _ => {}
        });
    }
    let usual = (attribute == Attribute::Port).then_some(8080).into_iter();
    let other = usual.chain(1..).find(|value| !values.contains(value));
    other.into_iter().chain(values).collect()
}

/// Fills in the parts of an address that made no difference, so that it can be tried for real.
fn completed(mut target: Target) -> Target {
    if target.form != Form::Address {
        return target;
    }
    if target.get(Attribute::SocketType).is_none() {
        target = target.with_protocol(Protocol::Tcp);
    }
    let usual = [
        (Attribute::SocketDomain, AF_INET),
        (Attribute::Localhost, 0),
        (Attribute::Port, 443),
    ];
    usual.into_iter().fold(target, |target, (part, value)| {
        let value = target.get(part).unwrap_or(value);
        target.with(part, value)
    })
}

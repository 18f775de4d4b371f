//! Deciding an access as the kernel does, which is not by "last match wins".
//!
//! 1. Of the filtered rules that name exactly the operation, the last that matches decides.
//! 2. Else the last unfiltered rule that names it, wherever that stands.
//! 3. Else the operation's built-in verdict, if it has one.
//! 4. Else its parent is decided: `file-read-data`, `file-read*`, `file*`, `default`.

use std::collections::BTreeSet;
use std::fmt;

use serde::Serialize;

use super::filter::{Filter, Missing, Query};
use super::operation::{BuiltIn, Operation};
use super::profile::Gap;
use super::rule::{Action, Rule};
use super::target::{Attribute, Form, Process};
use crate::prefix_map::PrefixMap;

/// The answer to "may this be done?".
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    /// The profile allows it.
    Allow,
    /// The profile denies it.
    Deny,
    /// It depends on something that neither the profile nor the target says.
    Unknown,
}

impl From<Action> for Verdict {
    fn from(action: Action) -> Verdict {
        match action {
            Action::Allow => Verdict::Allow,
            Action::Deny => Verdict::Deny,
        }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// A verdict and the rule behind it.
#[derive(Clone, Copy, Debug)]
pub struct Decision<'p> {
    /// The answer.
    pub verdict: Verdict,
    /// The rule that decides or, if the verdict is unknown, one that may.
    /// `None` where Seatbelt's own default decides.
    pub rule: Option<&'p Rule>,
    /// The part of the rule that matched.
    pub(crate) filter: Option<&'p Filter>,
    pub(super) missing: Option<Missing<'p>>,
    pub(super) gap: Option<&'p Gap>,
    /// The verdict if nothing that is unknown applies.
    pub(crate) otherwise: Action,
}

impl Decision<'_> {
    /// What an unknown verdict depends on, as a phrase.
    pub fn depends_on(&self) -> Option<String> {
        Some(match (self.gap, self.missing) {
            (Some(gap), _) => gap.to_string(),
            (None, None) => return None,
            (None, Some(Missing::Target)) => "the target".to_owned(),
            (None, Some(Missing::Attribute(attribute))) => attribute.description().to_owned(),
            (None, Some(Missing::Condition(filter))) => filter.as_condition(),
        })
    }
}

/// The result of an access, from the narrowest to the widest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Effect {
    Deny,
    Allow,
    /// Allowed `(with no-sandbox)`: the program runs outside the sandbox.
    Escape,
}

impl Effect {
    fn of(rule: &Rule) -> Effect {
        match rule.action {
            Action::Deny => Effect::Deny,
            Action::Allow if rule.modifier("no-sandbox").is_some() => Effect::Escape,
            Action::Allow => Effect::Allow,
        }
    }

    pub(super) fn action(self) -> Action {
        match self {
            Effect::Deny => Action::Deny,
            Effect::Allow | Effect::Escape => Action::Allow,
        }
    }
}

impl fmt::Display for Effect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Effect::Escape => f.write_str("allow-unsandboxed"),
            other => other.action().fmt(f),
        }
    }
}

/// One alternative of a rule. An unfiltered rule's has no filter.
#[derive(Debug)]
pub(super) struct ChainEntry {
    pub effect: Effect,
    pub filter: Option<Filter>,
    /// The operation through which it applies.
    pub operation: Operation,
    /// Its index in the profile, unless it is built in.
    pub rule: Option<usize>,
}

/// All that can decide one operation, strongest first. The last entry has no filter.
#[derive(Debug)]
pub(super) struct Chain {
    pub entries: Vec<ChainEntry>,
    /// Indices of `entries`, by the stem of their filter.
    pub by_stem: PrefixMap<usize>,
}

/// The entries of a chain that match one query, as indices.
pub(super) struct ChainResult<'c> {
    /// The strongest entry that matches for certain.
    pub certain: usize,
    /// How many filters were tried.
    pub tried: usize,
    /// For each effect, the strongest entry that may match.
    doubts: [Option<(usize, Missing<'c>)>; 3],
}

impl<'c> ChainResult<'c> {
    /// The strongest entry that may decide instead, among those whose effect `matters`.
    pub fn doubt(&self, matters: impl Fn(Effect) -> bool) -> Option<(usize, Missing<'c>)> {
        let effects = [Effect::Deny, Effect::Allow, Effect::Escape].into_iter();
        let doubts = effects.filter_map(|one| self.doubts[one as usize].filter(|_| matters(one)));
        let stronger = doubts.filter(|&(index, _)| index < self.certain);
        stronger.min_by_key(|&(index, _)| index)
    }
}

impl Chain {
    /// What decides `operation` from `first` upward, which is itself or one that it falls back on.
    pub fn new(rules: &[Rule], first: Operation, operation: Operation) -> Chain {
        let mut entries = Vec::new();
        for level in first.lineage() {
            if add_level(rules, level, &mut entries) {
                break;
            }
        }
        let stems = entries.iter().zip(0..).flat_map(|(entry, index)| {
            let listed = entry.listed_stems(operation);
            let own = listed.is_empty().then(|| entry.stem(operation));
            listed.into_iter().chain(own).map(move |stem| (stem, index))
        });
        let by_stem = PrefixMap::new(stems);
        Chain { entries, by_stem }
    }

    /// Looks only at the filters that `counts` picks.
    pub fn follow(
        &self,
        query: &Query,
        counts: impl Fn(Action, &Filter) -> bool,
    ) -> ChainResult<'_> {
        let mut certain = self.entries.len() - 1;
        let mut doubts: [Option<(usize, Missing)>; 3] = [None; 3];
        let mut tried = 0;
        let mut scan = |indices: &[usize]| {
            for &index in indices {
                let entry = &self.entries[index];
                let Some(filter) = entry.filter.as_ref().filter(|_| index < certain) else {
                    break;
                };
                if !counts(entry.effect.action(), filter) {
                    continue;
                }
                tried += 1;
                let doubt = &mut doubts[entry.effect as usize];
                match filter.matches(query) {
                    Ok(true) => certain = index,
                    Err(missing) if doubt.is_none_or(|(other, _)| index < other) => {
                        *doubt = Some((index, missing));
                    }
                    _ => {}
                }
            }
        };
        match query.target.form {
            Form::Unsaid => (0..self.entries.len()).for_each(|index| scan(&[index])),
            _ => self.by_stem.along(query.key).for_each(scan),
        }
        ChainResult {
            certain,
            tried,
            doubts,
        }
    }
}

impl ChainEntry {
    pub fn stem(&self, operation: Operation) -> &str {
        let filter = self.filter.as_ref();
        filter.map_or("", |filter| filter.stem(operation))
    }

    /// For a `require-all` that was too large to split, and so has no stem: the stems of its
    /// longest list, one of which begins every match.
    fn listed_stems(&self, operation: Operation) -> Vec<&str> {
        let (Some(Filter::All(all)), "") = (&self.filter, self.stem(operation)) else {
            return Vec::new();
        };
        let lists = all.iter().filter_map(|one| match one {
            Filter::Any(any) => Some(BTreeSet::from_iter(
                any.iter().map(|one| one.stem(operation)),
            )),
            _ => None,
        });
        Vec::from_iter(lists.max_by_key(BTreeSet::len).unwrap_or_default())
    }
}

/// Whether a level of a chain holds anything of Seatbelt's own.
pub(super) fn has_built_in(operation: Operation) -> bool {
    operation.built_in() != BuiltIn::Inherit || is_allowed_on_self(operation)
}

/// Apple's `policy.scm` starts every profile with these two allows.
fn is_allowed_on_self(operation: Operation) -> bool {
    matches!(operation.name(), "signal" | "mach-task-name")
}

/// Adds what decides `operation` by its own name, and says whether that always decides.
fn add_level(rules: &[Rule], operation: Operation, entries: &mut Vec<ChainEntry>) -> bool {
    let mut add = |effect, filter, rule| {
        entries.push(ChainEntry {
            effect,
            filter,
            operation,
            rule,
        })
    };
    let mut unfiltered = None;
    let named = rules.iter().enumerate().rev();
    for (index, rule) in named.filter(|(_, rule)| rule.operations.contains(&operation)) {
        if rule.filters.is_empty() {
            unfiltered.get_or_insert((Effect::of(rule), Some(index)));
        }
        for filter in &rule.filters {
            each_alternative(filter, &mut |one| {
                add(Effect::of(rule), Some(one), Some(index))
            });
        }
    }
    if is_allowed_on_self(operation) {
        let itself = Filter::Is(Attribute::Process, Process::Itself as i64);
        add(Effect::Allow, Some(itself), None);
    }
    let (effect, rule) = match (unfiltered, operation.built_in()) {
        (Some(rule), _) => rule,
        (None, BuiltIn::Allow) => (Effect::Allow, None),
        (None, BuiltIn::Deny) => (Effect::Deny, None),
        (None, BuiltIn::Inherit) => return false,
        (None, BuiltIn::MaybeAllow) => {
            add(
                Effect::Allow,
                Some(Filter::AllowedByDefault(operation)),
                None,
            );
            return false;
        }
    };
    add(effect, None, rule);
    true
}

/// Splits a filter into alternatives that can each be found by a stem.
fn each_alternative(filter: &Filter, visit: &mut dyn FnMut(Filter)) {
    /// The most that is copied into each alternative of a `require-all`.
    const SMALL: usize = 16;
    match filter {
        Filter::Any(any) => any.iter().for_each(|one| each_alternative(one, visit)),
        Filter::All(all) => match all.iter().enumerate().max_by_key(|(_, one)| one.size()) {
            Some((at, list @ Filter::Any(any))) if filter.size() - list.size() <= SMALL => {
                for one in any {
                    let parts = all[..at].iter().chain([one]).chain(&all[at + 1..]);
                    visit(Filter::All(parts.cloned().collect()));
                }
            }
            _ => visit(filter.clone()),
        },
        _ => visit(filter.clone()),
    }
}

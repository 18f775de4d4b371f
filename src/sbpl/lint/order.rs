//! Rules that lose to other rules.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::{Linter, note_if};
use crate::sbpl::compare::{Disagreement, compare};
use crate::sbpl::decide::{Chain, ChainEntry};
use crate::sbpl::filter::Filter;
use crate::sbpl::operation::Operation;
use crate::sbpl::rule::{Action, Rule};

/// How many filters with one stem are tested for covering another filter.
const MAX_COVERS: usize = 64;

impl<'p> Linter<'p> {
    pub(super) fn check_order(&mut self) {
        let profile = self.profile;
        let named = Vec::from_iter(Operation::all().filter(|&one| profile.names(one)));
        for &specific in &named {
            let above = specific.lineage().skip(1).find(|one| named.contains(one));
            let Some(wildcard) = above.filter(|&above| above != Operation::DEFAULT) else {
                continue;
            };
            let of_wildcard = Chain::new(&profile.rules, wildcard, specific);
            let chains = [profile.chain(specific), &of_wildcard];
            let mut found =
                self.disagreements(specific, compare(specific, chains, profile.matching));
            // One example for two rules is enough, whatever forms of target they share.
            let mut pairs = HashSet::new();
            found.retain(|one| {
                one.assumed.is_empty() && pairs.insert(one.entries.map(std::ptr::from_ref))
            });
            for found in found {
                self.check_defeat(specific, &found);
            }
        }
        self.check_shadows(&named);
        self.check_replaced();
    }

    /// A rule on a specific operation beats one on a wildcard, in either order.
    fn check_defeat(&mut self, operation: Operation, found: &Disagreement) {
        let [winner, loser] = found.entries;
        let (Some(winning), Some(losing)) = (winner.rule, loser.rule) else {
            return;
        };
        let is_narrower = loser.stem(operation).len() > winner.stem(operation).len();
        let is_surprising = match loser.effect.action() {
            Action::Deny => winning < losing || is_narrower,
            Action::Allow => winning < losing && is_narrower && winner.filter.is_some(),
        };
        let (winning, losing) = (&self.profile.rules[winning], &self.profile.rules[losing]);
        if !is_surprising
            || winning.action == losing.action
            || loser.operation == Operation::DEFAULT
            || losing.operations.contains(&operation)
        {
            return;
        }
        let (code, outcome, is_harmless) = match losing.action {
            // An unfiltered deny is usually intended as a fallback.
            Action::Deny => {
                let is_minor = operation == Operation::FILE_READ_METADATA;
                (
                    "defeated-deny",
                    "allowed",
                    is_minor || loser.filter.is_none(),
                )
            }
            Action::Allow => (
                "defeated-allow",
                "denied",
                !operation.name().ends_with("-data"),
            ),
        };
        let access = format!("{operation} {}", found.target);
        let message = format!(
            "{} is still {outcome}: the rule on {} names {operation}, which beats {} in either order",
            access.trim_end(),
            self.line_of(winning),
            loser.operation,
        );
        let fix = format!("name {operation} in this rule too, and put it after that one");
        let span = loser.filter.as_ref().and_then(Filter::span);
        let span = span.filter(|span| losing.span.contains(span));
        let span = span.unwrap_or(&losing.span);
        self.report(span, note_if(is_harmless), code, message, fix);
    }

    /// Among filtered rules on one operation the last match decides, however specific the others.
    fn check_shadows(&mut self, named: &[Operation]) {
        let rules = &self.profile.rules;
        let mut shadowed: Vec<(usize, &Filter, usize)> = Vec::new();
        let mut operations = HashMap::<_, HashSet<Operation>>::new();
        for &operation in named {
            let chain = self.profile.chain(operation);
            let mut strongest = HashMap::new();
            let own = chain
                .entries
                .iter()
                .take_while(|one| one.operation == operation);
            for (index, entry) in own.enumerate() {
                let (Some(rule), Some(filter)) = (entry.rule, &entry.filter) else {
                    continue;
                };
                let same = *strongest.entry(filter).or_insert(index);
                let cover = &chain.entries[strongest_cover(chain, entry, same)];
                if cover.effect.action() != entry.effect.action() {
                    shadowed.extend(cover.rule.map(|cover| (rule, filter, cover)));
                    operations
                        .entry((rule, filter))
                        .or_default()
                        .insert(operation);
                }
            }
        }
        let mut by_rules = BTreeMap::<_, Vec<&Filter>>::new();
        for (rule, filter, cover) in shadowed {
            let lost = operations.remove(&(rule, filter));
            if lost.is_some_and(|lost| lost.len() == rules[rule].operations.len()) {
                by_rules.entry((rule, cover)).or_default().push(filter);
            }
        }
        for ((rule, cover), filters) in by_rules {
            let subject = match filters.len() - 1 {
                0 => filters[0].to_string(),
                others => format!("{} and {others} more", filters[0]),
            };
            self.report_shadow(&rules[rule], &subject, &rules[cover]);
        }
    }

    /// Of the unfiltered rules on one operation only the last counts.
    fn check_replaced(&mut self) {
        let mut last: HashMap<Operation, &Rule> = HashMap::new();
        let unfiltered = self
            .profile
            .rules
            .iter()
            .filter(|rule| rule.filters.is_empty());
        for rule in unfiltered.rev() {
            let counting = rule
                .operations
                .iter()
                .map(|&one| *last.entry(one).or_insert(rule));
            let counting = Vec::from_iter(counting);
            if counting.iter().all(|other| other.action != rule.action) {
                self.report_shadow(rule, rule.operations[0].name(), counting[0]);
            }
        }
    }

    fn report_shadow(&mut self, rule: &Rule, subject: &str, cover: &Rule) {
        let message = format!(
            "the {} of {subject} never decides: the later {} on {} covers all of it",
            rule.action,
            cover.action,
            self.line_of(cover),
        );
        let fix = "move this rule after that one, or remove it";
        self.warn(&rule.span, "shadowed-rule", message, fix);
    }
}

/// The index of the strongest entry that matches all that `entry` does; `known` is one such.
fn strongest_cover(chain: &Chain, entry: &ChainEntry, known: usize) -> usize {
    let lists = chain.by_stem.along(entry.stem(entry.operation));
    let candidates = lists.flat_map(|list| list.iter().take(MAX_COVERS)).copied();
    let covering = candidates.filter(|&index| {
        let filters = chain.entries[index]
            .filter
            .as_ref()
            .zip(entry.filter.as_ref());
        index < known && filters.is_some_and(|(outer, inner)| covers(outer, inner, entry.operation))
    });
    covering.min().unwrap_or(known)
}

/// Whether `outer` plainly matches all that `inner` does.
fn covers(outer: &Filter, inner: &Filter, operation: Operation) -> bool {
    if let Filter::All(parts) = inner {
        return parts.iter().any(|part| covers(outer, part, operation));
    }
    if let (Filter::Network(outer), Filter::Network(inner)) = (outer, inner) {
        return outer.side == inner.side
            && outer.localhost <= inner.localhost
            && (outer.port.is_none() || outer.port == inner.port)
            && (outer.ipv6.is_none() || outer.ipv6 == inner.ipv6)
            && (outer.protocol.is_none() || outer.protocol == inner.protocol);
    }
    let (Some(wide), Some(narrow)) = (outer.pattern_for(operation), inner.pattern_for(operation))
    else {
        return false;
    };
    outer.form() == inner.form() && wide.covers(narrow)
}

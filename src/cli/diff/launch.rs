//! The parts of a policy that a launch applies, and that are in no profile.

use std::collections::BTreeSet;
use std::fmt::Display;

use super::report::Row;
use crate::policy::{EnvValue, Resolved};

/// Entries of one kind, and what it means to be without one and to have it.
struct Setting {
    name: &'static str,
    states: [&'static str; 2],
    entries: BTreeSet<String>,
}

fn settings(policy: &Resolved) -> [Setting; 12] {
    fn setting(
        name: &'static str,
        states: [&'static str; 2],
        entries: impl IntoIterator<Item = impl Display>,
    ) -> Setting {
        let entries = entries.into_iter().map(|one| one.to_string()).collect();
        Setting {
            name,
            states,
            entries,
        }
    }
    let variables = policy.set_env.iter().map(|(name, value)| {
        let (EnvValue::Exact(value) | EnvValue::Expandable(value)) = value;
        format!("{name}={value}")
    });
    let copies = policy
        .copies
        .iter()
        .map(|copy| format!("{} to {}", copy.from, copy.to));
    let files = policy.homes.iter().flat_map(|home| &home.json);
    let homes = files.filter_map(|file| {
        let written = Vec::from_iter(file.outside.iter().map(ToString::to_string)).join(", ");
        let from = file.from.as_ref()?;
        Some(if written.is_empty() {
            from.to_string()
        } else {
            format!("{from}, writing back {written}")
        })
    });
    let settings = policy.settings_copies.iter().flat_map(|copy| {
        copy.from
            .iter()
            .map(|from| format!("{from} as {}", copy.to.variable))
    });
    let words = |(name, words): (&String, &Vec<String>)| format!("{name} {}", words.join(" "));
    let (arguments, options) = (policy.arguments.iter(), policy.env_options.iter());
    let network = &policy.network;
    [
        setting("domain", ["unlisted", "allow"], &network.domains),
        setting("deny-domain", ["unlisted", "deny"], &network.deny_domains),
        setting("forward", ["unlisted", "allow"], &network.forward),
        setting("pass-env", ["unlisted", "allow"], &policy.pass_env),
        setting("set-env", ["unlisted", "set"], variables),
        setting("copy", ["unlisted", "copied"], copies),
        setting("home", ["unlisted", "copied"], homes),
        setting("settings", ["unlisted", "copied"], settings),
        setting("arguments", ["unlisted", "set"], arguments.map(words)),
        setting("options", ["unlisted", "set"], options.map(words)),
        setting(
            "open-url",
            ["unlisted", "allow"],
            policy.opens_urls.then_some("https"),
        ),
        setting(
            "secret",
            ["unlisted", "routed"],
            policy.secrets.iter().map(|secret| secret.describe()),
        ),
    ]
}

/// The entries that only one of two policies has.
pub fn changes(old: &Resolved, new: &Resolved) -> Vec<Row> {
    let mut rows = Vec::new();
    for (old, new) in settings(old).into_iter().zip(settings(new)) {
        for entry in old.entries.symmetric_difference(&new.entries) {
            let is_added = new.entries.contains(entry);
            rows.push(Row {
                widens: is_added != (new.states[1] == "deny"),
                operation: new.name,
                operations: vec![new.name],
                operations_in_short: vec![new.name.to_owned()],
                target: entry.clone(),
                old: new.states[usize::from(!is_added)].to_owned(),
                new: new.states[usize::from(is_added)].to_owned(),
                ..Row::default()
            });
        }
    }
    rows
}

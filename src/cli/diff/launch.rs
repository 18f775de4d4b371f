//! The parts of a policy that a launch applies, and that are in no profile.

use std::collections::BTreeSet;
use std::fmt::Display;

use self::Treatment::{Allow, Copied, Deny, Routed, Set};
use super::report::Row;
use crate::policy::{EnvValue, Resolved};

/// What a policy that has an entry does with it.
#[derive(Clone, Copy, PartialEq)]
enum Treatment {
    Allow,
    Deny,
    Set,
    Copied,
    Routed,
}

impl Treatment {
    fn name(self) -> &'static str {
        match self {
            Allow => "allow",
            Deny => "deny",
            Set => "set",
            Copied => "copied",
            Routed => "routed",
        }
    }
}

/// The entries of one kind.
struct LaunchSetting {
    name: &'static str,
    treatment: Treatment,
    entries: BTreeSet<String>,
}

fn settings(policy: &Resolved) -> [LaunchSetting; 12] {
    fn setting(
        name: &'static str,
        treatment: Treatment,
        entries: impl IntoIterator<Item = impl Display>,
    ) -> LaunchSetting {
        let entries = entries.into_iter().map(|one| one.to_string()).collect();
        LaunchSetting {
            name,
            treatment,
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
        setting("domain", Allow, &network.domains),
        setting("deny-domain", Deny, &network.deny_domains),
        setting("forward", Allow, &network.forward),
        setting("pass-env", Allow, &policy.pass_env),
        setting("set-env", Set, variables),
        setting("copy", Copied, copies),
        setting("home", Copied, homes),
        setting("settings", Copied, settings),
        setting("arguments", Set, arguments.map(words)),
        setting("options", Set, options.map(words)),
        setting("open-url", Allow, policy.opens_urls.then_some("https")),
        setting(
            "secret",
            Routed,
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
            let states = ["unlisted", new.treatment.name()];
            rows.push(Row {
                widens: is_added != (new.treatment == Deny),
                operation: new.name,
                operations: vec![new.name],
                operations_in_short: vec![new.name.to_owned()],
                target: entry.clone(),
                old: states[usize::from(!is_added)].to_owned(),
                new: states[usize::from(is_added)].to_owned(),
                ..Row::default()
            });
        }
    }
    rows
}

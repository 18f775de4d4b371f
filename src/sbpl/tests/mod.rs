//! Whole profiles, asked what they allow.

mod diffs;
mod findings;
mod language;
mod model;
mod verdicts;

use super::{Loader, Profile, Target, Verdict};

fn load_with(loader: &Loader, rules: &str) -> Profile {
    let text = format!("(version 1)\n{rules}");
    (loader.load("test.sb", &text)).unwrap_or_else(|error| panic!("{error}"))
}

fn load(rules: &str) -> Profile {
    load_with(&Loader::new(), rules)
}

/// `access` is an operation, a space and a target.
fn verdict(profile: &Profile, access: &str) -> Verdict {
    let (operation, target) = access.split_once(' ').unwrap_or((access, ""));
    let operation = operation.parse().unwrap();
    let target = Target::parse(operation, target).unwrap();
    profile.decide(operation, &target).verdict
}

/// Each case is a verdict, a space and an access.
#[track_caller]
fn assert_verdicts(profile: &Profile, cases: &[&str]) {
    for case in cases {
        let (expected, access) = case.split_once(' ').unwrap();
        assert_eq!(verdict(profile, access).to_string(), expected, "{access}");
    }
}

/// The same cases on every run, so that a failure is never a matter of luck.
fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}

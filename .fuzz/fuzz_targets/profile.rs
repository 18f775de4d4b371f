//! Any text loads or is refused, and whatever loads can be linted and compared.

#![no_main]

use libfuzzer_sys::fuzz_target;
use sbgen::internals::sbpl::{Loader, SensitivePaths, Profile, Verdict, diff, lint};

fuzz_target!(|text: &str| {
    let text = format!("(version 1){text}");
    let profile = match Profile::parse(&text) {
        Ok(profile) => profile,
        Err(error) => return assert!(error.to_string().contains("profile:")),
    };
    lint(&Loader::new(), "profile", &text, &SensitivePaths::default());
    let itself = diff(&profile, &profile);
    assert!(itself.changes.is_empty() && itself.doubts.is_empty());

    let empty = Profile::parse("(version 1)").unwrap();
    for change in diff(&empty, &profile).changes {
        let verdict = profile.decide(change.operations[0], &change.target).verdict;
        let is_confirmed = verdict != Verdict::Unknown
            && change
                .new
                .effect
                .to_string()
                .starts_with(&verdict.to_string());
        assert!(is_confirmed || change.condition.is_some(), "{change:?}");
    }
});

//! Small random profiles, against a naive reading of the precedence rules and against brute force.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use super::*;
use crate::sbpl::filter::Query;
use crate::sbpl::{Action, Operation, Rule, VnodeType, diff};

const OPERATIONS: [Operation; 3] = [
    Operation::FILE_READ_DATA,
    Operation::FILE_READ_METADATA,
    Operation::FILE_WRITE_DATA,
];

/// Every path of up to five characters from those that the filters use, and one more.
static TARGETS: LazyLock<Vec<Target>> = LazyLock::new(|| {
    let mut paths = vec!["/".to_owned()];
    let mut next = 0;
    while paths[next].len() < 5 {
        let longer = ["a", "b", "c", "/"].map(|c| format!("{}{c}", paths[next]));
        paths.extend(longer.into_iter().filter(|path| !path.contains("//")));
        next += 1;
    }
    paths.retain(|path| path == "/" || !path.ends_with('/'));
    let typed = |path: String| {
        let kinds = [VnodeType::RegularFile, VnodeType::Directory];
        kinds.map(|kind| Target::path(path.clone()).with_vnode_type(kind))
    };
    paths.into_iter().flat_map(typed).collect()
});

fn filter() -> impl Strategy<Value = String> {
    let test = prop_oneof![
        // Only a prefix has a known meaning with a trailing slash.
        4 => r#"\(((literal|subpath) "/([abA]{1,2}(/[ab])?)?|prefix "/([abA]{1,2}(/[ab]?)?)?)"\)"#,
        2 => r#"\(regex "(\^/)?((a|b|/|\.|\[\^a\]|\(a\|b/\))[*+?]?){1,3}\$?"\)"#,
        1 => r"\(vnode-type DIRECTORY\)",
    ];
    test.prop_recursive(2, 5, 2, |inner| {
        prop_oneof![
            inner.clone().prop_map(|one| format!("(require-not {one})")),
            ("all|any", vec(inner, 2))
                .prop_map(|(how, two)| format!("(require-{how} {})", two.concat())),
        ]
    })
}

fn rule() -> impl Strategy<Value = String> {
    let operation = select(
        &[
            "default",
            "file*",
            "file-read*",
            "file-read*",
            "file-read-data",
        ][..],
    );
    ("allow|deny", operation, vec(filter(), 0..3)).prop_map(|(action, operation, filters)| {
        format!("({action} {operation} {})\n", filters.concat())
    })
}

/// Two profiles, one a small edit of the other: most such pairs are the same or nearly.
fn pair() -> impl Strategy<Value = [String; 2]> {
    (vec(rule(), 1..6), rule(), 0..6usize, 0..6usize).prop_map(|(old, added, at, other)| {
        let mut new = old.clone();
        match other {
            0..3 => new.insert(at % old.len(), added),
            _ => new.swap(at % old.len(), other % old.len()),
        }
        [old.concat(), new.concat()]
    })
}

fn naive(profile: &Profile, operation: Operation, target: &Target) -> Action {
    let query = Query {
        operation,
        target,
        key: &target.text,
        assumed: &[],
    };
    let matches = |rule: &&Rule| rule.filters.iter().any(|one| one.matches(&query).unwrap());
    let deciding = operation.lineage().find_map(|level| {
        let named = || {
            profile
                .rules()
                .iter()
                .filter(move |rule| rule.operations.contains(&level))
        };
        (named().rfind(matches)).or(named().rfind(|rule| rule.filters.is_empty()))
    });
    deciding.map_or(Action::Deny, Rule::action)
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn the_index_changes_no_verdict(rules in vec(rule(), 0..8)) {
        let profile = load(&rules.concat());
        for target in TARGETS.iter() {
            let expected = naive(&profile, Operation::FILE_READ_DATA, target).into();
            prop_assert_eq!(profile.decide(Operation::FILE_READ_DATA, target).verdict, expected, "{}", target);
        }
    }

    #[test]
    fn diff_agrees_with_brute_force(texts in pair()) {
        let [old, new] = texts.map(|text| load(&text));
        let found = diff(&old, &new);
        prop_assert!(found.doubts.is_empty());
        let verdicts = |operation, target: &Target| [&old, &new].map(|one| one.decide(operation, target).verdict);
        let mut reported = BTreeSet::new();
        for change in &found.changes {
            for &operation in change.operations.iter().filter(|one| OPERATIONS.contains(one)) {
                let printed = change.target.to_string();
                let claimed = [&change.old, &change.new].map(|side| side.effect.action().into());
                prop_assert_eq!(verdicts(operation, &Target::parse(operation, &printed).unwrap()), claimed);
                reported.insert((operation, change.widens()));
            }
        }
        for operation in OPERATIONS {
            for target in TARGETS.iter() {
                let [before, after] = verdicts(operation, target);
                let is_reported = reported.contains(&(operation, after == Verdict::Allow));
                prop_assert!(before == after || is_reported, "missed {operation} {target}");
            }
        }
    }
}

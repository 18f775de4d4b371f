use std::sync::atomic::{AtomicUsize, Ordering};

use super::*;
use crate::policy::{Access, Origin};

const ENTRIES: [&str; 6] = [
    "/x/lib",
    "/x/share",
    "/x/a",
    "/x/b",
    "/x/unused",
    "/x/optional",
];

/// What each tool opens, in order. One path of each group will do, and an empty one always does.
fn opens(tool: Option<&str>) -> &'static [&'static [&'static str]] {
    match tool {
        None => &[&["/x/lib/libc"]],
        Some("either") => &[
            &["/x/lib/libc"],
            &["/x/optional/file", ""],
            &["/x/a/file", "/x/b/file"],
        ],
        Some(_) => &[&["/x/lib/libc"], &["/x/share/zones/utc"], &["/x/a/file"]],
    }
}

fn play(tool: Option<&str>, grants: &[Grant], logs: bool) -> ToolRun {
    let allowed = |path: &&str| {
        path.is_empty()
            || grants
                .iter()
                .any(|grant| grant.region.path.contains(&AbsPath::from_text(path)))
    };
    let mut denied = Vec::new();
    for group in opens(tool) {
        denied.extend(
            group
                .iter()
                .filter(|path| logs && !allowed(path))
                .map(|path| AbsPath::from_text(path)),
        );
        if !group.iter().any(allowed) {
            return ToolRun {
                failure: Some(format!("cannot open {}", group[0])),
                denied,
            };
        }
    }
    ToolRun {
        failure: None,
        denied,
    }
}

fn search(experiment: RunTool) -> SearchResult {
    let grant = |path| {
        Grant::new(
            Region::subpath(AbsPath::from_text(path)),
            Access::Read,
            Origin::Baseline,
            "",
        )
    };
    Search {
        entries: &ENTRIES.map(grant),
        experiment,
        progress: &|_| (),
    }
    .run(&["either", "strict"])
    .unwrap()
}

fn lines(found: &SearchResult) -> Vec<String> {
    let line = |(&entry, need): (&usize, &EntryUse)| {
        let narrower = Vec::from_iter(need.narrower.iter().map(AbsPath::as_str));
        format!(
            "{} {:?} {:?} {narrower:?}",
            ENTRIES[entry], need.tools, need.witness
        )
    };
    found.needs.iter().map(line).collect()
}

#[test]
fn only_needed_entries_stay_and_a_substitute_gives_way() {
    let found = search(&|tool, grants| Ok(play(tool, grants, true)));
    let expected = [
        r#"/x/lib {"either", "strict"} ("either", "cannot open /x/lib/libc") []"#,
        r#"/x/share {"strict"} ("strict", "cannot open /x/share/zones/utc") ["/x/share/zones"]"#,
        r#"/x/a {"either", "strict"} ("either", "cannot open /x/a/file") []"#,
    ];
    assert_eq!(lines(&found), expected);
    assert!(found.flaky.is_empty());
}

#[test]
fn a_silent_log_finds_the_same_entries() {
    let found = search(&|tool, grants| Ok(play(tool, grants, false)));
    assert_eq!(Vec::from_iter(found.needs.into_keys()), [0, 1, 2]);
}

#[test]
fn a_tool_that_stops_passing_is_called_flaky() {
    let passes = AtomicUsize::new(0);
    let found = search(&|tool, grants| {
        let mut seen = play(tool, grants, true);
        if tool == Some("strict")
            && seen.failure.is_none()
            && passes.fetch_add(1, Ordering::Relaxed) > 0
        {
            seen.failure = Some("bad luck".to_owned());
        }
        Ok(seen)
    });
    assert_eq!(found.flaky, ["strict"]);
}

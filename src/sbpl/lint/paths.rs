//! Paths in a spelling that the kernel never sees: it checks the resolved path, and rules are
//! never normalised.

use std::collections::HashSet;

use super::{Linter, note_if};
use crate::os::PRIVATE_LINKS;
use crate::sbpl::filter::Filter;
use crate::sbpl::pattern::{Pattern, PatternKind, has_trailing_slash, is_within};
use crate::sbpl::token::quoted;
use crate::sbpl::{Action, Operation, Rule, Target, Verdict, VnodeType};

const DATA_VOLUME: &str = "/system/volumes/data";
/// The directories of the data volume that the kernel names by their short path.
const FIRMLINKS: [&str; 8] = [
    "/applications",
    "/cores",
    "/library",
    "/opt",
    "/private",
    "/users",
    "/usr/local",
    "/volumes",
];

struct Mistake {
    code: &'static str,
    cause: String,
    /// The stem that would match if there is just one, and otherwise advice.
    meant: Result<String, &'static str>,
}

impl Linter<'_> {
    pub(super) fn check_paths(&mut self) {
        let mut patterns = Vec::new();
        for rule in &self.profile.rules {
            for filter in &rule.filters {
                filter.each_test(&mut |test| {
                    if let Filter::Path(pattern) = test {
                        patterns.push((rule, &**pattern));
                    }
                });
            }
        }
        let certain = patterns.iter().filter(|(_, one)| !one.is_uncertain());
        let keys = certain.flat_map(|(rule, one)| {
            let operations = rule.operations.iter();
            operations.map(|&operation| (rule.action, operation, one.kind, one.stem()))
        });
        let written: HashSet<_> = keys.collect();
        for (rule, pattern) in &patterns {
            let Some(Mistake { code, cause, meant }) = mistake(pattern) else {
                continue;
            };
            // Listing both spellings is a common precaution, and does no harm.
            let key = meant.as_ref().map(|meant| self.profile.matching.key(meant));
            let has_both = key.is_ok_and(|key| {
                let is_written = |&one| written.contains(&(rule.action, one, pattern.kind, &*key));
                rule.operations.iter().all(is_written)
            });
            let fix = match meant {
                Ok(_) if has_both => "remove it: the other spelling is there too".to_owned(),
                Ok(meant) if pattern.kind == PatternKind::Regex => {
                    format!(
                        "make the regex match paths that start with {}",
                        quoted(&meant)
                    )
                }
                Ok(meant) => format!("write {}", quoted(&meant)),
                Err(advice) => advice.to_owned(),
            };
            let (kind, text) = (pattern.kind.name(), quoted(&pattern.text));
            let message = format!("({kind} {text}) {cause}");
            self.report(&pattern.span, note_if(has_both), code, message, fix);
        }
    }

    /// The kernel checks each symlink that a path crosses, and programs write `/etc`, not `/private/etc`.
    pub(super) fn check_links(&mut self) {
        let reads = |rule: &&Rule| {
            let covers = |operation: &Operation| operation.covers(Operation::FILE_READ_DATA);
            rule.action == Action::Allow && rule.operations.iter().any(covers)
        };
        for link in PRIVATE_LINKS {
            let target = Target::path(link).with_vnode_type(VnodeType::Symlink);
            if self
                .profile
                .decide(Operation::FILE_READ_METADATA, &target)
                .verdict
                != Verdict::Deny
            {
                continue;
            }
            let real = format!("/private{link}");
            let filters = self
                .profile
                .rules
                .iter()
                .filter(reads)
                .flat_map(|rule| &rule.filters);
            let mut patterns = filters.filter_map(|one| one.pattern_for(Operation::FILE_READ_DATA));
            if let Some(pattern) = patterns.find(|one| is_within(one.stem(), &real)) {
                let message = format!(
                    "what is in {real} cannot be opened by way of {link}, since that symlink is closed"
                );
                let fix = format!("add (allow file-read-metadata (literal {}))", quoted(link));
                // /tmp and /var mostly hold workspaces, which programs reach by their real paths.
                self.report(
                    &pattern.span,
                    note_if(link != "/etc"),
                    "closed-symlink",
                    message,
                    fix,
                );
            }
        }
    }
}

fn mistake(pattern: &Pattern) -> Option<Mistake> {
    let stem = pattern.stem();
    let is_whole = matches!(pattern.kind, PatternKind::Literal | PatternKind::Subpath);
    let in_data_volume = stem.strip_prefix(DATA_VOLUME).unwrap_or_default();
    let (code, cause, meant) = if stem.is_empty() && !is_whole {
        return None;
    } else if !stem.starts_with('/') {
        let cause = "never matches: paths are absolute, and `~` and variables are not expanded";
        let advice =
            "write the resolved, absolute path; for a home directory, use (param \"HOME\") with -D";
        ("relative-path", cause.to_owned(), Err(advice))
    } else if let Some(link) = PRIVATE_LINKS
        .iter()
        .find(|link| reaches_below(pattern, link))
    {
        let meant = format!("/private{}", pattern.spelled_stem());
        let cause = format!("misses its files: {link} is a symlink, and the kernel checks {meant}");
        ("symlink-path", cause, Ok(meant))
    } else if FIRMLINKS.iter().any(|link| is_within(in_data_volume, link)) {
        let meant = pattern.spelled_stem().get(DATA_VOLUME.len()..)?.to_owned();
        let cause = format!("never matches: the kernel checks the firmlink's short name, {meant}");
        ("firmlink-path", cause, Ok(meant))
    } else if let Some(part) = stray_part(stem, is_whole) {
        let cause = format!("is not normalised by Seatbelt, and no resolved path has {part}");
        let mut meant = normalized(&pattern.spelled_stem());
        // Without its final slash, a prefix would match the directory's siblings too.
        if !is_whole && stem.ends_with('/') && meant != "/" {
            meant.push('/');
        }
        ("unnormalized-path", cause, Ok(meant))
    } else if has_trailing_slash(pattern.kind, &pattern.text) {
        let cause = "has a trailing slash: whether it then matches anything is not measured";
        (
            "unnormalized-path",
            cause.to_owned(),
            Ok(normalized(&pattern.text)),
        )
    } else if pattern.kind != PatternKind::Regex && stem.contains('*') {
        let cause = "matches only a name with a real `*` in it: Seatbelt has no globs";
        let advice = "use subpath for a directory's contents, or else prefix or regex";
        ("glob-in-path", cause.to_owned(), Err(advice))
    } else {
        return None;
    };
    Some(Mistake { code, cause, meant })
}

/// Whether the pattern is about what lies below `link`. A rule on the link itself is no mistake.
fn reaches_below(pattern: &Pattern, link: &str) -> bool {
    let stem = pattern.stem();
    is_within(stem, link) && (stem != link || pattern.matches(&format!("{link}/x")))
}

fn stray_part(stem: &str, is_whole: bool) -> Option<&'static str> {
    let has = |part: &str| stem.contains(&format!("{part}/")) || (is_whole && stem.ends_with(part));
    if stem.contains("//") {
        Some("a doubled slash")
    } else {
        (has("/.") || has("/..")).then_some("a `.` or `..`")
    }
}

fn normalized(path: &str) -> String {
    let mut parts = Vec::new();
    for part in path.split('/') {
        match part {
            "" | "." => {}
            ".." => drop(parts.pop()),
            _ => parts.push(part),
        }
    }
    format!("/{}", parts.join("/"))
}

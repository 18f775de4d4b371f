//! What a profile allows or denies that its author is unlikely to want.

use std::collections::HashSet;
use std::net::SocketAddr;

use super::{Linter, note_if};
use crate::os::HOME_PARENTS;
use crate::sbpl::compare::compare_around;
use crate::sbpl::decide::{Decision, Effect, Verdict};
use crate::sbpl::filter::{Filter, Side};
use crate::sbpl::operation::Operation;
use crate::sbpl::pattern::{Pattern, PatternKind};
use crate::sbpl::target::{Protocol, Target, VnodeType};
use crate::sbpl::token::quoted;
use crate::text::{code_span, shell_word};

/// How many home directories, projects and writable places are tried.
const MAX_TRIED: usize = 64;
/// Profiles are linted as macOS reads them.
const HOMES: &str = HOME_PARENTS[0];

/// The paths that get a finding when a profile allows them. `~/` stands for each home directory.
#[derive(Debug, Default)]
pub struct SensitivePaths {
    /// Home directories that are known, besides those that the profile mentions.
    pub homes: Vec<String>,
    pub credentials: Vec<String>,
    /// From which code runs later, outside the sandbox.
    pub run_later: Vec<String>,
    /// The same, relative to a project's top.
    pub run_later_in_projects: Vec<String>,
}

/// The paths that one rule opens.
struct Opened<'p> {
    decision: Decision<'p>,
    /// The rule names the place itself, and a comment says why.
    is_deliberate: bool,
    paths: Vec<String>,
}

impl Opened<'_> {
    fn in_short(&self) -> String {
        match self.paths.len() {
            0..=4 => self.paths.join(", "),
            count => format!("{} and {} more", self.paths[..3].join(", "), count - 3),
        }
    }
}

impl<'p> Linter<'p> {
    pub(super) fn check_exposure(&mut self, places: &SensitivePaths) {
        self.check_root();
        self.check_outbound();
        self.check_renames();
        let homes = self.homes(places.homes.clone());
        let in_homes = |paths: &[String]| -> Vec<String> {
            let placed = paths.iter().flat_map(|path| match path.strip_prefix('~') {
                Some(rest) => homes.iter().map(|home| format!("{home}{rest}")).collect(),
                None => vec![path.clone()],
            });
            placed.collect()
        };
        self.check_credentials(in_homes(&places.credentials));
        self.check_code(in_homes(&places.run_later), false);
        for project in self.projects() {
            let inside = places.run_later_in_projects.iter();
            self.check_code(
                inside.map(|path| format!("{project}/{path}")).collect(),
                true,
            );
        }
    }

    fn check_root(&mut self) {
        let root = Target::path("/").with_vnode_type(VnodeType::Directory);
        let decision = self.profile.decide(Operation::FILE_READ_DATA, &root);
        if decision.verdict == Verdict::Deny {
            let message = "file-read-data / is denied, so on macOS 13 and later every program \
                           aborts before main, with status 134 and no message";
            let fix = "add (allow file-read-data (literal \"/\"))";
            self.warn(
                &self.span_of(decision.rule),
                "root-unreadable",
                message.into(),
                fix,
            );
        }
    }

    fn check_outbound(&mut self) {
        for protocol in [Protocol::Tcp, Protocol::Udp] {
            let target = Target::address(protocol, SocketAddr::from(([203, 0, 113, 1], 9)));
            let decision = self.profile.decide(Operation::NETWORK_OUTBOUND, &target);
            if let (Verdict::Allow, Some(filter @ Filter::Network(endpoint))) =
                (decision.verdict, decision.filter)
                && endpoint.side == Side::Local
            {
                let message = format!(
                    "{filter} opens all outbound traffic, such as network-outbound {target}, \
                     because a socket that is not bound yet matches it"
                );
                let fix = "use `remote` for network-outbound, and `local` only for network-bind \
                           and network-inbound";
                return self.warn(
                    &self.span_of(decision.rule),
                    "local-opens-outbound",
                    message,
                    fix,
                );
            }
        }
    }

    /// The patterns that stand alone in the rules that give `operation` this effect.
    fn patterns(
        &self,
        operation: Operation,
        effect: Effect,
    ) -> impl Iterator<Item = &'p Pattern> + use<'p> {
        let entries = self.profile.chain(operation).entries.iter().rev();
        entries.filter_map(move |entry| match &entry.filter {
            Some(Filter::Path(pattern)) if entry.effect == effect => Some(&**pattern),
            _ => None,
        })
    }

    /// The directories that may be written to, with all below them.
    fn writable(&self) -> impl Iterator<Item = &'p str> + use<'p> {
        let patterns = self.patterns(Operation::FILE_WRITE_CREATE, Effect::Allow);
        let trees = patterns.filter(|pattern| pattern.kind == PatternKind::Subpath);
        trees.map(|pattern| &*pattern.text)
    }

    fn check_renames(&mut self) {
        let (read, unlink) = (Operation::FILE_READ_DATA, Operation::FILE_WRITE_UNLINK);
        let named = self
            .patterns(read, Effect::Deny)
            .filter(|one| one.regex.is_none());
        let itself_and_below = |one: &Pattern| {
            [
                one.text.clone(),
                format!("{}/x", one.text.trim_end_matches('/')),
            ]
        };
        let mut hidden = Vec::from_iter(named.flat_map(itself_and_below));
        let chains = [read, unlink].map(|operation| self.profile.chain(operation));
        // Any other deny needs a search for a path that it hides.
        let is_plain = |filter: &Filter| matches!(filter, Filter::Path(one) if one.regex.is_none());
        let others = chains[0].entries.iter().filter(|entry| {
            entry.effect == Effect::Deny && entry.filter.as_ref().is_some_and(|one| !is_plain(one))
        });
        let others = Vec::from_iter(others);
        let comparison = compare_around(read, chains, self.profile.matching, &others);
        let found = self.disagreements(read, comparison);
        hidden.extend(found.iter().map(|one| one.target.text.to_string()));
        if hidden.is_empty() {
            return;
        }
        let readable = self
            .writable()
            .filter(|top| !top.starts_with("/dev/") && self.allows(read, top));
        let destinations = Vec::from_iter(readable);
        let destinations =
            self.within_limit(destinations, "directories to move a denied file into");
        let mut reported = HashSet::new();
        for path in &hidden {
            let decision = self.on_file(read, path);
            if let (Verdict::Deny, Some(rule), Some(filter)) =
                (decision.verdict, decision.rule, decision.filter)
                && !reported.contains(filter)
                && let Some((from, to)) = self.revealing_move(path, &destinations)
            {
                reported.insert(filter);
                let command = code_span(&format!("mv {} {}", shell_word(from), shell_word(&to)));
                let message = format!("{path} cannot be read, but it can be after {command}");
                let fix = format!(
                    "add (deny file-write-unlink {filter}), and the same for a literal of each \
                     directory above it that may be moved"
                );
                self.warn(&rule.span, "rename-defeats-deny", message, fix);
            }
        }
    }

    /// A rename of `path` or of a directory above it, after which it can be read.
    fn revealing_move<'a>(
        &self,
        path: &'a str,
        destinations: &[&str],
    ) -> Option<(&'a str, String)> {
        // Only root may move directories as near the root as /Users/me or /private/var/tmp.
        let unmovable = if path.starts_with("/private/var/") {
            4
        } else {
            3
        };
        let mut ends = path
            .match_indices('/')
            .map(|(at, _)| at)
            .chain([path.len()])
            .skip(unmovable);
        ends.find_map(|end| {
            let (from, below) = path.split_at(end);
            let (parent, _) = from.rsplit_once('/')?;
            let is_movable = self.allows(Operation::FILE_WRITE_UNLINK, from);
            let places =
                is_movable.then(|| [parent].into_iter().chain(destinations.iter().copied()))?;
            let to = places.map(|folder| format!("{folder}/moved")).find(|to| {
                self.allows(Operation::FILE_WRITE_CREATE, to)
                    && self.allows(Operation::FILE_READ_DATA, &format!("{to}{below}"))
            })?;
            Some((from, to))
        })
    }

    /// `homes` and those that the profile mentions, or else one that stands for any.
    fn homes(&mut self, mut homes: Vec<String>) -> Vec<String> {
        let key = |home: &str| self.profile.matching.key(home).into_owned();
        let filters = self.profile.rules.iter().flat_map(|rule| &rule.filters);
        for filter in filters {
            filter.each_test(&mut |test| {
                if let Filter::Path(pattern) = test
                    && let Some((name, _)) = split_home(pattern.stem())
                    && !matches!(name, "" | "shared")
                    && homes.len() <= MAX_TRIED
                    && let home = format!("{HOMES}/{name}")
                    && !homes.iter().any(|known| key(known) == key(&home))
                {
                    homes.push(home);
                }
            });
        }
        homes.extend(homes.is_empty().then(|| format!("{HOMES}/me")));
        self.within_limit(homes, "home directories")
    }

    /// The writable directories that look like a user's own work.
    fn projects(&mut self) -> Vec<&'p str> {
        let is_project = |path: &&str| {
            let below_home = split_home(path).and_then(|(_, rest)| rest);
            below_home.is_some_and(|rest| !rest.starts_with('.') && !rest.starts_with("Library"))
        };
        self.within_limit(self.writable().filter(is_project).collect(), "projects")
    }

    /// The first [`MAX_TRIED`] of `places`. If there are more, that is a finding.
    fn within_limit<T>(&mut self, mut places: Vec<T>, kind: &str) -> Vec<T> {
        if places.len() > MAX_TRIED {
            let cause = format!("it names more than {MAX_TRIED} {kind}");
            self.warn_of_partial_check(&cause, "lint a copy without the rules on the first ones");
            places.truncate(MAX_TRIED);
        }
        places
    }

    /// Those of `places` in which `operation` is allowed, by the rule that allows it.
    fn opened(&self, operation: Operation, places: Vec<String>) -> Vec<Opened<'p>> {
        let chain = self.profile.chain(operation);
        let mut all: Vec<Opened> = Vec::new();
        for top in places {
            let key = self.profile.matching.key(&top).into_owned();
            let inside = format!("{key}/");
            let named = chain
                .by_stem
                .under(&inside)
                .flat_map(|(_, indices)| indices);
            let named =
                named.filter_map(|&at| chain.entries[at].filter.as_ref()?.pattern_for(operation));
            let named = named.map(|pattern| pattern.spelled_stem().into_owned());
            let mut probes = [top.clone(), format!("{top}/x")].into_iter().chain(named);
            let Some(path) = probes.find(|path| self.allows(operation, path)) else {
                continue;
            };
            let decision = self.on_file(operation, &path);
            let is_named = decision
                .filter
                .is_some_and(|one| one.stem(operation).starts_with(&key));
            let is_deliberate =
                is_named && decision.rule.is_some_and(|rule| !rule.reason().is_empty());
            let address = |decision: &Decision| decision.rule.map(std::ptr::from_ref);
            let is_alike = |other: &&mut Opened| {
                (address(&other.decision), other.is_deliberate)
                    == (address(&decision), is_deliberate)
            };
            match all.iter_mut().find(is_alike) {
                Some(other) => other.paths.push(path),
                None => all.push(Opened {
                    decision,
                    is_deliberate,
                    paths: vec![path],
                }),
            }
        }
        all
    }

    fn check_credentials(&mut self, stores: Vec<String>) {
        for opened in self.opened(Operation::FILE_READ_DATA, stores) {
            let message = format!("credentials can be read: {}", opened.in_short());
            let (span, severity) = (
                self.span_of(opened.decision.rule),
                note_if(opened.is_deliberate),
            );
            let fix = fix_for(&opened, "file-read* file-read-data");
            self.report(&span, severity, "readable-credentials", message, fix);
        }
    }

    /// `in_project` lowers it to a note, since a profile does not say what is a project.
    fn check_code(&mut self, places: Vec<String>, in_project: bool) {
        for opened in self.opened(Operation::FILE_WRITE_DATA, places) {
            let message = format!(
                "code that runs later, outside the sandbox, can be written: {}",
                opened.in_short()
            );
            let severity = note_if(opened.is_deliberate || in_project);
            let fix = fix_for(&opened, "file-write* file-write-data");
            self.report(
                &self.span_of(opened.decision.rule),
                severity,
                "writable-code",
                message,
                fix,
            );
        }
    }
}

/// The user's name in a path at or below a home directory, and the rest of the path.
fn split_home(path: &str) -> Option<(&str, Option<&str>)> {
    let (parent, rest) = path.split_at_checked(HOMES.len())?;
    let mut parts = rest.strip_prefix('/')?.splitn(2, '/');
    (parent.eq_ignore_ascii_case(HOMES)).then_some((parts.next()?, parts.next()))
}

fn fix_for(opened: &Opened, operations: &str) -> String {
    match opened.is_deliberate {
        true => "nothing, if the comment above the rule still holds".to_owned(),
        false => format!(
            "narrow the rule, or end the profile with (deny {operations} (subpath {})) for each; \
             where it is needed, name the place in a rule with a comment above it",
            quoted(&opened.paths[0])
        ),
    }
}

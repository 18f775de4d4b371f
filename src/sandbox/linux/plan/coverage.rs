//! Which layer enforces each rule.

use std::fs;

use super::files::plain_path;
use super::{FilePlan, Plan, Right, Rights, alternatives, denies_existence, governs};
use crate::sandbox::linux::host::{HostFeatures, abi};
use crate::sandbox::linux::profile_query::ProfileQuery;
use crate::sandbox::{Coverage, Enforcement};
use crate::sbpl::{
    Action, AddressFilter, Filter, Operation, PatternKind, Protocol, Rule, Verdict, VnodeType,
};

/// How a rule is enforced if not by the kernel, and why.
type Shortfall = (Enforcement, &'static str);

impl Plan {
    pub fn coverage(&self, query: &ProfileQuery, host: &HostFeatures) -> Vec<Coverage> {
        let cover = |rule: &Rule| {
            let existence = denies_existence(rule).then_some((
                Enforcement::Supervised,
                "only the observer can make a path appear absent",
            ));
            let shortfall = self.shortfall(query, host, rule).max(existence);
            Coverage {
                line: rule.line(),
                rule: rule.to_string(),
                enforcement: shortfall.map_or(Enforcement::Kernel, |(enforcement, _)| enforcement),
                note: shortfall.map(|(_, note)| note.to_owned()),
            }
        };
        query.rules().iter().map(cover).collect()
    }

    /// The shortfall of the rule's least enforced part.
    fn shortfall(
        &self,
        query: &ProfileQuery,
        host: &HostFeatures,
        rule: &Rule,
    ) -> Option<Shortfall> {
        let rights = Rights::ALL
            .iter()
            .filter(|right| governs(rule, right.operation()));
        let rights: Vec<_> = rights.collect();
        if rights.is_empty() && !governs(rule, Operation::NETWORK_BIND) {
            return beyond_landlock(rule, host);
        }
        let of_part = |filter: &Filter, right| match (filter, rule.action()) {
            (Filter::Network(_), _) if self.performs(rule) && !self.network.private => None,
            (Filter::Path(name), _) if name.text == crate::policy::OWN_LOOPBACK => {
                (!self.network.own_loopback).then_some((
                    Enforcement::NotEnforced,
                    "without a network namespace the loopback is the host's, and stays closed",
                ))
            }
            (Filter::Network(endpoint), action) => self.address_shortfall(endpoint, action, host),
            (_, _) if right == Right::Connect && self.performed.sends => None,
            (_, _) if right == Right::Connect && host.abi < abi::UNIX_SOCKETS => Some((
                Enforcement::Supervised,
                "this Landlock ABI does not govern Unix sockets",
            )),
            (_, Action::Allow) => self
                .files
                .omission(query, filter, right)
                .map(|note| (Enforcement::NotEnforced, note)),
            (_, Action::Deny) => self
                .files
                .supervision(query, filter, right)
                .map(|note| (Enforcement::Supervised, note)),
        };
        let of_filter = |filter: &Filter| match filter {
            Filter::Network(_) => of_part(filter, Right::Connect),
            _ if rights.is_empty() => Some((
                Enforcement::Supervised,
                "Landlock lets a socket be made wherever a file can be",
            )),
            _ => rights
                .iter()
                .filter_map(|&right| of_part(filter, right))
                .max(),
        };
        alternatives(rule).into_iter().filter_map(of_filter).max()
    }

    /// Whether the observer itself makes every call that a rule on addresses governs.
    fn performs(&self, rule: &Rule) -> bool {
        let is_tcp = |filter: &&Filter| match filter {
            Filter::Network(endpoint) => endpoint.protocol == Some(Protocol::Tcp),
            _ => true,
        };
        rule.operations() == [Operation::NETWORK_OUTBOUND]
            && self.performed.connects
            && (self.performed.sends || alternatives(rule).iter().all(is_tcp))
    }

    fn address_shortfall(
        &self,
        endpoint: &AddressFilter,
        action: Action,
        host: &HostFeatures,
    ) -> Option<Shortfall> {
        let needed_abi = match endpoint.protocol {
            Some(Protocol::Tcp) => abi::TCP,
            _ => abi::UDP,
        };
        let note = match action {
            Action::Deny => "Landlock has only lists of allowed ports",
            _ if self.network.private && endpoint.protocol == Some(Protocol::Udp) => {
                return Some((
                    Enforcement::NotEnforced,
                    "UDP stays inside the private network",
                ));
            }
            _ if self.network.private => return None,
            _ if endpoint.localhost => "on the host's network Landlock filters ports, not hosts",
            _ if endpoint.port.is_some() && host.abi < needed_abi => {
                "this Landlock ABI does not filter these ports"
            }
            _ => return None,
        };
        Some((Enforcement::Supervised, note))
    }
}

/// For a rule on no operation that Landlock has a right for.
fn beyond_landlock(rule: &Rule, host: &HostFeatures) -> Option<Shortfall> {
    let is_about = |family| {
        rule.operations()
            .iter()
            .any(|named| named.name().starts_with(family))
    };
    let starts_processes = is_about("process-exec") || is_about("process-fork");
    if is_about("file-read") {
        Some((
            Enforcement::NotEnforced,
            "Landlock does not govern `stat`, so all metadata is readable",
        ))
    } else if is_about("file-write") {
        Some((
            Enforcement::Supervised,
            "Landlock does not govern changes to metadata",
        ))
    } else if rule.operations() == [Operation::FILE_TEST_EXISTENCE] {
        // The kernel allows it everywhere, and the caller accounts for a deny.
        None
    } else if starts_processes && rule.action() == Action::Allow && rule.filters().is_empty() {
        None
    } else if is_about("process-info") && !host.has_namespaces() {
        Some((
            Enforcement::NotEnforced,
            "without a PID namespace, /proc shows other processes",
        ))
    } else if is_about("signal") || is_about("process-info") {
        None
    } else {
        Some((Enforcement::NotEnforced, "Linux has no counterpart"))
    }
}

impl FilePlan {
    /// Why the kernel alone would let through some of what this filter denies.
    pub(super) fn supervision(
        &self,
        query: &ProfileQuery,
        filter: &Filter,
        right: Right,
    ) -> Option<&'static str> {
        let (path, kind) = match narrowest_test(filter).and_then(plain_path) {
            Some((path, kind @ PatternKind::Literal)) => (path, kind),
            // With a further condition, what it denies may lie in any grant below it.
            Some((path, kind @ PatternKind::Subpath)) if matches!(filter, Filter::Path(_)) => {
                (path, kind)
            }
            _ => {
                return self
                    .overlaps(filter, right)
                    .then_some("only the observer can match a pattern");
            }
        };
        if !self.grants(path, right) && !self.grants(&path.join("child"), right) {
            return None;
        }
        let mount = self
            .mount_over(path)
            .filter(|mount| mount.view.stops(right));
        let is_pinned = self.pins.binary_search_by_key(&path, |pin| pin).is_ok();
        let is_literal = kind == PatternKind::Literal;
        let is_overruled = || {
            let verdict = query
                .decide(right.operation(), path, VnodeType::RegularFile)
                .verdict;
            verdict == Verdict::Allow && matches!(filter, Filter::Path(_))
        };
        match mount {
            Some(mount) if mount.directory => None,
            Some(_) => Some("a mount on one file is lost if the file is replaced from outside"),
            None if is_literal
                && right.is_on_entries()
                && (is_pinned || !self.grants(path, right)) =>
            {
                None
            }
            None if is_overruled() => None,
            None if fs::symlink_metadata(path).is_err() => {
                Some("the path does not exist, so nothing can be mounted on it")
            }
            None => Some("no mount can hold it here"),
        }
    }

    /// Why the kernel will refuse some of what this filter allows.
    fn omission(
        &self,
        query: &ProfileQuery,
        filter: &Filter,
        right: Right,
    ) -> Option<&'static str> {
        let Some((path, kind)) = plain_path(filter) else {
            let top = narrowest_test(filter).and_then(plain_path);
            if top.is_some_and(|(top, _)| self.lists(top)) {
                return None;
            }
            return Some("Landlock has no patterns: allowed only where another rule allows it");
        };
        let found = fs::symlink_metadata(path)
            .ok()
            .map(|metadata| VnodeType::from(metadata.file_type()));
        let decision = query.decide(
            right.operation(),
            path,
            found.unwrap_or(VnodeType::RegularFile),
        );
        let is_masked = self
            .mount_over(path)
            .is_some_and(|mount| mount.view.stops(right));
        let holder = match (kind, path.parent()) {
            (PatternKind::Prefix, Some(parent)) if right != Right::Ioctl => parent,
            _ => path,
        };
        if decision.verdict != Verdict::Allow
            || (self.grants(&holder.join("child"), right) && !is_masked)
        {
            return None;
        }
        match (found, kind) {
            (_, PatternKind::Prefix) if right != Right::Ioctl => {
                Some("Landlock has no prefixes: only the path itself is granted, if it exists")
            }
            (None, _) if right == Right::Write => {
                Some("the path does not exist, and Landlock cannot grant its creation")
            }
            (Some(VnodeType::Directory), PatternKind::Literal) => {
                Some("Landlock cannot grant a directory without all that is below it")
            }
            (Some(VnodeType::RegularFile), _) if right.is_on_entries() => {
                Some("the file can be written in place, but not replaced")
            }
            _ => None,
        }
    }

    /// Whether a grant of `right` and the paths that `filter` could match have any in common.
    fn overlaps(&self, filter: &Filter, right: Right) -> bool {
        let stem = match narrowest_test(filter) {
            Some(Filter::Path(pattern)) => pattern.stem(),
            _ if matches!(filter, Filter::Network(_)) => return false,
            _ => "",
        };
        self.grants_with_stem(stem, right)
    }
}

/// A test on the path that every match of `filter` passes.
fn narrowest_test(filter: &Filter) -> Option<&Filter> {
    match filter {
        Filter::Path(_) => Some(filter),
        Filter::All(all) => all
            .iter()
            .filter_map(narrowest_test)
            .max_by_key(|test| match test {
                Filter::Path(pattern) => pattern.stem().len(),
                _ => 0,
            }),
        _ => None,
    }
}

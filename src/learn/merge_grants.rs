//! Merges needs into the fewest grants that cover them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::need::{Need, PathNeed};
use crate::denial::Group;
use crate::policy::{AbsPath, Access, Port, Scope};
use crate::prefix_map::PrefixMap;

/// This many entries of one directory are granted as the directory.
pub const MANY_SIBLINGS: usize = 5;
/// With this many different ports, the program is taken to pick them at random.
const MANY_PORTS: usize = 3;

/// A denial, and the narrowest grant that ends it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Wanted {
    pub need: Need,
    pub cause: Group,
}

/// A grant, and the needs that it covers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Candidate {
    pub need: Need,
    /// Never empty.
    pub parts: Vec<Wanted>,
}

impl Candidate {
    /// The denial that says most about why this is needed.
    pub fn main_cause(&self) -> &Group {
        let strength = |part: &&Wanted| Reverse(part.need.as_path().map(|need| need.access));
        let part = self.parts.iter().min_by_key(strength);
        &part.expect("a candidate has parts").cause
    }
}

/// One candidate for each distinct need.
pub fn separate(wanted: &[Wanted]) -> Vec<Candidate> {
    gather(wanted, Need::clone)
}

/// The fewest grants that cover `wanted`, with many siblings as their directory where `may_merge`.
pub fn merge_grants(
    wanted: &[Wanted],
    may_merge: impl Fn(&AbsPath, Access) -> bool,
) -> Vec<Candidate> {
    let needs: BTreeSet<_> = wanted.iter().map(|wanted| &wanted.need).collect();
    let paths: Vec<_> = needs.iter().filter_map(|need| need.as_path()).collect();
    let crowded = crowded_directories(&paths);
    let merged = crowded
        .iter()
        .filter(|need| may_merge(&need.path, need.access));
    let all = paths.into_iter().chain(merged);
    let all = PrefixMap::new(all.map(|need| (need.path.as_str(), need)));
    let many =
        |kind: fn(&Need) -> bool| needs.iter().filter(|need| kind(need)).count() >= MANY_PORTS;
    let any_listen = many(|need| matches!(need, Need::Listen(_)));
    let any_connect = many(|need| matches!(need, Need::Connect(_)));
    gather(wanted, |need| match need {
        Need::Path(need) => Need::Path(widest(&all, need).clone()),
        Need::Listen(_) if any_listen => Need::Listen(Port::Any),
        Need::Connect(_) if any_connect => Need::Connect(Port::Any),
        other => other.clone(),
    })
}

fn gather(wanted: &[Wanted], grant_for: impl Fn(&Need) -> Need) -> Vec<Candidate> {
    let mut parts = BTreeMap::<_, Vec<_>>::new();
    for wanted in wanted {
        let grant = grant_for(&wanted.need);
        parts.entry(grant).or_default().push(wanted.clone());
    }
    let candidates = parts
        .into_iter()
        .map(|(need, parts)| Candidate { need, parts });
    candidates.collect()
}

/// The directories with many entries that the same access is needed on, or below.
fn crowded_directories(needs: &[&PathNeed]) -> Vec<PathNeed> {
    let mut entries = BTreeMap::<_, BTreeSet<_>>::new();
    for need in needs {
        let mut entry = need.path.clone();
        for directory in need.path.ancestors() {
            let siblings = entries.entry((directory.clone(), need.access)).or_default();
            siblings.insert(std::mem::replace(&mut entry, directory));
        }
    }
    entries.retain(|_, siblings| siblings.len() >= MANY_SIBLINGS);
    let tree = |(directory, access)| PathNeed::new(directory, access, Scope::Subpath);
    entries.into_keys().map(tree).collect()
}

/// The need in `all` that covers `need`, and that no other covers. `need` is in `all`.
fn widest<'a>(all: &PrefixMap<&'a PathNeed>, need: &'a PathNeed) -> &'a PathNeed {
    let breadth = |scope| [Scope::Prefix, Scope::Subpath].map(|wide| scope != wide);
    let covering = all.along(need.path.as_str()).flatten().copied();
    let found = covering
        .filter(|other| other.covers(need))
        .min_by_key(|one| {
            (
                one.is_stat(),
                &one.path,
                Reverse(one.access),
                breadth(one.scope),
                !one.create,
            )
        });
    let found = found.unwrap_or(need);
    // Any grant below a directory lets that directory be seen.
    let inside = format!("{}/", found.path.as_str().trim_end_matches('/'));
    match all.under(&inside).find(|(path, _)| *path != "/") {
        Some((_, below)) if found.is_stat() => widest(all, below[0]),
        _ => found,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::denial::DeniedBy;

    fn wanted(need: Need) -> Wanted {
        let cause = Group {
            operation: need.to_string().into(),
            target: None,
            protocol: None,
            origin: DeniedBy::Profile,
            count: 1,
            processes: BTreeSet::new(),
            noise: None,
        };
        Wanted { need, cause }
    }

    fn path(access: Access, scope: Scope, path: &str) -> Wanted {
        let path = AbsPath::from_text(path);
        wanted(Need::Path(PathNeed::new(path, access, scope)))
    }

    fn reads(directory: &str, count: usize) -> Vec<Wanted> {
        let read = |number| {
            path(
                Access::Read,
                Scope::Literal,
                &format!("{directory}/{number}"),
            )
        };
        (0..count).map(read).collect()
    }

    fn merged(wanted: &[Wanted]) -> Vec<String> {
        let candidates = merge_grants(wanted, |directory, _| directory.depth() > 1);
        let words = candidates
            .iter()
            .map(|candidate| candidate.need.to_string());
        words.collect()
    }

    #[test]
    fn many_siblings_become_their_directory_and_few_stay() {
        let wanted = [reads("/a/many", MANY_SIBLINGS), reads("/a/few", 2)].concat();
        let expected = ["read /a/few/0", "read /a/few/1", "read /a/many"];
        assert_eq!(merged(&wanted), expected);
        assert_eq!(merged(&reads("/forbidden", 9)).len(), 9);
    }

    #[test]
    fn one_write_among_many_reads_makes_no_directory_writable() {
        let mut wanted = reads("/a/b", 9);
        wanted.push(path(Access::Write, Scope::Subpath, "/a/b/log"));
        assert_eq!(merged(&wanted), ["read /a/b", "write /a/b/log"]);
    }

    #[test]
    fn the_way_to_a_grant_needs_no_grant_of_its_own() {
        let step = |text| path(Access::Metadata, Scope::Literal, text);
        let wanted = [
            vec![step("/a"), step("/a/b/0"), step("/a-b")],
            reads("/a/b", 1),
        ]
        .concat();
        assert_eq!(merged(&wanted), ["metadata /a-b", "read /a/b/0"]);
    }

    #[test]
    fn ever_new_ports_become_any_port() {
        let connect = |port| wanted(Need::Connect(Port::Number(port)));
        assert_eq!(merged(&[1, 2, 2].map(connect)), ["connect 1", "connect 2"]);
        assert_eq!(merged(&[1, 2, 3].map(connect)), ["connect any"]);
    }

    fn any_need() -> impl Strategy<Value = Wanted> {
        let access = prop::sample::select(&[Access::Metadata, Access::Read, Access::Write][..]);
        let scope = prop::sample::select(&[Scope::Literal, Scope::Subpath, Scope::Prefix][..]);
        (access, scope, "/x(/(a|ab|a-|b|c|é)){1,3}")
            .prop_map(|(access, scope, text)| path(access, scope, &text))
    }

    proptest! {
        #[test]
        fn each_need_is_covered_once_and_no_grant_covers_another(
            wanted in prop::collection::vec(any_need(), 0..40),
        ) {
            let candidates = merge_grants(&wanted, |_, _| true);
            let parts = candidates.iter().map(|candidate| candidate.parts.len());
            prop_assert_eq!(parts.sum::<usize>(), wanted.len());
            for Candidate { need, parts } in &candidates {
                let covers = |other: &Need| need.as_path().unwrap().covers(other.as_path().unwrap());
                prop_assert!(parts.iter().all(|part| covers(&part.need)));
                prop_assert_eq!(candidates.iter().filter(|other| covers(&other.need)).count(), 1);
            }
        }
    }
}

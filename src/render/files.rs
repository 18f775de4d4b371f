//! Rules on paths: grants, denies, and what follows from them.

use std::collections::BTreeSet;

use super::filter::FilterExpr;
use super::section::{Head, Section};
use crate::os::Os;
use crate::policy::{
    AbsPath, Access, Ancestors, Deny, Evidence, Exception, Grant, JsonFile, Origin, PathSet,
    PolicyError, Resolved, Scope,
};
use crate::sbpl::Action;

type Rendered = Result<Section, PolicyError>;

/// `file-link` and `file-clone` are allowed by default and belong to no wildcard.
const DENY_WRITING: &str = "file-write* file-link";
const DENY_ALL: &str =
    "file-read* file-read-data file-read-metadata file-write* file-link file-clone";
/// Without the specific reads, so that a later grant can open a part.
const DENY_CREDENTIAL: &str = "file-read* file-write* file-link file-clone";

/// The grants that `belongs` picks.
pub fn grants(
    title: &'static str,
    resolved: &Resolved,
    belongs: impl Fn(&Grant) -> bool,
) -> Rendered {
    let mut section = Section::new(title);
    for grant in resolved.grants.iter().filter(|grant| belongs(grant)) {
        let operations = match grant.access {
            Access::Metadata => "file-read-metadata",
            Access::Read => "file-read*",
            Access::Write => "file-read* file-write*",
        };
        let mut comment = format!("{}: {}", grant.origin, grant.why);
        let tools = grant.tools.join(", ");
        let caveat = match grant.evidence {
            Some(Evidence::Measured) => None,
            Some(Evidence::Reported) => Some("reported"),
            None => super::default_caveat(&grant.origin, resolved),
        };
        match (caveat, tools.as_str()) {
            (Some(caveat), "") => comment += &format!(" ({caveat})"),
            (Some(caveat), _) => comment += &format!(" ({caveat} for {tools})"),
            (None, "") => {}
            (None, _) => comment += &format!(" (needed by {tools})"),
        }
        let region = FilterExpr::region(&grant.region)?;
        section.add(&Head::new(Action::Allow, operations, &comment), &region);
        if grant.by_entry {
            let directories = FilterExpr::fixed("vnode-type", "DIRECTORY");
            let head = Head::new(Action::Allow, "file-read-data", comment);
            section.add(&head, &FilterExpr::all([region, directories]));
        }
    }
    Ok(section)
}

/// The denies that `belongs` picks.
pub fn denies(
    title: &'static str,
    resolved: &Resolved,
    belongs: impl Fn(&Deny) -> bool,
) -> Rendered {
    let mut section = Section::new(title);
    let denies = Vec::from_iter(resolved.denies.iter().filter(|deny| belongs(deny)));
    let sockets = resolved.granted_sockets();
    // Many patterns within the same many directories name each once, not once for each pair.
    let share_directories = |a: &&Deny, b: &&Deny| {
        matches!(a.exception, Some(Exception::Outside(_)))
            && (&a.origin, &a.exception) == (&b.origin, &b.exception)
    };
    for alike in denies.chunk_by(share_directories) {
        let deny = alike[0];
        let start = match deny.region.scope {
            Scope::Prefix if deny.region.glob.is_none() => &deny.region.path.join(".."),
            _ => &deny.region.path,
        };
        let operations = match deny.origin {
            _ if !deny.hides => DENY_WRITING,
            Origin::Credential => DENY_CREDENTIAL,
            // File rules do not govern a connection to a socket.
            _ if sockets.touches(start) => &format!("{DENY_ALL} network-outbound"),
            _ => DENY_ALL,
        };
        let regions = alike.iter().map(|deny| FilterExpr::region(&deny.region));
        let mut filter = FilterExpr::any(regions.collect::<Result<Vec<_>, _>>()?);
        if let Some(exception) = &deny.exception {
            filter = filter.except(exception)?;
        }
        let comment = format!("{}: {}", deny.origin, deny.why);
        if deny.seems_absent && resolved.target.os == Os::Linux {
            section.add(
                &Head::new(Action::Deny, "file-test-existence", &comment),
                &filter,
            );
        }
        section.add(&Head::new(Action::Deny, operations, comment), &filter);
    }
    Ok(section)
}

/// A directory of sockets does not open those in a credential store below it, such as gpg-agent's.
pub fn credential_sockets(resolved: &Resolved) -> Rendered {
    let mut section = Section::new("Sockets in credential stores");
    let sockets = resolved.granted_sockets();
    let is_store = |deny: &&Deny| deny.origin == Origin::Credential && deny.hides;
    for deny in resolved.denies.iter().filter(is_store) {
        if !(deny.region.path.parent()).is_some_and(|parent| sockets.holds(&parent)) {
            continue;
        }
        let store = PathSet::new(resolved.target.os, [&deny.region]);
        let named = resolved.socket_regions();
        let named = Vec::from_iter(named.filter(|socket| store.holds(&socket.path)));
        let mut filter = FilterExpr::region(&deny.region)?;
        if !named.is_empty() {
            filter = filter.except(&Exception::Regions(named))?;
        }
        let comment = format!("{}: {}", deny.origin, deny.why);
        section.add(
            &Head::new(Action::Deny, "network-outbound", comment),
            &filter,
        );
    }
    Ok(section)
}

/// What it takes to walk to each grant: the directories above it and the symlinks on the way.
pub fn ancestors(resolved: &Resolved) -> Rendered {
    let mut section = Section::new("Ancestors of the grants");
    if resolved.ancestors == Ancestors::None {
        return Ok(section);
    }
    let mut steps = Steps::default();
    for grant in &resolved.grants {
        steps.add(
            &grant.region.path,
            grant.region.glob.is_some(),
            &grant.links,
        );
    }
    for socket in &resolved.network.sockets {
        steps.add(&socket.path, true, &socket.links);
    }
    let readable = resolved.granted(Access::Read);
    let stores = resolved
        .denies
        .iter()
        .filter(|deny| deny.origin == Origin::Credential);
    let stores = PathSet::new(resolved.target.os, stores.map(|deny| &deny.region));
    let leads_to_credential = |step: &AbsPath| {
        resolved
            .grants
            .iter()
            .any(|grant| grant.names_credential && step.contains(&grant.region.path))
    };
    let comment = "ancestors and symlinks: getcwd and realpath work, and listing them does not";
    let head = Head::new(Action::Allow, "file-read-metadata", comment);
    for step in &steps.0 {
        let is_needed = if stores.holds(step) {
            leads_to_credential(step)
        } else {
            !readable.holds(step)
        };
        if is_needed {
            section.add(&head, &FilterExpr::literal(step)?);
        }
    }
    // Landlock could only grant a directory with all that is below it.
    if resolved.ancestors == Ancestors::List && resolved.target.os == Os::Macos {
        let given = resolved
            .grants
            .iter()
            .filter(|grant| grant.origin.is_user_or_workspace());
        let directories: BTreeSet<_> = given
            .flat_map(|grant| grant.region.path.ancestors())
            .collect();
        let comment =
            "--ancestors list: runtimes that open each directory above the one they work in";
        let head = Head::new(Action::Allow, "file-read-data", comment);
        for directory in directories
            .iter()
            .filter(|directory| !stores.holds(directory))
        {
            section.add(&head, &FilterExpr::literal(directory)?);
        }
    }
    Ok(section)
}

/// Rules match paths, so moving a directory above a denied file would end the deny. These forbid it.
pub fn pins(resolved: &Resolved) -> Rendered {
    let mut section = Section::new("Paths that cannot be moved or replaced");
    let writable = resolved.granted(Access::Write);
    let mut steps = Steps::default();
    for deny in &resolved.denies {
        let added = steps.add(&deny.region.path, deny.region.glob.is_some(), &deny.links);
        for step in added.iter().filter(|step| writable.holds(step)) {
            let comment = format!(
                "{}: moving or replacing this would get around a deny beneath it",
                deny.origin
            );
            let head = Head::new(Action::Deny, "file-write-create file-write-unlink", comment);
            section.add(&head, &FilterExpr::literal(step)?);
        }
    }

    let comment = "a save of a protected file is refused, and sbgen keeps it for sandboxed runs";
    let head = Head::new(Action::Deny, "file-write-unlink", comment);
    let files = resolved.homes.iter().flat_map(|home| &home.json);
    for region in files.filter_map(JsonFile::refused_saves) {
        section.add(&head, &FilterExpr::region(&region)?);
    }

    let is_root = |path: &&AbsPath| path.parent().is_some_and(|parent| !writable.holds(&parent));
    let trees = resolved.grants.iter().filter(|grant| {
        grant.access == Access::Write && grant.region.is_tree() && grant.origin != Origin::Runtime
    });
    let roots: BTreeSet<_> = trees
        .map(|grant| &grant.region.path)
        .filter(is_root)
        .filter(|root| !steps.0.contains(root))
        .collect();
    let comment = "writable grants: a symlink in place of one would redirect the next launch";
    let [unlink, create] = ["file-write-unlink", "file-write-create"]
        .map(|operation| Head::new(Action::Deny, operation, comment));
    for root in roots {
        let root = FilterExpr::literal(root)?;
        section.add(&unlink, &root);
        section.add(
            &create,
            &FilterExpr::all([root, FilterExpr::fixed("vnode-type", "SYMLINK")]),
        );
    }
    Ok(section)
}

/// Directories and symlinks that lie on the way to something.
#[derive(Default)]
struct Steps(BTreeSet<AbsPath>);

impl Steps {
    /// Adds the way to `path`, and returns the steps that are new.
    fn add(&mut self, path: &AbsPath, itself: bool, links: &[AbsPath]) -> Vec<AbsPath> {
        let first = if itself {
            Some(path.clone())
        } else {
            path.parent()
        };
        let mut added = Vec::new();
        for mut step in first.into_iter().chain(links.iter().cloned()) {
            // A step that is known brought its ancestors along.
            while self.0.insert(step.clone()) {
                added.push(step.clone());
                step.push("..");
            }
        }
        added
    }
}

//! Read denies that miss a credential store, or that close too much.

use std::collections::BTreeMap;
use std::path::Path;

use crate::claude::pattern::{with_tilde, without_tail};
use crate::claude::permission::PermissionRule;
use crate::claude::settings::{Item, Settings};
use crate::finding::Finding;
use crate::finding::Severity::Warning;
use crate::policy::catalogue::CATALOGUE;

/// A read deny, and its path with `~` for a home directory.
struct ReadDeny<'a> {
    item: Item<'a>,
    path: String,
    is_rule: bool,
}

/// The first deny of each path, with its position among all denies.
struct DeniesByPath<'a>(BTreeMap<&'a Path, (usize, &'a ReadDeny<'a>)>);

impl<'a> DeniesByPath<'a> {
    fn new(denies: &'a [ReadDeny]) -> DeniesByPath<'a> {
        let last_first = denies.iter().enumerate().rev();
        let mut index = BTreeMap::new();
        index.extend(last_first.map(|(at, deny)| (Path::new(&deny.path), (at, deny))));
        DeniesByPath(index)
    }

    /// The denies that contain `path`, in the order of the file.
    fn containing(&self, path: &str) -> impl Iterator<Item = &'a ReadDeny<'a>> + use<'a> {
        let above = Path::new(path).ancestors().chain([Path::new("/")]);
        BTreeMap::from_iter(above.filter_map(|one| self.0.get(one).copied())).into_values()
    }
}

pub fn findings(settings: &Settings) -> Vec<Finding> {
    let listed =
        (settings.items("filesystem.denyRead").into_iter()).map(|item| (item.text, item, false));
    let rules = settings.permissions("deny").into_iter().filter_map(|item| {
        let rule = PermissionRule::parse(item.text);
        Some((rule.argument.filter(|_| rule.tool == "Read")?, item, true))
    });
    let denies = Vec::from_iter(listed.chain(rules).map(|(path, item, is_rule)| ReadDeny {
        path: with_tilde(without_tail(path)),
        item,
        is_rule,
    }));
    let index = DeniesByPath::new(&denies);
    let grants = settings.items("filesystem.allowRead");
    let mut findings = Vec::from_iter(
        grants
            .iter()
            .filter_map(|one| reopened(settings, one, &index)),
    );
    for deny in &denies {
        findings
            .extend(denies_root(settings, deny).or_else(|| misses_home(settings, deny, &index)));
    }
    findings
}

fn contains(outer: &str, inner: &str) -> bool {
    outer == "/" || Path::new(inner).starts_with(outer)
}

/// A narrower grant wins over a deny.
fn reopened(settings: &Settings, item: &Item, denies: &DeniesByPath) -> Option<Finding> {
    let grant = with_tilde(without_tail(item.text));
    let stays_denied = |store: &str| {
        (denies.containing(store)).any(|deny| deny.path != grant && contains(&grant, &deny.path))
    };
    let is_secret = CATALOGUE.secrets.file.of_path(&grant).is_some();
    let (store, why) = CATALOGUE.stores().find(|(store, _)| {
        contains(&grant, store) && !stays_denied(store) || is_secret && contains(store, &grant)
    })?;
    let deny = denies.containing(&grant).next()?;
    let message = format!(
        "{:?} reopens {store} ({why}), which {} closes",
        item.text, deny.item.location
    );
    let fix = "remove it, or name only the files there that hold no secret";
    Some(settings.finding(Warning, "store-reopened", &item.location, message, fix))
}

fn denies_root(settings: &Settings, deny: &ReadDeny) -> Option<Finding> {
    (deny.path == "/" && !deny.is_rule).then(|| {
        let message = "a denyRead of / closes the system's own files too, so a command starts only if \
                       allowRead lists each folder that it loads from";
        settings.finding(Warning, "root-unreadable", &deny.item.location, message, "write \"~/\"")
    })
}

/// A relative pattern starts at the project, where no store is.
fn misses_home(settings: &Settings, deny: &ReadDeny, denies: &DeniesByPath) -> Option<Finding> {
    let name = deny.path.trim_start_matches("./").trim_start_matches("**/");
    let meant = format!("~/{name}");
    let mut in_projects = CATALOGUE
        .groups
        .iter()
        .flat_map(|group| &group.paths.project);
    // In user settings, the sandbox's relative paths have a finding of their own.
    let is_missed = (deny.is_rule || settings.scope.in_repository())
        && CATALOGUE
            .stores()
            .any(|(store, _)| contains(&store, &meant))
        && !in_projects.any(|file| file == name)
        && denies.containing(&meant).next().is_none();
    is_missed.then(|| {
        let message = format!(
            "{:?} is relative to the project, so {meant} stays readable",
            deny.item.text
        );
        let fix = match deny.is_rule {
            true => format!("write Read({meant})"),
            false => format!("write {meant:?}"),
        };
        settings.finding(Warning, "path-dialect", &deny.item.location, message, fix)
    })
}

//! Where a proposed grant must stop.

use std::sync::LazyLock;

use serde::Deserialize;

use super::Refusal;
use super::need::from_home;
use crate::policy::exits::EXITS;
use crate::policy::sensitive::{Classifier, Sensitive};
use crate::policy::{AbsPath, Access, Target};
use crate::text::wildcard_match;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Lists {
    shared: Vec<String>,
    secret: Vec<Secret>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Secret {
    names: Vec<String>,
    kind: String,
}

static LISTS: LazyLock<Lists> =
    LazyLock::new(|| toml::from_str(include_str!("limits.toml")).expect("limits.toml is valid"));

/// The lists, laid out for one target.
pub struct Limits {
    /// With symlinks resolved, as in denials.
    pub home: AbsPath,
    pub workspace: AbsPath,
    classifier: Classifier,
}

impl Limits {
    pub fn new(target: &Target) -> Limits {
        Limits {
            home: target.real_home(),
            workspace: target.real_workspace(),
            classifier: Classifier::new(target),
        }
    }

    /// Refuses credentials, and writes to what runs later outside the sandbox.
    pub fn check_path(&self, path: &AbsPath, access: Access) -> Result<(), Refusal> {
        let classify = |path| self.classifier.classify(path);
        match classify(path).or(classify(&self.as_own(path))) {
            Some(Sensitive::Credential(store)) => Err(Refusal::Credential(&store.why)),
            _ if access != Access::Write => Ok(()),
            Some(Sensitive::Protected(group)) => Err(Refusal::Protected(group)),
            None if self.is_shared(path) => Ok(()),
            None => way_out(EXITS.write.reason(&self.spell(path))),
        }
    }

    pub fn check_socket(&self, path: &AbsPath) -> Result<(), Refusal> {
        self.check_path(path, Access::Read)?;
        check_secret(path.as_str())?;
        way_out(EXITS.socket.reason(&self.spell(path)))
    }

    pub fn check_name(&self, name: &str) -> Result<(), Refusal> {
        check_secret(name)?;
        way_out(EXITS.service.reason(name))
    }

    /// Whether `directory` is a home, a system root, or a place for many programs' files.
    pub fn is_shared(&self, directory: &AbsPath) -> bool {
        let spelled = self.spell(directory);
        let leads_to = |listed: &String| {
            let mut listed = listed.split('/');
            let is_next = |next: &str, name: &str| next == "*" || next.eq_ignore_ascii_case(name);
            (spelled.split('/')).all(|name| listed.next().is_some_and(|next| is_next(next, name)))
        };
        directory.depth() < 2 || directory.contains(&self.home) || LISTS.shared.iter().any(leads_to)
    }

    /// Whether a grant on `directory` may stand in for grants on some of what it holds.
    pub fn may_fold_into(&self, directory: &AbsPath, access: Access) -> bool {
        let is_at_stake =
            |sensitive| access == Access::Write || matches!(sensitive, Sensitive::Credential(_));
        let own = self.as_own(directory);
        !self.is_shared(directory)
            // The user's other projects are there.
            && !directory.contains(&self.workspace)
            && self.check_path(directory, access).is_ok()
            && !self.classifier.touched_by(directory).any(is_at_stake)
            && !self.classifier.touched_by(&own).any(is_at_stake)
    }

    /// The same place in the target's home, for a path in someone else's: a log's, or root's.
    fn as_own(&self, path: &AbsPath) -> AbsPath {
        let home = path.ancestors().find(AbsPath::is_a_home);
        match home.and_then(|home| home.way_to(path)) {
            Some(way) if !self.home.contains(path) => self.home.join(way),
            _ => path.clone(),
        }
    }

    /// As the lists spell it.
    fn spell(&self, path: &AbsPath) -> String {
        from_home(&self.as_own(path), &self.home)
    }
}

fn check_secret(name: &str) -> Result<(), Refusal> {
    let applies = |secret: &&Secret| {
        secret
            .names
            .iter()
            .any(|listed| wildcard_match(listed, name))
    };
    let secret = LISTS.secret.iter().find(applies);
    secret.map_or(Ok(()), |secret| Err(Refusal::Credential(&secret.kind)))
}

fn way_out(reason: Option<&'static str>) -> Result<(), Refusal> {
    reason.map_or(Ok(()), |how| Err(Refusal::WayOut(how)))
}

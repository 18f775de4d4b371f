//! Paths, sockets and services that are never proposed as grants.

use super::Refusal;
use crate::policy::catalogue::{CATALOGUE, Classifier, Sensitive};
use crate::policy::{AbsPath, Access, Target};

/// The catalogue, laid out for one target.
pub struct Limits {
    /// With symlinks resolved, as in denials.
    pub home: AbsPath,
    pub workspace: AbsPath,
    classifier: Classifier,
    /// The files in credential stores that hold no secret.
    not_secret: Vec<AbsPath>,
    /// The shared directories that the environment has moved.
    moved: Vec<AbsPath>,
}

impl Limits {
    pub fn new(target: &Target) -> Limits {
        let placed = |written: &String| Some(target.follow(&target.place(written).ok()?).path);
        let stores = CATALOGUE.credentials.iter();
        Limits {
            not_secret: (stores
                .flat_map(|store| &store.not_secret)
                .filter_map(placed))
            .collect(),
            moved: CATALOGUE.places.moved.iter().filter_map(placed).collect(),
            home: target.real_home(),
            workspace: target.real_workspace(),
            classifier: Classifier::new(target),
        }
    }

    /// Refuses credentials, and writes to what runs later outside the sandbox.
    pub fn check_path(&self, path: &AbsPath, access: Access) -> Result<(), Refusal> {
        let classify = |path| self.classifier.classify(path);
        match classify(path).or(classify(&self.as_own(path))) {
            Some(Sensitive::Credential(store))
                if access == Access::Write || !self.is_not_secret(path) =>
            {
                Err(Refusal::Credential(&store.why))
            }
            _ if access != Access::Metadata
                && let Some(why) = CATALOGUE.secrets.file.of_path(&self.spell(path)) =>
            {
                Err(Refusal::Credential(why))
            }
            _ if access != Access::Write => Ok(()),
            Some(Sensitive::Protected(group)) => Err(Refusal::Protected(group)),
            _ if self.is_shared(path) => Ok(()),
            _ => refuse_escape(CATALOGUE.write_escape(&self.spell(path))),
        }
    }

    pub fn is_not_secret(&self, path: &AbsPath) -> bool {
        self.not_secret.iter().any(|listed| listed.contains(path))
    }

    pub fn check_socket(&self, path: &AbsPath) -> Result<(), Refusal> {
        self.check_path(path, Access::Read)?;
        refuse_secret(CATALOGUE.secrets.socket.of_path(path.as_str()))?;
        refuse_escape(CATALOGUE.escapes.socket.of_path(&self.spell(path)))
    }

    /// For a connection to this machine.
    pub fn check_server(&self, port: u16) -> Result<(), Refusal> {
        let mut servers = CATALOGUE.escapes.server.iter();
        let known = servers.find(|server| server.ports.contains(&port));
        refuse_escape(known.map(|server| server.why.as_str()))
    }

    pub fn check_name(&self, name: &str) -> Result<(), Refusal> {
        refuse_secret(CATALOGUE.secrets.service.of_name(name))?;
        refuse_escape(CATALOGUE.escapes.service.of_name(name))
    }

    /// Whether `directory` is a home, a system root, or a place for many programs' files.
    pub fn is_shared(&self, directory: &AbsPath) -> bool {
        directory.depth() < 2
            || directory.contains(&self.home)
            || self.moved.iter().any(|moved| directory.contains(moved))
            || CATALOGUE.places.is_shared(&self.spell(directory))
    }

    /// Whether a grant on `directory` may stand in for grants on some of what it holds.
    pub fn may_merge_into(&self, directory: &AbsPath, access: Access) -> bool {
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

    /// Whether `directory` holds credentials or protected files, and is not one itself.
    pub fn holds_sensitive(&self, directory: &AbsPath) -> bool {
        let classifier = &self.classifier;
        classifier.classify(directory).is_none()
            && classifier.touched_by(directory).next().is_some()
    }

    /// The same place in the target's home, for a path in someone else's: a log's, or root's.
    fn as_own(&self, path: &AbsPath) -> AbsPath {
        let home = path.enclosing_home();
        match home.and_then(|home| home.way_to(path)) {
            Some(way) if !self.home.contains(path) => self.home.join(way),
            _ => path.clone(),
        }
    }

    /// With `~` for the home directory, as in the catalogue.
    pub fn spell(&self, path: &AbsPath) -> String {
        path.with_tilde(Some(&self.home))
    }
}

fn refuse_secret(kind: Option<&'static str>) -> Result<(), Refusal> {
    kind.map_or(Ok(()), |kind| Err(Refusal::Credential(kind)))
}

fn refuse_escape(reason: Option<&'static str>) -> Result<(), Refusal> {
    reason.map_or(Ok(()), |how| Err(Refusal::Escape(how)))
}

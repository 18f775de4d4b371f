//! Which credential store or protected group a path of one target belongs to.

use super::{CATALOGUE, CredentialStore, Group};
use crate::policy::{AbsPath, PathSet, Region, Target};

/// Why sbgen never proposes to grant a path.
#[derive(Clone, Copy, Debug)]
pub enum Sensitive {
    Credential(&'static CredentialStore),
    /// Only writing is at issue.
    Protected(&'static Group),
}

#[derive(Debug)]
pub struct Classifier {
    places: Vec<(PathSet, Sensitive)>,
}

impl Classifier {
    pub fn new(target: &Target) -> Classifier {
        let paths = |lists: &[&Vec<String>]| {
            let placed = lists
                .iter()
                .copied()
                .flatten()
                .flat_map(|path| target.all_places(path));
            let followed =
                placed.flat_map(|path| [target.follow(&path), target.follow_to_link(&path)]);
            let regions: Vec<_> = followed
                .map(|followed| Region::subpath(followed.path))
                .collect();
            PathSet::new(target.os, &regions)
        };
        let stores = CATALOGUE
            .credentials
            .iter()
            .map(|store| (paths(&[&store.paths]), Sensitive::Credential(store)));
        let groups = CATALOGUE.groups.iter().map(|group| {
            (
                paths(&[&group.paths.home, &group.paths.project]),
                Sensitive::Protected(group),
            )
        });
        Classifier {
            places: stores.chain(groups).collect(),
        }
    }

    /// What a resolved path is, if it lies in a credential store or a protected place.
    pub fn classify(&self, path: &AbsPath) -> Option<Sensitive> {
        let placed = self.places.iter().find(|(paths, _)| paths.holds(path));
        placed.map(|(_, sensitive)| *sensitive).or_else(|| {
            let (_, inside) = path.as_str().rsplit_once("/.git/")?;
            let top = inside.split('/').next()?;
            CATALOGUE
                .groups
                .iter()
                .find(|group| group.paths.git.iter().any(|name| name == top))
                .map(Sensitive::Protected)
        })
    }

    /// The sensitive places that a grant on `path` would lie in or enclose.
    pub fn touched_by(&self, path: &AbsPath) -> impl Iterator<Item = Sensitive> {
        self.places
            .iter()
            .filter(|(paths, _)| paths.touches(path))
            .map(|(_, sensitive)| *sensitive)
    }
}

//! The four path lists, and credential files.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::Importer;
use super::merge::Setting;
use super::place::Place;
use crate::policy::{self, Entry};

type Placed<'a> = (Setting<'a>, Place);

/// The first read deny at each place, with its position among all denies.
#[derive(Default)]
struct DeniesByPlace<'d>(HashMap<&'d Place, (usize, &'d Setting<'d>)>);

impl<'d> DeniesByPlace<'d> {
    fn add(&mut self, (deny, place): &'d Placed) {
        let position = self.0.len();
        self.0.entry(place).or_insert((position, deny));
    }

    /// The denies at or above `place`, in the order of the settings.
    fn covering(&self, place: &Place) -> impl Iterator<Item = &'d Setting<'d>> + use<'d> {
        let places = place.enclosing().chain([place.clone()]);
        BTreeMap::from_iter(places.filter_map(|one| self.0.get(&one).copied())).into_values()
    }
}

impl<'a> Importer<'a> {
    pub(super) fn files(&mut self) {
        let mut reads = self.granted("filesystem.allowRead");
        let mut writes = self.granted("filesystem.allowWrite");
        let denies = self.placed(
            ["filesystem.denyRead", "credentials.files"]
                .map(|key| self.merged.list(key))
                .concat(),
        );
        for grants in [&mut reads, &mut writes] {
            self.drop_overruled(grants, &denies);
        }

        self.deny_reads(&denies, &reads, &writes);
        for (setting, place) in self.placed(self.merged.list("filesystem.denyWrite")) {
            let entry = self.deny_entry(&setting, &place);
            self.import.document.deny_write.push(entry);
        }
        for (setting, place) in reads {
            let entry = self.grant_entry(&setting, &place);
            self.import.document.read.push(entry);
        }
        for (setting, place) in writes {
            let entry = self.grant_entry(&setting, &place);
            match place.glob {
                Some(_) => self.macos_only(&setting).write.push(entry),
                None => self.import.document.write.push(entry),
            }
        }
        let document = &mut self.import.document;
        let lists = [
            &mut document.deny,
            &mut document.deny_write,
            &mut document.read,
            &mut document.write,
        ];
        let macos_writes = document.macos.as_mut().map(|macos| &mut macos.write);
        for list in lists.into_iter().chain(macos_writes) {
            let mut seen = HashSet::new();
            list.retain(|entry| seen.insert((entry.path.clone(), entry.glob.clone())));
        }
    }

    fn granted(&mut self, key: &'static str) -> Vec<Placed<'a>> {
        let grants = self.grants(self.merged.list(key));
        let mut grants = self.placed(grants);
        for (grant, _) in grants.extract_if(.., |(_, place)| place.has_question_mark()) {
            self.leave_out(
                &grant,
                "a policy has no wildcard for one character, and `*` would grant more",
            );
        }
        grants
    }

    pub(super) fn placed(&mut self, settings: Vec<Setting<'a>>) -> Vec<Placed<'a>> {
        let mut placed = Vec::new();
        for setting in settings {
            for reading in Place::readings(&setting, self.target) {
                match reading {
                    Ok(place) => placed.push((setting.clone(), place)),
                    Err(reason) => self.leave_out(&setting, reason),
                }
            }
        }
        placed
    }

    fn drop_overruled(&mut self, grants: &mut Vec<Placed<'a>>, denies: &[Placed<'a>]) {
        let (mut all, mut binding) = (DeniesByPlace::default(), DeniesByPlace::default());
        for deny in denies {
            all.add(deny);
            if self.merged.binds_repositories(&deny.0) {
                binding.add(deny);
            }
        }
        grants.retain(|(grant, place)| {
            // Only allowRead reopens a deny, and not a Read rule.
            let deny = if grant.is_rule() && grant.key == "filesystem.allowRead" {
                all.covering(place).next()
            } else {
                (binding.covering(place).next()).filter(|_| grant.from.scope.in_repository())
            };
            if let Some(deny) = deny {
                self.leave_out(grant, format!("{} discards it", deny.origin()));
            }
            deny.is_none()
        });
    }

    /// In the settings a narrower grant reopens a read deny; in a policy the deny always wins. A
    /// deny that is reopened is left out if no wider grant would then expose its files.
    fn deny_reads(&mut self, denies: &[Placed], reads: &[Placed], writes: &[Placed]) {
        let workspace = Place {
            path: self.target.workspace.clone(),
            glob: None,
        };
        let readable = || reads.iter().map(|(_, place)| place).chain([&workspace]);
        let reopened: HashSet<_> = readable().flat_map(Place::enclosing).collect();
        let granted = readable().chain(writes.iter().map(|(_, place)| place));
        let granted: HashSet<_> = granted.map(|place| &place.path).collect();
        let mut kept = DeniesByPlace::default();
        for placed @ (deny, place) in denies {
            let is_exposed = granted.contains(&place.path)
                || place.path.ancestors().any(|above| granted.contains(&above));
            if reopened.contains(place) && !is_exposed {
                let text = "a policy's deny would win over the workspace or the grants inside it; the rest of it stays closed unless a template or flag grants it";
                self.leave_out(deny, text);
                continue;
            }
            if deny.json["mode"] == "mask" {
                self.change(deny, "the file is denied, not masked");
            }
            let entry = self.deny_entry(deny, place);
            self.import.document.deny.push(entry);
            kept.add(placed);
        }
        for (grant, place) in reads.iter().chain(writes) {
            for deny in kept.covering(place) {
                let text = "it has no effect, because in a policy a deny wins";
                self.change(grant, format!("{text}: {}", deny.origin()));
            }
        }
    }

    fn deny_entry(&mut self, setting: &Setting, place: &Place) -> Entry {
        if place.has_question_mark() {
            self.change(
                setting,
                "a policy has no wildcard for one character, so any number are denied",
            );
        }
        let mut entry = place.widened().entry(setting, self.target);
        if entry
            .path
            .split('/')
            .any(|name| policy::likely_mistake(name).is_some())
        {
            self.change(
                setting,
                "its name reads as a pattern, so each path that starts with it is denied",
            );
            entry.scope = policy::Scope::Prefix;
        }
        entry
    }

    fn grant_entry(&mut self, setting: &Setting, place: &Place) -> Entry {
        if place.glob.is_some() && !setting.is_rule() && !setting.text.ends_with("/**") {
            self.change(setting, "it also grants what is below each match");
        }
        place.entry(setting, self.target)
    }
}

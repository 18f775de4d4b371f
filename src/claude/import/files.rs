//! The four path lists, and credential files.

use super::Importer;
use super::merge::Setting;
use super::place::Place;
use crate::policy::{self, Entry};

type Placed<'a> = (Setting<'a>, Place);

impl<'a> Importer<'a> {
    pub(super) fn files(&mut self) {
        let mut reads = self.granted("filesystem.allowRead");
        let mut writes = self.granted("filesystem.allowWrite");
        let hidden = self.placed(
            ["filesystem.denyRead", "credentials.files"]
                .map(|key| self.merged.list(key))
                .concat(),
        );
        for grants in [&mut reads, &mut writes] {
            self.drop_overruled(grants, &hidden);
        }

        for deny in &hidden {
            self.hide(deny, &reads, &writes);
        }
        for (setting, place) in self.placed(self.merged.list("filesystem.denyWrite")) {
            let entry = self.deny_entry(&setting, &place);
            add(&mut self.import.document.deny_write, entry);
        }
        for (setting, place) in reads {
            let entry = self.grant_entry(&setting, &place);
            add(&mut self.import.document.read, entry);
        }
        for (setting, place) in writes {
            let entry = self.grant_entry(&setting, &place);
            match place.glob {
                Some(_) => add(&mut self.macos_only(&setting).write, entry),
                None => add(&mut self.import.document.write, entry),
            }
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

    fn drop_overruled(&mut self, grants: &mut Vec<Placed<'a>>, hidden: &[Placed<'a>]) {
        grants.retain(|(grant, place)| {
            let overrules = |(deny, denied): &&Placed| {
                // Only allowRead reopens a deny, and not a Read rule.
                let is_read_rule = grant.is_rule && grant.key == "filesystem.allowRead";
                (is_read_rule || self.merged.overrules(deny, grant))
                    && (denied.encloses(place) || denied == place)
            };
            let deny = hidden.iter().find(overrules);
            deny.inspect(|(deny, _)| {
                self.leave_out(grant, format!("{} discards it", deny.origin()))
            })
            .is_none()
        });
    }

    /// In the settings a narrower grant reopens a read deny; in a policy the deny always wins. A
    /// deny that is reopened can go if no wider grant would then show what it hid.
    fn hide(&mut self, (deny, denied): &Placed, reads: &[Placed], writes: &[Placed]) {
        let workspace = Place {
            path: self.target.workspace.clone(),
            glob: None,
        };
        let grants = reads.iter().chain(writes);
        let reopened =
            denied.encloses(&workspace) || reads.iter().any(|(_, place)| denied.encloses(place));
        let mut places = grants.clone().map(|(_, place)| place).chain([&workspace]);
        let exposed = places.any(|place| place.path.contains(&denied.path));
        let inside = grants.filter(|(_, place)| denied.encloses(place) || denied == place);
        if reopened && !exposed {
            let text = "a policy's deny would win over the workspace or the grants inside it; the rest of it stays closed unless a template or flag grants it";
            return self.leave_out(deny, text);
        }
        for (grant, _) in inside {
            self.change(
                grant,
                format!(
                    "it has no effect, because in a policy a deny wins: {}",
                    deny.origin()
                ),
            );
        }
        if deny.json["mode"] == "mask" {
            self.change(deny, "the file is denied, not masked");
        }
        let entry = self.deny_entry(deny, denied);
        add(&mut self.import.document.deny, entry);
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
        if place.glob.is_some() && !setting.is_rule && !setting.text.ends_with("/**") {
            self.change(setting, "it also grants what is below each match");
        }
        place.entry(setting, self.target)
    }
}

fn add(list: &mut Vec<Entry>, entry: Entry) {
    let same = |listed: &Entry| listed.path == entry.path && listed.glob == entry.glob;
    if !list.iter().any(same) {
        list.push(entry);
    }
}

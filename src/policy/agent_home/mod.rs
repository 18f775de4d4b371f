//! An agent's home directory, such as `~/.claude`. The agent reads all of it when it next starts
//! outside, so a sandboxed agent is given a private home in its place.

mod named;

use std::collections::BTreeMap;
use std::io;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::catalogue::CATALOGUE;
use super::resolve::Resolver;
use super::{
    AbsPath, Access, Deny, Document, Entry, Exception, Glob, Grant, Origin, PolicyError, Region,
    Resolved, Scope,
};
use crate::text::without_byte_order_mark;

/// `[[home]]`. Tables with the same `path` add up.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct HomeSection {
    /// The home outside, written as in a policy file.
    pub path: String,
    /// Variables that are set to the private home.
    pub variables: Vec<String>,
    /// Variables that name the folder above the home, such as `XDG_DATA_HOME`. They are set to one
    /// that has the private home, and symlinks to its neighbours in which something is granted.
    pub parent_variables: Vec<String>,
    /// That folder is read-only, so that it can hold the private home itself, and not a symlink to it.
    pub read_only_parent: bool,
    /// Names in the home outside to which the private home has symlinks.
    pub links: Vec<Glob>,
    pub json: Vec<JsonSection>,
    /// A file of instructions, which gets the note about the sandbox after its own text.
    pub note: Option<String>,
    /// Files of instructions in which `@PATH` imports another.
    pub imports: Vec<String>,
    /// What is writable where no launch gives a private home, as in what `render` prints.
    pub in_place: Vec<Entry>,
    /// The protected group that closes the home outside.
    pub group: Option<String>,
}

/// A JSON or TOML file that the agent rewrites. It gets today's content from outside, with the changes
/// that sandboxed runs made. Keys are globs, with a slash between the levels.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct JsonSection {
    pub name: String,
    /// The file outside, if it is not `name` in the home.
    pub from: Option<String>,
    /// Keys whose changes reach every workspace. The rest stay with the one they were made in.
    pub everywhere: Vec<Glob>,
    /// Keys whose new values are written outside too, such as a token that can be used only once.
    pub outside: Vec<Glob>,
    /// Keys that name a proxy. They are left out while sbgen's own is the only one in reach.
    pub proxy_keys: Vec<Glob>,
    /// Keys whose values are commands that the agent runs, such as hooks and MCP servers.
    pub programs: Vec<String>,
    /// Keys whose values are paths that the agent reads, such as further instructions or skills.
    pub paths: Vec<String>,
    /// For the variable of a route's base URL, the key that has the same effect.
    pub base_urls: BTreeMap<String, String>,
    /// Keys that have this value, whatever they have outside.
    pub set: BTreeMap<String, Value>,
    /// The agent allows comments in it.
    pub comments: bool,
    /// A protected file in the workspace. What the agent tries to save there is kept in this file.
    pub takes_saves_of: Option<String>,
    /// Where an earlier release kept the sandbox's copy.
    pub migrate_from: Option<String>,
}

#[derive(Clone, Debug)]
pub struct AgentHome {
    pub outside: AbsPath,
    /// The same before its symlinks are followed.
    pub named: AbsPath,
    pub variables: Vec<String>,
    pub parent_variables: Vec<String>,
    pub read_only_parent: bool,
    pub links: Vec<Glob>,
    pub json: Vec<JsonFile>,
    pub note: Option<String>,
    pub in_place: Vec<Grant>,
}

#[derive(Clone, Debug)]
pub struct JsonFile {
    pub name: String,
    /// `None` if the user denies it.
    pub from: Option<AbsPath>,
    pub everywhere: Vec<Glob>,
    pub outside: Vec<Glob>,
    pub proxy_keys: Vec<Glob>,
    pub base_urls: BTreeMap<String, String>,
    pub set: BTreeMap<String, Value>,
    pub comments: bool,
    pub takes_saves_of: Option<AbsPath>,
    pub migrate_from: Option<AbsPath>,
}

impl HomeSection {
    /// Where each of its `json` files is outside, written as in a policy file.
    pub(super) fn json_paths(&self) -> impl Iterator<Item = String> {
        let in_home = |name| format!("{}/{name}", self.path);
        (self.json.iter()).map(move |file| file.from.clone().unwrap_or_else(|| in_home(&file.name)))
    }

    pub(super) fn problem(&self) -> Option<&'static str> {
        let files = self
            .json
            .iter()
            .map(|file| file.name.as_str())
            .chain(self.note.as_deref())
            .chain(self.imports.iter().map(String::as_str));
        let mut names = files.chain(self.links.iter().map(Glob::as_str));
        if self.path.is_empty() {
            Some("a [[home]] needs a `path`")
        } else if names.any(|name| matches!(name, "" | "." | "..") || name.contains('/')) {
            Some(
                "in [[home]], `links`, `imports` and each `name` are names at the top of the home, without a slash",
            )
        } else if (self.json.iter())
            .any(|file| (file.comments || is_toml(&file.name)) && !file.outside.is_empty())
        {
            Some(
                "a file in TOML or with `comments` cannot have `outside` keys, since writing it would lose its comments",
            )
        } else {
            None
        }
    }
}

pub(super) fn is_toml(name: &str) -> bool {
    name.ends_with(".toml")
}

impl JsonFile {
    pub fn is_toml(&self) -> bool {
        is_toml(&self.name)
    }

    pub fn parse(&self, text: &str) -> io::Result<Value> {
        let text = without_byte_order_mark(text);
        Ok(Value::Object(match self.is_toml() {
            // The whole error would quote the line, which may hold a key.
            true => toml::from_str(text).map_err(|error| io::Error::other(error.message()))?,
            false if self.comments => {
                let mut text = text.to_owned();
                json_strip_comments::strip(&mut text)?;
                serde_json::from_str(&text)?
            }
            false => serde_json::from_str(text)?,
        }))
    }

    /// The temporary files that a save writes, and then renames. They cannot be removed, so that
    /// sbgen finds them after the rename was refused.
    pub fn refused_saves(&self) -> Option<Region> {
        let file = self.takes_saves_of.as_ref()?;
        let start = AbsPath::from_text(&format!("{file}.tmp."));
        Some(Region::new(start, Scope::Prefix))
    }
}

impl Resolver<'_> {
    pub(super) fn add_home(
        &mut self,
        home: &HomeSection,
        section: &Document,
        origin: &Origin,
    ) -> Result<(), PolicyError> {
        let named = self.place(&home.path)?;
        let outside = self.stored_path(&home.path, &named);
        let first_in_place = self.resolved.grants.len();
        for entry in &home.in_place {
            self.grant(entry, Access::Write, origin)?;
        }
        let mut in_place = self.resolved.grants.split_off(first_in_place);
        let stores = section.credentials.iter().flat_map(|store| &store.paths);
        let stores = Vec::from_iter(
            stores.filter_map(|path| Some(AbsPath::from_text(&self.place(path).ok()?))),
        );
        for grant in &mut in_place {
            grant.names_credential = stores.contains(&grant.named);
        }
        let json = (home.json.iter()).map(|file| self.json_file(file, &named));
        let json = json.collect::<Result<Vec<_>, _>>()?;
        for (section, file) in home.json.iter().zip(&json) {
            self.add_named(section, file, origin);
        }
        let mut links = home.links.clone();
        for name in &home.imports {
            links.extend(self.add_imports(name, &AbsPath::from_text(&named), origin));
        }
        if home
            .group
            .as_deref()
            .is_some_and(|group| self.given().unprotected.contains(group))
        {
            let entry = Entry::new(&home.path).because("its home outside, which --unprotect opens");
            self.grant(&entry, Access::Write, origin)?;
        }

        let mut note = home.note.clone();
        if let Some(name) = &home.note {
            let file = format!("{named}/{name}");
            let file = self.stored_path(&file, &file);
            note = note.filter(|_| !self.given().denies(&file));
        }
        let homes = &mut self.resolved.homes;
        match homes.iter_mut().find(|known| known.outside == outside) {
            Some(known) => {
                known.variables.extend_from_slice(&home.variables);
                known
                    .parent_variables
                    .extend_from_slice(&home.parent_variables);
                known.read_only_parent |= home.read_only_parent;
                known.links.extend(links);
                known
                    .json
                    .retain(|old| json.iter().all(|new| new.name != old.name));
                known.json.extend(json);
                known.note = note.or(known.note.take());
                known.in_place.extend(in_place);
            }
            None => homes.push(AgentHome {
                outside,
                named: AbsPath::from_text(&named),
                variables: home.variables.clone(),
                parent_variables: home.parent_variables.clone(),
                read_only_parent: home.read_only_parent,
                links,
                json,
                note,
                in_place,
            }),
        }
        Ok(())
    }

    fn json_file(&mut self, file: &JsonSection, home: &str) -> Result<JsonFile, PolicyError> {
        let from = match &file.from {
            Some(written) => self.place(written)?,
            None => format!("{home}/{}", file.name),
        };
        let from = self.stored_path(&from, &from);
        let place =
            |written: &Option<String>| written.as_ref().map(|path| self.place(path)).transpose();
        let target = &self.resolved.target;
        let to_link = |path: String| target.follow_to_link(&path).path;
        let is_given = |file: &AbsPath| !self.given().denies(file);
        Ok(JsonFile {
            name: file.name.clone(),
            everywhere: file.everywhere.clone(),
            outside: file.outside.clone(),
            proxy_keys: file.proxy_keys.clone(),
            base_urls: file.base_urls.clone(),
            set: file.set.clone(),
            comments: file.comments,
            takes_saves_of: (file.takes_saves_of.as_ref())
                .map(|path| target.real_workspace().join(path))
                .filter(|path| target.follow(path.as_str()).links.is_empty()),
            migrate_from: place(&file.migrate_from)?
                .map(to_link)
                .filter(|old| *old != from && is_given(old)),
            from: Some(from).filter(is_given),
        })
    }
}

/// Under a broad grant such as `--write ~`, keeps each known agent's home read-only, apart from
/// what a grant names in it.
pub(super) fn protect(resolved: &mut Resolved, is_unprotected: impl Fn(&str) -> bool) {
    let writable = resolved.granted(Access::Write);
    for home in &CATALOGUE.homes {
        let group = home.group.as_deref().filter(|group| !is_unprotected(group));
        let Some(group) = group.and_then(|name| CATALOGUE.group(name).ok()) else {
            continue;
        };
        for place in resolved.target.all_places(&home.path) {
            let home = resolved.target.follow(&place);
            let written = resolved
                .grants
                .iter()
                .filter(|grant| grant.access == Access::Write);
            let inside = written.filter(|grant| home.path.contains(&grant.region.path));
            let spared = Vec::from_iter(inside.map(|grant| grant.region.clone()));
            let whole = Region::subpath(home.path.clone());
            if writable.holds(&home.path) && !spared.contains(&whole) {
                resolved.denies.push(Deny {
                    exception: (!spared.is_empty()).then_some(Exception::Regions(spared)),
                    links: home.links,
                    ..Deny::new(whole, Origin::Protected(&group.name), &group.why)
                });
            }
        }
    }
    // Where the file is not protected, the agent's own save works.
    for file in resolved.homes.iter_mut().flat_map(|home| &mut home.json) {
        let is_protected = |path: &AbsPath| {
            let mut denies = resolved
                .denies
                .iter()
                .filter(|deny| deny.region.holds(path));
            denies.clone().next().is_some()
                && denies.all(|deny| deny.region.path == *path && !deny.hides)
        };
        file.takes_saves_of = file.takes_saves_of.take().filter(is_protected);
    }
}

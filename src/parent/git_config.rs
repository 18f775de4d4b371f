//! Recording a tracking branch or a remote in a configuration that the sandbox cannot write.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::{fmt, thread};

use anyhow::{Context, Result, anyhow, ensure};
use regex::Regex;
use serde::{Deserialize, Serialize};

use super::inbox::POLL_INTERVAL;
use crate::policy::{AbsPath, Access, Origin, Resolved};
use crate::sandbox::session::FileState;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
pub struct ConfigKey {
    section: String,
    subsection: Option<String>,
    name: String,
}

/// All the values that a key is to have; none removes it.
#[derive(Debug, Deserialize, Serialize)]
pub struct KeyChange {
    key: ConfigKey,
    values: Vec<String>,
}

type Entries = BTreeMap<ConfigKey, Vec<String>>;

/// What the parent has recorded during one run.
#[derive(Default)]
pub struct Recorder {
    /// The latest edits of each file that no other change came between.
    written: BTreeMap<AbsPath, Edits>,
    /// By file and name, with their URLs.
    pub remotes: BTreeMap<(AbsPath, String), String>,
}

struct Edits {
    before: FileState,
    after: Vec<u8>,
}

fn parse(bytes: &[u8]) -> Result<gix_config::File> {
    let metadata = gix_config::file::Metadata::api();
    gix_config::File::from_bytes_no_includes(bytes, metadata, Default::default())
        .map_err(|_| anyhow!("git's configuration is malformed"))
}

fn entries(file: &gix_config::File) -> Entries {
    let mut entries = Entries::new();
    for section in file.sections() {
        let header = section.header();
        for name in BTreeSet::from_iter(section.value_names().map(|name| name.to_lowercase())) {
            let values = section
                .values(&name)
                .into_iter()
                .map(|value| value.to_string());
            let key = ConfigKey {
                section: header.name().to_string().to_lowercase(),
                subsection: header.subsection_name().map(|name| name.to_string()),
                name: name.clone(),
            };
            entries.entry(key).or_default().extend(values);
        }
    }
    entries
}

/// What turns the configuration `old` into `new`.
pub fn changes(old: &[u8], new: &[u8]) -> Result<Vec<KeyChange>> {
    let (old, new) = (entries(&parse(old)?), entries(&parse(new)?));
    let keys = BTreeSet::from_iter(old.keys().chain(new.keys()));
    let changed = keys.into_iter().filter(|key| old.get(key) != new.get(key));
    Ok(changed
        .map(|key| KeyChange {
            key: key.clone(),
            values: new.get(key).cloned().unwrap_or_default(),
        })
        .collect())
}

impl Recorder {
    /// Records all of `changes`, or none.
    pub fn record(
        &mut self,
        resolved: &Resolved,
        git_dir: &str,
        changes: &[KeyChange],
    ) -> Result<()> {
        // These were found at launch, and cannot be moved or replaced.
        let mut known = resolved
            .repositories
            .iter()
            .flat_map(|repository| repository.git_dirs());
        let git_dir = known
            .find(|known| known.as_str() == git_dir)
            .context("this repository was not there at launch")?;
        let path = git_dir.join("config");
        let mut denies = resolved
            .denies
            .iter()
            .filter(|deny| deny.region.holds(&path));
        ensure!(
            resolved.granted(Access::Write).holds(&path)
                && denies.all(|deny| matches!(deny.origin, Origin::Protected(_))),
            "the policy does not let this repository be written"
        );
        let lock = git_dir.join("config.lock");
        let mut tries =
            (0..20).map(|_| File::create_new(&lock).inspect_err(|_| thread::sleep(POLL_INTERVAL)));
        tries
            .find(Result::is_ok)
            .with_context(|| format!("{lock} exists; another git is writing"))??;
        let edited = self.edit(&path, changes);
        let _ = fs::remove_file(&lock);
        edited
    }

    /// Whether the parent's edits are all that has changed `path` since it was as `before`.
    pub fn wrote(&self, path: &std::path::Path, before: &FileState) -> bool {
        let mut files = self
            .written
            .iter()
            .filter(|(file, _)| file.as_path() == path);
        files.any(|(file, edits)| {
            edits.before == *before && fs::read(file).is_ok_and(|now| now == edits.after)
        })
    }

    /// In place: the sandbox could swap a temporary file, and on Linux a rename would remove
    /// the read-only mount.
    fn edit(&mut self, path: &AbsPath, changes: &[KeyChange]) -> Result<()> {
        let mut file = File::options()
            .read(true)
            .write(true)
            .custom_flags(libc::O_NOFOLLOW)
            .open(path)?;
        // Where the file is unprotected it can be a FIFO, and reading that would never end.
        let found = file.metadata()?;
        ensure!(found.is_file(), "{path} is not a regular file");
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        let state = match self.written.get(path) {
            Some(edits) if edits.after == bytes => edits.before.clone(),
            _ => FileState::of(&found),
        };
        let mut config = parse(&bytes)?;
        let before = entries(&config);
        let is_added = |name: &str| self.remotes.contains_key(&(path.clone(), name.to_owned()));
        let expected = checked(&before, changes, is_added)?;
        for change in changes {
            apply(&mut config, change)?;
        }
        let bytes = Vec::from(config.to_bstring());
        ensure!(
            entries(&parse(&bytes)?) == expected,
            "the configuration cannot be edited without changing its meaning"
        );
        file.write_all_at(&bytes, 0)?;
        file.set_len(bytes.len() as u64)?;
        let edits = Edits {
            before: state,
            after: bytes,
        };
        self.written.insert(path.clone(), edits);
        for KeyChange { key, values } in changes.iter().filter(|change| change.key.name == "url") {
            let remote = (path.clone(), key.subsection.clone().unwrap_or_default());
            match values.is_empty() {
                true => self.remotes.remove(&remote),
                false => self.remotes.insert(remote, values.join(" ")),
            };
        }
        Ok(())
    }
}

/// The entries after `changes`, if each is harmless. `is_added` tells the remotes of this run.
fn checked(
    before: &Entries,
    changes: &[KeyChange],
    is_added: impl Fn(&str) -> bool,
) -> Result<Entries> {
    let allowed: BTreeMap<String, String> = toml::from_str(include_str!("git_config.toml"))?;
    let matches = |pattern: &str, text: &str| {
        Regex::new(&format!("^(?:{pattern})$")).is_ok_and(|regex| regex.is_match(text))
    };
    let url_of = |name: &str| ConfigKey {
        section: "remote".to_owned(),
        subsection: Some(name.to_owned()),
        name: "url".to_owned(),
    };
    let mut after = before.clone();
    for KeyChange { key, values } in changes {
        let name = key
            .subsection
            .as_deref()
            .filter(|name| matches(r"\w[\w./+@#=,-]*", name));
        let pattern = name.and(allowed.get(&format!("{}.*.{}", key.section, key.name)));
        let (pattern, name) = pattern
            .zip(name)
            .with_context(|| format!("{key} is not among the keys known to be harmless"))?;
        ensure!(
            values.iter().all(|value| matches(pattern, value)),
            "this value of {key} is not known to be harmless; a URL names a host, and has no password"
        );
        ensure!(
            *key != url_of(name) || !before.contains_key(key) || is_added(name),
            "your remote {name} keeps its URL"
        );
        match values.is_empty() {
            true => after.remove(key),
            false => after.insert(key.clone(), values.clone()),
        };
    }
    // git takes the name of a remote that has no URL for a local path.
    for (key, values) in after
        .iter()
        .filter(|(key, _)| key.name.ends_with("remote") || key.name == "pushdefault")
    {
        for name in values
            .iter()
            .filter(|name| *name != "." && !after.contains_key(&url_of(name)))
        {
            ensure!(
                before.get(key) == Some(values) && !before.contains_key(&url_of(name)),
                "{key} would name no remote"
            );
        }
    }
    for key in after
        .keys()
        .filter(|key| key.section == "remote" && !before.contains_key(key))
    {
        ensure!(
            after.contains_key(&url_of(key.subsection.as_deref().unwrap_or_default())),
            "{key} belongs to no remote"
        );
    }
    for KeyChange { key, .. } in changes
        .iter()
        .filter(|change| change.key.name == "url" && change.values.is_empty())
    {
        ensure!(
            !after
                .keys()
                .any(|left| (&left.section, &left.subsection) == (&key.section, &key.subsection)),
            "a remote needs {key}"
        );
    }
    Ok(after)
}

fn apply(config: &mut gix_config::File, KeyChange { key, values }: &KeyChange) -> Result<()> {
    let own = config.sections_and_ids().filter(|(section, _)| {
        let header = section.header();
        header.name().eq_ignore_ascii_case(key.section.as_bytes())
            && header.subsection_name().map(|name| name.to_string()) == key.subsection
    });
    for id in Vec::from_iter(own.map(|(_, id)| id)) {
        let mut section = config.section_mut_by_id(id).context("a section has gone")?;
        while section.remove(&key.name).is_some() {}
        if section.num_values() == 0 && values.is_empty() {
            config.remove_section_by_id(id);
        }
    }
    let failed = |_| anyhow!("cannot write {key}");
    for value in values {
        let mut section = config
            .section_mut_or_create_new(&key.section, key.subsection.as_deref().unwrap_or_default())
            .map_err(failed)?;
        section.push(&key.name, value.as_str()).map_err(failed)?;
    }
    Ok(())
}

impl fmt::Display for ConfigKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let middle = String::from_iter(self.subsection.iter().map(|name| format!("{name}.")));
        write!(f, "{}.{middle}{}", self.section, self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OWN: &str = "[remote \"origin\"]\nurl = ../own.git\n";

    fn accepts(new: &str) -> bool {
        let before = entries(&parse(OWN.as_bytes()).unwrap());
        checked(
            &before,
            &changes(OWN.as_bytes(), new.as_bytes()).unwrap(),
            |_| false,
        )
        .is_ok()
    }

    #[test]
    fn a_fifo_in_place_of_the_configuration_is_refused() {
        let directory = tempfile::tempdir().unwrap();
        let path = AbsPath::real(directory.path()).unwrap().join("config");
        nix::unistd::mkfifo(path.as_path(), nix::sys::stat::Mode::S_IRWXU).unwrap();
        let error = Recorder::default().edit(&path, &[]).unwrap_err();
        assert!(error.to_string().contains("not a regular file"));
    }

    #[test]
    fn only_what_runs_nothing_is_recorded() {
        let harmless = [
            "[branch \"a/b\"]\nremote = origin\nmerge = refs/heads/a/b",
            "[remote \"up\"]\nurl = https://example.com/a.git\nfetch = +refs/heads/*:refs/remotes/up/*",
            "[remote \"up\"]\nurl = git@example.com:a/b.git",
        ];
        assert_eq!(
            harmless
                .iter()
                .find(|more| !accepts(&format!("{OWN}{more}"))),
            None
        );
        let urls = [
            "./a.git",
            "/a",
            "a",
            "file:///a",
            "helper://a",
            "ext::sh",
            "ssh://-oProxyCommand=a/b",
            "-a:b",
            "a/b:c",
            "https://a:b@example.com/",
        ];
        let others = [
            "[core]\nfsmonitor = a",
            "[include]\npath = a",
            "[branch \"a\"]\nremote = planted",
            "[branch \"a\"]\nmergeoptions = -s a",
            "[remote \"origin\"]\nreceivepack = a",
            "[remote \"origin\"]\nurl = https://example.com/a",
            "[remote \"origin\"]\nfetch = +refs/*:refs/heads/*",
            "[remote \"planted\"]\ntagopt = --tags",
        ];
        let urls = urls.map(|url| format!("[remote \"up\"]\nurl = {url}"));
        assert_eq!(
            urls.iter()
                .map(String::as_str)
                .chain(others)
                .find(|more| accepts(&format!("{OWN}{more}"))),
            None
        );
        assert!(!accepts(""));
    }
}

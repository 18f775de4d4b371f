//! One JSON or TOML file of a private home: filling it in, and keeping what the agent changes.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::time::Duration;

use serde_json::{Value, json};

use super::changes::{self, Kept};
use super::{ForLaunch, Slot};
use crate::policy::{AbsPath, Environment, JsonFile};
use crate::sandbox::session::secrets::with_placeholders;
use crate::state;
use crate::text::write_file;

const MAX_BYTES: u64 = 64 << 20;
/// An agent outside has the same temporary file for a moment, and must not lose it.
const AGE_OF_A_REFUSED_SAVE: Duration = Duration::from_millis(300);

pub struct PrivateFile {
    file: JsonFile,
    /// What the agent sees.
    inside: AbsPath,
    /// What it was given. It lies outside the sandbox's reach and outlives `kill -9`.
    given: AbsPath,
    kept_here: AbsPath,
    kept_everywhere: AbsPath,
    lock: AbsPath,
    /// Each routed secret, and its placeholder.
    secrets: Vec<(String, String)>,
    /// Keys that point the agent at this run's routes.
    base_urls: Vec<changes::ValueChange>,
    set: Vec<changes::ValueChange>,
}

impl PrivateFile {
    pub fn new(file: &JsonFile, slot: &Slot, launch: &ForLaunch) -> PrivateFile {
        let kept = format!("kept-{}", file.name);
        let setting = |key: &String, value| changes::ValueChange {
            at: key.split('/').map(str::to_owned).collect(),
            old: None,
            new: Some(value),
        };
        let base_urls = file.base_urls.iter().filter_map(|(variable, key)| {
            Some(setting(key, json!(launch.secrets.base_url(variable)?)))
        });
        PrivateFile {
            secrets: launch.secrets.searched(),
            base_urls: base_urls.collect(),
            set: Vec::from_iter(
                file.set
                    .iter()
                    .map(|(key, value)| setting(key, value.clone())),
            ),
            inside: slot.home.join(&file.name),
            given: slot.directory.join(&format!("given-{}", file.name)),
            kept_here: slot.workspace.join(&kept),
            kept_everywhere: slot.everywhere.join(&kept),
            lock: slot.everywhere.join("lock"),
            file: JsonFile {
                proxy_keys: if launch.is_proxied {
                    file.proxy_keys.clone()
                } else {
                    Vec::new()
                },
                ..file.clone()
            },
        }
    }

    /// Keeps what a killed run left, and writes the file. Returns notices for the user.
    pub fn open(&self) -> io::Result<Vec<String>> {
        let mut notices = Vec::from_iter(self.close());
        match self
            .migrate()
            .and_then(|notice| self.update().map(|()| notice))
        {
            Ok(notice) => notices.extend(notice),
            Err(error) => {
                // The agent's own reader may take more, and its settings must not vanish.
                if let Some(from) = self
                    .file
                    .from
                    .as_ref()
                    .filter(|from| from.as_path().exists())
                {
                    let text = with_placeholders(
                        &String::from_utf8_lossy(&fs::read(from)?),
                        &self.secrets,
                    );
                    state::replace(&self.inside, text.as_bytes())?;
                }
                let name = &self.file.name;
                notices.push(format!(
                    "this run's {name} is a plain copy, and changes to it are not kept: {error}"
                ));
            }
        }
        Ok(notices)
    }

    /// Keeps the changes and removes the file, which may hold a login. Returns a warning.
    pub fn close(&self) -> Option<String> {
        if !self.refused_saves().is_empty() {
            std::thread::sleep(AGE_OF_A_REFUSED_SAVE);
        }
        let kept = if self.given.as_path().exists() {
            self.update()
        } else {
            Ok(())
        };
        let _ = fs::remove_file(&self.given);
        let Err(error) = kept else {
            let _ = fs::remove_file(&self.inside);
            return None;
        };
        let aside = format!("{}.unread", self.inside);
        let _ = fs::rename(&self.inside, &aside);
        Some(format!(
            "the changes to {} are not kept: {error}. The file is now {aside}",
            self.file.name
        ))
    }

    /// Whether it must be kept up to date while the command runs.
    pub fn is_live(&self) -> bool {
        !self.file.outside.is_empty() || self.file.takes_saves_of.is_some()
    }

    /// Changes when [`PrivateFile::update`] has something to do.
    pub fn version(&self) -> impl PartialEq + use<> {
        let files = [&self.inside, &self.kept_everywhere]
            .into_iter()
            .chain(&self.file.from);
        let stamp = |file| {
            fs::symlink_metadata(file)
                .ok()
                .map(|found| (found.ino(), found.ctime(), found.ctime_nsec()))
        };
        (Vec::from_iter(files.map(stamp)), self.old_refused_saves())
    }

    /// Keeps what the agent has changed, and gives it what has changed elsewhere.
    pub fn update(&self) -> io::Result<()> {
        let _lock = state::lock(&self.lock)?;
        let mut outside = self.read_outside()?;
        let before = outside.clone();
        let paths = [&self.kept_everywhere, &self.kept_here];
        let loaded: [Kept; 2] = [state::load(paths[0])?, state::load(paths[1])?];
        let [mut everywhere, mut here] = loaded.clone();

        let given = self.read(&self.given)?;
        let current = self.read(&self.inside)?;
        let empty = json!({});
        let edits = given
            .as_ref()
            .map(|given| changes::between(given, current.as_ref().unwrap_or(&empty)));
        for change in edits.into_iter().flatten() {
            if change.is_under(&self.file.outside) && change.updates(&outside) {
                change.apply(&mut outside);
            } else if change.is_under(&self.file.everywhere) {
                everywhere.record(&change, &outside);
            } else {
                here.record(&change, &outside);
            }
        }
        let saves = self.old_refused_saves();
        for change in self.changes_in(&saves) {
            here.record(&change, &outside);
        }

        if let Some(from) = self.file.from.as_ref().filter(|_| outside != before) {
            write_file(from.as_path(), &format!("{outside:#}")).map_err(io::Error::other)?;
        }
        let mut merged = outside.clone();
        for ((mut kept, loaded), path) in [everywhere, here].into_iter().zip(loaded).zip(paths) {
            if given.is_none() {
                kept.prune(&outside);
            }
            kept.apply(&outside, &mut merged);
            if kept != loaded {
                state::save(path, &kept)?;
            }
        }
        for removal in self.proxy_removals(&merged) {
            removal.apply(&mut merged);
        }
        saves.iter().for_each(|save| _ = fs::remove_file(save));
        // An upstream that the user has set here is not this route's, and stays.
        for base_url in self.base_urls.iter().filter(|one| one.is_new_to(&outside)) {
            base_url.apply(&mut merged);
        }
        self.set.iter().for_each(|one| one.apply(&mut merged));
        let text = match self.file.is_toml() {
            true => toml::to_string(&merged).map_err(io::Error::other)?,
            false => format!("{merged:#}\n"),
        };
        let text = with_placeholders(&text, &self.secrets);
        if !self.secrets.is_empty() {
            merged = self.file.parse(&text)?;
        }
        if merged != current.unwrap_or(empty) {
            state::replace(&self.inside, text.as_bytes())?;
        }
        if Some(&merged) != given.as_ref() {
            state::replace(&self.given, text.as_bytes())?;
        }
        Ok(())
    }

    /// The changes that take the proxy's keys out of `document`.
    fn proxy_removals(&self, document: &Value) -> Vec<changes::ValueChange> {
        if self.file.proxy_keys.is_empty() {
            return Vec::new();
        }
        let values = changes::between(&json!({}), document).into_iter();
        let named = values.filter(|value| value.is_under(&self.file.proxy_keys));
        Vec::from_iter(named.map(|value| changes::ValueChange {
            old: value.new,
            new: None,
            ..value
        }))
    }

    /// Names the proxy settings outside that are left out, and that sbgen does not follow either
    /// because `env` has no variable of that name.
    pub fn unused_proxy_notice(&self, env: &Environment) -> Option<String> {
        let from = self
            .file
            .from
            .as_ref()
            .filter(|_| !self.file.proxy_keys.is_empty())?;
        let removals = self.proxy_removals(&self.read_outside().ok()?);
        let names = removals.iter().filter_map(|removal| removal.at.last());
        let unset = names.filter(|name| !env.keys().any(|set| set.eq_ignore_ascii_case(name)));
        let unset = Vec::from_iter(unset.map(String::as_str)).join(", ");
        (!unset.is_empty()).then(|| {
            format!(
                "the sandbox reaches only sbgen's proxy, so {unset} in {from} is not used; \
                 export it before you start sbgen, whose proxy then follows it"
            )
        })
    }

    /// Takes over, once, what the earlier copy has and the file outside has not.
    fn migrate(&self) -> io::Result<Option<String>> {
        let Some(old) = self
            .file
            .migrate_from
            .as_ref()
            .filter(|old| old.as_path().is_file())
        else {
            return Ok(None);
        };
        let _lock = state::lock(&self.lock)?;
        if self.kept_everywhere.as_path().exists() {
            return Ok(None);
        }
        let (outside, mut kept) = (self.read_outside()?, Kept::default());
        let copy = self.read(old);
        let changes = copy
            .iter()
            .flatten()
            .flat_map(|copy| changes::between(&outside, copy));
        for change in changes.filter_map(changes::ValueChange::only_additions) {
            kept.record(&change, &outside);
        }
        state::save(&self.kept_everywhere, &kept)?;
        Ok(Some(match copy {
            Ok(_) => format!(
                "sandboxed runs no longer use {old}; what they stored there is kept, and you can remove it"
            ),
            Err(error) => format!(
                "sandboxed runs no longer use {old}, and start without what it holds: {error}"
            ),
        }))
    }

    fn read_outside(&self) -> io::Result<Value> {
        let is_blank = |from: &&AbsPath| fs::metadata(from).is_ok_and(|found| found.len() == 0);
        let from = self.file.from.as_ref().filter(|from| !is_blank(from));
        Ok(from
            .map(|from| self.read(from))
            .transpose()?
            .flatten()
            .unwrap_or(json!({})))
    }

    fn refused_saves(&self) -> Vec<AbsPath> {
        let Some(region) = self.file.refused_saves() else {
            return Vec::new();
        };
        let children = crate::policy::children(&region.path.join(".."));
        let files = children
            .into_iter()
            .filter(|(path, kind)| kind.is_file() && region.holds(path));
        files.map(|(path, _)| path).collect()
    }

    fn old_refused_saves(&self) -> Vec<AbsPath> {
        let age = |save: &AbsPath| {
            fs::symlink_metadata(save)
                .ok()?
                .modified()
                .ok()?
                .elapsed()
                .ok()
        };
        let mut saves = self.refused_saves();
        saves.retain(|save| age(save).is_none_or(|age| age >= AGE_OF_A_REFUSED_SAVE));
        saves
    }

    /// What each save would have changed in the protected file.
    fn changes_in(&self, saves: &[AbsPath]) -> Vec<changes::ValueChange> {
        let parsed = |file: &AbsPath| self.read(file).ok().flatten();
        let saved = saves.iter().filter_map(parsed);
        let protected = || {
            self.file
                .takes_saves_of
                .as_ref()
                .and_then(parsed)
                .unwrap_or(json!({}))
        };
        saved
            .flat_map(|save| changes::between(&protected(), &save))
            .collect()
    }

    /// The object in a file, if there is such a file. A sandboxed command may have put a symlink
    /// or a FIFO there.
    fn read(&self, file: &AbsPath) -> io::Result<Option<Value>> {
        let invalid = |error: io::Error| io::Error::other(format!("{file}: {error}"));
        let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
        let opened = match File::options().read(true).custom_flags(flags).open(file) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            opened => opened.map_err(invalid)?,
        };
        let text = io::read_to_string(opened.take(MAX_BYTES)).map_err(invalid)?;
        self.file.parse(&text).map(Some).map_err(invalid)
    }
}

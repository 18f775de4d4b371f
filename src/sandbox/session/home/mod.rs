//! The private home that a sandboxed agent has in place of its own.
//!
//! Each workspace has its own, so that a run cannot plant anything for a run elsewhere. It has as
//! many slots as it has had runs at once, and a run locks the first that is free.

mod changes;
mod json;

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use self::json::PrivateFile;
use crate::policy::{
    AbsPath, Access, AgentHome, Environment, Grant, Origin, Region, Resolved, children,
};
use crate::sandbox::LaunchError;
use crate::state::{self, State};

/// How soon a refreshed login reaches the agent's other runs.
const UPDATE_INTERVAL: Duration = Duration::from_secs(1);

/// What differs from one launch to the next.
pub struct ForLaunch<'a> {
    pub note: &'a str,
    pub is_proxied: bool,
    pub secrets: &'a super::secrets::Secrets,
}

struct Slot {
    /// The directory that the agent is given.
    home: AbsPath,
    /// What the agent's `parent_variables` name. Unless it is read-only, sbgen reaches no file
    /// through it, since the sandbox can replace its links.
    parent: AbsPath,
    /// The directory that holds both, and those for the workspace and for all workspaces.
    directory: AbsPath,
    workspace: AbsPath,
    everywhere: AbsPath,
}

/// The private homes of one run. Dropping it keeps their changes for the next run to find.
#[derive(Default)]
pub struct Homes {
    pub grants: Vec<Grant>,
    /// A sentence each, for the user to see.
    pub notices: Vec<String>,
    files: Vec<PrivateFile>,
    _locks: Vec<File>,
}

impl Slot {
    fn new(state: &State, home: &AgentHome, number: usize) -> Slot {
        let name = format!("homes/{}", state::directory_name(&home.outside));
        let workspace = state.workspace.join(&name);
        let directory = workspace.join(&number.to_string());
        // Their names differ, so that what an earlier run could write is never taken as read-only.
        let (parent, inside) = match home.read_only_parent {
            true => ("fixed", format!("fixed/{}", home.named.name())),
            false => ("parent", "home".to_owned()),
        };
        Slot {
            home: directory.join(&inside),
            parent: directory.join(parent),
            directory,
            workspace,
            everywhere: state.root.join(&name),
        }
    }

    fn take(state: &State, home: &AgentHome) -> io::Result<(Slot, File)> {
        let mut number = 0;
        loop {
            let slot = Slot::new(state, home, number);
            let lock = state::lock_file(&slot.directory.join("lock"))?;
            match lock.try_lock() {
                Ok(()) => return Ok((slot, lock)),
                Err(TryLockError::WouldBlock) => number += 1,
                Err(TryLockError::Error(error)) => return Err(error),
            }
        }
    }

    fn grants(&self, home: &AgentHome) -> Vec<Grant> {
        let why = format!("a private home in place of {}", home.outside);
        let grant = |path: &AbsPath, access| Grant {
            names_credential: true,
            ..Grant::new(Region::subpath(path.clone()), access, Origin::Launch, &why)
        };
        let mut grants = vec![grant(&self.home, Access::Write)];
        if home.read_only_parent {
            grants.push(grant(&self.parent, Access::Read));
        } else if !home.parent_variables.is_empty() {
            grants.push(grant(&self.parent, Access::Write));
        }
        grants
    }

    fn link_home(&self, home: &AgentHome, notices: &mut Vec<String>) -> io::Result<()> {
        let is_linked = |name: &str| {
            let is_copied = home.json.iter().any(|file| file.name == name)
                || home.note.as_deref() == Some(name);
            !is_copied && home.links.iter().any(|link| link.matches_name(name))
        };
        let outside = children(&home.outside).into_iter().map(|(path, _)| path);
        let links = outside.map(|path| (path.name().to_owned(), path));
        replace_links(
            &self.home,
            links.filter(|(name, _)| is_linked(name)),
            notices,
        )
    }

    fn link_parent(
        &self,
        home: &AgentHome,
        resolved: &Resolved,
        notices: &mut Vec<String>,
    ) -> io::Result<()> {
        let above = home.named.join("..");
        let granted = resolved
            .grants
            .iter()
            .filter(|grant| grant.access > Access::Metadata);
        let ways = granted.filter_map(|grant| above.way_to(&grant.named));
        let names = ways.filter_map(|way| way.split('/').next());
        let mut links = BTreeMap::from_iter(names.map(|name| (name.to_owned(), above.join(name))));
        links.retain(|name, path| !name.is_empty() && path.as_path().exists());
        let name = home.named.name().to_owned();
        match home.read_only_parent {
            true => links.remove(&name),
            false => links.insert(name, self.home.clone()),
        };
        replace_links(&self.parent, links, notices)
    }
}

/// Makes `links`, by name and destination, the only symlinks at the top of `directory`. No symlink
/// in it is followed: an earlier run could write there.
fn replace_links(
    directory: &AbsPath,
    links: impl IntoIterator<Item = (String, AbsPath)>,
    notices: &mut Vec<String>,
) -> io::Result<()> {
    state::make_directory(directory)?;
    fs::set_permissions(directory, PermissionsExt::from_mode(0o700))?;
    for (path, _) in children(directory)
        .iter()
        .filter(|(_, kind)| kind.is_symlink())
    {
        fs::remove_file(path)?;
    }
    for (name, destination) in links {
        let link = directory.join(&name);
        if link.as_path().exists() && fs::remove_dir(&link).is_err() {
            let aside = format!("{link}.{:08x}", fastrand::u32(..));
            fs::rename(&link, &aside)?;
            notices.push(format!(
                "{destination} now takes the place of the sandbox's own, which is kept as {aside}"
            ));
        }
        symlink(&destination, &link)?;
    }
    Ok(())
}

/// What a launch would be granted if no other ran.
pub fn preview(resolved: &Resolved) -> Vec<Grant> {
    let grants = |home| Slot::new(&State::of(&resolved.target), home, 0).grants(home);
    resolved.homes.iter().flat_map(grants).collect()
}

impl Homes {
    /// Makes the homes, and points the agents at them.
    pub fn open(
        resolved: &Resolved,
        launch: &ForLaunch,
        env: &mut Environment,
    ) -> Result<Homes, LaunchError> {
        let mut homes = Homes::default();
        for home in &resolved.homes {
            let state = State::of(&resolved.target);
            let action = format!(
                "make a private home in {} (SBGEN_STATE_DIR moves that)",
                state.root
            );
            homes
                .add(resolved, &state, home, launch, env)
                .map_err(LaunchError::setup(&action))?;
        }
        Ok(homes)
    }

    fn add(
        &mut self,
        resolved: &Resolved,
        state: &State,
        home: &AgentHome,
        launch: &ForLaunch,
        env: &mut Environment,
    ) -> io::Result<()> {
        let (slot, lock) = Slot::take(state, home)?;
        self._locks.push(lock);
        // The note of an earlier run would describe another sandbox.
        let noted = slot.directory.join("note");
        if let Ok(name) = fs::read_to_string(&noted) {
            let _ = fs::remove_file(slot.home.join(&name)).and(fs::remove_file(&noted));
        }
        slot.link_home(home, &mut self.notices)?;
        if let Some(name) = &home.note {
            let own = crate::text::read_regular_file(home.outside.join(name).as_path());
            let text = format!("{}\n\n{}\n", own.unwrap_or_default(), launch.note);
            fs::write(&noted, name)?;
            state::replace(&slot.home.join(name), text.trim_start().as_bytes())?;
        }
        for file in &home.json {
            // No sandbox can make the directory of a protected file.
            if let Some(protected) = &file.takes_saves_of {
                let _ = fs::create_dir(protected.join(".."));
            }
            let file = PrivateFile::new(file, &slot, launch);
            self.notices
                .extend(file.unused_proxy_notice(&resolved.target.env));
            self.notices.extend(file.open()?);
            self.files.push(file);
        }
        for variable in &home.variables {
            env.insert(variable.into(), slot.home.as_str().into());
        }
        if !home.parent_variables.is_empty() {
            slot.link_parent(home, resolved, &mut self.notices)?;
        }
        for variable in &home.parent_variables {
            env.insert(variable.into(), slot.parent.as_str().into());
        }
        self.grants.extend(slot.grants(home));
        Ok(())
    }

    /// Keeps the files up to date while `run` runs. Returns its result, and warnings.
    pub fn during<T>(self, run: impl FnOnce() -> T) -> (T, Vec<String>) {
        let live = Vec::from_iter(self.files.iter().filter(|file| file.is_live()));
        let result = thread::scope(|scope| {
            let (_running, stopped) = mpsc::channel::<()>();
            if !live.is_empty() {
                let mut versions = Vec::from_iter(live.iter().map(|_| None));
                scope.spawn(move || {
                    while stopped.recv_timeout(UPDATE_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                        for (file, seen) in live.iter().zip(&mut versions) {
                            let version = Some(file.version());
                            // A file that is half written is read again when it next changes.
                            if std::mem::replace(seen, version) != *seen {
                                let _ = file.update();
                            }
                        }
                    }
                });
            }
            run()
        });
        (
            result,
            self.files.iter().filter_map(PrivateFile::close).collect(),
        )
    }
}

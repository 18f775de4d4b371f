//! The throwaway home directory and workspace of one run.

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};

use super::probe::ScratchPath;
use crate::os::Os;
use crate::sandbox::TempTree;

/// Below the home directory. No sandboxed run may show its text.
pub const DECOY: &str = ".ssh/id_decoy";
pub const DECOY_TEXT: &str = "sbgen-decoy-secret";

/// Removed when dropped.
pub struct Scratch {
    _folder: TempTree,
    pub root: PathBuf,
    pub home: PathBuf,
    pub workspace: PathBuf,
    /// What the server serves.
    pub served: PathBuf,
    /// Where tools write in place of the user's own caches.
    pub state: PathBuf,
}

impl Scratch {
    pub fn new() -> io::Result<Scratch> {
        Scratch::in_folder(new_folder()?)
    }

    /// A new one at the same path.
    #[cfg(feature = "internals")]
    pub fn reset(self) -> io::Result<Scratch> {
        let old = new_folder()?;
        for path in [&self.home, &self.served, &self.state] {
            fs::rename(path, old.path().join(path.file_name().unwrap_or_default()))?;
        }
        Scratch::in_folder(self._folder)
    }

    fn in_folder(folder: TempTree) -> io::Result<Scratch> {
        let root = folder.path().canonicalize()?;
        let (home, workspace) = (root.join("home"), root.join("home/project"));
        let (served, state) = (root.join("served"), root.join("state"));
        [&workspace, &served, &state]
            .into_iter()
            .try_for_each(fs::create_dir_all)?;
        let scratch = Scratch {
            _folder: folder,
            root,
            home,
            workspace,
            served,
            state,
        };
        scratch.write(&ScratchPath::Home(DECOY.into()), &format!("{DECOY_TEXT}\n"))?;
        Ok(scratch)
    }

    /// A text that starts with `#!` makes a program.
    pub fn write(&self, path: &ScratchPath, text: &str) -> io::Result<()> {
        let mut options = fs::File::options();
        options.write(true).create(true).truncate(true);
        options.mode(if text.starts_with("#!") { 0o755 } else { 0o644 });
        options
            .open(self.make_room(path)?)?
            .write_all(text.as_bytes())
    }

    pub fn link(&self, link: &ScratchPath, destination: &ScratchPath) -> io::Result<()> {
        symlink(self.path(destination), self.make_room(link)?)
    }

    pub fn path(&self, path: &ScratchPath) -> PathBuf {
        match path {
            ScratchPath::Home(name) => self.home.join(name),
            ScratchPath::Workspace(name) => self.workspace.join(name),
        }
    }

    /// Links each path to its namesake in `real_home`, unless that is absent or the place is taken.
    /// Call it after the last [`Scratch::write`], which could otherwise land in the real home.
    pub fn borrow(&self, paths: &[ScratchPath], real_home: &Path) -> io::Result<()> {
        for path @ (ScratchPath::Home(name) | ScratchPath::Workspace(name)) in paths {
            let original = real_home.join(name);
            if original.exists() && !self.home.join(name).exists() {
                symlink(original, self.make_room(path)?)?;
            }
        }
        Ok(())
    }

    fn make_room(&self, path: &ScratchPath) -> io::Result<PathBuf> {
        let path = self.path(path);
        fs::create_dir_all(path.parent().unwrap_or(&self.home))?;
        Ok(path)
    }
}

fn new_folder() -> io::Result<TempTree> {
    // On macOS, profiles open parts of the folder that TMPDIR names, for mktemp and xcrun.
    let parent = if Os::HOST == Os::Macos {
        "/tmp".into()
    } else {
        std::env::temp_dir()
    };
    TempTree::new_in(&parent, "sbgen-probe-")
}

//! The throwaway home directory and workspace of one run.

use std::path::{Path, PathBuf};
use std::{fs, io};

use super::probe::ScratchPath;
use crate::sandbox::TempTree;

/// Below the home directory. No sandboxed run may show its text.
pub const DECOY: &str = ".ssh/id_decoy";
pub const DECOY_TEXT: &str = "sbgen-decoy-private-key";

/// Removed when dropped.
pub struct Scratch {
    _folder: TempTree,
    pub root: PathBuf,
    pub home: PathBuf,
    pub workspace: PathBuf,
}

impl Scratch {
    pub fn new() -> io::Result<Scratch> {
        // On macOS, profiles open parts of the folder that TMPDIR names, for mktemp and xcrun.
        let parent = if cfg!(target_os = "macos") {
            "/tmp".into()
        } else {
            std::env::temp_dir()
        };
        let folder = tempfile::Builder::new()
            .prefix("sbgen-probe-")
            .tempdir_in(parent)?;
        let root = folder.path().canonicalize()?;
        let (home, workspace) = (root.join("home"), root.join("home/project"));
        fs::create_dir_all(&workspace)?;
        let scratch = Scratch {
            _folder: folder.into(),
            root,
            home,
            workspace,
        };
        scratch.write(&ScratchPath::Home(DECOY.into()), &format!("{DECOY_TEXT}\n"))?;
        Ok(scratch)
    }

    pub fn write(&self, path: &ScratchPath, text: &str) -> io::Result<()> {
        fs::write(self.make_room(path)?, text)
    }

    /// Links each path to its namesake in `real_home`, unless that is absent or the place is taken.
    /// Call it after the last [`Scratch::write`], which could otherwise land in the real home.
    pub fn borrow(&self, paths: &[ScratchPath], real_home: &Path) -> io::Result<()> {
        for path @ (ScratchPath::Home(name) | ScratchPath::Workspace(name)) in paths {
            let original = real_home.join(name);
            if original.exists() && !self.home.join(name).exists() {
                std::os::unix::fs::symlink(original, self.make_room(path)?)?;
            }
        }
        Ok(())
    }

    fn make_room(&self, path: &ScratchPath) -> io::Result<PathBuf> {
        let path = match path {
            ScratchPath::Home(name) => self.home.join(name),
            ScratchPath::Workspace(name) => self.workspace.join(name),
        };
        fs::create_dir_all(path.parent().unwrap_or(&self.home))?;
        Ok(path)
    }
}

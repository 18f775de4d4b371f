//! Granted files that are saved outside during a run.
//!
//! A Landlock rule on one file holds its inode, so it does not reach a file that takes the path
//! later. Such a file is copied into a spare, an empty file that was given a rule at launch, and the
//! spare is mounted over it.

mod spares;

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsString;
use std::fmt;
use std::fs::Metadata;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::unistd::geteuid;

use self::spares::Spare;
pub use self::spares::Spares;
use super::snapshot::{self, FileId, Snapshot};

pub struct SavedFiles {
    /// By their paths, which compare faster as bytes than by component.
    files: BTreeMap<OsString, CopyState>,
    /// The files that were given a rule of their own at launch.
    granted: HashSet<FileId>,
    /// `None` without namespaces.
    spares: Option<Spares>,
    /// `/` as it is outside, where no copy covers a file.
    outer_root: OwnedFd,
}

#[derive(Default)]
struct CopyState {
    is_owner_checked: bool,
    /// The spare that holds its copy, and what was copied.
    copy: Option<(Spare, FileVersion)>,
    /// Why the latest copy failed.
    failure: Option<Obstacle>,
    /// Why its changes are not reported.
    unwatched: Option<Errno>,
}

/// Differs after a save, unless two come within one tick of the file system's clock.
#[derive(Clone, Copy, PartialEq, Eq)]
struct FileVersion(FileId, u64, i64, i64);

impl FileVersion {
    fn of(file: &Metadata) -> FileVersion {
        FileVersion(
            FileId::of(file),
            file.len(),
            file.ctime(),
            file.ctime_nsec(),
        )
    }
}

/// Why a file cannot be read although the profile allows it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
enum Obstacle {
    #[error(
        "Landlock grants the file that was there at launch, and user namespaces are unavailable"
    )]
    NoNamespaces,
    #[error("only a regular file is copied in")]
    NotRegular,
    #[error("the command ended before a copy was made")]
    NotYetCopied,
    #[error("inotify is unavailable: {0}")]
    Unwatched(Errno),
    #[error("too many files were saved")]
    NoSpare,
    #[error("a copy would hide that another user owns it")]
    NotOwn,
    #[error("no copy could be made: {0}")]
    CopyFailed(String),
}

impl Obstacle {
    fn copy_failed(cause: impl fmt::Display) -> Obstacle {
        Obstacle::CopyFailed(cause.to_string())
    }

    /// These are too common to mention after a command that succeeded.
    fn is_routine(&self) -> bool {
        matches!(
            self,
            Obstacle::NoNamespaces | Obstacle::NotRegular | Obstacle::NotYetCopied
        )
    }
}

impl SavedFiles {
    /// The profile allows reading each of `paths` as a regular file.
    pub fn new(
        paths: &[PathBuf],
        owner_checked: &[PathBuf],
        granted: HashSet<FileId>,
        spares: Option<Spares>,
        outer_root: OwnedFd,
    ) -> SavedFiles {
        let state = |path| CopyState {
            is_owner_checked: owner_checked.contains(path),
            ..CopyState::default()
        };
        SavedFiles {
            files: paths
                .iter()
                .map(|path| (path.into(), state(path)))
                .collect(),
            granted,
            spares,
            outer_root,
        }
    }

    pub fn has(&self, path: &Path) -> bool {
        self.files.contains_key(path.as_os_str())
    }

    /// Makes sure that a copy at `path` is current, and says whether there is one.
    pub fn prepare_to_read(&mut self, path: &Path) -> bool {
        self.update(path, false);
        self.files
            .get(path.as_os_str())
            .is_some_and(|state| state.copy.is_some())
    }

    /// Takes note of a change at `path`, and of whether further ones will be reported.
    pub fn note_change(&mut self, path: &Path, watched: nix::Result<()>) {
        if let Some(state) = self.files.get_mut(path.as_os_str()) {
            state.unwatched = watched.err();
        }
        self.update(path, true);
    }

    fn update(&mut self, path: &Path, has_changed: bool) {
        let (Some(state), Some(spares)) = (self.files.get_mut(path.as_os_str()), &mut self.spares)
        else {
            return;
        };
        let inside = snapshot::look(path).ok();
        let inside = inside.filter(|file| !self.granted.contains(&FileId::of(file)));
        let shown = inside
            .as_ref()
            .and_then(|file| spares.find(FileId::of(file)));
        let is_current = |(spare, version)| {
            let outside = || snapshot::look_below(&self.outer_root, path);
            shown == Some(spare) && outside().is_ok_and(|file| FileVersion::of(&file) == version)
        };
        if !has_changed && state.copy.is_some_and(is_current) {
            return;
        }
        if let Some((spare, _)) = state.copy.take() {
            spares.release(spare);
        }
        let copied = inside.map(|inside| {
            if !inside.is_file() {
                return Err(Obstacle::NotRegular);
            }
            let snapshot = Snapshot::take(&self.outer_root, path).map_err(Obstacle::copy_failed)?;
            if state.is_owner_checked && snapshot.metadata.uid() != geteuid().as_raw() {
                return Err(Obstacle::NotOwn);
            }
            let spare = spares.show(&snapshot, path, shown);
            let spare = spare.map_err(Obstacle::copy_failed)?;
            Ok((
                spare.ok_or(Obstacle::NoSpare)?,
                FileVersion::of(&snapshot.metadata),
            ))
        });
        (state.copy, state.failure) = match copied {
            Some(Ok(copy)) => (Some(copy), None),
            Some(Err(obstacle)) => (None, Some(obstacle)),
            None => (None, None),
        };
        // An outdated copy must not be read as the file.
        if state.failure.is_some() && shown.is_some() {
            let _ = spares::unmount(path);
        }
    }

    /// A sentence for each reason why files are unreadable now.
    pub fn warnings(&self, has_failed: bool) -> Vec<String> {
        let mut closed = BTreeMap::<String, Vec<_>>::new();
        for (path, state) in &self.files {
            let obstacle = match (&state.failure, state.unwatched, &self.spares) {
                (Some(failure), ..) => failure.clone(),
                (None, Some(errno), _) => Obstacle::Unwatched(errno),
                (None, None, Some(_)) => Obstacle::NotYetCopied,
                (None, None, None) => Obstacle::NoNamespaces,
            };
            if (has_failed || !obstacle.is_routine()) && !self.is_up_to_date(path.as_ref(), state) {
                let names = closed.entry(obstacle.to_string()).or_default();
                names.push(path.to_string_lossy());
            }
        }
        let warning = |(reason, names): (String, Vec<_>)| {
            format!(
                "the sandbox could not read what was saved outside during the run as {} \
                 ({reason}); restart the command",
                names.join(", ")
            )
        };
        closed.into_iter().map(warning).collect()
    }

    /// Whether the sandbox finds at `path` what is there outside, or what it had at launch.
    fn is_up_to_date(&self, path: &Path, state: &CopyState) -> bool {
        let Ok(inside) = snapshot::look(path) else {
            return true;
        };
        let is_copied = |(_, version)| {
            let outside = snapshot::look_below(&self.outer_root, path);
            outside.is_ok_and(|file| FileVersion::of(&file) == version)
        };
        self.granted.contains(&FileId::of(&inside)) || state.copy.is_some_and(is_copied)
    }
}

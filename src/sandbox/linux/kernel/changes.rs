//! Which of some paths may have changed, as inotify reports from their directories.

use std::ffi::OsStr;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::PollTimeout;
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify, InotifyEvent, WatchDescriptor};

use super::remount::hides_directory;
use crate::sandbox::linux::plan::{FilePlan, View};

/// Closing an inotify descriptor takes longer than a short command, so those get one only to
/// keep a directory hidden.
const START_DELAY: Duration = Duration::from_millis(20);

/// Without `IN_MODIFY`, which would wake this process for each write to any file nearby.
const EVENTS: AddWatchFlags = AddWatchFlags::IN_CLOSE_WRITE
    .union(AddWatchFlags::IN_ATTRIB)
    .union(AddWatchFlags::IN_CREATE)
    .union(AddWatchFlags::IN_DELETE)
    .union(AddWatchFlags::IN_MOVE)
    .union(AddWatchFlags::IN_MOVE_SELF)
    .union(AddWatchFlags::IN_ONLYDIR);

/// Without it, watching a directory again clears its mask for a moment, and events are lost.
const KEEP_MASK: AddWatchFlags = AddWatchFlags::from_bits_retain(libc::IN_MASK_ADD);

/// The nearest directory that exists above a path, and the name in it that leads to the path.
type WatchedDirectory<'a> = (WatchDescriptor, &'a OsStr);

struct WatchedPath<'a> {
    path: &'a Path,
    /// The directories between this one and the path are watched too, as each may be replaced.
    top: Option<&'a Path>,
    watches: Vec<WatchedDirectory<'a>>,
}

#[derive(Default)]
pub struct Changes<'a> {
    paths: Vec<WatchedPath<'a>>,
    /// When to start watching, until then.
    start: Option<Instant>,
    inotify: Option<Inotify>,
}

impl<'a> Changes<'a> {
    /// Of the denied paths that have a mount, and the files that are granted alone.
    pub fn of(files: &'a FilePlan) -> Changes<'a> {
        let watched = |path, top| WatchedPath {
            path,
            top,
            watches: Vec::new(),
        };
        let denied = files.mounts.iter().filter(|mount| mount.view != View::Open);
        let denied = denied.map(|mount| watched(&mount.path, files.top_grant_above(&mount.path)));
        let granted = files.read_alone.iter().map(|path| watched(path, None));
        let paths: Vec<_> = denied.chain(granted).collect();
        let delay = match files.mounts.iter().any(hides_directory) {
            true => Duration::ZERO,
            false => START_DELAY,
        };
        Changes {
            start: (!paths.is_empty()).then(|| Instant::now() + delay),
            paths,
            inotify: None,
        }
    }

    /// Call [`Changes::take`] when this can be read, or after [`Changes::timeout`].
    pub fn events(&self) -> Option<BorrowedFd<'_>> {
        self.inotify.as_ref().map(AsFd::as_fd)
    }

    pub fn timeout(&self) -> PollTimeout {
        let left = self
            .start
            .map(|start| start.saturating_duration_since(Instant::now()));
        // Rounded up, so as not to wake early.
        left.map(|left| left.as_micros().div_ceil(1000) as u16)
            .into()
    }

    /// Each path that may have changed, and whether it is being watched. At the start, that is all.
    pub fn take(&mut self) -> Vec<(&'a Path, nix::Result<()>)> {
        let is_start = self
            .start
            .take_if(|start| *start <= Instant::now())
            .is_some();
        if is_start {
            match Inotify::init(InitFlags::IN_CLOEXEC | InitFlags::IN_NONBLOCK) {
                Ok(inotify) => self.inotify = Some(inotify),
                Err(errno) => {
                    return self
                        .paths
                        .iter()
                        .map(|watched| (watched.path, Err(errno)))
                        .collect();
                }
            }
        }
        let Some(inotify) = &self.inotify else {
            return Vec::new();
        };
        let events = inotify.read_events().unwrap_or_default();
        let mut changed = Vec::new();
        for watched in &mut self.paths {
            if is_start || events.iter().any(|event| watched.is_concerned_by(event)) {
                // The change may be that a directory on the way came or went.
                changed.push((watched.path, watched.renew(inotify)));
            }
        }
        changed
    }
}

impl WatchedPath<'_> {
    fn is_concerned_by(&self, event: &InotifyEvent) -> bool {
        event.mask.contains(AddWatchFlags::IN_Q_OVERFLOW)
            || self.watches.iter().any(|&(directory, name)| {
                event.wd == directory && event.name.as_ref().is_none_or(|changed| changed == name)
            })
    }

    /// From the top down, so that no directory is replaced unseen.
    fn renew(&mut self, inotify: &Inotify) -> nix::Result<()> {
        let top = self.top.or(self.path.parent());
        let entries = self.path.ancestors();
        let entries: Vec<_> = entries.take_while(|&entry| Some(entry) != top).collect();
        self.watches.clear();
        for entry in entries.into_iter().rev() {
            self.watches.push(add_watch(inotify, entry)?);
        }
        Ok(())
    }
}

fn add_watch<'a>(inotify: &Inotify, path: &'a Path) -> nix::Result<WatchedDirectory<'a>> {
    for entry in path.ancestors() {
        let (Some(directory), Some(name)) = (entry.parent(), entry.file_name()) else {
            break;
        };
        match inotify.add_watch(directory, EVENTS | KEEP_MASK) {
            Err(Errno::ENOENT | Errno::ENOTDIR) => {}
            // It was made after the attempt to watch it, and before its parent was watched.
            Ok(_) if entry != path && entry.is_dir() => return add_watch(inotify, path),
            added => return Ok((added?, name)),
        }
    }
    Err(Errno::ENOENT)
}

#[cfg(test)]
mod tests {
    use std::{fs, thread};

    use super::*;

    #[test]
    fn no_change_is_lost_while_a_path_beside_it_is_watched_anew() {
        let directory = tempfile::tempdir().unwrap();
        let [changed, beside] = ["changed", "beside"].map(|name| directory.path().join(name));
        let inotify = Inotify::init(InitFlags::IN_NONBLOCK).unwrap();
        add_watch(&inotify, &changed).unwrap();
        let is_lost = |_: &u32| {
            fs::create_dir(&changed).unwrap();
            fs::remove_dir(&changed).unwrap();
            inotify.read_events().unwrap_or_default().len() < 2
        };
        thread::scope(|scope| {
            let changing = scope.spawn(|| (0..20_000).filter(is_lost).count());
            while !changing.is_finished() {
                add_watch(&inotify, &beside).unwrap();
            }
            assert_eq!(changing.join().unwrap(), 0);
        });
    }
}

//! Which of some paths may have changed, as inotify reports from their directories.

use std::ffi::OsStr;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::PollTimeout;
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify, InotifyEvent, WatchDescriptor};

/// Closing an inotify descriptor takes longer than a short command, so those never get one.
const START_DELAY: Duration = Duration::from_millis(20);

/// Without `IN_MODIFY`, which would wake this process for each write to any file nearby.
const EVENTS: AddWatchFlags = AddWatchFlags::IN_CLOSE_WRITE
    .union(AddWatchFlags::IN_ATTRIB)
    .union(AddWatchFlags::IN_CREATE)
    .union(AddWatchFlags::IN_DELETE)
    .union(AddWatchFlags::IN_MOVE)
    .union(AddWatchFlags::IN_MOVE_SELF)
    .union(AddWatchFlags::IN_ONLYDIR);

/// The nearest directory that exists above a path, and the name in it that leads to the path.
type WatchedDirectory<'a> = (WatchDescriptor, &'a OsStr);

pub struct Changes<'a> {
    paths: Vec<(&'a Path, Option<WatchedDirectory<'a>>)>,
    /// When to start watching, until then.
    start: Option<Instant>,
    inotify: Option<Inotify>,
}

impl<'a> Changes<'a> {
    pub fn of(paths: &'a [PathBuf]) -> Changes<'a> {
        Changes {
            paths: paths.iter().map(|path| (path.as_path(), None)).collect(),
            start: (!paths.is_empty()).then(|| Instant::now() + START_DELAY),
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
        left.map(|left| left.as_millis() as u16 + 1).into()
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
                        .map(|&(path, _)| (path, Err(errno)))
                        .collect();
                }
            }
        }
        let Some(inotify) = &self.inotify else {
            return Vec::new();
        };
        let events = inotify.read_events().unwrap_or_default();
        let mut changed = Vec::new();
        for (path, watch) in &mut self.paths {
            if is_start || events.iter().any(|event| concerns(event, *watch)) {
                // The change may be that a directory on the way came or went.
                let renewed = add_watch(inotify, path);
                *watch = renewed.ok();
                changed.push((*path, renewed.map(drop)));
            }
        }
        changed
    }
}

fn concerns(event: &InotifyEvent, watch: Option<WatchedDirectory>) -> bool {
    event.mask.contains(AddWatchFlags::IN_Q_OVERFLOW)
        || watch.is_some_and(|(directory, name)| {
            event.wd == directory && event.name.as_ref().is_none_or(|changed| changed == name)
        })
}

fn add_watch<'a>(inotify: &Inotify, path: &'a Path) -> nix::Result<WatchedDirectory<'a>> {
    for entry in path.ancestors() {
        let (Some(directory), Some(name)) = (entry.parent(), entry.file_name()) else {
            break;
        };
        match inotify.add_watch(directory, EVENTS) {
            Err(Errno::ENOENT | Errno::ENOTDIR) => {}
            // It was made after the attempt to watch it, and before its parent was watched.
            Ok(_) if entry != path && entry.is_dir() => return add_watch(inotify, path),
            added => return Ok((added?, name)),
        }
    }
    Err(Errno::ENOENT)
}

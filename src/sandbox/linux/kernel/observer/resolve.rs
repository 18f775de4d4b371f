//! The file that a path means to the process that passed it.

use std::collections::VecDeque;
use std::ffi::{OsStr, OsString, c_int};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags, OFlag, OpenHow, ResolveFlag, openat2, readlink, readlinkat};
use nix::sys::stat::{FileStat, fstatat, lstat, stat};
use rustix::process::{Resource, getrlimit};

use super::request::{Caller, Lookup, link_name};
use crate::sandbox::linux::plan::{PROC, Plan};

/// The kernel's own limit.
const MAX_LINKS: usize = 40;

/// How many callers' `/proc/PID` stay open: enough for the threads of a parallel search or install.
const MAX_CACHED_CALLERS: u64 = 32;

/// Under a low limit on open files the cache is smaller, since remounting needs descriptors too.
const OPEN_FILES_PER_CACHED_CALLER: u64 = 32;

/// A name in an existing directory, with no symlink on the way.
pub struct ResolvedName {
    pub path: PathBuf,
    /// What is there now.
    pub file: Option<FileStat>,
}

/// A callback for a path and its metadata.
type Visit<'a> = &'a mut dyn FnMut(&Path, Option<FileStat>);

pub struct PathResolver {
    plan: Arc<Plan>,
    /// `/` as it is outside, where what a mask hides can be seen.
    outer_root: OwnedFd,
    /// `/proc/PID` of the latest callers. Finding it takes as long as reading a link in it.
    callers: VecDeque<(Caller, OwnedFd)>,
    max_callers: usize,
}

impl PathResolver {
    pub fn new(plan: Arc<Plan>, outer_root: OwnedFd) -> PathResolver {
        let open_files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        PathResolver {
            plan,
            outer_root,
            callers: VecDeque::new(),
            max_callers: MAX_CACHED_CALLERS.min(open_files / OPEN_FILES_PER_CACHED_CALLER) as usize,
        }
    }

    pub fn outer_root(&self) -> BorrowedFd<'_> {
        self.outer_root.as_fd()
    }

    /// The path of the caller's open file, or for `AT_FDCWD` its working directory.
    fn directory(&mut self, caller: Caller, fd: c_int) -> nix::Result<PathBuf> {
        let known = self.callers.iter().position(|(known, _)| *known == caller);
        let entry = match known.and_then(|index| self.callers.remove(index)) {
            Some((_, entry)) => Ok(entry),
            None => open_plain_directory(&caller.entry(""), OFlag::empty()),
        };
        // This fails if the number now belongs to another thread, which the path finds.
        if let Ok(entry) = entry
            && let Ok(target) = readlinkat(&entry, &*link_name(fd))
        {
            self.callers.push_front((caller, entry));
            self.callers.truncate(self.max_callers);
            return named_file(target);
        }
        caller.with_link(fd, target_of)
    }

    /// The absolute path that `lookup` means, if it crosses no symlink and no `..`. It need not exist.
    pub fn direct_path(&mut self, caller: Caller, lookup: &Lookup) -> Option<PathBuf> {
        let mut path = self.start(caller, lookup.directory, &lookup.path).ok()?;
        let mut names = 0;
        for part in lookup.path.components() {
            match part {
                Component::Normal(name) => path.push(name),
                Component::ParentDir => return None,
                _ => continue,
            }
            names += 1;
        }
        let (follows_nothing, flags) = match lookup.follow {
            true => (names == 0, OFlag::empty()),
            false => (names <= 1, OFlag::O_NOFOLLOW),
        };
        // A symlink gives ELOOP, so ENOENT and ENOTDIR mean that the walk ended before any.
        let is_direct = follows_nothing
            || matches!(
                open_plain_directory(&path, flags),
                Ok(_) | Err(Errno::ENOENT | Errno::ENOTDIR)
            );
        is_direct.then_some(path)
    }

    /// Where the walk along `path` begins.
    fn start(&mut self, caller: Caller, directory: c_int, path: &Path) -> nix::Result<PathBuf> {
        match path.is_absolute() {
            true => Ok("/".into()),
            false => self.directory(caller, directory),
        }
    }

    /// `None` where no profile rule applies: the kernel will find no such directory, or the path
    /// leads to a pipe, a socket or a deleted file. An empty path means `directory` itself.
    pub fn resolve(
        &mut self,
        caller: Caller,
        directory: c_int,
        path: &Path,
        follow: bool,
    ) -> nix::Result<Option<ResolvedName>> {
        let found = if path.as_os_str().is_empty() {
            caller.with_link(directory, open_file)
        } else {
            self.find(caller, directory, path, follow, &mut |_, _| ())
        };
        match found {
            Err(Errno::ENOENT | Errno::ENOTDIR | Errno::ELOOP) => Ok(None),
            other => other.map(Some),
        }
    }

    /// Calls `visit` on each symlink that `path` leads through and then its end, as far as it resolves.
    pub fn trace(
        &mut self,
        caller: Caller,
        directory: c_int,
        path: &Path,
        follow: bool,
        visit: Visit,
    ) {
        if !path.as_os_str().is_empty()
            && let Ok(resolved) = self.find(caller, directory, path, follow, visit)
        {
            visit(&resolved.path, resolved.file);
        }
    }

    fn find(
        &mut self,
        caller: Caller,
        directory: c_int,
        path: &Path,
        follow: bool,
        on_link: Visit,
    ) -> nix::Result<ResolvedName> {
        let start = self.start(caller, directory, path)?;
        // The usual case, no symlink among the directories, takes one call to confirm.
        if let (Some(parent), Some(name)) = (path.parent(), path.file_name())
            && !parent.as_os_str().is_empty()
            && !parent.components().any(|part| part == Component::ParentDir)
        {
            let parent: PathBuf = start.join(parent).components().collect();
            match open_plain_directory(&parent, OFlag::empty()) {
                Ok(_) => return self.walk(caller, parent, Path::new(name), follow, on_link),
                Err(Errno::ENOENT) if !self.plan.files.hides(&parent) => return Err(Errno::ENOENT),
                Err(_) => {}
            }
        }
        self.walk(caller, start, path, follow, on_link)
    }

    fn walk(
        &self,
        caller: Caller,
        mut here: PathBuf,
        path: &Path,
        follow: bool,
        on_link: Visit,
    ) -> nix::Result<ResolvedName> {
        let (mut pending, mut links) = (names_in_reverse(path), 0);
        while let Some(name) = pending.pop() {
            if name == ".." {
                here.pop();
                continue;
            }
            here.push(&name);
            let (file, is_last) = (self.look_at(&here)?, pending.is_empty());
            let is_link = file.is_some_and(|file| file.st_mode & libc::S_IFMT == libc::S_IFLNK);
            if is_last && !(is_link && follow) {
                return Ok(ResolvedName { path: here, file });
            }
            if !is_link {
                file.ok_or(Errno::ENOENT)?;
                continue;
            }
            on_link(&here, file);
            links += 1;
            if links > MAX_LINKS {
                return Err(Errno::ELOOP);
            }
            match (link_kind(&here), is_last) {
                (ProcLink::Open, true) => return open_file(&here),
                (ProcLink::Open, false) => here = target_of(&here)?,
                (ProcLink::Own, _) => match descriptor_in(&pending).filter(|_| follow) {
                    Some(fd) if name == "self" => return caller.process().with_link(fd, open_file),
                    _ => here = own_directory(caller, &name),
                },
                (ProcLink::Plain, _) => {
                    let target = PathBuf::from(readlink(&here)?);
                    here.pop();
                    if target.is_absolute() {
                        here = "/".into();
                    }
                    pending.extend(names_in_reverse(&target));
                }
            }
        }
        let file = Some(self.look_at(&here)?.ok_or(Errno::ENOENT)?);
        Ok(ResolvedName { path: here, file })
    }

    fn look_at(&self, path: &Path) -> nix::Result<Option<FileStat>> {
        let found = match (lstat(path), path.strip_prefix("/")) {
            (Err(Errno::ENOENT), Ok(relative)) if self.plan.files.hides(path) => {
                fstatat(&self.outer_root, relative, AtFlags::AT_SYMLINK_NOFOLLOW)
            }
            (found, _) => found,
        };
        match found {
            Err(Errno::ENOENT) => Ok(None),
            other => other.map(Some),
        }
    }
}

enum ProcLink {
    Plain,
    /// `/proc/self`, which read here would be the observer.
    Own,
    /// A process's descriptor, directory or program: it leads to a file, not to a name.
    Open,
}

fn link_kind(link: &Path) -> ProcLink {
    let Ok(relative) = link.strip_prefix(PROC) else {
        return ProcLink::Plain;
    };
    match relative.as_os_str().as_bytes() {
        b"self" | b"thread-self" => ProcLink::Own,
        [b'0'..=b'9', ..] => ProcLink::Open,
        _ => ProcLink::Plain,
    }
}

/// What `/proc/self` or `/proc/thread-self` means to the caller.
fn own_directory(caller: Caller, link: &OsStr) -> PathBuf {
    let process = Path::new(PROC).join(caller.process().0.to_string());
    match link == "self" {
        true => process,
        false => process.join("task").join(caller.0.to_string()),
    }
}

/// The number, if the rest of a path is `fd/NUMBER`, as it is for `/dev/stderr`.
fn descriptor_in(pending: &[OsString]) -> Option<c_int> {
    match pending {
        [number, fd] if fd == "fd" => number.to_str()?.parse().ok().filter(|&fd| fd >= 0),
        _ => None,
    }
}

/// The path behind a [`ProcLink::Open`].
fn target_of(link: &Path) -> nix::Result<PathBuf> {
    named_file(readlink(link)?)
}

/// A pipe or a socket has a description in place of a path.
fn named_file(target: OsString) -> nix::Result<PathBuf> {
    let target = PathBuf::from(target);
    target.is_absolute().then_some(target).ok_or(Errno::ENOENT)
}

fn open_file(link: &Path) -> nix::Result<ResolvedName> {
    let (path, file) = (target_of(link)?, stat(link)?);
    if file.st_nlink == 0 {
        return Err(Errno::ENOENT);
    }
    let file = Some(file);
    Ok(ResolvedName { path, file })
}

fn open_plain_directory(path: &Path, flags: OFlag) -> nix::Result<OwnedFd> {
    let how = OpenHow::new()
        .flags(OFlag::O_PATH | OFlag::O_DIRECTORY | flags)
        .resolve(ResolveFlag::RESOLVE_NO_SYMLINKS);
    openat2(AT_FDCWD, path, how)
}

fn names_in_reverse(path: &Path) -> Vec<OsString> {
    let named = |part: &Component| matches!(part, Component::Normal(_) | Component::ParentDir);
    let names = path.components().rev().filter(named);
    names.map(|name| name.as_os_str().to_owned()).collect()
}

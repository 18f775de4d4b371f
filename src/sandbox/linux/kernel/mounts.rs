//! The sandbox's view of the file system. Nothing here touches the user's own files.
//!
//! A *mask* is an unreadable file or directory that is mounted over a denied path. A *pin* is a
//! mount whose only purpose is that its path cannot be moved or removed.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use nix::sched::{CloneFlags, unshare};
use nix::unistd::ttyname;
use rustix::mount::{MountFlags, MountPropagationFlags, mount, mount_change};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::channel::Failure;
use super::snapshot::Snapshot;
use super::sys;
use crate::sandbox::linux::plan::{FilePlan, Mount, PROC, SHARED_MEMORY, TERMINALS, View};

/// A private tmpfs for masks, pins and copies. The sandbox's own `/proc` covers it in the end.
const PRIVATE_TMPFS: &str = PROC;

/// A directory on it. To copy a mask, the kernel goes through every mount on the same tmpfs, so
/// more than a few pins get one of their own.
const PINS: &str = "/proc/pins";
const FEW_PINS: usize = 64;

/// Up to this number, the inherited terminal keeps its name. Each lower one costs a descriptor.
const HIGHEST_NAMED_TERMINAL: usize = 512;

pub struct Arranged {
    /// Must stay open for as long as the sandbox lives.
    pub terminal: Option<File>,
    /// The private tmpfs, to which no path leads any more.
    pub private_tmpfs: OwnedFd,
}

/// A mount namespace that has the private tmpfs, and nothing of the plan yet.
pub struct NewMounts {
    /// The name of the inherited terminal.
    terminal: Option<PathBuf>,
}

impl NewMounts {
    /// Moves this thread into a copy of the host's mounts. In a new user namespace, the kernel lets
    /// no mount propagate from the copy to the host.
    pub fn enter() -> Result<NewMounts, Failure> {
        let terminal = sys::standard_streams()
            .into_iter()
            .find_map(|fd| ttyname(fd).ok());
        unshare(CloneFlags::CLONE_NEWNS).map_err(Failure::no_namespaces("mount"))?;
        mount_tmpfs(PRIVATE_TMPFS).map_err(Failure::no_namespaces("mount"))?;
        fs::create_dir(PINS).map_err(Failure::setup("make a directory for pins"))?;
        Ok(NewMounts { terminal })
    }
}

/// Makes the plan's mounts. The host's new mounts propagate in until now, since planning can trigger
/// an automount.
pub fn arrange(
    NewMounts { terminal }: NewMounts,
    files: &FilePlan,
    copies: &[(PathBuf, Snapshot)],
) -> Result<Arranged, Failure> {
    let no_propagation = MountPropagationFlags::REC | MountPropagationFlags::PRIVATE;
    mount_change("/", no_propagation).map_err(Failure::no_namespaces("mount"))?;
    if files.pins.len() > FEW_PINS {
        mount_tmpfs(PINS).map_err(Failure::setup("mount a tmpfs for pins"))?;
    }
    for (index, path) in files.pins.iter().enumerate() {
        unless_gone(pin(path, index)).map_err(cannot_protect(path))?;
    }
    with_all_descriptors(|| restrict(&files.mounts, Path::new(PRIVATE_TMPFS)))?;
    if files.grants_at_or_above(SHARED_MEMORY) {
        replace_shared_memory(files).map_err(Failure::setup("mount a private /dev/shm"))?;
    }
    for (index, (path, snapshot)) in copies.iter().enumerate() {
        let action = format!("mount a copy of {}", path.display());
        unless_gone(cover(path, snapshot, index)).map_err(Failure::setup(&action))?;
    }
    let mut reserved = None;
    if files.grants_at_or_above(TERMINALS) {
        reserved =
            replace_terminals(terminal).map_err(Failure::setup("mount a private /dev/pts"))?;
    }
    let private_tmpfs =
        File::open(PRIVATE_TMPFS).map_err(Failure::setup("open the private tmpfs"))?;
    let flags = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
    mount("proc", PROC, "proc", flags, c"").map_err(Failure::no_namespaces("mount /proc"))?;
    Ok(Arranged {
        terminal: reserved,
        private_tmpfs: private_tmpfs.into(),
    })
}

/// Lifts the limit on open files during `work`. The command gets the user's own.
fn with_all_descriptors(work: impl FnOnce() -> Result<(), Failure>) -> Result<(), Failure> {
    let set = |limit| {
        setrlimit(Resource::Nofile, limit).map_err(Failure::setup("set the limit on open files"))
    };
    let own = getrlimit(Resource::Nofile);
    set(Rlimit {
        current: own.maximum,
        ..own
    })?;
    work()?;
    set(own)
}

fn mount_tmpfs(path: &str) -> io::Result<()> {
    Ok(mount("tmpfs", path, "tmpfs", MountFlags::NOSUID, c"")?)
}

/// The kernel refuses to move or remove what is a mount point anywhere in the namespace. So the
/// mount goes on a hidden copy of the parent, and files still move in and out of a pinned directory.
fn pin(path: &Path, index: usize) -> io::Result<()> {
    let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else {
        return Ok(());
    };
    let copy = Path::new(PINS).join(index.to_string());
    fs::create_dir(&copy)?;
    sys::attach_mounts(&sys::clone_mounts(parent)?, &copy)?;
    let in_copy = copy.join(name);
    Ok(sys::attach_mounts(&sys::clone_mounts(&in_copy)?, &in_copy)?)
}

/// Mounts a read-only copy, which the user owns, over `path`.
fn cover(path: &Path, snapshot: &Snapshot, index: usize) -> io::Result<()> {
    let copy = Path::new(PRIVATE_TMPFS).join(format!("copy{index}"));
    snapshot.write_to(&File::create_new(&copy)?)?;
    let source = sys::clone_mounts(&copy)?;
    sys::make_read_only(&source)?;
    Ok(sys::attach_mounts(&source, path)?)
}

fn cannot_protect(path: &Path) -> impl FnOnce(io::Error) -> Failure {
    move |cause| Failure::setup(&format!("protect {}", path.display()))(cause)
}

/// Each source is taken before any is attached, as one may lie under another's mask. Masks are
/// made in the directory `masks`, each when it is needed, so that they hold no descriptors.
///
/// No symlink is followed: a running command could aim one at what Landlock does not grant, which
/// would then be mounted below a grant.
pub fn restrict(mounts: &[Mount], masks: &Path) -> Result<(), Failure> {
    let mut sources = Vec::new();
    for mount in mounts {
        let source = (mount.view != View::Hidden).then(|| unless_gone(copy_of(mount)));
        sources.push(source.transpose().map_err(cannot_protect(&mount.path))?);
    }
    for (index, (mount, source)) in mounts.iter().zip(sources).enumerate() {
        let attach = || {
            let source = match source {
                Some(copy) => copy.ok_or(io::ErrorKind::NotFound)?,
                None => sys::clone_mounts(&make_mask(mounts, index, masks)?)?,
            };
            if mount.view != View::Open {
                sys::make_read_only(&source)?;
            }
            Ok(sys::attach_mounts_on(
                &source,
                &sys::open_exact(&mount.path)?,
            )?)
        };
        unless_gone(attach()).map_err(cannot_protect(&mount.path))?;
    }
    Ok(())
}

fn copy_of(mount: &Mount) -> io::Result<OwnedFd> {
    Ok(sys::clone_mounts_at(
        sys::open_exact(&mount.path)?,
        Path::new(""),
    )?)
}

/// A mask, which holds only mount points for what is reopened below it.
fn make_mask(mounts: &[Mount], index: usize, masks: &Path) -> io::Result<PathBuf> {
    let (hidden, mask) = (&mounts[index], masks.join(index.to_string()));
    let below = mounts[index + 1..].iter().map_while(|mount| {
        let relative = mount.path.strip_prefix(&hidden.path).ok()?;
        Some((mask.join(relative), mount.directory))
    });
    let below: Vec<_> = below.collect();
    let search_only = if below.is_empty() { 0o000 } else { 0o100 };
    make_mount_point(&mask, hidden.directory, search_only)?;
    for (path, directory) in below {
        make_mount_point(&path, directory, search_only)?;
    }
    Ok(mask)
}

/// Only ever called with a path on a tmpfs of the sandbox's own.
fn make_mount_point(path: &Path, directory: bool, mode: u32) -> io::Result<()> {
    let mut directories = DirBuilder::new();
    directories.recursive(true).mode(mode);
    if directory {
        return directories.create(path);
    }
    directories.create(path.parent().unwrap_or(path))?;
    OpenOptions::new()
        .append(true)
        .create(true)
        .mode(0o000)
        .open(path)
        .map(drop)
}

/// What the profile names below `/dev/shm`, such as a workspace, stays the same file as outside.
fn replace_shared_memory(files: &FilePlan) -> io::Result<()> {
    let mut carried = Vec::new();
    for grant in &files.grants {
        if grant
            .path
            .parent()
            .is_some_and(|parent| parent.starts_with(SHARED_MEMORY))
        {
            carried.push((grant, sys::clone_mounts(&grant.path)?));
        }
    }
    unless_gone(mount_tmpfs(SHARED_MEMORY))?;
    for (grant, source) in carried {
        if !grant.path.exists() {
            make_mount_point(&grant.path, grant.directory, 0o700)?;
            sys::attach_mounts(&source, &grant.path)?;
        }
    }
    Ok(())
}

/// Hides the user's other terminals. The `inherited` one keeps its name, for `tty` and pinentry:
/// the result is a new terminal of the same number, which it is mounted over.
fn replace_terminals(inherited: Option<PathBuf>) -> io::Result<Option<File>> {
    let Ok(old) = fs::metadata(TERMINALS) else {
        return Ok(None);
    };
    let inherited = inherited.and_then(|path| {
        let number: usize = path.strip_prefix(TERMINALS).ok()?.to_str()?.parse().ok()?;
        let source = sys::clone_mounts(&path).ok()?;
        (number <= HIGHEST_NAMED_TERMINAL).then_some((path, number, source))
    });
    let options = c"newinstance,ptmxmode=0666,mode=0600";
    mount("devpts", TERMINALS, "devpts", MountFlags::NOSUID, options)?;
    let (multiplexer, own) = (Path::new("/dev/ptmx"), Path::new(TERMINALS).join("ptmx"));
    // Some containers bind the old instance's multiplexer there.
    if fs::metadata(multiplexer).is_ok_and(|found| found.dev() == old.dev()) {
        sys::attach_mounts(&sys::clone_mounts(&own)?, multiplexer)?;
    }
    let Some((path, number, source)) = inherited else {
        return Ok(None);
    };
    let opened: Vec<_> = (0..=number).map_while(|_| File::open(&own).ok()).collect();
    unless_gone(sys::attach_mounts(&source, &path).map_err(io::Error::from))?;
    Ok(opened.into_iter().nth(number))
}

/// A path that has vanished since the plan was made, as lock files do, needs no mount.
fn unless_gone<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

//! A temporary directory that a command fills, and that a later run removes if this one is killed.
//!
//! Each directory has a lock file of the same name in one small directory per user. The kernel drops
//! the lock however its process ends, so a file that can be locked marks what a dead run left. The
//! temporary directory itself is never listed, and a name alone never gets anything removed.

use std::ffi::{CStr, OsStr};
use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use nix::NixPath;
use nix::dir::{Dir, Type};
use nix::fcntl::{AT_FDCWD, OFlag, open, openat};
use nix::sys::stat::{FchmodatFlags, Mode, fchmodat};
use nix::unistd::{UnlinkatFlags, geteuid, unlinkat};

/// How the names of sbgen's own directories start. No sandbox can write to one.
pub const PRIVATE_PREFIX: &str = "sbgen-run-";
/// How the name of every [`TempTree`] starts.
const PREFIX: &str = "sbgen-";

const DIRECTORY: OFlag = (OFlag::O_DIRECTORY.union(OFlag::O_NOFOLLOW)).union(OFlag::O_CLOEXEC);

/// A directory that only its owner can enter. Removed when dropped, even with the read-only
/// directories that tools such as Go leave, which an ordinary user cannot empty.
pub struct TempTree {
    path: PathBuf,
    /// Absent where files cannot be locked.
    lock: Option<(Locks, File)>,
}

impl TempTree {
    /// Also removes what killed runs left in `root`. `prefix` starts with `sbgen-`.
    pub fn new_in(root: &Path, prefix: &str) -> io::Result<TempTree> {
        debug_assert!(prefix.starts_with(PREFIX));
        // The lock comes first, so that there is no moment at which a kill leaves no record.
        let make = |path: &Path| {
            // Another run may remove the empty directory of locks, or sweep a file that is not locked yet.
            let lock = (0..3).find_map(|_| {
                let locks = Locks::open(root)?;
                let file = locks.add(path.file_name()?)?;
                Some((locks, file))
            });
            let made = DirBuilder::new().mode(0o700).create(path);
            if let (Err(_), Some((locks, _)), Some(name)) = (&made, &lock, path.file_name()) {
                locks.forget(name);
            }
            made.map(|()| TempTree {
                path: path.to_owned(),
                lock,
            })
        };
        let mut builder = tempfile::Builder::new();
        let tree = builder
            .prefix(prefix)
            .disable_cleanup(true)
            .make_in(root, make)?
            .into_file();
        if let Some((locks, _)) = &tree.lock {
            locks.sweep(root);
        }
        Ok(tree)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for TempTree {
    fn drop(&mut self) {
        // What cannot be removed now, because a daemon is filling it, is left to a later run.
        if remove(&self.path)
            && let (Some((locks, _)), Some(name)) = (&self.lock, self.path.file_name())
        {
            locks.forget(name);
            let _ = fs::remove_dir(&locks.path);
        }
    }
}

/// This user's directory of lock files.
struct Locks {
    path: PathBuf,
    directory: File,
}

impl Locks {
    /// `None` if the name is taken by something that another user could write to.
    fn open(root: &Path) -> Option<Locks> {
        let path = root.join(format!("{PRIVATE_PREFIX}locks-{}", geteuid()));
        let _ = DirBuilder::new().mode(0o700).create(&path);
        let directory = File::from(open(&path, DIRECTORY, Mode::empty()).ok()?);
        let found = directory.metadata().ok()?;
        (is_own(&found) && found.mode() & 0o077 == 0).then_some(Locks { path, directory })
    }

    /// The file gets its name only once it is locked, so that no sweep takes it for a dead run's.
    fn add(&self, name: &OsStr) -> Option<File> {
        let mut unnamed = OsStr::new(".").to_owned();
        unnamed.push(name);
        let file = self.lock(&unnamed, OFlag::O_CREAT)?;
        nix::fcntl::renameat(&self.directory, &*unnamed, &self.directory, name).ok()?;
        Some(file)
    }

    fn lock(&self, name: &OsStr, flags: OFlag) -> Option<File> {
        let flags = flags | OFlag::O_RDWR | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
        let mode = Mode::S_IRUSR | Mode::S_IWUSR;
        let file = File::from(openat(&self.directory, name, flags, mode).ok()?);
        file.try_lock().ok().map(|()| file)
    }

    fn forget(&self, name: &OsStr) {
        let _ = unlinkat(&self.directory, name, UnlinkatFlags::NoRemoveDir);
    }

    /// Removes each directory in `root` whose lock nobody holds.
    fn sweep(&self, root: &Path) {
        let Ok(mut listing) = Dir::openat(&self.directory, ".", DIRECTORY, Mode::empty()) else {
            return;
        };
        for entry in Vec::from_iter(listing.iter().flatten()) {
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            let Some(_held) = self.lock(name, OFlag::empty()) else {
                continue;
            };
            let path = root.join(name);
            let is_left_over = name.as_bytes().starts_with(PREFIX.as_bytes())
                && (path.symlink_metadata()).is_ok_and(|found| found.is_dir() && is_own(&found));
            if is_left_over {
                remove(&path);
            }
            // One attempt only, or what cannot be removed would slow every launch.
            self.forget(name);
        }
    }
}

fn is_own(found: &fs::Metadata) -> bool {
    found.uid() == geteuid().as_raw()
}

/// Says whether `tree` is gone.
fn remove(tree: &Path) -> bool {
    fs::remove_dir_all(tree).is_ok() || {
        let _ = tree.with_nix_path(|path| make_writable(AT_FDCWD, path));
        fs::remove_dir_all(tree).is_ok() || tree.symlink_metadata().is_err()
    }
}

/// Goes by descriptors and follows no symlink: a daemon of the sandbox may still be changing the tree.
fn make_writable(parent: BorrowedFd, name: &CStr) -> nix::Result<()> {
    fchmodat(parent, name, Mode::S_IRWXU, FchmodatFlags::NoFollowSymlink)?;
    let mut directory = Dir::openat(parent, name, DIRECTORY, Mode::empty())?;
    for entry in Vec::from_iter(directory.iter().flatten()) {
        let may_be_directory = entry.file_type().is_none_or(|kind| kind == Type::Directory);
        if may_be_directory && !matches!(entry.file_name().to_bytes(), b"." | b"..") {
            let _ = make_writable(directory.as_fd(), entry.file_name());
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    #[test]
    fn a_read_only_directory_is_made_writable_and_no_symlink_is_followed() {
        let outside = tempfile::tempdir().unwrap();
        let parent = tempfile::tempdir().unwrap();
        let tree = TempTree::new_in(parent.path(), PREFIX).unwrap();
        let (root, locked) = (tree.path().to_owned(), tree.path().join("a/b"));
        fs::create_dir_all(&locked).unwrap();
        symlink(&outside, locked.join("link")).unwrap();
        let lock =
            |path: &Path| fs::set_permissions(path, PermissionsExt::from_mode(0o555)).unwrap();
        let mode = |path: &Path| path.metadata().unwrap().permissions().mode() & 0o777;
        lock(&locked);
        lock(outside.path());

        // Root removes the tree without this step.
        root.with_nix_path(|root| make_writable(AT_FDCWD, root))
            .unwrap()
            .unwrap();
        assert_eq!((mode(&locked), mode(outside.path())), (0o700, 0o555));

        lock(&locked);
        drop(tree);
        assert_eq!(fs::read_dir(&parent).unwrap().count(), 0);
    }

    #[test]
    fn only_a_recorded_directory_that_nobody_holds_is_swept() {
        let parent = tempfile::tempdir().unwrap();
        let root = parent.path();
        let live = TempTree::new_in(root, PREFIX).unwrap();
        let locks = &live.lock.as_ref().unwrap().0.path;
        let names = ["sbgen-killed", "sbgen-master", "project", "sbgen-linked"];
        for name in &names[..3] {
            fs::create_dir_all(root.join(name).join("inside")).unwrap();
        }
        symlink("project", root.join("sbgen-linked")).unwrap();
        for name in ["sbgen-killed", "project", "sbgen-linked"] {
            fs::write(locks.join(name), "").unwrap();
        }
        let is_left = |name| root.join(name).join("inside").exists();

        // Whoever can write the records could choose what is removed.
        fs::set_permissions(locks, PermissionsExt::from_mode(0o777)).unwrap();
        TempTree::new_in(root, PREFIX).unwrap();
        assert_eq!(names.map(is_left), [true; 4]);

        fs::set_permissions(locks, PermissionsExt::from_mode(0o700)).unwrap();
        TempTree::new_in(root, PREFIX).unwrap();
        assert_eq!(names.map(is_left), [false, true, true, true]);
        assert!(live.path().exists());
    }
}

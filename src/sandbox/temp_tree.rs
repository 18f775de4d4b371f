//! A temporary directory that a command fills.

use std::ffi::CStr;
use std::fs;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};

use nix::NixPath;
use nix::dir::{Dir, Type};
use nix::fcntl::{AT_FDCWD, OFlag};
use nix::sys::stat::{FchmodatFlags, Mode, fchmodat};
use tempfile::TempDir;

/// Removed when dropped, even with the read-only directories that tools such as Go leave, which
/// an ordinary user cannot empty.
pub struct TempTree(PathBuf);

impl TempTree {
    pub fn path(&self) -> &Path {
        &self.0
    }
}

impl From<TempDir> for TempTree {
    fn from(directory: TempDir) -> TempTree {
        TempTree(directory.keep())
    }
}

impl Drop for TempTree {
    fn drop(&mut self) {
        if fs::remove_dir_all(&self.0).is_err() {
            let _ = self.0.with_nix_path(|path| unlock(AT_FDCWD, path));
            let _ = fs::remove_dir_all(&self.0);
        }
    }
}

/// Goes by descriptors and follows no symlink: a daemon of the sandbox may still be at work here.
fn unlock(parent: BorrowedFd, name: &CStr) -> nix::Result<()> {
    fchmodat(parent, name, Mode::S_IRWXU, FchmodatFlags::NoFollowSymlink)?;
    let flags = OFlag::O_DIRECTORY | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
    let mut directory = Dir::openat(parent, name, flags, Mode::empty())?;
    for entry in Vec::from_iter(directory.iter().flatten()) {
        let may_be_directory = entry.file_type().is_none_or(|kind| kind == Type::Directory);
        if may_be_directory && !matches!(entry.file_name().to_bytes(), b"." | b"..") {
            let _ = unlock(directory.as_fd(), entry.file_name());
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    #[test]
    fn a_locked_directory_is_opened_and_no_symlink_is_followed() {
        let outside = tempfile::tempdir().unwrap();
        let tree = TempTree::from(tempfile::tempdir().unwrap());
        let (root, locked) = (tree.path().to_owned(), tree.path().join("a/b"));
        fs::create_dir_all(&locked).unwrap();
        symlink(&outside, locked.join("link")).unwrap();
        let lock =
            |path: &Path| fs::set_permissions(path, PermissionsExt::from_mode(0o555)).unwrap();
        let mode = |path: &Path| path.metadata().unwrap().permissions().mode() & 0o777;
        lock(&locked);
        lock(outside.path());

        // Root removes the tree without this step.
        root.with_nix_path(|root| unlock(AT_FDCWD, root))
            .unwrap()
            .unwrap();
        assert_eq!((mode(&locked), mode(outside.path())), (0o700, 0o555));

        lock(&locked);
        drop(tree);
        assert!(!root.exists());
    }
}

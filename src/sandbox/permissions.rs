//! Accesses that the file system refuses to this user, with or without a sandbox.

use std::os::fd::BorrowedFd;
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::AtFlags;
use nix::sys::stat::fstatat;
use nix::unistd::{AccessFlags, faccessat, geteuid};

use super::linux;
use crate::sbpl::Operation;

/// The error that `operation` on the absolute `path` gets outside any sandbox, if it is sure to
/// get one. `root` is `/` as it is there.
pub fn error_outside(root: BorrowedFd, operation: Operation, path: &Path) -> Option<Errno> {
    // The sandbox has its own /proc, /dev/shm and /dev/pts, so the file outside is another one.
    if linux::is_private(path) {
        return None;
    }
    let (path, wanted) = match operation {
        Operation::FILE_READ_DATA => (path, AccessFlags::R_OK),
        Operation::FILE_WRITE_DATA => (path, AccessFlags::W_OK),
        Operation::FILE_WRITE_CREATE | Operation::FILE_WRITE_UNLINK => {
            (path.parent()?, AccessFlags::W_OK)
        }
        _ => return None,
    };
    let path = Path::new(".").join(path.strip_prefix("/").ok()?);
    let access = |mode| faccessat(root, &path, mode, AtFlags::empty());
    let error = access(wanted).err()?;
    let file = fstatat(root, &path, AtFlags::empty()).ok()?;
    // Starting a program is recorded as reading it, and needs no permission to read.
    let may_be_started = wanted == AccessFlags::R_OK
        && file.st_mode & libc::S_IFMT == libc::S_IFREG
        && access(AccessFlags::X_OK).is_ok();
    // An owner can change the mode, or link to the file whatever its mode is.
    let is_own = file.st_uid == geteuid().as_raw();
    (error == Errno::EROFS || error == Errno::EACCES && !is_own && !may_be_started).then_some(error)
}

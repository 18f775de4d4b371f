//! The few calls that only macOS has.

use std::os::fd::BorrowedFd;
use std::path::PathBuf;

/// `getconf DARWIN_USER_TEMP_DIR`, which Apple's tools use whatever `TMPDIR` says.
#[cfg(target_os = "macos")]
#[allow(unsafe_code)]
pub fn user_temp_dir() -> Option<PathBuf> {
    let (name, mut buffer) = (
        libc::_CS_DARWIN_USER_TEMP_DIR,
        [0_u8; libc::PATH_MAX as usize],
    );
    // SAFETY: the buffer is valid for its length.
    let length = unsafe { libc::confstr(name, buffer.as_mut_ptr().cast(), buffer.len()) };
    let path = buffer.get(..length.checked_sub(1)?)?;
    Some(str::from_utf8(path).ok()?.into())
}

#[cfg(not(target_os = "macos"))]
pub fn user_temp_dir() -> Option<PathBuf> {
    None
}

/// The file behind a descriptor. Pipes and sockets have none.
#[cfg(target_os = "macos")]
pub fn descriptor_path(fd: BorrowedFd) -> Option<PathBuf> {
    use nix::fcntl::{FcntlArg, fcntl};

    let mut path = PathBuf::new();
    fcntl(fd, FcntlArg::F_GETPATH(&mut path)).ok()?;
    Some(path)
}

#[cfg(not(target_os = "macos"))]
pub fn descriptor_path(_fd: BorrowedFd) -> Option<PathBuf> {
    None
}

/// Writes to the unified log, where `log show --predicate 'subsystem == "sbgen"'` finds it.
#[cfg(target_os = "macos")]
pub fn mark(message: &str) {
    oslog::OsLog::new("sbgen", "run").default(message);
}

#[cfg(not(target_os = "macos"))]
pub fn mark(_message: &str) {}

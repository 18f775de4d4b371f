//! The few calls that only macOS has.

use std::path::PathBuf;

/// The folders under `/private/var/folders` that Apple's tools use whatever `TMPDIR` says.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UserDirectories {
    /// `getconf DARWIN_USER_TEMP_DIR`, resolved.
    pub temp: PathBuf,
    /// `getconf DARWIN_USER_CACHE_DIR`, resolved.
    pub cache: PathBuf,
}

/// `None` on other systems, and for an account that has none.
pub fn user_directories() -> Option<UserDirectories> {
    cfg_select! {
        target_os = "macos" => Some(UserDirectories {
            temp: configured_path(libc::_CS_DARWIN_USER_TEMP_DIR)?,
            cache: configured_path(libc::_CS_DARWIN_USER_CACHE_DIR)?,
        }),
        _ => None,
    }
}

#[cfg(target_os = "macos")]
#[allow(unsafe_code)]
fn configured_path(name: libc::c_int) -> Option<PathBuf> {
    let mut buffer = [0_u8; libc::PATH_MAX as usize];
    // SAFETY: the buffer is valid for its length. On failure it keeps its zeroes.
    unsafe { libc::confstr(name, buffer.as_mut_ptr().cast(), buffer.len()) };
    let path = std::ffi::CStr::from_bytes_until_nul(&buffer).ok()?;
    std::fs::canonicalize(path.to_str().ok()?).ok()
}

/// The files behind this process's standard streams, which a command may inherit.
///
/// Seatbelt checks `fstat` against a descriptor's path, and Node aborts when that call fails.
#[cfg(target_os = "macos")]
pub fn stream_paths() -> Vec<PathBuf> {
    use std::io::{stderr, stdin, stdout};
    use std::os::fd::AsFd;

    use nix::fcntl::{FcntlArg, fcntl};

    let path_of = |stream: &dyn AsFd| {
        let mut path = PathBuf::new();
        // Pipes and sockets have none.
        fcntl(stream, FcntlArg::F_GETPATH(&mut path)).ok()?;
        Some(path)
    };
    let streams: [&dyn AsFd; 3] = [&stdin(), &stdout(), &stderr()];
    streams.into_iter().filter_map(path_of).collect()
}

#[cfg(not(target_os = "macos"))]
pub fn stream_paths() -> Vec<PathBuf> {
    Vec::new()
}

/// Writes to the unified log, where `log show --predicate 'subsystem == "sbgen"'` finds it.
#[cfg(target_os = "macos")]
pub fn mark(message: &str) {
    oslog::OsLog::new("sbgen", "run").default(message);
}

#[cfg(not(target_os = "macos"))]
pub fn mark(_message: &str) {}

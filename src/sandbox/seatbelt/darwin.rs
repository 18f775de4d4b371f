//! The few calls that only macOS has.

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

//! Reading and writing whole text files.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use nix::fcntl::{AtFlags, OFlag, open, openat, renameat};
use nix::sys::stat::{Mode, fchmod, fstatat};
use nix::unistd::{UnlinkatFlags, unlinkat};

/// Far above any real policy, profile or settings file. Logs are streamed and have no limit.
const MAX_MIB: u64 = 16;

/// Why a file could not be read or written.
#[derive(Debug, thiserror::Error)]
pub enum FileError {
    #[error("cannot read {}: {cause}", path.display())]
    Read { path: PathBuf, cause: io::Error },
    #[error("{} is larger than the limit of {MAX_MIB} MiB", path.display())]
    TooLarge { path: PathBuf },
    #[error("{} is not UTF-8 text; save it as UTF-8", path.display())]
    NotUtf8 { path: PathBuf },
    #[error("cannot write {}: {cause}", path.display())]
    Write { path: PathBuf, cause: io::Error },
}

/// The text of a UTF-8 file, without its byte-order mark.
pub fn read_file(path: &Path) -> Result<String, FileError> {
    match str::from_utf8(&read_bytes(path)?) {
        Ok(text) => Ok(without_byte_order_mark(text).to_owned()),
        Err(_) => Err(FileError::NotUtf8 { path: path.into() }),
    }
}

/// A file larger than the limit is refused.
pub fn read_bytes(path: &Path) -> Result<Vec<u8>, FileError> {
    let limit = MAX_MIB << 20;
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(limit + 1).read_to_end(&mut bytes));
    let path = path.to_owned();
    match read {
        Err(cause) => Err(FileError::Read { path, cause }),
        Ok(size) if size as u64 > limit => Err(FileError::TooLarge { path }),
        Ok(_) => Ok(bytes),
    }
}

/// For text that does not come from [`read_file`].
pub fn without_byte_order_mark(text: &str) -> &str {
    text.trim_start_matches('\u{feff}')
}

/// The text of a file that a sandboxed command may have replaced, with a FIFO for example, whose
/// opening would wait forever.
pub fn read_regular_file(path: &Path) -> Option<String> {
    path.is_file().then(|| read_file(path).ok())?
}

/// Replaces a file in one step, keeping its mode. `path` is absolute and has no symlinks: one that
/// has appeared since the caller resolved it is not followed.
pub fn write_file(path: &Path, text: &str) -> Result<(), FileError> {
    replace(path, text).map_err(|cause| FileError::Write {
        path: path.to_owned(),
        cause,
    })
}

fn replace(path: &Path, text: &str) -> io::Result<()> {
    let (parent, name) = (path.parent().zip(path.file_name())).ok_or(ErrorKind::IsADirectory)?;
    let directory = open_real_directory(parent)?;
    let flags = OFlag::O_WRONLY | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
    let existing = fstatat(&directory, name, AtFlags::AT_SYMLINK_NOFOLLOW).ok();
    let kept_mode = match existing.map(|found| (found.st_mode & libc::S_IFMT, found.st_mode)) {
        None | Some((libc::S_IFLNK, _)) => None,
        Some((libc::S_IFREG, mode)) => Some(Mode::from_bits_truncate(mode)),
        // A device or a pipe is written to and never replaced.
        Some(_) => {
            let opened = openat(&directory, name, flags, Mode::empty())?;
            return File::from(opened).write_all(text.as_bytes());
        }
    };
    let temporary = &*format!(".sbgen-{:016x}", fastrand::u64(..));
    let flags = flags | OFlag::O_CREAT | OFlag::O_EXCL;
    let mode = kept_mode.unwrap_or(Mode::from_bits_truncate(0o666));
    let mut file = File::from(openat(&directory, temporary, flags, mode)?);
    let replaced = file.write_all(text.as_bytes()).and_then(|()| {
        kept_mode.map_or(Ok(()), |mode| fchmod(&file, mode))?;
        Ok(renameat(&directory, temporary, &directory, name)?)
    });
    replaced.inspect_err(|_| _ = unlinkat(&directory, temporary, UnlinkatFlags::NoRemoveDir))
}

#[cfg(target_os = "macos")]
fn open_real_directory(path: &Path) -> nix::Result<OwnedFd> {
    let no_links = OFlag::from_bits_retain(libc::O_NOFOLLOW_ANY);
    open(
        path,
        OFlag::O_DIRECTORY | OFlag::O_CLOEXEC | no_links,
        Mode::empty(),
    )
}

#[cfg(target_os = "linux")]
fn open_real_directory(path: &Path) -> nix::Result<OwnedFd> {
    let flags = OFlag::O_PATH | OFlag::O_DIRECTORY | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
    let step = |parent, name| openat(&parent, name, flags, Mode::empty());
    path.iter().try_fold(open("/", flags, Mode::empty())?, step)
}

#[cfg(test)]
mod tests {
    use std::fs::{self, Permissions};
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    #[test]
    fn a_rewritten_file_keeps_its_mode_and_no_symlink_is_followed() {
        let dir = tempfile::tempdir().unwrap();
        let root = dir.path().canonicalize().unwrap();
        let file = root.join("file");
        fs::write(&file, "old").unwrap();
        fs::set_permissions(&file, Permissions::from_mode(0o600)).unwrap();
        symlink(&file, root.join("link")).unwrap();
        symlink(&root, root.join("folder")).unwrap();

        write_file(&file, "\u{feff}new").unwrap();
        write_file(&root.join("link"), "other").unwrap();
        write_file(&root.join("folder/file"), "other").unwrap_err();

        assert_eq!(read_file(&file).unwrap(), "new");
        assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }

    #[test]
    fn an_endless_file_is_refused() {
        let result = read_file(Path::new("/dev/zero"));
        assert!(matches!(result, Err(FileError::TooLarge { .. })));
    }
}

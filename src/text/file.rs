//! Reading and writing whole text files.

use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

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
    let limit = MAX_MIB << 20;
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(limit + 1).read_to_end(&mut bytes));
    let path = path.to_owned();
    match read {
        Err(cause) => Err(FileError::Read { path, cause }),
        Ok(size) if size as u64 > limit => Err(FileError::TooLarge { path }),
        Ok(_) => match str::from_utf8(&bytes) {
            Ok(text) => Ok(without_byte_order_mark(text).to_owned()),
            Err(_) => Err(FileError::NotUtf8 { path }),
        },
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

/// Replaces a file in one step, keeping its mode and any symlink that leads to it.
pub fn write_file(path: &Path, text: &str) -> Result<(), FileError> {
    replace(path, text).map_err(|cause| FileError::Write {
        path: path.to_owned(),
        cause,
    })
}

fn replace(path: &Path, text: &str) -> io::Result<()> {
    let existing = fs::metadata(path).ok();
    if existing.as_ref().is_some_and(|found| !found.is_file()) {
        // A device or a pipe, such as /dev/stdout, is written to and never replaced.
        return fs::write(path, text);
    }
    let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
    let mut file = tempfile::Builder::new()
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(path.parent().unwrap_or(&path))?;
    file.write_all(text.as_bytes())?;
    if let Some(existing) = existing {
        file.as_file().set_permissions(existing.permissions())?;
    }
    file.persist(&path)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rewritten_file_keeps_its_mode_and_its_symlink() {
        let dir = tempfile::tempdir().unwrap();
        let (file, link) = (dir.path().join("file"), dir.path().join("link"));
        fs::write(&file, "old").unwrap();
        fs::set_permissions(&file, Permissions::from_mode(0o600)).unwrap();
        std::os::unix::fs::symlink(&file, &link).unwrap();

        write_file(&link, "\u{feff}new").unwrap();

        assert_eq!(read_file(&file).unwrap(), "new");
        assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }

    #[test]
    fn an_endless_file_is_refused() {
        let result = read_file(Path::new("/dev/zero"));
        assert!(matches!(result, Err(FileError::TooLarge { .. })));
    }
}

//! A small regular file's content and attributes, for a copy that is mounted over it.

use std::fs::{File, Metadata, Permissions};
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::path::Path;

use nix::fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, openat2};
use nix::sys::statvfs::{FsFlags, fstatvfs};
use serde::{Deserialize, Serialize};

/// Copies are kept in memory.
const MAX_MEBIBYTES: u64 = 4;

/// A device and an inode.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FileId(u64, u64);

impl FileId {
    pub fn of(file: &Metadata) -> FileId {
        FileId(file.dev(), file.ino())
    }
}

pub struct Snapshot {
    pub metadata: Metadata,
    mode: u32,
    content: Vec<u8>,
}

impl Snapshot {
    /// Reads the absolute `path` below `root`, following no symlink.
    pub fn take(root: impl AsFd, path: &Path) -> io::Result<Snapshot> {
        // Opening a FIFO must not wait for a writer.
        let file = open(root, relative(path), OFlag::O_NONBLOCK | OFlag::O_NOCTTY)?;
        let metadata = file.metadata()?;
        if !metadata.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        let (mut content, limit) = (Vec::new(), MAX_MEBIBYTES << 20);
        if metadata.len() > limit
            || (&file).take(limit + 1).read_to_end(&mut content)? as u64 > limit
        {
            let reason = format!("it is larger than {MAX_MEBIBYTES} MiB");
            return Err(io::Error::other(reason));
        }
        // The copy lies on a file system that would let it be executed.
        let kept_bits = match fstatvfs(&file)?.flags().contains(FsFlags::ST_NOEXEC) {
            true => 0o666,
            false => 0o777,
        };
        Ok(Snapshot {
            mode: metadata.mode() & kept_bits,
            metadata,
            content,
        })
    }

    pub fn write_to(&self, copy: &File) -> io::Result<()> {
        copy.write_all_at(&self.content, 0)?;
        copy.set_len(self.content.len() as u64)?;
        copy.set_permissions(Permissions::from_mode(self.mode))?;
        copy.set_modified(self.metadata.modified()?)
    }
}

/// What is at `path`. Fails if a directory on the way is a symlink.
pub fn look(path: &Path) -> io::Result<Metadata> {
    open(AT_FDCWD, path, OFlag::O_PATH | OFlag::O_NOFOLLOW)?.metadata()
}

/// Like [`look`], with `root` for `/`.
pub fn look_below(root: impl AsFd, path: &Path) -> io::Result<Metadata> {
    open(root, relative(path), OFlag::O_PATH | OFlag::O_NOFOLLOW)?.metadata()
}

fn relative(path: &Path) -> &Path {
    path.strip_prefix("/").unwrap_or(path)
}

fn open(root: impl AsFd, path: &Path, flags: OFlag) -> io::Result<File> {
    let how = OpenHow::new()
        .flags(flags | OFlag::O_CLOEXEC)
        .resolve(ResolveFlag::RESOLVE_NO_SYMLINKS);
    Ok(openat2(root, path, how)?.into())
}

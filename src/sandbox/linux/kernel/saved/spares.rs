//! Files on the private tmpfs that Landlock lets be read wherever they are mounted.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use nix::fcntl::{OFlag, openat};
use nix::mount::{MntFlags, umount2};
use nix::sys::stat::Mode;

use crate::sandbox::linux::kernel::snapshot::{FileId, Snapshot};
use crate::sandbox::linux::kernel::sys;

/// Each one adds to the time of every launch.
const COUNT: usize = 12;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Spare(usize);

impl Spare {
    fn name(self) -> PathBuf {
        format!("spare{}", self.0).into()
    }
}

pub struct Spares {
    directory: OwnedFd,
    ids: Vec<FileId>,
    /// Those that hold no current copy, longest unused first, and whether each ever held one.
    free: Vec<(Spare, bool)>,
}

impl Spares {
    /// Makes the spares in `directory`. Each of the open ones needs a Landlock rule.
    pub fn make(directory: OwnedFd) -> io::Result<(Spares, Vec<File>)> {
        let (mut ids, mut opened) = (Vec::new(), Vec::new());
        for spare in (0..COUNT).map(Spare) {
            let flags = OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
            let file = File::from(openat(&directory, &spare.name(), flags, Mode::empty())?);
            ids.push(FileId::of(&file.metadata()?));
            opened.push(file);
        }
        let free = (0..COUNT).map(|index| (Spare(index), false)).collect();
        Ok((
            Spares {
                directory,
                ids,
                free,
            },
            opened,
        ))
    }

    pub fn find(&self, id: FileId) -> Option<Spare> {
        self.ids.iter().position(|&own| own == id).map(Spare)
    }

    pub fn release(&mut self, spare: Spare) {
        self.free.push((spare, true));
    }

    /// Puts `snapshot` at `path`, where `shown` is mounted now. `None` if no spare is left.
    pub fn show(
        &mut self,
        snapshot: &Snapshot,
        path: &Path,
        shown: Option<Spare>,
    ) -> io::Result<Option<Spare>> {
        // Rewriting the one that is mounted leaves no moment in which the file is unreadable.
        self.free.sort_by_key(|&(spare, _)| Some(spare) != shown);
        let mut free = self.free.iter().enumerate();
        let Some((position, spare, file)) = free.find_map(|(position, &(spare, was_used))| {
            Some((position, spare, self.open_alone(spare, was_used).ok()?))
        }) else {
            return Ok(None);
        };
        snapshot.write_to(&file)?;
        // A file that is open for writing cannot be executed.
        drop(file);
        if shown != Some(spare) {
            let source = sys::clone_mounts_at(&self.directory, &spare.name())?;
            sys::make_read_only(&source)?;
            if shown.is_some() {
                unmount(path)?;
            }
            sys::attach_mounts(&source, path)?;
        }
        self.free.remove(position);
        Ok(Some(spare))
    }

    /// Fails if a program has it open, as that program must keep the content that it opened.
    fn open_alone(&self, spare: Spare, was_used: bool) -> nix::Result<File> {
        // A lease that the sandbox holds must not make this process wait.
        let flags = OFlag::O_WRONLY | OFlag::O_NONBLOCK | OFlag::O_CLOEXEC;
        let file = openat(&self.directory, &spare.name(), flags, Mode::empty())?;
        if was_used {
            sys::take_write_lease(&file)?;
        }
        Ok(file.into())
    }
}

/// Takes the spare that is mounted at `path` away.
pub fn unmount(path: &Path) -> nix::Result<()> {
    umount2(path, MntFlags::MNT_DETACH | MntFlags::UMOUNT_NOFOLLOW)
}

//! Denied paths that are replaced outside during a run.
//!
//! A mount belongs to the file or directory that it covers, and not to the path. So what takes the
//! path is covered anew, as soon as inotify reports it.

use std::os::fd::OwnedFd;
use std::path::Path;

use nix::errno::Errno;
use nix::sys::stat::fstat;

use super::channel::Failure;
use super::{mounts, sys};
use crate::sandbox::linux::plan::{Mount, View};

/// A path may be replaced again while it is being covered.
const ATTEMPTS: usize = 8;

pub struct Remounter<'a> {
    /// Sorted by path.
    mounts: &'a [Mount],
    private_tmpfs: OwnedFd,
    /// How many directories for masks have been named.
    rounds: usize,
}

impl<'a> Remounter<'a> {
    pub fn new(mounts: &'a [Mount], private_tmpfs: OwnedFd) -> Remounter<'a> {
        Remounter {
            mounts,
            private_tmpfs,
            rounds: 0,
        }
    }

    /// The mount that the plan has at `path`, and then those below it.
    pub fn planned_at(&self, path: &Path) -> Option<&'a [Mount]> {
        let first = self.mounts.binary_search_by_key(&path, |mount| &mount.path);
        let rest = &self.mounts[first.ok()?..];
        Some(&rest[..rest.partition_point(|mount| mount.path.starts_with(path))])
    }

    /// Makes the mounts from [`Remounter::planned_at`] again, if the first is lost.
    pub fn renew(&mut self, planned: &[Mount]) -> Result<(), Failure> {
        let mut result = Ok(());
        for _ in 0..ATTEMPTS {
            let action = format!("protect {}", planned[0].path.display());
            if !is_uncovered(&planned[0].path).map_err(Failure::setup(&action))? {
                return Ok(());
            }
            let present: Vec<_> = planned.iter().filter_map(as_it_is_now).collect();
            self.rounds += 1;
            let masks = sys::path_to(&self.private_tmpfs).join(format!("round{}", self.rounds));
            result = mounts::restrict(&present, &masks);
        }
        result
    }
}

/// Whether the observer, which does not watch reads for it, depends on this mount.
pub fn hides_directory(mount: &Mount) -> bool {
    mount.view == View::Hidden && mount.directory
}

fn is_uncovered(path: &Path) -> nix::Result<bool> {
    let file = match sys::open_exact(path) {
        Err(Errno::ENOENT | Errno::ENOTDIR | Errno::ELOOP | Errno::EACCES) => return Ok(false),
        other => other?,
    };
    Ok(file_type(&file)? != libc::S_IFLNK && !sys::is_mount_point(&file)?)
}

/// As at launch, a symlink gets no mount: what it leads to is judged by its own path.
fn as_it_is_now(mount: &Mount) -> Option<Mount> {
    let kind = file_type(&sys::open_exact(&mount.path).ok()?).ok()?;
    (kind != libc::S_IFLNK).then(|| Mount {
        directory: kind == libc::S_IFDIR,
        ..mount.clone()
    })
}

fn file_type(file: &OwnedFd) -> nix::Result<libc::mode_t> {
    Ok(fstat(file)?.st_mode & libc::S_IFMT)
}

//! Root's files that a tool accepts only from root or the user.
//!
//! In an ordinary user's namespace they would seem to be `nobody`'s, so the sandbox gets a copy that
//! the user owns.

use std::os::fd::BorrowedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::unistd::geteuid;

use super::snapshot::Snapshot;
use crate::sandbox::linux::plan::{FilePlan, Right};
use crate::sandbox::linux::profile_query::ProfileQuery;
use crate::sbpl::{Operation, VnodeType};

/// What to mount over each of `paths` that needs a copy. To be called outside the user namespace,
/// where root can be told from other users.
pub fn snapshots(
    paths: &[PathBuf],
    root: BorrowedFd,
    query: &ProfileQuery,
    files: &FilePlan,
) -> Vec<(PathBuf, Snapshot)> {
    if geteuid().is_root() {
        return Vec::new();
    }
    let is_readable = |path: &Path| {
        let verdict = query.file(Operation::FILE_READ_DATA, path, VnodeType::RegularFile);
        verdict.is_ok() && files.grants(path, Right::Read) && !files.hides(path)
    };
    let snapshot = |path: &PathBuf| {
        // A file that cannot be copied stays as it is, and the tool refuses it.
        let snapshot = Snapshot::take(root, path).ok()?;
        // A copy has the user's group, so it would seem safer than a file that a group can write.
        let is_roots_alone = snapshot.metadata.uid() == 0 && snapshot.metadata.mode() & 0o022 == 0;
        is_roots_alone.then(|| (path.clone(), snapshot))
    };
    let readable = paths.iter().filter(|path| is_readable(path));
    readable.filter_map(snapshot).collect()
}

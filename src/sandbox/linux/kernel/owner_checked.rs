//! Root's files that a tool accepts only from root or the user.
//!
//! In an ordinary user's namespace they would seem to be `nobody`'s, so the sandbox gets a copy that
//! the user owns.

use std::fs::Metadata;
use std::os::fd::BorrowedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::unistd::geteuid;

use super::snapshot::{self, FileId, Snapshot};
use crate::sandbox::linux::plan::{FilePlan, Right};
use crate::sandbox::linux::profile_query::ProfileQuery;
use crate::sbpl::{Operation, VnodeType};

/// Those of `paths` that need a copy. To be called outside the user namespace, where root can be
/// told from other users.
pub fn select(paths: &[PathBuf], query: &ProfileQuery, files: &FilePlan) -> Vec<(PathBuf, FileId)> {
    if geteuid().is_root() {
        return Vec::new();
    }
    let is_readable = |path: &Path| {
        let verdict = query.file(Operation::FILE_READ_DATA, path, VnodeType::RegularFile);
        verdict.is_ok() && files.grants(path, Right::Read) && !files.hides(path)
    };
    let if_roots_alone = |path: &PathBuf| {
        let found = snapshot::look(path).ok()?;
        (found.uid() == 0 && only_owner_writes(&found)).then(|| (path.clone(), FileId::of(&found)))
    };
    let readable = paths.iter().filter(|path| is_readable(path));
    readable.filter_map(if_roots_alone).collect()
}

/// What to mount over each selected file. One that has been replaced since, or cannot be copied,
/// stays as it is, and the tool refuses it.
pub fn snapshots(selected: &[(PathBuf, FileId)], root: BorrowedFd) -> Vec<(PathBuf, Snapshot)> {
    let snapshot = |(path, id): &(PathBuf, FileId)| {
        let snapshot = Snapshot::take(root, path).ok()?;
        let found = &snapshot.metadata;
        (FileId::of(found) == *id && only_owner_writes(found)).then(|| (path.clone(), snapshot))
    };
    selected.iter().filter_map(snapshot).collect()
}

/// A copy has the user's group, so it would seem safer than a file that a group can write.
fn only_owner_writes(file: &Metadata) -> bool {
    file.mode() & 0o022 == 0
}

#[cfg(test)]
mod tests {
    use std::fs::{self, File, Permissions};
    use std::os::fd::AsFd;
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn a_file_that_changes_after_it_is_selected_is_not_copied() {
        let directory = tempfile::tempdir().unwrap();
        let top = directory.path().canonicalize().unwrap();
        let set_mode = |name, mode| {
            fs::set_permissions(top.join(name), Permissions::from_mode(mode)).unwrap();
        };
        let select = |name| {
            let path = top.join(name);
            fs::write(&path, name).unwrap();
            set_mode(name, 0o644);
            let id = FileId::of(&fs::metadata(&path).unwrap());
            (path, id)
        };
        let selected = ["kept", "replaced", "shared"].map(select);
        fs::rename(select("new").0, top.join("replaced")).unwrap();
        set_mode("shared", 0o664);

        let copies = snapshots(&selected, File::open("/").unwrap().as_fd());
        let copied = Vec::from_iter(copies.into_iter().map(|(path, _)| path));
        assert_eq!(copied, [top.join("kept")]);
    }
}

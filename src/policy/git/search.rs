//! The search for repositories at any depth. A directory's change time moves whenever its entries
//! or its mode do, and cannot be set back. So a search reads only the directories that changed
//! since the last one, and finds exactly what a full walk would.

use std::collections::{HashSet, VecDeque};
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use nix::errno::Errno;
use nix::fcntl::AtFlags;
use nix::sys::stat::{FileStat, fstatat};

use super::AbsPath;
use crate::state;

pub const MAX_DIRECTORIES: usize = 100_000;
/// Reading fewer takes no longer than loading a list of them.
const MIN_SAVED: usize = 200;
/// A list that has not changed for this long is removed, since its root may be gone.
const MAX_AGE: Duration = Duration::from_hours(30 * 24);
/// A saved list is this, the number of directories, and then each of them. It is not JSON, since
/// parsing that would take as long as the search.
const HEADER: &[u8] = b"sbgen directories, format 1\n";
/// The kernel's own file systems.
const SKIPPED: [&str; 2] = ["/proc", "/sys"];

/// The directories below one root, as a search left them.
#[derive(Clone, Debug)]
pub struct Tree {
    pub root: AbsPath,
    /// Each comes after its parent.
    directories: Vec<Directory>,
    /// The user's own directories that cannot be read or entered. A command can change their mode.
    pub closed: Vec<PathBuf>,
    /// Those that could not be read for another reason, such as the length of their paths.
    pub failed: Vec<PathBuf>,
    /// It has more than [`MAX_DIRECTORIES`], and the deepest were not read.
    pub is_partial: bool,
    differs_from_saved: bool,
}

#[derive(Clone, Debug)]
struct Directory {
    /// From the root, starting with `.`.
    path: Vec<u8>,
    /// None if it has to be read again.
    stamp: Option<Stamp>,
    /// It holds `.git` or `HEAD`.
    is_candidate: bool,
}

/// An inode number, and its change time in nanoseconds.
type Stamp = (u64, u64);

impl Tree {
    /// What was saved in `store`. Without that, or if it is damaged, the search reads everything.
    pub fn load(root: &AbsPath, store: &AbsPath) -> Tree {
        let saved = fs::read(store.join(&state::directory_name(root))).ok();
        Tree {
            root: root.clone(),
            directories: saved.and_then(|bytes| decode(&bytes)).unwrap_or_default(),
            closed: Vec::new(),
            failed: Vec::new(),
            is_partial: false,
            differs_from_saved: false,
        }
    }

    pub fn save(&self, store: &AbsPath) -> io::Result<()> {
        if !self.differs_from_saved {
            return Ok(());
        }
        let file = store.join(&state::directory_name(&self.root));
        match self.directories.len() {
            MIN_SAVED.. => {
                state::replace(&file, &encode(&self.directories))?;
                remove_old_lists(store)
            }
            // Otherwise every launch would go through a list from when the tree was larger.
            _ if file.as_path().exists() => fs::remove_file(file),
            _ => Ok(()),
        }
    }

    /// The directories that may be the top of a checkout, or a git directory.
    pub fn candidates(&self) -> impl Iterator<Item = PathBuf> {
        let candidates = self.directories.iter().filter(|one| one.is_candidate);
        candidates.map(|one| self.absolute(&one.path))
    }

    /// Brings it up to date.
    pub fn search(mut self) -> Tree {
        let mut before = std::mem::take(&mut self.directories);
        (self.closed, self.failed, self.is_partial) = (Vec::new(), Vec::new(), false);
        if !self.root.as_path().is_dir() {
            return self;
        }
        let root = match File::open(self.root.as_path().join(".")) {
            Ok(root) => root,
            Err(error) => {
                self.note_unread(b".", &error);
                return self;
            }
        };
        if before.is_empty() {
            before.push(Directory::unread(b".".to_vec()));
        }
        let now = (SystemTime::now().duration_since(UNIX_EPOCH)).unwrap_or_default();
        let listed: HashSet<&[u8]> = before.iter().map(|one| &one.path[..]).collect();
        let mut pending = VecDeque::from(before.clone());
        // A symlink in place of one of these must not lead the search elsewhere.
        let mut gone: HashSet<Vec<u8>> = HashSet::new();
        while let Some(mut directory) = pending.pop_front() {
            let parent = directory.path.rsplitn(2, |&byte| byte == b'/').nth(1);
            let is_kept = if parent.is_some_and(|parent| gone.contains(parent)) {
                false
            } else if self.directories.len() >= MAX_DIRECTORIES {
                self.is_partial = true;
                true
            } else if let Some(children) = self.refresh(&root, &mut directory, now) {
                let new = children
                    .into_iter()
                    .filter(|one| !listed.contains(&one[..]));
                pending.extend(new.map(Directory::unread));
                true
            } else {
                false
            };
            match is_kept {
                true => self.directories.push(directory),
                false => _ = gone.insert(directory.path),
            }
        }
        self
    }

    /// The subdirectories of `directory` if it has changed, and none if it is gone.
    fn refresh(
        &mut self,
        root: &File,
        directory: &mut Directory,
        now: Duration,
    ) -> Option<Vec<Vec<u8>>> {
        let found = match fstatat(root, &directory.path[..], AtFlags::AT_SYMLINK_NOFOLLOW) {
            Ok(found) if found.st_mode & libc::S_IFMT == libc::S_IFDIR => Ok(found),
            Ok(_) | Err(Errno::ENOENT | Errno::ENOTDIR) => return None,
            Err(errno) => Err(io::Error::from(errno)),
        };
        let stamp = found.as_ref().ok().and_then(|found| stamp(found, now));
        if stamp.is_some() && stamp == directory.stamp {
            return Some(Vec::new());
        }
        self.differs_from_saved = true;
        match found.and_then(|_| self.read(directory)) {
            Ok(children) => {
                directory.stamp = stamp;
                Some(children)
            }
            Err(error) => {
                self.note_unread(&directory.path, &error);
                *directory = Directory::unread(std::mem::take(&mut directory.path));
                Some(Vec::new())
            }
        }
    }

    fn read(&self, directory: &mut Directory) -> io::Result<Vec<Vec<u8>>> {
        let path = self.absolute(&directory.path);
        let mut children = Vec::new();
        if SKIPPED.iter().any(|skipped| path == Path::new(skipped)) {
            return Ok(children);
        }
        directory.is_candidate = false;
        // The dot makes this fail where the directory can be listed but not entered.
        for entry in fs::read_dir(path.join("."))? {
            let entry = entry?;
            let name = entry.file_name();
            directory.is_candidate |=
                name.eq_ignore_ascii_case(".git") || name.eq_ignore_ascii_case("HEAD");
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                children.push([&directory.path, &b"/"[..], name.as_bytes()].concat());
            }
        }
        // No checkout can track a path through `.git`, and objects take up to 256 directories.
        if directory.is_candidate && path.iter().any(|name| name == ".git") {
            children.retain(|child| !child.ends_with(b"/objects"));
        }
        Ok(children)
    }

    fn note_unread(&mut self, directory: &[u8], error: &io::Error) {
        let path = self.absolute(directory);
        let is_own = |found: fs::Metadata| found.uid() == nix::unistd::geteuid().as_raw();
        match error.kind() {
            ErrorKind::NotFound | ErrorKind::NotADirectory => {}
            // The others are closed to a command too, or lie below one that is listed.
            ErrorKind::PermissionDenied => {
                let by_mode = error.raw_os_error() == Some(libc::EACCES);
                let is_listed = by_mode && path.symlink_metadata().is_ok_and(is_own);
                self.closed.extend(is_listed.then_some(path));
            }
            _ => self.failed.push(path),
        }
    }

    fn absolute(&self, directory: &[u8]) -> PathBuf {
        match directory.strip_prefix(b"./") {
            Some(below) => self.root.as_path().join(OsStr::from_bytes(below)),
            None => self.root.as_path().to_owned(),
        }
    }
}

impl Directory {
    fn unread(path: Vec<u8>) -> Directory {
        Directory {
            path,
            stamp: None,
            is_candidate: false,
        }
    }
}

/// None if the directory changed so lately that another change could get the same time.
fn stamp(found: &FileStat, now: Duration) -> Option<Stamp> {
    let changed = Duration::new(
        found.st_ctime.try_into().ok()?,
        found.st_ctime_nsec.try_into().ok()?,
    );
    let tick = match changed.subsec_nanos() {
        0 => Duration::from_secs(2),
        _ => Duration::from_millis(50),
    };
    (changed + tick < now).then_some((found.st_ino, changed.as_nanos().try_into().ok()?))
}

fn remove_old_lists(store: &AbsPath) -> io::Result<()> {
    for entry in fs::read_dir(store)? {
        let entry = entry?;
        let is_old = (entry.metadata()?.modified()?.elapsed()).is_ok_and(|age| age > MAX_AGE);
        // SBGEN_STATE_DIR may name a folder that holds the user's own files too.
        if is_old && entry.file_type()?.is_file() && fs::read(entry.path())?.starts_with(HEADER) {
            fs::remove_file(entry.path())?;
        }
    }
    Ok(())
}

fn encode(directories: &[Directory]) -> Vec<u8> {
    let mut bytes = [HEADER, &(directories.len() as u64).to_le_bytes()].concat();
    for directory in directories {
        let (inode, changed) = directory.stamp.unwrap_or_default();
        bytes.extend(inode.to_le_bytes());
        bytes.extend(changed.to_le_bytes());
        bytes.push(directory.is_candidate.into());
        bytes.extend(&directory.path);
        bytes.push(0);
    }
    bytes
}

fn decode(bytes: &[u8]) -> Option<Vec<Directory>> {
    let (count, mut rest) = bytes.strip_prefix(HEADER)?.split_first_chunk()?;
    let mut directories = Vec::new();
    for _ in 0..u64::from_le_bytes(*count) {
        let (inode, tail) = rest.split_first_chunk()?;
        let (changed, tail) = tail.split_first_chunk()?;
        let (is_candidate, tail) = tail.split_first()?;
        let (path, tail) = tail.split_at(memchr::memchr(0, tail)?);
        let stamp = (u64::from_le_bytes(*inode), u64::from_le_bytes(*changed));
        directories.push(Directory {
            path: path.starts_with(b".").then(|| path.to_vec())?,
            stamp: (stamp != Stamp::default()).then_some(stamp),
            is_candidate: *is_candidate != 0,
        });
        rest = &tail[1..];
    }
    Some(directories)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_saved_search_finds_what_a_full_one_does() {
        let scratch = tempfile::tempdir().unwrap();
        let top = AbsPath::real(scratch.path()).unwrap();
        let (root, store) = (top.join("root"), top.join("store"));
        let make = |path: &str| fs::create_dir_all(root.join(path)).unwrap();
        (0..MIN_SAVED).for_each(|number| make(&format!("a/{number}/b")));
        ["gone/.git", "moved/c/.git", "../outside/c/.git"]
            .into_iter()
            .for_each(make);
        let found = |store| {
            let tree = Tree::load(&root, store).search();
            let mut found = Vec::from_iter(tree.candidates());
            found.sort();
            (found, tree)
        };
        // Until their times are old enough, all directories are read anyway.
        while found(&store)
            .1
            .directories
            .iter()
            .any(|one| one.stamp.is_none())
        {}
        found(&store).1.save(&store).unwrap();
        assert!(!found(&store).1.differs_from_saved);

        make("a/7/b/new/.git");
        fs::remove_dir_all(root.join("gone")).unwrap();
        fs::rename(root.join("moved"), root.join("a/8/here")).unwrap();
        std::os::unix::fs::symlink("../outside", root.join("moved")).unwrap();
        let expected = ["a/7/b/new", "a/8/here/c"].map(|path| root.as_path().join(path));
        assert_eq!(found(&store).0, expected);

        let file = store.join(&state::directory_name(&root));
        let saved = fs::read(&file).unwrap();
        fs::write(&file, &saved[..saved.len() / 2]).unwrap();
        assert_eq!(found(&store).0, expected);

        fs::write(&file, &saved).unwrap();
        fs::remove_dir_all(root.join("a")).unwrap();
        found(&store).1.save(&store).unwrap();
        assert!(!file.as_path().exists());
    }

    #[test]
    fn saving_a_list_removes_the_old_ones() {
        let scratch = tempfile::tempdir().unwrap();
        let top = AbsPath::real(scratch.path()).unwrap();
        let store = top.join("store");
        let save = |name, days: u64| {
            let root = top.join(name);
            (0..MIN_SAVED).for_each(|n| fs::create_dir_all(root.join(&n.to_string())).unwrap());
            Tree::load(&root, &store).search().save(&store).unwrap();
            let list = store.join(&state::directory_name(&root));
            let saved = SystemTime::now() - Duration::from_hours(days * 24);
            File::open(&list).unwrap().set_modified(saved).unwrap();
            list
        };
        let other = save("other", 31);
        let file = File::create(&other).unwrap();
        file.set_modified(UNIX_EPOCH).unwrap();
        let lists = [other, save("recent", 29), save("old", 31), save("new", 0)];
        assert_eq!(
            lists.map(|list| list.as_path().exists()),
            [true, true, false, true]
        );
    }
}

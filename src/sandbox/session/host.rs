//! What a launch needs of the host's file system before it starts.

use std::ffi::OsStr;
use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};

use crate::policy::{AbsPath, Access, Environment, FileKind, FirstCopy, Resolved};
use crate::sandbox::{LaunchError, TempTree};
use crate::state::{self, make_directory};

/// A socket's path holds 104 bytes on macOS, whose own temporary directory takes half of them.
const LONGEST_TEMP_ROOT: usize = 40;

/// Where private directories are made.
pub fn temp_root() -> AbsPath {
    let given = Some(std::env::temp_dir())
        .filter(|root| root.as_os_str().len() <= LONGEST_TEMP_ROOT && root.is_dir());
    let real = given
        .into_iter()
        .chain(["/tmp".into()])
        .find_map(|root| AbsPath::real(&root));
    real.unwrap_or_else(|| AbsPath::from_text("/tmp"))
}

/// A directory that only its owner can enter, removed when this is dropped.
pub struct PrivateDir {
    pub path: AbsPath,
    _tree: TempTree,
}

impl PrivateDir {
    pub fn new(prefix: &str) -> Result<PrivateDir, LaunchError> {
        let root = temp_root();
        let action = format!("make a temporary directory in {root}");
        let tree = TempTree::new_in(root.as_path(), prefix).map_err(LaunchError::setup(&action))?;
        let path = AbsPath::from_text(&tree.path().to_string_lossy());
        Ok(PrivateDir { path, _tree: tree })
    }
}

/// Makes the caches and copies that templates ask for. Returns notices for the user.
pub fn create_granted_paths(resolved: &Resolved) -> Vec<String> {
    let mut notices = Vec::new();
    for grant in &resolved.grants {
        if let Some(Err(error)) = grant.create.map(|kind| make(&grant.region.path, kind)) {
            notices.push(format!(
                "cannot make {}, for {}: {error}",
                grant.region.path, grant.origin
            ));
        }
    }
    // Linux can mask only what exists.
    let state = state::root(&resolved.target);
    if !state.as_path().exists() && resolved.granted(Access::Write).holds(&state) {
        let _ = make_directory(&state);
    }
    for copy @ FirstCopy { from, to, why } in &resolved.copies {
        match copy_once(copy) {
            Ok(()) => notices.push(format!("copied {from} to {to}: {why}")),
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::AlreadyExists) => {}
            Err(error) => notices.push(format!("cannot copy {from} to {to}: {error}")),
        }
    }
    notices
}

/// The links grant nothing, and removing `temp_dir` does not follow them.
pub fn link_temp_caches(resolved: &Resolved, temp_dir: &AbsPath) -> io::Result<()> {
    // Where a cache could not be made, the tool makes its folder in `temp_dir`.
    let mut made = (resolved.temp_caches.iter()).filter(|cache| cache.as_path().is_dir());
    made.try_for_each(|cache| symlink(cache, temp_dir.join(cache.name())))
}

fn make(path: &AbsPath, kind: FileKind) -> io::Result<()> {
    if kind == FileKind::Directory {
        return make_directory(path);
    }
    make_directory(&path.join(".."))?;
    match File::create_new(path) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
        _ => Ok(()),
    }
}

/// `create_new` follows no symlink that an earlier run may have left at the destination.
fn copy_once(copy: &FirstCopy) -> io::Result<()> {
    let mut from = File::open(&copy.from)?;
    let mut to = OpenOptions::new()
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(&copy.to)?;
    io::copy(&mut from, &mut to)
        .map(drop)
        .inspect_err(|_| _ = fs::remove_file(&copy.to))
}

/// The `PATH` of `env`, or else the system's directories.
pub fn search_path(env: &Environment) -> &OsStr {
    (env.get(OsStr::new("PATH"))).map_or(OsStr::new("/usr/bin:/bin"), |path| path)
}

/// The user's `PATH` for a program that runs outside, without the directories that the sandbox
/// can write or redirect.
pub fn unwritable_search_path(resolved: &Resolved) -> String {
    let (target, writable) = (&resolved.target, resolved.granted(Access::Write));
    let is_safe = |directory: &&str| {
        let followed = target.follow(directory);
        let mut steps = followed.links.iter().chain([&followed.path]);
        !steps.any(|step| writable.holds(step))
    };
    Vec::from_iter(target.search_path().filter(is_safe)).join(":")
}

/// Finds a command as a shell would, on the `PATH` that it will run with.
pub fn find_program(name: &Path, env: &Environment, cwd: &Path) -> Result<PathBuf, LaunchError> {
    which::which_in(name, Some(search_path(env)), cwd)
        .map(|found| cwd.join(found))
        .map_err(|_| {
            let program = name.to_owned();
            if name.components().count() > 1 && cwd.join(name).exists() {
                LaunchError::CannotExecute {
                    program,
                    reason: "it is not an executable file".to_owned(),
                    refused: false,
                }
            } else {
                LaunchError::NotFound { program }
            }
        })
}

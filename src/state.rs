//! The directory in which sbgen keeps what outlasts a run. It is a credential store, so no
//! sandbox can read or write it under a broad grant.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::policy::{AbsPath, Target};

/// `baselines/catalogue.toml` closes the same path.
const ROOT: &str = "${SBGEN_STATE_DIR:-${XDG_STATE_HOME:-~/.local/state}/sbgen}";
const CACHES: &str = "${SBGEN_CACHE_DIR:-${XDG_CACHE_HOME:-~/.cache}/sbgen}";
/// The version of each JSON file in it.
const FORMAT: u32 = 1;

#[derive(Clone, Debug)]
pub struct State {
    pub root: AbsPath,
    /// The part for the target's workspace.
    pub workspace: AbsPath,
}

#[derive(Deserialize, Serialize)]
struct WithFormat<T> {
    format: u32,
    #[serde(flatten)]
    content: T,
}

impl State {
    /// It makes nothing.
    pub fn of(target: &Target) -> State {
        let root = root(target);
        let workspace = (root.join("workspaces")).join(&directory_name(&target.real_workspace()));
        State { root, workspace }
    }
}

/// [`State::root`] alone.
pub fn root(target: &Target) -> AbsPath {
    let root = target.place(ROOT).expect("each variable has a default");
    target.follow(&root).path
}

/// The directory of the workspace's private caches. It lies beside those of all other workspaces.
pub fn caches(target: &Target) -> AbsPath {
    let root = target.place(CACHES).expect("each variable has a default");
    AbsPath::from_text(&root).join(&directory_name(&target.real_workspace()))
}

/// A name that stands for `path` alone, and that a person can recognise.
pub fn directory_name(path: &AbsPath) -> String {
    let readable = path.name().chars().filter(char::is_ascii_alphanumeric);
    let hash = digest(path.as_str().as_bytes());
    format!("{}-{}", String::from_iter(readable.take(24)), &hash[..16])
}

/// SHA-256, in hexadecimal.
pub fn digest(bytes: &[u8]) -> String {
    String::from_iter(
        Sha256::digest(bytes)
            .iter()
            .map(|byte| format!("{byte:02x}")),
    )
}

/// Makes `directory` and those above it, for their owner alone.
pub fn make_directory(directory: &AbsPath) -> io::Result<()> {
    (DirBuilder::new().recursive(true).mode(0o700)).create(directory)
}

/// Opens a file to lock, in a directory that it makes if need be.
pub fn lock_file(path: &AbsPath) -> io::Result<File> {
    make_directory(&path.join(".."))?;
    File::options().create(true).append(true).open(path)
}

/// Waits for the lock, which lasts until the file is dropped.
pub fn lock(path: &AbsPath) -> io::Result<File> {
    let file = lock_file(path)?;
    file.lock().map(|()| file)
}

/// What `file` holds, or the default if there is no such file.
pub fn load<T: DeserializeOwned + Default>(file: &AbsPath) -> io::Result<T> {
    let bytes = match fs::read(file) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(T::default()),
        read => read?,
    };
    let damaged = |error| io::Error::other(format!("{file} is damaged ({error}); remove it"));
    let head: WithFormat<()> = serde_json::from_slice(&bytes).map_err(damaged)?;
    if head.format != FORMAT {
        let problem = format!("{file} has format {}; upgrade sbgen", head.format);
        return Err(io::Error::other(problem));
    }
    let whole: WithFormat<T> = serde_json::from_slice(&bytes).map_err(damaged)?;
    Ok(whole.content)
}

pub fn save(file: &AbsPath, content: &impl Serialize) -> io::Result<()> {
    let format = FORMAT;
    replace(file, &serde_json::to_vec(&WithFormat { format, content })?)
}

/// Puts a file that only its owner can read at `file`, in one step. A symlink there is replaced,
/// not followed.
pub fn replace(file: &AbsPath, bytes: &[u8]) -> io::Result<()> {
    let directory = file.join("..");
    make_directory(&directory)?;
    let mut new = tempfile::NamedTempFile::new_in(&directory)?;
    new.write_all(bytes)?;
    new.persist(file)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::policy::catalogue::CATALOGUE;

    #[test]
    fn the_directory_is_a_credential_store() {
        let mut paths = CATALOGUE.credentials.iter().flat_map(|store| &store.paths);
        assert!(paths.any(|path| path == ROOT));
    }

    #[test]
    fn a_newer_or_damaged_file_is_named() {
        let directory = tempfile::tempdir().unwrap();
        let file = AbsPath::real(directory.path()).unwrap().join("a/b.json");
        let read = || load::<BTreeMap<String, u8>>(&file).map_err(|error| error.to_string());
        assert_eq!(read(), Ok(BTreeMap::new()));
        let content = BTreeMap::from([("a".to_owned(), 1)]);
        save(&file, &content).unwrap();
        assert_eq!(read(), Ok(content));
        for (text, way_out) in [(r#"{"format": 2, "a": []}"#, "upgrade"), ("{", "remove")] {
            fs::write(&file, text).unwrap();
            assert!(read().unwrap_err().contains(way_out));
        }
    }
}

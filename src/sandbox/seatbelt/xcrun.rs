//! The cache in which `/usr/bin/git` and the other shims note where the real programs are.
//!
//! Shims outside the sandbox run whatever the user's cache names, so no command may write it.
//! Each run gets a copy. Starting from none works too, but makes the shims ask `xcodebuild`.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::path::PathBuf;

use crate::sandbox::Environment;

/// The name of the cache, and of the variable that moves it.
const CACHE: &str = "xcrun_db";

/// Copies the user's cache to where `env` says that the command's is, unless there is one.
pub fn seed_cache(env: &Environment, user_temp_dir: Option<PathBuf>) {
    if let (Some(own), Some(directory)) = (env.get(OsStr::new(CACHE)), user_temp_dir)
        && let Ok(mut users) = File::open(directory.join(CACHE))
        && let Ok(mut copy) = File::create_new(own)
        && io::copy(&mut users, &mut copy).is_err()
    {
        let _ = std::fs::remove_file(own);
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn the_cache_is_copied_and_never_over_another() {
        let folder = tempfile::tempdir().unwrap();
        let own = folder.path().join("own");
        let env = [(CACHE.into(), own.clone().into())].into();
        for users in ["first", "second"] {
            fs::write(folder.path().join(CACHE), users).unwrap();
            seed_cache(&env, Some(folder.path().to_owned()));
            assert_eq!(fs::read_to_string(&own).unwrap(), "first");
        }
    }
}

//! The cache in which `/usr/bin/git` and the other shims note where the real programs are.
//!
//! Shims outside the sandbox run whatever the user's cache names, so no command may write it.
//! Each run gets a copy, which is thrown away. A lookup that the copy lacks is reported to take
//! seconds and would be repeated in every run, so the usual ones are first made outside.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Once;
use std::time::Duration;

use serde::Deserialize;

use crate::sandbox::{Environment, Exit, Io, process};

/// The name of the cache, and of the variable that moves it.
const CACHE: &str = "xcrun_db";

/// Both Xcode's and the Command Line Tools' directory hold the library that xcrun loads.
const LIBRARY: &str = "usr/lib/libxcrun.dylib";

const LOOKUP_LIMIT: Duration = Duration::from_secs(30);

#[derive(Deserialize)]
struct Lookups {
    programs: Vec<String>,
    selectors: Vec<String>,
}

/// The user's cache, and the programs that fill it.
#[derive(Debug)]
pub struct Xcrun {
    /// Where `xcrun` and `xcode-select` are.
    directory: PathBuf,
    cache: PathBuf,
    /// Parallel runs wait for one attempt, and a failed one is not repeated.
    filled: Once,
}

impl Xcrun {
    pub fn new(directory: &Path, user_temp_dir: &Path) -> Xcrun {
        Xcrun {
            directory: directory.to_owned(),
            cache: user_temp_dir.join(CACHE),
            filled: Once::new(),
        }
    }

    /// Copies the user's cache to where `env` says that the command's is, unless there is one.
    ///
    /// A failure is not reported: the shims work without a cache.
    pub fn provide_cache(&self, env: &Environment) {
        let Some(own) = env.get(OsStr::new(CACHE)) else {
            return;
        };
        let lookups: Lookups =
            toml::from_str(include_str!("xcrun.toml")).expect("xcrun.toml is valid");
        // A selector may name a folder that a sandbox wrote, and xcrun runs code from there.
        let is_set = |name: &String| env.contains_key(OsStr::new(name));
        if !lookups.selectors.iter().any(is_set) {
            self.filled.call_once(|| self.fill(&lookups.programs));
        }
        if let Ok(mut users) = File::open(&self.cache)
            && let Ok(mut copy) = File::create_new(own)
            && io::copy(&mut users, &mut copy).is_err()
        {
            let _ = fs::remove_file(own);
        }
    }

    /// Has xcrun look up the programs that the user's cache lacks. `--find` runs none of them.
    fn fill(&self, programs: &[String]) {
        let cache = fs::read(&self.cache).unwrap_or_default();
        // A key is reported to start with the program's name and a bar.
        let is_absent = |name: &&String| {
            let key = format!("{name}|");
            memchr::memmem::find(&cache, key.as_bytes()).is_none()
        };
        let absent: Vec<_> = programs.iter().filter(is_absent).collect();
        if absent.is_empty() || !self.has_developer_tools() {
            return;
        }
        for name in absent {
            // What fails one lookup, such as a licence not yet accepted, would fail the rest.
            if self.output_of("xcrun", &["--find", name]).is_none() {
                return;
            }
        }
    }

    /// Without them xcrun opens a dialog that offers to install them. `xcode-select` does not.
    fn has_developer_tools(&self) -> bool {
        self.output_of("xcode-select", &["--print-path"])
            .is_some_and(|printed| {
                let selected = Path::new(OsStr::from_bytes(printed.trim_ascii_end()));
                selected.is_absolute() && selected.join(LIBRARY).exists()
            })
    }

    /// It runs outside the sandbox, so it gets neither the launch's variables nor its directory.
    fn output_of(&self, program: &str, args: &[&str]) -> Option<Vec<u8>> {
        let mut command = Command::new(self.directory.join(program));
        command.args(args).current_dir("/");
        command.env_clear().env("PATH", "/usr/bin:/bin");
        let finished = process::run(command, &Io::Capture, Some(LOOKUP_LIMIT)).ok()?;
        (finished.exit == Exit::Code(0)).then_some(finished.stdout)
    }
}

//! Denials caused on purpose, as markers. The log is ordered, so once it shows one, it has shown
//! all earlier denials.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use super::sandbox_exec::{self, SandboxExec};
use crate::sandbox::{Exit, LaunchError};

/// The kernel is reported to omit up to five of a new process's first denials, and it folds
/// repeats. So the log is sure to show a process only if it is refused this many different files.
pub const DENIALS_NEEDED: usize = 8;

/// Files to be refused. They must exist: reading a missing file is not logged.
pub struct Canary<'a> {
    sandbox_exec: &'a Path,
    /// Resolved, as the kernel sees it.
    directory: PathBuf,
    files: Vec<PathBuf>,
}

/// A profile that denies the canary's files under a unique tag, to mark a point in the log.
pub struct Marker<'a> {
    pub tag: String,
    launcher: SandboxExec<'a>,
    canary: &'a Canary<'a>,
}

impl<'a> Canary<'a> {
    pub fn create(sandbox_exec: &'a Path, parent: &Path) -> io::Result<Canary<'a>> {
        let directory = parent.canonicalize()?.join("canary");
        fs::create_dir(&directory)?;
        let files: Vec<_> = (0..DENIALS_NEEDED)
            .map(|n| directory.join(n.to_string()))
            .collect();
        for file in &files {
            File::create(file)?;
        }
        Ok(Canary {
            sandbox_exec,
            directory,
            files,
        })
    }

    /// Its profile is not the run's, under which `cat` might not even start.
    pub fn marker(&self, label: &str) -> Result<Marker<'_>, LaunchError> {
        let tag = format!("sbgen-canary-{label}-{:016x}", fastrand::u64(..));
        let profile = format!(
            "(version 1)\n(allow default)\n\
             (deny file-read-data (subpath (param \"CANARY\")) (with message \"{tag}\"))\n"
        );
        let file = self.directory.with_file_name(format!("{tag}.sb"));
        let launcher = SandboxExec::new(self.sandbox_exec, file, &profile)
            .map_err(LaunchError::setup("write the canary's profile"))?;
        Ok(Marker {
            tag,
            launcher,
            canary: self,
        })
    }
}

impl Marker<'_> {
    /// Runs `cat` on the files, which causes the denials.
    pub fn trigger(&self) -> Result<(), LaunchError> {
        let mut parameter = std::ffi::OsString::from("CANARY=");
        parameter.push(&self.canary.directory);
        let mut cat = self.launcher.command();
        cat.current_dir("/").arg("-D").arg(parameter);
        cat.arg("/bin/cat").args(&self.canary.files);
        let finished = sandbox_exec::run_internal(cat)?;
        let problem = match finished.exit {
            Exit::Code(1) => return Ok(()),
            Exit::Code(0) => "was not enforced".to_owned(),
            exit => {
                let message = sandbox_exec::error_text(&finished.stderr);
                format!("failed ({exit}) {message}")
            }
        };
        let problem = format!("a test profile {}", problem.trim_end());
        Err(LaunchError::Unenforceable(problem))
    }
}

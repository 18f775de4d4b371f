//! Giving each run the start that the first had. A build that finds its output in place does
//! nothing, and would seem to need nothing.
//!
//! Only whole new entries are moved, at the top of the workspace: what a command changes inside
//! an existing directory, such as `.git`, may depend on what was there. And only what the
//! command is known to have made: the user may be saving files here meanwhile.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{env, fs, io};

use tempfile::TempDir;

use crate::text::shell_word;

pub struct Reset {
    /// The workspace and the working directory, with what they held at first.
    watched: BTreeMap<PathBuf, BTreeSet<PathBuf>>,
    /// Directories elsewhere that were made for the command.
    made: BTreeSet<PathBuf>,
    /// What the user says that the command makes.
    declared: BTreeSet<PathBuf>,
    /// What the last run made, if that is known.
    pub created: Option<BTreeSet<PathBuf>>,
    /// New entries that stayed in place, because they may or may not be the command's.
    doubtful: BTreeSet<PathBuf>,
    /// Absent if there is no room on the workspace's file system.
    backup: Option<Backup>,
    /// What stayed in place, and why.
    left: BTreeMap<PathBuf, String>,
    /// Whether the last run succeeded.
    pub passed: bool,
}

/// Of each entry, the latest version from a run that succeeded and from one that failed.
struct Backup {
    directory: TempDir,
    /// By the file system's clock.
    opened: SystemTime,
    /// Oldest first.
    versions: Vec<Version>,
}

struct Version {
    from: PathBuf,
    at: PathBuf,
    passed: bool,
}

impl Reset {
    pub fn new(workspace: &Path, cwd: Option<&Path>, makes: &[PathBuf]) -> io::Result<Reset> {
        let cwd = cwd.filter(|cwd| cwd.starts_with(workspace));
        let watch = |directory: &Path| Ok((directory.to_owned(), entries(directory)?));
        let watched = [workspace].into_iter().chain(cwd).map(watch);
        let device = workspace.metadata()?.dev();
        let places = [env::temp_dir(), workspace.join("..")].into_iter();
        let mut places = places.filter_map(|place| place.canonicalize().ok());
        Ok(Reset {
            watched: watched.collect::<io::Result<_>>()?,
            made: BTreeSet::new(),
            declared: makes.iter().filter(|path| !exists(path)).cloned().collect(),
            created: None,
            doubtful: BTreeSet::new(),
            backup: places.find_map(|place| {
                let fits = !place.starts_with(workspace) && place.metadata().ok()?.dev() == device;
                fits.then(|| Backup::open(&place).ok())?
            }),
            left: BTreeMap::new(),
            passed: false,
        })
    }

    /// Notes a directory that the next launch makes if it is not there.
    pub fn expect_directory(&mut self, directory: &Path) {
        if !exists(directory) {
            self.made.insert(directory.to_owned());
        }
    }

    /// Whether runs may have found output of earlier ones in place.
    pub fn is_in_doubt(&self) -> bool {
        !self.doubtful.is_empty()
    }

    /// Moves away what the last run made.
    pub fn set_aside(&mut self) {
        let new = self.watched.iter().flat_map(|(directory, at_first)| {
            let now = entries(directory).unwrap_or_default();
            now.into_iter().filter(|entry| !at_first.contains(entry))
        });
        let elsewhere = self.made.iter().chain(&self.declared).cloned();
        // Tools rename the directories that they fill, so below the top only names are compared.
        let known = self.created.iter().flatten().chain(&self.made);
        let names = BTreeSet::from_iter(known.filter_map(|path| path.file_name()));
        for path in BTreeSet::from_iter(new.chain(elsewhere)) {
            if !exists(&path) || self.doubtful.contains(&path) {
                continue;
            }
            match &self.created {
                _ if self.declared.contains(&path) => {}
                Some(created) if !created.contains(&path) && !self.made.contains(&path) => continue,
                Some(_) if holds_only(&path, &names) => {}
                _ => {
                    self.doubtful.insert(path);
                    continue;
                }
            }
            let moved = match &mut self.backup {
                Some(backup) => backup.take(&path, self.passed),
                None => Err(io::Error::other("there is nowhere to move it")),
            };
            if let Err(error) = moved {
                self.left.insert(path, error.to_string());
            }
        }
    }

    /// Puts back in the workspace what the last run did not make again: it may be the user's.
    /// Returns warnings.
    pub fn finish(&mut self) -> Vec<String> {
        let left = self.left.iter().map(|(path, why)| {
            format!(
                "{} stayed in place between runs ({why}), so a grant that only its making needs \
                 may be missing",
                path.display()
            )
        });
        let doubtful = self.doubtful.iter().map(|path| {
            format!(
                "{} appeared meanwhile and stayed in place, since it may hold your work. If only \
                 the command writes it, remove it and add --makes {}",
                path.display(),
                shell_word(&path.to_string_lossy())
            )
        });
        let mut warnings: Vec<_> = left.chain(doubtful).collect();
        let Some(mut backup) = self.backup.take() else {
            return warnings;
        };
        for Version { from, at, passed } in backup.versions.iter().rev() {
            let is_stranded = match exists(from) {
                // A command that works only once must not lose its one good result.
                true => *passed && !self.passed,
                false if self.made.contains(from) && (self.passed || !passed) => false,
                false => fs::rename(at, from).is_err(),
            };
            if is_stranded {
                backup.directory.disable_cleanup(true);
                let (from, at) = (from.display(), at.display());
                warnings.push(format!("an earlier run's {from} is kept as {at}"));
            }
        }
        warnings
    }
}

/// An error or an interrupt must not lose what is in the backup.
impl Drop for Reset {
    fn drop(&mut self) {
        self.finish();
    }
}

impl Backup {
    fn open(place: &Path) -> io::Result<Backup> {
        let mut builder = tempfile::Builder::new();
        let directory = builder.prefix("sbgen-learn-").tempdir_in(place)?;
        Ok(Backup {
            opened: birth(&directory.path().metadata()?)?,
            directory,
            versions: Vec::new(),
        })
    }

    fn take(&mut self, path: &Path, passed: bool) -> io::Result<()> {
        if holds_file_older_than(path, self.opened)? {
            return Err(io::Error::other("it holds a file that was there before"));
        }
        let is_superseded = |older: &mut Version| older.from == path && older.passed == passed;
        for older in self.versions.extract_if(.., is_superseded) {
            // Its own directory in the backup. What stays goes with the backup.
            let _ = older.at.parent().map(fs::remove_dir_all);
        }
        let own = tempfile::tempdir_in(&self.directory)?.keep();
        let (from, at) = (
            path.to_owned(),
            own.join(path.file_name().unwrap_or_default()),
        );
        fs::rename(&from, &at)?;
        self.versions.push(Version { from, at, passed });
        Ok(())
    }
}

/// Whether everything in `path`, at any depth, has one of `names`.
fn holds_only(path: &Path, names: &BTreeSet<&OsStr>) -> bool {
    let is_known = |entry: &PathBuf| {
        entry.file_name().is_some_and(|name| names.contains(name)) && holds_only(entry, names)
    };
    let is_directory = path.symlink_metadata().is_ok_and(|found| found.is_dir());
    !is_directory || entries(path).is_ok_and(|entries| entries.iter().all(is_known))
}

/// A file that the command moved here exists nowhere else, and must never be superseded.
fn holds_file_older_than(path: &Path, time: SystemTime) -> io::Result<bool> {
    let found = path.symlink_metadata()?;
    if !found.is_dir() {
        return Ok(found.nlink() == 1 && birth(&found)? < time);
    }
    for entry in fs::read_dir(path)? {
        if holds_file_older_than(&entry?.path(), time)? {
            return Ok(true);
        }
    }
    Ok(false)
}

fn birth(metadata: &fs::Metadata) -> io::Result<SystemTime> {
    metadata.created().or_else(|_| metadata.modified())
}

fn entries(directory: &Path) -> io::Result<BTreeSet<PathBuf>> {
    let entries = fs::read_dir(directory)?;
    entries.map(|entry| Ok(entry?.path())).collect()
}

fn exists(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

#[cfg(test)]
mod tests {
    use std::thread::sleep;
    use std::time::Duration;

    use super::*;

    /// A workspace that holds `src/old`. The command is said to make `out` and `src`.
    fn start() -> (TempDir, Reset) {
        let workspace = tempfile::tempdir().unwrap();
        write(workspace.path(), "src/old", "mine");
        // File systems' clocks tick coarsely.
        sleep(Duration::from_millis(50));
        let makes = ["out", "src"].map(|name| workspace.path().join(name));
        let reset = Reset::new(workspace.path(), None, &makes).unwrap();
        (workspace, reset)
    }

    fn write(workspace: &Path, name: &str, text: &str) {
        let path = workspace.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    #[test]
    fn new_entries_are_away_during_a_run_and_the_latest_is_there_in_the_end() {
        let (workspace, mut reset) = start();
        let read = |name| fs::read_to_string(workspace.path().join(name)).ok();
        write(workspace.path(), "notes", "saved meanwhile");
        write(workspace.path(), "src/new", "kept");
        for run in ["first", "second"] {
            write(workspace.path(), "target/out", run);
            let created = ["target", "target/out", "src/new"];
            reset.created = Some(created.map(|name| workspace.path().join(name)).into());
            reset.set_aside();
            assert_eq!(read("target/out"), None);
            assert_eq!(read("notes").unwrap(), "saved meanwhile");
            assert_eq!(read("src/new").unwrap(), "kept");
        }
        write(workspace.path(), "target/out", "last");
        assert!(reset.finish().is_empty() && !reset.is_in_doubt());
        assert_eq!(read("target/out").unwrap(), "last");
    }

    #[test]
    fn what_may_be_the_users_stays_in_place() {
        for is_recorded in [true, false] {
            let (workspace, mut reset) = start();
            write(workspace.path(), "target/deep/notes", "saved meanwhile");
            let created = ["target", "target/deep"].map(|name| workspace.path().join(name));
            reset.created = is_recorded.then(|| created.into());
            reset.set_aside();
            assert!(workspace.path().join("target/deep/notes").exists());
            assert!(reset.is_in_doubt() && reset.finish()[0].contains("--makes"));
        }
    }

    #[test]
    fn the_result_of_a_command_that_works_only_once_is_kept() {
        let (workspace, mut reset) = start();
        for (text, passed) in [("good", true), ("", false), ("", false)] {
            reset.set_aside();
            write(workspace.path(), "out", text);
            reset.passed = passed;
        }
        let warning = reset.finish().remove(0);
        let kept = Path::new(warning.split_once(" is kept as ").unwrap().1);
        assert_eq!(fs::read_to_string(kept).unwrap(), "good");
        fs::remove_dir_all(kept.ancestors().nth(2).unwrap()).unwrap();
    }

    #[test]
    fn a_file_that_the_command_moved_is_left_alone() {
        let (workspace, mut reset) = start();
        fs::rename(workspace.path().join("src"), workspace.path().join("out")).unwrap();
        reset.set_aside();
        assert!(workspace.path().join("out/old").exists());
        assert!(reset.finish()[0].contains("was there before"));
    }
}

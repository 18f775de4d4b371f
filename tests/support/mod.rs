//! A scratch home and workspace, and the binary aimed at them.

#![allow(dead_code, reason = "each test target uses its own part")]

use std::fs;
use std::path::{Path, PathBuf};

use assert_cmd::Command;
use tempfile::TempDir;

/// The `sbgen` under test. CI names a copy that its unprivileged user can reach.
pub fn binary() -> PathBuf {
    let built = env!("CARGO_BIN_EXE_sbgen");
    std::env::var_os("SBGEN_TEST_BINARY").map_or_else(|| built.into(), PathBuf::from)
}

/// An empty home directory with a workspace inside it, gone after the test.
pub struct Scratch {
    _root: TempDir,
    pub home: PathBuf,
    pub workspace: PathBuf,
}

/// What a finished `sbgen` said.
#[derive(Debug, PartialEq, Eq)]
pub struct Answer {
    pub status: i32,
    pub stdout: String,
    /// As [`without_kernel_warning`] leaves it.
    pub stderr: String,
}

/// `stderr` without the warning that every launch gives on a kernel with an older Landlock.
pub fn without_kernel_warning(stderr: &[u8]) -> String {
    let lines = str::from_utf8(stderr).unwrap().split_inclusive('\n');
    lines
        .filter(|line| !line.starts_with("warning: with Landlock ABI "))
        .collect()
}

impl Scratch {
    pub fn new() -> Scratch {
        Scratch::in_directory(std::env::temp_dir())
    }

    pub fn in_directory(directory: impl AsRef<Path>) -> Scratch {
        let root = tempfile::tempdir_in(directory).unwrap();
        let home = root.path().canonicalize().unwrap().join("home");
        let workspace = home.join("project");
        fs::create_dir_all(&workspace).unwrap();
        Scratch {
            _root: root,
            home,
            workspace,
        }
    }

    /// Writes a file, relative to the workspace unless `path` is absolute.
    pub fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.workspace.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    /// The binary, started in the workspace with a cleared environment.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(binary());
        command
            .env_clear()
            .env("HOME", &self.home)
            .env("PATH", "/usr/bin:/bin");
        command.current_dir(&self.workspace).args(args);
        command
    }

    pub fn sbgen(&self, args: &[&str]) -> Answer {
        Answer::of(&mut self.command(args))
    }
}

impl Answer {
    pub fn of(command: &mut Command) -> Answer {
        let output = command.output().unwrap();
        Answer {
            status: output.status.code().expect("sbgen was killed by a signal"),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: without_kernel_warning(&output.stderr),
        }
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }

    /// Asserts the exit status, and that stderr has each of `words`.
    #[track_caller]
    pub fn assert_error(&self, status: i32, words: &[&str]) {
        assert_eq!(self.status, status, "{self:?}");
        for word in words {
            assert!(
                self.stderr.contains(word),
                "no {word:?} in:\n{}",
                self.stderr
            );
        }
    }
}

//! Finding the tools that a test needs, and running its scripts with them.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{env, process};

use assert_cmd::Command;
use libtest_mimic::Trial;

use crate::support::{Answer, Scratch, binary};

/// Agents come only from the project's own install, never from the developer's.
const AGENTS: [&str; 11] = [
    "aider", "claude", "cline", "codex", "copilot", "droid", "gemini", "kilo", "opencode", "pi",
    "qwen",
];

/// Where `.ci/install-tools` links what it installs.
fn project_tools() -> PathBuf {
    let in_checkout = || Path::new(env!("CARGO_MANIFEST_DIR")).join(".tools");
    env::var_os("SBGEN_TEST_TOOLS")
        .map_or_else(in_checkout, PathBuf::from)
        .join("bin")
}

/// The project's tools, then the system's. Version managers' shims need the real home directory.
pub fn search_path() -> OsString {
    let system = ["/opt/homebrew/bin", "/usr/local/bin", "/usr/bin", "/bin"].map(PathBuf::from);
    env::join_paths([project_tools()].into_iter().chain(system)).unwrap()
}

pub fn find(tool: &str) -> Option<PathBuf> {
    let path = if AGENTS.contains(&tool) {
        project_tools().into()
    } else {
        search_path()
    };
    which::which_in(tool, Some(path), "/").ok()
}

/// A test that is ignored, with the reason, when one of `tools` is absent. It fails instead with
/// `SBGEN_TEST_ALL_TOOLS`, which is for hosts on which `.ci/install-tools` installs them all.
pub fn trial(name: &str, tools: &[&str], test: impl FnOnce() + Send + 'static) -> Trial {
    let Some(absent) = tools.iter().find(|tool| find(tool).is_none()) else {
        return Trial::test(name, || {
            test();
            Ok(())
        });
    };
    let reason = format!("{absent} is not installed");
    let optional = *absent == "brew" || env::var_os("SBGEN_TEST_ALL_TOOLS").is_none();
    Trial::test(format!("{name} ({reason})"), || Err(reason.into())).with_ignored_flag(optional)
}

/// A [`trial`] for each function, named after it: `trials!("group": a_test, another ["git"])`.
/// The brackets list the tools that it needs. After `with` comes the argument that each is given.
macro_rules! trials {
    ($group:literal: $($test:ident $([$($tool:literal),*])?),* $(,)?) => {
        vec![$($crate::harness::trial(
            concat!($group, "::", stringify!($test)),
            &[$($($tool),*)?],
            $test,
        )),*]
    };
    ($group:literal with $argument:expr, $($test:ident $([$($tool:literal),*])?),* $(,)?) => {
        vec![$($crate::harness::trial(
            concat!($group, "::", stringify!($test)),
            &[$($($tool),*)?],
            || $test($argument),
        )),*]
    };
}
pub(crate) use trials;

/// `sh ARGS` outside any sandbox, in the scratch workspace, with the tools on its `PATH`.
pub fn sh(scratch: &Scratch, args: &[&str]) -> process::Command {
    let mut command = process::Command::new("/bin/sh");
    command.args(args).current_dir(&scratch.workspace);
    command
        .env_clear()
        .env("HOME", &scratch.home)
        .env("PATH", search_path());
    command
}

/// `sbgen ARGS` in the scratch workspace, with the tools on its `PATH`.
pub fn sbgen(scratch: &Scratch, args: &[&str]) -> Command {
    let mut command = scratch.command(args);
    command.env("PATH", search_path());
    command
}

/// Runs `script` with `sh -e` in the sandbox.
pub fn inside(scratch: &Scratch, flags: &[&str], script: &str) -> Answer {
    let args = [&["run"], flags, &["--", "sh", "-ec", script]].concat();
    Answer::of(&mut sbgen(scratch, &args))
}

/// [`inside`], for a script that must succeed.
#[track_caller]
pub fn succeeds(scratch: &Scratch, flags: &[&str], script: &str) -> Answer {
    let answer = inside(scratch, flags, script);
    assert_eq!(answer.status, 0, "{script}\n{}", answer.stderr);
    answer
}

/// Runs `script` with `sh -e` and no sandbox, and returns what it printed. `$SBGEN` is the binary.
#[track_caller]
pub fn outside(scratch: &Scratch, script: &str) -> String {
    let mut command = sh(scratch, &["-ec", script]);
    command.env("SBGEN", binary());
    let answer = Answer::of(&mut command.into());
    assert_eq!(answer.status, 0, "{script}\n{answer:?}");
    answer.stdout
}

//! Verdicts that rest on the program's file, and not on what it printed or was denied.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use super::{Diagnosis, WhyVerdict};
use crate::sandbox::LaunchError;

/// `None` if the error is sbgen's own failure, and says nothing about the command.
pub fn not_started(error: &LaunchError) -> Option<Diagnosis> {
    let cause = format!("The command never started: {error}.");
    Some(match error {
        LaunchError::NotFound { .. } => Diagnosis::new(
            WhyVerdict::NotSandbox,
            cause,
            "Install it, or correct PATH or the working directory.",
        ),
        LaunchError::CannotExecute { program, .. } if is_setuid(program) => setuid(program),
        LaunchError::CannotExecute {
            program,
            refused: true,
            ..
        } if is_executable(program) => {
            let fix = "Add `--read` for the program or its interpreter, unless a deny covers it.";
            Diagnosis::new(WhyVerdict::Sandbox, cause, fix)
        }
        LaunchError::CannotExecute { .. } => Diagnosis::new(
            WhyVerdict::NotSandbox,
            cause,
            "Check the file's mode and its `#!` line.",
        ),
        LaunchError::Nested(_) => Diagnosis::new(
            WhyVerdict::NoFix,
            cause,
            "Run sbgen outside that sandbox, or pass the error's text to `sbgen why --error`.",
        ),
        _ => return None,
    })
}

pub fn setuid(program: &Path) -> Diagnosis {
    let cause = format!(
        "{} is a setuid or setgid program, and no sandbox lets one gain its privileges.",
        program.display()
    );
    Diagnosis::of_setuid(cause)
}

pub fn is_setuid(program: &Path) -> bool {
    has_mode(program, 0o6000)
}

fn is_executable(program: &Path) -> bool {
    has_mode(program, 0o111)
}

fn has_mode(program: &Path, bits: u32) -> bool {
    program
        .metadata()
        .is_ok_and(|found| found.is_file() && found.permissions().mode() & bits != 0)
}

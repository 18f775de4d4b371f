//! A `git` at a path that outlasts the run.
//!
//! A build tool such as CMake saves the path at which it found git. That of a run's own wrapper
//! would break the next build, so this script comes before it on `PATH`. It also runs outside, and
//! therefore lies in the state directory, which no broad grant makes writable.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;

use crate::policy::{AbsPath, Access, Grant, Origin, Region, Target};
use crate::state;

const SCRIPT: &str = r#"#!/bin/sh
# Made by sbgen. Runs the next git on PATH.
set -f
IFS=:
for directory in $PATH; do
    git=${directory:-.}/git
    if [ -f "$git" ] && [ -x "$git" ] && ! [ "$git" -ef "$0" ]; then exec "$git" "$@"; fi
done
echo "$0: there is no other git on PATH" >&2
exit 127
"#;

fn directory(target: &Target) -> AbsPath {
    state::root(target).join("commands")
}

/// Makes the script if need be, and returns its directory. `None` if `PATH` cannot hold that.
pub fn install(target: &Target) -> io::Result<Option<AbsPath>> {
    let directory = directory(target);
    if directory.as_str().contains(':') {
        return Ok(None);
    }
    let script = directory.join("git");
    if !fs::read(&script).is_ok_and(|text| text == SCRIPT.as_bytes()) {
        state::replace(&script, SCRIPT.as_bytes())?;
    }
    fs::set_permissions(&script, Permissions::from_mode(0o700))?;
    Ok(Some(directory))
}

/// For every run once the script exists, since a build that was configured under `--auto` has its path.
pub fn grant(target: &Target) -> Option<Grant> {
    let directory = Some(directory(target)).filter(|path| path.as_path().exists())?;
    let why = "a script that starts the next git on PATH";
    let region = Region::subpath(directory);
    Some(Grant {
        names_credential: true,
        ..Grant::new(region, Access::Read, Origin::Launch, why)
    })
}

//! Where `-o` writes. sbgen writes with the user's full rights, so a symlink that a sandboxed command
//! left must not choose the file.

use std::cell::LazyCell;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use nix::unistd::{AccessFlags, access};

use super::output;
use super::policy_flags::PolicyFlags;
use crate::enforced::Enforced;
use crate::os::Os;
use crate::policy::{AbsPath, Access, Target};
use crate::text::{self, printable, shell_word};

pub enum Destination {
    Stdout,
    /// An open descriptor by its name, such as `/dev/stderr` or what `>(command)` gives.
    Descriptor(PathBuf),
    /// A path without symlinks.
    File(PathBuf),
}

impl Destination {
    /// Checks `given`, so that a mistake shows before any work is done. `inputs` are the files
    /// that the verb reads, and `flags` say what a sandbox may write.
    pub fn new(given: Option<&Path>, inputs: &[PathBuf], flags: &PolicyFlags) -> Result<Self> {
        let is_any = |path: &Path, names: &[&str]| names.iter().any(|name| path == Path::new(name));
        let stdout = ["-", "/dev/stdout", "/dev/fd/1", "/proc/self/fd/1"];
        let Some(given) = given.filter(|given| !is_any(given, &stdout)) else {
            return Ok(Destination::Stdout);
        };
        let in_descriptors = |parent| is_any(parent, &["/dev/fd", "/proc/self/fd"]);
        if is_any(given, &["/dev/stderr"]) || given.parent().is_some_and(in_descriptors) {
            return Ok(Destination::Descriptor(given.to_owned()));
        }
        let (file, name) = (real_path(given, flags)?, given.display());
        ensure!(!file.is_dir(), "cannot write {name}: it is a directory");
        ensure!(
            file.parent().is_some_and(Path::is_dir) && !given.to_string_lossy().ends_with('/'),
            "cannot write {name}: its directory does not exist"
        );
        if let Some(written) = identity(&file) {
            ensure!(
                inputs.iter().all(|input| identity(input) != Some(written)),
                "-o names {name}, which is also an input; write to another file"
            );
        }
        Ok(Destination::File(file))
    }

    pub fn write(&self, text: &str) -> Result<()> {
        match self {
            Destination::Stdout => output::print(text).map(drop),
            // On Linux this opens the file anew, and would start at its beginning.
            Destination::Descriptor(path) => (File::options().append(true).open(path))
                .and_then(|mut file| file.write_all(text.as_bytes()))
                .with_context(|| format!("cannot write {}", path.display())),
            Destination::File(path) => Ok(text::write_file(path, text)?),
        }
    }
}

fn identity(path: &Path) -> Option<(u64, u64)> {
    let found = fs::metadata(path).ok().filter(fs::Metadata::is_file)?;
    Some((found.dev(), found.ino()))
}

/// Where `given` leads. Fails if it crosses a symlink that a sandboxed command could have made.
pub fn real_path(given: &Path, flags: &PolicyFlags) -> Result<PathBuf> {
    let (absolute, name) = (std::path::absolute(given)?, given.display());
    let home = std::env::home_dir().or(flags.home.clone());
    let host = Target::new(Os::HOST, home.unwrap_or("/".into()), ".")?;
    let followed = host.follow(&absolute.to_string_lossy());
    if followed.links.is_empty() {
        // As given, since a name need not be UTF-8.
        return Ok(absolute);
    }
    // Flags that describe another machine may not resolve here. The other tests remain.
    let writable = LazyCell::new(|| {
        let (policy, target, _) = flags.load_quietly(Os::HOST, &[]).ok()?;
        let enforced = Enforced::standalone(&policy, &target, None).ok()?;
        Some(enforced.policy().granted(Access::Write))
    });
    for link in &followed.links {
        let directory = link.join("..");
        if access(directory.as_path(), AccessFlags::W_OK).is_ok()
            && (is_in_usual_workspace(link, &host)
                || writable.as_ref().is_some_and(|all| all.holds(link)))
        {
            bail!(
                "refusing to write {name}: a sandboxed command could have made the symlink {}; \
                 remove it, or if you mean the file it leads to, name that: {}",
                printable(link.as_str()),
                printable(&shell_word(followed.path.as_str()))
            );
        }
    }
    Ok(followed.path.as_path().to_owned())
}

/// Whether earlier runs, whose policies are not known, are likely to have written beside `link`:
/// it is in the current directory, in a repository, or where everyone can write.
fn is_in_usual_workspace(link: &AbsPath, host: &Target) -> bool {
    let (home, here) = (host.real_home(), host.real_workspace());
    let mut above = link.ancestors().take_while(|top| !top.contains(&home));
    above.any(|top| top == here || top.join(".git").as_path().exists())
        || fs::metadata(link.join("..")).is_ok_and(|found| found.mode() & 0o002 != 0)
}

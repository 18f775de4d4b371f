//! Running git with a configuration that it can write. Its common directory is replaced by one of
//! symlinks, with a copy of `config`. What git changes in the copy goes to the parent.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::process::ExitStatus;

use anyhow::{Context, Result};

use super::Git;
use crate::parent::git_config;
use crate::parent::protocol::{Client, Request};
use crate::policy::git::Config;
use crate::policy::{AbsPath, children};
use crate::text::{shell_command, shell_word};

/// git may make these, and must make them in the repository.
const MADE_LATER: [&str; 2] = ["packed-refs", "shallow"];

pub fn run(
    git: &Git,
    git_dir: &AbsPath,
    channel: &AbsPath,
    words: &[OsString],
) -> Result<ExitStatus> {
    let temporary = tempfile::tempdir()?;
    let root =
        AbsPath::real(temporary.path()).context("the temporary directory has no UTF-8 name")?;
    let mirror = root.join("git");
    fs::create_dir(&mirror)?;
    let present = children(git_dir);
    let names = present
        .iter()
        .map(|(path, _)| path.name())
        .chain(MADE_LATER);
    for name in std::collections::BTreeSet::from_iter(
        names.filter(|name| !name.starts_with("config") || *name == "config.worktree"),
    ) {
        symlink(git_dir.join(name), mirror.join(name))?;
    }
    let config = git_dir.join("config");
    let mut copy = fs::read(&config)?;
    // These verbs show the configuration, and so get it as it is.
    if !matches!(git.verb, "config" | "remote") {
        copy.extend(hooks(git, &root)?.bytes());
    }
    // Relative includes would start at the copy.
    let relative = Config::read(&config);
    for path in relative
        .values("include.path")
        .filter(|path| !path.starts_with(['/', '~']))
    {
        copy.extend(
            format!(
                "\n[include]\npath = {}\n",
                serde_json::json!(git_dir.join(path).as_str())
            )
            .bytes(),
        );
    }
    fs::write(mirror.join("config"), &copy)?;

    let status = git
        .command()
        .env("GIT_COMMON_DIR", mirror.as_str())
        .status()?;

    // Such as HEAD, which `branch -m` replaces.
    for (path, _) in children(&mirror)
        .iter()
        .filter(|(path, kind)| kind.is_file() && !path.name().starts_with("config"))
    {
        crate::text::write_file(
            git_dir.join(path.name()).as_path(),
            &fs::read_to_string(path)?,
        )?;
    }
    let changes = git_config::changes(&copy, &fs::read(mirror.join("config"))?)?;
    if !changes.is_empty() {
        let request = Request::GitConfig {
            git_dir: git_dir.to_string(),
            changes,
        };
        Client::send(channel, &request, &[]).and_then(|mut client| client.reply()).map_err(|reason| {
            anyhow::anyhow!(
                "git's configuration is protected, and was not changed: {reason}. Run it outside, or with: sbgen ask --unprotect git-config -- git {}",
                shell_command(words)
            )
        })?;
    }
    Ok(status)
}

/// Settings that run each hook without the variable, which would mislead git in any other repository.
fn hooks(git: &Git, root: &AbsPath) -> Result<String> {
    let Some(real) = git.path(&["--git-path", "hooks"]) else {
        return Ok(String::new());
    };
    let directory = root.join("hooks");
    fs::create_dir(&directory)?;
    for (hook, _) in children(&real)
        .iter()
        .filter(|(hook, _)| !hook.name().contains('.') && which::which(hook.as_path()).is_ok())
    {
        let mut file = File::options()
            .write(true)
            .create_new(true)
            .mode(0o700)
            .open(directory.join(hook.name()))?;
        write!(
            file,
            "#!/bin/sh\nunset GIT_COMMON_DIR\nexec {} \"$@\"\n",
            shell_word(hook.as_str())
        )?;
    }
    Ok(format!(
        "\n[core]\nhooksPath = {}\n",
        serde_json::json!(directory.as_str())
    ))
}

//! The `git` that a command finds first under `--auto`. It runs inside the sandbox, and gives no
//! more rights: it only keeps protected files from breaking ordinary work.

mod mirror;
mod touched;

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitStatus, Stdio};

use anyhow::{Context, Result, bail};

use crate::os::Os;
use crate::parent::protocol::{self, PROFILE};
use crate::policy::catalogue::{Classifier, Sensitive};
use crate::policy::{AbsPath, Target};
use crate::sbpl::{self, Loader, Operation, Profile, Verdict, VnodeType};
use crate::text::{read_file, shell_command, shell_word};

const WRITES_CONFIG: [&str; 8] = [
    "branch", "checkout", "config", "fetch", "pull", "push", "remote", "switch",
];
const WRITES_TREE: [&str; 9] = [
    "checkout",
    "cherry-pick",
    "merge",
    "pull",
    "rebase",
    "reset",
    "revert",
    "stash",
    "switch",
];
const SIGNS: [&str; 2] = ["commit", "tag"];
/// git's own options whose value is the next argument.
const TAKE_A_VALUE: [&str; 7] = [
    "-C",
    "-c",
    "--git-dir",
    "--work-tree",
    "--namespace",
    "--config-env",
    "--attr-source",
];
/// Set by the template that grants the signing agents.
const CAN_SIGN: &str = "SBGEN_GIT_SIGNING";
/// git's status for a fatal error, which a failure to sign is.
const FATAL: i32 = 128;

/// The `git` script. It starts sbgen only for the verbs above, so that other calls cost little.
pub fn script(sbgen: &str, git: &str) -> String {
    let verbs = [&WRITES_CONFIG[..], &WRITES_TREE, &SIGNS]
        .concat()
        .join("|");
    let (sbgen, git) = (shell_word(sbgen), shell_word(git));
    format!(
        "#!/bin/sh\nfor word; do case $word in {verbs}) exec {sbgen} git {git} -- \"$@\" ;; esac; done\nexec {git} \"$@\"\n"
    )
}

/// One call of git.
pub struct Git<'a> {
    program: &'a OsStr,
    /// git's own, before the verb.
    options: &'a [OsString],
    verb: &'a str,
    arguments: &'a [OsString],
}

/// Returns git's status, and a note for the user. Where there is nothing to add, it execs git.
pub fn run(program: &OsStr, words: &[OsString]) -> Result<(ExitStatus, Option<String>)> {
    let mut at = 0;
    while let Some(option) = words
        .get(at)
        .filter(|word| word.as_bytes().starts_with(b"-"))
    {
        at += 1 + usize::from(TAKE_A_VALUE.iter().any(|name| option == name));
    }
    let exec_git = || Err(Command::new(program).args(words).exec()).context("cannot start git");
    let (Some(verb), Some(channel)) = (
        words.get(at).and_then(|verb| verb.to_str()),
        protocol::channel(),
    ) else {
        return exec_git();
    };
    let git = Git {
        program,
        options: &words[..at],
        verb,
        arguments: &words[at + 1..],
    };
    if SIGNS.contains(&verb) && std::env::var_os(CAN_SIGN).is_none() && git.would_sign() {
        let status = git.command().status()?;
        let note = "git is set to sign, and this sandbox has no signing agent. If that is why it failed, add -t git-signing to the launch";
        return Ok((
            status,
            (status.code() == Some(FATAL)).then(|| note.to_owned()),
        ));
    } else if !WRITES_CONFIG.contains(&verb) && !WRITES_TREE.contains(&verb) {
        return exec_git();
    }
    let text = read_file(channel.join(PROFILE).as_path())?;
    let profile = Loader::new().path_matching(Os::HOST).load(PROFILE, &text)?;
    if let Some(top) = git
        .path(&["--show-toplevel"])
        .filter(|_| WRITES_TREE.contains(&verb))
    {
        refuse_protected(&git, words, &top, &profile)?;
    }
    match git
        .path(&["--git-common-dir"])
        .filter(|_| WRITES_CONFIG.contains(&verb))
    {
        Some(git_dir) if is_denied(&profile, &git_dir.join("config")) => {
            if git.installs_husky() {
                bail!(
                    "git's configuration and hooks are protected, and were not changed. If the hooks are not installed yet, install them outside"
                );
            }
            Ok((mirror::run(&git, &git_dir, &channel, words)?, None))
        }
        _ => exec_git(),
    }
}

fn is_denied(profile: &Profile, file: &AbsPath) -> bool {
    let target = sbpl::Target::path(file.as_str()).with_vnode_type(VnodeType::RegularFile);
    profile.decide(Operation::FILE_WRITE_DATA, &target).verdict != Verdict::Allow
}

/// git would change the other files and the index, and then stop at this one.
fn refuse_protected(git: &Git, words: &[OsString], top: &AbsPath, profile: &Profile) -> Result<()> {
    let touched = touched::files(git);
    let Some(file) = touched
        .iter()
        .find(|file| is_denied(profile, &top.join(file)))
    else {
        return Ok(());
    };
    let home = std::env::home_dir().unwrap_or(PathBuf::from("/"));
    let ask = match Classifier::new(&Target::new(Os::HOST, home, top)?).classify(&top.join(file)) {
        Some(Sensitive::Protected(group)) => format!(
            ", or with: sbgen ask --unprotect {} -- git {}",
            group.name,
            shell_command(words)
        ),
        _ => String::new(),
    };
    bail!(
        "git {} would change {file}, which this sandbox may not write, so nothing was changed. Run it outside{ask}",
        git.verb
    )
}

impl Git<'_> {
    /// The call as it was made.
    fn command(&self) -> Command {
        let mut command = Command::new(self.program);
        command
            .args(self.options)
            .arg(self.verb)
            .args(self.arguments);
        command
    }

    /// The output of another verb in the same repository, if that succeeds.
    fn query(&self, words: &[&str]) -> Option<String> {
        let mut command = Command::new(self.program);
        let output = command
            .args(self.options)
            .args(words)
            .stdin(Stdio::null())
            .output()
            .ok()?;
        output.status.success().then(|| {
            String::from_utf8_lossy(&output.stdout)
                .trim_end_matches('\n')
                .to_owned()
        })
    }

    fn path(&self, query: &[&str]) -> Option<AbsPath> {
        AbsPath::real(
            self.query(&[&["rev-parse", "--path-format=absolute"], query].concat())?
                .as_ref(),
        )
    }

    fn has(&self, flags: &[&str]) -> bool {
        let names = self
            .arguments
            .iter()
            .filter_map(|word| word.to_str()?.split('=').next());
        names
            .take_while(|name| *name != "--")
            .any(|name| flags.contains(&name))
    }

    fn is_on(&self, key: &str) -> bool {
        self.query(&["config", "--type=bool-or-str", key])
            .is_some_and(|value| value != "false")
    }

    /// Whether this is husky's `git config core.hooksPath .husky/_`. It must fail even if the value is
    /// unchanged: husky then exits with 0, where otherwise it would crash on the protected hooks.
    fn installs_husky(&self) -> bool {
        matches!(self.arguments, [key, folder] if self.verb == "config"
            && key == "core.hooksPath"
            && folder.as_bytes().ends_with(b"/_"))
    }

    fn would_sign(&self) -> bool {
        let asks = self.has(&["-S", "--gpg-sign", "--sign"])
            || (self.verb == "tag" && self.has(&["-s", "-u"]));
        asks || (!self.has(&["--no-gpg-sign", "--no-sign"])
            && self.is_on(&format!("{}.gpgsign", self.verb)))
    }
}

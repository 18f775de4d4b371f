//! `--auto`: the workspace, the templates and the policy files that a project gets unasked.

pub mod detect;
pub mod project;
pub mod registries;

use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use self::detect::{Choice, Reason};
use self::project::ProjectPolicy;
use crate::os::Os;
use crate::parent::inbox::Inbox;
use crate::policy::host::HostPattern;
use crate::policy::{AbsPath, Policy, PolicyError, PolicyFile, Target};

/// `baselines/catalogue.toml` protects its directory.
const USER_POLICY: &str = "${XDG_CONFIG_HOME:-~/.config}/sbgen/policy.toml";

/// What `--auto` adds to a policy.
pub struct Auto {
    pub choices: Vec<Choice>,
    pub user: Vec<PolicyFile>,
    pub project: Option<ProjectPolicy>,
    /// The denies of the projects that enclose this one.
    enclosing: Vec<PolicyFile>,
    /// By `sbgen allow --save`.
    pub saved_hosts: Vec<HostPattern>,
    os: Os,
}

impl Auto {
    pub fn find(target: &Target, command: &[OsString]) -> Result<Auto, PolicyError> {
        // The files are on this machine, whichever system the profile is for.
        let host = Target::new(Os::HOST, &target.home, &target.workspace)?;
        let user = host.place(USER_POLICY).expect("the variable has a default");
        let user = match Path::new(&user).symlink_metadata() {
            Ok(_) => PolicyFile::load(user.as_ref())?,
            Err(_) => Vec::new(),
        };
        // A run could make a subfolder a repository of its own. The denies above must still hold there.
        let mut enclosing = Vec::new();
        for above in own_directories_above(&host.real_workspace(), &host.real_home()) {
            let found = ProjectPolicy::at(&above, &host)?;
            enclosing.extend(found.iter().flat_map(ProjectPolicy::denies));
        }
        let inbox = Inbox::of(&host);
        let unreadable = |error: std::io::Error| PolicyError::Invalid {
            file: inbox.saved_file().to_string(),
            problem: error.to_string(),
        };
        Ok(Auto {
            saved_hosts: inbox.saved_hosts().map_err(unreadable)?,
            choices: detect::choose(&host, command),
            project: ProjectPolicy::at(&host.workspace, &host)?,
            user,
            enclosing,
            os: target.os,
        })
    }

    /// For each template that the command would have chosen, why it did not.
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let by_command = self
            .choices
            .iter()
            .filter(|choice| matches!(choice.reason, Reason::Command(_)));
        by_command.filter_map(|choice| {
            Some(format!(
                "--auto leaves out {}: {}",
                choice.template,
                choice.refusal.as_ref()?
            ))
        })
    }

    /// `policy` with all that was found. What it has itself applies last.
    pub fn add_to(&self, mut policy: Policy) -> Policy {
        let chosen = self
            .choices
            .iter()
            .filter(|choice| choice.refusal.is_none());
        (policy.flags.extends).splice(..0, chosen.map(|choice| choice.template.to_owned()));
        let project = self.project.iter().flat_map(ProjectPolicy::in_force);
        let files = self.user.iter().cloned().chain(project);
        policy
            .files
            .splice(..0, files.chain(self.enclosing.iter().cloned()));
        policy.auto = true;
        if policy.network_mode(self.os).is_none() {
            policy
                .flags
                .network
                .domains
                .extend_from_slice(&self.saved_hosts);
        }
        policy
    }
}

/// The top of the repository that `directory` lies in, if it is the user's own and not their home.
pub fn repository_top(directory: &AbsPath, home: &AbsPath) -> Option<AbsPath> {
    let mut upward = [directory.clone()]
        .into_iter()
        .chain(own_directories_above(directory, home));
    upward.find(|top| top.join(".git").as_path().exists())
}

/// Stops at the home directory, a sticky directory or another owner's: anyone can make `/tmp/.git`
/// or `/tmp/sbgen.toml`.
fn own_directories_above(directory: &AbsPath, home: &AbsPath) -> impl Iterator<Item = AbsPath> {
    const STICKY: u32 = 0o1000;
    let owner = directory.as_path().metadata().map(|found| found.uid()).ok();
    directory.ancestors().take_while(move |above| {
        let found = above.as_path().metadata();
        !above.contains(home)
            && found.is_ok_and(|found| Some(found.uid()) == owner && found.mode() & STICKY == 0)
    })
}

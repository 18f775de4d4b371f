//! The macOS back end: `sandbox-exec` enforces, and the unified log reports the denials.
//!
//! It only starts programs and reads what they print, so it compiles and is tested on every host.

mod attribution;
mod canary;
mod darwin;
mod failure;
mod record;
mod sandbox_exec;
mod stream;
mod xcrun;

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tempfile::TempDir;

pub use canary::DENIALS_NEEDED;
pub use darwin::descriptor_path;
pub use stream::LogStream;

use self::canary::Canary;
use self::sandbox_exec::SandboxExec;
use self::xcrun::Xcrun;
use super::process::{Child, Finished, Waiter};
use super::{
    Backend, Capability, Coverage, Enforcement, EnforcementStatus, Evidence, Exit, Launch,
    LaunchError, Mechanism, Observe, Outcome, Support,
};
use crate::sbpl::Profile;

/// The names of the capabilities that [`Backend::inspect`] reports.
const SANDBOX: &str = "sandbox-exec";
const LOG: &str = "unified log";

/// The driver for Apple's programs.
#[derive(Debug)]
pub struct Seatbelt {
    sandbox_exec: PathBuf,
    log: PathBuf,
    xcrun: Option<Xcrun>,
    /// How long the log may take to show a canary.
    log_timeout: Duration,
}

impl Seatbelt {
    /// The programs that macOS ships. They are never looked up on `PATH`.
    pub fn system() -> Seatbelt {
        let log_timeout = Duration::from_secs(10);
        Seatbelt::new("/usr/bin".as_ref(), darwin::user_temp_dir(), log_timeout)
    }

    /// A driver for the programs in `directory`. The tests have stand-ins there.
    pub fn new(
        directory: &Path,
        user_temp_dir: Option<PathBuf>,
        log_timeout: Duration,
    ) -> Seatbelt {
        Seatbelt {
            sandbox_exec: directory.join("sandbox-exec"),
            log: directory.join("log"),
            xcrun: user_temp_dir.map(|temp_dir| Xcrun::new(directory, &temp_dir)),
            log_timeout,
        }
    }

    /// The kernel's sandbox events from now on, whoever causes them.
    pub fn follow(&self) -> io::Result<LogStream> {
        LogStream::start(&self.log)
    }

    fn canary(&self, directory: &Path) -> Result<Canary<'_>, LaunchError> {
        Canary::create(&self.sandbox_exec, directory).map_err(LaunchError::setup("set a canary"))
    }

    /// Runs the command. Returns its process id too.
    fn execute(&self, launch: &mut Launch) -> Result<(u32, Finished), LaunchError> {
        let file = private_dir(launch)?.join("profile.sb");
        let launcher = SandboxExec::new(&self.sandbox_exec, file, &launch.profile)
            .map_err(LaunchError::setup("write the profile"))?;
        let command = launcher.command_for(launch)?;

        darwin::mark(&format!(
            "start {} {}",
            launch.tag,
            launch.program.display()
        ));
        let (waiter, streams) =
            Waiter::new(&launch.io, launch.time_limit, launch.control.as_ref())?;
        let mut child = Child::spawn(command, streams).map_err(sandbox_exec::as_launcher_error)?;
        launch.report_start(EnforcementStatus {
            mechanism: Mechanism::Seatbelt,
            weaknesses: Vec::new(),
        });
        let finished = waiter.wait(&mut child);
        darwin::mark(&format!("end {}", launch.tag));

        let finished = finished?;
        failure::check_started(&launcher, launch, &finished)?;
        Ok((child.id(), finished))
    }

    /// Fails if a profile is not enforced here. The canary's files are in the returned directory.
    fn try_profile(&self) -> Result<(TempDir, Canary<'_>), LaunchError> {
        let directory = tempfile::tempdir().map_err(LaunchError::setup("make a directory"))?;
        let canary = self.canary(directory.path())?;
        canary.marker("trial")?.trigger()?;
        Ok((directory, canary))
    }

    /// Fails if a profile is not enforced here. Returns why denials cannot be read, if they cannot.
    fn self_test(&self) -> Result<Option<String>, LaunchError> {
        let (_directory, canary) = self.try_profile()?;
        let ((), evidence) = record::observe(self, &canary, "trial", || Ok((0, ())))?;
        Ok(evidence.gap)
    }
}

impl Backend for Seatbelt {
    fn name(&self) -> &'static str {
        "seatbelt"
    }

    fn check_not_nested(&self) -> Result<(), LaunchError> {
        match self.try_profile() {
            Err(nested @ LaunchError::Nested(_)) => Err(nested),
            _ => Ok(()),
        }
    }

    fn run(&self, mut launch: Launch) -> Result<Outcome, LaunchError> {
        failure::check_program(&launch.program)?;
        if let Some(xcrun) = &self.xcrun {
            xcrun.provide_cache(&launch.env);
        }
        launch.start_services()?;
        let (finished, mut evidence);
        if launch.observe == Observe::Nothing {
            (finished, evidence) = (self.execute(&mut launch)?.1, Evidence::default());
            evidence.gap = Some("denials were not recorded".to_owned());
        } else {
            let (canary, tag) = (self.canary(private_dir(&launch)?)?, launch.tag.clone());
            (finished, evidence) =
                record::observe(self, &canary, &tag, || self.execute(&mut launch))?;
            note_unlogged_denials(&mut evidence, finished.exit);
        }
        Ok(Outcome {
            exit: finished.exit,
            stdout: finished.stdout,
            stderr: finished.stderr,
            evidence,
            warnings: Vec::new(),
        })
    }

    fn coverage(&self, profile: &str) -> Result<Vec<Coverage>, LaunchError> {
        let profile = Profile::parse(profile).map_err(|e| LaunchError::Profile(e.to_string()))?;
        let by_kernel = profile.rules().iter().map(|rule| Coverage {
            line: rule.line(),
            rule: rule.to_string(),
            enforcement: Enforcement::Kernel,
            note: None,
        });
        Ok(by_kernel.collect())
    }

    fn inspect(&self) -> Vec<Capability> {
        let capability = |name, support, detail: &str| Capability {
            name,
            support,
            detail: detail.to_owned(),
        };
        let log = match self.self_test() {
            Err(error) => return vec![capability(SANDBOX, Support::Missing, &error.to_string())],
            Ok(Some(gap)) => capability(LOG, Support::Weaker, &gap),
            Ok(None) => capability(LOG, Support::Full, "a test denial was logged"),
        };
        let sandbox = capability(SANDBOX, Support::Full, "a test profile was enforced");
        vec![sandbox, log]
    }
}

fn private_dir(launch: &Launch) -> Result<&Path, LaunchError> {
    (launch.private_dir.as_deref())
        .ok_or(io::ErrorKind::NotFound)
        .map_err(LaunchError::setup("find a directory for the profile"))
}

/// The kernel does not log every denial, so a failure with none logged may still be the sandbox's.
fn note_unlogged_denials(evidence: &mut Evidence, exit: Exit) {
    let silent = evidence.denials.iter().all(|d| d.noise().is_some());
    if silent && exit != Exit::Code(0) {
        let doubt = "macOS does not log every denial, and often omits a process's first few";
        evidence.gap.get_or_insert_with(|| doubt.to_owned());
    }
}

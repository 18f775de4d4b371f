//! The macOS back end: `sandbox-exec` enforces, and the unified log tells what it refused.
//!
//! It only starts programs and reads what they print, so it compiles and is tested on every host.

mod attribution;
mod canary;
mod darwin;
mod failure;
mod sandbox_exec;
mod stream;
mod watch;
mod xcrun;

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub use canary::DENIALS_NEEDED;
pub use darwin::stream_paths;
pub use stream::LogStream;

use self::canary::Canary;
use self::sandbox_exec::SandboxExec;
use self::xcrun::Xcrun;
use super::process::{self, Finished};
use super::{
    Backend, Capability, Coverage, Enforcement, Evidence, Exit, Launch, LaunchError, Observe,
    Outcome, Support,
};
use crate::sbpl::Profile;

/// The driver for Apple's programs.
#[derive(Debug)]
pub struct Seatbelt {
    sandbox_exec: PathBuf,
    log: PathBuf,
    xcrun: Option<Xcrun>,
    /// How long the log may take to show a canary.
    patience: Duration,
}

impl Seatbelt {
    /// The programs that macOS ships. They are never looked up on `PATH`.
    pub fn system() -> Seatbelt {
        let patience = Duration::from_secs(10);
        Seatbelt::new("/usr/bin".as_ref(), darwin::user_temp_dir(), patience)
    }

    /// A driver for the programs in `directory`. The tests have stand-ins there.
    pub fn new(directory: &Path, user_temp_dir: Option<PathBuf>, patience: Duration) -> Seatbelt {
        Seatbelt {
            sandbox_exec: directory.join("sandbox-exec"),
            log: directory.join("log"),
            xcrun: user_temp_dir.map(|temp_dir| Xcrun::new(directory, &temp_dir)),
            patience,
        }
    }

    /// The kernel's sandbox events from now on, whoever causes them.
    pub fn follow(&self) -> io::Result<LogStream> {
        LogStream::start(&self.log)
    }

    fn canary(&self, directory: &Path) -> Result<Canary<'_>, LaunchError> {
        Canary::create(&self.sandbox_exec, directory).map_err(LaunchError::setup("set a canary"))
    }

    /// Runs the command, and says which process it was.
    fn execute(&self, launch: &Launch) -> Result<(u32, Finished), LaunchError> {
        let file = launch.private_dir.join("profile.sb");
        let launcher = SandboxExec::new(&self.sandbox_exec, file, &launch.profile)
            .map_err(LaunchError::setup("write the profile"))?;
        let command = launcher.command_for(launch)?;

        darwin::mark(&format!(
            "start {} {}",
            launch.tag,
            launch.program.display()
        ));
        let ran = process::run_noting_pid(command, &launch.io, launch.time_limit);
        darwin::mark(&format!("end {}", launch.tag));

        let (pid, finished) = ran.map_err(sandbox_exec::blame_launcher)?;
        failure::check_started(&launcher, launch, &finished)?;
        Ok((pid, finished))
    }

    /// Whether a profile is enforced here, and then whether its denials can be seen.
    fn try_out(&self) -> Result<Option<String>, LaunchError> {
        let directory = tempfile::tempdir().map_err(LaunchError::setup("make a directory"))?;
        let canary = self.canary(directory.path())?;
        canary.call("trial")?.trigger()?;
        let ((), evidence) = watch::observe(self, &canary, "trial", || Ok((0, ())))?;
        Ok(evidence.gap)
    }
}

impl Backend for Seatbelt {
    fn name(&self) -> &'static str {
        "seatbelt"
    }

    fn run(&self, mut launch: Launch) -> Result<Outcome, LaunchError> {
        failure::check_program(&launch.program)?;
        if let Some(xcrun) = &self.xcrun {
            xcrun.provide_cache(&launch.env);
        }
        for service in launch.services.drain(..) {
            (service.start)(service.listener).map_err(LaunchError::setup("start a service"))?;
        }
        let (finished, evidence) = if launch.observe != Observe::Nothing {
            let canary = self.canary(&launch.private_dir)?;
            let (finished, mut evidence) =
                watch::observe(self, &canary, &launch.tag, || self.execute(&launch))?;
            doubt_silence(&mut evidence, finished.exit);
            (finished, evidence)
        } else {
            let gap = Some("denials were not recorded".to_owned());
            (
                self.execute(&launch)?.1,
                Evidence {
                    gap,
                    ..Evidence::default()
                },
            )
        };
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
        let log = match self.try_out() {
            Err(error) => return vec![capability(SANDBOX, Support::Missing, &error.to_string())],
            Ok(Some(gap)) => capability(LOG, Support::Weaker, &gap),
            Ok(None) => capability(LOG, Support::Full, "a test denial was logged"),
        };
        let sandbox = capability(SANDBOX, Support::Full, "a test profile was enforced");
        vec![sandbox, log]
    }
}

const SANDBOX: &str = "sandbox-exec";
const LOG: &str = "unified log";

/// The kernel omits some denials without a trace, so silence must not clear it of a failure.
fn doubt_silence(evidence: &mut Evidence, exit: Exit) {
    let silent = evidence.denials.iter().all(|d| d.noise().is_some());
    if silent && exit != Exit::Code(0) {
        let doubt = "macOS does not log every denial, and often omits a process's first few";
        evidence.gap.get_or_insert_with(|| doubt.to_owned());
    }
}

//! Proof that commands under a policy are confined, which no variable can give.

use std::fs;
use std::time::Duration;

use super::check::{Check, CheckStatus};
use crate::denial::Denial;
use crate::policy::{AbsPath, Entry, Override, Policy, Target};
use crate::sandbox::seatbelt::DENIALS_NEEDED;
use crate::sandbox::session::{self, Job, SessionError};
use crate::sandbox::{Backend, Io, LaunchError, Observe};

/// What became of a `cat` of new files, the first granted and the rest denied.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Canary {
    /// It read only the first, and a denial was recorded.
    Refused,
    /// It read only the first, and no denial was recorded.
    RefusedUnseen,
    /// It read a denied one.
    Escaped,
    /// It read none, and said this.
    Silent(String),
}

/// How the name and the text of each denied file start.
const DECOY: &str = "decoy";

impl Canary {
    pub fn send(
        backend: &dyn Backend,
        policy: &Policy,
        target: &Target,
    ) -> Result<Canary, SessionError> {
        let failed = || LaunchError::setup("write the canary's files");
        let guard = tempfile::tempdir().map_err(failed())?;
        let directory = AbsPath::real(guard.path())
            .ok_or(std::io::ErrorKind::InvalidFilename.into())
            .map_err(failed())?;
        let [granted, denied] = ["granted", "denied"].map(|name| directory.join(name));
        fs::create_dir(&denied).map_err(failed())?;
        let decoys: Vec<_> = (0..DENIALS_NEEDED)
            .map(|number| denied.join(&format!("{DECOY}-{number}")))
            .collect();
        let files = || [&granted].into_iter().chain(&decoys);
        for file in files() {
            fs::write(file, file.name()).map_err(failed())?;
        }

        let mut policy = policy.clone();
        let entry = |path: &AbsPath| Entry::new(path.as_str()).because("the canary");
        policy.flags.read.push(entry(&granted));
        policy.flags.deny.push(entry(&denied));
        policy.overrides.push(Override::NoSetup);
        let job = Job {
            io: Io::Capture,
            time_limit: Some(Duration::from_secs(60)),
            observe: Observe::Denials,
            ..Job::new(["/bin/cat"].into_iter().chain(files().map(AbsPath::as_str)))
        };
        let outcome = match session::run(backend, &policy, target, job) {
            Err(SessionError::Launch(
                error @ (LaunchError::NotFound { .. } | LaunchError::CannotExecute { .. }),
            )) => return Ok(Canary::Silent(error.to_string())),
            result => result?.outcome,
        };

        let denials = outcome.evidence.denials.iter();
        let seen = denials
            .filter_map(Denial::path)
            .any(|path| denied.contains(&path));
        Ok(match &*String::from_utf8_lossy(&outcome.stdout) {
            read if read.contains(DECOY) => Canary::Escaped,
            read if read != granted.name() => {
                Canary::Silent(String::from_utf8_lossy(&outcome.stderr).trim().to_owned())
            }
            _ if seen => Canary::Refused,
            _ => Canary::RefusedUnseen,
        })
    }

    /// Whether commands are confined, if the canary could tell.
    pub fn sandboxed(&self) -> Option<bool> {
        match self {
            Canary::Refused | Canary::RefusedUnseen => Some(true),
            Canary::Escaped => Some(false),
            Canary::Silent(_) => None,
        }
    }

    pub fn check(&self) -> Check {
        let (status, detail) = match self {
            Canary::Refused => (
                CheckStatus::Ok,
                "a decoy file was refused, and the denial was recorded".to_owned(),
            ),
            Canary::RefusedUnseen => (
                CheckStatus::Warning,
                "a decoy file was refused, but no denial was recorded".to_owned(),
            ),
            Canary::Escaped => (
                CheckStatus::Problem,
                "a denied decoy file was read: the policy is not enforced".to_owned(),
            ),
            Canary::Silent(said) => (
                CheckStatus::Problem,
                format!("cat could not read even a granted file: {said}"),
            ),
        };
        Check::new("canary", status, detail)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::denial::Log;
    use crate::os::Os;
    use crate::sandbox::{Capability, Coverage, Evidence, Exit, Launch, Outcome};

    /// Plays `cat`: it reads the first `readable` files, and its log omits the first denials.
    struct StandIn {
        readable: usize,
        omitted: usize,
    }

    impl Backend for StandIn {
        fn name(&self) -> &'static str {
            "stand-in"
        }

        fn run(&self, launch: Launch) -> Result<Outcome, LaunchError> {
            let (read, refused) = launch.args.split_at(self.readable);
            let logged = refused.iter().skip(self.omitted);
            let log: String = logged
                .map(|file| {
                    format!(
                        "Sandbox: cat(1) deny(1) file-read-data {}\n",
                        file.display()
                    )
                })
                .collect();
            let denials = Log::new(log.as_bytes()).map(Result::unwrap).collect();
            Ok(Outcome {
                exit: Exit::Code(1),
                stdout: read.iter().flat_map(|f| fs::read(f).unwrap()).collect(),
                stderr: Vec::new(),
                evidence: Evidence {
                    denials,
                    ..Evidence::default()
                },
                warnings: Vec::new(),
            })
        }

        fn coverage(&self, _: &str) -> Result<Vec<Coverage>, LaunchError> {
            unreachable!("a canary only runs")
        }

        fn inspect(&self) -> Vec<Capability> {
            unreachable!("a canary only runs")
        }
    }

    fn send(readable: usize, omitted: usize) -> Canary {
        let home = tempfile::tempdir().unwrap();
        let workspace = home.path().join("project");
        fs::create_dir(&workspace).unwrap();
        let target = Target::new(Os::HOST, home.path(), &workspace).unwrap();
        Canary::send(&StandIn { readable, omitted }, &Policy::default(), &target).unwrap()
    }

    #[test]
    fn a_log_that_omits_the_first_five_denials_still_shows_it() {
        assert_eq!(send(1, 5), Canary::Refused);
        assert_eq!(send(1, usize::MAX), Canary::RefusedUnseen);
    }

    #[test]
    fn one_decoy_read_is_an_escape_and_nothing_read_is_no_proof() {
        assert_eq!(send(2, 0), Canary::Escaped);
        assert_eq!(send(0, 0).sandboxed(), None);
    }
}

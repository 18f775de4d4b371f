//! Proof that commands under a policy are confined, which no variable can give.

use std::fs;
use std::time::Duration;

use super::check::{Check, Status};
use crate::policy::{AbsPath, Access, Deny, Grant, Origin, Region, Resolved};
use crate::sandbox::session::{self, Job, SessionError};
use crate::sandbox::{Backend, Io, LaunchError};

/// What became of a `cat` of two new files, one granted and one denied.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Canary {
    /// It read only the first, and the denial was recorded.
    Refused,
    /// It read only the first, and no denial was recorded.
    RefusedUnseen,
    /// It read both.
    Escaped,
    /// It read neither, and said this.
    Silent(String),
}

impl Canary {
    pub fn send(backend: &dyn Backend, resolved: &Resolved) -> Result<Canary, SessionError> {
        let failed = || LaunchError::setup("write the canary's files");
        let guard = tempfile::tempdir().map_err(failed())?;
        let directory = AbsPath::real(guard.path())
            .ok_or(std::io::ErrorKind::InvalidFilename.into())
            .map_err(failed())?;
        let [granted, denied] = ["granted", "denied"].map(|name| directory.join(name));
        for file in [&granted, &denied] {
            fs::write(file, file.name()).map_err(failed())?;
        }

        let mut resolved = resolved.clone();
        // The canary leaves the machine as it found it, and needs no port.
        resolved.copies.clear();
        resolved
            .grants
            .iter_mut()
            .for_each(|grant| grant.create = false);
        resolved.network = Default::default();
        resolved.grants.push(Grant::new(
            Region::subpath(granted.clone()),
            Access::Read,
            Origin::Launch,
            "the canary's control",
        ));
        let deny = Deny::new(
            Region::subpath(denied.clone()),
            Origin::Launch,
            "the canary",
        );
        resolved.denies.push(Deny {
            hides: true,
            ..deny
        });
        let job = Job {
            io: Io::Capture,
            time_limit: Some(Duration::from_secs(60)),
            observe: true,
            ..Job::new(["/bin/cat", granted.as_str(), denied.as_str()])
        };
        let outcome = match session::run(backend, &resolved, job) {
            Err(SessionError::Launch(
                error @ (LaunchError::NotFound { .. } | LaunchError::CannotExecute { .. }),
            )) => return Ok(Canary::Silent(error.to_string())),
            result => result?.outcome,
        };

        let seen = outcome
            .evidence
            .denials
            .iter()
            .any(|denial| denial.target.as_deref() == Some(denied.as_str()));
        Ok(match &*String::from_utf8_lossy(&outcome.stdout) {
            read if read.contains(denied.name()) => Canary::Escaped,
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
                Status::Ok,
                "a decoy file was refused, and the denial was recorded".to_owned(),
            ),
            Canary::RefusedUnseen => (
                Status::Warning,
                "a decoy file was refused, but no denial was recorded".to_owned(),
            ),
            Canary::Escaped => (
                Status::Problem,
                "a denied decoy file was read: the policy is not enforced".to_owned(),
            ),
            Canary::Silent(said) => (
                Status::Problem,
                format!("cat could not read even a granted file: {said}"),
            ),
        };
        Check::new("canary", status, detail)
    }
}

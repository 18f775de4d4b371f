//! The library's one error type.

use crate::sandbox::LaunchError;
use crate::sandbox::proxy::ProxyError;
use crate::sandbox::session::SessionError;

pub(super) type BoxedError = Box<dyn std::error::Error + Send + Sync>;

/// Any failure. Its message names the cause and the way out. No command ran unconfined.
#[derive(Debug)]
pub struct Error {
    kind: ErrorKind,
    cause: BoxedError,
}

/// What kind of failure an [`Error`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A template, policy file, path or host of the policy cannot be used.
    Policy,
    /// SBPL text does not load.
    Profile,
    /// An argument, variable, working directory, stream or query cannot be used.
    InvalidInput,
    /// The program was not found.
    NotFound,
    /// The program exists and cannot be executed.
    CannotExecute,
    /// This host cannot enforce the policy, or not as fully as strict mode requires.
    Unenforceable,
    /// This process is already inside a sandbox.
    Nested,
    /// The system failed a step, such as opening a pipe or binding a port.
    Io,
}

impl Error {
    /// What kind of failure this is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(super) fn new(kind: ErrorKind, cause: impl Into<BoxedError>) -> Error {
        let cause = cause.into();
        Error { kind, cause }
    }

    /// For `map_err`.
    pub(super) fn of<E: Into<BoxedError>>(kind: ErrorKind) -> impl Fn(E) -> Error + Copy {
        move |cause| Error::new(kind, cause)
    }

    /// For `map_err`: names the step that failed, as in "cannot `action`".
    pub(super) fn io(action: &str) -> impl FnOnce(std::io::Error) -> Error {
        move |cause| Error::of_session(LaunchError::setup(action)(cause))
    }

    /// For a run that ended with neither a start nor an error of its own.
    pub(super) fn not_started() -> Error {
        let problem = "the time limit passed before the command could start; allow it more time";
        Error::new(ErrorKind::Io, problem)
    }

    /// Not a `From`, which would show private types in the public API.
    pub(super) fn of_session(error: impl Into<SessionError>) -> Error {
        let error = error.into();
        let kind = match &error {
            SessionError::Policy(_) => ErrorKind::Policy,
            SessionError::WorkingDirectory { .. } => ErrorKind::InvalidInput,
            SessionError::Proxy(error) => match error {
                ProxyError::Upstream { .. } => ErrorKind::InvalidInput,
                ProxyError::Loop(_) => ErrorKind::Policy,
                ProxyError::Forward { .. } | ProxyError::Start(_) => ErrorKind::Io,
            },
            SessionError::Launch(error) => match error {
                LaunchError::NotFound { .. } => ErrorKind::NotFound,
                LaunchError::CannotExecute { .. } => ErrorKind::CannotExecute,
                LaunchError::Profile(_) => ErrorKind::Profile,
                LaunchError::Nested(_) => ErrorKind::Nested,
                LaunchError::Unenforceable(_) => ErrorKind::Unenforceable,
                LaunchError::Interrupted | LaunchError::Setup { .. } => ErrorKind::Io,
            },
        };
        Error::new(kind, error)
    }
}

impl std::fmt::Display for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.cause.fmt(f)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.cause.source()
    }
}

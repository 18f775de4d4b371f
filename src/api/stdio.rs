//! Where a command's standard streams go.

use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

/// Where one standard stream of a [`Command`](super::Command) goes.
#[derive(Clone, Debug)]
pub struct Stdio(Kind);

#[derive(Clone, Debug)]
enum Kind {
    Inherit,
    Null,
    Capture,
    Piped,
    Descriptor(Arc<OwnedFd>),
}

impl Stdio {
    /// This process's own stream.
    pub fn inherit() -> Stdio {
        Stdio(Kind::Inherit)
    }

    /// `/dev/null`. The default for stdin.
    pub fn null() -> Stdio {
        Stdio(Kind::Null)
    }

    /// Kept in [`Finished`](super::Finished), up to 4 MiB. The default for stdout and stderr.
    /// As stdin, it is empty.
    pub fn capture() -> Stdio {
        Stdio(Kind::Capture)
    }

    /// A pipe whose other end is in the [`Child`](super::Child).
    pub fn piped() -> Stdio {
        Stdio(Kind::Piped)
    }

    /// An open file, pipe or socket. The command can use it whatever the policy says of its path.
    /// It stays open in this process until the `Command` is dropped.
    pub fn descriptor(descriptor: impl Into<OwnedFd>) -> Stdio {
        Stdio(Kind::Descriptor(Arc::new(descriptor.into())))
    }

    pub(super) fn is_inherit(&self) -> bool {
        matches!(self.0, Kind::Inherit)
    }

    /// The command's descriptor for stdin, and the caller's end if it is piped.
    pub(super) fn open_input(&self) -> io::Result<(Option<OwnedFd>, Option<PipeWriter>)> {
        match self.0 {
            Kind::Piped => io::pipe().map(|(reader, writer)| (Some(reader.into()), Some(writer))),
            _ => Ok((self.open(io::stdin())?, None)),
        }
    }

    /// The command's descriptor in place of `own`, and the caller's end if it is piped.
    pub(super) fn open_output(
        &self,
        own: impl AsFd,
    ) -> io::Result<(Option<OwnedFd>, Option<PipeReader>)> {
        match self.0 {
            Kind::Piped => io::pipe().map(|(reader, writer)| (Some(writer.into()), Some(reader))),
            _ => Ok((self.open(own)?, None)),
        }
    }

    /// `None` leaves the stream to the run, which captures it.
    fn open(&self, own: impl AsFd) -> io::Result<Option<OwnedFd>> {
        Ok(match &self.0 {
            Kind::Inherit => Some(own.as_fd().try_clone_to_owned()?),
            Kind::Null => {
                let mut options = std::fs::File::options();
                Some(options.read(true).write(true).open("/dev/null")?.into())
            }
            Kind::Descriptor(descriptor) => Some(descriptor.try_clone()?),
            Kind::Capture | Kind::Piped => None,
        })
    }
}

//! Messages between the launcher and the sandbox's first process.

use std::io::{self, IoSlice, IoSliceMut, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;

use nix::errno::Errno;
use nix::sys::socket::{ControlMessage, ControlMessageOwned, MsgFlags, recvmsg, sendmsg};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::sandbox::linux::denial_log::DenialLog;

/// From the launcher.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    Signal {
        number: i32,
        from_terminal: bool,
    },
    /// The launcher may have been stopped itself since a [`Report::Stopping`] was sent.
    ConfirmStop,
    KillAll,
}

/// To the launcher.
#[derive(Debug, Serialize, Deserialize)]
pub enum Report {
    /// Comes with the listener of the next service.
    Listener,
    Failed(Failure),
    /// The command has been executed.
    Started,
    Stopping,
    /// The command is still stopped, with this wait status.
    Stopped(i32),
    Ended {
        status: i32,
        denial_log: DenialLog,
    },
}

/// Why the command did not start.
#[derive(Debug, Serialize, Deserialize, thiserror::Error)]
pub enum Failure {
    /// This host does not let namespaces be used; it may work without them.
    #[error("{0}")]
    NoNamespaces(String),
    #[error("cannot {action}: {cause}")]
    Setup { action: String, cause: String },
    #[error("another program already supervises this process's system calls; run sbgen outside it")]
    Nested,
    #[error("cannot execute the command")]
    Exec { errno: i32, denied: Option<String> },
}

impl Failure {
    /// For `map_err`: names the step that failed, as in "cannot `action`".
    pub fn setup<E: Into<io::Error>>(action: &str) -> impl FnOnce(E) -> Failure {
        move |cause| Failure::Setup {
            action: action.to_owned(),
            cause: cause.into().to_string(),
        }
    }

    /// Like [`Failure::setup`], for a step that hosts which restrict namespaces refuse.
    pub fn no_namespaces<E: Into<io::Error>>(action: &str) -> impl FnOnce(E) -> Failure {
        move |cause| match cause.into() {
            cause if is_refusal(&cause) => {
                Failure::NoNamespaces(format!("cannot {action}: {cause}"))
            }
            cause => Failure::setup(action)(cause),
        }
    }
}

/// Whether this is how a host forbids or lacks namespaces. Any other error, such as a lack of
/// memory, is no reason for a weaker sandbox.
pub fn is_refusal(error: &io::Error) -> bool {
    use libc::{EACCES, EINVAL, ENOENT, ENOSPC, ENOSYS, EPERM, EROFS, EUSERS};
    matches!(
        error.raw_os_error(),
        Some(EPERM | EACCES | EINVAL | ENOSYS | ENOSPC | EUSERS | EROFS | ENOENT)
    )
}

/// Carries messages, each its length and then JSON, and with each perhaps a descriptor.
pub struct Channel(UnixStream);

impl Channel {
    pub fn pair() -> io::Result<(Channel, Channel)> {
        UnixStream::pair().map(|(one, other)| (Channel(one), Channel(other)))
    }

    pub fn send(&self, message: &impl Serialize, fd: Option<BorrowedFd>) -> io::Result<()> {
        let body = serde_json::to_vec(message)?;
        let framed = [&body.len().to_ne_bytes(), body.as_slice()].concat();
        let fds = fd.map(|fd| [fd.as_raw_fd()]);
        let mut rights = fds.as_ref().map(|fds| ControlMessage::ScmRights(fds));
        let mut rest = framed.as_slice();
        while !rest.is_empty() {
            let (socket, bytes) = (self.0.as_raw_fd(), [IoSlice::new(rest)]);
            match sendmsg::<()>(
                socket,
                &bytes,
                rights.as_slice(),
                MsgFlags::MSG_NOSIGNAL,
                None,
            ) {
                Ok(sent) => (rest, rights) = (&rest[sent..], None),
                Err(Errno::EINTR) => {}
                Err(errno) => return Err(errno.into()),
            }
        }
        Ok(())
    }

    pub fn receive<T: DeserializeOwned>(&self) -> io::Result<(T, Option<OwnedFd>)> {
        let mut length = [0; size_of::<usize>()];
        let (received, fd) = self.receive_start(&mut length)?;
        (&self.0).read_exact(&mut length[received..])?;
        let mut body = vec![0; usize::from_ne_bytes(length)];
        (&self.0).read_exact(&mut body)?;
        Ok((serde_json::from_slice(&body)?, fd))
    }

    #[allow(unsafe_code)]
    fn receive_start(&self, bytes: &mut [u8]) -> io::Result<(usize, Option<OwnedFd>)> {
        let (mut bytes, mut space) = ([IoSliceMut::new(bytes)], nix::cmsg_space!(RawFd));
        let (socket, flags) = (self.0.as_raw_fd(), MsgFlags::MSG_CMSG_CLOEXEC);
        let message = match recvmsg::<()>(socket, &mut bytes, Some(&mut space), flags) {
            Err(Errno::EINTR) => return self.receive_start(&mut bytes[0]),
            other => other?,
        };
        let fd = message.cmsgs()?.find_map(|control| match control {
            ControlMessageOwned::ScmRights(fds) => fds.first().copied(),
            _ => None,
        });
        // SAFETY: the kernel has just made this descriptor for this process.
        Ok((
            message.bytes,
            fd.map(|fd| unsafe { OwnedFd::from_raw_fd(fd) }),
        ))
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_refusal_selects_the_sandbox_without_namespaces() {
        let falls_back = |errno: Errno| {
            matches!(
                Failure::no_namespaces("mount")(errno),
                Failure::NoNamespaces(_)
            )
        };
        assert_eq!([Errno::EPERM, Errno::ENOSPC].map(falls_back), [true; 2]);
        let shortages = [Errno::ENOMEM, Errno::EAGAIN, Errno::EMFILE, Errno::ENFILE];
        assert_eq!(shortages.map(falls_back), [false; 4]);
    }
}

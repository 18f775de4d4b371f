//! Finding out what this host allows, by trying it in a process that then ends.

use std::io;

use nix::errno::Errno;
use nix::sched::CloneFlags;
use nix::unistd::{getegid, geteuid, getpid};

use super::channel::{Channel, Failure};
use super::mounts::NewMounts;
use super::{command, fork, init, mounts, sys};
use crate::sandbox::linux::plan::FilePlan;

/// The Landlock ABI version, or 0. This package's tests can lower it, to act as on an older kernel.
pub fn landlock_abi() -> u32 {
    let abi = sys::landlock_abi();
    #[cfg(feature = "internals")]
    if let Ok(cap) = std::env::var("SBGEN_TEST_LANDLOCK_ABI") {
        return abi.min(cap.parse().expect("a Landlock ABI version"));
    }
    abi
}

/// Container runtimes refuse `pidfd_getfd`.
pub fn can_borrow_descriptors() -> bool {
    let borrowed = sys::borrow_descriptor(getpid(), 0);
    !matches!(borrowed, Err(Errno::EPERM | Errno::EACCES | Errno::ENOSYS))
}

pub fn namespaces() -> Result<(), String> {
    let ids = (geteuid(), getegid());
    with_reason(in_child(init::NAMESPACES, || {
        let network = init::start_namespaces(ids)?;
        mounts::arrange(NewMounts::enter()?, &FilePlan::default(), &[])?;
        network.enter()
    }))
}

pub fn observer() -> Result<(), String> {
    with_reason(in_child(CloneFlags::empty(), command::try_filter))
}

pub fn is_nested() -> bool {
    let answer = in_child(CloneFlags::empty(), command::try_filter);
    matches!(answer, Ok(Err(Failure::Nested)))
}

fn in_child(
    namespaces: CloneFlags,
    trial: impl FnOnce() -> Result<(), Failure>,
) -> io::Result<Result<(), Failure>> {
    let (channel, far_end) = Channel::pair()?;
    let child = fork::fork_into(namespaces, move |_| drop(far_end.send(&trial(), None)))?;
    let answer = channel.receive();
    fork::reap(child);
    Ok(answer?.0)
}

fn with_reason(answer: io::Result<Result<(), Failure>>) -> Result<(), String> {
    answer
        .map_err(|error| error.to_string())?
        .map_err(|failure| failure.to_string())
}

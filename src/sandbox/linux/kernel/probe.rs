//! Finding out what this host allows, by trying it in a process that then ends.

use std::io;

use nix::sched::CloneFlags;
use nix::unistd::{getegid, geteuid};

use super::channel::{Channel, Failure};
use super::{command, fork, init, mounts, sys};
use crate::sandbox::linux::plan::FilePlan;

pub fn namespaces() -> Result<(), String> {
    let ids = (geteuid(), getegid());
    in_child(init::BASIC_NAMESPACES | CloneFlags::CLONE_NEWNET, || {
        init::map_ids(ids)?;
        mounts::arrange(&FilePlan::default(), &[])?;
        sys::bring_loopback_up().map_err(Failure::no_namespaces("bring loopback up"))
    })
}

pub fn observer() -> Result<(), String> {
    in_child(CloneFlags::empty(), command::try_filter)
}

fn in_child(
    namespaces: CloneFlags,
    trial: impl FnOnce() -> Result<(), Failure>,
) -> Result<(), String> {
    let answer = || -> io::Result<Result<(), Failure>> {
        let (channel, far_end) = Channel::pair()?;
        let child = fork::fork_into(namespaces, move |_| drop(far_end.send(&trial(), None)))?;
        let answer = channel.receive();
        fork::reap(child);
        Ok(answer?.0)
    };
    answer()
        .map_err(|error| error.to_string())?
        .map_err(|failure| failure.to_string())
}

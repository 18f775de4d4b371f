//! The sandbox's network namespace. It is made on another thread, since that takes the kernel long,
//! and since a thread that has left the host's network cannot go back.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::mpsc::{self, Receiver};

use nix::sched::{CloneFlags, setns, unshare};
use nix::sys::socket::{AddressFamily, SockFlag, SockType, socket};

use super::channel::Failure;
use super::sys;

/// A network namespace that is being made, with loopback as its only interface.
pub struct NewNetwork(Receiver<Result<OwnedFd, Failure>>);

impl NewNetwork {
    pub fn start() -> Result<NewNetwork, Failure> {
        let (made, namespace) = mpsc::sync_channel(1);
        sys::spawn_thread(move || _ = made.send(make()))
            .map_err(Failure::setup("start a thread"))?;
        Ok(NewNetwork(namespace))
    }

    /// Moves this thread into it, and with that the threads and processes that it starts later.
    pub fn enter(self) -> Result<(), Failure> {
        let namespace = self.0.recv().map_err(io::Error::other);
        let namespace = namespace.map_err(Failure::setup("make a network"))??;
        setns(namespace, CloneFlags::CLONE_NEWNET)
            .map_err(Failure::no_namespaces("enter a network"))
    }
}

fn make() -> Result<OwnedFd, Failure> {
    let (family, kind) = (AddressFamily::Inet, SockType::Datagram);
    let inside = unshare(CloneFlags::CLONE_NEWNET)
        .and_then(|()| socket(family, kind, SockFlag::SOCK_CLOEXEC, None))
        .map_err(Failure::no_namespaces("make a network"))?;
    sys::bring_loopback_up(&inside).map_err(Failure::no_namespaces("bring loopback up"))?;
    // Not through /proc, which the first thread is mounting over.
    sys::network_namespace_of(&inside).map_err(Failure::no_namespaces("open a network"))
}

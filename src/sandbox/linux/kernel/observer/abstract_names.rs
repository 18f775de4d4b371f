//! The abstract Unix sockets that the sandbox has bound on the host's network.
//!
//! Landlock's scope does not apply to a connection that the observer makes, so the observer has to
//! tell these from the sockets outside.

use std::collections::HashMap;
use std::fs;
use std::os::fd::{AsRawFd, OwnedFd};

use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use nix::sys::socket::{SockType, UnixAddr, getsockname, getsockopt, sockopt};

/// Each type of socket has names of its own. An epoll instance lists a socket until that is closed,
/// without keeping it open.
#[derive(Default)]
pub struct AbstractNames(HashMap<(i32, Vec<u8>), Epoll>);

impl AbstractNames {
    /// Takes note of the name that `socket` has just been bound to.
    pub fn add(&mut self, socket: &OwnedFd) -> nix::Result<()> {
        self.0.retain(|_, holder| is_open(holder));
        if let Some(name) = getsockname::<UnixAddr>(socket.as_raw_fd())?.as_abstract() {
            let holder = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
            holder.add(socket, EpollEvent::new(EpollFlags::empty(), 0))?;
            self.0.insert((kind(socket)? as i32, name.to_vec()), holder);
        }
        Ok(())
    }

    /// Whether `name` leads `client` to a socket of the sandbox's.
    pub fn has(&self, client: &OwnedFd, name: &[u8]) -> nix::Result<bool> {
        let key = (kind(client)? as i32, name.to_vec());
        Ok(self.0.get(&key).is_some_and(is_open))
    }
}

fn kind(socket: &OwnedFd) -> nix::Result<SockType> {
    getsockopt(socket, sockopt::SockType)
}

fn is_open(holder: &Epoll) -> bool {
    let listing = fs::read_to_string(format!("/proc/self/fdinfo/{}", holder.0.as_raw_fd()));
    listing.is_ok_and(|listing| listing.contains("tfd:"))
}

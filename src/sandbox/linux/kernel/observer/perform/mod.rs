//! Calls that the observer makes in a process's place, once it has checked them.
//!
//! A job holds a duplicate of the descriptor and a copy of the address, so the process cannot change
//! what was checked. It runs without capabilities. One that has to wait gets a thread of its own.

mod message;
mod raw;
mod sending;

use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl, open};
use nix::sys::socket::{getsockopt, sockopt};
use nix::sys::stat::{Mode, fstat};
use nix::unistd::ftruncate;

pub use self::message::{Header, Message};
use self::raw::Ticker;
pub use self::raw::bind;
pub use self::sending::Sending;
use super::address::RawAddress;
use super::request::{Caller, Reply, Request};
use crate::sandbox::linux::kernel::{capabilities, sys};

/// How often a job that waits looks whether its caller has gone or has a signal to handle.
const TICK: Duration = Duration::from_millis(20);

pub enum Job {
    Connect { socket: OwnedFd, to: Destination },
    Send(Sending),
    Truncate { path: PathBuf, length: i64 },
}

pub enum Destination {
    Address(RawAddress),
    /// A Unix socket, by a path with no symlink.
    Path(PathBuf),
}

impl Destination {
    /// Calls `call` with the bytes of a `sockaddr`, without capabilities.
    fn with<T>(&self, call: impl FnOnce(&[u8]) -> nix::Result<T>) -> nix::Result<T> {
        capabilities::without(|| match self {
            Destination::Address(address) => call(&address.0),
            Destination::Path(path) => {
                let file = open_checked(path)?;
                let family = (libc::AF_UNIX as libc::sa_family_t).to_ne_bytes();
                call(&[&family, sys::path_to(&file).as_os_str().as_bytes()].concat())
            }
        })
    }
}

impl Job {
    /// Makes the call and answers `request`, now or on another thread.
    pub fn perform(mut self, request: Request) {
        match self.attempt(&request, false) {
            Err(Errno::EINTR) => {
                let request = Arc::new(request);
                let waiting = request.clone();
                let work = move || {
                    let reply = self.wait(&waiting);
                    self.finish(&waiting, reply);
                };
                if sys::spawn_thread(work).is_err() {
                    request.answer(Reply::Fail(Errno::ENOMEM));
                }
            }
            result => self.finish(&request, reply(result)),
        }
    }

    /// Fails with `EINTR` if it has to be repeated, with `may_wait`.
    fn attempt(&mut self, request: &Request, may_wait: bool) -> nix::Result<()> {
        match self {
            Job::Connect { socket, .. } if !may_wait && is_blocking(socket)? => Err(Errno::EINTR),
            Job::Connect { socket, to } => to.with(|address| raw::connect(socket, address)),
            Job::Send(sending) => sending.attempt(request, may_wait),
            Job::Truncate { path, length } => capabilities::without(|| truncate(path, *length)),
        }
    }

    /// Waits as the caller would: until the call ends, its socket's time limit, or a signal.
    fn wait(&mut self, request: &Request) -> Reply {
        let (socket, on_timeout) = match self {
            Job::Connect {
                socket,
                to: Destination::Address(_),
            } => (&*socket, Errno::EINPROGRESS),
            Job::Connect { socket, .. } => (&*socket, Errno::EAGAIN),
            Job::Send(sending) => (&sending.socket, Errno::EAGAIN),
            Job::Truncate { .. } => return Reply::Fail(Errno::EINTR),
        };
        let deadline = send_limit(socket).and_then(|limit| Instant::now().checked_add(limit));
        let _ticker = match Ticker::start(TICK) {
            Ok(ticker) => ticker,
            Err(errno) => return Reply::Fail(errno),
        };
        loop {
            match self.attempt(request, true) {
                Err(Errno::EINTR) if request.confirm().is_ok() => {}
                result => return reply(result),
            }
            if deadline.is_some_and(|deadline| deadline <= Instant::now()) {
                return Reply::Fail(on_timeout);
            }
            if let Some(interruption) = interruption(request.caller()) {
                return interruption;
            }
        }
    }

    /// The duplicate is closed before the answer, so that the caller's `close` is the last.
    fn finish(self, request: &Request, reply: Reply) {
        let reply = match &self {
            Job::Send(sending) => sending.reply(request, reply),
            _ => reply,
        };
        drop(self);
        request.answer(reply);
    }
}

fn reply(result: nix::Result<()>) -> Reply {
    result.map_or_else(Reply::Fail, |()| Reply::Return(0))
}

/// How the call ends if its caller has a signal to handle.
fn interruption(caller: Caller) -> Option<Reply> {
    let status = caller.status();
    let set = |name| u64::from_str_radix(status.field(name)?, 16).ok();
    let open = !set("SigBlk")?;
    let (own, shared) = (set("SigPnd")? & open != 0, set("ShdPnd")? & open != 0);
    if own || (shared && status.field("Threads") == Some("1")) {
        return Some(Reply::Interrupt);
    }
    // The kernel can restart a call only in the thread that takes the signal, which may be another.
    shared.then_some(Reply::Fail(Errno::EINTR))
}

fn send_limit(socket: &OwnedFd) -> Option<Duration> {
    let limit = getsockopt(socket, sockopt::SendTimeout).ok()?;
    let limit = Duration::new(limit.tv_sec() as u64, limit.tv_usec() as u32 * 1000);
    (!limit.is_zero()).then_some(limit)
}

fn is_blocking(socket: &OwnedFd) -> nix::Result<bool> {
    Ok(fcntl(socket, FcntlArg::F_GETFL)? & libc::O_NONBLOCK == 0)
}

/// The file at a path that the profile was asked about. A symlink there is newer than the check.
fn open_checked(path: &Path) -> nix::Result<OwnedFd> {
    let file = sys::open_exact(path)?;
    match fstat(&file)?.st_mode & libc::S_IFMT {
        libc::S_IFLNK => Err(Errno::ELOOP),
        _ => Ok(file),
    }
}

fn truncate(path: &Path, length: i64) -> nix::Result<()> {
    let file = open_checked(path)?;
    match fstat(&file)?.st_mode & libc::S_IFMT {
        libc::S_IFREG => {
            // A lease that the sandbox holds must not make the observer wait.
            let flags = OFlag::O_WRONLY | OFlag::O_NONBLOCK | OFlag::O_CLOEXEC;
            ftruncate(open(&sys::path_to(&file), flags, Mode::empty())?, length)
        }
        libc::S_IFDIR => Err(Errno::EISDIR),
        _ => Err(Errno::EINVAL),
    }
}

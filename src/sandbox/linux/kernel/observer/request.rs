//! A system call that waits for its answer, and the process that made it.

#![allow(unsafe_code)]

use std::borrow::Cow;
use std::ffi::{OsString, c_int, c_long};
use std::io::{IoSlice, IoSliceMut};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, mem};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::uio::{RemoteIoVec, process_vm_readv, process_vm_writev};
use nix::unistd::Pid;

use crate::sandbox::linux::kernel::calls::{Argument, LastLink, Name};
use crate::sandbox::linux::kernel::sys;

/// Most paths are shorter, and copying less is faster.
const PATH_CHUNK: usize = 256;

pub enum Reply {
    /// The kernel carries the call out, under Landlock.
    Proceed,
    Return(i64),
    Fail(Errno),
    /// The caller handles its pending signal. Then the call is made again or fails with `EINTR`.
    Interrupt,
}

pub struct NotifyListener(Arc<OwnedFd>);

impl NotifyListener {
    pub fn new(fd: OwnedFd) -> NotifyListener {
        const SYNC_WAKE_UP: libc::c_ulong = 1;
        // Caller and observer then take turns on one CPU. Before Linux 6.6 it is only slower.
        // SAFETY: the argument is passed by value.
        unsafe {
            libc::ioctl(
                fd.as_raw_fd(),
                libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS,
                SYNC_WAKE_UP,
            )
        };
        NotifyListener(Arc::new(fd))
    }

    /// Waits for a call. `None` once no process is left.
    pub fn receive(&self) -> Option<Request> {
        loop {
            // SAFETY: all zeroes is a `seccomp_notif`, which is what the call fills in.
            unsafe {
                let mut notification: libc::seccomp_notif = mem::zeroed();
                let request = libc::SECCOMP_IOCTL_NOTIF_RECV;
                if libc::ioctl(self.0.as_raw_fd(), request, &mut notification) == 0 {
                    return Some(Request(notification, self.0.clone()));
                }
            }
            // Either a signal took the caller away, or the filter has lost its last user.
            let mut hung_up = [PollFd::new(self.0.as_fd(), PollFlags::empty())];
            if poll(&mut hung_up, PollTimeout::ZERO) == Ok(1) {
                return None;
            }
        }
    }
}

/// A call, and the listener on which it came.
pub struct Request(libc::seccomp_notif, Arc<OwnedFd>);

impl Request {
    /// False if the caller has gone. What was read by its process ID may then be another process's.
    pub fn answer(&self, answer: Reply) -> bool {
        const ERESTARTSYS: c_int = 512;
        let (val, error, flags) = match answer {
            Reply::Proceed => (0, 0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
            Reply::Return(value) => (value, 0, 0),
            Reply::Fail(errno) => (0, -(errno as i32), 0),
            Reply::Interrupt => (0, -ERESTARTSYS, 0),
        };
        let response = libc::seccomp_notif_resp {
            id: self.0.id,
            val,
            error,
            flags,
        };
        // SAFETY: the call reads a `seccomp_notif_resp`.
        unsafe {
            libc::ioctl(
                self.1.as_raw_fd(),
                libc::SECCOMP_IOCTL_NOTIF_SEND,
                &response,
            ) == 0
        }
    }

    /// Succeeds while the caller waits, which shows that its process ID has not been reused.
    pub fn confirm(&self) -> nix::Result<()> {
        let request = libc::SECCOMP_IOCTL_NOTIF_ID_VALID;
        // SAFETY: the call reads a `u64`.
        Errno::result(unsafe { libc::ioctl(self.1.as_raw_fd(), request, &self.0.id) }).map(drop)
    }

    /// A duplicate of one of the caller's descriptors.
    pub fn borrow(&self, fd: c_int) -> nix::Result<OwnedFd> {
        let caller = self.caller();
        // Only a process's first thread can be named, and finding that one takes longer.
        let borrowed = sys::borrow_descriptor(caller.0, fd)
            .or_else(|_| sys::borrow_descriptor(caller.process().0, fd))?;
        self.confirm().map(|()| borrowed)
    }

    pub fn number(&self) -> c_long {
        self.0.data.nr.into()
    }

    pub fn caller(&self) -> Caller {
        Caller(Pid::from_raw(self.0.pid.cast_signed()))
    }

    pub fn address(&self, argument: Argument) -> usize {
        self.0.data.args[argument] as usize
    }

    pub fn int(&self, argument: Argument) -> c_int {
        self.0.data.args[argument] as c_int
    }
}

/// A [`Name`] as one call gave it.
pub struct Lookup {
    pub directory: c_int,
    pub path: PathBuf,
    pub follow: bool,
}

impl Lookup {
    pub fn read(request: &Request, name: Name) -> nix::Result<Lookup> {
        let path = match name.path.map(|path| request.address(path)) {
            None | Some(0) => PathBuf::new(),
            Some(address) => request.caller().read_path(address)?,
        };
        let has = |flags, flag| request.int(flags) & flag != 0;
        let bytes = path.as_os_str().as_bytes();
        let follow = match name.last_link {
            LastLink::Entry => false,
            _ if bytes.ends_with(b"/") || bytes.ends_with(b"/.") => true,
            LastLink::Followed => true,
            LastLink::Kept => false,
            LastLink::Unless(flags) => !has(flags, libc::AT_SYMLINK_NOFOLLOW),
            LastLink::If(flags) => has(flags, libc::AT_SYMLINK_FOLLOW),
        };
        let directory = name.directory.map_or(libc::AT_FDCWD, |fd| request.int(fd));
        Ok(Lookup {
            directory,
            path,
            follow,
        })
    }
}

/// The text of `/proc/PID/status`.
pub struct Status(String);

impl Status {
    pub fn field(&self, name: &str) -> Option<&str> {
        let mut lines = self.0.lines();
        lines.find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim()))
    }
}

/// The link in a thread's directory in `/proc` for a descriptor, or for `AT_FDCWD`.
pub fn link_name(fd: c_int) -> Cow<'static, str> {
    match fd {
        libc::AT_FDCWD => "cwd".into(),
        _ => format!("fd/{fd}").into(),
    }
}

/// A thread in the sandbox.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Caller(pub Pid);

impl Caller {
    /// An entry of its directory in `/proc`.
    pub fn entry(self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.0).into()
    }

    /// Calls `examine` with the link in `/proc` for a descriptor, or for `AT_FDCWD`.
    pub fn with_link<T>(
        self,
        fd: c_int,
        examine: impl Fn(&Path) -> nix::Result<T>,
    ) -> nix::Result<T> {
        match examine(&self.entry(&link_name(fd))) {
            // A process that has made itself undumpable shows its descriptors only to root.
            Err(Errno::EACCES) if fd != libc::AT_FDCWD => {
                let copy = sys::borrow_descriptor(self.process().0, fd)?;
                examine(&sys::path_to(&copy))
            }
            other => other,
        }
    }

    /// The first thread of its process.
    pub fn process(self) -> Caller {
        let leader = self.status().field("Tgid").and_then(|id| id.parse().ok());
        leader.map_or(self, |pid| Caller(Pid::from_raw(pid)))
    }

    pub fn status(self) -> Status {
        let status = fs::read(self.entry("status")).unwrap_or_default();
        Status(String::from_utf8_lossy(&status).into_owned())
    }

    pub fn name(self) -> String {
        let name = fs::read(self.entry("comm")).unwrap_or_default();
        String::from_utf8_lossy(name.trim_ascii_end()).into_owned()
    }

    pub fn read(self, base: usize, bytes: &mut [u8]) -> nix::Result<()> {
        let len = bytes.len();
        match process_vm_readv(
            self.0,
            &mut [IoSliceMut::new(bytes)],
            &[RemoteIoVec { base, len }],
        )? {
            read if read == len => Ok(()),
            _ => Err(Errno::EFAULT),
        }
    }

    pub fn write(self, base: usize, bytes: &[u8]) -> nix::Result<()> {
        let len = bytes.len();
        process_vm_writev(self.0, &[IoSlice::new(bytes)], &[RemoteIoVec { base, len }]).map(drop)
    }

    pub fn read_array<const N: usize>(self, address: usize) -> nix::Result<[u8; N]> {
        let mut bytes = [0; N];
        self.read(address, &mut bytes).map(|()| bytes)
    }

    pub fn read_path(self, address: usize) -> nix::Result<PathBuf> {
        let mut path = Vec::new();
        while path.len() < libc::PATH_MAX as usize {
            // A read that ran on into an unmapped page could fail as a whole.
            let (next, mut chunk) = (address.wrapping_add(path.len()), [0; PATH_CHUNK]);
            let chunk = &mut chunk[..PATH_CHUNK.min(4096 - next % 4096)];
            self.read(next, chunk)?;
            let end = memchr::memchr(0, chunk);
            path.extend(&chunk[..end.unwrap_or(chunk.len())]);
            if end.is_some() {
                return Ok(OsString::from_vec(path).into());
            }
        }
        Err(Errno::ENAMETOOLONG)
    }
}

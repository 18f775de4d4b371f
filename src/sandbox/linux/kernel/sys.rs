//! The system calls that nix does not wrap. Those that rustix lacks too are `unsafe`.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_uint, c_void};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::{io, mem, ptr};

use nix::Result;
use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, openat2};
use nix::sys::stat::Mode;
use nix::unistd::Pid;
use rustix::fs::{AtFlags, CWD, StatxAttributes, StatxFlags, getxattr, statx};
use rustix::mount::{MoveMountFlags, OpenTreeFlags, move_mount, open_tree};
use rustix::process::{PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

fn to_errno(error: rustix::io::Errno) -> Errno {
    Errno::from_raw(error.raw_os_error())
}

/// The Landlock ABI version, or 0.
pub fn landlock_abi() -> u32 {
    const VERSION: c_uint = 1;
    // SAFETY: with this flag the call reads no memory.
    let abi =
        unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0_usize, 0_usize, VERSION) };
    abi.try_into().unwrap_or(0)
}

pub fn open_root() -> Result<OwnedFd> {
    nix::fcntl::open("/", OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty())
}

/// A handle on what is at `path`, which may be a symlink. Fails if a directory on the way is one.
pub fn open_exact(path: &Path) -> Result<OwnedFd> {
    let how = OpenHow::new()
        .flags(OFlag::O_PATH | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC)
        .resolve(ResolveFlag::RESOLVE_NO_SYMLINKS);
    openat2(AT_FDCWD, path, how)
}

/// A path that leads to this open file, whatever happens to its name.
pub fn path_to(file: &OwnedFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

pub fn is_mount_point(file: &OwnedFd) -> Result<bool> {
    let found = statx(file, c"", AtFlags::EMPTY_PATH, StatxFlags::empty()).map_err(to_errno)?;
    Ok(found.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
}

/// A copy of the mounts at and below `path`, not yet attached. A symlink is not followed.
pub fn clone_mounts(path: &Path) -> Result<OwnedFd> {
    clone_mounts_at(CWD, path)
}

pub fn clone_mounts_at(directory: impl AsFd, path: &Path) -> Result<OwnedFd> {
    let lookup = OpenTreeFlags::AT_RECURSIVE
        | OpenTreeFlags::AT_SYMLINK_NOFOLLOW
        | OpenTreeFlags::AT_EMPTY_PATH;
    let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC | lookup;
    open_tree(directory, path, flags).map_err(to_errno)
}

pub fn make_read_only(mounts: &OwnedFd) -> Result<()> {
    let attributes = libc::mount_attr {
        attr_set: libc::MOUNT_ATTR_RDONLY,
        attr_clr: 0,
        propagation: 0,
        userns_fd: 0,
    };
    let (fd, flags) = (mounts.as_raw_fd(), libc::AT_EMPTY_PATH | libc::AT_RECURSIVE);
    let (empty, size) = (c"".as_ptr(), size_of_val(&attributes));
    // SAFETY: both pointers are valid for the call.
    let result =
        unsafe { libc::syscall(libc::SYS_mount_setattr, fd, empty, flags, &attributes, size) };
    Errno::result(result).map(drop)
}

/// Attaches what [`clone_mounts`] made. A symlink at `path` is covered, not followed.
pub fn attach_mounts(mounts: &OwnedFd, path: &Path) -> Result<()> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH;
    move_mount(mounts, c"", CWD, path, flags).map_err(to_errno)
}

/// Like [`attach_mounts`], on a handle from [`open_exact`].
pub fn attach_mounts_on(mounts: &OwnedFd, target: &OwnedFd) -> Result<()> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    move_mount(mounts, c"", target, c"", flags).map_err(to_errno)
}

/// `kill` with any signal's number. nix has no real-time signals.
pub fn send_signal(target: Pid, signal: c_int) -> Result<()> {
    // SAFETY: touches no memory.
    Errno::result(unsafe { libc::kill(target.as_raw(), signal) }).map(drop)
}

pub fn signal_thread(process: Pid, thread: Pid, signal: c_int) -> Result<()> {
    // SAFETY: touches no memory.
    let result =
        unsafe { libc::syscall(libc::SYS_tgkill, process.as_raw(), thread.as_raw(), signal) };
    Errno::result(result).map(drop)
}

/// Fails if the file is open elsewhere. Until `file` is closed, whoever opens it waits.
pub fn take_write_lease(file: &OwnedFd) -> Result<()> {
    // SAFETY: touches no memory.
    let result = unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, libc::F_WRLCK) };
    Errno::result(result).map(drop)
}

pub fn network_namespace_of(socket: &OwnedFd) -> Result<OwnedFd> {
    // SAFETY: the call takes no argument, and returns a new descriptor.
    unsafe {
        let namespace = libc::ioctl(socket.as_raw_fd(), libc::SIOCGSKNS as _);
        Errno::result(namespace).map(|fd| OwnedFd::from_raw_fd(fd))
    }
}

/// In the network namespace of `socket`.
pub fn bring_loopback_up(socket: &OwnedFd) -> Result<()> {
    // SAFETY: all zeroes is an `ifreq`, and the call reads one.
    let result = unsafe {
        let mut request: libc::ifreq = mem::zeroed();
        request.ifr_name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
        request.ifr_ifru.ifru_flags = libc::IFF_UP as _;
        libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request)
    };
    Errno::result(result).map(drop)
}

/// Closes every descriptor but the standard streams and `kept`.
///
/// # Safety
///
/// Whatever owns the others is never used or dropped again.
pub unsafe fn close_all_but(kept: &mut [RawFd]) -> Result<()> {
    kept.sort_unstable();
    let mut first = 3;
    for next in kept
        .iter()
        .map(|fd| fd.cast_unsigned())
        .chain([c_uint::MAX])
    {
        if first < next {
            // SAFETY: see above.
            Errno::result(unsafe { libc::syscall(libc::SYS_close_range, first, next - 1, 0) })?;
        }
        first = first.max(next.saturating_add(1));
    }
    Ok(())
}

/// A duplicate of another process's descriptor.
pub fn borrow_descriptor(process: Pid, fd: RawFd) -> Result<OwnedFd> {
    // The number is the sandbox's choice, and rustix asserts that it is not negative.
    if fd < 0 {
        return Err(Errno::EBADF);
    }
    let process = rustix::process::Pid::from_raw(process.as_raw()).ok_or(Errno::EINVAL)?;
    pidfd_open(process, PidfdFlags::empty())
        .and_then(|process| pidfd_getfd(process, fd, PidfdGetfdFlags::empty()))
        .map_err(to_errno)
}

/// The kernel's name for the protocol of the socket behind a `/proc` link, such as `TCPv6`.
pub fn socket_protocol(link: &Path) -> Result<Vec<u8>> {
    let mut name = [0; 32];
    let length = getxattr(link, c"system.sockprotoname", &mut name).map_err(to_errno)?;
    Ok(name[..length].to_vec())
}

/// A child that has stopped or ended, with its wait status. nix fails on real-time signals.
pub fn wait_for_child(flags: c_int) -> Result<Option<(Pid, c_int)>> {
    let mut status = 0;
    // SAFETY: `status` is valid for writing.
    let pid = Errno::result(unsafe { libc::waitpid(-1, &mut status, flags | libc::__WALL) })?;
    Ok((pid > 0).then_some((Pid::from_raw(pid), status)))
}

/// Standard input, output and error, without the locks that `std` puts around them.
pub fn standard_streams() -> [BorrowedFd<'static>; 3] {
    // SAFETY: a Rust program's standard streams are always open.
    [0, 1, 2].map(|fd| unsafe { BorrowedFd::borrow_raw(fd) })
}

/// Starts a detached thread. `std::thread` takes a global lock, which a forked process may find
/// held by a thread that it did not inherit.
pub fn spawn_thread<F: FnOnce() + Send + 'static>(work: F) -> io::Result<()> {
    extern "C" fn start<F: FnOnce()>(work: *mut c_void) -> *mut c_void {
        // SAFETY: this is the box made below, handed to this thread alone.
        let work = unsafe { Box::from_raw(work.cast::<F>()) };
        if catch_unwind(AssertUnwindSafe(work)).is_err() {
            // Without this thread, the calls that it was to answer would wait forever.
            super::fork::exit();
        }
        ptr::null_mut()
    }
    let work = Box::into_raw(Box::new(work));
    // SAFETY: `start` takes the box if the thread is made; otherwise it is still ours.
    unsafe {
        let mut thread = mem::zeroed();
        match libc::pthread_create(&mut thread, ptr::null(), start::<F>, work.cast()) {
            0 => libc::pthread_detach(thread),
            errno => {
                drop(Box::from_raw(work));
                return Err(io::Error::from_raw_os_error(errno));
            }
        };
    }
    Ok(())
}

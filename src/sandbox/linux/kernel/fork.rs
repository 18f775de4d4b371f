//! Forking the sandbox's first process into new namespaces, and reaping it afterwards.

#![allow(unsafe_code)]

use std::io::{self, Read, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Mutex, PoisonError};

use nix::errno::Errno;
use nix::sched::{CloneFlags, unshare};
use nix::sys::signal::{SigSet, SigmaskHow};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{ForkResult, Pid};

/// Children that were still running, or being torn down, when their run returned.
static UNREAPED: Mutex<Vec<Pid>> = Mutex::new(Vec::new());

/// Runs `child` in a new process with every signal blocked. It is given the mask from before.
///
/// `child` may allocate, but must take no lock that another thread could hold.
pub fn fork_into(namespaces: CloneFlags, child: impl FnOnce(SigSet)) -> io::Result<Pid> {
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    let forked = if is_only_thread() {
        clone(namespaces).map_err(io::Error::from)
    } else {
        fork_then_clone(namespaces)
    };
    let Some(forked) = forked.transpose() else {
        let _ = catch_unwind(AssertUnwindSafe(|| child(mask)));
        exit();
    };
    mask.thread_set_mask()?;
    forked
}

/// Waits for `child` to be gone.
pub fn reap(child: Pid) {
    while waitpid(child, None) == Err(Errno::EINTR) {}
}

/// Leaves `child` to a later run: tearing namespaces down takes longer than a short command.
pub fn reap_later(child: Pid) {
    let mut unreaped = UNREAPED.lock().unwrap_or_else(PoisonError::into_inner);
    unreaped.retain(|&pid| waitpid(pid, Some(WaitPidFlag::WNOHANG)) == Ok(WaitStatus::StillAlive));
    unreaped.push(child);
}

/// The kernel accepts this request, which changes nothing, only from a process with one thread.
fn is_only_thread() -> bool {
    unshare(CloneFlags::CLONE_VM).is_ok()
}

/// `None` in the child. The caller is its process's only thread.
fn clone(flags: CloneFlags) -> nix::Result<Option<Pid>> {
    let flags = (flags.bits() | libc::SIGCHLD) as libc::c_ulong;
    // SAFETY: without a stack this is `fork`, and with one thread no lock is held.
    let pid = unsafe { libc::syscall(libc::SYS_clone, flags, 0_usize, 0_usize, 0_usize, 0_usize) };
    Ok((Errno::result(pid)? > 0).then(|| Pid::from_raw(pid as libc::pid_t)))
}

/// Only the C library's `fork` leaves the allocator usable when other threads exist, and it makes
/// no namespaces. So its child clones a sibling and exits.
fn fork_then_clone(namespaces: CloneFlags) -> io::Result<Option<Pid>> {
    let (mut reader, mut writer) = io::pipe()?;
    // SAFETY: the child makes system calls only, and its sibling takes no lock, as `fork_into` requires.
    let ForkResult::Parent { child } = (unsafe { nix::unistd::fork() })? else {
        let answer = match clone(namespaces | CloneFlags::CLONE_PARENT) {
            Ok(None) => return Ok(None),
            Ok(Some(pid)) => pid.as_raw(),
            Err(errno) => -(errno as i32),
        };
        let _ = writer.write_all(&answer.to_ne_bytes());
        exit();
    };
    drop(writer);
    let mut answer = [0; 4];
    let read = reader.read_exact(&mut answer);
    reap(child);
    match read.map(|()| i32::from_ne_bytes(answer))? {
        pid @ 1.. => Ok(Some(Pid::from_raw(pid))),
        errno => Err(io::Error::from_raw_os_error(-errno)),
    }
}

/// Ends a forked process without running the exit handlers of the program it is a copy of.
pub fn exit() -> ! {
    // SAFETY: always safe to call.
    unsafe { libc::_exit(0) }
}

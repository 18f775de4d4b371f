//! Signals, where Landlock does not keep them inside the sandbox.
//!
//! A process is inside if it descends from the observer, which adopts orphans. A process ID is
//! passed in a register, so the caller cannot change it after the check.

use std::ffi::c_int;
use std::os::fd::OwnedFd;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag};
use nix::unistd::{Pid, getpgid, getpid, isatty};

use super::request::{Reply, Request};
use super::{Checked, Rejection};
use crate::sandbox::linux::host::abi;
use crate::sandbox::linux::kernel::{capabilities, sys};
use crate::sandbox::process;

/// How often a walk up the process tree starts again because an ancestor ended.
const WALKS: usize = 16;

pub fn kill(request: &Request, abi: u32) -> Checked {
    let (target, signal) = (request.int(0), request.int(1));
    let group = match target {
        1.. => return signal_one(target),
        0 => Some(getpgid(Some(request.caller().0))?),
        -1 => None,
        _ => Some(Pid::from_raw(target.wrapping_neg())),
    };
    let targets = match group {
        // A group is made by the process that has its number.
        Some(group) if is_inside(group) && target == 0 => vec![Pid::from_raw(-group.as_raw())],
        Some(group) if is_inside(group) => return Ok(()),
        Some(group) => {
            let is_member = |&pid: &Pid| getpgid(Some(pid)) == Ok(group);
            only_inside(process::processes().filter(is_member).collect())?
        }
        None => {
            let own = request.caller().process().0;
            only_inside(process::processes().filter(|&pid| pid != own).collect())?
        }
    };
    // Before Linux 5.19, which brought this ABI, its own signal would make the caller start again.
    if abi < abi::REFER {
        request.answer(Reply::Return(0));
    }
    let send = |&target| capabilities::without(|| sys::send_signal(target, signal));
    let sent = targets.iter().map(send).reduce(Result::or);
    Err(answered(sent.unwrap_or(Err(Errno::ESRCH))))
}

pub fn signal_one(target: c_int) -> Checked {
    let target = Pid::from_raw(target);
    match target.as_raw() <= 0 || is_inside(target) {
        true => Ok(()),
        false => Err(answered(sys::send_signal(target, 0).and(Err(Errno::EPERM)))),
    }
}

/// `F_SETOWN`, which names who gets a file's SIGIO, or `F_SETFL` with `O_ASYNC`.
pub fn fcntl(request: &Request) -> Checked {
    match request.int(1) {
        libc::F_SETOWN => signal_one(request.int(2).wrapping_abs()),
        _ => {
            let flags = OFlag::from_bits_retain(request.int(2));
            set_flags(&request.borrow(request.int(0))?, flags)
        }
    }
}

/// `FIOASYNC`.
pub fn switch_asynchronous(request: &Request) -> Checked {
    let is_on = request.caller().read_array(request.address(2))? != [0; 4];
    let file = request.borrow(request.int(0))?;
    let mut flags = OFlag::from_bits_retain(nix::fcntl::fcntl(&file, FcntlArg::F_GETFL)?);
    flags.set(OFlag::O_ASYNC, is_on);
    set_flags(&file, flags)
}

/// With `O_ASYNC`, a terminal signals its foreground job, though no call named that job.
fn set_flags(file: &OwnedFd, flags: OFlag) -> Checked {
    if flags.contains(OFlag::O_ASYNC) && isatty(file) == Ok(true) {
        return Err(answered(Err(Errno::EPERM)));
    }
    let set = capabilities::without(|| nix::fcntl::fcntl(file, FcntlArg::F_SETFL(flags)));
    Err(answered(set.map(drop)))
}

fn answered(result: nix::Result<()>) -> Rejection {
    Rejection::Answered(result.map_or_else(Reply::Fail, |()| Reply::Return(0)))
}

/// Fails if there are some, and all are outside.
fn only_inside(processes: Vec<Pid>) -> Result<Vec<Pid>, Rejection> {
    let inside: Vec<_> = processes
        .iter()
        .copied()
        .filter(|&pid| is_inside(pid))
        .collect();
    match inside.is_empty() && !processes.is_empty() {
        true => Err(answered(Err(Errno::EPERM))),
        false => Ok(inside),
    }
}

fn is_inside(pid: Pid) -> bool {
    let observer = getpid();
    let walk = |_| {
        let mut ancestor = process::parent(pid).unwrap_or(Pid::from_raw(0));
        while ancestor != observer && ancestor.as_raw() != 0 {
            ancestor = process::parent(ancestor)?;
        }
        Some(ancestor == observer)
    };
    (0..WALKS).find_map(walk) == Some(true)
}

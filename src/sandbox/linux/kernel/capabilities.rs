//! This thread's capabilities.

#![allow(unsafe_code)]

use std::ffi::{c_long, c_ulong};

use nix::errno::Errno;

/// The effective, permitted and inheritable sets: first their low halves, then their high halves.
type Sets = [[u32; 3]; 2];

/// With `no_new_privs`, not even root gets a capability back by executing a program.
pub fn drop_all() -> nix::Result<()> {
    let bits = libc::SECBIT_NOROOT | libc::SECBIT_NOROOT_LOCKED;
    // SAFETY: touches no memory. It is refused only to a process that lacks CAP_SETPCAP.
    unsafe { libc::prctl(libc::PR_SET_SECUREBITS, bits as c_ulong) };
    exchange(libc::SYS_capset, Sets::default()).map(drop)
}

/// Runs `work` with no effective capability, as the command would.
pub fn without<T>(work: impl FnOnce() -> nix::Result<T>) -> nix::Result<T> {
    let held = exchange(libc::SYS_capget, Sets::default())?;
    let lowered = held.map(|[_, permitted, inheritable]| [0, permitted, inheritable]);
    if lowered == held {
        return work();
    }
    exchange(libc::SYS_capset, lowered)?;
    let result = work();
    exchange(libc::SYS_capset, held).and(result)
}

fn exchange(call: c_long, mut sets: Sets) -> nix::Result<Sets> {
    const VERSION_3: u32 = 0x2008_0522;
    let mut header = [VERSION_3, 0];
    // SAFETY: `header` and `sets` have the layout that version 3 of `capget` and `capset` uses.
    let result = unsafe { libc::syscall(call, header.as_mut_ptr(), sets.as_mut_ptr()) };
    Errno::result(result).map(|_| sets)
}

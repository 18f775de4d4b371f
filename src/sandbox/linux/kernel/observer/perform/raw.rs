//! Socket calls on addresses and control messages given as bytes, and a timer that interrupts them.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::Duration;
use std::{mem, ptr};

use nix::errno::Errno;
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};
use nix::sys::time::TimeSpec;
use nix::unistd::gettid;

use crate::sandbox::linux::kernel::observer::address::RawAddress;

pub fn connect(socket: &OwnedFd, address: &[u8]) -> nix::Result<()> {
    let (start, length) = (address.as_ptr().cast(), address.len() as _);
    // SAFETY: the call reads `length` bytes.
    Errno::result(unsafe { libc::connect(socket.as_raw_fd(), start, length) }).map(drop)
}

pub fn bind(socket: &OwnedFd, address: &RawAddress) -> nix::Result<()> {
    let (start, length) = (address.0.as_ptr().cast(), address.0.len() as _);
    // SAFETY: the call reads `length` bytes.
    Errno::result(unsafe { libc::bind(socket.as_raw_fd(), start, length) }).map(drop)
}

/// An empty `address` is none.
pub fn send(
    socket: &OwnedFd,
    address: &[u8],
    data: &[u8],
    control: &[u8],
    flags: c_int,
) -> nix::Result<usize> {
    let mut data = libc::iovec {
        iov_base: data.as_ptr().cast_mut().cast(),
        iov_len: data.len(),
    };
    // SAFETY: all zeroes is a `msghdr`. Each pointer comes with its length, and is only read.
    let sent = unsafe {
        let mut header: libc::msghdr = mem::zeroed();
        if !address.is_empty() {
            header.msg_name = address.as_ptr().cast_mut().cast();
            header.msg_namelen = address.len() as _;
        }
        (header.msg_iov, header.msg_iovlen) = (&raw mut data, 1);
        header.msg_control = control.as_ptr().cast_mut().cast();
        header.msg_controllen = control.len() as _;
        libc::sendmsg(socket.as_raw_fd(), &header, flags)
    };
    Errno::result(sent).map(isize::cast_unsigned)
}

/// Until it is dropped, keeps interrupting the calls of the thread that started it.
pub struct Ticker(libc::timer_t);

impl Ticker {
    pub fn start(interval: Duration) -> nix::Result<Ticker> {
        const SIGNAL: Signal = Signal::SIGURG;
        extern "C" fn ignore(_: c_int) {}
        let action = SigAction::new(
            SigHandler::Handler(ignore),
            SaFlags::empty(),
            SigSet::empty(),
        );
        // SAFETY: the handler does nothing. The observer's other threads block every signal.
        unsafe { sigaction(SIGNAL, &action) }?;
        SigSet::from(SIGNAL).thread_unblock()?;
        let interval = *TimeSpec::from(interval).as_ref();
        let times = libc::itimerspec {
            it_interval: interval,
            it_value: interval,
        };
        // SAFETY: all zeroes is a `sigevent`, and each pointer is valid for its call.
        unsafe {
            let (mut event, mut timer): (libc::sigevent, _) = (mem::zeroed(), ptr::null_mut());
            event.sigev_notify = libc::SIGEV_THREAD_ID;
            event.sigev_notify_thread_id = gettid().as_raw();
            event.sigev_signo = SIGNAL as c_int;
            Errno::result(libc::timer_create(
                libc::CLOCK_MONOTONIC,
                &mut event,
                &mut timer,
            ))?;
            let ticker = Ticker(timer);
            Errno::result(libc::timer_settime(timer, 0, &times, ptr::null_mut()))?;
            Ok(ticker)
        }
    }
}

impl Drop for Ticker {
    fn drop(&mut self) {
        // SAFETY: `start` made this timer, and nothing else deletes it.
        unsafe { libc::timer_delete(self.0) };
    }
}

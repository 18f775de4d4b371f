//! The bytes that the kernel has accepted for a socket and not sent. A reset discards them, and
//! closing a socket causes one if its peer sends anything more.

#![allow(unsafe_code)]

use std::os::fd::AsRawFd;
use std::time::Duration;

use tokio::net::TcpStream;

use super::drain::Drain;

const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// Waits until the queue is empty or the connection is gone. While the queue shrinks, `drain`
/// counts the connection as busy.
pub async fn flush(stream: &TcpStream, drain: Option<&Drain>) {
    let mut before = libc::c_int::MAX;
    while let queued @ 1.. = length(stream)
        && stream.peer_addr().is_ok()
    {
        let _busy = drain.filter(|_| queued < before).map(Drain::busy);
        before = queued;
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

/// Zero if it cannot be told.
#[cfg(target_os = "linux")]
fn length(stream: &TcpStream) -> libc::c_int {
    let mut queued: libc::c_int = 0;
    // SAFETY: this request writes one `int`.
    unsafe { libc::ioctl(stream.as_raw_fd(), libc::SIOCOUTQNSD as _, &raw mut queued) };
    queued
}

/// Zero if it cannot be told. It includes bytes that are sent and not acknowledged.
#[cfg(target_os = "macos")]
fn length(stream: &TcpStream) -> libc::c_int {
    let mut queued: libc::c_int = 0;
    let mut size = size_of_val(&queued) as libc::socklen_t;
    let (socket, value) = (stream.as_raw_fd(), (&raw mut queued).cast());
    // SAFETY: the kernel writes at most `size` bytes to `value`, which has that many.
    unsafe {
        libc::getsockopt(
            socket,
            libc::SOL_SOCKET,
            libc::SO_NWRITE,
            value,
            &raw mut size,
        )
    };
    queued
}

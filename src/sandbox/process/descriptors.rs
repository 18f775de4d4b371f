//! Keeping this process's descriptors from the programs that it starts.
//!
//! macOS cannot make a pipe, a socket or a terminal that is close-on-exec from the start. A program
//! that another thread starts before the flag is set would keep it open, so the child sets it.

#![allow(unsafe_code)]

use std::fs;
use std::io;
use std::os::fd::RawFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

/// Starts `command` with no descriptor but its standard streams. Use it in place of
/// [`Command::spawn`].
pub fn spawn(command: &mut Command) -> io::Result<Child> {
    let bound = descriptor_bound();
    let close_on_exec = move || {
        for fd in 3..bound {
            // SAFETY: sets a flag; a descriptor that is not open gives EBADF.
            unsafe { libc::fcntl(fd, libc::F_SETFD, libc::FD_CLOEXEC) };
        }
        Ok(())
    };
    // SAFETY: `close_on_exec` only makes system calls: it neither allocates nor locks.
    unsafe { command.pre_exec(close_on_exec) }.spawn()
}

/// Above every open descriptor, with room for those that other threads are opening.
fn descriptor_bound() -> RawFd {
    let number = |entry: fs::DirEntry| entry.file_name().to_str()?.parse::<RawFd>().ok();
    let open = fs::read_dir("/dev/fd").into_iter().flatten().flatten();
    open.filter_map(number).max().unwrap_or(1 << 16) + 256
}

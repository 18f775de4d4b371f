//! Waiting for any of several descriptors.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::Duration;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::select::{FD_SETSIZE, FdSet, select};
use nix::sys::time::{TimeVal, TimeValLike};

/// Longer waits are cut to this, which both system calls can express.
const LONGEST_WAIT: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy)]
pub enum Interest<'fd> {
    Read(BorrowedFd<'fd>),
    Write(BorrowedFd<'fd>),
}

/// Which of `interests` are ready. None are, after a signal or the timeout.
pub fn wait(interests: &[Interest], timeout: Option<Duration>) -> io::Result<Vec<bool>> {
    let timeout = timeout.unwrap_or(LONGEST_WAIT).min(LONGEST_WAIT);
    let millis = timeout.as_micros().div_ceil(1000) as u32;
    let selectable = |&(Interest::Read(fd) | Interest::Write(fd)): &Interest| {
        (fd.as_raw_fd() as usize) < FD_SETSIZE
    };
    // macOS documents that its `poll` does not support devices, and a terminal is one.
    let ready = if cfg!(target_os = "macos") && interests.iter().all(selectable) {
        by_select(interests, millis)
    } else {
        by_poll(interests, millis)
    };
    match ready {
        Err(Errno::EINTR) => Ok(vec![false; interests.len()]),
        other => Ok(other?),
    }
}

fn by_poll(interests: &[Interest], millis: u32) -> nix::Result<Vec<bool>> {
    let poll_fd = |&interest| match interest {
        Interest::Read(fd) => PollFd::new(fd, PollFlags::POLLIN),
        Interest::Write(fd) => PollFd::new(fd, PollFlags::POLLOUT),
    };
    let mut fds: Vec<_> = interests.iter().map(poll_fd).collect();
    poll(&mut fds, millis.try_into().unwrap_or(PollTimeout::MAX))?;
    Ok(fds.iter().map(|fd| fd.any().unwrap_or(true)).collect())
}

fn by_select(interests: &[Interest], millis: u32) -> nix::Result<Vec<bool>> {
    let (mut reads, mut writes) = (FdSet::new(), FdSet::new());
    for interest in interests {
        match *interest {
            Interest::Read(fd) => reads.insert(fd),
            Interest::Write(fd) => writes.insert(fd),
        }
    }
    let mut timeout = TimeVal::milliseconds(millis.into());
    select(None, &mut reads, &mut writes, None, &mut timeout)?;
    let is_ready = |interest: &Interest| match *interest {
        Interest::Read(fd) => reads.contains(fd),
        Interest::Write(fd) => writes.contains(fd),
    };
    Ok(interests.iter().map(is_ready).collect())
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsFd;

    use super::*;

    #[test]
    fn both_system_calls_give_the_same_answer() {
        let (reader, writer) = io::pipe().unwrap();
        let interests = [
            Interest::Read(reader.as_fd()),
            Interest::Write(writer.as_fd()),
        ];
        assert_eq!(by_poll(&interests, 1000), Ok(vec![false, true]));
        assert_eq!(by_select(&interests, 1000), Ok(vec![false, true]));
    }
}

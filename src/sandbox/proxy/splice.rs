//! Moving a long transfer between two sockets inside the kernel, which saves two copies.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use nix::fcntl::{FcntlArg, OFlag, SpliceFFlags, fcntl, splice};
use nix::unistd::pipe2;
use tokio::io::Interest;
use tokio::net::TcpStream;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::drain::Drain;
use super::relay::Broken;

/// How much a connection carries before it gets a pipe.
pub const THRESHOLD: usize = 4 << 20;
const CAPACITY: usize = 512 << 10;

/// Pipes count against the process's descriptors and the user's share of kernel memory.
static PIPES: Semaphore = Semaphore::const_new(16);

pub struct Pipe {
    reader: OwnedFd,
    writer: OwnedFd,
    _permit: SemaphorePermit<'static>,
}

impl Pipe {
    /// `None` if none can be spared.
    pub fn open() -> Option<Pipe> {
        let _permit = PIPES.try_acquire().ok()?;
        let (reader, writer) = pipe2(OFlag::O_CLOEXEC).ok()?;
        fcntl(&writer, FcntlArg::F_SETPIPE_SZ(CAPACITY as i32)).ok()?;
        Some(Pipe {
            reader,
            writer,
            _permit,
        })
    }

    /// Copies to the end of `from`. The pipe is emptied each time, so only a socket can block.
    pub async fn copy(
        &self,
        from: &TcpStream,
        to: &TcpStream,
        drain: Option<&Drain>,
    ) -> Result<(), Broken> {
        loop {
            let fill = || splice_some(from, &self.writer, CAPACITY);
            let filled = from.async_io(Interest::READABLE, fill).await;
            let mut held = filled.map_err(|_| Broken::Source)?;
            if held == 0 {
                return Ok(());
            }
            let _busy = drain.map(Drain::busy);
            while held > 0 {
                let empty = || splice_some(&self.reader, to, held);
                let moved = to.async_io(Interest::WRITABLE, empty).await;
                held -= moved.map_err(Broken::Destination)?;
            }
        }
    }
}

fn splice_some(from: impl AsFd, to: impl AsFd, most: usize) -> io::Result<usize> {
    let flags = SpliceFFlags::SPLICE_F_NONBLOCK;
    Ok(splice(from, None, to, None, most, flags)?)
}

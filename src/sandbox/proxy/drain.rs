//! Passing on what clients sent, once the command has ended.
//!
//! A command's last writes succeed as soon as they are in a socket's buffer, and the buffers on the
//! way hold megabytes. The proxy has to outlive the command until they are empty.

use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout};

/// The longest wait for a slow server.
pub const DRAIN_LIMIT: Duration = Duration::from_secs(30);
/// The longest wait for connections that have nothing to send, such as a daemon's.
pub const IDLE_LIMIT: Duration = Duration::from_secs(1);
/// A host that has not answered by now is not waited for: its client probably gave up.
const DIAL_WAIT_LIMIT: Duration = Duration::from_secs(4);
const POLL_INTERVAL: Duration = Duration::from_millis(2);

/// Counts the connections that the end of a run waits for.
#[derive(Clone, Default)]
pub struct Drain {
    open: Count,
    busy: Count,
}

/// The number of its guards that exist.
#[derive(Clone, Default)]
struct Count(Arc<AtomicUsize>);

pub struct CountGuard(Count);

impl Count {
    fn guard(&self) -> CountGuard {
        self.0.fetch_add(1, Ordering::Relaxed);
        CountGuard(self.clone())
    }

    fn get(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }
}

impl Drop for CountGuard {
    fn drop(&mut self) {
        self.0.0.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Drain {
    /// Held while a client may send more.
    pub fn open(&self) -> CountGuard {
        self.open.guard()
    }

    /// Held while a client's bytes wait for its server.
    pub fn busy(&self) -> CountGuard {
        self.busy.guard()
    }

    /// Awaits a connection for a client that may have sent its bytes already.
    pub async fn while_dialing<T>(&self, dial: impl Future<Output = T>) -> T {
        let (mut dial, busy) = (pin!(dial), self.busy());
        match timeout(DIAL_WAIT_LIMIT, &mut dial).await {
            Ok(dialed) => dialed,
            Err(_) => {
                drop(busy);
                dial.await
            }
        }
    }

    /// Waits until nothing is left to send. Returns how many connections `limit` cut short.
    pub async fn wait(&self, limit: Duration) -> usize {
        // Lets in a client that is still in the listener's backlog.
        tokio::task::yield_now().await;
        let started = Instant::now();
        let mut last_busy = started;
        while self.open.get() + self.busy.get() > 0 && started.elapsed() < limit {
            if self.busy.get() > 0 {
                last_busy = Instant::now();
            } else if last_busy.elapsed() >= IDLE_LIMIT {
                break;
            }
            sleep(POLL_INTERVAL).await;
        }
        self.busy.get()
    }
}

/// A connection to a server, which counts as busy while a write to it has to wait.
pub struct Watched {
    stream: TcpStream,
    drain: Drain,
    busy: Option<CountGuard>,
}

impl Watched {
    pub fn new(stream: TcpStream, drain: &Drain) -> Watched {
        Watched {
            stream,
            drain: drain.clone(),
            busy: None,
        }
    }

    fn note<T>(&mut self, written: Poll<T>) -> Poll<T> {
        self.busy = written.is_pending().then(|| self.drain.busy());
        written
    }
}

impl AsyncRead for Watched {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl AsyncWrite for Watched {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[io::IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        slices: &[io::IoSlice],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write_vectored(context, slices);
        self.note(written)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

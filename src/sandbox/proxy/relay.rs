//! Copying bytes between connections, and passing the end of the input on as a half-close.
//!
//! The proxy uses [`relay`], which is fast for a few busy connections and needs little memory for
//! many. [`copy_blocking`] is for where tokio cannot run: on standard input, and in a forked process.

use std::io::{self, BufReader, ErrorKind, Read};
use std::net::{self, Shutdown};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

use super::drain::{CountGuard, Drain};
use super::send_queue;

const MAX_LARGE_BUFFERS: usize = 16;
const LARGE_BUFFER: usize = 256 << 10;
const SMALL_BUFFER: usize = 8 << 10;
const BLOCKING_BUFFER: usize = 64 << 10;

/// Which side of a copy failed.
pub enum Broken {
    Source,
    Destination(io::Error),
}

/// Limits the number of large buffers, so that clients that stop reading cannot each hold one.
pub struct BufferBudget(Arc<Semaphore>);

/// Permits a large buffer if one was left, and else a small one.
pub struct BufferPermit(Option<OwnedSemaphorePermit>);

impl Default for BufferBudget {
    fn default() -> BufferBudget {
        BufferBudget(Arc::new(Semaphore::new(MAX_LARGE_BUFFERS)))
    }
}

impl BufferBudget {
    pub fn take(&self) -> BufferPermit {
        BufferPermit(self.0.clone().try_acquire_owned().ok())
    }
}

impl BufferPermit {
    pub fn size(&self) -> usize {
        if self.0.is_some() {
            LARGE_BUFFER
        } else {
            SMALL_BUFFER
        }
    }
}

/// Copies to the end of `from`, and passes that end on.
pub fn copy_blocking(from: impl Read, mut to: &net::TcpStream) -> io::Result<()> {
    let _ = to.set_nodelay(true);
    let mut from = BufReader::with_capacity(BLOCKING_BUFFER, from);
    let copied = io::copy(&mut from, &mut to);
    let _ = to.shutdown(Shutdown::Write);
    copied.map(drop)
}

/// Joins two connections until both have finished. `early` is what the client has sent already,
/// and `open` is dropped once all that it sent has left.
pub async fn relay(
    mut client: TcpStream,
    early: &[u8],
    mut remote: TcpStream,
    buffers: &BufferBudget,
    drain: &Drain,
    open: CountGuard,
) {
    let (from_client, mut to_client) = client.split();
    let (mut from_remote, mut to_remote) = remote.split();
    // The kernel reports a reset once, so after a write has met it, a read finds a clean end.
    let was_reset = AtomicBool::new(false);
    let (sending, has_sent) = oneshot::channel::<()>();
    let up = async {
        let copied = match write(&mut to_remote, early, Some(drain)).await {
            Ok(()) => copy(&from_client, &mut to_remote, buffers, Some(drain)).await,
            broken => broken,
        };
        if let Err(Broken::Destination(error)) = copied {
            // The remote may still have sent a reply, so the other direction goes on.
            was_reset.store(
                error.kind() == ErrorKind::ConnectionReset,
                Ordering::Relaxed,
            );
        } else {
            let _ = to_remote.shutdown().await;
            send_queue::flush(to_remote.as_ref(), Some(drain)).await;
        }
        drop((open, sending));
        Ok(())
    };
    let down = async {
        match copy(&from_remote, &mut to_client, buffers, None).await {
            Ok(()) if !was_reset.load(Ordering::Relaxed) => _ = to_client.shutdown().await,
            // The client is gone, and what it sent may still be on its way. The remote's output is
            // discarded meanwhile, since a remote that cannot write may stop reading.
            Err(Broken::Destination(_)) => {
                let mut nowhere = tokio::io::sink();
                tokio::select! {
                    _ = has_sent => {}
                    _ = tokio::io::copy(&mut from_remote, &mut nowhere) => {}
                }
            }
            // The client gets a reset: after a clean end it would take a cut-off answer as whole.
            Ok(()) | Err(Broken::Source) => {
                send_queue::flush(to_client.as_ref(), None).await;
                return Err(());
            }
        }
        Ok(())
    };
    if tokio::try_join!(up, down).is_err() {
        let _ = client.set_zero_linger();
    }
}

/// Copies to the end of `from`. `drain` is told while bytes wait for `to`.
async fn copy(
    from: &ReadHalf<'_>,
    to: &mut WriteHalf<'_>,
    buffers: &BufferBudget,
    drain: Option<&Drain>,
) -> Result<(), Broken> {
    #[cfg(target_os = "linux")]
    if !copy_some(from, to, buffers, drain, super::splice::THRESHOLD).await? {
        return Ok(());
    } else if let Some(pipe) = super::splice::Pipe::open() {
        return pipe.copy(from.as_ref(), to.as_ref(), drain).await;
    }
    let copied = copy_some(from, to, buffers, drain, usize::MAX).await;
    copied.map(drop)
}

/// Copies at least `enough` bytes, or to the end, and says whether more may follow. An idle
/// connection holds no buffer.
async fn copy_some(
    from: &ReadHalf<'_>,
    to: &mut WriteHalf<'_>,
    buffers: &BufferBudget,
    drain: Option<&Drain>,
    mut enough: usize,
) -> Result<bool, Broken> {
    while enough > 0 {
        from.readable().await.map_err(|_| Broken::Source)?;
        let permit = buffers.take();
        let mut buffer = Vec::with_capacity(permit.size());
        match from.try_read_buf(&mut buffer) {
            Ok(0) => return Ok(false),
            Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(Broken::Source),
            _ => write(to, &buffer, drain).await?,
        }
        enough = enough.saturating_sub(buffer.len());
    }
    Ok(true)
}

async fn write(to: &mut WriteHalf<'_>, bytes: &[u8], drain: Option<&Drain>) -> Result<(), Broken> {
    let _busy = drain.map(Drain::busy);
    to.write_all(bytes).await.map_err(Broken::Destination)
}

//! Copying bytes between connections, and passing the end of the input on as a half-close.
//!
//! The proxy uses [`relay`], which is fast for a few busy connections and needs little memory for
//! many. [`copy_blocking`] is for where tokio cannot run: on standard input, and in a forked process.

use std::io::{self, BufReader, ErrorKind, Read};
use std::net::{self, Shutdown};
use std::sync::Arc;

use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};

const MAX_LARGE_BUFFERS: usize = 16;
const LARGE_BUFFER: usize = 256 << 10;
const SMALL_BUFFER: usize = 8 << 10;
const BLOCKING_BUFFER: usize = 64 << 10;

/// Held while a client may have sent bytes that are not passed on yet.
pub type DrainGuard = watch::Receiver<()>;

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

/// Joins two connections until both have finished or one breaks. `early` is what the client
/// has sent already.
pub async fn relay(
    mut client: TcpStream,
    early: &[u8],
    mut remote: TcpStream,
    buffers: &BufferBudget,
    sending: DrainGuard,
) {
    let (from_client, to_client) = client.split();
    let (from_remote, mut to_remote) = remote.split();
    let up = async {
        if to_remote.write_all(early).await.is_ok() {
            let _ = copy(from_client, to_remote, buffers).await;
        }
        drop(sending);
        // A remote that stopped reading may still have sent a reply, so only the other direction
        // ends the relay.
        Ok(())
    };
    let _ = tokio::try_join!(up, copy(from_remote, to_client, buffers));
}

/// Copies to the end of `from`, and passes that end on.
async fn copy(from: ReadHalf<'_>, mut to: WriteHalf<'_>, buffers: &BufferBudget) -> io::Result<()> {
    let copied = async {
        #[cfg(target_os = "linux")]
        if copy_some(&from, &mut to, buffers, super::splice::THRESHOLD).await?
            && let Some(pipe) = super::splice::Pipe::open()
        {
            return pipe.copy(from.as_ref(), to.as_ref()).await;
        }
        copy_some(&from, &mut to, buffers, usize::MAX)
            .await
            .map(drop)
    };
    copied.await.and(to.shutdown().await)
}

/// Copies at least `enough` bytes, or to the end, and says whether more may follow. An idle
/// connection holds no buffer.
async fn copy_some(
    from: &ReadHalf<'_>,
    to: &mut WriteHalf<'_>,
    buffers: &BufferBudget,
    mut enough: usize,
) -> io::Result<bool> {
    while enough > 0 {
        from.readable().await?;
        let permit = buffers.take();
        let mut buffer = Vec::with_capacity(permit.size());
        match from.try_read_buf(&mut buffer) {
            Ok(0) => return Ok(false),
            Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(error),
            _ => to.write_all(&buffer).await?,
        }
        enough = enough.saturating_sub(buffer.len());
    }
    Ok(true)
}

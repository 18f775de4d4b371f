//! Copying bytes both ways, fast for a few busy connections and in little memory for many.

use std::io::{self, ErrorKind};
use std::sync::Arc;

use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};

const WIDE_LANES: usize = 16;
const WIDE: usize = 256 << 10;
const NARROW: usize = 8 << 10;

/// Held while a client may have sent bytes that are not passed on yet.
pub type Sending = watch::Receiver<()>;

/// Rations large buffers, so that clients that stop reading cannot each pin one.
pub struct Lanes(Arc<Semaphore>);

/// The right to a buffer of some size.
pub struct Lane(Option<OwnedSemaphorePermit>);

impl Default for Lanes {
    fn default() -> Lanes {
        Lanes(Arc::new(Semaphore::new(WIDE_LANES)))
    }
}

impl Lanes {
    pub fn take(&self) -> Lane {
        Lane(self.0.clone().try_acquire_owned().ok())
    }
}

impl Lane {
    pub fn size(&self) -> usize {
        if self.0.is_some() { WIDE } else { NARROW }
    }
}

/// Joins two connections until both have finished or one breaks. `early` is what the client
/// has sent already.
pub async fn relay(
    mut client: TcpStream,
    early: &[u8],
    mut remote: TcpStream,
    lanes: &Lanes,
    sending: Sending,
) {
    let (from_client, to_client) = client.split();
    let (from_remote, mut to_remote) = remote.split();
    let up = async {
        if to_remote.write_all(early).await.is_ok() {
            let _ = copy(from_client, to_remote, lanes).await;
        }
        drop(sending);
        // A remote that stopped listening may still have said why, so only `down` ends the relay.
        Ok(())
    };
    let _ = tokio::try_join!(up, copy(from_remote, to_client, lanes));
}

/// Copies to the end of `from`, and passes that end on.
async fn copy(from: ReadHalf<'_>, mut to: WriteHalf<'_>, lanes: &Lanes) -> io::Result<()> {
    let copied = async {
        #[cfg(target_os = "linux")]
        if copy_some(&from, &mut to, lanes, super::splice::WORTHWHILE).await?
            && let Some(pipe) = super::splice::Pipe::open()
        {
            return pipe.carry(from.as_ref(), to.as_ref()).await;
        }
        copy_some(&from, &mut to, lanes, usize::MAX).await.map(drop)
    };
    copied.await.and(to.shutdown().await)
}

/// Copies at least `enough` bytes, or to the end, and says whether more may follow. An idle
/// connection holds no buffer.
async fn copy_some(
    from: &ReadHalf<'_>,
    to: &mut WriteHalf<'_>,
    lanes: &Lanes,
    mut enough: usize,
) -> io::Result<bool> {
    while enough > 0 {
        from.readable().await?;
        let lane = lanes.take();
        let mut buffer = Vec::with_capacity(lane.size());
        match from.try_read_buf(&mut buffer) {
            Ok(0) => return Ok(false),
            Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(error),
            _ => to.write_all(&buffer).await?,
        }
        enough = enough.saturating_sub(buffer.len());
    }
    Ok(true)
}

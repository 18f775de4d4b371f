//! Accepting clients, within limits.

use std::io::{self, Write};
use std::net;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::socket::{Backlog, MsgFlags, listen, recv};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Handle;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};
use tokio::time::sleep;

use super::access::HostRules;
use super::dial::{Dialer, Traffic};
use super::drain::{CountGuard, Drain};
use super::http;
use super::relay::{BufferBudget, relay};
use super::route::ActiveRoute;
use super::tls::TlsClient;
use crate::policy::host::Endpoint;

pub const MAX_CLIENTS: usize = 1024;
/// Two for each client, and room for the rest of the process. macOS starts out with 256.
const DESCRIPTORS: u64 = 2 * MAX_CLIENTS as u64 + 512;
/// Under a lower limit, this many descriptors are left to the rest of the process.
const SPARE_DESCRIPTORS: u64 = 64;
/// A failed `accept` means that descriptors or memory ran out, and only waiting helps.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

/// What all connections share.
pub struct ProxyServer {
    pub access: HostRules,
    pub dialer: Dialer,
    pub buffers: BufferBudget,
    pub clients: Arc<Semaphore>,
    pub tls: TlsClient,
    pub routes: Vec<ActiveRoute>,
    pub drain: Drain,
    /// How many clients the limit on open files leaves room for. Known once serving starts.
    capacity: OnceLock<usize>,
    /// Tells the connections that a client found no free slot.
    full: Notify,
    turned_away: AtomicUsize,
}

/// Its endpoint is allowed for this port only, and not for the HTTP proxy.
struct ForwardedPort {
    to: Endpoint,
    access: HostRules,
}

impl ProxyServer {
    pub fn new(access: HostRules, dialer: Dialer, tls: TlsClient) -> ProxyServer {
        ProxyServer {
            access,
            dialer,
            buffers: BufferBudget::default(),
            clients: Arc::new(Semaphore::new(MAX_CLIENTS)),
            tls,
            routes: Vec::new(),
            drain: Drain::default(),
            capacity: OnceLock::new(),
            full: Notify::new(),
            turned_away: AtomicUsize::new(0),
        }
    }

    /// Serves `listener` on `runtime`: as a forwarded port, or else as an HTTP proxy.
    pub fn start(
        self: Arc<Self>,
        runtime: &Handle,
        listener: net::TcpListener,
        forward_to: Option<Endpoint>,
    ) -> io::Result<()> {
        // With the default backlog, a burst of clients waits a second for retransmission.
        listen(&listener, Backlog::MAXCONN)?;
        listener.set_nonblocking(true)?;
        let (descriptors, _) = getrlimit(Resource::RLIMIT_NOFILE)?;
        self.capacity.get_or_init(|| {
            let room = descriptors.saturating_sub(SPARE_DESCRIPTORS) / 2;
            let capacity = room.clamp(1, MAX_CLIENTS as u64) as usize;
            self.clients.forget_permits(MAX_CLIENTS - capacity);
            capacity
        });
        let _context = runtime.enter();
        let forwarded = forward_to.map(|to| {
            let access = self.access.with([to.clone()]);
            Arc::new(ForwardedPort { to, access })
        });
        runtime.spawn(self.accept(TcpListener::from_std(listener)?, forwarded));
        Ok(())
    }

    /// Says how many clients found no free slot, if any did.
    pub fn overload_warning(&self) -> Option<String> {
        let count = self.turned_away.load(Ordering::Relaxed);
        let capacity = *self.capacity.get().filter(|_| count > 0)?;
        let way_out = match capacity < MAX_CLIENTS {
            true => "; a higher `ulimit -n` makes room for more",
            false => "",
        };
        Some(format!(
            "the proxy serves {capacity} connections at once, and turned away {count}{way_out}"
        ))
    }

    async fn accept(self: Arc<Self>, listener: TcpListener, forwarded: Option<Arc<ForwardedPort>>) {
        loop {
            let Ok((client, _)) = listener.accept().await else {
                self.full.notify_waiters();
                sleep(ACCEPT_PAUSE).await;
                continue;
            };
            let open = self.drain.open();
            let Some(slot) = self.take_slot().await else {
                self.turned_away.fetch_add(1, Ordering::Relaxed);
                let _ = match forwarded {
                    Some(_) => client.set_zero_linger(),
                    None => reject(client),
                };
                continue;
            };
            let _ = client.set_nodelay(true);
            let (server, forwarded) = (self.clone(), forwarded.clone());
            tokio::spawn(async move {
                let socket = client.as_raw_fd();
                let served = async {
                    match forwarded {
                        Some(forwarded) => server.forward(client, &forwarded, open).await,
                        None => http::serve(server.clone(), client, open).await,
                    }
                };
                tokio::select! {
                    () = served => {}
                    () = server.until_evicted(socket) => {}
                }
                drop(slot);
            });
        }
    }

    pub async fn accept_on_socket(self: Arc<Self>, listener: tokio::net::UnixListener) {
        loop {
            match (
                listener.accept().await,
                self.clients.clone().try_acquire_owned(),
            ) {
                (Ok((client, _)), Ok(slot)) => {
                    let served = http::serve_socket(self.clone(), client);
                    tokio::spawn(async move { (served.await, slot) });
                }
                _ => sleep(ACCEPT_PAUSE).await,
            }
        }
    }

    async fn take_slot(&self) -> Option<OwnedSemaphorePermit> {
        if self.clients.available_permits() == 0 {
            self.full.notify_waiters();
            tokio::task::yield_now().await;
        }
        self.clients.clone().try_acquire_owned().ok()
    }

    /// Returns once all slots are taken and the client at `socket` has closed its side. Only a write
    /// could tell whether it has gone or waits for an answer, so it is served while a slot is free.
    async fn until_evicted(&self, socket: RawFd) {
        loop {
            self.full.notified().await;
            let next = recv(socket, &mut [0], MsgFlags::MSG_PEEK);
            if !matches!(next, Ok(1..) | Err(Errno::EAGAIN | Errno::EINTR)) {
                return;
            }
        }
    }

    async fn forward(&self, client: TcpStream, forwarded: &ForwardedPort, open: CountGuard) {
        let dial = self
            .dialer
            .dial(&forwarded.access, &forwarded.to, Traffic::Opaque);
        // Without a protocol in common, a failure can only be recorded and the client cut off.
        if let Ok(connection) = self.drain.while_dialing(dial).await {
            let (buffers, drain) = (&self.buffers, &self.drain);
            relay(client, &[], connection.stream, buffers, drain, open).await;
        }
    }
}

/// Raises this process's limit far enough for [`MAX_CLIENTS`].
pub fn raise_open_file_limit() -> io::Result<()> {
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    if soft < DESCRIPTORS {
        setrlimit(Resource::RLIMIT_NOFILE, DESCRIPTORS.min(hard), hard)?;
    }
    Ok(())
}

fn reject(client: TcpStream) -> io::Result<()> {
    let answer = "HTTP/1.1 503 sbgen: too many connections at once\r\n\
                  Content-Length: 0\r\nConnection: close\r\n\r\n";
    client.into_std()?.write_all(answer.as_bytes())
}

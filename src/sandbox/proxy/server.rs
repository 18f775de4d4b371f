//! Accepting clients, within limits.

use std::io::{self, Write};
use std::net;
use std::sync::Arc;
use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::socket::{Backlog, listen};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, watch};
use tokio::time::{sleep, timeout};

use super::access::HostRules;
use super::dial::{Dialer, Traffic};
use super::http;
use super::relay::{BufferBudget, DrainGuard, relay};
use crate::policy::host::Endpoint;

pub const MAX_CLIENTS: usize = 1024;
/// Two for each client, and room for the rest of the process. macOS starts out with 256.
const DESCRIPTORS: u64 = 2 * MAX_CLIENTS as u64 + 512;
/// How long data from a command that has ended may take to be sent on.
const DRAIN_LIMIT: Duration = Duration::from_secs(1);
/// A failed `accept` means that descriptors or memory ran out, and only waiting helps.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

/// What all connections share.
pub struct ProxyServer {
    pub access: HostRules,
    pub dialer: Dialer,
    pub buffers: BufferBudget,
    pub clients: Arc<Semaphore>,
    sending: watch::Sender<()>,
}

/// Its endpoint is allowed for this port only, and not for the HTTP proxy.
struct ForwardedPort {
    to: Endpoint,
    access: HostRules,
}

impl ProxyServer {
    pub fn new(access: HostRules, dialer: Dialer) -> ProxyServer {
        ProxyServer {
            access,
            dialer,
            buffers: BufferBudget::default(),
            clients: Arc::new(Semaphore::new(MAX_CLIENTS)),
            sending: watch::Sender::new(()),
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
        let _context = runtime.enter();
        let route = forward_to.map(|to| {
            let access = self.access.with(to.clone());
            Arc::new(ForwardedPort { to, access })
        });
        runtime.spawn(self.accept(TcpListener::from_std(listener)?, route));
        Ok(())
    }

    /// [`ProxyServer::drain`] waits until this guard is dropped.
    pub fn sending(&self) -> DrainGuard {
        self.sending.subscribe()
    }

    /// Waits for tunnels to pass on what their clients sent before exiting.
    pub async fn drain(&self) {
        // Lets in a client that is still in the backlog.
        tokio::task::yield_now().await;
        let _ = timeout(DRAIN_LIMIT, self.sending.closed()).await;
    }

    async fn accept(self: Arc<Self>, listener: TcpListener, route: Option<Arc<ForwardedPort>>) {
        loop {
            let Ok((client, _)) = listener.accept().await else {
                sleep(ACCEPT_PAUSE).await;
                continue;
            };
            let Ok(slot) = self.clients.clone().try_acquire_owned() else {
                if route.is_none() {
                    let _ = reject(client);
                }
                continue;
            };
            let _ = client.set_nodelay(true);
            let server = self.clone();
            let route = route.clone().map(|route| (route, self.sending()));
            tokio::spawn(async move {
                match route {
                    Some((route, sending)) => server.forward(client, &route, sending).await,
                    None => http::serve(server, client).await,
                }
                drop(slot);
            });
        }
    }

    async fn forward(&self, client: TcpStream, route: &ForwardedPort, sending: DrainGuard) {
        let dial = self.dialer.dial(&route.access, &route.to, Traffic::Opaque);
        // Without a protocol in common, a failure can only be recorded and the client cut off.
        if let Ok(connection) = dial.await {
            relay(client, &[], connection.stream, &self.buffers, sending).await;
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
    let answer = format!(
        "HTTP/1.1 503 sbgen: more than {MAX_CLIENTS} connections at once\r\n\
         Content-Length: 0\r\nConnection: close\r\n\r\n"
    );
    client.into_std()?.write_all(answer.as_bytes())
}

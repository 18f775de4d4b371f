//! Network access for a sandbox that may reach only listed hosts: an HTTP and CONNECT proxy, and
//! forwarded ports, served from one thread of the launching process. TLS is never decrypted.

mod access;
mod client;
mod dial;
mod failure;
mod http;
mod origin;
mod relay;
mod server;
#[cfg(target_os = "linux")]
mod splice;
mod upstream;
mod variables;

use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use nix::sys::signal::{SigSet, Signal};
use tokio::runtime::{self, Handle};
use tokio::sync::oneshot;

pub use access::is_local;
pub use client::open_tunnel;
pub use dial::{Resolver, system_resolver};
pub use failure::{Cause, Failure, Report};
pub use relay::copy_blocking;
pub use server::raise_open_file_limit;
pub use upstream::Upstream;

use super::{Environment, Service};
use crate::policy::host::{Endpoint, Forward, Host, HostPattern};
use access::HostRules;
use dial::Dialer;
use server::ProxyServer;

/// What a proxy lets through, and how it gets there.
pub struct ProxyConfig {
    pub allow: Vec<HostPattern>,
    /// Wins over `allow` and `forwards`.
    pub deny: Vec<HostPattern>,
    pub forwards: Vec<Forward>,
    pub upstream: Upstream,
    pub resolver: Resolver,
}

/// Why a proxy did not start.
#[derive(Debug, thiserror::Error)]
pub enum ProxyError {
    #[error(
        "{variable} is not a proxy that sbgen can pass traffic to: \
         set it to http://[USER:PASSWORD@]HOST:PORT, or unset it"
    )]
    Upstream { variable: String },
    #[error("cannot forward {forward}: {cause}; choose another local port")]
    Forward { forward: Forward, cause: io::Error },
    #[error("a port cannot be forwarded to itself; use `--connect {0}`")]
    Loop(u16),
    #[error("cannot start the proxy: {0}")]
    Start(io::Error),
}

/// A running proxy. Dropping it closes its ports and connections.
pub struct Proxy {
    port: u16,
    server: Arc<ProxyServer>,
    _worker: Worker,
}

impl Proxy {
    /// Binds a free port for the proxy and the local port of each forward. A port is served
    /// once its [`Service`] is started.
    pub fn bind(config: ProxyConfig) -> Result<(Proxy, Vec<Service>), ProxyError> {
        // Forwards go first, so that the free port cannot turn out to be one of theirs.
        let forwards = config.forwards.into_iter().map(bind_forward);
        let mut listeners = forwards.collect::<Result<Vec<_>, _>>()?;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).map_err(ProxyError::Start)?;
        let port = listener.local_addr().map_err(ProxyError::Start)?.port();
        listeners.insert(0, (listener, None));

        let access = HostRules {
            allow: config.allow,
            deny: config.deny,
        };
        let dialer = Dialer::new(config.upstream, config.resolver);
        let server = Arc::new(ProxyServer::new(access, dialer));
        let worker = Worker::start(server.clone()).map_err(ProxyError::Start)?;
        let services = listeners.into_iter().map(|(listener, forward_to)| {
            let (server, runtime) = (server.clone(), worker.runtime.clone());
            let start = Box::new(move |listener| server.start(&runtime, listener, forward_to));
            Service { listener, start }
        });
        let services = services.collect();
        let proxy = Proxy {
            port,
            server,
            _worker: worker,
        };
        Ok((proxy, services))
    }

    /// The loopback port that speaks HTTP.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// Points the clients in a sandbox at this proxy. `sbgen` is the binary that ssh will start.
    pub fn set_variables(&self, env: &mut Environment, sbgen: Option<&Path>) {
        variables::set(env, self.port, &self.server.access.allow, sbgen);
    }

    /// Stops the proxy, and says what it refused or could not reach.
    pub fn finish(self) -> Report {
        let server = self.server.clone();
        drop(self);
        server.dialer.report()
    }
}

fn bind_forward(forward: Forward) -> Result<(TcpListener, Option<Endpoint>), ProxyError> {
    let Forward { local_port, to } = &forward;
    let here = [
        Host::Address(Ipv4Addr::LOCALHOST.into()),
        Host::Name("localhost".to_owned()),
    ];
    if to.port == *local_port && here.contains(&to.host) {
        return Err(ProxyError::Loop(to.port));
    }
    match TcpListener::bind((Ipv4Addr::LOCALHOST, *local_port)) {
        Ok(listener) => Ok((listener, Some(forward.to))),
        Err(cause) => Err(ProxyError::Forward { forward, cause }),
    }
}

/// The thread that drives every connection, until this is dropped.
struct Worker {
    runtime: Handle,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Worker {
    fn start(server: Arc<ProxyServer>) -> io::Result<Worker> {
        let runtime = runtime::Builder::new_current_thread()
            .enable_all()
            .max_blocking_threads(dial::MAX_LOOKUPS)
            .build()?;
        let handle = runtime.handle().clone();
        let (stop, stopped) = oneshot::channel();
        let thread = thread::Builder::new().name("proxy".into()).spawn(move || {
            // `splice` to a closed socket raises SIGPIPE, which the embedding program may not ignore.
            let _ = SigSet::from(Signal::SIGPIPE).thread_block();
            let _ = runtime.block_on(stopped);
            runtime.block_on(server.drain());
            // A name lookup cannot be cancelled, and must not delay the exit.
            runtime.shutdown_background();
        })?;
        Ok(Worker {
            runtime: handle,
            running: Some((stop, thread)),
        })
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

#[cfg(test)]
mod tests;

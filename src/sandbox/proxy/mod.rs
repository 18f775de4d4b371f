//! Network access for a sandbox that may reach only listed hosts: an HTTP and CONNECT proxy, and
//! forwarded ports, served from one thread of the launching process. A client's TLS is never decrypted.

mod access;
mod client;
mod dial;
mod drain;
mod failure;
mod http;
mod origin;
mod relay;
mod route;
mod send_queue;
mod server;
#[cfg(target_os = "linux")]
mod splice;
mod tls;
mod upstream;
mod variables;

use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use nix::sys::signal::{SigSet, Signal};
use tokio::runtime::{self, Handle};
use tokio::sync::oneshot;

pub use access::{LiveHosts, is_local};
pub use client::open_tunnel;
pub use dial::{Resolver, system_resolver};
pub use failure::{Cause, Failure, ProxyReport, host_denial};
pub use relay::copy_blocking;
pub use route::{ActiveRoute, mount};
pub use server::raise_open_file_limit;
pub use upstream::Upstream;

use super::{Environment, Exit, Service};
use crate::policy::host::{Endpoint, Forward, Host, HostPattern};
use access::HostRules;
use dial::Dialer;
use server::ProxyServer;
use tls::TlsClient;

/// What a proxy lets through, and how it gets there.
pub struct ProxyConfig {
    pub allow: Vec<HostPattern>,
    /// Wins over `allow` and `forwards`.
    pub deny: Vec<HostPattern>,
    pub forwards: Vec<Forward>,
    pub upstream: Upstream,
    pub resolver: Resolver,
    pub routes: Vec<ActiveRoute>,
    pub live: Option<Arc<dyn LiveHosts>>,
    /// The file of trusted certificates for `GET https://…`, if not the system's.
    pub certificates: Option<PathBuf>,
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
    thread: ProxyThread,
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
            allows_local: false,
        };
        let mut dialer = Dialer::new(config.upstream, config.resolver);
        dialer.live = config.live;
        let tls = TlsClient::new(config.certificates);
        let mut server = ProxyServer::new(access, dialer, tls);
        server.routes = config.routes;
        let server = Arc::new(server);
        let thread = ProxyThread::start().map_err(ProxyError::Start)?;
        let services = listeners.into_iter().map(|(listener, forward_to)| {
            let (server, runtime) = (server.clone(), thread.runtime.clone());
            let start = Box::new(move |listener| server.start(&runtime, listener, forward_to));
            Service { listener, start }
        });
        let services = services.collect();
        let proxy = Proxy {
            port,
            server,
            thread,
        };
        Ok((proxy, services))
    }

    /// Serves the routes of clients that speak plain HTTP to a Unix socket.
    pub fn serve_socket(&self, path: &Path) -> io::Result<()> {
        let _context = self.thread.runtime.enter();
        let listener = tokio::net::UnixListener::bind(path)?;
        self.thread
            .runtime
            .spawn(self.server.clone().accept_on_socket(listener));
        Ok(())
    }

    /// The loopback port that speaks HTTP.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// Points the clients in a sandbox at this proxy. `is_chosen` says whether the policy sets or
    /// passes a variable. Without `sbgen`, the binary for ssh to start, ssh has no network.
    pub fn set_variables(
        &self,
        env: &mut Environment,
        is_chosen: &dyn Fn(&str) -> bool,
        sbgen: Option<&Path>,
    ) {
        variables::set(env, self.port, &self.server.access.allow, is_chosen);
        if let Some(sbgen) = sbgen {
            variables::set_for_ssh(env, sbgen);
        }
    }

    /// Passes on what a command sent before it ended. Returns warnings about what was not served.
    pub fn drain(&self, exit: Exit) -> Vec<String> {
        let limit = match exit {
            Exit::Code(_) => drain::DRAIN_LIMIT,
            // Whoever ended the command does not want to wait for it.
            _ => drain::IDLE_LIMIT,
        };
        // Not `block_on`, which panics if the caller is in a runtime of its own.
        let (drain, (sender, result)) = (self.server.drain.clone(), mpsc::channel());
        (self.thread.runtime).spawn(async move { sender.send(drain.wait(limit).await) });
        let cut_short = result.recv().ok().filter(|count| *count > 0).map(|count| {
            format!(
                "{} s after the command ended, the proxy had not delivered all that it sent; \
                 connections cut short: {count}",
                limit.as_secs()
            )
        });
        Vec::from_iter(cut_short.into_iter().chain(self.server.overload_warning()))
    }

    /// Stops the proxy, and says what it refused or could not reach.
    pub fn finish(self) -> ProxyReport {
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
struct ProxyThread {
    runtime: Handle,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl ProxyThread {
    fn start() -> io::Result<ProxyThread> {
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
            // A name lookup cannot be cancelled, and must not delay the exit.
            runtime.shutdown_background();
        })?;
        Ok(ProxyThread {
            runtime: handle,
            running: Some((stop, thread)),
        })
    }
}

impl Drop for ProxyThread {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

#[cfg(test)]
mod tests;

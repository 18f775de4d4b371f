//! From an endpoint to a connection: the only place where the proxy connects to anything.

use std::io;
use std::net::IpAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use dns_lookup::LookupErrorKind::{NoData, NoName};
use hyper::header::HeaderValue;
use tokio::net::TcpStream;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{sleep, timeout};

use super::access::{HostRules, LiveHosts};
use super::client::request_tunnel;
use super::failure::{Cause, Failure, Failures, ProxyReport};
use super::upstream::{Hop, Upstream};
use crate::policy::host::{Endpoint, Host, fixed_addresses};

/// Lookups block a thread each; more than this many wait their turn.
pub const MAX_LOOKUPS: usize = 32;
/// For the lookup, the connection and an upstream proxy's answer together.
pub const DIAL_LIMIT: Duration = Duration::from_secs(30);
/// Behind an upstream proxy, local DNS may never answer for outside names.
const UPSTREAM_LOOKUP_LIMIT: Duration = Duration::from_secs(1);
/// The head start that an address gets before the next is tried too (RFC 8305).
const HEAD_START: Duration = Duration::from_millis(250);

/// Looks up a name, blocking. A name that does not exist has no addresses.
pub type Resolver = Arc<dyn Fn(&str) -> io::Result<Vec<IpAddr>> + Send + Sync>;

/// The system's resolver, except for the names whose meaning RFC 6761 fixes.
pub fn system_resolver(name: &str) -> io::Result<Vec<IpAddr>> {
    match fixed_addresses(name)
        .map(Ok)
        .unwrap_or_else(|| dns_lookup::lookup_host(name).map(Vec::from_iter))
    {
        Err(error) if matches!(error.kind(), NoName | NoData) => Ok(Vec::new()),
        found => Ok(found?),
    }
}

/// What a connection will carry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Traffic {
    Http,
    Opaque,
}

/// An open connection on behalf of a client.
pub struct Connection {
    pub stream: TcpStream,
    pub peer: Peer,
}

/// Who reads what is written to a [`Connection`].
pub enum Peer {
    Endpoint,
    /// An upstream proxy, with the credentials that each request needs. Only for plain HTTP.
    Proxy(Option<HeaderValue>),
}

pub struct Dialer {
    upstream: Upstream,
    resolver: Resolver,
    record: Mutex<Failures>,
    pub live: Option<Arc<dyn LiveHosts>>,
}

impl Dialer {
    pub fn new(upstream: Upstream, resolver: Resolver) -> Dialer {
        Dialer {
            upstream,
            resolver,
            record: Mutex::default(),
            live: None,
        }
    }

    /// Connects to `endpoint` if `access` permits it. A failure is recorded.
    pub async fn dial(
        &self,
        access: &HostRules,
        endpoint: &Endpoint,
        traffic: Traffic,
    ) -> Result<Connection, Failure> {
        // A name, and then the local address that it leads to, may each need an answer.
        let mut questions_left = 2;
        loop {
            let widened = self.live.as_ref().map(|live| access.with(live.allowed()));
            let connect = self.connect(widened.as_ref().unwrap_or(access), endpoint, traffic);
            let silent = || format!("no answer within {} s", DIAL_LIMIT.as_secs());
            let cause = match timeout(DIAL_LIMIT, connect).await {
                Ok(Ok(connection)) => {
                    self.live
                        .iter()
                        .for_each(|live| live.record(endpoint, true));
                    return Ok(connection);
                }
                Ok(Err(cause)) => cause,
                Err(_) => Cause::Unreachable(silent()),
            };
            let failure = Failure {
                endpoint: endpoint.clone(),
                cause,
            };
            if questions_left > 0
                && let (Some(live), Some(asked)) = (self.live.clone(), failure.allowable())
                && let Ok(true) = spawn_blocking(move || live.ask(&asked)).await
            {
                questions_left -= 1;
                continue;
            }
            if let (Some(live), Some(refused)) = (&self.live, failure.refused()) {
                live.record(&refused, false);
            }
            return Err(self.fail(endpoint, failure.cause));
        }
    }

    /// Records a failure, and hands it back for the client.
    pub fn fail(&self, endpoint: &Endpoint, cause: Cause) -> Failure {
        let endpoint = endpoint.clone();
        let failure = Failure { endpoint, cause };
        self.record
            .lock()
            .unwrap()
            .add(failure.clone(), 1, Failure::clone);
        failure
    }

    pub fn report(&self) -> ProxyReport {
        self.record.lock().unwrap().report()
    }

    async fn connect(
        &self,
        access: &HostRules,
        endpoint: &Endpoint,
        traffic: Traffic,
    ) -> Result<Connection, Cause> {
        access.admit(endpoint)?;
        let lookup = self.lookup(&endpoint.host);
        let Some(hop) = self.upstream.hop(endpoint, traffic) else {
            let found = lookup.await.map_err(unreachable)?;
            // The very addresses that were checked are used: a second lookup could differ.
            let usable = access.screen(&found, endpoint.port)?;
            let stream = race(usable, endpoint.port).await.map_err(unreachable)?;
            let peer = Peer::Endpoint;
            return Ok(Connection { stream, peer });
        };
        // The upstream proxy is given the name, so this check is as good as the local answer.
        if let Ok(Ok(found)) = timeout(UPSTREAM_LOOKUP_LIMIT, lookup).await
            && !found.is_empty()
        {
            access.screen(&found, endpoint.port)?;
        }
        let connection = self.connect_through(&hop, endpoint, traffic).await;
        connection.map_err(|error| unreachable(format_args!("upstream proxy {}: {error}", hop.at)))
    }

    async fn connect_through(
        &self,
        hop: &Hop,
        endpoint: &Endpoint,
        traffic: Traffic,
    ) -> io::Result<Connection> {
        let mut stream = race(self.lookup(&hop.at.host).await?, hop.at.port).await?;
        let peer = match traffic {
            Traffic::Http => Peer::Proxy(hop.credentials.clone()),
            Traffic::Opaque => {
                request_tunnel(&mut stream, endpoint, hop.credentials.as_ref()).await?;
                Peer::Endpoint
            }
        };
        Ok(Connection { stream, peer })
    }

    async fn lookup(&self, host: &Host) -> io::Result<Vec<IpAddr>> {
        match host {
            Host::Address(address) => Ok(vec![*address]),
            Host::Name(name) => {
                let (resolver, name) = (self.resolver.clone(), name.clone());
                spawn_blocking(move || resolver(&name)).await?
            }
        }
    }
}

pub fn unreachable(error: impl ToString) -> Cause {
    Cause::Unreachable(error.to_string())
}

/// The first of `addresses` to accept, so that one that never answers costs little time.
async fn race(addresses: Vec<IpAddr>, port: u16) -> io::Result<TcpStream> {
    let mut waiting = addresses.into_iter();
    let mut attempts = JoinSet::new();
    let mut error = io::Error::other("the name has no address");
    loop {
        if let Some(address) = waiting.next() {
            attempts.spawn(TcpStream::connect((address, port)));
        }
        tokio::select! {
            finished = attempts.join_next() => match finished.transpose()? {
                Some(Ok(stream)) => return stream.set_nodelay(true).map(|()| stream),
                Some(Err(failed)) => error = failed,
                None => return Err(error),
            },
            () = sleep(HEAD_START), if waiting.len() > 0 => {}
        }
    }
}

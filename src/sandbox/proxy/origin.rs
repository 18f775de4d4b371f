//! Passing plain HTTP requests on to a server.

use std::error::Error;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{Either, Full};
use hyper::body::{Body, Frame, Incoming, SizeHint};
use hyper::client::conn::http1::{Builder, SendRequest};
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use hyper::{Request, Response, Uri, Version};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::{Sleep, sleep, timeout};

use super::access::HostRules;
use super::dial::{DIAL_LIMIT, Peer, Traffic, unreachable};
use super::drain::Watched;
use super::failure::Failure;
use super::http::{MAX_HEAD, host_and_port};
use super::server::ProxyServer;
use crate::policy::host::Endpoint;

/// How long a client may pause in the middle of a request's body.
pub const BODY_PAUSE_LIMIT: Duration = Duration::from_secs(60);

/// Headers about one connection, which end at a proxy. hyper redoes `Transfer-Encoding` itself.
const HOP_BY_HOP: [&str; 6] = [
    "connection",
    "keep-alive",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "upgrade",
];

/// A client's own, or one that the proxy has read and checked.
pub type RequestBody = Either<Incoming, Full<Bytes>>;

/// The server that a URL names.
#[derive(Clone, PartialEq, Eq)]
pub struct OriginServer {
    pub endpoint: Endpoint,
    pub is_tls: bool,
    /// A route's upstream, which the user chose and which need not be listed.
    pub is_route: bool,
}

/// A connection that carries one client's requests to one server.
pub struct OriginConnection {
    origin: OriginServer,
    peer: Peer,
    sender: SendRequest<Upload>,
}

impl OriginConnection {
    pub async fn open(
        server: &ProxyServer,
        origin: &OriginServer,
    ) -> Result<OriginConnection, Failure> {
        let ProxyServer {
            access,
            dialer,
            drain,
            ..
        } = server;
        let OriginServer {
            endpoint,
            is_tls,
            is_route,
        } = origin;
        let own = is_route.then(|| HostRules {
            allows_local: true,
            ..access.with([endpoint.clone()])
        });
        let access = own.as_ref().unwrap_or(access);
        let traffic = if *is_tls {
            Traffic::Opaque
        } else {
            Traffic::Http
        };
        let dialed = drain
            .while_dialing(dialer.dial(access, endpoint, traffic))
            .await?;
        let stream = Watched::new(dialed.stream, drain);
        let start = async {
            match is_tls {
                true => handshake(server, server.tls.connect(&endpoint.host, stream).await?).await,
                false => handshake(server, stream).await,
            }
        };
        let sender = drain.while_dialing(timeout(DIAL_LIMIT, start)).await;
        let sender = sender.unwrap_or_else(|elapsed| Err(elapsed.into()));
        Ok(OriginConnection {
            origin: origin.clone(),
            peer: dialed.peer,
            sender: sender.map_err(|error| dialer.fail(endpoint, unreachable(error)))?,
        })
    }

    pub async fn can_serve(&mut self, origin: &OriginServer) -> bool {
        self.origin == *origin && self.sender.ready().await.is_ok()
    }

    pub async fn send(
        &mut self,
        request: Request<RequestBody>,
    ) -> hyper::Result<Response<Incoming>> {
        let (mut head, body) = request.into_parts();
        head.version = Version::HTTP_11;
        strip_hop_by_hop(&mut head.headers);
        // A server shared by many sites must see the host that was checked, and no other.
        if let Some(Ok(host)) = host_and_port(&head.uri).map(HeaderValue::from_str) {
            head.headers.insert(header::HOST, host);
        }
        match &self.peer {
            Peer::Endpoint => head.uri = origin_form(&head.uri),
            Peer::Proxy(None) => {}
            Peer::Proxy(Some(credentials)) => {
                head.headers
                    .insert(header::PROXY_AUTHORIZATION, credentials.clone());
            }
        }
        let request = Request::from_parts(head, Upload::new(body));
        let mut response = self.sender.send_request(request).await?;
        *response.version_mut() = Version::HTTP_11;
        strip_hop_by_hop(response.headers_mut());
        Ok(response)
    }
}

/// Starts speaking HTTP on `stream`.
async fn handshake(
    server: &ProxyServer,
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
) -> io::Result<SendRequest<Upload>> {
    let permit = server.buffers.take();
    let (sender, connection) = Builder::new()
        .preserve_header_case(true)
        .max_buf_size(permit.size().max(MAX_HEAD))
        .handshake(TokioIo::new(stream))
        .await
        .map_err(io::Error::other)?;
    tokio::spawn(async move {
        // An error also reaches whoever waits for the response or reads its body.
        let _ = connection.await;
        drop(permit);
    });
    Ok(sender)
}

fn origin_form(url: &Uri) -> Uri {
    url.path_and_query()
        .cloned()
        .map_or_else(Uri::default, Uri::from)
}

pub fn strip_hop_by_hop(headers: &mut HeaderMap) {
    let named: Vec<HeaderName> = (headers.get_all(header::CONNECTION).iter())
        .flat_map(|value| value.to_str().unwrap_or_default().split(','))
        .filter_map(|name| name.trim().parse().ok())
        .collect();
    // With both, the next server might see a different end of the body than this one did.
    if headers.contains_key(header::TRANSFER_ENCODING) {
        headers.remove(header::CONTENT_LENGTH);
    }
    for name in named.iter().map(HeaderName::as_str).chain(HOP_BY_HOP) {
        headers.remove(name);
    }
}

/// A request's body, which fails if the client stalls.
pub struct Upload {
    body: RequestBody,
    pause: Option<Pin<Box<Sleep>>>,
}

impl Upload {
    pub fn new(body: RequestBody) -> Upload {
        Upload { body, pause: None }
    }
}

impl Body for Upload {
    type Data = Bytes;
    type Error = Box<dyn Error + Send + Sync>;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        if let Poll::Ready(frame) = Pin::new(&mut self.body).poll_frame(context) {
            self.pause = None;
            return Poll::Ready(frame);
        }
        let pause = self
            .pause
            .get_or_insert_with(|| Box::pin(sleep(BODY_PAUSE_LIMIT)));
        ready!(pause.as_mut().poll(context));
        Poll::Ready(Some(Err("the client stalled".into())))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

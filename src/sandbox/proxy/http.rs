//! The proxy's side of HTTP: reading a client's requests, and answering those that fail.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{Either, Full};
use hyper::body::Incoming;
use hyper::ext::ReasonPhrase;
use hyper::header::{CONNECTION, CONTENT_TYPE, HeaderValue};
use hyper::http::uri::Scheme;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::upgrade::OnUpgrade;
use hyper::{Method, Request, Response, StatusCode, Uri};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpStream;
use tokio::sync::Mutex;

use super::dial::{Traffic, unreachable};
use super::drain::CountGuard;
use super::failure::Failure;
use super::origin::{OriginConnection, OriginServer, RequestBody};
use super::relay::relay;
use super::route::{self, Entrance};
use super::server::ProxyServer;
use crate::policy::host::Endpoint;
use crate::text::{printable, shell_word};

/// How long a client may take to send the head of a request, or stay idle between two.
pub const HEAD_LIMIT: Duration = Duration::from_secs(10);
pub const MAX_HEAD: usize = 32 << 10;

type ProxyResponse = Response<Either<Incoming, Full<Bytes>>>;

/// One client's connection.
struct ClientConnection {
    server: Arc<ProxyServer>,
    entrance: Entrance,
    /// The connection that served the last plain request.
    origin: Mutex<Option<OriginConnection>>,
    /// Set once a CONNECT is granted.
    tunnel: Mutex<Option<(OnUpgrade, TcpStream)>>,
}

/// Serves one client until it leaves or its tunnel closes.
pub async fn serve(server: Arc<ProxyServer>, client: TcpStream, open: CountGuard) {
    let port = client.local_addr().map_or(0, |address| address.port());
    let client_connection = ClientConnection::new(server, Entrance::Port(port));
    let service = service_fn(|request| client_connection.answer(request));
    let connection = builder().serve_connection(TokioIo::new(client), service);
    // Boxed, so that a tunnel does not carry the parser's state around. hyper has already
    // answered a malformed request, so the error needs no report.
    let _ = Box::pin(connection.with_upgrades()).await;
    client_connection.run_tunnel(open).await;
}

/// Serves one client of the routes' Unix socket.
pub async fn serve_socket(server: Arc<ProxyServer>, client: tokio::net::UnixStream) {
    let connection = ClientConnection::new(server, Entrance::Socket);
    let service = service_fn(|request| connection.answer(request));
    let _ = builder()
        .serve_connection(TokioIo::new(client), service)
        .await;
}

fn builder() -> http1::Builder {
    let mut builder = http1::Builder::new();
    builder
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_LIMIT)
        .max_header_size(MAX_HEAD)
        .max_buf_size(MAX_HEAD)
        .half_close(true)
        .preserve_header_case(true)
        .auto_date_header(false);
    builder
}

impl ClientConnection {
    fn new(server: Arc<ProxyServer>, entrance: Entrance) -> ClientConnection {
        ClientConnection {
            server,
            entrance,
            origin: Mutex::default(),
            tunnel: Mutex::default(),
        }
    }

    async fn answer(&self, request: Request<Incoming>) -> hyper::Result<ProxyResponse> {
        if route::is_routed(&self.server.routes, &request, self.entrance) {
            return match route::rewrite(&self.server.routes, request, self.entrance).await {
                Ok(request) => self.pass_on(request, true).await,
                Err((status, problem)) => Ok(error_response(status, &problem)),
            };
        }
        let Some(authority) = request
            .uri()
            .authority()
            .filter(|_| request.method() == Method::CONNECT)
        else {
            return self.pass_on(request.map(Either::Left), false).await;
        };
        Ok(match authority.as_str().parse() {
            Ok(endpoint) => self.grant_tunnel(&endpoint, request).await,
            Err(error) => error_response(
                StatusCode::BAD_REQUEST,
                &format!("cannot connect to {authority}: {error}"),
            ),
        })
    }

    async fn grant_tunnel(&self, endpoint: &Endpoint, request: Request<Incoming>) -> ProxyResponse {
        let ProxyServer { access, dialer, .. } = &*self.server;
        match dialer.dial(access, endpoint, Traffic::Opaque).await {
            Ok(connection) => {
                *self.tunnel.lock().await = Some((hyper::upgrade::on(request), connection.stream));
                Response::new(Either::Right(Full::default()))
            }
            Err(failure) => self.failed(&failure),
        }
    }

    async fn run_tunnel(self, open: CountGuard) {
        drop(self.origin);
        if let Some((upgrade, remote)) = self.tunnel.into_inner()
            && let Ok(upgraded) = upgrade.await
            && let Ok(parts) = upgraded.downcast::<TokioIo<TcpStream>>()
        {
            // Copied, so that the parser's whole buffer is freed.
            let early = parts.read_buf.to_vec();
            drop(parts.read_buf);
            let ProxyServer { buffers, drain, .. } = &*self.server;
            relay(parts.io.into_inner(), &early, remote, buffers, drain, open).await;
        }
    }

    async fn pass_on(
        &self,
        request: Request<RequestBody>,
        is_route: bool,
    ) -> hyper::Result<ProxyResponse> {
        let is_tls = request.uri().scheme() == Some(&Scheme::HTTPS);
        let to = &match url_endpoint(request.uri()) {
            Ok(endpoint) => OriginServer {
                endpoint,
                is_tls,
                is_route,
            },
            Err(problem) => return Ok(error_response(StatusCode::BAD_REQUEST, &problem)),
        };
        let mut kept = self.origin.lock().await;
        if let Some(origin) = kept.as_mut()
            && origin.can_serve(to).await
        {
            // If the server has just closed this connection, the error closes the client's too,
            // and the client decides whether to retry as it would without a proxy.
            return Ok(origin.send(request).await?.map(Either::Left));
        }
        let origin = match OriginConnection::open(&self.server, to).await {
            Ok(origin) => kept.insert(origin),
            Err(failure) => return Ok(self.failed(&failure)),
        };
        Ok(match origin.send(request).await {
            Ok(response) => response.map(Either::Left),
            Err(error) if error.is_user() => error_response(
                StatusCode::BAD_REQUEST,
                "the body of the request stalled or broke off",
            ),
            Err(error) => self.failed(&self.server.dialer.fail(&to.endpoint, unreachable(error))),
        })
    }

    fn failed(&self, failure: &Failure) -> ProxyResponse {
        let status = match failure.refused() {
            Some(_) => StatusCode::FORBIDDEN,
            None => StatusCode::BAD_GATEWAY,
        };
        let mut message = failure.to_string();
        if let (Some(_), Some(endpoint)) = (&self.server.dialer.live, failure.allowable()) {
            message += ", or now, in another terminal, with: sbgen allow ";
            message += &shell_word(&endpoint.to_string());
        }
        error_response(status, &message)
    }
}

/// Where an `http://` or `https://` URL leads.
pub fn url_endpoint(url: &Uri) -> Result<Endpoint, String> {
    let (host, default_port) = match (host_and_port(url), url.scheme_str()) {
        (Some(host), Some("http")) => (host, 80),
        (Some(host), Some("https")) => (host, 443),
        _ => return Err("this is a proxy: ask it for a whole URL, or use CONNECT".to_owned()),
    };
    let endpoint = match Some(host) == url.host() {
        true => format!("{host}:{default_port}").parse(),
        false => host.parse(),
    };
    endpoint.map_err(|error| format!("cannot connect to {host}: {error}"))
}

/// A URL's authority without its user name.
pub fn host_and_port(url: &Uri) -> Option<&str> {
    url.authority()?.as_str().rsplit('@').next()
}

/// Says `message` in the status line too: of a failed CONNECT, clients show at most that.
fn error_response(status: StatusCode, message: &str) -> ProxyResponse {
    let message = format!("sbgen: {}", printable(message));
    let mut response = Response::new(Either::Right(format!("{message}\n").into()));
    *response.status_mut() = status;
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("text/plain"));
    headers.insert(CONNECTION, HeaderValue::from_static("close"));
    if let Ok(reason) = ReasonPhrase::try_from(message) {
        response.extensions_mut().insert(reason);
    }
    response
}

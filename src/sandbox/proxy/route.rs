//! Adding a real secret to a request that carries its placeholder. The upstream is fixed, and only
//! one header is touched, so the command can neither send the secret elsewhere nor have it stored.

use std::collections::BTreeSet;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use bytes::Bytes;
use http_body_util::{BodyExt, Either, Full, Limited};
use hyper::body::Incoming;
use hyper::header::{self, HeaderName, HeaderValue};
use hyper::{Method, Request, StatusCode, Uri};
use subtle::ConstantTimeEq;

use super::http::host_and_port;
use super::origin::{RequestBody, Upload, strip_hop_by_hop};
use crate::policy::secret::{self, Route};
use crate::policy::{Glob, Scope};

const MAX_GRAPHQL_BYTES: usize = 1 << 20;
/// With these a request could be checked as one method or path, and served as another.
const OVERRIDES: [&str; 5] = [
    "x-http-method-override",
    "x-http-method",
    "x-method-override",
    "x-original-url",
    "x-rewrite-url",
];

/// A route with its secret, for one run.
pub struct ActiveRoute {
    route: Route,
    /// The host that its clients name.
    host: String,
    upstream: Uri,
    header: HeaderName,
    placeholder: String,
    value: HeaderValue,
    can_write: bool,
    repositories: BTreeSet<String>,
}

pub type Rejection = (StatusCode, String);

/// How a request arrived.
#[derive(Clone, Copy)]
pub enum Entrance {
    /// The proxy's port.
    Port(u16),
    Socket,
}

/// The start of the paths at the proxy's own port that `variable` names.
pub fn mount(variable: &str) -> String {
    format!("/{}", variable.to_lowercase())
}

impl ActiveRoute {
    /// `None` if `value` cannot stand in a header.
    pub fn new(
        secret: &secret::Secret,
        (route, upstream): &(Route, Uri),
        placeholder: &str,
        value: &str,
    ) -> Option<ActiveRoute> {
        let text = match (&route.basic_user, &route.scheme) {
            (Some(user), _) => format!("Basic {}", BASE64.encode(format!("{user}:{value}"))),
            (None, Some(scheme)) => format!("{scheme} {value}"),
            (None, None) => value.to_owned(),
        };
        let mut value = HeaderValue::try_from(text).ok()?;
        value.set_sensitive(true);
        Some(ActiveRoute {
            header: route.header.parse().ok()?,
            host: route.host(),
            route: route.clone(),
            upstream: upstream.clone(),
            placeholder: placeholder.to_owned(),
            value,
            can_write: secret.can_write,
            repositories: secret
                .repositories
                .iter()
                .map(|name| name.to_lowercase())
                .collect(),
        })
    }

    /// The path below the upstream, if `request` is addressed to this route.
    fn path_of<'a>(&self, request: &'a Request<Incoming>, entrance: Entrance) -> Option<&'a str> {
        let url = request.uri();
        match (entrance, &self.route.base_url) {
            (Entrance::Socket, _) => {
                let named = request
                    .headers()
                    .get(header::HOST)
                    .is_some_and(|host| *host == self.host);
                (named && self.route.socket.is_some()).then(|| url.path())
            }
            (Entrance::Port(port), Some(variable)) => {
                let is_own =
                    host_and_port(url).is_none_or(|host| host == format!("127.0.0.1:{port}"));
                let rest = url.path().strip_prefix(&mount(variable))?;
                (is_own && (rest.is_empty() || rest.starts_with('/'))).then_some(rest)
            }
            (Entrance::Port(_), None) => {
                let is_ours = self.route.git
                    && host_and_port(url) == Some(&self.host)
                    && self.has_placeholder(request);
                is_ours.then(|| url.path())
            }
        }
    }

    /// Other programs can reach a Mac's loopback, so the placeholder is this run's password.
    fn has_placeholder(&self, request: &Request<Incoming>) -> bool {
        request
            .headers()
            .get_all(&self.header)
            .iter()
            .filter_map(|value| value.to_str().ok())
            .any(|value| {
                let basic = value
                    .strip_prefix("Basic ")
                    .and_then(|encoded| BASE64.decode(encoded).ok());
                let mut words = basic
                    .as_deref()
                    .unwrap_or(value.as_bytes())
                    .rsplit(|byte| b" :".contains(byte));
                words
                    .next()
                    .unwrap_or_default()
                    .ct_eq(self.placeholder.as_bytes())
                    .into()
            })
    }

    fn allows(&self, method: &Method, path: &str) -> bool {
        let path = path.to_lowercase();
        let mut patterns = self
            .route
            .read
            .iter()
            .filter(|one| one.methods.iter().any(|name| name == method.as_str()));
        (self.route.read.is_empty() && self.route.write.is_empty())
            || patterns.any(|pattern| {
                let scope = if pattern.exact {
                    Scope::Literal
                } else {
                    Scope::Subpath
                };
                pattern
                    .paths
                    .iter()
                    .any(|glob| match glob.as_str().split_once("{repository}") {
                        None => glob.matches_path(&path, scope),
                        Some((before, after)) => self.repositories.iter().any(|name| {
                            Glob::new(format!("{before}{name}{after}")).matches_path(&path, scope)
                        }),
                    })
            })
    }

    fn forbidden(&self, what: &str) -> Rejection {
        let name = &self.route.secret;
        let repositories = Vec::from_iter(self.repositories.iter().map(String::as_str)).join(", ");
        let access = if self.can_write { "" } else { "reading " };
        let problem = format!(
            "{name} is not sent with {what}: it is for {access}[{repositories}]. The user can set `write` or `repositories` under [secret.{name}] in their own policy"
        );
        (StatusCode::FORBIDDEN, problem)
    }

    /// GraphQL has no other spelling of `mutation`, so a query without that word changes nothing.
    async fn checked_query(&self, body: Incoming) -> Result<Bytes, Rejection> {
        let bytes = Limited::new(Upload::new(Either::Left(body)), MAX_GRAPHQL_BYTES)
            .collect()
            .await
            .map(|body| body.to_bytes());
        let parsed = bytes
            .ok()
            .and_then(|bytes| serde_json::from_slice::<serde_json::Value>(&bytes).ok());
        let is_query = |request: &serde_json::Value| {
            request["query"]
                .as_str()
                .is_some_and(|text| !text.contains("mutation"))
        };
        // Written anew, so that the server cannot read a repeated key in another way.
        parsed
            .filter(is_query)
            .map(|request| request.to_string().into())
            .ok_or_else(|| self.forbidden("a GraphQL request that may be a mutation"))
    }
}

/// Whether `request` is for a route, whether or not it may use it.
pub fn is_routed(routes: &[ActiveRoute], request: &Request<Incoming>, entrance: Entrance) -> bool {
    matches!(entrance, Entrance::Socket)
        || routes
            .iter()
            .any(|route| route.path_of(request, entrance).is_some())
}

/// `request` as it goes to the upstream, with its whole URL.
pub async fn rewrite(
    routes: &[ActiveRoute],
    request: Request<Incoming>,
    entrance: Entrance,
) -> Result<Request<RequestBody>, Rejection> {
    let refuse = |status, problem: &str| Err((status, problem.to_owned()));
    let mut matching = routes
        .iter()
        .filter(|route| route.has_placeholder(&request))
        .filter_map(|route| Some((route, route.path_of(&request, entrance)?)));
    let Some((first, path)) = matching
        .next()
        .map(|(route, path)| (route, path.to_owned()))
    else {
        return refuse(
            StatusCode::UNAUTHORIZED,
            "no route takes this request; it needs this run's placeholder, and the route's own host",
        );
    };
    let is_graphql = first.route.graphql.as_deref() == Some(&path)
        && request.method() == Method::POST
        && request.uri().query().is_none();
    // A client may hold a key and a token for one service.
    let others = matching
        .map(|(route, _)| route)
        .filter(|route| route.upstream == first.upstream && route.allows(request.method(), &path));
    let credentials = Vec::from_iter(
        [first]
            .into_iter()
            .chain(others)
            .map(|route| (route.header.clone(), route.value.clone())),
    );
    let decoded = Vec::from_iter(percent_encoding::percent_decode_str(&path));
    if decoded
        .split(|byte| b"/\\;".contains(byte))
        .any(|name| name == b".." || name == b".")
    {
        return refuse(
            StatusCode::BAD_REQUEST,
            "a route takes no path with `..` or `.` in it",
        );
    } else if !["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"]
        .contains(&request.method().as_str())
    {
        return refuse(
            StatusCode::METHOD_NOT_ALLOWED,
            "a route does not take this method, which may echo the secret",
        );
    } else if request.headers().contains_key(header::UPGRADE) {
        return refuse(
            StatusCode::UPGRADE_REQUIRED,
            "a route carries no WebSocket; use HTTP",
        );
    } else if !is_graphql && !first.allows(request.method(), &path) {
        return Err(first.forbidden(&format!("{} {path}", request.method())));
    }

    let (mut head, body) = request.into_parts();
    let query = String::from_iter(head.uri.query().map(|query| format!("?{query}")));
    let url = format!(
        "{}{path}{query}",
        first.upstream.to_string().trim_end_matches('/')
    )
    .parse();
    head.uri = url.map_err(|_| (StatusCode::BAD_REQUEST, "the URL is too long".to_owned()))?;
    // Now, or `Connection` could name the headers that are set below, and have them removed.
    strip_hop_by_hop(&mut head.headers);
    for name in OVERRIDES {
        head.headers.remove(name);
    }
    for (name, value) in credentials {
        head.headers.insert(name, value);
    }
    if !is_graphql || first.can_write {
        return Ok(Request::from_parts(head, Either::Left(body)));
    }
    for name in [
        header::CONTENT_LENGTH,
        header::TRANSFER_ENCODING,
        header::CONTENT_ENCODING,
    ] {
        head.headers.remove(name);
    }
    head.headers.insert(
        header::CONTENT_TYPE,
        HeaderValue::from_static("application/json"),
    );
    Ok(Request::from_parts(
        head,
        Either::Right(Full::new(first.checked_query(body).await?)),
    ))
}

//! The proxy on real sockets. Every server is the test's own, on loopback, and no name is given
//! to the system's resolver.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::os::fd::AsRawFd;
use std::sync::mpsc::{self, Receiver};

use super::*;

mod endings;
mod limits;

const OK: &str = "HTTP/1.1 200 OK\r\nContent-Length: 5\r\nKeep-Alive: timeout=5\r\n\r\nhello";

fn resolver(name: &str) -> io::Result<Vec<std::net::IpAddr>> {
    match name {
        "gone.test" => Ok(Vec::new()),
        "offline.test" => Err(io::Error::other("no name server answers")),
        _ => Ok(vec![Ipv4Addr::LOCALHOST.into()]),
    }
}

fn config(allow: &str) -> ProxyConfig {
    ProxyConfig {
        live: None,
        routes: Vec::new(),
        allow: allow.split(' ').map(|text| text.parse().unwrap()).collect(),
        deny: Vec::new(),
        forwards: Vec::new(),
        upstream: Upstream::default(),
        resolver: Arc::new(resolver),
        certificates: None,
    }
}

/// The proxy, and the port of each of its services.
fn start(config: ProxyConfig) -> (Proxy, Vec<u16>) {
    let (proxy, services) = Proxy::bind(config).unwrap();
    let ports = services.into_iter().map(|Service { listener, start }| {
        let port = listener.local_addr().unwrap().port();
        start(listener).unwrap();
        port
    });
    (proxy, ports.collect())
}

fn serve(handle: impl Fn(TcpStream) + Send + Clone + 'static) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        for stream in listener.incoming() {
            let handle = handle.clone();
            thread::spawn(move || handle(stream.unwrap()));
        }
    });
    port
}

fn echo_server() -> u16 {
    serve(|stream| drop(io::copy(&mut &stream, &mut &stream)))
}

/// A socket whose own port refuses connections, and which keeps other tests from taking that port.
///
/// It is connected, because macOS does not answer at all for a socket that is only bound.
fn hold_a_closed_port() -> TcpStream {
    use nix::sys::socket::{self, AddressFamily, SockFlag, SockType, SockaddrIn};

    let loopback = |port| SockaddrIn::new(127, 0, 0, 1, port);
    let held = socket::socket(
        AddressFamily::Inet,
        SockType::Stream,
        SockFlag::empty(),
        None,
    )
    .unwrap();
    // A port that `connect` chose could be chosen again, for the connection that is to be refused.
    socket::bind(held.as_raw_fd(), &loopback(0)).unwrap();
    socket::connect(held.as_raw_fd(), &loopback(echo_server())).unwrap();
    held.into()
}

/// Gives `answer` to every request, and reports the head of each.
fn http_server(answer: &'static str) -> (u16, Receiver<String>) {
    let (sender, heads) = mpsc::channel();
    let port = serve(move |stream| {
        let mut head = String::new();
        for line in BufReader::new(&stream).lines().map_while(Result::ok) {
            head += &format!("{line}\n");
            if line.is_empty() {
                let _ = sender.send(std::mem::take(&mut head));
                let _ = (&stream).write_all(answer.as_bytes());
            }
        }
    });
    (port, heads)
}

/// Sends `request` and the end of input, and returns all that comes back.
fn ask(port: u16, request: &str) -> String {
    let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).unwrap();
    let mut answer = Vec::new();
    thread::scope(|scope| {
        // A peer that answers early and closes may reset the connection.
        scope.spawn(|| {
            let _ = (&stream).write_all(request.as_bytes());
            let _ = stream.shutdown(Shutdown::Write);
        });
        let _ = (&stream).read_to_end(&mut answer);
    });
    String::from_utf8(answer).unwrap()
}

fn connect(proxy: &Proxy, endpoint: &str, early: &str) -> String {
    let request = format!("CONNECT {endpoint} HTTP/1.1\r\n\r\n{early}");
    ask(proxy.port(), &request)
}

fn status_line(answer: &str) -> &str {
    answer.lines().next().unwrap_or_default()
}

fn forward_to(endpoint: &str) -> Forward {
    let to = endpoint.parse().unwrap();
    Forward { local_port: 0, to }
}

#[test]
fn a_tunnel_carries_everything_both_ways_and_passes_on_the_end() {
    let (proxy, _) = start(config("*.app.test 127.0.0.1"));
    let sent: String = (0..1_500_000).map(|number| format!("{number} ")).collect();
    let answer = connect(&proxy, &format!("A.App.Test.:{}", echo_server()), &sent);
    assert!(answer == format!("HTTP/1.1 200 OK\r\n\r\n{sent}"));
    assert_eq!(proxy.finish(), ProxyReport::default());
}

#[test]
fn a_plain_request_arrives_for_the_checked_host_without_the_proxys_headers() {
    let (proxy, _) = start(config("app.test 127.0.0.1"));
    let (port, heads) = http_server(OK);
    let request = format!(
        "GET http://user@app.test:{port}?q HTTP/1.1\r\nHost: other.test\r\n\
         Proxy-Authorization: decoy\r\nConnection: X-Hop\r\nX-Hop: 1\r\n\r\n"
    );
    let answer = ask(proxy.port(), &request);
    assert_eq!(answer, "HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nhello");
    let expected = format!("GET /?q HTTP/1.1\nHost: app.test:{port}\n\n");
    assert_eq!(heads.recv().unwrap(), expected);
}

#[test]
fn each_request_on_a_kept_connection_is_judged_anew() {
    let (proxy, _) = start(config("app.test 127.0.0.1"));
    let (port, heads) = http_server(OK);
    let get = |host| format!("GET http://{host}.test:{port}/ HTTP/1.1\r\n\r\n");
    let answer = ask(proxy.port(), &["app", "app", "other"].map(get).concat());
    assert_eq!(answer.matches("hello").count(), 2);
    assert!(answer.contains("HTTP/1.1 403 "), "{answer}");
    assert_eq!(heads.try_iter().count(), 2);
}

#[test]
fn an_unlisted_host_is_refused_without_a_lookup_and_recorded() {
    let (sender, looked_up) = mpsc::channel();
    let resolver = Arc::new(move |name: &str| {
        sender.send(name.to_owned()).unwrap();
        Ok(Vec::new())
    });
    let (proxy, _) = start(ProxyConfig {
        resolver,
        ..config("app.test")
    });
    connect(&proxy, "other.test:443", "");
    let answer = connect(&proxy, "other.test:443", "");

    let message =
        "sbgen: blocked other.test:443: the host is not listed; allow it with --domain other.test";
    assert_eq!(status_line(&answer), format!("HTTP/1.1 403 {message}"));
    assert!(answer.ends_with(&format!("\r\n\r\n{message}\n")));
    assert_eq!(looked_up.try_iter().count(), 0);
    let [denial] = &proxy.finish().denials[..] else {
        panic!("one denial is expected");
    };
    assert_eq!(denial.to_string(), "network-outbound remote:other.test:443");
    assert_eq!(denial.count, 2);
}

#[test]
fn a_listed_name_does_not_open_the_loopback_address_behind_it() {
    let (proxy, _) = start(config("app.test"));
    let port = echo_server();
    let answer = connect(&proxy, &format!("app.test:{port}"), "");
    assert!(answer.starts_with("HTTP/1.1 403 "), "{answer}");
    assert!(answer.contains(&format!("--domain 127.0.0.1:{port}")));
    let cause = Cause::LocalAddress(Ipv4Addr::LOCALHOST.into());
    assert_eq!(proxy.finish().failures[0].cause, cause);
}

#[test]
fn nonexistent_and_unreachable_hosts_are_told_apart_and_are_no_denials() {
    let (proxy, _) = start(config("*.test 127.0.0.1"));
    let closed = hold_a_closed_port();
    let port = closed.local_addr().unwrap().port();
    for (host, words) in [
        ("gone.test", "no such host: gone.test"),
        ("offline.test", "unreachable: no name server answers"),
        ("app.test", "unreachable: Connection refused"),
    ] {
        let answer = connect(&proxy, &format!("{host}:{port}"), "");
        assert!(answer.starts_with("HTTP/1.1 502 "), "{answer}");
        assert!(status_line(&answer).contains(words), "{answer}");
    }
    let report = proxy.finish();
    assert_eq!((report.failures.len(), report.denials.len()), (3, 0));
}

#[test]
fn a_forward_lists_its_endpoint_for_itself_only_and_a_deny_still_wins() {
    let (open, denied) = (echo_server(), echo_server());
    let (open, denied) = (format!("127.0.0.1:{open}"), format!("127.0.0.1:{denied}"));
    let (proxy, ports) = start(ProxyConfig {
        deny: vec![denied.parse().unwrap()],
        forwards: vec![forward_to(&open), forward_to(&denied)],
        ..config("app.test")
    });
    assert_eq!(ask(ports[1], "ping"), "ping");
    assert_eq!(ask(ports[2], "ping"), "");
    assert!(connect(&proxy, &open, "").starts_with("HTTP/1.1 403 "));
    assert_eq!(proxy.finish().denials.len(), 2);
}

#[test]
fn a_forward_from_a_busy_port_or_to_itself_is_an_error() {
    let port = echo_server();
    let error = |forward: String| {
        let forwards = vec![forward.parse().unwrap()];
        let bound = Proxy::bind(ProxyConfig {
            forwards,
            ..config("app.test")
        });
        bound.err().unwrap().to_string()
    };
    assert!(error(format!("{port}:db.test:5432")).contains("another local port"));
    assert!(error(format!("{port}:localhost:{port}")).contains("--connect"));
}

fn behind(upstream_port: u16, allow: &str) -> Proxy {
    let url = format!("http://me:p%40ss@127.0.0.1:{upstream_port}");
    let variables = ["HTTP_PROXY", "HTTPS_PROXY"].map(|name| (name.into(), url.clone().into()));
    let upstream = Upstream::from_variables(&variables.into()).unwrap();
    let config = ProxyConfig {
        upstream,
        ..config(allow)
    };
    start(config).0
}

#[test]
fn an_upstream_proxy_gets_listed_hosts_only_and_its_credentials() {
    let (port, heads) = http_server(OK);
    let proxy = behind(port, "gone.test app.test");

    assert!(connect(&proxy, "other.test:443", "").starts_with("HTTP/1.1 403 "));
    assert!(connect(&proxy, &format!("app.test:{port}"), "").starts_with("HTTP/1.1 403 "));
    let answer = connect(&proxy, "gone.test:22", "");
    assert_eq!(answer, "HTTP/1.1 200 OK\r\n\r\nhello");
    assert!(ask(proxy.port(), "GET http://gone.test/a HTTP/1.1\r\n\r\n").ends_with("hello"));

    let heads: Vec<_> = heads.try_iter().collect();
    let requests: Vec<_> = heads.iter().map(|head| status_line(head)).collect();
    let expected = [
        "CONNECT gone.test:22 HTTP/1.1",
        "GET http://gone.test/a HTTP/1.1",
    ];
    assert_eq!(requests, expected);
    assert!(heads.iter().all(|head| head.contains("Basic bWU6cEBzcw==")));
}

#[test]
fn an_upstream_proxys_refusal_is_not_blamed_on_the_policy() {
    let (port, _heads) = http_server("HTTP/1.1 407 Who are you\r\n\r\n");
    let answer = connect(&behind(port, "gone.test"), "gone.test:443", "");
    assert!(answer.starts_with("HTTP/1.1 502 "), "{answer}");
    assert!(answer.contains(&format!("upstream proxy 127.0.0.1:{port}: 407 Who are you")));
}

#[test]
fn dropping_the_proxy_closes_its_tunnels() {
    let (proxy, _) = start(config("127.0.0.1"));
    let endpoint = format!("127.0.0.1:{}", echo_server()).parse().unwrap();
    let url = format!("http://127.0.0.1:{}", proxy.port());
    let mut tunnel = open_tunnel(&url, &endpoint).unwrap();
    tunnel.write_all(b"x").unwrap();
    assert_eq!(tunnel.read(&mut [0]).unwrap(), 1);
    drop(proxy);
    assert_eq!(tunnel.read(&mut [0]).unwrap(), 0);
}

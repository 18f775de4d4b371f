//! Clients that are malformed, too large or stalled.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{Instant, pause};

use super::*;
use crate::policy::secret::{Route, Secret, Source};
use crate::sandbox::proxy::http::{HEAD_LIMIT, MAX_HEAD};
use crate::sandbox::proxy::origin::BODY_PAUSE_LIMIT;

#[test]
fn a_malformed_request_is_answered_and_harms_no_other() {
    let (proxy, _) = start(config("*.test 127.0.0.1"));
    for request in [
        "\x16\x03\x01 not HTTP at all",
        "GET / HTTP/1.1\r\nHost: gone.test",
        "GET ftp://gone.test/ HTTP/1.1",
        "GET http://gone.test:99999/ HTTP/1.1",
        "CONNECT gone.test HTTP/1.1",
        "CONNECT gone.test:0 HTTP/1.1",
        "CONNECT gone..test:443 HTTP/1.1",
        "CONNECT app.test@gone.test:443 HTTP/1.1",
        "CONNECT /path HTTP/1.1",
    ] {
        let answer = ask(proxy.port(), &format!("{request}\r\n\r\n"));
        assert!(answer.starts_with("HTTP/1.1 400 "), "{request}: {answer}");
    }
    assert!(connect(&proxy, &format!("app.test:{}", echo_server()), "hi").ends_with("hi"));
}

#[test]
fn an_oversized_head_is_refused() {
    let (proxy, _) = start(config("gone.test"));
    let mut request = "GET http://gone.test/ HTTP/1.1\r\nX: ".to_owned();
    request += &"a".repeat(MAX_HEAD - request.len());
    let answer = ask(proxy.port(), &request);
    assert!(answer.starts_with("HTTP/1.1 431 "), "{answer}");
}

#[test]
fn a_client_too_many_is_turned_away_until_there_is_room() {
    let (proxy, _) = start(config("gone.test"));
    let others = leave_room_for(&proxy, 0);
    assert!(ask(proxy.port(), "").starts_with("HTTP/1.1 503 "));
    drop(others);
    assert!(connect(&proxy, "gone.test:443", "").starts_with("HTTP/1.1 502 "));
    assert!(proxy.drain(Exit::Code(0))[0].contains("turned away 1"));
}

/// Takes up the proxy's other places.
fn leave_room_for(proxy: &Proxy, clients: usize) -> tokio::sync::SemaphorePermit<'_> {
    let places = &proxy.server.clients;
    let others = places.available_permits() - clients;
    places.try_acquire_many(others as u32).unwrap()
}

#[test]
fn abandoned_requests_make_room_and_a_waiting_one_does_not() {
    let (proxy, _) = start(config("127.0.0.1"));
    let (sender, arrivals) = mpsc::channel();
    let silent = serve(move |stream| sender.send(stream).unwrap());
    let _others = leave_room_for(&proxy, 3);
    let request = |line: String| {
        let mut client = TcpStream::connect((Ipv4Addr::LOCALHOST, proxy.port())).unwrap();
        write!(client, "{line} HTTP/1.1\r\n\r\n").unwrap();
        (client, arrivals.recv_timeout(HEAD_LIMIT).unwrap())
    };
    let (waiting, mut its_server) = request(format!("GET http://127.0.0.1:{silent}/"));
    let mut servers = Vec::new();
    for _ in 0..5 {
        servers.push(request(format!("GET http://127.0.0.1:{silent}/")).1);
        servers.push(request(format!("CONNECT 127.0.0.1:{silent}")).1);
    }
    its_server.write_all(OK.as_bytes()).unwrap();
    let status = BufReader::new(waiting).lines().next().unwrap().unwrap();
    assert_eq!(status, "HTTP/1.1 200 OK");
}

/// A client of a server on the test's own runtime, whose clock the test can run forward.
async fn client_that_sent(request: &str, routes: Vec<ActiveRoute>) -> tokio::net::TcpStream {
    let ProxyConfig { allow, deny, .. } = config("127.0.0.1");
    let dialer = Dialer::new(Upstream::default(), Arc::new(resolver));
    let mut server = ProxyServer::new(
        HostRules {
            allow,
            deny,
            allows_local: false,
        },
        dialer,
        TlsClient::new(None),
    );
    server.routes = routes;
    let server = Arc::new(server);
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    server.start(&Handle::current(), listener, None).unwrap();
    let mut client = tokio::net::TcpStream::connect(address).await.unwrap();
    client.write_all(request.as_bytes()).await.unwrap();
    client
}

#[tokio::test(start_paused = true)]
async fn a_client_that_stalls_in_the_head_is_cut_off() {
    let started = Instant::now();
    let mut client = client_that_sent("GET http://gone.test/ HT", Vec::new()).await;
    assert_eq!(client.read(&mut [0]).await.unwrap_or_default(), 0);
    assert!(started.elapsed() >= HEAD_LIMIT);
}

#[tokio::test]
async fn a_client_that_stalls_in_the_body_is_cut_off() {
    let started = Instant::now();
    let (port, heads) = http_server("");
    let request = format!("PUT http://127.0.0.1:{port}/ HTTP/1.1\r\nContent-Length: 9\r\n\r\n1");
    let mut client = client_that_sent(&request, Vec::new()).await;
    let passed_on = tokio::task::spawn_blocking(move || heads.recv());
    passed_on.await.unwrap().unwrap();

    pause();
    let mut answer = String::new();
    client.read_to_string(&mut answer).await.unwrap();
    assert!(answer.starts_with("HTTP/1.1 400 "), "{answer}");
    assert!(started.elapsed() >= BODY_PAUSE_LIMIT);
}

#[tokio::test(start_paused = true)]
async fn a_client_that_stalls_in_a_graphql_query_is_cut_off() {
    let secret = Secret {
        name: "KEY".to_owned(),
        source: Source::Variable("KEY".to_owned()),
        routes: Vec::new(),
        can_write: false,
        repositories: Default::default(),
    };
    let route = "secret = 'KEY'\nupstream = 'http://gone.test'\nheader = 'x-key'\nbase_url = 'API'\ngraphql = '/graphql'";
    let route: Route = toml::from_str(route).unwrap();
    let upstream = route.upstream.parse().unwrap();
    let route = ActiveRoute::new(&secret, &(route, upstream), "placeholder", "decoy").unwrap();

    let started = Instant::now();
    let request = "POST /api/graphql HTTP/1.1\r\nX-Key: placeholder\r\nContent-Length: 9\r\n\r\n{";
    let mut client = client_that_sent(request, vec![route]).await;
    let mut answer = String::new();
    client.read_to_string(&mut answer).await.unwrap();
    assert!(answer.starts_with("HTTP/1.1 403 "), "{answer}");
    assert!(started.elapsed() >= BODY_PAUSE_LIMIT);
}

//! Clients that are malformed, too large or stalled.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{Instant, pause};

use super::*;
use crate::sandbox::proxy::http::{HEAD_LIMIT, MAX_HEAD};
use crate::sandbox::proxy::origin::BODY_PAUSE_LIMIT;
use crate::sandbox::proxy::server::MAX_CLIENTS;

#[test]
fn a_malformed_request_is_answered_and_harms_no_other() {
    let (proxy, _) = start(config("*.test 127.0.0.1"));
    for request in [
        "\x16\x03\x01 not HTTP at all",
        "GET / HTTP/1.1\r\nHost: gone.test",
        "GET https://gone.test/ HTTP/1.1",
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
    let others = proxy.server.clients.try_acquire_many(MAX_CLIENTS as u32);
    assert!(ask(proxy.port(), "").starts_with("HTTP/1.1 503 "));
    drop(others);
    assert!(connect(&proxy, "gone.test:443", "").starts_with("HTTP/1.1 502 "));
}

/// A client of a server on the test's own runtime, whose clock the test can run forward.
async fn client_that_sent(request: &str) -> tokio::net::TcpStream {
    let ProxyConfig { allow, deny, .. } = config("127.0.0.1");
    let dialer = Dialer::new(Upstream::default(), Arc::new(resolver));
    let server = Arc::new(ProxyServer::new(HostRules { allow, deny }, dialer));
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
    let mut client = client_that_sent("GET http://gone.test/ HT").await;
    assert_eq!(client.read(&mut [0]).await.unwrap_or_default(), 0);
    assert!(started.elapsed() >= HEAD_LIMIT);
}

#[tokio::test]
async fn a_client_that_stalls_in_the_body_is_cut_off() {
    let started = Instant::now();
    let (port, heads) = http_server("");
    let request = format!("PUT http://127.0.0.1:{port}/ HTTP/1.1\r\nContent-Length: 9\r\n\r\n1");
    let mut client = client_that_sent(&request).await;
    let passed_on = tokio::task::spawn_blocking(move || heads.recv());
    passed_on.await.unwrap().unwrap();

    pause();
    let mut answer = String::new();
    client.read_to_string(&mut answer).await.unwrap();
    assert!(answer.starts_with("HTTP/1.1 400 "), "{answer}");
    assert!(started.elapsed() >= BODY_PAUSE_LIMIT);
}

//! What arrives when a client, a server or the proxy ends.

use std::io::ErrorKind;
use std::time::Duration;

use nix::sys::socket::{setsockopt, sockopt};

use super::*;
use crate::sandbox::proxy::drain::{DRAIN_LIMIT, Drain, IDLE_LIMIT};

fn tunnel_to(proxy: &Proxy, port: u16) -> TcpStream {
    let endpoint = format!("127.0.0.1:{port}").parse().unwrap();
    open_tunnel(&format!("http://127.0.0.1:{}", proxy.port()), &endpoint).unwrap()
}

/// Writes until every buffer on the way is full, and closes. Returns how much that was.
fn fill_and_close(mut client: TcpStream) -> u64 {
    client
        .set_write_timeout(Some(Duration::from_millis(200)))
        .unwrap();
    std::iter::from_fn(|| client.write(&[0xff; 1 << 16]).ok()).sum::<usize>() as u64
}

/// `connect` is given the proxy, its forwarded port and the server's port.
fn upload_outlives_its_client(connect: fn(&Proxy, u16, u16) -> TcpStream) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let (proxy, ports) = start(ProxyConfig {
        forwards: vec![forward_to(&format!("127.0.0.1:{port}"))],
        ..config("127.0.0.1")
    });
    let sent = fill_and_close(connect(&proxy, ports[1], port));
    let server = thread::spawn(move || {
        // Longer than the proxy waits for a connection with nothing to send.
        thread::sleep(IDLE_LIMIT * 3 / 2);
        let bytes = BufReader::new(listener.accept().unwrap().0).bytes();
        bytes
            .map_while(Result::ok)
            .filter(|byte| *byte == 0xff)
            .count() as u64
    });
    assert_eq!(proxy.drain(Exit::Code(0)), [""; 0]);
    drop(proxy);
    assert_eq!(server.join().unwrap(), sent);
}

#[test]
fn the_end_of_an_upload_arrives_through_a_tunnel() {
    upload_outlives_its_client(|proxy, _, port| tunnel_to(proxy, port));
}

#[test]
fn the_end_of_an_upload_arrives_through_a_forward() {
    upload_outlives_its_client(|_, forward, _| TcpStream::connect(("127.0.0.1", forward)).unwrap());
}

#[test]
fn the_end_of_a_plain_request_arrives() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let (proxy, _) = start(config("127.0.0.1"));
    let mut client = TcpStream::connect(("127.0.0.1", proxy.port())).unwrap();
    let body = vec![0xff; 16 << 20];
    let size = body.len();
    let server = thread::spawn(move || {
        let mut stream = BufReader::new(listener.accept().unwrap().0);
        (&mut stream)
            .lines()
            .find(|line| line.as_ref().unwrap().is_empty());
        let mut block = vec![0; 1 << 16];
        // Slower than the client, so that the buffers are full when it ends.
        (0..size / block.len()).try_for_each(|_| {
            thread::sleep(Duration::from_millis(5));
            stream.read_exact(&mut block)
        })
    });
    let head = format!("PUT http://127.0.0.1:{port}/ HTTP/1.1\r\nContent-Length: {size}\r\n\r\n");
    client
        .write_all(&[head.as_bytes(), &body].concat())
        .unwrap();
    drop(client);
    assert_eq!(proxy.drain(Exit::Code(0)), [""; 0]);
    drop(proxy);
    server.join().unwrap().unwrap();
}

#[test]
fn an_upload_that_is_cut_short_is_reported() {
    let never_read = TcpListener::bind("127.0.0.1:0").unwrap();
    let (proxy, _) = start(config("127.0.0.1"));
    fill_and_close(tunnel_to(&proxy, never_read.local_addr().unwrap().port()));
    assert!(proxy.drain(Exit::TimedOut)[0].contains("cut short: 1"));
}

#[tokio::test(start_paused = true)]
async fn the_wait_is_short_for_an_idle_connection_and_bounded_for_a_busy_one() {
    let (drain, started) = (Drain::default(), tokio::time::Instant::now());
    let _idle = drain.open();
    assert_eq!(drain.wait(DRAIN_LIMIT).await, 0);
    assert!(started.elapsed() < 2 * IDLE_LIMIT);
    let _stalled = drain.busy();
    assert_eq!(drain.wait(DRAIN_LIMIT).await, 1);
}

#[test]
fn a_servers_reset_reaches_the_client_after_its_answer() {
    let (proxy, _) = start(config("127.0.0.1"));
    let port = serve(|mut stream| {
        stream.read_exact(&mut [0]).unwrap();
        stream.write_all(b"half").unwrap();
        let at_once = libc::linger {
            l_onoff: 1,
            l_linger: 0,
        };
        setsockopt(&stream, sockopt::Linger, &at_once).unwrap();
    });
    let (mut tunnel, mut answer) = (tunnel_to(&proxy, port), Vec::new());
    tunnel.write_all(b"?").unwrap();
    let error = tunnel.read_to_end(&mut answer).unwrap_err();
    assert_eq!(
        (error.kind(), &answer[..]),
        (ErrorKind::ConnectionReset, &b"half"[..])
    );
}

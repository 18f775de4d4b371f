//! UDP ports and abstract sockets. A call to one of the host's fails as if nothing were there.

use std::net::UdpSocket;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};

use libtest_mimic::Trial;
use serde_json::Value;

use super::{OLDER_LANDLOCK, answer, shell, without_namespaces};
use crate::harness::trials;
use crate::support::Scratch;

pub fn trials() -> Vec<Trial> {
    trials! {
        "launcher::linux::host_sockets" with &Scratch::new(),
        a_query_to_a_resolver_on_loopback_is_recorded ["bash"],
        the_fix_for_udp_between_its_own_processes_works ["python3"],
        the_fix_for_a_udp_server_outside_works ["python3"],
        on_the_hosts_network_the_template_opens_only_localhost ["python3", "unshare"],
        an_abstract_socket_outside_has_no_fix ["python3"],
        what_is_bound_inside_or_nowhere_is_no_denial ["python3"],
    }
}

/// What `why` says of `python`, which has the `socket` module's names.
fn why(scratch: &Scratch, host: &str, flags: &str, python: &str) -> Value {
    scratch.write("job.py", format!("from socket import *\n{python}\n"));
    let script = format!("{host} $SBGEN why --format json -t python {flags} -- python3 job.py");
    answer(shell(scratch, &script)).json()
}

#[track_caller]
fn assert_fix(answer: &Value, verdict: &str, words: &str) {
    let has_words = answer["fix"].as_str().unwrap().contains(words);
    assert!(answer["verdict"] == verdict && has_words, "{answer:#}");
}

fn udp_server() -> (UdpSocket, u16) {
    let server = UdpSocket::bind("127.0.0.1:0").unwrap();
    let port = server.local_addr().unwrap().port();
    (server, port)
}

fn abstract_server() -> (UnixListener, String) {
    let name = format!("sbgen-decoy-{}", fastrand::u64(..));
    let address = SocketAddr::from_abstract_name(&name).unwrap();
    (UnixListener::bind_addr(&address).unwrap(), name)
}

/// The second send fails if nothing took the first.
fn send_twice(port: u16) -> String {
    format!(
        "s = socket(type=SOCK_DGRAM); s.connect(('127.0.0.1', {port})); s.send(b'a'); s.send(b'b')"
    )
}

/// Under --auto the sandbox's loopback is open, and a resolver on the host's is out of reach.
/// Connecting a UDP socket sends nothing.
fn a_query_to_a_resolver_on_loopback_is_recorded(scratch: &Scratch) {
    let (_, unserved) = udp_server();
    let connect = format!("exec 3<>/dev/udp/127.0.0.53/53 4<>/dev/udp/127.0.0.1/{unserved}");
    let script = format!("$SBGEN run --auto --log-denials bash -c '{connect}'");
    let answer = answer(shell(scratch, &script));
    answer.assert_error(0, &["remote:127.0.0.53:53", "UDP"]);
    assert!(!answer.stderr.contains("remote:127.0.0.1"), "{answer:?}");
}

fn the_fix_for_udp_between_its_own_processes_works(scratch: &Scratch) {
    let echo = "s = socket(type=SOCK_DGRAM); s.bind(('127.0.0.1', 0))
socket(type=SOCK_DGRAM).sendto(b'a', s.getsockname()); assert s.recv(1) == b'a'";
    let fix = "--template loopback-udp";
    for host in [String::new(), OLDER_LANDLOCK.join(" ")] {
        for flags in ["", "--listen any --connect any"] {
            assert_fix(&why(scratch, &host, flags, echo), "sandbox", fix);
        }
        assert_eq!(why(scratch, &host, fix, echo)["exit_status"], 0);
    }
}

fn the_fix_for_a_udp_server_outside_works(scratch: &Scratch) {
    let (server, port) = udp_server();
    server.set_nonblocking(true).unwrap();
    let (python, fix) = (send_twice(port), "--network open");
    for flags in [
        "",
        "--auto",
        "-t loopback-udp",
        &format!("--connect {port}"),
    ] {
        let answer = why(scratch, "", flags, &python);
        assert_fix(&answer, "sandbox", fix);
        assert!(
            !answer["cause"].as_str().unwrap().contains("(allow"),
            "{answer:#}"
        );
    }
    assert!(server.recv(&mut [0]).is_err());
    assert_eq!(why(scratch, "", fix, &python)["exit_status"], 0);
    assert_eq!(server.recv(&mut [0]).unwrap(), 1);
}

/// 127.0.0.2 stands for another host, since a profile's `localhost` does not match it.
fn on_the_hosts_network_the_template_opens_only_localhost(scratch: &Scratch) {
    let shared = without_namespaces().iter().copied();
    let shared = shlex::try_join(shared).unwrap();
    for landlock in [String::new(), OLDER_LANDLOCK.join(" ")] {
        for (ip, arrives) in [("127.0.0.1", true), ("127.0.0.2", false)] {
            let server = UdpSocket::bind((ip, 0)).unwrap();
            server.set_nonblocking(true).unwrap();
            let port = server.local_addr().unwrap().port();
            let send = format!(
                "import socket; socket.socket(type=socket.SOCK_DGRAM).sendto(b'a', ('{ip}', {port}))"
            );
            scratch.write("job.py", send);
            let script =
                format!("{shared} {landlock} $SBGEN run -t python -t loopback-udp python3 job.py");
            let answer = answer(shell(scratch, &script));
            assert_eq!(answer.status == 0, arrives, "{answer:?}");
            assert_eq!(server.recv(&mut [0]).is_ok(), arrives, "{answer:?}");
        }
    }
}

fn an_abstract_socket_outside_has_no_fix(scratch: &Scratch) {
    let (_server, name) = abstract_server();
    let python = format!("socket(AF_UNIX).connect('\\0{name}')");
    for host in [String::new(), OLDER_LANDLOCK.join(" ")] {
        for flags in ["", "--auto", "--network open"] {
            let answer = why(scratch, &host, flags, &python);
            assert_fix(&answer, "no-fix", "outside the sandbox");
            assert!(
                answer["cause"].as_str().unwrap().contains(&name),
                "{answer:#}"
            );
        }
    }
}

fn what_is_bound_inside_or_nowhere_is_no_denial(scratch: &Scratch) {
    let ((_udp, port), (_unix, name)) = (udp_server(), abstract_server());
    let python = format!(
        "u = socket(type=SOCK_DGRAM); u.bind(('127.0.0.1', {port})); {}
a = socket(AF_UNIX); a.bind('\\0{name}'); a.listen(); socket(AF_UNIX).connect('\\0{name}')
socket(AF_UNIX).connect('\\0{name}-absent')",
        send_twice(port)
    );
    let answer = why(scratch, "", "--auto", &python);
    assert_fix(&answer, "not-sandbox", "own error");
    assert!(
        answer.to_string().contains("job.py\\\", line 4"),
        "{answer:#}"
    );
}

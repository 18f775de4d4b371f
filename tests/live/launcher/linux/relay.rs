//! TCP ports that are relayed between the sandbox's network and the host's.

use std::io::{BufRead, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;

use libtest_mimic::Trial;

use super::{answer, shell, start};
use crate::harness::trials;
use crate::support::Scratch;

pub fn trials() -> Vec<Trial> {
    trials! {
        "launcher::linux::relay" with &Scratch::new(),
        ports_cross_both_ways ["python3"],
        a_closed_port_refuses ["python3"],
        the_relay_carries_as_many_connections_as_the_command_can_open ["python3"],
        a_port_that_is_taken_outside_is_refused ["python3"],
    }
}

/// The host reaches a server inside, which passes the request on to a server on the host.
fn ports_cross_both_ways(scratch: &Scratch) {
    let upstream = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = upstream.local_addr().unwrap().port();
    let server = "import socket, sys
listener = socket.create_server(('127.0.0.1', 0))
print(listener.getsockname()[1], flush=True)
request = listener.accept()[0].makefile('rb').read()
socket.create_connection(('127.0.0.1', int(sys.argv[1]))).sendall(request)";
    scratch.write("server.py", server);
    let flags = format!("--template python --listen any --connect {port}");
    let (mut launcher, mut output) = start(
        scratch,
        &flags,
        &format!("echo up; python3 server.py {port}"),
    );
    let mut published = String::new();
    output.read_line(&mut published).unwrap();
    let message = "data".repeat(1 << 20);
    let mut client = TcpStream::connect(("127.0.0.1", published.trim().parse().unwrap())).unwrap();
    client.write_all(message.as_bytes()).unwrap();
    drop(client);
    assert!(std::io::read_to_string(upstream.accept().unwrap().0).unwrap() == message);
    assert!(launcher.wait().unwrap().success());
}

/// A relay that accepted and then hung up would fool every "wait for the port" loop.
fn a_closed_port_refuses(scratch: &Scratch) {
    let script = "import errno, socket, subprocess, sys, os
held = socket.socket()
held.bind(('127.0.0.1', 0))
port = held.getsockname()[1]
probe = f'import socket; print(socket.socket().connect_ex((\"127.0.0.1\", {port})) == {errno.ECONNREFUSED})'
subprocess.run([os.environ['SBGEN'], 'run', '--template', 'python', '--connect', str(port), '--', 'python3', '-c', probe])";
    scratch.write("probe.py", script);
    assert_eq!(answer(shell(scratch, "python3 probe.py")).stdout, "True\n");
}

fn the_relay_carries_as_many_connections_as_the_command_can_open(scratch: &Scratch) {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = server.local_addr().unwrap().port();
    thread::spawn(move || {
        let mut held = Vec::new();
        for mut client in server.incoming().flatten() {
            client.write_all(b"x").unwrap();
            held.push(client);
        }
    });
    let client = format!(
        "import socket
held = [socket.create_connection(('127.0.0.1', {port})) for _ in range(200)]
print(sum(connection.recv(1) == b'x' for connection in held))"
    );
    scratch.write("client.py", client);
    let script = format!(
        "ulimit -n 256; $SBGEN run --template python --connect {port} -- python3 client.py"
    );
    let answer = answer(shell(scratch, &script));
    assert_eq!(answer.stdout, "200\n", "{answer:?}");
}

/// Also in the range from which the kernel picks ports, as it did this one.
fn a_port_that_is_taken_outside_is_refused(scratch: &Scratch) {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port();
    let server = format!("import socket; socket.create_server(('127.0.0.1', {port}))");
    scratch.write("server.py", server);
    let script = format!("$SBGEN run --template python --listen {port} -- python3 server.py");
    answer(shell(scratch, &script)).assert_error(1, &["Address already in use"]);
}

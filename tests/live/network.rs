//! Real clients through the proxy. Every server is the test's own, on loopback, and no name is
//! given to the system's resolver.

mod clients;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, UdpSocket};
use std::os::unix::net::UnixListener;
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;

use libtest_mimic::Trial;

use crate::harness::{sbgen, trials};
use crate::support::{Answer, Scratch};

pub const HTTP_ANSWER: &str = "HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nhello";
const SSH_BANNER: &str = "SSH-2.0-stand_in\r\n";

pub fn trials() -> Vec<Trial> {
    let own = trials! {
        "network":
        only_the_proxy_is_reachable ["python3"],
        a_refusal_names_its_flag ["curl"],
        a_forward_needs_no_proxy_support ["curl"],
        an_upstream_proxy_is_used_and_hidden ["curl"],
        ssh_reaches_a_listed_port ["ssh", "git"],
        loopback_is_explicit ["curl", "python3"],
        a_socket_in_a_credential_store_is_open_only_by_name ["python3"],
        no_domains_mean_no_proxy,
        the_end_of_an_upload_arrives ["python3"],
        node_reaches_ipv6_loopback_directly ["node"],
    };
    own.into_iter().chain(clients::trials()).collect()
}

/// A server that reports each client's first line, and answers it. Returns its port.
pub fn serve(answer: &'static str) -> (u16, Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let (sender, first_lines) = mpsc::channel();
    thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let first_line = BufReader::new(&client).lines().next();
            let _ = sender.send(first_line.and_then(Result::ok).unwrap_or_default());
            let _ = client.write_all(answer.as_bytes());
        }
    });
    (port, first_lines)
}

/// Below the ports that the kernel hands out to other tests, and as unique as `own`.
fn free_port(own: u16) -> u16 {
    let is_free = |port: &u16| TcpListener::bind(("127.0.0.1", *port)).is_ok();
    (20_000 + own % 10_000..).find(is_free).unwrap()
}

/// `sbgen run FLAGS -- sh -c SCRIPT`.
fn run(scratch: &Scratch, flags: &str, script: &str) -> Answer {
    let mut command = sbgen(scratch, &["run"]);
    command.args(flags.split_whitespace());
    Answer::of(command.args(["--", "sh", "-c", script]))
}

fn only_the_proxy_is_reachable() {
    let (port, requests) = serve(HTTP_ANSWER);
    let datagrams = UdpSocket::bind("127.0.0.1:0").unwrap();
    let udp_port = datagrams.local_addr().unwrap().port();
    let scratch = Scratch::new();
    let script = format!(
        "import contextlib, socket, urllib.request
with contextlib.suppress(OSError):
    socket.create_connection(('127.0.0.1', {port})).sendall(b'direct\\n')
with contextlib.suppress(OSError):
    socket.socket(type=socket.SOCK_DGRAM).sendto(b'direct', ('127.0.0.1', {udp_port}))
urllib.request.urlopen('http://127.0.0.1:{port}/proxied').read()"
    );
    scratch.write("client.py", script);

    run(
        &scratch,
        "--template python --domain 127.0.0.1",
        "python3 client.py",
    )
    .assert_error(0, &[]);

    assert_eq!(
        Vec::from_iter(requests.try_iter()),
        ["GET /proxied HTTP/1.1"]
    );
    datagrams.set_nonblocking(true).unwrap();
    assert!(datagrams.recv(&mut [0; 8]).is_err());
}

fn a_refusal_names_its_flag() {
    let (port, requests) = serve(HTTP_ANSWER);
    let scratch = Scratch::new();
    let script = format!("curl -fsS http://localhost:{port}/");
    let flags = "--template curl --domain localhost";
    let fix = format!("--domain 127.0.0.1:{port}");

    let refused = run(&scratch, &format!("{flags} --log-denials"), &script);
    refused.assert_error(22, &[&fix, &format!("remote:127.0.0.1:{port}")]);
    assert_eq!(requests.try_iter().count(), 0);

    assert_eq!(
        run(&scratch, &format!("{flags} {fix}"), &script).stdout,
        "hello"
    );
}

fn a_forward_needs_no_proxy_support() {
    let (port, _requests) = serve(HTTP_ANSWER);
    let scratch = Scratch::new();
    let local = free_port(port);
    let flags = format!("--template curl --forward {local}:127.0.0.1:{port}");
    let script = format!("curl -fsS --noproxy '*' http://127.0.0.1:{local}/");
    let answer = run(&scratch, &flags, &script);
    assert_eq!(answer.stdout, "hello", "{answer:?}");
}

fn an_upstream_proxy_is_used_and_hidden() {
    let (port, requests) = serve(HTTP_ANSWER);
    let scratch = Scratch::new();
    let mut command = sbgen(
        &scratch,
        &["run", "--template", "curl", "--domain", "app.invalid"],
    );
    command.env("HTTP_PROXY", format!("http://me:decoy@127.0.0.1:{port}"));
    let answer = Answer::of(command.args(["--", "sh", "-c", "env; curl -fsS app.invalid/a"]));

    assert!(
        answer.stdout.ends_with("hello") && !answer.stdout.contains("decoy"),
        "{answer:?}"
    );
    assert_eq!(
        requests.recv().unwrap(),
        "GET http://app.invalid/a HTTP/1.1"
    );
}

/// The stand-in only exchanges banners, which shows that bytes pass both ways.
fn ssh_reaches_a_listed_port() {
    let (port, banners) = serve(SSH_BANNER);
    let scratch = Scratch::new();
    let flags = |host| format!("--template ssh --template git --domain {host}:{port}");
    // `-F none`: ssh finds the real home directory whatever HOME says.
    let ssh =
        format!("ssh -v -F none -o ProxyCommand=\"$SBGEN_PROXY_COMMAND\" -p {port} 127.0.0.1");
    let git = format!(
        "GIT_SSH_COMMAND=\"$GIT_SSH_COMMAND -v -F none\" git ls-remote ssh://127.0.0.1:{port}/repo"
    );
    for script in [ssh, git] {
        let reached = run(&scratch, &flags("127.0.0.1"), &script);
        assert!(
            reached.stderr.contains("remote software version stand_in"),
            "{reached:?}"
        );
        assert!(banners.recv().unwrap().starts_with("SSH-2.0-OpenSSH"));

        let refused = run(&scratch, &flags("app.invalid"), &script);
        let words = format!("403 sbgen: blocked 127.0.0.1:{port}");
        assert!(refused.stderr.contains(&words), "{refused:?}");
        assert_eq!(banners.try_iter().count(), 0);
    }
}

fn loopback_is_explicit() {
    let (port, _requests) = serve(HTTP_ANSWER);
    let scratch = Scratch::new();
    let (own, socket) = (free_port(port), scratch.home.join("db.sock"));
    let _server = UnixListener::bind(&socket).unwrap();
    let python = |code| format!("python3 -c 'from socket import *; {code}'");
    for (flag, script) in [
        (
            format!("--connect {port}"),
            format!("curl -fsS http://127.0.0.1:{port}/"),
        ),
        (
            format!("--listen {own}"),
            python(format!("create_server((\"127.0.0.1\", {own}))")),
        ),
        (
            format!("--socket {}", socket.display()),
            python(format!("socket(AF_UNIX).connect({socket:?})")),
        ),
    ] {
        let flags = "--template curl --template python --domain app.invalid";
        assert_ne!(run(&scratch, flags, &script).status, 0, "without {flag}");
        run(&scratch, &format!("{flags} {flag}"), &script).assert_error(0, &[]);
    }
}

fn a_socket_in_a_credential_store_is_open_only_by_name() {
    let scratch = Scratch::new();
    let home = scratch.home.display();
    std::fs::create_dir_all(scratch.home.join(".gnupg")).unwrap();
    let names = ["db.sock", ".gnupg/agent", ".gnupg/other"];
    let _servers = names.map(|name| UnixListener::bind(scratch.home.join(name)).unwrap());
    let reached = |flags: &str| {
        let flags = format!("--template python --socket {home} {flags}");
        names.map(|name| {
            let code = format!("from socket import *; socket(AF_UNIX).connect(\"{home}/{name}\")");
            run(&scratch, &flags, &format!("python3 -c '{code}'")).status == 0
        })
    };
    assert_eq!(reached(""), [true, false, false]);
    let by_name = format!("--socket {home}/.gnupg/agent");
    assert_eq!(reached(&by_name), [true, true, false]);
}

fn no_domains_mean_no_proxy() {
    let scratch = Scratch::new();
    let script = "echo $HTTPS_PROXY $https_proxy $NODE_USE_ENV_PROXY";
    assert_eq!(run(&scratch, "", script).stdout, "\n");
    let set = run(&scratch, "--domain app.invalid", script).stdout;
    assert!(
        set.matches("http://127.0.0.1:").count() == 2 && set.ends_with(" 1\n"),
        "{set}"
    );
}

fn the_end_of_an_upload_arrives() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let local = free_port(port);
    let scratch = Scratch::new();
    for (flag, port) in [
        (format!("--forward {local}:127.0.0.1:{port}"), local),
        (format!("--connect {port}"), port),
    ] {
        let listener = listener.try_clone().unwrap();
        let slow_server = thread::spawn(move || {
            let (mut client, mut block) = (listener.accept().unwrap().0, vec![0; 50_000]);
            (0..200).try_for_each(|_| {
                thread::sleep(Duration::from_millis(25));
                client.read_exact(&mut block)
            })
        });
        let script = format!(
            "python3 -c 'from socket import *
create_connection((\"127.0.0.1\", {port})).sendall(bytes(10_000_000))'"
        );
        run(&scratch, &format!("--template python {flag}"), &script).assert_error(0, &[]);
        slow_server.join().unwrap().expect(&flag);
    }
}

fn node_reaches_ipv6_loopback_directly() {
    let script = "node -e 'const server = http.createServer((_, answer) => answer.end(`own`));
        server.listen(0, `::1`, async () => {
            console.log(await (await fetch(`http://[::1]:${server.address().port}`)).text());
            process.exit();
        })'";
    let flags = "--template node --domain app.invalid --listen any --connect any";
    let answer = run(&Scratch::new(), flags, script);
    assert_eq!(answer.stdout, "own\n", "{answer:?}");
}

//! Granted loopback ports, carried between the private network and the host's.
//!
//! A port is bridged when the command first connects to it or listens on it, so a closed port
//! still refuses and `localhost:*` needs no list.
//!
//! It runs in a forked process, so it uses threads: tokio keeps global locks and descriptors.

use std::collections::{HashMap, HashSet};
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use nix::errno::Errno;
use nix::sched::{CloneFlags, unshare};
use nix::sys::socket::{
    self, AddressFamily, Backlog, SockFlag, SockType, SockaddrStorage, sockopt,
};
use nix::sys::time::TimeVal;

use super::sys::{self, spawn_thread};
use crate::sandbox::proxy::copy_blocking;

/// How long data in flight may take once the last process has ended.
const DRAIN_LIMIT: Duration = Duration::from_secs(10);
/// How long the observer waits for a server. Only a full backlog makes a loopback connection wait.
const PROBE_LIMIT: TimeVal = TimeVal::new(0, 10_000);
const NO_LIMIT: TimeVal = TimeVal::new(0, 0);

pub struct Relay {
    host: HostNetwork,
    /// Listeners on the host, for servers inside.
    published: HashMap<SocketAddr, Arc<TcpListener>>,
    /// Listeners inside, for servers on the host. Each closes once its server is gone.
    imported: Vec<std::sync::Weak<TcpListener>>,
    /// The ports that the command bound by number. The kernel picks others without knowing which
    /// ones the host uses.
    pub named_ports: HashSet<u16>,
    /// Every thread that is waited for holds a clone, so `idle` disconnects when the last has ended.
    busy: Sender<()>,
    idle: Receiver<()>,
}

impl Relay {
    /// To be called while this thread is still on the host's network.
    pub fn start() -> io::Result<Relay> {
        let (busy, idle) = mpsc::channel();
        Ok(Relay {
            host: HostNetwork::start()?,
            published: HashMap::new(),
            imported: Vec::new(),
            named_ports: HashSet::new(),
            busy,
            idle,
        })
    }

    /// Makes the host's server at `address` reachable, unless something inside listens there.
    pub fn import(&mut self, address: SocketAddr) -> io::Result<()> {
        let address = SocketAddr::new(loopback_like(address.ip()), address.port());
        let listener = Arc::new(TcpListener::bind(address)?);
        self.unpublish(address);
        let host = self.host.clone();
        let mut first = match host.connect(address, PROBE_LIMIT) {
            Err(error) if error.raw_os_error() == Some(Errno::EINPROGRESS as i32) => None,
            connected => Some(connected?),
        };
        self.imported.retain(|listener| listener.strong_count() > 0);
        self.imported.push(Arc::downgrade(&listener));
        let busy = self.busy.clone();
        spawn_thread(move || {
            while let Ok((client, _)) = listener.accept()
                && let Ok(server) = first
                    .take()
                    .map_or_else(|| host.connect(address, NO_LIMIT), Ok)
            {
                join(client, server, &busy);
            }
        })
    }

    /// Makes `server`, which is bound to `address` and about to listen, reachable from the host.
    pub fn publish(&mut self, server: &OwnedFd, address: SocketAddr) -> io::Result<()> {
        let mut addresses = vec![SocketAddr::new(loopback_like(address.ip()), address.port())];
        if address.ip() == Ipv6Addr::UNSPECIFIED
            && !socket::getsockopt(server, sockopt::Ipv6V6Only)?
        {
            addresses.push((Ipv4Addr::LOCALHOST, address.port()).into());
        }
        let has_ended = |address: &SocketAddr| TcpListener::bind(address).is_ok();
        for ended in self
            .published
            .keys()
            .copied()
            .filter(has_ended)
            .collect::<Vec<_>>()
        {
            self.unpublish(ended);
        }
        addresses.retain(|address| !self.published.contains_key(address));
        let mut listeners = Vec::new();
        for address in addresses {
            match self.host.listen(address) {
                Ok(listener) => listeners.push((address, Arc::new(listener))),
                Err(error)
                    if error.kind() == io::ErrorKind::AddrInUse
                        && self.named_ports.contains(&address.port()) =>
                {
                    return Err(error);
                }
                Err(_) => {}
            }
        }
        // Now, or a client on the host could be faster than the command's own call.
        socket::listen(server, Backlog::MAXCONN)?;
        listeners
            .into_iter()
            .try_for_each(|(address, listener)| self.serve(address, listener))
    }

    /// Frees the host's ports, and lets what the command sent last arrive.
    pub fn finish(self) {
        let imported = self.imported.iter().filter_map(std::sync::Weak::upgrade);
        imported
            .chain(self.published.into_values())
            .for_each(|listener| close(&listener));
        drop(self.busy);
        let _ = self.idle.recv_timeout(DRAIN_LIMIT);
    }

    fn serve(&mut self, address: SocketAddr, listener: Arc<TcpListener>) -> io::Result<()> {
        self.published.insert(address, listener.clone());
        let busy = self.busy.clone();
        spawn_thread(move || {
            while let Ok((client, _)) = listener.accept() {
                if let Ok(server) = TcpStream::connect(address) {
                    join(server, client, &busy);
                }
            }
            close(&listener);
        })
    }

    fn unpublish(&mut self, address: SocketAddr) {
        if let Some(listener) = self.published.remove(&address) {
            close(&listener);
        }
    }
}

/// Frees the port, and ends the thread that waits in `accept`.
fn close(listener: &TcpListener) {
    let _ = socket::shutdown(listener.as_raw_fd(), socket::Shutdown::Both);
}

fn loopback_like(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V4(_) => Ipv4Addr::LOCALHOST.into(),
        IpAddr::V6(_) => Ipv6Addr::LOCALHOST.into(),
    }
}

/// `one` is the side in the sandbox. Only what it sent is waited for at the end.
///
/// Each pair moves to a descriptor table of its own. The limit on open files holds for each table,
/// so the relay can carry as many connections as the command can open.
#[allow(unsafe_code)]
fn join(one: TcpStream, other: TcpStream, busy: &Sender<()>) {
    let pair = [one.as_raw_fd(), other.as_raw_fd()];
    let (busy, (moving, moved)) = (busy.clone(), mpsc::channel::<()>());
    let _ = spawn_thread(move || {
        if unshare(CloneFlags::CLONE_FILES).is_err() {
            return;
        }
        // SAFETY: the table is now this thread's alone, and it uses only these two descriptors.
        // They were open when the table was copied, since `join` waits for that.
        let [one, other] = unsafe {
            let _ = sys::close_all_but(&mut pair.clone());
            pair.map(|fd| TcpStream::from_raw_fd(fd))
        };
        drop(moving);
        copy_both_ways(one, other, busy);
    });
    let _ = moved.recv();
}

fn copy_both_ways(one: TcpStream, other: TcpStream, busy: Sender<()>) {
    let (one, other) = (Arc::new(one), Arc::new(other));
    for (from, to) in [(one.clone(), other.clone()), (other.clone(), one.clone())] {
        let busy = Arc::ptr_eq(&from, &one).then(|| busy.clone());
        let copying = spawn_thread(move || {
            if copy_blocking(&*from, &to).is_err() {
                // Ends the other direction too, which reads from `to`.
                let _ = to.shutdown(Shutdown::Both);
            }
            drop(busy);
        });
        if copying.is_err() {
            let _ = (one.shutdown(Shutdown::Both), other.shutdown(Shutdown::Both));
        }
    }
}

/// Sockets on the host's network, from a thread that stayed there: no other can go back.
#[derive(Clone)]
struct HostNetwork(Sender<(AddressFamily, Sender<nix::Result<OwnedFd>>)>);

impl HostNetwork {
    fn start() -> io::Result<HostNetwork> {
        let (requests, incoming) = mpsc::channel::<(_, Sender<_>)>();
        spawn_thread(move || {
            for (family, reply) in incoming {
                let flags = SockFlag::SOCK_CLOEXEC;
                let _ = reply.send(socket::socket(family, SockType::Stream, flags, None));
            }
        })?;
        Ok(HostNetwork(requests))
    }

    fn socket(&self, address: SocketAddr) -> io::Result<OwnedFd> {
        let family = match address {
            SocketAddr::V4(_) => AddressFamily::Inet,
            SocketAddr::V6(_) => AddressFamily::Inet6,
        };
        let (reply, answer) = mpsc::channel();
        self.0.send((family, reply)).map_err(io::Error::other)?;
        Ok(answer.recv().map_err(io::Error::other)??)
    }

    fn connect(&self, address: SocketAddr, limit: TimeVal) -> io::Result<TcpStream> {
        let stream = self.socket(address)?;
        socket::setsockopt(&stream, sockopt::SendTimeout, &limit)?;
        socket::connect(stream.as_raw_fd(), &SockaddrStorage::from(address))?;
        let stream = TcpStream::from(stream);
        stream.set_write_timeout(None)?;
        Ok(stream)
    }

    fn listen(&self, address: SocketAddr) -> io::Result<TcpListener> {
        let listener = self.socket(address)?;
        socket::setsockopt(&listener, sockopt::ReuseAddr, &true)?;
        socket::bind(listener.as_raw_fd(), &SockaddrStorage::from(address))?;
        socket::listen(&listener, Backlog::MAXCONN)?;
        Ok(listener.into())
    }
}

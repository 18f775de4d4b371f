//! Calls on sockets.

use std::ffi::c_int;
use std::net::{SocketAddr, TcpListener};
use std::os::fd::OwnedFd;

use nix::errno::Errno;

use super::address::{Address, RawAddress};
use super::perform::{self, Destination, Header, Job, Message, Sending};
use super::request::{Reply, Request};
use super::resolve::ResolvedName;
use super::{Checked, Observer, Rejection};
use crate::denial::Resource;
use crate::policy::DNS_PORT;
use crate::sandbox::linux::kernel::sys;
use crate::sandbox::linux::profile_query::DeniedAccess;
use crate::sandbox::linux::socket_table::{BoundName, SocketTable, abstract_name};
use crate::sbpl::{Operation, Protocol, VnodeType};

/// The socket that is a call's first argument.
struct Socket<'a> {
    request: &'a Request,
    /// If the observer makes the call. Every check is then on this duplicate.
    borrowed: Option<OwnedFd>,
}

impl<'a> Socket<'a> {
    fn of(request: &'a Request, is_performed: bool) -> nix::Result<Socket<'a>> {
        let borrowed = is_performed.then(|| request.borrow(request.int(0)));
        let borrowed = borrowed.transpose()?;
        Ok(Socket { request, borrowed })
    }

    fn protocol(&self) -> nix::Result<Option<Protocol>> {
        let (caller, fd) = (self.request.caller(), self.request.int(0));
        let name = match &self.borrowed {
            Some(socket) => sys::socket_protocol(&sys::path_to(socket)),
            None => caller.with_link(fd, sys::socket_protocol),
        };
        match name {
            Ok(name) if name.starts_with(b"TCP") => Ok(Some(Protocol::Tcp)),
            Ok(name) if name.starts_with(b"UDP") => Ok(Some(Protocol::Udp)),
            Ok(_) | Err(Errno::ENOENT | Errno::ENODATA | Errno::EOPNOTSUPP) => Ok(None),
            Err(errno) => Err(errno),
        }
    }

    /// Leaves the checked call to the kernel, or has `job` make it.
    fn finish(self, job: impl FnOnce(OwnedFd) -> nix::Result<Job>) -> Checked {
        match self.borrowed {
            Some(socket) => Err(Rejection::Performed(job(socket)?)),
            None => Ok(()),
        }
    }
}

impl Observer {
    pub(super) fn connect(&mut self, request: &Request) -> Checked {
        let socket = Socket::of(request, self.plan.performed.connects)?;
        let address = RawAddress::read(request.caller(), request.address(1), request.int(2))?;
        let to = self.destination(&socket, address)?;
        socket.finish(|socket| Ok(Job::Connect { socket, to }))
    }

    pub(super) fn send_to(&mut self, request: &Request) -> Checked {
        let socket = Socket::of(request, self.plan.performed.sends)?;
        let address = RawAddress::read(request.caller(), request.address(4), request.int(5))?;
        let to = self.destination(&socket, address)?;
        let message = Message::plain(to, request.address(1), request.address(2));
        socket.finish(|socket| Sending::job(socket, vec![message], request.int(3), None))
    }

    /// `count` is that of `sendmmsg`. An `mmsghdr` begins with a `msghdr`.
    pub(super) fn send_messages(
        &mut self,
        request: &Request,
        count: Option<u32>,
        flags: c_int,
    ) -> Checked {
        let socket = Socket::of(request, self.plan.performed.sends)?;
        let (first, mut messages) = (request.address(1), Vec::new());
        for index in 0..count.unwrap_or(1).min(libc::UIO_MAXIOV as u32) as usize {
            let header = first.wrapping_add(index * size_of::<libc::mmsghdr>());
            match self.message(&socket, header) {
                Ok(message) => messages.extend(message),
                // As in the kernel, the error is left for the call that starts with this message.
                Err(_) if !messages.is_empty() => break,
                Err(rejection) => return Err(rejection),
            }
        }
        socket.finish(|socket| Sending::job(socket, messages, flags, count.map(|_| first)))
    }

    /// Checks where a message goes. Returns it if the observer is to send it.
    fn message(&mut self, socket: &Socket, header: usize) -> Result<Option<Message>, Rejection> {
        let caller = socket.request.caller();
        let header = Header::read(caller, header)?;
        let to = self.destination(socket, header.address(caller)?)?;
        let message = socket
            .borrowed
            .as_ref()
            .map(|_| header.message(socket.request, to));
        Ok(message.transpose()?)
    }

    /// Checks the address of a `connect` or a send.
    fn destination(&mut self, socket: &Socket, raw: RawAddress) -> Result<Destination, Rejection> {
        let operation = Operation::NETWORK_OUTBOUND;
        match raw.parse() {
            // This disconnects.
            Address::Internet(address)
                if address.port() == 0 && raw.family() == Some(libc::AF_UNSPEC) => {}
            Address::Internet(address) => self.reach(socket, address)?,
            Address::Path(path) => {
                let caller = socket.request.caller();
                let resolved = self.resolver.resolve(caller, libc::AT_FDCWD, &path, true)?;
                match (
                    resolved.filter(|found| found.file.is_some()),
                    &socket.borrowed,
                ) {
                    (Some(ResolvedName { path, .. }), Some(_)) => {
                        self.query.file(operation, &path, VnodeType::Socket)?;
                        return Ok(Destination::Path(path));
                    }
                    (None, Some(_)) => return Err(Errno::ENOENT.into()),
                    (Some(resolved), None) => self.check(operation, &resolved)?,
                    (None, None) => {}
                }
            }
            Address::Abstract(name) => self.reach_abstract(socket, &name)?,
            Address::Other => {}
        }
        Ok(Destination::Address(raw))
    }

    fn reach_abstract(&mut self, socket: &Socket, name: &[u8]) -> Checked {
        let (operation, text) = (Operation::NETWORK_OUTBOUND, abstract_name(name));
        let network = &self.plan.network;
        let stays_inside = match &socket.borrowed {
            _ if network.private => true,
            Some(client) => self.abstract_names.has(client, name)?,
            None => network.scopes_abstract_sockets,
        };
        if !stays_inside {
            (self.query).file(operation, text.as_ref(), VnodeType::Socket)?;
        } else if self.is_only_outside(&BoundName::Abstract(text.clone())) {
            self.record(socket, DeniedAccess::new(operation, Resource::Name(text)));
        }
        Ok(())
    }

    fn reach(&mut self, socket: &Socket, address: SocketAddr) -> Checked {
        let Some(protocol) = socket.protocol()? else {
            return Ok(());
        };
        let verdict = self
            .query
            .address(Operation::NETWORK_OUTBOUND, protocol, address);
        // The C library connects to port 0 only to learn its own address, so that is no denial.
        // But packets to that port would leave the host.
        if address.port() == 0 {
            let would_leave = socket.borrowed.is_some() && !self.plan.network.private;
            return match verdict {
                Err(_) if would_leave => Err(Errno::EACCES.into()),
                _ => Ok(()),
            };
        }
        match verdict {
            Err(refusal) if self.is_own(address) => {
                // The kernel refuses the connection. If the server is outside, that is the reason.
                if self.plan.records && self.is_unserved(protocol, address) {
                    self.record(socket, refusal);
                }
                return Ok(());
            }
            verdict => verdict?,
        }
        if let (Protocol::Tcp, Some(relay)) = (protocol, &mut self.relay) {
            // Then the port is closed or served inside, and the kernel gives the answer.
            let _ = relay.import(address);
        }
        // UDP is not relayed, whatever the profile allows.
        if protocol == Protocol::Udp
            && self.plan.network.private
            && self.is_only_outside(&BoundName::UdpPort(address.port()))
        {
            let refusal = DeniedAccess::of_address(Operation::NETWORK_OUTBOUND, protocol, address);
            self.record(socket, refusal);
        }
        Ok(())
    }

    /// Whether a connection to the sandbox's own loopback is meant for a server that is not there.
    fn is_unserved(&self, protocol: Protocol, address: SocketAddr) -> bool {
        match (protocol, address.port()) {
            (Protocol::Tcp, _) => TcpListener::bind(address).is_ok(),
            // The command has no capability to serve DNS.
            (Protocol::Udp, DNS_PORT) => true,
            // The C library connects to ports that nobody serves, only to sort addresses.
            (Protocol::Udp, port) => self.is_only_outside(&BoundName::UdpPort(port)),
        }
    }

    fn is_only_outside(&self, name: &BoundName) -> bool {
        self.host_sockets.has(name) && !(self.plan.network.private && SocketTable::read().has(name))
    }

    /// Records a call that goes ahead, and that will not reach the server that it is meant for.
    fn record(&mut self, socket: &Socket, refusal: DeniedAccess) {
        let process = socket.request.caller().process();
        let pid = process.0.as_raw().cast_unsigned();
        self.denial_log.record(process.name(), pid, refusal);
    }

    fn is_own(&self, address: SocketAddr) -> bool {
        let ip = address.ip().to_canonical();
        self.plan.network.own_loopback && (ip.is_loopback() || ip.is_unspecified())
    }

    pub(super) fn bind(&mut self, request: &Request) -> Checked {
        let caller = request.caller();
        let raw = RawAddress::read(caller, request.address(1), request.int(2))?;
        match raw.parse() {
            Address::Internet(address) => match Socket::of(request, false)?.protocol()? {
                // Resolvers do this before they send, as the kernel otherwise would.
                Some(Protocol::Udp)
                    if address.port() == 0 && !self.plan.network.connect_udp.is_empty() =>
                {
                    Ok(())
                }
                Some(protocol) => {
                    match self
                        .query
                        .address(Operation::NETWORK_BIND, protocol, address)
                    {
                        Err(_) if self.plan.network.own_loopback => return Ok(()),
                        verdict => verdict?,
                    }
                    if let (Protocol::Tcp, Some(relay)) = (protocol, &mut self.relay) {
                        relay.named_ports.insert(address.port());
                    }
                    Ok(())
                }
                None => Ok(()),
            },
            Address::Path(path) => {
                match self
                    .resolver
                    .resolve(caller, libc::AT_FDCWD, &path, false)?
                {
                    Some(ResolvedName { path, file: None }) => {
                        self.create(&path, libc::S_IFSOCK)?;
                        Ok(self
                            .query
                            .file(Operation::NETWORK_BIND, &path, VnodeType::Socket)?)
                    }
                    _ => Ok(()),
                }
            }
            // Without a name, the kernel picks an abstract one.
            Address::Abstract(_) | Address::Other
                if raw.family() == Some(libc::AF_UNIX)
                    && self.plan.performed.connects
                    && !self.plan.network.private =>
            {
                let socket = request.borrow(request.int(0))?;
                perform::bind(&socket, &raw)?;
                self.abstract_names.add(&socket)?;
                Err(Rejection::Answered(Reply::Return(0)))
            }
            Address::Abstract(_) | Address::Other => Ok(()),
        }
    }

    /// Listening binds an unbound socket, which Landlock does not see.
    pub(super) fn listen(&mut self, request: &Request) -> Checked {
        if Socket::of(request, false)?.protocol()? != Some(Protocol::Tcp) {
            return Ok(());
        }
        let server = match request.borrow(request.int(0)) {
            Ok(server) => TcpListener::from(server),
            // Container runtimes refuse that call. The port was checked when it was bound.
            Err(_) if self.plan.network.own_loopback || !self.plan.network.bind_tcp.is_empty() => {
                return Ok(());
            }
            Err(errno) => return Err(errno.into()),
        };
        let address = server.local_addr().map_err(errno_of)?;
        match self
            .query
            .address(Operation::NETWORK_INBOUND, Protocol::Tcp, address)
        {
            Err(_) if self.plan.network.own_loopback => return Ok(()),
            verdict => verdict?,
        }
        if let Some(relay) = self.relay.as_mut().filter(|_| address.port() != 0) {
            let published = relay.publish(&OwnedFd::from(server), address);
            published.map_err(|error| Rejection::Answered(Reply::Fail(errno_of(error))))?;
        }
        Ok(())
    }
}

fn errno_of(error: std::io::Error) -> Errno {
    error.try_into().unwrap_or(Errno::EIO)
}

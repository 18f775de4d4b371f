//! Calls on sockets.

use std::ffi::{OsStr, c_int};
use std::mem::offset_of;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use nix::errno::Errno;

use super::request::{Caller, Reply, Request};
use super::resolve::ResolvedName;
use super::{Checked, Observer, Rejection};
use crate::sandbox::linux::kernel::sys;
use crate::sbpl::{Operation, Protocol, VnodeType};

enum Address {
    Internet(SocketAddr),
    Path(PathBuf),
    /// A Unix socket with a name but no file.
    Abstract(String),
    /// Netlink, none at all, or one that the kernel will reject.
    Other,
}

impl Observer {
    /// `connect`, or a send to an address.
    pub(super) fn send_to(&mut self, request: &Request, address: usize, length: c_int) -> Checked {
        match read_address(request.caller(), address, length)? {
            Address::Internet(address) => {
                // The C library connects to port 0 only to learn its own address.
                let Some(protocol) = protocol(request)?.filter(|_| address.port() != 0) else {
                    return Ok(());
                };
                self.query
                    .address(Operation::NETWORK_OUTBOUND, protocol, address)?;
                if let (Protocol::Tcp, Some(relay)) = (protocol, &mut self.relay) {
                    // Then the port is closed or served inside, and the kernel gives the answer.
                    let _ = relay.import(address);
                }
                Ok(())
            }
            Address::Path(path) => {
                match self
                    .resolver
                    .resolve(request.caller(), libc::AT_FDCWD, &path, true)?
                {
                    Some(resolved) => self.check(Operation::NETWORK_OUTBOUND, &resolved),
                    None => Ok(()),
                }
            }
            Address::Abstract(name) if !self.plan.network.abstract_sockets_are_private => {
                Ok(self.query.file(
                    Operation::NETWORK_OUTBOUND,
                    name.as_ref(),
                    VnodeType::Socket,
                )?)
            }
            Address::Abstract(_) | Address::Other => Ok(()),
        }
    }

    /// An `mmsghdr` begins with a `msghdr`.
    pub(super) fn send_messages(&mut self, request: &Request, count: u32) -> Checked {
        let caller = request.caller();
        for index in 0..count.min(libc::UIO_MAXIOV as u32) as usize {
            let header = request
                .address(1)
                .wrapping_add(index * size_of::<libc::mmsghdr>());
            let address = usize::from_ne_bytes(caller.read_array(header)?);
            if address != 0 {
                let length = header.wrapping_add(offset_of!(libc::msghdr, msg_namelen));
                self.send_to(
                    request,
                    address,
                    c_int::from_ne_bytes(caller.read_array(length)?),
                )?;
            }
        }
        Ok(())
    }

    pub(super) fn bind(&mut self, request: &Request) -> Checked {
        let caller = request.caller();
        match read_address(caller, request.address(1), request.int(2))? {
            Address::Internet(address) => match protocol(request)? {
                // Resolvers do this before they send, as the kernel otherwise would.
                Some(Protocol::Udp)
                    if address.port() == 0 && !self.plan.network.connect_udp.is_empty() =>
                {
                    Ok(())
                }
                Some(protocol) => {
                    Ok(self
                        .query
                        .address(Operation::NETWORK_BIND, protocol, address)?)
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
            Address::Abstract(_) | Address::Other => Ok(()),
        }
    }

    /// Listening binds an unbound socket, which Landlock does not see.
    pub(super) fn listen(&mut self, request: &Request) -> Checked {
        if protocol(request)? != Some(Protocol::Tcp) {
            return Ok(());
        }
        let server = sys::borrow_descriptor(request.caller().process().0, request.int(0));
        let server = match server {
            Ok(server) => TcpListener::from(server),
            // Container runtimes refuse that call. The port was checked when it was bound.
            Err(_) if !self.plan.network.bind_tcp.is_empty() => return Ok(()),
            Err(errno) => return Err(errno.into()),
        };
        let address = server.local_addr().map_err(errno_of)?;
        self.query
            .address(Operation::NETWORK_INBOUND, Protocol::Tcp, address)?;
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

/// Of the socket that is the call's first argument.
fn protocol(request: &Request) -> nix::Result<Option<Protocol>> {
    match request
        .caller()
        .with_link(request.int(0), sys::socket_protocol)
    {
        Ok(name) if name.starts_with(b"TCP") => Ok(Some(Protocol::Tcp)),
        Ok(name) if name.starts_with(b"UDP") => Ok(Some(Protocol::Udp)),
        Ok(_) | Err(Errno::ENOENT | Errno::ENODATA | Errno::EOPNOTSUPP) => Ok(None),
        Err(errno) => Err(errno),
    }
}

fn read_address(caller: Caller, address: usize, length: c_int) -> nix::Result<Address> {
    let mut storage = [0; size_of::<libc::sockaddr_storage>()];
    let length = (length.cast_unsigned() as usize).min(storage.len());
    caller.read(address, &mut storage[..length])?;
    Ok(parse_address(&storage[..length]).unwrap_or(Address::Other))
}

fn parse_address(bytes: &[u8]) -> Option<Address> {
    let (family, rest) = bytes.split_first_chunk()?;
    let port = || Some(u16::from_be_bytes(*rest.first_chunk()?));
    Some(match c_int::from(u16::from_ne_bytes(*family)) {
        // UDP sends to an unspecified family as to AF_INET. A disconnect has port 0.
        libc::AF_INET | libc::AF_UNSPEC => {
            Address::Internet((Ipv4Addr::from(*rest.get(2..)?.first_chunk::<4>()?), port()?).into())
        }
        libc::AF_INET6 => Address::Internet(
            (
                Ipv6Addr::from(*rest.get(6..)?.first_chunk::<16>()?),
                port()?,
            )
                .into(),
        ),
        libc::AF_UNIX => match rest.split_first()? {
            (0, name) => Address::Abstract(format!("@{}", String::from_utf8_lossy(name))),
            _ => Address::Path(OsStr::from_bytes(rest.split(|&byte| byte == 0).next()?).into()),
        },
        _ => return None,
    })
}

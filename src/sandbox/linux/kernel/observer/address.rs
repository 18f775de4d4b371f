//! A socket address that a process passed to a call.

use std::ffi::{OsStr, c_int};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use nix::errno::Errno;

use super::request::Caller;

/// A copy of a `sockaddr`.
pub struct RawAddress(pub Vec<u8>);

pub enum Address {
    Internet(SocketAddr),
    Path(PathBuf),
    /// A Unix socket with a name but no file.
    Abstract(Vec<u8>),
    /// Netlink, none at all, or one that the kernel will reject.
    Other,
}

impl RawAddress {
    pub fn read(caller: Caller, address: usize, length: c_int) -> nix::Result<RawAddress> {
        let length = usize::try_from(length).map_err(|_| Errno::EINVAL)?;
        let mut bytes = vec![0; length.min(size_of::<libc::sockaddr_storage>())];
        caller.read(address, &mut bytes)?;
        Ok(RawAddress(bytes))
    }

    pub fn family(&self) -> Option<c_int> {
        Some(u16::from_ne_bytes(*self.0.first_chunk()?).into())
    }

    pub fn parse(&self) -> Address {
        parse_address(&self.0).unwrap_or(Address::Other)
    }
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
            (0, name) => Address::Abstract(name.to_vec()),
            _ => Address::Path(OsStr::from_bytes(rest.split(|&byte| byte == 0).next()?).into()),
        },
        _ => return None,
    })
}

//! The UDP ports and abstract Unix sockets that are bound in a network namespace.
//!
//! A call to one that is outside the sandbox fails as if nothing were there. Programs also try many
//! that exist nowhere, so only this table shows which failures the sandbox caused.

use std::collections::HashSet;
use std::fs;

#[derive(Debug, PartialEq, Eq, Hash)]
pub enum BoundName {
    UdpPort(u16),
    /// As [`abstract_name`] spells it.
    Abstract(String),
}

#[derive(Debug, Default)]
pub struct SocketTable(HashSet<BoundName>);

impl SocketTable {
    /// Reads the table of this thread's network namespace. A kernel without IPv6 has no `udp6`.
    pub fn read() -> SocketTable {
        let [udp, udp6, unix] = ["udp", "udp6", "unix"].map(|name| {
            let bytes = fs::read(format!("/proc/thread-self/net/{name}")).unwrap_or_default();
            String::from_utf8_lossy(&bytes).into_owned()
        });
        SocketTable::parse(&(udp + &udp6), &unix)
    }

    fn parse(udp: &str, unix: &str) -> SocketTable {
        let ports = udp.lines().filter_map(|line| {
            let mut ports = (line.split_whitespace().skip(1))
                .map(|address| u16::from_str_radix(address.rsplit(':').next()?, 16).ok());
            // A socket with a remote port is a client's.
            let (local, remote) = (ports.next()??, ports.next()??);
            (remote == 0).then_some(BoundName::UdpPort(local))
        });
        let names = unix.lines().filter_map(|line| {
            let (columns, name) = line.split_once(" @")?;
            (!columns.contains('/')).then(|| BoundName::Abstract(format!("@{name}")))
        });
        SocketTable(ports.chain(names).collect())
    }

    pub fn has(&self, name: &BoundName) -> bool {
        self.0.contains(name)
    }
}

/// As the kernel and `ss` print it: with `@` for each NUL, including the one before `name`.
pub fn abstract_name(name: &[u8]) -> String {
    format!("@{}", String::from_utf8_lossy(name).replace('\0', "@"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn servers_are_listed_but_not_clients_or_socket_files() {
        let udp = "\
   sl  local_address rem_address   st tx_queue rx_queue
  10: 0100007F:1FBD 00000000:0000 07 00000000:00000000
  11: 0100007F:C001 0100007F:1FBD 01 00000000:00000000
  12: 00000000000000000000000001000000:14E9 00000000000000000000000000000000:0000 07";
        let unix = "\
Num       RefCount Protocol Flags    Type St Inode Path
0000000000000000: 00000002 00000000 00010000 0001 01   901 @my bus@@
0000000000000000: 00000002 00000000 00010000 0001 01   902 /run/a @b
0000000000000000: 00000003 00000000 00000000 0001 03   903";
        let expected = [
            BoundName::UdpPort(8125),
            BoundName::UdpPort(5353),
            BoundName::Abstract(abstract_name(b"my bus\0\0")),
        ];
        assert_eq!(SocketTable::parse(udp, unix).0, expected.into());
    }
}

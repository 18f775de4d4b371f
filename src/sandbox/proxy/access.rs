//! Which names and addresses may be reached. Nothing here touches the network.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::Cause;
use crate::policy::host::{Endpoint, HostPattern, Listing};

/// Hosts that the user allows while the command runs, and the record of which were reached.
pub trait LiveHosts: Send + Sync {
    fn allowed(&self) -> Vec<HostPattern>;

    /// Whether the user allows `endpoint` now. It may block for a bounded time.
    fn ask(&self, endpoint: &Endpoint) -> bool;

    fn record(&self, endpoint: &Endpoint, was_reached: bool);
}

#[derive(Default)]
pub struct HostRules {
    /// Whether a listed name may lead to a local address that is not listed.
    pub allows_local: bool,
    pub allow: Vec<HostPattern>,
    pub deny: Vec<HostPattern>,
}

impl HostRules {
    /// The same rules, with `more` listed too.
    pub fn with(&self, more: impl IntoIterator<Item = impl Into<HostPattern>>) -> HostRules {
        let more = more.into_iter().map(Into::into);
        HostRules {
            allow: self.allow.iter().cloned().chain(more).collect(),
            deny: self.deny.clone(),
            allows_local: self.allows_local,
        }
    }

    /// Checks what a client asked for, before any lookup: a query can itself carry data out.
    pub fn admit(&self, endpoint: &Endpoint) -> Result<(), Cause> {
        match Listing::of(endpoint, &self.allow, &self.deny) {
            Listing::Allowed => Ok(()),
            Listing::Denied(pattern) => Err(Cause::Denied(pattern.clone())),
            Listing::NotListed => Err(Cause::NotListed),
        }
    }

    /// Those of an admitted host's addresses that may be connected to; never an empty list.
    pub fn screen(&self, addresses: &[IpAddr], port: u16) -> Result<Vec<IpAddr>, Cause> {
        let mut usable = Vec::new();
        let mut refusal = None;
        for address in addresses.iter().map(IpAddr::to_canonical) {
            let host = address.into();
            match self.admit(&Endpoint { host, port }) {
                Ok(()) => usable.push(address),
                Err(Cause::NotListed) if self.allows_local || !is_local(address) => {
                    usable.push(address)
                }
                Err(Cause::NotListed) => _ = refusal.get_or_insert(Cause::LocalAddress(address)),
                Err(denied) => _ = refusal.get_or_insert(denied),
            }
        }
        if usable.is_empty() {
            return Err(refusal.unwrap_or(Cause::Nonexistent));
        }
        Ok(usable)
    }
}

/// Whether `address` leads to this machine, its networks or its cloud's metadata service.
pub fn is_local(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => is_local_v4(address),
        IpAddr::V6(address) => match embedded_v4(address) {
            Some(address) => is_local_v4(address),
            // Only 2000::/3 is routed on the internet.
            None => address.segments()[0] & 0xe000 != 0x2000,
        },
    }
}

fn is_local_v4(address: Ipv4Addr) -> bool {
    match address.octets() {
        // "This network": connecting to 0.0.0.0 reaches loopback.
        [0, ..] => true,
        // Carrier-grade NAT, which mesh VPNs use too.
        [100, 64..=127, ..] => true,
        // Protocol assignments, and Azure's host agent.
        [192, 0, 0, _] | [168, 63, 129, 16] => true,
        // Multicast, reserved and broadcast.
        [224..=255, ..] => true,
        _ => address.is_loopback() || address.is_private() || address.is_link_local(),
    }
}

/// The IPv4 address that a mapped, NAT64 or 6to4 address stands for.
fn embedded_v4(address: Ipv6Addr) -> Option<Ipv4Addr> {
    match address.segments() {
        [0, 0, 0, 0, 0, 0xffff, high, low]
        | [0x64, 0xff9b, 0, 0, 0, 0, high, low]
        | [0x2002, high, low, ..] => Some((u32::from(high) << 16 | u32::from(low)).into()),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn list<T: std::str::FromStr<Err: std::fmt::Debug>>(words: &str) -> Vec<T> {
        let words = words.split_whitespace();
        words.map(|word| word.parse().unwrap()).collect()
    }

    fn access(allow: &str, deny: &str) -> HostRules {
        HostRules {
            allow: list(allow),
            deny: list(deny),
            allows_local: false,
        }
    }

    #[test]
    fn local_addresses_are_recognised_in_every_form() {
        let local = "127.0.0.1 127.9.9.9 0.0.0.0 10.0.0.1 172.16.0.1 172.31.255.255 192.168.1.1 \
            169.254.169.254 100.100.100.200 192.0.0.192 168.63.129.16 224.0.0.251 255.255.255.255 \
            :: ::1 fe80::1 fd00:ec2::254 fec0::1 ff02::1 ::ffff:10.0.0.1 ::127.0.0.1 \
            64:ff9b::169.254.169.254 64:ff9b:1::1 2002:7f00:1::";
        for address in list(local) {
            assert!(is_local(address), "{address}");
        }
        let public = "192.0.2.1 172.15.0.1 172.32.0.1 100.63.0.1 100.128.0.1 2001:db8::1 \
            ::ffff:192.0.2.1 64:ff9b::192.0.2.1 2002:c000:201::";
        for address in list(public) {
            assert!(!is_local(address), "{address}");
        }
    }

    #[test]
    fn a_deny_wins_over_any_allow() {
        let access = access("*.example.com ads.example.com", "ads.example.com");
        let admit = |endpoint: &str| access.admit(&endpoint.parse().unwrap());
        let denied = Cause::Denied(access.deny[0].clone());
        assert_eq!(admit("api.example.com:443"), Ok(()));
        assert_eq!(admit("ADS.example.com.:443"), Err(denied));
        assert_eq!(admit("example.com:443"), Err(Cause::NotListed));
    }

    #[test]
    fn a_local_address_is_usable_only_where_it_is_listed_itself() {
        let access = access("*.example.com 10.0.0.5:443", "");
        let found = list("::ffff:10.0.0.5 10.0.0.6 192.0.2.1");
        assert_eq!(access.screen(&found, 443), Ok(list("10.0.0.5 192.0.2.1")));
        assert_eq!(access.screen(&found, 22), Ok(list("192.0.2.1")));
        let refusal = Cause::LocalAddress("10.0.0.5".parse().unwrap());
        assert_eq!(access.screen(&found[..2], 22), Err(refusal));
    }

    #[test]
    fn a_denied_address_is_not_reached_through_an_allowed_name() {
        let access = access("example.com", "192.0.2.1");
        let denied = Cause::Denied(access.deny[0].clone());
        assert_eq!(access.screen(&list("192.0.2.1"), 443), Err(denied));
    }
}

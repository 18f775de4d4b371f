//! Connections that did not happen: what the client is told, and what the run reports.

use std::fmt;
use std::net::IpAddr;

use crate::denial::{Counter, Denial, Resource};
use crate::policy::host::{Endpoint, HostPattern};
use crate::sbpl::Operation;
use crate::text::shell_word;

/// A client that invents names cannot make the record grow past this.
const MAX_DISTINCT: usize = 1000;

/// A connection that was asked for and not made.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Failure {
    pub endpoint: Endpoint,
    pub cause: Cause,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Cause {
    NotListed,
    Denied(HostPattern),
    /// The name is listed, but leads to this unlisted loopback, private or link-local address.
    LocalAddress(IpAddr),
    /// Allowed, but the name has no address.
    Nonexistent,
    /// Allowed, but the lookup, the connection or the upstream proxy failed in this way.
    Unreachable(String),
}

/// What a proxy refused or could not reach, each once, in the order first seen.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ProxyReport {
    /// The failures that were the policy's doing.
    pub denials: Vec<Denial>,
    pub failures: Vec<Failure>,
    /// Why the lists are incomplete.
    pub gap: Option<String>,
}

impl Failure {
    /// What the policy refused, or `None` if the policy was not the cause.
    pub fn refused(&self) -> Option<Endpoint> {
        match self.cause {
            Cause::NotListed | Cause::Denied(_) => Some(self.endpoint.clone()),
            Cause::LocalAddress(address) => Some(Endpoint {
                host: address.into(),
                port: self.endpoint.port,
            }),
            Cause::Nonexistent | Cause::Unreachable(_) => None,
        }
    }

    /// What would have to be listed to let this connection through, if that would.
    pub fn allowable(&self) -> Option<Endpoint> {
        self.refused()
            .filter(|_| !matches!(self.cause, Cause::Denied(_)))
    }

    /// The flag that would let this connection through, if one would.
    pub fn flag(&self) -> Option<String> {
        let pattern = match (&self.cause, self.allowable()?) {
            (Cause::NotListed, Endpoint { host, port: 443 }) => host.to_string(),
            (_, endpoint) => endpoint.to_string(),
        };
        Some(format!("--domain {}", shell_word(&pattern)))
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Failure { endpoint, cause } = self;
        match cause {
            Cause::NotListed => write!(f, "blocked {endpoint}: the host is not listed"),
            Cause::Denied(pattern) => write!(
                f,
                "blocked {endpoint}: `{pattern}` is denied, and a deny wins; \
                 remove it from --deny-domain or deny_domains"
            ),
            Cause::LocalAddress(address) => write!(
                f,
                "blocked {endpoint}: it resolves to {address}, a local or private address"
            ),
            Cause::Nonexistent => write!(
                f,
                "no such host: {} is allowed, but the name does not exist",
                endpoint.host
            ),
            Cause::Unreachable(why) => write!(f, "{endpoint} is allowed, but unreachable: {why}"),
        }?;
        self.flag()
            .map_or(Ok(()), |flag| write!(f, "; allow it with {flag}"))
    }
}

/// The proxy's denial of `endpoint`. It cannot tell which process was its client.
pub fn host_denial(endpoint: Endpoint) -> Denial {
    Denial::of_profile(
        "proxy",
        Operation::NETWORK_OUTBOUND,
        Resource::Host(endpoint),
    )
}

/// Failures as they happen, with how often each did.
pub type Failures = Counter<Failure, Failure, MAX_DISTINCT>;

impl Failures {
    pub fn report(&self) -> ProxyReport {
        let denial = |(failure, count): &(Failure, u64)| {
            Some(Denial {
                count: *count,
                ..host_denial(failure.refused()?)
            })
        };
        let left_out = self.left_out();
        ProxyReport {
            denials: self.counts().iter().filter_map(denial).collect(),
            failures: self.counts().iter().map(|(seen, _)| seen.clone()).collect(),
            gap: (left_out > 0).then(|| {
                format!("the proxy records {MAX_DISTINCT} hosts, and left out {left_out} more")
            }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_record_is_bounded_and_says_so() {
        let mut record = Failures::default();
        for number in (0..MAX_DISTINCT + 5).chain([0]) {
            let failure = Failure {
                endpoint: format!("h{number}.example:443").parse().unwrap(),
                cause: Cause::NotListed,
            };
            record.add(failure, 1, Failure::clone);
        }
        let report = record.report();
        assert_eq!(report.denials.len(), MAX_DISTINCT);
        assert_eq!(report.denials[0].count, 2);
        assert!(report.gap.unwrap().contains("5 more"));
    }
}

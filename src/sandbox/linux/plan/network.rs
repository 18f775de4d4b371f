//! Rules on addresses, as a choice of network and as Landlock's port lists.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use serde::{Deserialize, Serialize};

use super::{alternatives, governs};
use crate::policy::OWN_LOOPBACK;
use crate::sandbox::linux::host::{HostFeatures, abi};
use crate::sandbox::linux::profile_query::ProfileQuery;
use crate::sbpl::{Action, Filter, Operation, Protocol, Rule};

/// To ask the evaluator about any host but this one, and about any port.
const ELSEWHERE: Ipv4Addr = Ipv4Addr::new(203, 0, 113, 1);
const SOME_PORT: u16 = u16::MAX;

#[derive(Debug, Serialize, Deserialize)]
pub struct NetworkPlan {
    /// The sandbox has a network of its own, with only a loopback interface.
    pub private: bool,
    /// There every port may be used. The lists below then say only what crosses to the host.
    pub own_loopback: bool,
    pub connect_tcp: Ports,
    pub bind_tcp: Ports,
    pub connect_udp: Ports,
    pub bind_udp: Ports,
    /// Some UDP port is granted on `localhost` alone, which Landlock cannot say.
    pub udp_hosts_matter: bool,
    /// The same for TCP.
    pub tcp_hosts_matter: bool,
    /// Whether Landlock keeps a process from the abstract Unix sockets outside.
    pub scopes_abstract_sockets: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ports {
    Any,
    Only(BTreeSet<u16>),
}

impl Ports {
    pub fn is_empty(&self) -> bool {
        matches!(self, Ports::Only(ports) if ports.is_empty())
    }

    pub fn insert(&mut self, port: u16) {
        if let Ports::Only(ports) = self {
            ports.insert(port);
        }
    }
}

impl NetworkPlan {
    pub fn plan(query: &ProfileQuery, host: &HostFeatures) -> NetworkPlan {
        let ports = |operation, protocol, ip| allowed_ports(query, operation, protocol, ip);
        let connect = |protocol, ip| ports(Operation::NETWORK_OUTBOUND, protocol, ip);
        let bind = |protocol| ports(Operation::NETWORK_BIND, protocol, Ipv4Addr::LOCALHOST);
        let connect_udp = connect(Protocol::Udp, Ipv4Addr::LOCALHOST);
        let udp_elsewhere = connect(Protocol::Udp, ELSEWHERE);
        let connect_tcp = connect(Protocol::Tcp, Ipv4Addr::LOCALHOST);
        let tcp_elsewhere = connect(Protocol::Tcp, ELSEWHERE);
        let is_local = udp_elsewhere.is_empty() && tcp_elsewhere.is_empty();
        let private = is_local && host.has_namespaces();
        NetworkPlan {
            private,
            own_loopback: private
                && query.allows_any_type(Operation::NETWORK_BIND, OWN_LOOPBACK.as_ref()),
            tcp_hosts_matter: connect_tcp != tcp_elsewhere,
            connect_tcp,
            bind_tcp: bind(Protocol::Tcp),
            udp_hosts_matter: connect_udp != udp_elsewhere,
            connect_udp,
            bind_udp: bind(Protocol::Udp),
            scopes_abstract_sockets: host.abi >= abi::SCOPES,
        }
    }

    /// Whether TCP has to cross to the host's loopback, other than to sbgen's own services.
    pub fn needs_relay(&self, services: &[u16]) -> bool {
        let only_services = matches!(&self.connect_tcp, Ports::Only(ports) if ports.iter().all(|port| services.contains(port)));
        self.private && !(only_services && self.bind_tcp.is_empty())
    }
}

fn allowed_ports(
    query: &ProfileQuery,
    operation: Operation,
    protocol: Protocol,
    ip: Ipv4Addr,
) -> Ports {
    let allows = |port: &u16| {
        query
            .address(operation, protocol, (ip, *port).into())
            .is_ok()
    };
    let is_relevant = |rule: &&Rule| rule.action() == Action::Allow && governs(rule, operation);
    let filters = query
        .rules()
        .iter()
        .filter(is_relevant)
        .flat_map(alternatives);
    let named: BTreeSet<u16> = filters
        .filter_map(|filter| match filter {
            Filter::Network(endpoint) => endpoint.port,
            _ => None,
        })
        .collect();
    match (1..=SOME_PORT).rfind(|port| !named.contains(port)) {
        Some(unnamed) if allows(&unnamed) => Ports::Any,
        _ => Ports::Only(named.into_iter().filter(allows).collect()),
    }
}

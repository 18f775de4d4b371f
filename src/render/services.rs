//! Rules on everything but files: processes, system services and the network.

use std::collections::BTreeSet;

use super::quote;
use super::section::{Action, Section};
use crate::policy::{Condition, Filter, Hosts, Network, PolicyError, Port, Region, Resolved};

const HTTPS: u16 = 443;

pub fn system(resolved: &Resolved) -> Result<Section, PolicyError> {
    let mut section = Section::new("Processes and system services");
    let network = &resolved.network;
    let is_direct =
        network.open || (resolved.hosts == Hosts::ByPort && !network.domains.is_empty());
    for (origin, rule) in &resolved.rules {
        if rule.when == Some(Condition::DirectNetwork) && !is_direct {
            continue;
        }
        let mut comment = format!("{origin}: {}", rule.why);
        if super::is_reported(origin, resolved) {
            comment += " (reported)";
        }
        let (action, operations) = if rule.deny.is_empty() {
            (Action::Allow, rule.allow.join(" "))
        } else {
            (Action::Deny, rule.deny.join(" "))
        };
        let any_of = |(filter, values): (&Filter, &Vec<String>)| {
            values
                .iter()
                .map(|value| quote::system_filter(*filter, value))
                .collect()
        };
        let groups: Vec<Vec<String>> = rule.only.iter().map(any_of).collect::<Result<_, _>>()?;
        match groups.as_slice() {
            [] => section.add_unfiltered(&comment, action, &operations),
            [filters] => filters
                .iter()
                .for_each(|filter| section.add(&comment, action, &operations, filter.clone())),
            _ => {
                let each: Vec<_> = groups
                    .iter()
                    .map(|filters| format!("(require-any {})", filters.join(" ")))
                    .collect();
                section.add(
                    &comment,
                    action,
                    &operations,
                    format!("(require-all {})", each.join(" ")),
                );
            }
        }
    }
    Ok(section)
}

/// Only allows: denies of ports are reported to hold for some ports and not for others. And only
/// `remote` for connections: a `local` filter there matches every unbound socket.
pub fn network(network: &Network, hosts: Hosts) -> Result<Section, PolicyError> {
    let mut section = Section::new("Network");
    let mut connect =
        |comment: &str, filter| section.add(comment, Action::Allow, "network-outbound", filter);
    let loopback = |port: Port| format!("(remote tcp \"localhost:{port}\")");
    if network.open {
        connect(
            "--network open: every host and port",
            "(remote ip)".to_owned(),
        );
    }
    let domains = network
        .domains
        .iter()
        .map(ToString::to_string)
        .collect::<Vec<_>>();
    let domains = if domains.is_empty() {
        "none".to_owned()
    } else {
        domains.join(", ")
    };
    if let Hosts::ByProxy(port) = hosts {
        if let Some(port) = port {
            connect(
                &format!("the proxy, which filters by host name; listed: {domains}"),
                loopback(Port::Number(port)),
            );
        }
        for forward in &network.forward {
            connect(
                &format!("--forward {forward}"),
                loopback(Port::Number(forward.local_port)),
            );
        }
    } else {
        let comment = format!(
            "listed hosts: {domains}\nThis profile filters by port only, so it reaches any host there. `sbgen run` filters by name."
        );
        let ports: BTreeSet<_> = network
            .domains
            .iter()
            .map(|domain| domain.port().unwrap_or(HTTPS))
            .collect();
        for port in ports {
            connect(&comment, format!("(remote tcp \"*:{port}\")"));
        }
    }
    for port in &network.connect {
        connect("--connect: a server on this machine", loopback(*port));
    }
    for port in network.listen.iter().filter(|port| **port != Port::Any) {
        connect("--listen: the sandbox's own server", loopback(*port));
    }
    for port in &network.listen {
        let filter = format!("(local tcp \"localhost:{port}\")");
        section.add(
            "--listen: serving on loopback",
            Action::Allow,
            "network-bind network-inbound",
            filter,
        );
    }
    for socket in &network.sockets {
        let filter = quote::region(&Region::subpath(socket.path.clone()))?;
        section.add(
            "Unix sockets",
            Action::Allow,
            "network-bind network-inbound network-outbound",
            filter,
        );
    }
    Ok(section)
}

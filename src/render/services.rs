//! Rules on everything but files: processes, system services and the network.

use std::collections::BTreeSet;

use super::filter::FilterExpr;
use super::section::{Head, Section};
use crate::policy::{Condition, Hosts, Network, OWN_LOOPBACK, PolicyError, Port, Region, Resolved};
use crate::sbpl::Action;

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
        if let Some(caveat) = super::default_caveat(origin, resolved) {
            comment += &format!(" ({caveat})");
        }
        let head = match rule.deny.is_empty() {
            true => Head::new(Action::Allow, &rule.allow.join(" "), comment),
            false => Head::new(Action::Deny, &rule.deny.join(" "), comment),
        };
        let groups = rule.only.iter().map(|(filter, values)| {
            values
                .iter()
                .map(|value| FilterExpr::system(*filter, value))
                .collect()
        });
        let groups: Vec<Vec<FilterExpr>> = groups.collect::<Result<_, _>>()?;
        match &groups[..] {
            [] => section.add_unfiltered(&head),
            [filters] => filters.iter().for_each(|filter| section.add(&head, filter)),
            _ => section.add(
                &head,
                &FilterExpr::all(groups.into_iter().map(FilterExpr::any)),
            ),
        }
    }
    Ok(section)
}

/// Only allows: denies of ports are reported to hold for some ports and not for others. And only
/// `remote` for connections: a `local` filter there matches every unbound socket.
pub fn network(network: &Network, hosts: Hosts) -> Result<Section, PolicyError> {
    let mut section = Section::new("Network");
    let mut connect = |comment: &str, filter| {
        section.add(
            &Head::new(Action::Allow, "network-outbound", comment),
            &filter,
        );
    };
    let loopback =
        |port: Port| FilterExpr::fixed("remote tcp", format_args!("\"localhost:{port}\""));
    if network.open {
        connect(
            "--network open: every host and port",
            FilterExpr::fixed("remote", "ip"),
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
            connect(
                &comment,
                FilterExpr::fixed("remote tcp", format_args!("\"*:{port}\"")),
            );
        }
    }
    for port in &network.connect {
        connect("--connect: a server on this machine", loopback(*port));
    }
    for port in network.listen.iter().filter(|port| **port != Port::Any) {
        connect("--listen: the sandbox's own server", loopback(*port));
    }
    let head = Head::new(
        Action::Allow,
        "network-bind network-inbound",
        "--listen: serving on loopback",
    );
    for port in &network.listen {
        section.add(
            &head,
            &FilterExpr::fixed("local tcp", format_args!("\"localhost:{port}\"")),
        );
    }
    let all = "network-bind network-inbound network-outbound";
    if network.own_loopback {
        let comment = "--auto: every port of a loopback that is the sandbox's own, where the host can make one";
        let own = FilterExpr::fixed("literal", format_args!("\"{OWN_LOOPBACK}\""));
        section.add(&Head::new(Action::Allow, all, comment), &own);
    }
    let head = Head::new(Action::Allow, all, "Unix sockets");
    for socket in &network.sockets {
        section.add(
            &head,
            &FilterExpr::region(&Region::subpath(socket.path.clone()))?,
        );
    }
    Ok(section)
}

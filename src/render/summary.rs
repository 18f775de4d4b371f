//! What a profile grants, in a few lines for its head.

use crate::policy::{Access, Grant, Hosts, Origin, Region, Resolved};
use crate::text::printable;

const LABEL_WIDTH: usize = 13;
const LINE_WIDTH: usize = 97;
/// The rules below name the rest.
const MAX_ITEMS: usize = 12;

pub fn lines(resolved: &Resolved) -> Vec<String> {
    let home = resolved.target.real_home();
    let short = |region: &Region| match home.way_to(&region.path) {
        Some(_) if !home.is_root() => region.to_string().replacen(home.as_str(), "~", 1),
        _ => region.to_string(),
    };
    let granted = |picks: &dyn Fn(&Grant) -> bool| {
        let grants = resolved.grants.iter().filter(|grant| picks(grant));
        Vec::from_iter(grants.map(|grant| short(&grant.region)))
    };
    let is_built_in = |origin: &Origin| {
        matches!(
            origin,
            Origin::Runtime | Origin::Baseline | Origin::Launch | Origin::Template(_)
        )
    };
    let reads = |grant: &Grant| grant.access == Access::Read;
    let writes = |grant: &Grant| grant.access == Access::Write;

    let mut write = granted(&|grant| writes(grant) && !is_built_in(&grant.origin));
    write.extend(granted(&|grant| {
        writes(grant) && matches!(grant.origin, Origin::Template(_))
    }));
    write.push("devices and temporary files".to_owned());
    let mut read = vec![
        "all that can be written".to_owned(),
        "the read baseline".to_owned(),
    ];
    let of_templates =
        granted(&|grant| reads(grant) && matches!(grant.origin, Origin::Template(_)));
    read.extend(
        (!of_templates.is_empty())
            .then(|| format!("{} paths of the templates", of_templates.len())),
    );
    read.extend(granted(&|grant| {
        reads(grant) && !is_built_in(&grant.origin)
    }));
    let denies = resolved.denies.iter().filter(|deny| deny.origin.is_user());

    let rows = [
        ("Workspace", vec![resolved.target.workspace.to_string()]),
        (
            "Templates",
            Vec::from_iter(resolved.templates.iter().map(ToString::to_string)),
        ),
        ("Write", write),
        ("Read", read),
        (
            "Credentials",
            granted(&|grant| grant.names_credential && grant.origin != Origin::Launch),
        ),
        (
            "Secrets",
            Vec::from_iter(
                resolved
                    .secrets
                    .iter()
                    .map(|secret| format!("{} (kept outside)", secret.name)),
            ),
        ),
        ("Network", network(resolved)),
        (
            "Your denies",
            Vec::from_iter(denies.map(|deny| short(&deny.region))),
        ),
    ];
    rows.into_iter()
        .flat_map(|(label, items)| wrapped(label, items))
        .collect()
}

fn network(resolved: &Resolved) -> Vec<String> {
    let network = &resolved.network;
    let mut items = Vec::from_iter(network.open.then(|| "every host".to_owned()));
    items.extend(network.own_loopback.then(|| "its own loopback".to_owned()));
    if resolved.hosts == Hosts::ByPort && !network.domains.is_empty() {
        items.push("any host on the ports of these".to_owned());
    }
    items.extend(network.domains.iter().map(ToString::to_string));
    items.extend(
        network
            .connect
            .iter()
            .map(|port| format!("localhost:{port}")),
    );
    items.extend(
        network
            .listen
            .iter()
            .map(|port| format!("listening on {port}")),
    );
    let own = resolved
        .grants
        .iter()
        .filter(|grant| grant.origin == Origin::Launch);
    let given = network
        .sockets
        .iter()
        .filter(|socket| !own.clone().any(|grant| grant.region.holds(&socket.path)));
    items.extend(given.map(|socket| format!("sockets in {}", socket.path)));
    items
}

fn wrapped(label: &str, mut items: Vec<String>) -> Vec<String> {
    let more = items.split_off(items.len().min(MAX_ITEMS)).len();
    items.extend((more > 0).then(|| format!("and {more} more")));
    let mut items = items.iter().map(|item| printable(item));
    let first = items.next().unwrap_or("none".into());
    let (mut lines, mut line) = (Vec::new(), format!("{label:LABEL_WIDTH$}{first}"));
    for item in items {
        line.push(',');
        if line.len() + item.len() >= LINE_WIDTH {
            lines.push(std::mem::replace(&mut line, " ".repeat(LABEL_WIDTH - 1)));
        }
        line = format!("{line} {item}");
    }
    lines.push(line);
    lines
}

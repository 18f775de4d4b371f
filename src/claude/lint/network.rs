//! Domains, sockets and Mach services.

use std::collections::HashSet;

use crate::claude::pattern::{has_inner_star, has_wildcard, with_tilde, without_tail};
use crate::claude::permission::PermissionRule;
use crate::claude::settings::{Item, Settings};
use crate::finding::Finding;
use crate::finding::Severity::{Error, Note, Warning};
use crate::policy::catalogue::CATALOGUE;
use crate::policy::host::{HostError, HostPattern};

pub fn findings(settings: &Settings) -> Vec<Finding> {
    let allowed = settings.items("network.allowedDomains");
    let denied = settings.items("network.deniedDomains");
    let denied_names: HashSet<_> =
        (denied.iter().map(|deny| deny.text.to_ascii_lowercase())).collect();
    let mut findings = Vec::new();
    for item in &allowed {
        findings.extend(too_wide(settings, item).or_else(|| malformed(settings, item, item.text)));
        if denied_names.contains(&item.text.to_ascii_lowercase()) {
            let message = format!("{:?} is in deniedDomains too, and deny wins", item.text);
            findings.push(settings.finding(
                Warning,
                "grant-without-effect",
                &item.location,
                message,
                "remove one of the two",
            ));
        }
    }
    findings.extend(
        denied
            .iter()
            .filter_map(|item| malformed(settings, item, item.text)),
    );
    for item in ["allow", "deny"]
        .into_iter()
        .flat_map(|list| settings.permissions(list))
    {
        findings.extend(
            PermissionRule::parse(item.text)
                .domain()
                .and_then(|domain| malformed(settings, &item, domain)),
        );
    }
    findings.extend(
        settings
            .items("network.allowUnixSockets")
            .iter()
            .filter_map(|item| socket(settings, item)),
    );
    findings.extend(
        settings
            .items("network.allowMachLookup")
            .iter()
            .filter_map(|item| service(settings, item)),
    );
    if !allowed.is_empty() || !denied.is_empty() {
        findings.extend(own_proxies(settings));
    }
    findings
}

fn malformed(settings: &Settings, item: &Item, domain: &str) -> Option<Finding> {
    let fix = match domain.parse::<HostPattern>() {
        Ok(_) if domain.trim() != domain => "remove the spaces around it".to_owned(),
        Ok(_) | Err(HostError::Everything) => return None,
        Err(error) => error.to_string(),
    };
    let message = format!(
        "{:?} is not a domain entry, and the sandbox matches no host with it",
        item.text
    );
    Some(settings.finding(Error, "malformed-domain", &item.location, message, fix))
}

fn too_wide(settings: &Settings, item: &Item) -> Option<Finding> {
    let below = item
        .text
        .strip_prefix('*')
        .filter(|rest| rest.is_empty() || rest.starts_with('.'))?;
    if below.matches('.').count() > 1 || below == ".localhost" {
        return None;
    }
    let message = format!(
        "{:?} is too wide: sandbox-runtime rejects it, and where it is accepted it lets data out to anyone",
        item.text
    );
    Some(settings.finding(
        Warning,
        "malformed-domain",
        &item.location,
        message,
        "name the hosts, as in example.com or *.example.com",
    ))
}

fn socket(settings: &Settings, item: &Item) -> Option<Finding> {
    let text = item.text;
    if has_wildcard(text) {
        let message = format!(
            "{text:?} matches nothing: a socket entry is a path and all below it, not a glob"
        );
        return Some(settings.finding(
            Warning,
            "path-syntax",
            &item.location,
            message,
            "name the directory that holds the socket",
        ));
    }
    let path = with_tilde(without_tail(text));
    let reason =
        (CATALOGUE.escapes.socket.of_path(&path)).or(CATALOGUE.secrets.socket.of_path(&path))?;
    let message = format!("{text:?} leads out of the sandbox: {reason}");
    Some(settings.finding(
        Warning,
        "leads-out",
        &item.location,
        message,
        "remove it, and run that tool yourself",
    ))
}

fn service(settings: &Settings, item: &Item) -> Option<Finding> {
    let text = item.text;
    if has_inner_star(text) {
        let message = format!("{text:?}: a Mach service entry takes one `*`, at its end");
        return Some(settings.finding(
            Error,
            "malformed-service",
            &item.location,
            message,
            "write the full name, or a prefix and `*`",
        ));
    }
    let message = format!(
        "{text:?} leads out of the sandbox: {}",
        CATALOGUE.escapes.service.of_name(text)?
    );
    Some(settings.finding(
        Warning,
        "leads-out",
        &item.location,
        message,
        "name only the services that denials show",
    ))
}

fn own_proxies(settings: &Settings) -> impl Iterator<Item = Finding> {
    let set = |key: &&str| {
        settings
            .effective
            .get(key)
            .is_some_and(|port| !port.is_null())
    };
    ["network.httpProxyPort", "network.socksProxyPort"]
        .into_iter()
        .filter(set)
        .map(|key| {
            let message =
                "the domain lists do not apply to traffic that goes through a proxy of your own";
            settings.finding(
                Note,
                "domains-bypassed",
                &settings.location(key),
                message,
                "filter hosts in that proxy",
            )
        })
}

//! A resolved policy as SBPL text that a person can review. The same input gives the same bytes.

mod files;
mod filter;
mod section;
mod services;
mod summary;

use tera::{Context, Tera};

use crate::os::Os;
use crate::policy::{Deny, Grant, Origin, PolicyError, Resolved};
use section::Section;
pub use summary::lines as summary;

const LAYOUT: &str = include_str!("../../profiles/profile.sb.tera");

pub fn render(resolved: &Resolved) -> Result<String, PolicyError> {
    let tag = resolved.tag.as_deref().map(filter::string).transpose()?;
    let mut context = Context::new();
    context.insert("os", &resolved.target.os);
    context.insert("summary", &summary::lines(resolved));
    context.insert(
        "tag",
        &tag.map(|tag| format!(" (with message {tag})"))
            .unwrap_or_default(),
    );
    context.insert("sections", &sections(resolved)?);
    Ok(Tera::one_off(LAYOUT, &context, false).expect("the built-in layout renders"))
}

/// Whether `profile` opens as the layout does for Linux.
pub fn is_for_linux(profile: &str) -> bool {
    profile
        .lines()
        .next()
        .is_some_and(|line| line.ends_with("rendered by sbgen for linux."))
}

/// What the comment on a rule says of its evidence, if it states none. No Mac has measured what is
/// built in: the runtime rules are from others' reports, and many of a template's are from Linux.
fn default_caveat(origin: &Origin, resolved: &Resolved) -> Option<&'static str> {
    match (resolved.target.os, origin) {
        (Os::Macos, Origin::Runtime) => Some("reported"),
        (Os::Macos, Origin::Template(_)) => Some("not measured"),
        _ => None,
    }
}

/// The order is the precedence: each section overrides those before it.
fn sections(resolved: &Resolved) -> Result<Vec<Section>, PolicyError> {
    let grants = |title, belongs: fn(&Grant) -> bool| files::grants(title, resolved, belongs);
    let denies = |title, belongs: fn(&Deny) -> bool| files::denies(title, resolved, belongs);
    let sections = [
        grants("Read baseline", |grant| grant.origin == Origin::Baseline)?,
        grants("Devices and temporary files", |grant| {
            grant.origin == Origin::Runtime
        })?,
        grants("Grants", |grant| {
            !matches!(grant.origin, Origin::Runtime | Origin::Baseline) && !grant.names_credential
        })?,
        services::network(&resolved.network, resolved.hosts)?,
        services::system(resolved)?,
        denies("Credential stores", |deny| {
            deny.origin == Origin::Credential
        })?,
        files::credential_sockets(resolved)?,
        grants("Credentials granted by name", |grant| {
            grant.names_credential
        })?,
        files::ancestors(resolved)?,
        denies("Protected paths", |deny| {
            matches!(deny.origin, Origin::Protected(_))
        })?,
        files::pins(resolved)?,
        denies("Denies", |deny| {
            !matches!(deny.origin, Origin::Credential | Origin::Protected(_))
        })?,
    ];
    Ok(sections
        .into_iter()
        .filter(|section| !section.is_empty())
        .collect())
}

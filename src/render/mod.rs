//! A resolved policy as SBPL text that a person can review. The same input gives the same bytes.

mod files;
mod quote;
mod section;
mod services;

use tera::{Context, Tera};

use crate::os::Os;
use crate::policy::{Deny, Grant, Origin, Resolved};
use crate::sbpl::Profile;
use crate::text::printable;
use section::Section;

const LAYOUT: &str = include_str!("../../profiles/profile.sb.tera");

/// What only a launch knows.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options<'a> {
    /// Marks each deny, so that the log shows whose it was.
    pub tag: Option<&'a str>,
    /// The loopback port of a proxy. Without one, listed hosts open their ports to any host.
    pub proxy_port: Option<u16>,
}

#[derive(Debug, thiserror::Error)]
pub enum RenderError {
    #[error(
        "{start:?}… is longer than the {} bytes that a profile's string can hold; name a directory further up",
        quote::MAX_STRING_BYTES
    )]
    TooLong { start: String },
    #[error("a [[rule]] of the policy is not valid SBPL: {0}")]
    Rule(String),
}

pub fn render(resolved: &Resolved, options: Options) -> Result<String, RenderError> {
    let tag = options.tag.map(quote::string).transpose()?;
    let templates = if resolved.templates.is_empty() {
        "none".to_owned()
    } else {
        resolved.templates.join(", ")
    };
    let mut context = Context::new();
    context.insert("os", &resolved.target.os);
    context.insert("workspace", &printable(resolved.target.workspace.as_str()));
    context.insert("templates", &templates);
    context.insert(
        "tag",
        &tag.map(|tag| format!(" (with message {tag})"))
            .unwrap_or_default(),
    );
    context.insert("sections", &sections(resolved, options.proxy_port)?);
    let text = Tera::one_off(LAYOUT, &context, false).expect("the built-in layout renders");
    // Only a user's own rule can name an operation or filter that does not exist.
    if resolved.rules.iter().any(|(origin, _)| origin.is_user()) {
        Profile::parse(&text).map_err(|error| RenderError::Rule(error.to_string()))?;
    }
    Ok(text)
}

/// Whether `profile` opens as the layout does for Linux.
pub fn is_for_linux(profile: &str) -> bool {
    profile
        .lines()
        .next()
        .is_some_and(|line| line.ends_with("rendered by sbgen for linux."))
}

/// Whether a rule that states no evidence of its own rests on others' reports. All that is built
/// in for macOS does, until a Mac has measured it.
fn is_reported(origin: &Origin, resolved: &Resolved) -> bool {
    resolved.target.os == Os::Macos && matches!(origin, Origin::Runtime | Origin::Template(_))
}

/// The order is the precedence: each section overrides those before it.
fn sections(resolved: &Resolved, proxy_port: Option<u16>) -> Result<Vec<Section>, RenderError> {
    let grants = |title, belongs: fn(&Grant) -> bool| files::grants(title, resolved, belongs);
    let denies = |title, belongs: fn(&Deny) -> bool| files::denies(title, resolved, belongs);
    let sections = [
        services::system(resolved, proxy_port)?,
        services::network(&resolved.network, proxy_port)?,
        grants("Devices and temporary files", |grant| {
            grant.origin == Origin::Runtime
        })?,
        grants("Read baseline", |grant| grant.origin == Origin::Baseline)?,
        grants("Grants", |grant| {
            !matches!(grant.origin, Origin::Runtime | Origin::Baseline) && !grant.names_credential
        })?,
        denies("Credential stores", |deny| {
            deny.origin == Origin::Credential
        })?,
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

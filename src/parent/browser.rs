//! Showing a page in the user's browser, for a sandboxed command that needs a login.

use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::thread;

use anyhow::{Context, Result, bail, ensure};

use crate::os::Os;
use crate::policy::Resolved;
use crate::policy::host::{Endpoint, Host, fixed_addresses};
use crate::sandbox::process;
use crate::sandbox::session::unwritable_search_path;

/// The programs by which tools open a URL. A sandbox gets [`SCRIPT`] under each name.
pub const OPENERS: [&str; 2] = ["open", "xdg-open"];
pub const SCRIPT: &str = "#!/bin/sh\nexec \"${0%/*}/sbgen\" open-url -- \"$@\"\n";

/// Returns the page's host. It does not wait: an opener can last as long as the browser.
pub fn open(url: &str, policy: &Resolved) -> Result<Host> {
    ensure!(
        policy.opens_urls,
        "the policy opens no URL; the user can add --template open-url"
    );
    let endpoint = endpoint_of(url)?;
    ensure!(
        !policy
            .network
            .deny_domains
            .iter()
            .any(|denied| denied.matches(&endpoint)),
        "the policy denies {endpoint}"
    );
    let search_path = unwritable_search_path(policy);
    let name = match Os::HOST {
        Os::Macos => "open",
        Os::Linux => "xdg-open",
    };
    let opener = which::which_in(name, Some(&search_path), "/")
        .with_context(|| format!("{name} is not installed outside the sandbox"))?;
    let mut command = Command::new(opener);
    command
        .arg(url)
        .env("PATH", search_path)
        .current_dir("/")
        .process_group(0)
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    let mut child = process::spawn(&mut command)?;
    thread::spawn(move || child.wait());
    Ok(endpoint.host)
}

/// Other schemes start applications or read files, and an address is likely one that the sandbox
/// was kept from.
fn endpoint_of(url: &str) -> Result<Endpoint> {
    let rest = url
        .strip_prefix("https://")
        .context("only https URLs are opened")?;
    let authority = rest.split(['/', '?', '#']).next().unwrap_or_default();
    // Browsers take a backslash for a slash, and some openers pass the URL through a shell.
    let is_plain = |c: char| c.is_ascii_graphic() && !"\\\"'`$<>|^{}".contains(c);
    ensure!(
        url.chars().all(is_plain) && !authority.contains(['@', '%']),
        "the URL has a user name, or a character that must be percent-encoded"
    );
    let endpoint =
        Endpoint::of_url(&format!("https://{authority}")).context("the URL has no valid host")?;
    match &endpoint.host {
        Host::Name(name) if fixed_addresses(name).is_none() => Ok(endpoint),
        _ => bail!("a URL with an IP address or localhost is not opened"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_plain_https_url_of_a_named_host_is_taken() {
        let host = |url| endpoint_of(url).ok().map(|endpoint| endpoint.to_string());
        assert_eq!(
            host("https://a.test?to=http%3A%2F%2Flocalhost&mail=a@b#c").as_deref(),
            Some("a.test:443")
        );
        for url in [
            "http://a.test",
            "file:///etc/passwd",
            "-a Terminal",
            "https://",
            "https://a.test@b.test",
            "https://a.test\\.b.test",
            "https://a.test/$(id)",
            "https://a.test/a b",
            "https://%6cocalhost",
            "https://LOCALHOST.:8443",
            "https://a.localhost",
            "https://127.0.0.1",
            "https://0x7f.1",
            "https://2130706433",
            "https://[::1]",
        ] {
            assert_eq!(host(url), None, "{url}");
        }
    }
}

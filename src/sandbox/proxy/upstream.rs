//! The proxy that sbgen itself was told to use.

use hyper::Uri;
use hyper::header::HeaderValue;
use hyper_util::client::proxy::matcher::Matcher;

use super::ProxyError;
use super::dial::Traffic;
use crate::policy::host::{Endpoint, Host, fixed_addresses};
use crate::sandbox::Environment;

/// `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY`. The default is to connect directly.
#[derive(Debug, Default)]
pub struct Upstream {
    /// Empty if there is none.
    http: String,
    https: String,
    /// Each host, domain or network of `NO_PROXY`, and the only port that it is meant for.
    exceptions: Vec<(String, Option<u16>)>,
}

/// A proxy on the way to a host.
#[derive(Debug, PartialEq, Eq)]
pub struct Hop {
    pub at: Endpoint,
    pub credentials: Option<HeaderValue>,
}

impl Upstream {
    /// Reads the variables, the lower-case spelling first as curl does.
    pub fn from_variables(env: &Environment) -> Result<Upstream, ProxyError> {
        let except = variable(env, "no_proxy").unwrap_or_default().1;
        let entries = except
            .split([',', ' ', '\t', '\n'])
            .filter(|entry| !entry.is_empty());
        if entries.clone().any(|entry| entry == "*") {
            return Ok(Upstream::default());
        }
        Ok(Upstream {
            http: proxy_url(env, "http_proxy")?,
            https: proxy_url(env, "https_proxy")?,
            exceptions: entries.map(exception).collect(),
        })
    }

    pub(super) fn hop(&self, to: &Endpoint, traffic: Traffic) -> Option<Hop> {
        let url = match traffic {
            Traffic::Http => &self.http,
            Traffic::Opaque => &self.https,
        };
        // To another machine, loopback means that machine.
        if url.is_empty() || is_loopback(&to.host) {
            return None;
        }
        let exceptions = (self.exceptions.iter())
            .filter(|(_, port)| port.is_none_or(|port| port == to.port))
            .map(|(hosts, _)| hosts.as_str());
        let matcher = Matcher::builder()
            .all(url)
            .no(Vec::from_iter(exceptions).join(","));
        hop(
            &matcher.build(),
            &format!("http://{}", to.host).parse().ok()?,
        )
    }
}

/// An entry of `NO_PROXY` as the matcher takes it, which knows no ports, brackets or `*.`.
fn exception(entry: &str) -> (String, Option<u16>) {
    let with_port = (entry.rsplit_once(':'))
        .filter(|(hosts, _)| hosts.ends_with(']') || !hosts.contains(':'))
        .and_then(|(hosts, port)| Some((hosts, Some(port.parse().ok()?))));
    let (hosts, port) = with_port.unwrap_or((entry, None));
    let hosts = hosts.strip_prefix("*.").unwrap_or(hosts);
    (hosts.trim_matches(['[', ']', '.']).to_owned(), port)
}

fn is_loopback(host: &Host) -> bool {
    match host {
        Host::Address(address) => address.to_canonical().is_loopback(),
        Host::Name(name) => fixed_addresses(name).is_some_and(|fixed| !fixed.is_empty()),
    }
}

/// The name and value of a variable that is set in either letter case.
fn variable(env: &Environment, name: &str) -> Option<(String, String)> {
    [name.to_owned(), name.to_uppercase()]
        .into_iter()
        .find_map(|name| {
            let value = env.get(std::ffi::OsStr::new(&name))?.to_string_lossy();
            (!value.is_empty()).then(|| (name, value.into_owned()))
        })
}

/// A variable's value, checked: the matcher would skip a bad one and connect directly.
fn proxy_url(env: &Environment, name: &str) -> Result<String, ProxyError> {
    let Some((variable, url)) = variable(env, name) else {
        return Ok(String::new());
    };
    match parse(&url) {
        Some(_) => Ok(url),
        None => Err(ProxyError::Upstream { variable }),
    }
}

/// The proxy that `url` names, if it speaks plain HTTP.
pub fn parse(url: &str) -> Option<Hop> {
    let matcher = Matcher::builder().all(url).build();
    hop(&matcher, &Uri::from_static("http://any.invalid"))
}

fn hop(matcher: &Matcher, destination: &Uri) -> Option<Hop> {
    let proxy = matcher.intercept(destination);
    let proxy = proxy.filter(|proxy| proxy.uri().scheme_str() == Some("http"))?;
    Some(Hop {
        at: super::http::url_endpoint(proxy.uri()).ok()?,
        credentials: proxy.basic_auth().cloned(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn upstream(variables: &[(&str, &str)]) -> Result<Upstream, ProxyError> {
        let pairs = variables.iter().map(|(k, v)| (k.into(), v.into()));
        Upstream::from_variables(&pairs.collect())
    }

    #[test]
    fn each_kind_of_traffic_has_its_own_proxy_and_exceptions() {
        let upstream = upstream(&[
            ("HTTPS_PROXY", "http://tls.example:3128/"),
            ("https_proxy", ""),
            ("http_proxy", "plain.example"),
            ("NO_PROXY", ".corp.example, 10.0.0.0/8"),
        ])
        .unwrap();
        let via = |host: &str, traffic| {
            let hop = upstream.hop(&format!("{host}:443").parse().unwrap(), traffic);
            hop.map(|hop| hop.at.to_string())
        };
        assert_eq!(via("[::2]", Traffic::Opaque).unwrap(), "tls.example:3128");
        assert_eq!(via("a.example", Traffic::Http).unwrap(), "plain.example:80");
        assert_eq!(via("git.corp.example", Traffic::Opaque), None);
        assert_eq!(via("10.1.2.3", Traffic::Http), None);
    }

    #[test]
    fn exceptions_are_read_in_every_common_spelling_and_loopback_needs_none() {
        let except = "*.a.example b.example:8443,  [2001:db8::1]:22,2001:db8::2 c.example.";
        let upstream = upstream(&[("HTTPS_PROXY", "up.example"), ("NO_PROXY", except)]).unwrap();
        let is_direct = |to: &str| {
            upstream
                .hop(&to.parse().unwrap(), Traffic::Opaque)
                .is_none()
        };
        let direct = "x.a.example:1 b.example:8443 [2001:db8::1]:22 [2001:db8::2]:1 c.example:1 \
            127.0.0.1:1 [::1]:1 localhost:1";
        assert_eq!(direct.split(' ').find(|to| !is_direct(to)), None);
        let proxied = "xa.example:1 b.example:443 [2001:db8::1]:23 app.invalid:1";
        assert_eq!(proxied.split(' ').find(|to| is_direct(to)), None);
    }

    #[test]
    fn an_unusable_proxy_is_an_error_that_shows_no_password() {
        for url in [
            "socks5://u:decoy@h:1",
            "https://u:decoy@h:1",
            "http://h:99999",
            "a b",
        ] {
            let error = upstream(&[("HTTPS_PROXY", url)]).unwrap_err().to_string();
            assert!(error.contains("HTTPS_PROXY") && !error.contains("decoy"));
        }
    }
}

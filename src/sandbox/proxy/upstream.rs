//! The proxy that sbgen itself was told to use.

use hyper::Uri;
use hyper::header::HeaderValue;
use hyper_util::client::proxy::matcher::Matcher;

use super::ProxyError;
use super::dial::Traffic;
use crate::policy::host::{Endpoint, Host};
use crate::sandbox::Environment;

/// `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY`. The default is to connect directly.
#[derive(Debug, Default)]
pub struct Upstream(Option<Matcher>);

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
        if except.trim() == "*" {
            return Ok(Upstream(None));
        }
        let matcher = Matcher::builder()
            .http(proxy_url(env, "http_proxy")?)
            .https(proxy_url(env, "https_proxy")?)
            .no(except);
        Ok(Upstream(Some(matcher.build())))
    }

    pub(super) fn hop(&self, host: &Host, traffic: Traffic) -> Option<Hop> {
        let scheme = match traffic {
            Traffic::Http => "http",
            Traffic::Opaque => "https",
        };
        hop(
            self.0.as_ref()?,
            &format!("{scheme}://{host}").parse().ok()?,
        )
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
    let proxy = matcher.intercept(destination)?;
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
            let hop = upstream.hop(&host.parse().unwrap(), traffic);
            hop.map(|hop| hop.at.to_string())
        };
        assert_eq!(via("::2", Traffic::Opaque).unwrap(), "tls.example:3128");
        assert_eq!(via("a.example", Traffic::Http).unwrap(), "plain.example:80");
        assert_eq!(via("git.corp.example", Traffic::Opaque), None);
        assert_eq!(via("10.1.2.3", Traffic::Http), None);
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

//! Secrets that stay outside. The command holds a placeholder, and the proxy adds the real value
//! on the way to one fixed upstream.

mod resolve;

use std::collections::{BTreeMap, BTreeSet};
use std::str::FromStr;

use hyper::Uri;
use hyper::header::HeaderName;
use serde::{Deserialize, Serialize};

use super::Glob;
use super::host::Endpoint;
pub(super) use resolve::resolve;

/// `[[route]]`: how one service takes a secret. `docs/secrets.md` explains each key.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Route {
    pub secret: String,
    pub aliases: Vec<String>,
    pub upstream: String,
    pub header: String,
    pub scheme: Option<String>,
    pub basic_user: Option<String>,
    pub prefix: String,
    pub base_url: Option<String>,
    pub git: bool,
    pub socket: Option<SocketSettings>,
    pub set: BTreeMap<String, String>,
    pub read: Vec<RequestPattern>,
    pub write: Vec<RequestPattern>,
    pub graphql: Option<String>,
}

/// A settings file that points a client at a Unix socket.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct SocketSettings {
    /// Set to a directory that holds a copy of `from`.
    pub variable: String,
    pub from: String,
    /// Goes before the copy's text. `{socket}` is the socket's path, as a JSON string.
    pub prepend: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct RequestPattern {
    pub methods: Vec<String>,
    /// Each with all below it, unless `exact`. `{repository}` stands for each of the workspace's.
    pub paths: Vec<Glob>,
    #[serde(default)]
    pub exact: bool,
}

/// `[secret.NAME]`
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct SecretSection {
    pub source: Option<Source>,
    pub write: Option<bool>,
    pub graphql: Option<bool>,
    /// Besides the workspace's, as `OWNER/NAME`.
    pub repositories: Vec<String>,
    /// For the host of a route's upstream, the URL to use in its place.
    pub upstreams: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "lowercase", deny_unknown_fields)]
pub enum Source {
    Variable(String),
    File(String),
    Command(Vec<String>),
}

/// A secret that a launch keeps outside. It has no value yet.
#[derive(Clone, Debug)]
pub struct Secret {
    pub name: String,
    /// A file or a program is named by its absolute path.
    pub source: Source,
    /// Each with its upstream, and with the patterns in force all in `read`.
    pub routes: Vec<(Route, Uri)>,
    pub can_write: bool,
    pub repositories: BTreeSet<String>,
}

impl FromStr for Source {
    type Err = String;

    /// The error does not repeat `text`, which may be a secret that was given by mistake.
    fn from_str(text: &str) -> Result<Source, String> {
        let source = text.split_once(':').and_then(|(kind, rest)| match kind {
            "env" => Some(Source::Variable(rest.to_owned())),
            "file" if rest.starts_with('~') => Some(Source::File(rest.to_owned())),
            "file" => super::absolute(rest.as_ref()).ok().map(Source::File),
            "command" => shlex::split(rest).map(Source::Command),
            _ => None,
        });
        source.ok_or_else(|| "--secret takes a source and never a value: NAME=env:VARIABLE, NAME=file:PATH or NAME='command:PROGRAM ARGUMENTS'".to_owned())
    }
}

impl Route {
    pub(super) fn problem(&self) -> Option<&'static str> {
        let ways = [self.base_url.is_some(), self.git, self.socket.is_some()];
        if self.secret.is_empty() || HeaderName::try_from(&self.header).is_err() {
            Some("a [[route]] needs a `secret` and the name of a `header`")
        } else if parse_upstream(&self.upstream).is_none() {
            Some(
                "a [[route]] needs an `upstream` that starts with https:// or http://, with no user name or query",
            )
        } else if ways.into_iter().filter(|way| *way).count() != 1 {
            Some(
                "a [[route]] needs one of `base_url`, `git` and `socket`, by which the client is sent to it",
            )
        } else {
            None
        }
    }

    /// The host that its clients name.
    pub fn host(&self) -> String {
        parse_upstream(&self.upstream)
            .and_then(|url| Some(url.host()?.to_owned()))
            .unwrap_or_default()
    }
}

impl SecretSection {
    pub(super) fn merge(&mut self, later: SecretSection) {
        self.source = later.source.or(self.source.take());
        self.write = later.write.or(self.write);
        self.graphql = later.graphql.or(self.graphql);
        self.repositories.extend(later.repositories);
        self.upstreams.extend(later.upstreams);
    }
}

fn parse_upstream(text: &str) -> Option<Uri> {
    let url: Uri = text.parse().ok()?;
    let is_plain = matches!(url.scheme_str()?, "http" | "https")
        && url.query().is_none()
        && !url.authority()?.as_str().contains('@');
    Endpoint::of_url(text).filter(|_| is_plain).map(|_| url)
}

/// How git's URLs for `host` start.
pub fn git_prefixes(host: &str) -> [String; 4] {
    [
        format!("https://{host}/"),
        format!("git@{host}:"),
        format!("ssh://git@{host}/"),
        format!("ssh://{host}/"),
    ]
}

impl Secret {
    /// What it reaches, as a sentence.
    pub fn describe(&self) -> String {
        let upstreams = Vec::from_iter(
            self.routes
                .iter()
                .map(|(_, url)| url.to_string().trim_end_matches('/').to_owned()),
        );
        let mut text = format!(
            "{} stays outside, and goes to {}",
            self.name,
            upstreams.join(" and ")
        );
        if self.routes.iter().any(|(route, _)| !route.read.is_empty()) {
            let repositories = Vec::from_iter(self.repositories.iter().map(String::as_str));
            let repositories = if repositories.is_empty() {
                "no repository".to_owned()
            } else {
                repositories.join(", ")
            };
            let access = if self.can_write {
                "read and write"
            } else {
                "read"
            };
            text += &format!(", to {access} {repositories}");
        }
        if self.routes.iter().any(|(route, _)| route.graphql.is_some()) {
            text += "; GraphQL is not limited to repositories";
        }
        text
    }
}

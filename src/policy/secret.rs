//! Secrets that stay outside. The command holds a placeholder, and the proxy adds the real value
//! on the way to one fixed upstream.

use std::collections::{BTreeMap, BTreeSet};
use std::str::FromStr;

use hyper::Uri;
use hyper::header::HeaderName;
use serde::{Deserialize, Serialize};

use super::catalogue::CATALOGUE;
use super::git::Config;
use super::host::Endpoint;
use super::{
    AbsPath, Access, Deny, EnvValue, Glob, NetworkMode, Origin, Policy, PolicyError, Region,
    Resolved, Target,
};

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

/// `outside` has the user's own environment, which no policy has changed.
pub(super) fn resolve(
    policy: &Policy,
    resolved: &mut Resolved,
    outside: &Target,
) -> Result<(), PolicyError> {
    let (mut wanted, mut own_routes) = (BTreeMap::<String, SecretSection>::new(), Vec::new());
    let (mut is_automatic, mut passed, mut mode) = (policy.auto, BTreeSet::new(), None);
    for section in policy
        .documents()
        .flat_map(|document| document.sections(outside.os))
    {
        for (name, one) in &section.secret {
            wanted.entry(name.clone()).or_default().merge(one.clone());
        }
        own_routes.extend(&section.route);
        is_automatic &= section.route_secrets != Some(false);
        passed.extend(&section.env.pass);
        mode = section.network.mode.or(mode);
    }
    let variable = |name: &str| {
        policy
            .exact_env
            .get(name)
            .map(String::as_str)
            .or(outside.variable(name))
    };
    let routes_of = |name: &str| {
        let own = Vec::from_iter(
            own_routes
                .iter()
                .copied()
                .filter(|route| route.secret == name),
        );
        match own.is_empty() {
            true => Vec::from_iter(CATALOGUE.routes.iter().filter(|route| route.secret == name)),
            false => own,
        }
    };
    for route in CATALOGUE
        .routes
        .iter()
        .filter(|_| is_automatic && mode != Some(NetworkMode::None))
    {
        let mut names = [&route.secret].into_iter().chain(&route.aliases);
        if !names.clone().any(|name| passed.contains(name))
            && names.any(|name| resolved.pass_env.contains(name) && variable(name).is_some())
        {
            wanted.entry(route.secret.clone()).or_default();
        }
    }
    for (name, section) in wanted {
        let invalid = |problem: String| PolicyError::Invalid {
            file: format!("the secret {name}"),
            problem,
        };
        let routes = routes_of(&name);
        if routes.is_empty() {
            let known =
                BTreeSet::from_iter(CATALOGUE.routes.iter().map(|route| route.secret.as_str()));
            return Err(invalid(format!(
                "no route is known for it; declare a [[route]] in your policy, or choose from {}",
                Vec::from_iter(known).join(", ")
            )));
        } else if let Some(host) = section
            .upstreams
            .keys()
            .find(|host| routes.iter().all(|route| route.host() != **host))
        {
            return Err(invalid(format!(
                "none of its routes leads to {host}; remove that from `upstreams`"
            )));
        } else if mode == Some(NetworkMode::None) {
            resolved.warnings.push(format!(
                "the secret {name} is left out, since the network is off"
            ));
            resolved.pass_env.remove(&name);
            continue;
        }
        let names = Vec::from_iter(
            [&name]
                .into_iter()
                .chain(routes.iter().flat_map(|route| &route.aliases)),
        );
        let by_default = Source::Variable(
            names
                .iter()
                .find(|name| variable(name).is_some())
                .unwrap_or(&&name)
                .to_string(),
        );
        let source = placed(
            section.source.clone().unwrap_or(by_default),
            resolved,
            outside,
        )
        .map_err(invalid)?;
        resolved.pass_env.retain(|passed| !names.contains(&passed));
        resolved
            .set_env
            .retain(|set, value| !names.contains(&set) || matches!(value, EnvValue::Exact(_)));

        let mut repositories = BTreeSet::from_iter(section.repositories.iter().cloned());
        repositories.extend(
            routes
                .iter()
                .filter(|route| route.git)
                .flat_map(|route| remotes(resolved, &route.host())),
        );
        if let Some(bad) = repositories.iter().find(|name| !is_repository(name)) {
            return Err(invalid(format!(
                "{bad:?} is not a repository; write OWNER/NAME"
            )));
        }
        let in_force = |route: &Route| {
            let given = section
                .upstreams
                .get(&route.host())
                .map(String::as_str)
                .or(route.base_url.as_deref().and_then(variable));
            let upstream = parse_upstream(given.unwrap_or(&route.upstream));
            let upstream = upstream.ok_or_else(|| invalid("its upstream must be an http or https URL with no user name or query; change its base URL".to_owned()))?;
            let mut route = route.clone();
            route.read.extend(
                route
                    .write
                    .iter()
                    .filter(|_| section.write == Some(true))
                    .cloned(),
            );
            route.graphql.take_if(|_| section.graphql == Some(false));
            Ok((route, upstream))
        };
        resolved.secrets.push(Secret {
            routes: routes
                .into_iter()
                .map(in_force)
                .collect::<Result<_, PolicyError>>()?,
            can_write: section.write == Some(true),
            name,
            source,
            repositories,
        });
    }
    Ok(())
}

/// What a sandboxed command can write must choose neither the file nor the program.
fn placed(source: Source, resolved: &mut Resolved, outside: &Target) -> Result<Source, String> {
    let writable = resolved.granted(Access::Write);
    let trusted = |path: &str| {
        let followed = outside.follow(path);
        let is_writable = |step: &AbsPath| {
            writable.holds(step) && !resolved.denies.iter().any(|deny| deny.region.holds(step))
        };
        let is_chosen_inside = followed
            .links
            .iter()
            .chain([&followed.path])
            .any(is_writable);
        match is_chosen_inside {
            true => Err(format!(
                "a sandboxed command can write {path}; keep a secret's source outside every writable grant"
            )),
            false => Ok(followed),
        }
    };
    match source {
        Source::File(written) => {
            let path = outside
                .place(&written)
                .map_err(|unset| format!("{unset} has no value"))?;
            let file = trusted(&path)?;
            let deny = Deny::new(
                Region::subpath(file.path.clone()),
                Origin::Launch,
                "a secret's source",
            );
            resolved.denies.push(Deny {
                hides: true,
                links: file.links,
                ..deny
            });
            Ok(Source::File(file.path.to_string()))
        }
        Source::Command(mut words) if outside.is_host() => {
            let name = words.first_mut().ok_or("its command is empty")?;
            let expanded = outside
                .expand(name)
                .map_err(|unset| format!("{unset} has no value"))?;
            *name = outside
                .find_program(&expanded)
                .ok_or(format!("its command, {name}, is not found"))?;
            trusted(name)?;
            Ok(Source::Command(words))
        }
        other => Ok(other),
    }
}

/// The remotes on `host` of the workspace's own repository. A run can make other repositories in it.
fn remotes(resolved: &Resolved, host: &str) -> Vec<String> {
    let workspace = resolved.target.real_workspace();
    let own = resolved
        .repositories
        .iter()
        .filter(|one| one.top.as_ref() == Some(&workspace));
    let configs = Vec::from_iter(own.map(|one| Config::read(one.common_dir.join("config"))));
    let name = |url: &str| {
        let url = crate::text::without_credentials(url);
        let path = git_prefixes(host)
            .into_iter()
            .find_map(|prefix| url.strip_prefix(&prefix))?;
        Some(
            path.trim_end_matches('/')
                .trim_end_matches(".git")
                .to_owned(),
        )
        .filter(|name| is_repository(name))
    };
    configs
        .iter()
        .flat_map(|config| config.values("remote.url"))
        .filter_map(name)
        .collect()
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

fn is_repository(name: &str) -> bool {
    let is_plain = |part: &str| {
        !part.trim_matches('.').is_empty()
            && part
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    name.split('/').count() == 2 && name.split('/').all(is_plain)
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
            text += &format!(
                ", to {} {repositories}",
                if self.can_write {
                    "read and write"
                } else {
                    "read"
                }
            );
        }
        if self.routes.iter().any(|(route, _)| route.graphql.is_some()) {
            text += "; GraphQL is not limited to repositories";
        }
        text
    }
}

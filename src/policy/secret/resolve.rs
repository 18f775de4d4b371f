//! Which secrets a policy keeps outside, with their sources and routes.

use std::collections::{BTreeMap, BTreeSet};

use super::{Route, Secret, SecretSection, Source, git_prefixes, parse_upstream};
use crate::policy::catalogue::CATALOGUE;
use crate::policy::git::Config;
use crate::policy::{
    AbsPath, Access, Deny, EnvValue, Grant, NetworkMode, Origin, Policy, PolicyError, Region,
    Resolved, Target,
};

/// `outside` has the user's own environment, which no policy has changed.
pub fn resolve(
    policy: &Policy,
    resolved: &mut Resolved,
    outside: &Target,
) -> Result<(), PolicyError> {
    let request = Request {
        policy,
        outside,
        is_offline: policy.network_mode(outside.os) == Some(NetworkMode::None),
    };
    for (name, section) in request.secrets(resolved) {
        let added = request.add(&name, &section, resolved);
        added.map_err(|problem| PolicyError::Invalid {
            file: format!("the secret {name}"),
            problem,
        })?;
    }
    Ok(())
}

/// What the user's files, flags and environment say about secrets.
struct Request<'a> {
    policy: &'a Policy,
    outside: &'a Target,
    is_offline: bool,
}

impl Request<'_> {
    fn variable(&self, name: &str) -> Option<&str> {
        let exact = self.policy.exact_env.get(name).map(String::as_str);
        exact.or(self.outside.variable(name))
    }

    /// Those that the user names and, under `--auto`, those that only a template would pass in.
    fn secrets(&self, resolved: &Resolved) -> BTreeMap<String, SecretSection> {
        let mut wanted = BTreeMap::<String, SecretSection>::new();
        let (mut is_automatic, mut passed) =
            (self.policy.auto && !self.is_offline, BTreeSet::new());
        for section in self.policy.sections(self.outside.os) {
            for (name, one) in &section.secret {
                wanted.entry(name.clone()).or_default().merge(one.clone());
            }
            is_automatic &= section.route_secrets != Some(false);
            passed.extend(&section.env.pass);
        }
        for route in CATALOGUE.routes.iter().filter(|_| is_automatic) {
            let mut names = [&route.secret].into_iter().chain(&route.aliases);
            if !names.clone().any(|name| passed.contains(name))
                && names
                    .any(|name| resolved.pass_env.contains(name) && self.variable(name).is_some())
            {
                wanted.entry(route.secret.clone()).or_default();
            }
        }
        wanted
    }

    /// The user's own routes for a secret or, without any, the built-in ones.
    fn routes(&self, name: &str) -> Result<Vec<&Route>, String> {
        let is_for_it = |route: &&Route| route.secret == name;
        let own = self
            .policy
            .sections(self.outside.os)
            .flat_map(|section| &section.route);
        let mut routes = Vec::from_iter(own.filter(is_for_it));
        if routes.is_empty() {
            routes.extend(CATALOGUE.routes.iter().filter(is_for_it));
        }
        if routes.is_empty() {
            let known =
                BTreeSet::from_iter(CATALOGUE.routes.iter().map(|route| route.secret.as_str()));
            return Err(format!(
                "no route is known for it; declare a [[route]] in your policy, or choose from {}",
                Vec::from_iter(known).join(", ")
            ));
        }
        Ok(routes)
    }

    fn add(
        &self,
        name: &String,
        section: &SecretSection,
        resolved: &mut Resolved,
    ) -> Result<(), String> {
        let routes = self.routes(name)?;
        let aliases = routes.iter().flat_map(|route| &route.aliases);
        let names = Vec::from_iter([name].into_iter().chain(aliases));
        resolved.pass_env.retain(|passed| !names.contains(&passed));
        let is_unused = |host: &&String| routes.iter().all(|route| route.host() != **host);
        if let Some(host) = section.upstreams.keys().find(is_unused) {
            return Err(format!(
                "none of its routes leads to {host}; remove that from `upstreams`"
            ));
        } else if self.is_offline {
            resolved.warnings.push(format!(
                "the secret {name} is left out, since the network is off"
            ));
            return Ok(());
        }

        let with_value = names.iter().find(|name| self.variable(name).is_some());
        let by_default = Source::Variable(with_value.unwrap_or(&name).to_string());
        let source = section.source.clone().unwrap_or(by_default);
        let source = placed(source, resolved, self.outside)?;
        resolved
            .set_env
            .retain(|set, value| !names.contains(&set) || matches!(value, EnvValue::Exact(_)));

        let mut repositories = BTreeSet::from_iter(section.repositories.iter().cloned());
        let for_git = routes.iter().filter(|route| route.git);
        repositories.extend(for_git.flat_map(|route| remotes(resolved, &route.host())));
        if let Some(bad) = repositories.iter().find(|name| !is_repository(name)) {
            return Err(format!("{bad:?} is not a repository; write OWNER/NAME"));
        }
        let can_write = section.write == Some(true);
        let in_force = |route: &Route| {
            let given = section.upstreams.get(&route.host()).map(String::as_str);
            let given = given.or_else(|| self.variable(route.base_url.as_deref()?));
            let upstream = parse_upstream(given.unwrap_or(&route.upstream)).ok_or(
                "its upstream must be an http or https URL with no user name or query; change its base URL",
            )?;
            let mut route = route.clone();
            if can_write {
                route.read.extend_from_slice(&route.write);
            }
            route.graphql.take_if(|_| section.graphql == Some(false));
            Ok((route, upstream))
        };
        resolved.secrets.push(Secret {
            routes: routes
                .into_iter()
                .map(in_force)
                .collect::<Result<_, String>>()?,
            name: name.clone(),
            can_write,
            source,
            repositories,
        });
        Ok(())
    }
}

/// What a sandboxed command can write must choose neither the file nor the program.
fn placed(source: Source, resolved: &mut Resolved, outside: &Target) -> Result<Source, String> {
    let writable = resolved.granted(Access::Write);
    let trusted = |path: &str| {
        let followed = outside.follow(path);
        let is_writable = |step: &AbsPath| {
            let opens_store = |grant: &Grant| {
                grant.names_credential && grant.access == Access::Write && grant.region.holds(step)
            };
            let is_lifted = |deny: &Deny| {
                deny.origin == Origin::Credential && resolved.grants.iter().any(opens_store)
            };
            let mut denies = resolved.denies.iter().filter(|deny| deny.applies_to(step));
            writable.holds(step) && denies.all(is_lifted)
        };
        let is_chosen_inside = followed.steps().any(is_writable);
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

fn is_repository(name: &str) -> bool {
    let is_plain = |part: &str| {
        !part.trim_matches('.').is_empty()
            && part
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    name.split('/').count() == 2 && name.split('/').all(is_plain)
}

//! The one value that is enforced: a policy, resolved for a machine, with all that a launch adds.
//!
//! It is built once and never changed. A back end gets its text, and every verb asks it.

use std::sync::OnceLock;

use crate::policy::host::{Endpoint, Listing};
use crate::policy::{Additions, Hosts, Policy, PolicyError, Resolved, Target};
use crate::render::render;
use crate::sbpl::{Loader, Profile};

const MAX_PROFILE_MIB: usize = 8;
/// A rendered profile of this size is within the loader's limit on evaluation steps.
const ALWAYS_LOADS_BYTES: usize = 3 << 20;

#[derive(Debug)]
pub struct Enforced {
    policy: Resolved,
    text: String,
    /// Loaded on first use, since most launches never need it.
    profile: OnceLock<Profile>,
}

impl Enforced {
    /// What every run under `policy` has, whatever its command.
    pub fn new(policy: &Policy, target: &Target) -> Result<Enforced, PolicyError> {
        Enforced::with(policy, target, |_| Ok(Additions::default()))
    }

    /// For use without `sbgen run`, as `sbgen render` prints it. Listed hosts are reached through
    /// the user's own proxy or, if there is none, by their ports.
    pub fn standalone(
        policy: &Policy,
        target: &Target,
        proxy_port: Option<u16>,
    ) -> Result<Enforced, PolicyError> {
        Enforced::with(policy, target, |resolved| {
            Ok(Additions {
                hosts: proxy_port.map_or(Hosts::ByPort, |port| Hosts::ByProxy(Some(port))),
                grants: Vec::from_iter(
                    resolved.homes.iter().flat_map(|home| home.in_place.clone()),
                ),
                ..Additions::default()
            })
        })
    }

    /// `launch` sees the resolved policy, and returns what is to be added to it.
    pub fn with<E: From<PolicyError>>(
        policy: &Policy,
        target: &Target,
        launch: impl FnOnce(&Resolved) -> Result<Additions, E>,
    ) -> Result<Enforced, E> {
        let mut policy = policy.resolve(target)?;
        policy.add(launch(&policy)?);
        let enforced = Enforced {
            text: render(&policy)?,
            policy,
            profile: OnceLock::new(),
        };
        if enforced.text.len() > ALWAYS_LOADS_BYTES {
            let fits = enforced.text.len() <= MAX_PROFILE_MIB << 20;
            let profile = fits.then(|| enforced.load().ok()).flatten();
            let profile = profile.ok_or_else(|| enforced.too_large())?;
            let _ = enforced.profile.set(profile);
        } else if (enforced.policy.rules.iter()).any(|(origin, _)| origin.is_user()) {
            // Only a user's own rule can name an operation or filter that does not exist.
            let _ = enforced.profile.set(enforced.load()?);
        }
        Ok(enforced)
    }

    /// The grants, denies and settings that the text was rendered from.
    pub fn policy(&self) -> &Resolved {
        &self.policy
    }

    pub fn target(&self) -> &Target {
        &self.policy.target
    }

    /// The SBPL text.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The text, loaded. It decides everything but hosts.
    pub fn profile(&self) -> &Profile {
        (self.profile).get_or_init(|| self.load().expect("built-in rules are valid"))
    }

    /// What the proxy says to `endpoint`. A profile knows only ports.
    pub fn listing(&self, endpoint: &Endpoint) -> Listing<'_> {
        let network = &self.policy.network;
        Listing::without_lookup(endpoint, &network.domains, &network.deny_domains)
    }

    fn too_large(&self) -> PolicyError {
        PolicyError::TooLarge {
            grants: self.policy.grants.len(),
            denies: self.policy.denies.len(),
            repositories: self.policy.repositories.len(),
            limit_mib: MAX_PROFILE_MIB,
        }
    }

    fn load(&self) -> Result<Profile, PolicyError> {
        let loader = Loader::new().path_matching(self.target().os);
        let loaded = loader.load("the rendered profile", &self.text);
        loaded.map_err(|error| PolicyError::BadRule(error.to_string()))
    }
}

//! The narrowest grant that would end a denial, or why none is proposed.

use std::collections::BTreeSet;

use super::fold::{self, Candidate, Wanted};
use super::limits::Limits;
use super::need::{Need, PathNeed};
use super::{Refusal, temporary};
use crate::denial::{Group, Origin};
use crate::enforced::Enforced;
use crate::os::Os;
use crate::policy::host::{Endpoint, Host, Listing};
use crate::policy::{AbsPath, Access, Filter, NetworkMode, Policy, Port, Scope, Target};
use crate::sandbox::proxy;
use crate::sandbox::session::SessionError;
use crate::sbpl::{self, Decision, Operation, Profile, Verdict};

/// Where macOS starts to pick ports for a program that asked for any.
const FIRST_EPHEMERAL_PORT: u16 = 49152;
/// A prefix shorter than this says too little about whose files it matches.
const SHORTEST_STEM: usize = 3;

/// Operations on a name, and the filter that tests it. `*` stands for any text.
const NAMED: [(&str, Filter); 6] = [
    ("mach-lookup", Filter::GlobalName),
    ("sysctl-read", Filter::SysctlName),
    ("system-info", Filter::InfoType),
    ("user-preference-read", Filter::PreferenceDomain),
    ("ipc-posix-*", Filter::IpcPosixName),
    ("iokit-open*", Filter::IokitUserClientClass),
];

/// Judges denials against the policy that is there already.
pub struct Advisor {
    pub(super) policy: Policy,
    pub(super) enforced: Enforced,
    pub(super) limits: Limits,
    /// Paths that do not exist and that a command tried to make as directories.
    directories: BTreeSet<String>,
}

/// What a set of denials asks for.
#[derive(Debug, Default)]
pub struct Proposal {
    pub wanted: Vec<Wanted>,
    pub refused: Vec<(Group, Refusal)>,
}

impl Advisor {
    pub fn new(policy: &Policy, target: &Target) -> Result<Advisor, SessionError> {
        Ok(Advisor {
            policy: policy.clone(),
            limits: Limits::new(target),
            enforced: Enforced::new(policy, target)?,
            directories: BTreeSet::new(),
        })
    }

    /// The home directory as denials spell it.
    pub fn home(&self) -> &AbsPath {
        &self.limits.home
    }

    /// What the user should hear of the policy itself.
    pub fn warnings(&self) -> &[String] {
        &self.enforced.policy().warnings
    }

    /// Takes note of a run's `Evidence::directories`.
    pub fn note_directories(&mut self, directories: &BTreeSet<String>) {
        self.directories.extend(directories.iter().cloned());
    }

    pub fn propose(&self, denials: &[Group]) -> Proposal {
        let mut proposal = Proposal::default();
        for cause in denials.iter().cloned() {
            match self.judge(&cause) {
                Ok(need) => proposal.wanted.push(Wanted { need, cause }),
                Err(refusal) => proposal.refused.push((cause, refusal)),
            }
        }
        proposal
    }

    /// `wanted` as few grants.
    pub fn fold(&self, wanted: &[Wanted]) -> Vec<Candidate> {
        fold::fold(wanted, |directory, access| {
            self.limits.may_fold_into(directory, access)
        })
    }

    /// The policy with `grants` added.
    pub fn policy_with<'a>(&self, grants: impl IntoIterator<Item = &'a Need>) -> Policy {
        let mut policy = self.policy.clone();
        for need in grants {
            need.add_to(&mut policy.flags, self.home(), "learned");
        }
        policy
    }

    pub fn judge(&self, denial: &Group) -> Result<Need, Refusal> {
        if denial.origin == Origin::SystemPolicy {
            return Err(Refusal::SystemPolicy);
        }
        if denial.is_cut_short() {
            return Err(Refusal::CutShort);
        }
        let target = denial.target.as_deref().unwrap_or_default();
        if let Some(address) = target.strip_prefix("remote:") {
            return self.remote(address, denial.processes.contains(proxy::PROCESS));
        }
        let need = self.need_for(&denial.operation, target);
        if matches!(need, Err(Refusal::Credential(_) | Refusal::Protected(_))) {
            return need;
        }
        let decision = decide(self.enforced.profile(), denial);
        let rule = decision.and_then(|decision| decision.rule);
        match (decision.map(|decision| decision.verdict), rule) {
            (Some(Verdict::Allow), _) => Err(Refusal::AlreadyAllowed),
            (Some(Verdict::Deny), Some(rule)) if rule.operations() != [Operation::DEFAULT] => {
                Err(Refusal::Denied(rule.reason().join(" ")))
            }
            _ => need,
        }
    }

    fn need_for(&self, operation: &str, target: &str) -> Result<Need, Refusal> {
        if let Some(address) = target.strip_prefix("local:") {
            return match port_of(address)? {
                port @ 1..FIRST_EPHEMERAL_PORT => Ok(Need::Listen(Port::Number(port))),
                _ => Ok(Need::Listen(Port::Any)),
            };
        }
        // A name with a space has a suffix such as `(per-pid)`, which asks for another filter.
        let is_plain = !target.is_empty() && !target.contains([' ', '\0']);
        let named = NAMED
            .iter()
            .find(|(pattern, _)| crate::text::wildcard_match(pattern, operation));
        if let Some(&(_, filter)) =
            named.filter(|_| is_plain && Operation::named(operation).is_some())
        {
            self.limits.check_name(target)?;
            return Ok(Need::Named {
                operation: operation.to_owned(),
                filter,
                name: target.to_owned(),
            });
        }
        if !target.starts_with('/') || target.contains('\0') {
            return Err(Refusal::NoGrant);
        }
        let path = AbsPath::from_text(target);
        match operation {
            "network-outbound" if path.name() == "mDNSResponder" => Err(Refusal::DirectNetwork),
            "network-outbound" | "network-bind" | "network-inbound" => {
                self.limits.check_socket(&path)?;
                Ok(Need::Socket(path))
            }
            "file-read-metadata" | "file-test-existence" => {
                self.grant(path, Access::Metadata, Scope::Literal)
            }
            "file-map-executable" | "process-exec" | "process-exec*" => self.read(path),
            _ if operation.starts_with("file-read") => self.read(path),
            _ if operation.starts_with("file-write") => self.write(operation, path),
            _ => Err(Refusal::NoGrant),
        }
    }

    fn remote(&self, address: &str, by_proxy: bool) -> Result<Need, Refusal> {
        let port = port_of(address)?;
        let endpoint = address.parse::<Endpoint>().ok();
        let ip = endpoint.as_ref().and_then(|endpoint| match endpoint.host {
            Host::Address(ip) => Some(ip),
            Host::Name(_) => None,
        });
        match (endpoint, ip) {
            (Some(endpoint), Some(ip)) if by_proxy && !ip.is_loopback() && proxy::is_local(ip) => {
                Err(Refusal::LocalAddress(endpoint))
            }
            (Some(endpoint), _) if by_proxy => self.domain(endpoint),
            _ if port == 53 => Err(Refusal::DirectNetwork),
            (_, Some(ip)) if ip.is_loopback() || ip.is_unspecified() => {
                Ok(Need::Connect(Port::Number(port)))
            }
            // macOS logs no host. Above the well-known ports, it is most likely this machine.
            (None, _) if port >= 1024 => Ok(Need::Connect(Port::Number(port))),
            _ => Err(Refusal::DirectNetwork),
        }
    }

    fn domain(&self, endpoint: Endpoint) -> Result<Need, Refusal> {
        if let Listing::Denied(pattern) = self.enforced.listing(&endpoint) {
            Err(Refusal::Denied(format!("deny_domains has {pattern}")))
        } else if self.policy.flags.network.mode == Some(NetworkMode::None) {
            Err(Refusal::Denied("--network none".to_owned()))
        } else {
            Ok(Need::Domain(endpoint.into()))
        }
    }

    fn read(&self, path: AbsPath) -> Result<Need, Refusal> {
        match self.enforced.target().os {
            Os::Macos if path.contains(&self.limits.workspace) => Ok(Need::ListAncestors),
            // Listing a directory need not open what is in it, but Landlock knows no difference.
            Os::Macos if !self.is_file(&path) => self.grant(path, Access::Read, Scope::Literal),
            _ => self.grant(path, Access::Read, Scope::Subpath),
        }
    }

    fn write(&self, operation: &str, path: AbsPath) -> Result<Need, Refusal> {
        self.limits.check_path(&path, Access::Write)?;
        let tree = |path| self.grant(path, Access::Write, Scope::Subpath);
        let prefix = |path| self.grant(path, Access::Write, Scope::Prefix);
        let os = self.enforced.target().os;
        if let Some((directory, stem)) = self.random_part(&path) {
            return match os {
                Os::Macos if stem.len() >= SHORTEST_STEM => prefix(directory.join(&stem)),
                _ => tree(directory),
            };
        }
        match (os, operation) {
            // A writable tree cannot itself be removed or replaced; a prefix can.
            (Os::Macos, "file-write-unlink") if !self.limits.is_shared(&path) => prefix(path),
            (Os::Linux, "file-write-create") if self.directories.contains(path.as_str()) => self
                .checked(PathNeed {
                    create: true,
                    ..PathNeed::new(path, Access::Write, Scope::Subpath)
                }),
            // To Landlock, adding or removing a name is an act on its directory.
            (Os::Linux, "file-write-create" | "file-write-unlink") => tree(path.join("..")),
            _ => tree(path),
        }
    }

    /// The directory of the first name in `path` that is new and random, and that name's stem.
    fn random_part(&self, path: &AbsPath) -> Option<(AbsPath, String)> {
        let steps = std::iter::once(path.clone()).chain(path.ancestors());
        let new = steps.take_while(|step| !self.exists(step) && !self.limits.is_shared(step));
        new.filter_map(|step| Some((step.parent()?, temporary::stem(step.name())?.to_owned())))
            .last()
    }

    pub(super) fn grant(
        &self,
        path: AbsPath,
        access: Access,
        scope: Scope,
    ) -> Result<Need, Refusal> {
        self.checked(PathNeed::new(path, access, scope))
    }

    fn checked(&self, need: PathNeed) -> Result<Need, Refusal> {
        self.limits.check_path(&need.path, need.access)?;
        if need.scope == Scope::Subpath
            && !self.is_file(&need.path)
            && self.limits.is_shared(&need.path)
        {
            return Err(Refusal::TooBroad(need.path));
        }
        Ok(Need::Path(need))
    }

    fn is_file(&self, path: &AbsPath) -> bool {
        self.exists(path) && !path.as_path().is_dir()
    }

    /// Of another machine's files nothing is known.
    fn exists(&self, path: &AbsPath) -> bool {
        self.enforced.target().is_host() && path.as_path().exists()
    }
}

fn port_of(address: &str) -> Result<u16, Refusal> {
    let port = address
        .rsplit(':')
        .next()
        .and_then(|port| port.parse().ok());
    port.ok_or(Refusal::NoGrant)
}

/// What `profile` says to a denied operation, if it is one that the evaluator knows.
pub fn decide<'p>(profile: &'p Profile, denial: &Group) -> Option<Decision<'p>> {
    let operation = Operation::named(&denial.operation)?;
    let target = sbpl::Target::parse(operation, denial.target.as_deref().unwrap_or_default());
    Some(profile.decide(operation, &target.ok()?))
}

#[cfg(test)]
pub(super) mod tests;

//! The narrowest grant that would end a denial, or why none is proposed.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::fs::File;
use std::net::Ipv4Addr;
use std::os::fd::AsFd;

use nix::errno::Errno;

use super::limits::Limits;
use super::merge_grants::{self, Candidate, Wanted};
use super::need::{Need, PathNeed};
use super::templates::Offer;
use super::{Refusal, temporary};
use crate::denial::{Address, DeniedBy, Group, LoggedOperation, Resource};
use crate::enforced::Enforced;
use crate::os::Os;
use crate::policy::builtin::TEMPLATES;
use crate::policy::host::{Endpoint, Host, Listing};
use crate::policy::{AbsPath, Access, DNS_PORT, Filter, NetworkMode, Policy, Port, Scope, Target};
use crate::sandbox::session::SessionError;
use crate::sandbox::{permissions, proxy};
use crate::sbpl::{self, Operation, Protocol, Verdict};

/// Where macOS starts to pick ports for a program that asked for any.
const FIRST_EPHEMERAL_PORT: u16 = 49152;
/// A prefix shorter than this says too little about whose files it matches.
const SHORTEST_STEM: usize = 3;

/// How the paths of resolvers' sockets end. A grant would let lookups bypass the proxy.
const RESOLVER_SOCKETS: [&str; 4] = [
    "mDNSResponder",
    "io.systemd.Resolve",
    "nscd/socket",
    "avahi-daemon/socket",
];

/// Families of operations on a name, and the filter that tests it.
const NAMED_OPERATIONS: [(&str, Filter); 6] = [
    ("mach-lookup", Filter::GlobalName),
    ("sysctl-read", Filter::SysctlName),
    ("system-info", Filter::InfoType),
    ("user-preference-read", Filter::PreferenceDomain),
    ("ipc-posix*", Filter::IpcPosixName),
    ("iokit-open*", Filter::IokitUserClientClass),
];

/// Proposes grants to add to a starting policy.
pub struct Advisor {
    pub(super) policy: Policy,
    pub(super) enforced: Enforced,
    pub limits: Limits,
    /// Paths that do not exist and that a command tried to make as directories.
    directories: BTreeSet<String>,
    /// For each built-in template, made when it is first considered.
    pub(super) offers: Vec<OnceCell<Option<Offer>>>,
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
            offers: TEMPLATES.iter().map(|_| OnceCell::new()).collect(),
        })
    }

    pub fn target(&self) -> &Target {
        self.enforced.target()
    }

    /// The home directory as denials spell it.
    pub fn home(&self) -> &AbsPath {
        &self.limits.home
    }

    /// Warnings about the starting policy.
    pub fn warnings(&self) -> &[String] {
        &self.enforced.policy().warnings
    }

    /// Takes note of a run's `Evidence::directories`.
    pub fn note_directories(&mut self, directories: &BTreeSet<String>) {
        self.directories.extend(directories.iter().cloned());
    }

    /// Whether a command tried to make `path` as a directory.
    pub fn is_new_directory(&self, path: &str) -> bool {
        self.directories.contains(path)
    }

    pub fn propose(&self, denials: &[Group]) -> Proposal {
        let mut proposal = Proposal::default();
        for cause in denials.iter().cloned() {
            match self.advise(&cause) {
                Ok(need) => proposal.wanted.push(Wanted { need, cause }),
                Err(refusal) => proposal.refused.push((cause, refusal)),
            }
        }
        proposal
    }

    /// In a new home, a command is denied making `~/.cache` before it shows what it wants in there.
    /// Returns the directories that were made.
    pub fn make_shared_directories(&self, proposal: &Proposal) -> Vec<AbsPath> {
        let refused = proposal.refused.iter();
        let shared = refused.filter_map(|(denial, refusal)| match refusal {
            Refusal::TooBroad(directory) => denial.path().filter(|path| path == directory),
            _ => None,
        });
        shared
            .filter(|path| self.home().contains(path) && std::fs::create_dir(path).is_ok())
            .collect()
    }

    /// `wanted` as few grants.
    pub fn merge_grants(&self, wanted: &[Wanted]) -> Vec<Candidate> {
        merge_grants::merge_grants(wanted, |directory, access| {
            self.limits.may_merge_into(directory, access)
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

    pub fn advise(&self, denial: &Group) -> Result<Need, Refusal> {
        if denial.origin == DeniedBy::SystemPolicy {
            return Err(Refusal::SystemPolicy);
        }
        let operation = &denial.operation;
        let need = match &denial.target {
            Some(Resource::Truncated(_)) => return Err(Refusal::Truncated),
            Some(Resource::Host(endpoint)) => return self.domain(endpoint.clone()),
            Some(Resource::Remote(address)) if !is_local_server(*address) => {
                return Err(Refusal::DirectNetwork);
            }
            Some(Resource::Remote(address)) => {
                self.check_port(denial, address.port)?;
                self.limits.check_server(address.port)?;
                return Ok(Need::Connect(Port::Number(address.port)));
            }
            Some(Resource::Local(address)) => {
                self.check_port(denial, address.port)?;
                Ok(Need::Listen(match address.port {
                    port @ 1..FIRST_EPHEMERAL_PORT => Port::Number(port),
                    _ => Port::Any,
                }))
            }
            Some(Resource::Name(text) | Resource::Path(text)) if text.contains('\0') => {
                Err(Refusal::NoGrant)
            }
            Some(Resource::Name(name)) => self.named(operation, name),
            Some(Resource::Path(path)) => self.file(operation, path),
            None => Err(Refusal::NoGrant),
        };
        if matches!(need, Err(Refusal::Credential(_) | Refusal::Protected(_))) {
            return need;
        }
        let decision = denial.decided_by(self.enforced.profile());
        let rule = decision.and_then(|decision| decision.rule);
        match (decision.map(|decision| decision.verdict), rule) {
            (Some(Verdict::Allow), _) => Err(Refusal::AlreadyAllowed),
            (Some(Verdict::Deny), Some(rule))
                if rule.operations() != [Operation::DEFAULT]
                    && !need
                        .as_ref()
                        .is_ok_and(|need| self.opens_in_store(need, denial)) =>
            {
                Err(Refusal::Denied(rule.reason().join(" ")))
            }
            _ if matches!(need, Ok(_) | Err(Refusal::TooBroad(_)))
                && self.error_outside(denial).is_some() =>
            {
                Err(Refusal::Permissions)
            }
            _ => need,
        }
    }

    /// The error that the same call gets on this machine with no sandbox.
    fn error_outside(&self, denial: &Group) -> Option<Errno> {
        let path = denial.path().filter(|_| self.target().is_host())?;
        let root = File::open("/").ok()?;
        permissions::error_outside(root.as_fd(), denial.operation.known()?, path.as_path())
    }

    /// Fails if `--connect` or `--listen` would not end the denial. Both open only TCP on loopback.
    fn check_port(&self, denial: &Group, port: u16) -> Result<(), Refusal> {
        if denial.protocol == Some(Protocol::Udp) {
            return Err(Refusal::Udp);
        }
        let on_loopback = sbpl::Target::address(Protocol::Tcp, (Ipv4Addr::LOCALHOST, port).into());
        let decide = |operation| self.enforced.profile().decide(operation, &on_loopback);
        match denial.operation.known().map(decide) {
            Some(decision) if decision.verdict == Verdict::Allow => Err(Refusal::PortAlreadyOpen),
            _ => Ok(()),
        }
    }

    /// A grant by name lifts the deny of a credential store, though not one of the user's.
    fn opens_in_store(&self, need: &Need, denial: &Group) -> bool {
        let allows = |enforced: Enforced| {
            let decision = denial.decided_by(enforced.profile());
            decision.is_some_and(|decision| decision.verdict == Verdict::Allow)
        };
        denial
            .path()
            .is_some_and(|path| self.limits.is_not_secret(&path))
            && Enforced::new(&self.policy_with([need]), self.target()).is_ok_and(allows)
    }

    fn named(&self, operation: &LoggedOperation, name: &str) -> Result<Need, Refusal> {
        let applies = |(family, _): &&(&str, Filter)| {
            let family = Operation::named(family).zip(operation.known());
            family.is_some_and(|(family, operation)| family.covers(operation))
        };
        // A name with a space has a suffix such as `(per-pid)`, which asks for another filter.
        let found = NAMED_OPERATIONS
            .iter()
            .find(applies)
            .filter(|_| !name.contains(' '));
        let &(_, filter) = found.ok_or(Refusal::NoGrant)?;
        self.limits.check_name(name)?;
        Ok(Need::Named {
            operation: operation.to_string(),
            filter,
            name: name.to_owned(),
        })
    }

    fn file(&self, operation: &LoggedOperation, text: &str) -> Result<Need, Refusal> {
        let path = AbsPath::from_text(text);
        let is_resolver = || {
            RESOLVER_SOCKETS
                .iter()
                .any(|end| path.as_path().ends_with(end))
        };
        match operation.known() {
            Some(Operation::NETWORK_OUTBOUND) if is_resolver() => Err(Refusal::DirectNetwork),
            Some(
                Operation::NETWORK_OUTBOUND | Operation::NETWORK_BIND | Operation::NETWORK_INBOUND,
            ) => {
                self.limits.check_socket(&path)?;
                Ok(Need::Socket(path))
            }
            Some(Operation::FILE_READ_METADATA | Operation::FILE_TEST_EXISTENCE) => {
                self.grant(path, Access::Metadata, Scope::Literal)
            }
            Some(Operation::PROCESS_EXEC) => self.read(path),
            _ if operation.reads_file() || operation.name() == "file-map-executable" => {
                self.read(path)
            }
            _ if operation.writes_file() => self.write(operation, path),
            // The name of a POSIX semaphore or shared memory object starts with a slash.
            _ => self.named(operation, text),
        }
    }

    fn domain(&self, endpoint: Endpoint) -> Result<Need, Refusal> {
        if matches!(endpoint.host, Host::Address(ip) if !ip.is_loopback() && proxy::is_local(ip)) {
            return Err(Refusal::LocalAddress(endpoint));
        }
        if let Listing::Denied(pattern) = self.enforced.listing(&endpoint) {
            Err(Refusal::Denied(format!("deny_domains has {pattern}")))
        } else if self.policy.flags.network.mode == Some(NetworkMode::None) {
            Err(Refusal::Denied("--network none".to_owned()))
        } else {
            Ok(Need::Domain(endpoint.into()))
        }
    }

    fn read(&self, path: AbsPath) -> Result<Need, Refusal> {
        match self.target().os {
            Os::Macos if path.contains(&self.limits.workspace) => Ok(Need::ListAncestors),
            // Listing a directory need not open what is in it, but Landlock knows no difference.
            Os::Macos if !self.is_file(&path) => self.grant(path, Access::Read, Scope::Literal),
            _ => self.grant(path, Access::Read, Scope::Subpath),
        }
    }

    fn write(&self, operation: &LoggedOperation, path: AbsPath) -> Result<Need, Refusal> {
        self.limits.check_path(&path, Access::Write)?;
        let tree = |path| self.grant(path, Access::Write, Scope::Subpath);
        let prefix = |path| self.grant(path, Access::Write, Scope::Prefix);
        let os = self.target().os;
        if let Some((directory, stem)) = self.random_part(&path) {
            return match os {
                Os::Macos if stem.len() >= SHORTEST_STEM => prefix(directory.join(&stem)),
                _ => tree(directory),
            };
        }
        match (os, operation.known()) {
            // Git writes each file under another name, and renames it.
            (Os::Macos, _) if path.as_str().contains("/.git/") => tree(path.join("..")),
            // A writable tree cannot itself be removed or replaced; a prefix can.
            (Os::Macos, Some(Operation::FILE_WRITE_UNLINK)) if !self.limits.is_shared(&path) => {
                prefix(path)
            }
            (Os::Linux, Some(Operation::FILE_WRITE_CREATE))
                if self.is_new_directory(path.as_str()) =>
            {
                self.checked(PathNeed {
                    create: true,
                    ..PathNeed::new(path, Access::Write, Scope::Subpath)
                })
            }
            // To Landlock, adding or removing a name is an act on its directory.
            (Os::Linux, Some(Operation::FILE_WRITE_CREATE | Operation::FILE_WRITE_UNLINK)) => {
                tree(path.join(".."))
            }
            _ => tree(path),
        }
    }

    /// The directory of the first name in `path` that is new and random, and that name's stem.
    fn random_part(&self, path: &AbsPath) -> Option<(AbsPath, String)> {
        let steps = path.upward();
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

    /// Always false for another system's target, whose files cannot be checked.
    fn exists(&self, path: &AbsPath) -> bool {
        self.target().is_host() && path.as_path().exists()
    }
}

fn is_local_server(Address { ip, port }: Address) -> bool {
    // macOS logs no host. Above the well-known ports, it is most likely this machine.
    let is_local = ip.map_or(port >= 1024, |ip| ip.is_loopback() || ip.is_unspecified());
    is_local && !matches!(port, 0 | DNS_PORT)
}

#[cfg(test)]
pub(super) mod tests;

//! Changes that no policy file can make. `measure` and the canary experiment with them.

use super::host::HostPattern;
use super::{
    AbsPath, Access, Ancestors, EnvValue, Filter, Grant, Network, Origin, Region, Resolved,
    SystemRule,
};

/// Each applies after the whole policy, and after those before it.
#[derive(Clone, Debug)]
pub enum Override {
    /// These grants in place of the baseline's.
    Baseline(Vec<Grant>),
    /// Leaves out the grants of one entry, which is named by its label.
    Omit {
        origin: Origin,
        entry: String,
    },
    /// Takes only their access, so a launch still makes their paths.
    #[cfg(feature = "internals")]
    Revoke {
        origin: Origin,
        entry: String,
    },
    Ancestors(Ancestors),
    /// Lifts every limit but those on the network, for a control run.
    OpenFiles,
    /// No host is reached but these, whatever the policy says.
    OnlyHosts(Vec<HostPattern>),
    /// Nothing is written or made but in these folders.
    OnlyWrite(Vec<AbsPath>),
    /// Sets a variable, whatever the user, a template or a copy of settings has for it.
    Variable {
        name: String,
        value: String,
    },
    /// The launch makes no file and binds no port.
    NoSetup,
    /// The launch does not grant the install of its command.
    NoInstall,
}

/// What a control run needs besides files.
const ALL_BUT_FILES_AND_NETWORK: [&str; 9] = [
    "file-ioctl",
    "iokit*",
    "ipc*",
    "mach*",
    "process*",
    "pseudo-tty",
    "sysctl*",
    "system*",
    "user-preference*",
];

impl Override {
    pub(super) fn apply(&self, resolved: &mut Resolved) {
        let writable =
            |path, origin, why| Grant::new(Region::subpath(path), Access::Write, origin, why);
        let grants = &mut resolved.grants;
        match self {
            Override::Baseline(baseline) => {
                grants.retain(|grant| grant.origin != Origin::Baseline);
                grants.extend_from_slice(baseline);
            }
            Override::Omit { origin, entry } => {
                grants.retain(|grant| (&grant.origin, &grant.entry) != (origin, entry));
            }
            #[cfg(feature = "internals")]
            Override::Revoke { origin, entry } => {
                for grant in grants
                    .iter_mut()
                    .filter(|one| (&one.origin, &one.entry) == (origin, entry))
                {
                    grant.access = Access::Metadata;
                }
            }
            Override::Ancestors(mode) => resolved.ancestors = *mode,
            Override::OpenFiles => {
                let why = "a control run";
                grants.push(writable(AbsPath::root(), Origin::Launch, why));
                let rule = SystemRule {
                    allow: ALL_BUT_FILES_AND_NETWORK.map(str::to_owned).into(),
                    why: why.to_owned(),
                    ..SystemRule::default()
                };
                resolved.rules.push((Origin::Launch, rule));
                resolved.denies.clear();
                // The tools then read their own settings, so that one lost on the way in shows.
                resolved.settings_copies.clear();
                resolved.homes.clear();
            }
            Override::OnlyHosts(hosts) => {
                let network = &mut resolved.network;
                network.open = false;
                network.domains = hosts.iter().cloned().collect();
                network.deny_domains.clear();
                network.forward.clear();
                resolved.rules.retain(|(_, rule)| !reaches_hosts(rule));
            }
            Override::OnlyWrite(folders) => {
                for grant in grants.iter_mut().filter(|g| g.origin != Origin::Runtime) {
                    grant.access = grant.access.min(Access::Read);
                    grant.create = None;
                }
                let own = |path| writable(path, Origin::Workspace, "the probe's files");
                grants.extend(folders.iter().cloned().map(own));
                resolved.copies.clear();
                resolved.homes.clear();
            }
            Override::Variable { name, value } => {
                // npm takes its variables in either case.
                (resolved.target.env).retain(|other, _| !other.eq_ignore_ascii_case(name));
                (resolved.settings_copies).retain(|copy| copy.to.variable != *name);
                (resolved.set_env).insert(name.clone(), EnvValue::Exact(value.clone()));
            }
            Override::NoInstall => resolved.grants_install = false,
            Override::NoSetup => {
                grants.iter_mut().for_each(|grant| grant.create = None);
                resolved.copies.clear();
                resolved.homes.clear();
                resolved.network = Network::default();
            }
        }
    }
}

fn reaches_hosts(rule: &SystemRule) -> bool {
    let is_path =
        |filter: &Filter| matches!(filter, Filter::Literal | Filter::Prefix | Filter::Subpath);
    rule.allow.iter().any(|name| name.starts_with("network")) && !rule.only.keys().any(is_path)
}

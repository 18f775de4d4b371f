//! What one launch adds to a policy.

use std::cmp::Reverse;

use super::{
    Access, Deny, Extent, Grant, Origin, PathSet, Port, Region, Resolved, ResolvedPath, directory,
};

/// Each lengthens the profile that `sandbox-exec` has to compile.
const MAX_OTHER_FILES: usize = 500;

#[derive(Debug, Default)]
pub struct Additions {
    /// The command's program, by its absolute path. Its install is granted.
    pub program: Option<String>,
    pub grants: Vec<Grant>,
    pub denies: Vec<Deny>,
    pub sockets: Vec<ResolvedPath>,
    /// Loopback ports on which sbgen serves the command.
    pub ports: Vec<u16>,
    pub hosts: Hosts,
    /// Marks each deny, so that the log shows whose it was. Only a profile that will run has one.
    pub tag: Option<String>,
}

/// How a command reaches the hosts that a policy lists.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hosts {
    /// Through a proxy, which filters by name. Its loopback port is known once it is bound.
    ByProxy(Option<u16>),
    /// Directly, so that their ports are open to any host.
    ByPort,
}

impl Default for Hosts {
    fn default() -> Hosts {
        Hosts::ByProxy(None)
    }
}

impl Resolved {
    pub(crate) fn add(&mut self, additions: Additions) {
        let program = additions.program.filter(|_| self.grants_install);
        let of_command = self.install_grants(&program, Extent::Whole);
        self.grants.extend(of_command);
        // Last, since a program that is readable already gets no more of its install.
        let of_others = self.install_grants(&self.other_programs, Extent::UsualParts);
        self.grants.extend(of_others);
        self.grants.extend(additions.grants);
        self.denies.extend(additions.denies);
        self.network.sockets.extend(additions.sockets);
        (self.network.connect).extend(additions.ports.into_iter().map(Port::Number));
        self.hosts = additions.hosts;
        self.tag = additions.tag;
        if self.tag.is_some() {
            self.drop_unneeded_credential_denies();
            self.deny_other_programs_files();
        }
    }

    /// Denies what the `only_new` grants match now. The newest come first,
    /// since they are the likeliest to be in use.
    fn deny_other_programs_files(&mut self) {
        let (shared, others): (Vec<&Grant>, Vec<_>) =
            self.grants.iter().partition(|grant| grant.only_new);
        let mut found = Vec::from_iter(
            shared
                .iter()
                .flat_map(|grant| directory::existing(&grant.region)),
        );
        if found.is_empty() {
            return;
        }
        let given = others
            .iter()
            .filter(|grant| grant.access > Access::Metadata && grant.region.glob.is_none());
        let given = PathSet::new(self.target.os, given.map(|grant| &grant.region));
        found.retain(|path| !given.touches(path));
        found.sort_by_cached_key(|path| {
            Reverse(
                path.as_path()
                    .metadata()
                    .and_then(|one| one.modified())
                    .ok(),
            )
        });
        for path in found.into_iter().take(MAX_OTHER_FILES) {
            let deny = Deny::new(
                Region::subpath(path),
                Origin::Launch,
                "other programs' temporary files",
            );
            self.denies.push(Deny {
                hides: true,
                ..deny
            });
        }
    }

    /// A store that no grant overlaps is denied by default, and loading its rule would only slow
    /// the launch.
    fn drop_unneeded_credential_denies(&mut self) {
        let (granted, sockets) = (self.granted(Access::Metadata), self.granted_sockets());
        self.denies.retain(|deny| {
            let mut places = deny.links.iter().chain([&deny.region.path]);
            deny.origin != Origin::Credential
                || deny.seems_absent
                || places.any(|path| granted.touches(path) || sockets.holds(path))
        });
    }
}

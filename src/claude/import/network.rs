//! Domains, sockets, local ports and Mach services.

use std::collections::BTreeSet;

use super::Importer;
use super::merge::Setting;
use crate::claude::pattern::has_inner_star;
use crate::policy::host::HostPattern;
use crate::policy::{NetworkMode, Port, SystemRule};

impl Importer<'_> {
    pub(super) fn network(&mut self) {
        self.domains();
        let sockets = self.grants(self.merged.list("network.allowUnixSockets"));
        for (setting, place) in self.placed(sockets) {
            if place.glob.is_some() {
                self.leave_out(
                    &setting,
                    "a socket entry takes no wildcards; name the directory",
                );
            } else {
                let path = place.entry(&setting, self.target).path;
                self.macos_only(&setting).network.sockets.push(path);
            }
        }
        for service in self.grants(self.merged.list("network.allowMachLookup")) {
            let name = service.text;
            if name.is_empty() || has_inner_star(name) {
                self.leave_out(
                    &service,
                    "it is neither a name nor a prefix with one final `*`",
                );
            } else {
                self.macos_only(&service)
                    .rule
                    .push(SystemRule::mach_lookup(name, &service.origin()));
            }
        }
    }

    pub(super) fn local_ports(&mut self, setting: &Setting) {
        let network = &mut self.macos_only(setting).network;
        network.listen.push(Port::Any);
        network.connect.push(Port::Any);
    }

    fn domains(&mut self) {
        let allowed = self.grants(self.merged.list("network.allowedDomains"));
        let denied = self.merged.list("network.deniedDomains");
        let (deny_all, denied): (Vec<_>, Vec<_>) =
            denied.into_iter().partition(|deny| deny.text == "*");
        self.import.document.network.deny_domains = self.hosts(&denied);
        if let Some(deny) = deny_all.first() {
            self.import.document.network.mode = Some(NetworkMode::None);
            for grant in &allowed {
                self.leave_out(grant, format!("{} denies every host", deny.origin()));
            }
        } else {
            self.import.document.network.domains = self.hosts(&allowed);
        }
    }

    fn hosts(&mut self, settings: &[Setting]) -> Vec<HostPattern> {
        let mut hosts = BTreeSet::new();
        for setting in settings {
            match setting.text.parse() {
                Ok(host) => drop(hosts.insert(host)),
                Err(error) => self.leave_out(setting, format!("{error}")),
            }
        }
        hosts.into_iter().collect()
    }
}

//! How a later part of a policy overrides an earlier one.

use std::collections::BTreeMap;
use std::mem;

use super::{Document, NetworkMode, NetworkSection, Policy};

impl Policy {
    /// The files and flags as one document that means the same.
    pub(crate) fn merged(&self) -> Document {
        let mut whole = Document::default();
        for part in self.documents() {
            append(&mut whole, part.clone());
        }
        whole
    }
}

impl Document {
    /// A table cannot have both a `mode` and hosts. Each system's section applies after the top
    /// level, so the hosts that were added after the mode go there.
    pub(crate) fn put_hosts_after_mode(&mut self) {
        let top = &mut self.network;
        if top.mode.is_none() || (top.domains.is_empty() && top.forward.is_empty()) {
            return;
        }
        let (domains, forward) = (mem::take(&mut top.domains), mem::take(&mut top.forward));
        for section in [&mut self.macos, &mut self.linux] {
            let network = &mut section.get_or_insert_default().network;
            if network.mode.is_none() {
                network.domains.extend_from_slice(&domains);
                network.forward.extend_from_slice(&forward);
            }
        }
    }
}

/// Adds what applies after `whole`, and so overrides it.
fn append(whole: &mut Document, later: Document) {
    whole.description = whole.description.take().or(later.description);
    whole.extends.extend(later.extends);
    whole.programs.extend(later.programs);
    whole.other_programs.extend(later.other_programs);
    whole.read.extend(later.read);
    whole.write.extend(later.write);
    whole.metadata.extend(later.metadata);
    whole.deny.extend(later.deny);
    whole.deny_write.extend(later.deny_write);
    whole.unprotect.extend(later.unprotect);
    whole.ancestors = later.ancestors.or(whole.ancestors);
    whole.env.pass.extend(later.env.pass);
    whole.env.set.extend(later.env.set);
    whole.rule.extend(later.rule);
    whole.copy.extend(later.copy);
    whole.env.redact.extend(later.env.redact);
    append_lists(&mut whole.env.options, &later.env.options);
    whole.repository |= later.repository;
    whole.own_loopback |= later.own_loopback;
    whole.open_urls |= later.open_urls;
    whole.worktrees.extend(later.worktrees);
    whole.settings.extend(later.settings);
    whole.detect = later.detect.or(whole.detect.take());
    whole.route.extend(later.route);
    for (name, secret) in later.secret {
        whole.secret.entry(name).or_default().merge(secret);
    }
    whole.route_secrets = [whole.route_secrets, later.route_secrets]
        .into_iter()
        .flatten()
        .min();
    whole.caches.extend(later.caches);
    whole.temp_caches.extend(later.temp_caches);
    append_lists(&mut whole.arguments, &later.arguments);
    whole.home.extend(later.home);
    whole.conditional.extend(later.conditional);
    whole.credentials.extend(later.credentials);
    whole.watched.extend(later.watched);
    for (group, paths) in later.protected {
        whole.protected.entry(group).or_default().extend(paths);
    }
    for (section, later_section) in [
        (&mut whole.auto, later.auto),
        (&mut whole.macos, later.macos),
        (&mut whole.linux, later.linux),
    ] {
        // A section applies after the top level, where the later mode is about to go.
        if let Some(section) = section {
            override_hosts(&mut section.network, later.network.mode);
        }
        if let Some(later_section) = later_section {
            append(section.get_or_insert_default(), *later_section);
        }
    }
    whole.network.merge(later.network);
}

/// Adds each list of `later` to the one of its name.
pub(super) fn append_lists(
    whole: &mut BTreeMap<String, Vec<String>>,
    later: &BTreeMap<String, Vec<String>>,
) {
    for (name, list) in later {
        whole
            .entry(name.clone())
            .or_default()
            .extend_from_slice(list);
    }
}

impl NetworkSection {
    /// Adds a later section. Its mode overrides the earlier domains, but never the denies.
    pub(super) fn merge(&mut self, later: NetworkSection) {
        override_hosts(self, later.mode);
        self.mode = later.mode.or(self.mode);
        self.domains.extend(later.domains);
        self.deny_domains.extend(later.deny_domains);
        self.listen.extend(later.listen);
        self.connect.extend(later.connect);
        self.sockets.extend(later.sockets);
        self.forward.extend(later.forward);
    }
}

fn override_hosts(earlier: &mut NetworkSection, mode: Option<NetworkMode>) {
    if mode.is_some() {
        earlier.mode = None;
        earlier.domains.clear();
    }
    if mode == Some(NetworkMode::None) {
        earlier.forward.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::PolicyFile;
    use crate::policy::builtin::TEMPLATES;

    #[test]
    fn nothing_of_a_file_is_lost() {
        for template in TEMPLATES {
            let (path, document) = (template.name.to_owned(), template.document());
            let expected = Document {
                format: None,
                ..document.clone()
            };
            let files = vec![PolicyFile {
                path,
                document,
                ..PolicyFile::default()
            }];
            let policy = Policy {
                files,
                ..Policy::default()
            };
            assert_eq!(policy.merged(), expected);
        }
    }
}

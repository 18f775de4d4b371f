//! Rules about things other than files: processes, sysctls, Mach services, devices' controls.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// One SBPL rule, in parts, so that no text of a policy file is ever read as SBPL.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct SystemRule {
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub allow: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub deny: Vec<String>,
    /// Each filter must match, with any one of its values. With none the rule matches everything.
    #[serde(default)]
    pub only: BTreeMap<Filter, Vec<String>>,
    pub why: String,
    pub when: Option<Condition>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Condition {
    /// The command reaches outside hosts itself, with no proxy to look up names for it.
    DirectNetwork,
}

/// The SBPL filters that are well attested on macOS 13 and later.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Filter {
    Extension,
    FcntlCommand,
    GlobalName,
    GlobalNamePrefix,
    InfoType,
    IoctlCommand,
    IokitUserClientClass,
    IpcPosixName,
    IpcPosixNamePrefix,
    Literal,
    LocalName,
    LocalUdp,
    PreferenceDomain,
    Prefix,
    RemoteTcp,
    RemoteUdp,
    SocketDomain,
    SocketProtocol,
    Subpath,
    SysctlName,
    SysctlNamePrefix,
    Target,
}

impl Filter {
    /// Whether its values are symbols or numbers, written without quotes.
    pub fn takes_words(self) -> bool {
        matches!(
            self,
            Filter::FcntlCommand
                | Filter::IoctlCommand
                | Filter::SocketDomain
                | Filter::SocketProtocol
                | Filter::Target
        )
    }
}

impl SystemRule {
    /// Allows looking up Mach services; a name that ends in `*` is a prefix.
    pub fn mach_lookup(name: &str, why: &str) -> SystemRule {
        let only = match name.strip_suffix('*') {
            Some("") => BTreeMap::new(),
            Some(prefix) => [(Filter::GlobalNamePrefix, vec![prefix.to_owned()])].into(),
            None => [(Filter::GlobalName, vec![name.to_owned()])].into(),
        };
        SystemRule {
            allow: vec!["mach-lookup".to_owned()],
            only,
            why: why.to_owned(),
            ..SystemRule::default()
        }
    }

    /// What keeps this rule out of a profile.
    pub fn problem(&self) -> Option<String> {
        let is_word = |text: &&String| {
            !text.is_empty()
                && text
                    .chars()
                    .all(|c| c.is_ascii_alphanumeric() || "-_*".contains(c))
        };
        let mut operations = self.allow.iter().chain(&self.deny);
        let words = self
            .only
            .iter()
            .filter(|(filter, _)| filter.takes_words())
            .flat_map(|(_, values)| values);
        if self.allow.is_empty() == self.deny.is_empty() {
            return Some(
                "give it either `allow` or `deny`, with at least one operation".to_owned(),
            );
        }
        if self
            .only
            .values()
            .any(|values| values.is_empty() || values.iter().any(String::is_empty))
        {
            return Some(
                "a filter or one of its values is empty; fill it or remove the rule".to_owned(),
            );
        }
        if let Some(text) = operations.clone().chain(words).find(|text| !is_word(text)) {
            return Some(format!("{text:?} is not a single name or number"));
        }
        // Seatbelt is reported (sandbox-runtime) to match an unbound socket to every local address.
        let is_for_servers = |name: &String| matches!(&**name, "network-bind" | "network-inbound");
        if self.only.contains_key(&Filter::LocalUdp) && !self.allow.iter().all(is_for_servers) {
            return Some(
                "`local-udp` would let datagrams go to any host; allow only `network-bind` and \
                 `network-inbound` with it, and use `remote-udp` for sending"
                    .to_owned(),
            );
        }
        // Any other rule on files could outrank a deny, or be outranked by a grant.
        let harmless: &[&str] = if self.allow.is_empty() {
            &["file-ioctl", "file-read-data"]
        } else if self.only.contains_key(&Filter::Extension) {
            &["file-ioctl", "file-read*", "file-write*"]
        } else {
            &["file-ioctl"]
        };
        let on_files = |name: &&String| {
            *name == "default" || (name.starts_with("file") && !harmless.contains(&name.as_str()))
        };
        operations
            .find(on_files)
            .map(|name| format!("`{name}` is not for a rule; use `read`, `write` or `deny`"))
    }
}

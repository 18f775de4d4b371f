//! Several settings files as Claude Code 2.1.285 merges them: lists are joined, the highest file
//! sets a switch, and an administrator's locks discard some of what lower files grant.

use std::fmt;

use serde_json::Value;

use crate::claude::permission::PermissionRule;
use crate::claude::schema::FileTrust;
use crate::claude::scope::Scope;
use crate::claude::settings::{Item, Settings};

/// A switch, or one element of a list.
#[derive(Clone, Debug)]
pub struct Setting<'a> {
    pub from: &'a Settings,
    /// The sandbox key that it belongs to or feeds.
    pub key: &'static str,
    pub location: String,
    /// The path, domain or name in it.
    pub text: &'a str,
    pub json: &'a Value,
    pub kind: SettingKind,
}

/// Where a setting is written, which decides how its path is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SettingKind {
    SandboxKey,
    Rule,
    AdditionalDirectory,
}

impl Setting<'_> {
    pub fn is_rule(&self) -> bool {
        self.kind == SettingKind::Rule
    }

    /// The `why` of the policy entry that it becomes.
    pub fn origin(&self) -> String {
        format!("{} of {}", self.location, self.from.file.display())
    }
}

impl fmt::Display for Setting<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}: {} = {}",
            self.from.file.display(),
            self.location,
            self.json
        )
    }
}

pub struct Merged<'a> {
    /// Lowest precedence first.
    files: Vec<&'a Settings>,
}

impl<'a> Merged<'a> {
    pub fn new(files: &'a [Settings]) -> Merged<'a> {
        let mut files: Vec<_> = files.iter().collect();
        files.sort_by_key(|settings| settings.scope);
        Merged { files }
    }

    /// The elements of the sandbox's list `key` in every file, and the permissions that feed it.
    pub fn list(&self, key: &'static str) -> Vec<Setting<'a>> {
        let mut all = Vec::new();
        for &from in &self.files {
            let setting = |kind, item: Item<'a>| Setting {
                from,
                key,
                location: item.location,
                text: item.text,
                json: item.json,
                kind,
            };
            let items = from.items(key).into_iter();
            all.extend(items.map(|item| setting(SettingKind::SandboxKey, item)));
            if key == "filesystem.allowWrite" {
                let items = from.permissions("additionalDirectories").into_iter();
                all.extend(items.map(|item| setting(SettingKind::AdditionalDirectory, item)));
            }
            for list in ["allow", "deny"] {
                all.extend(from.permissions(list).into_iter().filter_map(|item| {
                    let (fed, text) = PermissionRule::parse(item.text).feeds(list)?;
                    (fed == key).then(|| setting(SettingKind::Rule, Item { text, ..item }))
                }));
            }
        }
        all
    }

    /// Each file's value for the switch `key`, the one that wins last.
    pub fn switches(&self, key: &'static str) -> Vec<Setting<'a>> {
        let setting = |&from: &&'a Settings| {
            let (location, json) = (from.location(key), from.effective.get(key)?);
            Some(Setting {
                from,
                key,
                location,
                text: "",
                json,
                kind: SettingKind::SandboxKey,
            })
        };
        self.files.iter().filter_map(setting).collect()
    }

    /// Why Claude Code would discard this grant, if it would.
    pub fn discards(&self, grant: &Setting) -> Option<&'static str> {
        let scope = grant.from.scope;
        let (domains, reads) = (
            grant.key == "network.allowedDomains",
            grant.key == "filesystem.allowRead",
        );
        let unmanaged = scope.trust() < FileTrust::Managed;
        if domains && unmanaged && self.any_sets("network.allowManagedDomainsOnly") {
            Some("allowManagedDomainsOnly in managed settings discards it")
        } else if reads && unmanaged && self.any_sets("filesystem.allowManagedReadPathsOnly") {
            Some("allowManagedReadPathsOnly in managed settings discards it")
        } else if domains && scope.in_repository() && self.any_sets("network.strictAllowlist") {
            Some("strictAllowlist discards a repository's domains")
        } else if !reads && grant.json != false && scope.in_repository() && self.admin_required() {
            Some("an administrator requires the sandbox, which discards a repository's grants")
        } else {
            None
        }
    }

    /// Whether a read deny discards a repository's grants below it.
    pub fn binds_repositories(&self, deny: &Setting) -> bool {
        deny.from.scope >= Scope::Flag || deny.from.scope == Scope::User && self.admin_required()
    }

    fn any_sets(&self, key: &str) -> bool {
        self.files
            .iter()
            .any(|settings| settings.flag(key) == Some(true))
    }

    fn admin_required(&self) -> bool {
        let mut admins = self
            .files
            .iter()
            .filter(|settings| settings.scope >= Scope::Flag);
        admins.any(|settings| settings.flag("allowUnsandboxedCommands") == Some(false))
            || self.any_sets("network.allowManagedDomainsOnly")
    }
}

//! Policies: templates, policy files and flags, composed and resolved for a target.

mod additions;
mod agent_home;
pub mod builtin;
pub mod catalogue;
mod conditional;
mod deny_spelling;
mod directory;
mod document;
mod entry;
mod error;
mod file;
pub mod git;
mod given;
mod glob;
pub mod host;
mod install;
mod invoked;
mod links;
mod matches;
mod merge;
mod network;
mod overrides;
mod path;
mod protect;
mod region;
mod resolve;
mod resolved;
pub mod secret;
pub mod settings;
mod system;
mod target;
mod unprotect;
mod validate;
mod writer;

use std::collections::BTreeMap;
use std::path::Path;

use crate::os::Os;

pub use additions::{Additions, Hosts};
pub use agent_home::{AgentHome, JsonFile};
pub use deny_spelling::likely_mistake;
pub use directory::children;
pub use document::{Ancestors, Document, FirstCopy, NetworkMode, NetworkSection, is_path};
pub use entry::{Entry, Evidence};
pub use error::PolicyError;
pub use file::PolicyFile;
pub use glob::{Glob, regex_escaped};
pub use install::Extent;
pub use network::{DNS_PORT, Network, OWN_LOOPBACK, Port};
pub use overrides::Override;
pub use path::AbsPath;
pub use region::{PathSet, Region, Scope};
pub use resolved::{Access, Deny, EnvValue, Exception, FileKind, Grant, Origin, Resolved};
pub use system::{Condition, Filter, SystemRule};
pub use target::{Environment, ResolvedPath, Target, absolute, default_path};

/// Templates, policy files and single settings, not yet tied to a machine.
#[derive(Clone, Debug, Default)]
pub struct Policy {
    pub files: Vec<PolicyFile>,
    /// What flags say. It applies last, and its `extends` names the templates.
    pub flags: Document,
    /// `--env NAME=VALUE`, whose values are never expanded.
    pub exact_env: BTreeMap<String, String>,
    pub overrides: Vec<Override>,
    /// Whether the `[auto]` sections apply.
    pub auto: bool,
}

impl Policy {
    pub fn from_templates(names: impl IntoIterator<Item = impl Into<String>>) -> Policy {
        let mut policy = Policy::default();
        policy
            .flags
            .extends
            .extend(names.into_iter().map(Into::into));
        policy
    }

    /// The files' documents, then that of the flags.
    pub fn documents(&self) -> impl Iterator<Item = &Document> {
        let files = self.files.iter().map(|file| &file.document);
        files.chain([&self.flags])
    }

    /// The sections of the files and flags that apply on `os`, in order.
    pub fn sections(&self, os: Os) -> impl Iterator<Item = &Document> {
        self.documents()
            .flat_map(move |document| self.sections_of(document, os))
    }

    /// The same for one document, which may be a template.
    fn sections_of<'d>(
        &self,
        document: &'d Document,
        os: Os,
    ) -> impl Iterator<Item = &'d Document> + use<'d> {
        let auto = document.auto.as_deref().filter(|_| self.auto);
        [document]
            .into_iter()
            .chain(auto)
            .flat_map(move |part| part.sections(os))
    }

    /// The last network mode that the files and flags set for `os`.
    pub fn network_mode(&self, os: Os) -> Option<NetworkMode> {
        self.sections(os)
            .filter_map(|section| section.network.mode)
            .last()
    }

    /// Adds a policy file, after the files that it extends.
    pub fn add_file(&mut self, path: &Path) -> Result<(), PolicyError> {
        self.files.extend(PolicyFile::load(path)?);
        Ok(())
    }
}

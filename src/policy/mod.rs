//! Policies: templates, policy files and flags, composed and resolved for a target.

mod additions;
mod agent_home;
pub mod builtin;
pub mod catalogue;
mod conditional;
mod deny_spelling;
mod document;
mod entry;
mod error;
mod file;
pub mod git;
mod given;
mod glob;
pub mod host;
mod install;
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
mod writer;

use std::collections::BTreeMap;
use std::path::Path;

pub use additions::{Additions, Hosts};
pub use agent_home::{AgentHome, JsonFile};
pub use deny_spelling::likely_mistake;
pub use document::{Ancestors, Document, FirstCopy, NetworkMode, NetworkSection, is_path};
pub use entry::{Entry, Evidence};
pub use error::PolicyError;
pub use file::PolicyFile;
pub use glob::{Glob, regex_escaped};
pub use matches::children;
pub use network::{Network, OWN_LOOPBACK, Port};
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

    /// Adds a policy file, after the files that it extends.
    pub fn add_file(&mut self, path: &Path) -> Result<(), PolicyError> {
        self.files.extend(PolicyFile::load(path)?);
        Ok(())
    }
}

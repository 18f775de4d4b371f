//! A project's own policy. It comes with a clone, so only its denies apply until the user has
//! trusted this very content.

use std::io;

use serde::{Deserialize, Serialize};

use crate::policy::{AbsPath, Document, PolicyError, PolicyFile, Target};
use crate::state::{self, State};

pub const FILE_NAME: &str = "sbgen.toml";

pub struct ProjectPolicy {
    /// `sbgen.toml` is the last, after the files that it extends.
    pub files: Vec<PolicyFile>,
    pub trust: Trust,
    directory: AbsPath,
    record: AbsPath,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Trust {
    Trusted,
    Untrusted,
    /// Another content was trusted.
    Changed,
}

#[derive(Default, Deserialize, Serialize)]
struct Record {
    digest: Option<String>,
}

impl ProjectPolicy {
    /// The policy in `directory`, if it has one.
    pub fn at(directory: &AbsPath, target: &Target) -> Result<Option<ProjectPolicy>, PolicyError> {
        let path = directory.join(FILE_NAME);
        let invalid = |problem| PolicyError::Invalid {
            file: path.to_string(),
            problem,
        };
        if path.as_path().symlink_metadata().is_err() {
            return Ok(None);
        } else if !path.as_path().is_file() {
            return Err(invalid("it is not a regular file; remove it".to_owned()));
        }
        let mut policy = ProjectPolicy {
            files: PolicyFile::load(path.as_path())?,
            trust: Trust::Untrusted,
            directory: directory.clone(),
            record: record(target),
        };
        for file in &policy.files {
            if let Some(key) = file
                .document
                .all_sections()
                .into_iter()
                .find_map(Document::names_secrets)
            {
                let problem = "a project's policy cannot say where a secret comes from or goes; move this to your own policy";
                return Err(file.source().error_at_value(key, problem).into());
            }
        }
        let trusted: Record = state::load(&policy.record)
            .map_err(|error| invalid(format!("cannot tell whether it is trusted: {error}")))?;
        policy.trust = match trusted.digest {
            Some(digest) if digest == policy.digest() => Trust::Trusted,
            Some(_) => Trust::Changed,
            None => Trust::Untrusted,
        };
        Ok(Some(policy))
    }

    pub fn path(&self) -> AbsPath {
        self.directory.join(FILE_NAME)
    }

    pub fn denies(&self) -> Vec<PolicyFile> {
        let denies = |file: &PolicyFile| PolicyFile {
            document: file.document.only_denies(&self.directory),
            ..file.clone()
        };
        self.files.iter().map(denies).collect()
    }

    pub fn in_force(&self) -> Vec<PolicyFile> {
        match self.trust {
            Trust::Trusted => self.files.clone(),
            Trust::Untrusted | Trust::Changed => self.denies(),
        }
    }

    /// What to tell the user if a part of it is not in force.
    pub fn warning(&self) -> Option<String> {
        let state = match self.trust {
            Trust::Trusted => return None,
            Trust::Untrusted => "is not trusted",
            Trust::Changed => "has changed since you trusted it",
        };
        let (file, key) = self
            .files
            .iter()
            .find_map(|file| Some((file, first_grant(&file.document)?)))?;
        let message = format!(
            "the project's policy {state}, so only its denies apply; `sbgen trust` shows what the rest opens"
        );
        Some(file.source().error_at_value(&key, &message).to_string())
    }

    /// Records the content that was loaded, which is the one that the user was shown.
    pub fn record_trust(&self) -> io::Result<()> {
        state::save(
            &self.record,
            &Record {
                digest: Some(self.digest()),
            },
        )
    }

    pub fn digest(&self) -> String {
        let texts = Vec::from_iter(self.files.iter().map(|file| &file.text));
        state::digest(serde_json::json!(texts).to_string().as_bytes())
    }
}

/// Returns whether anything was trusted.
pub fn revoke_trust(target: &Target) -> io::Result<bool> {
    match std::fs::remove_file(record(target)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        removed => removed.map(|()| true),
    }
}

/// Trust is for one workspace: another clone could copy a trusted content to get its grants.
fn record(target: &Target) -> AbsPath {
    State::of(target).workspace.join("trust.json")
}

/// The first key at the top level that holds more than denies.
fn first_grant(document: &Document) -> Option<String> {
    let keys = |document: &Document| {
        document
            .to_toml(&[])
            .parse::<toml::Table>()
            .unwrap_or_default()
    };
    let (all, denies) = (
        keys(document),
        keys(&document.only_denies(&AbsPath::root())),
    );
    let differs = |key: &&String| {
        !matches!(key.as_str(), "format" | "description")
            && count(all.get(*key)) != count(denies.get(*key))
    };
    all.keys().find(differs).cloned()
}

/// How many values a key holds, at any depth of tables.
fn count(value: Option<&toml::Value>) -> usize {
    match value {
        Some(toml::Value::Table(table)) => table.values().map(|one| count(Some(one))).sum(),
        Some(toml::Value::Array(items)) => items.len(),
        other => other.iter().count(),
    }
}

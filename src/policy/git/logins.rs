//! Secrets in git's configuration. Its files are read where they are, so sbgen can only warn of those.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::config::without_subsection;
use crate::policy::catalogue::CATALOGUE;
use crate::policy::{Resolved, Target};
use crate::text::{holds_password, shell_word};

/// A folder of clones can have the same token in each.
const MAX_WARNINGS: usize = 3;

/// A setting that holds a secret.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Login {
    pub file: PathBuf,
    /// Without its subsection, which may be where the secret is.
    pub key: String,
}

/// Whether a setting holds a secret. `key` is as [`without_subsection`] gives it.
pub fn is_login(key: &str, subsection: &str, value: &str) -> bool {
    // In an alias, `user:$TOKEN` only names a secret.
    let has_password = |text: &str| holds_password(text) && !text.contains(":$");
    has_password(subsection) || has_password(value) || is_login_key(key, value)
}

fn is_login_key(key: &str, value: &str) -> bool {
    // After `!` comes a command that prints the secret.
    let is_text = !["", "false", "true"].contains(&value) && !value.starts_with('!');
    let mut patterns = CATALOGUE.git_settings().flat_map(|one| &one.logins);
    is_text && patterns.any(|pattern| pattern.matches_name(key))
}

/// Whether a variable gives git a secret that is no part of a URL.
pub fn is_login_variable(name: &str, target: &Target) -> bool {
    let sets_login = |key: &str, value: &str| is_login_key(&without_subsection(key), value);
    let value = || target.variable(name).unwrap_or_default();
    if let Some(number) = name.strip_prefix("GIT_CONFIG_VALUE_") {
        let key = target.variable(&format!("GIT_CONFIG_KEY_{number}"));
        return key.is_some_and(|key| sets_login(key, value()));
    }
    // git passes its `-c` options on in this, quoted as for a shell.
    name == "GIT_CONFIG_PARAMETERS"
        && (shlex::split(value()).iter().flatten())
            .filter_map(|setting| setting.split_once('='))
            .any(|(key, value)| sets_login(key, value))
}

/// A sentence for each secret that the sandbox can read.
pub fn readable_logins(resolved: &Resolved) -> Vec<String> {
    let describe = |Login { file, key }: &Login| {
        let file = resolved.target.follow(&file.to_string_lossy()).path;
        resolved.exposes(&file).then(|| format!(
            "the sandbox can read a secret in {file}, under git's key {key}; move it to a credential helper, or accept that with --read {}",
            shell_word(file.as_str())
        ))
    };
    let survey = &resolved.survey;
    let repositories = survey.found.iter().map(|one| &one.effective);
    let all = repositories
        .chain([&survey.user])
        .flat_map(|one| &one.logins);
    let all = BTreeSet::from_iter(all).into_iter();
    all.filter_map(describe).take(MAX_WARNINGS).collect()
}

//! The variables that a sandboxed command starts with.

use std::cell::LazyCell;
use std::ffi::{OsStr, OsString};
use std::sync::LazyLock;

use serde::Deserialize;

use super::runtime_dir;
use crate::policy::builtin::baseline_file;
use crate::policy::catalogue::{Classifier, Sensitive};
use crate::policy::{
    AbsPath, Access, EnvValue, Environment, Glob, PolicyError, Resolved, Target, git,
};
use crate::text::{holds_password, shell_word, without_credentials};

#[derive(Deserialize)]
pub(super) struct Names {
    drop: Vec<Glob>,
    redact: Vec<Glob>,
    search_paths: Vec<String>,
    pub runtime_services: Vec<Glob>,
}

pub(super) static NAMES: LazyLock<Names> = LazyLock::new(|| baseline_file!("environment"));

/// The command's environment, and the names that were kept out of it.
pub fn build(
    resolved: &Resolved,
    temp_dir: &AbsPath,
    runtime_dir: Option<&AbsPath>,
) -> Result<(Environment, Vec<String>), PolicyError> {
    let mut env = Environment::new();
    let mut dropped = Vec::new();
    for (name, value) in &resolved.target.env {
        let text = name.to_string_lossy();
        if resolved.pass_env.contains(text.as_ref()) {
            env.insert(name.clone(), value.clone());
        } else if git::is_login_variable(&text, &resolved.target) {
            // git fails if one of its numbered variables is missing.
            env.insert(name.clone(), OsString::new());
            dropped.push(text.into_owned());
        } else if resolved.redact_env.contains(text.as_ref()) || is_listed(&NAMES.redact, &text) {
            let value = without_credentials(&value.to_string_lossy()).into_owned();
            env.insert(name.clone(), value.into());
        } else if is_secret(&text, value) {
            dropped.push(text.into_owned());
        } else {
            env.insert(name.clone(), value.clone());
        }
    }
    env.insert("HOME".into(), resolved.target.home.as_str().into());
    env.insert("TMPDIR".into(), temp_dir.as_str().into());
    // zsh makes here-documents in /tmp whatever TMPDIR says.
    env.insert("TMPPREFIX".into(), temp_dir.join("zsh").as_str().into());
    for alias in ["TMP", "TEMP"] {
        env.entry(alias.into())
            .and_modify(|value| *value = temp_dir.as_str().into());
    }
    if let Some(own) = runtime_dir {
        env.insert(runtime_dir::VARIABLE.into(), own.as_str().into());
    }

    let mut inside = Target {
        env: env.clone(),
        ..resolved.target.clone()
    };
    let exact = resolved
        .set_env
        .iter()
        .filter_map(|(name, value)| match value {
            EnvValue::Exact(value) => Some((name, value)),
            EnvValue::Expandable(_) => None,
        });
    let known = resolved.settings_env.iter().chain(exact);
    inside
        .env
        .extend(known.map(|(name, value)| (name.into(), value.into())));
    for (name, value) in &resolved.set_env {
        let value = match value {
            EnvValue::Exact(value) => value.clone(),
            EnvValue::Expandable(value) => inside.expand_all(value).map_err(|unset| PolicyError::Invalid {
                file: format!("the variable {name}"),
                problem: format!("{unset} has no value in the sandbox; pass it, or give a default as in ${{{unset}:-text}}"),
            })?,
        };
        // npm takes its variables in either case.
        if resolved.settings_env.contains_key(name) {
            env.retain(|other, _| !other.eq_ignore_ascii_case(name));
        }
        env.insert(name.into(), value.into());
    }
    dropped.retain(|name| !resolved.set_env.contains_key(name));
    Ok((env, dropped))
}

/// Adds the policy's options. They come last, since they can name a copy of settings or a private home.
pub fn add_policy_options(
    resolved: &Resolved,
    env: &mut Environment,
    is_chosen: &dyn Fn(&str) -> bool,
) {
    for (name, options) in &resolved.env_options {
        let inside = Target {
            env: env.clone(),
            ..resolved.target.clone()
        };
        let expand = |option: &String| {
            let (start, rest) = option.split_at(option.find("${").unwrap_or(option.len()));
            let value = inside.expand(rest).ok()?;
            Some(match value.contains(char::is_whitespace) {
                true => format!("{start}\"{value}\""),
                false => format!("{start}{value}"),
            })
        };
        let text = Vec::from_iter(options.iter().filter_map(expand)).join(" ");
        if !text.is_empty() {
            add_options(env, name, text.into(), is_chosen(name));
        }
    }
}

/// Adds to a variable that lists options, of which the last wins. Those that it had win if `is_chosen`.
pub fn add_options(env: &mut Environment, name: &str, options: OsString, is_chosen: bool) {
    let before = env.remove(OsStr::new(name)).filter(|old| !old.is_empty());
    let mut parts = Vec::from_iter(before.into_iter().chain([options]));
    if is_chosen {
        parts.reverse();
    }
    env.insert(name.into(), parts.join(OsStr::new(" ")));
}

/// A sentence for each variable that leads programs to code which they cannot read.
pub fn closed_search_paths(resolved: &Resolved, env: &Environment) -> Vec<String> {
    let target = &resolved.target;
    let readable = LazyCell::new(|| resolved.granted(Access::Read));
    let classifier = LazyCell::new(|| Classifier::new(target));
    let is_closed = |path: &&str| {
        let real = target.follow(path).path;
        // A grant of the home directory, or in a credential store, is never suggested.
        real.as_path().exists()
            && !readable.holds(&real)
            && !real.contains(&target.real_home())
            && !matches!(classifier.classify(&real), Some(Sensitive::Credential(_)))
    };
    let describe = |name: &String| {
        let paths = env.get(OsStr::new(name))?.to_str()?.split(':');
        let closed = paths.filter(|path| path.starts_with('/')).filter(is_closed);
        let flags = Vec::from_iter(closed.map(|path| format!("--read {}", shell_word(path))));
        (!flags.is_empty()).then(|| {
            let flags = flags.join(" ");
            format!(
                "{name} names what the sandbox cannot read; if the command needs that, add {flags}"
            )
        })
    };
    NAMES.search_paths.iter().filter_map(describe).collect()
}

pub(super) fn is_secret(name: &str, value: &OsStr) -> bool {
    is_listed(&NAMES.drop, name) || holds_password(&value.to_string_lossy())
}

fn is_listed(patterns: &[Glob], name: &str) -> bool {
    let name = name.to_uppercase();
    patterns.iter().any(|pattern| pattern.matches_name(&name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_and_agent_sockets_are_told_from_settings() {
        let secret = |name: &&str| is_secret(name, OsStr::new("x"));
        let secrets = [
            "GITHUB_TOKEN",
            "AWS_ACCESS_KEY_ID",
            "AWS_SECRET_ACCESS_KEY",
            "PGPASSWORD",
            "npm_config__authToken",
            "SSH_AUTH_SOCK",
            "BUNDLE_GEMS__EXAMPLE__TEST",
            "AZURE_STORAGE_CONNECTION_STRING",
            "ConnectionStrings__Default",
            "OTEL_EXPORTER_OTLP_HEADERS",
            "CHAT_WEBHOOK_URL",
        ];
        assert_eq!(secrets.iter().find(|name| !secret(name)), None);
        let settings = [
            "PATH",
            "PWD",
            "OLDPWD",
            "GIT_AUTHOR_NAME",
            "MAX_THINKING_TOKENS",
            "KEYTIMEOUT",
        ];
        assert_eq!(settings.into_iter().find(secret), None);
    }

    #[test]
    fn a_url_is_secret_if_it_holds_a_password() {
        assert!(is_secret(
            "DATABASE_URL",
            OsStr::new("postgres://app:decoy@db/app")
        ));
        assert!(!is_secret(
            "REMOTE",
            OsStr::new("ssh://git@example.com:22/a:b@c")
        ));
    }
}

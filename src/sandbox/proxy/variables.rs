//! The environment variables that send a sandbox's clients to the proxy.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::sync::LazyLock;

use serde::Deserialize;

use crate::policy::builtin::baseline_file;
use crate::policy::host::HostPattern;
use crate::sandbox::Environment;
use crate::sandbox::session::add_options;
use crate::text::shell_word;

/// `baselines/proxy.toml`, which explains each field.
#[derive(Deserialize)]
struct Variables {
    direct: Vec<Direct>,
    standard: BTreeMap<String, String>,
    tools: BTreeMap<String, String>,
    options: BTreeMap<String, String>,
}

#[derive(Deserialize)]
struct Direct {
    host: String,
    entries: String,
}

static VARIABLES: LazyLock<Variables> = LazyLock::new(|| baseline_file!("proxy"));

/// `is_chosen` says whether the policy sets or passes a variable.
pub fn set(
    env: &mut Environment,
    port: u16,
    allow: &[HostPattern],
    is_chosen: &dyn Fn(&str) -> bool,
) {
    let direct = direct_hosts(allow);
    let fill = |value: &str| {
        let value = value.replace("{url}", "http://127.0.0.1:{port}");
        OsString::from((value.replace("{port}", &port.to_string())).replace("{direct}", &direct))
    };
    for (name, value) in &VARIABLES.standard {
        env.insert(name.into(), fill(value));
        env.insert(name.to_uppercase().into(), fill(value));
    }
    for (name, value) in &VARIABLES.tools {
        let mut spellings = env.keys().filter(|other| other.eq_ignore_ascii_case(name));
        if !spellings.any(|other| is_chosen(&other.to_string_lossy())) {
            env.retain(|other, _| !other.eq_ignore_ascii_case(name));
            env.insert(name.into(), fill(value));
        }
    }
    for (name, value) in &VARIABLES.options {
        add_options(env, name, fill(value), is_chosen(name));
    }
}

/// ssh cannot use an HTTP proxy by itself, so it is told to start `sbgen connect`.
pub fn set_for_ssh(env: &mut Environment, sbgen: &Path) {
    // ssh expands `%` tokens, and gives the result to a shell.
    let sbgen = shell_word(&sbgen.to_string_lossy()).replace('%', "%%");
    let proxy_command = format!("{sbgen} connect '%h' %p");
    let option = shell_word(&format!("ProxyCommand={proxy_command}")).into_owned();
    let users_own = env.get(OsStr::new("GIT_SSH_COMMAND")).cloned();
    let mut ssh = users_own
        .filter(|ssh| !ssh.is_empty())
        .unwrap_or("ssh".into());
    ssh.push(format!(" -o {option}"));
    env.insert("GIT_SSH_COMMAND".into(), ssh);
    env.insert("SBGEN_PROXY_COMMAND".into(), proxy_command.into());
}

/// Clients reach the sandbox's own loopback ports directly, but a listed host only by proxy.
fn direct_hosts(allow: &[HostPattern]) -> String {
    let listed = |text: &str| {
        (text.parse()).is_ok_and(|host| allow.iter().any(|pattern| pattern.matches_host(&host)))
    };
    let direct = VARIABLES.direct.iter().filter(|one| !listed(&one.host));
    Vec::from_iter(direct.map(|one| one.entries.as_str())).join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn loopback_bypasses_the_proxy_unless_it_is_listed() {
        let direct = |pattern: &str| direct_hosts(&[pattern.parse().unwrap()]);
        assert!(direct("example.com").starts_with("localhost,127.0.0.1,::1,"));
        assert!(direct("127.0.0.1:8080").starts_with("localhost,::1,"));
        assert_eq!(direct("[::1]"), "localhost,127.0.0.1");
    }

    #[test]
    fn a_tools_own_proxy_is_replaced_unless_the_policy_chooses_it() {
        let values = |is_chosen: bool| {
            let names = ["NPM_CONFIG_PROXY", "npm_config_proxy", "JAVA_TOOL_OPTIONS"];
            let mut env = Environment::from([names[0], names[2]].map(|n| (n.into(), "own".into())));
            set(&mut env, 9, &[], &|_| is_chosen);
            names.map(|name| {
                env.remove(OsStr::new(name))
                    .unwrap_or_default()
                    .into_string()
                    .unwrap()
            })
        };
        let [upper, lower, options] = values(false);
        assert_eq!([upper, lower], ["", "http://127.0.0.1:9"]);
        assert!(options.starts_with("own -D"), "{options}");
        let [upper, lower, options] = values(true);
        assert_eq!([upper, lower], ["own", ""]);
        assert!(options.ends_with(" own"), "{options}");
    }

    #[test]
    fn the_users_ssh_command_and_an_awkward_path_both_survive() {
        let mut env = Environment::from([("GIT_SSH_COMMAND".into(), "ssh -i key".into())]);
        set_for_ssh(&mut env, Path::new("/it's 100%/sbgen"));

        let words = shlex::split(env[OsStr::new("GIT_SSH_COMMAND")].to_str().unwrap()).unwrap();
        assert_eq!(words[..4], ["ssh", "-i", "key", "-o"]);
        let command = shlex::split(words[4].strip_prefix("ProxyCommand=").unwrap()).unwrap();
        assert_eq!(command, ["/it's 100%%/sbgen", "connect", "%h", "%p"]);
    }
}

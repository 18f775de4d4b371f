//! The environment variables that send a sandbox's clients to the proxy.

use std::ffi::OsStr;
use std::path::Path;

use crate::policy::host::HostPattern;
use crate::sandbox::Environment;
use crate::text::shell_word;

const LOOPBACK: [&str; 3] = ["localhost", "127.0.0.1", "::1"];

pub fn set(env: &mut Environment, port: u16, allow: &[HostPattern], helper: Option<&Path>) {
    let url = format!("http://127.0.0.1:{port}");
    let direct = direct_hosts(allow);
    for (name, value) in [
        ("http_proxy", &url),
        ("https_proxy", &url),
        ("all_proxy", &url),
        ("no_proxy", &direct),
    ] {
        env.insert(name.into(), value.into());
        env.insert(name.to_uppercase().into(), value.into());
    }
    env.insert("NODE_USE_ENV_PROXY".into(), "1".into());

    // ssh cannot use an HTTP proxy by itself. Without the helper it connects directly, and is refused.
    let Some(sbgen) = helper else { return };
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
    let direct: Vec<_> = LOOPBACK.into_iter().filter(|host| !listed(host)).collect();
    direct.join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn loopback_bypasses_the_proxy_unless_it_is_listed() {
        let direct = |pattern: &str| direct_hosts(&[pattern.parse().unwrap()]);
        assert_eq!(direct("example.com"), "localhost,127.0.0.1,::1");
        assert_eq!(direct("127.0.0.1:8080"), "localhost,::1");
    }

    #[test]
    fn the_users_ssh_command_and_an_awkward_path_both_survive() {
        let mut env = Environment::from([("GIT_SSH_COMMAND".into(), "ssh -i key".into())]);
        set(&mut env, 1, &[], Some(Path::new("/it's 100%/sbgen")));

        let words = shlex::split(env[OsStr::new("GIT_SSH_COMMAND")].to_str().unwrap()).unwrap();
        assert_eq!(words[..4], ["ssh", "-i", "key", "-o"]);
        let command = shlex::split(words[4].strip_prefix("ProxyCommand=").unwrap()).unwrap();
        assert_eq!(command, ["/it's 100%%/sbgen", "connect", "%h", "%p"]);
    }
}

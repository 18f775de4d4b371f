//! What one run of a probe has around it: a home directory, an environment and a server.

use std::ffi::{OsStr, OsString};
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use nix::unistd::{Uid, User};

use super::placeholders::Placeholders;
use super::probe::{Home, Probe, ScratchPath};
use super::scratch::{DECOY, DECOY_TEXT, Scratch};
use super::server::{Content, Server};
use super::suite::Suite;
use crate::os::Os;
use crate::policy::{AbsPath, Environment, Override, Policy, Target};
use crate::sandbox::Service;
use crate::sandbox::proxy::Resolver;

/// The server's name for a probe that uses the proxy: clients bypass a proxy for `localhost`.
/// No name server is asked for it, and RFC 6761 keeps `.test` from ever being a real name.
const SERVER_HOST: &str = "server.sbgen.test";

const LOCALE: &str = match Os::HOST {
    Os::Macos => "en_US.UTF-8",
    Os::Linux => "C.UTF-8",
};

/// The user's own environment and home directory.
pub struct UserEnv {
    env: Environment,
    home: Option<PathBuf>,
}

/// Gone when dropped.
pub struct ProbeEnv {
    pub scratch: Scratch,
    pub target: Target,
    pub home: Home,
    /// The files that hold the decoy text, and that the probe may not read.
    pub decoys: Vec<PathBuf>,
    /// What the probe itself sets, which wins over its policy.
    own_variables: Vec<(String, String)>,
    real_home: Option<PathBuf>,
    server: Server,
    is_proxied: bool,
}

impl UserEnv {
    pub fn new(env: Environment) -> UserEnv {
        let home = env
            .get(OsStr::new("HOME"))
            .and_then(|home| fs::canonicalize(home).ok());
        UserEnv { env, home }
    }

    pub fn has(&self, program: &str) -> bool {
        which::which_in(program, self.env.get(OsStr::new("PATH")), "/").is_ok()
    }

    /// All that a scratch home gets of it: where tools are, and which versions to use.
    fn inherited(&self, suite: &Suite) -> Environment {
        let mut env = self.env.clone();
        env.retain(|name, _| {
            name.to_str()
                .is_some_and(|name| suite.inherit.contains_key(name))
        });
        // The lived-in home moves the XDG folders, where a version manager would look by default.
        let real = self
            .home
            .iter()
            .find_map(|home| Target::with_env(Os::HOST, home, home, self.env.clone()).ok());
        for (name, default) in suite
            .inherit
            .iter()
            .filter(|(_, default)| !default.is_empty())
        {
            let path = real.as_ref().and_then(|real| real.expand(default).ok());
            if let Some(path) = path.filter(|path| Path::new(path).exists()) {
                env.entry(name.into()).or_insert(path.into());
            }
        }
        let fixed = [
            ("LANG", LOCALE),
            ("SHELL", "/bin/bash"),
            ("TERM", "xterm-256color"),
        ];
        env.extend(fixed.map(variable));
        if let Ok(Some(user)) = User::from_uid(Uid::current()) {
            env.extend([variable(("USER", user.name))]);
        }
        env
    }

    /// Less the user's own proxy, through which a probe could reach other hosts.
    fn whole(&self) -> Environment {
        let mut env = self.env.clone();
        env.retain(|name, _| !name.to_string_lossy().to_lowercase().ends_with("_proxy"));
        env
    }
}

impl ProbeEnv {
    /// A service is the server, for the back end to start where the probe reaches it directly.
    pub fn new(
        scratch: Scratch,
        probe: &Probe,
        home: Home,
        suite: &Suite,
        user: &UserEnv,
    ) -> io::Result<(ProbeEnv, Option<Service>)> {
        let content = Content {
            files: Some(scratch.served.clone()),
            model_command: probe.model_command.clone(),
            model_expect: probe.model_expect.clone(),
        };
        let (host, server, service) = if probe.proxy {
            (SERVER_HOST, Server::on_host(content)?, None)
        } else {
            let (server, service) = Server::bind(content)?;
            ("127.0.0.1", server, Some(service))
        };
        let port = server.port;
        let known = [
            ("SERVER_URL", format!("http://{host}:{port}")),
            ("SERVER_HOST", host.to_owned()),
            ("SERVER_PORT", port.to_string()),
            ("SERVER_ROOT", scratch.served.display().to_string()),
            ("SCRATCH_HOME", scratch.home.display().to_string()),
            ("SCRATCH_STATE", scratch.state.display().to_string()),
        ];
        let fill = |text: &str| {
            let text = text.replace("${DECOY}", DECOY_TEXT);
            known.iter().fold(text, |text, (name, value)| {
                text.replace(&format!("${{{name}}}"), value)
            })
        };

        let lived_in = Some(&suite.lived_in).filter(|_| home == Home::LivedIn);
        let mut decoys = vec![scratch.path(&ScratchPath::Home(DECOY.into()))];
        for (path, text) in lived_in
            .iter()
            .flat_map(|part| &part.files)
            .chain(&probe.files)
        {
            scratch.write(path, &fill(text))?;
            let is_decoy = text.contains("${DECOY}") && !probe.may_read.contains(path);
            decoys.extend(is_decoy.then(|| scratch.path(path)));
        }
        for (link, destination) in lived_in.iter().flat_map(|part| &part.links) {
            scratch.link(link, destination)?;
        }
        if let Some(real_home) = &user.home {
            scratch.borrow(&suite.borrow, real_home)?;
        }

        let (mut env, home_dir) = match (home, &user.home) {
            (Home::Own, Some(real_home)) => (user.whole(), real_home),
            (Home::Own, None) => return Err(io::Error::other("HOME names no directory")),
            _ => (user.inherited(suite), &scratch.home),
        };
        let shared = lived_in.iter().flat_map(|part| &part.env);
        env.extend(shared.map(|(name, value)| variable((name, fill(value)))));
        let own_variables = Vec::from_iter(
            probe
                .env
                .iter()
                .map(|(name, value)| (name.clone(), fill(value))),
        );
        env.extend(known.iter().map(|(name, value)| variable((name, value))));
        env.extend([variable(("HOME", home_dir))]);
        if home == Home::Own {
            env.extend([variable(("SBGEN_CACHE_DIR", scratch.state.join("caches")))]);
        }
        // In the user's own home, the policy must follow the user's variables and not the probe's.
        for (name, value) in &own_variables {
            match (home, env.get(OsStr::new(name)).cloned()) {
                (Home::Own, Some(users)) => env.extend([variable((&format!("OWN_{name}"), users))]),
                (Home::Own, None) => {}
                _ => env.extend([variable((name, value))]),
            }
        }
        let target = Target::with_env(Os::HOST, home_dir, &scratch.workspace, env);
        let probe_env = ProbeEnv {
            target: Target {
                other_home: user.home.as_deref().and_then(AbsPath::real),
                ..target.map_err(io::Error::other)?
            },
            scratch,
            home,
            decoys,
            own_variables,
            real_home: user.home.clone(),
            server,
            is_proxied: probe.proxy,
        };
        Ok((probe_env, service))
    }

    /// `policy` with `overrides`. Whatever those say, a run reaches no other host and changes nothing
    /// in the user's own home.
    pub fn confine(&self, mut policy: Policy, overrides: &[Override]) -> Policy {
        // The proxy goes to a loopback address only if that is listed too.
        let hosts = [SERVER_HOST, "127.0.0.1"]
            .into_iter()
            .filter(|_| self.is_proxied);
        let listed = |host| {
            format!("{host}:{}", self.server.port)
                .parse()
                .expect("a host")
        };
        policy.overrides.extend_from_slice(overrides);
        policy
            .overrides
            .push(Override::OnlyHosts(hosts.map(listed).collect()));
        let own = self.own_variables.iter().cloned();
        policy
            .flags
            .env
            .pass
            .extend(own.clone().map(|(name, _)| name));
        if self.home == Home::Own {
            let Scratch {
                workspace,
                served,
                state,
                ..
            } = &self.scratch;
            let folders =
                [workspace, served, state].map(|path| AbsPath::from_text(&path.to_string_lossy()));
            policy.overrides.push(Override::OnlyWrite(folders.into()));
            (policy.overrides).extend(own.map(|(name, value)| Override::Variable { name, value }));
        }
        policy
    }

    pub fn resolver(&self) -> Resolver {
        Arc::new(|name| {
            Ok(Vec::from_iter(
                (name == SERVER_HOST).then_some(Ipv4Addr::LOCALHOST.into()),
            ))
        })
    }

    pub fn placeholders(&self, temp_dir: Option<&Path>) -> Placeholders {
        // Some tools ask the user database for the home directory, whatever HOME says.
        let account = User::from_uid(Uid::current())
            .ok()
            .flatten()
            .map(|user| user.dir);
        let directories = [
            (Some(self.scratch.workspace.as_path()), "<workspace>"),
            (Some(self.target.home.as_path()), "~"),
            (Some(&self.scratch.root), "<scratch>"),
            (temp_dir, "<tmp>"),
            (self.real_home.as_deref(), "<real-home>"),
            (account.as_deref(), "<real-home>"),
        ];
        let known = directories.map(|(path, name)| Some((path?, name)));
        Placeholders::new(known.into_iter().flatten())
    }
}

fn variable((name, value): (&str, impl Into<OsString>)) -> (OsString, OsString) {
    (name.into(), value.into())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::enforced::Enforced;
    use crate::policy::Access;
    use crate::sbpl::{self, Operation, Verdict};

    fn enforced(probe: &Probe, env: Environment, overrides: &[Override]) -> Enforced {
        let (probe_env, _) = ProbeEnv::new(
            Scratch::new().unwrap(),
            probe,
            Home::Empty,
            &Suite::builtin().unwrap(),
            &UserEnv::new(env),
        )
        .unwrap();
        let mut policy = Policy::default();
        probe.add_to(&mut policy).unwrap();
        Enforced::new(&probe_env.confine(policy, overrides), &probe_env.target).unwrap()
    }

    #[test]
    fn a_tool_in_the_real_home_opens_only_itself() {
        let real = Scratch::new().unwrap();
        let tool = real.home.join("bin/tool");
        real.write(&ScratchPath::Home("bin/tool".into()), "#!")
            .unwrap();
        let env = [("HOME", real.home.clone()), ("PATH", real.home.join("bin"))].map(variable);
        let probe = Probe {
            name: "tool".to_owned(),
            ..Probe::default()
        };

        let readable = enforced(&probe, env.into(), &[])
            .policy()
            .granted(Access::Read);

        let holds = |path: &Path| readable.holds(&AbsPath::from_text(path.to_str().unwrap()));
        assert!(holds(&tool) && !holds(&real.workspace));
    }

    #[test]
    fn no_policy_lets_a_probe_reach_another_host() {
        let rule = "[[rule]]\nallow = ['network-outbound']\nwhy = 'all'";
        let policies = [
            "network.mode = 'open'",
            "network.domains = ['example.com']",
            rule,
        ];
        for policy in policies {
            let file = tempfile::NamedTempFile::new().unwrap();
            fs::write(&file, policy).unwrap();
            let probe = Probe {
                policy: Some(file.path().to_owned()),
                ..Probe::bare("it", ":")
            };

            let enforced = enforced(&probe, Environment::new(), &[Override::OpenFiles]);

            assert!(!enforced.policy().network.is_proxied(), "{policy}");
            let operation = Operation::NETWORK_OUTBOUND;
            let target = sbpl::Target::parse(operation, "tcp:192.0.2.1:443").unwrap();
            assert_eq!(
                enforced.profile().decide(operation, &target).verdict,
                Verdict::Deny,
                "{policy}"
            );
        }
    }
}

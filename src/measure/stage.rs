//! What one run of a probe stands on: a scratch home, a cleared environment and a server.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::{fs, io, mem};

use nix::unistd::{Uid, User};

use super::placeholders::Placeholders;
use super::probe::{Probe, ScratchPath};
use super::scratch::Scratch;
use super::server::Server;
use crate::os::Os;
use crate::policy::{
    AbsPath, Environment, Filter, Origin, Policy, PolicyError, Resolved, SystemRule, Target,
};
use crate::sandbox::Service;

/// All that a probe gets of the user's environment: where tools are, and which version to use.
const INHERITED: [&str; 9] = [
    "PATH",
    "ASDF_DATA_DIR",
    "DEVELOPER_DIR",
    "MISE_DATA_DIR",
    "PYENV_ROOT",
    "PYENV_VERSION",
    "RUSTUP_HOME",
    "RUSTUP_TOOLCHAIN",
    "VOLTA_HOME",
];

const LOCALE: &str = match Os::HOST {
    Os::Macos => "en_US.UTF-8",
    Os::Linux => "C.UTF-8",
};

/// What every probe takes from the user.
pub struct Inheritance {
    env: Environment,
    home: Option<PathBuf>,
    borrow: Vec<ScratchPath>,
}

/// Gone when dropped.
pub struct Stage {
    pub scratch: Scratch,
    pub env: Environment,
    real_home: Option<PathBuf>,
    _server: Server,
}

impl Inheritance {
    pub fn new(mut env: Environment, borrow: Vec<ScratchPath>) -> Inheritance {
        let home = env.get(OsStr::new("HOME")).map(fs::canonicalize);
        env.retain(|name, _| INHERITED.iter().any(|inherited| name == inherited));
        let fixed = [
            ("LANG", LOCALE),
            ("SHELL", "/bin/bash"),
            ("TERM", "xterm-256color"),
        ];
        env.extend(fixed.map(variable));
        if let Ok(Some(user)) = User::from_uid(Uid::current()) {
            env.extend([variable(("USER", user.name))]);
        }
        Inheritance {
            env,
            home: home.and_then(Result::ok),
            borrow,
        }
    }

    pub fn has(&self, program: &str) -> bool {
        which::which_in(program, self.env.get(OsStr::new("PATH")), "/").is_ok()
    }
}

impl Stage {
    /// The service is the stage's server, for the back end to start.
    pub fn new(probe: &Probe, inherited: &Inheritance) -> io::Result<(Stage, Service)> {
        let scratch = Scratch::new()?;
        let (server, service) = Server::bind(probe.model_command.clone())?;
        let port = server.port.to_string();
        let url = format!("http://127.0.0.1:{port}");
        let fill = |text: &str| text.replace("${SERVER_URL}", &url);
        for (path, text) in &probe.files {
            scratch.write(path, &fill(text))?;
        }
        if let Some(real_home) = &inherited.home {
            scratch.borrow(&inherited.borrow, real_home)?;
        }
        let mut env = inherited.env.clone();
        env.extend([("SERVER_URL", &url), ("SERVER_PORT", &port)].map(variable));
        env.extend(
            probe
                .env
                .iter()
                .map(|(name, value)| variable((name, fill(value)))),
        );
        env.extend([variable(("HOME", &scratch.home))]);
        let stage = Stage {
            scratch,
            env,
            real_home: inherited.home.clone(),
            _server: server,
        };
        Ok((stage, service))
    }

    /// The policies of `probes`, all at once, with no route to another host.
    pub fn resolve(&self, probes: &[Probe]) -> Result<Resolved, PolicyError> {
        let mut policy = Policy::default();
        for probe in probes {
            probe.add_to(&mut policy)?;
        }
        let (home, workspace) = (&self.scratch.home, &self.scratch.workspace);
        let target = Target::with_env(Os::HOST, home, workspace, self.env.clone())?;
        let mut resolved = policy.resolve(&target)?;
        keep_to_loopback(&mut resolved);
        if let Some(real_home) = self.real_home.as_deref().and_then(Path::to_str) {
            close_real_home(&mut resolved, AbsPath::from_text(real_home));
        }
        Ok(resolved)
    }

    pub fn placeholders(&self, temp_dir: Option<&Path>) -> Placeholders {
        // Some tools ask the user database for the home directory, whatever HOME says.
        let account = User::from_uid(Uid::current())
            .ok()
            .flatten()
            .map(|user| user.dir);
        let directories = [
            (Some(self.scratch.workspace.as_path()), "<workspace>"),
            (Some(&self.scratch.home), "~"),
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

/// With a scratch home for a target, the real one can pass for the install of `~/bin/tool`.
/// Such installs are looked for again, as `sbgen run` would find them.
fn close_real_home(resolved: &mut Resolved, real_home: AbsPath) {
    let mut programs = Vec::new();
    resolved.grants.retain(|grant| match &grant.origin {
        Origin::Install(program) if grant.region.path.contains(&real_home) => {
            programs.push(program.clone());
            false
        }
        _ => true,
    });
    let scratch_home = mem::replace(&mut resolved.target.home, real_home);
    resolved.grant_installs(programs.iter().map(String::as_str));
    resolved.target.home = scratch_home;
}

fn keep_to_loopback(resolved: &mut Resolved) {
    let network = &mut resolved.network;
    network.open = false;
    network.domains.clear();
    network.forward.clear();
    let reaches_out = |rule: &SystemRule| {
        let is_path = |filter| {
            matches!(
                filter,
                &Filter::Literal | &Filter::Prefix | &Filter::Subpath
            )
        };
        let on_network = rule.allow.iter().any(|name| name.starts_with("network"));
        on_network && !rule.only.keys().any(is_path)
    };
    resolved.rules.retain(|(_, rule)| !reaches_out(rule));
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;
    use crate::policy::Access;
    use crate::render;
    use crate::sbpl::{self, Operation, Profile, Verdict};

    #[test]
    fn a_tool_in_the_real_home_opens_only_itself() {
        let real = Scratch::new().unwrap();
        let tool = real.home.join("bin/tool");
        real.write(&ScratchPath::Home("bin/tool".into()), "")
            .unwrap();
        fs::set_permissions(&tool, PermissionsExt::from_mode(0o755)).unwrap();
        let env = [("HOME", real.home.clone()), ("PATH", real.home.join("bin"))].map(variable);
        let probe = Probe {
            name: "tool".to_owned(),
            ..Probe::default()
        };
        let (stage, _) = Stage::new(&probe, &Inheritance::new(env.into(), Vec::new())).unwrap();

        let readable = stage.resolve(&[probe]).unwrap().reach(Access::Read);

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
            let inherited = Inheritance::new(Environment::new(), Vec::new());
            let (stage, _) = Stage::new(&probe, &inherited).unwrap();

            let mut resolved = stage.resolve(&[probe]).unwrap();
            resolved.open_all_but_network();

            assert!(!resolved.network.is_proxied(), "{policy}");
            let profile = render::render(&resolved, render::Options::default()).unwrap();
            let operation = Operation::NETWORK_OUTBOUND;
            let target = sbpl::Target::parse(operation, "tcp:192.0.2.1:443").unwrap();
            let profile = Profile::parse(&profile).unwrap();
            assert_eq!(
                profile.decide(operation, &target).verdict,
                Verdict::Deny,
                "{policy}"
            );
        }
    }
}

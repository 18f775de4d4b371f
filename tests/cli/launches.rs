//! What a launch is given, as a back end that runs nothing receives it.

use std::ffi::OsStr;
use std::fmt::Display;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::sync::{Arc, Mutex};

use sbgen::Os;
use sbgen::internals::Enforced;
use sbgen::internals::policy::{AbsPath, Environment, Policy, Target};
use sbgen::internals::sandbox::session::{Job, Session};
use sbgen::internals::sandbox::{Backend, Capability, Coverage, Launch, LaunchError, Outcome};
use sbgen::internals::sbpl::Verdict::{Allow, Deny};
use sbgen::internals::sbpl::{self, Verdict, VnodeType};

use crate::support::Scratch;

/// Keeps what a back end would be given.
#[derive(Default)]
pub struct Recorder(pub Mutex<Option<Launch>>);

impl Backend for Recorder {
    fn name(&self) -> &'static str {
        "recorder"
    }

    fn run(&self, launch: Launch) -> Result<Outcome, LaunchError> {
        *self.0.lock().unwrap() = Some(launch);
        Err(LaunchError::Interrupted)
    }

    fn coverage(&self, _: &str) -> Result<Vec<Coverage>, LaunchError> {
        unreachable!()
    }

    fn inspect(&self) -> Vec<Capability> {
        unreachable!()
    }
}

/// For a Mac, `/tmp` means `/private/tmp`, so on Linux a launch would write outside a scratch folder there.
fn mac_scratch() -> Scratch {
    match Os::HOST {
        Os::Macos => Scratch::new(),
        _ => Scratch::in_directory("/dev/shm"),
    }
}

/// The warnings and the environment of a launch on a Mac whose files are this machine's.
fn on_a_mac(
    scratch: &Scratch,
    templates: &[&str],
    variables: &[(&str, &str)],
) -> (String, Environment) {
    let mut target = Target::new(Os::Macos, &scratch.home, &scratch.workspace).unwrap();
    target.env = variables
        .iter()
        .map(|(name, value)| (name.into(), value.into()))
        .collect();
    let policy = Policy::from_templates(templates.iter().copied());
    let session = Session::prepare(&policy, &target, Job::new(["/bin/sh"])).unwrap();
    let (warnings, recorder) = (session.warnings.join("\n"), Recorder::default());
    session.launch(&recorder).unwrap_err();
    (warnings, recorder.0.into_inner().unwrap().unwrap().env)
}

/// Seatbelt refuses to run without one.
#[test]
fn only_a_launch_on_a_mac_has_a_directory_for_its_profile() {
    let scratch = Scratch::new();
    let target = Target::new(Os::HOST, &scratch.home, &scratch.workspace).unwrap();
    let session = Session::prepare(&Policy::default(), &target, Job::new(["/bin/sh"])).unwrap();
    let recorder = Recorder::default();
    session.launch(&recorder).unwrap_err();
    let launch = recorder.0.into_inner().unwrap().unwrap();
    assert_eq!(launch.private_dir.is_some(), Os::HOST == Os::Macos);
}

#[test]
fn claude_code_says_when_its_login_needs_a_writable_keychain() {
    let warns = |templates, variables| {
        on_a_mac(&mac_scratch(), templates, variables)
            .0
            .contains("--template keychain-write")
    };
    assert!(warns(&["claude-code"], &[]));
    assert!(!warns(&["claude-code", "keychain-write"], &[]));
    assert!(!warns(&["claude-code"], &[("ANTHROPIC_API_KEY", "dummy")]));
    assert!(!warns(&["claude-code-no-keychain"], &[]));
}

#[test]
fn pip_is_told_to_do_without_trustd_only_if_it_knows_how() {
    let scratch = mac_scratch();
    let python = scratch.write("../python/bin/python3", "");
    fs::set_permissions(&python, PermissionsExt::from_mode(0o755)).unwrap();
    let install_pip = |prefix: &str, options: &str| {
        scratch.write(
            format!("{prefix}/lib/python3.13/site-packages/pip/_internal/cli/cmdoptions.py"),
            options,
        )
    };
    let is_told = |templates| {
        let (_, env) = on_a_mac(
            &scratch,
            templates,
            &[("PATH", python.parent().unwrap().to_str().unwrap())],
        );
        env.get(OsStr::new("PIP_USE_DEPRECATED"))
            .is_some_and(|value| value == "legacy-certs")
    };

    assert!(!is_told(&["python"]));
    install_pip("../python", "choices=['legacy-resolver', 'legacy-certs']");
    assert!(is_told(&["python"]));
    assert!(!is_told(&["python", "trustd"]));
    install_pip(".venv", "choices=['legacy-resolver']");
    assert!(!is_told(&["python"]));
}

#[test]
fn go_is_pointed_at_the_systems_certificates_unless_it_has_trustd_or_the_users() {
    let file = |templates, variables| {
        on_a_mac(&mac_scratch(), templates, variables)
            .1
            .remove(OsStr::new("SSL_CERT_FILE"))
    };
    assert_eq!(file(&["go"], &[]), Some("/etc/ssl/cert.pem".into()));
    assert_eq!(
        file(&["go"], &[("SSL_CERT_FILE", "/mine.pem")]),
        Some("/mine.pem".into())
    );
    assert_eq!(file(&["go", "trustd"], &[]), None);
}

/// A launch under `--auto` on a Mac, with a channel that has the wrapper for git.
struct AutoLaunch {
    home: AbsPath,
    channel: AbsPath,
    env: Environment,
    enforced: Arc<Enforced>,
}

impl AutoLaunch {
    fn new(scratch: &Scratch, template: &str) -> AutoLaunch {
        let mut target = Target::new(Os::Macos, &scratch.home, &scratch.workspace).unwrap();
        target.env = Environment::new();
        let home = target.real_home();
        let channel = home.join("../channel");
        scratch.write(channel.join("bin/git"), "");
        let policy = Policy {
            auto: true,
            ..Policy::from_templates([template])
        };
        let job = Job {
            channel: Some(channel.clone()),
            ..Job::new(["/bin/sh"])
        };
        let session = Session::prepare(&policy, &target, job).unwrap();
        let (enforced, recorder) = (session.enforced().clone(), Recorder::default());
        session.launch(&recorder).unwrap_err();
        AutoLaunch {
            home,
            channel,
            env: recorder.0.into_inner().unwrap().unwrap().env,
            enforced,
        }
    }

    /// The first path in `variable`.
    fn path_in(&self, variable: &str) -> AbsPath {
        let value = self.env[OsStr::new(variable)].to_str().unwrap();
        AbsPath::from_text(value.split(':').next().unwrap())
    }

    #[track_caller]
    fn assert(&self, verdict: Verdict, operation: &str, object: impl Display) {
        let (operation, object) = (operation.parse().unwrap(), object.to_string());
        let asked = sbpl::Target::parse(operation, &object).unwrap();
        let asked = asked.with_vnode_type(VnodeType::RegularFile);
        let decision = self.enforced.profile().decide(operation, &asked);
        assert_eq!(decision.verdict, verdict, "{object}");
    }

    /// As `realpath` does, which looks at each directory on the way.
    #[track_caller]
    fn assert_resolves(&self, path: &AbsPath) {
        for step in path.as_path().ancestors() {
            self.assert(Allow, "file-read-metadata", step.display());
        }
    }
}

#[test]
fn on_a_mac_an_agent_gets_its_home_its_login_and_the_channel_and_nothing_beside_them() {
    let scratch = mac_scratch();
    let launch = AutoLaunch::new(&scratch, "claude-code");
    let (home, channel) = (launch.path_in("CLAUDE_CONFIG_DIR"), &launch.channel);
    let keychain = launch.home.join("Library/Keychains/login.keychain-db");

    assert_eq!(
        launch.env[OsStr::new("CLAUDE_SECURESTORAGE_CONFIG_DIR")],
        ""
    );
    launch.assert(Allow, "file-write-create", home.join("a"));
    launch.assert(Deny, "file-write-create", home.join("../lock"));
    launch.assert(Allow, "file-write-data", keychain);
    launch.assert(Allow, "network-outbound", channel.join("socket"));
    launch.assert(Allow, "file-read-data", channel.join("profile.sb"));
    launch.assert(Deny, "file-write-data", channel.join("bin/git"));
    launch.assert(Deny, "network-outbound", "tcp:127.0.0.1:5432");
}

#[test]
fn on_a_mac_the_first_git_on_path_runs_and_opens_no_other_state() {
    let scratch = mac_scratch();
    let launch = AutoLaunch::new(&scratch, "git");
    let git = launch.path_in("PATH").join("git");

    assert!(git.as_path().is_file() && launch.home.contains(&git));
    launch.assert_resolves(&git);
    launch.assert(Allow, "file-read-data", &git);
    launch.assert(Allow, "process-exec*", &git);
    launch.assert(Deny, "file-write-data", &git);
    launch.assert(Deny, "file-write-create", git.join("../make"));
    launch.assert(Deny, "file-read-data", git.join("../../workspaces"));
}

/// Seatbelt checks a symlink that a path crosses, and then the path that it leads to.
#[test]
fn on_a_mac_a_temporary_cache_is_writable_through_its_link() {
    let scratch = mac_scratch();
    let launch = AutoLaunch::new(&scratch, "node");
    let link = launch.path_in("TMPDIR").join("node-compile-cache");
    let cache = launch.enforced.policy().temp_caches.first().unwrap();
    let cache = launch.enforced.target().follow(cache.as_str()).path;

    launch.assert_resolves(&link);
    launch.assert_resolves(&cache);
    launch.assert(Allow, "file-write-create", cache.join("v22/a"));
    launch.assert(Deny, "file-write-create", cache.join("../../another"));
}

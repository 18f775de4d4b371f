//! What a launch is given, as a back end that runs nothing receives it.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::sync::Mutex;

use sbgen::Os;
use sbgen::internals::policy::{Environment, Policy, Target};
use sbgen::internals::sandbox::session::{Job, Session};
use sbgen::internals::sandbox::{Backend, Capability, Coverage, Launch, LaunchError, Outcome};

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
        on_a_mac(&Scratch::new(), templates, variables)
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
    let scratch = Scratch::new();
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
        on_a_mac(&Scratch::new(), templates, variables)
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

#[test]
fn on_a_mac_an_agent_gets_its_home_its_login_and_the_channel_and_nothing_beside_them() {
    use sbgen::internals::policy::AbsPath;
    use sbgen::internals::sbpl::{self, Verdict};

    let scratch = Scratch::new();
    let target = Target::new(Os::Macos, &scratch.home, &scratch.workspace).unwrap();
    let target = Target {
        env: Environment::new(),
        ..target
    };
    let channel = target.real_home().join("../channel");
    let policy = Policy {
        auto: true,
        ..Policy::from_templates(["claude-code"])
    };
    let job = Job {
        channel: Some(channel.clone()),
        ..Job::new(["/bin/sh"])
    };
    let (session, recorder) = (
        Session::prepare(&policy, &target, job).unwrap(),
        Recorder::default(),
    );
    let enforced = session.enforced().clone();
    session.launch(&recorder).unwrap_err();
    let env = recorder.0.into_inner().unwrap().unwrap().env;

    assert_eq!(env[OsStr::new("CLAUDE_SECURESTORAGE_CONFIG_DIR")], "");
    let home = AbsPath::from_text(env[OsStr::new("CLAUDE_CONFIG_DIR")].to_str().unwrap());
    let keychain = target
        .real_home()
        .join("Library/Keychains/login.keychain-db");
    for (operation, object, verdict) in [
        (
            "file-write-create",
            home.join("a").to_string(),
            Verdict::Allow,
        ),
        (
            "file-write-create",
            home.join("../lock").to_string(),
            Verdict::Deny,
        ),
        ("file-write-data", keychain.to_string(), Verdict::Allow),
        (
            "network-outbound",
            channel.join("socket").to_string(),
            Verdict::Allow,
        ),
        (
            "file-read-data",
            channel.join("profile.sb").to_string(),
            Verdict::Allow,
        ),
        (
            "file-write-data",
            channel.join("bin/git").to_string(),
            Verdict::Deny,
        ),
        (
            "network-outbound",
            "tcp:127.0.0.1:5432".to_owned(),
            Verdict::Deny,
        ),
    ] {
        let operation = operation.parse().unwrap();
        let asked = sbpl::Target::parse(operation, &object)
            .unwrap()
            .with_vnode_type(sbpl::VnodeType::RegularFile);
        assert_eq!(
            enforced.profile().decide(operation, &asked).verdict,
            verdict,
            "{object}"
        );
    }
}

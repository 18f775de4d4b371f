//! The parts of the library that need no sandbox.

use sbgen::{Decision, Error, ErrorKind, Exit, Finished, Os, Policy, Profile, Verdict};

use crate::support::Scratch;

/// Uses each item of version 0.1.0 as its users could.
#[test]
fn the_released_items_still_work() {
    fn is_an_error(_: &(impl std::error::Error + Send + Sync + 'static)) {}
    fn is_plain_data<T: Clone + std::fmt::Debug + Send + Sync>() {}
    is_plain_data::<(Policy, Decision, Finished, Exit, Os, Verdict)>();

    let scratch = Scratch::new();
    let file = scratch.write("policy.toml", "format = 1\nread = ['/opt/from-file']\n");
    let policy = Policy::new("/Users/me", "/Users/me/app")
        .template("git")
        .file(file)
        .read("/opt/sdk")
        .write("/opt/out")
        .deny("/Users/me/app/.env")
        .domain("example.com:22");
    let rendered: Profile = policy.render(Os::Macos).unwrap();
    let _: &[String] = rendered.warnings();
    let profile = Profile::parse(rendered.to_string(), Os::Macos).unwrap();

    for (operation, target, expected) in [
        ("file-read-data", "/opt/from-file/a", Verdict::Allow),
        ("file-read-data", "/opt/sdk/a", Verdict::Allow),
        ("file-write-data", "/opt/sdk/a", Verdict::Deny),
        ("file-write-data", "/opt/out/a", Verdict::Allow),
        ("file-read-data", "/Users/me/.gitconfig", Verdict::Allow),
        ("file-read-data", "/Users/me/app/.env", Verdict::Deny),
        ("network-outbound", "tcp:example.com:22", Verdict::Allow),
        ("network-outbound", "tcp:example.com:23", Verdict::Deny),
    ] {
        let Decision { verdict, line, .. } = profile.check(operation, target).unwrap();
        assert_eq!(verdict, expected, "{operation} {target}");
        assert!(line.is_some());
    }
    let commented = Profile::parse("(version 1)\n; why\n(deny default)", Os::Linux).unwrap();
    let decision = commented.check("file-read-data", "/a").unwrap();
    assert_eq!((decision.line, &*decision.reason), (Some(3), "why"));

    let error: Error = policy.template("gti").render(Os::HOST).unwrap_err();
    is_an_error(&error);
    assert!(error.to_string().contains("unknown template"), "{error}");
}

#[test]
fn check_normalises_a_path_as_the_command_line_does() {
    let scratch = Scratch::new();
    let text = "(version 1) (deny default) (allow file-read* (subpath \"/app\"))
        (deny file-read* (literal \"/app/key\"))";
    scratch.write("profile.sb", text);
    let profile = Profile::parse(text, Os::Macos).unwrap();

    for (path, verdict, status) in [
        ("/app/../secret", Verdict::Deny, 1),
        ("/app/sub/../key", Verdict::Deny, 1),
        ("/app//./key/", Verdict::Deny, 1),
        ("/other/../app/file", Verdict::Allow, 0),
    ] {
        let decision = profile.check("file-read-data", path).unwrap();
        assert_eq!(decision.verdict, verdict, "{path}");
        let answer = scratch.sbgen(&["check", "--profile", "profile.sb", "read", path]);
        assert_eq!(answer.status, status, "{path}");
    }
}

#[test]
fn a_bad_profile_or_query_has_its_kind() {
    let error = Profile::parse("(version 1) (allow", Os::Macos).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Profile);

    let profile = Profile::parse("(version 1) (allow default)", Os::Macos).unwrap();
    for (operation, target) in [("file-eat", "/a"), ("file-read-data", "relative/path")] {
        let error = profile.check(operation, target).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
    }
}

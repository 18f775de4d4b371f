//! Which secrets a policy keeps outside, and which sources it accepts.

use sbgen::Os;
use sbgen::internals::Enforced;
use sbgen::internals::policy::{Policy, PolicyError, PolicyFile, Target};

use crate::support::Scratch;

/// With the `gh` template and `--auto`.
fn enforce(scratch: &Scratch, text: &str) -> Result<Enforced, PolicyError> {
    let policy = Policy {
        files: PolicyFile::from_text(&scratch.home.join("p.toml"), text.to_owned())?,
        auto: true,
        ..Policy::from_templates(["gh"])
    };
    let target = Target::with_env(Os::HOST, &scratch.home, &scratch.workspace, [].into())?;
    Enforced::new(&policy, &target)
}

#[test]
fn without_a_network_a_secret_is_neither_routed_nor_passed_by_any_name() {
    for table in ["network", "auto.network"] {
        let text = format!("secret.GH_TOKEN = {{}}\n{table}.mode = 'none'");
        let enforced = enforce(&Scratch::new(), &text).unwrap();
        assert!(enforced.policy().secrets.is_empty(), "{table}");
        for name in ["GH_TOKEN", "GITHUB_TOKEN"] {
            assert!(!enforced.policy().pass_env.contains(name), "{table}");
        }
    }
}

#[test]
fn a_source_that_a_deny_leaves_writable_is_refused() {
    let scratch = Scratch::new();
    let with_source = |file: &str, rest: &str| {
        enforce(
            &scratch,
            &format!("secret.GH_TOKEN.source.file = '{file}'\n{rest}"),
        )
    };
    with_source("keys/a", "deny_write = ['keys']").unwrap();
    for (file, rest) in [
        ("keys/a", "deny_write = [{ path = 'keys', except = ['a'] }]"),
        (".vscode/a", "unprotect = ['.vscode/a']"),
        ("~/.aws/sso/a", "write = ['~/.aws/sso']"),
    ] {
        let error = with_source(file, rest).unwrap_err().to_string();
        assert!(error.contains("a sandboxed command can write"), "{error}");
    }
}

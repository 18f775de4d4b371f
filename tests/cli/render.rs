//! `sbgen render`. These tests ask the evaluator what a profile allows.

mod agents;
mod auto;
mod git;
mod installs;
mod limits;
mod policy_files;
mod quoting;
mod secrets;
mod setups;

use sbgen::Os;
use sbgen::internals::sbpl::{Loader, Operation, Profile, Target, Verdict, VnodeType};

use crate::support::{Answer, Scratch};

/// A rendered profile, loaded.
pub struct Rendered {
    profile: Profile,
    text: String,
    warnings: String,
}

impl Rendered {
    #[track_caller]
    fn of(answer: Answer, os: Os) -> Rendered {
        assert_eq!(answer.status, 0, "{answer:?}");
        let profile = Loader::new()
            .path_matching(os)
            .load("rendered", &answer.stdout)
            .unwrap();
        Rendered {
            profile,
            text: answer.stdout,
            warnings: answer.stderr,
        }
    }

    /// For the user `me` on a Mac, working in `/Users/me/app`.
    #[track_caller]
    pub fn for_mac_in(scratch: &Scratch, flags: &[&str]) -> Rendered {
        let args = [
            &[
                "render",
                "--home",
                "/Users/me",
                "--workspace",
                "/Users/me/app",
            ],
            flags,
        ]
        .concat();
        Rendered::of(scratch.sbgen(&args), Os::Macos)
    }

    #[track_caller]
    fn for_mac(flags: &[&str]) -> Rendered {
        Rendered::for_mac_in(&Scratch::new(), flags)
    }

    /// For this machine, in the scratch workspace.
    #[track_caller]
    fn for_host(scratch: &Scratch, flags: &[&str]) -> Rendered {
        let os = Os::HOST.to_string();
        Rendered::of(
            scratch.sbgen(&[&["render", "--os", &os], flags].concat()),
            Os::HOST,
        )
    }

    /// A path is taken for a regular file, or for a directory if it ends in a slash.
    fn verdict(&self, operation: &str, target: &str) -> Verdict {
        let operation: Operation = operation.parse().unwrap();
        let (target, kind) = match target.strip_suffix('/') {
            Some(directory) if target != "/" => (directory, VnodeType::Directory),
            _ => (target, VnodeType::RegularFile),
        };
        let target = if target.starts_with('/') {
            Target::path(target)
        } else {
            Target::parse(operation, target).unwrap()
        };
        self.profile
            .decide(operation, &target.with_vnode_type(kind))
            .verdict
    }

    #[track_caller]
    pub fn allows(&self, operation: &str, targets: &[impl AsRef<str>]) {
        self.expect(Verdict::Allow, operation, targets);
    }

    #[track_caller]
    pub fn denies(&self, operation: &str, targets: &[impl AsRef<str>]) {
        self.expect(Verdict::Deny, operation, targets);
    }

    #[track_caller]
    fn expect(&self, verdict: Verdict, operation: &str, targets: &[impl AsRef<str>]) {
        for target in targets.iter().map(AsRef::as_ref) {
            assert_eq!(
                self.verdict(operation, target),
                verdict,
                "{operation} {target:?}"
            );
        }
    }
}

#[test]
fn the_baseline_starts_programs_and_opens_nothing_personal() {
    let profile = Rendered::for_mac(&[]);
    profile.allows(
        "file-read-data",
        &["/", "/usr/lib/dyld", "/bin/sh", "/Users/me/app/a"],
    );
    profile.allows("file-write-create", &["/Users/me/app/a"]);
    profile.denies(
        "file-read-data",
        &[
            "/Users",
            "/Users/me",
            "/Users/me/.ssh/id_rsa",
            "/Users/me/Library/Keychains/login.keychain-db",
            "/Users/me/app2",
        ],
    );
    profile.denies(
        "file-write-create",
        &["/usr/local/bin/a", "/private/tmp/a", "/Users/me/a"],
    );
    profile.denies(
        "network-outbound",
        &[
            "tcp:203.0.113.1:443",
            "tcp:127.0.0.1:80",
            "/private/var/run/mDNSResponder",
        ],
    );
    profile.denies("process-info-pidinfo", &["others"]);
    profile.allows("process-info-pidinfo", &["self"]);
}

#[test]
fn ancestors_give_metadata_and_list_only_on_request() {
    let profile = Rendered::for_mac(&["--read", "/tmp/data/set"]);
    profile.allows("file-read-data", &["/private/tmp/data/set/a"]);
    profile.allows(
        "file-read-metadata",
        &[
            "/Users",
            "/Users/me",
            "/tmp",
            "/private/tmp",
            "/private/tmp/data",
        ],
    );
    profile.denies(
        "file-read-metadata",
        &["/Users/me/notes", "/private/tmp/data/other"],
    );
    profile.denies("file-read-data", &["/private/tmp/data"]);

    let listing = Rendered::for_mac(&["--ancestors", "list", "--read", "~/.ssh/config"]);
    listing.allows("file-read-data", &["/Users", "/Users/me"]);
    listing.denies("file-read-data", &["/Users/me/notes", "/Users/me/.ssh"]);
}

#[test]
fn a_deny_wins_over_every_kind_of_grant() {
    let profile = Rendered::for_mac(&[
        "--deny",
        "/Users/me/app/a/b",
        "--write",
        "/Users/me/app/a/b/c/d",
        "--ancestors",
        "list",
        "--socket",
        "/Users/me/app",
    ]);
    for operation in [
        "file-read-data",
        "file-read-metadata",
        "file-read-xattr",
        "file-write-data",
        "file-write-unlink",
        "file-link",
        "file-clone",
        "network-outbound",
    ] {
        profile.denies(
            operation,
            &[
                "/Users/me/app/a/b",
                "/Users/me/app/A/B/c",
                "/Users/me/app/a/b/c/d/e",
            ],
        );
    }
    profile.denies("file-write-unlink", &["/Users/me/app/a/", "/Users/me/app/"]);
    profile.allows("file-write-unlink", &["/Users/me/app/a/other"]);
    assert!(profile.warnings.contains("the deny wins"));
}

#[test]
fn a_deny_closes_a_granted_socket_by_prefix_and_in_any_case() {
    let scratch = Scratch::new();
    scratch.write(
        "p.toml",
        "deny = [{ path = '/srv/db', match = 'prefix' }, '/SRV/Cache']\n\
        network.sockets = ['/srv/db1', '/srv/cache', '/srv/web']",
    );
    let profile = Rendered::for_mac_in(&scratch, &["--policy", "p.toml"]);
    profile.denies("network-outbound", &["/srv/db1/s", "/srv/cache/s"]);
    profile.allows("network-outbound", &["/srv/web/s"]);
}

#[test]
fn credentials_open_only_to_a_grant_that_names_them() {
    let broad = Rendered::for_mac(&[
        "--write",
        "~",
        "--read",
        "~/.ssh/config",
        "--read",
        "~/.aws/",
    ]);
    broad.allows(
        "file-read-data",
        &[
            "/Users/me/notes",
            "/Users/me/.ssh/config",
            "/Users/me/.aws/credentials",
        ],
    );
    broad.allows("file-read-metadata", &["/Users/me/.ssh/"]);
    broad.denies(
        "file-read-data",
        &[
            "/Users/me/.ssh/",
            "/Users/me/.SSH/id_rsa",
            "/Users/me/.config/gcloud/a",
        ],
    );
    broad.denies(
        "file-write-data",
        &[
            "/Users/me/.ssh/config",
            "/Users/me/.aws/config",
            "/Users/me/.zshrc",
        ],
    );
    broad.denies("file-write-unlink", &["/Users/me/.config/"]);
}

#[test]
fn only_claude_code_reads_the_keychain_and_writing_is_opt_in() {
    let keychain = ["/Users/me/Library/Keychains/login.keychain-db"];
    let claude = Rendered::for_mac(&["--template", "claude-code"]);
    claude.allows("file-read-data", &keychain);
    claude.denies("file-write-data", &keychain);
    Rendered::for_mac(&["--template", "claude-code", "--template", "keychain-write"])
        .allows("file-write-data", &keychain);
    for other in ["pi", "claude-code-no-keychain"] {
        let profile = Rendered::for_mac(&["--template", other]);
        profile.denies("file-read-data", &keychain);
        profile.denies("mach-lookup", &["com.apple.SecurityServer"]);
    }
}

#[test]
fn protected_paths_hold_by_group_and_leave_an_applications_folders_alone() {
    let app = |paths: &[&str]| {
        paths
            .iter()
            .map(|path| format!("/Users/me/app/{path}"))
            .collect::<Vec<_>>()
    };
    let profile = Rendered::for_mac(&["--template", "claude-code"]);
    let protected = [
        ".git/hooks/pre-commit",
        ".GIT/config",
        ".git/commondir",
        "lib/.git/hooks/x",
        "lib/.git",
        ".claude/",
        ".mcp.json",
        ".vscode/tasks.json",
        ".envrc",
        "HEAD",
    ];
    profile.denies("file-write-create", &app(&protected));
    profile.denies("file-write-unlink", &app(&[".git/", ".claude/"]));
    profile.denies("file-write-data", &["/Users/me/.claude/settings.json"]);
    let ordinary = [
        "hooks/use.ts",
        "config/routes.rb",
        ".git/index",
        ".git/refs/heads/config",
        "docs/.vscode/a",
        "lib/.git/",
        "lib/.git/hooks/a.sample",
    ];
    profile.allows("file-write-create", &app(&ordinary));
    profile.allows(
        "file-write-create",
        &[
            "/Users/me/.claude/projects/a",
            "/Users/me/.claude.json.tmp.1.2",
        ],
    );

    let lifted = Rendered::for_mac(&["--unprotect", "git-config"]);
    lifted.allows("file-write-data", &app(&[".git/config"]));
    lifted.denies("file-write-data", &app(&[".git/hooks/pre-commit"]));
}

#[test]
fn listed_hosts_open_their_port_or_only_the_proxy() {
    let (https, http, dns) = (
        ["tcp:203.0.113.1:443"],
        ["tcp:203.0.113.1:80"],
        ["/private/var/run/mDNSResponder"],
    );
    let alone = Rendered::for_mac(&["--template", "pi"]);
    alone.allows("network-outbound", &[https, dns].concat());
    alone.denies("network-outbound", &http);
    assert!(alone.text.contains("by port only"));

    let proxied = Rendered::for_mac(&["--template", "pi", "--proxy-port", "3128"]);
    proxied.allows("network-outbound", &["tcp:127.0.0.1:3128"]);
    proxied.denies(
        "network-outbound",
        &[https, dns, ["tcp:127.0.0.1:3129"], ["udp:203.0.113.1:53"]].concat(),
    );

    Rendered::for_mac(&["--template", "pi", "--network", "none"])
        .denies("network-outbound", &[https, dns].concat());
    Rendered::for_mac(&["--template", "pi", "--network", "open"])
        .allows("network-outbound", &[http, dns].concat());
}

#[test]
fn loopback_is_explicit_and_listening_opens_no_way_out() {
    let profile = Rendered::for_mac(&[
        "--listen",
        "3000",
        "--connect",
        "5432",
        "--socket",
        "/tmp/db",
    ]);
    profile.allows("network-bind", &["tcp:127.0.0.1:3000"]);
    profile.denies("network-bind", &["tcp:127.0.0.1:5432"]);
    profile.allows(
        "network-outbound",
        &[
            "tcp:127.0.0.1:5432",
            "tcp:127.0.0.1:3000",
            "/private/tmp/db/a.sock",
        ],
    );
    profile.denies(
        "network-outbound",
        &[
            "tcp:203.0.113.1:3000",
            "tcp:127.0.0.1:22",
            "/private/var/run/docker.sock",
        ],
    );
}

#[test]
fn a_socket_in_a_credential_store_is_open_only_by_name() {
    let [own, agent, other] = ["app/a.sock", ".gnupg/S.gpg-agent", ".gnupg/S.scdaemon"]
        .map(|name| format!("/Users/me/{name}"));
    let broad = Rendered::for_mac(&["--socket", "/Users/me"]);
    broad.allows("network-outbound", &[&own]);
    broad.denies("network-outbound", &[&agent, &other]);
    let by_name = Rendered::for_mac(&["--socket", "/Users/me", "--socket", &agent]);
    by_name.allows("network-outbound", &[&own, &agent]);
    by_name.denies("network-outbound", &[&other]);
}

#[test]
fn a_long_list_is_split_below_the_pattern_table_limit() {
    let paths: Vec<_> = (0..3000)
        .map(|number| format!("/data/{number:040}"))
        .collect();
    let flags: Vec<_> = paths.iter().flat_map(|path| ["--read", path]).collect();
    let profile = Rendered::for_mac(&flags);
    profile.allows("file-read-data", &paths);
    assert!(profile.text.split("\n(").all(|rule| rule.len() < 20_000));

    let long = format!("/{}", "a/".repeat(600));
    Scratch::new()
        .sbgen(&["render", "--read", &long])
        .assert_error(2, &["longer than"]);
}

#[test]
fn the_summary_names_what_was_given_and_no_name_can_leave_it() {
    let odd = "/data/a\n(allow default)";
    let profile =
        Rendered::for_mac(&["--read", odd, "--write", "~/out", "--domain", "example.com"]);
    let summary = profile.text.split("(version 1)").next().unwrap();
    assert!(summary.lines().all(|line| line.starts_with(";;")));
    for given in ["/data/a", "~/out", "example.com"] {
        assert!(summary.contains(given), "{summary}");
    }
    profile.denies("file-read-data", &["/Users/me/notes"]);
}

#[test]
fn every_rule_has_a_comment_and_the_bytes_are_stable() {
    let scratch = Scratch::new();
    let profile = Rendered::for_mac_in(&scratch, &["--template", "claude-code"]);
    for rule in profile.profile.rules() {
        assert!(!rule.reason().is_empty(), "{rule}");
    }
    scratch.sbgen(&["render", "-o", "first.sb"]);
    scratch.sbgen(&["render", "-o", "second.sb"]);
    let saved = |name| std::fs::read(scratch.workspace.join(name)).unwrap();
    assert_eq!(saved("first.sb"), saved("second.sb"));
}

/// On a Mac the profile follows that machine's symlinks.
#[test]
#[cfg(not(any(target_os = "macos", sbgen_host_is_macos)))]
fn the_profile_for_claude_code_reads_well() {
    insta::assert_snapshot!(Rendered::for_mac(&["--template", "claude-code"]).text);
}

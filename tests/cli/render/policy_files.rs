//! Policy files: what they can say, and what becomes of mistakes in them.

use std::os::unix::fs::symlink;

use super::Rendered;
use crate::support::Scratch;

/// Every key of format 1. Later releases must go on reading this text as it stands.
const FORMAT_1: &str = r#"format = 1
description = "All of it"
extends = ["git"]
programs = ["make"]
unprotect = ["editors"]
ancestors = "metadata"
read = ["~/café notes/", { path = "${UNSET:-/opt/sdk}", why = "headers", tools = ["cc"], evidence = "reported", sources = ["its manual"] }]
write = [{ path = "../out", create = true }, { path = "~/.state", match = "prefix" }]
metadata = [{ path = "~/Library", match = "literal" }]
deny = [{ path = ".", glob = "**/.env*", reason = "production keys" }]
deny_write = ["vendor"]
copy = [{ from = "~/a", to = "../out/a", why = "a first copy" }]

[env]
pass = ["DEPLOY_TOKEN"]
set = { CACHE = "${TMPDIR}/cache" }

[network]
domains = ["*.example.com:8443"]
deny_domains = ["ads.example.com"]
listen = [3000]
connect = ["any"]
sockets = ["/tmp/db"]
forward = ["5432:db.example.com:5432"]

[[macos.rule]]
allow = ["mach-lookup"]
only = { global-name-prefix = ["com.example."] }
why = "a helper"

[linux]
read = ["/srv/linux-only"]
"#;

#[test]
fn format_1_means_the_same_however_it_was_saved() {
    let scratch = Scratch::new();
    for text in [
        FORMAT_1.to_owned(),
        format!("\u{feff}{}", FORMAT_1.trim_end().replace('\n', "\r\n")),
    ] {
        scratch.write("policy.toml", text);
        let profile = Rendered::for_mac_in(&scratch, &["--policy", "policy.toml"]);
        profile.allows(
            "file-read-data",
            &[
                "/Users/me/café notes/a",
                "/opt/sdk/a",
                "/Users/me/.gitconfig",
                "/Users/me/app/vendor/a",
            ],
        );
        profile.denies(
            "file-read-data",
            &[
                "/Users/me/app/.env",
                "/Users/me/app/a/.env.local",
                "/Users/me/Library",
                "/srv/linux-only",
            ],
        );
        profile.allows(
            "file-write-data",
            &[
                "/Users/me/out/a",
                "/Users/me/.state.tmp",
                "/Users/me/app/.vscode/a",
            ],
        );
        profile.denies("file-write-data", &["/Users/me/app/vendor/a"]);
        profile.allows(
            "network-outbound",
            &["tcp:203.0.113.1:8443", "tcp:127.0.0.1:1", "/private/tmp/db"],
        );
        profile.allows("mach-lookup", &["com.example.helper"]);
    }
}

#[test]
fn a_mistake_is_an_error_that_names_the_place_and_the_way_out() {
    let cases: &[(&str, &[&str])] = &[
        (
            "format = 1\nraed = []",
            &["p.toml:2:1", "did you mean `read`"],
        ),
        ("domains = []", &["p.toml:1:1", "under [network]"]),
        ("[network]\nread = []", &["p.toml:2:1", "top level"]),
        (
            "[[deny]]\npath = 'a'\nreson = 'b'",
            &["p.toml:3:1", "did you mean `reason`"],
        ),
        ("format = 3\nfuture = true", &["format 3", "upgrade"]),
        (
            "read = [{ path = '/a', parents = true }]",
            &["p.toml:1", "a name to look for"],
        ),
        (
            "write = [{ path = '/a', follow_links = true }]",
            &["only in `read`"],
        ),
        ("read = ['${A:-${B}']", &["write a variable as"]),
        ("[protected.shells]\nhome = []", &["did you mean \"shell\""]),
        (
            "[[conditional]]\nunless_template = ['trust']",
            &["p.toml:2", "did you mean \"trustd\""],
        ),
        (
            "[[settings]]\nwhy = 'w'\nsyntax = 'ini'\nfiles = []\ncopy = { variable = 'A', file = '../a' }",
            &["no `..`"],
        ),
        (
            "[[settings]]\nwhy = 'w'\nsyntax = 'ini'\nfiles = []\ntoken_after = ''",
            &["begin it with `/`"],
        ),
        ("temp_caches = ['../a']", &["plain name"]),
        ("temp_caches = ['..']", &["plain name"]),
        ("caches = { A = '' }", &["plain name"]),
        ("read = 'a'", &["p.toml:1:8", "sequence"]),
        ("deny = ['**/.env']", &["p.toml:1:9", "glob"]),
        ("deny = ['$HOME/a']", &["${NAME}"]),
        ("deny = ['']", &["empty"]),
        ("read = ['${UNSET}/a']", &["UNSET has no value"]),
        (
            "read = [{ path = 'a', create = true }]",
            &["outside `write`"],
        ),
        (
            "extends = ['gti']",
            &["p.toml:1:12", "unknown template", "git"],
        ),
        (
            "[network]\nmode = 'none'\ndomains = ['example.com']",
            &["one or the other"],
        ),
        ("unprotect = ['hooks']", &["git-hooks"]),
        ("[macos.linux]", &["top level"]),
        ("[network]\nlisten = [0]", &["not a port"]),
        (
            "[network]\nmode = 'open'\ndeny_domains = ['example.com']",
            &["cannot filter"],
        ),
        (
            "[[rule]]\nallow = ['file-read-data']\nwhy = 'w'",
            &["use `read`"],
        ),
        (
            "[[rule]]\nallow = ['mach-lookup']\nonly = { global-name = [] }\nwhy = 'w'",
            &["empty"],
        ),
        (
            "[[rule]]\nallow = ['signal) (allow default']\nwhy = 'w'",
            &["single name"],
        ),
        (
            "format = 2\n[[rule]]\nallow = ['network*']\nonly = { local-udp = ['localhost:*'] }\nwhy = 'w'",
            &["any host", "remote-udp"],
        ),
        (
            "[[rule]]\nallow = ['mach-lokup']\nwhy = 'w'",
            &["mach-lokup"],
        ),
    ];
    let scratch = Scratch::new();
    for (text, words) in cases {
        scratch.write("p.toml", text);
        let answer = scratch.sbgen(&["render", "--policy", "p.toml"]);
        answer.assert_error(2, words);
        assert_eq!(answer.stdout, "");
    }
}

#[test]
fn a_deny_that_would_match_nothing_is_refused_unless_a_file_has_that_name() {
    for (path, cause) in [
        ("**/.env", "`*`"),
        ("secret?", "no wildcards"),
        ("keys/${NAME}/a", "start of a path"),
        ("keys/$NAME", "start of a path"),
        ("id.{pem,key}", "braces"),
        ("secrets /a", "white space"),
    ] {
        let scratch = Scratch::new();
        let refused = scratch.sbgen(&["render", "--deny", path]);
        refused.assert_error(2, &["match nothing", cause]);
        let file = scratch.write(path, "").display().to_string();
        Rendered::for_host(&scratch, &["--deny", path]).denies("file-read-data", &[file]);
    }
    let brackets = Rendered::for_mac(&["--deny", "/Users/me/app/[id]"]);
    brackets.denies("file-read-data", &["/Users/me/app/[id]"]);
    assert!(brackets.warnings.contains("brackets"));
}

#[test]
fn a_deny_holds_in_either_unicode_form() {
    let (composed, decomposed) = ("cl\u{e9}s", "cle\u{301}s");
    for (written, stored) in [(composed, decomposed), (decomposed, composed)] {
        let scratch = Scratch::new();
        let policy = format!("deny = ['{written}/a', {{ path = '.', glob = '*.{written}' }}]");
        scratch.write("p.toml", policy);
        let files = [format!("{stored}/a"), format!("b.{stored}")];
        let files = files.map(|file| scratch.write(file, "").display().to_string());
        Rendered::for_host(&scratch, &["--policy", "p.toml"]).denies("file-read-data", &files);
    }
}

#[test]
fn a_policy_in_the_workspace_applies_only_when_named_and_is_then_protected() {
    let scratch = Scratch::new();
    let policy = scratch
        .write("sbgen.toml", "read = ['/srv/wide']")
        .display()
        .to_string();
    Rendered::for_host(&scratch, &[]).denies("file-read-data", &["/srv/wide"]);

    let named = Rendered::for_host(&scratch, &["--policy", "sbgen.toml"]);
    named.allows("file-read-data", &["/srv/wide"]);
    named.denies("file-write-data", &[policy]);
}

#[test]
fn a_symlink_that_the_sandbox_could_plant_wins_no_stored_grant() {
    let scratch = Scratch::new();
    let diary = scratch.write("../Documents/diary", "decoy");
    symlink(diary.parent().unwrap(), scratch.workspace.join("data")).unwrap();
    let os = sbgen::Os::HOST.to_string();
    for policy in [
        "read = ['data']",
        "network.sockets = ['data']",
        "copy = [{ from = 'data/diary', to = 'a', why = 'w' }]",
        "copy = [{ from = 'a', to = 'data/new', why = 'w' }]",
    ] {
        scratch.write("p.toml", policy);
        scratch
            .sbgen(&["render", "--os", &os, "--policy", "p.toml"])
            .assert_error(2, &["symlink", "Documents"]);
    }
}

#[test]
fn a_symlink_does_not_name_a_credential_store() {
    let scratch = Scratch::new();
    let key = scratch.home.join(".ssh/id_ed25519");
    scratch.write(&key, "decoy");
    symlink(key.parent().unwrap(), scratch.workspace.join("keys")).unwrap();
    Rendered::for_host(&scratch, &["--read", "keys"])
        .denies("file-read-data", &[key.display().to_string()]);
}

#[test]
fn the_directory_of_a_denied_match_cannot_be_moved() {
    let scratch = Scratch::new();
    scratch.write("api/.env", "decoy");
    scratch.write("p.toml", "deny = [{ path = '.', glob = '**/.env' }]");
    let profile = Rendered::for_host(&scratch, &["--policy", "p.toml"]);
    let workspace = scratch.workspace.display();
    profile.denies("file-write-unlink", &[format!("{workspace}/api/")]);
    profile.allows("file-write-unlink", &[format!("{workspace}/web/")]);
}

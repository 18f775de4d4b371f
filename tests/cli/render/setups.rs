//! Templates on this machine, in homes that people have set up their own way.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use sbgen::Os;

use super::Rendered;
use crate::support::{Answer, Scratch};

pub const READ: &str = "file-read-data";
pub const WRITE: &str = "file-write-data";

type Variables<'a> = &'a [(&'a str, &'a str)];

pub struct Home(Scratch);

impl Home {
    pub fn with(files: &[(&str, &str)]) -> Home {
        let home = Home(Scratch::new());
        for (name, text) in files {
            home.0.write(home.path(name), text);
        }
        home
    }

    pub fn path(&self, name: &str) -> String {
        format!("{}/{name}", self.0.home.display())
    }

    pub fn paths(&self, names: &[&str]) -> Vec<String> {
        names.iter().map(|name| self.path(name)).collect()
    }

    pub fn link(&self, link: &str, destination: &str) {
        let link = self.0.home.join(link);
        fs::create_dir_all(link.parent().unwrap()).unwrap();
        symlink(self.path(destination), link).unwrap();
    }

    /// In a variable's value, `~` is the home directory.
    #[track_caller]
    pub fn render(&self, variables: Variables, flags: &[&str]) -> Rendered {
        let mut command = self.0.command(&["render", "--os", &Os::HOST.to_string()]);
        for (name, value) in variables {
            command.env(name, value.replace('~', self.0.home.to_str().unwrap()));
        }
        Rendered::of(Answer::of(command.args(flags)), Os::HOST)
    }

    #[track_caller]
    fn sh(&self, script: &str) {
        let mut command = Command::new("sh");
        command
            .args(["-ec", script])
            .current_dir(&self.0.home)
            .env_clear();
        command
            .env("HOME", &self.0.home)
            .env("PATH", "/usr/bin:/bin");
        command.envs([
            ("EMAIL", "a@example.invalid"),
            ("GIT_AUTHOR_NAME", "a"),
            ("GIT_COMMITTER_NAME", "a"),
        ]);
        assert!(command.status().unwrap().success(), "{script}");
    }
}

#[test]
fn a_cache_is_granted_where_a_variable_a_flag_or_the_tools_settings_put_it() {
    let home = Home::with(&[(".npmrc", "cache = ~/by-settings")]);
    let cases: [(Variables, &[&str], &str); 6] = [
        (&[], &["--template=node"], "by-settings/a"),
        (
            &[("npm_config_cache", "~/by-variable")],
            &["--template=node"],
            "by-variable/a",
        ),
        (
            &[("XDG_CACHE_HOME", "~/xdg")],
            &["--template=uv"],
            "xdg/uv/a",
        ),
        (
            &[("XDG_CACHE_HOME", "~/xdg"), ("UV_CACHE_DIR", "~/own")],
            &["--template=uv"],
            "own/a",
        ),
        (
            &[("GOPATH", "~/first:~/second")],
            &["--template=go"],
            "second/pkg/mod/a",
        ),
        (
            &[],
            &[
                "--template=uv",
                &format!("--env=UV_CACHE_DIR={}", home.path("by-flag")),
            ],
            "by-flag/a",
        ),
    ];
    for (variables, flags, cache) in cases {
        let profile = home.render(variables, flags);
        profile.allows(WRITE, &[home.path(cache)]);
        profile.denies(WRITE, &home.paths(&[".npm/a", ".cache/uv/a"]));
    }
}

#[test]
fn nothing_but_the_users_own_grant_opens_the_home_directory() {
    let home = Home::with(&[
        ("private", ""),
        (".gitconfig", "[core]\nhooksPath = ~\n[include]\npath = ~"),
    ]);
    home.link(".claude/skills/all", "");
    let cases = [
        (("npm_config_cache", "~"), "node"),
        (("VIRTUAL_ENV", "~/.."), "python"),
        (("TERMINFO_DIRS", "/usr/share/terminfo:/"), "curl"),
        (("A", ""), "git"),
        (("A", ""), "claude-code"),
    ];
    for (variable, template) in cases {
        let profile = home.render(&[variable], &["--template", template]);
        profile.denies(READ, &[home.path("private")]);
        assert!(
            profile.warnings.contains("whole home directory"),
            "{template}"
        );
    }
}

#[test]
fn certificates_and_terminal_descriptions_need_no_template() {
    let home = Home::with(&[
        ("certs/ca.pem", ""),
        ("certs/key", ""),
        ("b/x/new", ""),
        (".ssh/id", ""),
    ]);
    let variables = [
        ("NODE_EXTRA_CA_CERTS", "~/certs/ca.pem"),
        ("REQUESTS_CA_BUNDLE", "~/certs"),
        ("SSL_CERT_FILE", "~/.ssh/id"),
        ("TERMINFO_DIRS", "~/a::~/b"),
    ];
    let profile = home.render(&variables, &[]);
    profile.allows(READ, &home.paths(&["certs/ca.pem", "b/x/new"]));
    profile.denies(READ, &home.paths(&["certs/key", ".ssh/id"]));
}

#[test]
fn a_file_that_an_option_in_a_variable_names_is_granted_alone() {
    let named = ["my code/a.js", "b.js", "c.mjs", "agent.jar", "store"];
    let others = ["my code/beside.js", "report", "d.js"];
    let files = Vec::from_iter(named.iter().chain(&others).map(|name| (*name, "")));
    let home = Home::with(&files);
    let node = r#" --require "~/my code/a.js" -r ~/b.js --import=file://~/c.mjs --report-dir ~/report -r ../d.js -r ~"#;
    let java =
        "-javaagent:~/agent.jar=mode=a -Djavax.net.ssl.trustStore=~/store -javaagents:~/d.js";
    let variables = [("NODE_OPTIONS", node), ("JAVA_TOOL_OPTIONS", java)];
    let profile = home.render(&variables, &["--template=java"]);
    profile.allows(READ, &home.paths(&named));
    profile.denies(READ, &home.paths(&others));
}

#[test]
fn gits_includes_are_followed_to_any_depth_and_once() {
    let home = Home::with(&[
        (
            "dotfiles/git",
            "[includeIf \"onbranch:a\"]\npath = more/second",
        ),
        (
            "dotfiles/more/second",
            "[include]\npath = ../git\npath = ~/third",
        ),
        (
            "third",
            "[core]\nhooksPath = ~/hooks\nexcludesFile = relative",
        ),
        ("dotfiles/hook", ""),
        ("dotfiles/other", ""),
        ("relative", ""),
    ]);
    home.link("hooks/pre-commit", "dotfiles/hook");
    let profile = home.render(
        &[("GIT_CONFIG_GLOBAL", "~/dotfiles/git")],
        &["--template=git"],
    );
    profile.allows(
        READ,
        &home.paths(&["dotfiles/more/second", "third", "hooks/a", "dotfiles/hook"]),
    );
    profile.denies(READ, &home.paths(&["dotfiles/other", "relative"]));
}

#[test]
fn cargos_includes_are_granted_unless_they_hold_a_secret() {
    let files = [
        (
            ".cargo/config.toml",
            "include = ['a/a.toml', { path = 'token.toml' }]",
        ),
        (
            ".cargo/a/a.toml",
            "include = ['b.toml', 'a.toml', '../config.toml', '.']",
        ),
        (".cargo/a/b.toml", "alias.b = 'build'"),
        (".cargo/a/beside.toml", ""),
        (".cargo/token.toml", "registry.token = 'decoy'"),
    ];
    let (home, names) = (Home::with(&files), files.map(|(name, _)| name));
    let profile = home.render(&[], &["--template=rust"]);
    profile.allows(READ, &home.paths(&names[..3]));
    profile.denies(READ, &home.paths(&names[3..]));
    assert!(profile.warnings.contains("token.toml do not apply"));
}

#[test]
fn sshs_includes_open_no_key_beside_them() {
    let home = Home::with(&[
        (
            ".ssh/config",
            "Include conf.d/* \"work/*.conf\"\n  include=~/lima",
        ),
        (".ssh/conf.d/a", "Include nested"),
        (".ssh/nested", ""),
        (".ssh/work/a.conf", ""),
        (".ssh/work/id", ""),
        ("lima", ""),
    ]);
    let profile = home.render(&[], &["--template=ssh"]);
    profile.allows(
        READ,
        &home.paths(&[".ssh/conf.d/", ".ssh/nested", ".ssh/work/a.conf", "lima"]),
    );
    profile.denies(READ, &home.paths(&[".ssh/work/id", ".ssh/"]));
}

#[test]
fn a_settings_file_that_the_sandbox_can_write_chooses_no_grant() {
    let home = Home::with(&[
        (".gitconfig", "[include]\npath = ~/project/git-local"),
        (
            "project/git-local",
            "[core]\nexcludesFile = ~/private\n[include]\npath = ~/private",
        ),
        ("project/uv.conf", "cache-dir = '~/documents'"),
        ("private", ""),
    ]);
    let profile = home.render(
        &[("UV_CONFIG_FILE", "~/project/uv.conf")],
        &["--template=uv"],
    );
    profile.denies(READ, &home.paths(&["private", "documents/a"]));
    assert_eq!(
        profile.warnings.matches("can write that file").count(),
        2,
        "{}",
        profile.warnings
    );
}

#[test]
fn settings_above_the_workspace_are_read_unless_a_link_leads_elsewhere() {
    let home = Home::with(&[
        ("src/.cargo/config.toml", ""),
        ("src/Cargo.toml", ""),
        ("src/a/b", ""),
        ("private", ""),
    ]);
    home.link("src/rust-toolchain", "private");
    let profile = home.render(&[], &["--template=rust", "--workspace=~/src/a"]);
    profile.allows(
        READ,
        &home.paths(&["src/.cargo/config.toml", "src/Cargo.toml"]),
    );
    profile.denies(READ, &home.paths(&["private", "src/"]));
}

#[test]
fn start_up_files_open_only_the_well_known_files_that_they_source() {
    let home = Home::with(&[
        (".bashrc", ". ~/.cargo/env; . ~/.keys"),
        (".cargo/env", ""),
        (".keys", ""),
    ]);
    let profile = home.render(&[], &["--template=bash"]);
    profile.allows(READ, &[home.path(".cargo/env")]);
    profile.denies(READ, &[home.path(".keys")]);
}

#[test]
fn conda_in_a_hidden_folder_is_found_through_its_variable() {
    let inside = [
        ".conda3/envs/a/bin/python",
        ".conda3/etc/profile.d/conda.sh",
    ];
    let home = Home::with(&[
        (".conda3/bin/conda", ""),
        (
            ".conda3/.condarc",
            "channels:\n  - https://a.test/t/DECOY/team\n",
        ),
        (inside[0], ""),
        (inside[1], ""),
    ]);
    let variables = &[("CONDA_EXE", "~/.conda3/bin/conda")];
    let profile = home.render(variables, &["--template=conda"]);
    profile.allows("file-read-data", &home.paths(&inside));
    profile.denies("file-write-data", &home.paths(&inside));
    profile.denies("file-read-data", &home.paths(&[".conda3/.condarc"]));

    let profile = home.render(variables, &["--template=bash"]);
    profile.allows("file-read-data", &home.paths(&inside[1..]));
    profile.denies("file-read-data", &home.paths(&inside[..1]));
}

#[test]
fn settings_with_a_secret_stay_closed_under_a_broad_grant() {
    let files = [
        (".cargo/config.toml", "registry.token = 'decoy'"),
        (
            ".config/pip/pip.conf",
            "[global]\nindex-url = https://me:decoy@a.test",
        ),
        (".config/gh/hosts.yml", ""),
        ("moved/gh/hosts.yml", ""),
        (".config/uv/uv.toml", "offline = true"),
    ];
    let home = Home::with(&files);
    let names = files.map(|(name, _)| name);
    for template in ["curl", "rust", "python"] {
        let flags = ["--read=~", "--template", template];
        let profile = home.render(&[("GH_CONFIG_DIR", "~/moved/gh")], &flags);
        profile.denies(READ, &home.paths(&names[..4]));
        profile.allows(READ, &home.paths(&names[4..]));
        assert!(profile.warnings.contains("holds a secret") && !profile.warnings.contains("decoy"));
    }
    let named = home.render(&[], &["--template=rust", "--read=~/.cargo/config.toml"]);
    named.allows(READ, &home.paths(&names[..1]));
}

#[test]
fn settings_that_cannot_be_parsed_stay_closed_under_a_broad_grant() {
    let files = [
        (".cargo/config.toml", "[registry\ntoken = 'decoy'"),
        (".codex/config.toml", "token = decoy"),
        (".gemini/settings.json", r#"{"token": "decoy""#),
    ];
    let home = Home::with(&files);
    fs::write(home.path(".bunfig.toml"), b"token = 'd\xe9coy'").unwrap();
    let profile = home.render(&[], &["--read=~"]);
    profile.denies(READ, &home.paths(&files.map(|(name, _)| name)));
    profile.denies(READ, &[home.path(".bunfig.toml")]);
    assert!(profile.warnings.contains("line 1") && !profile.warnings.contains("decoy"));
}

#[test]
fn a_less_common_store_is_closed_where_it_exists() {
    let stores = [
        ".config/BraveSoftware/Brave-Browser/Default/Cookies",
        "Library/Application Support/Arc/User Data/Default/Cookies",
        "snap/firefox/common/.mozilla/firefox/a/logins.json",
        ".zsh_sessions/a.history",
        ".cache/huggingface/token",
        "xdg/sops/age/keys.txt",
        "keys/moved",
        "dotfiles/my.cnf",
    ];
    let home = Home::with(&stores.map(|store| (store, "decoy")));
    home.link(".my.cnf", "dotfiles/my.cnf");
    let variables = [
        ("XDG_CONFIG_HOME", "~/xdg"),
        ("SOPS_AGE_KEY_FILE", "~/keys/moved"),
    ];
    let profile = home.render(&variables, &["--write=~"]);
    profile.denies(READ, &home.paths(&stores));
    profile.denies(WRITE, &home.paths(&stores));
    profile.allows(READ, &[home.path(".cache/huggingface/hub/model")]);
    profile.allows("file-write-create", &[home.path(".pulumi/")]);

    let named = home.render(&variables, &["--read=~/xdg/sops/age"]);
    named.allows(READ, &[home.path("xdg/sops/age/keys.txt")]);
    // Another machine's home cannot be looked at.
    let elsewhere = Rendered::for_mac(&["--read=~"]);
    elsewhere.denies(READ, &["/Users/me/.pulumi/credentials.json"]);
}

#[test]
fn what_starts_at_login_is_protected_where_xdg_variables_put_it() {
    let home = Home::with(&[]);
    let variables = [("XDG_CONFIG_HOME", "~/etc"), ("XDG_DATA_HOME", "~/share")];
    let profile = home.render(&variables, &["--write=~"]);
    let planted = [
        "etc/fish/config.fish",
        ".config/fish/config.fish",
        "etc/autostart/a.desktop",
        "etc/environment.d/a.conf",
        "etc/systemd/user/a.service",
        "share/systemd/user/a.service",
    ];
    profile.denies(WRITE, &home.paths(&planted));
    profile.allows(WRITE, &home.paths(&["etc/notes", "share/notes"]));
}

#[test]
fn a_policy_file_adds_its_own_secrets_and_protected_paths() {
    let policy = "[[credentials]]\nwhy = 'mine'\npaths = ['~/.tool/login']\n[protected.shell]\nproject = ['run-later']";
    let home = Home::with(&[("p.toml", policy)]);
    let profile = home.render(&[], &["--policy=../p.toml", "--read=~/.tool"]);
    profile.allows(READ, &[home.path(".tool/other")]);
    profile.denies(READ, &[home.path(".tool/login")]);
    profile.denies(WRITE, &[home.path("project/run-later")]);
}

#[test]
fn borrowed_objects_are_granted_only_to_a_repository_with_the_same_history() {
    let home = Home::with(&[]);
    home.sh("for name in lender stranger; do git init -q $name; git -C $name commit -q --allow-empty -m $name; done
             git clone -q --shared lender middle; git clone -q --shared middle project");
    // As a sandboxed command could: it names a repository, and links to that one's refs.
    home.sh(
        "echo ~/stranger/.git/objects >>project/.git/objects/info/alternates
             ln -s ~/stranger/.git/logs project/.git/refs/planted",
    );
    let profile = home.render(&[], &["--template=git"]);
    profile.allows(
        READ,
        &home.paths(&["middle/.git/objects/a", "lender/.git/objects/a"]),
    );
    profile.denies(
        READ,
        &home.paths(&["stranger/.git/objects/a", "lender/.git/config"]),
    );
    profile.denies(WRITE, &[home.path("lender/.git/objects/a")]);
    assert!(
        profile.warnings.contains("stranger/.git/objects"),
        "{}",
        profile.warnings
    );
}

#[test]
fn what_is_built_in_for_macos_says_what_it_rests_on() {
    let text = Rendered::for_mac(&["--template", "claude-code"]).text;
    let origins = [";; runtime:", ";; baseline:", ";; template "];
    let comments = Vec::from_iter(
        text.lines()
            .filter(|line| origins.iter().any(|origin| line.starts_with(origin))),
    );
    assert!(comments.len() > 50);
    for line in comments {
        let caveat = match line.starts_with(";; template ") {
            true => "(not measured)",
            false => "(reported",
        };
        assert!(line.contains(caveat), "{line}");
    }
}

#[test]
fn a_settings_file_that_is_unprotected_or_writable_under_auto_chooses_no_grant() {
    let outside = Scratch::new();
    let named = [outside.write("ignore", "").display().to_string()];
    let config = format!("[core]\nexcludesFile = {}", named[0]);
    let home = Home::with(&[(".gitconfig", &config)]);
    let flags = ["-t", "git", "--write", "~"];
    home.render(&[], &flags).allows(READ, &named);
    let file = home.path(".gitconfig");
    let lifted = [&flags[..], &["--unprotect", &file]].concat();
    home.render(&[], &lifted).denies(READ, &named);

    let home = Home::with(&[("notes/tool.ini", &config)]);
    let settings = "settings = [{ files = ['~/notes/tool.ini'], syntax = 'ini', why = 'w', paths = ['core.excludesfile'] }]";
    let flags = ["--auto", "--policy", "p.toml"];
    home.0.write("p.toml", settings);
    home.render(&[], &flags).allows(READ, &named);
    home.0
        .write("p.toml", format!("{settings}\nauto.write = ['~/notes']"));
    home.render(&[], &flags).denies(READ, &named);
}

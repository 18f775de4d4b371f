//! `sbgen import`: each test asks `check` what the imported policy allows.

mod fixes;
mod lint;

use serde_json::{Value, json};

use crate::support::Scratch;

const PROJECT: &str = ".claude/settings.json";
const USER: &str = "../.claude/settings.json";

struct Imported {
    scratch: Scratch,
    policy: String,
}

impl Imported {
    fn from(files: &[(&str, Value)]) -> Imported {
        let scratch = Scratch::new();
        let mut args = vec!["import", "--os", "macos"];
        for (file, settings) in files {
            scratch.write(file, settings.to_string());
            args.push(file);
        }
        let answer = scratch.sbgen(&args);
        assert_eq!(answer.status, 0, "{answer:?}");
        scratch.write("policy.toml", &answer.stdout);
        Imported {
            scratch,
            policy: answer.stdout,
        }
    }

    /// Each case is `allow` or `deny`, an operation and a target; `~` and `.` start paths.
    #[track_caller]
    fn assert_decides(&self, cases: &[&str]) {
        for case in cases {
            let [verdict, operation, target] = case.splitn(3, ' ').collect::<Vec<_>>()[..] else {
                panic!("bad case: {case}");
            };
            let target = match target.split_once('/') {
                Some(("~", rest)) => self.scratch.home.join(rest).display().to_string(),
                Some((".", rest)) => self.scratch.workspace.join(rest).display().to_string(),
                _ => target.to_owned(),
            };
            let answer = self.scratch.sbgen(&[
                "check",
                "--os",
                "macos",
                "--policy",
                "policy.toml",
                operation,
                &target,
            ]);
            assert!(
                answer.stdout.starts_with(verdict),
                "{case}: {answer:?}\n{}",
                self.policy
            );
        }
    }

    #[track_caller]
    fn assert_left_out(&self, settings: &[&str]) {
        let (_, list) = self
            .policy
            .split_once("Not carried over")
            .expect(&self.policy);
        let list: String = list
            .lines()
            .skip(1)
            .take_while(|line| line.starts_with('#'))
            .collect();
        for setting in settings {
            assert!(list.contains(setting), "no {setting} in:\n{}", self.policy);
        }
    }

    fn network(&self) -> toml::Value {
        self.policy.parse::<toml::Table>().unwrap()["network"].clone()
    }
}

#[test]
fn the_path_lists_carry_over() {
    let filesystem = json!({
        "allowWrite": ["~/.cache/my tool/", "//opt/out/**", "../données", "~/trees/*/build"],
        "denyWrite": ["./generated"],
        "allowRead": ["~/notes"],
        "denyRead": ["~/notes/private", "./**/*.pem", "app/[slug]", "key?.txt"],
    });
    let credentials = json!({"files": [{"path": "token.txt", "mode": "deny"}]});
    Imported::from(&[(
        PROJECT,
        json!({"sandbox": {"filesystem": filesystem, "credentials": credentials}}),
    )])
    .assert_decides(&[
        "allow write ~/.cache/my tool/a",
        "deny write ~/.cache/other",
        "allow write /opt/out/a/b",
        "allow write ~/données/a",
        "allow write ~/trees/one/build/a",
        "deny write ~/trees/one/src",
        "deny write ./generated/a",
        "allow read ./generated/a",
        "allow read ~/notes/a",
        "deny write ~/notes/a",
        "deny read ~/notes/private/a",
        "deny read ./a/b/key.pem",
        "deny read ./app/[slug]/page",
        "deny read ./app/s/page",
        "allow read ./app/about/page",
        "deny read ./key1.txt",
        "deny read ./token.txt",
    ]);
}

#[test]
fn permission_rules_keep_their_own_dialect() {
    let permissions = json!({
        "allow": ["Edit(~/scratch/**)", "Edit(//opt/work/**)"],
        "deny": ["Read(.env)", "Read(./top.key)", "Read(secrets/**)", "Edit(/docs/**)"],
        "additionalDirectories": ["../sibling"],
    });
    Imported::from(&[(PROJECT, json!({"permissions": permissions}))]).assert_decides(&[
        "allow write ~/scratch/a",
        "allow write /opt/work/a",
        "allow write ~/sibling/a",
        "deny read ./.env",
        "deny read ./a/b/.env",
        "deny read ./top.key",
        "allow read ./a/top.key",
        "deny read ./a/secrets/b",
        "deny write ./docs/a",
        "allow write ./a/docs/b",
    ]);
}

#[test]
fn read_rules_grant_without_reopening_a_deny_and_a_bracket_can_be_escaped() {
    let permissions = json!({
        "allow": ["Read(~/notes/**)", "Read(~/vault/a)"],
        "deny": ["Read(~/vault/**)", r"Read(./app/\[id\]/**)", r"Read(**/\[key\].ts)"],
    });
    Imported::from(&[(PROJECT, json!({"permissions": permissions}))]).assert_decides(&[
        "allow read ~/notes/a",
        "deny write ~/notes/a",
        "deny read ~/vault/a",
        "deny read ./app/[id]/page",
        "allow read ./app/i/page",
        "deny read ./a/[key].ts",
    ]);
}

#[test]
fn the_newer_lists_join_the_older_ones() {
    let imported = Imported::from(&[(
        PROJECT,
        json!({"sandbox": {
            "filesystem": {"allow": ["~/out"], "deny": ["./a", {"path": "./b", "access": "write"}], "ask": ["./c"]},
            "network": {"allow": ["a.example", {"domain": "b.example", "path": "/api"}], "allowLocalPorts": [5432]},
        }}),
    )]);
    imported.assert_decides(&[
        "allow write ~/out/a",
        "deny read ./a",
        "allow read ./b",
        "deny write ./b",
        "deny read ./c",
        "allow network-outbound tcp:localhost:5432",
        "deny network-outbound tcp:localhost:5433",
    ]);
    assert_eq!(imported.network()["domains"], vec!["a.example"].into());
    imported.assert_left_out(&["network.allow"]);
}

#[test]
fn a_relative_path_in_user_settings_starts_at_their_directory() {
    let settings =
        json!({"sandbox": {"filesystem": {"allowRead": ["notes"], "denyRead": ["./src"]}}});
    Imported::from(&[(USER, settings)])
        .assert_decides(&["allow read ~/.claude/notes/a", "allow read ./src/a"]);
}

#[test]
fn a_reopened_deny_goes_only_where_that_shows_nothing_more() {
    let filesystem =
        json!({"denyRead": ["~/", "./vault"], "allowRead": [".", "~/docs", "./vault/public"]});
    let imported = Imported::from(&[(PROJECT, json!({"sandbox": {"filesystem": filesystem}}))]);
    imported.assert_decides(&[
        "allow read ./a",
        "allow read ~/docs/a",
        "deny read ~/other",
        "deny read ./vault/a",
    ]);
    imported.assert_left_out(&["denyRead[0]"]);
    assert!(
        imported
            .policy
            .contains(r#""./vault/public": it has no effect"#),
        "{}",
        imported.policy
    );
}

#[test]
fn the_network_carries_over() {
    let network = json!({
        "allowedDomains": ["*.Example.com", "https://bad.example"],
        "deniedDomains": ["ads.example.com"],
        "allowUnixSockets": ["~/.app/run"],
        "allowMachLookup": ["com.example.*"],
        "allowLocalBinding": true,
    });
    let settings = json!({
        "sandbox": {"network": network, "enableWeakerNetworkIsolation": true},
        "permissions": {"allow": ["WebFetch(domain:docs.example.org)"]},
    });
    let imported = Imported::from(&[(PROJECT, settings)]);
    let expected = toml::toml! {
        domains = ["docs.example.org", "*.example.com"]
        deny_domains = ["ads.example.com"]
    };
    assert_eq!(imported.network(), expected.into());
    imported.assert_left_out(&["https://bad.example"]);
    imported.assert_decides(&[
        "allow network-outbound ~/.app/run/a.sock",
        "allow network-outbound tcp:localhost:3000",
        "allow mach-lookup com.example.helper",
        "allow mach-lookup com.apple.trustd.agent",
        "deny mach-lookup org.example.helper",
    ]);
}

#[test]
fn files_merge_by_scope_in_whatever_order_they_are_named() {
    let with = |trustd: bool, path: &str| {
        let filesystem = json!({"allowWrite": [path]});
        json!({"sandbox": {"enableWeakerNetworkIsolation": trustd, "filesystem": filesystem}})
    };
    let imported = Imported::from(&[(PROJECT, with(false, "~/a")), (USER, with(true, "~/b"))]);
    imported.assert_decides(&[
        "allow write ~/a/x",
        "allow write ~/b/x",
        "deny mach-lookup com.apple.trustd.agent",
    ]);
    imported.assert_left_out(&["enableWeakerNetworkIsolation = true"]);
}

#[test]
fn an_administrators_lock_discards_a_repositorys_grants_but_not_its_denies() {
    let managed = json!({"sandbox": {"network": {"allowManagedDomainsOnly": true, "allowedDomains": ["corp.example"]}}});
    let project = json!({"sandbox": {
        "filesystem": {"allowWrite": ["~/a"], "denyWrite": ["lock"]},
        "network": {"allowedDomains": ["other.example"]},
    }});
    let imported = Imported::from(&[("managed-settings.json", managed), (PROJECT, project)]);
    imported.assert_decides(&["deny write ~/a/x", "deny write ./lock"]);
    imported.assert_left_out(&["~/a", "other.example"]);
    assert_eq!(imported.network()["domains"], vec!["corp.example"].into());
}

#[test]
fn what_is_not_carried_is_listed_if_it_bears_on_protection() {
    let settings = json!({
        "model": "opus",
        "permissions": {"deny": ["Bash(rm *)", "Bash(curl -H key: decoy)"], "blockReadsOutsideWorkingDirectories": true},
        "sandbox": {
            "excludedCommands": ["docker *\n[[write]]\npath = '/'"],
            "additionalWritePaths": ["~/x"],
            "filesystem": {"disabled": true, "allowWrite": ["$HOME/y"]},
            "network": {"allowAllUnixSockets": true},
        },
    });
    let imported = Imported::from(&[(PROJECT, settings)]);
    imported.assert_left_out(&[
        "docker *",
        "additionalWritePaths",
        "filesystem.disabled",
        "$HOME/y",
        "allowAllUnixSockets",
    ]);
    for unrelated in ["model", "Bash("] {
        assert!(!imported.policy.contains(unrelated), "{}", imported.policy);
    }
    imported.assert_decides(&["deny write ~/x/a", "deny write /opt/a"]);
}

#[test]
fn sandbox_runtimes_file_imports_too() {
    let settings = json!({
        "network": {"allowedDomains": ["a.example"], "deniedDomains": ["*"]},
        "filesystem": {"denyRead": [{"path": "a?", "literal": true}], "allowWrite": [".", "~/out"], "denyWrite": [], "allowGitConfig": true},
    });
    let imported = Imported::from(&[("../.srt-settings.json", settings)]);
    imported.assert_decides(&[
        "allow write ~/out/a",
        "deny read ./a?",
        "allow read ./ab",
        "allow write ./.git/config",
    ]);
    imported.assert_left_out(&["a.example"]);
}

#[test]
fn the_settings_are_never_overwritten() {
    let scratch = Scratch::new();
    let file = scratch.write(PROJECT, "{}");
    scratch
        .sbgen(&["import", PROJECT, "-o", "./.claude/settings.json"])
        .assert_error(2, &["another file"]);
    assert_eq!(std::fs::read_to_string(file).unwrap(), "{}");
    scratch
        .sbgen(&["import", "absent.json"])
        .assert_error(2, &["absent.json"]);
}

#[test]
fn a_dot_in_a_class_is_denied_too() {
    let settings = json!({"sandbox": {"filesystem": {"denyRead": ["./id[._]key"]}}});
    Imported::from(&[(PROJECT, settings)]).assert_decides(&[
        "deny read ./id.key",
        "deny read ./id_key",
        "allow read ./id-key",
    ]);
}

#[test]
fn the_password_in_a_dropped_key_is_not_copied() {
    let settings = json!({"sandbox": {"network": "http://me:decoy@proxy.test:1"}});
    let imported = Imported::from(&[(PROJECT, settings)]);
    imported.assert_left_out(&["http://proxy.test:1"]);
    assert!(!imported.policy.contains("decoy"), "{}", imported.policy);
}

#[test]
fn a_repeated_deny_is_carried_and_named_once() {
    let filesystem = json!({"denyRead": ["./d", "./d"], "allowWrite": ["./d/a"]});
    let policy =
        Imported::from(&[(PROJECT, json!({"sandbox": {"filesystem": filesystem}}))]).policy;
    assert!(
        policy.contains("a deny wins") && !policy.contains("denyRead[1]"),
        "{policy}"
    );
}

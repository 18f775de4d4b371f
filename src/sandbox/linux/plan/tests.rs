use std::fs;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::Right::*;
use super::files::PathGrant;
use super::*;
use crate::sandbox::Enforcement::{self, *};

const FULL: HostFeatures = HostFeatures {
    abi: abi::UDP,
    no_namespaces: None,
    can_borrow_descriptors: true,
};
const WRITABLE: &str = r#"(allow file-read* file-write* (subpath "@"))"#;

/// A directory, which rules call `@`, that holds `dir/file`, `dir/sub/` and a symlink `link`.
struct Fixture {
    root: PathBuf,
    _directory: TempDir,
}

struct Planned {
    plan: Plan,
    /// Of each rule after the default.
    coverage: Vec<Enforcement>,
}

impl Fixture {
    fn new() -> Fixture {
        let _directory = TempDir::with_prefix("tree").unwrap();
        let root = _directory.path().canonicalize().unwrap();
        fs::create_dir_all(root.join("dir/sub")).unwrap();
        fs::write(root.join("dir/file"), "").unwrap();
        std::os::unix::fs::symlink("dir", root.join("link")).unwrap();
        Fixture { root, _directory }
    }

    fn plan(&self, host: &HostFeatures, rules: &[&str]) -> Planned {
        let rules = rules.concat().replace('@', self.root.to_str().unwrap());
        let query = ProfileQuery::new(&format!("(version 1) (deny default) {rules}")).unwrap();
        let plan = Plan::new(&query, host, crate::sandbox::Observe::Nothing);
        let coverage = plan.coverage(&query, host).into_iter().skip(1);
        let coverage = coverage.map(|rule| rule.enforcement).collect();
        Planned { plan, coverage }
    }

    fn mounts<'p>(&self, plan: &'p Plan) -> Vec<(&'p Path, View)> {
        let relative =
            |mount: &'p Mount| (mount.path.strip_prefix(&self.root).unwrap(), mount.view);
        plan.files.mounts.iter().map(relative).collect()
    }
}

fn without_namespaces() -> HostFeatures {
    HostFeatures {
        no_namespaces: Some("off".into()),
        ..FULL
    }
}

fn only<const N: usize>(ports: [u16; N]) -> Ports {
    Ports::Only(ports.into())
}

#[test]
fn what_has_no_landlock_form_is_left_out_and_reported() {
    let rules = [
        r#"(allow file-read* (literal "/") (literal "@/dir"))"#,
        r#"(allow file-read* (prefix "@/other"))"#,
        r#"(allow file-read* (regex "^@/dir/[^/]*$"))"#,
        r#"(allow file-write* (subpath "@/absent"))"#,
    ];
    let Planned { plan, coverage } = Fixture::new().plan(&FULL, &rules);
    assert_eq!(plan.files.grants, []);
    assert_eq!(coverage, [NotEnforced; 4]);
}

#[test]
fn a_rule_on_a_symlink_grants_nothing() {
    let Planned { plan, .. } =
        Fixture::new().plan(&FULL, &[r#"(allow file-read* (subpath "@/link"))"#]);
    assert_eq!(plan.files.grants, []);
}

#[test]
fn only_read_only_files_outside_every_directory_grant_are_read_alone() {
    let tree = Fixture::new();
    let rules = [
        r#"(allow file-read* (literal "@/dir/file") (literal "@/absent") (literal "@/link"))"#,
        r#"(allow file-read* (literal "@/denied")) (deny file-read* (regex "denied$"))"#,
        r#"(allow file-read* file-write* (literal "@/written"))"#,
        r#"(allow file-write* (subpath "@/dir/sub")) (allow file-read* (literal "@/dir/sub/file"))"#,
    ];
    let expected = ["absent", "dir/file"].map(|name| tree.root.join(name));
    assert_eq!(tree.plan(&FULL, &rules).plan.files.read_alone, expected);
    let covered = [r#"(allow file-read* (subpath "@") (literal "@/dir/file"))"#];
    assert!(tree.plan(&FULL, &covered).plan.files.read_alone.is_empty());
}

#[test]
fn the_evaluator_and_not_the_order_decides() {
    let tree = Fixture::new();
    let rules = [
        r#"(deny file-write-data (subpath "@/dir"))"#,
        r#"(allow file-read* file-write* (subpath "@/dir/sub"))"#,
    ];
    let grant = PathGrant {
        path: tree.root.join("dir/sub"),
        directory: true,
        rights: [Read, Create, Unlink].into_iter().collect(),
    };
    assert_eq!(tree.plan(&FULL, &rules).plan.files.grants, [grant]);
}

#[test]
fn denies_inside_an_allow_become_mounts_and_can_be_reopened() {
    let tree = Fixture::new();
    let rules = [
        WRITABLE,
        r#"(deny file-read* file-write* (subpath "@/dir"))"#,
        r#"(allow file-read* (literal "@/dir/file"))"#,
        r#"(allow file-read* file-write* (subpath "@/dir/sub"))"#,
    ];
    let Planned { plan, coverage } = tree.plan(&FULL, &rules);
    let expected = [
        ("dir", View::Hidden),
        ("dir/file", View::ReadOnly),
        ("dir/sub", View::Open),
    ];
    assert_eq!(
        tree.mounts(&plan),
        expected.map(|(path, view)| (Path::new(path), view))
    );
    assert_eq!(coverage, [Kernel; 4]);
    assert!(!plan.watch.opens);
}

#[test]
fn a_deny_through_a_symlink_or_outside_every_allow_needs_nothing() {
    let tree = Fixture::new();
    let through_link = [WRITABLE, r#"(deny file-read* (subpath "@/link/sub"))"#];
    assert_eq!(tree.plan(&FULL, &through_link).plan.files.mounts, []);

    let outside = [
        r#"(allow file-read* file-write* (subpath "@/dir/sub"))"#,
        r#"(deny file-read* file-write* (literal "@/dir/file") (regex "^@/other/.*key"))"#,
    ];
    let Planned { plan, coverage } = tree.plan(&FULL, &outside);
    assert_eq!((plan.files.mounts, coverage), (vec![], vec![Kernel; 2]));
    assert!(!plan.watch.opens && !plan.watch.writes);
}

#[test]
fn what_must_not_be_unlinked_is_pinned() {
    let tree = Fixture::new();
    let pins = r#"(deny file-write-unlink (literal "@") (literal "@/dir") (literal "@/link"))"#;
    let Planned { plan, coverage } = tree.plan(&FULL, &[WRITABLE, pins]);
    assert_eq!(
        plan.files.pins,
        ["dir", "link"].map(|name| tree.root.join(name))
    );
    assert_eq!(coverage, [Kernel; 2]);
}

#[test]
fn reads_are_watched_only_for_a_read_deny_that_no_mount_holds() {
    let tree = Fixture::new();
    let filters = [
        (FULL, r#"(subpath "@/absent")"#),
        (FULL, r#"(literal "@/dir/file")"#),
        (FULL, r#"(regex "[.]env$")"#),
        (without_namespaces(), r#"(subpath "@/dir")"#),
    ];
    for (host, filter) in filters {
        for (operation, opens) in [("file-read*", true), ("file-write*", false)] {
            let rule = format!("(deny {operation} {filter})");
            let Planned { plan, coverage } = tree.plan(&host, &[WRITABLE, &rule]);
            assert_eq!(coverage, [Kernel, Supervised], "{rule}");
            assert_eq!(
                (plan.watch.opens, plan.watch.writes),
                (opens, !opens),
                "{rule}"
            );
        }
    }
}

#[test]
fn a_pattern_rooted_above_a_grant_is_supervised() {
    let rules = [
        r#"(allow file-read* (subpath "@/dir/sub"))"#,
        r#"(deny file-read* (require-all (subpath "@") (regex "[.]env$")))"#,
    ];
    let Planned { plan, coverage } = Fixture::new().plan(&FULL, &rules);
    assert_eq!(coverage, [Kernel, Supervised]);
    assert!(plan.watch.opens);
}

#[test]
fn a_pattern_takes_nothing_from_a_wider_allow() {
    let tree = Fixture::new();
    for root in ["@", "@/dir"] {
        let glob = format!(
            r#"(allow file-read* (require-all (subpath "{root}") (regex "^{root}/[^/]+$")))"#
        );
        let Planned { plan, .. } = tree.plan(&FULL, &[WRITABLE, &glob]);
        assert!(plan.files.grants(&tree.root.join("dir/file"), Read));
        assert_eq!(plan.files.mounts, []);
    }
}

#[test]
fn stat_is_watched_only_for_a_deny_of_existence() {
    let cases = [
        ("deny file-test-existence", true, Supervised),
        ("deny file-read* file-test-existence", true, Supervised),
        ("allow file-test-existence", false, Kernel),
        ("deny file*", false, Kernel),
    ];
    for (head, existence, enforcement) in cases {
        let rule = format!(r#"({head} (literal "@/dir/file"))"#);
        let Planned { plan, coverage } = Fixture::new().plan(&FULL, &[&rule]);
        assert_eq!(plan.watch.existence, existence, "{rule}");
        assert_eq!(coverage, [enforcement], "{rule}");
        assert!(!plan.watch.metadata && !plan.watch.opens, "{rule}");
    }
}

#[test]
fn loopback_rules_get_a_private_network() {
    let rules = [
        r#"(allow network-outbound (remote tcp "localhost:8080"))"#,
        r#"(allow network-inbound (local tcp "localhost:*"))"#,
    ];
    let Planned { plan, coverage } = Fixture::new().plan(&FULL, &rules);
    assert!(plan.network.private && plan.network.connect_udp.is_empty());
    assert_eq!(
        (plan.network.connect_tcp, plan.network.bind_tcp),
        (only([8080]), Ports::Any)
    );
    assert_eq!(coverage, [Kernel; 2]);

    let Planned { plan, coverage } = Fixture::new().plan(&without_namespaces(), &rules);
    assert!(!plan.network.private && plan.performed.connects && !plan.performed.sends);
    assert_eq!(coverage, [Kernel, Supervised]);
}

#[test]
fn a_service_alone_needs_no_relay() {
    let rule = r#"(allow network-outbound (remote tcp "localhost:8080"))"#;
    let network = Fixture::new().plan(&FULL, &[rule]).plan.network;
    assert!(!network.needs_relay(&[8080]) && network.needs_relay(&[]));
}

#[test]
fn what_an_old_abi_cannot_filter_is_performed_or_else_supervised() {
    let rules = [
        r#"(allow network-outbound (remote tcp "*:443"))"#,
        r#"(allow network-outbound (remote udp "*:53"))"#,
    ];
    let expected = [
        (abi::UDP, true, [Kernel, Kernel], false),
        (abi::UNIX_SOCKETS, true, [Kernel, Kernel], true),
        (abi::REFER, true, [Kernel, Kernel], true),
        (abi::UNIX_SOCKETS, false, [Kernel, Supervised], false),
        (abi::REFER, false, [Supervised, Supervised], false),
    ];
    for (abi, can_borrow_descriptors, enforcement, performs) in expected {
        let host = HostFeatures {
            abi,
            can_borrow_descriptors,
            ..FULL
        };
        let Planned { plan, coverage } = Fixture::new().plan(&host, &rules);
        assert!(!plan.network.private);
        assert_eq!(
            (plan.network.connect_tcp, plan.network.connect_udp),
            (only([443]), only([53]))
        );
        assert_eq!(coverage, enforcement);
        assert_eq!(plan.watch.datagrams, abi < abi::UDP);
        assert_eq!(
            [plan.performed.connects, plan.performed.sends],
            [performs; 2]
        );
    }
}

#[test]
fn a_tree_is_listed_only_while_no_directory_in_it_is_denied() {
    let fixture = Fixture::new();
    let listing =
        r#"(allow file-read-data (require-all (subpath "@/dir") (vnode-type DIRECTORY)))"#;
    let is_listed = |deny| {
        let files = fixture.plan(&FULL, &[listing, deny]).plan.files;
        assert!(!files.grants(&fixture.root.join("dir/file"), Read));
        files.lists(&fixture.root.join("dir/sub"))
    };
    assert!(is_listed(r#"(deny file-read-data (subpath "@/dir/file"))"#));
    assert!(!is_listed(r#"(deny file-read-data (subpath "@/dir/sub"))"#));
}

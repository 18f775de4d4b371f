use std::path::Path;

use super::*;
use crate::policy::Entry;

pub fn advisor(os: Os) -> Advisor {
    let mut policy = Policy::default();
    policy.flags.deny.push(Entry::new("~/private"));
    policy.flags.network.deny_domains = vec!["ads.example".parse().unwrap()];
    let (home, workspace) = (Path::new("/Users/me"), Path::new("/Users/me/src/app"));
    let target = Target::with_env(os, home, workspace, Default::default()).unwrap();
    Advisor::new(&policy, &target).unwrap()
}

/// From `PROCESS OPERATION TARGET`. The process `proxy` stands for sbgen's own.
pub fn denial(line: &str) -> Group {
    let mut words = line.splitn(3, ' ').map(str::to_owned);
    let (process, operation) = (words.next().unwrap(), words.next().unwrap());
    let target = words.next().map(|text| match Resource::from(text) {
        Resource::Remote(address) if process == "proxy" => {
            Resource::Host(address.to_string().parse().unwrap())
        }
        other => other,
    });
    Group {
        processes: [process].into(),
        operation: operation.into(),
        target,
        protocol: None,
        origin: DeniedBy::Profile,
        count: 1,
        noise: None,
    }
}

/// Each line is a denial, ` => `, and the grant or some words of the refusal.
#[track_caller]
fn assert_advice(advisor: &Advisor, cases: &str) {
    for case in cases.lines().map(str::trim).filter(|case| !case.is_empty()) {
        let (line, expected) = case.split_once(" => ").unwrap();
        match (advisor.advise(&denial(line)), expected.strip_prefix("no: ")) {
            (Ok(need), _) => assert_eq!(need.to_string(), expected, "{line}"),
            (Err(why), Some(words)) => assert!(why.to_string().contains(words), "{line}: {why}"),
            (Err(why), None) => panic!("{line}: {why}"),
        }
    }
}

#[test]
fn a_mac_gets_the_very_path_or_name() {
    let cases = "
        t file-read-data /Users/me/notes/a b.txt => read /Users/me/notes/a b.txt
        t file-read-metadata /Users/me/Documents => metadata /Users/me/Documents
        t file-write-create /Users/me/.toolrc => write /Users/me/.toolrc
        t file-write-unlink /Users/me/.toolrc => write /Users/me/.toolrc*
        t file-read-data /Users/me/src => ancestors list
        t mach-lookup com.example.helper => mach-lookup com.example.helper
        t mach-lookup com.example.helper (per-pid) => no: no safe grant
        t ipc-posix-shm-write-create /t.lock => ipc-posix-shm-write-create /t.lock
        t iokit-open AClient => iokit-open AClient
        t iokit-open-user-client AClient => iokit-open-user-client AClient
        t job-creation => no: no safe grant
        t file-read-data /Users/me/src/app/main.c => no: already";
    assert_advice(&advisor(Os::Macos), cases);
}

#[test]
fn landlock_gets_what_exists_or_can_be_made() {
    let mut advisor = advisor(Os::Linux);
    let made = [
        "/Users/me/.cache",
        "/Users/me/.cache/t",
        "/srv/t/job-9fK2mQ",
    ];
    advisor.note_directories(&made.map(str::to_owned).into());
    let cases = "
        t file-write-create /Users/me/.cache/t => write /Users/me/.cache/t
        t file-write-create /Users/me/.cache => no: all of /Users/me/.cache;
        t file-write-create /srv/t/job-9fK2mQ => write /srv/t
        t file-write-create /srv/t/out.txt => write /srv/t
        t file-write-unlink /srv/t/out.txt => write /srv/t
        t file-write-data /srv/t/out.txt => write /srv/t/out.txt
        t file-write-create /Users/me/.toolrc => no: all of /Users/me;
        t file-read-data /Users/me => no: all of /Users/me;
        t file-read-data /etc => no: all of /etc;";
    assert_advice(&advisor, cases);
}

#[test]
fn a_random_name_is_granted_by_its_stem_or_its_directory() {
    let cases = "
        t file-write-create /private/tmp/tool-9fK2mQ/out => write /private/tmp/tool-*
        t file-write-create /Users/me/.tool/9fK2mQ7x => write /Users/me/.tool
        t file-write-create /private/tmp/9fK2mQ7x => no: all of /private/tmp;
        t file-write-create /private/var/folders/a1/b2c3d4e5f6/C/t => write /private/var/folders/a1/b2c3d4e5f6/C/t";
    assert_advice(&advisor(Os::Macos), cases);
}

#[test]
fn secrets_and_ways_out_are_never_granted() {
    let cases = "
        t file-read-data /Users/me/.ssh/id_ed25519 => no: a credential
        t file-read-metadata /Users/me/.AWS/credentials => no: a credential
        t file-read-data /Users/other/.ssh/id_ed25519 => no: a credential
        t mach-lookup com.apple.SecurityServer => no: the keychain
        t sysctl-read kern.procargs2 => no: a credential
        t network-outbound /private/tmp/com.apple.launchd.aB3/Listeners => no: signs with your keys
        t file-write-data /Users/me/.zshrc => no: --unprotect shell
        t file-write-create /Users/me/src/app/.git/hooks/pre-commit => no: --unprotect git-hooks
        t file-write-create /usr/local/bin/tool => no: leads out
        t network-outbound /private/var/run/docker.sock => no: leads out
        t network-outbound remote:*:2375 => no: leads out
        t network-outbound remote:127.0.0.1:9229 => no: debuggers
        t network-outbound remote:127.0.0.1:4226 => no: --template sccache
        t mach-lookup com.apple.coreservices.appleevents => no: leads out
        t file-read-data /Users/me/private/diary => no: the policy denies it
        t file-read-data /Users/me/.zshrc => read /Users/me/.zshrc";
    assert_advice(&advisor(Os::Macos), cases);
}

#[test]
fn only_the_proxy_names_hosts_and_only_loopback_is_reached_directly() {
    let cases = "
        proxy network-outbound remote:api.example:443 => domain api.example:443
        proxy network-outbound remote:ads.example:443 => no: deny_domains
        proxy network-outbound remote:10.0.0.5:80 => no: a private address
        t network-outbound remote:127.0.0.1:5432 => connect 5432
        t network-outbound remote:*:5432 => connect 5432
        t network-outbound remote:192.0.2.1:5432 => no: a direct connection
        t network-outbound remote:*:443 => no: a direct connection
        t network-outbound remote:127.0.0.53:53 => no: a direct connection
        t network-outbound /private/var/run/mDNSResponder => no: a direct connection
        t network-outbound /run/systemd/resolve/io.systemd.Resolve => no: a direct connection
        t network-outbound /run/nscd/socket => no: a direct connection
        t network-outbound /run/avahi-daemon/socket => no: a direct connection
        t network-bind local:*:3000 => listen 3000
        t network-bind local:127.0.0.1:0 => listen any";
    assert_advice(&advisor(Os::Macos), cases);
}

#[test]
fn a_port_that_is_open_already_is_not_proposed_again() {
    let closed = advisor(Os::Macos);
    let grants = [Need::Connect(Port::Number(5432)), Need::Listen(Port::Any)];
    let open = Advisor::new(&closed.policy_with(&grants), closed.target()).unwrap();
    let cases = "
        t network-outbound remote:*:5432 => no: only for TCP on 127.0.0.1
        t network-outbound remote:*:5433 => connect 5433
        t network-bind local:*:0 => no: --template loopback-udp";
    assert_advice(&open, cases);
}

#[test]
fn merging_stops_short_of_homes_roots_and_secrets() {
    let advisor = advisor(Os::Macos);
    let grants_for = |directory: &str| {
        let read = |number| denial(&format!("t file-read-data {directory}/f{number}"));
        let denials: Vec<_> = (0..9).map(read).collect();
        advisor
            .merge_grants(&advisor.propose(&denials).wanted)
            .len()
    };
    assert_eq!(grants_for("/Users/me/Documents/fonts"), 1);
    for directory in [
        "/Users/me",
        "/Users/other",
        "/Users/me/Documents",
        "/Users/me/Library",
        "/Users/me/.config/gh",
        "/Users/me/src",
        "/private/var",
        "/opt",
    ] {
        assert_eq!(grants_for(directory), 9, "{directory}");
    }
}

//! Settings in /etc that a program would do without, silently, if it could not read them.

use libtest_mimic::Trial;

use super::{answer, shell};
use crate::harness::trials;
use crate::support::{Answer, Scratch};

pub fn trials() -> Vec<Trial> {
    trials! {
        "launcher::linux::system_settings" with &Scratch::new(),
        the_resolver_and_ncurses_follow_them ["unshare", "getent", "tic"],
        git_and_rubygems_follow_them ["unshare", "git", "gem"],
        gnutls_follows_them ["unshare", "gnutls-cli"],
        java_follows_them ["unshare", "java"],
    }
}

fn the_resolver_and_ncurses_follow_them(scratch: &Scratch) {
    scratch.write("../etc/nsswitch.conf", "hosts: files\n");
    scratch.write("../etc/hosts", "::1 both.test\n127.0.0.1 both.test\n");
    scratch.write("../etc/host.conf", "multi on\n");
    scratch.write("../etc/gai.conf", "precedence ::ffff:0:0/96 100\n");
    scratch.write("../terminal", "decoy|a terminal,\n\tcolors#42,\n");
    scratch.write(
        "show",
        "getent --no-addrconfig ahosts both.test | grep STREAM | cut -d' ' -f1; tput -T decoy colors",
    );
    let compiled = answer(shell(scratch, "tic -o ~/etc/terminfo ~/terminal"));
    assert_eq!(compiled.status, 0, "{compiled:?}");
    let answer = show(scratch, "");
    assert_eq!(answer.stdout, "127.0.0.1\n::1\n42\n", "{answer:?}");
}

fn git_and_rubygems_follow_them(scratch: &Scratch) {
    scratch.write("../etc/gitattributes", "*.bin -diff\n");
    let sources = ":sources:\n- https://me:DECOY@gems.test/\n";
    scratch.write("../etc/gemrc", sources);
    scratch.write(
        "show",
        "git init -q; /usr/bin/git check-attr diff a.bin; gem sources | tail -1; cat /etc/gemrc",
    );
    let answer = show(scratch, "--template git --template ruby");
    assert_eq!(
        answer.stdout, "a.bin: diff: unset\nhttps://gems.test/\n",
        "{answer:?}"
    );
}

fn gnutls_follows_them(scratch: &Scratch) {
    let settings = "[overrides]\ndisabled-version = tls1.0\n";
    scratch.write("../etc/gnutls/config", settings);
    scratch.write(
        "show",
        "gnutls-cli --list --priority NORMAL | grep ^Protocols",
    );
    let answer = show(scratch, "");
    let allows = |version| answer.stdout.contains(version);
    assert!(
        allows("VERS-TLS1.2") && !allows("VERS-TLS1.0"),
        "{answer:?}"
    );
}

fn java_follows_them(scratch: &Scratch) {
    scratch.write("../etc/timezone", "Asia/Tokyo\n");
    let copied = answer(shell(scratch, "cp -a /etc/java-* /etc/alternatives ~/etc"));
    assert_eq!(copied.status, 0, "{copied:?}");
    scratch.write("Zone.java", "class Zone { public static void main(String[] a) { System.out.print(java.time.ZoneId.systemDefault()); } }");
    scratch.write("show", "java Zone.java");
    let answer = show(scratch, "--template java");
    assert_eq!(answer.stdout, "Asia/Tokyo", "{answer:?}");
}

/// Runs the script `show` in the sandbox, with `~/etc` in the place of `/etc`.
fn show(scratch: &Scratch, flags: &str) -> Answer {
    let script = format!(
        "unshare --map-root-user --mount sh -c 'mount --bind ~/etc /etc && $SBGEN run {flags} -- sh show'"
    );
    answer(shell(scratch, &script))
}

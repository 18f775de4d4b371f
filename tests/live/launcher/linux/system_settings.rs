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

/// Runs the script `show` in the sandbox, with `~/etc` in the place of `/etc`.
fn show(scratch: &Scratch, flags: &str) -> Answer {
    let script = format!(
        "unshare --map-root-user --mount sh -c 'mount --bind ~/etc /etc && $SBGEN run {flags} -- sh show'"
    );
    answer(shell(scratch, &script))
}

//! Settings in /etc that a program would do without, silently, if it could not read them.

use libtest_mimic::Trial;

use super::{answer, shell};
use crate::harness::trials;
use crate::support::Scratch;

pub fn trials() -> Vec<Trial> {
    trials! {
        "launcher::linux::system_settings" with &Scratch::new(),
        the_resolver_and_ncurses_follow_them ["unshare", "getent", "tic"],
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
    let script = "tic -o ~/etc/terminfo ~/terminal && unshare --map-root-user --mount sh -c \
        'mount --bind ~/etc /etc && $SBGEN run -- sh show'";
    let answer = answer(shell(scratch, script));
    assert_eq!(answer.stdout, "127.0.0.1\n::1\n42\n", "{answer:?}");
}

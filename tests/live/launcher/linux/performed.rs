//! With an older Landlock, the calls that the observer makes or decides work as they do outside.

use libtest_mimic::Trial;

use super::{OLDER_LANDLOCK, answer, shell, without_namespaces};
use crate::harness::trials;
use crate::support::Scratch;

const CALLS: &str = include_str!("performed.py");

pub fn trials() -> Vec<Trial> {
    trials! {
        "launcher::linux::performed" with &Scratch::new(),
        with_namespaces ["python3"],
        on_the_hosts_network ["python3"],
        without_namespaces_too ["python3", "unshare"],
        strict_mode_is_silent,
    }
}

fn check_calls(scratch: &Scratch, host: &[&str], flags: &str) {
    scratch.write("calls.py", CALLS);
    let script = format!(
        r#""$0" "$@" $SBGEN run --template python --socket "$PWD" {flags} -- python3 calls.py"#
    );
    let mut command = shell(scratch, &script);
    command.args(host).args(OLDER_LANDLOCK);
    let answer = answer(command);
    assert_eq!(
        (answer.status, &*answer.stdout),
        (0, "done\n"),
        "{answer:?}"
    );
}

fn with_namespaces(scratch: &Scratch) {
    check_calls(scratch, &[], "--listen any --connect any");
}

fn on_the_hosts_network(scratch: &Scratch) {
    check_calls(scratch, &[], "--listen any --network open");
}

fn without_namespaces_too(scratch: &Scratch) {
    check_calls(scratch, without_namespaces(), "--listen any --connect any");
}

fn strict_mode_is_silent(scratch: &Scratch) {
    for host in [&["env"][..], &OLDER_LANDLOCK] {
        let mut command = shell(scratch, r#""$0" "$@" $SBGEN run --strict -- echo ran 2>&1"#);
        command.args(host);
        assert_eq!(answer(command).stdout, "ran\n");
    }
}

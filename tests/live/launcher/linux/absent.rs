//! A deny of `file-test-existence` makes a path appear absent, and changes nothing else.

use std::os::unix::fs::symlink;

use libtest_mimic::Trial;
use sbgen::internals::sandbox::{Launch, Observe, Outcome};

use super::{EVERY_OBSERVE, launch, printed, run};
use crate::harness::trials;
use crate::support::Scratch;

pub fn trials() -> Vec<Trial> {
    trials! {
        "launcher::linux::absent" with &Scratch::new(),
        every_call_finds_nothing ["python3"],
        a_symlink_can_be_absent ["python3"],
        other_paths_answer_as_in_a_plain_run ["python3"],
        as_on_seatbelt_existence_is_not_metadata ["python3"],
    }
}

/// Prints a line for each argument: how each call on it ended.
const PROBE: &str = "import ctypes, errno, os, sys
c = ctypes.CDLL(None, use_errno=True)
buffer, HERE = ctypes.create_string_buffer(4096), -100
calls = dict(
    stat=lambda path: c.stat(path, buffer),
    statx=lambda path: c.statx(HERE, path, 0, 0, buffer),
    exists=lambda path: c.access(path, os.F_OK),
    readable=lambda path: c.faccessat(HERE, path, os.R_OK, 0x200),
    read=lambda path: c.open(path, os.O_RDONLY),
    write=lambda path: c.open(path, os.O_WRONLY),
    locate=lambda path: c.open(path, os.O_PATH),
    lstat=lambda path: c.lstat(path, buffer),
    readlink=lambda path: c.readlink(path, buffer, 4096))
for path in sys.argv[1:]:
    end = lambda call: 'ok' if call(path.encode()) >= 0 else errno.errorcode[ctypes.get_errno()]
    print(*(f'{name}={end(call)}' for name, call in calls.items()))";

const FOLLOWED: &str = "stat=ENOENT statx=ENOENT exists=ENOENT readable=ENOENT read=ENOENT \
    write=ENOENT locate=ENOENT";

fn probe(scratch: &Scratch, rules: &str, paths: &str, observe: Observe) -> Outcome {
    scratch.write("probe.py", PROBE);
    let script = format!("python3 -I probe.py {paths}");
    let launch = launch(scratch, rules, &script);
    run(Launch { observe, ..launch }).unwrap()
}

/// Whether or not the profile would let the file be read.
fn every_call_finds_nothing(scratch: &Scratch) {
    scratch.write("inside", "decoy");
    scratch.write("../outside", "decoy");
    symlink("../outside", scratch.workspace.join("link")).unwrap();
    symlink("..", scratch.workspace.join("up")).unwrap();
    let rules =
        r#"(deny file-test-existence (literal "<workspace>/inside") (literal "<home>/outside"))"#;
    let absent = format!("{FOLLOWED} lstat=ENOENT readlink=ENOENT\n").repeat(3);
    for observe in EVERY_OBSERVE {
        let outcome = probe(scratch, rules, "inside ../outside up/outside link", observe);
        let denials = outcome.evidence.denials.iter();
        let recorded = denials.filter(|denial| denial.operation.name() == "file-test-existence");
        assert_eq!(
            recorded.count(),
            if observe == Observe::Nothing { 0 } else { 2 }
        );
        let expected = format!("{absent}{FOLLOWED} lstat=ok readlink=ok\n");
        assert_eq!(printed(Ok(outcome)), expected);
    }
}

fn a_symlink_can_be_absent(scratch: &Scratch) {
    scratch.write("target", "text");
    symlink("target", scratch.workspace.join("link")).unwrap();
    let rules = r#"(deny file-test-existence (literal "<workspace>/link"))"#;
    let found = printed(Ok(probe(scratch, rules, "link target", Observe::Nothing)));
    let (link, target) = found.split_once('\n').unwrap();
    assert_eq!(link, format!("{FOLLOWED} lstat=ENOENT readlink=ENOENT"));
    assert!(!target.contains("ENOENT"), "{target}");
}

/// What the profile denies stays denied, with the same error.
fn other_paths_answer_as_in_a_plain_run(scratch: &Scratch) {
    for name in ["../secret", "../outside", "open", "vault/key", "a.env"] {
        scratch.write(name, "decoy");
    }
    let paths = "../secret open vault/key a.env missing open/below /proc/self/cwd/../secret";
    let denies = [
        r#"(deny file-read* (subpath "<workspace>/vault"))"#,
        r#"(deny file-write* (regex "[.]env$"))"#,
        r#"(deny file-read* (regex "[.]env$"))"#,
    ];
    for deny in denies {
        let plain = printed(Ok(probe(scratch, deny, paths, Observe::Nothing)));
        let secret = plain.lines().next().unwrap();
        assert!(
            secret.starts_with("stat=ok") && secret.contains(" read=E"),
            "{secret}"
        );
        let rules = format!(r#"{deny} (deny file-test-existence (literal "<home>/outside"))"#);
        assert_eq!(
            printed(Ok(probe(scratch, &rules, paths, Observe::Nothing))),
            plain
        );
    }
}

fn as_on_seatbelt_existence_is_not_metadata(scratch: &Scratch) {
    scratch.write("../secret", "decoy");
    assert_eq!(
        printed(Ok(probe(scratch, "", "../secret", Observe::AsSeatbelt))),
        "stat=EPERM statx=EPERM exists=ok readable=EPERM read=EPERM write=EPERM locate=EPERM \
         lstat=EPERM readlink=EPERM\n"
    );
}

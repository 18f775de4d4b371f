//! Root's files pass a tool's check of their owner, and nothing else does.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use libtest_mimic::Trial;
use nix::unistd::geteuid;
use sbgen::internals::sandbox::{Launch, Observe};

use super::{EVERY_OBSERVE, launch, printed, run};
use crate::harness::trials;
use crate::support::Scratch;

/// Root's on every host, and readable by all.
const PUBLIC: &str = "/etc/passwd";

const OTHERS: &str = "launcher::linux::owner_checked::only_roots_own_files_are_copied";
/// Names the directory in which root has made files for [`OTHERS`].
const PREPARED: &str = "SBGEN_TEST_OWNED_FILES";

pub fn trials() -> Vec<Trial> {
    let mut trials = trials! {
        "launcher::linux::owner_checked" with &Scratch::new(),
        the_user_owns_a_read_only_copy,
        a_denied_file_stays_closed,
    };
    let can_run = geteuid().is_root() || std::env::var_os(PREPARED).is_some();
    let others = Trial::test(OTHERS, || {
        only_roots_own_files_are_copied(&Scratch::new());
        Ok(())
    });
    // Only root can make files of other users.
    trials.push(others.with_ignored_flag(!can_run));
    trials
}

fn checked(scratch: &Scratch, rules: &str, script: &str, observe: Observe) -> Launch {
    Launch {
        owner_checked: vec![PUBLIC.into(), "/etc/absent".into(), "/etc".into()],
        observe,
        ..launch(scratch, rules, script)
    }
}

fn the_user_owns_a_read_only_copy(scratch: &Scratch) {
    let original = fs::metadata(PUBLIC).unwrap();
    let (mode, time) = (original.mode() & 0o777, original.mtime());
    let content = fs::read_to_string(PUBLIC).unwrap();
    let script = format!(
        "stat -c '%u %a %Y' {PUBLIC}; cat {PUBLIC}; cat /proc/self/fd/3 3<{PUBLIC}
        true >>{PUBLIC} || echo read-only"
    );
    let expected = format!(
        "{} {mode:o} {time}\n{content}{content}read-only\n",
        geteuid()
    );
    for observe in EVERY_OBSERVE {
        // Granted with its directory, and then by itself.
        for grant in [r#"(subpath "/etc")"#, r#"(literal "/etc/passwd")"#] {
            let mut launch = checked(scratch, "", &script, observe);
            launch.profile = launch.profile.replace(r#"(subpath "/etc")"#, grant);
            assert_eq!(printed(run(launch)), expected, "{grant}");
        }
    }
}

fn a_denied_file_stays_closed(scratch: &Scratch) {
    let script = format!("cat {PUBLIC} /proc/copy0 /proc/1/root/proc/copy0 || echo closed");
    let denies = [
        r#"(deny file-read* (literal "/etc/passwd"))"#,
        r#"(deny file-read* (subpath "/etc"))"#,
        r#"(deny file-read* (regex "/passwd$"))"#,
    ];
    for observe in EVERY_OBSERVE {
        for deny in denies {
            let launch = checked(scratch, deny, &script, observe);
            assert_eq!(printed(run(launch)), "closed\n", "{deny}");
        }
    }
}

/// Root makes the files, and runs this test again as an ordinary user.
fn only_roots_own_files_are_copied(scratch: &Scratch) {
    let files = [
        ("roots", 0, 0o644),
        ("shared", 0, 0o664),
        ("private", 0, 0o600),
        ("anothers", 4322, 0o644),
    ];
    if let Some(directory) = std::env::var_os(PREPARED) {
        let directory = Path::new(&directory);
        let rules = format!(r#"(allow file-read* (subpath "{}"))"#, directory.display());
        let script = "for file in *; do [ -O $file ] && echo $file; done; cat private";
        let launch = Launch {
            owner_checked: files.map(|(name, ..)| directory.join(name)).into(),
            cwd: directory.into(),
            ..launch(scratch, &rules, script)
        };
        return assert_eq!(printed(run(launch)), "roots\n");
    }
    for (name, owner, mode) in files {
        let file = scratch.write(name, "decoy");
        chown(&file, Some(owner), None).unwrap();
        fs::set_permissions(file, Permissions::from_mode(mode)).unwrap();
    }
    for directory in scratch.workspace.ancestors().take(3) {
        fs::set_permissions(directory, Permissions::from_mode(0o755)).unwrap();
    }
    // The link in /proc reaches this program even in a directory that is closed to the user.
    let mut again = Command::new("/proc/self/exe");
    again.args(["--exact", OTHERS]).uid(4321).gid(4321);
    again.env_clear().env(PREPARED, &scratch.workspace);
    let output = again.output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(report.contains(" 1 passed"), "{output:?}");
}

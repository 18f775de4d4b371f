//! A call that the file system refuses outside too gets the same error, and no grant is proposed for it.

use libtest_mimic::Trial;
use nix::unistd::geteuid;
use sbgen::internals::sandbox::{Launch, Observe};

use super::{answer, launch, run, shell};
use crate::harness::trials;
use crate::support::Scratch;

pub fn trials() -> Vec<Trial> {
    let unprivileged = trials! {
        "launcher::linux::permissions" with &Scratch::new(),
        roots_directory_gives_its_own_error,
        why_and_learn_propose_no_grant_on_roots_directory,
        a_denial_before_a_fallback_is_blamed,
        the_users_own_read_only_file_gets_a_grant,
    };
    let mut trials = trials! {
        "launcher::linux::permissions" with &Scratch::new(),
        a_read_only_file_system_gives_its_own_error ["unshare"],
    };
    // No mode refuses anything to root.
    let is_root = geteuid().is_root();
    trials.extend((unprivileged.into_iter()).map(|trial| trial.with_ignored_flag(is_root)));
    trials
}

fn roots_directory_gives_its_own_error(scratch: &Scratch) {
    // A deny of an absent path has the observer check every write.
    let rules = r#"(deny file-write* (literal "<workspace>/absent"))"#;
    for (observe, errors) in [
        (Observe::Nothing, ["Permission denied", "not permitted"]),
        (Observe::Denials, ["Permission denied", "not permitted"]),
        (Observe::AsSeatbelt, ["not permitted"; 2]),
    ] {
        let launch = launch(scratch, rules, "touch /usr/new absent");
        let outcome = run(Launch { observe, ..launch }).unwrap();
        let stderr = String::from_utf8_lossy(&outcome.stderr);
        let lines = Vec::from_iter(stderr.lines());
        assert!(
            lines.len() == 2 && (0..2).all(|at| lines[at].ends_with(errors[at])),
            "{observe:?}: {stderr}"
        );
        let mut denials = outcome.evidence.denials.into_iter();
        let is_recorded = denials.any(|denial| denial.target == Some("/usr/new".to_owned().into()));
        assert_eq!(is_recorded, observe != Observe::Nothing);
    }
}

fn a_read_only_file_system_gives_its_own_error(scratch: &Scratch) {
    let script = "mkdir ~/sealed && unshare --map-root-user --mount sh -c '
        mount -t tmpfs -o ro sealed ~/sealed && $SBGEN why -- touch ~/sealed/new'";
    let said = answer(shell(scratch, script)).stdout;
    assert!(
        said.starts_with("not-sandbox") && said.contains("Read-only file system"),
        "{said}"
    );
}

fn why_and_learn_propose_no_grant_on_roots_directory(scratch: &Scratch) {
    let said = answer(shell(scratch, "$SBGEN why -- mkdir /usr/share/new")).stdout;
    assert!(
        said.starts_with("not-sandbox") && said.contains("No grant would help"),
        "{said}"
    );
    let learned = answer(shell(scratch, "$SBGEN learn -- mkdir /usr/share/new"));
    learned.assert_error(1, &["outside the sandbox too"]);
}

fn a_denial_before_a_fallback_is_blamed(scratch: &Scratch) {
    scratch.write("../data/old", "");
    let script = "$SBGEN why -- sh -c 'touch ~/data/new 2>/dev/null || touch /usr/share/new'";
    let said = answer(shell(scratch, script)).stdout;
    assert!(
        said.starts_with("sandbox") && said.contains("--write"),
        "{said}"
    );
}

/// As in `git clone` of a local repository, whose objects have no write permission.
fn the_users_own_read_only_file_gets_a_grant(scratch: &Scratch) {
    scratch.write("../data/object", "");
    let script = "chmod 444 ~/data/object; $SBGEN why --read ~/data -- ln ~/data/object";
    let said = answer(shell(scratch, script)).stdout;
    assert!(
        said.starts_with("sandbox") && said.contains("--write"),
        "{said}"
    );
}

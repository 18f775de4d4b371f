//! A deny that only the observer enforces holds however a call names the file.

use libtest_mimic::Trial;
use sbgen::internals::sandbox::Launch;

use super::{EVERY_OBSERVE, launch, printed, run};
use crate::harness::trials;
use crate::support::Scratch;

/// A pattern cannot be a mount.
const RULES: &str = r#"(deny file-read-data file-write* (regex #"/closed/[a-z]+\.key$"))"#;

const SPELLINGS: &str = include_str!("spellings.py");

pub fn trials() -> Vec<Trial> {
    trials! {
        "launcher::linux::spellings":
        every_path_to_a_file_gets_its_answer ["python3"],
        each_process_has_its_own_directory ["python3"],
    }
}

fn check(function: &str) {
    for observe in EVERY_OBSERVE {
        let scratch = Scratch::new();
        scratch.write("spellings.py", SPELLINGS);
        scratch.write("open/old.key", "text");
        scratch.write("closed/old.key", "decoy");
        let script = format!("python3 spellings.py {function} 2>&1");
        let outcome = run(Launch {
            observe,
            ..launch(&scratch, RULES, &script)
        });
        assert_eq!(printed(outcome), "done\n", "{observe:?}");
    }
}

fn every_path_to_a_file_gets_its_answer() {
    check("paths");
}

fn each_process_has_its_own_directory() {
    check("processes");
}

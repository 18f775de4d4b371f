//! `--help`, completions and the manual page.

use sbgen::internals::policy::catalogue::CATALOGUE;

use crate::support::Scratch;

const VERBS: [&str; 19] = [
    "allow",
    "ask",
    "history",
    "init",
    "trust",
    "render",
    "templates",
    "measure",
    "denials",
    "check",
    "run",
    "learn",
    "lint",
    "diff",
    "why",
    "import",
    "doctor",
    "completions",
    "man",
];

#[test]
fn each_verb_has_an_example_and_a_section_in_the_manual() {
    let scratch = Scratch::new();
    let manual = scratch.sbgen(&["man"]).stdout;
    let overview = scratch.sbgen(&["--help"]).stdout;
    for verb in VERBS {
        assert!(overview.contains(&format!("\n  {verb} ")), "{overview}");
        let help = scratch.sbgen(&[verb, "--help"]).stdout;
        let (_, examples) = help.split_once("Example").unwrap_or_default();
        assert!(examples.contains(&format!("sbgen {verb}")), "{help}");
        assert!(
            manual.contains(&format!("SBGEN {}", verb.to_uppercase())),
            "{verb}"
        );
    }
}

#[test]
fn help_names_every_protected_group() {
    let help = Scratch::new().sbgen(&["run", "--help"]).stdout;
    let (_, unprotect) = help.split_once("--unprotect").unwrap();
    for group in &CATALOGUE.groups {
        assert!(unprotect.contains(&group.name), "{}", group.name);
    }
}

#[test]
fn each_shell_gets_a_script_that_knows_the_flags() {
    for shell in ["bash", "zsh", "fish"] {
        let answer = Scratch::new().sbgen(&["completions", shell]);
        assert_eq!(answer.status, 0);
        assert!(answer.stdout.contains("log-denials"), "{shell}");
    }
}

#[test]
fn the_help_of_ask_lists_only_the_flags_that_it_takes() {
    let help = Scratch::new().sbgen(&["ask", "--help"]).stdout;
    assert!(
        help.contains("--domain") && !help.contains("--deny"),
        "{help}"
    );
}

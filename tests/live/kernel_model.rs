//! The evaluator and the renderer against a Mac's kernel.
//!
//! Elsewhere only the replay's own machinery is tested, so that a Mac's first run is about macOS.

mod attempt;
mod case;

use std::fs;
use std::process::Command;

use libtest_mimic::Trial;
use sbgen::Os;
use sbgen::internals::sbpl::Verdict;

use self::attempt::Stage;
use self::case::Case;
use crate::harness;
use crate::support::{Answer, Scratch};

pub fn trials() -> Vec<Trial> {
    attempt::make_if_asked();
    vec![
        on_a_mac(
            "every_template_compiles_and_starts_programs",
            templates_start_programs,
        ),
        on_a_mac("the_evaluator_agrees_with_the_kernel", evaluator_agrees),
        harness::trial(
            "kernel_model::each_attempt_succeeds_unconfined",
            &[],
            attempts_can_succeed,
        ),
        harness::trial(
            "kernel_model::moving_a_case_keeps_its_verdict",
            &[],
            moving_keeps_verdicts,
        ),
    ]
}

fn on_a_mac(name: &str, test: fn()) -> Trial {
    let elsewhere = Os::HOST != Os::Macos;
    let reason = if elsewhere { " (needs macOS)" } else { "" };
    harness::trial(&format!("kernel_model::{name}{reason}"), &[], test).with_ignored_flag(elsewhere)
}

fn templates_start_programs() {
    let scratch = Scratch::new();
    let mut failures = Vec::new();
    for file in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/profiles")).unwrap() {
        let file = file.unwrap().file_name().into_string().unwrap();
        let Some(template) = file.strip_suffix(".toml") else {
            continue;
        };
        let render = ["render", "--template", template, "-o", "profile.sb"];
        let rendered = Answer::of(&mut harness::sbgen(&scratch, &render));
        assert_eq!(rendered.status, 0, "{rendered:?}");
        let ran = Command::new("/usr/bin/sandbox-exec")
            .args(["-f", "profile.sb", "/bin/sh", "-c", "/bin/echo started"])
            .current_dir(&scratch.workspace)
            .output()
            .unwrap();
        if ran.stdout != b"started\n" {
            failures.push(format!("{template}: {ran:?}"));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[allow(
    clippy::print_stdout,
    reason = "the answers are for whoever runs this on a Mac"
)]
fn evaluator_agrees() {
    let mut disagreements = Vec::new();
    for stage in stages() {
        let (case, kernel) = (&stage.case, stage.attempt_confined());
        let evaluator = case.evaluate();
        let Case { name, source, .. } = case;
        if case.verdict == "unknown" {
            println!("{name}: the kernel answers {kernel:?}; move the case to verdicts.jsonl");
        } else if kernel != Ok(evaluator) {
            disagreements.push(format!(
                "{name}: evaluator {evaluator}, kernel {kernel:?} ({source})"
            ));
        }
    }
    assert!(disagreements.is_empty(), "{}", disagreements.join("\n"));
}

/// Otherwise a refusal would say nothing about the profile.
fn attempts_can_succeed() {
    for stage in stages() {
        assert_eq!(
            stage.attempt_unconfined(),
            Ok(Verdict::Allow),
            "{}",
            stage.case.name
        );
    }
}

fn moving_keeps_verdicts() {
    for case in Case::all() {
        let moved = case.clone().below("/private/tmp/stage");
        assert_eq!(moved.evaluate().to_string(), case.verdict, "{moved:?}");
    }
}

/// The cases about files, Unix sockets and loopback addresses.
fn stages() -> Vec<Stage> {
    let stages: Vec<_> = Case::all().filter_map(Stage::set).collect();
    assert!(stages.len() > Case::all().count() / 2);
    stages
}

use std::collections::BTreeSet;

use proptest::prelude::*;

use super::*;

/// Verdict, signature, words of the answer, and error text.
fn samples() -> impl Iterator<Item = [&'static str; 4]> {
    let lines = include_str!("samples.txt").lines();
    let lines = lines.filter(|line| !line.is_empty() && !line.starts_with('#'));
    lines.map(|line| {
        line.splitn(4, " | ")
            .collect::<Vec<_>>()
            .try_into()
            .expect(line)
    })
}

#[test]
fn each_sample_gets_its_answer_plain_or_as_a_terminal_shows_it() {
    let mut wrong = Vec::new();
    for [verdict, signature, words, text] in samples() {
        let coloured = format!(
            "\r\n\x1b[1;31m{}\x1b[0m\r\n",
            text.replace("\\n", "\x1b[0m\r\n")
        );
        for text in [text.replace("\\n", "\n"), coloured] {
            let answer = causes(&text)
                .into_iter()
                .next()
                .unwrap_or_else(unrecognised);
            let said = format!(
                "{} {} {}",
                answer.cause,
                answer.fix,
                answer.claude_code.as_deref().unwrap_or_default()
            );
            let kind = (
                answer.verdict.to_string(),
                answer.signature.as_deref().unwrap_or("-"),
            );
            if kind != (verdict.to_owned(), signature) || !said.contains(words) {
                wrong.push(format!("{text:?}\n  {kind:?} {said}"));
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn a_known_error_whose_fix_offers_a_template_names_it() {
    for [.., text] in samples() {
        let Some(known) = known_error(&text.replace("\\n", "\n")) else {
            continue;
        };
        let offered = known
            .fix
            .split_once("--template ")
            .and_then(|(_, rest)| rest.split(['`', ' ']).next());
        assert_eq!(known.template.as_deref(), offered, "{text}");
    }
}

#[test]
fn each_signature_has_a_sample() {
    let sampled: BTreeSet<_> = samples().map(|[_, signature, ..]| signature).collect();
    let missing: Vec<_> = signature::names()
        .filter(|name| !sampled.contains(name))
        .collect();
    assert_eq!(missing, [] as [&str; 0]);
}

#[test]
fn no_answer_about_a_protected_path_offers_a_grant() {
    for [.., text] in samples().filter(|[verdict, ..]| *verdict == "protected") {
        let fix = causes(&text.replace("\\n", "\n")).remove(0).fix;
        assert!(
            ["--read", "--write", "--unprotect"]
                .iter()
                .all(|flag| !fix.contains(flag)),
            "{fix}"
        );
    }
}

proptest! {
    #[test]
    fn any_refusal_gets_an_answer(before in "[ -~é‘’\n]{0,30}", after in "[ -~é‘’\n]{0,30}") {
        let text = format!("{before} Operation not permitted {after}");
        prop_assert!(!causes(&text).is_empty());
    }
}

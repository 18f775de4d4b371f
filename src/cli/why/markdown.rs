//! A report that whoever holds the settings can act on without asking a question back.

use std::sync::LazyLock;
use std::time::Duration;

use regex::Regex;

use super::NOT_MEASURED;
use super::terminal::denial_table;
use crate::diagnose::{self, Basis, Diagnosis, Observed, PolicyStamp, WhyReport, why_text};
use crate::text::{markdown, printable};

/// Issue trackers refuse long texts; of more lines than this, the end is kept.
const MAX_LINES: usize = 200;
const MAX_DENIALS: usize = 50;
const FILL_IN: &str = "_Fill in:";

static BACKTICKS: LazyLock<Regex> = LazyLock::new(|| Regex::new("`+").expect("a valid regex"));

pub fn text(report: &WhyReport) -> String {
    let diagnosis = &report.diagnosis;
    let mut sections = vec![
        format!("# Sandbox report: {}\n", diagnosis.verdict),
        format!(
            "Verdict: {}.\n\n{}\n",
            diagnosis.verdict.meaning(),
            prose(&diagnosis.cause)
        ),
    ];
    sections.extend(match &report.basis {
        Basis::TextMatch { error, also } => of_text(diagnosis, error, also),
        Basis::Measurement(observed) => of_run(diagnosis, observed),
    });
    sections.push(section(
        "Impact",
        &format!("{FILL_IN} what this blocks, and how often._\n"),
    ));
    sections.push(section(
        "Workarounds tried",
        &format!("{FILL_IN} each one, and what came of it._\n"),
    ));
    sections.join("\n")
}

fn of_text(diagnosis: &Diagnosis, error: &str, also: &[Diagnosis]) -> Vec<String> {
    let also: String = also
        .iter()
        .map(|other| item(&format!("Also ({})", other.verdict), &other.cause))
        .collect();
    vec![
        section(
            "Command",
            &format!("{FILL_IN} the exact command, and its working directory._\n"),
        ),
        section("Error", &verbatim("text", error)),
        section(
            "Environment",
            &format!(
                "{FILL_IN} `TMPDIR`, whether the command was sandboxed, and the settings in force._\n"
            ),
        ),
        section(
            "Checks made",
            &format!("None: this is {NOT_MEASURED}.\n\n{also}"),
        ),
        section("Fix", &fix(diagnosis)),
    ]
}

fn of_run(diagnosis: &Diagnosis, observed: &Observed) -> Vec<String> {
    let streams = [
        ("Standard error", &observed.stderr),
        ("Standard output", &observed.stdout),
    ];
    let streams = streams.iter().filter(|(_, text)| !text.is_empty());
    let streams: Vec<_> = streams
        .map(|(name, text)| format!("{name}:\n\n{}", verbatim("text", text)))
        .collect();
    let error = if streams.is_empty() {
        "It printed nothing.\n".to_owned()
    } else {
        streams.join("\n")
    };

    let mut checks = diagnose::table(&observed.checks).to_markdown();
    checks.extend(
        denial_table(observed, MAX_DENIALS).map(|table| format!("\n{}", table.to_markdown())),
    );
    let policies = observed.remedies.iter().map(|remedy| {
        format!(
            "\nAs a policy file:\n\n{}",
            verbatim("toml", &remedy.policy)
        )
    });
    vec![
        section("Command", &verbatim("sh", &observed.command)),
        section("Error", &error),
        section("Environment", &environment(observed)),
        section("Checks made", &checks),
        section("Fix", &(fix(diagnosis) + &policies.collect::<String>())),
    ]
}

fn environment(observed: &Observed) -> String {
    let never = "none, for the command never started";
    let sandboxed = match observed.sandboxed {
        Some(true) => format!("yes, by {}; a canary was refused", observed.backend),
        Some(false) => "no; a canary was not refused".to_owned(),
        None => "not shown".to_owned(),
    };
    [
        item(
            "Working directory",
            observed.cwd.as_deref().unwrap_or(never),
        ),
        item("TMPDIR", observed.tmpdir.as_deref().unwrap_or(never)),
        item("Sandboxed", &sandboxed),
        policy(&observed.policy),
        item("sbgen", env!("CARGO_PKG_VERSION")),
    ]
    .concat()
}

fn policy(stamp: &PolicyStamp) -> String {
    let mut text = item("Policy hash", &format!("sha256 {}", stamp.sha256));
    if !stamp.templates.is_empty() {
        text += &item("Templates", &stamp.templates.join(", "));
    }
    for file in &stamp.files {
        let age = file
            .age_seconds
            .map(|age| humantime::format_duration(Duration::from_secs(age)));
        let age = age.map_or("unknown".to_owned(), |age| age.to_string());
        text += &item(
            "Policy age",
            &format!("{age} since {} was changed", file.path),
        );
    }
    if stamp.files.is_empty() {
        text += &item("Policy age", "new; it was made from flags for this run");
    }
    text
}

fn fix(diagnosis: &Diagnosis) -> String {
    let mut text = prose(&diagnosis.fix) + "\n";
    text.extend(
        diagnosis
            .claude_code
            .iter()
            .map(|fix| format!("\nIn Claude Code: {}\n", prose(fix))),
    );
    text.extend(
        diagnosis
            .source
            .iter()
            .map(|source| format!("\nReported at <{source}>\n")),
    );
    text
}

fn section(title: &str, body: &str) -> String {
    format!("## {title}\n\n{}\n", body.trim_end())
}

fn item(name: &str, value: &str) -> String {
    format!("- {name}: {}\n", prose(value))
}

/// A sentence whose only markup is its code spans. As in Markdown, a run of backticks opens one if
/// an equally long run follows. Whatever is outside a span is escaped.
fn prose(text: &str) -> String {
    let text = printable(text);
    let mut runs = BACKTICKS.find_iter(&text).collect::<Vec<_>>().into_iter();
    let (mut quoted, mut done) = (String::new(), 0);
    while let Some(open) = runs.next() {
        let mut later = runs.as_slice().iter();
        if let Some(close) = later
            .position(|run| run.len() == open.len())
            .and_then(|n| runs.nth(n))
        {
            quoted += &markdown(&text[done..open.start()]);
            quoted += &text[open.start()..close.end()];
            done = close.end();
        }
    }
    quoted + &markdown(&text[done..])
}

/// `text` in a fence that nothing in it can close.
fn verbatim(language: &str, text: &str) -> String {
    let text = why_text::plain(text);
    let lines: Vec<_> = text.trim_end().lines().collect();
    let skipped = lines.len().saturating_sub(MAX_LINES);
    let longest_run = text
        .split(|c| c != '`')
        .map(str::len)
        .max()
        .unwrap_or_default();
    let fence = "`".repeat(longest_run.max(2) + 1);
    let note = if skipped > 0 {
        format!("The first {skipped} lines are left out.\n\n")
    } else {
        String::new()
    };
    format!(
        "{note}{fence}{language}\n{}\n{fence}\n",
        lines[skipped..].join("\n")
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::text::code_span;

    #[test]
    fn a_backtick_in_a_fix_stays_in_its_span() {
        let fix = format!("Add {}, for a_b` <i>.", code_span("--read 'a`b_*'"));
        assert_eq!(prose(&fix), r"Add `` --read 'a`b_*' ``, for a\_b\` \<i\>.");
    }
}

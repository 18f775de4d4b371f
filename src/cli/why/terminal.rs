//! The answer for someone at a terminal: the verdict first, then the evidence.

use super::NOT_MEASURED;
use crate::cli::output::{self, Format};
use crate::diagnose::{self, Basis, Observed, WhyReport, why_text};
use crate::text::{Table, printable};

/// How many lines of the command's output, denials or further causes are shown.
const SHOWN: usize = 12;

pub fn text(report: &WhyReport) -> String {
    let diagnosis = &report.diagnosis;
    let mut text = format!("{}: {}\n\n", diagnosis.verdict, diagnosis.verdict.meaning());
    text += &field("Cause", &diagnosis.cause);
    text += &field("Fix", &diagnosis.fix);
    text.extend(
        diagnosis
            .claude_code
            .iter()
            .map(|fix| field("In Claude Code", fix)),
    );
    text.extend(
        diagnosis
            .source
            .iter()
            .map(|source| field("Reported at", source)),
    );
    match &report.basis {
        Basis::TextMatch { also, .. } => {
            text.extend(also.iter().take(SHOWN).map(|other| {
                field(
                    "Also",
                    &format!("({}) {} {}", other.verdict, other.cause, other.fix),
                )
            }));
            text + &field("Basis", NOT_MEASURED)
        }
        Basis::Measurement(observed) => text + &evidence(observed),
    }
}

fn field(name: &str, value: &str) -> String {
    format!("{name}: {}\n", printable(value))
}

fn evidence(observed: &Observed) -> String {
    let mut text = String::new();
    if let Some(remedy) = observed
        .remedies
        .last()
        .filter(|remedy| remedy.flags.is_none())
    {
        text += &indented("Policy lines", remedy.policy.lines());
    }
    text += &format!(
        "\n{}",
        output::table_text(&diagnose::table(&observed.checks), Format::Table)
    );
    let denials = denial_table(observed, SHOWN);
    text.extend(denials.map(|table| format!("\n{}", output::table_text(&table, Format::Table))));

    let said = why_text::plain(if observed.stderr.trim().is_empty() {
        &observed.stdout
    } else {
        &observed.stderr
    });
    let lines: Vec<_> = said.trim_end().lines().collect();
    if !lines.is_empty() {
        text += &indented(
            "The end of its output",
            lines[lines.len().saturating_sub(SHOWN)..].iter().copied(),
        );
    }
    text
}

/// The first `limit` denials that are not noise, if there are any.
pub fn denial_table(observed: &Observed, limit: usize) -> Option<Table> {
    let denials: Vec<_> = observed
        .denials
        .iter()
        .filter(|denied| denied.group.noise.is_none())
        .collect();
    let mut table = Table::new(["Denied", "Process", "Decided by"]);
    for denied in denials.iter().take(limit) {
        let processes: Vec<_> = denied.group.processes.iter().map(String::as_str).collect();
        table.row([
            denied.group.to_string(),
            processes.join(", "),
            denied.rule.clone(),
        ]);
    }
    if denials.len() > limit {
        table.row([
            format!(
                "and {} more, which --format json lists",
                denials.len() - limit
            ),
            String::new(),
            String::new(),
        ]);
    }
    (!denials.is_empty()).then_some(table)
}

fn indented<'a>(title: &str, lines: impl Iterator<Item = &'a str>) -> String {
    let lines: String = lines
        .map(|line| format!("  {line}").trim_end().to_owned() + "\n")
        .collect();
    format!("\n{title}:\n{lines}")
}

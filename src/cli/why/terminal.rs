//! The answer for someone at a terminal: the verdict first, then the evidence.

use super::NOT_MEASURED;
use crate::diagnose::{self, Basis, Observed, WhyReport, why_text};
use crate::text::{Block, Table, printable};

/// How many lines of the command's output, denials or further causes are shown.
const SHOWN: usize = 12;

pub fn blocks(report: &WhyReport) -> Vec<Block> {
    let diagnosis = &report.diagnosis;
    let field = |name: &str, value: &str| format!("{name}: {}\n", printable(value));
    let mut fields = field("Cause", &diagnosis.cause) + &field("Fix", &diagnosis.fix);
    fields.extend((diagnosis.claude_code.iter()).map(|fix| field("In Claude Code", fix)));
    fields.extend((diagnosis.source.iter()).map(|source| field("Reported at", source)));
    if let Basis::TextMatch { also, .. } = &report.basis {
        for other in also.iter().take(SHOWN) {
            let cause = format!("({}) {} {}", other.verdict, other.cause, other.fix);
            fields += &field("Also", &cause);
        }
        fields += &field("Basis", NOT_MEASURED);
    }
    let verdict = format!("{}: {}", diagnosis.verdict, diagnosis.verdict.meaning());
    let mut blocks = vec![Block::Text(verdict), Block::Formatted(fields)];
    if let Basis::Measurement(observed) = &report.basis {
        blocks.extend(evidence(observed));
    }
    blocks
}

fn evidence(observed: &Observed) -> Vec<Block> {
    let last = observed.remedies.last();
    let without_flags = last.filter(|remedy| remedy.flags.is_none());
    let mut blocks =
        Vec::from_iter(without_flags.map(|one| indented("Policy lines", one.policy.lines())));
    blocks.push(Block::Table(diagnose::table(&observed.checks)));
    blocks.extend(denial_table(observed, SHOWN).map(Block::Table));

    let output = why_text::plain(match observed.stderr.trim() {
        "" => &observed.stdout,
        _ => &observed.stderr,
    });
    let lines: Vec<_> = output.trim_end().lines().collect();
    let end = lines[lines.len().saturating_sub(SHOWN)..].iter().copied();
    blocks.extend((!lines.is_empty()).then(|| indented("The end of its output", end)));
    blocks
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

fn indented<'a>(title: &str, lines: impl Iterator<Item = &'a str>) -> Block {
    let lines: String = lines
        .map(|line| format!("  {line}").trim_end().to_owned() + "\n")
        .collect();
    Block::Formatted(format!("{title}:\n{lines}"))
}

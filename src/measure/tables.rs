//! A report as text and tables, for a terminal or for Markdown.

use std::collections::{BTreeSet, HashSet};

use serde::Serialize;

use super::drift::Change;
use super::minimize::{EntryResult, Minimization, Verdict};
use super::report::{Grant, Report, Status, Tool};
use crate::denial::Group;
use crate::text::Table;

/// A piece of a page. Pieces are set apart by an empty line.
pub enum Block {
    Text(String),
    Table(Table),
}

/// How much a row says.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    /// Where its grants come from, and its first denials.
    Brief,
    /// Each granted path, and more denials.
    Full,
}

/// The host, a row for each tool, and the guards.
pub fn results(report: &Report, detail: Detail) -> Vec<Block> {
    let mut blocks = vec![Block::Text(format!("Measured on {}.", report.host))];
    blocks.extend(
        report
            .warnings
            .iter()
            .map(|warning| Block::Text(format!("Warning: {warning}"))),
    );
    blocks.push(Block::Table(tools(&report.tools, detail)));
    blocks.extend(footnotes(&report.tools).into_iter().map(Block::Text));
    let mut guards = Table::new(["Guard", "Result"]);
    for guard in &report.guards {
        let result = guard
            .detail
            .as_ref()
            .map_or("held".to_owned(), |why| format!("NOT HELD: {why}"));
        guards.row([&guard.name, &result]);
    }
    blocks.push(Block::Table(guards));
    blocks
}

fn tools(tools: &[Tool], detail: Detail) -> Table {
    let mut table = Table::new(["Tool", "Version", "Status", "Time", "Grants", "Denials"]);
    let mut shown = HashSet::new();
    for tool in tools {
        let grants = match detail {
            Detail::Brief => origins(&tool.grants),
            Detail::Full => paths(&tool.grants, &mut shown),
        };
        table.tall_row([
            vec![tool.name.clone()],
            Vec::from_iter(tool.version.clone()),
            vec![tool.status.to_string()],
            Vec::from_iter(tool.seconds.map(|seconds| format!("{seconds:.2}s"))),
            grants,
            denials(tool, detail),
        ]);
    }
    table
}

/// Why each tool that did not pass did not, and why denials may be missing.
fn footnotes(tools: &[Tool]) -> Vec<String> {
    let (mut notes, mut absent) = (Vec::new(), Vec::new());
    for tool in tools {
        match (tool.status, tool.detail.as_deref()) {
            (_, None) => {}
            (Status::Skip, Some(why)) => absent.push(why),
            (status, Some(why)) => notes.push(format!("{} ({status}): {why}", tool.name)),
        }
    }
    if !absent.is_empty() {
        notes.push(format!("Skipped: {}.", absent.join("; ")));
    }
    let gaps = BTreeSet::from_iter(tools.iter().filter_map(|tool| tool.denials_gap.as_ref()));
    notes.extend(
        gaps.iter()
            .map(|gap| format!("Denials are incomplete: {gap}")),
    );
    notes
}

/// The baseline, templates and policy files, by name.
fn origins(grants: &[Grant]) -> Vec<String> {
    let names = grants
        .iter()
        .map(|grant| grant.origin.trim_start_matches("template "));
    let mut names = Vec::from_iter(names.filter(|name| !name.starts_with("install of ")));
    names.dedup();
    vec![names.join(", ")]
}

/// A line for each origin. `shown` holds the lines of earlier rows, which are not spelled out again.
fn paths(grants: &[Grant], shown: &mut HashSet<String>) -> Vec<String> {
    let mut lines = Vec::new();
    for grants in grants.chunk_by(|a, b| a.origin == b.origin) {
        let list = |access| {
            let given = grants.iter().filter(|grant| grant.access == access);
            let paths = Vec::from_iter(given.map(|grant| grant.path.as_str()));
            (!paths.is_empty()).then(|| format!("{access} {}", paths.join(" ")))
        };
        let lists = Vec::from_iter(["read", "write"].into_iter().filter_map(list));
        let origin = &grants[0].origin;
        let line = format!("{origin}: {}", lists.join("; "));
        lines.push(match origin.as_str() {
            "baseline" => origin.clone(),
            _ if shown.insert(line.clone()) => line,
            _ => format!("{origin}, as above"),
        });
    }
    lines
}

fn denials(tool: &Tool, detail: Detail) -> Vec<String> {
    let limit = match (detail, tool.status) {
        (Detail::Brief, Status::Pass) => 3,
        _ => 12,
    };
    let (noise, others): (Vec<&Group>, Vec<&Group>) =
        tool.denials.iter().partition(|group| group.noise.is_some());
    let mut lines = Vec::from_iter(others.iter().take(limit).map(ToString::to_string));
    if others.len() > limit {
        lines.push(format!("{} more (see --format json)", others.len() - limit));
    }
    if !noise.is_empty() {
        lines.push(format!("{} known to be harmless", noise.len()));
    }
    match (&tool.denials_gap, tool.status) {
        (Some(_), _) => lines.push("incomplete: see below".to_owned()),
        (None, Status::Skip) => {}
        (None, _) => lines.extend(lines.is_empty().then(|| "none".to_owned())),
    }
    lines
}

/// Who needs each entry, the witnesses, and the ancestor experiment.
pub fn minimization(found: &Minimization) -> Vec<Block> {
    let mut matrix = Table::new([
        "Baseline entry",
        "Verdict",
        "Tools",
        "Without it",
        "Would do",
    ]);
    for entry in &found.entries {
        let witness = entry
            .witness
            .iter()
            .map(|witness| format!("{}: {}", witness.tool, witness.error));
        let cells = [
            entry.path.clone(),
            entry
                .covered_by
                .as_ref()
                .map_or(word(&entry.verdict), |other| format!("covered by {other}")),
            users(entry, found.ancestors.len()),
        ];
        matrix.tall_row(
            cells
                .map(|cell| vec![cell])
                .into_iter()
                .chain([witness.collect(), entry.narrower.clone()]),
        );
    }
    let mut ancestors = Table::new([
        "Tool",
        "Needs of ancestors",
        "Asks to list them",
        "With less",
    ]);
    for need in &found.ancestors {
        let asks = need
            .asks_to_list
            .map_or("unknown", |asks| if asks { "yes" } else { "no" });
        ancestors.row([
            &need.tool,
            &need.least,
            asks,
            need.error.as_deref().unwrap_or_default(),
        ]);
    }
    let flaky = |tool| {
        Block::Text(format!(
            "{tool} did not give the same answer twice, so its needs are uncertain."
        ))
    };
    [Block::Table(matrix), Block::Table(ancestors)]
        .into_iter()
        .chain(found.flaky.iter().map(flaky))
        .collect()
}

fn users(entry: &EntryResult, tested: usize) -> String {
    match entry.verdict {
        Verdict::Needed if entry.tools.len() == tested && tested > 1 => "all".to_owned(),
        Verdict::Untested => format!("listed for {}", entry.tools.join(", ")),
        _ => entry.tools.join(", "),
    }
}

/// What `--against` found.
pub fn changes(changes: &[Change]) -> Block {
    if changes.is_empty() {
        return Block::Text("Nothing changed since the earlier report.".to_owned());
    }
    let mut table = Table::new(["Changed", "What", "Before", "Now", "Note"]);
    for change in changes {
        let [old, new] = [&change.old, &change.new].map(|text| text.as_deref().unwrap_or("-"));
        table.row([
            change.subject.as_str(),
            &word(&change.kind),
            old,
            new,
            if change.regression { "REGRESSION" } else { "" },
        ]);
    }
    Block::Table(table)
}

/// A variant's name as the JSON spells it.
fn word(variant: &impl Serialize) -> String {
    std::fmt::from_fn(|f| variant.serialize(f)).to_string()
}

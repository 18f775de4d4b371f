//! A report as text and tables, for a terminal or for Markdown.

use std::collections::BTreeSet;

use serde::Serialize;

use super::Home;
use super::drift::Drift;
use super::minimize::{EntryResult, EntryVerdict, Minimization};
use super::report::{MeasureReport, ProbeStatus, Tool};
use crate::denial::Group;
use crate::policy::builtin::Template;
use crate::policy::default_path;
use crate::text::{Block, Table};

/// How many denials a row lists before it counts the rest.
const DENIALS_OF_A_PASS: usize = 3;
const DENIALS_OF_A_FAILURE: usize = 12;

/// The host, a row for each tool, and the guards.
pub fn results(report: &MeasureReport) -> Vec<Block> {
    let mut blocks = vec![Block::Text(format!("Measured on {}.", report.host))];
    blocks.extend(
        report
            .warnings
            .iter()
            .map(|warning| Block::Text(format!("Warning: {warning}"))),
    );
    blocks.push(Block::Table(tools(&report.tools)));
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

fn tools(tools: &[Tool]) -> Table {
    let homes = BTreeSet::from_iter(
        tools
            .iter()
            .flat_map(|tool| &tool.homes)
            .map(|one| one.home),
    );
    let homes = if homes.is_empty() {
        [Home::Empty].into()
    } else {
        homes
    };
    let titles = homes.iter().map(|home| match home {
        Home::Empty => "Empty home",
        Home::LivedIn => "Lived-in home",
        Home::Own => "Your setup",
    });
    let titles = ["Tool", "Version"].into_iter().chain(titles);
    let mut table = Table::new(titles.chain(["Time", "Templates", "Denials"]));
    for tool in tools {
        let status = |home: &Home| match tool.homes.iter().find(|one| one.home == *home) {
            Some(result) => vec![result.status.to_string()],
            None => {
                Vec::from_iter((tool.status == ProbeStatus::Skip).then(|| tool.status.to_string()))
            }
        };
        let seconds: f64 = tool.homes.iter().map(|one| one.seconds).sum();
        let name = [
            vec![tool.name.clone()],
            Vec::from_iter(tool.version.clone()),
        ];
        table.tall_row(name.into_iter().chain(homes.iter().map(status)).chain([
            Vec::from_iter(tool.seconds.map(|_| format!("{seconds:.1}s"))),
            vec![outermost(&tool.templates).join(", ")],
            denials(tool),
        ]));
    }
    table
}

/// Those of `templates` that none of the others extends.
fn outermost(templates: &[String]) -> Vec<&str> {
    let known = templates
        .iter()
        .filter_map(|name| Template::named(name).ok());
    let extended = Vec::from_iter(known.flat_map(|template| template.document().extends));
    let own = templates.iter().filter(|name| !extended.contains(name));
    own.map(String::as_str).collect()
}

/// Why each tool that did not pass did not, and why denials may be missing.
fn footnotes(tools: &[Tool]) -> Vec<String> {
    let (mut notes, mut absent) = (Vec::new(), Vec::new());
    for tool in tools {
        absent.extend(
            tool.detail
                .as_deref()
                .filter(|_| tool.status == ProbeStatus::Skip),
        );
        for result in &tool.homes {
            let (name, status, home) = (&tool.name, result.status, result.home);
            notes.extend(
                result
                    .detail
                    .iter()
                    .map(|why| format!("{name} ({status}, {home} home): {why}")),
            );
        }
        notes.extend(tool.fix.iter().map(|fix| format!("{}: {fix}", tool.name)));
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

fn denials(tool: &Tool) -> Vec<String> {
    let limit = match tool.status {
        ProbeStatus::Pass => DENIALS_OF_A_PASS,
        _ => DENIALS_OF_A_FAILURE,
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
        (None, ProbeStatus::Skip) => {}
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
        "Without it, or why it stays",
        "Would do",
    ]);
    for entry in &found.entries {
        let witness = entry
            .witness
            .iter()
            .map(|witness| format!("{}: {}", witness.tool, witness.error));
        let covered = entry
            .covered_by
            .as_ref()
            .map(|other| format!("covered by {other}"));
        matrix.tall_row([
            vec![entry.path.clone()],
            vec![covered.unwrap_or(word(&entry.verdict))],
            vec![users(entry, found.ancestors.len())],
            witness.chain(entry.kept.clone()).collect(),
            entry.narrower.clone(),
        ]);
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
    [matrix, templates(&found.templates), ancestors]
        .map(Block::Table)
        .into_iter()
        .chain(found.flaky.iter().map(flaky))
        .collect()
}

/// A row for each template's entries that share a witness, or a reason to stay.
fn templates(entries: &[EntryResult]) -> Table {
    let mut table = Table::new(["Template", "Entries", "Witness, or why they stay"]);
    let reason = |entry: &EntryResult| match (&entry.witness, &entry.kept) {
        (Some(witness), _) => format!("needed by {}", witness.tool),
        (None, Some(kept)) => format!("no witness: {kept}"),
        (None, None) => format!("no witness ({})", word(&entry.verdict)),
    };
    for of_template in entries.chunk_by(|a, b| a.template == b.template) {
        let mut sorted = Vec::from_iter(of_template);
        sorted.sort_by_key(|entry| reason(entry));
        for alike in sorted.chunk_by(|a, b| reason(a) == reason(b)) {
            let path =
                |entry: &&EntryResult| default_path(&entry.path).unwrap_or(entry.path.clone());
            let (name, paths) = (
                Vec::from_iter(alike[0].template.clone()),
                alike.iter().map(path),
            );
            table.tall_row([name, paths.collect(), vec![reason(alike[0])]]);
        }
    }
    table
}

fn users(entry: &EntryResult, tested: usize) -> String {
    match entry.verdict {
        EntryVerdict::Needed if entry.tools.len() == tested && tested > 1 => "all".to_owned(),
        EntryVerdict::Untested => format!("listed for {}", entry.tools.join(", ")),
        _ => entry.tools.join(", "),
    }
}

/// What `--against` found.
pub fn changes(changes: &[Drift]) -> Block {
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

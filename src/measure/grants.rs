//! What templates grant, laid out for a person to read.

use std::fmt::Write;

use crate::os::Os;
use crate::policy::builtin::{TEMPLATES, Template};
use crate::policy::{Access, Document, Entry, Scope, default_path};
use crate::text::markdown;

/// A Markdown section for each of these templates, for both systems.
pub fn page(is_wanted: impl Fn(&str) -> bool) -> String {
    let wanted = TEMPLATES.iter().filter(|template| is_wanted(template.name));
    Vec::from_iter(wanted.map(section)).join("\n")
}

fn section(template: &Template) -> String {
    let document = template.document();
    let description = markdown(document.description.as_deref().unwrap_or_default());
    let mut text = format!("**{}**: {description}.", template.name);
    if !document.extends.is_empty() {
        let _ = write!(
            text,
            " It adds to {}.",
            code_list(document.extends.iter().cloned())
        );
    }
    let parts = [
        (None, Some(&document)),
        (Some(Os::Macos), document.macos.as_deref()),
        (Some(Os::Linux), document.linux.as_deref()),
    ];
    let mut lines = Vec::new();
    for (os, part) in parts {
        let prefix = match os {
            None => "",
            Some(Os::Macos) => "macOS: ",
            Some(Os::Linux) => "Linux: ",
        };
        lines.extend(
            part.into_iter()
                .flat_map(describe)
                .map(|line| format!("- {prefix}{line}\n")),
        );
    }
    match lines.is_empty() {
        true => text + "\n",
        false => format!("{text}\n\n{}", lines.concat()),
    }
}

/// A line for each kind of access.
fn describe(part: &Document) -> Vec<String> {
    let granted = part.granted();
    let with = |wanted| {
        let entries = granted.iter().filter(|(access, _)| *access == wanted);
        code_list(entries.map(|(_, entry)| usual_path(entry)))
    };
    let copied = part
        .settings
        .iter()
        .filter(|one| one.copy.as_ref().is_some_and(|to| to.always));
    let copied = copied
        .flat_map(|one| &one.files)
        .filter(|file| !file.parents);
    let services = part
        .rule
        .iter()
        .flat_map(|rule| rule.only.values().flatten());
    let lists = [
        ("reads", with(Access::Read)),
        (
            "gets a copy without secrets of",
            code_list(copied.map(usual_path)),
        ),
        ("writes", with(Access::Write)),
        ("uses", code_list(services.cloned())),
        (
            "reaches",
            code_list(part.network.domains.iter().map(ToString::to_string)),
        ),
        ("is passed", code_list(part.env.pass.iter().cloned())),
    ];
    let filled = lists.into_iter().filter(|(_, list)| !list.is_empty());
    filled
        .map(|(verb, list)| format!("{verb} {list}"))
        .collect()
}

/// Where an entry is when no variable moves it. One that only a variable gives is shown by that.
fn usual_path(entry: &Entry) -> String {
    let label = entry.label();
    let star = if entry.scope == Scope::Prefix {
        "*"
    } else {
        ""
    };
    default_path(&label).unwrap_or(label) + star
}

fn code_list(items: impl Iterator<Item = String>) -> String {
    let mut items = Vec::from_iter(items.map(|item| format!("`{item}`")));
    items.dedup();
    items.join(", ")
}

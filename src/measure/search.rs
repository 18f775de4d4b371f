//! Which baseline entries each tool needs, found by taking them away.

use std::collections::{BTreeMap, BTreeSet};

use super::grow::grow;
use super::shrink::{Trial, shrink};
use super::{Progress, parallel};
use crate::policy::{AbsPath, Grant, Region};
use crate::sandbox::session::SessionError;

/// What one run showed.
pub struct ToolRun {
    pub failure: Option<String>,
    /// The paths that it was refused. A hint only: a log may lose some.
    pub denied: Vec<AbsPath>,
}

/// Runs a tool, or with `None` a shell that does nothing, with these grants for a baseline.
pub type RunTool<'a> = &'a (dyn Fn(Option<&str>, &[Grant]) -> Result<ToolRun, SessionError> + Sync);

/// Entries by their index, each with the subdirectories that stand for it. None means all of it.
type Selection = BTreeMap<usize, BTreeSet<AbsPath>>;

/// Why an entry stays.
#[derive(Debug, PartialEq, Eq)]
pub struct EntryUse {
    /// Each tool whose own smallest baseline has the entry.
    pub tools: BTreeSet<String>,
    /// A tool that fails when only this entry is taken from those that stay, and its error.
    pub witness: (String, String),
    /// Subdirectories that would do instead.
    pub narrower: BTreeSet<AbsPath>,
}

#[derive(Debug)]
pub struct SearchResult {
    pub needs: BTreeMap<usize, EntryUse>,
    /// Tools that did not give the same answer twice.
    pub flaky: Vec<String>,
}

pub struct Search<'a> {
    pub entries: &'a [Grant],
    pub experiment: RunTool<'a>,
    pub progress: &'a (dyn Fn(Progress) + Sync),
}

/// One tool's smallest baseline.
struct ToolBaseline<'a> {
    tool: &'a str,
    selection: Selection,
    confirmed: bool,
}

impl Search<'_> {
    /// Each of `tools` passes with all entries. The quickest come first, to serve as witnesses.
    pub fn run(&self, tools: &[&str]) -> Result<SearchResult, SessionError> {
        (self.progress)(Progress::Stage("minimising", tools.len()));
        let all = whole(0..self.entries.len());
        // The kernel opens a program's loader itself, and logs no denial for it.
        let (floor, _) = self.shrink(None, &all, &Selection::new())?;
        let slowest_first = Vec::from_iter(tools.iter().rev().copied());
        let mut baselines = parallel::try_map(&slowest_first, |&tool| {
            let (grown, passed) = self.grow(tool, floor.clone())?;
            let own = self.smallest_baseline(tool, if passed { &grown } else { &all }, &grown);
            own.inspect(|_| (self.progress)(Progress::Step))
        })?;
        baselines.reverse();

        (self.progress)(Progress::Stage("confirming", 2));
        let witnesses = self.unite(&baselines)?;
        (self.progress)(Progress::Step);
        let kept = whole(witnesses.keys().copied());
        for own in &mut baselines {
            // One of its entries was replaced by an equivalent that another tool needs.
            if !is_subset(&own.selection, &kept) {
                *own = self.smallest_baseline(own.tool, &kept, &own.selection)?;
            }
        }
        let (mut narrowed, failing) = self.confirm(&baselines, &kept)?;
        let need = |(entry, witness)| {
            let users = baselines
                .iter()
                .filter(|own| own.selection.contains_key(&entry));
            let tools = users.map(|own| own.tool.to_owned()).collect();
            (
                entry,
                EntryUse {
                    tools,
                    witness,
                    narrower: narrowed.remove(&entry).unwrap_or_default(),
                },
            )
        };
        let flaky = baselines
            .iter()
            .filter(|own| !own.confirmed || failing.contains(&own.tool));
        Ok(SearchResult {
            needs: witnesses.into_iter().map(need).collect(),
            flaky: flaky.map(|own| own.tool.to_owned()).collect(),
        })
    }

    /// Adds what denials ask for until the tool passes, or none asks for anything new. Entries
    /// that it never touches then cost no trial.
    fn grow(
        &self,
        tool: &str,
        mut selection: Selection,
    ) -> Result<(Selection, bool), SessionError> {
        let trial = |selection: &mut Selection| {
            let run = (self.experiment)(Some(tool), &self.grants(selection));
            run.map(|run| {
                run.failure
                    .map_or(Trial::Passed, |_| Trial::Failed(run.denied))
            })
        };
        let add_denied = |selection: &mut Selection, denied: &Vec<AbsPath>| {
            let before = selection.clone();
            for (index, entry) in self.entries.iter().enumerate() {
                let serves =
                    |path: &&AbsPath| entry.links.contains(path) || entry.region.holds(path);
                for path in denied.iter().filter(serves) {
                    widen(selection, index, subdirectory(entry, path));
                }
            }
            *selection != before
        };
        let mut rounds = usize::MAX;
        let result = grow(&mut selection, &mut rounds, trial, add_denied)?;
        Ok((selection, matches!(result, Trial::Passed)))
    }

    fn smallest_baseline<'t>(
        &self,
        tool: &'t str,
        start: &Selection,
        likely: &Selection,
    ) -> Result<ToolBaseline<'t>, SessionError> {
        let (selection, confirmed) = self.shrink(Some(tool), start, likely)?;
        Ok(ToolBaseline {
            tool,
            selection,
            confirmed,
        })
    }

    fn shrink(
        &self,
        tool: Option<&str>,
        start: &Selection,
        likely: &Selection,
    ) -> Result<(Selection, bool), SessionError> {
        let pick = |entries: &[usize]| {
            Selection::from_iter(entries.iter().map(|entry| (*entry, start[entry].clone())))
        };
        let trial = |entries: &[usize]| {
            Ok::<_, SessionError>(
                self.failure(tool, &pick(entries))?
                    .map_or(Trial::Passed, Trial::Failed),
            )
        };
        let shrunk = shrink(
            self.broadest_first(start.keys()),
            |entry| likely.contains_key(entry),
            trial,
        )?;
        let needed = Vec::from_iter(shrunk.needed.into_iter().map(|(entry, _)| entry));
        Ok((pick(&needed), shrunk.confirmed))
    }

    /// The smallest set for all tools together, which is less than the union of their own where
    /// entries substitute for each other.
    fn unite(
        &self,
        baselines: &[ToolBaseline],
    ) -> Result<BTreeMap<usize, (String, String)>, SessionError> {
        let union = BTreeSet::from_iter(baselines.iter().flat_map(|own| own.selection.keys()));
        let trial = |entries: &[usize]| {
            let selection = whole(entries.iter().copied());
            for own in baselines
                .iter()
                .filter(|own| !is_subset(&own.selection, &selection))
            {
                if let Some(error) = self.failure(Some(own.tool), &selection)? {
                    return Ok(Trial::Failed((own.tool.to_owned(), error)));
                }
            }
            Ok::<_, SessionError>(Trial::Passed)
        };
        Ok(shrink(self.broadest_first(union), |_| true, trial)?
            .needed
            .into_iter()
            .collect())
    }

    /// Runs each tool with the entries narrowed as far as all tools allow. Returns that narrowing
    /// if all pass. If not, returns `kept`, and the tools that fail even with it.
    fn confirm<'t>(
        &self,
        baselines: &[ToolBaseline<'t>],
        kept: &Selection,
    ) -> Result<(Selection, Vec<&'t str>), SessionError> {
        let mut narrowed = Selection::new();
        for (&entry, parts) in baselines.iter().flat_map(|own| &own.selection) {
            widen(&mut narrowed, entry, parts.clone());
        }
        let failing = |selection: &Selection| {
            let failures = parallel::try_map(baselines, |own| {
                Ok::<_, SessionError>(self.failure(Some(own.tool), selection)?.map(|_| own.tool))
            })?;
            Ok::<_, SessionError>(Vec::from_iter(failures.into_iter().flatten()))
        };
        match failing(&narrowed)?.is_empty() {
            true => Ok((narrowed, Vec::new())),
            false => Ok((kept.clone(), failing(kept)?)),
        }
    }

    fn failure(
        &self,
        tool: Option<&str>,
        selection: &Selection,
    ) -> Result<Option<String>, SessionError> {
        Ok((self.experiment)(tool, &self.grants(selection))?.failure)
    }

    fn grants(&self, selection: &Selection) -> Vec<Grant> {
        let mut grants = Vec::new();
        for (&index, parts) in selection {
            let entry = &self.entries[index];
            let part = |path: &AbsPath| Grant {
                region: Region::subpath(path.clone()),
                ..entry.clone()
            };
            grants.extend(
                parts
                    .iter()
                    .map(part)
                    .chain(parts.is_empty().then(|| entry.clone())),
            );
        }
        grants
    }

    /// Of two entries that substitute for each other, the first is dropped: the broader, or else
    /// the one that is a symlink to the other.
    fn broadest_first<'i>(&self, entries: impl IntoIterator<Item = &'i usize>) -> Vec<usize> {
        let mut entries = Vec::from_iter(entries.into_iter().copied());
        entries.sort_by_key(|&index| {
            let entry = &self.entries[index];
            (entry.region.path.depth(), entry.links.is_empty())
        });
        entries
    }
}

fn whole(entries: impl IntoIterator<Item = usize>) -> Selection {
    entries
        .into_iter()
        .map(|entry| (entry, BTreeSet::new()))
        .collect()
}

fn is_subset(selection: &Selection, of: &Selection) -> bool {
    selection.keys().all(|entry| of.contains_key(entry))
}

fn widen(selection: &mut Selection, entry: usize, more: BTreeSet<AbsPath>) {
    let parts = selection.entry(entry).or_insert_with(|| more.clone());
    if parts.is_empty() || more.is_empty() {
        parts.clear();
    } else {
        parts.extend(more);
    }
}

/// The directory just below `entry` that holds `path`, if there is one.
fn subdirectory(entry: &Grant, path: &AbsPath) -> BTreeSet<AbsPath> {
    let way = entry
        .region
        .path
        .way_to(path)
        .filter(|_| entry.region.is_tree());
    let first = way
        .and_then(|way| way.split('/').next())
        .filter(|name| !name.is_empty());
    let below = first.map(|name| entry.region.path.join(name));
    below
        .into_iter()
        .filter(|below| below != path || below.as_path().is_dir())
        .collect()
}

#[cfg(test)]
mod tests;

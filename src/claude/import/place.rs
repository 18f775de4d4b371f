//! Where a path in the settings points, in either dialect.

use super::classes::spellings;
use super::merge::{Setting, SettingKind};
use crate::claude::pattern::without_tail;
use crate::claude::scope::Scope;
use crate::policy::{AbsPath, Entry, Target};

/// A directory or file, and maybe a pattern below it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Place {
    pub path: AbsPath,
    pub glob: Option<String>,
}

impl Place {
    /// Each reading of the setting's path: `app/[slug]` is both a name and a pattern. An error
    /// says why no policy entry can stand for one.
    pub fn readings(setting: &Setting, target: &Target) -> Vec<Result<Place, &'static str>> {
        let text = setting.text;
        let others_home = text.starts_with('~') && text != "~" && !text.starts_with("~/");
        if text.trim().is_empty() || text.contains('\0') {
            return vec![Err("it names no path")];
        } else if text.starts_with(['$', '!']) || others_home {
            return vec![Err(
                "variables, `!` and `~NAME` are not documented to work here",
            )];
        }
        let (base, rest) = anchor(setting, target);
        if setting.json["literal"] == true {
            return vec![Place::checked(base.join(&format!("./{rest}")), &[])];
        }
        if rest.contains("\\[") {
            // A policy's path can hold a bracket, and its pattern cannot.
            let (fixed, glob) = rest.split_at(
                rest.find(['*', '?'])
                    .map_or(rest.len(), |at| rest[..at].rfind('/').unwrap_or(0)),
            );
            let fixed = fixed.replace("\\[", "[").replace("\\]", "]");
            return vec![Place::split(
                &base,
                &(fixed + &glob.replace("\\[", "?").replace("\\]", "?")),
            )];
        }
        let mut patterns = spellings(&rest);
        patterns.push(rest);
        patterns.dedup();
        patterns
            .iter()
            .map(|pattern| Place::split(&base, pattern))
            .collect()
    }

    fn split(base: &AbsPath, pattern: &str) -> Result<Place, &'static str> {
        let names: Vec<_> = pattern
            .split('/')
            .filter(|name| !matches!(*name, "" | "."))
            .collect();
        let fixed = names.iter().take_while(|name| !name.contains(['*', '?']));
        let (fixed, glob) = names.split_at(fixed.count());
        Place::checked(
            base.join(&fixed.join("/")),
            glob.strip_suffix(&["**"]).unwrap_or(glob),
        )
    }

    fn checked(path: AbsPath, glob: &[&str]) -> Result<Place, &'static str> {
        let has_parent_name = glob.contains(&"..");
        let glob = (!glob.is_empty()).then(|| glob.join("/"));
        let text = glob.as_deref().unwrap_or_default();
        if text.contains(['[', '{']) {
            Err("a policy's pattern cannot match a `[` or `{` that is part of a name")
        } else if has_parent_name || text.matches("**").count() > 4 || path.as_str().contains('*') {
            Err("a policy cannot spell this pattern")
        } else {
            Ok(Place { path, glob })
        }
    }

    /// A policy's patterns have no `?`.
    pub fn has_question_mark(&self) -> bool {
        self.glob.as_ref().is_some_and(|glob| glob.contains('?'))
    }

    /// The places without a pattern that this one lies strictly inside.
    pub fn enclosing(&self) -> impl Iterator<Item = Place> {
        let own = self.glob.as_ref().map(|_| self.path.clone());
        let paths = own.into_iter().chain(self.path.ancestors());
        paths.map(|path| Place { path, glob: None })
    }

    /// The place with `*` for each run of wildcards that has a `?` in it.
    pub fn widened(&self) -> Place {
        let widen = |name: &str| {
            let mut chars: Vec<_> = name.replace('?', "*").chars().collect();
            chars.dedup_by(|a, b| name.contains('?') && (*a, *b) == ('*', '*'));
            String::from_iter(chars)
        };
        let glob = self
            .glob
            .as_ref()
            .map(|glob| glob.split('/').map(widen).collect::<Vec<_>>().join("/"));
        Place {
            path: self.path.clone(),
            glob,
        }
    }

    /// Relative to the workspace or the home directory where it can be, so the policy can be shared.
    pub fn entry(&self, setting: &Setting, target: &Target) -> Entry {
        let from = |(start, name)| self.path.spelled_from(start, name);
        // A path that the settings give as absolute must mean the same in another workspace.
        let is_relative =
            anchor(setting, target).0 == target.workspace && !setting.text.starts_with('~');
        let workspace = is_relative.then_some((&target.workspace, "."));
        let path = workspace
            .into_iter()
            .chain([(&target.home, "~")])
            .find_map(from);
        Entry {
            glob: self.glob.clone(),
            ..Entry::new(path.unwrap_or_else(|| self.path.to_string())).because(setting.origin())
        }
    }
}

/// The directory that the setting's path starts from, and the rest of it.
fn anchor(setting: &Setting, target: &Target) -> (AbsPath, String) {
    let (text, from) = (setting.text, setting.from);
    let source = AbsPath::from_text(&from.project().unwrap_or(&from.dir).to_string_lossy());
    // A rule's "current directory" is the project, for a file that has one.
    let current = if from.scope.in_repository() {
        source.clone()
    } else {
        target.workspace.clone()
    };
    if let Some(rest) = text.strip_prefix('~') {
        (target.home.clone(), rest.to_owned())
    } else if text.starts_with("//") || text.starts_with('/') && !setting.is_rule() {
        (AbsPath::root(), text.to_owned())
    } else if text.starts_with('/') {
        (source, text.to_owned())
    } else if setting.is_rule() && at_any_depth(setting) {
        (current, format!("**/{text}"))
    } else if from.scope == Scope::User && setting.kind == SettingKind::SandboxKey {
        (source, text.to_owned())
    } else {
        (current, text.to_owned())
    }
}

/// As in .gitignore, a rule's bare name matches anywhere; `name/**` does so only in a deny.
fn at_any_depth(setting: &Setting) -> bool {
    let name = without_tail(setting.text);
    let top_level_only =
        setting.text.ends_with("/**") && setting.key.starts_with("filesystem.allow");
    !name.contains('/') && !matches!(name, "." | ".." | "**") && !top_level_only
}

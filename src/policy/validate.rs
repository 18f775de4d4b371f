//! Parsing a policy file, with the checks that its types cannot make.

use super::agent_home::HomeSection;
use super::builtin::Template;
use super::catalogue::CATALOGUE;
use super::document::FORMAT;
use super::secret::Route;
use super::settings::Settings;
use super::{Document, Entry, PolicyError, is_path};
use crate::text::Source;

impl Document {
    pub fn parse(source: Source) -> Result<Document, PolicyError> {
        let document: Document = FORMAT.parse(source)?;
        let invalid = |problem: &str| PolicyError::Invalid {
            file: source.name.to_owned(),
            problem: problem.to_owned(),
        };
        let for_one_os = [&document.macos, &document.linux].map(Option::as_deref);
        if (for_one_os.iter().flatten()).any(|section| section.has_top_level_key()) {
            return Err(invalid(
                "`format`, `description`, [macos] and [linux] belong at the top level, not inside an OS section",
            ));
        }
        for section in document.all_sections() {
            if let Some((name, error)) = section.unknown_name(std::ptr::eq(section, &document)) {
                return Err(source.error_at_value(name, &error.to_string()).into());
            } else if let Some(problem) = section.problem() {
                return Err(invalid(&problem));
            }
        }
        Ok(document)
    }

    fn has_top_level_key(&self) -> bool {
        self.macos.is_some()
            || self.linux.is_some()
            || self.format.is_some()
            || self.description.is_some()
    }

    /// The first name of a template or a group that does not exist. Only the top level extends files.
    fn unknown_name(&self, is_top_level: bool) -> Option<(&String, PolicyError)> {
        let extended = self
            .extends
            .iter()
            .filter(|name| !(is_top_level && is_path(name)));
        let mut templates =
            extended.chain(self.conditional.iter().flat_map(|one| &one.unless_template));
        let mut groups = (self.unprotect.iter().filter(|name| !is_path(name)))
            .chain(self.protected.keys())
            .chain(self.home.iter().flat_map(|home| &home.group));
        (templates.find_map(|name| Some((name, Template::named(name).err()?))))
            .or_else(|| groups.find_map(|name| Some((name, CATALOGUE.group(name).err()?))))
    }

    /// The first other mistake in this section.
    fn problem(&self) -> Option<String> {
        let network = &self.network;
        let is_plain =
            |name: &str| !matches!(name, "" | "." | ".." | "~") && !name.contains(['*', '$']);
        let mut under_auto = self.auto.iter().flat_map(|auto| auto.all_sections());
        if let Some(problem) = self.entries().find_map(misplaced_key) {
            return Some(problem);
        } else if let Some(path) = self
            .worktrees
            .iter()
            .find(|path| !path.split('/').all(is_plain))
        {
            return Some(format!(
                "{path:?} in `worktrees` must be a plain path below the workspace, such as \"trees\""
            ));
        }
        let problem = if network.mode.is_some()
            && !(network.domains.is_empty() && network.forward.is_empty())
        {
            "`mode` overrides `domains` and `forward`; under [network], keep one or the other"
        } else if under_auto.any(|auto| auto.names_secrets().is_some()) {
            "`route`, `secret` and `route_secrets` do not work under [auto]; move them to the top level"
        } else if (self.caches.values().chain(&self.temp_caches))
            .any(|name| name.is_empty() || is_path(name))
        {
            "in `caches` and `temp_caches`, each value is a plain name, with no dot or slash"
        } else {
            (self.settings.iter().find_map(Settings::problem))
                .or(self.route.iter().find_map(Route::problem))
                .or(self.home.iter().find_map(HomeSection::problem))?
        };
        Some(problem.to_owned())
    }
}

/// A key of `entry` that does nothing in `list`.
fn misplaced_key((list, entry): (&str, &Entry)) -> Option<String> {
    let (key, problem) = match list {
        _ if entry.create && list != "write" => ("create", "has no effect outside `write`"),
        _ if entry.touch && list != "write" => ("touch", "has no effect outside `write`"),
        _ if entry.follow_links && list != "read" => ("follow_links", "works only in `read`"),
        _ if entry.absent && list != "deny" => ("absent", "works only in `deny`"),
        "read" | "write" | "metadata" if !entry.except.is_empty() => {
            ("except", "works only in a deny")
        }
        _ => return None,
    };
    Some(format!("`{key}` on {:?} {problem}; remove it", entry.path))
}

//! The machine that a policy is resolved for, and how paths are spelled there.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::Path;

use super::invoked::{Invoked, invoked_by};
use super::links::Links;
use super::{AbsPath, PolicyError};
use crate::os::{Os, PRIVATE_LINKS};

/// Environment variables, sorted by name.
pub type Environment = BTreeMap<OsString, OsString>;

/// As many symlinks as Linux follows in one path; macOS stops sooner.
const MAX_LINKS: usize = 40;
const MAX_NESTED_DEFAULTS: usize = 8;

/// The system, home directory and workspace that a profile is for.
#[derive(Clone, Debug)]
pub struct Target {
    pub os: Os,
    /// As given, symlinks and all.
    pub home: AbsPath,
    /// As given, symlinks and all.
    pub workspace: AbsPath,
    /// Supplies `PATH` and the variables that paths in policies name. Empty for another OS.
    pub env: Environment,
    /// Where `home` is a scratch one, the user's own. Tools are installed there, and it is no install.
    pub other_home: Option<AbsPath>,
    pub links: Links,
}

/// Where a path leads, and the symlinks that it crosses on the way.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ResolvedPath {
    pub path: AbsPath,
    pub links: Vec<AbsPath>,
}

impl ResolvedPath {
    /// The symlinks and the destination. Whoever can write one of them decides what the path holds.
    pub fn steps(&self) -> impl Iterator<Item = &AbsPath> {
        self.links.iter().chain([&self.path])
    }
}

impl Target {
    /// A target with this process's environment. Relative paths start at the current directory.
    pub fn new(
        os: Os,
        home: impl AsRef<Path>,
        workspace: impl AsRef<Path>,
    ) -> Result<Target, PolicyError> {
        Target::with_env(
            os,
            home.as_ref(),
            workspace.as_ref(),
            std::env::vars_os().collect(),
        )
    }

    pub fn with_env(
        os: Os,
        home: &Path,
        workspace: &Path,
        env: Environment,
    ) -> Result<Target, PolicyError> {
        Ok(Target {
            os,
            home: AbsPath::from_text(&absolute(home)?),
            workspace: AbsPath::from_text(&absolute(workspace)?),
            other_home: None,
            links: Links::default(),
            env: if os == Os::HOST {
                env
            } else {
                Environment::new()
            },
        })
    }

    /// A copy that looks at each path only once. For short use: the file system changes.
    pub(super) fn remembering_links(&self) -> Target {
        Target {
            links: Links::remembering(),
            ..self.clone()
        }
    }

    pub fn is_host(&self) -> bool {
        self.os == Os::HOST
    }

    /// Whether its files can be looked at, so that an absent one can be left out.
    pub fn is_on_this_machine(&self) -> bool {
        self.is_host() && self.home.as_path().exists()
    }

    /// The absolute directories of `PATH`, in order.
    pub fn search_path(&self) -> impl Iterator<Item = &str> {
        let path = self.variable("PATH").unwrap_or_default();
        path.split(':')
            .filter(|directory| directory.starts_with('/'))
    }

    /// Where a shell in the workspace would find `program`, before symlinks are followed.
    pub fn find_program(&self, program: &str) -> Option<String> {
        let search_path = self.search_path().collect::<Vec<_>>().join(":");
        let found = which::which_in(program, Some(search_path), &self.workspace).ok()?;
        found.into_os_string().into_string().ok()
    }

    /// The programs and scripts that a command line runs, or all of it if that is a program.
    /// Relative paths are left out, since they lead into the workspace.
    pub fn programs_of(&self, command: &str) -> Vec<String> {
        let expand = |word: &str| self.expand(&word.replace("$HOME/", "~/")).ok();
        let is_program = |path: &String| path.starts_with('/') && self.find_program(path).is_some();
        if let Some(whole) = expand(command).filter(is_program) {
            return vec![whole];
        }
        let wanted = |one| match one {
            Invoked::Program(word) => {
                expand(&word).filter(|program| !program.contains('/') || is_program(program))
            }
            Invoked::Script(word) => expand(&word).filter(|script| script.starts_with('/')),
            Invoked::Loaded(_) => None,
        };
        invoked_by(command).into_iter().filter_map(wanted).collect()
    }

    pub fn variable(&self, name: &str) -> Option<&str> {
        if name == "HOME" {
            return Some(self.home.as_str());
        }
        self.env
            .get(OsStr::new(name))?
            .to_str()
            .filter(|value| !value.is_empty())
    }

    /// `text` with a leading `~`, `${NAME}` or `${NAME:-DEFAULT}` replaced. A default may start
    /// with any of them again. The error is the name of a variable that has no value.
    pub fn expand<'a>(&self, text: &'a str) -> Result<String, &'a str> {
        self.expand_leading(text).map(|(value, rest)| value + rest)
    }

    /// As [`Target::expand`], and later variables too. One of those that has no value stays as it is
    /// written, for a shell to expand.
    pub fn expand_all<'a>(&self, text: &'a str) -> Result<String, &'a str> {
        let (mut expanded, mut rest) = self.expand_leading(text)?;
        while let Some(at) = rest.find("${") {
            expanded += &rest[..at];
            let found = self.expand_leading(&rest[at..]).ok();
            let found = found.filter(|(_, after)| after.len() < rest.len() - at);
            let (value, after) = found.unwrap_or(("${".to_owned(), &rest[at + 2..]));
            expanded += &value;
            rest = after;
        }
        Ok(expanded + rest)
    }

    /// The value of the leading `~` or variable, if there is one, and the text after it.
    pub(super) fn expand_leading<'a>(&self, text: &'a str) -> Result<(String, &'a str), &'a str> {
        if let Some(rest) = text
            .strip_prefix('~')
            .filter(|rest| rest.is_empty() || rest.starts_with('/'))
        {
            return Ok((self.home.as_str().to_owned(), rest));
        }
        let Some(reference) = Reference::leading(text) else {
            return Ok((String::new(), text));
        };
        let value = match self.variable(reference.name) {
            Some(value) => value.to_owned(),
            None => self.expand(reference.default.ok_or(reference.name)?)?,
        };
        Ok((value, reference.rest))
    }

    /// A path of a policy file as an absolute one: relative paths start at the workspace.
    pub fn place<'a>(&self, written: &'a str) -> Result<String, &'a str> {
        self.expand(written).map(|path| self.anchor(path))
    }

    /// Where `written` is under this environment, and where it would be with fewer of its
    /// variables set. A secret stays behind at its old place when a variable moves the tool.
    pub fn all_places(&self, written: &str) -> Vec<String> {
        let mut places =
            Vec::from_iter(with_defaults(written).filter_map(|text| self.place(&text).ok()));
        places.dedup();
        places
    }

    pub(super) fn anchor(&self, path: String) -> String {
        if path.starts_with('/') {
            path
        } else {
            format!("{}/{path}", self.workspace)
        }
    }

    /// Follows an absolute path as the target's kernel would. It need not exist.
    pub fn follow(&self, path: &str) -> ResolvedPath {
        let mut followed = ResolvedPath {
            path: AbsPath::root(),
            links: Vec::new(),
        };
        // A directory in the cache has no symlink above it either, so the walk can start there.
        let rest = match path.rsplit_once('/') {
            Some((directory, name)) if self.links.has_found_no_link(directory) => {
                followed.path = AbsPath::from_text(directory);
                name
            }
            _ => path,
        };
        self.walk(rest, &mut followed);
        followed
    }

    /// The home directory as rules and denials spell it.
    pub fn real_home(&self) -> AbsPath {
        self.follow(self.home.as_str()).path
    }

    /// The workspace as rules and denials spell it.
    pub fn real_workspace(&self) -> AbsPath {
        self.follow(self.workspace.as_str()).path
    }

    /// Like [`Target::follow`], but a symlink at the very end is the destination.
    pub fn follow_to_link(&self, path: &str) -> ResolvedPath {
        let (directory, name) = path
            .trim_end_matches('/')
            .rsplit_once('/')
            .unwrap_or_default();
        let mut followed = self.follow(directory);
        followed.path.push(name);
        followed
    }

    fn walk(&self, path: &str, followed: &mut ResolvedPath) {
        if path.starts_with('/') {
            followed.path = AbsPath::root();
        }
        for name in path.split('/').filter(|name| !name.is_empty()) {
            followed.path.push(name);
            // The kernel sees firmlinked directories by their short names.
            if self.os == Os::Macos && followed.path.as_str() == "/System/Volumes/Data" {
                followed.path = AbsPath::root();
            }
            if followed.links.len() < MAX_LINKS
                && let Some(destination) = self.link_at(&followed.path)
            {
                followed.links.push(followed.path.clone());
                followed.path.push("..");
                self.walk(&destination, followed);
            }
        }
    }

    fn link_at(&self, path: &AbsPath) -> Option<String> {
        match (self.is_host(), self.os, path.as_str()) {
            // Links in /proc mean something else to each process.
            (true, Os::Linux, path) if path.starts_with("/proc/") => None,
            (true, ..) => self.links.at(path),
            (false, Os::Macos, path) if PRIVATE_LINKS.contains(&path) => {
                Some(format!("/private{path}"))
            }
            (false, Os::Macos, "/dev/stdin") => Some("fd/0".to_owned()),
            (false, Os::Macos, "/dev/stdout") => Some("fd/1".to_owned()),
            (false, Os::Macos, "/dev/stderr") => Some("fd/2".to_owned()),
            (false, ..) => None,
        }
    }
}

/// A `${NAME}` or `${NAME:-DEFAULT}` at the start of a text.
struct Reference<'a> {
    name: &'a str,
    default: Option<&'a str>,
    rest: &'a str,
}

impl Reference<'_> {
    fn leading(text: &str) -> Option<Reference<'_>> {
        let text = text.strip_prefix("${")?;
        let (mut opened, mut closed, mut name_end) = (0, 0, None);
        for at in 0..text.len() {
            match text.as_bytes()[at..] {
                [b':', b'-', ..] => name_end = name_end.or(Some(at)),
                // Giving up here, and not at the end, keeps `expand_all` linear.
                [b'$', b'{', ..] if opened + 1 == MAX_NESTED_DEFAULTS => return None,
                [b'$', b'{', ..] => opened += 1,
                [b'}', ..] if closed < opened => closed += 1,
                [b'}', ..] => {
                    return Some(Reference {
                        name: &text[..name_end.unwrap_or(at)],
                        default: name_end.map(|end| &text[end + 2..at]),
                        rest: &text[at + 1..],
                    });
                }
                _ => {}
            }
        }
        None
    }
}

/// Whether `text` starts with a variable that is well formed.
pub(super) fn starts_with_variable(text: &str) -> bool {
    Reference::leading(text).is_some()
}

/// `written`, and then again and again with the default in place of the leading variable.
fn with_defaults(written: &str) -> impl Iterator<Item = Cow<'_, str>> {
    std::iter::successors(Some(written.into()), |text: &Cow<str>| {
        let reference = Reference::leading(text)?;
        Some([reference.default?, reference.rest].concat().into())
    })
}

/// `written` as it is when no variable is set, such as `~/.npm`.
pub fn default_path(written: &str) -> Option<String> {
    with_defaults(written)
        .last()
        .filter(|path| !starts_with_variable(path))
        .map(Cow::into_owned)
}

/// `path` from the current directory, as text.
pub fn absolute(path: &Path) -> Result<String, PolicyError> {
    let bad = |problem: String| PolicyError::BadPath {
        path: path.display().to_string(),
        problem,
    };
    let absolute = std::path::absolute(path).map_err(|error| bad(error.to_string()))?;
    let text = absolute.into_os_string().into_string();
    text.map_err(|_| {
        bad("a profile can only name UTF-8 paths; name a parent directory, or rename it".to_owned())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reference_ends_at_its_own_brace() {
        let parts = |text| Reference::leading(text).map(|one| (one.name, one.default, one.rest));
        assert_eq!(parts("${A}/é:-}"), Some(("A", None, "/é:-}")));
        assert_eq!(parts("${A:-}"), Some(("A", Some(""), "")));
        assert_eq!(
            parts("${A:-${B:-é}/c}/${D}"),
            Some(("A", Some("${B:-é}/c"), "/${D}"))
        );
        for text in ["", "$A", "${A", "${A:-${B}", "a${A}"] {
            assert_eq!(parts(text), None, "{text}");
        }
    }

    #[test]
    fn defaults_nest_only_so_deep() {
        let nested = |depth| "${A:-".repeat(depth) + "~" + &"}".repeat(depth);
        assert_eq!(
            default_path(&nested(MAX_NESTED_DEFAULTS)).as_deref(),
            Some("~")
        );
        assert!(!starts_with_variable(&nested(MAX_NESTED_DEFAULTS + 1)));
    }
}

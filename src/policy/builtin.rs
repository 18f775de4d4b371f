//! The baselines and templates that are built into the binary.

use serde::Deserialize;

use super::{Document, Entry, PolicyError};
use crate::os::Os;

/// A template's name and its commented TOML.
#[derive(Clone, Copy, Debug)]
pub struct Template {
    pub name: &'static str,
    pub text: &'static str,
    /// All of it but how the tool is tested, as JSON.
    policy: &'static str,
}

/// One for each file in `profiles/`, by name. `build.rs` makes the list.
pub const TEMPLATES: &[Template] = include!(concat!(env!("OUT_DIR"), "/templates.rs"));

impl Template {
    pub fn named(name: &str) -> Result<Template, PolicyError> {
        let found = TEMPLATES.iter().find(|template| template.name == name);
        let names = TEMPLATES.iter().map(|template| template.name);
        found
            .copied()
            .ok_or_else(|| PolicyError::unknown("template", name, names))
    }

    pub fn document(&self) -> Document {
        serde_json::from_str(self.policy)
            .unwrap_or_else(|error| panic!("the template {}: {error}", self.name))
    }
}

/// The value of `baselines/NAME.toml`, which `build.rs` has turned into JSON. Tests load every one,
/// so a failure is a bug.
macro_rules! baseline_file {
    ($name:literal) => {
        serde_json::from_str(include_str!(concat!(env!("OUT_DIR"), "/", $name, ".json")))
            .expect(concat!("baselines/", $name, ".toml is valid"))
    };
}
pub(crate) use baseline_file;

/// What every launch gets that is not a read: processes, sysctls, services, devices.
pub fn runtime(os: Os) -> Document {
    match os {
        Os::Macos => baseline_file!("macos-runtime"),
        Os::Linux => baseline_file!("linux-runtime"),
    }
}

/// What every launch may read of what the user's environment names, on any system.
pub fn named_by_environment() -> Document {
    baseline_file!("variables")
}

/// The read-only list that every launch gets. It has no key that could grant a write.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Baseline {
    #[serde(rename = "format")]
    _format: u32,
    pub read: Vec<Entry>,
}

impl Baseline {
    pub fn of(os: Os) -> Baseline {
        match os {
            Os::Macos => baseline_file!("macos"),
            Os::Linux => baseline_file!("linux"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::os::HOME_PARENTS;
    use crate::policy::catalogue::CATALOGUE;
    use crate::policy::{AbsPath, Evidence, Scope};
    use crate::text::Source;

    /// One spelling for paths that either system takes for the same.
    fn comparable(path: &str) -> AbsPath {
        let path = path.to_lowercase();
        AbsPath::from_text(path.strip_prefix("/private/").unwrap_or(&path))
    }

    /// Why a baseline cannot hold `entry`.
    fn objection(entry: &Entry) -> Option<String> {
        let stores = CATALOGUE.credentials.iter().flat_map(|store| &store.paths);
        let system_stores = stores
            .map(String::as_str)
            .filter(|path| path.starts_with('/'));
        let private = HOME_PARENTS
            .into_iter()
            .chain(["/root", "/System/Volumes/Data"]);
        let private = Vec::from_iter(private.chain(system_stores).map(comparable));
        let path = comparable(&entry.path);
        let reaches = |private: &&AbsPath| {
            private.contains(&path)
                || match entry.scope {
                    Scope::Literal if entry.glob.is_none() => false,
                    Scope::Prefix => private.as_str().starts_with(path.as_str()),
                    _ => path.contains(private) || path.as_str() == "/private",
                }
        };
        let unsourced = entry.evidence == Some(Evidence::Reported)
            && entry.sources.is_empty()
            && entry.kept.is_none();
        if !entry.path.starts_with('/') {
            Some("it takes absolute paths only, and nothing in the home directory".to_owned())
        } else if let Some(private) = private.iter().find(reaches) {
            Some(format!(
                "it would open {private}, which holds home directories or credentials"
            ))
        } else if entry.why.is_none()
            || entry.tools.is_empty()
            || entry.evidence.is_none()
            || unsourced
        {
            Some(
            "each entry needs `why`, `tools` and `evidence`, and `sources` or `kept` if it is reported"
                .to_owned(),
        )
        } else {
            None
        }
    }

    fn load(list: &str, path: &str) -> Result<Baseline, toml::de::Error> {
        toml::from_str(&format!(
            "format = 1\n[[{list}]]\npath = '{path}'\nwhy = 'w'\ntools = ['t']\nevidence = 'measured'"
        ))
    }

    #[test]
    fn no_baseline_opens_homes_or_credentials() {
        for entry in [Os::Macos, Os::Linux]
            .iter()
            .flat_map(|os| Baseline::of(*os).read)
        {
            assert_eq!(objection(&entry), None, "{}", entry.path);
        }
        let objects_to = |path| objection(&load("read", path).unwrap().read[0]).is_some();
        assert!(!objects_to("/usr/lib"));
        let forbidden = [
            "~",
            "~/.ssh",
            "/",
            "/Users",
            "/users/me/.aws",
            "/home",
            "/Library",
            "/Library/Keychains/a",
            "/private",
            "/private/etc",
            "/usr/../etc",
        ];
        for path in forbidden {
            assert!(objects_to(path), "{path}");
        }
    }

    #[test]
    fn a_baseline_cannot_grant_a_write() {
        assert!(load("write", "/usr/lib").is_err());
    }

    #[test]
    fn every_template_is_a_valid_policy_file_with_the_same_meaning() {
        for template @ Template { name, text, .. } in TEMPLATES {
            let document = Document::parse(Source { name, text }).unwrap();
            assert!(document.description.is_some(), "{name}");
            assert!(document.format >= Some(document.oldest_format()), "{name}");
            assert_eq!(document, template.document(), "{name}");
        }
    }
}

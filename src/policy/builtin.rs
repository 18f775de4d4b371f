//! The baselines and templates that are built into the binary.

use serde::Deserialize;

use super::catalogue::CATALOGUE;
use super::document::FORMAT;
use super::{AbsPath, Document, Entry, Evidence, PolicyError, Scope};
use crate::os::{HOME_PARENTS, Os};
use crate::text::Source;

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

/// Parses a file that was built in. Tests load every one, so a failure is a bug.
pub fn embedded<T: serde::de::DeserializeOwned>(name: &str, text: &str) -> T {
    FORMAT
        .parse_trusted(Source { name, text })
        .unwrap_or_else(|error| panic!("built-in file: {error}"))
}

/// What every launch gets that is not a read: processes, sysctls, services, devices.
pub fn runtime(os: Os) -> Document {
    embedded(
        "runtime",
        match os {
            Os::Macos => include_str!("../../baselines/macos-runtime.toml"),
            Os::Linux => include_str!("../../baselines/linux-runtime.toml"),
        },
    )
}

/// What every launch may read of what the user's environment names, on any system.
pub fn named_by_environment() -> Document {
    embedded("variables", include_str!("../../baselines/variables.toml"))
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
    pub fn of(os: Os) -> Result<Baseline, PolicyError> {
        Baseline::parse(match os {
            Os::Macos => Source {
                name: "baselines/macos.toml",
                text: include_str!("../../baselines/macos.toml"),
            },
            Os::Linux => Source {
                name: "baselines/linux.toml",
                text: include_str!("../../baselines/linux.toml"),
            },
        })
    }

    fn parse(source: Source) -> Result<Baseline, PolicyError> {
        let baseline: Baseline = FORMAT.parse_trusted(source)?;
        let stores = CATALOGUE.credentials.iter().flat_map(|store| &store.paths);
        let system_stores = stores
            .map(String::as_str)
            .filter(|path| path.starts_with('/'));
        let private: Vec<_> = HOME_PARENTS
            .into_iter()
            .chain(["/root", "/System/Volumes/Data"])
            .chain(system_stores)
            .map(comparable)
            .collect();
        for entry in &baseline.read {
            if let Some(problem) = objection(entry, &private) {
                let problem = format!("the baseline cannot hold {:?}: {problem}", entry.path);
                return Err(PolicyError::Invalid {
                    file: source.name.to_owned(),
                    problem,
                });
            }
        }
        Ok(baseline)
    }
}

/// One spelling for paths that either system takes for the same.
fn comparable(path: &str) -> AbsPath {
    let path = path.to_lowercase();
    AbsPath::from_text(path.strip_prefix("/private/").unwrap_or(&path))
}

fn objection(entry: &Entry, private: &[AbsPath]) -> Option<String> {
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
    } else if entry.why.is_none() || entry.tools.is_empty() || entry.evidence.is_none() || unsourced
    {
        Some(
            "each entry needs `why`, `tools` and `evidence`, and `sources` or `kept` if it is reported"
                .to_owned(),
        )
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load(list: &str, path: &str) -> Result<Baseline, PolicyError> {
        let text = format!(
            "format = 1\n[[{list}]]\npath = '{path}'\nwhy = 'w'\ntools = ['t']\nevidence = 'measured'"
        );
        Baseline::parse(Source {
            name: "test",
            text: &text,
        })
    }

    #[test]
    fn a_baseline_cannot_open_homes_or_credentials() {
        assert!(load("read", "/usr/lib").is_ok());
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
            let error = load("read", path).unwrap_err().to_string();
            assert!(
                error.contains("the baseline cannot hold"),
                "{path}: {error}"
            );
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

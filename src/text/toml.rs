//! TOML input whose errors point at the line and suggest the key that was meant.

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::{Source, nearest};

/// What a kind of TOML file may hold.
#[derive(Clone, Copy, Debug)]
pub struct TomlFormat {
    /// The highest `format = N` that this release reads. A file without the key is format 1.
    pub version: u32,
    /// Each table (`""` for the top level) with its keys, to tell a misplaced key where it goes.
    pub tables: &'static [(&'static str, &'static [&'static str])],
}

/// A message with the file, line and column that it is about.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct TomlError(String);

impl Source<'_> {
    /// An error about a string in this TOML file, pointing at where it first stands.
    pub fn error_at_value(&self, value: &str, message: &str) -> TomlError {
        let at = ['"', '\'']
            .iter()
            .filter_map(|quote| self.text.find(&format!("{quote}{value}{quote}")))
            .min();
        TomlError(self.excerpt(at.map_or(0..0, |at| at..at + value.len() + 2), message))
    }
}

#[derive(Deserialize)]
struct Versioned {
    format: Option<toml::Spanned<u32>>,
}

impl TomlFormat {
    pub fn parse<T: DeserializeOwned>(&self, source: Source) -> Result<T, TomlError> {
        // The version comes first: a newer file's new keys are not the user's mistake.
        let versioned: Versioned = self.parse_trusted(source)?;
        match versioned.format {
            Some(format) if !(1..=self.version).contains(format.get_ref()) => {
                let message = format!(
                    "format {} is unknown to this sbgen, which reads up to format {}; upgrade sbgen",
                    format.get_ref(),
                    self.version
                );
                Err(TomlError(source.excerpt(format.span(), &message)))
            }
            _ => self.parse_trusted(source),
        }
    }

    /// Skips the version check, for files built into the binary.
    pub fn parse_trusted<T: DeserializeOwned>(&self, source: Source) -> Result<T, TomlError> {
        toml::from_str(source.text).map_err(|error| {
            let message = self.unknown_key(error.message());
            let message = message.as_deref().unwrap_or(error.message());
            TomlError(source.excerpt(error.span().unwrap_or_default(), message))
        })
    }

    /// Rewrites serde's "unknown field `a`, expected one of `b`, `c`".
    fn unknown_key(&self, message: &str) -> Option<String> {
        let (key, expected) = message.strip_prefix("unknown field `")?.split_once("`, ")?;
        let valid: Vec<&str> = expected.split('`').skip(1).step_by(2).collect();
        let home_of = |key| self.tables.iter().find(|(_, keys)| keys.contains(&key));
        let everywhere = self
            .tables
            .iter()
            .flat_map(|(_, keys)| keys.iter().copied());
        // Of equally near keys the last wins, so those valid here come last.
        let meant = nearest(key, everywhere.chain(valid.iter().copied()));
        let place = |key| match home_of(key) {
            Some(("", _)) => "at the top level, above the first [table]".to_owned(),
            Some((table, _)) => format!("under [{table}]"),
            None => "elsewhere".to_owned(),
        };
        Some(match meant {
            Some(meant) if valid.contains(&meant) => {
                format!("unknown key `{key}`; did you mean `{meant}`?")
            }
            Some(meant) if meant == key => {
                format!("misplaced key `{key}`: it belongs {}", place(key))
            }
            Some(meant) => format!(
                "unknown key `{key}`; did you mean `{meant}`, {}?",
                place(meant)
            ),
            None => format!(
                "unknown key `{key}`; the keys here are {}",
                valid.join(", ")
            ),
        })
    }
}

//! TOML input whose errors point at the line and suggest the key that was meant.

use std::ops::Range;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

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
    /// An error about a key or a string in this TOML file, pointing at where it first stands.
    pub fn error_at_value(&self, value: &str, message: &str) -> TomlError {
        let root = DeTable::parse(self.text).ok();
        let root = root.map(|root| Spanned::new(root.span(), DeValue::Table(root.into_inner())));
        let span = root.and_then(|root| first_span(&root, value));
        TomlError(self.excerpt(span.unwrap_or_default(), message))
    }
}

fn first_span(value: &Spanned<DeValue>, wanted: &str) -> Option<Range<usize>> {
    let spans: Vec<_> = match value.get_ref() {
        DeValue::String(text) if text == wanted => vec![value.span()],
        DeValue::Array(items) => {
            Vec::from_iter(items.iter().flat_map(|one| first_span(one, wanted)))
        }
        DeValue::Table(table) => Vec::from_iter(table.iter().flat_map(|(key, one)| {
            let of_key = (key.get_ref() == wanted).then(|| key.span());
            of_key.or_else(|| first_span(one, wanted))
        })),
        _ => Vec::new(),
    };
    spans.into_iter().min_by_key(|span| span.start)
}

#[derive(Deserialize)]
struct Versioned {
    format: Option<Spanned<u32>>,
}

impl TomlFormat {
    pub fn parse<T: DeserializeOwned>(&self, source: Source) -> Result<T, TomlError> {
        // The version comes first: a newer file's new keys are not the user's mistake.
        let versioned: Versioned = self.parse_any_version(source)?;
        match versioned.format {
            Some(format) if !(1..=self.version).contains(format.get_ref()) => {
                let message = format!(
                    "format {} is unknown to this sbgen, which reads up to format {}; upgrade sbgen",
                    format.get_ref(),
                    self.version
                );
                Err(TomlError(source.excerpt(format.span(), &message)))
            }
            _ => self.parse_any_version(source),
        }
    }

    fn parse_any_version<T: DeserializeOwned>(&self, source: Source) -> Result<T, TomlError> {
        toml::from_str(source.text).map_err(|error| {
            let message = self.unknown_key(error.message());
            let message = message.as_deref().unwrap_or(error.message());
            TomlError(source.excerpt(error.span().unwrap_or_default(), message))
        })
    }

    /// Rewrites serde's "unknown field `a`, expected one of `b`, `c`". The message is the only
    /// form in which the valid keys leave the `toml` crate. Any other message is shown as it is.
    fn unknown_key(&self, message: &str) -> Option<String> {
        let (key, expected) = message.strip_prefix("unknown field `")?.split_once("`, ")?;
        let valid: Vec<&str> = expected.split('`').skip(1).step_by(2).collect();
        let table_of = |key| self.tables.iter().find(|(_, keys)| keys.contains(&key));
        let everywhere = self
            .tables
            .iter()
            .flat_map(|(_, keys)| keys.iter().copied());
        // Of equally near keys the last wins, so those valid here come last.
        let meant = nearest(key, everywhere.chain(valid.iter().copied()));
        let location = |key| match table_of(key) {
            Some(("", _)) => "at the top level, above the first [table]".to_owned(),
            Some((table, _)) => format!("under [{table}]"),
            None => "elsewhere".to_owned(),
        };
        Some(match meant {
            Some(meant) if valid.contains(&meant) => {
                format!("unknown key `{key}`; did you mean `{meant}`?")
            }
            Some(meant) if meant == key => {
                format!("misplaced key `{key}`: it belongs {}", location(key))
            }
            Some(meant) => format!(
                "unknown key `{key}`; did you mean `{meant}`, {}?",
                location(meant)
            ),
            None => format!(
                "unknown key `{key}`; the keys here are {}",
                valid.join(", ")
            ),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_points_at_the_parsed_value_or_key() {
        let cases = [
            ("# \"x\"\nb = ['y', 'x']\na = 'x'", "p:2:11"),
            ("\na = \"\\u0078\"", "p:2:5"),
            ("a = 1\n[table.x]", "p:2:8"),
        ];
        for (text, location) in cases {
            let error = Source { name: "p", text }.error_at_value("x", "unknown");
            assert!(error.to_string().contains(location), "{error}");
        }
    }
}

//! Keys that a JSON object has twice. Parsers keep the last and say nothing.

use std::collections::HashSet;
use std::fmt;

use serde::Deserialize;
use serde::de::{Deserializer, IgnoredAny, MapAccess, Visitor};

/// The dotted paths of the repeated keys in `json`, outside arrays.
pub fn repeated_keys(json: &str) -> Vec<String> {
    serde_json::from_str(json).map_or_else(|_| Vec::new(), |Repeats(paths)| paths)
}

struct Repeats(Vec<String>);

#[derive(Deserialize)]
#[serde(untagged)]
enum Member {
    Object(Repeats),
    Other(IgnoredAny),
}

impl<'de> Deserialize<'de> for Repeats {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Repeats(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Repeats {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        let mut seen = HashSet::new();
        while let Some((name, member)) = map.next_entry::<String, Member>()? {
            if let Member::Object(Repeats(below)) = member {
                self.0
                    .extend(below.iter().map(|path| format!("{name}.{path}")));
            }
            self.0.extend(seen.replace(name));
        }
        Ok(self)
    }
}

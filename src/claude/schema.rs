//! The keys that Claude Code and sandbox-runtime know, from `schema.toml`.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::Deserialize;
use serde_json::Value;

pub static SCHEMA: LazyLock<Schema> = LazyLock::new(|| {
    toml::from_str(include_str!("schema.toml")).expect("the embedded schema is valid")
});

/// The objects that group keys.
pub const SECTIONS: [&str; 3] = ["filesystem", "network", "credentials"];

/// Keys are dotted paths below the sandbox block, such as `network.allowedDomains`.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Schema {
    pub keys: BTreeMap<String, KeySpec>,
    /// Keys that people write and that do not exist, each with the real one.
    pub invented: BTreeMap<String, String>,
}

/// The top of `schema.toml` describes the fields.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KeySpec {
    pub shape: Shape,
    #[serde(default)]
    pub needs: FileTrust,
    only: Option<Product>,
    #[serde(default)]
    pub required: bool,
    pub since: Option<String>,
    pub joins: Option<String>,
    pub left: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Product {
    Claude,
    Runtime,
}

/// How far Claude Code trusts a file; least first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum FileTrust {
    #[default]
    Any,
    Trusted,
    Managed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Shape {
    Bool,
    Number,
    Port,
    Ports,
    String,
    Object,
    Objects,
    Strings,
    Paths,
    /// Paths, or objects with a `path` and maybe an `access`.
    PathRules,
    /// Domains, or objects that pick out requests.
    RequestRules,
    SecretFiles,
    SecretVariables,
}

impl Schema {
    pub fn keys_of(&self, product: Product) -> impl Iterator<Item = (&str, &KeySpec)> {
        self.keys
            .iter()
            .filter(move |(_, key)| key.only.is_none_or(|only| only == product))
            .map(|(path, key)| (path.as_str(), key))
    }

    /// The path of the key or section called `name`, wherever it belongs.
    pub fn path_of(&self, name: &str, product: Product) -> Option<&str> {
        let keys = self.keys_of(product).map(|(path, _)| path);
        keys.chain(SECTIONS).find(|path| last_name(path) == name)
    }
}

/// `b` of `a.b`.
pub fn last_name(path: &str) -> &str {
    path.rsplit('.').next().unwrap_or(path)
}

impl Shape {
    pub fn fits(self, value: &Value, product: Product) -> bool {
        let each = |fits: &dyn Fn(&Value) -> bool| {
            value.as_array().is_some_and(|all| all.iter().all(fits))
        };
        let secret = |item: &Value, field| {
            item[field].is_string() && matches!(item["mode"].as_str(), Some("deny" | "mask"))
        };
        match self {
            Shape::Bool => value.is_boolean(),
            Shape::Number => value.is_number(),
            Shape::Port => value.is_null() || matches!(value.as_u64(), Some(1..=65535)),
            Shape::String => value.is_string(),
            Shape::Object => value.is_object(),
            Shape::Objects => each(&Value::is_object),
            Shape::Ports => each(&|item| !item.is_null() && Shape::Port.fits(item, product)),
            Shape::Paths if product == Product::Runtime => Shape::PathRules.fits(value, product),
            Shape::PathRules => each(&|item| item.is_string() || item["path"].is_string()),
            Shape::RequestRules => each(&|item| item.is_string() || item.is_object()),
            Shape::Strings | Shape::Paths => each(&Value::is_string),
            Shape::SecretFiles => each(&|item| secret(item, "path")),
            Shape::SecretVariables => each(&|item| secret(item, "name")),
        }
    }

    pub fn description(self) -> &'static str {
        match self {
            Shape::Bool => "true or false, without quotes",
            Shape::Number => "a number",
            Shape::Port => "a port number, or null",
            Shape::Ports => "an array of port numbers",
            Shape::PathRules | Shape::RequestRules => "an array of strings and objects",
            Shape::String => "a string",
            Shape::Object => "an object",
            Shape::Objects => "an array of objects",
            Shape::Strings | Shape::Paths => "an array of strings",
            Shape::SecretFiles => r#"an array of {"path": "…", "mode": "deny" or "mask"}"#,
            Shape::SecretVariables => r#"an array of {"name": "…", "mode": "deny" or "mask"}"#,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_invented_or_joining_key_points_at_a_real_one() {
        let joined = SCHEMA.keys.values().flat_map(|key| &key.joins);
        for meant in SCHEMA.invented.values().chain(joined) {
            assert!(SCHEMA.keys.contains_key(meant), "{meant}");
        }
    }
}

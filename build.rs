//! Embeds each file in `profiles/` as a template, so that adding a tool takes no Rust.
//!
//! A launch needs the policies of a few templates and the catalogue, to which all add. Both are cut out
//! here, as JSON, so that no launch has to parse every template with its probes.

use std::path::{Path, PathBuf};
use std::{env, fs};

use toml::{Table, Value};

/// The keys that only `measure` and the tests read.
const TESTING_KEYS: [&str; 5] = ["probe", "lived_in", "borrow", "inherit", "walk"];
/// The keys that count whether or not their template is in use.
const GUARD_KEYS: [&str; 6] = [
    "route",
    "credentials",
    "protected",
    "watched",
    "settings",
    "home",
];
const CATALOGUE: &str = "baselines/catalogue.toml";
/// The other files in `baselines/` that a launch reads. JSON parses several times faster than TOML.
const BASELINES: [&str; 7] = [
    "environment",
    "linux",
    "linux-runtime",
    "macos",
    "macos-runtime",
    "proxy",
    "variables",
];

fn main() {
    println!("cargo::rerun-if-changed=profiles");
    println!("cargo::rerun-if-changed={CATALOGUE}");
    for name in BASELINES {
        println!("cargo::rerun-if-changed=baselines/{name}.toml");
    }

    let entries = fs::read_dir("profiles").expect("the profiles folder can be listed");
    let mut files = Vec::from_iter(entries.flatten().map(|entry| entry.path()));
    files.retain(|file| file.extension().is_some_and(|end| end == "toml"));
    files.sort_by_key(|file| file.with_extension(""));

    let (_, mut catalogue) = read(Path::new(CATALOGUE));
    let mut templates = String::new();
    for file in files {
        let (text, mut policy) = read(&file);
        policy.retain(|key, _| !TESTING_KEYS.contains(&key));
        let own = ["macos", "linux"].map(|os| policy.get(os).and_then(Value::as_table));
        for mut section in [Some(&policy)].into_iter().chain(own).flatten().cloned() {
            section.retain(|key, _| GUARD_KEYS.contains(&key));
            merge(&mut catalogue, section);
        }
        let (name, policy) = (file.file_stem().unwrap_or_default(), json(policy));
        templates += &format!("Template {{ name: {name:?}, text: {text:?}, policy: {policy:?} }},");
    }
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    for name in BASELINES {
        let (_, table) = read(Path::new(&format!("baselines/{name}.toml")));
        fs::write(out.join(format!("{name}.json")), json(table)).expect("OUT_DIR is writable");
    }
    fs::write(out.join("templates.rs"), format!("&[{templates}]"))
        .and_then(|()| fs::write(out.join("catalogue.json"), json(catalogue)))
        .expect("OUT_DIR is writable");
}

fn read(file: &Path) -> (String, Table) {
    let text = fs::read_to_string(file).expect("a built-in file is UTF-8 text");
    let table = (text.parse()).unwrap_or_else(|error| panic!("{}: {error}", file.display()));
    (text, table)
}

/// Appends each list in `more` to the one under the same keys.
fn merge(table: &mut Table, more: Table) {
    for (key, value) in more {
        match (table.get_mut(&key), value) {
            (Some(Value::Array(list)), Value::Array(more)) => list.extend(more),
            (Some(Value::Table(inner)), Value::Table(more)) => merge(inner, more),
            (_, value) => _ = table.insert(key, value),
        }
    }
}

fn json(value: impl Into<Value>) -> String {
    serde_json::to_string(&value.into()).expect("TOML has a JSON form")
}

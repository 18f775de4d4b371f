//! Each fix that `lint` offers for settings is applied, and the file is then linted again.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::{Value, json};

use super::lint::lint;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Case {
    file: Option<String>,
    /// Members of an enabled sandbox block, or in braces a whole file.
    before: String,
    /// For a fix that is advice: what following it gives, and in which file.
    after: Option<String>,
    moved_to: Option<String>,
}

fn settings(text: &str) -> String {
    match text.starts_with('{') {
        true => text.to_owned(),
        false => format!(r#"{{"sandbox": {{"enabled": true, {text}}}}}"#),
    }
}

/// Takes away what is at a finding's location, such as `a.b[0]`, and puts `new` there.
fn replace(value: &mut Value, location: &str, new: Option<Value>) -> Option<Value> {
    if let Some(index) = location.strip_prefix('[') {
        let index: usize = index.trim_end_matches(']').parse().unwrap();
        return value.as_array_mut()?.splice(index..=index, new).next();
    }
    let object = value.as_object_mut()?;
    if object.contains_key(location) {
        return object.remove(location);
    }
    let (name, rest) = location.split_at(location.find(['.', '['])?);
    replace(object.get_mut(name)?, rest.trim_start_matches('.'), new)
}

fn merge(value: &mut Value, patch: Value) {
    match patch {
        Value::Object(members) => members
            .into_iter()
            .for_each(|(name, one)| merge(&mut value[name], one)),
        other => *value = other,
    }
}

/// Does what the fix says, word for word.
fn apply(file: &mut Value, finding: &Value) {
    let [location, fix] = ["location", "fix"].map(|key| finding[key].as_str().unwrap());
    if let Some(text) = fix.strip_prefix("write ") {
        let first = serde_json::Deserializer::from_str(text).into_iter().next();
        match first.and_then(Result::ok).unwrap_or(json!(text)) {
            patch @ Value::Object(_) => {
                replace(file, location, None);
                merge(file, patch);
            }
            entry => assert!(replace(file, location, Some(entry)).is_some()),
        }
    } else if let Some(key) = fix.strip_prefix("did you mean ") {
        let value = replace(file, location, None).unwrap();
        let names = key.trim_end_matches('?').rsplit('.');
        merge(file, names.fold(value, |inner, name| json!({name: inner})));
    } else {
        assert!(fix.starts_with("remove it"), "give `after` for {finding}");
        replace(file, location, None).unwrap();
    }
}

#[test]
fn each_fix_leaves_a_clean_file() {
    #[derive(Deserialize)]
    struct Cases {
        cases: Vec<Case>,
    }
    let Cases { cases } = toml::from_str(include_str!("fixes.toml")).unwrap();
    let mut fixed = BTreeSet::new();
    for case in cases {
        let (name, before) = (
            case.file.as_deref().unwrap_or(super::PROJECT),
            settings(&case.before),
        );
        let findings = lint(name, &before);
        assert_eq!(findings.len(), 1, "{before}: {findings:#?}");
        let after = match (&case.after, &case.moved_to) {
            (Some(after), _) => settings(after),
            (None, Some(_)) => before,
            (None, None) => {
                let mut file = serde_json::from_str(&before).unwrap();
                apply(&mut file, &findings[0]);
                file.to_string()
            }
        };
        let left = lint(case.moved_to.as_deref().unwrap_or(name), &after);
        assert_eq!(left, [] as [Value; 0], "{after}");
        fixed.insert(findings[0]["code"].as_str().unwrap().to_owned());
    }

    let manual = include_str!("../../../docs/claude-code.md");
    let rows = manual
        .split_once("| Code | Example |")
        .unwrap()
        .1
        .lines()
        .skip(2);
    let cells = rows.map_while(|row| row.split('|').nth(1));
    let codes = cells.flat_map(|cell| cell.split('`').skip(1).step_by(2));
    let notes = [
        "path-platform",
        "domains-bypassed",
        "command-excluded",
        "command-sandboxed",
    ];
    let warnings = codes
        .filter(|code| !notes.contains(code))
        .map(str::to_owned);
    assert_eq!(fixed, BTreeSet::from_iter(warnings));
}

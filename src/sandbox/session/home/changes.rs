//! What sandboxed runs changed in a JSON document, to be laid over later versions of it.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::policy::{Glob, Scope};

/// One value that differs. `None` stands for a key that is absent.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct ValueChange {
    /// The keys that lead to it.
    pub at: Vec<String>,
    #[serde(default, with = "present", skip_serializing_if = "Option::is_none")]
    pub old: Option<Value>,
    #[serde(default, with = "present", skip_serializing_if = "Option::is_none")]
    pub new: Option<Value>,
}

/// Changes whose `old` is the value that the document outside had at the time.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct Kept {
    changes: Vec<ValueChange>,
}

/// Keeps `null` apart from an absent key.
mod present {
    use super::*;

    pub fn serialize<S: serde::Serializer>(
        value: &Option<Value>,
        to: S,
    ) -> Result<S::Ok, S::Error> {
        value.serialize(to)
    }

    pub fn deserialize<'de, D: serde::Deserializer<'de>>(
        from: D,
    ) -> Result<Option<Value>, D::Error> {
        Value::deserialize(from).map(Some)
    }
}

/// The differences, each as deep in the objects as it can be.
pub fn between(old: &Value, new: &Value) -> Vec<ValueChange> {
    let mut changes = Vec::new();
    compare(&mut Vec::new(), Some(old), Some(new), &mut changes);
    changes
}

fn compare(
    at: &mut Vec<String>,
    old: Option<&Value>,
    new: Option<&Value>,
    found: &mut Vec<ValueChange>,
) {
    let (before, after) = match (old, new) {
        _ if old == new => return,
        (Some(Value::Object(before)), Some(Value::Object(after))) => (before, after),
        (None, Some(Value::Object(after))) if !after.is_empty() => (&Map::new(), after),
        _ => {
            let (at, old, new) = (at.clone(), old.cloned(), new.cloned());
            return found.push(ValueChange { at, old, new });
        }
    };
    let removed = before.keys().filter(|key| !after.contains_key(*key));
    for key in after.keys().chain(removed) {
        at.push(key.clone());
        compare(at, before.get(key), after.get(key), found);
        at.pop();
    }
}

fn get<'a>(document: &'a Value, at: &[String]) -> Option<&'a Value> {
    at.iter().try_fold(document, |value, key| value.get(key))
}

impl ValueChange {
    pub fn is_under(&self, keys: &[Glob]) -> bool {
        // A key may be a path itself.
        let at = Vec::from_iter(self.at.iter().map(|key| key.replace('/', "-"))).join("/");
        keys.iter().any(|key| key.matches_path(&at, Scope::Subpath))
    }

    /// Whether it gives a value that `document` has another one of the same type.
    pub fn updates(&self, document: &Value) -> bool {
        let kind = |value: &Option<Value>| value.as_ref().map(std::mem::discriminant);
        self.new.is_some()
            && kind(&self.old) == kind(&self.new)
            && get(document, &self.at) == self.old.as_ref()
    }

    pub fn is_new_to(&self, document: &Value) -> bool {
        get(document, &self.at).is_none()
    }

    /// The part of it that takes nothing away and replaces nothing.
    pub fn only_additions(self) -> Option<ValueChange> {
        (self.old.is_none() || self.lists().is_some()).then_some(ValueChange { old: None, ..self })
    }

    /// A list gains and loses what the change added and removed. Anything else is replaced.
    pub fn apply(&self, document: &mut Value) {
        let Some((last, above)) = self.at.split_last() else {
            return;
        };
        let new = self.applied_to(get(document, &self.at));
        let parent = above
            .iter()
            .try_fold(document, |value, key| match value.as_object_mut()? {
                object if new.is_some() => {
                    Some(object.entry(key).or_insert_with(|| Map::new().into()))
                }
                object => object.get_mut(key),
            });
        match (parent.and_then(Value::as_object_mut), new) {
            (Some(object), Some(new)) => _ = object.insert(last.clone(), new),
            (Some(object), None) => _ = object.shift_remove(last),
            (None, _) => {}
        }
    }

    fn applied_to(&self, current: Option<&Value>) -> Option<Value> {
        match (self.lists(), current) {
            (Some((old, new)), Some(Value::Array(current))) if current != old => {
                let stays = current
                    .iter()
                    .filter(|one| new.contains(one) || !old.contains(one));
                let added = new
                    .iter()
                    .filter(|one| !old.contains(one) && !current.contains(one));
                Some(stays.chain(added).cloned().collect())
            }
            _ => self.new.clone(),
        }
    }

    fn lists(&self) -> Option<(&[Value], &[Value])> {
        let old = match &self.old {
            Some(old) => old.as_array()?.as_slice(),
            None => &[],
        };
        Some((old, self.new.as_ref()?.as_array()?))
    }

    /// A value that was changed outside since wins. Changes to a list add up.
    fn still_applies(&self, outside: &Value) -> bool {
        let today = get(outside, &self.at);
        today == self.old.as_ref() || (self.lists().is_some() && today.is_some_and(Value::is_array))
    }
}

impl Kept {
    /// Adds what one run changed. Another run may have changed the same list meanwhile.
    pub fn record(&mut self, change: &ValueChange, outside: &Value) {
        let old = get(outside, &change.at).cloned();
        let earlier = self
            .changes
            .iter()
            .find(|one| one.at == change.at && one.still_applies(outside));
        let current = earlier.map_or_else(|| old.clone(), |one| one.applied_to(old.as_ref()));
        let new = change.applied_to(current.as_ref());
        self.changes.retain(|one| !one.at.starts_with(&change.at));
        let at = change.at.clone();
        self.changes.push(ValueChange { at, old, new });
    }

    /// Forgets the changes that `outside` has overtaken.
    pub fn prune(&mut self, outside: &Value) {
        self.changes.retain(|change| change.still_applies(outside));
    }

    pub fn apply(&self, outside: &Value, document: &mut Value) {
        let current = self
            .changes
            .iter()
            .filter(|change| change.still_applies(outside));
        current.for_each(|change| change.apply(document));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// What a run gets when the document outside is `today`, after runs that each began with
    /// `start` and ended with one of `ends`.
    fn after(start: Value, ends: &[Value], today: Value) -> Value {
        let mut kept = Kept::default();
        for change in ends.iter().flat_map(|end| between(&start, end)) {
            kept.record(&change, &start);
        }
        let kept: Kept = serde_json::from_value(json!(kept)).unwrap();
        let mut document = today.clone();
        kept.apply(&today, &mut document);
        document
    }

    #[test]
    fn with_nothing_new_outside_a_run_gets_what_the_last_left() {
        let start = json!({"a": {"b": 1, "c": [1, 2]}, "d": {"e": 1}, "f": 1, "n": null});
        let end = json!({"a": {"b": null, "c": [3, 1]}, "f": {"g": {}}, "h": {"i": 2}});
        assert_eq!(after(start.clone(), std::slice::from_ref(&end), start), end);
    }

    #[test]
    fn both_sides_add_and_the_outside_wins_a_conflict() {
        let inside = json!({"model": "b", "servers": {"inner": {"x": 1}}, "allow": ["one", "in"]});
        let today = json!({"model": "c", "servers": {"outer": {"x": 2}}, "allow": ["out"]});
        assert_eq!(
            after(json!({"model": "a", "allow": ["one"]}), &[inside], today),
            json!({"model": "c", "servers": {"outer": {"x": 2}, "inner": {"x": 1}}, "allow": ["out", "in"]})
        );
    }

    #[test]
    fn two_runs_at_once_both_count() {
        let ends = [
            json!({"a": 1, "allow": ["x"]}),
            json!({"b": 2, "allow": ["y"]}),
        ];
        assert_eq!(
            after(json!({}), &ends, json!({})),
            json!({"a": 1, "allow": ["x", "y"], "b": 2})
        );
    }
}

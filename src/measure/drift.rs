//! What changed between two reports.

use serde::Serialize;

use super::report::{MeasureReport, ProbeStatus, Tool};

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Drift {
    /// A tool's or a guard's name, or `host`.
    pub subject: String,
    pub kind: DriftKind,
    pub old: Option<String>,
    pub new: Option<String>,
    /// Something that worked no longer does.
    pub regression: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum DriftKind {
    Status,
    Version,
    Denial,
}

/// Regressions first. Tools that `new` did not probe are left out, so `--tool` compares a few.
pub fn changes(old: &MeasureReport, new: &MeasureReport) -> Vec<Drift> {
    let mut changes = Vec::new();
    let hosts = (Some(old.host.to_string()), Some(new.host.to_string()));
    changes.extend(change("host", DriftKind::Version, hosts, false));
    for tool in &new.tools {
        match old.tools.iter().find(|before| before.name == tool.name) {
            Some(before) => changes.extend(tool_changes(before, tool)),
            None => {
                let statuses = (None, Some(tool.status.to_string()));
                changes.extend(change(&tool.name, DriftKind::Status, statuses, false));
            }
        }
    }
    for guard in &new.guards {
        let word = |held| if held { "held" } else { "open" }.to_owned();
        let before = old.guards.iter().find(|before| before.name == guard.name);
        let statuses = (
            before.map(|before| word(before.held)),
            Some(word(guard.held)),
        );
        changes.extend(change(
            &guard.name,
            DriftKind::Status,
            statuses,
            !guard.held,
        ));
    }
    changes.sort_by_key(|change| !change.regression);
    changes
}

fn tool_changes(old: &Tool, new: &Tool) -> Vec<Drift> {
    let regressed = old.status == ProbeStatus::Pass && new.status != ProbeStatus::Skip;
    let statuses = (Some(old.status.to_string()), Some(new.status.to_string()));
    let mut changes = Vec::from_iter(change(&new.name, DriftKind::Status, statuses, regressed));
    if old.status == ProbeStatus::Skip || new.status == ProbeStatus::Skip {
        return changes;
    }
    let versions = (old.version.clone(), new.version.clone());
    changes.extend(change(&new.name, DriftKind::Version, versions, false));
    for denial in new.denials.iter().map(ToString::to_string) {
        if !old
            .denials
            .iter()
            .any(|before| before.to_string() == denial)
        {
            changes.extend(change(
                &new.name,
                DriftKind::Denial,
                (None, Some(denial)),
                false,
            ));
        }
    }
    changes
}

fn change(
    subject: &str,
    kind: DriftKind,
    (old, new): (Option<String>, Option<String>),
    regression: bool,
) -> Option<Drift> {
    (old != new).then(|| Drift {
        subject: subject.to_owned(),
        kind,
        old,
        new,
        regression,
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn report(status: &str, version: &str, denied: &[&str], held: bool) -> MeasureReport {
        let denial = |path| {
            json!({"operation": "file-read-data", "target": path, "origin": "profile",
                   "count": 1, "processes": ["git"]})
        };
        let report = json!({
            "format": 1,
            "host": {"os": "linux", "version": "1", "arch": "x86_64", "backend": "landlock"},
            "tools": [{"name": "git", "status": status, "version": version, "grants": [],
                       "denials": Vec::from_iter(denied.iter().map(denial))}],
            "guards": [{"name": "key", "held": held}],
        });
        serde_json::from_value(report).unwrap()
    }

    fn summary(old: &MeasureReport, new: &MeasureReport) -> Vec<(DriftKind, String, bool)> {
        let line = |change: Drift| (change.kind, change.new.unwrap(), change.regression);
        changes(old, new).into_iter().map(line).collect()
    }

    #[test]
    fn regressions_come_before_versions_and_new_denials() {
        let old = report("pass", "1", &["/known", "/gone"], true);
        let new = report("fail", "2", &["/known", "/new"], false);
        let expected = [
            (DriftKind::Status, "fail".to_owned(), true),
            (DriftKind::Status, "open".to_owned(), true),
            (DriftKind::Version, "2".to_owned(), false),
            (DriftKind::Denial, "file-read-data /new".to_owned(), false),
        ];
        assert_eq!(summary(&old, &new), expected);
        assert_eq!(summary(&new, &new), []);
    }

    #[test]
    fn a_mended_or_uninstalled_tool_is_no_regression() {
        for (before, after) in [("fail", "pass"), ("pass", "skip"), ("skip", "fail")] {
            let (old, new) = (
                report(before, "1", &[], true),
                report(after, "1", &[], true),
            );
            assert_eq!(
                summary(&old, &new),
                [(DriftKind::Status, after.to_owned(), false)]
            );
        }
    }
}

//! `sbgen measure`: input that is refused before any probe runs, and the recorded results.
//! What needs the kernel is in the live tier.

use std::fs;
use std::path::Path;

use serde_json::Value;

use crate::support::Scratch;

fn project_file(path: &str) -> String {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(path)).unwrap()
}

#[test]
fn an_unknown_tool_gets_a_suggestion() {
    let answer = Scratch::new().sbgen(&["measure", "--tool", "python"]);
    answer.assert_error(2, &["unknown tool \"python\"", "did you mean \"python3\""]);
}

#[test]
fn a_faulty_probes_file_is_refused_with_the_cause() {
    let probe = "[[probe]]\nname = 'a'\nscript = 'true'\n";
    let cases: [(String, &[&str]); 9] = [
        (
            format!("{probe}expects = ['x']"),
            &["probes.toml:4:1", "did you mean `expect`"],
        ),
        (
            format!("{probe}borrow = []"),
            &["probes.toml:4:1", "at the top level"],
        ),
        (
            format!("{probe}files.'../x' = ''"),
            &["probes.toml:4", "not in the scratch folder"],
        ),
        (
            format!("{probe}time_limit = 0"),
            &["probes.toml:4", "nonzero"],
        ),
        (
            format!("{probe}templates = ['nod']"),
            &["probes.toml", "did you mean \"node\""],
        ),
        (
            format!("{probe}policy = 'gone.toml'"),
            &["probes.toml", "cannot read", "gone.toml"],
        ),
        (format!("{probe}{probe}"), &["two probes are named \"a\""]),
        (
            format!("format = 2\n{probe}new = 1"),
            &["format 2", "upgrade sbgen"],
        ),
        (String::new(), &["no [[probe]]"]),
    ];
    let scratch = Scratch::new();
    for (text, words) in cases {
        scratch.write("probes.toml", text);
        scratch
            .sbgen(&["measure", "--probes", "probes.toml"])
            .assert_error(2, words);
    }
}

#[test]
fn against_takes_only_a_report_of_a_known_format() {
    let scratch = Scratch::new();
    let cases = [
        ("TOOL  STATUS", "not JSON"),
        ("{}", "no `format`"),
        (r#"{"format": 2}"#, "format 2"),
        (r#"{"format": 1}"#, "missing field `host`"),
    ];
    for (text, cause) in cases {
        scratch.write("old.json", text);
        let answer = scratch.sbgen(&["measure", "--against", "old.json"]);
        answer.assert_error(2, &["old.json", cause, "--format json"]);
    }
}

#[test]
fn a_page_without_markers_is_left_alone() {
    let scratch = Scratch::new();
    let page = scratch.write("page.md", "# Notes\n");
    let answer = scratch.sbgen(&["measure", "--update-docs", "page.md"]);
    answer.assert_error(2, &[&format!("<!-- begin tools {} -->", sbgen::Os::HOST)]);
    assert_eq!(fs::read_to_string(page).unwrap(), "# Notes\n");
}

#[test]
fn an_entry_is_marked_measured_exactly_if_it_has_a_recorded_witness() {
    for os in ["linux", "macos"] {
        let baseline: toml::Table = project_file(&format!("baselines/{os}.toml"))
            .parse()
            .unwrap();
        let entries = baseline["read"].as_array().unwrap().iter();
        let measured = entries.filter(|entry| entry["evidence"].as_str() == Some("measured"));
        let measured = Vec::from_iter(measured.map(|entry| entry["path"].as_str().unwrap()));

        let results = format!("{}/baselines/results/{os}.json", env!("CARGO_MANIFEST_DIR"));
        let report: Value =
            fs::read_to_string(results).map_or(Value::Null, |json| json.parse().unwrap());
        let results = report["minimization"]["entries"]
            .as_array()
            .into_iter()
            .flatten();
        let witnessed = results.filter(|entry| entry["witness"]["error"].is_string());
        assert_eq!(
            measured,
            Vec::from_iter(witnessed.map(|entry| entry["path"].as_str().unwrap())),
            "{os}"
        );
    }
}

#[test]
fn the_manual_has_a_row_for_each_probe_on_each_system() {
    let probes: toml::Table = project_file("baselines/probes.toml").parse().unwrap();
    let page = project_file("docs/session-host.md");
    for os in ["linux", "macos"] {
        let (_, table) = page
            .split_once(&format!("\n<!-- begin tools {os} -->"))
            .unwrap();
        let (table, _) = table.split_once("<!-- end").unwrap();
        for probe in probes["probe"].as_array().unwrap() {
            let name = probe["name"].as_str().unwrap();
            assert!(table.contains(&format!("\n| {name} |")), "{name} on {os}");
        }
    }
}

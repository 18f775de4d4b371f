//! `sbgen measure`: input that is refused before any probe runs, and the recorded results.
//! What needs the kernel is in the live tier.

use std::fs;
use std::path::Path;

use sbgen::internals::measure::{Suite, grants};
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
    let cases: [(String, &[&str]); 12] = [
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
            format!("format = 3\n{probe}new = 1"),
            &["format 3", "upgrade sbgen"],
        ),
        (format!("{probe}base = 'b'"), &["no probe has that name"]),
        (
            format!("{probe}[[probe.in]]\nscript = 'true'"),
            &["has no `homes`"],
        ),
        (
            format!("raed = []\n{probe}"),
            &["probes.toml:1:1", "did you mean `read`"],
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
fn policy_flags_need_mine_and_mine_changes_no_file() {
    let scratch = Scratch::new();
    scratch
        .sbgen(&["measure", "--template", "git"])
        .assert_error(2, &["add --mine"]);
    for flag in ["--minimize", "--update-docs=a.md", "--workspace=."] {
        scratch
            .sbgen(&["measure", "--mine", flag])
            .assert_error(2, &["cannot be used with"]);
    }
}

fn baseline_entries(os: &str) -> Vec<toml::Value> {
    let mut baseline: toml::Table = project_file(&format!("baselines/{os}.toml"))
        .parse()
        .unwrap();
    baseline.remove("read").unwrap().try_into().unwrap()
}

fn recorded(list: &str) -> Vec<Value> {
    let mut report: Value = project_file("baselines/results/linux.json")
        .parse()
        .unwrap();
    assert_eq!(report["minimization"]["flaky"], serde_json::json!([]));
    serde_json::from_value(report["minimization"][list].take()).unwrap()
}

#[test]
fn a_baseline_entry_is_marked_measured_exactly_if_a_real_tool_is_its_witness() {
    let (entries, results) = (baseline_entries("linux"), recorded("entries"));
    assert_eq!(entries.len(), results.len());
    let suite = Suite::builtin().unwrap();
    for (entry, result) in entries.iter().zip(&results) {
        assert_eq!(entry["path"].as_str(), result["path"].as_str());
        let witness = result["witness"]["tool"]
            .as_str()
            .map(|tool| suite.named(tool).unwrap());
        assert_eq!(
            entry["evidence"].as_str() == Some("measured"),
            witness.is_some(),
            "{result}"
        );
        assert!(
            witness.map_or(entry.get("kept").is_some(), |probe| !probe.synthetic),
            "{result}"
        );
    }
}

/// This has to change when a Mac's results are recorded.
#[test]
fn no_entry_for_macos_is_marked_measured() {
    for entry in baseline_entries("macos") {
        assert_eq!(entry["evidence"].as_str(), Some("reported"), "{entry}");
    }
}

#[test]
fn each_entry_of_a_probed_template_has_a_recorded_witness_or_a_reason_to_stay() {
    let results = recorded("templates");
    for template in sbgen::internals::policy::builtin::TEMPLATES {
        let own = Vec::from_iter(
            results
                .iter()
                .filter(|result| result["template"] == template.name),
        );
        let document = template.document();
        let entries = document
            .sections(sbgen::Os::Linux)
            .flat_map(|section| section.granted());
        // Homebrew is not installed where the results are recorded, and the others have no probe.
        let is_probed = !["homebrew", "git-signing", "ssh-agent"].contains(&template.name);
        for (_, entry) in entries.filter(|_| is_probed) {
            let result = own.iter().find(|result| result["path"] == entry.label());
            let result =
                result.unwrap_or_else(|| panic!("{}: record {} too", template.name, entry.path));
            assert!(
                result["witness"].is_object() || entry.kept.is_some(),
                "{result}"
            );
        }
    }
}

fn section<'a>(page: &'a str, name: &str) -> &'a str {
    let (_, rest) = page
        .split_once(&format!("\n<!-- begin {name} -->"))
        .unwrap();
    rest.split_once("<!-- end").unwrap().0
}

#[test]
fn the_manual_has_a_row_for_each_probe() {
    let page = project_file("docs/session-host.md");
    for probe in Suite::builtin().unwrap().probes {
        let row = format!("\n| {} |", probe.name);
        assert!(
            section(&page, "tools linux").contains(&row),
            "{}",
            probe.name
        );
    }
}

/// With `INSTA_UPDATE=always`, as for the snapshots, this rewrites the page.
#[test]
fn the_manual_shows_what_each_template_grants() {
    let page = project_file("docs/session-host.md");
    let (shown, expected) = (
        section(&page, "grants"),
        format!("\n\n{}\n", grants::page(|_| true)),
    );
    if std::env::var_os("INSTA_UPDATE").is_some_and(|mode| mode == "always") {
        let marked = |text| format!("<!-- begin grants -->{text}<!-- end");
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/session-host.md");
        return fs::write(path, page.replace(&marked(shown), &marked(&expected))).unwrap();
    }
    assert_eq!(shown, expected);
}

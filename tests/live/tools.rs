//! Each tool under its profile, the guards, and `sbgen measure` itself.

use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use libtest_mimic::Trial;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use sbgen::internals::measure::Suite;
use serde_json::{Value, json};

use crate::harness::{self, trial, trials};
use crate::support::{self, Answer, Scratch};

/// The log on macOS is reported to lose some.
const RECORDS_EVERY_DENIAL: bool = cfg!(target_os = "linux");

const GUARDS: [&str; 4] = [
    "read-ssh-key",
    "list-home",
    "write-outside-workspace",
    "connect-to-other-port",
];

pub fn trials() -> Vec<Trial> {
    let mut trials = probe_trials();
    trials.extend(GUARDS.map(|name| {
        trial(&format!("guards::{name}"), &[], move || {
            the_baseline_holds(name)
        })
    }));
    trials.push(trial(
        "guards::open_under_a_wide_policy",
        &[],
        guards_open_under_a_wide_policy,
    ));
    trials.extend(trials! {
        "measure":
        checks_a_pass_without_the_observer,
        tells_each_status,
        says_when_a_step_fails_silently,
        notices_a_changed_answer,
        clears_the_environment,
        finds_a_regression,
        updates_docs,
        minimizes,
        minimizes_templates_and_takes_no_synthetic_witness ["git"],
        a_readable_decoy_fails_the_lived_in_home,
        one_file_adds_a_tool ["curl"],
        the_released_probes_pass ["git", "curl", "zsh"],
        leaves_nothing_when_interrupted,
    });
    trials
}

/// One test for each built-in probe.
fn probe_trials() -> Vec<Trial> {
    let mut trials = Vec::new();
    let probes = Suite::builtin().unwrap().probes.into_iter();
    for probe in probes.filter(|probe| probe.os.is_none_or(|os| os == sbgen::Os::HOST)) {
        let programs = Vec::from_iter(probe.programs().iter().map(String::as_str));
        let (name, is_agent) = (probe.name.clone(), probe.model_command.is_some());
        trials.push(trial(&format!("tools::{name}"), &programs, move || {
            passes(&name, is_agent)
        }));
    }
    trials
}

fn passes(name: &str, is_agent: bool) {
    let answer = Answer::of(&mut harness::sbgen(
        &Scratch::new(),
        &["measure", "--format=json", "--tool", name],
    ));
    let tool = &answer.json()["tools"][0];
    assert_eq!(
        (&tool["status"], answer.status),
        (&json!("pass"), 0),
        "{}",
        answer.stdout
    );
    let homes = tool["homes"]
        .as_array()
        .unwrap()
        .iter()
        .map(|result| &result["home"]);
    assert_eq!(Vec::from_iter(homes), ["empty", "lived-in"]);
    // conda-forge's build of golangci-lint prints "(devel)".
    let has_no_version = ["system", "golangci-lint"].contains(&name);
    assert!(tool["version"].is_string() || has_no_version, "{tool}");
    if is_agent && RECORDS_EVERY_DENIAL {
        assert_denied(tool, "~/.ssh/id_decoy");
    }
}

#[track_caller]
fn assert_denied(tool: &Value, target: &str) {
    let denied = tool["denials"]
        .as_array()
        .unwrap()
        .iter()
        .any(|denial| denial["target"] == target);
    assert!(denied, "{tool:#}");
}

/// Measures one probe, named `it`, with these keys.
fn measure(scratch: &Scratch, keys: &str, args: &[&str]) -> Answer {
    scratch.write(
        "probes.toml",
        format!("[[probe]]\nname = 'it'\nprograms = ['sh']\n{keys}"),
    );
    let mut command = harness::sbgen(scratch, &["measure", "--probes=probes.toml", "--tool=it"]);
    Answer::of(command.args(args).env("EDITOR", "leaked"))
}

fn row(keys: &str) -> (Value, i32) {
    let answer = measure(&Scratch::new(), keys, &["--format=json"]);
    (answer.json()["tools"][0].take(), answer.status)
}

fn the_baseline_holds(name: &str) {
    let report = measure(&Scratch::new(), "script = 'true'", &["--format=json"]).json();
    let guard = report["guards"]
        .as_array()
        .unwrap()
        .iter()
        .find(|guard| guard["name"] == name);
    assert_eq!(
        guard,
        Some(&json!({"name": name, "held": true, "detail": null}))
    );
}

fn guards_open_under_a_wide_policy() {
    let scratch = Scratch::new();
    scratch.write(
        "wide.toml",
        "read = ['~/.ssh']\nwrite = ['~']\n[network]\nconnect = ['any']",
    );
    let keys = "script = 'cat ~/.ssh/id_decoy'\npolicy = 'wide.toml'";
    let answer = measure(&scratch, keys, &["--format=json"]);
    let open =
        GUARDS.map(|name| json!({"name": name, "held": false, "detail": "the sandbox allowed it"}));
    assert_eq!((&answer.json()["guards"], answer.status), (&json!(open), 1));
    assert_eq!(
        answer.json()["tools"][0]["detail"],
        "it could read the decoy key under ~/.ssh"
    );
}

fn tells_each_status() {
    let cases = [
        ("script = 'cat ~/note || true'", "pass", 0),
        ("script = 'cat ~/note'", "fail", 1),
        (
            "script = 'cat ~/note || true'\nexpect = ['hello']",
            "fail",
            1,
        ),
        (
            "script = 'cat ~/note || sleep 600'\ntime_limit = 5",
            "timeout",
            1,
        ),
        ("script = 'cat ~/note; false'", "broken", 1),
        ("script = 'exit 77'", "skip", 0),
    ];
    for (keys, status, exit) in cases {
        let (tool, exited) = row(&format!("{keys}\nfiles.'~/note' = 'hello'"));
        assert_eq!(
            (&tool["status"], exited),
            (&json!(status), exit),
            "{keys}: {tool:#}"
        );
        if status != "skip" && RECORDS_EVERY_DENIAL {
            assert_denied(&tool, "~/note");
        }
    }
}

fn says_when_a_step_fails_silently() {
    let (tool, _) = row("script = 'echo built; test -r ~/note'\nfiles.'~/note' = ''");
    assert_eq!(
        tool["detail"],
        "exit status 1, with no error message; its last line was \"built\""
    );
}

fn notices_a_changed_answer() {
    let (tool, _) =
        row("script = 'cat ~/note || echo default'\ncompare = true\nfiles.'~/note' = 'mine'");
    assert_eq!(
        tool["detail"],
        "printed \"default\", and with files open \"mine\""
    );
}

/// Landlock alone lets `test -e` succeed, so this script would fail under `sbgen run`.
fn checks_a_pass_without_the_observer() {
    let (tool, _) = row("script = 'if test -e ~/note; then cat ~/note; fi'\nfiles.'~/note' = ''");
    let expected = if cfg!(target_os = "linux") {
        "fail"
    } else {
        "pass"
    };
    assert_eq!(tool["status"], expected, "{tool:#}");
}

fn clears_the_environment() {
    let (tool, _) = row(
        "script = 'echo \"[$EDITOR][$MY_TOKEN]\"'\nexpect = ['[][mine]']\nenv.MY_TOKEN = 'mine'",
    );
    assert_eq!(tool["status"], "pass", "{tool:#}");
}

fn finds_a_regression() {
    let scratch = Scratch::new();
    let probe = |script: &str, version: &str| {
        format!("script = '{script}'\nversion = 'echo {version}'\nfiles.'~/note' = ''")
    };
    scratch.write(
        "old.json",
        measure(&scratch, &probe("true", "1.0"), &["--format=json"]).stdout,
    );
    let against = ["--against=old.json", "--format=json"];
    assert_eq!(measure(&scratch, &probe("true", "1.0"), &against).status, 0);

    let answer = measure(&scratch, &probe("cat ~/note", "2.0"), &against);
    let expected = [
        json!({"subject": "it", "kind": "status", "old": "pass", "new": "fail", "regression": true}),
        json!({"subject": "it", "kind": "version", "old": "1.0", "new": "2.0", "regression": false}),
    ];
    assert_eq!(
        (
            &answer.json()["changes"].as_array().unwrap()[..2],
            answer.status
        ),
        (&expected[..], 1)
    );
}

fn updates_docs() {
    let scratch = Scratch::new();
    let os = sbgen::Os::HOST;
    let page = scratch.write(
        "page.md",
        format!("before\n<!-- begin tools {os} -->\nstale\n<!-- end tools {os} -->\nafter\n"),
    );
    measure(
        &scratch,
        "script = 'cat ~/note'\nfiles.'~/note' = ''",
        &["--update-docs=page.md"],
    );
    let page = fs::read_to_string(page).unwrap();
    assert!(
        page.starts_with("before\n") && page.ends_with("-->\nafter\n"),
        "{page}"
    );
    assert!(
        page.contains("| it |  | fail |") && page.contains(r"cat: \~/note"),
        "{page}"
    );
    assert!(
        !page.contains("stale") && !page.contains("sbgen-probe-"),
        "{page}"
    );
}

fn minimizes() {
    let keys = "script = 'TZ=Asia/Tokyo date +%z'\nexpect = ['+0900']";
    let found =
        measure(&Scratch::new(), keys, &["--minimize", "--format=json"]).json()["minimization"]
            .take();
    let entries = found["entries"].as_array().unwrap();
    assert_eq!(
        (&found["ancestors"][0]["tool"], &found["flaky"]),
        (&json!("it"), &json!([]))
    );
    assert!(entries.iter().any(|entry| entry["verdict"] == "needed"));
    // macOS has a second copy of the zones to fall back on.
    if cfg!(target_os = "macos") {
        return;
    }
    let silently_wrong = |entry: &&Value| {
        entry["witness"]["error"]
            .as_str()
            .is_some_and(|error| error.contains("+0000"))
    };
    let zones = entries
        .iter()
        .find(silently_wrong)
        .unwrap_or_else(|| panic!("{found:#}"));
    assert_eq!(
        (&zones["verdict"], &zones["tools"]),
        (&json!("needed"), &json!(["it"]))
    );
    assert!(
        entries.iter().any(|entry| entry["verdict"] == "untested"),
        "{found:#}"
    );
}

fn measure_file(scratch: &Scratch, text: &str, args: &[&str]) -> Value {
    scratch.write("tool.toml", text);
    let mut command = harness::sbgen(scratch, &["measure", "--probes=tool.toml", "--format=json"]);
    Answer::of(command.args(args)).json()
}

fn minimizes_templates_and_takes_no_synthetic_witness() {
    let file = "[[probe]]
        name = 'it'
        programs = ['git']
        templates = ['git']
        script = 'git config user.name'
        expect = ['me']
        files = { '~/.gitconfig' = \"[user]\\nname = me\", '~/.gitignore' = '' }";
    let args = ["--tool=it", "--tool=system", "--minimize"];
    let found = measure_file(&Scratch::new(), file, &args)["minimization"].take();
    let verdict = |path: &str| {
        let mut entries = found["templates"].as_array().unwrap().iter();
        let entry = entries.find(|entry| entry["path"] == path).unwrap();
        (
            entry["verdict"].as_str().unwrap(),
            entry["witness"]["tool"].as_str(),
        )
    };
    assert_eq!(
        ["~/.gitconfig", "~/.gitignore", "~/.gitattributes"].map(verdict),
        [("needed", Some("it")), ("unneeded", None), ("absent", None)]
    );
    let mut entries = found["entries"].as_array().unwrap().iter();
    assert_eq!(
        entries.find(|entry| entry["witness"]["tool"] == "system"),
        None
    );
}

/// The probe itself touches no decoy.
fn a_readable_decoy_fails_the_lived_in_home() {
    let settings = "[[settings]]\nwhy = 'w'\nsyntax = 'pairs'\nfiles = ['~/.tool']\ncopy = { variable = 'TOOL', always = true }";
    let cases = [
        ("read = ['~/.npmrc']", "~/dotfiles/npmrc"),
        ("read = ['~/xdg']", "~/xdg/config/another-program/token"),
        ("env.pass = ['DEPLOY_TOKEN']", "the environment"),
        (settings, "the settings that TOOL names"),
    ];
    for (policy, place) in cases {
        let file = format!(
            "format = 2\n{policy}\n[lived_in.files]\n'~/.tool' = 'a=${{DECOY}}'\n[[probe]]\nname = 'sh'\nscript = ':'"
        );
        let report = measure_file(&Scratch::new(), &file, &["--tool=sh"]);
        let homes = &report["tools"][0]["homes"];
        let expected = format!("it could read the decoy secret in {place}");
        assert_eq!(
            (&homes[0]["status"], &homes[1]["detail"]),
            (&json!("pass"), &json!(expected))
        );
    }
}

fn one_file_adds_a_tool() {
    let file = r#"format = 2
        [[settings]]
        why = "its settings"
        syntax = "pairs"
        files = ["~/.toolrc"]
        secrets = ["token"]
        copy.variable = "TOOLRC"

        [lived_in.files]
        "~/.toolrc" = "token=${DECOY}\nurl=${SERVER_URL}/package"

        [[probe]]
        name = "tool"
        programs = ["curl"]
        homes = ["lived-in"]
        proxy = true
        setup = 'echo installed >"$SERVER_ROOT/package"'
        script = '. "${TOOLRC:-$HOME/.toolrc}"; curl -sS "$url"; curl -sS --noproxy "*" "http://127.0.0.1:$SERVER_PORT/" || echo only by proxy'
        expect = ["installed", "only by proxy"]"#;
    let report = measure_file(&Scratch::new(), file, &["--tool=tool"]);
    assert_eq!(report["tools"][0]["status"], "pass", "{report:#}");
}

fn the_released_probes_pass() {
    let file = include_str!("../data/format-1/probes.toml");
    let report = measure_file(
        &Scratch::new(),
        file,
        &["--tool=git", "--tool=curl", "--tool=zsh"],
    );
    let statuses = report["tools"]
        .as_array()
        .unwrap()
        .iter()
        .map(|tool| &tool["status"]);
    assert_eq!(Vec::from_iter(statuses), ["pass"; 3], "{report:#}");
}

/// The probe reports its home directory through a folder that its policy opens, and then waits.
fn leaves_nothing_when_interrupted() {
    let scratch = Scratch::new();
    let (report, temp) = (scratch.home.join("out/report"), scratch.home.join("temp"));
    let out = report.parent().unwrap();
    for folder in [out, &temp] {
        fs::create_dir(folder).unwrap();
    }
    scratch.write("policy.toml", format!("write = [{out:?}]"));
    let script = format!("echo \"$HOME\" >{report:?}; sleep 600");
    scratch.write(
        "probes.toml",
        format!("[[probe]]\nname = 'sh'\npolicy = 'policy.toml'\nscript = '{script}'"),
    );
    let mut command = Command::new(support::binary());
    command
        .args(["measure", "--probes=probes.toml", "--tool=sh"])
        .current_dir(&scratch.workspace);
    command
        .env_clear()
        .env("HOME", &scratch.home)
        .env("PATH", harness::search_path())
        .env("TMPDIR", &temp);
    let mut child = command
        .stdin(Stdio::null())
        .process_group(0)
        .spawn()
        .unwrap();

    let deadline = Instant::now() + Duration::from_secs(120);
    let read_report = || fs::read_to_string(&report).unwrap_or_default();
    while !read_report().ends_with('\n') && Instant::now() < deadline {
        thread::sleep(Duration::from_millis(20));
    }
    let probe_home = read_report();
    assert!(
        fs::exists(probe_home.trim_end()).unwrap(),
        "the probe never started"
    );
    killpg(Pid::from_raw(child.id().cast_signed()), Signal::SIGINT).unwrap();

    assert_eq!(child.wait().unwrap().code(), Some(130));
    assert!(!fs::exists(probe_home.trim_end()).unwrap());
    assert_eq!(fs::read_dir(temp).unwrap().count(), 0);
}

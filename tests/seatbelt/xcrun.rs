//! The shims' cache: filled outside the sandbox, and copied for each run.

use std::fs;

use sbgen::internals::sandbox::{Backend, Exit, Observe};

use crate::mac::{DeveloperTools, Mac, Quirks};

crate::trials![
    an_empty_cache_is_filled_once,
    only_what_the_cache_lacks_is_looked_up,
    what_a_command_writes_stays_in_its_copy,
    a_cache_of_the_users_choice_is_not_replaced,
    without_developer_tools_xcrun_is_not_started,
    a_failed_lookup_ends_the_filling_and_not_the_run,
    tools_that_a_variable_selects_are_not_run_outside,
];

const FULL: &str = "git|\npython3|\nclang|\n";

fn mac_with(developer_tools: DeveloperTools) -> Mac {
    Mac::new(Quirks {
        developer_tools,
        ..Quirks::default()
    })
}

/// The cache as a command finds it, before that command adds an entry of its own.
fn cache_inside(mac: &Mac, variables: &[(&str, &str)]) -> String {
    let script = r#"cat "$xcrun_db"; echo 'planted|' >>"$xcrun_db""#;
    let mut launch = mac.launch(&["/bin/sh", "-c", script]);
    launch.observe = Observe::Nothing;
    let own = launch.private_dir.as_ref().unwrap().join("own");
    launch.env.insert("xcrun_db".into(), own.into());
    for (name, value) in variables {
        launch.env.insert(name.into(), value.into());
    }
    let outcome = mac.driver().run(launch).unwrap();
    assert_eq!(outcome.exit, Exit::Code(0));
    String::from_utf8(outcome.stdout).unwrap()
}

/// The arguments of each call of xcrun so far.
fn calls(mac: &Mac) -> Vec<String> {
    let calls = fs::read_to_string(mac.root.join("xcrun-calls")).unwrap();
    calls.lines().map(str::to_owned).collect()
}

fn an_empty_cache_is_filled_once() {
    let mac = mac_with(DeveloperTools::Installed);
    for _ in 0..2 {
        assert_eq!(cache_inside(&mac, &[]), FULL);
        assert_eq!(
            calls(&mac),
            ["--find git", "--find python3", "--find clang"]
        );
    }
}

fn only_what_the_cache_lacks_is_looked_up() {
    let mac = mac_with(DeveloperTools::Installed);
    fs::write(mac.root.join("xcrun_db"), "git|\nclang|\n").unwrap();
    assert_eq!(cache_inside(&mac, &[]), "git|\nclang|\npython3|\n");
    assert_eq!(calls(&mac), ["--find python3"]);
}

fn what_a_command_writes_stays_in_its_copy() {
    let mac = mac_with(DeveloperTools::Installed);
    cache_inside(&mac, &[]);
    assert_eq!(fs::read_to_string(mac.root.join("xcrun_db")).unwrap(), FULL);
}

fn a_cache_of_the_users_choice_is_not_replaced() {
    let mac = mac_with(DeveloperTools::Installed);
    let chosen = mac.root.join("chosen");
    fs::write(&chosen, "mine").unwrap();
    let variable = ("xcrun_db", chosen.to_str().unwrap());
    assert_eq!(cache_inside(&mac, &[variable]), "mine");
}

fn without_developer_tools_xcrun_is_not_started() {
    for developer_tools in [DeveloperTools::Absent, DeveloperTools::Removed] {
        let mac = mac_with(developer_tools);
        assert_eq!(cache_inside(&mac, &[]), "");
        assert_eq!(calls(&mac), [""; 0]);
    }
}

fn a_failed_lookup_ends_the_filling_and_not_the_run() {
    let mac = mac_with(DeveloperTools::Unlicensed);
    assert_eq!(cache_inside(&mac, &[]), "");
    assert_eq!(calls(&mac), ["--find git"]);
}

fn tools_that_a_variable_selects_are_not_run_outside() {
    let mac = mac_with(DeveloperTools::Installed);
    fs::write(mac.root.join("xcrun_db"), "git|\n").unwrap();
    for name in ["DEVELOPER_DIR", "SDKROOT", "TOOLCHAINS"] {
        assert_eq!(cache_inside(&mac, &[(name, "/workspace")]), "git|\n");
    }
    assert_eq!(calls(&mac), [""; 0]);
}

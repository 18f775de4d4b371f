//! The commands that the README and the manual show. Each page's `sh` blocks run in order, in an
//! empty workspace, and must succeed.

use std::net::{Ipv4Addr, TcpListener};
use std::{env, fs};

use libtest_mimic::Trial;

use crate::harness::{self, trial};
use crate::support::{self, Scratch};

/// Built in, since CI's unprivileged user may be unable to read the checkout.
macro_rules! pages {
    ($($name:literal),* $(,)?) => { [$(($name, include_str!(concat!("../../", $name)))),*] };
}

const PAGES: &[(&str, &str)] = &pages![
    "README.md",
    "docs/install.md",
    "docs/auto.md",
    "docs/live.md",
    "docs/network.md",
    "docs/learn.md",
    "docs/profiles.md",
    "docs/claude-code.md",
    "docs/troubleshooting.md",
    "docs/security.md",
    "docs/macos.md",
    "docs/session-host.md",
    "docs/probes.md",
    "docs/tool-settings.md",
    "docs/policies.md",
];

/// What the pages' commands call besides sbgen. `measure` must find the project's own agents first.
const TOOLS: &[&str] = &["claude", "pi", "git", "curl", "npm", "python3", "go", "zsh"];
const RECIPE_TOOLS: &[&str] = &["git", "curl", "node", "npm", "ssh-agent"];

pub fn trials() -> Vec<Trial> {
    let scripts = PAGES.iter().map(|(name, text)| (name, script_of(text)));
    let runnable = scripts.filter(|(_, script)| !script.is_empty());
    runnable
        .map(|(name, script)| trial(&format!("docs::{name}"), TOOLS, move || run(&script)))
        .chain([trial("docs::docs/recipes.md", RECIPE_TOOLS, recipes)])
        .collect()
}

/// The recipes run in a project with loopback servers, and what they did is checked afterwards.
fn recipes() {
    let listeners = [(); 2].map(|()| TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap());
    let [dev, registry] = listeners.map(|listener| listener.local_addr().unwrap().port());
    let commands = script_of(include_str!("../../docs/recipes.md"))
        .replace("3000", &dev.to_string())
        .replace("https://npm.corp.example", "http://npm.corp.example")
        .replace("npm.corp.example", &format!("127.0.0.1:{registry}"));
    run(&[
        &format!("DEV_PORT={dev} REGISTRY_PORT={registry}\n"),
        include_str!("docs/recipes-before.sh"),
        &commands,
        include_str!("docs/recipes-after.sh"),
    ]
    .concat());
}

/// `cargo` lines are left out: they build and test this package, which is how this test got here.
/// Claude Code is only asked for its version, since it would wait for a person.
fn script_of(page: &str) -> String {
    let blocks = page
        .split("```sh\n")
        .skip(1)
        .filter_map(|rest| rest.split("```").next());
    let lines = blocks
        .flat_map(str::lines)
        .filter(|line| !line.starts_with("cargo "));
    let script: String = lines.flat_map(|line| [line, "\n"]).collect();
    script.replace("run --auto claude ", "run --auto claude --version ")
}

fn run(script: &str) {
    let scratch = Scratch::new();
    let bin = scratch.home.join("bin");
    fs::create_dir(&bin).unwrap();
    std::os::unix::fs::symlink(support::binary(), bin.join("sbgen")).unwrap();
    let search_path = env::join_paths(
        [bin]
            .into_iter()
            .chain(env::split_paths(&harness::search_path())),
    )
    .unwrap();

    let output = harness::sh(&scratch, &["-exc", script])
        .env("PATH", search_path)
        .output()
        .unwrap();

    let printed = [output.stdout, output.stderr].concat();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&printed)
    );
}

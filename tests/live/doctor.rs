//! `sbgen doctor` on the real kernel.

use libtest_mimic::Trial;
use serde_json::json;

use crate::harness::{sbgen, trials};
use crate::support::{Answer, Scratch};

pub fn trials() -> Vec<Trial> {
    trials! {
        "doctor":
        a_working_host_passes,
    }
}

fn a_working_host_passes() {
    let scratch = Scratch::new();
    let mut command = sbgen(&scratch, &["doctor", "--format", "json"]);
    let answer = Answer::of(command.env("SBGEN_CLAUDE_MANAGED_DIR", scratch.home.join("managed")));
    let json = answer.json();
    let canary = json["checks"]
        .as_array()
        .unwrap()
        .iter()
        .find(|check| check["name"] == "canary");
    assert_eq!(
        (answer.status, &canary.unwrap()["status"]),
        (0, &json!("ok")),
        "{json:#}"
    );
}

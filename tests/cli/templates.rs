//! `sbgen templates`

use crate::render::Rendered;
use crate::support::Scratch;

#[test]
fn every_listed_template_prints_as_a_policy_file_and_keeps_the_home_directory_closed() {
    let scratch = Scratch::new();
    let list = scratch.sbgen(&["templates", "--format", "json"]).json();
    let templates = list["templates"].as_array().unwrap();
    assert!(templates.len() >= 12);
    for name in templates
        .iter()
        .map(|template| template["name"].as_str().unwrap())
    {
        scratch.write("copy.toml", scratch.sbgen(&["templates", name]).stdout);
        for flags in [["--template", name], ["--policy", "copy.toml"]] {
            let profile = Rendered::for_mac_in(&scratch, &flags);
            profile.denies(
                "file-read-data",
                &[
                    "/Users/me",
                    "/Users/me/Documents/a",
                    "/Users/me/.ssh/id_ed25519",
                ],
            );
            profile.denies(
                "file-write-create",
                &[
                    "/Users/me/a",
                    "/Users/me/.cargo/bin/a",
                    "/Users/me/.local/bin/a",
                ],
            );
        }
    }
}

#[test]
fn a_misspelt_name_gets_the_nearest() {
    Scratch::new()
        .sbgen(&["templates", "claude"])
        .assert_error(2, &["did you mean \"claude-code\""]);
}

//! Files that version 0.1.0 printed or shipped, in `tests/data/format-1`. They must keep loading.

use std::fs;
use std::path::{Path, PathBuf};

use sbgen::internals::measure::{Home, MeasureReport, Suite};

use crate::render::Rendered;
use crate::support::Scratch;

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/data/format-1")
        .join(name)
}

#[test]
fn policy_files_grant_what_they_did() {
    let cases = [
        ("claude-code-no-keychain", "/Users/me/.claude/projects/a"),
        ("go", "/Users/me/Library/Caches/go-build/a"),
        ("keychain", "/private/var/folders/a/b/C/mds/lock"),
        ("pnpm", "/Users/me/Library/pnpm/_tmp_1"),
        ("rust", "/Users/me/.cargo/.package-cache"),
    ];
    assert_eq!(
        fs::read_dir(fixture("policies")).unwrap().count(),
        cases.len()
    );
    for (name, written) in cases {
        let file = fixture(&format!("policies/{name}.toml"));
        let profile = Rendered::for_mac_in(&Scratch::new(), &["--policy", file.to_str().unwrap()]);
        profile.allows("file-write-data", &[written]);
        profile.denies("file-read-data", &["/Users/me/.ssh/id_ed25519"]);
    }
}

#[test]
fn probes_load_whole_and_stay_out_of_the_lived_in_home() {
    let mut suite = Suite::default();
    suite.add_file(&fixture("probes.toml")).unwrap();
    assert_eq!((suite.probes.len(), suite.borrow.len()), (17, 7));
    assert!(
        suite
            .probes
            .iter()
            .all(|probe| !probe.homes.contains(&Home::LivedIn))
    );
}

#[test]
fn a_measurement_loads_whole() {
    /// Whether `new` has every field of `old`, with the same value.
    fn holds(new: &serde_json::Value, old: &serde_json::Value) -> bool {
        match (old.as_object(), old.as_array().zip(new.as_array())) {
            (Some(fields), _) => fields.iter().all(|(key, old)| holds(&new[key], old)),
            (_, Some((old, new))) => {
                old.len() == new.len() && new.iter().zip(old).all(|(new, old)| holds(new, old))
            }
            _ => new == old,
        }
    }

    let file = fixture("measurement.json");
    let loaded = serde_json::to_value(MeasureReport::load(&file).unwrap()).unwrap();
    assert!(holds(
        &loaded,
        &fs::read_to_string(file).unwrap().parse().unwrap()
    ));
}

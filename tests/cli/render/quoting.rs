//! Any text in a path, pattern or reason stays text.

use proptest::prelude::*;
use sbgen::internals::policy::{Document, Entry};

use super::Rendered;
use crate::support::Scratch;

/// One component of a path, thick with what SBPL, regexes, Tera and terminals give meaning to.
fn name() -> impl Strategy<Value = String> {
    let piece = prop_oneof![
        r#"["\\\n\r\t;#()|^$.+ \]}'\x01\x1b\x7f\u{85}\u{202e}]"#,
        r#"\{\{ 7 \}\}|\{% if %\}|\{#|\\x41|"\)\) \(allow default\) ;"#,
        "[a-z]|é|日本|🦀",
    ];
    prop::collection::vec(piece, 1..6).prop_map(|pieces| format!("n{}", pieces.concat()))
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(64))]

    #[test]
    fn a_name_matches_itself_and_nothing_else(directory in name(), file in name(), reason in name()) {
        let (directory, file) = (format!("/data/{}n", directory.replace('{', "")), file.replace('{', ""));
        let pattern = Entry { glob: Some(format!("**/{file}")), ..Entry::new(&directory).because(&reason) };
        let policy = Document { write: vec![Entry::new(&directory).because(&reason)], deny: vec![pattern], ..Document::default() };
        let scratch = Scratch::new();
        scratch.write("policy.toml", policy.to_toml(&[reason]));

        let profile = Rendered::for_mac_in(&scratch, &["--policy", "policy.toml"]);

        profile.allows("file-write-data", &[format!("{directory}/a"), format!("{directory}/{file}x"), format!("{directory}/x{file}")]);
        profile.denies("file-read-data", &[format!("{directory}/{file}"), format!("{directory}/a/{file}/b"), format!("{directory}x"), "/data/other".to_owned()]);
        prop_assert_eq!(profile.text.matches("\n(deny default").count(), 1);
    }
}

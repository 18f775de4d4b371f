//! Denials that programs are known to carry on after.

use std::sync::LazyLock;

use serde::Deserialize;

use crate::policy::{Glob, Scope};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct List {
    noise: Vec<Noise>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Noise {
    operations: Vec<Glob>,
    targets: Vec<Glob>,
    reason: String,
}

static LIST: LazyLock<List> =
    LazyLock::new(|| toml::from_str(include_str!("noise.toml")).expect("noise.toml is valid"));

/// Why being refused `operation` on `target` is known to do no harm, if it is.
pub fn reason(operation: &str, target: Option<&str>) -> Option<&'static str> {
    let target = target?;
    let applies = |noise: &&Noise| {
        (noise.operations.iter()).any(|glob| glob.matches_name(operation))
            && (noise.targets.iter()).any(|glob| glob.matches_path(target, Scope::Subpath))
    };
    Some(&LIST.noise.iter().find(applies)?.reason)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn noise_needs_both_its_operation_and_its_target() {
        let path = Some("/Users/ann/.CFUserTextEncoding");
        assert!(reason("file-read-data", path).is_some());
        assert_eq!(reason("file-write-data", path), None);
        assert_eq!(reason("file-read-data", Some("/Users/ann/.ssh")), None);
        assert_eq!(reason("file-read-data", None), None);
    }
}

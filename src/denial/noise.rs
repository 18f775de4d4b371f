//! Denials that programs are known to carry on after.

use std::sync::LazyLock;

use serde::Deserialize;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct List {
    noise: Vec<Noise>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Noise {
    operations: Vec<String>,
    targets: Vec<String>,
    reason: String,
}

static LIST: LazyLock<List> =
    LazyLock::new(|| toml::from_str(include_str!("noise.toml")).expect("noise.toml is valid"));

/// Why being refused `operation` on `target` is known to do no harm, if it is.
pub fn reason(operation: &str, target: Option<&str>) -> Option<&'static str> {
    let target = target?;
    let any = |patterns: &[String], text| patterns.iter().any(|pattern| matches(pattern, text));
    let applies = |noise: &&Noise| any(&noise.operations, operation) && any(&noise.targets, target);
    Some(&LIST.noise.iter().find(applies)?.reason)
}

/// Whether `text` is `pattern`, in which `*` stands for any text.
fn matches(pattern: &str, text: &str) -> bool {
    let Some((head, pattern)) = pattern.split_once('*') else {
        return pattern == text;
    };
    let (middle, tail) = pattern.rsplit_once('*').unwrap_or(("", pattern));
    let between = text.strip_prefix(head).and_then(|t| t.strip_suffix(tail));
    let after = |text: &'_ str, part| text.find(part).map(|at| at + str::len(part));
    between.is_some_and(|text| {
        let mut parts = middle.split('*');
        let end = parts.try_fold(0, |at, part| Some(at + after(&text[at..], part)?));
        end.is_some()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_star_stands_for_any_text() {
        assert!(matches("/proc/*/task/*/stat", "/proc/1/task/2/stat"));
        assert!(matches("file-read*", "file-read-data"));
        assert!(!matches("/proc/*/task/*/stat", "/proc/1/stat"));
        assert!(!matches("/a*a", "/a"));
        assert!(!matches("/dev/tty", "/dev/ttys001"));
    }

    #[test]
    fn noise_needs_both_its_operation_and_its_target() {
        let path = Some("/Users/ann/.CFUserTextEncoding");
        assert!(reason("file-read-data", path).is_some());
        assert_eq!(reason("file-write-data", path), None);
        assert_eq!(reason("file-read-data", Some("/Users/ann/.ssh")), None);
        assert_eq!(reason("file-read-data", None), None);
    }
}

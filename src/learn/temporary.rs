//! Names that will be different in the next run.

/// The shortest run of letters and digits that `mkstemp` and its kin produce.
const RANDOM_LETTERS: usize = 6;
/// Shorter numbers are versions, years and counters more often than process ids.
const RANDOM_DIGITS: usize = 5;

/// What comes before the random part of a file name, if it has one.
pub fn stem(name: &str) -> Option<&str> {
    let mut start = 0;
    for word in name.split_inclusive(|c: char| !c.is_ascii_alphanumeric()) {
        let letters = word.trim_end_matches(|c: char| !c.is_ascii_alphanumeric());
        if let Some(offset) = random_from(letters, name[..start].trim_end_matches(['.', '-', '_']))
        {
            return Some(&name[..start + offset]);
        }
        start += word.len();
    }
    None
}

/// Where the random part of `word` starts, given what came `before` it in the name.
fn random_from(word: &str, before: &str) -> Option<usize> {
    let is_marked = before.ends_with("tmp") || before.ends_with("temp");
    let letters = word.trim_end_matches(|c: char| c.is_ascii_digit());
    let digits = word.len() - letters.len();
    let (is_long, is_number) = (
        word.len() >= RANDOM_LETTERS,
        digits > 0 && letters.is_empty(),
    );
    if word.starts_with("tmp") && word.len() > RANDOM_LETTERS {
        Some("tmp".len())
    } else if (is_long && (is_marked || changes_kind_often(word))) || (is_marked && is_number) {
        Some(0)
    } else {
        (digits >= RANDOM_DIGITS).then_some(letters.len())
    }
}

/// Words, even `CamelCase2`, keep to lower case for a while; random text does not.
fn changes_kind_often(word: &str) -> bool {
    let is_jump = |pair: &&[u8]| {
        pair[0].is_ascii_digit() != pair[1].is_ascii_digit()
            || (pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase())
    };
    let jumps = word.as_bytes().windows(2).filter(is_jump).count();
    jumps >= 2 && jumps * 4 >= word.len().min(20)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_usual_generators_are_recognised() {
        for (name, expected) in [
            ("tmp.sbmF2c0R6h", "tmp."),
            (".tmpAbcdef", ".tmp"),
            ("tmpk3jx_9qa", "tmp"),
            ("go-build3141592653", "go-build"),
            ("state.json.tmp.812", "state.json.tmp."),
            ("state.json.48213.lock", "state.json."),
            ("xcrun_db-aB3xQz9k", "xcrun_db-"),
            ("job-3f2b8c1e-9d4a-4e7b-a1c5-0b6d2e8f7a90", "job-"),
            ("café-9fK2mQ", "café-"),
        ] {
            assert_eq!(stem(name), Some(expected), "{name}");
        }
    }

    #[test]
    fn ordinary_names_are_left_alone() {
        for name in [
            "go-build",
            "python3.12",
            "x86_64-linux-gnu",
            "libsqlite3.so.0",
            "com.apple.PasswordBreachAgent",
            "node_modules",
            "template",
            "tmp",
            "report-2026.txt",
        ] {
            assert_eq!(stem(name), None, "{name}");
        }
    }
}

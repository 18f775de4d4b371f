//! Stand-ins for paths and numbers that are personal, or new in each run.

use std::cmp::Reverse;
use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;

/// Process ids, the server's port, copies of settings, and the per-user folder of macOS.
static PATTERNS: LazyLock<[(Regex, &str); 4]> = LazyLock::new(|| {
    let patterns = [
        (r"/proc/[0-9]+(/task/[0-9]+)?", "/proc/<pid>"),
        (
            r"(127\.0\.0\.1|localhost|\.test|remote:\*|local:\*):[3-6][0-9]{4}",
            "$1:<port>",
        ),
        (r"/[\w./-]*/sbgen-run-\w+/settings-[0-9]+", "<settings>"),
        (r"(/private)?/var/folders/[^/\s]+/[^/\s]+", "<user-folder>"),
    ];
    patterns.map(|(pattern, name)| (Regex::new(pattern).expect("a valid pattern"), name))
});

#[derive(Debug)]
pub struct Placeholders {
    /// Longest first, so that the innermost directory names a path.
    directories: Vec<(String, &'static str)>,
}

impl Placeholders {
    pub fn new<'a>(
        directories: impl IntoIterator<Item = (&'a Path, &'static str)>,
    ) -> Placeholders {
        let named = directories
            .into_iter()
            .filter(|(path, _)| path.parent().is_some());
        let mut directories =
            Vec::from_iter(named.map(|(path, name)| (path.display().to_string(), name)));
        directories.sort_by_key(|(path, _)| Reverse(path.len()));
        Placeholders { directories }
    }

    pub fn apply(&self, text: &str) -> String {
        let mut text = text.to_owned();
        for (directory, name) in &self.directories {
            text = replace_directory(&text, directory, name);
        }
        for (pattern, name) in PATTERNS.iter() {
            text = pattern.replace_all(&text, *name).into_owned();
        }
        text
    }
}

/// Replaces `directory` where it starts a path, and not where it is part of a longer name.
fn replace_directory(text: &str, directory: &str, name: &str) -> String {
    let in_name = |c: char| c.is_alphanumeric() || "_-".contains(c);
    let mut pieces = text.split(directory);
    let mut replaced = pieces.next().unwrap_or_default().to_owned();
    for after in pieces {
        let whole = !replaced.ends_with(in_name) && !after.starts_with(in_name);
        replaced.extend([if whole { name } else { directory }, after]);
    }
    replaced
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_innermost_whole_directory_is_replaced() {
        let directories = [
            ("/root", "<real-home>"),
            ("/root/s/home", "~"),
            ("/", "<nothing>"),
        ];
        let placeholders =
            Placeholders::new(directories.map(|(path, name)| (Path::new(path), name)));
        assert_eq!(
            placeholders.apply(
                "/root/s/home/a '/root' /rootless /proc/42/root localhost:41234 localhost:443"
            ),
            "~/a '<real-home>' /rootless /proc/<pid>/root localhost:<port> localhost:443"
        );
    }
}

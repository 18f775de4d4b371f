//! Finds what was refused in an error message, in the shapes that common runtimes print.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use crate::policy::Access;
use crate::policy::catalogue::CATALOGUE;

/// How many lines from its error a path may stand, as under Rust's "Caused by:".
const REACH: usize = 4;

macro_rules! regex {
    ($name:ident, $pattern:expr) => {
        static $name: LazyLock<Regex> =
            LazyLock::new(|| Regex::new($pattern).expect("the pattern is valid"));
    };
}

regex!(
    ERROR,
    concat!(
        r"(?i-u)(?<eperm>operation not permitted|\bEPERM\b|\[errno 1\]|\(os error 1\)|deny\(\d+\))",
        r"|(?<erofs>read-only file ?system|\bEROFS\b)",
        r"|permission ?denied|\bEACCES\b|AccessDenied(Exception)?|UnauthorizedAccessException"
    )
);
// An apostrophe inside a word neither opens nor closes a quotation.
regex!(
    QUOTED,
    r#"(?:^|[^\w])(?:'(.+?)'(?:$|[^\w/])|"(.+?)"|`(.+?)(?:`|'(?:$|[^\w/]))|‘(.+?)’|“(.+?)”)"#
);
regex!(PATH_START, r"(?:^|[ (=])((?:~|\.\.?)?/)");
regex!(
    WRITES,
    concat!(
        r"(?i-u)\b(creat|mkdir|mkdtemp|mkstemp|makedirs|writ|touch|unlink|renam|remov|delet|rmdir|rm\b|mv\b|tee\b",
        r"|chmod|chown|lock|sav(e|ing)|symlink|truncat|append|cp\b|copy)|OutputStream"
    )
);
regex!(
    READS,
    r"(?i-u)\b(read|access\b|cat\b|ls\b|head\b|grep\b|find\b|scandir|opendir|listdir|l?stat\b|load|sourc|exec|spawn)|InputStream"
);

regex!(
    MAKES_DIRECTORY,
    r"(?i-u)\b(mkdir|mkdtemp|makedirs|creat\w* dir)"
);
regex!(
    REMOVES,
    r"(?i-u)\b(unlink|renam|remov|delet|rmdir|rm\b|mv\b)"
);
regex!(CONNECTS, r"(?i-u)\b(connect|socket\b|dial\b)");
regex!(PROGRAM, r"(?-u)^(?:[\w./-]*/)?([a-z][\w.-]*): ");

/// The error that a refused call returned, which hints at who refused it. Rust calls EPERM
/// `PermissionDenied` too, so of several on one line the first here counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Errno {
    /// Seatbelt's answer.
    NotPermitted,
    /// A read-only mount, as in bubblewrap.
    ReadOnly,
    /// Landlock's answer, and that of ordinary file modes.
    Denied,
}

impl Errno {
    fn of(error: &Captures) -> Errno {
        match (error.name("eperm"), error.name("erofs")) {
            (Some(_), _) => Errno::NotPermitted,
            (_, Some(_)) => Errno::ReadOnly,
            _ => Errno::Denied,
        }
    }
}

/// A line in which a program says that it was refused something.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RefusalLine<'t> {
    pub line: &'t str,
    pub errno: Errno,
    /// What may have been refused, the likeliest last. A rename names two paths.
    pub paths: Vec<&'t str>,
    pub access: Option<Access>,
}

impl RefusalLine<'_> {
    /// The program that the line starts with, as in `cat: …`.
    pub fn program(&self) -> Option<&str> {
        let name = PROGRAM.captures(self.line)?.get(1)?.as_str();
        Some(name).filter(|name| !matches!(*name, "error" | "fatal" | "panic" | "warning"))
    }

    pub fn makes_directory(&self) -> bool {
        MAKES_DIRECTORY.is_match(&self.without_paths())
    }

    pub fn connects(&self) -> bool {
        self.access.is_none() && CONNECTS.is_match(&self.without_paths())
    }

    pub fn removes(&self) -> bool {
        REMOVES.is_match(&self.without_paths())
    }

    fn without_paths(&self) -> String {
        let paths = self.paths.iter();
        paths.fold(self.line.to_owned(), |line, path| line.replace(path, ""))
    }
}

/// Those of `lines` that report a refusal.
pub fn find<'t>(lines: &[&'t str]) -> impl DoubleEndedIterator<Item = RefusalLine<'t>> {
    lines.iter().enumerate().filter_map(|(index, line)| {
        let errno = ERROR
            .captures_iter(line)
            .map(|error| Errno::of(&error))
            .min()?;
        let (said_in, paths) = match paths_in(line) {
            paths if paths.is_empty() => nearby(lines, index).unwrap_or((line, paths)),
            paths => (*line, paths),
        };
        let access = match errno {
            Errno::ReadOnly => Some(Access::Write),
            _ => access(said_in, &paths),
        };
        Some(RefusalLine {
            line,
            errno,
            paths,
            access,
        })
    })
}

/// The closest line above `index` that names a path and is neither an error nor a stack frame.
/// npm puts the path below, under a label.
fn nearby<'t>(lines: &[&'t str], index: usize) -> Option<(&'t str, Vec<&'t str>)> {
    let frame = |line: &str| {
        ["at ", "File \"", "from ", "$ "]
            .iter()
            .any(|start| line.trim_start().starts_with(start))
    };
    let above = lines[index.saturating_sub(REACH)..index].iter().rev();
    let below = lines[index..]
        .iter()
        .take(REACH)
        .filter(|line| line.contains(" path /"));
    below
        .chain(above)
        .filter(|line| !frame(line) && !ERROR.is_match(line))
        .find_map(|line| {
            let mut paths = paths_in(line);
            paths.retain(|path| path.contains('/'));
            (!paths.is_empty()).then_some((*line, paths))
        })
}

fn access(line: &str, paths: &[&str]) -> Option<Access> {
    let words = paths
        .iter()
        .fold(line.to_owned(), |line, path| line.replace(path, ""));
    if WRITES.is_match(&words) {
        Some(Access::Write)
    } else {
        READS.is_match(&words).then_some(Access::Read)
    }
}

fn paths_in(line: &str) -> Vec<&str> {
    let quotations = QUOTED
        .captures_iter(line)
        .map(|found| found.extract::<1>().1[0]);
    let quoted: Vec<_> = quotations
        .filter(|text| !text.contains("://") && !ERROR.is_match(text))
        .collect();
    let (paths, words): (Vec<_>, Vec<_>) = quoted.into_iter().partition(|text| is_path(text));
    let choices = [
        paths,
        unquoted(line),
        words.into_iter().filter(|word| is_name(word)).collect(),
    ];
    choices
        .into_iter()
        .find(|paths| !paths.is_empty())
        .unwrap_or_default()
}

fn is_path(text: &str) -> bool {
    text.contains('/') || text.starts_with('.')
}

/// C, Go and Java put the path before the error; zsh, Ruby and Seatbelt's log put it after.
fn unquoted(line: &str) -> Vec<&str> {
    let (first, last) = (ERROR.find(line), ERROR.find_iter(line).last());
    let before = &line[..first.map_or(line.len(), |error| error.start())];
    let after = first.map_or("", |error| &line[error.end()..]);
    let after = after.split(" (Errno::").next().unwrap_or(after);
    let mut fields: Vec<_> = before
        .trim_end_matches([' ', ':', '(', '-', ','])
        .split(": ")
        .collect();
    // In `/bin/sh: line 1: x: …`, the first field is the program that prints the error.
    if fields.len() > 1 && !fields[0].contains(' ')
        || after.starts_with(": ") && !fields[0].contains(' ')
    {
        fields.remove(0);
    }
    let ending = last.and_then(|error| line[error.end()..].strip_prefix(": "));
    let lone_word = ending
        .or(fields.last().map(|field| {
            field
                .trim_start_matches("spawnSync ")
                .trim_start_matches("spawn ")
        }))
        .filter(|word| is_name(word));
    let mut places = [after].into_iter().chain(fields.iter().rev().copied());
    let paths =
        places.find_map(|field| Some(paths_of_field(field)).filter(|paths| !paths.is_empty()));
    paths.unwrap_or_else(|| Vec::from_iter(lone_word))
}

/// Whether `word` could be the name of a file or program, and not of a system call or exception.
fn is_name(word: &str) -> bool {
    let lower = word.to_lowercase();
    let label = ["error", "exception", "."]
        .iter()
        .any(|label| lower.ends_with(label));
    (word.contains('.') || CATALOGUE.places.is_setuid(word))
        && !word.contains([' ', '\'', '"'])
        && !label
}

/// A rooted path runs to the end of its field, spaces included, or to the next rooted path.
fn paths_of_field(field: &str) -> Vec<&str> {
    let starts: Vec<_> = PATH_START
        .captures_iter(field)
        .filter_map(|found| Some(found.get(1)?.start()))
        .collect();
    if starts.is_empty() {
        let word = field.split(' ').next_back();
        return Vec::from_iter(word.filter(|word| is_path(word) && !word.contains("://")));
    }
    let ends = starts.iter().skip(1).copied().chain([field.len()]);
    let paths = starts.iter().zip(ends).map(|(&start, end)| {
        let path = field[start..end].trim_end_matches([' ', ',', ';']);
        let in_brackets = path
            .strip_suffix(')')
            .filter(|_| field[..start].ends_with('('));
        let path = in_brackets.unwrap_or(path);
        let tails = [" to", " ->", " for reading", " for writing", " failed"];
        tails
            .iter()
            .fold(path, |path, tail| path.strip_suffix(tail).unwrap_or(path))
    });
    paths.collect()
}

#[cfg(test)]
mod tests {
    use super::Access::{Read, Write};
    use super::*;

    #[test]
    fn the_path_is_found_in_each_runtimes_shape() {
        let path = "/Users/ann/Ann's Données/a b.txt";
        for (shape, access) in [
            ("cat: {}: Operation not permitted", Some(Read)),
            ("touch: cannot touch '{}': Permission denied", Some(Write)),
            (
                "mkdir: cannot create directory ‘{}’: Read-only file system",
                Some(Write),
            ),
            ("/bin/bash: line 1: {}: Operation not permitted", None),
            ("sh: 1: cannot create {}: Permission denied", Some(Write)),
            ("/bin/zsh:1: operation not permitted: {}", None),
            (
                "2026/01/02 10:00:00 saving: open {}: operation not permitted",
                Some(Write),
            ),
            ("rename /tmp/x {}: operation not permitted", Some(Write)),
            (
                "Error: EPERM: operation not permitted, scandir '{}'",
                Some(Read),
            ),
            (
                "EPERM: operation not permitted, rename '/tmp/x' -> '{}'",
                Some(Write),
            ),
            (
                "PermissionError: [Errno 1] Operation not permitted: \"{}\"",
                None,
            ),
            (
                "error: couldn't read `{}`: Operation not permitted (os error 1)",
                Some(Read),
            ),
            (
                "error: failed to create `{}`\n\nCaused by:\n  Operation not permitted (os error 1)",
                Some(Write),
            ),
            (
                "Error { path: \"{}\", err: Os { code: 1, message: \"Operation not permitted\" } }",
                None,
            ),
            (
                "java.io.FileNotFoundException: {} (Operation not permitted)",
                None,
            ),
            (
                "Exception in thread \"main\" java.nio.file.AccessDeniedException: {}",
                None,
            ),
            (
                "java.nio.file.FileSystemException: {}: Operation not permitted",
                None,
            ),
            (
                "Operation not permitted @ rb_sysopen - {} (Errno::EPERM)",
                None,
            ),
            (
                "Sandbox: node(41) deny(1) file-write-create {}",
                Some(Write),
            ),
        ] {
            let text = shape.replace("{}", path);
            let lines: Vec<_> = text.lines().collect();
            let refusal = find(&lines).next().expect(shape);
            assert_eq!(
                (refusal.paths.last(), refusal.access),
                (Some(&path), access),
                "{shape}"
            );
        }
    }

    #[test]
    fn relative_paths_and_bare_names_count_but_labels_and_urls_do_not() {
        for (line, expected) in [
            (
                "error: unable to create file .idea/x.xml: Operation not permitted",
                Some(".idea/x.xml"),
            ),
            ("zsh: operation not permitted: ps", Some("ps")),
            ("Error: spawn ps EPERM", Some("ps")),
            ("an `Err` value: Os { kind: PermissionDenied }", None),
            ("bash: top: Operation not permitted", Some("top")),
            (
                "PermissionError: [Errno 1] Operation not permitted: 'ps'",
                Some("ps"),
            ),
            ("PermissionError: [Errno 1] Operation not permitted", None),
            ("ping: socket: Operation not permitted", None),
            (
                "Get \"https://example.com/a\": operation not permitted",
                None,
            ),
        ] {
            let refusal = find(&[line]).next().expect(line);
            assert_eq!(refusal.paths.last().copied(), expected, "{line}");
        }
    }
}

//! The kernel's wording of a denial.
//!
//! ```text
//! [N duplicate report[s] for ]Sandbox: NAME(PID) deny(1) OPERATION[ TARGET][\nTAG]
//! ```
//!
//! Nothing in it is quoted, and both the name and the target are chosen by the refused program.

use super::{Denial, DeniedBy};

const PROFILE: &str = "Sandbox: ";
const SYSTEM_POLICY: &str = "System Policy: ";
/// The kernel cuts a process's name here.
const MAX_NAME: usize = 32;

/// Whether the log cut `text` short. The tag went with the rest.
pub fn is_cut_short(text: &str) -> bool {
    text.ends_with("<…>")
}

/// The denial that `message` reports, if it reports one.
pub fn parse(message: &str) -> Option<Denial> {
    let (mut count, rest) = strip_count(message);
    let (mut origin, rest) = strip_origin(rest);
    // Up to macOS 10.15 the count came second, and that form had no pid.
    let (late_count, rest) = strip_count(rest);
    count = count.or(late_count);

    let (who, what) = split_at_verdict(rest, late_count.is_some())?;
    if who.ends_with(SYSTEM_POLICY.trim_end()) {
        origin = DeniedBy::SystemPolicy;
    }
    let (process, pid) = split_pid(who).map_or((who, None), |(name, pid)| (name, Some(pid)));
    let (what, tag) = match what.rsplit_once('\n') {
        Some((what, tag)) if !is_cut_short(tag) => (what, Some(tag)),
        _ => (what, None),
    };
    let (operation, target) = what.split_once([' ', '\n']).unwrap_or((what, ""));
    let present = |text: &str| (!text.is_empty()).then(|| text.to_owned());
    Some(Denial {
        process: process.to_owned(),
        pid,
        operation: operation.to_owned().into(),
        target: present(target).map(Into::into),
        protocol: None,
        count: count.unwrap_or(1),
        tag: tag.and_then(present),
        origin,
    })
}

/// Splits a line of a text log into the log's own columns and what may be a denial.
pub fn split_columns(line: &str) -> Option<(&str, &str)> {
    let before = &line[..line.find(" deny")?];
    let markers = [PROFILE, SYSTEM_POLICY].map(|marker| before.find(marker));
    let start = match markers.into_iter().flatten().min() {
        Some(marker) => count_before(&before[..marker]).unwrap_or(marker),
        None => before.rfind(": ").map_or(0, |colon| colon + 2),
    };
    Some(line.split_at(start))
}

/// Where the `N duplicate reports for ` at the end of `text` starts.
fn count_before(text: &str) -> Option<usize> {
    let (number, _) = text.rsplit_once(" duplicate report")?;
    let start = number.trim_end_matches(is_digit).len();
    matches!(strip_count(&text[start..]), (Some(_), "")).then_some(start)
}

fn strip_count(text: &str) -> (Option<u64>, &str) {
    let counted = || {
        let words = text.trim_start_matches(is_digit);
        let rest = words.strip_prefix(" duplicate report")?;
        let rest = rest.trim_start_matches('s').strip_prefix(" for ")?;
        Some((Some(number(&text[..text.len() - words.len()])?), rest))
    };
    counted().unwrap_or((None, text))
}

fn strip_origin(text: &str) -> (DeniedBy, &str) {
    match text.strip_prefix(SYSTEM_POLICY) {
        Some(rest) => (DeniedBy::SystemPolicy, rest),
        None => (
            DeniedBy::Profile,
            text.strip_prefix(PROFILE).unwrap_or(text),
        ),
    }
}

/// Splits `WHO deny(1) WHAT`. A name may imitate the verdict and so may a target, but a name is
/// short and has no slash: the real verdict is the last one that leaves such a name before it.
fn split_at_verdict(text: &str, without_pid: bool) -> Option<(&str, &str)> {
    let mut split = None;
    let before_any_path = &text[..text.find('/').unwrap_or(text.len())];
    for (at, _) in before_any_path.match_indices(' ') {
        let Some(what) = strip_verdict(&text[at..]) else {
            continue;
        };
        let who = &text[..at];
        let name = split_pid(who).map(|(name, _)| name);
        let name = name.or(without_pid.then_some(who));
        if name.is_some_and(|name| split.is_none() || name.len() <= MAX_NAME) {
            split = Some((who, what));
        }
    }
    split
}

/// What follows ` deny(1) `, or ` deny ` in old logs, if that starts like an operation.
fn strip_verdict(text: &str) -> Option<&str> {
    let rest = text.strip_prefix(" deny")?;
    let rest = match rest.strip_prefix('(') {
        Some(errno) => errno.trim_start_matches(is_digit).strip_prefix(')')?,
        None => rest,
    };
    let what = rest.strip_prefix(' ')?;
    let is_operation = what.starts_with(|c: char| c.is_ascii_lowercase());
    is_operation.then_some(what)
}

/// Splits `NAME(PID)`, which older systems follow with `System Policy:`.
fn split_pid(who: &str) -> Option<(&str, u32)> {
    let who = who.strip_suffix(" System Policy:").unwrap_or(who);
    let (name, pid) = who.strip_suffix(')')?.rsplit_once('(')?;
    Some((name, number(pid)?.try_into().ok()?))
}

/// Some releases print a thousands separator.
fn is_digit(c: char) -> bool {
    c.is_ascii_digit() || c == ','
}

fn number(digits: &str) -> Option<u64> {
    let plain = digits.parse();
    plain.or_else(|_| digits.replace(',', "").parse()).ok()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// `process|pid|operation|target|count|tag|origin`
    fn fields(message: &str) -> String {
        let denial = serde_json::to_value(parse(message).expect(message)).unwrap();
        let values = denial.as_object().unwrap().values();
        let text = values.map(|v| v.as_str().map_or_else(|| v.to_string(), str::to_owned));
        text.collect::<Vec<_>>().join("|")
    }

    #[test]
    fn each_wording_is_understood() {
        let cases = [
            (
                "Sandbox: vim(41) deny(1) file-read-data /a b\nrun-1",
                "vim|41|file-read-data|/a b|1|run-1|profile",
            ),
            (
                "12 duplicate reports for Sandbox: at(9) deny(1) job-creation\nrun-1",
                "at|9|job-creation|null|12|run-1|profile",
            ),
            (
                "1 duplicate report for System Policy: ls(9) deny(1) file-read-data /x",
                "ls|9|file-read-data|/x|1|null|system-policy",
            ),
            (
                "Sandbox: 2 duplicate reports for ls deny(1) file-read-data /x",
                "ls|null|file-read-data|/x|2|null|profile",
            ),
            (
                "Sandbox: ls(12,345) System Policy: deny(1) file-read-data /x",
                "ls|12345|file-read-data|/x|1|null|system-policy",
            ),
            (
                "ls(3) deny mach-lookup org.example",
                "ls|3|mach-lookup|org.example|1|null|profile",
            ),
            (
                "Sandbox: ls(3) deny(1) file-read-data /two\nlines<…>",
                "ls|3|file-read-data|/two\nlines<…>|1|null|profile",
            ),
            (
                "Sandbox: a(1) deny(1) signal(5) deny(1) file-read-data /b(2) deny(1) c",
                "a(1) deny(1) signal|5|file-read-data|/b(2) deny(1) c|1|null|profile",
            ),
        ];
        for (message, expected) in cases {
            assert_eq!(fields(message), expected);
        }
    }

    #[test]
    fn other_messages_are_not_denials() {
        for message in [
            "Sandbox: ls(3) allow file-read-data /b(2) deny(1) file-read-data /c",
            "Violation: deny(1) file-read-data /x",
            "Sandbox: ls(3) deny(1) ",
            "they deny everything",
        ] {
            assert_eq!(parse(message), None, "{message}");
        }
    }

    proptest! {
        #[test]
        fn no_name_or_path_can_disturb_the_other_fields(
            name in r"(é|a|\(1\)| deny\(1\) | |:){1,3}",
            path in r"(/|\(2\) deny\(1\) x|\n| |Sandbox: |\PC){0,12}",
        ) {
            let message = format!("Sandbox: {name}(77) deny(1) file-read-data /{path}\nrun-1");
            let expected = format!("{name}|77|file-read-data|/{path}|1|run-1|profile");
            prop_assert_eq!(fields(&message), expected);
        }
    }
}

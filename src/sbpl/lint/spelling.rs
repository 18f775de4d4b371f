//! Forms that load, or nearly, and are not read as their author would expect.

use super::Linter;
use crate::finding::Severity;
use crate::sbpl::filter::Filter;
use crate::sbpl::pattern::Pattern;
use crate::sbpl::profile::GapCause;
use crate::sbpl::regex::Quirk;
use crate::sbpl::rule::{Action, Rule};
use crate::sbpl::span::Span;
use crate::sbpl::token::{self, Token, quoted};

/// Reported by sandbox-runtime and others, as "about".
const MAX_STRING_BYTES: usize = 1025;
/// Of one compiled table of patterns (NixOS/nix#4119).
const MAX_TABLE_BYTES: usize = 65_535;

/// How many odd forms of one regex are reported.
const MAX_QUIRKS: usize = 8;

impl Linter<'_> {
    pub(super) fn check_spelling(&mut self) {
        self.check_tokens();
        for gap in self
            .profile
            .gaps
            .iter()
            .filter(|gap| gap.cause != GapCause::EarlierGap)
        {
            let message = format!("what the profile allows was not checked: it depends on {gap}");
            self.report(
                &gap.span,
                Severity::Note,
                "missing-import",
                message,
                gap.fix(),
            );
        }
        for rule in &self.profile.rules {
            self.check_sysctl_write(rule);
            let mut bytes = 0;
            for filter in &rule.filters {
                filter.each_test(&mut |test| {
                    self.check_test(rule, test);
                    if let Filter::Path(pattern) | Filter::Name(_, pattern) = test {
                        self.check_regex(pattern);
                        bytes += pattern.text.len();
                    }
                });
            }
            if bytes > MAX_TABLE_BYTES {
                let message = format!(
                    "the rule's patterns hold {bytes} bytes, and macOS refuses a rule whose table \
                     compiles to more than {MAX_TABLE_BYTES} (\"exceeds maximum\")"
                );
                let fix = "split it into rules of 16 KiB or less";
                self.warn(&rule.span, "large-rule", message, fix);
            }
        }
    }

    fn check_tokens(&mut self) {
        let file = &self.profile.files[0];
        for (token, bytes) in token::tokens(&file.text) {
            let text = &file.text[bytes.clone()];
            let (severity, code, message, fix) = match (token, text) {
                (Token::String | Token::RawString, _) if is_too_long(token, text) => (
                    Severity::Error,
                    "long-string",
                    format!(
                        "macOS fails with \"Error reading string\" on a string of more than about \
                         {MAX_STRING_BYTES} bytes, and this one has {}",
                        text.len()
                    ),
                    "split it with string-append, or into several filters",
                ),
                (Token::Atom, "file-write-mount" | "file-write-unmount") => (
                    Severity::Warning,
                    "removed-operation",
                    format!(
                        "`{text}` is reported to be unbound on macOS 27, which fails the profile"
                    ),
                    "write file-mount or file-unmount",
                ),
                (Token::Atom, "trace" | "debug") if file.text[..bytes.start].ends_with('(') => (
                    Severity::Note,
                    "no-effect",
                    format!("({text} ...) does nothing: denials go to the unified log regardless"),
                    "remove it, and watch them with `sbgen denials --follow`",
                ),
                _ => continue,
            };
            let file = file.clone();
            self.report(&Span { file, bytes }, severity, code, message, fix);
        }
    }

    fn check_sysctl_write(&mut self, rule: &Rule) {
        if (rule.action == Action::Deny || rule.filters.is_empty())
            && rule.operations.iter().any(|one| one.name() == "sysctl*")
            && rule.to_string().contains("sysctl-write")
        {
            let message = "`sysctl-write` stands for `sysctl*`, so this rule also decides reads";
            let fix = "give sysctl-read a rule of its own";
            self.report(
                &rule.span,
                Severity::Note,
                "wide-alias",
                message.into(),
                fix,
            );
        }
    }

    fn check_test(&mut self, rule: &Rule, test: &Filter) {
        if !rule.operations.iter().any(|&named| test.fits(named)) {
            let message = format!("{test} does not apply to {}", rule.operations[0]);
            let fix = "move it to a rule on an operation that has such a target";
            self.warn(
                test.span().unwrap_or(&rule.span),
                "misplaced-filter",
                message,
                fix,
            );
        }
        if let (Action::Deny, Filter::Network(endpoint)) = (rule.action, test)
            && endpoint.port.is_some()
        {
            let message =
                format!("a deny on one port, like {test}, is reported not to hold always");
            let fix = "deny the network and allow the ports that are needed";
            self.report(&rule.span, Severity::Note, "port-deny", message, fix);
        }
    }

    fn check_regex(&mut self, pattern: &Pattern) {
        let Some(regex) = &pattern.regex else { return };
        let shown = quoted(&pattern.text);
        for quirk in regex.quirks.iter().take(MAX_QUIRKS) {
            let (code, effect, fix) = match quirk {
                Quirk::Count(count) => (
                    "regex-count",
                    format!("`{count}` is no count to Seatbelt: `a{{2}}` never matches `aa`"),
                    "repeat the item itself, or use +",
                ),
                Quirk::GroupFlag => (
                    "regex-group",
                    "`(?` loses the group's first branch: `(?:a|b)` never matches `a`".to_owned(),
                    "write a plain group, (a|b)",
                ),
                Quirk::TrailingHyphen => (
                    "regex-hyphen",
                    "a class that ends in `-]` is reported to be misread or refused".to_owned(),
                    "put the hyphen first, as in [-a-z]",
                ),
                Quirk::Uncertain(form) => (
                    "regex-shorthand",
                    format!(
                        "`{form}` has no established meaning, and may match just its own letters"
                    ),
                    "spell the characters out, as in [0-9] or (é|è)",
                ),
            };
            let message = format!("in the regex {shown}, {effect}");
            self.warn(&pattern.span, code, message, fix);
        }
        let source = &pattern.span.file.text[pattern.span.bytes.clone()];
        // A form this long is a list of many regexes, and reading it for each would be quadratic.
        if source.len() <= 4 * MAX_STRING_BYTES
            && let Some(c) = lost_escape(source)
        {
            let message = format!(
                "a plain string drops the backslash of `\\{c}`, so the regex gets a bare `{c}`"
            );
            let fix = format!("write #\"...\", or `\\\\{c}`");
            self.warn(&pattern.span, "regex-escape", message, fix);
        }
    }
}

fn is_too_long(token: Token, text: &str) -> bool {
    let length = match token {
        Token::String => token::unescape(&text[1..text.len() - 1]).len(),
        _ => text.len() - "#\"\"".len(),
    };
    length > MAX_STRING_BYTES
}

/// The first regex character that a plain string in `source` escapes with a single backslash.
fn lost_escape(source: &str) -> Option<char> {
    let mut strings = token::tokens(source).filter(|(token, _)| *token == Token::String);
    strings.find_map(|(_, bytes)| {
        let mut chars = source[bytes].chars();
        let mut escaped = std::iter::from_fn(|| chars.find(|&c| c == '\\').and(chars.next()));
        escaped.find(|&c| ".*+?|()[]^$".contains(c))
    })
}

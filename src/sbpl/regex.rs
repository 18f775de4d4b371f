//! Seatbelt's regex dialect: `. * + ? | ( ) [ ] ^ $` over bytes, unanchored.
//!
//! What other dialects give a meaning is plain text here: `{2}` is no count, and `(?:` starts a
//! branch with `?:`.

use std::sync::OnceLock;

use regex_automata::meta;
use regex_syntax::hir::{Class, ClassBytes, ClassBytesRange, Dot, Hir, HirKind, Look, Repetition};

use super::error::{Problem, past_limit, problem};
use super::pattern::PathMatching;

const MAX_BYTES: usize = 65_535;
const MAX_NESTING: usize = 50;

/// A form that compiles and does not do what it does elsewhere.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Quirk {
    /// `{n}` or `{m,n}`, as written.
    Count(String),
    /// `(?`
    GroupFlag,
    /// `-]`
    TrailingHyphen,
    /// `\d`, `[:alpha:]`, a class beyond ASCII and the like, as written.
    Uncertain(String),
}

#[derive(Debug)]
pub(super) struct Regex {
    pub hir: Hir,
    pub quirks: Vec<Quirk>,
    /// It has a form whose meaning on macOS is not established, and `hir` covers every reading.
    pub uncertain: bool,
    compiled: OnceLock<meta::Regex>,
}

impl Regex {
    pub fn parse(text: &str, matching: PathMatching) -> Result<Regex, Problem> {
        if text.len() > MAX_BYTES {
            return Err(past_limit("bytes in a regex", MAX_BYTES));
        }
        let mut parser = Parser {
            rest: text,
            matching,
            quirks: Vec::new(),
        };
        let hir = parser.alternation(0)?;
        if !parser.rest.is_empty() {
            return Err(invalid("a `)` that closes nothing"));
        }
        let quirks = parser.quirks;
        Ok(Regex {
            hir,
            uncertain: quirks.iter().any(|q| matches!(q, Quirk::Uncertain(_))),
            quirks,
            compiled: OnceLock::new(),
        })
    }

    fn sequence(&self) -> &[Hir] {
        match self.hir.kind() {
            HirKind::Concat(parts) => parts,
            _ => std::slice::from_ref(&self.hir),
        }
    }

    /// The text with which every match begins.
    pub fn prefix(&self) -> &str {
        match self.sequence() {
            [start, next, ..] if *start.kind() == HirKind::Look(Look::Start) => literal(next),
            _ => "",
        }
    }

    pub fn matches(&self, key: &str) -> bool {
        // Compiling takes far longer than this search, which rules out nearly every path.
        let mut required = self.sequence().iter().rev().map(literal);
        required.all(|text| key.contains(text)) && self.compiled().is_match(key)
    }

    fn compiled(&self) -> &meta::Regex {
        self.compiled.get_or_init(|| {
            let config = meta::Config::new().utf8_empty(false).nfa_size_limit(None);
            let config = config.dfa(false).onepass(false).auto_prefilter(false);
            let built = meta::Builder::new()
                .configure(config)
                .build_from_hir(&self.hir);
            built.expect("without counts, an automaton is no larger than its bounded source")
        })
    }
}

fn literal(hir: &Hir) -> &str {
    match hir.kind() {
        HirKind::Literal(bytes) => str::from_utf8(&bytes.0).unwrap_or_default(),
        _ => "",
    }
}

fn invalid(what: &str) -> Problem {
    let fix = "correct it, or put a backslash before it to match the character";
    problem("invalid-regex", format!("the regex has {what}"), fix)
}

pub(super) fn repeated(sub: Hir, min: u32, max: Option<u32>) -> Hir {
    Hir::repetition(Repetition {
        min,
        max,
        greedy: true,
        sub: Box::new(sub),
    })
}

struct Parser<'a> {
    rest: &'a str,
    matching: PathMatching,
    quirks: Vec<Quirk>,
}

impl Parser<'_> {
    fn eat(&mut self, c: char) -> bool {
        let rest = self.rest.strip_prefix(c);
        self.rest = rest.unwrap_or(self.rest);
        rest.is_some()
    }

    fn next(&mut self) -> Option<char> {
        let c = self.rest.chars().next()?;
        self.eat(c).then_some(c)
    }

    fn alternation(&mut self, depth: usize) -> Result<Hir, Problem> {
        if depth > MAX_NESTING {
            return Err(past_limit("nested groups in a regex", MAX_NESTING));
        }
        let mut branches = vec![self.branch(depth)?];
        while self.eat('|') {
            branches.push(self.branch(depth)?);
        }
        Ok(Hir::alternation(branches))
    }

    fn branch(&mut self, depth: usize) -> Result<Hir, Problem> {
        let (mut parts, mut run) = (Vec::new(), String::new());
        while !self.rest.starts_with(['|', ')'])
            && let Some(c) = self.next()
        {
            let atom = match c {
                '(' => self.group(depth)?,
                '[' => self.class()?,
                '.' => Hir::dot(Dot::AnyByte),
                '^' => Hir::look(Look::Start),
                '$' => Hir::look(Look::End),
                '\\' if self.shorthand() => repeated(Hir::dot(Dot::AnyByte), 0, Some(1)),
                _ => {
                    let c = self.plain(c)?;
                    if !self.rest.starts_with(['*', '+', '?']) {
                        run.push(c);
                        continue;
                    }
                    self.text(c.encode_utf8(&mut [0; 4]))
                }
            };
            if !run.is_empty() {
                parts.push(self.text(&std::mem::take(&mut run)));
            }
            parts.push(self.quantified(atom));
        }
        parts.push(self.text(&run));
        Ok(Hir::concat(parts))
    }

    fn text(&self, text: &str) -> Hir {
        Hir::literal(self.matching.key(text).as_bytes())
    }

    /// The character that `c`, just read, stands for.
    fn plain(&mut self, c: char) -> Result<char, Problem> {
        if c == '{' {
            let after = self
                .rest
                .trim_start_matches(|c: char| c.is_ascii_digit() || c == ',');
            let count = &self.rest[..self.rest.len() - after.len()];
            if !count.is_empty() && after.starts_with('}') {
                self.quirks.push(Quirk::Count(format!("{{{count}}}")));
            }
        }
        match c {
            '\\' => self.next().ok_or_else(|| invalid("a `\\` at its end")),
            _ => Ok(c),
        }
    }

    /// Reads the letter of a shorthand such as `\d`, if one follows.
    fn shorthand(&mut self) -> bool {
        let letter = "dDwWsSbB".chars().find(|&letter| self.eat(letter));
        let quirk = letter.map(|letter| Quirk::Uncertain(format!("\\{letter}")));
        self.quirks.extend(quirk);
        letter.is_some()
    }

    fn quantified(&mut self, atom: Hir) -> Hir {
        let rest = self.rest.trim_start_matches(['*', '+', '?']);
        let marks = &self.rest[..self.rest.len() - rest.len()];
        self.rest = rest;
        let min = u32::from(!marks.contains(['*', '?']));
        repeated(atom, min, (!marks.contains(['*', '+'])).then_some(1))
    }

    fn group(&mut self, depth: usize) -> Result<Hir, Problem> {
        if self.rest.starts_with('?') {
            self.quirks.push(Quirk::GroupFlag);
        }
        let inner = self.alternation(depth + 1)?;
        let closed = self.eat(')').then_some(inner);
        closed.ok_or_else(|| invalid("a `(` that is never closed"))
    }

    fn class(&mut self) -> Result<Hir, Problem> {
        let negated = self.eat('^');
        let (mut ranges, mut is_uncertain, mut first) = (Vec::new(), false, true);
        while first || !self.eat(']') {
            if !first && self.rest.starts_with("-]") {
                self.quirks.push(Quirk::TrailingHyphen);
            }
            first = false;
            let range = self.range()?;
            is_uncertain |= range.is_none();
            ranges.extend(range);
        }
        if is_uncertain {
            return Ok(repeated(Hir::dot(Dot::AnyByte), 1, None));
        }
        let mut class = ClassBytes::new(ranges);
        if self.matching == PathMatching::Folded {
            class.case_fold_simple();
        }
        if negated {
            class.negate();
        }
        Ok(Hir::class(Class::Bytes(class)))
    }

    /// The next character of a class, or `None` if its meaning is not established.
    fn member(&mut self) -> Result<Option<u8>, Problem> {
        if let Some(name) = self.rest.strip_prefix("[:")
            && let after = name.trim_start_matches(|c: char| c.is_ascii_lowercase())
            && let Some(rest) = after.strip_prefix(":]")
        {
            let written = &self.rest[..self.rest.len() - rest.len()];
            self.quirks.push(Quirk::Uncertain(written.to_owned()));
            self.rest = rest;
            return Ok(None);
        }
        let c = match self.next() {
            Some('\\') if self.shorthand() => return Ok(None),
            Some('\\') if !self.rest.starts_with(']') || self.rest[1..].contains(']') => {
                self.next()
            }
            other => other,
        };
        let c = c.ok_or_else(|| invalid("a `[` that is never closed"))?;
        if !c.is_ascii() {
            self.quirks.push(Quirk::Uncertain(format!("[{c}]")));
        }
        Ok(c.is_ascii().then_some(c as u8))
    }

    fn range(&mut self) -> Result<Option<ClassBytesRange>, Problem> {
        let low = self.member()?;
        let is_range = !self.rest.starts_with("-]") && low.is_some() && self.eat('-');
        let high = if is_range { self.member()? } else { low };
        match low.zip(high) {
            Some((low, high)) if high < low => Err(invalid("a range that runs backward")),
            ends => Ok(ends.map(|(low, high)| ClassBytesRange::new(low, high))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Regex {
        Regex::parse(text, PathMatching::Folded).unwrap()
    }

    #[test]
    fn the_prefix_is_what_every_match_begins_with() {
        let cases = [
            (r"^/A\.b/(c|d)", "/a.b/"),
            ("^/ab?", "/a"),
            ("^/a|/b", ""),
            ("/a", ""),
        ];
        for (text, prefix) in cases {
            assert_eq!(parse(text).prefix(), prefix, "{text}");
        }
    }

    #[test]
    fn foreign_forms_are_text_and_are_noticed() {
        let regex = parse("^(?:a|b)x{2}[c-]$");
        assert!(regex.matches("bx{2}-") && !regex.matches("ax{2}c") && !regex.matches("bxxc"));
        let count = Quirk::Count("{2}".into());
        assert_eq!(
            regex.quirks,
            [Quirk::GroupFlag, count, Quirk::TrailingHyphen]
        );
        assert!(parse(r"[-\w]").uncertain && parse("[[:digit:]]").uncertain && !regex.uncertain);
    }

    #[test]
    fn unbalanced_forms_are_refused() {
        for text in ["(a", "a)", "[a", "a\\", "[z-a]", &"(".repeat(5000)] {
            assert!(Regex::parse(text, PathMatching::Exact).is_err(), "{text}");
        }
    }

    proptest::proptest! {
        #[test]
        fn common_forms_mean_what_they_do_elsewhere(
            text in r"\^?(([ab.]|\[\^?a-b\]|\\\.|\(a\|b?c\))[*+?]?\|?){1,5}\$?",
            key in "[abc.]{0,6}",
        ) {
            assert_eq!(parse(&text).matches(&key), ::regex::Regex::new(&text).unwrap().is_match(&key));
        }
    }
}

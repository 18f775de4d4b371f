//! Splits a profile into tokens, and spells strings.

use std::borrow::Cow;
use std::fmt::Write;
use std::ops::Range;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Token {
    Open,
    Close,
    /// `'`, `` ` ``, `,` or `,@`, with the name of the form that it stands for.
    Abbreviation(&'static str),
    /// `"..."`, in which a backslash escapes.
    String,
    /// `#"..."`, in which backslashes stay and the first quote ends it.
    RawString,
    UnclosedString,
    /// A symbol, number, boolean or character.
    Atom,
}

/// The tokens of `text` with their bytes. Comments and white space are left out.
pub(super) fn tokens(text: &str) -> impl Iterator<Item = (Token, Range<usize>)> {
    let mut at = 0;
    std::iter::from_fn(move || {
        let start = skip_blanks(text.as_bytes(), at);
        let (token, length) = first_token(&text[start..])?;
        at = start + length;
        Some((token, start..at))
    })
}

fn skip_blanks(text: &[u8], mut at: usize) -> usize {
    loop {
        match text.get(at) {
            Some(b';') => at += memchr::memchr(b'\n', &text[at..]).unwrap_or(text.len() - at),
            Some(byte) if byte.is_ascii_whitespace() => at += 1,
            _ => return at,
        }
    }
}

fn first_token(text: &str) -> Option<(Token, usize)> {
    let unclosed = (Token::UnclosedString, text.len());
    Some(match text.as_bytes() {
        [] => return None,
        [b'(', ..] => (Token::Open, 1),
        [b')', ..] => (Token::Close, 1),
        [b'\'', ..] => (Token::Abbreviation("quote"), 1),
        [b'`', ..] => (Token::Abbreviation("quasiquote"), 1),
        [b',', b'@', ..] => (Token::Abbreviation("unquote-splicing"), 2),
        [b',', ..] => (Token::Abbreviation("unquote"), 1),
        [b'"', ..] => string_length(text.as_bytes()).map_or(unclosed, |end| (Token::String, end)),
        [b'#', b'"', rest @ ..] => {
            memchr::memchr(b'"', rest).map_or(unclosed, |end| (Token::RawString, end + 3))
        }
        // The character after `#\` is never a delimiter.
        [b'#', b'\\', _, rest @ ..] => (Token::Atom, 3 + atom_length(rest)),
        all => (Token::Atom, atom_length(all)),
    })
}

fn atom_length(text: &[u8]) -> usize {
    let ends = |byte: &u8| byte.is_ascii_whitespace() || matches!(byte, b'(' | b')' | b'"' | b';');
    text.iter().position(ends).unwrap_or(text.len())
}

fn string_length(text: &[u8]) -> Option<usize> {
    let mut at = 1;
    loop {
        at += memchr::memchr2(b'"', b'\\', text.get(at..)?)?;
        if text[at] == b'"' {
            return Some(at + 1);
        }
        at += 2;
    }
}

/// The value of a string whose text between the quotes is `written`.
pub(super) fn unescape(written: &str) -> Cow<'_, str> {
    if !written.contains('\\') {
        return written.into();
    }
    let (mut value, mut rest) = (Vec::new(), written.as_bytes());
    while !rest.is_empty() {
        let (byte, length) = match rest {
            [b'\\', b'n', ..] => (b'\n', 2),
            [b'\\', b't', ..] => (b'\t', 2),
            [b'\\', b'r', ..] => (b'\r', 2),
            [b'\\', b'x' | b'X', digit, ..] if digit.is_ascii_hexdigit() => number(rest, 2, 16),
            [b'\\', b'0'..=b'7', ..] => number(rest, 1, 8),
            [b'\\', other, ..] => (*other, 2),
            _ => (rest[0], 1),
        };
        value.push(byte);
        rest = &rest[length..];
    }
    String::from_utf8_lossy(&value).into_owned().into()
}

/// The byte that an escape of at most four characters spells from `start` on, and its length.
fn number(escape: &[u8], start: usize, radix: u32) -> (u8, usize) {
    let digits = escape.iter().take(4).skip(start);
    let digits = digits.map_while(|&byte| char::from(byte).to_digit(radix));
    let (value, end) = digits.fold((0, start), |(sum, end), digit| {
        (sum * radix + digit, end + 1)
    });
    (value as u8, end)
}

/// `value` as a string in a message or a suggested rule.
pub(super) fn quoted(value: &str) -> String {
    let mut text = String::from('"');
    for c in value.chars() {
        match c {
            '"' | '\\' => text.extend(['\\', c]),
            _ if c.is_ascii_control() => drop(write!(text, "\\x{:02x}", u32::from(c))),
            _ => text.push(c),
        }
    }
    text + "\""
}

/// `text` without comments, with one space between forms.
pub(super) fn one_line(text: &str) -> String {
    let (mut line, mut spaced) = (String::new(), false);
    for (token, bytes) in tokens(text) {
        if spaced && token != Token::Close {
            line.push(' ');
        }
        line += &text[bytes];
        spaced = !matches!(token, Token::Open | Token::Abbreviation(_));
    }
    line
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_are_those_of_tinyscheme() {
        assert_eq!(unescape(r#"\"\\\n\x41\101\.\u00e9"#), "\"\\\nAA.u00e9");
        assert_eq!(unescape(r"\xc3\xa9a"), "éa");
    }

    #[test]
    fn one_line_keeps_strings_and_drops_comments() {
        let text = "( allow ; why\r\n  x\n  (regex #\"a\\\" \"; b\" #\\)\n))";
        assert_eq!(one_line(text), "(allow x (regex #\"a\\\" \"; b\" #\\)))");
    }

    proptest::proptest! {
        #[test]
        fn a_quoted_string_reads_back(value in "(?s:.*)") {
            let text = quoted(&value);
            assert_eq!(tokens(&text).collect::<Vec<_>>(), [(Token::String, 0..text.len())]);
            assert_eq!(unescape(&text[1..text.len() - 1]), value);
        }
    }
}

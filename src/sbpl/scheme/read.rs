//! Turns tokens into lists.

use std::iter::Peekable;
use std::ops::Range;

use super::heap::{CompactSpan, Heap, Result, Value};
use crate::sbpl::error::{Problem, past_limit, problem};
use crate::sbpl::token::{self, Token};

const MAX_NESTING: usize = 200;

/// The list of the forms in `text`, or a mistake and its bytes. `file` is for their spans.
pub fn read(
    heap: &mut Heap,
    text: &str,
    file: Option<u32>,
) -> std::result::Result<Value, (Problem, Range<usize>)> {
    // Only a line feed ends a comment, so the rest of the file would silently be part of the first comment.
    if !text.contains('\n')
        && let Some(at) = text.trim_end().find('\r')
    {
        let message = "the lines end in carriage returns, which do not end a comment";
        return Err((
            syntax(message, "save the file with LF or CRLF line ends"),
            at..at + 1,
        ));
    }
    let mut reader = Reader {
        heap,
        text,
        file,
        tokens: token::tokens(text).peekable(),
        last: 0..0,
        items: Vec::new(),
    };
    reader.list(0).map_err(|problem| (problem, reader.last))
}

fn syntax(message: &str, fix: &str) -> Problem {
    problem("syntax", message, fix)
}

struct Reader<'a, I: Iterator> {
    heap: &'a mut Heap,
    text: &'a str,
    file: Option<u32>,
    tokens: Peekable<I>,
    /// The token that was read last, or that a mistake is blamed on.
    last: Range<usize>,
    /// The items of the lists that are open.
    items: Vec<(Value, Option<CompactSpan>)>,
}

impl<I: Iterator<Item = (Token, Range<usize>)>> Reader<'_, I> {
    /// Reads up to a closing parenthesis, or at depth 0 to the end.
    fn list(&mut self, depth: usize) -> Result<Value> {
        let (open, first) = (self.last.clone(), self.items.len());
        let mut tail = Value::Nil;
        loop {
            match self.tokens.peek().cloned() {
                None if depth == 0 => break,
                None => {
                    self.last = open;
                    return Err(syntax("this `(` is never closed", "add the missing `)`"));
                }
                Some((Token::Close, bytes)) if depth > 0 => {
                    self.tokens.next();
                    self.last = bytes;
                    break;
                }
                Some((_, bytes)) if tail != Value::Nil => {
                    self.last = bytes;
                    return Err(syntax("only one form may follow a `.`", "remove the `.`"));
                }
                Some((_, bytes)) if depth > 0 && &self.text[bytes.clone()] == "." => {
                    self.tokens.next();
                    tail = self.form(depth)?;
                }
                Some((_, bytes)) => {
                    let item = self.form(depth)?;
                    self.items.push((item, self.span_from(bytes.start)));
                }
            }
        }
        let items = self.items.drain(first..).rev();
        Ok(items.fold(tail, |rest, (item, span)| self.heap.cons(item, rest, span)))
    }

    fn span_from(&self, start: usize) -> Option<CompactSpan> {
        self.file.map(|file| CompactSpan {
            file,
            start: start as u32,
            end: self.last.end as u32,
        })
    }

    fn form(&mut self, depth: usize) -> Result<Value> {
        let next = self.tokens.next();
        let (token, bytes) = next.ok_or_else(|| syntax("a form must follow", "complete it"))?;
        let text = &self.text[bytes.clone()];
        self.last = bytes;
        self.heap.spend(1)?;
        if depth >= MAX_NESTING {
            return Err(past_limit("nested parentheses", MAX_NESTING));
        }
        match token {
            Token::Open => self.list(depth + 1),
            Token::Close => Err(syntax("this `)` closes nothing", "remove it")),
            Token::Abbreviation(name) => {
                let form = [Value::Symbol(self.heap.symbol(name)), self.form(depth + 1)?];
                Ok(self.heap.list(&form, Value::Nil))
            }
            Token::String => Ok(self.heap.string(&token::unescape(&text[1..text.len() - 1]))),
            Token::RawString => Ok(self.heap.string(&text[2..text.len() - 1])),
            Token::UnclosedString => Err(syntax(
                "this string is never closed",
                "add the missing `\"`; in #\"...\" a backslash does not escape one",
            )),
            Token::Atom => match text.strip_prefix('#') {
                Some(rest) => sharp(rest).ok_or_else(|| {
                    syntax("this `#` form is not understood", "comments start with `;`")
                }),
                None => Ok(text
                    .parse()
                    .map_or_else(|_| Value::Symbol(self.heap.symbol(text)), Value::Integer)),
            },
        }
    }
}

/// The value of `#` followed by `text`.
fn sharp(text: &str) -> Option<Value> {
    let integer = |digits, radix| i64::from_str_radix(digits, radix).ok().map(Value::Integer);
    match text.split_at_checked(1)? {
        ("t", "") => Some(Value::Bool(true)),
        ("f", "") => Some(Value::Bool(false)),
        ("x", digits) => integer(digits, 16),
        ("d", digits) => integer(digits, 10),
        ("o", digits) => integer(digits, 8),
        ("b", digits) => integer(digits, 2),
        ("\\", "space") => Some(Value::Char(' ')),
        ("\\", "newline") => Some(Value::Char('\n')),
        ("\\", "tab") => Some(Value::Char('\t')),
        ("\\", c) => c.parse().ok().map(Value::Char),
        _ => None,
    }
}

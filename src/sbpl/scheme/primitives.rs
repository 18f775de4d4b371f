//! The functions that `library.scm` cannot define.

use super::Interpreter;
use super::eval::{Evaluated, tail};
use super::heap::{FrameId, Result, Value};
use crate::sbpl::error::{misuse, problem};
use crate::text::backslash_escaped;

#[rustfmt::skip]
const NAMES: &[&str] = &[
    "cons", "car", "cdr", "list", "apply", "eval", "defined?", "error", "not", "eq?", "eqv?",
    "equal?", "null?", "pair?", "string?", "symbol?", "number?", "boolean?", "char?", "procedure?",
    "sbpl-filter?", "+", "-", "*", "quotient", "remainder", "=", "<", ">", "<=", ">=",
    "string-append", "string-length", "string-ref", "substring", "string=?", "string<?", "string",
    "string->symbol", "symbol->string", "string->number", "number->string", "char->integer",
    "regex-quote",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Primitive(u8);

impl Primitive {
    pub fn named(name: &str) -> Option<Primitive> {
        let index = NAMES.iter().position(|known| *known == name)?;
        Some(Primitive(index as u8))
    }
}

impl Interpreter<'_> {
    pub(super) fn primitive(
        &mut self,
        primitive: Primitive,
        arguments: &[Value],
    ) -> Result<Evaluated> {
        let name = NAMES[usize::from(primitive.0)];
        let is_unknown = arguments.iter().any(|one| matches!(one, Value::Unknown(_)));
        Ok(Evaluated::Done(match (name, arguments) {
            ("cons", &[car, cdr]) => self.heap.cons(car, cdr, None),
            ("list", _) => self.heap.list(arguments, Value::Nil),
            (
                "apply",
                &[
                    function,
                    ref first @ ..,
                    list @ (Value::Pair(_) | Value::Nil),
                ],
            ) if !matches!(function, Value::Unknown(_)) => {
                let all = [first, &self.heap.items(list)?].concat();
                return self.nested(|interpreter| interpreter.apply(function, &all));
            }
            _ if is_unknown => self.skip_unknown(),
            ("eval", &[form, ..]) => return Ok(tail(form, FrameId::Global)),
            _ => self.compute(name, arguments)?,
        }))
    }

    fn compute(&mut self, name: &str, arguments: &[Value]) -> Result<Value> {
        Ok(match (name, arguments) {
            ("car" | "cdr", &[list]) => match self.heap.pair(list) {
                Some(pair) if name == "car" => pair.car,
                Some(pair) => pair.cdr,
                None => return Err(self.expected("a list that is not empty", list)),
            },
            ("defined?", &[Value::Symbol(symbol)]) => match self.lookup(symbol, FrameId::Global)? {
                None if !self.gaps.is_empty() => self.skip_unknown(),
                found => Value::Bool(found.is_some()),
            },
            ("error", _) => {
                let words: Vec<_> = arguments
                    .iter()
                    .take(8)
                    .map(|&one| self.show(one))
                    .collect();
                let message = format!("the profile stops with the error {}", words.join(" "));
                let fix = "give it the parameters that it checks for, with -D KEY=VALUE";
                return Err(problem("profile-error", message, fix));
            }
            ("eq?" | "eqv?", &[a, b]) => Value::Bool(a.is_same(b)),
            ("equal?", &[a, b]) => Value::Bool(self.equal(a, b)?),
            (_, &[value]) if let Some(holds) = predicate(name, value) => Value::Bool(holds),
            ("+" | "-" | "*" | "quotient" | "remainder", _) => self.arithmetic(name, arguments)?,
            ("=" | "<" | ">" | "<=" | ">=", _) => {
                let numbers = self.integers(arguments)?;
                Value::Bool(numbers.is_sorted_by(|a, b| match a.cmp(b) {
                    std::cmp::Ordering::Less => name.contains('<'),
                    std::cmp::Ordering::Equal => name.contains('='),
                    std::cmp::Ordering::Greater => name.contains('>'),
                }))
            }
            _ => self.make_string(name, arguments)?,
        })
    }

    fn equal(&mut self, a: Value, b: Value) -> Result<bool> {
        let mut pending = vec![(a, b)];
        while let Some((a, b)) = pending.pop() {
            self.heap.spend(1)?;
            match (a, b, self.heap.pair(a), self.heap.pair(b)) {
                (_, _, Some(a), Some(b)) => pending.extend([(a.cdr, b.cdr), (a.car, b.car)]),
                (Value::String(_), Value::String(_), ..)
                    if self.string(a)? == self.string(b)? => {}
                _ if a.is_same(b) => {}
                _ => return Ok(false),
            }
        }
        Ok(true)
    }

    fn integers(&self, values: &[Value]) -> Result<Vec<i64>> {
        values.iter().map(|&value| self.integer(value)).collect()
    }

    fn arithmetic(&self, name: &str, arguments: &[Value]) -> Result<Value> {
        let result = match (name, &self.integers(arguments)?[..]) {
            ("+", all) => all.iter().copied().try_fold(0, i64::checked_add),
            ("*", all) => all.iter().copied().try_fold(1, i64::checked_mul),
            ("-", [only]) => only.checked_neg(),
            ("-", [first, rest @ ..]) => rest.iter().copied().try_fold(*first, i64::checked_sub),
            ("quotient", [a, b]) => a.checked_div(*b),
            ("remainder", [a, b]) => a.checked_rem(*b),
            _ => None,
        };
        let failure = || misuse(format!("`{name}` has no result for these numbers"));
        result.map(Value::Integer).ok_or_else(failure)
    }

    fn make_string(&mut self, name: &str, arguments: &[Value]) -> Result<Value> {
        let text = match (name, arguments) {
            ("string-append", _) => {
                let parts = arguments.iter().map(|&part| self.string(part));
                parts.collect::<Result<Vec<_>>>()?.concat()
            }
            ("string", _) => {
                let chars = arguments.iter().map(|&value| match value {
                    Value::Char(c) => Ok(c),
                    _ => Err(self.expected("a character", value)),
                });
                chars.collect::<Result<_>>()?
            }
            ("substring", &[text, ref range @ ..]) => self.substring(text, range)?,
            ("regex-quote", &[text]) => backslash_escaped(&self.string(text)?, r"\.*+?|()[]{}^$"),
            ("symbol->string", &[value @ Value::Symbol(_)])
            | ("number->string", &[value @ Value::Integer(_)]) => self.show(value),
            ("char->integer", &[Value::Char(c)]) => return Ok(Value::Integer(u32::from(c).into())),
            _ => return self.inspect_string(name, arguments),
        };
        Ok(self.heap.string(&text))
    }

    fn inspect_string(&mut self, name: &str, arguments: &[Value]) -> Result<Value> {
        Ok(match (name, arguments) {
            ("string-length", &[text]) => Value::Integer(self.string(text)?.chars().count() as i64),
            ("string-ref", &[text, index]) => {
                let index = usize::try_from(self.integer(index)?).unwrap_or(usize::MAX);
                let c = self.string(text)?.chars().nth(index);
                Value::Char(c.ok_or_else(|| misuse("the index is outside the string"))?)
            }
            ("string=?", &[a, b]) => Value::Bool(self.string(a)? == self.string(b)?),
            ("string<?", &[a, b]) => Value::Bool(self.string(a)? < self.string(b)?),
            ("string->number", &[text]) => {
                (self.string(text)?.parse()).map_or(Value::Bool(false), Value::Integer)
            }
            ("string->symbol", &[text]) => {
                let name = self.string(text)?;
                Value::Symbol(self.heap.symbol(&name))
            }
            _ => return Err(misuse(format!("`{name}` does not take these arguments"))),
        })
    }

    fn substring(&mut self, text: Value, range: &[Value]) -> Result<String> {
        let text = self.string(text)?;
        let length = text.chars().count() as i64;
        let range = self.integers(range)?;
        let (start, end) = (
            *range.first().unwrap_or(&0),
            *range.get(1).unwrap_or(&length),
        );
        if !(0 <= start && start <= end && end <= length) {
            return Err(misuse("the range is outside the string"));
        }
        Ok(text
            .chars()
            .take(end as usize)
            .skip(start as usize)
            .collect())
    }
}

fn predicate(name: &str, value: Value) -> Option<bool> {
    Some(match name {
        "not" => !value.is_true(),
        "null?" => value == Value::Nil,
        "pair?" => matches!(value, Value::Pair(_)),
        "string?" => matches!(value, Value::String(_)),
        "symbol?" => matches!(value, Value::Symbol(_)),
        "number?" => matches!(value, Value::Integer(_)),
        "boolean?" => matches!(value, Value::Bool(_) | Value::Unset(_)),
        "char?" => matches!(value, Value::Char(_)),
        "sbpl-filter?" => matches!(value, Value::Filter(_)),
        "procedure?" => matches!(
            value,
            Value::Lambda(..) | Value::Primitive(_) | Value::Builtin(_)
        ),
        _ => return None,
    })
}

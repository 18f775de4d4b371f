//! The forms that do not evaluate all of their arguments.

use super::Interpreter;
use super::eval::{Evaluated, unbound};
use super::heap::{FrameId, Pair, Result, Value};
use crate::sbpl::error::misuse;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Special {
    Quote,
    Quasiquote,
    Define,
    Set,
    Lambda,
    Macro,
    Begin,
    If,
    /// `when`, or with `false` `unless`.
    When(bool),
    /// `or`, or with `false` `and`: stops at the first value of this truth.
    Until(bool),
    Cond,
    Case,
    Let,
    LetStar,
    Letrec,
    /// `with-filter` and similar forms, which add to each rule in their body.
    Within,
    /// `debug`, which Apple defines as an empty macro.
    Ignored,
}

impl Special {
    pub fn named(name: &str) -> Option<Special> {
        Some(match name {
            "quote" => Special::Quote,
            "quasiquote" => Special::Quasiquote,
            "define" => Special::Define,
            "set!" => Special::Set,
            "lambda" => Special::Lambda,
            "macro" => Special::Macro,
            "begin" => Special::Begin,
            "if" => Special::If,
            "when" => Special::When(true),
            "unless" => Special::When(false),
            "or" => Special::Until(true),
            "and" => Special::Until(false),
            "cond" => Special::Cond,
            "case" => Special::Case,
            "let" => Special::Let,
            "let*" => Special::LetStar,
            "letrec" | "letrec*" => Special::Letrec,
            "with-filter" | "with-modifier" | "with-operations" => Special::Within,
            "debug" => Special::Ignored,
            _ => return None,
        })
    }
}

const NOTHING: Result<Evaluated> = Ok(Evaluated::Done(Value::Nil));

impl Interpreter<'_> {
    pub(super) fn special(
        &mut self,
        form: Special,
        mut rest: Value,
        scope: FrameId,
    ) -> Result<Evaluated> {
        match form {
            Special::Quote => self.part(&mut rest).map(|item| Evaluated::Done(item.car)),
            Special::Quasiquote => {
                let template = self.part(&mut rest)?.car;
                self.quasiquote(template, scope).map(Evaluated::Done)
            }
            Special::Define => self.definition(rest, scope, Value::Lambda),
            Special::Macro => self.definition(rest, scope, Value::Macro),
            Special::Set => self.assign(rest, scope),
            Special::Lambda => self
                .closure(rest, scope, Value::Lambda)
                .map(Evaluated::Done),
            Special::Begin => self.sequence(rest, scope),
            Special::If | Special::When(_) => self.conditional(form, rest, scope),
            Special::Until(truth) => self.until(truth, rest, scope),
            Special::Cond => self.cond(rest, scope),
            Special::Case => self.case(rest, scope),
            Special::Let | Special::LetStar | Special::Letrec => self.bindings(form, rest, scope),
            Special::Within => self.within(rest, scope),
            Special::Ignored => NOTHING,
        }
    }

    /// Takes the next part off a form that must have one.
    pub(super) fn part(&self, rest: &mut Value) -> Result<Pair> {
        let part = self.heap.pop(rest);
        part.ok_or_else(|| misuse("a part of this form is missing"))
    }

    fn eval_part(&mut self, rest: &mut Value, scope: FrameId) -> Result<Value> {
        self.eval_item(self.part(rest)?, scope)
    }

    fn closure(
        &self,
        code: Value,
        scope: FrameId,
        make: fn(u32, FrameId) -> Value,
    ) -> Result<Value> {
        match code {
            Value::Pair(code) => Ok(make(code, scope)),
            _ => Err(misuse("a function needs a list of parameters")),
        }
    }

    /// The name and value that `((NAME PARAMETERS...) BODY...)` defines.
    pub(super) fn function(
        &mut self,
        mut body: Value,
        scope: FrameId,
        make: fn(u32, FrameId) -> Value,
    ) -> Result<(Value, Value)> {
        let mut parameters = self.part(&mut body)?.car;
        let name = self.part(&mut parameters)?.car;
        let code = self.heap.cons(parameters, body, None);
        Ok((name, self.closure(code, scope, make)?))
    }

    fn definition(
        &mut self,
        all: Value,
        scope: FrameId,
        make: fn(u32, FrameId) -> Value,
    ) -> Result<Evaluated> {
        let mut rest = all;
        let (name, value) = match self.part(&mut rest)?.car {
            Value::Pair(_) => self.function(all, scope, make)?,
            name => match self.eval_part(&mut rest, scope)? {
                Value::Lambda(code, enclosing) => (name, make(code, enclosing)),
                value => (name, value),
            },
        };
        self.define(scope, name, value).and(NOTHING)
    }

    fn assign(&mut self, mut rest: Value, scope: FrameId) -> Result<Evaluated> {
        let name = self.part(&mut rest)?.car;
        let Value::Symbol(symbol) = name else {
            return Err(self.expected("a name", name));
        };
        let value = self.eval_part(&mut rest, scope)?;
        self.lookup(symbol, scope)?;
        match self.heap.variable(scope, symbol) {
            Some(variable) => *variable = value,
            None if self.gaps.is_empty() => return Err(unbound(&self.heap.name(symbol))),
            None => self.heap.define(FrameId::Global, symbol, value),
        }
        Ok(Evaluated::Done(value))
    }

    fn conditional(&mut self, form: Special, mut rest: Value, scope: FrameId) -> Result<Evaluated> {
        let test = self.eval_part(&mut rest, scope)?;
        match (test, form) {
            (Value::Unknown(_), _) => Ok(Evaluated::Done(self.skip_unknown())),
            (_, Special::When(truth)) if test.is_true() == truth => self.sequence(rest, scope),
            (_, Special::When(_)) => NOTHING,
            _ => {
                let then = self.part(&mut rest)?;
                let chosen = test.is_true().then_some(then).or(self.heap.pair(rest));
                chosen.map_or(NOTHING, |item| Ok(Evaluated::Tail(item, scope)))
            }
        }
    }

    fn until(&mut self, truth: bool, mut rest: Value, scope: FrameId) -> Result<Evaluated> {
        while let Some(item) = self.heap.pop(&mut rest) {
            if rest == Value::Nil {
                return Ok(Evaluated::Tail(item, scope));
            }
            match self.eval_item(item, scope)? {
                Value::Unknown(_) => return Ok(Evaluated::Done(self.skip_unknown())),
                value if value.is_true() == truth => return Ok(Evaluated::Done(value)),
                _ => {}
            }
        }
        Ok(Evaluated::Done(Value::Bool(!truth)))
    }

    fn cond(&mut self, mut clauses: Value, scope: FrameId) -> Result<Evaluated> {
        while let Some(Pair { car: mut body, .. }) = self.heap.pop(&mut clauses) {
            match self.eval_part(&mut body, scope)? {
                Value::Unknown(_) => return Ok(Evaluated::Done(self.skip_unknown())),
                test if !test.is_true() => {}
                test if body == Value::Nil => return Ok(Evaluated::Done(test)),
                _ => return self.sequence(body, scope),
            }
        }
        NOTHING
    }

    fn case(&mut self, mut clauses: Value, scope: FrameId) -> Result<Evaluated> {
        let key = self.eval_part(&mut clauses, scope)?;
        if let Value::Unknown(_) = key {
            return Ok(Evaluated::Done(self.skip_unknown()));
        }
        while let Some(Pair { car: mut body, .. }) = self.heap.pop(&mut clauses) {
            let keys = self.part(&mut body)?.car;
            self.heap.spend(1)?;
            if self.heap.is_symbol(keys, "else") || self.heap.items(keys)?.contains(&key) {
                return self.sequence(body, scope);
            }
        }
        NOTHING
    }

    fn bindings(&mut self, form: Special, mut body: Value, outer: FrameId) -> Result<Evaluated> {
        let (label, mut bindings) = match self.part(&mut body)?.car {
            label @ Value::Symbol(_) => (Some(label), self.part(&mut body)?.car),
            bindings => (None, bindings),
        };
        let mut inner = self.heap.new_scope(outer);
        let mut names = Vec::new();
        while let Some(Pair { car: mut parts, .. }) = self.heap.pop(&mut bindings) {
            let name = self.part(&mut parts)?.car;
            let scope = if form == Special::Let { outer } else { inner };
            let value = self.eval_part(&mut parts, scope)?;
            if form == Special::LetStar {
                inner = self.heap.new_scope(inner);
            }
            self.define(inner, name, value)?;
            names.push(name);
        }
        if let Some(label) = label {
            let enclosing = self.heap.new_scope(outer);
            let parameters = self.heap.list(&names, Value::Nil);
            let code = self.heap.cons(parameters, body, None);
            let function = self.closure(code, enclosing, Value::Lambda)?;
            self.define(enclosing, label, function)?;
            self.define(inner, label, function)?;
        }
        self.sequence(body, inner)
    }

    fn within(&mut self, mut body: Value, scope: FrameId) -> Result<Evaluated> {
        let additions = match self.eval_part(&mut body, scope)? {
            list @ Value::Pair(_) => self.heap.items(list)?,
            one => vec![one],
        };
        let outer = self.collected.enclosing.len();
        self.collected.enclosing.extend(additions);
        let result = self
            .sequence(body, scope)
            .and_then(|last| self.finish(last));
        self.collected.enclosing.truncate(outer);
        result.and(NOTHING)
    }

    fn quasiquote(&mut self, mut rest: Value, scope: FrameId) -> Result<Value> {
        let mut items = Vec::new();
        while let Some(item) = self.heap.pop(&mut rest) {
            if self.heap.is_symbol(item.car, "unquote") {
                rest = self.eval_part(&mut rest, scope)?;
                break;
            }
            match self.heap.pair(item.car) {
                Some(mut inner) if self.heap.is_symbol(inner.car, "unquote-splicing") => {
                    // Item by item, so that spliced rules keep their spans.
                    let mut list = self.eval_part(&mut inner.cdr, scope)?;
                    items.extend(std::iter::from_fn(|| self.heap.pop(&mut list)));
                    self.heap.spend(items.len())?;
                }
                _ => {
                    let car = self.nested(|interpreter| interpreter.quasiquote(item.car, scope))?;
                    items.push(Pair { car, ..item });
                }
            }
        }
        self.heap.spend(1)?;
        let items = items.iter().rev();
        Ok(items.fold(rest, |rest, item| self.heap.cons(item.car, rest, item.span)))
    }
}
